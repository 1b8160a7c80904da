//! Follows the changes to the workspace during one session's turn.
//!
//! Its calls block. They return no errors: a failure costs only the undo, and is reported once as a notice.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::attribution::{self, AttributionContext, Candidate, Scope};
use super::budget::{self, Budget};
use super::diff::FileVersions;
use super::difference::Difference;
use super::objects::Mirrors;
use super::scan::{Coverage, ScanPhase, Scanner};
use super::store::Store;
use crate::config::UndoLimits;
use crate::journal::snapshots::{Change, SnapshotTx, Snapshots, StoredWatch};
use crate::journal::{Journal, Result};
use crate::messages::{CallId, Seq, SessionId, Timestamp};
use crate::sandbox::{PathPolicy, PrivateHome};
use crate::workspace::{Listing, Reader};

/// The most changed files that are named in one call's result. Undo itself records them all.
const MAX_REPORTED_PATHS: usize = 100;
const PRUNE_EVERY: Duration = Duration::from_secs(60);

type OpenCalls = Arc<Mutex<HashSet<CallId>>>;

/// Records which files the tool calls of one turn change.
pub struct Tracker {
    journal: Journal,
    pub(super) turn: Seq,
    /// If the workspace is only a part of a git work tree, this holds the top of that tree and the places in it
    /// that commands can write.
    rest_of_repository: Option<(PathBuf, Vec<PathBuf>)>,
    pub(super) scanner: Scanner,
    temp: Option<PathBuf>,
    state: Mutex<State>,
    open_calls: OpenCalls,
    /// This is kept apart from `state`, so that reading it does not wait for a scan.
    unprotected: Mutex<Unprotected>,
    notice: Mutex<Option<String>>,
    /// What each watched command has changed so far. It serves only the diffs, so it need not outlast a crash.
    call_changes: Mutex<HashMap<CallId, BTreeMap<PathBuf, Change>>>,
}

/// The files that one call has changed.
#[derive(Default)]
pub struct CallChanges {
    /// Their names. If there are too many, the last item says how many more.
    pub names: Vec<String>,
    /// Their versions, as far as those are known.
    pub versions: Vec<FileVersions>,
}

pub(super) struct State {
    /// The database, which is opened for the first call that can write, and again after a failure.
    snapshots: Option<Snapshots>,
    coverage: Coverage,
    last_prune: Option<Instant>,
    has_failed: bool,
}

/// The files that undo could not restore if a command destroyed them now.
#[derive(Clone, Default)]
pub struct Unprotected {
    /// Files that have no copy, or folders that contain such files.
    pub uncopied: Vec<PathBuf>,
    /// Folders of git objects that are still being linked.
    pub unlinked: Vec<PathBuf>,
}

/// A guard for a call that is being watched. The call counts as running until this is dropped.
pub struct Watch {
    open_calls: OpenCalls,
    call: CallId,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.open_calls.lock().remove(&self.call);
    }
}

impl Tracker {
    /// Creates a tracker for the session's latest turn.
    pub fn new(
        journal: &Journal,
        session: &SessionId,
        paths: &PathPolicy,
        listing: Arc<Listing>,
        limits: UndoLimits,
    ) -> Result<Self> {
        let store = Store::new(journal.home(), paths.workspace());
        let coverage = Coverage { mirrors: Mirrors::new(&store.database), without_copy: Default::default() };
        let workspace = paths.workspace().to_owned();
        let session = session.clone();
        Ok(Self {
            journal: journal.clone(),
            turn: journal.last_turn(&session)?.0,
            rest_of_repository: paths.rest_of_repository().map(|top| (top.to_owned(), paths.tracked_roots())),
            scanner: Scanner { workspace, session, listing, limits, store },
            temp: paths.temp().map(Path::to_owned),
            state: Mutex::new(State { snapshots: None, coverage, last_prune: None, has_failed: false }),
            open_calls: Arc::default(),
            unprotected: Mutex::default(),
            notice: Mutex::default(),
            call_changes: Mutex::default(),
        })
    }

    /// Brings the copies up to date, and with them [`Self::unprotected`].
    pub fn catch_up(&self) {
        if self.follows_commands() {
            self.with_snapshots(|snapshots, state| {
                self.begin_turn(snapshots, state)?;
                self.scan_and_attribute(snapshots, &mut state.coverage, None, ScanPhase::Before)
            });
        }
    }

    /// Takes a snapshot before a call. What differs from it later is attributed to this call.
    pub fn watch(&self, call: &CallId, scope: &Scope) -> Watch {
        let session = &self.scanner.session;
        let file = scope.file();
        let is_temporary = file.zip(self.temp.as_ref()).is_some_and(|(file, temp)| file.starts_with(temp));
        if !is_temporary {
            self.with_snapshots(|snapshots, state| {
                self.begin_turn(snapshots, state)?;
                if file.is_none() && !self.follows_commands() {
                    return snapshots.queries().note_gap(
                        session,
                        self.turn,
                        "undo was off for commands, so their changes are not known",
                    );
                }
                self.scan_and_attribute(snapshots, &mut state.coverage, file, ScanPhase::Before)?;
                self.open_calls.lock().insert(call.clone());
                let scope = serde_json::to_string(scope)?;
                let watch = StoredWatch {
                    call: call.clone(),
                    session: session.clone(),
                    since: Timestamp::now(),
                    scope,
                };
                snapshots.change(|tx| {
                    tx.keep_turn(session, self.turn)?;
                    tx.put_watch(&watch)
                })
            });
        }
        Watch { open_calls: self.open_calls.clone(), call: call.clone() }
    }

