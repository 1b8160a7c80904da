//! The `control` actor, which answers the commands that front ends send to the session that its host holds.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::error::RecvError;

use super::background_jobs;
use super::host::SessionHost;
use super::mailboxes::DispatcherMessage;
use super::summary::finished_event;
use crate::actors::listeners::SharedActorListener;
use crate::actors::local_model;
use crate::actors::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::control::{Connection, Listener};
use crate::journal::{self, Feed, FeedUpdate};
use crate::messages::text::did_you_mean;
use crate::messages::{ActorState, ActorView, AgentId, Command, Response, Seq, SessionId, StopCause};

pub const ID: &str = "control";
/// Followers have a limit of their own, so that they cannot keep a `stop` from getting through.
const MAX_FOLLOWERS: usize = 128;
const MAX_CONNECTIONS: usize = MAX_FOLLOWERS + 64;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);
/// The wait after a connection could not be accepted, as when the process has too many open files.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct Control {
    host: Arc<SessionHost>,
    session: SessionId,
    workspace: PathBuf,
    followers: Arc<Semaphore>,
}

pub fn child(host: &Arc<SessionHost>, session: SessionId, workspace: PathBuf) -> ChildSpec {
    let control = Control {
        host: host.clone(),
        session,
        workspace,
        followers: Arc::new(Semaphore::new(MAX_FOLLOWERS)),
    };
    ChildSpec::worker(ID, ID, &Address::default(), move || control.clone())
}

impl Worker for Control {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let control = self.clone();
        let listener = Listener::bind(self.host.journal.home(), &self.session);
        tasks.spawn_critical(async move {
            match listener {
                Ok(listener) => match control.listen(listener).await {},
                Err(error) => format!("the control socket failed: {error}"),
            }
        });
        Ok(())
    }
}

impl Control {
    async fn listen(&self, listener: Listener) -> Infallible {
        let mut clients = FuturesUnordered::new();
        loop {
            tokio::select! {
                connection = accept(&listener), if clients.len() < MAX_CONNECTIONS => {
                    clients.push(self.serve(&listener, connection));
                }
                // A client's failure concerns only that client.
                Some(_) = clients.next() => {}
            }
        }
    }

    /// Reads one command from a client, and answers it.
    async fn serve(&self, listener: &Listener, mut connection: Connection) -> io::Result<()> {
        let command = tokio::time::timeout(COMMAND_TIMEOUT, listener.command(&mut connection)).await??;
        let response = match command {
            Command::Attach { after, is_observer } => match self.followers.try_acquire() {
                Ok(_permit) => {
                    let _present = (!is_observer).then(|| self.host.channel.responders.join());
                    return self.follow(connection, after).await;
                }
                Err(_) => {
                    Response::Refused { reason: format!("a session takes at most {MAX_FOLLOWERS} followers") }
                }
            },
            _ if !self.host.channel.is_interactive && !self.host.is_running() => {
                Response::Refused { reason: "the session has just stopped".to_owned() }
            }
            Command::Deliver { agent } => self.deliver(&agent),
            Command::Stop => self.stop().await,
            Command::Interrupt => self.interrupt(),
            Command::Tree => Response::Tree { actors: self.tree() },
            Command::Servers => Response::Servers { servers: self.host.state.lock().mcp.views() },
            Command::Restart { actor, panic } => match self.restart_refusal(&actor) {
                Some(reason) => Response::Refused { reason },
                None => {
                    // The answer goes first, since the actor may be this one.
                    connection.respond(&Response::Done).await?;
                    let cause = (!panic).then_some("the user killed it");
                    if !self.host.top.crash(&actor, cause) {
                        self.host.runtime.actors.crash(&actor, cause);
                    }
                    return Ok(());
                }
            },
        };
        connection.respond(&response).await
    }

    /// Returns the reason why this actor cannot be restarted, if there is one.
    fn restart_refusal(&self, actor: &str) -> Option<String> {
        let actors = self.tree();
        match actors.iter().find(|view| view.id == actor) {
            Some(view) if view.state == ActorState::Failed => {
                Some(format!("{actor} is past its restart limit"))
            }
            Some(_) => None,
            None => {
                let hint = did_you_mean(actor, actors.iter().map(|view| view.id.as_str()));
                Some(format!("`hakase tree {}` lists no actor \"{actor}\"{hint}", self.session))
            }
        }
    }

