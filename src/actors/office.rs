//! Where unattended work is done: finds the sessions that are due, and keeps track of those that it has taken up.
//!
//! It lives outside the `scheduler` actor, whose crash therefore touches no run.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::supervision::{Address, panic_message};
use super::{RunSpec, SessionHost, attendance, outbox, scheduler};
use crate::config::{Delivery, Environment};
use crate::control::wakeup::SchedulerHost;
use crate::journal::{self, Journal, Ownership};
use crate::messages::{ConfigOverrides, ManagedBy, ManagedSession, SessionId, StopCause, Timestamp};
use crate::schedule::lifecycle::{self, NextAction};
use crate::schedule::{claim_due, reminders};

/// Of jobs, in one process. The others queue.
const MAX_RUNS: usize = 16;
/// After a failure of our own, such as a full disk.
pub(super) const REST: Duration = Duration::from_secs(30);
/// A foreground session that has stored no reply for this long is no longer watched.
const WATCHED_WITHIN: Duration = Duration::from_secs(7 * 86_400);

/// What takes the user's settings. Implemented in `cli/`. An error is a sentence for the user.
pub trait SessionLauncher: Send + Sync {
    /// Stores the opening or the resume, as the commands do.
    fn launch(
        &self,
        journal: Journal,
        ward: ManagedSession,
        need: NextAction,
    ) -> BoxFuture<'static, Result<RunSpec, LaunchFailure>>;
    fn delivery(&self, workspace: &Path, setup: &ConfigOverrides) -> Result<Delivery, String>;
    fn say(&self, text: &str);
}

pub struct LaunchFailure {
    pub reason: String,
    /// Whether the settings cannot be used as they stand.
    pub is_in_settings: bool,
}

pub struct SchedulerState {
    pub(super) journal: Journal,
    pub(super) env: Environment,
    pub(super) clerk: Box<dyn SessionLauncher>,
    /// `None` in a command that does one round.
    pub(super) host: Option<SchedulerHost>,
    /// The stage that its two actors are on.
    pub(super) stage: OnceLock<Weak<SessionHost>>,
    pub(super) scheduler: Address<()>,
    pub(super) outbox: Address<outbox::Message>,
    pub(super) closing: CancellationToken,
    /// Why, if not for a shutdown.
    pub(super) cause: OnceLock<StopCause>,
    /// A newer hakase has migrated the database, or another file has taken its place.
    pub outdated: CancellationToken,
    desks: Mutex<HashMap<SessionId, Slot>>,
    desk_cleared: Notify,
    work: TaskTracker,
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Running {
        is_job: bool,
    },
    /// Another process has it.
    OwnedElsewhere,
    /// That process let go of it at this time.
    Released(Timestamp),
    BackingOff(Timestamp),
    /// As it was at this time, it is none of our business.
    Skipped(Timestamp),
}

