//! Hands a session to the daemon, and prepares the sessions that a scheduler runs with nobody there.

use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::remote::RETRY_INTERVAL;
use super::turns::{Placement, limits_of_turn, unattended_budget};
use super::{Error, Planning, Result, Service, StartTurn, UserInput, steering};
use crate::actors::{LaunchFailure, RunSpec, SessionLauncher};
use crate::config::{Config, Delivery};
use crate::control::wakeup;
use crate::journal::{Guard, Journal, Ownership, RequestKey, Selection};
use crate::messages::{
    AgentId, ConfigOverrides, CronJob, Entry, Limits, ManagedSession, MessageKind, Outcome, SessionId,
    Status, StopCause, Timestamp, Toolset, TurnConfig, Watch,
};
use crate::schedule::digest;
use crate::schedule::lifecycle::{self, NextAction, RunEnd};

/// How long a hand-over waits for the daemon to start the run, so that an `attach` or a `stop` finds it running.
pub(super) const PICK_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// A run that hangs keeps its job's later runs from starting, so none goes without a time limit.
const JOB_TIME_LIMIT: Duration = Duration::from_secs(6 * 3_600);

/// A session that the daemon has taken over.
pub struct Detached {
    pub session: SessionId,
    pub budget_tokens: Option<u64>,
}

impl Service {
    /// Stores a prompt, and has the daemon run the turn. A daemon is started if none is running.
    pub async fn start_detached(&self, request: StartTurn) -> Result<Detached> {
        self.require_user("run --detach")?;
        let turn = self.start_turn_at(request, Placement::Daemon).await?;
        self.hand_over(turn.ownership).await
    }

    /// Has the daemon carry a session on, and wake it for its messages and reminders.
    pub async fn resume_detached(&self, id: &SessionId, limits: Limits) -> Result<Detached> {
        self.require_user("resume --detach")?;
        let ownership = self.own(id).await?;
        if self.completed_outcome(id).await?.is_none() {
            self.prepare_resume(id, |_| limits).await?;
            // The daemon resumes whatever a shutdown has cut off.
            let end = Entry::Ended(Outcome::Interrupted { cause: StopCause::Shutdown });
            self.journal()?.append(id, Guard::None, &[(AgentId::orchestrator(), end)])?;
        }
        self.hand_over(ownership).await
    }

    /// Gives a session a message, and sees to it that the session goes on with it.
    ///
    /// A session that is complete, was stopped, or was a job's run gets the message as a new prompt. Its user is not
    /// steering that work, but asking for something else.
    pub async fn converse(&self, session: &SessionId, input: UserInput) -> Result<()> {
        let journal = self.journal()?;
        let info = journal.session(session)?;
        let managed = journal.read_schedule(|schedule| schedule.managed_session(session))?;
        let is_past_run = managed.is_none()
            && journal.read_schedule(|schedule| schedule.run_of_session(session))?.is_some();
        let end = RunEnd::of(&journal, session)?;
        let was_stopped = info.status == Status::Interrupted && end.was_stopped();
        // An answer that a scheduler has yet to deliver would be lost under a new prompt.
        let is_complete = info.status == Status::Completed
            && managed.as_ref().is_none_or(|managed| managed.concluded >= end.seq);
        // A TUI keeps a session that is complete, but a scheduler is about to let go of it.
        if was_stopped || is_past_run || (is_complete && managed.is_some_and(|managed| managed.is_unattended))
        {
            self.await_release(session).await?;
        }
        if journal.is_owned(session) || !(was_stopped || is_past_run || is_complete) {
            return self.carrying_on(session, self.send(session, AgentId::orchestrator(), input)).await;
        }
        let earlier = limits_of_turn(&journal, session)?
            .filter(|limits| !is_past_run && !limits.is_default)
            .unwrap_or_default();
        let limits = Limits { verify: None, output_schema: None, ..earlier };
        let request = StartTurn {
            session: session.clone(),
            workspace: info.workspace,
            input,
            limits,
            agent: None,
            planning: Planning::None,
            uses_worktree: false,
        };
        self.start_detached(request).await.map(drop)
    }

