//! The record of a git worktree that hakase has made, and what it means for the settings.
//!
//! A worktree has no settings of its own. It has those of the user's folder that it was made from, which is called its
//! *origin*, together with that folder's trust, grants, memory and private home.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::home::Home;
use crate::messages::{SessionId, Timestamp};

/// The folder of a project's worktrees has a folder of this name, with one record for each.
const RECORDS: &str = "records";

/// A checkout in hakase's home, with a branch of its own. The record lies beside it, where no command can write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worktree {
    /// The top of the checkout.
    pub folder: PathBuf,
    pub branch: String,
    /// The top of the user's own work tree.
    pub origin: PathBuf,
    /// The session for which, or for whose sub-agent, it was made.
    pub session: SessionId,
    /// The commit at which the branch began, or up to which it has been merged. It is empty until that is known.
    pub base: String,
    /// When the checkout became ready. With `None`, it is being made or has been removed, and holds nobody's work.
    pub ready_since: Option<Timestamp>,
    /// The paths that had been changed in the checkout by then, relative to its top. That was nobody's work.
    pub prepared: Vec<PathBuf>,
}

impl Worktree {
    /// Every branch begins with this.
    pub const BRANCH_PREFIX: &str = "hakase/";
    /// The name of every checkout begins with this, and so does that of its folder in `.git/worktrees`.
    pub const FOLDER_PREFIX: &str = "hakase-";

    /// Returns the record of a worktree that has yet to be made from the work tree whose top is `source`.
    pub fn new(home: &Home, source: &Path, name: &str, session: &SessionId) -> Self {
        let origin = home.origin_of(source);
        Self {
            folder: home.worktrees_of(&origin).join(format!("{}{name}", Self::FOLDER_PREFIX)),
            branch: format!("{}{name}", Self::BRANCH_PREFIX),
            origin,
            session: session.clone(),
            base: String::new(),
            ready_since: None,
            prepared: Vec::new(),
        }
    }

    /// Returns the worktree in which this path lies, even if its checkout has been removed.
    pub fn containing(home: &Home, path: &Path) -> Option<Self> {
        let all = home.worktrees();
        let project_and_name: PathBuf = path.strip_prefix(&all).ok()?.iter().take(2).collect();
        Self::read(&record_of(&all.join(project_and_name)))
    }

    pub fn all(home: &Home) -> Vec<Self> {
        let entries =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let records = entries(home.worktrees()).flat_map(|project| entries(project.join(RECORDS)));
        records.filter_map(|record| Self::read(&record)).collect()
    }

    pub fn record(&self) -> PathBuf {
        record_of(&self.folder)
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some() && self.folder.is_dir()
    }

    /// Returns the place in the checkout that stands for this path of the work tree whose top is `source`. A path outside
    /// that work tree stands for itself.
    pub fn counterpart(&self, path: &Path, source: &Path) -> PathBuf {
        rebase(path, source, &self.folder)
    }

    fn read(record: &Path) -> Option<Self> {
        let worktree: Self = serde_json::from_slice(&fs::read(record).ok()?).ok()?;
        (worktree.record() == record).then_some(worktree)
    }
}

impl Home {
    /// Returns the path in the user's own folder that a path in a worktree stands for. Any other path stands for itself.
    pub fn origin_of(&self, path: &Path) -> PathBuf {
        match Worktree::containing(self, path) {
            Some(worktree) => rebase(path, &worktree.folder, &worktree.origin),
            None => path.to_owned(),
        }
    }
}

fn record_of(checkout: &Path) -> PathBuf {
    checkout.with_file_name(RECORDS).join(checkout.file_name().unwrap_or_default())
}

fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.to_owned(), |inside| to.join(inside).components().collect())
}
