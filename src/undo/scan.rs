//! Brings the record of the workspace up to date, and reports what differs.
//!
//! A scan asks the workspace's listing what has changed, finds the paths whose record is stale, captures their new
//! versions, and passes the differences to a callback that attributes them.
//!
//! Files are read with the database unlocked, and stored a batch at a time. So a process that is suspended in the
//! middle of a scan seldom holds another up.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::budget::{Budget, LARGE_FILE_BYTES};
use super::capture::{CaptureRequest, Captured, capture};
use super::difference::{Difference, ScanContext};
use super::disk;
use super::objects::Mirrors;
use super::store::Store;
use super::version::{Contents, MADE_IN_TURN, NO_ROOM, Version};
use crate::config::UndoLimits;
use crate::journal::Result;
use crate::journal::snapshots::{Change, SnapshotTx, Snapshots};
use crate::messages::{SessionId, Timestamp};
use crate::workspace::git::{self, references};
use crate::workspace::{Entry, Listing, Reader, Status, Update};

const BATCH_BYTES: u64 = 8 << 20;
const BATCH_FILES: usize = 20_000;

/// Whether a scan runs before a tool call or after it.
#[derive(Clone, Copy, PartialEq)]
pub enum ScanPhase {
    Before,
    After,
}

/// A callback that attributes and stores the differences of one batch, in that batch's transaction.
/// It returns the earlier versions that must be kept for now, since a running call will show their diffs.
pub type Assign<'a> = &'a dyn Fn(&SnapshotTx, &[Difference]) -> Result<HashSet<String>>;

/// Compares one workspace with its record. In the record, a path that lies in the workspace is relative to it.
pub struct Scanner {
    pub workspace: PathBuf,
    pub session: SessionId,
    pub listing: Arc<Listing>,
    pub limits: UndoLimits,
    pub store: Store,
}

/// What is and is not backed up, which one scan passes on to the next.
pub struct Coverage {
    pub mirrors: Mirrors,
    /// The user's files that have no copy, by their absolute paths.
    pub without_copy: BTreeSet<PathBuf>,
}

/// A path whose record is out of date.
pub struct StalePath {
    pub path: PathBuf,
    /// What is on disk, or `None` if the path is no longer listed.
    pub entry: Option<Entry>,
    /// The stamp and the version on record.
    row: Option<(i64, Version)>,
}

impl StalePath {
    /// Returns whether this is one of git's references, which are recorded by their values and not as files.
    fn is_about_references(&self) -> bool {
        let is_file = self.entry.is_some_and(|entry| !entry.status.is_folder());
        self.row.as_ref().is_some_and(|(_, version)| version.is_reference())
            || (is_file && references::folder_of(&self.path).is_some())
    }
}

impl Scanner {
    /// Scans everything that has changed since the last scan, including git's references and objects.
    pub fn scan_workspace(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        phase: ScanPhase,
        assign: Assign,
    ) -> Result<()> {
        let began = Timestamp::now();
        let mut update = self.listing.update(Reader::Undo);
        let stores = update.entries.iter().filter(|(path, entry)| {
            entry.is_some_and(|entry| entry.status.is_folder()) && git::is_object_store(path)
        });
        let stores: Vec<PathBuf> =
            stores.map(|(path, _)| path.clone()).chain(coverage.mirrors.finish(false)).collect();
        if update.entries.is_empty() && stores.is_empty() && !update.is_full {
            return Ok(());
        }
        let mut budget = self.budget(snapshots, coverage)?;

        let last_scan = snapshots.queries().last_scan()?;
        if update.is_full && last_scan.is_none() {
            self.bundle_tracked_files(snapshots, &mut update)?;
        }
        let mut git_folders: BTreeSet<PathBuf> = update
            .entries
            .iter()
            .filter_map(|(path, _)| references::folder_of(path))
            .map(Path::to_owned)
            .collect();
        let mut stale = self.find_stale(&snapshots.queries(), update)?;
        let of_references = stale.extract_if(.., |stale| stale.is_about_references());
        git_folders
            .extend(of_references.filter_map(|stale| references::folder_of(&stale.path).map(Path::to_owned)));
        let gone =
            || stale.iter().filter(|stale| stale.entry.is_none()).filter_map(|stale| stale.row.as_ref());
        let context = ScanContext {
            phase,
            last_scan,
            is_single_file: false,
            removed_stamps: gone().map(|(stamp, _)| *stamp).collect(),
            has_lost_uncopied: gone()
                .any(|(_, version)| version.why_uncopied().is_some_and(|why| why != MADE_IN_TURN)),
        };
        self.record(snapshots, coverage, stale, &mut budget, &context, assign)?;
        let mut in_git: Vec<Difference> = Vec::new();
        for store in &stores {
            let has_lost_objects = coverage.mirrors.update(store, &mut budget);
            if has_lost_objects {
                in_git.push(self.lost_objects(store));
            }
        }
        snapshots.change(|tx| {
            for folder in &git_folders {
                in_git.extend(self.compare_references(tx, folder)?);
            }
            assign(tx, if matches!(last_scan, Some((_, true))) { &in_git } else { &[] })?;
            tx.mark_scan(began)
        })
    }

