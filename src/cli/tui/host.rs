//! Holds the session that the TUI shows, and hands each wish to whatever fulfils it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::clipboard::Clipboard;
use super::turns::Work;
use super::{CRASHED, Start, files, library, lists};
use crate::actors::{self, RunSpec, SchedulerState, SessionHost, StopSource};
use crate::agent::Question;
use crate::cli::remote::{self, Follower};
use crate::cli::{Context, Error, Result, board, permissions, setup, stop, trust, unattended, undo, usage};
use crate::control::wakeup;
use crate::journal::{self, Feed, Journal};
use crate::messages::{AgentId, Command, Entry, Seq, SessionId, Status, StopCause};
use crate::sandbox::KeeperPool;
use crate::ui::Tone;
use crate::ui::tui::{Draft, PickerKind, StatusInfo, UiRequest, UiUpdate};

/// Batches of events that wait for the TUI. Beyond them it falls behind, and catches up from the journal.
const EVENTS_QUEUED: usize = 512;

pub struct TuiController {
    pub(super) context: Context,
    pub(super) journal: Journal,
    pub(super) stage: Arc<SessionHost>,
    pub(super) id: SessionId,
    pub(super) workspace: PathBuf,
    pub(super) work: Work,
    /// A turn whose prompt is stored, and that waits for a compaction.
    pub(super) turn_due: Option<RunSpec>,
    /// The focus of a compaction that waits for a turn.
    pub(super) compaction_due: Option<String>,
    /// After a complete turn, a reminder or the end of one of its jobs starts the next.
    pub(super) job_watch: Option<AbortOnDropHandle<()>>,
    pub(super) facts: StatusInfo,
    pub(super) is_detached: bool,
    pub(super) unsent: String,
    office: Arc<SchedulerState>,
    news: UnboundedSender<UiUpdate>,
    clipboard: Clipboard,
    follower: Option<AbortOnDropHandle<()>>,
    /// Of the tree and of a search, only the latest is wanted.
    pub(super) probe: Option<AbortOnDropHandle<()>>,
    search: Option<AbortOnDropHandle<()>>,
    editor: Option<AbortOnDropHandle<()>>,
}

