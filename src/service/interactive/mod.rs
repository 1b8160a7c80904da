//! A session that a person keeps open between its turns, as in the TUI or an editor.
//!
//! It holds the session's lock for as long as it is open, unless another process has that. It runs one piece of work
//! at a time, a turn or a compaction, and queues the other. Between turns, a reminder, the end of a background job or
//! a message from another process starts the next.

mod servers;
mod work;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

pub use self::servers::SessionServers;
pub use self::work::Due;
use self::work::Work;
use super::{
    Error, Planning, Result, RewindPreview, RewindReport, RewindRequest, Service, TuiActor, UndoPreview,
    UndoReport, UndoRequest, UserInput,
};
use crate::actors::{RunSpec, SchedulerState, SessionHost};
use crate::control::wakeup::SchedulerHost;
use crate::journal;
use crate::messages::{AgentId, FrontEnd, Role, SessionId, StopCause};
use crate::sandbox::{KeeperPool, SandboxBackend};

/// How long a detach waits for the calls under way, which it would cut off.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct InteractiveSession {
    service: Service,
    host: Arc<SessionHost>,
    id: SessionId,
    workspace: PathBuf,
    work: Work,
    /// A turn whose prompt is stored, and which waits for a compaction.
    queued_turn: Option<RunSpec>,
    /// The focus of a compaction that waits for a turn.
    queued_compaction: Option<String>,
    /// Between turns, this resolves when a reminder is due or a job has ended.
    wake_up: Option<AbortOnDropHandle<journal::Result<()>>>,
    scheduler: Option<Arc<SchedulerState>>,
    run_info: Option<RunInfo>,
    /// Whether a new session will ask before edits. One that exists has that in its journal.
    asks_before_first_turn: bool,
    /// The agent that the user has chosen for the next turns.
    agent: Option<String>,
    /// What the next turn has to do with a plan.
    pub planning: Planning,
}

/// What a session runs with, or would run with now.
#[derive(Clone, Default, PartialEq)]
pub struct RunInfo {
    pub model: String,
    pub window: Option<u64>,
    pub sandbox: String,
}

impl Service {
    /// Opens a session, which need not exist yet. It is not held before [`InteractiveSession::claim`].
    ///
    /// A TUI becomes one of the session's actors. Any other front end subscribes to its events.
    pub async fn open_interactive(
        &self,
        tui: Option<TuiActor>,
        id: SessionId,
        workspace: PathBuf,
    ) -> Result<InteractiveSession> {
        // An agent could answer its own requests there.
        self.require_user("")?;
        let journal = self.journal()?;
        let host = match tui {
            Some(tui) => tui.start(&self.runtime, &journal).await?,
            None => SessionHost::start_attended(&self.runtime, &journal).await?,
        };
        Ok(InteractiveSession {
            host,
            service: self.clone(),
            id,
            workspace,
            work: Work::None,
            queued_turn: None,
            queued_compaction: None,
            wake_up: None,
            scheduler: None,
            run_info: None,
            asks_before_first_turn: false,
            agent: None,
            planning: Planning::None,
        })
    }
}

impl InteractiveSession {
    pub fn service(&self) -> &Service {
        &self.service
    }

