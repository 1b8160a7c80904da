//! Tells the work in a checkout from what was there before, and finds the work that is on no branch.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::Result;
use super::git::{Git, blocking};
use crate::config::Worktree;
use crate::workspace::{Status, is_cache, is_named_like_build_output};

/// A folder such as `dist` with no more new files than this may hold results that were written by hand.
const MAX_FILES_OF_NO_BUILD: usize = 20;

/// Says in a few words what work the checkout has that is on no branch, or returns `None` if it has none.
pub async fn unsaved_work(checkout: &Git, worktree: &Worktree) -> Result<Option<String>> {
    if let Some(tracked) = unsaved_tracked_work(checkout, worktree).await? {
        return Ok(Some(tracked));
    }
    let files = uncommitted_files(checkout, worktree).await?;
    Ok((!files.is_empty())
        .then(|| format!("files that git does not track ({})", checkout.paths().show_some(&files))))
}

/// Works like [`unsaved_work`], without the files that git ignores.
pub async fn unsaved_tracked_work(checkout: &Git, worktree: &Worktree) -> Result<Option<String>> {
    if checkout.is(&["has_commits_on_no_branch"]).await? {
        return Ok(Some("commits that are on no branch".to_owned()));
    }
    let changed = changed_paths(checkout, &untouched_preparations(worktree).await?).await?;
    let changed: Vec<PathBuf> = changed.iter().map(|path| checkout.top.join(path)).collect();
    Ok((!changed.is_empty())
        .then(|| format!("changes that are not committed ({})", checkout.paths().show_some(&changed))))
}

/// Returns the nested repositories and the submodules in which there is work. No commit of the worktree holds that.
pub async fn other_repositories_with_work(checkout: &Git, worktree: &Worktree) -> Result<Vec<PathBuf>> {
    let changed = changed_paths(checkout, &untouched_preparations(worktree).await?).await?;
    let mut folders: Vec<PathBuf> = changed.iter().map(|path| checkout.top.join(path)).collect();
    folders.retain(|folder| folder.join(".git").exists());
    let empty = empty_submodules(checkout).await?;
    let worktree = worktree.clone();
    folders.extend(
        blocking(move || {
            Vec::from_iter(empty.into_iter().filter(|folder| !new_files(folder, &worktree).is_empty()))
        })
        .await?,
    );
    Ok(folders)
}

/// Returns the files that no commit takes, such as ignored ones, and that were written after the checkout became ready.
/// Build output does not count.
pub async fn uncommitted_files(checkout: &Git, worktree: &Worktree) -> Result<Vec<PathBuf>> {
    let untracked = checkout.text(&["untracked_paths"]).await?;
    let untracked =
        untracked.split_terminator('\0').map(PathBuf::from).chain(checkout.concealed_paths().await?);
    let mut places: Vec<PathBuf> =
        untracked.map(|path| checkout.top.join(path).components().collect()).collect();
    places.extend(empty_submodules(checkout).await?);
    let worktree = worktree.clone();
    blocking(move || {
        let mut files: Vec<PathBuf> = places.iter().flat_map(|place| new_files(place, &worktree)).collect();
        files.sort();
        files.dedup();
        let build_folder = |file: &Path| build_folder_of(file, &worktree).map(Path::to_owned);
        let groups = files.chunk_by(|one, other| build_folder(one) == build_folder(other));
        let is_build =
            |group: &&[PathBuf]| group.len() > MAX_FILES_OF_NO_BUILD && build_folder(&group[0]).is_some();
        groups.filter(|group| !is_build(group)).flatten().cloned().collect()
    })
    .await
}

/// Returns the outermost folder such as `dist` or `target` that a file of the checkout lies in.
pub fn build_folder_of<'a>(file: &'a Path, worktree: &Worktree) -> Option<&'a Path> {
    let folders = file.ancestors().skip(1).take_while(|folder| *folder != worktree.folder);
    folders.filter(|folder| is_named_like_build_output(folder)).last()
}

/// Returns the paths that are not as they are committed, relative to the top of the work tree.
pub async fn changed_paths(git: &Git, excluded: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let lines = git.text_of_files(&["changed_paths"], excluded).await?;
    Ok(lines.split_terminator('\0').filter_map(|line| line.get(3..)).map(PathBuf::from).collect())
}

/// Returns the paths that were changed when the checkout was prepared, and not since. No commit takes them.
pub(super) async fn untouched_preparations(worktree: &Worktree) -> Result<Vec<PathBuf>> {
    let worktree = worktree.clone();
    blocking(move || {
        let is_untouched = |path: &&PathBuf| new_files(&worktree.folder.join(path), &worktree).is_empty();
        worktree.prepared.iter().filter(is_untouched).cloned().collect()
    })
    .await
}

/// Returns the folders of the submodules that are not checked out. Git does not look into them.
async fn empty_submodules(checkout: &Git) -> Result<Vec<PathBuf>> {
    let names = checkout.text(&["submodules"]).await?;
    Ok(names
        .lines()
        .map(|name| checkout.top.join(name))
        .filter(|folder| !folder.join(".git").exists())
        .collect())
}

/// Returns the files at and below this path that were written after the checkout became ready, without caches and
/// installed packages. It follows no link.
fn new_files(place: &Path, worktree: &Worktree) -> Vec<PathBuf> {
    let since = worktree.ready_since.map_or(0, |time| time.0);
    let is_new =
        |path: &PathBuf| Status::at(path).is_some_and(|file| !file.is_folder() && file.changed.0 > since);
    if !Status::at(place).is_some_and(|status| status.is_folder()) {
        return Vec::from_iter(Some(place.to_owned()).filter(is_new));
    } else if is_cache(place) {
        return Vec::new();
    }
    let mut walk = WalkBuilder::new(place);
    walk.standard_filters(false).filter_entry(|entry| {
        !entry.file_type().is_some_and(|kind| kind.is_dir()) || !is_cache(entry.path())
    });
    walk.build().flatten().map(ignore::DirEntry::into_path).filter(is_new).collect()
}
