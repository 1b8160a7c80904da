//! Defines the segments of a log. This is a stored format: add defaulted fields, and change none.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::journal::JournalChanges;
use crate::messages::{Digest, SessionId, Timestamp};

/// A path may hold any bytes, and JSON only text.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The files of a session's folder, by their escaped paths in it. A folder sorts before what it holds.
pub type Manifest = BTreeMap<String, FileRecord>;

/// One step of a log. A segment with nothing in it is a claim.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Segment {
    /// A random name of the process that has written it.
    pub writer: String,
    /// The first segment has this.
    pub origin: Option<Origin>,
    /// The segment that completes the first workspace has this.
    pub base: Option<Base>,
    pub journal: JournalChanges,
    /// The files that have changed. One that is gone has no record.
    pub files: BTreeMap<String, Option<FileRecord>>,
    /// What has become of each letter that the owner has taken, by the letter's name.
    pub receipts: BTreeMap<String, Receipt>,
    pub release: Option<Release>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub pool: String,
    /// What the first worker clones. With `None`, the first segment holds the workspace.
    pub repository: Option<Repository>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Repository {
    pub url: String,
    /// A branch, a tag or a commit.
    pub reference: Option<String>,
}

/// Where the first workspace lies in git's history.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Base {
    pub commit: Option<String>,
    /// The workspace's path in its work tree. It is empty, or ends with a slash.
    pub prefix: String,
    /// The lines of the `.gitignore` files above the workspace that bear on it.
    pub ignored: Vec<String>,
}

/// Says that the owner has let go of the log in good order.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Release {
    /// When the log needs a worker again, even if no letter comes.
    pub due: Option<Timestamp>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Receipt {
    /// Why the letter was refused.
    pub error: Option<String>,
    /// Whether the letter itself was at fault.
    pub is_invalid: bool,
    pub warnings: Vec<String>,
    /// The session of a job's run that the letter has started.
    pub session: Option<SessionId>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    pub kind: FileKind,
    /// The permission bits.
    pub mode: u32,
    /// A digest that follows from a file's contents, or from a link's target.
    pub digest: Digest,
    /// Where those bytes lie, in their order.
    pub extents: Vec<Extent>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    /// A file that holds secrets. The log has it with placeholders for them.
    StandIn,
    Folder,
    Link,
}

/// Some bytes of an object, counted from the end of its first line.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// The object's key within the log, such as `packs/NAME`.
    pub object: String,
    pub offset: usize,
    pub length: usize,
}

impl FileRecord {
    pub fn size(&self) -> u64 {
        self.extents.iter().map(|extent| extent.length as u64).sum()
    }

    /// Returns whether both describe the same file, wherever its bytes are stored.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.kind, self.mode, &self.digest) == (other.kind, other.mode, &other.digest)
    }
}

pub fn escape(path: &Path) -> String {
    percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
}

pub fn unescape(name: &str) -> PathBuf {
    OsStr::from_bytes(&Vec::from_iter(percent_decode_str(name))).into()
}
