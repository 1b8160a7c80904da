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
use crate::actors::{self, Launch, Office, Stage, Stops};
use crate::agent::Question;
use crate::cli::remote::{self, Follower};
use crate::cli::{Context, Error, Result, board, permissions, setup, stop, trust, unattended, undo, usage};
use crate::control::bell;
use crate::journal::{self, Feed, Journal};
use crate::messages::{AgentId, Command, Entry, Seq, SessionId, Status, StopCause};
use crate::sandbox::Keepers;
use crate::ui::Tone;
use crate::ui::tui::{Draft, Facts, News, Topic, Wish};

/// Batches of events that wait for the TUI. Beyond them it falls behind, and catches up from the journal.
const EVENTS_QUEUED: usize = 512;

pub struct Host {
    pub(super) context: Context,
    pub(super) journal: Journal,
    pub(super) stage: Arc<Stage>,
    pub(super) id: SessionId,
    pub(super) workspace: PathBuf,
    pub(super) work: Work,
    /// A turn whose prompt is stored, and that waits for a compaction.
    pub(super) turn_due: Option<Launch>,
    /// The focus of a compaction that waits for a turn.
    pub(super) compaction_due: Option<String>,
    /// After a complete turn, a reminder or the end of one of its jobs starts the next.
    pub(super) job_watch: Option<AbortOnDropHandle<()>>,
    pub(super) facts: Facts,
    pub(super) is_detached: bool,
    pub(super) unsent: String,
    office: Arc<Office>,
    news: UnboundedSender<News>,
    clipboard: Clipboard,
    follower: Option<AbortOnDropHandle<()>>,
    /// Of the tree and of a search, only the latest is wanted.
    pub(super) probe: Option<AbortOnDropHandle<()>>,
    search: Option<AbortOnDropHandle<()>>,
    editor: Option<AbortOnDropHandle<()>>,
}

