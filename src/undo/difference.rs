//! Tells a real change on disk from a file that is merely listed for the first time, and marks the changes that may
//! be wrong to revert.

use std::collections::HashSet;
use std::path::Path;

use super::scan::{ScanPhase, Scanner, StalePath};
use crate::documents::stamp::CLOCK_SLACK_MS;
use crate::journal::snapshots::Change;
use crate::messages::Timestamp;
use crate::workspace::{Entry, Status, git};

/// The name, in a repository's `objects`, of a made-up file whose deletion records that some objects are gone.
pub const LOST_OBJECTS: &str = "lost";

/// A change that a scan has found, and that has yet to be attributed.
pub struct Difference {
    pub change: Change,
    /// When the change was made. For a deletion, this is the latest possible time.
    pub at: Timestamp,
    /// Whether the model is told of the change. Ignored files and git's own are undone, but are not worth naming.
    pub is_noteworthy: bool,
}

/// The facts about one scan that its differences are classified by.
pub struct ScanContext {
    pub phase: ScanPhase,
    /// When the previous scan began, and whether it covered ignored files. It is `None` for the first scan, and for
    /// the scan of a single file.
    pub last_scan: Option<(Timestamp, bool)>,
    pub is_single_file: bool,
    /// The stamps of the files that are gone. A new path with one of them is a renamed file.
    pub removed_stamps: HashSet<i64>,
    /// Whether a file of the user's that had no copy is gone.
    pub has_lost_uncopied: bool,
}

impl Scanner {
    /// Turns a change of the record into a difference. Returns `None` if nothing changed on disk, and the file is
    /// only listed for the first time.
    pub(super) fn classify(
        &self,
        mut change: Change,
        stale: &StalePath,
        context: &ScanContext,
    ) -> Option<Difference> {
        let path = stale.path.as_path();
        if !context.is_single_file && context.last_scan.is_none() {
            return None;
        }
        let is_quiet = path.ancestors().any(|folder| folder.ends_with(".git") || git::is_git_folder(folder))
            || self.listing.is_ignored(path);
        if let Some(Entry { status, .. }) = stale.entry.filter(|_| change.before.is_none()) {
            match context.last_scan {
                // A file that was not on record need not be new: it may lie in build output.
                None if context.phase == ScanPhase::Before => return None,
                None => {}
                Some((_, false)) if is_quiet => return None,
                Some((last_scan, _)) => {
                    let is_old = |time: Timestamp| time.0 + CLOCK_SLACK_MS < last_scan.0;
                    if is_old(status.changed) && !context.removed_stamps.contains(&status.stamp) {
                        return None;
                    } else if context.has_lost_uncopied {
                        change.doubt = Some("it may hold what is left of a lost file".to_owned());
                    } else if is_old(status.created)
                        && context.removed_stamps.is_empty()
                        && !status.is_folder()
                    {
                        change.doubt =
                            Some("it is older than the turn, and this may be its only copy".to_owned());
                    }
                }
            }
        }
        let nearest = stale.entry.map(|entry| entry.status).or_else(|| path.ancestors().find_map(Status::at));
        let at = nearest.map_or_else(Timestamp::now, |status| status.changed);
        Some(Difference { change, at, is_noteworthy: !is_quiet || context.is_single_file })
    }

    /// Returns the difference which records that this store has lost objects.
    pub(super) fn lost_objects(&self, store: &Path) -> Difference {
        let path = self.name(store).join(LOST_OBJECTS);
        let change = Change { path, before: Some(LOST_OBJECTS.to_owned()), after: None, doubt: None };
        Difference {
            change,
            at: Status::at(store).map_or_else(Timestamp::now, |status| status.changed),
            is_noteworthy: false,
        }
    }
}
