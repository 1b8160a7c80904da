//! Watches the workspace for one session's turn. Its calls block, and its failures cost only the undo.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::attribution::{self, AttributionContext, Candidate, Scope};
use super::budget::{self, Budget};
use super::difference::Difference;
use super::objects::Mirrors;
use super::scan::{Coverage, Moment, Scanner};
use super::store::{Retriever, Store};
use super::version::{Contents, Version};
use crate::config::UndoLimits;
use crate::journal::snapshots::{SnapshotTx, Snapshots, StoredWatch};
use crate::journal::{Journal, Result};
use crate::messages::{CallId, Seq, SessionId, Timestamp};
use crate::sandbox::{PathPolicy, PrivateHome};
use crate::workspace::{Listing, Reader, git};

/// For one call. Undo itself knows them all.
const MAX_NAMED: usize = 100;
const PRUNE_EVERY: Duration = Duration::from_secs(60);

type OpenCalls = Arc<Mutex<HashSet<CallId>>>;

pub struct Tracker {
    journal: Journal,
    turn: Seq,
    /// The top of the work tree, if the workspace is only a part of it, and the places in it that commands can write.
    rest_of_repository: Option<(PathBuf, Vec<PathBuf>)>,
    pub(super) scanner: Scanner,
    temp: Option<PathBuf>,
    state: Mutex<State>,
    open_calls: OpenCalls,
    /// Kept apart from `state`, so that asking for them waits for no scan.
    unprotected: Mutex<Unprotected>,
    notice: Mutex<Option<String>>,
}

struct State {
    /// Opened for the first call that can write, and again after a failure.
    snapshots: Option<Snapshots>,
    coverage: Coverage,
    last_prune: Option<Instant>,
    has_failed: bool,
}

/// What could not be had back if a command destroyed it now.
#[derive(Clone, Default)]
pub struct Unprotected {
    /// Files that have no copy, or folders of them.
    pub uncopied: Vec<PathBuf>,
    /// Folders of git objects that are still being linked.
    pub unlinked: Vec<PathBuf>,
}

/// The call counts as at work until this is dropped.
pub struct Watch(OpenCalls, CallId);

impl Drop for Watch {
    fn drop(&mut self) {
        lock(&self.0).remove(&self.1);
    }
}

impl Tracker {
    /// For the session's latest turn.
    pub fn new(
        journal: &Journal,
        session: &SessionId,
        paths: &PathPolicy,
        listing: Arc<Listing>,
        limits: UndoLimits,
    ) -> Result<Self> {
        let store = Store::new(journal.home(), paths.workspace());
        let coverage = Coverage { mirrors: Mirrors::new(&store.database), without_copy: Default::default() };
        let (workspace, session) = (paths.workspace().to_owned(), session.clone());
        Ok(Self {
            journal: journal.clone(),
            turn: journal.last_turn(&session)?.0,
            rest_of_repository: paths.rest_of_repository().map(|top| (top.to_owned(), paths.followed())),
            scanner: Scanner { workspace, session, listing, limits, store },
            temp: paths.temp().map(Path::to_owned),
            state: Mutex::new(State { snapshots: None, coverage, last_prune: None, has_failed: false }),
            open_calls: Arc::default(),
            unprotected: Mutex::default(),
            notice: Mutex::default(),
        })
    }

    /// Brings the copies up to date, so that [`Self::unprotected`] is.
    pub fn catch_up(&self) {
        if self.follows_commands() {
            self.with_record(|snapshots, state| {
                self.begin_turn(snapshots, state)?;
                self.look(snapshots, &mut state.coverage, None, Moment::Before)
            });
        }
    }

    /// Takes a snapshot. What differs from it later is this call's doing.
    pub fn watch(&self, call: &CallId, scope: &Scope) -> Watch {
        let (session, file) = (&self.scanner.session, scope.file());
        let is_temporary = file.zip(self.temp.as_ref()).is_some_and(|(file, temp)| file.starts_with(temp));
        if !is_temporary {
            self.with_record(|snapshots, state| {
                self.begin_turn(snapshots, state)?;
                if file.is_none() && !self.follows_commands() {
                    return snapshots.queries().note_gap(
                        session,
                        self.turn,
                        "undo was off for commands, so their changes are not known",
                    );
                }
                self.look(snapshots, &mut state.coverage, file, Moment::Before)?;
                lock(&self.open_calls).insert(call.clone());
                let scope = serde_json::to_string(scope)?;
                let watch = StoredWatch {
                    call: call.clone(),
                    session: session.clone(),
                    since: Timestamp::now(),
                    scope,
                };
                snapshots.change(|ledger| {
                    ledger.keep_turn(session, self.turn)?;
                    ledger.put_watch(&watch)
                })
            });
        }
        Watch(self.open_calls.clone(), call.clone())
    }

