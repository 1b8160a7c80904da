//! Describes what commands find outside the roots: the system, toolchains, `/tmp` and the private home.
//!
//! The file tools run outside the sandbox, and use this to find the same files as a command would.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::exchange_file::write_beneath;
use super::known_paths::KnownPaths;
use super::paths::is_under;
use super::secret_files::is_secret_file;
use super::{PathPolicy, PrivateHome, SandboxBackend, links};
use crate::config::Environment;
use crate::workspace::read_no_follow;

/// The real location of `/tmp`.
pub(super) const TMP: &str = if cfg!(target_os = "macos") { "/private/tmp" } else { "/tmp" };
const MAX_IMPORT_BYTES: u64 = 64 << 20;
const MAX_IMPORTS: usize = 20;

/// What a [`PathPolicy`] needs to know about the places outside its roots.
pub(super) struct Surroundings {
    pub backend: SandboxBackend,
    pub env: Environment,
    pub home: PrivateHome,
    /// The session's temporary folder.
    pub temp: PathBuf,
    /// These are looked up on first use, since many runs never need them.
    pub known_paths: OnceLock<KnownPaths>,
}

impl std::fmt::Debug for Surroundings {
    /// Leaves out the environment, which holds secrets.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Surroundings").field("backend", &self.backend).finish_non_exhaustive()
    }
}

impl PathPolicy {
    pub(super) fn known_paths(&self) -> &KnownPaths {
        const NONE: &KnownPaths = &KnownPaths::NONE;
        let Some(surroundings) = &self.surroundings else { return NONE };
        surroundings.known_paths.get_or_init(|| KnownPaths::find(&surroundings.env))
    }

    /// Returns whether commands see the session's temporary folder as `/tmp`.
    pub fn has_private_tmp(&self) -> bool {
        self.surroundings.as_ref().is_some_and(|surroundings| surroundings.backend.has_mounts())
    }

    /// Returns whether a file is stored in the session's temporary folder, which commands know as `$TMPDIR`.
    pub fn is_scratch_file(&self, stored: &Path) -> bool {
        self.temp().is_some_and(|temp| stored.starts_with(temp))
    }

    /// Returns whether this place lies in `/tmp` on a system that closes that folder, since it can give commands no private one.
    pub(super) fn is_in_closed_tmp(&self, real: &Path) -> bool {
        self.closes_tmp() && self.is_in_tmp(real)
    }

    fn closes_tmp(&self) -> bool {
        self.surroundings
            .as_ref()
            .is_some_and(|surroundings| surroundings.backend == SandboxBackend::Seatbelt)
    }

    /// Returns whether commands use the real `/tmp`. They do not on macOS, nor if a home folder or a denied root lies
    /// inside it, since Landlock could not close that.
    pub fn shares_tmp(&self) -> bool {
        let holds_home = self.user_home.iter().chain([&self.home]).any(|home| home.starts_with(TMP));
        self.surroundings.is_some()
            && !self.closes_tmp()
            && !self.has_private_tmp()
            && !holds_home
            && !self.is_read_only
            && !self.roots.deny.iter().any(|root| root.starts_with(TMP))
    }

    /// Returns the private home, unless the sandbox is not enforced or the user's real home is writable.
    pub(super) fn private_home(&self) -> Option<&PrivateHome> {
        let surroundings =
            self.surroundings.as_ref().filter(|surroundings| surroundings.backend.is_enforced())?;
        self.user_home
            .as_ref()
            .is_none_or(|home| !is_under(home, &self.roots.write))
            .then_some(&surroundings.home)
    }

    /// Returns whether commands can read this place although it lies in no root.
    pub(super) fn is_readable_outside_roots(&self, real: &Path) -> bool {
        is_under(real, &self.known_paths().system)
            || self.known_paths().settings.contains_key(real)
            || self.is_installed(real)
    }

    /// Returns whether this is a part of a program, a library or a package cache.
    pub(super) fn is_installed(&self, real: &Path) -> bool {
        let KnownPaths { programs, toolchains, caches, .. } = self.known_paths();
        [programs, toolchains, caches].into_iter().any(|places| is_under(real, places))
    }

    pub(super) fn is_in_tmp(&self, real: &Path) -> bool {
        real.starts_with(TMP) && !self.is_in_user_home(real)
    }

    /// Returns where a file of the private `/tmp` is stored. A public file of that name in the real `/tmp` is
    /// copied there first.
    pub(super) fn in_private_tmp(&self, real: &Path) -> Option<PathBuf> {
        let temp = self.temp().filter(|_| self.has_private_tmp() && self.is_in_tmp(real))?;
        self.import_into_tmp(real);
        Some(temp.join(real.strip_prefix(TMP).ok()?).components().collect())
    }

    /// Returns where a file is stored that commands have made in the home folder, a toolchain or a cache.
    pub(super) fn in_private_home(&self, real: &Path) -> Option<PathBuf> {
        let stored = self
            .private_folders()
            .into_iter()
            .find_map(|(seen, stored)| Some(stored.join(real.strip_prefix(seen).ok()?)))?;
        // A folder in a layer holds only what is new, so the real folder is the better answer.
        let is_partial = stored.is_dir() && real.is_dir();
        (!is_partial && (stored.is_file() || stored.is_dir())).then_some(stored)
    }

    /// Returns each private folder as the path that commands see and the path where it is stored. Inner
    /// folders come first.
    pub(super) fn private_folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let Some(home) = self.private_home() else { return Vec::new() };
        let layered = self.known_paths().toolchains.iter().chain(&self.known_paths().caches);
        let layered = layered.filter(|place| self.has_private_tmp() && place.is_dir());
        let mut folders: Vec<_> = layered.map(|place| (place.clone(), home.changes(place))).collect();
        folders.extend(self.user_home.clone().map(|seen| (seen, home.path())));
        folders.sort_by(|first, second| second.cmp(first));
        folders
    }

    /// Copies the files of the real `/tmp` that a command or a script names into the private one.
    pub fn import_named_into_tmp(&self, text: &str) {
        let words = text.split(|c: char| c.is_whitespace() || "\"'`=:;,<>|&()".contains(c));
        for word in words.filter(|word| word.starts_with("/tmp/")).take(MAX_IMPORTS) {
            let real = links::real(Path::new(word));
            if self.has_private_tmp() && self.is_in_tmp(&real) && !self.is_in_roots(&real) {
                self.import_into_tmp(&real);
            }
        }
    }

    /// Copies one file from the real `/tmp` into the private one. It copies only a file that every user of
    /// the machine may read, which is therefore nobody's private file.
    fn import_into_tmp(&self, real: &Path) {
        let (Some(temp), Ok(name), Ok(file)) = (self.temp(), real.strip_prefix(TMP), real.metadata()) else {
            return;
        };
        let is_public = file.mode() & 0o004 != 0
            && real
                .ancestors()
                .skip(1)
                .all(|folder| folder.metadata().is_ok_and(|folder| folder.mode() & 0o001 != 0));
        let is_copied =
            temp.join(name).symlink_metadata().is_ok_and(|copy| copy.modified().ok() >= file.modified().ok());
        if file.is_file()
            && file.len() <= MAX_IMPORT_BYTES
            && is_public
            && !is_copied
            && !self.is_closed(real)
            && !is_secret_file(real)
            && let Ok(contents) = read_no_follow(real, MAX_IMPORT_BYTES)
        {
            let _ = write_beneath(temp, name, &contents);
        }
    }
}
