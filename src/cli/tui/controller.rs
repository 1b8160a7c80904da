//! Connects the TUI to its session: the loop that takes the TUI's requests, and the stream of events back to it.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::task::AbortOnDropHandle;

use super::clipboard::Clipboard;
use super::{CRASHED, Start};
use crate::cli::{Context, Error, Result};
use crate::messages::SessionId;
use crate::messages::text::count;
use crate::messages::{AgentId, Status, StopCause};
use crate::service::{
    self, Due, InteractiveSession, Notice, Planning, Presence, RewindPreview, Service, StopSource,
    UndoPreview,
};
use crate::ui::Tone;
use crate::ui::tui::{Draft, StatusInfo, UiRequest, UiUpdate};

/// This many batches of events wait for the TUI. Beyond them it falls behind, and catches up from the journal.
const EVENTS_QUEUED: usize = 512;

pub struct TuiController {
    pub(super) session: InteractiveSession,
    pub(super) updates: UnboundedSender<UiUpdate>,
    /// What the status line shows.
    pub(super) status: StatusInfo,
    /// The command that the user has typed, which ends if this is dropped.
    pub(super) user_command: Option<AbortOnDropHandle<()>>,
    pub(super) clipboard: Clipboard,
    /// The undo that the user is being asked about.
    pub(super) undo_preview: Option<UndoPreview>,
    pub(super) rewind_preview: Option<RewindPreview>,
    /// Only the latest look at the tree and the latest search are wanted, so a new one cancels the one before.
    pub(super) tree_query: Option<AbortOnDropHandle<()>>,
    pub(super) search: Option<AbortOnDropHandle<()>>,
    pub(super) editor: Option<AbortOnDropHandle<()>>,
    /// Passes the session's events to the TUI, until no process holds the session.
    follower: Option<AbortOnDropHandle<service::Result<()>>>,
    is_detached: bool,
    is_shown_as_compacting: bool,
}

/// Returns a service whose notices the TUI shows. The settings are read for each turn, so a repeat is left out.
pub fn with_notices_once(service: &Service, updates: UnboundedSender<UiUpdate>) -> Service {
    let shown = Mutex::new(HashSet::new());
    service.with_notices(move |notice| {
        if shown.lock().insert(notice.text().to_owned()) {
            let _ = updates.send(as_update(notice));
        }
    })
}

fn as_update(notice: Notice) -> UiUpdate {
    match notice {
        Notice::Note(text) => UiUpdate::Note(Tone::Quiet, text.to_owned()),
        Notice::Warning(text) => UiUpdate::Note(Tone::Warning, text.to_owned()),
    }
}

impl TuiController {
    pub(super) fn new(session: InteractiveSession, updates: UnboundedSender<UiUpdate>) -> Self {
        Self {
            session,
            updates,
            status: StatusInfo::default(),
            user_command: None,
            clipboard: Clipboard::default(),
            undo_preview: None,
            rewind_preview: None,
            tree_query: None,
            search: None,
            editor: None,
            follower: None,
            is_detached: false,
            is_shown_as_compacting: false,
        }
    }

    /// Handles requests until the user leaves or a signal comes, and returns the cause.
    pub(super) async fn serve(
        &mut self,
        start: Start,
        mut requests: UnboundedReceiver<UiRequest>,
        mut stops: StopSource,
    ) -> Result<StopCause> {
        let mut start = Some(start);
        loop {
            let handled = tokio::select! {
                Some(request) = requests.recv() => match (request, start.take()) {
                    (UiRequest::Quit(cause), _) => return Ok(cause),
                    (UiRequest::Detach, None) => match self.detach().await {
                        Ok(()) => return Ok(StopCause::Shutdown),
                        failed => failed,
                    },
                    // The first request shows that the first frame is under way.
                    (_, Some(start)) => self.begin(start).await,
                    (request, None) => self.handle(request).await,
                },
                due = self.session.next_due() => match due {
                    Due::UiLost => return Err(Error::Failed(CRASHED.to_owned())),
                    due @ Due::WorkEnded(_) => self.session.act_on(due).await.map_err(Error::from).and_then(|()| self.offer_plan()),
                    due => self.session.act_on(due).await.map_err(Error::from),
                },
                Some(end) = async { Some(self.follower.as_mut()?.await) } => self.follower_ended(end.unwrap_or(Ok(()))).await,
                cause = stops.next() => match cause {
                    // The user's editor has the terminal, and the Ctrl-C is its own.
                    StopCause::User if self.editor.as_ref().is_some_and(|editor| !editor.is_finished()) => Ok(()),
                    cause => return Ok(cause),
                },
            };
            self.show_error(handled);
            self.show_run_info();
            if self.is_shown_as_compacting != self.session.is_compacting() {
                self.is_shown_as_compacting = self.session.is_compacting();
                self.tell(UiUpdate::Busy(
                    self.is_shown_as_compacting.then_some("compacting the conversation"),
                ));
            }
        }
    }

