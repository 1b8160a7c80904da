//! One run of a session: builds what its actors share, starts them, waits for the outcome, and stops them in order.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::agent::{self, CompactionError};
use super::context::RunContext;
use super::host::{SHUTDOWN_LIMIT, SessionHost};
use super::limits::LimitTracker;
use super::registry::ActorRegistry;
use super::resume_guard::ResumeGuard;
use super::services::{Isolation, ServiceBuilder};
use super::summary::finished_event;
use super::{background_jobs, commits, dispatcher, reminders, tool_runner, traces, watchdog};
use crate::actors::supervision::{ChildSet, off_thread};
use crate::agent::orchestrator_definition;
use crate::config::{Config, Environment};
use crate::control::wakeup;
use crate::journal::{self, FeedUpdate, SessionInfo, SessionJournal};
use crate::messages::{AgentId, EventKind, Outcome, SessionId};
use crate::providers::{LocalQueue, Models};
use crate::sandbox::{KeeperPool, SandboxBackend, raise_open_file_limit};
use crate::tools::{CatalogSearch, Library, ToolServices};
use crate::traces::Exporter;

const ID: &str = "session";

/// A session whose prompt or resume is stored, and all that is needed to run it.
pub struct RunSpec {
    pub env: Environment,
    pub config: Config,
    pub backend: SandboxBackend,
    pub search: CatalogSearch,
    pub info: SessionInfo,
    pub is_resume: bool,
}

impl SessionHost {
    /// Starts a run of the held session, and returns the future that sees it to its end. From here on, a first start,
    /// a resume and an actor's restart are the same.
    ///
    /// The run counts as under way from this call on, so an interruption during its set-up is not lost.
    pub fn run(self: &Arc<Self>, spec: RunSpec) -> impl Future<Output = journal::Result<Outcome>> + use<> {
        self.state.lock().starting = Some(Default::default());
        self.state.lock().ends_jobs_with_run = false;
        self.state.lock().has_leftovers_for_kernels = false;
        let host = self.clone();
        async move {
            let run = host.build_context(spec).await.inspect_err(|_| host.state.lock().starting = None)?;
            Ok(host.spawn_run(run).await.await)
        }
    }

    /// Compacts the held session, which must not be running.
    pub async fn compact(self: Arc<Self>, spec: RunSpec, focus: String) -> Result<(), CompactionError> {
        agent::compact(&*self.build_context(spec).await?, focus).await
    }

    /// Builds what the actors of a run share, such as the sandbox, the tools' services and the models.
    pub(in crate::actors) async fn build_context(
        self: &Arc<Self>,
        spec: RunSpec,
    ) -> journal::Result<Arc<RunContext>> {
        let RunSpec { env, config, backend, search, info, is_resume } = spec;
        let journal = &self.journal;
        raise_open_file_limit(config.turn_config.max_parallel_agents);
        let config = Arc::new(config);
        let builder = self.service_builder(&env, &config, backend, &info.id);
        let log = builder.log.clone();
        let registry = builder.registry.clone();
        let actors = builder.actors.clone();
        let servers = |library: &Library| {
            let mut mcp_config = config.mcp_config();
            mcp_config.servers.extend(library.agents.servers(&mcp_config));
            self.serve_mcp(&mcp_config, &env)
        };
        let services = builder.build(&config, &info.workspace, search, None, servers).await?;
        let is_first_run_here = self.state.lock().hooks.replace(services.hooks.clone()).is_none();
        Ok(Arc::new(RunContext {
            span: tracing::info_span!("session", id = %info.id),
            limit_tracker: LimitTracker::new(&config, journal, &info.id)?,
            exporter: Exporter::of_run(&config, journal, &info)?.map(|exporter| Arc::new(exporter.into())),
            is_first_run_here,
            info,
            models: Models::new(&config, journal.home(), self.lease_local_model(&config, &env)),
            turn_config: config.turn_config.clone(),
            services: Arc::new(services),
            isolation: Isolation::new(builder, config),
            registry,
            resume_guard: Arc::new(ResumeGuard::new(log.clone(), is_resume)),
            log,
            channel: self.channel.clone(),
            actors,
        }))
    }

    /// Builds only the tools' services, for a command of a session that does not run. No model or server is started.
    pub(in crate::actors) async fn build_services(
        &self,
        spec: RunSpec,
    ) -> journal::Result<Arc<ToolServices>> {
        let RunSpec { env, config, backend, search, info, .. } = spec;
        let builder = self.service_builder(&env, &config, backend, &info.id);
        Ok(builder.build(&config.into(), &info.workspace, search, None, |_| Default::default()).await?.into())
    }

