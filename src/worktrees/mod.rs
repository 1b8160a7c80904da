//! Makes git worktrees, commits the work in them, works out their merges, and removes them.
//!
//! # Lifecycle
//!
//! A [`Worktree`]'s record is stored before its checkout is made, and says when that became ready. Until then nobody
//! works in it, so after a crash it is simply made again. Removal goes the other way: the record changes first. The
//! branch outlasts the checkout, which can therefore be made again whenever it is needed.
//!
//! # What is never lost
//!
//! [`remove`] is only called for a checkout that has no [`unsaved_work`], or whose work has been merged.

mod create;
mod git;
mod merge;
mod unsaved;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use self::create::{Preparation, Start, create, register};
use self::git::blocking;
pub use self::git::{Git, MAX_BYTES};
pub use self::merge::{Contents, Merge, MergedFile, require_merge_support};
pub use self::unsaved::{
    build_folder_of, changed_paths, other_repositories_with_work, uncommitted_files, unsaved_tracked_work,
    unsaved_work,
};
use crate::config::{Home, Worktree};
use crate::journal::snapshots::Snapshots;
use crate::sandbox::{remove_tree, write_privately};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not in a git repository, which a worktree needs", .0.display())]
    NoRepository(PathBuf),
    #[error("the branch {0} exists already; choose another name, or delete that branch")]
    BranchExists(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Commits the files in a worktree to its branch, unless the branch has them already. Returns the branch's tip.
///
/// `is_idle` says that no program is running there, so any lock of git's is left over from a crash.
pub async fn commit(checkout: &Git, worktree: &Worktree, message: &str, is_idle: bool) -> Result<String> {
    if is_idle {
        checkout.bytes(&["clear_locks", &worktree.branch]).await?;
    }
    checkout
        .text_of_files(
            &["commit_files", &worktree.branch, message],
            &unsaved::untouched_preparations(worktree).await?,
        )
        .await
}

/// Returns whether a rebase is unfinished, or a conflict is unresolved. A commit would then take conflict markers.
pub async fn is_in_mid_operation(checkout: &Git) -> Result<bool> {
    checkout.is(&["is_in_mid_operation"]).await
}

/// Stores that the checkout holds nobody's work any more.
pub fn give_up_checkout(worktree: &Worktree) -> Result<()> {
    store(&Worktree { ready_since: None, ..worktree.clone() })
}

/// Stores that the branch has been merged up to this commit, so that a later merge takes only what follows.
pub fn mark_merged(worktree: &Worktree, commit: String) -> Result<Worktree> {
    let merged = Worktree { base: commit, ..worktree.clone() };
    store(&merged).map(|()| merged)
}

/// Removes a checkout. `source` is another work tree of the same repository. The branch is deleted too if it has nothing
/// new, or if all of it has been merged. Returns whether it is left.
pub async fn remove(source: &Git, worktree: &Worktree) -> Result<bool> {
    give_up_checkout(worktree)?;
    let _lock = lock_project(worktree).await?;
    discard_checkout(source, worktree).await?;
    let tip = tip_of(source, worktree).await?;
    let is_kept = !tip.is_empty() && tip != worktree.base;
    if !is_kept && !tip.is_empty() {
        source.bytes(&["delete_branch", &worktree.branch]).await?;
    }
    Ok(is_kept)
}

/// Deletes the record of a worktree that has no checkout, and what undo has stored for its workspace.
pub fn forget(home: &Home, worktree: &Worktree, workspace: &Path) {
    Snapshots::discard(&Snapshots::file(home, workspace));
    // A record that stays costs nothing but its few bytes.
    let _ = fs::remove_file(worktree.record());
}

/// Returns the commit of the worktree's branch, which is empty if there is no such branch.
async fn tip_of(git: &Git, worktree: &Worktree) -> Result<String> {
    git.text(&["commit_of", &format!("refs/heads/{}", worktree.branch)]).await
}

async fn discard_checkout(source: &Git, worktree: &Worktree) -> Result<()> {
    let folder = worktree.folder.clone();
    blocking(move || remove_tree(&folder)).await?;
    source.bytes(&["forget_worktree", &worktree.folder.to_string_lossy()]).await.map(drop)
}

/// Waits for the other processes that add or remove a worktree of this repository. Git fails if it finds another's entry
/// half written.
async fn lock_project(worktree: &Worktree) -> Result<fs::File> {
    let file = fs::File::create(worktree.folder.with_file_name("lock"))?;
    // Waiting on a thread of the pool could use up the threads that the holder needs.
    while let Err(error) = file.try_lock() {
        match error {
            fs::TryLockError::WouldBlock => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
            fs::TryLockError::Error(error) => return Err(error.into()),
        }
    }
    Ok(file)
}

fn store(worktree: &Worktree) -> Result<()> {
    let record = worktree.record();
    Home::create_private(record.parent().unwrap_or(&record))?;
    Ok(write_privately(&record, &serde_json::to_vec_pretty(worktree).map_err(io::Error::from)?)?)
}
