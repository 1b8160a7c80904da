//! Brings the record of the workspace up to date, and says what differs.
//!
//! Files are read with the database unlocked, and stored a batch at a time. So a process that is suspended in the
//! middle of a scan seldom holds another up.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::budget::{Budget, LARGE_FILE_BYTES};
use super::capture::{Captured, Subject, capture};
use super::difference::{Circumstances, Difference};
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

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Before,
    After,
}

/// Stores the differences of one batch, in its transaction.
pub type Assign<'a> = &'a dyn Fn(&SnapshotTx, &[Difference]) -> Result<()>;

/// In the record, paths are relative to the workspace where they lie in it.
pub struct Scanner {
    pub workspace: PathBuf,
    pub session: SessionId,
    pub listing: Arc<Listing>,
    pub limits: UndoLimits,
    pub store: Store,
}

/// What one scan leaves for the next.
pub struct Coverage {
    pub mirrors: Mirrors,
    /// The user's files that have no copy, by their absolute paths.
    pub without_copy: BTreeSet<PathBuf>,
}

/// A path whose record is out of date.
pub struct Stale {
    pub path: PathBuf,
    pub entry: Option<Entry>,
    /// Its stamp and version on record.
    row: Option<(i64, Version)>,
}

impl Stale {
    /// These are recorded by their values, and not as files.
    fn is_about_references(&self) -> bool {
        let is_file = self.entry.is_some_and(|entry| !entry.status.is_folder());
        self.row.as_ref().is_some_and(|(_, version)| version.is_reference())
            || (is_file && references::folder_of(&self.path).is_some())
    }
}

impl Scanner {
    pub fn scan_workspace(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        moment: Moment,
        assign: Assign,
    ) -> Result<()> {
        let began = Timestamp::now();
        let mut update = self.listing.update(Reader::Undo);
        let stores = update.entries.iter().filter(|(path, entry)| {
            entry.is_some_and(|entry| entry.status.is_folder()) && git::is_object_store(path)
        });
        let stores: Vec<PathBuf> =
            stores.map(|(path, _)| path.clone()).chain(coverage.mirrors.finish(false)).collect();
        if update.entries.is_empty() && stores.is_empty() && !update.is_whole {
            return Ok(());
        }
        let mut budget = self.budget(snapshots, coverage)?;

        let last_scan = snapshots.queries().last_scan()?;
        if update.is_whole && last_scan.is_none() {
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
        let circumstances = Circumstances {
            moment,
            last_scan,
            is_single_file: false,
            departed: gone().map(|(stamp, _)| *stamp).collect(),
            has_lost_uncopied: gone()
                .any(|(_, version)| version.why_uncopied().is_some_and(|why| why != MADE_IN_TURN)),
        };
        self.record(snapshots, coverage, stale, &mut budget, &circumstances, assign)?;
        let have_lost = stores.iter().filter(|store| coverage.mirrors.update(store, &mut budget));
        let mut in_git: Vec<Difference> = have_lost.map(|store| self.lost_objects(store)).collect();
        snapshots.change(|ledger| {
            for folder in &git_folders {
                in_git.extend(self.compare_references(ledger, folder)?);
            }
            assign(ledger, if matches!(last_scan, Some((_, true))) { &in_git } else { &[] })?;
            ledger.mark_scan(began)
        })
    }

    /// One file, listed or not, and the folders in the workspace that lead to it.
    pub fn scan_file(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        file: &Path,
        moment: Moment,
        assign: Assign,
    ) -> Result<()> {
        let steps = file
            .ancestors()
            .filter(|step| *step == file || (step.starts_with(&self.workspace) && *step != self.workspace));
        let entries =
            steps.map(|step| (step.to_owned(), Status::at(step).map(|status| Entry { status, blob: None })));
        let stale =
            self.find_stale(&snapshots.queries(), Update { is_whole: false, entries: entries.collect() })?;
        let circumstances = Circumstances {
            moment,
            last_scan: None,
            is_single_file: true,
            departed: HashSet::new(),
            has_lost_uncopied: false,
        };
        let mut budget = self.budget(snapshots, coverage)?;
        self.record(snapshots, coverage, stale, &mut budget, &circumstances, assign)
    }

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
        let (now, known) = (Timestamp::now(), snapshots.queries().files()?);
        let row_of = |(path, entry): &(PathBuf, Option<Entry>)| {
            let (name, entry) = (self.name(path), entry.as_ref()?);
            let is_new = name.is_relative() && !known.contains_key(name.as_os_str());
            Some((entry.status, entry.blob.filter(|_| is_new && entry.status.is_settled(now))?))
        };
        let rows = update.entries.iter().filter_map(|listed| {
            let (status, blob) = row_of(listed)?;
            Some((self.name(&listed.0), status.stamp, Version::in_git(blob, &status).to_string()))
        });
        let rows: Vec<_> = rows.collect();
        if !rows.is_empty() && snapshots.change(|ledger| ledger.add_bundles(&rows))? {
            update.entries.retain(|listed| row_of(listed).is_none());
            let deleted =
                known.keys().map(|name| self.workspace.join(name)).filter(|path| Status::at(path).is_none());
            update.entries.extend(deleted.map(|path| (path, None)));
            update.is_whole = false;
        }
        Ok(())
    }