    /// Ends a watch, also one from before a crash. Returns the files that the call changed.
    pub fn conclude(&self, call: &CallId) -> Vec<String> {
        if !self.scanner.store.database.exists() {
            return Vec::new();
        }
        let changed = self.with_record(|snapshots, state| {
            let watch = snapshots.queries().watches()?.into_iter().find(|watch| watch.call == *call);
            let Some(scope) = watch.and_then(|watch| serde_json::from_str::<Scope>(&watch.scope).ok()) else {
                return Ok(Vec::new());
            };
            self.look(snapshots, &mut state.coverage, scope.file(), Moment::After)?;
            snapshots.change(|ledger| {
                let changed = ledger.credits(call)?;
                ledger.remove_watch(call).map(|()| changed)
            })
        });
        let changed = changed.unwrap_or_default();
        let more = changed.len().checked_sub(MAX_NAMED + 1).map(|more| format!("({} more)", more + 1));
        changed.iter().take(MAX_NAMED).map(|path| path.display().to_string()).chain(more).collect()
    }

    /// Ends the watches of calls that were cut off and of jobs that are over, and notes what running jobs have done.
    pub fn settle(&self) {
        lock(&self.open_calls).clear();
        if !self.scanner.store.database.exists() {
            return;
        }
        let suspects =
            self.with_record(|snapshots, _| self.suspects(&snapshots.queries(), true)).unwrap_or_default();
        for suspect in suspects.iter().filter(|suspect| suspect.watch.session == self.scanner.session) {
            if suspect.until.is_some() {
                self.conclude(&suspect.watch.call);
            } else {
                self.with_record(|snapshots, state| {
                    self.look(snapshots, &mut state.coverage, None, Moment::After)
                });
            }
        }
    }

    /// Records the workspace as it is now, and blames nobody. A running job did not do what an undo has done.
    pub(super) fn absorb_changes(&self) {
        let is_any_at_work = self
            .with_record(|snapshots, _| snapshots.queries().watches())
            .is_some_and(|watches| !watches.is_empty());
        if is_any_at_work && self.follows_commands() {
            self.with_record(|snapshots, state| {
                self.scanner.scan_workspace(snapshots, &mut state.coverage, Moment::Before, &|_, _| Ok(()))
            });
        }
    }

    /// As of the last snapshot. Does not block.
    pub fn unprotected(&self) -> Unprotected {
        lock(&self.unprotected).clone()
    }

    pub fn wait_until_objects_are_linked(&self) {
        self.with_record(|snapshots, state| {
            if !state.coverage.mirrors.finish(true).is_empty() {
                // That finds what has been added since, and what could not be linked.
                self.scanner.listing.rewind(Reader::Undo);
            }
            self.look(snapshots, &mut state.coverage, None, Moment::Before)
        });
    }