    pub fn id(&self) -> &SessionId {
        &self.id
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Returns whether this process holds the session.
    pub fn is_held(&self) -> bool {
        self.host.holds(&self.id)
    }

    pub fn is_held_elsewhere(&self) -> bool {
        !self.is_held() && self.service.is_held(&self.id)
    }

    pub fn is_compacting(&self) -> bool {
        matches!(self.work, Work::Compaction(_))
    }

    /// Returns what the latest run here has run with, with its window as far as that has been learnt.
    pub fn latest_run_info(&self) -> Option<RunInfo> {
        let info = self.run_info.clone()?;
        Some(RunInfo { window: self.host.window().or(info.window), ..info })
    }

    /// Returns what a turn would run with as the settings are now, or `None` if they cannot be used.
    pub async fn expected_run_info(&self) -> Result<Option<RunInfo>> {
        let Ok(mut config) = self.service.config_quietly(&self.workspace, &mut Default::default()) else {
            return Ok(None);
        };
        // A problem with the agent is reported when a turn starts.
        let _ = self.service.with_notices(|_| {}).choose_agent(&mut config, &self.id, self.agent.as_deref());
        let model = config.models.orchestrator();
        let mut turn_config = config.turn_config.clone();
        let mut window = model.window(None);
        if self.is_held_elsewhere() {
            turn_config = self.service.journal()?.last_turn(&self.id)?.1.unwrap_or(turn_config);
            window = turn_config.context_tokens;
        }
        let env = &self.service.env;
        let backend = SandboxBackend::choose(
            &turn_config,
            &self.workspace,
            env,
            &KeeperPool::new(env, &config.secrets),
            Default::default(),
        )
        .await;
        let sandbox = backend.map_or("unavailable", |(backend, _)| backend.name()).to_owned();
        Ok(Some(RunInfo { model: model.name.clone(), window, sandbox }))
    }

    /// Runs the scheduled jobs for as long as this is open. `service` gives the sink for what happens to them.
    pub async fn start_scheduler(&mut self, service: &Service) -> Result<()> {
        // The jobs were set up with models of their own, which `--model` was not meant for.
        let scheduler = self.scheduler.insert(service.with_model(None).scheduler(Some(SchedulerHost::Tui))?);
        Ok(scheduler.start().await?)
    }

    /// Holds the session, unless another process does. Returns whether it is held now.
    pub fn claim(&self) -> Result<bool> {
        if !self.is_held()
            && let Some(ownership) = self.service.journal()?.try_own(&self.id)?
        {
            self.host.hold(ownership, self.workspace.clone());
        }
        Ok(self.is_held())
    }

    /// Checks the settings, and starts their MCP servers, so that those are ready by the time that the user has typed.
    pub fn warm_up(&self) -> Result<()> {
        let config = self.service.config_for_turn(&self.workspace)?;
        if self.is_held() {
            self.host.serve_mcp(&config.mcp_config(), &self.service.env);
        }
        Ok(())
    }

    /// Has this model answer from the next turn on.
    pub fn use_model(&mut self, name: String) -> Result<()> {
        if self.is_held_elsewhere() {
            return Err(Error::Invalid("the process that runs this session chooses its model".to_owned()));
        }
        let service = self.service.with_model(Some(name));
        service.config(&self.workspace)?.check_prices()?;
        self.service = service;
        self.run_info = None;
        Ok(())
    }

    /// Has this agent be the orchestrator from the next turn on.
    pub fn use_agent(&mut self, name: String) -> Result<()> {
        self.service.find_definition(&self.service.config(&self.workspace)?, &name)?;
        self.agent = Some(name);
        self.run_info = None;
        Ok(())
    }

    /// Returns the agent that the next turn has as its orchestrator, unless that is the usual one.
    pub fn agent(&self) -> Result<Option<String>> {
        let name = match &self.agent {
            Some(name) => Some(name.clone()),
            None => {
                let last_turn = self.service.journal()?.last_turn(&self.id)?.1;
                last_turn.and_then(|turn| turn.agent).map(|agent| agent.name.to_string())
            }
        };
        Ok(name.filter(|name| !Role::orchestrator().is(name)))
    }

    pub async fn preview_undo(&self, request: UndoRequest) -> Result<Option<UndoPreview>> {
        self.require_held_and_idle("/undo")?;
        self.service.plan_undo(&self.id, request, None).await
    }

    pub async fn undo(&self, preview: UndoPreview) -> Result<UndoReport> {
        self.require_held_and_idle("/undo")?;
        let report = self.service.undo(preview).await;
        self.host.notify_stored();
        report
    }

    /// Starts the turn that carries out the proposed plan, or this edited one.
    pub async fn approve_plan(&mut self, edited: String) -> Result<()> {
        self.require_held_and_idle("approving a plan")?;
        let earlier = std::mem::replace(&mut self.planning, Planning::Approve);
        let sent = self.send(AgentId::orchestrator(), UserInput::text(edited)).await;
        self.planning = if sent.is_ok() { Planning::None } else { earlier };
        sent
    }

    pub async fn preview_rewind(&self, request: RewindRequest) -> Result<RewindPreview> {
        self.require_held_and_idle("/rewind")?;
        self.service.plan_rewind(&self.id, request, None).await
    }

    pub async fn rewind(&self, preview: RewindPreview) -> Result<RewindReport> {
        self.require_held_and_idle("/rewind")?;
        // Python's variables belong to the steps that are taken back.
        self.host.end_kernels().await;
        let report = self.service.rewind(preview).await;
        self.host.notify_stored();
        report
    }

    /// Copies the session, and returns the name of the copy. Its jobs end first, as whenever the user leaves a session.
    pub async fn fork(&self, name: Option<SessionId>) -> Result<SessionId> {
        self.require_held_and_idle("/fork")?;
        self.end_jobs().await;
        self.service.fork_held(&self.id, name).await
    }

    /// Leaves this session for another, or for a new one in the same workspace. The MCP servers keep running.
    pub async fn switch_to(&mut self, other: Option<SessionId>) -> Result<()> {
        self.require_idle(if other.is_some() { "opening another session" } else { "/new" })?;
        let workspace =
            other.as_ref().map(|id| self.service.session(id)).transpose()?.map(|info| info.workspace);
        if let Some(workspace) = &workspace {
            self.service.restore_checkout(workspace).await?;
        }
        self.end_jobs().await;
        self.host.release().await;
        self.id = other.unwrap_or_else(SessionId::random);
        self.wake_up = None;
        self.run_info = None;
        if let Some(workspace) = workspace {
            self.workspace = workspace;
        }
        Ok(())
    }

    /// Hands the session to the daemon.
    pub async fn detach(&mut self) -> Result<()> {
        if self.service.find_session(&self.id)?.is_none() {
            return Err(Error::Invalid(
                "/detach needs a turn to hand over, and this session has none yet".to_owned(),
            ));
        } else if !self.claim()? {
            return Err(Error::Invalid(
                "another process holds this session already; /quit leaves it running".to_owned(),
            ));
        }
        // This comes first, since a daemon that cannot start must not cost the run.
        self.service.start_daemon().await?;
        if let Work::Run(_) = self.work {
            let _ = tokio::time::timeout(CALL_TIMEOUT, self.host.until_no_call_runs()).await;
            self.host.interrupt(StopCause::Shutdown);
            self.work.end().await?;
        }
        self.work = Work::None;
        self.wake_up = None;
        self.service.detach(&self.id, self.host.release()).await
    }

    /// Stops everything, and lets go of the session. Returns whether a run was cut off.
    pub async fn close(&mut self, cause: StopCause) -> bool {
        let was_cut_off = self.host.is_running();
        self.host.interrupt(cause);
        if let Work::Run(_) = self.work {
            // The session is stored, however the run has ended.
            let _ = self.work.end().await;
        }
        self.work = Work::None;
        // A run that a shutdown has cut off keeps its jobs, as a headless one does.
        if !was_cut_off || cause == StopCause::User {
            self.end_jobs().await;
        }
        if let Some(scheduler) = &self.scheduler {
            scheduler.close().await;
        }
        self.host.close().await;
        was_cut_off
    }

    async fn end_jobs(&self) {
        if self.is_held() {
            self.host.end_jobs(&self.id).await;
        }
    }

    fn require_held_and_idle(&self, command: &str) -> Result<()> {
        self.require_idle(command)?;
        if self.service.find_session(&self.id)?.is_none() {
            return Err(Error::Invalid(format!(
                "{command} needs a turn to work on, and this session has none yet"
            )));
        } else if !self.is_held() {
            return Err(Error::Invalid(format!(
                "{command} is not possible while another process holds the session"
            )));
        }
        Ok(())
    }

    pub fn require_idle(&self, what: &str) -> Result<()> {
        match self.work {
            Work::None => Ok(()),
            _ if self.service.caller.front_end == FrontEnd::Editor => {
                Err(Error::Invalid(format!("{what} has to wait until this work ends, or until you stop it")))
            }
            _ => {
                Err(Error::Invalid(format!("{what} has to wait until this work ends; Esc Esc interrupts it")))
            }
        }
    }
}
