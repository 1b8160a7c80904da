//! `hakase fleet run`, `resume` and `attach`, which show a session's events until it ends or waits for its user.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use tokio::sync::mpsc::Receiver;

use super::{PATIENCE, PlacementFlags};
use crate::cli::limits::LimitFlags;
use crate::cli::{Context, Error, Result, attach, exit_code, launch, run};
use crate::messages::{AgentId, Decision, Event, EventKind, FrontEnd, Seq, SessionId, StopCause};
use crate::service::{Letter, Replica, StopSource};
use crate::ui::{self, EventSink};

#[derive(clap::Args)]
#[command(
    mut_arg("detach", |flag| flag.help("Print the session's name, and do not wait for the answer")),
    mut_arg("continues", |flag| flag.hide(true)),
    mut_arg("worktree", |flag| flag.hide(true))
)]
#[group(skip)]
pub struct Run {
    #[command(flatten)]
    run: run::Run,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(clap::Args)]
pub struct Resume {
    /// The session
    id: SessionId,
    /// Print events as JSON Lines
    #[arg(long)]
    json: bool,
    /// Print the session's name, and do not wait for the answer
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(clap::Args)]
pub struct Attach {
    /// The session
    id: SessionId,
    /// Print events as JSON Lines
    #[arg(long)]
    json: bool,
}

/// One command's view of a session.
struct Follower<'a> {
    replica: Replica,
    id: &'a SessionId,
    sink: EventSink,
    shown: Seq,
    /// The letter with which this command has started the work. A Ctrl-C then stops that work.
    letter: Option<String>,
}

impl Run {
    pub async fn execute(self, context: &Context) -> Result {
        let run::Run { json, detach, .. } = self.run;
        if self.run.continues || (self.run.approve_plan && self.run.session.is_none()) {
            return Err(Error::Usage(
                "a fleet's session belongs to no folder, so name it with --session".to_owned(),
            ));
        }
        let id = self.run.session.clone().unwrap_or_else(SessionId::random);
        let run = async {
            let (request, pipe) = self.run.into_request(&id).await?;
            let (replica, letter) =
                context.connect_to_fleet().await?.start(request, self.placement.into()).await?;
            pipe.iter().for_each(|pipe| pipe.warn_if_unread(context));
            follow_or_detach(context, replica, &id, letter, detach, json).await
        };
        run.await.inspect_err(|error| launch::report_failure(json, &id, error))
    }
}

impl Resume {
    pub async fn execute(self, context: &Context) -> Result {
        let Self { id, json, detach, limits } = self;
        let resume = async {
            let replica = context.connect_to_fleet().await?.open(&id)?;
            let letter = Letter::Resume {
                session: id.clone(),
                limits: limits.into(),
                model: context.overrides().model,
            };
            let letter = replica.post(&letter)?;
            follow_or_detach(context, replica, &id, letter, detach, json).await
        };
        resume.await.inspect_err(|error| launch::report_failure(json, &id, error))
    }
}

impl Attach {
    pub async fn execute(self, context: &Context) -> Result {
        let replica = context.connect_to_fleet().await?.open(&self.id)?;
        let can_type = io::stdin().is_terminal() && replica.goes_on(&self.id)?;
        if can_type {
            context.note("type a line to steer or to answer; Ctrl-C leaves the session running");
        }
        replica.warn_of_last_refusal(&self.id);
        let sink = EventSink::attach(&context.env, self.json);
        Follower { replica, id: &self.id, sink, shown: Seq::START, letter: None }
            .follow(can_type.then(attach::typed_lines))
            .await
    }
}

async fn follow_or_detach(
    context: &Context,
    mut replica: Replica,
    id: &SessionId,
    letter: String,
    detach: bool,
    json: bool,
) -> Result {
    if !detach {
        let sink = EventSink::run(&context.env, json);
        return Follower { shown: replica.last_entry(id)?, replica, id, sink, letter: Some(letter) }
            .follow(None)
            .await;
    }
    // A session that is running refuses a prompt or a resume, and it has an owner who says so at once.
    if replica.service.find_session(id)?.is_some() {
        replica.await_receipt(&letter, PATIENCE).await?;
    }
    context.note(&format!("the fleet has session {id}; `hakase fleet attach {id}` follows it"));
    launch::print_detached(id, json)
}

impl Follower<'_> {
    async fn follow(mut self, mut typed: Option<Receiver<String>>) -> Result {
        let mut stops = StopSource::listen()?;
        let mut may_stop = self.letter.is_some();
        loop {
            tokio::select! {
                polled = self.replica.poll() => polled?,
                Some(line) = async { typed.as_mut()?.recv().await } => self.answer(line)?,
                cause = stops.next() => {
                    if cause != StopCause::User || !std::mem::take(&mut may_stop) {
                        self.replica.service.note(&format!("`hakase fleet attach {}` follows the session again", self.id));
                        return Ok(ExitCode::from(130));
                    }
                    self.replica.post(&Letter::Stop { session: self.id.clone(), agent: AgentId::orchestrator(), job: None })?;
                    self.replica.service.note("the stop is stored; another Ctrl-C does not wait for a worker to take it");
                    continue;
                }
            }
            if let Some(letter) = &self.letter {
                match self.replica.receipt(letter)? {
                    Some(_) => self.letter = None,
                    None => continue,
                }
            }
            for event in self.replica.events(self.id, &mut self.shown)? {
                self.show(event)?;
            }
            let is_being_asked = typed.is_some() && !self.replica.service.inbox_of(self.id)?.is_empty();
            if !self.replica.goes_on(self.id)? && !is_being_asked {
                let outcome = self
                    .replica
                    .service
                    .session(self.id)
                    .and_then(|_| self.replica.service.outcome(self.id))?;
                ui::ignore_broken_pipe(self.show(self.replica.service.finished_event(self.id)?))?;
                return Ok(exit_code(&outcome));
            }
        }
    }

    fn show(&mut self, mut event: Event) -> io::Result<()> {
        if let EventKind::Finished { reason: Some(reason), .. }
        | EventKind::TurnEnded { reason: Some(reason), .. } = &mut event.kind
        {
            *reason = self.id.with_fleet_commands(reason);
        }
        self.sink.show(event)
    }

    /// Takes a typed line as a yes or a no to the oldest open request, or else as a message.
    fn answer(&self, text: String) -> Result<()> {
        let session = self.id.clone();
        let posted = match self.replica.service.pending_approvals(&session)?.into_iter().next() {
            Some((agent, request)) => self.replica.decide(
                &session,
                agent,
                Decision { by: Some(FrontEnd::Fleet), ..Decision::typed(request.call, &text) },
            ),
            None => self.replica.post(&Letter::Message { session, agent: AgentId::orchestrator(), text }),
        };
        if let Err(error) = posted {
            self.replica.service.warn(&error.to_string());
        }
        Ok(())
    }
}
