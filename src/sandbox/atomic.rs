//! Writes a file in one step, so that a crash leaves either the old contents or the new.
//!
//! The new contents go to a *draft* beside the file, which is then renamed. A draft is named after the tool
//! call that writes it, so that recovery can find and remove it after a crash.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::messages::CallId;

/// Replaces or creates the file, and creates any missing folders. An existing file keeps its mode, and keeps
/// its owner if we are allowed to set it.
pub fn write_atomically(path: &Path, content: &[u8], call: &CallId) -> io::Result<()> {
    replace(path, content, call, false)
}

/// Writes like [`write_atomically`], to a file that only the user can read from the moment it is created.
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

/// Makes `path` a symbolic link in one step, in the place of any file or link of that name.
pub fn place_link(target: &Path, path: &Path, call: &CallId) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    discard_draft(path, call);
    symlink(target, draft_path(path, call))?;
    fs::rename(draft_path(path, call), path)
}

/// Creates `path` with the contents of `source` in one step. Fails if `path` already exists.
pub fn place_new(source: &Path, path: &Path, call: &CallId) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::open(source)?.sync_all()?;
    // A hard link saves the copy, but fails across file systems, and some do not support links at all.
    fs::hard_link(source, path).or_else(|_| copy_new(source, path, call))
}

/// Copies `source` to the call's draft, and renames the draft to `path` unless that name is taken.
fn copy_new(source: &Path, path: &Path, call: &CallId) -> io::Result<()> {
    discard_draft(path, call);
    let name = TempPath::try_from_path(draft_path(path, call))?;
    let mut draft = NamedTempFile::from_parts(File::create_new(&name)?, name);
    io::copy(&mut File::open(source)?, draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    if let Err(failed) = draft.persist_noclobber(path) {
        if path.symlink_metadata().is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        // Some file systems can neither link nor rename without replacing.
        failed.file.persist(path)?;
    }
    Ok(())
}

/// Removes the draft that a crash in the middle of this call's write may have left.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_replaces_the_draft_that_a_crash_left_and_never_an_existing_file() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("source");
        let target = folder.path().join("target");
        let call = CallId::random();
        fs::write(&source, "first").unwrap();
        fs::write(draft_path(&target, &call), "half written").unwrap();

        copy_new(&source, &target, &call).unwrap();
        assert!(!draft_path(&target, &call).exists());

        fs::write(&source, "second").unwrap();
        let error = copy_new(&source, &target, &call).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(fs::read_to_string(&target).unwrap(), "first");
        assert!(!draft_path(&target, &call).exists());
    }
}