    /// Closes the session. Returns whether a run was cut off, and a sentence on how to come back.
    pub(super) async fn close(&mut self, cause: StopCause) -> (bool, Option<String>) {
        self.follower = None;
        self.user_command = None;
        let was_cut_off = self.session.close(cause).await;
        let id = self.session.id();
        let stored = self.session.service().find_session(id).ok().flatten();
        let farewell = stored.map(|session| match session.status {
            _ if self.is_detached => {
                format!("the daemon has session {id}; `hakase attach {id}` comes back to it")
            }
            Status::Running => format!("session {id} runs on; `hakase attach {id}` comes back to it"),
            status => format!("session {id} is {status}; `hakase --session {id}` opens it again"),
        });
        let jobs = self.jobs_left_in(id).await.map(|reminder| format!("\n{reminder}"));
        (was_cut_off, farewell.map(|farewell| farewell + &jobs.unwrap_or_default()))
    }

    /// Returns a reminder of the jobs that go on in a session which the user leaves, if there are any.
    pub(super) async fn jobs_left_in(&self, id: &SessionId) -> Option<String> {
        let jobs = self.session.service().running_jobs(Some(id.clone())).await.ok()?.len();
        (jobs > 0)
            .then(|| format!("{} left running. End with `hakase stop {id}`", count(jobs, "background job")))
    }

    async fn begin(&mut self, start: Start) -> Result<()> {
        if let Some(name) = start.agent {
            let chosen = self.session.use_agent(name);
            self.show_error(chosen.map_err(Error::from));
        }
        if start.is_plan {
            self.session.planning = Planning::Propose;
        }
        if !start.is_guest {
            let updates = self.updates.clone();
            let service =
                self.session.service().with_notices(move |notice| _ = updates.send(as_update(notice)));
            self.session.start_scheduler(&service).await?;
            self.session.claim()?;
        }
        self.follow().await?;
        self.after_opening(start.offers_resume).await?;
        let Some(text) = start.prompt else { return Ok(()) };
        let draft = Draft { text, ..Draft::default() };
        if self.context().trust_offer(self.session.workspace()).is_some() {
            // It waits in the input until the user has decided.
            self.tell(UiUpdate::Unsent(draft));
            return Ok(());
        }
        self.send(AgentId::orchestrator(), draft).await
    }

    async fn detach(&mut self) -> Result<()> {
        self.tell(UiUpdate::Busy(Some("handing over to the daemon")));
        self.session.detach().await.inspect_err(|_| self.tell(UiUpdate::Busy(None)))?;
        self.is_detached = true;
        Ok(())
    }

    /// Holds the session unless another process does, and makes sure that its events come.
    pub(super) async fn claim_and_follow(&mut self) -> Result<()> {
        let was_held = self.session.is_held();
        if self.session.claim()? != was_held || self.follower.is_none() {
            self.follow().await?;
        }
        Ok(())
    }

    /// Sends the TUI the session's history, and from then on its events.
    pub(super) async fn follow(&mut self) -> Result<()> {
        let service = self.session.service().clone();
        let id = self.session.id().clone();
        let (history, upto) = service.whole_history(&id, self.session.workspace()).await?;
        let mut subscription = service.subscribe(&id, self.session.workspace(), upto, Presence::Responder)?;
        let (sender, events) = mpsc::channel(EVENTS_QUEUED);
        self.tell(UiUpdate::Opened(history, Some(events)));
        self.follower = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            // A send fails only once the TUI shows another session.
            while let Some(batch) = subscription.next().await? {
                let _ = sender.send(batch).await;
            }
            if let Ok(finished) = service.finished_event(&id) {
                let _ = sender.send(vec![finished]).await;
            }
            Ok(())
        })));
        self.refresh_status().await
    }

    async fn follower_ended(&mut self, end: service::Result<()>) -> Result<()> {
        self.follower = None;
        end?;
        if !self.session.is_held() {
            self.note("no process runs this session now; a message goes on with it here");
        }
        self.refresh_status().await
    }

    /// Returns the service for the code that the TUI shares with the commands. It has the model that `/model` chose.
    pub(super) fn context(&self) -> Context {
        Context(self.session.service().clone())
    }

    pub(super) fn tell(&self, update: UiUpdate) {
        // The receiver is gone only while the process quits.
        let _ = self.updates.send(update);
    }

    pub(super) fn note(&self, text: impl Into<String>) {
        self.tell(UiUpdate::Note(Tone::Quiet, text.into()));
    }

    pub(super) fn show_error(&self, result: Result<()>) {
        if let Err(error) = result {
            self.tell(UiUpdate::Note(Tone::Bad, error.to_string()));
        }
    }

    /// Runs a query beside the requests that follow, and shows its result. Dropping the handle cancels it.
    pub(super) fn spawn_query(
        &self,
        query: impl Future<Output = Result<UiUpdate>> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let updates = self.updates.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let update = query.await.unwrap_or_else(|error| UiUpdate::Note(Tone::Bad, error.to_string()));
            let _ = updates.send(update);
        }))
    }

    /// Runs a query that blocks on another thread, and shows its result.
    pub(super) fn look_up(&self, query: impl FnOnce() -> Result<UiUpdate> + Send + 'static) {
        self.spawn_query(async { service::off_thread(|| Ok(query())).await? }).detach();
    }
}
