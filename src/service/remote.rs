//! Reaches the process that holds a session, which may be this one, over the session's socket.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Error, Result, Service};
use crate::control::Connection;
use crate::messages::{ActorView, Command, Response, ServerView, SessionId};

/// The socket is missing for a moment when a run starts or ends, and while its actor restarts.
const TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(10);

impl Service {
    /// Returns the supervision tree of a session that some process holds, parents first.
    pub async fn tree(&self, session: &SessionId) -> Result<Vec<ActorView>> {
        match self.ask_running(session, &Command::Tree).await? {
            Response::Tree { actors } => Ok(actors),
            _ => Err(other_version()),
        }
    }

    pub async fn mcp_servers(&self, session: &SessionId) -> Result<Vec<ServerView>> {
        match self.ask_running(session, &Command::Servers).await? {
            Response::Servers { servers } => Ok(servers),
            _ => Err(other_version()),
        }
    }

    /// Kills an actor, or makes it panic. Its supervisor then restarts it.
    pub async fn restart_actor(&self, session: &SessionId, actor: String, panic: bool) -> Result<()> {
        self.ask_running(session, &Command::Restart { actor, panic }).await.map(drop)
    }

    /// Returns the response to a command, or `None` if no process holds the session.
    pub(super) async fn ask(&self, session: &SessionId, command: &Command) -> Result<Option<Response>> {
        let journal = self.journal()?;
        let deadline = Instant::now() + TIMEOUT;
        while journal.is_owned(session) {
            let exchange = async { Connection::open(&self.home, session, command).await?.response().await };
            match timeout(TIMEOUT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(response) => return Ok(Some(response)),
                Err(_) if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
                Err(cause) => return Err(Error::Unresponsive { session: session.clone(), cause }),
            }
        }
        Ok(None)
    }

    async fn ask_running(&self, session: &SessionId, command: &Command) -> Result<Response> {
        match self.ask(session, command).await? {
            Some(Response::Refused { reason }) => Err(Error::Failed(reason)),
            Some(response) => Ok(response),
            None => {
                Err(Error::NotRunning { session: session.clone(), status: self.session(session)?.status })
            }
        }
    }
}

fn other_version() -> Error {
    Error::Failed("the session runs in another version of hakase".to_owned())
}
