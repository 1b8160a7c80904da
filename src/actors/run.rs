//! One run of a session: mounts its actors on the stage, waits for the outcome, and takes them down in order.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, timeout_at};

use super::limits::LimitTracker;
use super::registry::ActorRegistry;
use super::resume_guard::ResumeGuard;
use super::session::RunContext;
use super::stage::{SHUTDOWN_LIMIT, SessionHost};
use super::supervision::{ChildSet, ChildSpec};
use super::{agent, background_jobs, dispatcher, local_model, reminders, summarizer, tool_runner, watchdog};
use crate::config::{Config, Environment};
use crate::control::wakeup;
use crate::journal::{self, FeedUpdate, SessionInfo, SessionJournal};
use crate::messages::{AgentId, Outcome, Role, StopCause, Timestamp};
use crate::providers::Models;
use crate::sandbox::{KeeperPool, Sandbox, SandboxBackend, make_room_for_agents};
use crate::tools::{Library, ToolServices};
use crate::undo::Tracker;
use crate::web::{Fetcher, Searcher};

const ID: &str = "session";

/// A session whose prompt or resume is stored, and all that is needed to run it.
pub struct RunSpec {
    pub env: Environment,
    pub config: Config,
    pub backend: SandboxBackend,
    pub info: SessionInfo,
    pub is_resume: bool,
}

impl SessionHost {
    /// Runs the held session to its end. The first start, a resume and an actor's restart are the same from here.
    pub fn perform(
        self: &Arc<Self>,
        launch: RunSpec,
    ) -> journal::Result<impl Future<Output = Outcome> + use<>> {
        Ok(self.mount(self.assemble(launch)?))
    }

    /// Ends the run, if there is one.
    pub fn interrupt(&self, cause: StopCause) {
        self.run().inspect(|run| run.end(Outcome::Interrupted { cause }));
    }

    /// Resolves once no tool call is under way, so that an interruption would cut none off.
    pub async fn until_no_call_runs(&self) {
        if let Some(run) = self.run() {
            run.limit_tracker.until_only_steps().await;
        }
    }

    /// Compacts the held session, which must not be running. The inner error says why that cannot be done.
    pub async fn compact(
        self: Arc<Self>,
        launch: RunSpec,
        focus: String,
    ) -> journal::Result<Result<(), String>> {
        summarizer::compact(&*self.assemble(launch)?, focus).await
    }

    pub(super) fn assemble(self: &Arc<Self>, launch: RunSpec) -> journal::Result<Arc<RunContext>> {
        let (RunSpec { env, config, backend, info, is_resume }, journal) = (launch, &self.journal);
        make_room_for_agents(config.terms.max_parallel_agents);
        let board = Arc::new(ActorRegistry::new(self.signals.clone()));
        let log = SessionJournal::new(journal.clone(), info.id.clone(), board.clone());
        let mut sandbox = Sandbox::new(backend, &config, &env, journal.home(), (&info.id, &info.workspace));
        let library;
        (library, sandbox.paths) = Library::open(&config, &env, journal.home(), sandbox.paths);
        let (watched, id) = (board.clone(), info.id.clone());
        let services = ToolServices {
            tracker: Tracker::new(journal, &info.id, &sandbox.paths, sandbox.listing.clone(), config.undo)?,
            began: Timestamp::now(),
            shells: Default::default(),
            log: log.clone(),
            sandbox,
            library,
            keeper_pool: KeeperPool::new(&env, &config.secrets).passing(&env, &config.terms.sandbox),
            secrets: config.secrets.clone(),
            web: Fetcher::new(&config.network),
            searcher: Searcher::new(&config.search, &config.network),
            servers: self.serve_mcp(&config.tooling(), &env),
            progress: Box::new(move |agent, text| watched.show(&id, agent, text)),
            unpacking: Default::default(),
            editing: Default::default(),
        };
        Ok(Arc::new(RunContext {
            limit_tracker: LimitTracker::new(&config, journal, &info.id)?,
            info,
            models: Models::new(&config, journal.home(), local_model::serve(self, &config, &env)),
            terms: config.terms,
            services: Arc::new(services),
            registry: board,
            resume_guard: Arc::new(ResumeGuard::new(log.clone(), is_resume)),
            log,
            stage: self.clone(),
            branch: ChildSet::default(),
        }))
    }

    pub(super) fn mount(self: &Arc<Self>, session: Arc<RunContext>) -> impl Future<Output = Outcome> + use<> {
        let mut own =
            vec![tool_runner::child(&session), background_jobs::child(&session), dispatcher::child(&session)];
        own.push(reminders::child(&session));
        own.push(agent::child(&session, &AgentId::orchestrator(), Role::Orchestrator));
        // A daemon then watches this process, and takes over if it dies.
        wakeup::wake_schedulers(self.journal.home());
        self.state().run = Some(session.clone());
        self.announce();
        self.root.add(watchdog::child(&session));
        self.sessions.add(ChildSpec::supervisor(ID, &self.fill(&session.branch, own)));
        async move {
            let outcome = wait_for_outcome(&session).await;
            take_down(&session, &outcome).await;
            outcome
        }
    }
}

async fn wait_for_outcome(session: &RunContext) -> Outcome {
    let mut outcome = session.registry.outcome.subscribe();
    loop {
        if let Some(outcome) = outcome.borrow_and_update().clone() {
            return outcome;
        }
        tokio::select! {
            _ = outcome.changed() => {}
            reason = session.until_timeout() => session.halt(reason),
        }
    }
}

async fn take_down(session: &RunContext, outcome: &Outcome) {
    let (stage, id) = (&session.stage, &session.info.id);
    let is_completed = matches!(outcome, Outcome::Completed { .. });
    if !is_completed {
        let is_outage = session.registry.has_storage_failed.load(Ordering::SeqCst);
        // If this fails too, the session reads as crashed, and can be resumed just the same.
        let _ = stage.journal.store_end(id, outcome.clone(), is_outage);
    }
    let deadline = Instant::now() + SHUTDOWN_LIMIT;
    stage.sessions.stop_child(ID, deadline).await;
    stage.root.stop_child(watchdog::ID, deadline).await;
    let _ = timeout_at(deadline, session.services.keeper_pool.all_gone()).await;
    let are_jobs_left = background_jobs::wind_up(session, outcome).await;
    if is_completed && !are_jobs_left {
        session.services.tracker.settle();
        stage.journal.discard_leftovers(id);
    }
    let window = stage.window();
    let mut state = stage.state();
    (state.run, state.window) = (None, window);
    if stage.is_interactive {
        stage.announce();
        stage.signal(FeedUpdate::Live(stage.journal.finished_event(id, outcome)));
    }
}
