//! Limits how much undo may copy.

use std::path::{Path, PathBuf};

use crate::config::{Home, UndoLimits};
use crate::sandbox::PathPolicy;
use crate::workspace::Reader;

/// A larger file is stored beside the database, where the file system may share its blocks with the original.
pub const LARGE_FILE_BYTES: u64 = 1 << 20;
/// Undo takes at most one part in this many of the space that would be free without it.
const SHARE_OF_DISK: u64 = 4;
/// The most paths that are made read-only because they have no copy. Each needs a mount.
const MAX_PROTECTED: usize = 100;

/// How many files and bytes undo may store, and how many it has stored.
pub struct Budget {
    allowed_bytes: u64,
    allowed_files: usize,
    bytes: u64,
    files: usize,
}

impl Budget {
    /// Creates the budget for copies that go to `folder`. `files` and `bytes` are what is stored already.
    pub fn new(limits: UndoLimits, folder: &Path, (files, bytes): (usize, u64)) -> Self {
        let disk = folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
        let free = disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let allowed_bytes = limits.bytes.min(free.saturating_add(bytes) / SHARE_OF_DISK);
        Self { allowed_bytes, allowed_files: limits.files, bytes, files }
    }

    /// Returns whether a file of this size may be copied. Large files leave a tenth of the budget to small ones,
    /// since those are what gets edited.
    pub fn has_room_for(&self, size: u64) -> bool {
        let allowed = if size > LARGE_FILE_BYTES { self.allowed_bytes / 10 * 9 } else { self.allowed_bytes };
        // A limit of 0 files means that only the file tools are followed, and their copies are not counted.
        self.bytes + size <= allowed && (self.files < self.allowed_files || self.allowed_files == 0)
    }

    /// Returns how many bytes earlier turns may take. This is a third of the budget, so that the present files have
    /// room.
    pub fn bytes_for_history(&self) -> u64 {
        self.allowed_bytes / 3
    }

    pub fn spend(&mut self, size: u64) {
        self.bytes += size;
        self.files += 1;
    }
}

/// What undo would do with a workspace, worked out without copying anything.
#[derive(Default)]
pub struct Estimate {
    pub in_git: usize,
    pub copied: usize,
    pub copied_bytes: u64,
    pub without_room: Vec<PathBuf>,
}

impl Estimate {
    pub fn of(paths: &PathPolicy, home: &Home, limits: UndoLimits) -> Self {
        let mut estimate = Self::default();
        let mut budget = Budget::new(limits, &home.snapshots(), (0, 0));
        let followed = paths.tracked_roots();
        let entries = paths.listing().update(Reader::Undo).entries.into_iter();
        let mut files: Vec<_> = entries.filter_map(|(path, entry)| Some((path, entry?))).collect();
        files.retain(|(path, entry)| {
            !entry.status.is_folder() && followed.iter().any(|root| path.starts_with(root))
        });
        files.sort_by_key(|(_, entry)| entry.status.size);
        for (path, entry) in files {
            if entry.blob.is_some() {
                estimate.in_git += 1;
            } else if budget.has_room_for(entry.status.size) {
                budget.spend(entry.status.size);
                estimate.copied += 1;
                estimate.copied_bytes += entry.status.size;
            } else {
                estimate.without_room.push(path);
            }
        }
        estimate
    }
}

/// Returns paths that cover all these files and are few enough to mount. While there are too many, the deepest are
/// replaced by their folders.
pub fn places_to_protect(mut places: Vec<PathBuf>) -> Vec<PathBuf> {
    while places.len() > MAX_PROTECTED {
        let deepest = places.iter().map(|place| place.iter().count()).max().unwrap_or(0);
        for place in places.iter_mut().filter(|place| place.iter().count() == deepest) {
            place.pop();
        }
        places.sort();
        places.dedup_by(|inner, outer| inner.starts_with(outer));
    }
    places
}
