//! The host of one session: its lock, its part of the tree, its servers, and the run that is under way.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::channel::SessionChannel;
use super::context::RunContext;
use super::count_guard::CountGuard;
use crate::actors::local_model::LocalModelLease;
use crate::actors::runtime::Runtime;
use crate::actors::supervision::ChildSet;
use crate::hooks::{BackgroundHooks, HookRunner};
use crate::journal::{FeedUpdate, Journal, Ownership};
use crate::mcp::Servers;
use crate::messages::{Event, EventKind, Outcome, SessionId, StopCause};
use crate::tools::Kernels;

/// The time in which the actors must stop and the keepers clean up. A keeper that needs longer finishes by itself.
pub const SHUTDOWN_LIMIT: Duration = Duration::from_millis(600);
/// The id of the actor that feeds a front end.
pub const UI_ACTOR: &str = "ui";

/// How long a host lasts.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// It is closed when its one run ends.
    OneRun,
    /// A person keeps it open between runs, and may move it on to another session.
    Interactive,
}

/// Holds one session at a time for this process, and supervises its actors.
pub struct SessionHost {
    pub(in crate::actors) journal: Journal,
    pub(in crate::actors) channel: Arc<SessionChannel>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) since: Instant,
    /// This set is not shown in the tree. It exists so that the root is supervised too.
    pub(super) top: ChildSet,
    pub(super) root: ChildSet,
    pub(super) servers: ChildSet,
    pub(super) sessions: ChildSet,
    /// The Python kernels of the session that is held.
    pub(super) kernels: Arc<Kernels>,
    /// This is notified when another process has stored a message, and no run is there to hear it.
    pub(super) wake: Notify,
    /// This is cancelled when the `ui` actor is past its restart limit.
    pub(super) ui_lost: CancellationToken,
    pub(super) state: Mutex<HostState>,
}

#[derive(Default)]
pub(super) struct HostState {
    pub top_supervisor: Option<ActorCell>,
    pub ownership: Option<Ownership>,
    /// The run, from its start until its end has been announced.
    pub run: Option<Arc<RunContext>>,
    /// The run that is being set up, which is not in `run` yet.
    pub starting: Option<StartingRun>,
    /// Whether the user has asked for the jobs to be stopped together with the run that is ending.
    pub ends_jobs_with_run: bool,
    /// Whether the last run's temporary files were kept only because a Python kernel may still use them.
    pub has_leftovers_for_kernels: bool,
    /// The orchestrator's window, as the last run knew it.
    pub window: Option<u64>,
    pub local_model: Option<Arc<LocalModelLease>>,
    pub mcp: Servers,
    /// The hooks of the latest run of the session that is held.
    pub hooks: Option<Arc<HookRunner>>,
    pub background_hooks: BackgroundHooks,
    /// Counts the user as present, for a front end that has no actor here.
    pub presence: Option<CountGuard>,
}

#[derive(Default)]
pub(super) struct StartingRun {
    /// An interruption that has come meanwhile, and that ends the run as soon as it exists.
    pub interruption: Option<StopCause>,
}

impl SessionHost {
    pub fn holds(&self, session: &SessionId) -> bool {
        self.held_session().as_ref() == Some(session)
    }

    /// Returns the orchestrator's context window, once a run has learnt it.
    pub fn window(&self) -> Option<u64> {
        let state = self.state.lock();
        match &state.run {
            Some(run) => run.models.orchestrator().current().window(),
            None => state.window,
        }
    }

    /// Returns the MCP servers that the host keeps running.
    pub fn mcp_servers(&self) -> Servers {
        self.state.lock().mcp.clone()
    }

    /// Returns whether a run is under way. This is already false while a run that has ended is being taken down.
    pub fn is_running(&self) -> bool {
        let is_starting = self.state.lock().starting.is_some();
        is_starting || self.current_run().is_some_and(|run| !run.has_ended())
    }

    /// Returns whether a run is being set up, is under way, or is being taken down.
    pub(super) fn has_run(&self) -> bool {
        let state = self.state.lock();
        state.starting.is_some() || state.run.is_some()
    }

    /// Ends the run, if there is one.
    pub fn interrupt(&self, cause: StopCause) {
        if let Some(starting) = &mut self.state.lock().starting {
            starting.interruption.get_or_insert(cause);
        }
        if let Some(run) = self.current_run() {
            run.end(Outcome::Interrupted { cause });
        }
    }

    /// Resolves once no tool call is under way, so that an interruption would cut none off.
    pub async fn until_no_call_runs(&self) {
        if let Some(run) = self.current_run() {
            run.limit_tracker.until_only_steps().await;
        }
    }

    /// Tells those who follow the session that its journal has grown.
    pub fn notify_stored(&self) {
        self.channel.notify_stored();
    }

    /// Resolves when another process has stored something for a session that has no run.
    pub async fn woken(&self) {
        self.wake.notified().await;
    }

    /// Resolves if the front end cannot be kept up.
    pub async fn ui_lost(&self) {
        self.ui_lost.cancelled().await;
    }

    pub(super) fn current_run(&self) -> Option<Arc<RunContext>> {
        self.state.lock().run.clone()
    }

    /// Shows something that is not stored, whether or not there is a run.
    pub(super) fn emit_live(&self, kind: EventKind) {
        if let Some(session) = self.held_session() {
            self.channel.send(FeedUpdate::live(Event::now(&session, None, kind)));
        }
    }

    pub(super) fn held_session(&self) -> Option<SessionId> {
        self.state.lock().ownership.as_ref().map(|ownership| ownership.id().clone())
    }
}