impl TuiController {
    pub(super) fn new(
        context: &Context,
        journal: Journal,
        stage: Arc<SessionHost>,
        news: UnboundedSender<UiUpdate>,
        start: &Start,
    ) -> Self {
        // The settings are read for each turn, and what is odd in them is said once.
        let (said, notes) = (Mutex::new(HashSet::new()), news.clone());
        let context = context.with_notices(move |tone, text| {
            if said.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_owned()) {
                let _ = notes.send(UiUpdate::Note(tone, text.to_owned()));
            }
        });
        let notes = news.clone();
        let say = move |tone, text: &str| drop(notes.send(UiUpdate::Note(tone, text.to_owned())));
        Self {
            office: unattended::office(
                &context.without_model(),
                &journal,
                Some(wakeup::SchedulerHost::Tui),
                say,
            ),
            is_detached: false,
            unsent: String::new(),
            context,
            journal,
            stage,
            id: start.id.clone(),
            workspace: start.workspace.clone(),
            work: Work::None,
            turn_due: None,
            compaction_due: None,
            job_watch: None,
            facts: StatusInfo::default(),
            news,
            clipboard: Clipboard::default(),
            follower: None,
            probe: None,
            search: None,
            editor: None,
        }
    }

    /// Until the user leaves, or a signal comes.
    pub(super) async fn serve(
        &mut self,
        start: Start,
        mut wishes: UnboundedReceiver<UiRequest>,
        mut stops: StopSource,
    ) -> Result<StopCause> {
        let mut start = Some(start);
        loop {
            let is_idle = matches!(self.work, Work::None);
            let done = tokio::select! {
                Some(wish) = wishes.recv() => match (wish, start.take()) {
                    (UiRequest::Quit(cause), _) => return Ok(cause),
                    (UiRequest::Detach, None) => match self.detach().await {
                        Ok(()) => return Ok(StopCause::Shutdown),
                        failed => failed,
                    },
                    // The first wish shows that the first frame is under way.
                    (_, Some(start)) => self.begin(start).await,
                    (wish, None) => self.handle_request(wish).await,
                },
                end = self.work.end() => self.conclude(end).await,
                () = self.stage.knocked(), if is_idle => self.answer_knock().await,
                Some(_) = async { Some(self.job_watch.as_mut()?.await) }, if is_idle => self.resume().await,
                Some(_) = async { Some(self.follower.as_mut()?.await) } => {
                    self.follower = None;
                    if !self.stage.holds(&self.id) {
                        let text = "no process runs this session now; a message goes on with it here";
                        self.tell(UiUpdate::Note(Tone::Quiet, text.to_owned()));
                    }
                    self.survey().await
                }
                () = self.stage.ui_lost() => return Err(Error::Failed(CRASHED.to_owned())),
                cause = stops.next() => match cause {
                    // The user's editor has the terminal, and the Ctrl-C is its own.
                    StopCause::User if self.editor.as_ref().is_some_and(|editor| !editor.is_finished()) => Ok(()),
                    cause => return Ok(cause),
                },
            };
            if let Err(error) = done {
                self.tell(UiUpdate::Note(Tone::Bad, error.to_string()));
            }
        }
    }

    /// Returns whether a run was cut off, and how to come back.
    pub(super) async fn close(&mut self, cause: Option<StopCause>) -> (bool, Option<String>) {
        let was_cut_off = self.stage.is_running();
        self.follower = None;
        self.stage.interrupt(cause.unwrap_or(StopCause::Shutdown));
        if let Work::Run(_) = self.work {
            // The session is stored, whatever this says.
            let _ = self.work.end().await;
        }
        self.work = Work::None;
        // A run that a shutdown cut off keeps its jobs, as a headless one does.
        if !was_cut_off {
            self.end_jobs().await;
        }
        self.office.close().await;
        self.stage.close().await;
        let (id, status) =
            (&self.id, self.journal.find_session(&self.id).ok().flatten().map(|session| session.status));
        let farewell = status.map(|status| match status {
            _ if self.is_detached => {
                format!("the daemon has session {id}; `hakase attach {id}` comes back to it")
            }
            Status::Running => format!("session {id} runs on; `hakase attach {id}` comes back to it"),
            status => format!("session {id} is {status}; `hakase --session {id}` opens it again"),
        });
        (was_cut_off, farewell)
    }

    async fn begin(&mut self, start: Start) -> Result<()> {
        if !start.is_guest {
            self.office.open_on(&self.stage);
            self.claim()?;
        }
        self.follow().await?;
        self.settle_in(start.offers_resume).await?;
        match start.prompt.map(|text| Draft { text, chips: Vec::new() }) {
            // It waits in the input until the user has decided.
            Some(draft) if trust::offer(&self.context, &self.workspace).is_some() => {
                self.tell(UiUpdate::Unsent(draft));
                Ok(())
            }
            Some(draft) => self.send(AgentId::orchestrator(), draft).await,
            None => Ok(()),
        }
    }

    async fn handle_request(&mut self, wish: UiRequest) -> Result<()> {
        if matches!(self.work, Work::Run(_)) && !self.stage.is_running() {
            let end = self.work.end().await;
            if let Err(error) = self.conclude(end).await {
                self.tell(UiUpdate::Note(Tone::Bad, error.to_string()));
            }
        }
        let (context, journal, id, workspace) =
            (self.context.clone(), self.journal.clone(), self.id.clone(), self.workspace.clone());
        match wish {
            UiRequest::Rebuild => self.follow().await?,
            UiRequest::Send(agent, draft) => self.send(agent, draft).await?,
            UiRequest::Decide(agent, mut decision) => {
                context.secrets(&workspace).hide_in(&mut decision.note);
                self.deliver(agent, Entry::Decided(decision)).await?;
            }
            UiRequest::Dismiss(call) => {
                self.deliver(AgentId::orchestrator(), Question::dismissed(call)).await?
            }
            UiRequest::Cancel(agent) => self.deliver(agent, stop::cancellation()).await?,
            UiRequest::Stop => self.stop().await?,
            UiRequest::Restart(actor) => {
                drop(remote::ask_running(&journal, &id, &Command::Restart { actor, panic: false }).await?)
            }
            UiRequest::Resume(other) => self.resume_on_request(other).await?,
            UiRequest::Open(session) => self.open(session).await?,
            UiRequest::Fork(name) => self.fork(&name).await?,
            UiRequest::Compact(focus) => self.compact(focus).await?,
            UiRequest::Board(words) => {
                self.tell(UiUpdate::Report(
                    "Board".to_owned(),
                    board::obey(&context, &journal, &workspace, &words)?,
                ));
                self.tell(UiUpdate::Tasks(board::tasks(&journal, &workspace)));
            }
            UiRequest::Permissions(words) => {
                self.tell(UiUpdate::Report(
                    "Permissions".to_owned(),
                    permissions::in_tui(&context, &workspace, &words)?,
                ));
            }
            UiRequest::Tasks => self.tell(UiUpdate::Tasks(board::tasks(&journal, &workspace))),
            UiRequest::Usage => {
                self.tell(UiUpdate::Report("Usage".to_owned(), usage::report(&journal, &id)?))
            }
            UiRequest::Servers => self.report_servers(),
            UiRequest::Skills => self.look_up(move || library::skills(&context, &workspace)),
            UiRequest::SkillNames => self.look_up(move || library::skill_names(&context, &workspace)),
            UiRequest::Rules => drop(self.pending_task(library::rules(context, workspace)).detach()),
            UiRequest::Notes(words) => self.look_up(move || library::notes(&context, &workspace, &words)),
            UiRequest::Undo { all, is_confirmed } => {
                self.take_over("/undo").await?;
                self.tell(
                    off_thread(move || undo::in_tui(&context, &journal, &id, all, is_confirmed)).await?,
                );
                self.stage.announce();
            }
            UiRequest::Trust(trusted) => {
                trust::store(&context, &trusted)?;
                self.tell(UiUpdate::Note(
                    Tone::Good,
                    "trusted; `hakase trust --revoke` takes it back".to_owned(),
                ));
                self.settle_in(false).await?;
            }
            UiRequest::UseModel(name) => self.use_model(name).await?,
            UiRequest::UseTheme(name) => setup::save_theme(&context, &name)?,
            UiRequest::Models => {
                let config = context
                    .config(&workspace)
                    .inspect_err(|_| self.tell(UiUpdate::Choices(PickerKind::Models, Vec::new())))?;
                self.pending_task(lists::models(context, config, workspace)).detach();
            }
            UiRequest::Sessions => self.look_up(move || lists::sessions(&context, &id, &workspace)),
            UiRequest::Search(query) => {
                self.search = Some(self.pending_task(lists::search(context, id, workspace, query)))
            }
            UiRequest::Files => self.look_up(move || files::list(&context, &workspace)),
            UiRequest::Attach(path) => {
                let news = self.news.clone();
                spawn_blocking(move || {
                    files::try_attachment(&context, &workspace, path)
                        .map(|refusal| news.send(refusal).is_ok())
                });
            }
            UiRequest::PasteClipboard => self.look_up(self.clipboard.paste()),
            UiRequest::Copy(text) => {
                drop(tokio::spawn(self.clipboard.copy(&context.env, self.keeper_pool(), text)))
            }
            UiRequest::Edit(text) => self.editor = Some(self.edit(text)),
            UiRequest::Tree => self.look_at_tree(),
            UiRequest::Jobs => self.look_up(move || library::jobs(&journal)),
            UiRequest::Keep(text) => self.unsent = text,
            UiRequest::Quit(_) | UiRequest::Detach => {}
        }
        Ok(())
    }

    pub(super) fn tell(&self, news: UiUpdate) {
        let _ = self.news.send(news);
    }

    /// Holds the session, unless another process does. Returns whether we hold it now.
    pub(super) fn claim(&self) -> Result<bool> {
        if !self.stage.holds(&self.id) && !self.journal.is_owned(&self.id) {
            match self.journal.own(&self.id) {
                Ok(ownership) => self.stage.hold(ownership, self.workspace.clone()),
                Err(journal::Error::Owned(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.stage.holds(&self.id))
    }

    /// Like [`claim`](Self::claim), and makes sure that the session's events come.
    pub(super) async fn claim_and_follow(&mut self) -> Result<bool> {
        let (was_held, is_held) = (self.stage.holds(&self.id), self.claim()?);
        if was_held != is_held || self.follower.is_none() {
            self.follow().await?;
        }
        Ok(is_held)
    }

    /// Sends the TUI the session's history, and from then on its events.
    pub(super) async fn follow(&mut self) -> Result<()> {
        let (journal, id) = (self.journal.clone(), self.id.clone());
        let mut feed = Feed::of(&journal, &id, &self.workspace, Seq::START);
        let (history, upto) = off_thread(move || {
            let batches: journal::Result<Vec<_>> =
                std::iter::from_fn(|| feed.advance(Seq::END).transpose()).collect();
            Ok((batches?.into_iter().flatten().collect(), feed.upto()))
        })
        .await?;
        let (mut follower, (events, line)) =
            (Follower::new(&journal, &id, &self.workspace, upto), mpsc::channel(EVENTS_QUEUED));
        self.tell(UiUpdate::Opened(history, Some(line)));
        self.follower = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok(Some(batch)) = follower.next().await {
                let _ = events.send(batch).await;
            }
            if let Ok(outcome) = journal.outcome(&id) {
                let _ = events.send(vec![journal.finished_event(&id, &outcome)]).await;
            }
        })));
        self.survey().await
    }

    pub(super) async fn deliver(&mut self, agent: AgentId, entry: Entry) -> Result<()> {
        remote::deliver(&self.journal, &self.id, agent, entry).await.map(drop)
    }

    pub(super) async fn end_jobs(&self) {
        if self.stage.holds(&self.id) {
            actors::end_jobs(&self.stage, &self.id).await;
        }
    }

    /// Whatever happens, the TUI must hear that it has the terminal back.
    fn edit(&self, text: String) -> AbortOnDropHandle<()> {
        let (context, keeper_pool, news) = (self.context.clone(), self.keeper_pool(), self.news.clone());
        self.pending_task(async move {
            let edited = files::edit(&context, &keeper_pool, &text).await;
            let complain = |error: &Error| drop(news.send(UiUpdate::Note(Tone::Bad, error.to_string())));
            Ok(UiUpdate::Edited(edited.inspect_err(complain).ok()))
        })
    }

    pub(super) fn keeper_pool(&self) -> KeeperPool {
        KeeperPool::new(&self.context.env, &self.context.secrets(&self.workspace))
    }

    pub(super) fn look_up(&self, work: impl FnOnce() -> Result<UiUpdate> + Send + 'static) {
        self.pending_task(off_thread(work)).detach();
    }

    /// Runs beside the wishes that follow.
    pub(super) fn pending_task(
        &self,
        work: impl Future<Output = Result<UiUpdate>> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let news = self.news.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _ =
                news.send(work.await.unwrap_or_else(|error| UiUpdate::Note(Tone::Bad, error.to_string())));
        }))
    }
}

/// For work that would hold the actors up.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}
