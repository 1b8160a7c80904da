//! The folder in which a worker runs one log. It has the same path on every worker, since the journal holds paths.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::LogState;
use crate::config::Home;
use crate::messages::SessionId;
use crate::sandbox::{remove_tree, write_privately};

/// The workspace's name in the folder.
pub const WORK: &str = "work";
/// The file with the rules that the workspace has from the rest of its repository.
pub(super) const RULES_ABOVE: &str = "ignored";
const HOME: &str = "home";
/// What the log carries of the session's home, beside the journal. Undo's record stays on each machine.
pub(super) const CARRIED_IN_HOME: [&str; 4] =
    ["home/blobs", "home/trust/grants", "home/memory", "home/worktrees"];
/// What the session's home has of the worker's, as links.
const LINKED: [&str; 13] = [
    "config.json",
    "daemon.env",
    "keys",
    "fleet-trial",
    "catalogue.json",
    "mcp.json",
    "SOUL.md",
    "AGENTS.md",
    "MEMORY.md",
    "skills",
    "agents",
    "rules",
    "plugins",
];

/// The folder, which is locked for as long as this exists.
pub struct SessionFolder {
    path: PathBuf,
    _lock: File,
}

/// What an owner leaves behind when it releases a log. If nobody else has written since, the next one downloads nothing.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Leftover {
    pub log: LogState,
    /// The writer of its last segment. A log of the same name in another bucket has another.
    pub writer: String,
    pub stamps: HashMap<String, i64>,
}

impl SessionFolder {
    pub fn lock(root: &Path, log: &SessionId) -> io::Result<Self> {
        let path = root.canonicalize()?.join(log.as_str());
        Home::create_private(&path)?;
        let lock = File::create(path.join("lock"))?;
        // The folder may have been removed between our opening and our locking the file.
        if lock.try_lock().is_err() || lock.metadata()?.nlink() == 0 {
            return Err(io::Error::other(format!("an earlier attempt still uses {}", path.display())));
        }
        Ok(Self { path, _lock: lock })
    }

    /// Removes the folders that no owner has used for this long. The bucket has all that counts of them.
    pub fn remove_unused(root: &Path, age: Duration) -> io::Result<()> {
        for entry in
            fs::read_dir(root)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            let path = entry.path();
            let is_old = entry.metadata()?.modified()?.elapsed().is_ok_and(|elapsed| elapsed > age);
            let lock = File::open(path.join("lock")).ok().filter(|lock| is_old && lock.try_lock().is_ok());
            if let Some(lock) = lock.filter(|_| path.join(HOME).join("journal.db").exists()) {
                let folder = Self { path, _lock: lock };
                folder.take_leftover()?;
                remove_tree(&folder.workspace());
                remove_tree(folder.home().path());
                let _ = fs::remove_file(folder.path.join(RULES_ABOVE));
                fs::remove_file(folder.path.join("lock"))?;
                let _ = fs::remove_dir(&folder.path);
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn workspace(&self) -> PathBuf {
        self.path.join(WORK)
    }

    pub fn home(&self) -> Home {
        Home::at(&self.path.join(HOME))
    }

    /// Returns the leftover, if the last owner here has left one, and removes it. A crash then leaves none.
    pub(super) fn take_leftover(&self) -> io::Result<Option<Leftover>> {
        let Ok(bytes) = fs::read(self.leftover_file()) else { return Ok(None) };
        fs::remove_file(self.leftover_file())?;
        Ok(serde_json::from_slice(&bytes).ok())
    }

    pub(super) fn leave(&self, leftover: &Leftover) -> io::Result<()> {
        write_privately(&self.leftover_file(), &serde_json::to_vec(leftover)?)
    }

    /// Leaves an empty home, and no workspace.
    pub(super) fn clear(&self) -> io::Result<()> {
        remove_tree(&self.workspace());
        remove_tree(self.home().path());
        Home::create_private(self.home().path())
    }

    /// Gives the session the worker's settings, keys, skills and agents.
    pub fn link_settings(&self, worker: &Home) -> io::Result<()> {
        for name in LINKED {
            let link = self.home().path().join(name);
            if let (Ok(target), Err(_)) = (worker.path().join(name).canonicalize(), link.symlink_metadata()) {
                symlink(target, link)?;
            }
        }
        Ok(())
    }

    fn leftover_file(&self) -> PathBuf {
        self.path.join("released.json")
    }
}
