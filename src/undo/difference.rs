//! Tells a change on disk from a file that has merely come into view, and marks the changes that are doubtful.

use std::collections::HashSet;
use std::path::Path;

use super::scan::{Moment, Scanner, Stale};
use crate::documents::stamp::CLOCK_SLACK_MS;
use crate::journal::snapshots::Change;
use crate::messages::Timestamp;
use crate::workspace::{Entry, Status, git};

/// The name, in a repository's `objects`, of the change which says that some of them are gone.
pub const LOST_OBJECTS: &str = "lost";

pub struct Difference {
    pub change: Change,
    /// For a deletion, the latest that it can have been.
    pub at: Timestamp,
    /// Whether the model is told of it. Ignored files and git's own are undone, and not worth naming.
    pub is_noteworthy: bool,
}

/// What the differences of one scan are judged by.
pub struct Circumstances {
    pub moment: Moment,
    /// When the last one began, and whether it covered ignored files. `None` for the first scan, and for that of a single file.
    pub last_scan: Option<(Timestamp, bool)>,
    pub is_single_file: bool,
    /// The stamps of the files that are gone.
    pub departed: HashSet<i64>,
    pub has_lost_uncopied: bool,
}

impl Scanner {
    /// `None` if it is no change on disk, but a file that has come into view.
    pub(super) fn judge(
        &self,
        mut change: Change,
        stale: &Stale,
        circumstances: &Circumstances,
    ) -> Option<Difference> {
        let path = stale.path.as_path();
        if !circumstances.is_single_file && circumstances.last_scan.is_none() {
            return None;
        }
        let is_quiet = path.ancestors().any(|folder| folder.ends_with(".git") || git::is_git_folder(folder))
            || self.listing.is_ignored(path);
        if let Some(Entry { status, .. }) = stale.entry.filter(|_| change.before.is_none()) {
            match circumstances.last_scan {
                // A file that was not on record need not be new: it may lie in build output.
                None if circumstances.moment == Moment::Before => return None,
                None => {}
                Some((_, false)) if is_quiet => return None,
                Some((last_scan, _)) => {
                    let is_old = |time: Timestamp| time.0 + CLOCK_SLACK_MS < last_scan.0;
                    if is_old(status.changed) && !circumstances.departed.contains(&status.stamp) {
                        return None;
                    } else if circumstances.has_lost_uncopied {
                        change.doubt = Some("it may hold what is left of a lost file".to_owned());
                    } else if is_old(status.born) && circumstances.departed.is_empty() && !status.is_folder()
                    {
                        change.doubt =
                            Some("it is older than the turn, and this may be its only copy".to_owned());
                    }
                }
            }
        }
        let nearest = stale.entry.map(|entry| entry.status).or_else(|| path.ancestors().find_map(Status::at));
        let at = nearest.map_or_else(Timestamp::now, |status| status.changed);
        Some(Difference { change, at, is_noteworthy: !is_quiet || circumstances.is_single_file })
    }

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
