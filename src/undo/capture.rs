//! Works out the version of one file, and copies its contents unless git holds them.

use std::path::Path;

use super::budget::{Budget, LARGE_FILE_BYTES};
use super::store::{Payload, Store};
use super::version::{self, Contents, MADE_IN_TURN, NO_ROOM, UNREADABLE, Version};
use crate::messages::Digest;
use crate::workspace::git::{self, ObjectId};
use crate::workspace::{Entry, Status, open_no_follow};

/// A larger file is not read into memory to see whether it is a blob.
const MAX_COMPARED_BYTES: u64 = 16 << 20;

/// A file's current version, with its contents if they have to be stored.
pub struct Captured {
    pub version: Version,
    pub payload: Option<Payload>,
    /// Whether the file is as it was, although its version may now be kept in another way.
    pub is_unchanged: bool,
}

/// A file whose record is out of date, with what is known about it.
pub struct CaptureRequest<'a> {
    pub path: &'a Path,
    pub entry: &'a Entry,
    pub before: Option<&'a Version>,
    /// The blob that git has staged for it, which it may or may not equal.
    pub staged: Option<ObjectId>,
    /// Whether this turn wrote the file. If it is also large, it is not copied until the next turn.
    pub is_turns_work: bool,
}

/// Works out a file's version, and prepares a copy if git does not hold the file and the budget allows one.
pub fn capture(request: &CaptureRequest, store: &Store, budget: &mut Budget) -> Captured {
    let CaptureRequest { path, before, entry: Entry { status, blob }, .. } = *request;
    let without_payload = |version: Version| {
        let is_unchanged = before.is_some_and(|before| match (&before.contents, &version.contents) {
            (Contents::InGit { .. }, Contents::InGit { .. }) => *before == version,
            _ => before.is_at(path, status),
        });
        Captured { version, payload: None, is_unchanged }
    };
    if status.is_folder() {
        return without_payload(Version::stored(&Digest::of(b""), status));
    } else if let Some(blob) = blob {
        return without_payload(Version::in_git(*blob, status));
    }
    let is_large = status.size > LARGE_FILE_BYTES;
    let may_be_blob = request.staged.is_some() && status.size <= MAX_COMPARED_BYTES;
    let bytes = match (!is_large || may_be_blob).then(|| version::read(path, status)).transpose() {
        Ok(bytes) => bytes,
        Err(_) => return without_payload(Version::uncopied(UNREADABLE, status)),
    };
    if let Some((blob, _)) =
        request.staged.zip(bytes.as_ref()).filter(|(blob, bytes)| git::is_blob_of(*blob, bytes))
    {
        return without_payload(Version::in_git(blob, status));
    }

    let has_room = budget.has_room_for(status.size);
    if !has_room || (is_large && request.is_turns_work) {
        // A file that was only touched keeps the copy that it has.
        let kept = before
            .filter(|before| matches!(before.contents, Contents::Stored(_)) && before.is_at(path, status));
        return match kept {
            Some(version) => Captured { version: version.clone(), payload: None, is_unchanged: true },
            None => uncopied(request, if request.is_turns_work { MADE_IN_TURN } else { NO_ROOM }),
        };
    }
    let was_same = bytes.as_ref().zip(before).map(|(bytes, before)| before.describes(status, bytes));
    let packed = match bytes.filter(|_| !is_large) {
        Some(bytes) => store.pack(bytes),
        None => store.pack_large(path),
    };
    let Ok(payload) = packed else {
        return uncopied(request, if is_readable(path) { NO_ROOM } else { UNREADABLE });
    };
    budget.spend(payload.size);
    let version = Version::stored(&payload.digest, status);
    let is_unchanged = was_same
        .unwrap_or_else(|| before.is_some_and(|before| *before == version || has_stamp(before, status)));
    Captured { version, payload: Some(payload), is_unchanged }
}

fn uncopied(request: &CaptureRequest, why: &str) -> Captured {
    let status = &request.entry.status;
    let is_unchanged = request.before.is_some_and(|before| has_stamp(before, status));
    Captured { version: Version::uncopied(why, status), payload: None, is_unchanged }
}

fn has_stamp(version: &Version, status: &Status) -> bool {
    matches!(version.contents, Contents::Uncopied { stamp, .. } if stamp == status.stamp)
}

fn is_readable(path: &Path) -> bool {
    open_no_follow(path).is_ok()
}
