//! Watches the workspace for one session's turn. Its calls block, and its failures cost only the undo.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::blame::{self, Scene, Scope, Suspect};
use super::scan::Scanner;
use crate::config::Secrets;
use crate::journal::snapshots::{Ledger, Snapshots, StoredWatch};
use crate::journal::{Journal, Result};
use crate::messages::{CallId, Seq, SessionId, Timestamp};
use crate::sandbox::Confinement;

/// For one call. Undo itself knows them all.
const MAX_NAMED: usize = 100;
/// A scan that takes longer also serves a command that starts just after it.
const SLOW_SCAN: Duration = Duration::from_millis(50);
const QUICK_SCAN: Duration = Duration::from_millis(5);
const PRUNE_EVERY: Duration = Duration::from_secs(60);

type OpenCalls = Arc<Mutex<HashSet<CallId>>>;

pub struct Tracker {
    journal: Journal,
    pub(super) session: SessionId,
    pub(super) turn: Seq,
    since: Timestamp,
    pub(super) scanner: Scanner,
    pub(super) file: PathBuf,
    state: Mutex<State>,
    open_calls: OpenCalls,
    notice: Mutex<Option<String>>,
}

#[derive(Default)]
struct State {
    /// Opened for the first call that can write.
    snapshots: Option<Snapshots>,
    progress: Progress,
    has_failed: bool,
}

#[derive(Default)]
struct Progress {
    /// When the last scan began and ended.
    last_scan: Option<(Instant, Instant)>,
    last_prune: Option<Instant>,
    is_too_large: bool,
}

