//! Tells whether a file has changed, without reading it. A *stamp* is a hash of the file's metadata.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use crate::messages::Timestamp;

/// How far a file's times may lag behind the real time, since they come from a clock that moves in ticks.
pub const CLOCK_SLACK_MS: i64 = 20;

/// Returns the file's stamp, which changes whenever the file is touched and is never 0. A folder's stamp covers
/// only its mode.
pub fn of(file: &Metadata) -> i64 {
    let fields = [
        file.len() as i64,
        file.ino() as i64,
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ];
    let fields = if file.is_dir() { &[] } else { &fields[..] };
    fields.iter().copied().fold(file.mode().into(), mix) | 1
}

/// Returns the file's stamp, or `None` if the file changed so recently that another write could leave the stamp as
/// it is.
pub fn settled(file: &Metadata, now: Timestamp) -> Option<i64> {
    is_settled(changed(file), now).then(|| of(file))
}

/// Returns the time of the file's last change, which is its `ctime`.
pub fn changed(file: &Metadata) -> Timestamp {
    Timestamp(file.ctime() * 1000 + file.ctime_nsec() / 1_000_000)
}

/// Returns whether the clock has ticked since `changed`, so that a further write would get a later time. Two writes
/// within one tick have the same time, and some file systems tick in seconds.
pub fn is_settled(changed: Timestamp, now: Timestamp) -> bool {
    changed.0 + if changed.0 % 1000 == 0 { 2000 } else { CLOCK_SLACK_MS } < now.0
}

/// Adds one more number to a hash.
pub fn mix(hash: i64, value: i64) -> i64 {
    (hash.rotate_left(27) ^ value).wrapping_mul(0x2545_f491_4f6c_dd1d)
}
