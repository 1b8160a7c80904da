//! Starts and ends the work of a session in the TUI: its turns, resumes and compactions.

use tokio_util::task::AbortOnDropHandle;

use super::host::{TuiController, off_thread};
use super::{files, library};
use crate::actors::{self, RunSpec};
use crate::cli::{Error, Result, daemon, launch, remote, resume, trust, unattended};
use crate::journal::{self, Prompt};
use crate::messages::{
    AgentId, Command, Entry, Limits, MessageKind, Outcome, Role, SessionId, Status, StopCause,
};
use crate::ui::Tone;
use crate::ui::tui::{Draft, UiUpdate};

/// How long `/detach` waits for the calls under way, which it would cut off.
const CALL_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

pub enum Work {
    None,
    Run(AbortOnDropHandle<Outcome>),
    Compaction(AbortOnDropHandle<journal::Result<std::result::Result<(), String>>>),
}

/// Whether a run was completed, or what went wrong beside the events.
type End = Result<bool>;

impl Work {
    pub async fn end(&mut self) -> End {
        let crashed = |error: tokio::task::JoinError| Error::Failed(error.to_string());
        let end = match self {
            Self::None => std::future::pending().await,
            Self::Run(run) => {
                run.await.map(|outcome| matches!(outcome, Outcome::Completed { .. })).map_err(crashed)
            }
            Self::Compaction(compaction) => match compaction.await {
                Ok(Ok(Ok(()))) => Ok(false),
                Ok(Ok(Err(reason))) => Err(Error::Failed(format!("not compacted: {reason}"))),
                Ok(Err(error)) => Err(error.into()),
                Err(error) => Err(crashed(error)),
            },
        };
        *self = Self::None;
        end
    }
}

impl TuiController {
    /// A message that is not stored goes back into the input.
    pub(super) async fn send(&mut self, agent: AgentId, draft: Draft) -> Result<()> {
        let stored =
            self.store(agent, draft.clone()).await.inspect_err(|_| self.tell(UiUpdate::Unsent(draft)));
        if stored.is_err() {
            trust::offer(&self.context, &self.workspace)
                .into_iter()
                .for_each(|offer| self.tell(UiUpdate::Offer(offer)));
        }
        stored?.map_or(Ok(()), |launch| self.start(launch))
    }

    /// Returns the launch of the turn, if the message opens one.
    async fn store(&mut self, agent: AgentId, draft: Draft) -> Result<Option<RunSpec>> {
        let (context, workspace) = (self.context.clone(), self.workspace.clone());
        let prompt = off_thread(move || {
            library::take_invocation(&context, &workspace, files::read(&context, &workspace, &draft)?)
        })
        .await?;
        let has_turn = matches!(self.work, Work::Run(_)) || self.turn_due.is_some();
        if self.claim_and_follow().await? && !has_turn && agent.is_orchestrator() {
            let (config, place) =
                (launch::settings(&self.context, &self.workspace)?, (&self.id, self.workspace.as_path()));
            return Ok(Some(launch::open_turn(&self.context, &self.journal, place, config, prompt).await?));
        }
        if self.journal.find_session(&self.id)?.is_none() {
            return Err(Error::Usage(format!(
                "session \"{}\" is open in another TUI; /new starts one here",
                self.id
            )));
        }
        if let Ok(config) = self.context.config_quietly(&self.workspace, &mut Default::default()) {
            launch::check_sight(&config, &prompt)?;
        }
        let Prompt { text, attachments, images, .. } = prompt;
        self.journal.store_images(&self.id, &images)?;
        self.deliver(agent, Entry::Message { kind: MessageKind::Interjection, text, attachments })
            .await
            .map(|()| None)
    }

    fn start(&mut self, launch: RunSpec) -> Result<()> {
        let model = launch.config.models.of(Role::Orchestrator);
        if self.facts.model != model.name {
            (self.facts.model, self.facts.window) = (model.name.clone(), model.window(None));
        }
        self.facts.sandbox = launch.backend.name().to_owned();
        self.tell(UiUpdate::Facts(self.facts.clone()));
        match self.work {
            Work::None => {
                self.work = Work::Run(AbortOnDropHandle::new(tokio::spawn(self.stage.perform(launch)?)))
            }
            _ => self.turn_due = Some(launch),
        }
        self.job_watch = None;
        Ok(())
    }

    /// Goes on with what has waited for this work.
    pub(super) async fn conclude(&mut self, end: End) -> Result<()> {
        self.tell(UiUpdate::Busy(None));
        if matches!(end, Ok(true)) {
            self.await_wake();
            self.facts.window = self.stage.window().or(self.facts.window);
            self.tell(UiUpdate::Facts(self.facts.clone()));
        }
        if let Some(launch) = self.turn_due.take() {
            self.start(launch)?;
        } else if let Some(focus) = self.compaction_due.take() {
            self.compact(focus).await?;
        }
        end.map(drop)
    }