impl Host {
    pub(super) fn new(
        context: &Context,
        journal: Journal,
        stage: Arc<Stage>,
        news: UnboundedSender<News>,
        start: &Start,
    ) -> Self {
        // The settings are read for each turn, and what is odd in them is said once.
        let (said, notes) = (Mutex::new(HashSet::new()), news.clone());
        let context = context.speaking_through(move |tone, text| {
            if said.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_owned()) {
                let _ = notes.send(News::Note(tone, text.to_owned()));
            }
        });
        let notes = news.clone();
        let say = move |tone, text: &str| drop(notes.send(News::Note(tone, text.to_owned())));
        Self {
            office: unattended::office(&context.without_model(), &journal, Some(bell::Host::Tui), say),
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
            facts: Facts::default(),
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
        mut wishes: UnboundedReceiver<Wish>,
        mut stops: Stops,
    ) -> Result<StopCause> {
        let mut start = Some(start);
        loop {
            let is_idle = matches!(self.work, Work::None);
            let done = tokio::select! {
                Some(wish) = wishes.recv() => match (wish, start.take()) {
                    (Wish::Quit(cause), _) => return Ok(cause),
                    (Wish::Detach, None) => match self.detach().await {
                        Ok(()) => return Ok(StopCause::Shutdown),
                        failed => failed,
                    },
                    // The first wish shows that the first frame is under way.
                    (_, Some(start)) => self.begin(start).await,
                    (wish, None) => self.fulfil(wish).await,
                },
                end = self.work.end() => self.conclude(end).await,
                () = self.stage.knocked(), if is_idle => self.answer_knock().await,
                Some(_) = async { Some(self.job_watch.as_mut()?.await) }, if is_idle => self.resume().await,
                Some(_) = async { Some(self.follower.as_mut()?.await) } => {
                    self.follower = None;
                    if !self.stage.holds(&self.id) {
                        let text = "no process runs this session now; a message goes on with it here";
                        self.tell(News::Note(Tone::Quiet, text.to_owned()));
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
                self.tell(News::Note(Tone::Bad, error.to_string()));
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
                self.tell(News::Unsent(draft));
                Ok(())
            }
            Some(draft) => self.send(AgentId::orchestrator(), draft).await,
            None => Ok(()),
        }
    }

    async fn fulfil(&mut self, wish: Wish) -> Result<()> {
        if matches!(self.work, Work::Run(_)) && !self.stage.is_running() {
            let end = self.work.end().await;
            if let Err(error) = self.conclude(end).await {
                self.tell(News::Note(Tone::Bad, error.to_string()));
            }
        }
        let (context, journal, id, workspace) =
            (self.context.clone(), self.journal.clone(), self.id.clone(), self.workspace.clone());
        match wish {
            Wish::Rebuild => self.follow().await?,
            Wish::Send(agent, draft) => self.send(agent, draft).await?,
            Wish::Decide(agent, mut decision) => {
                context.secrets(&workspace).hide_in(&mut decision.note);
                self.deliver(agent, Entry::Decided(decision)).await?;
            }
            Wish::Dismiss(call) => self.deliver(AgentId::orchestrator(), Question::dismissed(call)).await?,
            Wish::Cancel(agent) => self.deliver(agent, stop::cancellation()).await?,
            Wish::Stop => self.stop().await?,
            Wish::Restart(actor) => {
                drop(remote::ask_running(&journal, &id, &Command::Restart { actor, panic: false }).await?)
            }
            Wish::Resume(other) => self.resume_on_request(other).await?,
            Wish::Open(session) => self.open(session).await?,
            Wish::Fork(name) => self.fork(&name).await?,
            Wish::Compact(focus) => self.compact(focus).await?,
            Wish::Board(words) => {
                self.tell(News::Report(
                    "Board".to_owned(),
                    board::obey(&context, &journal, &workspace, &words)?,
                ));
                self.tell(News::Tasks(board::tasks(&journal, &workspace)));
            }
            Wish::Permissions(words) => {
                self.tell(News::Report(
                    "Permissions".to_owned(),
                    permissions::in_tui(&context, &workspace, &words)?,
                ));
            }
            Wish::Tasks => self.tell(News::Tasks(board::tasks(&journal, &workspace))),
            Wish::Usage => self.tell(News::Report("Usage".to_owned(), usage::report(&journal, &id)?)),
            Wish::Servers => self.report_servers(),
            Wish::Skills => self.look_up(move || library::skills(&context, &workspace)),
            Wish::SkillNames => self.look_up(move || library::skill_names(&context, &workspace)),
            Wish::Rules => drop(self.errand(library::rules(context, workspace)).detach()),
            Wish::Notes(words) => self.look_up(move || library::notes(&context, &workspace, &words)),
            Wish::Undo { all, is_confirmed } => {
                self.take_over("/undo").await?;
                self.tell(
                    off_thread(move || undo::in_tui(&context, &journal, &id, all, is_confirmed)).await?,
                );
                self.stage.announce();
            }
            Wish::Trust(trusted) => {
                trust::store(&context, &trusted)?;
                self.tell(News::Note(
                    Tone::Good,
                    "trusted; `hakase trust --revoke` takes it back".to_owned(),
                ));
                self.settle_in(false).await?;
            }
            Wish::UseModel(name) => self.use_model(name).await?,
            Wish::UseTheme(name) => setup::save_theme(&context, &name)?,
            Wish::Models => {
                let config = context
                    .config(&workspace)
                    .inspect_err(|_| self.tell(News::Choices(Topic::Models, Vec::new())))?;
                self.errand(lists::models(context, config, workspace)).detach();
            }
            Wish::Sessions => self.look_up(move || lists::sessions(&context, &id, &workspace)),
            Wish::Search(query) => {
                self.search = Some(self.errand(lists::search(context, id, workspace, query)))
            }
            Wish::Files => self.look_up(move || files::list(&context, &workspace)),
            Wish::Attach(path) => {
                let news = self.news.clone();
                spawn_blocking(move || {
                    files::try_attachment(&context, &workspace, path)
                        .map(|refusal| news.send(refusal).is_ok())
                });
            }
            Wish::PasteClipboard => self.look_up(self.clipboard.paste()),
            Wish::Copy(text) => drop(tokio::spawn(self.clipboard.copy(&context.env, self.keepers(), text))),
            Wish::Edit(text) => self.editor = Some(self.edit(text)),
            Wish::Tree => self.look_at_tree(),
            Wish::Jobs => self.look_up(move || library::jobs(&journal)),
            Wish::Keep(text) => self.unsent = text,
            Wish::Quit(_) | Wish::Detach => {}
        }
        Ok(())
    }

    pub(super) fn tell(&self, news: News) {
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
        self.tell(News::Opened(history, Some(line)));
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
        let (context, keepers, news) = (self.context.clone(), self.keepers(), self.news.clone());
        self.errand(async move {
            let edited = files::edit(&context, &keepers, &text).await;
            let complain = |error: &Error| drop(news.send(News::Note(Tone::Bad, error.to_string())));
            Ok(News::Edited(edited.inspect_err(complain).ok()))
        })
    }

    pub(super) fn keepers(&self) -> Keepers {
        Keepers::new(&self.context.env, &self.context.secrets(&self.workspace))
    }

    pub(super) fn look_up(&self, work: impl FnOnce() -> Result<News> + Send + 'static) {
        self.errand(off_thread(work)).detach();
    }

    /// Runs beside the wishes that follow.
    pub(super) fn errand(
        &self,
        work: impl Future<Output = Result<News>> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let news = self.news.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = news.send(work.await.unwrap_or_else(|error| News::Note(Tone::Bad, error.to_string())));
        }))
    }
}

/// For work that would hold the actors up.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}