    /// Scans one file, whether or not it is listed, and the folders in the workspace that lead to it.
    pub fn scan_file(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        file: &Path,
        phase: ScanPhase,
        assign: Assign,
    ) -> Result<()> {
        let paths = file
            .ancestors()
            .filter(|path| *path == file || (path.starts_with(&self.workspace) && *path != self.workspace));
        let entries =
            paths.map(|path| (path.to_owned(), Status::at(path).map(|status| Entry { status, blob: None })));
        let stale =
            self.find_stale(&snapshots.queries(), Update { is_full: false, entries: entries.collect() })?;
        let context = ScanContext {
            phase,
            last_scan: None,
            is_single_file: true,
            removed_stamps: HashSet::new(),
            has_lost_uncopied: false,
        };
        let mut budget = self.budget(snapshots, coverage)?;
        self.record(snapshots, coverage, stale, &mut budget, &context, assign)
    }

    /// Returns the name of a path in the record: relative if it lies in the workspace, and otherwise absolute.
    pub fn name<'a>(&self, path: &'a Path) -> &'a Path {
        // This runs several times for each file, and comparing bytes is much quicker than comparing components.
        let inside = path.as_os_str().as_bytes().strip_prefix(self.workspace.as_os_str().as_bytes());
        inside
            .and_then(|rest| rest.strip_prefix(b"/"))
            .map_or(path, |name| Path::new(OsStr::from_bytes(name)))
    }

    fn budget(&self, snapshots: &Snapshots, coverage: &Coverage) -> Result<Budget> {
        let (files, bytes) = snapshots.queries().usage()?;
        Ok(Budget::new(self.limits, &self.store.database, (files, bytes + coverage.mirrors.bytes())))
    }

    /// Records the files that git holds all at once, and leaves the others in `update`.
    fn bundle_tracked_files(&self, snapshots: &mut Snapshots, update: &mut Update) -> Result<()> {
        // The file tools may have put some on record before the first scan.
        let now = Timestamp::now();
        let known = snapshots.queries().files()?;
        let row_of = |(path, entry): &(PathBuf, Option<Entry>)| {
            let name = self.name(path);
            let entry = entry.as_ref()?;
            let is_new = name.is_relative() && !known.contains_key(name.as_os_str());
            Some((entry.status, entry.blob.filter(|_| is_new && entry.status.is_settled(now))?))
        };
        let rows = update.entries.iter().filter_map(|listed| {
            let (status, blob) = row_of(listed)?;
            Some((self.name(&listed.0), status.stamp, Version::in_git(blob, &status).to_string()))
        });
        let rows: Vec<_> = rows.collect();
        if !rows.is_empty() && snapshots.change(|tx| tx.add_bundles(&rows))? {
            update.entries.retain(|listed| row_of(listed).is_none());
            let deleted =
                known.keys().map(|name| self.workspace.join(name)).filter(|path| Status::at(path).is_none());
            update.entries.extend(deleted.map(|path| (path, None)));
            update.is_full = false;
        }
        Ok(())
    }

    /// Returns the paths in the update whose record is out of date, in the order in which to capture them.
    fn find_stale(&self, tx: &SnapshotTx, update: Update) -> Result<Vec<StalePath>> {
        let mut rows = if update.is_full { tx.files()? } else { HashMap::new() };
        let mut stale = Vec::new();
        for (path, entry) in
            update.entries.into_iter().filter(|(path, _)| path.as_os_str() != self.workspace.as_os_str())
        {
            let row = if update.is_full {
                rows.remove(self.name(&path).as_os_str())
            } else {
                tx.file(self.name(&path))?
            };
            let row = row.map(|(stamp, version)| (stamp, Version::parse(&version)));
            let is_current = match (&entry, &row) {
                (None, None) => true,
                (Some(entry), Some((stamp, version))) if *stamp == entry.status.stamp => {
                    match &version.contents {
                        Contents::Reference(_) => true,
                        // A file that has been committed since needs its copy no longer.
                        Contents::Stored(_) => entry.blob.is_none(),
                        // Git may drop a blob that is no longer staged.
                        Contents::InGit { blob, .. } => !update.is_full || entry.blob == Some(*blob),
                        Contents::Uncopied { .. } => false,
                    }
                }
                _ => false,
            };
            if !is_current {
                stale.push(StalePath { path, entry, row });
            }
        }
        for (name, (stamp, version)) in rows {
            stale.push(StalePath {
                path: self.workspace.join(name),
                entry: None,
                row: Some((stamp, Version::parse(&version))),
            });
        }
        // Paths that need no copy come first, and then the smallest files. Ties stay in the order of their names,
        // which is that of the table.
        stale.sort_by_cached_key(|stale| {
            stale
                .entry
                .filter(|entry| entry.blob.is_none() && !entry.status.is_folder())
                .map(|entry| entry.status.size)
        });
        Ok(stale)
    }

    /// Captures and stores the stale paths, a batch at a time.
    fn record(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        stale: Vec<StalePath>,
        budget: &mut Budget,
        context: &ScanContext,
        assign: Assign,
    ) -> Result<()> {
        let mut remaining = stale.into_iter().peekable();
        while remaining.peek().is_some() {
            let mut batch = Vec::new();
            let mut bytes = 0;
            let read_at = Timestamp::now();
            while let Some(stale) = remaining.next_if(|_| bytes < BATCH_BYTES && batch.len() < BATCH_FILES) {
                let captured = self.capture(&snapshots.queries(), &stale, budget, context)?;
                bytes += captured
                    .as_ref()
                    .and_then(|captured| captured.payload.as_ref())
                    .map_or(0, |payload| payload.size);
                if captured.as_ref().is_some_and(|captured| captured.version.why_uncopied() == Some(NO_ROOM))
                {
                    coverage.without_copy.insert(stale.path.clone());
                } else {
                    coverage.without_copy.remove(&stale.path);
                }
                batch.push((stale, captured));
            }
            snapshots.change(|tx| {
                let mut differences = Vec::new();
                let mut superseded = Vec::new();
                for (stale, captured) in &batch {
                    let mut versions = Vec::new();
                    let change = self.store_row(tx, stale, captured.as_ref(), read_at, &mut versions)?;
                    differences.extend(change.and_then(|change| self.classify(change, stale, context)));
                    superseded.extend(versions.into_iter().map(|version| (self.name(&stale.path), version)));
                }
                let in_use = assign(tx, &differences)?;
                for (name, version) in superseded.iter().filter(|(_, version)| !in_use.contains(version)) {
                    tx.release(name, version)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Captures the current version of a stale path. Returns `None` if it is no longer listed.
    fn capture(
        &self,
        tx: &SnapshotTx,
        stale: &StalePath,
        budget: &mut Budget,
        context: &ScanContext,
    ) -> Result<Option<Captured>> {
        let Some(entry) = &stale.entry else { return Ok(None) };
        let path = stale.path.as_path();
        let needs_reading = entry.blob.is_none() && !entry.status.is_folder();
        let may_be_staged = needs_reading && !git::is_in_git_folder(path);
        let staged = may_be_staged.then(|| self.listing.index_above(path)?.restorable_blob(path)).flatten();
        let is_copied_anyway =
            entry.status.size <= LARGE_FILE_BYTES && budget.has_room_for(entry.status.size);
        let before = stale.row.as_ref().map(|(_, version)| version);
        let is_touched = stale.row.as_ref().is_none_or(|(stamp, _)| *stamp != entry.status.stamp);
        // Git's index is always copied, because two indexes are compared by what they stage, which needs both.
        let is_turns_work = needs_reading
            && !is_copied_anyway
            && !(path.ends_with("index") && git::is_in_git_folder(path))
            && ((context.phase == ScanPhase::After && is_touched)
                || tx.change(&self.session, self.name(path))?.is_some());
        Ok(Some(capture(&CaptureRequest { path, entry, before, staged, is_turns_work }, &self.store, budget)))
    }

    /// Stores a path's new version, and returns the change if there is one. Versions that the row no longer names
    /// are added to `superseded`.
    fn store_row(
        &self,
        tx: &SnapshotTx,
        stale: &StalePath,
        captured: Option<&Captured>,
        read_at: Timestamp,
        superseded: &mut Vec<String>,
    ) -> Result<Option<Change>> {
        let name = self.name(&stale.path);
        let change = |before, after| Some(Change { path: name.to_owned(), before, after, doubt: None });
        let Some((captured, entry)) = captured.zip(stale.entry) else {
            let before = tx.remove_file(name)?;
            superseded.extend(before.clone());
            // A file that is no longer listed may be there still, as in a folder that has become build output.
            return Ok(before
                .filter(|_| Status::at(&stale.path).is_none() || disk::leads_through_link(&stale.path))
                .and_then(|before| change(Some(before), None)));
        };
        // A file that changed just now may change again with the same stamp. A stamp of 0 has it read again.
        let stamp = if entry.status.is_settled(read_at) || entry.status.size > LARGE_FILE_BYTES {
            entry.status.stamp
        } else {
            0
        };
        let after = captured.version.to_string();
        if let Some(payload) = &captured.payload {
            self.store.put(tx, payload)?;
        }
        let (recorded, before) = tx.file(name)?.unzip();
        let is_as_read =
            before.as_deref().map(Version::parse).as_ref() == stale.row.as_ref().map(|(_, version)| version);
        // Another session has recorded this file since we read it.
        if !is_as_read && recorded == Status::at(&stale.path).map(|status| status.stamp) {
            superseded.push(after);
            return Ok(None);
        }
        tx.put_file(name, stamp, &after)?;
        superseded.extend(before.clone());
        match before {
            Some(before) if before == after => Ok(None),
            Some(before) if captured.is_unchanged && is_as_read => {
                tx.rename_version(name, &before, &after)?;
                Ok(None)
            }
            before => Ok(change(before, Some(after))),
        }
    }
}
