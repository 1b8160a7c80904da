//! Copies a plugin's folder.

use std::fs;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use crate::journal::hash_file;
use crate::messages::Digest;
use crate::messages::text::size;

const MAX_FILES: usize = 20_000;
const MAX_BYTES: u64 = 512 << 20;

/// Copies a folder without its `.git`. A link is replaced by what it leads to, and is left out if that lies outside
/// `boundary`, since agents can read an installed plugin.
pub fn folder(from: &Path, to: &Path, boundary: &Path) -> Result<(), String> {
    let files: Vec<PathBuf> = files(from, boundary).take(MAX_FILES + 1).collect();
    let bytes: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
    if files.len() > MAX_FILES || bytes > MAX_BYTES {
        return Err(format!(
            "a plugin can have at most {MAX_FILES} files and {}; name the plugin's own folder",
            size(MAX_BYTES)
        ));
    }
    let failed = |path: &Path, error| format!("{} cannot be copied: {error}", path.display());
    fs::create_dir_all(to).map_err(|error| failed(from, error))?;
    for file in &files {
        let copy = to.join(file.strip_prefix(from).unwrap_or(file));
        fs::create_dir_all(copy.parent().unwrap_or(to))
            .and_then(|()| fs::copy(file, &copy))
            .map_err(|error| failed(file, error))?;
    }
    Ok(())
}

/// Returns a digest of the names and the contents of a folder's files.
pub fn digest(folder: &Path) -> Digest {
    let line = |file: PathBuf| format!("{:?} {:?}\n", hash_file(&file).ok(), file.strip_prefix(folder));
    Digest::of(files(folder, folder).map(line).collect::<String>().as_bytes())
}

fn files(folder: &Path, boundary: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let boundary = boundary.canonicalize().unwrap_or_else(|_| boundary.to_owned());
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp).filter_entry(move |entry| {
        let leads_inside = || entry.path().canonicalize().is_ok_and(|real| real.starts_with(&boundary));
        ![".git", "__pycache__"].iter().any(|name| entry.file_name() == *name)
            && (!entry.path_is_symlink() || leads_inside())
    });
    walk.build().flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file())
}
