//! The task of one open session. It takes the editor's requests in their order, and shows the session's events.

use std::collections::HashSet;
use std::path::PathBuf;

use agent_client_protocol::Error;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{self as acp, SessionUpdate};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, UnboundedReceiver};
use tokio::task::JoinSet;

use super::editor::{Editor, Result, invalid, respond};
use super::options::{self, Options};
use super::prompts::OpenPrompts;
use super::requests::{OpenRequests, Reply};
use super::updates::Updates;
use crate::messages::text::clip;
use crate::messages::{CallId, Event, EventKind, Seq, SessionId, StopCause, Usage};
use crate::service::{
    self, Due, InteractiveSession, ModelChoice, Notice, Planning, Presence, Service, off_thread,
};
use crate::ui::Tone;

/// This many batches of events wait for the session's task. Beyond them it falls behind, and catches up from the journal.
const EVENTS_QUEUED: usize = 64;

pub enum SessionRequest {
    Open(Opening, Responder),
    Prompt(Vec<acp::ContentBlock>, Responder),
    Cancel,
    SetMode(String, Responder),
    SetOption(acp::SetSessionConfigOptionRequest, Responder),
    /// Stops the work and lets go of the session.
    Close(Responder),
    /// Works like `Close`, with nobody to answer.
    Stop,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    New,
    /// The editor is shown the session's history.
    Load,
    /// The editor has the history already.
    Resume,
}

pub struct EditorSession {
    pub(super) session: InteractiveSession,
    pub(super) editor: Editor,
    pub(super) updates: Updates,
    pub(super) options: Options,
    pub(super) prompts: OpenPrompts,
    pub(super) requests: OpenRequests,
    /// The last entry whose events have been shown.
    shown: Seq,
    /// The session's events, each batch with its last entry. There are none while no process holds the session.
    events: Option<Receiver<(Vec<Event>, Seq)>>,
    /// The task that follows the session, and those that look up its commands and models.
    tasks: JoinSet<Option<Vec<ModelChoice>>>,
}

/// Serves a session until it is closed, or until the sender of its requests is dropped.
pub async fn run(
    service: Service,
    editor: Editor,
    id: SessionId,
    workspace: PathBuf,
    mut requests: UnboundedReceiver<SessionRequest>,
) {
    let (service, warnings) = collecting_warnings(&service);
    let mut open = match EditorSession::start(service, editor, id, workspace).await {
        Ok(open) => open,
        Err(error) => {
            requests.close();
            while let Some(request) = requests.recv().await {
                request.refuse(error.clone());
            }
            return;
        }
    };
    let last_request = open.serve(&mut requests, warnings).await;
    let cause = if last_request.is_some() { StopCause::User } else { StopCause::Shutdown };
    open.tasks.abort_all();
    open.session.close(cause).await;
    open.prompts.finish(Ok(acp::StopReason::Cancelled));
    requests.close();
    if let Some(SessionRequest::Close(responder)) = last_request {
        respond(responder, Ok(acp::CloseSessionResponse::new()));
    }
    while let Some(request) = requests.recv().await {
        request.refuse(invalid("the session has been closed"));
    }
}

/// Returns a service whose warnings go to the receiver, each once. Its notes still go to the editor's log.
fn collecting_warnings(service: &Service) -> (Service, UnboundedReceiver<String>) {
    let (sender, warnings) = mpsc::unbounded_channel();
    let seen = Mutex::new(HashSet::new());
    let log = service.clone();
    let sink = move |notice: Notice| match notice {
        _ if !seen.lock().insert(notice.text().to_owned()) => {}
        Notice::Note(text) => log.note(text),
        Notice::Warning(text) => _ = sender.send(text.to_owned()),
    };
    (service.with_notices(sink), warnings)
}

impl SessionRequest {
    fn refuse(self, error: Error) {
        match self {
            Self::Open(_, responder)
            | Self::Prompt(_, responder)
            | Self::SetMode(_, responder)
            | Self::SetOption(_, responder)
            | Self::Close(responder) => respond(responder, Result::<()>::Err(error)),
            Self::Cancel | Self::Stop => {}
        }
    }
}

