//! Watches the free disk space, and keeps a reserve file. Deleting a session takes a little space before it gives
//! any back, so on a full disk the reserve is removed first.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::config::Home;

const RESERVE_BYTES: usize = 1 << 20;
/// With less than this free, the disk counts as full.
const MIN_FREE_BYTES: u64 = 256 << 10;
/// What a command's output must leave free for the journal.
const KEPT_FOR_JOURNAL: u64 = 2 << 20;

/// Returns how many bytes can still be written to the disk that holds this folder.
pub fn free_bytes(folder: &Path) -> u64 {
    // Some file systems, such as ramfs, report no size at all.
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0);
    disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_full(home: &Home) -> bool {
    free_bytes(home.path()) < MIN_FREE_BYTES
}

/// Returns how many bytes a command's output may take. This is half of what can be spared, so that the next command
/// finds space too.
pub fn room_for_output(home: &Home) -> u64 {
    free_bytes(home.path()).saturating_sub(KEPT_FOR_JOURNAL) / 2
}

/// Sets some space aside in a file, unless there is one or the disk is nearly full already.
pub fn keep_reserve(home: &Home) {
    if !home.reserve_file().exists() && free_bytes(home.path()) > 3 * RESERVE_BYTES as u64 {
        // A file system that compresses would set nothing aside for zeros.
        let mut block = vec![0; RESERVE_BYTES / 8];
        fastrand::fill(&mut block);
        let _ = File::create(home.reserve_file())
            .and_then(|mut file| (0..8).try_for_each(|_| file.write_all(&block)));
    }
}

pub fn release_reserve_if_needed(home: &Home) {
    if free_bytes(home.path()) < RESERVE_BYTES as u64 {
        let _ = fs::remove_file(home.reserve_file());
    }
}