    fn find_stale(&self, ledger: &SnapshotTx, update: Update) -> Result<Vec<Stale>> {
        let mut rows = if update.is_whole { ledger.files()? } else { HashMap::new() };
        let mut stale = Vec::new();
        for (path, entry) in
            update.entries.into_iter().filter(|(path, _)| path.as_os_str() != self.workspace.as_os_str())
        {
            let row = if update.is_whole {
                rows.remove(self.name(&path).as_os_str())
            } else {
                ledger.file(self.name(&path))?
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
                        Contents::InGit { blob, .. } => !update.is_whole || entry.blob == Some(*blob),
                        Contents::Uncopied { .. } => false,
                    }
                }
                _ => false,
            };
            stale.extend((!is_current).then_some(Stale { path, entry, row }));
        }
        for (name, (stamp, version)) in rows {
            stale.push(Stale {
                path: self.workspace.join(name),
                entry: None,
                row: Some((stamp, Version::parse(&version))),
            });
        }
        // What needs no room comes first, and then the smallest. Otherwise the order of names stays, which is the table's.
        stale.sort_by_cached_key(|stale| {
            stale
                .entry
                .filter(|entry| entry.blob.is_none() && !entry.status.is_folder())
                .map(|entry| entry.status.size)
        });
        Ok(stale)
    }

    fn record(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        stale: Vec<Stale>,
        budget: &mut Budget,
        circumstances: &Circumstances,
        assign: Assign,
    ) -> Result<()> {
        let mut remaining = stale.into_iter().peekable();
        while remaining.peek().is_some() {
            let (mut batch, mut bytes, read_at) = (Vec::new(), 0, Timestamp::now());
            while let Some(stale) = remaining.next_if(|_| bytes < BATCH_BYTES && batch.len() < BATCH_FILES) {
                let captured = self.capture(&snapshots.queries(), &stale, budget, circumstances)?;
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
            snapshots.change(|ledger| {
                let (mut differences, mut superseded) = (Vec::new(), Vec::new());
                for (stale, captured) in &batch {
                    let change =
                        self.store_row(ledger, stale, captured.as_ref(), read_at, &mut superseded)?;
                    differences.extend(change.and_then(|change| self.judge(change, stale, circumstances)));
                }
                assign(ledger, &differences)?;
                superseded.iter().try_for_each(|version| ledger.release(version))
            })?;
        }
        Ok(())
    }

    fn capture(
        &self,
        ledger: &SnapshotTx,
        stale: &Stale,
        budget: &mut Budget,
        circumstances: &Circumstances,
    ) -> Result<Option<Captured>> {
        let (Some(entry), path) = (&stale.entry, stale.path.as_path()) else { return Ok(None) };
        let needs_reading = entry.blob.is_none() && !entry.status.is_folder();
        let may_be_staged = needs_reading && !git::is_in_git_folder(path);
        let staged = may_be_staged.then(|| self.listing.index_above(path)?.restorable_blob(path)).flatten();
        let is_copied_anyway =
            entry.status.size <= LARGE_FILE_BYTES && budget.has_room_for(entry.status.size);
        let before = stale.row.as_ref().map(|(_, version)| version);
        let is_touched = stale.row.as_ref().is_none_or(|(stamp, _)| *stamp != entry.status.stamp);
        // An index is told from the last by what it stages, for which both are needed.
        let is_turns_work = needs_reading
            && !is_copied_anyway
            && !(path.ends_with("index") && git::is_in_git_folder(path))
            && ((circumstances.moment == Moment::After && is_touched)
                || ledger.change(&self.session, self.name(path))?.is_some());
        Ok(Some(capture(&Subject { path, entry, before, staged, is_turns_work }, &self.store, budget)))
    }

    /// Returns the change, if there is one. Versions that the row no longer names are added to `superseded`.
    fn store_row(
        &self,
        ledger: &SnapshotTx,
        stale: &Stale,
        captured: Option<&Captured>,
        read_at: Timestamp,
        superseded: &mut Vec<String>,
    ) -> Result<Option<Change>> {
        let name = self.name(&stale.path);
        let change = |before, after| Some(Change { path: name.to_owned(), before, after, doubt: None });
        let Some((captured, entry)) = captured.zip(stale.entry) else {
            let before = ledger.remove_file(name)?;
            superseded.extend(before.clone());
            // A file that is no longer listed may be there still, as in a folder that has become build output.
            return Ok(before
                .filter(|_| Status::at(&stale.path).is_none() || disk::leads_through_link(&stale.path))
                .and_then(|before| change(Some(before), None)));
        };
        let stamp = if entry.status.is_settled(read_at) || entry.status.size > LARGE_FILE_BYTES {
            entry.status.stamp
        } else {
            0
        };
        let after = captured.version.to_string();
        captured.payload.iter().try_for_each(|payload| self.store.put(ledger, payload))?;
        let (recorded, before) = ledger.file(name)?.unzip();
        let is_as_read =
            before.as_deref().map(Version::parse).as_ref() == stale.row.as_ref().map(|(_, version)| version);
        // Another session has recorded this file since we read it.
        if !is_as_read && recorded == Status::at(&stale.path).map(|status| status.stamp) {
            superseded.push(after);
            return Ok(None);
        }
        ledger.put_file(name, stamp, &after)?;
        superseded.extend(before.clone());
        match before {
            Some(before) if before == after => Ok(None),
            Some(before) if captured.is_unchanged && is_as_read => {
                ledger.rename_version(name, &before, &after).map(|()| None)
            }
            before => Ok(change(before, Some(after))),
        }
    }
}