impl EditorSession {
    async fn start(service: Service, editor: Editor, id: SessionId, workspace: PathBuf) -> Result<Self> {
        let settings_of = service.clone();
        let folder = workspace.clone();
        let options =
            off_thread(move || Ok(Options::new(&settings_of, &settings_of.config(&folder)?))).await?;
        let is_planning = service.is_planning(&id)?;
        let mut session = service.open_interactive(None, id.clone(), workspace.clone()).await?;
        session.planning = if is_planning { Planning::Propose } else { Planning::None };
        Ok(Self {
            updates: Updates::new(editor.clone(), service, id, workspace),
            session,
            editor,
            options,
            prompts: OpenPrompts::default(),
            requests: OpenRequests::default(),
            shown: Seq::START,
            events: None,
            tasks: JoinSet::new(),
        })
    }

    /// Returns the request that closes the session, or `None` if the editor has gone.
    async fn serve(
        &mut self,
        requests: &mut UnboundedReceiver<SessionRequest>,
        mut warnings: UnboundedReceiver<String>,
    ) -> Option<SessionRequest> {
        loop {
            // The first request opens the session, and the editor must have its response before any update.
            let handled = tokio::select! {
                biased;
                request = requests.recv() => match request? {
                    last @ (SessionRequest::Close(_) | SessionRequest::Stop) => return Some(last),
                    request => self.handle(request).await,
                },
                Some(warning) = warnings.recv() => {
                    self.updates.notify(Tone::Warning, &warning);
                    Ok(())
                }
                () = self.prompts.until_withdrawn() => self.cancel().await,
                (id, reply) = self.requests.next_reply() => self.take_reply(&id, reply).await,
                Some(batch) = async { Some(self.events.as_mut()?.recv().await) } => self.take_events(batch).await,
                due = self.session.next_due() => self.act_on(due).await,
                Some(found) = self.tasks.join_next() => self.show_models(found.ok().flatten()),
            };
            if let Err(error) = handled {
                self.updates.notify(Tone::Bad, &error.message);
            }
        }
    }

    async fn handle(&mut self, request: SessionRequest) -> Result<()> {
        match request {
            SessionRequest::Open(opening, responder) => return self.open(opening, responder).await,
            SessionRequest::Prompt(blocks, responder) => self.prompt(blocks, responder).await,
            SessionRequest::Cancel => return self.cancel().await,
            SessionRequest::SetMode(mode, responder) => {
                respond(responder, self.set_mode(&mode).await.map(|()| acp::SetSessionModeResponse::new()));
            }
            SessionRequest::SetOption(request, responder) => {
                respond(responder, self.set_option(request).await)
            }
            SessionRequest::Close(_) | SessionRequest::Stop => {}
        }
        Ok(())
    }

    /// Answers a request that opens the session, and then goes on with any work that was cut off.
    async fn open(&mut self, opening: Opening, responder: Responder) -> Result<()> {
        let prepared = self.prepare(opening).await;
        let is_prepared = prepared.is_ok();
        let session = self.editor.session.clone();
        match opening {
            Opening::New => respond(
                responder,
                prepared.map(|(modes, options)| {
                    acp::NewSessionResponse::new(session).modes(modes).config_options(options)
                }),
            ),
            Opening::Load => respond(
                responder,
                prepared.map(|(modes, options)| {
                    acp::LoadSessionResponse::new().modes(modes).config_options(options)
                }),
            ),
            Opening::Resume => respond(
                responder,
                prepared.map(|(modes, options)| {
                    acp::ResumeSessionResponse::new().modes(modes).config_options(options)
                }),
            ),
        }
        if !is_prepared {
            return Ok(());
        }
        self.session.warm_up()?;
        self.look_up_choices();
        self.session.resume_if_unfinished().await?;
        self.show_requests(|_| true)
    }

