//! The changes that an undo makes on disk. Each is one step, and follows no link.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::Path;

use rustix::fs::FileType;

use crate::config::Home;
use crate::workspace::git::references;
use crate::workspace::{Status, kind_of};

const DRAFT: &str = ".hakase-undo.tmp";
const PERMISSION_BITS: u32 = 0o7777;

/// Only a regular file holds anything that could be missed.
pub fn keep_copy(path: &Path, copy: &Path) -> io::Result<()> {
    if Status::at(path).is_none_or(|status| status.kind() != FileType::RegularFile) {
        return Ok(());
    }
    Home::create_private(copy.parent().unwrap_or(copy))?;
    // The file is about to lose this name and is not written to, so a second name does as well and needs no space.
    fs::hard_link(path, copy)
        .or_else(|_| fs::copy(path, copy).map(drop).inspect_err(|_| drop(fs::remove_file(copy))))
}

/// Takes a whole folder away, and keeps it as `copy`.
pub fn move_aside(folder: &Path, copy: &Path) -> io::Result<()> {
    if leads_through_link(folder) {
        return Err(io::Error::other("a link has taken its folder's place"));
    }
    Home::create_private(copy.parent().unwrap_or(copy))?;
    fs::rename(folder, copy).or_else(|_| {
        for entry in ignore::WalkBuilder::new(folder).standard_filters(false).build() {
            let entry = entry.map_err(io::Error::other)?;
            keep_copy(entry.path(), &copy.join(entry.path().strip_prefix(folder).unwrap_or(entry.path())))?;
        }
        fs::remove_dir_all(folder)
    })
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

pub fn remove_packed_reference(path: &Path) -> io::Result<()> {
    let Some((folder, rest)) = references::folder_of(path).zip(references::packed_without(path)) else {
        return Ok(());
    };
    let file = folder.join(references::PACKED);
    restore(&file, rest.as_bytes(), file.symlink_metadata()?.mode())
}

pub fn restore(path: &Path, mut contents: impl Read, mode: u32) -> io::Result<()> {
    if leads_through_link(path) {
        return Err(io::Error::other("a link has taken its folder's place"));
    }
    let (draft, permissions) = (path.with_file_name(DRAFT), Permissions::from_mode(mode & PERMISSION_BITS));
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let _ = fs::remove_file(&draft);
    let drafted = match kind_of(mode) {
        FileType::Directory => {
            return fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, permissions));
        }
        FileType::Symlink => {
            let mut target = Vec::new();
            contents.read_to_end(&mut target).and_then(|_| symlink(OsString::from_vec(target), &draft))
        }
        _ => File::options().write(true).create_new(true).mode(0o600).open(&draft).and_then(|mut file| {
            let owner = path.symlink_metadata().or_else(|_| folder.metadata())?;
            let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
            io::copy(&mut contents, &mut file)?;
            file.set_permissions(permissions)?;
            file.sync_all()
        }),
    };
    drafted.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}
