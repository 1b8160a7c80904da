//! Holds the state that the scheduler's actors and runs share.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::actors::runtime::Runtime;
use crate::actors::session::RunSpec;
use crate::actors::supervision::Address;
use crate::config::{Delivery, Environment};
use crate::control::wakeup::SchedulerHost;
use crate::journal::Journal;
use crate::messages::{ConfigOverrides, CronJob, ManagedSession, SessionId, StopCause, Timestamp, Watch};
use crate::schedule::lifecycle::NextAction;

/// The ids of the two actors.
pub const SCHEDULER: &str = "scheduler";
pub const OUTBOX: &str = "outbox";
/// The wait after a failure of our own, such as a full disk.
pub const RETRY_DELAY: Duration = Duration::from_secs(30);

/// Loads a workspace's settings and prepares an unattended session to run. The service implements it.
pub trait SessionLauncher: Send + Sync {
    /// Stores the session's prompt or its resume, as a user's command would.
    fn launch(
        &self,
        session: ManagedSession,
        action: NextAction,
    ) -> BoxFuture<'static, Result<RunSpec, LaunchFailure>>;
    /// Runs the command of a job's watch, or fetches its page. The error is a sentence for the user.
    fn look(&self, job: CronJob, watch: Watch) -> BoxFuture<'static, Result<String, String>>;
    /// Returns the settings for sending a workspace's messages. The error is a sentence for the user.
    fn delivery(&self, workspace: &Path, overrides: &ConfigOverrides) -> Result<Delivery, String>;
    /// Removes what a job's run that is over no longer needs.
    fn clean_up_after_job(&self, session: SessionId) -> BoxFuture<'static, ()>;
    /// Tells whoever runs the scheduler what has happened.
    fn say(&self, text: &str);
}

/// The reason why an unattended session could not be started.
pub struct LaunchFailure {
    pub reason: String,
    /// Whether the settings cannot be used as they stand.
    pub is_in_settings: bool,
}

pub enum OutboxMessage {
    /// Something may have been posted, or may be due.
    Wake,
    /// An attempt to deliver the item with this key is over.
    Attempted(String),
}

/// The state of one process's scheduler. It lives outside the actors, and so outlasts their crashes.
pub struct SchedulerState {
    pub(super) runtime: Arc<Runtime>,
    pub(super) journal: Journal,
    pub(super) env: Environment,
    pub(super) launcher: Box<dyn SessionLauncher>,
    /// The kind of process that this is. It is `None` in a command that does one round.
    pub(super) host: Option<SchedulerHost>,
    pub(super) scheduler: Address<()>,
    pub(super) outbox: Address<OutboxMessage>,
    pub(super) closing: CancellationToken,
    /// The reason why the scheduler is closing, if that is not a shutdown.
    pub(super) stop_cause: OnceLock<StopCause>,
    /// This is cancelled when a newer hakase has migrated the database, or another file has taken its place.
    pub(super) outdated: CancellationToken,
    pub(super) slots: Mutex<HashMap<SessionId, Slot>>,
    /// The sleeping sessions whose checks are under way.
    pub(super) checking: Mutex<HashSet<SessionId>>,
    /// The search for sessions to take over is not repeated before this time.
    pub(super) next_adoption: Mutex<Instant>,
    pub(super) slot_freed: Notify,
    pub(super) runs: TaskTracker,
    /// This is sent after each round, which follows whatever any process has changed.
    pub(super) rounds: watch::Sender<()>,
}

/// What the scheduler knows of a session that it has looked at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    Running {
        is_job: bool,
    },
    /// Another process holds it.
    OwnedElsewhere,
    /// That process let go of it at this time.
    Released(Timestamp),
    /// It is not tried again before this time.
    BackingOff(Timestamp),
    /// The session was last updated at this time. The scheduler does not adopt it unless it changes again.
    Skipped(Timestamp),
}

impl SchedulerState {
    pub fn new(
        runtime: &Arc<Runtime>,
        journal: &Journal,
        env: &Environment,
        host: Option<SchedulerHost>,
        launcher: impl SessionLauncher + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            journal: journal.clone(),
            env: env.clone(),
            launcher: Box::new(launcher),
            host,
            scheduler: Address::default(),
            outbox: Address::default(),
            closing: CancellationToken::new(),
            stop_cause: OnceLock::new(),
            outdated: CancellationToken::new(),
            slots: Mutex::default(),
            checking: Mutex::default(),
            next_adoption: Mutex::new(Instant::now()),
            slot_freed: Notify::new(),
            runs: TaskTracker::new(),
            rounds: watch::Sender::default(),
        })
    }

    /// Sets the cause with which closing stops the runs. What the user has stopped is not resumed.
    pub fn stop_with(&self, cause: StopCause) {
        self.stop_cause.get_or_init(|| cause);
    }

    /// Returns a receiver that is told whenever the schedule, the inbox or the settings may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.rounds.subscribe()
    }

    /// Resolves when this process may no longer write to the database.
    pub async fn outdated(&self) {
        self.outdated.cancelled().await;
    }
}
