//! Protects the user's own checkout from the commands in a worktree, which shares its git folder.
//!
//! Those commands can add objects, fetch, and move the branches that hakase has made. The user's branches, stash, index
//! and `HEAD` are read-only, and so are the other worktrees. This needs mounts.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::Worktree;
use crate::workspace::git;

/// This stops git's automatic upkeep, which would fail on the read-only references.
pub const NO_UPKEEP: (&str, &str) = ("GIT_CONFIG_PARAMETERS", "'maintenance.auto=false' 'gc.auto=0'");

/// The parts of a shared git folder that get mounts of their own.
#[derive(Default)]
pub struct SharedRepository {
    pub read_only: Vec<PathBuf>,
    /// The folders inside those that stay writable.
    pub writable: Vec<PathBuf>,
}

impl SharedRepository {
    pub fn of(worktree: &Worktree, common: &Path) -> Self {
        let branches = format!("refs/heads/{}", Worktree::BRANCH_PREFIX.trim_end_matches('/'));
        let references = [branches.as_str(), "refs/remotes", "refs/tags"].map(|name| common.join(name));
        let logs = [branches.as_str(), "refs/remotes"].map(|name| common.join("logs").join(name));
        // A command may have put a link there, and a mount would then open the place that it leads to.
        let is_real = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == *path);
        let mut read_only =
            Vec::from(["HEAD", "index", "refs", "logs", "worktrees"].map(|name| common.join(name)));
        read_only.retain(is_real);
        let mut writable: Vec<PathBuf> = references.into_iter().chain(logs).collect();
        for folder in writable.iter().filter(|folder| super::links::real(folder) == **folder) {
            // Git removes a folder of references when it has packed them.
            let _ = fs::create_dir_all(folder);
        }
        writable.extend(
            git::folder_of(&worktree.folder).filter(|own| own.parent() == Some(&common.join("worktrees"))),
        );
        writable.retain(is_real);
        Self { read_only, writable }
    }
}
