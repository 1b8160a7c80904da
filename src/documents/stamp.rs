//! Tells whether a file has been touched, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use crate::messages::Timestamp;

/// A file's times come from a clock that lags by up to a tick.
pub const CLOCK_SLACK_MS: i64 = 20;

/// Differs whenever the file has been touched. Never 0.
pub fn of(file: &Metadata) -> i64 {
    let facts = [
        file.len() as i64,
        file.ino() as i64,
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ];
    let facts = if file.is_dir() { &[] } else { &facts[..] };
    facts.iter().copied().fold(file.mode().into(), mix) | 1
}

/// `None` while another write could leave the stamp as it is.
pub fn settled(file: &Metadata, now: Timestamp) -> Option<i64> {
    is_settled(changed(file), now).then(|| of(file))
}

pub fn changed(file: &Metadata) -> Timestamp {
    Timestamp(file.ctime() * 1000 + file.ctime_nsec() / 1_000_000)
}

/// Two writes within one tick have the same time. Some file systems tick in seconds.
pub fn is_settled(changed: Timestamp, now: Timestamp) -> bool {
    changed.0 + if changed.0 % 1000 == 0 { 2000 } else { CLOCK_SLACK_MS } < now.0
}

pub fn mix(hash: i64, fact: i64) -> i64 {
    (hash.rotate_left(27) ^ fact).wrapping_mul(0x2545_f491_4f6c_dd1d)
}