    fn service_builder(
        &self,
        env: &Environment,
        config: &Config,
        backend: SandboxBackend,
        session: &SessionId,
    ) -> ServiceBuilder {
        let registry = Arc::new(ActorRegistry::new(self.channel.updates.clone()));
        ServiceBuilder {
            keeper_pool: KeeperPool::new(env, &config.secrets)
                .with_passed_variables(env, &config.turn_config.sandbox),
            env: env.clone(),
            backend,
            log: SessionJournal::new(self.journal.clone(), session.clone(), registry.clone()),
            registry,
            channel: self.channel.clone(),
            actors: ChildSet::default(),
            kernels: self.kernels.clone(),
            background_hooks: self.state.lock().background_hooks.clone(),
        }
    }

    /// Starts the run's actors. Returns a future that waits for the outcome, and then stops them.
    pub(in crate::actors) async fn spawn_run(
        self: &Arc<Self>,
        run: Arc<RunContext>,
    ) -> impl Future<Output = Outcome> + use<> {
        // A daemon then watches this process, and takes over if it dies.
        wakeup::wake_schedulers(self.journal.home());
        self.state.lock().run = Some(run.clone());
        let starting = self.state.lock().starting.take();
        if let Some(cause) = starting.and_then(|starting| starting.interruption) {
            self.interrupt(cause);
        }
        self.notify_stored();
        // A failure here has stopped the session, which the wait below finds at once.
        let _ = background_jobs::report_ended(&run).await;
        let mut actors = vec![
            tool_runner::child(&run),
            background_jobs::child(&run),
            dispatcher::child(&run),
            reminders::child(&run),
            agent::child(&run, &AgentId::orchestrator(), Arc::new(orchestrator_definition(&run.turn_config))),
        ];
        actors.splice(0..0, traces::child(&run));
        self.root.add(watchdog::child(&run));
        self.sessions.add(self.supervisor(ID, &run.actors, actors));

        let host = self.clone();
        let span = run.span.clone();
        let to_end = async move {
            let outcome = wait_for_outcome(&run).await;
            host.finish_run(&run, &outcome).await;
            outcome
        };
        to_end.instrument(span)
    }

    /// Returns the queue of the local model. The host keeps its lease if that still fits the settings. Otherwise the
    /// old lease is dropped first, so that two models are not loaded at once.
    fn lease_local_model(&self, config: &Config, env: &Environment) -> Arc<LocalQueue> {
        let earlier = self.state.lock().local_model.take().filter(|lease| lease.serves(config));
        let lease = earlier.or_else(|| self.runtime.local_models.lease(config, env));
        let queue = lease.as_ref().map(|lease| lease.queue()).unwrap_or_default();
        self.state.lock().local_model = lease;
        queue
    }

    /// Stores the end of a run that did not complete, stops the run's actors and commands, and cleans up.
    async fn finish_run(&self, run: &RunContext, outcome: &Outcome) {
        let id = &run.info.id;
        let is_completed = matches!(outcome, Outcome::Completed { .. });
        if !is_completed {
            let is_outage = run.registry.has_storage_failed.load(Ordering::SeqCst);
            if let Err(error) = self.journal.store_end(id, outcome.clone(), is_outage) {
                // The session then reads as crashed, and can be resumed just the same.
                tracing::warn!(%error, "the end of the run could not be stored");
            }
        }
        let deadline = Instant::now() + SHUTDOWN_LIMIT;
        self.sessions.stop_child(ID, deadline).await;
        self.root.stop_child(watchdog::ID, deadline).await;
        let _ = timeout_at(deadline, run.services.keeper_pool.shut_down()).await;
        commits::commit_unfinished(run, outcome).await;
        let ends_jobs = std::mem::take(&mut self.state.lock().ends_jobs_with_run);
        if ends_jobs {
            background_jobs::end(&self.journal, &self.channel, id, background_jobs::Selected::All).await;
        }
        let are_jobs_left = background_jobs::clean_up_after_run(run, outcome).await;
        if is_completed {
            let services = run.services.clone();
            off_thread(move || services.tracker.end_stale_watches()).await;
        }
        if let Err(text) = traces::send_last_batch(run, outcome).await {
            self.emit_live(EventKind::Warning { text });
        }
        let is_tidy = is_completed && !are_jobs_left;
        if is_tidy && self.kernels.is_empty() {
            self.journal.discard_leftovers(id);
        }

        let window = self.window();
        let mut state = self.state.lock();
        state.run = None;
        state.window = window;
        state.has_leftovers_for_kernels = is_tidy && !self.kernels.is_empty();
        if self.channel.is_interactive {
            self.notify_stored();
            self.channel.send(FeedUpdate::live(finished_event(&self.journal, id, outcome)));
        }
    }
}

async fn wait_for_outcome(run: &RunContext) -> Outcome {
    let mut outcome = run.registry.outcome.subscribe();
    loop {
        if let Some(outcome) = outcome.borrow_and_update().clone() {
            return outcome;
        }
        tokio::select! {
            _ = outcome.changed() => {}
            reason = run.until_timeout() => run.halt(reason),
        }
    }
}
