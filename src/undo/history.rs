//! Answers questions about what a turn or a session has changed, from undo's record.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Tracker;
use super::diff::{FileState, FileVersions, MAX_FILE_BYTES};
use super::objects::Mirrors;
use super::store::Retriever;
use super::version::{Contents, Version, is_about_folder};
use crate::journal::Result;
use crate::journal::snapshots::{Change, SnapshotTx, Snapshots};
use crate::messages::Seq;
use crate::workspace::git;

/// What a session has changed, as far as undo has it on record.
#[derive(Default)]
pub struct SessionChanges {
    pub files: Vec<FileVersions>,
    /// The files whose changes may be the user's own. They are not among `files`.
    pub doubtful: Vec<PathBuf>,
    /// Why more may have changed than is on record.
    pub gap: Option<String>,
}

impl Tracker {
    /// Returns the changes of the turn that began at `turn`, or else the sum of all the session's turns. What has been
    /// undone is left out. This only reads, so the session may be running.
    pub fn session_changes(&self, turn: Option<Seq>) -> Result<SessionChanges> {
        let mut found = SessionChanges::default();
        if !self.scanner.store.database.exists() {
            return Ok(found);
        }
        let snapshots = Snapshots::open(&self.scanner.store.database)?;
        let queries = snapshots.queries();
        let mut merged = BTreeMap::<PathBuf, Change>::new();
        let turns = queries.turns(&self.scanner.session)?.into_iter().rev();
        for stored in turns.filter(|stored| turn.is_none_or(|turn| turn == stored.start)) {
            found.gap = found.gap.or(stored.gap);
            for change in queries.changes(&self.scanner.session, stored.start)? {
                if git::is_in_git_folder(&change.path)
                    || is_about_folder(&change)
                    || change.before == change.after
                {
                    continue;
                } else if change.doubt.is_some() {
                    found.doubtful.push(change.path);
                    continue;
                }
                let after = change.after.clone();
                merged.entry(change.path.clone()).or_insert(change).after = after;
            }
        }
        let reader = VersionReader::new(self, snapshots.queries());
        found.files = merged.values().map(|change| reader.versions(change, None)).collect();
        Ok(found)
    }

    /// Returns what a file held at the start of this turn, if the turn has changed it.
    pub fn state_before_turn(&self, path: &Path) -> Option<FileState> {
        let state = self.with_snapshots(|snapshots, state| {
            self.begin_turn(snapshots, state)?;
            let change = snapshots.queries().change(&self.scanner.session, self.scanner.name(path))?;
            Ok(change.map(|change| VersionReader::new(self, snapshots.queries()).state(&change.before)))
        });
        state.flatten()
    }

    /// Returns the files that hold no work of the user's: this turn made them, or changed them from what git has.
    pub fn changed_from_clean(&self) -> HashSet<PathBuf> {
        let own = self.with_snapshots(|snapshots, state| {
            self.begin_turn(snapshots, state)?;
            let retriever = Retriever::new(&self.scanner.store, snapshots.queries(), Vec::new());
            let was_clean = |path: &Path, before: Version| {
                let staged = || self.scanner.listing.index_above(path)?.blob(path);
                matches!(before.contents, Contents::InGit { .. })
                    || staged()
                        .zip(retriever.read(&before))
                        .is_some_and(|(blob, bytes)| git::is_blob_of(blob, &bytes))
            };
            let changes = snapshots
                .queries()
                .changes(&self.scanner.session, self.turn)?
                .into_iter()
                .filter(|change| change.doubt.is_none());
            let changes = changes.map(|change| (self.scanner.workspace.join(change.path), change.before));
            let own = changes.filter(|(path, before)| {
                before.as_ref().is_none_or(|before| was_clean(path, Version::parse(before)))
            });
            Ok(own.map(|(path, _)| path).collect())
        });
        own.unwrap_or_default()
    }

    /// Returns whether this turn has created the file, so that it holds nothing of the user's.
    pub fn has_made(&self, path: &Path) -> bool {
        let name = self.scanner.name(path);
        let change = self.with_snapshots(|snapshots, state| {
            self.begin_turn(snapshots, state)?;
            snapshots.queries().change(&self.scanner.session, name)
        });
        change.flatten().is_some_and(|change| change.before.is_none() && change.doubt.is_none())
    }

    /// Returns what a file held before this turn changed it, or `None` if the turn created it or there is no copy.
    pub fn contents_before(&self, path: &Path) -> Option<Vec<u8>> {
        let contents = self.with_snapshots(|snapshots, state| {
            self.begin_turn(snapshots, state)?;
            let change = snapshots.queries().change(&self.scanner.session, self.scanner.name(path))?;
            let before = change.and_then(|change| change.before).map(|before| Version::parse(&before));
            Ok(before
                .and_then(|before| VersionReader::new(self, snapshots.queries()).retriever.read(&before)))
        });
        contents.flatten()
    }

    /// Returns the versions before and after each of these changes of one call.
    pub(super) fn versions_of(&self, snapshots: &Snapshots, changes: &[Change]) -> Result<Vec<FileVersions>> {
        let reader = VersionReader::new(self, snapshots.queries());
        let mut versions = Vec::new();
        for change in changes {
            let in_turn = snapshots.queries().change(&self.scanner.session, &change.path)?;
            versions.push(reader.versions(change, in_turn.filter(|in_turn| in_turn.before != change.before)));
        }
        Ok(versions)
    }
}

struct VersionReader<'a> {
    workspace: &'a Path,
    retriever: Retriever<'a>,
}

impl<'a> VersionReader<'a> {
    fn new(tracker: &'a Tracker, queries: SnapshotTx<'a>) -> Self {
        let scanner = &tracker.scanner;
        let repository = git::Repository::discover(&scanner.workspace);
        let mut object_folders =
            Vec::from_iter(repository.map(|repository| repository.common.join("objects")));
        object_folders.extend(Mirrors::new(&scanner.store.database).all());
        Self {
            workspace: &scanner.workspace,
            retriever: Retriever::new(&scanner.store, queries, object_folders),
        }
    }

    fn versions(&self, change: &Change, in_turn: Option<Change>) -> FileVersions {
        FileVersions {
            path: self.workspace.join(&change.path),
            before: self.state(&change.before),
            after: self.state(&change.after),
            before_turn: in_turn.map(|in_turn| self.state(&in_turn.before)),
        }
    }

    fn state(&self, version: &Option<String>) -> FileState {
        let version = version.as_deref().map(Version::parse).filter(|version| !version.is_folder());
        let Some(version) = version else { return FileState::Missing };
        if matches!(version.contents, Contents::InGit { size, .. } if size > MAX_FILE_BYTES) {
            return FileState::Unknown;
        }
        let mut bytes = Vec::new();
        match self
            .retriever
            .open(&version)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        {
            Ok(_) => FileState::of(Some(&bytes)),
            Err(_) => FileState::Unknown,
        }
    }
}
