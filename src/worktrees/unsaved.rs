//! Finds the work in a checkout that is on no branch, and would be lost with it.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::git::{Git, blocking};
use super::{Result, has_changes};
use crate::config::Worktree;
use crate::workspace::{Status, is_build_output};

/// Says in a few words what work the checkout has that is on no branch, or returns `None` if it has none.
pub async fn unsaved_work(checkout: &Git, worktree: &Worktree) -> Result<Option<String>> {
    if let Some(tracked) = unsaved_tracked_work(checkout).await? {
        return Ok(Some(tracked));
    }
    let files = uncommitted_files(checkout, worktree).await?;
    let names = checkout.sandbox.paths.show_some(&files);
    Ok((!files.is_empty()).then(|| format!("files that git ignores ({names})")))
}

/// Works like [`unsaved_work`], without the files that git ignores.
pub async fn unsaved_tracked_work(checkout: &Git) -> Result<Option<String>> {
    let work = if checkout.is(&["has_commits_on_no_branch"]).await? {
        "a submodule, or commits that are on no branch"
    } else if has_changes(checkout).await? {
        "changes that are not committed"
    } else {
        return Ok(None);
    };
    Ok(Some(work.to_owned()))
}

/// Returns the files that no commit takes, such as ignored ones, and that were written after the checkout became ready.
/// Build output does not count.
pub async fn uncommitted_files(checkout: &Git, worktree: &Worktree) -> Result<Vec<PathBuf>> {
    let untracked = checkout.text(&["untracked_paths"]).await?;
    let mut places: Vec<PathBuf> = untracked.split_terminator('\0').map(PathBuf::from).collect();
    places.extend(checkout.concealed_paths().await?);
    let top = checkout.top.clone();
    let since = worktree.ready_since.map_or(0, |time| time.0);
    blocking(move || {
        let is_new =
            |path: &PathBuf| Status::at(path).is_some_and(|file| !file.is_folder() && file.changed.0 > since);
        let mut files: Vec<PathBuf> =
            places.iter().flat_map(|place| walk(&top.join(place))).filter(is_new).collect();
        files.sort();
        files.dedup();
        files
    })
    .await
}

/// Returns this path and all below it, without build output. It follows no link.
fn walk(place: &Path) -> Vec<PathBuf> {
    if !Status::at(place).is_some_and(|status| status.is_folder()) {
        return vec![place.to_owned()];
    } else if is_build_output(place) {
        return Vec::new();
    }
    let mut walk = WalkBuilder::new(place);
    walk.standard_filters(false).filter_entry(|entry| !is_build_output(entry.path()));
    walk.build().flatten().map(ignore::DirEntry::into_path).collect()
}
