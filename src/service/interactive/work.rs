//! Starts, queues and stops the work of an interactive session: its turns and its compactions.

use tokio_util::task::AbortOnDropHandle;

use super::{InteractiveSession, RunInfo};
use crate::actors::{self, CompactionError, RunSpec};
use crate::journal::{self, Guard};
use crate::messages::{AgentId, Command, Entry, Limits, MessageKind, Outcome, Record, Status, StopCause};
use crate::schedule::lifecycle::RunEnd;
use crate::service::{Error, Planning, Result, UserInput, off_thread};
use crate::tools::CatalogSearch;

/// What a session is doing.
pub(super) enum Work {
    None,
    Run(AbortOnDropHandle<journal::Result<Outcome>>),
    Compaction(AbortOnDropHandle<std::result::Result<(), CompactionError>>),
}

/// Something that [`InteractiveSession::act_on`] must be given.
pub enum Due {
    /// The work has ended. It holds what went wrong beside the events.
    WorkEnded(Result<()>),
    /// Another process has stored something.
    Woken,
    /// A reminder is due, or a job has ended.
    WakeUp(Result<()>),
    /// The front end's actor is past its restart limit.
    UiLost,
}

impl InteractiveSession {
    /// Waits for the jobs of a held session to end and, if its work is complete, for its reminders.
    pub fn watch_for_wake_up(&mut self) -> Result<()> {
        let Some(info) = self.service.find_session(&self.id)?.filter(|_| self.is_held()) else {
            return Ok(());
        };
        let journal = self.service.journal()?;
        self.wake_up = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::select! {
                waited = actors::until_a_job_ends(&journal, &info.id) => waited,
                waited = actors::until_a_reminder_is_due(&journal, &info.id), if info.status == Status::Completed => waited,
            }
        })));
        Ok(())
    }

    /// Resolves when something is due. Dropping the future loses nothing.
    pub async fn next_due(&mut self) -> Due {
        let is_idle = matches!(self.work, Work::None);
        let wake_up = async {
            let waited = self.wake_up.as_mut()?.await.ok()?;
            Some(waited.map_err(Error::from))
        };
        tokio::select! {
            end = self.work.end() => Due::WorkEnded(end),
            () = self.host.woken(), if is_idle => Due::Woken,
            Some(waited) = wake_up, if is_idle => {
                self.wake_up = None;
                Due::WakeUp(waited)
            }
            () = self.host.ui_lost() => Due::UiLost,
        }
    }

    pub async fn act_on(&mut self, due: Due) -> Result<()> {
        match due {
            Due::WorkEnded(end) => self.start_queued(end).await,
            Due::WakeUp(waited) => {
                waited?;
                if self.service.session(&self.id)?.status == Status::Completed {
                    return self.continue_turn().await;
                }
                // A job's end must not restart a turn that the user has interrupted.
                actors::store_job_ends(&self.service.journal()?, &self.id)?;
                self.host.notify_stored();
                self.watch_for_wake_up()
            }
            // Only a message or a decision that no run has seen is a reason to go on.
            Due::Woken => {
                match self.service.journal()?.latest(&self.id, None, &["message", "decided", "ended"])? {
                    Some(Record { entry: Entry::Message { kind: MessageKind::Report, .. }, .. }) => Ok(()),
                    Some(Record { entry: Entry::Message { .. } | Entry::Decided(_), .. }) => {
                        self.continue_turn().await
                    }
                    _ => Ok(()),
                }
            }
            Due::UiLost => Ok(()),
        }
    }

    /// Waits for a run that has ended to be taken down, so that the next request finds the session idle.
    pub async fn finish_ended_run(&mut self) -> Result<()> {
        if !matches!(self.work, Work::Run(_)) || self.host.is_running() {
            return Ok(());
        }
        self.finish_work().await
    }

    /// Waits for the work under way, if there is any, to end.
    pub async fn finish_work(&mut self) -> Result<()> {
        if !self.is_busy() {
            return Ok(());
        }
        let end = self.work.end().await;
        self.start_queued(end).await
    }

    /// Starts a turn with this input or, if one is under way here or elsewhere, sends it as a message.
    pub async fn send(&mut self, agent: AgentId, mut input: UserInput) -> Result<()> {
        self.read_resources(&mut input).await?;
        let has_turn = matches!(self.work, Work::Run(_)) || self.queued_turn.is_some();
        if self.is_held() && !has_turn && agent.is_orchestrator() {
            self.service.restore_checkout(&self.workspace).await?;
            let mut config = self.service.config_for_turn(&self.workspace)?;
            let agent_skills = self.service.choose_agent(&mut config, &self.id, self.agent.as_deref())?;
            let service = self.service.clone();
            let workspace = self.workspace.clone();
            let (mut prompt, mut config) =
                off_thread(move || Ok((service.read_prompt(&workspace, &config, &input)?, config))).await?;
            self.service.apply_planning(self.planning, &self.id, &mut config, &mut prompt)?;
            let asks_before_edits = self.asks_before_edits()?;
            let spec = self
                .service
                .store_prompt(
                    &self.id,
                    &self.workspace,
                    config,
                    agent_skills.add_to(prompt),
                    Default::default(),
                )
                .await?;
            if asks_before_edits {
                self.set_asks_before_edits(true)?;
            }
            self.start(spec);
            return Ok(());
        }
        if self.service.find_session(&self.id)?.is_none() {
            return Err(Error::Invalid(format!(
                "session \"{}\" is open in another TUI; /new starts one here",
                self.id
            )));
        }
        self.service.send(&self.id, agent, input).await.map(drop)
    }

    pub async fn resume(&mut self) -> Result<()> {
        self.require_held_and_idle("/resume")?;
        if self.service.session(&self.id)?.status == Status::Completed {
            return Err(Error::Invalid(
                "the last turn is complete; /sessions lists the other sessions".to_owned(),
            ));
        }
        self.continue_turn().await
    }

    /// Goes on with a held session whose run was cut off, or whose pause for the user can end now that they are here.
    pub async fn resume_if_unfinished(&mut self) -> Result<()> {
        if !self.is_held() || self.is_busy() || self.service.find_session(&self.id)?.is_none() {
            return Ok(());
        }
        let end = RunEnd::of(&self.service.journal()?, &self.id)?;
        let is_paused = end.outcome.status() == Status::Paused;
        if end.was_cut_off() || end.awaits_user || end.wait.is_some() || (is_paused && end.has_news) {
            return self.continue_turn().await;
        }
        self.watch_for_wake_up()
    }

    /// Returns whether a turn or a compaction is under way here.
    pub fn is_busy(&self) -> bool {
        !matches!(self.work, Work::None)
    }

    /// Stops the work under way, here or in the process that holds the session, and leaves the background jobs running.
    /// Returns whether that has also called off a queued compaction.
    pub async fn interrupt(&mut self) -> Result<bool> {
        let had_compaction = self.queued_compaction.take().is_some();
        match self.work {
            Work::Run(_) => self.host.interrupt(StopCause::User),
            Work::Compaction(_) => {
                self.work = Work::None;
                self.start_queued(Err(Error::Failed("the summary was not written".to_owned()))).await?;
            }
            Work::None => _ = self.service.ask(&self.id, &Command::Interrupt).await?,
        }
        Ok(had_compaction)
    }

    /// Works like [`Self::interrupt`], and also ends all the background jobs.
    pub async fn stop(&mut self) -> Result<bool> {
        self.service.ask(&self.id, &Command::Stop).await?;
        self.interrupt().await
    }

    /// Chooses whether the user is asked before each call that may change a file. It holds from the next call on, and is
    /// stored with the session.
    pub fn set_asks_before_edits(&mut self, asks: bool) -> Result<()> {
        self.asks_before_first_turn = asks;
        if self.service.find_session(&self.id)?.is_some() {
            self.service.journal()?.append(
                &self.id,
                Guard::None,
                &[(AgentId::orchestrator(), Entry::AsksBeforeEdits(asks))],
            )?;
        }
        Ok(())
    }

    pub fn asks_before_edits(&self) -> Result<bool> {
        Ok(match self.service.find_session(&self.id)? {
            Some(_) => self.service.journal()?.asks_before_edits(&self.id)?,
            None => self.asks_before_first_turn,
        })
    }

    /// Compacts the conversation now or, if a turn is under way, when that ends.
    pub async fn compact(&mut self, mut focus: String) -> Result<()> {
        if let Work::Run(_) = self.work {
            self.queued_compaction = Some(focus);
            return Ok(());
        }
        self.require_held_and_idle("/compact")?;
        let config = self.service.config_for_turn(&self.workspace)?;
        config.secrets.hide_in(&mut focus);
        let backend = self.service.choose_sandbox(&config, &self.workspace, Default::default()).await?;
        let info = self.service.session(&self.id)?;
        let search = CatalogSearch::start(&config, &self.service.env, &self.service.home);
        let spec = RunSpec { env: self.service.env.clone(), config, backend, search, info, is_resume: false };
        self.work =
            Work::Compaction(AbortOnDropHandle::new(tokio::spawn(self.host.clone().compact(spec, focus))));
        Ok(())
    }

    async fn continue_turn(&mut self) -> Result<()> {
        self.wake_up = None;
        let mut spec = self.service.prepare_resume(&self.id, |_| Limits::default()).await?;
        if self.planning == Planning::Propose {
            self.service.make_read_only(&mut spec)?;
        }
        if let Some(pause) = self.service.store_resume(&self.id)? {
            return Err(Error::Failed(pause.reason().unwrap_or_default().to_owned()));
        }
        self.start(spec);
        Ok(())
    }

    fn start(&mut self, spec: RunSpec) {
        let model = spec.config.models.orchestrator();
        let sandbox = spec.backend.name().to_owned();
        self.run_info = Some(RunInfo { model: model.name.clone(), window: model.window(None), sandbox });
        self.wake_up = None;
        match self.work {
            Work::None => self.work = Work::Run(AbortOnDropHandle::new(tokio::spawn(self.host.run(spec)))),
            _ => self.queued_turn = Some(spec),
        }
    }

    /// Goes on with what has waited for the work that has just ended.
    async fn start_queued(&mut self, end: Result<()>) -> Result<()> {
        self.watch_for_wake_up()?;
        if let Some(spec) = self.queued_turn.take() {
            self.start(spec);
        } else if let Some(focus) = self.queued_compaction.take() {
            self.compact(focus).await?;
        }
        end
    }
}

impl Work {
    /// Resolves when the work ends, and never if there is none.
    pub(super) async fn end(&mut self) -> Result<()> {
        let end = match self {
            Self::None => std::future::pending().await,
            Self::Run(run) => run.await.map(|outcome| Ok(outcome.map(drop)?)),
            Self::Compaction(compaction) => compaction.await.map(|done| match done {
                Ok(()) => Ok(()),
                Err(CompactionError::Journal(error)) => Err(error.into()),
                Err(error @ CompactionError::NotPossible(_)) => Err(Error::Invalid(error.to_string())),
            }),
        };
        *self = Self::None;
        end.map_err(|crash| Error::Failed(crash.to_string()))?
    }
}