    /// Ends a call's watch, which may date from before a crash. Returns the files that the call changed.
    pub fn end_watch(&self, call: &CallId) -> CallChanges {
        if !self.scanner.store.database.exists() {
            return CallChanges::default();
        }
        let changed = self.with_snapshots(|snapshots, state| {
            let watch = snapshots.queries().watches()?.into_iter().find(|watch| watch.call == *call);
            let Some(scope) = watch.and_then(|watch| serde_json::from_str::<Scope>(&watch.scope).ok()) else {
                return Ok(CallChanges::default());
            };
            self.scan_and_attribute(snapshots, &mut state.coverage, scope.file(), ScanPhase::After)?;
            let mut paths = snapshots.change(|tx| {
                let paths = tx.call_paths(call)?;
                tx.remove_watch(call)?;
                Ok(paths)
            })?;
            let mut changes = self.call_changes.lock().remove(call).unwrap_or_default();
            // A job may make a file and remove it again, as an editor does with its swap file.
            let is_gone = |path: &Path| self.scanner.workspace.join(path).symlink_metadata().is_err();
            let passing = changes.extract_if(.., |path, change| change.before.is_none() && is_gone(path));
            let passing: BTreeSet<PathBuf> = passing.map(|(path, _)| path).collect();
            paths.retain(|path| !passing.contains(path));
            let more = (paths.len() > MAX_REPORTED_PATHS)
                .then(|| format!("({} more)", paths.len() - MAX_REPORTED_PATHS));
            let changes = Vec::from_iter(changes.into_values());
            let mut versions = Vec::new();
            if !changes.is_empty() {
                versions = self.versions_of(snapshots, &changes)?;
                snapshots.change(|tx| {
                    let mut earlier =
                        changes.iter().filter_map(|change| Some((&change.path, change.before.as_ref()?)));
                    earlier.try_for_each(|(file, version)| tx.release(file, version))
                })?;
            }
            // The files that have a diff are named first.
            let compared = changes.iter().map(|change| &change.path);
            let others = paths.iter().filter(|path| changes.iter().all(|change| change.path != **path));
            let named: BTreeSet<&PathBuf> = compared.chain(others).take(MAX_REPORTED_PATHS).collect();
            let names = named.iter().map(|path| path.display().to_string()).chain(more).collect();
            Ok(CallChanges { names, versions })
        });
        changed.unwrap_or_default()
    }

    /// Ends the watches of calls that were cut off and of jobs that are over, and notes what running jobs have done.
    pub fn end_stale_watches(&self) {
        self.open_calls.lock().clear();
        if !self.scanner.store.database.exists() {
            return;
        }
        let candidates = self
            .with_snapshots(|snapshots, _| self.candidates(&snapshots.queries(), true))
            .unwrap_or_default();
        for candidate in candidates.iter().filter(|candidate| candidate.watch.session == self.scanner.session)
        {
            if candidate.until.is_some() {
                self.end_watch(&candidate.watch.call);
            } else {
                self.with_snapshots(|snapshots, state| {
                    self.scan_and_attribute(snapshots, &mut state.coverage, None, ScanPhase::After)
                });
            }
        }
    }

    /// Records the workspace as it is now, without attributing anything. Otherwise a running job would be held
    /// responsible for what an undo has just done.
    pub(super) fn absorb_changes(&self) {
        let is_any_at_work = self
            .with_snapshots(|snapshots, _| snapshots.queries().watches())
            .is_some_and(|watches| !watches.is_empty());
        if is_any_at_work && self.follows_commands() {
            self.with_snapshots(|snapshots, state| {
                self.scanner.scan_workspace(snapshots, &mut state.coverage, ScanPhase::Before, &|_, _| {
                    Ok(HashSet::new())
                })
            });
        }
    }

    /// Returns what was unprotected at the last snapshot. It does not block.
    pub fn unprotected(&self) -> Unprotected {
        self.unprotected.lock().clone()
    }

    /// Waits until git's objects have been mirrored, and then takes a snapshot.
    pub fn wait_until_objects_are_linked(&self) {
        self.with_snapshots(|snapshots, state| {
            if !state.coverage.mirrors.finish(true).is_empty() {
                // A full scan finds the objects that have been added since, and those that could not be linked.
                self.scanner.listing.rewind(Reader::Undo);
            }
            self.scan_and_attribute(snapshots, &mut state.coverage, None, ScanPhase::Before)
        });
    }

    /// Takes the warning that the user should see, if there is one.
    pub fn take_notice(&self) -> Option<String> {
        self.notice.lock().take()
    }