    async fn prepare(
        &mut self,
        opening: Opening,
    ) -> Result<(acp::SessionModeState, Vec<acp::SessionConfigOption>)> {
        let service = self.service();
        let id = self.session.id().clone();
        let workspace = self.session.workspace().to_owned();
        self.session.claim()?;
        let (history, upto) = service.whole_history(&id, &workspace).await?;
        // An editor that loads an open session again has dropped what it was showing.
        self.tasks.abort_all();
        self.requests = OpenRequests::default();
        self.updates = Updates::new(self.editor.clone(), service, id, workspace);
        self.prompts.own_messages = 0;
        if opening == Opening::Load {
            history.iter().try_for_each(|event| self.updates.show(event))?;
            self.updates.show_plan()?;
        }
        self.updates.has_missed_start = self.session.is_busy() || self.session.is_held_elsewhere();
        self.shown = upto;
        self.follow()?;
        Ok((self.options.modes(&self.session)?, self.options.config_options(&self.session)?))
    }

    /// Sends the editor the commands and the models as they are found. A server may be slow to list its own.
    fn look_up_choices(&mut self) {
        let editor = self.editor.clone();
        let own_commands = options::commands(self.service(), self.session.workspace().to_owned());
        let commands_of_servers = options::commands_of_servers(self.session.servers());
        self.tasks.spawn(async move {
            let show = |commands| {
                editor.update(SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(
                    commands,
                )))
            };
            let own = own_commands.await;
            show(own.clone());
            let more = commands_of_servers.await;
            if !more.is_empty() {
                show([own, more].concat());
            }
            None
        });
        let service = self.service();
        let workspace = self.session.workspace().to_owned();
        self.tasks.spawn(async move {
            service.model_choices(&service.config(&workspace).ok()?, &workspace).await.ok()
        });
    }

    fn show_models(&mut self, found: Option<Vec<ModelChoice>>) -> Result<()> {
        let Some(models) = found.filter(|models| *models != self.options.models) else { return Ok(()) };
        self.options.models = models;
        self.show_options()
    }

    async fn set_mode(&mut self, mode: &str) -> Result<()> {
        self.session.finish_ended_run().await?;
        self.options.set_mode(&mut self.session, mode)?;
        self.show_mode()
    }

    async fn set_option(
        &mut self,
        request: acp::SetSessionConfigOptionRequest,
    ) -> Result<acp::SetSessionConfigOptionResponse> {
        match (&*request.config_id.0, request.value) {
            (options::MODE, acp::SessionConfigOptionValue::ValueId { value }) => {
                self.set_mode(&value.0).await?
            }
            (options::MODEL, acp::SessionConfigOptionValue::ValueId { value }) => {
                self.options.set_model(&mut self.session, value.to_string())?;
            }
            (name, _) => {
                return Err(invalid(format!("there is no option \"{}\" with such a value", clip(name, 80))));
            }
        }
        Ok(acp::SetSessionConfigOptionResponse::new(self.options.config_options(&self.session)?))
    }

    pub(super) fn show_mode(&self) -> Result<()> {
        let mode = self.options.modes(&self.session)?.current_mode_id;
        self.editor.update(SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(mode)));
        self.show_options()
    }

    fn show_options(&self) -> Result<()> {
        let options = self.options.config_options(&self.session)?;
        self.editor.update(SessionUpdate::ConfigOptionUpdate(acp::ConfigOptionUpdate::new(options)));
        Ok(())
    }

    /// Holds the session unless another process does, and makes sure that its events come.
    pub(super) fn claim_and_follow(&mut self) -> Result<()> {
        self.session.claim()?;
        if self.events.is_none() {
            self.follow()?;
        }
        Ok(())
    }

    fn follow(&mut self) -> Result<()> {
        let session = &self.session;
        let mut subscription = session.service().subscribe(
            session.id(),
            session.workspace(),
            self.shown,
            Presence::Responder,
        )?;
        let (sender, events) = mpsc::channel(EVENTS_QUEUED);
        self.events = Some(events);
        self.tasks.spawn(async move {
            loop {
                let batch = subscription.next().await.ok()??;
                sender.send((batch, subscription.upto())).await.ok()?;
            }
        });
        Ok(())
    }

    /// Shows a batch of events. `None` says that the other process which held the session has let go of it.
    async fn take_events(&mut self, batch: Option<(Vec<Event>, Seq)>) -> Result<()> {
        let Some((events, upto)) = batch else {
            self.events = None;
            return self.take_over().await;
        };
        let has_stored_events = upto > self.shown;
        self.shown = upto;
        for event in &events {
            let is_orchestrators = event.agent.as_ref().is_none_or(|agent| agent.is_orchestrator());
            match &event.kind {
                EventKind::Prompt { .. } | EventKind::Interjection { .. }
                    if is_orchestrators && self.prompts.own_messages > 0 =>
                {
                    self.prompts.own_messages -= 1;
                    self.updates.skip_user_message();
                    self.show_title()?;
                }
                EventKind::Usage { usage, .. } if is_orchestrators => self.show_usage(usage)?,
                _ => self.updates.show(event)?,
            }
            if let EventKind::TurnEnded { .. } = event.kind {
                self.updates.show_plan()?;
                self.end_turn()?;
            }
        }
        if has_stored_events {
            self.updates.show_plan()?;
            self.show_requests(|asked| {
                events
                    .iter()
                    .any(|event| matches!(&event.kind, EventKind::Question { call, .. } if call == asked))
            })?;
        }
        Ok(())
    }

    fn show_title(&self) -> Result<()> {
        let title = self.service().session(self.session.id())?.title;
        self.editor.update(SessionUpdate::SessionInfoUpdate(acp::SessionInfoUpdate::new().title(title)));
        Ok(())
    }

    fn show_usage(&self, usage: &Usage) -> Result<()> {
        let Some(window) = self.session.latest_run_info().and_then(|info| info.window) else { return Ok(()) };
        let spent = self.service().spent_in_session(self.session.id())?;
        let cost = (spent.unpriced_calls == 0).then(|| acp::Cost::new(spent.cost_usd, "USD"));
        let used = usage.input_tokens.saturating_add(usage.output_tokens);
        self.editor.update(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(used, window).cost(cost)));
        Ok(())
    }

    /// Puts the session's open requests to the editor. A question that is asked as text ends the prompt, so that the
    /// user can type the answer. The run waits for that.
    fn show_requests(&mut self, is_asked: impl Fn(&CallId) -> bool) -> Result<()> {
        let items = self.service().inbox_of(self.session.id())?;
        for question in self.requests.update(&self.editor, items, is_asked) {
            self.updates.say(&question);
            self.prompts.finish(Ok(acp::StopReason::EndTurn));
        }
        Ok(())
    }

    async fn take_reply(&mut self, id: &str, reply: Result<Reply>) -> Result<()> {
        let service = self.service();
        self.claim_and_follow()?;
        let stored = match reply {
            Ok(Reply::Answered(answer)) => service.answer(id, answer).await.map(drop),
            Ok(Reply::Dismissed(call)) => service.dismiss_question(self.session.id(), call).await.map(drop),
            Ok(Reply::Cancelled) => return self.cancel().await,
            Err(error) if agent_client_protocol::is_incoming_transport_closed(&error) => Ok(()),
            Err(error) => {
                let problem = format!(
                    "the editor has not shown a request ({}); answer it with `hakase inbox`",
                    error.message
                );
                return Err(invalid(problem));
            }
        };
        match stored {
            // An answer from elsewhere has come first.
            Ok(()) | Err(service::Error::Conflict(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn act_on(&mut self, due: Due) -> Result<()> {
        let has_work_ended = matches!(due, Due::WorkEnded(_));
        let acted = self.session.act_on(due).await.map_err(Error::from);
        if has_work_ended || acted.is_err() {
            return self.work_has_ended(acted);
        }
        Ok(())
    }

    pub(super) fn service(&self) -> Service {
        self.session.service().clone()
    }
}