impl SchedulerState {
    pub fn new(
        journal: &Journal,
        env: &Environment,
        host: Option<SchedulerHost>,
        clerk: impl SessionLauncher + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal: journal.clone(),
            env: env.clone(),
            clerk: Box::new(clerk),
            host,
            stage: OnceLock::new(),
            scheduler: Address::default(),
            outbox: Address::default(),
            closing: CancellationToken::new(),
            cause: OnceLock::new(),
            outdated: CancellationToken::new(),
            desks: Mutex::default(),
            desk_cleared: Notify::new(),
            work: TaskTracker::new(),
        })
    }

    pub fn open_on(self: &Arc<Self>, stage: &Arc<SessionHost>) {
        self.stage.get_or_init(|| Arc::downgrade(stage));
        stage.root.add(scheduler::child(self));
        stage.root.add(outbox::child(self));
    }

    /// For the daemon, whose stage holds no session.
    pub async fn open(self: &Arc<Self>) -> std::io::Result<Arc<SessionHost>> {
        let stage = SessionHost::new(&self.journal, false);
        self.open_on(&stage);
        stage.start().await.map(|()| stage)
    }

    /// What the user has stopped is not resumed.
    pub fn stop_with(&self, cause: StopCause) {
        self.cause.get_or_init(|| cause);
    }

    /// Stops the runs, by default in a way that lets the next scheduler resume them.
    pub async fn close(&self) {
        self.closing.cancel();
        self.work.close();
        self.work.wait().await;
    }

    /// Does all that is due now, and waits for it and for one attempt at each delivery.
    pub async fn tick(self: &Arc<Self>) -> journal::Result<()> {
        let now = Timestamp::now();
        claim_due(&self.journal, now)?;
        while self.take_up_due(now).map(|_| self.runs(false) > 0)? {
            self.desk_cleared.notified().await;
        }
        self.flush(None).await
    }

    /// Likewise for one run of a job.
    pub async fn see_through(self: &Arc<Self>, ownership: Ownership) -> journal::Result<()> {
        let session = ownership.id().clone();
        self.take_up(ownership, true);
        while self.runs(false) > 0 {
            self.desk_cleared.notified().await;
        }
        self.flush(Some(&session)).await
    }

    /// Starts all that is due. Returns when something next will be.
    pub(super) fn round(self: &Arc<Self>) -> journal::Result<Option<Timestamp>> {
        let now = Timestamp::now();
        claim_due(&self.journal, now)?;
        if self.host == Some(SchedulerHost::Daemon) {
            self.adopt(now)?;
        }
        let next_ward = self.take_up_due(now)?;
        // A reminder or an alert may have been posted, and the former is shown in its session too.
        self.outbox.tell(outbox::Message::Look);
        if let Some(stage) = self.stage.get().and_then(Weak::upgrade) {
            stage.announce();
        }
        let next_firing = self.journal.timetable(|timetable| timetable.next_firing(now))?;
        let next_reminder = self.journal.timetable(reminders::next_direct)?.filter(|time| *time > now);
        Ok([next_ward, next_firing, next_reminder].into_iter().flatten().min())
    }

    fn take_up_due(self: &Arc<Self>, now: Timestamp) -> journal::Result<Option<Timestamp>> {
        let mut later = Vec::new();
        for (due, ManagedSession { session, charge, .. }) in
            self.journal.timetable(|timetable| timetable.wards_due())?
        {
            let is_job = matches!(charge, ManagedBy::Job(_));
            let is_ours = is_job
                || self.host == Some(SchedulerHost::Daemon)
                || (self.host.is_none() && charge == ManagedBy::Reminders);
            let desk = self.desks().get(&session).copied();
            match desk {
                _ if !is_ours || self.closing.is_cancelled() => {}
                Some(Slot::Running { .. } | Slot::OwnedElsewhere) => {}
                Some(Slot::BackingOff(until)) if until > now => later.push(until),
                _ if due > now => later.push(due),
                _ if is_job && self.runs(true) >= MAX_RUNS => {}
                _ => match self.journal.try_own(&session)? {
                    Some(ownership) => self.take_up(ownership, is_job),
                    None => self.watch(&session),
                },
            }
        }
        Ok(later.into_iter().min())
    }

    /// Takes in what a crash or an outage has cut off in another process.
    fn adopt(self: &Arc<Self>, now: Timestamp) -> journal::Result<()> {
        for info in self.journal.unfinished_strays(now.before(WATCHED_WITHIN))? {
            let desk = self.desks().get(&info.id).copied();
            if matches!(desk, Some(Slot::Running { .. } | Slot::OwnedElsewhere))
                || desk == Some(Slot::Skipped(info.updated))
            {
                continue;
            } else if self.journal.is_owned(&info.id) {
                self.watch(&info.id);
            } else if lifecycle::is_adoptable(&self.journal, &info)? {
                let last_alive = if let Some(Slot::Released(time)) = desk { time } else { info.updated };
                if now.since(last_alive) <= lifecycle::ABANDONED_AFTER {
                    self.journal
                        .change_schedule(|timetable| lifecycle::detach(timetable, &info.id, None, now))?;
                } else {
                    let id = &info.id;
                    self.clerk.say(&format!(
                        "{id} was cut off on {}, and waits for `hakase resume {id}`",
                        last_alive.local()
                    ));
                    self.desks().insert(info.id, Slot::Skipped(info.updated));
                }
            } else {
                self.desks().insert(info.id, Slot::Skipped(info.updated));
            }
        }
        Ok(())
    }

    /// Looks again when its owner has let go of it, or died.
    fn watch(self: &Arc<Self>, session: &SessionId) {
        self.desks().insert(session.clone(), Slot::OwnedElsewhere);
        if self.host.is_some() {
            let (office, session, free) =
                (self.clone(), session.clone(), self.journal.until_disowned(session));
            tokio::spawn(free.map(move |()| office.clear(&session, Some(Slot::Released(Timestamp::now())))));
        }
    }

    fn take_up(self: &Arc<Self>, ownership: Ownership, is_job: bool) {
        let (office, session) = (self.clone(), ownership.id().clone());
        self.desks().insert(session.clone(), Slot::Running { is_job });
        self.work.spawn(async move {
            let attended = AssertUnwindSafe(attendance::attend(&office, ownership)).catch_unwind().await;
            let problem = attended.unwrap_or_else(|panic| Err(panic_message(&*panic))).err();
            problem.iter().for_each(|problem| office.clerk.say(&format!("{session} is put off: {problem}")));
            office.clear(&session, problem.map(|_| Slot::BackingOff(Timestamp::now().after(REST))));
        });
    }

    fn clear(&self, session: &SessionId, rest: Option<Slot>) {
        match rest {
            Some(desk) => self.desks().insert(session.clone(), desk),
            None => self.desks().remove(session),
        };
        self.desk_cleared.notify_one();
        self.scheduler.tell(());
    }

    fn runs(&self, of_jobs_only: bool) -> usize {
        self.desks()
            .values()
            .filter(|desk| matches!(desk, Slot::Running { is_job } if *is_job || !of_jobs_only))
            .count()
    }

    fn desks(&self) -> MutexGuard<'_, HashMap<SessionId, Slot>> {
        self.desks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
