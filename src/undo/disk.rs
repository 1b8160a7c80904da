//! The changes that an undo makes on disk. Each is one step, and follows no link.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::Path;

use rustix::fs::FileType;

use super::file::{self, Status};
use crate::config::Home;

const DRAFT: &str = ".hakase-undo.tmp";
const PERMISSION_BITS: u32 = 0o7777;

/// Only a regular file holds anything that could be missed.
pub fn keep_copy(path: &Path, copy: &Path) -> io::Result<()> {
    if Status::at(path).is_none_or(|status| status.kind() != FileType::RegularFile) {
        return Ok(());
    }
    Home::create_private(copy.parent().unwrap_or(copy))?;
    fs::copy(path, copy).map(drop)
}

/// Lets the files in a folder that the turn made read-only be reverted.
pub fn unlock(folder: &Path) {
    let status = Status::at(folder)
        .filter(|status| status.kind() == FileType::Directory && !leads_through_link(folder));
    if let Some(Status { mode, .. }) = status.filter(|status| status.mode & 0o700 != 0o700) {
        let _ = fs::set_permissions(folder, Permissions::from_mode(mode & PERMISSION_BITS | 0o700));
    }
}

/// A command may have put a link in a folder's place, and undo runs outside the sandbox.
pub fn leads_through_link(path: &Path) -> bool {
    path.ancestors().skip(1).any(Path::is_symlink)
}

pub fn clear(path: &Path) -> io::Result<()> {
    match Status::at(path).filter(|_| !leads_through_link(path)).map(|status| status.kind()) {
        None => Ok(()),
        Some(FileType::Directory) => fs::remove_dir(path),
        Some(_) => fs::remove_file(path),
    }
}

pub fn restore(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    if leads_through_link(path) {
        return Err(io::Error::other("a link has taken its folder's place"));
    }
    let (draft, permissions) = (path.with_file_name(DRAFT), Permissions::from_mode(mode & PERMISSION_BITS));
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let _ = fs::remove_file(&draft);
    let drafted = match file::kind_of(mode) {
        FileType::Directory => {
            return fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, permissions));
        }
        FileType::Symlink => symlink(OsStr::from_bytes(contents), &draft),
        _ => File::options().write(true).create_new(true).mode(0o600).open(&draft).and_then(|mut file| {
            let owner = path.symlink_metadata().or_else(|_| folder.metadata())?;
            let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
            file.write_all(contents)?;
            file.set_permissions(permissions)?;
            file.sync_all()
        }),
    };
    drafted.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}
