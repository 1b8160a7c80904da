//! The changes that an undo makes on disk. Each is one step, and none follows a symbolic link.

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

const TEMP_NAME: &str = ".hakase-undo.tmp";
const PERMISSION_BITS: u32 = 0o7777;

/// Saves a file as `copy` before it is removed or replaced. Anything but a regular file is skipped, since it holds
/// nothing that could be missed.
pub fn keep_copy(path: &Path, copy: &Path) -> io::Result<()> {
    if Status::at(path).is_none_or(|status| status.kind() != FileType::RegularFile) {
        return Ok(());
    }
    Home::create_private(copy.parent().unwrap_or(copy))?;
    // The file is about to lose this name and is not written to, so a hard link does as well as a copy and needs no
    // space.
    if fs::hard_link(path, copy).is_ok() {
        return Ok(());
    }
    if let Err(error) = fs::copy(path, copy) {
        let _ = fs::remove_file(copy);
        return Err(error);
    }
    Ok(())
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

/// Gives the owner full access to a folder that the turn made read-only, so that the files in it can be reverted.
pub fn make_writable(folder: &Path) {
    let status = Status::at(folder)
        .filter(|status| status.kind() == FileType::Directory && !leads_through_link(folder));
    if let Some(Status { mode, .. }) = status.filter(|status| status.mode & 0o700 != 0o700) {
        let _ = fs::set_permissions(folder, Permissions::from_mode(mode & PERMISSION_BITS | 0o700));
    }
}

/// Returns whether a folder above this path is a symbolic link. A command may have put a link in a folder's place,
/// and undo runs outside the sandbox.
pub fn leads_through_link(path: &Path) -> bool {
    path.ancestors().skip(1).any(Path::is_symlink)
}

/// Removes a file, a link or an empty folder, if there is one.
pub fn clear(path: &Path) -> io::Result<()> {
    match Status::at(path).filter(|_| !leads_through_link(path)).map(|status| status.kind()) {
        None => Ok(()),
        Some(FileType::Directory) => fs::remove_dir(path),
        Some(_) => fs::remove_file(path),
    }
}

/// Removes the reference at this path from git's file of packed references, if it is there.
pub fn remove_packed_reference(path: &Path) -> io::Result<()> {
    let Some((folder, rest)) = references::folder_of(path).zip(references::packed_without(path)) else {
        return Ok(());
    };
    let file = folder.join(references::PACKED);
    restore(&file, rest.as_bytes(), file.symlink_metadata()?.mode())
}

/// Puts back a folder, a link or a file. A link or a file is written under a temporary name and then renamed.
pub fn restore(path: &Path, mut contents: impl Read, mode: u32) -> io::Result<()> {
    if leads_through_link(path) {
        return Err(io::Error::other("a link has taken its folder's place"));
    }
    let temp_file = path.with_file_name(TEMP_NAME);
    let permissions = Permissions::from_mode(mode & PERMISSION_BITS);
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let _ = fs::remove_file(&temp_file);
    let written = match kind_of(mode) {
        FileType::Directory => {
            return fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, permissions));
        }
        FileType::Symlink => {
            let mut target = Vec::new();
            contents.read_to_end(&mut target).and_then(|_| symlink(OsString::from_vec(target), &temp_file))
        }
        _ => {
            File::options().write(true).create_new(true).mode(0o600).open(&temp_file).and_then(|mut file| {
                let owner = path.symlink_metadata().or_else(|_| folder.metadata())?;
                let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
                io::copy(&mut contents, &mut file)?;
                file.set_permissions(permissions)?;
                file.sync_all()
            })
        }
    };
    let result = written.and_then(|()| fs::rename(&temp_file, path));
    if result.is_err() {
        let _ = fs::remove_file(&temp_file);
    }
    result
}
