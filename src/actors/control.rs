//! Answers the commands that other processes send to a running session.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::broadcast::error::RecvError;

use super::session::Session;
use super::supervision::{Address, Child, Tasks, Worker};
use crate::control::{Connection, Listener};
use crate::journal::{self, Feed, Signal};
use crate::messages::text::did_you_mean;
use crate::messages::{ActorState, ActorView, Command, Outcome, Response, Seq, StopCause};

pub const ID: &str = "control";
const MAX_CLIENTS: usize = 128;
const COMMAND_PATIENCE: Duration = Duration::from_secs(5);

pub struct Control(Arc<Session>);

pub fn child(session: &Arc<Session>) -> Child {
    let session = session.clone();
    Child::worker(ID, ID, &Address::default(), move || Control(session.clone()))
}

impl Worker for Control {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let session = self.0.clone();
        let listener = Listener::bind(session.log.journal().home(), &session.info.id);
        tasks.spawn_vital(async move {
            let Err(error) = async { listen(&session, listener?).await }.await;
            format!("the control socket failed: {error}")
        });
        Ok(())
    }
}

async fn listen(session: &Session, listener: Listener) -> io::Result<std::convert::Infallible> {
    let mut clients = FuturesUnordered::new();
    loop {
        tokio::select! {
            connection = listener.accept(), if clients.len() < MAX_CLIENTS => clients.push(serve(session, &listener, connection?)),
            // A client's failure is its own.
            Some(_) = clients.next() => {}
        }
    }
}

async fn serve(session: &Session, listener: &Listener, mut connection: Connection) -> io::Result<()> {
    let command = tokio::time::timeout(COMMAND_PATIENCE, listener.command(&mut connection)).await??;
    let refuse = |reason: String| Response::Refused { reason };
    let response = match command {
        Command::Attach { after } => return follow(session, connection, after).await,
        _ if session.has_ended() => refuse("the session has just stopped".to_owned()),
        Command::Deliver { agent } => {
            session.board.ring(&agent);
            session.board.dispatcher.tell(super::dispatcher::Message::Look);
            session.board.signal(Signal::Stored(Seq::END));
            Response::Done
        }
        Command::Stop => {
            session.end(Outcome::Interrupted { cause: StopCause::User });
            Response::Done
        }
        Command::Tree => Response::Tree { actors: tree(session) },
        Command::Restart { actor, panic } => {
            let actors = tree(session);
            match actors.iter().find(|view| view.id == actor) {
                Some(view) if view.state == ActorState::Failed => {
                    refuse(format!("{actor} is past its restart limit"))
                }
                Some(_) => {
                    // The answer goes first, since the actor may be this one.
                    connection.respond(&Response::Done).await?;
                    session.top.crash(&actor, (!panic).then_some("`hakase restart` killed it"));
                    return Ok(());
                }
                None => {
                    let hint = did_you_mean(&actor, actors.iter().map(|view| view.id.as_str()));
                    refuse(format!("`hakase tree {}` lists no actor \"{actor}\"{hint}", session.info.id))
                }
            }
        }
    };
    connection.respond(&response).await
}

fn tree(session: &Session) -> Vec<ActorView> {
    let mut actors = session.top.view(None);
    for actor in &mut actors {
        if let Some(pulse) = session.board.pulses.get(&actor.id).filter(|pulse| !pulse.step.is_empty()) {
            (actor.step, actor.idle_ms) = (pulse.step, pulse.last.elapsed().as_millis() as u64);
        }
    }
    actors
}

/// Sends the history, and then each event as it happens.
async fn follow(session: &Session, mut connection: Connection, after: Seq) -> io::Result<()> {
    let _present = session.audience.join();
    let mut signals = session.board.signals.subscribe();
    let mut feed = Feed::new(session.log.journal(), &session.info, after);
    let mut signal = Signal::Stored(Seq::END);
    loop {
        match signal {
            Signal::Stored(target) => {
                while let Some(events) = feed.advance(target).map_err(io::Error::other)? {
                    connection.respond(&Response::Events { events, upto: feed.upto() }).await?;
                }
            }
            Signal::Live(event) => {
                connection.respond(&Response::Events { events: vec![event], upto: feed.upto() }).await?
            }
        }
        signal = tokio::select! {
            () = connection.closed() => return Ok(()),
            signal = signals.recv() => match signal {
                Ok(signal) => signal,
                Err(RecvError::Lagged(_)) => Signal::Stored(Seq::END),
                Err(RecvError::Closed) => return Ok(()),
            },
        };
    }
}
