//! Answers the commands that front ends send to the session that this process holds.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::broadcast::error::RecvError;

use super::stage::SessionHost;
use super::supervision::{Address, ChildSpec, Tasks, Worker};
use super::{background_jobs, dispatcher, outbox, scheduler};
use crate::control::{Connection, Listener};
use crate::journal::{self, Feed, FeedUpdate};
use crate::messages::text::did_you_mean;
use crate::messages::{ActorState, ActorView, AgentId, Command, Response, Seq, SessionId, StopCause};

pub const ID: &str = "control";
const MAX_CLIENTS: usize = 128;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Control {
    stage: Arc<SessionHost>,
    session: SessionId,
    workspace: PathBuf,
}

pub fn child(stage: &Arc<SessionHost>, session: SessionId, workspace: PathBuf) -> ChildSpec {
    let control = Control { stage: stage.clone(), session, workspace };
    ChildSpec::worker(ID, ID, &Address::default(), move || control.clone())
}

impl Worker for Control {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let (control, listener) = (self.clone(), Listener::bind(self.stage.journal.home(), &self.session));
        tasks.spawn_critical(async move {
            let Err(error) = async { control.listen(listener?).await }.await;
            format!("the control socket failed: {error}")
        });
        Ok(())
    }
}

impl Control {
    async fn listen(&self, listener: Listener) -> io::Result<std::convert::Infallible> {
        let mut clients = FuturesUnordered::new();
        loop {
            tokio::select! {
                connection = listener.accept(), if clients.len() < MAX_CLIENTS => clients.push(self.serve(&listener, connection?)),
                // A client's failure is its own.
                Some(_) = clients.next() => {}
            }
        }
    }

    async fn serve(&self, listener: &Listener, mut connection: Connection) -> io::Result<()> {
        let command = tokio::time::timeout(COMMAND_TIMEOUT, listener.command(&mut connection)).await??;
        let (stage, refuse) = (&self.stage, |reason: String| Response::Refused { reason });
        let response = match command {
            Command::Attach { after } => return self.follow(connection, after).await,
            _ if !stage.is_interactive && stage.run().is_none_or(|run| run.has_ended()) => {
                refuse("the session has just stopped".to_owned())
            }
            Command::Deliver { agent } => self.deliver(&agent),
            Command::Stop => self.stop().await,
            Command::Tree => Response::Tree { actors: self.tree() },
            Command::Servers => Response::Servers { servers: stage.state().mcp.views() },
            Command::Restart { actor, panic } => {
                let actors = self.tree();
                match actors.iter().find(|view| view.id == actor) {
                    Some(view) if view.state == ActorState::Failed => {
                        refuse(format!("{actor} is past its restart limit"))
                    }
                    Some(_) => {
                        // The answer goes first, since the actor may be this one.
                        connection.respond(&Response::Done).await?;
                        let crash = |stage: &Arc<SessionHost>| {
                            stage.top.crash(&actor, (!panic).then_some("the user killed it"))
                        };
                        let _ = crash(stage) || stage.host.get().is_some_and(crash);
                        return Ok(());
                    }
                    None => {
                        let hint = did_you_mean(&actor, actors.iter().map(|view| view.id.as_str()));
                        refuse(format!("`hakase tree {}` lists no actor \"{actor}\"{hint}", self.session))
                    }
                }
            }
        };
        connection.respond(&response).await
    }

    fn deliver(&self, agent: &AgentId) -> Response {
        match self.stage.run().filter(|run| !run.has_ended()) {
            Some(run) => {
                run.registry.ring(agent);
                run.registry.dispatcher.tell(dispatcher::Message::Look);
            }
            None => self.stage.knock.notify_one(),
        }
        self.stage.announce();
        Response::Done
    }

    async fn stop(&self) -> Response {
        match self.stage.run() {
            Some(_) => self.stage.interrupt(StopCause::User),
            None => background_jobs::end_all(&self.stage, &self.session).await,
        }
        if self.stage.is_interactive { Response::StaysOpen } else { Response::Done }
    }

    fn tree(&self) -> Vec<ActorView> {
        let (mut actors, run) = (self.stage.top.view(None), self.stage.run());
        let hosts = self.stage.host.get().into_iter().flat_map(|host| host.top.view(None));
        actors.extend(hosts.filter(|actor| matches!(actor.id.as_str(), scheduler::ID | outbox::ID)));
        for actor in &mut actors {
            let pulse = run.as_ref().and_then(|run| run.registry.progress_table.get(&actor.id));
            if let Some(pulse) = pulse.filter(|pulse| !pulse.step.is_empty()) {
                (actor.step, actor.idle_ms) = (pulse.step, pulse.last.elapsed().as_millis() as u64);
            }
            if let Some(server) = self.stage.mcp_server(&actor.id) {
                let view = server.view();
                actor.step = format!("{}: {}", view.state.name(), view.detail());
            }
        }
        actors
    }

    /// Sends the history, and then each event as it happens. A TUI that waits for a prompt says how its last run ended.
    async fn follow(&self, mut connection: Connection, after: Seq) -> io::Result<()> {
        let Self { stage, session, workspace } = self;
        let (_present, mut signals) = (stage.audience.join(), stage.signals.subscribe());
        let mut feed = Feed::of(&stage.journal, session, workspace, after);
        let is_resting = stage.is_interactive
            && stage.run().is_none()
            && matches!(stage.journal.find_session(session), Ok(Some(_)));
        let mut last_end = is_resting.then(|| stage.journal.outcome(session).ok()).flatten();
        let mut signal = FeedUpdate::Stored(Seq::END);
        loop {
            match signal {
                FeedUpdate::Stored(target) => {
                    while let Some(events) = feed.advance(target).map_err(io::Error::other)? {
                        connection.respond(&Response::Events { events, upto: feed.upto() }).await?;
                    }
                }
                FeedUpdate::Live(event) => {
                    connection.respond(&Response::Events { events: vec![event], upto: feed.upto() }).await?
                }
            }
            signal = match last_end.take().filter(|_| stage.run().is_none()) {
                Some(outcome) => FeedUpdate::Live(stage.journal.finished_event(session, &outcome)),
                None => tokio::select! {
                    () = connection.closed() => return Ok(()),
                    signal = signals.recv() => match signal {
                        Ok(signal) => signal,
                        Err(RecvError::Lagged(_)) => FeedUpdate::Stored(Seq::END),
                        Err(RecvError::Closed) => return Ok(()),
                    },
                },
            };
        }
    }
}
