//! Finds the sessions that are due, and starts a run for each.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::runner;
use super::state::{OutboxMessage, RETRY_DELAY, SCHEDULER, SchedulerState, Slot};
use crate::actors::supervision::panic_message;
use crate::control::wakeup::SchedulerHost;
use crate::journal::{self, Ownership};
use crate::messages::{CronJob, ManagedBy, ManagedSession, SessionId, Timestamp};
use crate::schedule::{claim_due, lifecycle, reminders};

/// One process runs at most this many sessions unattended, and at most this many of them for jobs. The others queue.
pub const MAX_RUNS: usize = 256;
const MAX_JOB_RUNS: usize = 16;
/// A foreground session that has stored no reply for this long is no longer watched.
const WATCHED_WITHIN: Duration = Duration::from_secs(7 * 86_400);
const ADOPTION_REST_FACTOR: u32 = 50;
const MAX_ADOPTION_REST: Duration = Duration::from_secs(1);

impl SchedulerState {
    /// Starts all that is due now. Waits for those runs to end, and for one attempt at each delivery.
    pub async fn tick(self: &Arc<Self>) -> journal::Result<()> {
        let now = Timestamp::now();
        claim_due(&self.journal, now)?;
        loop {
            self.start_due(now, None)?;
            self.start_checks(now)?;
            if self.is_idle() {
                return self.flush(None).await;
            }
            self.slot_freed.notified().await;
        }
    }

    /// Returns whether no run and no check is under way.
    pub fn is_idle(&self) -> bool {
        self.running().is_empty() && self.checking.lock().is_empty()
    }

    /// Runs one session of a job to its end, and then the items that the job has found. Waits for one attempt at each of
    /// their deliveries.
    pub async fn run_to_end(self: &Arc<Self>, job: &CronJob, ownership: Ownership) -> journal::Result<()> {
        let session = ownership.id().clone();
        self.spawn_run(ownership, true);
        while !self.running().is_empty() {
            self.slot_freed.notified().await;
            if job.finds_items() {
                self.start_due(Timestamp::now(), Some(&ManagedBy::Job(job.id.clone())))?;
            }
        }
        self.flush(Some(&session).filter(|_| !job.finds_items())).await
    }

    /// Starts all that is due, and returns the next time at which something will be.
    pub(super) fn run_round(self: &Arc<Self>) -> journal::Result<Option<Timestamp>> {
        let now = Timestamp::now();
        claim_due(&self.journal, now)?;
        let next_adoption =
            if self.host == Some(SchedulerHost::Daemon) { self.adopt_unless_recent(now)? } else { None };
        let next_session = self.start_due(now, None)?;
        let next_check = self.start_checks(now)?;
        // A reminder or an alert may have been posted, and the former is shown in its session too.
        self.outbox.tell(OutboxMessage::Wake);
        self.rounds.send_replace(());
        for listener in self.runtime.listeners.users_of(SCHEDULER) {
            listener.notify_stored();
        }
        let next_job = self.journal.read_schedule(|schedule| schedule.next_job_time(now))?;
        let next_reminder = self.journal.read_schedule(reminders::next_direct)?.filter(|time| *time > now);
        Ok([next_adoption, next_session, next_check, next_job, next_reminder].into_iter().flatten().min())
    }

    /// Starts the managed sessions that are due, or `only` those of one job, and returns when the next of the others is.
    fn start_due(
        self: &Arc<Self>,
        now: Timestamp,
        only: Option<&ManagedBy>,
    ) -> journal::Result<Option<Timestamp>> {
        let mut later_times = Vec::new();
        for (due, ManagedSession { session, charge, .. }) in
            self.journal.read_schedule(|schedule| schedule.managed_sessions_by_due_time())?
        {
            let is_job = matches!(charge, ManagedBy::Job(_));
            let is_ours = is_job
                || self.host == Some(SchedulerHost::Daemon)
                || (self.host.is_none() && charge == ManagedBy::Reminders);
            if !is_ours || only.is_some_and(|only| *only != charge) || self.closing.is_cancelled() {
                continue;
            }
            let slot = self.slots.lock().get(&session).copied();
            match slot {
                Some(Slot::Running { .. } | Slot::OwnedElsewhere) => {}
                Some(Slot::BackingOff(until)) if until > now => later_times.push(until),
                _ if due > now => later_times.push(due),
                _ if !self.has_capacity(is_job) => {}
                _ => match self.journal.try_own(&session)? {
                    Some(ownership) => self.spawn_run(ownership, is_job),
                    None => self.watch_owner(&session),
                },
            }
        }
        Ok(later_times.into_iter().min())
    }

