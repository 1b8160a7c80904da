//! The upper part of the tree, which lasts as long as the process. Each run of a session is mounted on it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use ractor::ActorCell;
use tokio::sync::{Notify, broadcast};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::control;
use super::local_model::LocalModelHandle;
use super::presence::Responders;
use super::session::RunContext;
use super::supervision::{ChildSet, ChildSpec};
use crate::control::remove_socket;
use crate::journal::{FeedUpdate, Journal, Ownership};
use crate::mcp::Servers;
use crate::messages::{Event, EventKind, Role, Seq, SessionId};

/// For the actors to stop and the keepers to clean up. A keeper that needs longer finishes by itself.
pub(super) const SHUTDOWN_LIMIT: Duration = Duration::from_millis(600);
/// A reader that falls further behind misses previews, and catches up from the journal.
const SIGNALS_KEPT: usize = 1024;

pub struct SessionHost {
    pub(super) journal: Journal,
    /// A person is at a TUI here, so the end of a run is not the end of the process.
    pub(super) is_interactive: bool,
    pub(super) signals: broadcast::Sender<FeedUpdate>,
    pub(super) audience: Responders,
    pub(super) since: Instant,
    /// The top branch is not in the tree. It exists so that the root is supervised too.
    pub(super) top: ChildSet,
    pub(super) root: ChildSet,
    pub(super) servers: ChildSet,
    pub(super) sessions: ChildSet,
    /// Rung when another process has stored a message, and no run is there to hear it.
    pub(super) knock: Notify,
    /// The `ui` actor, or the daemon's scheduler, is past its restart limit.
    pub(super) ui_lost: CancellationToken,
    /// For an unattended session: the stage with the scheduler that runs it.
    pub(super) host: OnceLock<Arc<SessionHost>>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    top: Option<ActorCell>,
    seat: Option<Ownership>,
    /// From its mounting until its end has been told.
    pub run: Option<Arc<RunContext>>,
    /// The orchestrator's, as the last run knew it.
    pub window: Option<u64>,
    pub local: Option<LocalModelHandle>,
    pub mcp: Servers,
}

impl SessionHost {
    pub(super) fn new(journal: &Journal, is_interactive: bool) -> Arc<Self> {
        let stage = Arc::new(Self {
            journal: journal.clone(),
            is_interactive,
            signals: broadcast::Sender::new(SIGNALS_KEPT),
            audience: Responders::default(),
            since: Instant::now(),
            top: ChildSet::default(),
            root: ChildSet::default(),
            servers: ChildSet::default(),
            sessions: ChildSet::default(),
            knock: Notify::new(),
            ui_lost: CancellationToken::new(),
            host: OnceLock::new(),
            state: Mutex::default(),
        });
        stage.fill(&stage.top, vec![ChildSpec::supervisor("root", &stage.fill(&stage.root, Vec::new()))]);
        stage
    }

    /// Adds the root's children, of which the front end is the first to start and the last to stop.
    pub(super) fn plant(self: &Arc<Self>, front_end: Option<ChildSpec>) {
        front_end.into_iter().for_each(|child| self.root.add(child));
        self.root.add(ChildSpec::supervisor("servers", &self.fill(&self.servers, Vec::new())));
        self.root.add(ChildSpec::supervisor("sessions", &self.fill(&self.sessions, Vec::new())));
    }

    pub(super) fn fill(self: &Arc<Self>, branch: &ChildSet, children: Vec<ChildSpec>) -> ChildSet {
        branch.clone().with(self.clone(), children)
    }

    pub(super) async fn start(&self) -> std::io::Result<()> {
        let top = self.top.start().await.map_err(std::io::Error::other)?;
        self.state().top = Some(top);
        Ok(())
    }

    /// Takes a session's commands from now on. No other session may be held.
    pub fn hold(self: &Arc<Self>, ownership: Ownership, workspace: PathBuf) {
        self.root.add(control::child(self, ownership.id().clone(), workspace));
        self.state().seat = Some(ownership);
    }

    pub fn holds(&self, session: &SessionId) -> bool {
        self.state().seat.as_ref().is_some_and(|seat| seat.id() == session)
    }

    /// Lets go of the session, if one is held.
    pub async fn release(&self) {
        self.root.stop_child(control::ID, Instant::now() + SHUTDOWN_LIMIT).await;
        let seat = self.state().seat.take();
        seat.inspect(|seat| remove_socket(self.journal.home(), seat.id()));
    }

    /// Takes the tree down, and lets go of the session.
    pub async fn close(&self) {
        let deadline = Instant::now() + SHUTDOWN_LIMIT;
        self.top.shut_down(deadline).await;
        let (top, local, mcp) = {
            let mut state = self.state();
            (state.top.take(), state.local.take(), std::mem::take(&mut state.mcp))
        };
        top.inspect(|top| top.stop(None));
        if let Some(local) = local {
            let _ = timeout_at(deadline, local.keeper_pool.all_gone()).await;
        }
        let _ = timeout_at(deadline, mcp.all_gone()).await;
        self.release().await;
    }

    /// The orchestrator's context window, once a run has learnt it.
    pub fn window(&self) -> Option<u64> {
        let state = self.state();
        state.run.as_ref().map_or(state.window, |run| run.models.of(Role::Orchestrator).current().window())
    }

    /// False already while a run that has ended is being taken down.
    pub fn is_running(&self) -> bool {
        self.run().is_some_and(|run| !run.has_ended())
    }

    /// Tells those who follow the session that its journal has grown.
    pub fn announce(&self) {
        self.signal(FeedUpdate::Stored(Seq::END));
    }

    pub async fn knocked(&self) {
        self.knock.notified().await;
    }

    /// Resolves if the front end cannot be kept up.
    pub async fn ui_lost(&self) {
        self.ui_lost.cancelled().await;
    }

    pub(super) fn run(&self) -> Option<Arc<RunContext>> {
        self.state().run.clone()
    }

    pub(super) fn signal(&self, signal: FeedUpdate) {
        // Nobody need be listening.
        let _ = self.signals.send(signal);
    }

    /// Shows something that is not stored, whether or not there is a run.
    pub(super) fn tell(&self, kind: EventKind) {
        self.held().inspect(|session| self.signal(FeedUpdate::Live(Event::now(session, None, kind))));
    }

    pub(super) fn held(&self) -> Option<SessionId> {
        self.state().seat.as_ref().map(|seat| seat.id().clone())
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
