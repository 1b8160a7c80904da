//! Reaches a session that another process is running.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Error, Result};
use crate::control::{Connection, wakeup};
use crate::journal::{Feed, Guard, Journal, Selection};
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{AgentId, Command, Entry, Event, Response, Seq, SessionId};

/// The socket is missing for a moment when a run starts or ends, and while its actor restarts.
const TIMEOUT: Duration = Duration::from_secs(5);
pub const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The response to a command. `None` if nobody is running the session.
pub async fn ask(journal: &Journal, session: &SessionId, command: &Command) -> Result<Option<Response>> {
    let deadline = Instant::now() + TIMEOUT;
    while journal.is_owned(session) {
        let exchange = async { Connection::open(journal.home(), session, command).await?.response().await };
        match timeout(TIMEOUT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(response) => return Ok(Some(response)),
            Err(_) if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
            Err(error) => {
                return Err(Error::Failed(format!(
                    "the process that runs session \"{session}\" does not answer ({error}); it may be suspended"
                )));
            }
        }
    }
    Ok(None)
}

/// For commands that make sense only while the session runs.
pub async fn ask_running(journal: &Journal, session: &SessionId, command: &Command) -> Result<Response> {
    match ask(journal, session, command).await? {
        Some(Response::Refused { reason }) => Err(Error::Failed(reason)),
        Some(response) => Ok(response),
        None => {
            let status = journal.session(session)?.status;
            Err(Error::Failed(format!("session \"{session}\" is not running; it is {status}")))
        }
    }
}

/// Stores an entry for an agent, and then rings the session. Returns whether it is running.
pub async fn deliver(journal: &Journal, session: &SessionId, agent: AgentId, entry: Entry) -> Result<bool> {
    let guard = if agent.is_orchestrator() { Guard::None } else { Guard::NotEnded(&agent) };
    if let Entry::Decided(decision) = entry {
        journal.decide(session, &agent, decision)?;
    } else if journal.append(session, guard, &[(agent.clone(), entry)])?.is_none() {
        return Err(Error::Failed(format!(
            "{agent} has already finished; `hakase sessions show {session}` has its report"
        )));
    }
    // The entry is stored, so this must not fail: the user would send it again.
    let is_running =
        matches!(ask(journal, session, &Command::Deliver { agent }).await, Ok(Some(Response::Done)) | Err(_));
    if !is_running {
        wakeup::wake_schedulers(journal.home());
    }
    Ok(is_running)
}

/// The agent of this name, or the orchestrator.
pub fn find_agent(journal: &Journal, session: &SessionId, name: Option<&str>) -> Result<AgentId> {
    let Some(name) = name.filter(|name| !AgentId::from(*name).is_orchestrator()) else {
        return Ok(AgentId::orchestrator());
    };
    let mut known = Vec::new();
    journal.scan(session, Selection::Kinds(&["assigned"], Seq::START), |record| {
        if let Entry::Assigned { sub_agent, .. } = record.entry {
            known.push(sub_agent);
        }
    })?;
    known.iter().find(|agent| agent.as_str() == name).cloned().ok_or_else(|| {
        let hint = did_you_mean(name, known.iter().map(AgentId::as_str));
        Error::Usage(format!("`hakase tree {session}` lists no sub-agent \"{}\"{hint}", clip(name, 60)))
    })
}

/// A session's events: from its socket, and from the journal while there is none.
pub struct Follower {
    journal: Journal,
    session: SessionId,
    workspace: PathBuf,
    upto: Seq,
    connection: Option<Connection>,
}

impl Follower {
    pub fn new(journal: &Journal, session: &SessionId, workspace: &Path, after: Seq) -> Self {
        Self {
            journal: journal.clone(),
            session: session.clone(),
            workspace: workspace.to_owned(),
            upto: after,
            connection: None,
        }
    }

    /// `None` once no process holds the session, and all has been handed out.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>> {
        let mut rest = Duration::ZERO;
        loop {
            if let Some(connection) = &mut self.connection
                && let Ok(Response::Events { events, upto }) = connection.response().await
            {
                self.upto = upto;
                return Ok(Some(events));
            }
            sleep(rest).await;
            rest = (rest * 2).clamp(Duration::from_millis(1), MAX_RETRY_INTERVAL);
            // Asked first, so that nothing can be stored between the last read and the end.
            let (is_held, attach) =
                (self.journal.is_owned(&self.session), Command::Attach { after: self.upto });
            self.connection = Connection::open(self.journal.home(), &self.session, &attach).await.ok();
            if self.connection.is_none() {
                let mut feed = Feed::of(&self.journal, &self.session, &self.workspace, self.upto);
                let events = feed.advance(Seq::END)?;
                self.upto = feed.upto();
                if events.is_some() || !is_held {
                    return Ok(events);
                }
            }
        }
    }
}