    /// Returns whether the changes of commands are recorded. With a limit of 0 files, only those of the file tools
    /// are.
    fn follows_commands(&self) -> bool {
        self.scanner.limits.files > 0
    }

    /// Puts this turn on record and prunes old data, at most once in [`PRUNE_EVERY`].
    pub(super) fn begin_turn(&self, snapshots: &mut Snapshots, state: &mut State) -> Result<()> {
        if state.last_prune.is_none_or(|last| last.elapsed() > PRUNE_EVERY) {
            snapshots.change(|tx| {
                tx.begin_turn(&self.scanner.session, self.turn)?;
                let budget = Budget::new(self.scanner.limits, &self.scanner.store.database, tx.usage()?);
                tx.trim_history(budget.bytes_for_history())
            })?;
            state.last_prune = Some(Instant::now());
            Snapshots::discard_old(self.journal.home());
            PrivateHome::discard_unused(self.journal.home());
        }
        Ok(())
    }

    /// Scans one file, or else the whole workspace, and attributes the differences to calls.
    fn scan_and_attribute(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        file: Option<&Path>,
        phase: ScanPhase,
    ) -> Result<()> {
        // The candidates are read first, since a call that ends during the scan may have changed a file just after
        // the scan passed it.
        let candidates = self.candidates(&snapshots.queries(), false)?;
        let workspace = &self.scanner.workspace;
        let user_lock = self.journal.home().user_command_lock(workspace);
        let context = AttributionContext::new(workspace, self.rest_of_repository.as_ref(), &user_lock);
        let assign = |tx: &SnapshotTx, differences: &[Difference]| {
            let mut in_use = HashSet::new();
            let mut calls = self.call_changes.lock();
            attribution::assign(tx, differences, &candidates, &context, &mut |call, change| {
                let changes = calls.entry(call.clone()).or_default();
                if let Some(earlier) = changes.get_mut(&change.path) {
                    earlier.after = change.after.clone();
                // A file tool makes its own diff.
                } else if file.is_none() && changes.len() < MAX_REPORTED_PATHS {
                    in_use.extend(change.before.clone());
                    changes.insert(change.path.clone(), change.clone());
                }
            })?;
            Ok(in_use)
        };
        match file {
            Some(file) => self.scanner.scan_file(snapshots, coverage, file, phase, &assign)?,
            None => {
                self.scanner.scan_workspace(snapshots, coverage, phase, &assign)?;
                // Everything that an ended call did has now been seen. Its watch stays on record until its result
                // is made.
                for Candidate { watch, .. } in candidates.iter().filter(|candidate| candidate.until.is_some())
                {
                    snapshots.queries().retire_watch(&watch.call)?;
                }
            }
        }
        let uncopied = coverage.without_copy.iter().chain(coverage.mirrors.without_copy()).cloned().collect();
        let unlinked = coverage.mirrors.unfinished().cloned().collect();
        *self.unprotected.lock() = Unprotected { uncopied: budget::places_to_protect(uncopied), unlinked };
        Ok(())
    }

    /// Returns the watched calls of all sessions in this workspace.
    fn candidates(&self, tx: &SnapshotTx, with_retired: bool) -> Result<Vec<Candidate>> {
        let is_open = |watch: &StoredWatch| {
            if watch.session == self.scanner.session {
                self.open_calls.lock().contains(&watch.call)
            } else {
                self.journal.is_owned(&watch.session)
            }
        };
        let watches = tx.watches()?.into_iter().filter(|watch| with_retired || !watch.is_retired());
        Ok(watches.filter_map(|watch| Candidate::new(is_open(&watch), watch)).collect())
    }

    /// Runs `work` on the database, and returns `None` if that fails. The next call tries again, since a lock or a
    /// full disk may be temporary.
    pub(super) fn with_snapshots<T>(
        &self,
        work: impl FnOnce(&mut Snapshots, &mut State) -> Result<T>,
    ) -> Option<T> {
        let state = &mut *self.state.lock();
        let file = &self.scanner.store.database;
        let opened = state.snapshots.take().map_or_else(|| Snapshots::open(file), Ok);
        let outcome = opened.and_then(|mut snapshots| {
            if state.has_failed {
                snapshots.shorten_busy_timeout()?;
                let gap = "the record broke off, so some changes are not known";
                snapshots.change(|tx| {
                    tx.keep_turn(&self.scanner.session, self.turn)?;
                    tx.note_gap(&self.scanner.session, self.turn, gap)
                })?;
            }
            // With an error the connection closes, which gives back the space of its log.
            let outcome = work(&mut snapshots, state)?;
            state.snapshots = Some(snapshots);
            Ok(outcome)
        });
        if let Err(error) = &outcome {
            self.scanner.listing.rewind(Reader::Undo);
            if !state.has_failed {
                state.has_failed = true;
                let cause = Snapshots::explain(file, error);
                *self.notice.lock() = Some(format!("undo cannot follow some changes: {cause}"));
            }
        }
        outcome.ok()
    }
}