    /// Stores something for a session, and sees to it that the session goes on with it, in the daemon if no process
    /// runs it.
    ///
    /// The daemon is given the session first. Whatever is stored then makes the session due in the same commit, so no
    /// crash can leave it behind.
    pub async fn carrying_on(
        &self,
        session: &SessionId,
        store: impl Future<Output = Result<steering::Delivery>>,
    ) -> Result<()> {
        let journal = self.journal()?;
        if !journal.is_owned(session) {
            self.manage_unless_managed(session)?;
        }
        if store.await? == steering::Delivery::Running {
            return Ok(());
        }
        // A process may have let go of the session just now.
        self.manage_unless_managed(session)?;
        // A fleet's worker has a scheduler of its own, which may not have started yet.
        if self.is_in_fleet() {
            wakeup::wake_schedulers(&self.home);
            return Ok(());
        }
        let seen = journal.last_seq(session)?;
        self.start_daemon().await?;
        wakeup::wake_schedulers(&self.home);
        // The caller may ask for the status next, and must not be told that the session is still paused.
        let deadline = Instant::now() + PICK_UP_TIMEOUT;
        let has_news = RunEnd::of(&journal, session).is_ok_and(|end| end.has_news && !end.was_stopped());
        while has_news && journal.last_seq(session)? == seen && Instant::now() < deadline {
            sleep(RETRY_INTERVAL).await;
        }
        Ok(())
    }

    fn manage_unless_managed(&self, session: &SessionId) -> Result<()> {
        let managed = self.journal()?.read_schedule(|schedule| schedule.managed_session(session))?;
        if managed.is_none() {
            self.manage(session)?;
        }
        Ok(())
    }

    /// Returns the session that an earlier request with this key went to. If a crash kept that request from handing the
    /// session to the daemon, this does so.
    pub async fn repeat_request(&self, key: &RequestKey) -> Result<Option<SessionId>> {
        let journal = self.journal()?;
        let Some(session) = journal.session_of_request(key)? else { return Ok(None) };
        let is_managed = journal.read_schedule(|schedule| schedule.managed_session(&session))?.is_some();
        if !is_managed && !journal.is_owned(&session) && RunEnd::of(&journal, &session)?.was_cut_off() {
            self.detach(&session, async {}).await?;
        }
        Ok(Some(session))
    }

    /// Returns how many unattended sessions are running, or wait for their turn to run.
    pub fn unattended_load(&self) -> Result<usize> {
        Ok(self.journal()?.read_schedule(|schedule| schedule.count_due(Timestamp::now()))?)
    }

    async fn hand_over(&self, ownership: Ownership) -> Result<Detached> {
        let session = ownership.id().clone();
        self.detach(&session, async { drop(ownership) }).await?;
        let budget_tokens = limits_of_turn(&self.journal()?, &session)?.and_then(|limits| limits.tokens);
        Ok(Detached { session, budget_tokens })
    }

    /// Makes a session a detached one, and returns how its last run had ended.
    fn manage(&self, session: &SessionId) -> Result<RunEnd> {
        let journal = self.journal()?;
        let end = RunEnd::of(&journal, session)?;
        journal.change_schedule(|schedule| {
            let now = Timestamp::now();
            lifecycle::detach(schedule, session, Some(&self.overrides()), now)?;
            match schedule.managed_session(session)? {
                // The user has seen that end, so it is not reported to them.
                Some(managed) if !end.was_cut_off() => {
                    schedule.put_managed_session(&ManagedSession { concluded: end.seq, ..managed }, Some(now))
                }
                _ => Ok(()),
            }
        })?;
        Ok(end)
    }

    /// Puts a session in the daemon's care. `release` must end this process's hold on it.
    pub(super) async fn detach(&self, session: &SessionId, release: impl Future<Output = ()>) -> Result<()> {
        let journal = self.journal()?;
        let end = self.manage(session)?;
        release.await;
        // A fleet's worker has a scheduler of its own, which may not have started yet.
        if self.is_in_fleet() {
            wakeup::wake_schedulers(&self.home);
            return Ok(());
        }
        self.warn_of_daemons_variables();
        self.start_daemon().await?;
        wakeup::wake_schedulers(&self.home);
        let deadline = Instant::now() + PICK_UP_TIMEOUT;
        while end.was_cut_off() && journal.last_seq(session)? == end.seen && Instant::now() < deadline {
            sleep(RETRY_INTERVAL).await;
        }
        Ok(())
    }