    /// The files that hold no work of the user's: this turn made them, or changed them from what git has.
    pub fn changed_from_clean(&self) -> HashSet<PathBuf> {
        let own = self.with_record(|snapshots, state| {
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

    /// Whether this turn has created the file, so that it holds nothing of the user's.
    pub fn has_made(&self, path: &Path) -> bool {
        let name = self.scanner.name(path);
        let change = self.with_record(|snapshots, state| {
            self.begin_turn(snapshots, state)?;
            snapshots.queries().change(&self.scanner.session, name)
        });
        change.flatten().is_some_and(|change| change.before.is_none() && change.doubt.is_none())
    }

    /// What a file held before this turn changed it. `None` if the turn has made it, or if there is no copy.
    pub fn contents_before(&self, path: &Path) -> Option<Vec<u8>> {
        let name = self.scanner.name(path);
        let repository = git::top_of(path).and_then(git::folder_of);
        let objects = Vec::from_iter(repository.map(|folder| git::common_folder(&folder).join("objects")));
        let contents = self.with_record(|snapshots, state| {
            self.begin_turn(snapshots, state)?;
            let before =
                snapshots.queries().change(&self.scanner.session, name)?.and_then(|change| change.before);
            let retriever = Retriever::new(&self.scanner.store, snapshots.queries(), objects);
            Ok(before.and_then(|before| retriever.read(&Version::parse(&before))))
        });
        contents.flatten()
    }

    /// What the user should be told, once.
    pub fn take_notice(&self) -> Option<String> {
        lock(&self.notice).take()
    }

    fn follows_commands(&self) -> bool {
        self.scanner.limits.files > 0
    }

    fn begin_turn(&self, snapshots: &mut Snapshots, state: &mut State) -> Result<()> {
        if state.last_prune.is_none_or(|last| last.elapsed() > PRUNE_EVERY) {
            snapshots.change(|ledger| {
                ledger.begin_turn(&self.scanner.session, self.turn)?;
                let budget = Budget::new(self.scanner.limits, &self.scanner.store.database, ledger.usage()?);
                ledger.trim_history(budget.bytes_for_history())
            })?;
            state.last_prune = Some(Instant::now());
            Snapshots::discard_old(self.journal.home());
            PrivateHome::discard_unused(self.journal.home());
        }
        Ok(())
    }

    /// Looks at one file, or else at the whole workspace.
    fn look(
        &self,
        snapshots: &mut Snapshots,
        coverage: &mut Coverage,
        file: Option<&Path>,
        moment: Moment,
    ) -> Result<()> {
        // First, since a call that ends during the scan may have changed a file just after it was passed.
        let suspects = self.suspects(&snapshots.queries(), false)?;
        let scene = AttributionContext::new(&self.scanner.workspace, self.rest_of_repository.as_ref());
        let assign = |ledger: &SnapshotTx, differences: &[Difference]| {
            attribution::assign(ledger, differences, &suspects, &scene)
        };
        match file {
            Some(file) => self.scanner.scan_file(snapshots, coverage, file, moment, &assign)?,
            None => {
                self.scanner.scan_workspace(snapshots, coverage, moment, &assign)?;
                // All that an ended call did has been seen now. It stays on record until its result is made.
                for Candidate { watch, .. } in suspects.iter().filter(|suspect| suspect.until.is_some()) {
                    snapshots.queries().retire_watch(&watch.call)?;
                }
            }
        }
        let uncopied = coverage.without_copy.iter().chain(coverage.mirrors.without_copy()).cloned().collect();
        let unlinked = coverage.mirrors.unfinished().cloned().collect();
        *lock(&self.unprotected) = Unprotected { uncopied: budget::places_to_protect(uncopied), unlinked };
        Ok(())
    }

    fn suspects(&self, ledger: &SnapshotTx, with_retired: bool) -> Result<Vec<Candidate>> {
        let is_open = |watch: &StoredWatch| match watch.session == self.scanner.session {
            true => lock(&self.open_calls).contains(&watch.call),
            false => self.journal.is_owned(&watch.session),
        };
        let watches = ledger.watches()?.into_iter().filter(|watch| with_retired || !watch.is_retired());
        Ok(watches.filter_map(|watch| Candidate::new(is_open(&watch), watch)).collect())
    }

    /// After a failure the next call tries again, since a lock or a full disk may have passed.
    fn with_record<T>(&self, work: impl FnOnce(&mut Snapshots, &mut State) -> Result<T>) -> Option<T> {
        let (state, file) = (&mut *lock(&self.state), &self.scanner.store.database);
        let opened = state.snapshots.take().map_or_else(|| Snapshots::open(file), Ok);
        let outcome = opened.and_then(|mut snapshots| {
            if state.has_failed {
                snapshots.be_impatient()?;
                let gap = "the record broke off, so some changes are not known";
                snapshots.change(|ledger| {
                    ledger.keep_turn(&self.scanner.session, self.turn)?;
                    ledger.note_gap(&self.scanner.session, self.turn, gap)
                })?;
            }
            // With an error the connection closes, which gives back the space of its log.
            let outcome = work(&mut snapshots, state)?;
            state.snapshots = Some(snapshots);
            Ok(outcome)
        });
        outcome
            .inspect_err(|error| {
                self.scanner.listing.rewind(Reader::Undo);
                if !std::mem::replace(&mut state.has_failed, true) {
                    *lock(&self.notice) =
                        Some(format!("undo cannot follow some changes: {}", Snapshots::explain(file, error)));
                }
            })
            .ok()
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
