//! Stores the grants that the user has made for a project. They are in hakase's home, where no command can
//! write.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::write_privately;
use crate::config::Home;
use crate::messages::{Digest, Grant, Timestamp};

const ID_CHARS: usize = 8;

/// A grant as it is stored on disk.
#[derive(Serialize, Deserialize)]
pub struct StoredGrant {
    pub id: String,
    pub workspace: PathBuf,
    #[serde(flatten)]
    pub grant: Grant,
    pub granted_at: Timestamp,
}

/// The stored grants of one project. Each has its own file, so that two processes cannot overwrite each
/// other's.
pub struct Grants {
    folder: PathBuf,
    workspace: PathBuf,
}

impl Grants {
    pub fn of(home: &Home, workspace: &Path) -> Self {
        let workspace = home.origin_of(&workspace.canonicalize().unwrap_or_else(|_| workspace.to_owned()));
        Self { folder: home.grants(&workspace), workspace }
    }

    /// Returns the grants, oldest first. A file that cannot be read grants nothing.
    pub fn list(&self) -> Vec<StoredGrant> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let read = |file: fs::DirEntry| {
            let stored: StoredGrant = serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?;
            (stored.workspace == self.workspace && file.path() == self.file(&stored.id)).then_some(stored)
        };
        let mut grants: Vec<StoredGrant> = files.filter_map(read).collect();
        grants.sort_by_key(|stored| stored.granted_at.0);
        grants
    }

    pub fn add(&self, grant: &Grant) -> io::Result<()> {
        let id = Digest::of(&serde_json::to_vec(grant)?).short().chars().take(ID_CHARS).collect();
        let stored = StoredGrant {
            id,
            workspace: self.workspace.clone(),
            grant: grant.clone(),
            granted_at: Timestamp::now(),
        };
        Home::create_private(&self.folder)?;
        write_privately(&self.file(&stored.id), &serde_json::to_vec_pretty(&stored)?)
    }

    pub fn revoke(&self, stored: &StoredGrant) -> io::Result<()> {
        fs::remove_file(self.file(&stored.id))
    }

    fn file(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }
}