    /// Opens the one turn of a job's run.
    async fn open_job_run(&self, session: &SessionId) -> Result<RunSpec> {
        let journal = self.journal()?;
        let found = journal.read_schedule(|schedule| match schedule.run_of_session(session)? {
            Some(run) => Ok(schedule.job(&run.job)?.zip(Some(run))),
            None => Ok(None),
        })?;
        let (job, run) = found.ok_or_else(|| Error::NotFound("the job has been removed".to_owned()))?;
        let mut config = self.config_for_turn(&job.workspace)?;
        let agent_skills = self.choose_agent(&mut config, session, job.agent.as_deref())?;
        let limits = job.limits.clone().or(config.turn_config.limits.clone());
        config.turn_config.limits = unattended_budget(&config, &limits, 0).or(limits);
        config.turn_config.limits.timeout_ms.get_or_insert(JOB_TIME_LIMIT.as_millis() as u64);
        for toolset in config.turn_config.toolsets.iter_mut().filter(|toolset| **toolset == Toolset::Schedule)
        {
            *toolset = Toolset::Notify;
        }
        // Nobody reads along in a job's run, so it cannot change what every later session is told.
        config.turn_config.toolsets.retain(|toolset| *toolset != Toolset::Memory);
        let mut prompt =
            self.read_prompt(&job.workspace, &config, &UserInput::with_skills(&job.prompt, &job.skills))?;
        let max_chars = TurnConfig::result_chars(config.turn_config.context_tokens);
        prompt.notice =
            Some(journal.read_schedule(|schedule| {
                digest::briefing(schedule, &job, &run, Timestamp::now(), max_chars)
            })?);
        let workspace = match job.uses_worktree {
            true => self.move_into_worktree(session, &job.workspace, &mut config).await?,
            false => job.workspace,
        };
        self.store_prompt(session, &workspace, config, agent_skills.add_to(prompt), Default::default()).await
    }

    /// Resumes a managed session, or opens its next turn for a message or a reminder.
    async fn continue_unattended(&self, session: &SessionId, action: NextAction) -> Result<RunSpec> {
        let journal = self.journal()?;
        let limits = limits_of_turn(&journal, session)?.unwrap_or_default();
        // An agent must not renew the user's budget by reminding itself.
        let has_budget = limits.usd.is_some() || (limits.tokens.is_some() && !limits.is_default);
        let is_next_turn =
            action == NextAction::NextTurn && (!has_budget || has_message_from_user(&journal, session)?);
        let spent = if is_next_turn { 0 } else { journal.spent_in_turn(session)?.tokens() };
        let budget = |config: &Config| unattended_budget(config, &limits, spent);
        let mut spec = self.prepare_resume(session, budget).await?;
        if is_next_turn {
            // The command to verify was for the work that is complete.
            spec.config.turn_config.limits.verify = None;
            spec.is_resume = false;
            journal.open_next_turn(session, &spec.config.turn_config)?;
        } else if let Some(pause) = self.store_resume(session)? {
            return Err(Error::Failed(pause.reason().unwrap_or_default().to_owned()));
        }
        Ok(spec)
    }
}

impl SessionLauncher for Service {
    fn launch(
        &self,
        managed: ManagedSession,
        action: NextAction,
    ) -> BoxFuture<'static, std::result::Result<RunSpec, LaunchFailure>> {
        let service = self.with_overrides(&managed.setup);
        let launch = async move {
            let spec = match action {
                NextAction::Start => service.open_job_run(&managed.session).await,
                NextAction::Check => {
                    service.with_notices(|_| {}).prepare_resume(&managed.session, |_| Limits::default()).await
                }
                NextAction::Resume | NextAction::NextTurn => {
                    service.continue_unattended(&managed.session, action).await
                }
            };
            let is_announced = service.is_in_fleet() && action != NextAction::Check;
            let spec = spec.and_then(|spec| match is_announced {
                true => service.announce_new_copy(&managed.session).map(|()| spec),
                false => Ok(spec),
            });
            spec.map_err(|error| LaunchFailure {
                reason: error.to_string(),
                is_in_settings: matches!(error, Error::Config(_)),
            })
        };
        launch.boxed()
    }

    fn look(&self, job: CronJob, watch: Watch) -> BoxFuture<'static, std::result::Result<String, String>> {
        let service = self.with_overrides(&job.setup).with_notices(|_| {});
        async move { service.look(&job.workspace, &watch).await.map_err(|error| error.to_string()) }.boxed()
    }

    /// Falls back on the home's settings, since a `--config` that has gone must not silence the alert that says so.
    fn delivery(
        &self,
        workspace: &Path,
        overrides: &ConfigOverrides,
    ) -> std::result::Result<Delivery, String> {
        let settings = self.with_overrides(overrides).delivery_config(workspace);
        settings.or_else(|_| self.delivery_config(self.home.path())).map_err(|error| error.to_string())
    }

    fn clean_up_after_job(&self, session: SessionId) -> BoxFuture<'static, ()> {
        let service = self.clone();
        async move { service.remove_checkout_of_run(&session).await }.boxed()
    }

    fn say(&self, text: &str) {
        self.note(text);
    }
}

fn has_message_from_user(journal: &Journal, session: &SessionId) -> Result<bool> {
    let waiting = journal.read(session, Selection::Kinds(&["message"], RunEnd::of(journal, session)?.seq))?;
    Ok(waiting
        .iter()
        .any(|record| matches!(record.entry, Entry::Message { kind: MessageKind::Interjection, .. })))
}
