//! Replaces a file in one step, so that a crash leaves the old contents or the new and nothing between.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::messages::CallId;

/// Creates missing folders. An existing file keeps its mode and, where we may set it, its owner.
pub fn write_atomically(path: &Path, content: &[u8], call: &CallId) -> io::Result<()> {
    replace(path, content, call, false)
}

/// Only the user can read the file, from its first byte on.
pub fn write_privately(path: &Path, content: &[u8]) -> io::Result<()> {
    replace(path, content, &CallId::random(), true)
}

fn replace(path: &Path, content: &[u8], call: &CallId, is_private: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let draft = draft_path(path, call);
    let written = write_draft(&draft, path, content, is_private).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        discard_draft(path, call);
    }
    written?;
    // Not every file system can sync a folder, and the file itself is in place either way.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Gives `path` the contents of `source` in one step, unless that name is taken.
pub fn place_new(source: &Path, path: &Path, call: &CallId) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::open(source)?.sync_all()?;
    // A link fails across file systems, and on some it always does.
    fs::hard_link(source, path).or_else(|_| {
        let draft = draft_path(path, call);
        discard_draft(path, call);
        let placed = File::create_new(&draft).and_then(|mut copy| {
            io::copy(&mut File::open(source)?, &mut copy).and_then(|_| copy.sync_all())?;
            match path.symlink_metadata() {
                Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
                Err(_) => fs::rename(&draft, path),
            }
        });
        placed.inspect_err(|_| discard_draft(path, call))
    })
}

/// Removes what a crash in the middle of this call's write may have left.
pub fn discard_draft(path: &Path, call: &CallId) {
    let _ = fs::remove_file(draft_path(path, call));
}

fn draft_path(path: &Path, call: &CallId) -> PathBuf {
    path.with_file_name(format!(".hakase-{call}.tmp"))
}

fn write_draft(draft: &Path, original: &Path, content: &[u8], is_private: bool) -> io::Result<()> {
    let original = fs::metadata(original).ok().filter(|_| !is_private);
    let mode = if is_private || original.is_some() { 0o600 } else { 0o666 };
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(draft)?;
    file.write_all(content)?;
    if let Some(original) = original {
        let _ = fchown(&file, Some(original.uid()), Some(original.gid()))
            .or_else(|_| fchown(&file, None, Some(original.gid())));
        file.set_permissions(original.permissions())?;
    }
    file.sync_all()
}
