//! Where a repository keeps what.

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
    /// A command can write a `.git` file, so one counts only if the repository that it names points back.
    pub fn around(workspace: &Path) -> Option<Self> {
        let top = top_of(workspace)?;
        let (mark, folder) = (top.join(".git"), folder_of(top)?);
        let leads_to = |relative: &str, place: &Path| {
            folder.join(relative.trim()).canonicalize().is_ok_and(|real| real == place)
        };
        let common = if folder == mark {
            mark
        } else if leads_to(&read_text(&folder.join("gitdir")), &mark) {
            folder.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned()
        } else {
            let settings = Settings::read(&folder.join("config"));
            leads_to(settings.last("core.worktree")?, top).then(|| folder.clone())?
        };
        is_git_folder(&common).then(|| Self { top: top.to_owned(), common })
    }
}

/// The top of the nearest work tree that holds this path.
pub fn top_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// The real folder that the `.git` of this work tree is or names.
pub fn folder_of(top: &Path) -> Option<PathBuf> {
    let mark = top.join(".git").canonicalize().ok()?;
    if mark.is_dir() {
        return Some(mark);
    }
    top.join(read_text(&mark).strip_prefix("gitdir:")?.trim()).canonicalize().ok()
}

/// For the git folder of a linked worktree, that of the main one. Otherwise the folder itself.
pub fn common_folder(folder: &Path) -> PathBuf {
    folder
        .join(read_text(&folder.join("commondir")).trim())
        .canonicalize()
        .unwrap_or_else(|_| folder.to_owned())
}

/// Whether git would take this for a repository, whatever its name.
pub fn is_git_folder(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

pub fn is_in_git_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/').any(|name| name == b".git")
}

pub fn is_object_store(folder: &Path) -> bool {
    folder.ends_with("objects")
        && folder.parent().is_some_and(|parent| parent.ends_with(".git") || is_git_folder(parent))
}
