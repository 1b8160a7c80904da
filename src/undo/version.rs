//! The state of a file, link or folder at one moment, and the text that stands for it in the record.

use std::fmt;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::FileType;

use crate::journal::hash_file;
use crate::journal::snapshots::Change;
use crate::messages::Digest;
use crate::workspace::git::{self, ObjectId};
use crate::workspace::{Status, kind_of, read_no_follow};

/// The reasons why contents were not copied. Each completes "it …".
pub const NO_ROOM: &str = "did not fit into undo's budget";
pub const MADE_IN_TURN: &str = "was written by an agent";
pub const UNREADABLE: &str = "could not be read";
/// The mode that is recorded for a git reference, which is that of an ordinary file.
const REFERENCE_MODE: u32 = 0o100644;

/// The contents and the mode of a file, link or folder at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub contents: Contents,
    pub mode: u32,
}

/// Where the contents of a version are kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// Undo's store holds them under this SHA-256, in hexadecimal. The contents of a folder are empty.
    Stored(String),
    /// Git holds them. The size tells whether the file had CRLF where the blob has LF.
    InGit { blob: ObjectId, size: u64 },
    /// The value of a branch, a tag or the stash. Its file need not exist, since git may have packed it.
    Reference(String),
    /// There is no copy, for this reason. The stamp still tells whether the file has changed.
    Uncopied { why: String, stamp: i64 },
}

impl Version {
    pub fn stored(digest: &Digest, status: &Status) -> Self {
        Self { contents: Contents::Stored(digest.to_string()), mode: status.mode }
    }

    pub fn in_git(blob: ObjectId, status: &Status) -> Self {
        Self { contents: Contents::InGit { blob, size: status.size }, mode: status.mode }
    }

    pub fn reference(value: String) -> Self {
        Self { contents: Contents::Reference(value), mode: REFERENCE_MODE }
    }

    pub fn uncopied(why: &str, status: &Status) -> Self {
        Self { contents: Contents::Uncopied { why: why.to_owned(), stamp: status.stamp }, mode: status.mode }
    }

    /// Parses what `Display` writes. A text that cannot be parsed gives a version that cannot be restored.
    pub fn parse(text: &str) -> Self {
        let parse = || {
            let (contents, mode) = text.rsplit_once(' ')?;
            let contents = if let Some(rest) = contents.strip_prefix('!') {
                let (why, stamp) = rest.split_once(':')?;
                Contents::Uncopied { why: why.to_owned(), stamp: stamp.parse().ok()? }
            } else if let Some(value) = contents.strip_prefix("ref:") {
                Contents::Reference(value.to_owned())
            } else if let Some(rest) = contents.strip_prefix("git:") {
                let (blob, size) = rest.split_once(':')?;
                Contents::InGit { blob: blob.parse().ok()?, size: size.parse().ok()? }
            } else {
                Contents::Stored(contents.to_owned())
            };
            Some(Self { contents, mode: mode.parse().ok()? })
        };
        let damaged =
            || Self { contents: Contents::Uncopied { why: "is damaged".to_owned(), stamp: 0 }, mode: 0 };
        parse().unwrap_or_else(damaged)
    }

    pub fn is_folder(&self) -> bool {
        kind_of(self.mode) == FileType::Directory
    }

    pub fn is_reference(&self) -> bool {
        matches!(self.contents, Contents::Reference(_))
    }

    /// Returns why this version has no copy and cannot be restored, or `None` if it has one.
    pub fn why_uncopied(&self) -> Option<&str> {
        if let Contents::Uncopied { why, .. } = &self.contents { Some(why) } else { None }
    }

    /// Returns whether a file with this status and these contents is this version.
    pub fn describes(&self, status: &Status, bytes: &[u8]) -> bool {
        self.mode == status.mode
            && match &self.contents {
                Contents::Stored(digest) => *digest == Digest::of(bytes).to_string(),
                Contents::InGit { blob, size } => {
                    *size == status.size
                        && (git::is_blob_of(*blob, bytes) || git::is_blob_of(*blob, &without_cr(bytes)))
                }
                Contents::Reference(value) => bytes.trim_ascii() == value.as_bytes(),
                Contents::Uncopied { stamp, .. } => *stamp == status.stamp,
            }
    }

    /// Returns whether the file at `path` is this version. It reads no more of the file than it must.
    pub fn is_at(&self, path: &Path, status: &Status) -> bool {
        match &self.contents {
            _ if self.mode != status.mode => false,
            Contents::Uncopied { stamp, .. } => *stamp == status.stamp,
            Contents::InGit { size, .. } if *size != status.size => false,
            Contents::Stored(digest) if status.is_file() => {
                hash_file(path).is_ok_and(|now| now.to_string() == *digest)
            }
            _ => read(path, status).is_ok_and(|bytes| self.describes(status, &bytes)),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.contents {
            Contents::Stored(digest) => write!(out, "{digest} {}", self.mode),
            Contents::InGit { blob, size } => write!(out, "git:{blob}:{size} {}", self.mode),
            Contents::Reference(value) => write!(out, "ref:{value} {}", self.mode),
            Contents::Uncopied { why, stamp } => write!(out, "!{why}:{stamp} {}", self.mode),
        }
    }
}

/// Reads a file's bytes or a link's target. A folder has no bytes.
pub fn read(path: &Path, status: &Status) -> io::Result<Vec<u8>> {
    match status.kind() {
        FileType::Directory => Ok(Vec::new()),
        FileType::Symlink => fs::read_link(path).map(|target| target.into_os_string().into_vec()),
        _ => read_no_follow(path, status.size),
    }
}

/// Returns what git checks out for this blob. Line ends become CRLF if that gives the size that the file had.
pub fn checked_out(blob: Vec<u8>, size: u64) -> Vec<u8> {
    if blob.len() as u64 == size {
        return blob;
    }
    let with_cr = blob.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(b"\r\n".as_slice());
    if with_cr.len() as u64 == size { with_cr } else { blob }
}

fn without_cr(bytes: &[u8]) -> Vec<u8> {
    let is_kept = |(at, byte): &(usize, &u8)| **byte != b'\r' || bytes.get(at + 1) != Some(&b'\n');
    bytes.iter().enumerate().filter(is_kept).map(|(_, byte)| *byte).collect()
}

pub fn is_about_folder(change: &Change) -> bool {
    [&change.before, &change.after].into_iter().flatten().all(|version| Version::parse(version).is_folder())
}
