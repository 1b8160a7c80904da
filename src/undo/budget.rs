//! How much undo may copy.

use std::path::{Path, PathBuf};

use crate::config::{Home, UndoLimits};
use crate::sandbox::PathPolicy;
use crate::workspace::Reader;

/// A larger file is stored beside the database, where the file system may share its blocks with the original.
pub const LARGE_FILE_BYTES: u64 = 1 << 20;
/// Undo takes at most this share of the space that would be free without it.
const SHARE_OF_DISK: u64 = 4;
/// The most places that are made read-only for want of a copy. Each is a mount.
const MAX_PROTECTED: usize = 100;

pub struct Budget {
    allowed_bytes: u64,
    allowed_files: usize,
    bytes: u64,
    files: usize,
}

impl Budget {
    /// `folder` is where the copies go, which already hold `files` and `bytes`.
    pub fn new(limits: UndoLimits, folder: &Path, (files, bytes): (usize, u64)) -> Self {
        let disk = folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
        let free = disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let allowed_bytes = limits.bytes.min(free.saturating_add(bytes) / SHARE_OF_DISK);
        Self { allowed_bytes, allowed_files: limits.files, bytes, files }
    }

    /// Large files leave a tenth of it to small ones, since those are what gets edited.
    pub fn has_room_for(&self, size: u64) -> bool {
        let allowed = if size > LARGE_FILE_BYTES { self.allowed_bytes / 10 * 9 } else { self.allowed_bytes };
        // With no limit on files, only the file tools are followed.
        self.bytes + size <= allowed && (self.files < self.allowed_files || self.allowed_files == 0)
    }

    /// Earlier turns take at most a third, so that the present files have room.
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
        let (mut estimate, mut budget) = (Self::default(), Budget::new(limits, &home.snapshots(), (0, 0)));
        let followed = paths.followed();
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

/// Places that cover all these files and are few enough to mount. The deepest give way to their folders first.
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
