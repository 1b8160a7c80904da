//! Looks at one file, link or folder without trusting it: a command may have put anything in its place.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{FileType, Mode, OFlags};

use crate::documents::stamp;
use crate::messages::Timestamp;

#[derive(Clone, Copy, PartialEq)]
pub struct Status {
    pub mode: u32,
    pub size: u64,
    /// Differs whenever the file has been touched.
    pub stamp: i64,
    pub changed: Timestamp,
    /// The time of the last write, where the file system does not tell.
    pub born: Timestamp,
}

impl Status {
    /// `None` for a socket, a pipe or a device.
    pub fn of(file: &Metadata) -> Option<Self> {
        (file.is_file() || file.is_dir() || file.is_symlink()).then(|| Self {
            mode: file.mode(),
            size: file.len(),
            stamp: stamp::of(file),
            changed: stamp::changed(file),
            born: file.created().or_else(|_| file.modified()).unwrap_or(UNIX_EPOCH).into(),
        })
    }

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

    /// Whether another write would be sure to change the stamp.
    pub fn is_settled(&self, now: Timestamp) -> bool {
        self.is_folder() || stamp::is_settled(self.changed, now)
    }
}

pub fn kind_of(mode: u32) -> FileType {
    FileType::from_raw_mode(mode as rustix::fs::RawMode)
}

/// Opens a file for reading. Follows no link and waits for no pipe.
pub fn open_no_follow(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// The start of a file, opened as [`open_no_follow`] does.
pub fn read_no_follow(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // With room for most files from the start, one call reads the file and a second finds its end.
    let mut bytes = Vec::with_capacity(limit.min(16 << 10) as usize + 1);
    open_no_follow(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
