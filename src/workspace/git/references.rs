//! Reads branches, tags and the stash. Git keeps each reference either in a file of its own or in
//! `packed-refs`, and moves references between the two.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{is_git_folder, is_in_git_folder};
use crate::workspace::read_no_follow;

pub const PACKED: &str = "packed-refs";
const MAX_BYTES: u64 = 256 << 20;

/// Returns the git folder, if this path is its `packed-refs` or lies in its `refs`.
pub fn folder_of(path: &Path) -> Option<&Path> {
    let bytes = path.as_os_str().as_encoded_bytes();
    memchr::memmem::find(bytes, b"refs")?;
    let holder = if path.ends_with(PACKED) {
        path
    } else {
        path.ancestors().skip(1).filter(|folder| folder.ends_with("refs")).last()?
    };
    holder
        .parent()
        .filter(|folder| !folder.ends_with("logs") && (is_in_git_folder(folder) || is_git_folder(folder)))
}

/// Returns all references in a git folder. The key is the path that a reference's own file has or would have,
/// and the value is the commit or the other reference that it names.
pub fn all(folder: &Path) -> BTreeMap<PathBuf, String> {
    let packed = text(&folder.join(PACKED));
    let mut references: BTreeMap<_, _> =
        packed_lines(&packed).map(|(name, value)| (folder.join(name), value.to_owned())).collect();
    let mut folders = vec![folder.join("refs")];
    while let Some(next) = folders.pop().filter(|next| !next.is_symlink()) {
        for entry in fs::read_dir(next).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            } else if entry.path().extension().is_none_or(|ending| ending != "lock") {
                references.extend(loose(&entry.path()).map(|value| (entry.path(), value)));
            }
        }
    }
    references
}

/// Returns the value of the reference whose own file this is or would be.
pub fn value(path: &Path) -> Option<String> {
    loose(path).or_else(|| {
        let (folder, packed) = folder_of(path).map(|folder| (folder, text(&folder.join(PACKED))))?;
        packed_lines(&packed).find(|(name, _)| folder.join(name) == path).map(|(_, value)| value.to_owned())
    })
}

/// Returns the text of `packed-refs` without this reference, or `None` if the reference is not in it.
pub fn packed_without(path: &Path) -> Option<String> {
    let folder = folder_of(path)?;
    let packed = text(&folder.join(PACKED));
    let name = format!(" {}\n", path.strip_prefix(folder).ok()?.display());
    let mut lines: Vec<&str> = packed.split_inclusive('\n').collect();
    let at = lines.iter().position(|line| line.ends_with(&name))?;
    // A tag is followed by a line with the commit that it leads to.
    let length = 1 + usize::from(lines.get(at + 1).is_some_and(|line| line.starts_with('^')));
    lines.drain(at..at + length);
    Some(lines.concat())
}

/// Returns the value in a reference's own file.
fn loose(path: &Path) -> Option<String> {
    Some(text(path).trim().to_owned()).filter(|value| !value.is_empty())
}

/// Returns each name in `packed-refs` with its value. A command may have written any name there, so a name
/// that leads out of `refs` is left out.
fn packed_lines(packed: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = packed.lines().filter_map(|line| line.split_once(' ')).map(|(value, name)| (name, value));
    lines.filter(|(name, _)| name.starts_with("refs/") && !name.contains(".."))
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&read_no_follow(path, MAX_BYTES).unwrap_or_default()).into_owned()
}
