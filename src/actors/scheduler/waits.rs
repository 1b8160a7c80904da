//! Makes the checks of the sessions that sleep in a wait.
//!
//! A check is no run. It starts no actor and stores nothing unless the wait is over, and it does not take the session's
//! lock, so a message or a stop never has to wait for it.

use std::sync::Arc;

use super::state::{RETRY_DELAY, SchedulerState};
use crate::actors::session::{Lifetime, SessionHost};
use crate::control::wakeup::SchedulerHost;
use crate::journal::{self, Guard};
use crate::messages::{AgentId, Entry, ManagedSession, Outcome, SessionId, Timestamp};
use crate::schedule::lifecycle::{self, NextAction, RunEnd};
use crate::schedule::reminders;
use crate::tools;

/// One process makes at most this many checks at once. They have a limit of their own, so that they hold up no run.
const MAX_CHECKS: usize = 16;

impl SchedulerState {
    /// Starts the checks that are due, and returns when the next of the others is.
    pub(super) fn start_checks(self: &Arc<Self>, now: Timestamp) -> journal::Result<Option<Timestamp>> {
        let only_jobs = self.host == Some(SchedulerHost::Tui);
        let sleeping =
            self.journal.read_schedule(|schedule| schedule.sleeping_sessions(only_jobs, MAX_CHECKS + 1))?;
        for (due, managed) in sleeping {
            let mut checking = self.checking.lock();
            if due > now {
                return Ok(Some(due));
            }
            if checking.len() < MAX_CHECKS
                && !self.closing.is_cancelled()
                && checking.insert(managed.session.clone())
            {
                self.runs.spawn(self.clone().check_to_end(managed));
            }
        }
        Ok(None)
    }

    async fn check_to_end(self: Arc<Self>, managed: ManagedSession) {
        let session = managed.session.clone();
        let check = async {
            if let Err(error) = self.check(managed).await {
                self.launcher.say(&format!("the wait of {session} is put off: {error}"));
                tokio::time::sleep(RETRY_DELAY).await;
            }
        };
        self.closing.run_until_cancelled(check).await;
        self.checking.lock().remove(&session);
        self.slot_freed.notify_one();
        self.scheduler.tell(());
    }

    async fn check(&self, managed: ManagedSession) -> journal::Result<()> {
        let journal = &self.journal;
        let session = &managed.session.clone();
        let lock_name = SessionId::from(format!("check/{session}").as_str());
        let Some(_lock) = journal.try_own(&lock_name)? else {
            journal.until_released(&lock_name).await;
            return Ok(());
        };
        let now = Timestamp::now();
        let end = RunEnd::of(journal, session)?;
        let Some(wait) = end.wait else {
            return journal.change_schedule(|schedule| schedule.mark_due(session, now));
        };
        if journal
            .read_schedule(|schedule| reminders::next(schedule, session))?
            .is_some_and(|next| next <= now)
        {
            return journal.change_schedule(|schedule| {
                schedule.append(session, reminders::take_due(schedule, session, now)?)
            });
        }
        let spec = match self.launcher.launch(managed, NextAction::Check).await {
            Ok(spec) => spec,
            // As after any outage, the user is told, and the session is tried again.
            Err(failure) => {
                return journal.store_end(session, Outcome::Paused { reason: failure.reason }, true);
            }
        };
        let host = SessionHost::new(&self.runtime, journal, Lifetime::OneRun);
        let checked = async {
            let services = host.build_services(spec).await?;
            let result = tools::check_wait(&services, &wait).await;
            services.keeper_pool.shut_down().await;
            result
        };
        let result = checked.await;
        host.close().await;
        match result? {
            Some(result) => {
                let ended = Entry::WaitEnded { call: wait.call, result };
                journal.append(session, Guard::None, &[(AgentId::orchestrator(), ended)]).map(drop)
            }
            None => journal.change_schedule(|schedule| {
                lifecycle::sleep(schedule, session, &wait, end.seen, Timestamp::now())
            }),
        }
    }
}
