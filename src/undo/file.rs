//! One file, link or folder as undo sees it.

use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::FileType;

use crate::config::Secrets;
use crate::documents::stamp;
use crate::journal::snapshots::{Change, Version};
use crate::messages::{Digest, Timestamp};
use crate::sandbox::{is_secret_file, read_plainly};

pub const MAX_FILE_BYTES: u64 = 10 << 20;
/// Starts the version of something whose contents are not kept. The reason follows.
const SKIPPED: char = '!';

#[derive(Clone, Copy)]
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

    /// Whether its stamp can be relied on.
    pub fn is_settled(&self, now: Timestamp) -> bool {
        stamp::is_settled(self.changed, now)
            || self.size > MAX_FILE_BYTES
            || self.kind() == FileType::Directory
    }

    /// Its version and, unless they must not be kept, its contents.
    pub fn capture(&self, path: &Path, secrets: &Secrets) -> (Version, Option<Vec<u8>>) {
        let read = match self.kind() {
            FileType::Directory => Ok(Vec::new()),
            FileType::Symlink => fs::read_link(path).map(|target| target.into_os_string().into_vec()),
            _ if self.size > MAX_FILE_BYTES => return (self.skipped("is too large"), None),
            _ if is_secret_file(path) => return (self.skipped("holds secrets"), None),
            _ => read_plainly(path, MAX_FILE_BYTES),
        };
        match read {
            Err(_) => (self.skipped("could not be read"), None),
            Ok(bytes) if secrets.occur_in(&String::from_utf8_lossy(&bytes)) => {
                (self.skipped("holds secrets"), None)
            }
            Ok(bytes) => (format!("{} {}", Digest::of(&bytes), self.mode), Some(bytes)),
        }
    }

    fn skipped(&self, why: &str) -> Version {
        format!("{SKIPPED}{why}:{} {}", self.stamp, self.mode)
    }
}

/// The digest and the mode, or what completes "it …" to say why the contents were not kept.
pub fn parse(version: &str) -> Result<(&str, u32), &str> {
    if let Some(rest) = version.strip_prefix(SKIPPED) {
        return Err(rest.split(':').next().unwrap_or_default());
    }
    version.split_once(' ').and_then(|(digest, mode)| Some((digest, mode.parse().ok()?))).ok_or("is damaged")
}

pub fn is_folder(version: &str) -> bool {
    parse(version).is_ok_and(|(_, mode)| kind_of(mode) == FileType::Directory)
}

pub fn is_about_folder(change: &Change) -> bool {
    [&change.before, &change.after].into_iter().flatten().all(|version| is_folder(version))
}

pub fn kind_of(mode: u32) -> FileType {
    FileType::from_raw_mode(mode as rustix::fs::RawMode)
}
