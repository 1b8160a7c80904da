//! Finds the folders that make up a repository.

use std::path::{Path, PathBuf};

use super::Settings;
use crate::workspace::ignored::read_text;

/// The repository that a workspace lies in.
#[derive(Debug)]
pub struct Repository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// The folder with the objects and the branches. A linked worktree shares it with the main one.
    pub common: PathBuf,
}

impl Repository {
    /// Finds the repository that holds the workspace. A command can write a `.git` file, so such a file
    /// counts only if the repository that it names points back to it.
    pub fn discover(workspace: &Path) -> Option<Self> {
        let top = top_of(workspace)?;
        let dot_git = top.join(".git");
        let folder = folder_of(top)?;
        let leads_to = |relative: &str, place: &Path| {
            folder.join(relative.trim()).canonicalize().is_ok_and(|real| real == place)
        };
        let common = if folder == dot_git {
            dot_git
        } else if leads_to(&read_text(&folder.join("gitdir")), &dot_git) {
            folder.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned()
        } else {
            let settings = Settings::read(&folder.join("config"));
            leads_to(settings.last("core.worktree")?, top).then(|| folder.clone())?
        };
        is_git_folder(&common).then(|| Self { top: top.to_owned(), common })
    }
}

/// Returns the top of the nearest work tree that holds this path.
pub fn top_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// Returns the real git folder of a work tree. Its `.git` either is that folder or is a file that names it.
pub fn folder_of(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git").canonicalize().ok()?;
    if dot_git.is_dir() {
        return Some(dot_git);
    }
    top.join(read_text(&dot_git).strip_prefix("gitdir:")?.trim()).canonicalize().ok()
}

/// Returns the main worktree's git folder if `folder` belongs to a linked worktree, and otherwise `folder`
/// itself.
pub fn common_folder(folder: &Path) -> PathBuf {
    folder
        .join(read_text(&folder.join("commondir")).trim())
        .canonicalize()
        .unwrap_or_else(|_| folder.to_owned())
}

/// Returns whether git would treat this folder as a repository, whatever its name.
pub fn is_git_folder(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

/// Returns whether any component of the path is `.git`.
pub fn is_in_git_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/').any(|name| name == b".git")
}

/// Returns whether this is the `objects` folder of a repository.
pub fn is_object_store(folder: &Path) -> bool {
    folder.ends_with("objects")
        && folder.parent().is_some_and(|parent| parent.ends_with(".git") || is_git_folder(parent))
}