    /// For a session whose work is complete.
    pub(super) fn await_wake(&mut self) {
        let (journal, id) = (self.journal.clone(), self.id.clone());
        self.job_watch = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::select! {
                () = actors::until_a_job_ends(&journal, &id) => {}
                () = actors::until_a_reminder(&journal, &id) => {}
            }
        })));
    }

    pub(super) async fn detach(&mut self) -> Result<()> {
        if self.journal.find_session(&self.id)?.is_none() {
            return Err(Error::Usage(
                "/detach needs a turn to hand over, and this session has none yet".to_owned(),
            ));
        } else if !self.claim()? {
            return Err(Error::Usage(
                "another process holds this session already; /quit leaves it running".to_owned(),
            ));
        }
        // A daemon that cannot start must not cost the run.
        self.tell(UiUpdate::Busy(Some("handing over to the daemon")));
        daemon::ensure_running(&self.context).await.inspect_err(|_| self.tell(UiUpdate::Busy(None)))?;
        if let Work::Run(_) = self.work {
            let _ = tokio::time::timeout(CALL_TIMEOUT, self.stage.until_no_call_runs()).await;
            self.stage.interrupt(StopCause::Shutdown);
            self.work.end().await?;
        }
        (self.work, self.job_watch, self.is_detached) = (Work::None, None, true);
        unattended::detach(&self.context, &self.journal, &self.id, self.stage.release()).await
    }

    pub(super) async fn stop(&mut self) -> Result<()> {
        if self.compaction_due.take().is_some() {
            self.tell(UiUpdate::Note(Tone::Quiet, "/compact is called off too".to_owned()));
        }
        match self.work {
            Work::Run(_) => self.stage.interrupt(StopCause::User),
            Work::Compaction(_) => {
                self.work = Work::None;
                self.conclude(Err(Error::Failed("the summary was not written".to_owned()))).await?;
            }
            Work::None => drop(remote::ask(&self.journal, &self.id, &Command::Stop).await?),
        }
        Ok(())
    }

    /// Another process has rung. Only a message or a decision that no run has seen is a reason to go on.
    pub(super) async fn answer_knock(&mut self) -> Result<()> {
        let latest = self.journal.latest(&self.id, None, &["message", "decided", "ended"])?;
        match latest.map(|record| record.entry) {
            Some(Entry::Message { .. } | Entry::Decided(_)) => self.resume().await,
            _ => Ok(()),
        }
    }

    pub(super) async fn resume_on_request(&mut self, other: Option<SessionId>) -> Result<()> {
        if other.is_some() {
            self.open(other).await?;
        }
        self.take_over("/resume").await?;
        if self.journal.session(&self.id)?.status == Status::Completed {
            return Err(Error::Usage(
                "the last turn is complete; /sessions lists the other sessions".to_owned(),
            ));
        }
        self.resume().await
    }

    pub(super) async fn resume(&mut self) -> Result<()> {
        self.job_watch = None;
        let (info, config) =
            (self.journal.session(&self.id)?, launch::settings(&self.context, &self.workspace)?);
        let launch =
            resume::prepare_resume(&self.context, &self.journal, info, config, Limits::default()).await?;
        match actors::begin_resume(&self.journal, &self.id)? {
            Some(pause) => Err(Error::Failed(pause.reason().unwrap_or_default().to_owned())),
            None => self.start(launch),
        }
    }

    pub(super) async fn compact(&mut self, mut focus: String) -> Result<()> {
        if let Work::Run(_) = self.work {
            self.compaction_due = Some(focus);
            self.tell(UiUpdate::Note(
                Tone::Quiet,
                "the conversation is compacted when this turn ends".to_owned(),
            ));
            return Ok(());
        }
        self.take_over("/compact").await?;
        let (info, config) =
            (self.journal.session(&self.id)?, launch::settings(&self.context, &self.workspace)?);
        config.secrets.hide_in(&mut focus);
        let backend = launch::choose_sandbox(&self.context, &config, &self.workspace).await?;
        let launch = RunSpec { env: self.context.env.clone(), config, backend, info, is_resume: false };
        self.work =
            Work::Compaction(AbortOnDropHandle::new(tokio::spawn(self.stage.clone().compact(launch, focus))));
        self.tell(UiUpdate::Busy(Some("compacting the conversation")));
        Ok(())
    }

    /// `None` opens a new session in the same workspace.
    pub(super) async fn open(&mut self, session: Option<SessionId>) -> Result<()> {
        if session.as_ref() == Some(&self.id) {
            return Ok(());
        }
        self.require_rest(if session.is_some() { "opening another session" } else { "/new" })?;
        let workspace =
            session.as_ref().map(|id| self.journal.session(id)).transpose()?.map(|session| session.workspace);
        self.end_jobs().await;
        self.stage.release().await;
        (self.id, self.job_watch) = (session.unwrap_or_else(SessionId::random), None);
        self.workspace = workspace.unwrap_or_else(|| self.workspace.clone());
        let claimed = self.claim();
        self.follow().await?;
        claimed.and(self.settle_in(false).await)
    }

    pub(super) async fn fork(&mut self, name: &str) -> Result<()> {
        self.take_over("/fork").await?;
        let (original, copy) = (
            self.id.clone(),
            if name.is_empty() { SessionId::random() } else { name.parse().map_err(Error::Usage)? },
        );
        self.end_jobs().await;
        self.journal.fork(&original, &copy)?;
        self.open(Some(copy)).await?;
        self.tell(UiUpdate::Note(
            Tone::Quiet,
            format!("this is {}, a copy of {original}; both work in the same folder", self.id),
        ));
        Ok(())
    }

    /// For a command that needs a session with a history, at rest and in our hands.
    pub(super) async fn take_over(&mut self, command: &str) -> Result<()> {
        self.require_rest(command)?;
        if self.journal.find_session(&self.id)?.is_none() {
            return Err(Error::Usage(format!(
                "{command} needs a turn to work on, and this session has none yet"
            )));
        }
        if !self.claim_and_follow().await? {
            return Err(Error::Usage(format!(
                "{command} is not possible while another process holds the session"
            )));
        }
        Ok(())
    }

    fn require_rest(&self, what: &str) -> Result<()> {
        match self.work {
            Work::None => Ok(()),
            _ => Err(Error::Usage(format!("{what} has to wait until this work ends; Esc Esc interrupts it"))),
        }
    }
}