#[derive(PartialEq)]
enum Moment {
    Before,
    After,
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
        paths: &Confinement,
        secrets: &Secrets,
        max_files: usize,
    ) -> Result<Self> {
        Ok(Self {
            journal: journal.clone(),
            session: session.clone(),
            turn: journal.last_turn(session)?.0,
            since: Timestamp::now(),
            file: Snapshots::file(journal.home(), paths.workspace()),
            scanner: Scanner::new(paths.clone(), secrets.clone(), max_files),
            state: Mutex::default(),
            open_calls: Arc::default(),
            notice: Mutex::default(),
        })
    }

    /// Whether the last snapshot took next to no time, and none is being taken. Does not block.
    pub fn is_quick(&self) -> bool {
        self.state.try_lock().is_ok_and(|state| {
            state.progress.last_scan.is_some_and(|(began, ended)| ended - began < QUICK_SCAN)
        })
    }

    /// Takes a snapshot. What differs from it later is this call's doing.
    pub fn watch(&self, call: &CallId, scope: &Scope) -> Watch {
        let asked = Instant::now();
        self.with_ledger(|ledger, progress| {
            let is_fresh = |(began, ended): (Instant, Instant)| {
                began >= asked
                    || (ended - began > SLOW_SCAN && asked.saturating_duration_since(ended) < ended - began)
            };
            if matches!(scope, Scope::File(_)) || !progress.last_scan.is_some_and(is_fresh) {
                self.look(ledger, progress, scope, Moment::Before)?;
            }
            if progress.last_prune.is_none_or(|last| last.elapsed() > PRUNE_EVERY) {
                progress.last_prune = Some(Instant::now());
                Snapshots::discard_old(self.journal.home());
                ledger.begin_turn(&self.session, self.turn)?;
            }
            ledger.keep_turn(&self.session, self.turn)?;
            if progress.is_too_large && matches!(scope, Scope::Workspace { .. }) {
                return ledger
                    .note_gap(&self.session, "undo was off for commands, so their changes are not known");
            }
            let (call, session, scope) = (call.clone(), self.session.clone(), serde_json::to_string(scope)?);
            lock(&self.open_calls).insert(call.clone());
            ledger.put_watch(&StoredWatch { call, session, since: Timestamp::now(), scope })
        });
        Watch(self.open_calls.clone(), call.clone())
    }

    /// Ends a watch, also one from before a crash. Returns the files that the call changed.
    pub fn conclude(&self, call: &CallId) -> Vec<String> {
        let asked = Instant::now();
        let changed = self.with_ledger(|ledger, progress| {
            let watch = ledger.watches()?.into_iter().find(|watch| watch.call == *call);
            let Some(scope) = watch.and_then(|watch| serde_json::from_str(&watch.scope).ok()) else {
                return Ok(Vec::new());
            };
            // Another call may have had the same look while this one waited.
            if matches!(scope, Scope::File(_)) || progress.last_scan.is_none_or(|(began, _)| began < asked) {
                self.look(ledger, progress, &scope, Moment::After)?;
            }
            if progress.is_too_large && matches!(scope, Scope::Workspace { .. }) {
                ledger.note_gap(
                    &self.session,
                    "a command made the workspace too large, so its changes are not known",
                )?;
            }
            let changed = ledger.credits(call)?;
            ledger.remove_watch(call).map(|()| changed)
        });
        let changed = changed.unwrap_or_default();
        let more = changed.len().checked_sub(MAX_NAMED + 1).map(|more| format!("({} more)", more + 1));
        changed.iter().take(MAX_NAMED).map(|path| path.display().to_string()).chain(more).collect()
    }

    /// Ends the watches of calls that were cut off, and of jobs. None of them may be running.
    pub fn settle(&self) {
        lock(&self.open_calls).clear();
        let watches = self.file.exists().then(|| self.with_ledger(|ledger, _| ledger.watches())).flatten();
        for watch in watches.iter().flatten().filter(|watch| watch.session == self.session) {
            self.conclude(&watch.call);
        }
    }

    /// What the user should be told, once.
    pub fn take_notice(&self) -> Option<String> {
        lock(&self.notice).take()
    }

    fn look(&self, ledger: &Ledger, progress: &mut Progress, scope: &Scope, moment: Moment) -> Result<()> {
        // First, since a call that ends during the scan may have changed a file just after it was passed.
        let suspects = self.suspects(ledger)?;
        let held: Vec<&Path> = suspects.iter().filter_map(Suspect::file).collect();
        let (began, at) = (Instant::now(), Timestamp::now());
        let differences = match scope {
            Scope::File(file) => {
                let mut differences = self.scanner.compare_one(ledger, file)?;
                // A file that was not on record need not be new: it may be ignored.
                differences
                    .retain(|difference| moment == Moment::After || difference.change.before.is_some());
                differences
            }
            Scope::Workspace { .. } if progress.is_too_large => return Ok(()),
            Scope::Workspace { .. } => match self.scanner.list() {
                Ok(found) => self.scanner.compare_all(ledger, &found, &held, at)?,
                Err(cause) => {
                    progress.is_too_large = true;
                    let notice = format!("undo is off for what commands change, since {cause}");
                    *lock(&self.notice) = (self.scanner.max_files > 0).then_some(notice);
                    return Ok(());
                }
            },
        };
        blame::assign(
            ledger,
            &differences,
            &suspects,
            &Scene { workspace: self.scanner.paths.workspace(), since: self.since },
        )?;
        if let Scope::Workspace { .. } = scope {
            progress.last_scan = Some((began, Instant::now()));
            // All that an ended call did has been seen now. It stays on record until its result is made.
            for Suspect { watch, .. } in suspects.iter().filter(|suspect| suspect.until.is_some()) {
                ledger.retire_watch(&watch.call)?;
            }
        }
        Ok(())
    }

    fn suspects(&self, ledger: &Ledger) -> Result<Vec<Suspect>> {
        let is_open = |watch: &StoredWatch| match watch.session == self.session {
            true => lock(&self.open_calls).contains(&watch.call),
            false => self.journal.is_owned(&watch.session),
        };
        let watches = ledger.watches()?.into_iter().filter(|watch| !watch.is_retired());
        Ok(watches.filter_map(|watch| Suspect::new(is_open(&watch), watch)).collect())
    }

    fn with_ledger<T>(&self, work: impl FnOnce(&Ledger, &mut Progress) -> Result<T>) -> Option<T> {
        let State { snapshots, progress, has_failed } = &mut *lock(&self.state);
        if *has_failed {
            return None;
        }
        let opened = snapshots.take().map_or_else(|| Snapshots::open(&self.file), Ok);
        let error = match opened
            .and_then(|opened| snapshots.insert(opened).change(|ledger| work(ledger, progress)))
        {
            Ok(outcome) => return Some(outcome),
            Err(error) => error,
        };
        *has_failed = true;
        let file = self.file.display();
        *lock(&self.notice) =
            Some(format!("undo is off for the rest of this run ({error}); {file} may be removed"));
        let gap = "the record broke off, so later changes are not known";
        let _ = snapshots.as_ref().map(|snapshots| snapshots.ledger().note_gap(&self.session, gap));
        None
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