    /// Wakes whoever must read a message that another process has stored for this agent.
    fn deliver(&self, agent: &AgentId) -> Response {
        match self.host.current_run().filter(|run| !run.has_ended()) {
            Some(run) => {
                run.registry.wake(agent);
                run.registry.dispatcher.tell(DispatcherMessage::Wake);
            }
            None => self.host.wake.notify_one(),
        }
        self.host.channel.notify_stored();
        Response::Done
    }

    async fn stop(&self) -> Response {
        let host = &self.host;
        if host.has_run() {
            host.state.lock().ends_jobs_with_run = true;
        } else {
            background_jobs::end(&host.journal, &host.channel, &self.session, background_jobs::Selected::All)
                .await;
        }
        self.interrupt()
    }

    fn interrupt(&self) -> Response {
        self.host.interrupt(StopCause::User);
        if self.host.channel.is_interactive { Response::StaysOpen } else { Response::Done }
    }

    /// Returns the session's own actors, and among them those of the process that concern it.
    fn tree(&self) -> Vec<ActorView> {
        let mut actors = self.host.top.view(None);
        for shared in self.host.runtime.view() {
            if shared.role != local_model::ROLE {
                actors.push(ActorView { parent: Some("root".to_owned()), ..shared });
            } else if self.host.uses(&shared.id)
                && let Some(servers) = actors.iter().position(|actor| actor.id == "servers")
            {
                actors.insert(servers + 1, ActorView { parent: Some("servers".to_owned()), ..shared });
            }
        }
        let run = self.host.current_run();
        for actor in &mut actors {
            let heartbeat = run.as_ref().and_then(|run| run.registry.progress_table.get(&actor.id));
            if let Some(heartbeat) = heartbeat.filter(|heartbeat| !heartbeat.step.is_empty()) {
                actor.idle_ms = heartbeat.last.elapsed().as_millis() as u64;
                actor.step = heartbeat.step;
            }
            if let Some(server) = self.host.mcp_server(&actor.id) {
                let view = server.view();
                actor.step = format!("{}: {}", view.state.name(), view.detail());
            }
        }
        actors
    }

    /// Sends the history, and then each event as it happens. A TUI that waits for a prompt says how its last run ended.
    async fn follow(&self, mut connection: Connection, after: Seq) -> io::Result<()> {
        let Self { host, session, workspace, .. } = self;
        let mut updates = host.channel.updates.subscribe();
        let mut feed = Feed::of(&host.journal, session, workspace, after);
        let is_between_runs = host.channel.is_interactive
            && !host.has_run()
            && matches!(host.journal.find_session(session), Ok(Some(_)));
        let mut last_outcome = if is_between_runs { host.journal.outcome(session).ok() } else { None };
        let mut update = FeedUpdate::Stored(Seq::END);
        loop {
            match update {
                FeedUpdate::Stored(target) => {
                    while let Some(events) = feed.advance(target).map_err(io::Error::other)? {
                        connection.respond(&Response::Events { events, upto: feed.upto() }).await?;
                    }
                }
                FeedUpdate::Live(event) => {
                    connection.respond(&Response::Events { events: vec![*event], upto: feed.upto() }).await?
                }
            }
            update = match last_outcome.take().filter(|_| !host.has_run()) {
                Some(outcome) => FeedUpdate::live(finished_event(&host.journal, session, &outcome)),
                None => tokio::select! {
                    () = connection.closed() => return Ok(()),
                    update = updates.recv() => match update {
                        Ok(update) => update,
                        Err(RecvError::Lagged(_)) => FeedUpdate::Stored(Seq::END),
                        Err(RecvError::Closed) => return Ok(()),
                    },
                },
            };
        }
    }
}

/// Waits out a failure to accept, since a crash of this actor would soon leave the session with no way to stop it.
async fn accept(listener: &Listener) -> Connection {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!(%error, "the control socket cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
    }
}
