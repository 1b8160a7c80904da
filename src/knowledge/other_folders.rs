//! Keeps track of the vaults in which hakase has written, so that their notes can be found from any folder.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::Vault;
use crate::config::Home;
use crate::messages::Digest;
use crate::sandbox::{Access, write_privately};

/// Only this many vaults are searched, those that were written to last.
const MAX_VAULTS: usize = 20;

impl Vault {
    /// Adds this vault to those that other folders search. A failure only keeps it from being found there.
    pub(super) fn register(&self) {
        let Some(root) = self.locate("", Access::Read).ok().filter(|_| self.is_shared) else { return };
        let folder = self.home.known_vaults();
        let file = folder.join(Digest::of_path(&root).short());
        let _ =
            Home::create_private(&folder).and_then(|()| write_privately(&file, root.as_os_str().as_bytes()));
    }

    /// Opens the other vaults for reading.
    pub(super) fn others(&self) -> Vec<Vault> {
        if !self.is_shared {
            return Vec::new();
        }
        let mut files: Vec<_> =
            fs::read_dir(self.home.known_vaults()).into_iter().flatten().flatten().collect();
        files.sort_by_cached_key(|file| {
            std::cmp::Reverse(file.metadata().and_then(|file| file.modified()).ok())
        });
        let own = self.root.canonicalize().ok();
        let roots = files.iter().filter_map(|file| fs::read_to_string(file.path()).ok()).map(PathBuf::from);
        // A command in that folder may since have replaced the vault with a link to anywhere.
        let is_intact = |root: &PathBuf| root.canonicalize().is_ok_and(|real| real == *root);
        let roots =
            roots.filter(|root| is_intact(root) && Some(root) != own.as_ref() && !self.paths.is_closed(root));
        let open = |root: PathBuf| {
            Vault::new(&root, self.paths.clone().with_read_roots([root.clone()]), &self.home, &self.secrets)
        };
        roots.take(MAX_VAULTS).map(open).collect()
    }

    /// Returns the vault of another folder, if it has a note of this name and this one has none.
    pub fn other_with(&self, name: &str) -> Option<Vault> {
        let has_note = |vault: &Vault| {
            vault.catalog().is_ok_and(|catalog| catalog.find(name, &vault.display_path("")).is_ok())
        };
        let mut others = self.others();
        if let Some(index) =
            others.iter().position(|other| PathBuf::from(name.trim()).starts_with(&other.root))
        {
            return Some(others.swap_remove(index));
        }
        (!others.is_empty() && !has_note(self)).then(|| others.into_iter().find(has_note)).flatten()
    }
}
