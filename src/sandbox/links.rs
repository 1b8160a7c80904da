//! Follows symbolic links as the kernel does.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;

/// A symbolic link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub path: PathBuf,
    /// The target as it is written in the link, which may be relative.
    pub target: PathBuf,
}

/// Returns where a path leads, or the path itself if it leads through a loop.
pub fn real(path: &Path) -> PathBuf {
    follow(path).map_or_else(|| path.to_owned(), |(real, _)| real)
}

/// Works like [`real`] for many paths, and looks only once at each folder that they share.
pub fn real_all(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = HashMap::new();
    let mut resolve = |path: &PathBuf| {
        let (folder, name) = path.parent().zip(path.file_name())?;
        let joined = folders.entry(folder.as_os_str().to_owned()).or_insert_with(|| real(folder)).join(name);
        (!joined.is_symlink()).then_some(joined)
    };
    paths.iter().map(|path| resolve(path).unwrap_or_else(|| real(path))).collect()
}

/// Resolves a path like `canonicalize`, even if its end does not exist yet. Returns the real path and the
/// links on the way, or `None` for a loop.
pub fn follow(absolute: &Path) -> Option<(PathBuf, Vec<Link>)> {
    let steps = |path: &Path| -> Vec<OsString> {
        path.components().rev().map(|step| step.as_os_str().to_owned()).collect()
    };
    let mut real = PathBuf::new();
    let mut remaining = steps(absolute);
    let mut links = Vec::new();
    while let Some(step) = remaining.pop() {
        match Path::new(&step).components().next() {
            Some(Component::CurDir) | None => {}
            Some(Component::ParentDir) => {
                real.pop();
            }
            Some(_) => {
                real.push(&step);
                if let Ok(target) = fs::read_link(&real) {
                    if links.len() == MAX_LINKS {
                        return None;
                    }
                    remaining.extend(steps(&target));
                    links.push(Link { path: real.clone(), target });
                    real.pop();
                } else if cfg!(target_os = "macos") {
                    // Names there ignore letter case, so `.GIT` must be judged as the `.git` that it opens.
                    real = real.canonicalize().unwrap_or(real);
                }
            }
        }
    }
    Some((real, links))
}
