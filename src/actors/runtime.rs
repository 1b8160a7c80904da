//! Runs a session to its end: builds the tree, waits for the outcome, and takes the tree down in order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal as UnixSignal, SignalKind, signal};
use tokio::time::{Instant, timeout, timeout_at};

use super::meter::Meter;
use super::probation::Probation;
use super::session::Session;
use super::supervision::Branch;
use super::switchboard::Switchboard;
use super::ui::Display;
use super::{jobs, local_model, tree};
use crate::config::{Config, Environment};
use crate::control::remove_socket;
use crate::journal::{self, Feed, Guard, Journal, Log, Ownership, SessionInfo, Signal};
use crate::messages::{AgentId, Entry, Event, Outcome, Seq, StopCause};
use crate::providers::Models;
use crate::sandbox::{Keepers, Sandbox, Wall, is_hang_up_ignored, make_room_for_agents};
use crate::tools::Workbench;
use crate::ui::{Screen, unless_reader_left};
use crate::undo::Tracker;
use crate::web::Fetcher;

/// For the actors to stop and the keepers to clean up. A keeper that needs longer finishes by itself.
const SHUTDOWN_LIMIT: Duration = Duration::from_millis(600);
/// For a reader to take the last lines of a run that was told to stop.
const LAST_WORDS_LIMIT: Duration = Duration::from_millis(250);

/// A session whose prompt or resume is stored, and all that is needed to run it.
pub struct Launch {
    pub env: Environment,
    pub config: Config,
    pub wall: Wall,
    pub journal: Journal,
    pub ownership: Ownership,
    pub info: SessionInfo,
    pub is_resume: bool,
    pub screen: Screen,
    /// The screen shows what follows this entry.
    pub shown: Seq,
}

/// The first start, a resume and an actor's restart all lead to the same code from here.
pub async fn run(launch: Launch) -> io::Result<Outcome> {
    let Launch { env, config, wall, journal, ownership, info, is_resume, screen, shown } = launch;
    let mut stops = Stops::listen()?;
    make_room_for_agents(config.terms.max_parallel_agents);
    let feed = Feed::new(&journal, &info, shown);
    let session =
        Arc::new(assemble(&env, &config, wall, &journal, info, is_resume).map_err(io::Error::other)?);
    let display = Arc::new(Display::new(screen, feed, session.board.signals.subscribe()));
    session.board.signal(Signal::Stored(Seq::END));
    let local =
        config.models.local().map(|model| local_model::child(&session, model.clone(), env.get("HF_TOKEN")));
    tree::plant(&session, &display, local.into_iter().collect());
    let top = session.top.start().await.map_err(io::Error::other)?;

    let outcome = wait_for_outcome(&session, &mut stops).await;
    let is_completed = matches!(outcome, Outcome::Completed { .. });
    if !is_completed {
        // If this fails too, the session reads as crashed, and can be resumed just the same.
        let _ = journal.append(
            &session.info.id,
            Guard::None,
            &[(AgentId::orchestrator(), Entry::Ended(outcome.clone()))],
        );
    }
    let deadline = Instant::now() + SHUTDOWN_LIMIT;
    session.top.shut_down(deadline).await;
    top.stop(None);
    let _ = timeout_at(deadline, session.bench.keepers.all_gone()).await;
    jobs::wind_up(&session, &outcome).await;
    if is_completed {
        session.bench.tracker.settle();
        journal.discard_leftovers(&session.info.id);
    }
    remove_socket(journal.home(), &session.info.id);
    drop(ownership);

    let last_words = display.refresh(Some(Event::finished(&session.info.id, &outcome)));
    if let Outcome::Interrupted { .. } = outcome {
        let _ = timeout(LAST_WORDS_LIMIT, last_words).await;
        return Ok(outcome);
    }
    tokio::select! {
        shown = last_words => unless_reader_left(shown).map(|()| outcome),
        cause = stops.next() => Ok(Outcome::Interrupted { cause }),
    }
}

fn assemble(
    env: &Environment,
    config: &Config,
    wall: Wall,
    journal: &Journal,
    info: SessionInfo,
    is_resume: bool,
) -> journal::Result<Session> {
    let board = Arc::new(Switchboard::default());
    let log = Log::new(journal.clone(), info.id.clone(), board.clone());
    let sandbox = Sandbox::new(wall, config, env, journal.home(), (&info.id, &info.workspace));
    let bench = Workbench {
        tracker: Tracker::new(journal, &info.id, &sandbox.paths, &config.secrets, config.undo_max_files)?,
        shells: Default::default(),
        log: log.clone(),
        sandbox,
        keepers: Keepers::new(env, &config.secrets).passing(env, &config.terms.sandbox),
        secrets: config.secrets.clone(),
        web: Fetcher::new(&config.network),
        unpacking: Default::default(),
        editing: Default::default(),
    };
    Ok(Session {
        meter: Meter::new(config, journal, &info.id)?,
        info,
        terms: config.terms.clone(),
        models: Models::new(config, journal.home()),
        bench: Arc::new(bench),
        board,
        probation: Arc::new(Probation::new(log.clone(), is_resume)),
        log,
        audience: Default::default(),
        top: Branch::default(),
        branch: Branch::default(),
    })
}

async fn wait_for_outcome(session: &Session, stops: &mut Stops) -> Outcome {
    let mut outcome = session.board.outcome.subscribe();
    loop {
        if let Some(outcome) = outcome.borrow_and_update().clone() {
            return outcome;
        }
        tokio::select! {
            _ = outcome.changed() => {}
            reason = session.until_timeout() => session.halt(reason),
            cause = stops.next() => session.end(Outcome::Interrupted { cause }),
        }
    }
}

/// The signals that stop a run.
struct Stops {
    interrupt: UnixSignal,
    terminate: UnixSignal,
    /// Absent under `nohup`.
    hang_up: Option<UnixSignal>,
}

impl Stops {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: (!is_hang_up_ignored()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    async fn next(&mut self) -> StopCause {
        let hang_up = async { self.hang_up.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => StopCause::User,
            _ = self.terminate.recv() => StopCause::Shutdown,
            Some(()) = hang_up => StopCause::Shutdown,
        }
    }
}
