//! Examines one file, link or folder without trusting it, since a command may have put anything in its place.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{FileType, Mode, OFlags};

use crate::documents::stamp;
use crate::messages::Timestamp;

/// The metadata of a file, a symbolic link or a folder.
#[derive(Clone, Copy, PartialEq)]
pub struct Status {
    pub mode: u32,
    pub size: u64,
    /// A number that changes whenever the file is touched.
    pub stamp: i64,
    pub changed: Timestamp,
    /// The creation time, or the time of the last write if the file system does not record that.
    pub created: Timestamp,
}

impl Status {
    /// Converts metadata. Returns `None` for a socket, a pipe or a device.
    pub fn of(file: &Metadata) -> Option<Self> {
        (file.is_file() || file.is_dir() || file.is_symlink()).then(|| Self {
            mode: file.mode(),
            size: file.len(),
            stamp: stamp::of(file),
            changed: stamp::changed(file),
            created: file.created().or_else(|_| file.modified()).unwrap_or(UNIX_EPOCH).into(),
        })
    }

    /// Returns the status of a path, without following a link at its end.
    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&path.symlink_metadata().ok()?)
    }

    pub fn kind(&self) -> FileType {
        kind_of(self.mode)
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// Returns whether the last change is old enough that another write would be sure to change the stamp.
    pub fn is_settled(&self, now: Timestamp) -> bool {
        self.is_folder() || stamp::is_settled(self.changed, now)
    }
}

pub fn kind_of(mode: u32) -> FileType {
    FileType::from_raw_mode(mode as rustix::fs::RawMode)
}

/// Opens a file for reading. It does not follow a link at the end of the path, and does not block on a pipe.
pub fn open_no_follow(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Works like [`open_no_follow`]. On Linux it follows no link anywhere in the path, which a command could swap in.
pub fn open_without_links(path: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat2(
            rustix::fs::CWD,
            path,
            flags,
            Mode::empty(),
            rustix::fs::ResolveFlags::NO_SYMLINKS,
        )?
        .into())
    }
    #[cfg(not(target_os = "linux"))]
    open_no_follow(path)
}

/// Reads up to `limit` bytes of a file, which is opened with [`open_no_follow`].
pub fn read_no_follow(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // With room for most files from the start, one call reads the file and a second finds its end.
    let mut bytes = Vec::with_capacity(limit.min(16 << 10) as usize + 1);
    open_no_follow(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