    /// The search looks at every unfinished session, and each check of a wait ends in a round. So a slow search is
    /// followed by a rest. Returns the end of that rest if it has put the search off.
    fn adopt_unless_recent(self: &Arc<Self>, now: Timestamp) -> journal::Result<Option<Timestamp>> {
        let began = Instant::now();
        if let Some(rest) = self.next_adoption.lock().checked_duration_since(began) {
            return Ok(Some(now.after(rest)));
        }
        self.adopt(now)?;
        *self.next_adoption.lock() = began + (began.elapsed() * ADOPTION_REST_FACTOR).min(MAX_ADOPTION_REST);
        Ok(None)
    }

    /// Takes over the sessions that a crash or an outage has cut off in another process.
    fn adopt(self: &Arc<Self>, now: Timestamp) -> journal::Result<()> {
        for info in self.journal.unmanaged_unfinished_sessions(now.before(WATCHED_WITHIN))? {
            let id = &info.id;
            let slot = self.slots.lock().get(id).copied();
            if matches!(slot, Some(Slot::Running { .. } | Slot::OwnedElsewhere))
                || slot == Some(Slot::Skipped(info.updated))
            {
                continue;
            }
            if self.journal.is_owned(id) {
                self.watch_owner(id);
                continue;
            }
            if lifecycle::is_adoptable(&self.journal, &info)? {
                let last_alive = if let Some(Slot::Released(time)) = slot { time } else { info.updated };
                if now.since(last_alive) <= lifecycle::ABANDONED_AFTER {
                    self.journal.change_schedule(|schedule| lifecycle::detach(schedule, id, None, now))?;
                    continue;
                }
                self.launcher.say(&format!(
                    "{id} was cut off on {}, and waits for `hakase resume {id}`",
                    last_alive.local()
                ));
            }
            self.slots.lock().insert(id.clone(), Slot::Skipped(info.updated));
        }
        Ok(())
    }

    /// Wakes the scheduler when the session's owner has released it, or has died.
    fn watch_owner(self: &Arc<Self>, session: &SessionId) {
        self.slots.lock().insert(session.clone(), Slot::OwnedElsewhere);
        if self.host.is_some() {
            let released = self.journal.until_released(session);
            let state = self.clone();
            let session = session.clone();
            tokio::spawn(async move {
                released.await;
                state.free_slot(&session, Some(Slot::Released(Timestamp::now())));
            });
        }
    }

    fn spawn_run(self: &Arc<Self>, ownership: Ownership, is_job: bool) {
        let state = self.clone();
        let session = ownership.id().clone();
        self.slots.lock().insert(session.clone(), Slot::Running { is_job });
        self.runs.spawn(async move {
            let ended = AssertUnwindSafe(runner::run_unattended(&state, ownership)).catch_unwind().await;
            match ended.unwrap_or_else(|panic| Err(panic_message(&*panic))) {
                Ok(()) => state.free_slot(&session, None),
                Err(problem) => {
                    state.launcher.say(&format!("{session} is put off: {problem}"));
                    state.free_slot(&session, Some(Slot::BackingOff(Timestamp::now().after(RETRY_DELAY))));
                }
            }
        });
    }

    fn free_slot(&self, session: &SessionId, next: Option<Slot>) {
        match next {
            Some(slot) => self.slots.lock().insert(session.clone(), slot),
            None => self.slots.lock().remove(session),
        };
        self.slot_freed.notify_one();
        self.scheduler.tell(());
    }

    fn has_capacity(&self, is_job: bool) -> bool {
        let running = self.running();
        let jobs = running.iter().filter(|slot| **slot == Slot::Running { is_job: true }).count();
        running.len() < MAX_RUNS && (!is_job || jobs < MAX_JOB_RUNS)
    }

    fn running(&self) -> Vec<Slot> {
        self.slots.lock().values().copied().filter(|slot| matches!(slot, Slot::Running { .. })).collect()
    }
}
