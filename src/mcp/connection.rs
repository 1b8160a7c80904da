//! Runs one connection to a server: starts it, keeps its tools current, and reports why it ended.

use std::time::Duration;

use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::transport::{self, ServerProcess, Session, StartFailure};
use super::{Server, tool_list};
use crate::config::{McpConnectionConfig, have_scripts_changed};
use crate::messages::ServerState;

/// The time limit for starting, which is enough for `npx` or `uvx` to download a server. A longer time-out
/// for calls extends it.
const START_LIMIT: Duration = Duration::from_secs(120);
/// The delays between the attempts to start.
const BACK_OFF_MS: [u64; 6] = [250, 500, 1_000, 2_000, 4_000, 8_000];
/// The pause after listing the tools again. Without it, a server that announces a change with every listing
/// would be asked in a busy loop.
const RELIST_PAUSE: Duration = Duration::from_millis(100);

/// Something about a server that the user should be told.
pub enum Report {
    /// The server printed this line on standard error.
    Logged(String),
    /// The server has a problem. The text completes a sentence that starts with the server's name.
    Problem(String),
}

/// A guard that closes the session and marks the server as down, however its connection is dropped.
struct ConnectionGuard<'a> {
    server: &'a Server,
    ended: CancellationToken,
}

impl Drop for ConnectionGuard<'_> {
    fn drop(&mut self) {
        self.ended.cancel();
        if self.server.state() == ServerState::Ready {
            self.server.set_down(ServerState::Restarting, "it was stopped");
        }
    }
}

impl Server {
    /// Starts the server and keeps it connected. Returns the reason when a server that was ready has ended. A
    /// server that does not start is tried a few more times and then left as failed, and this then never
    /// returns.
    pub async fn run(&self, report: &(dyn Fn(Report) + Sync)) -> String {
        let Some(config) = self.connection_config() else { return std::future::pending().await };
        let _ = self.status.subscribe().wait_for(|status| status.state != ServerState::Idle).await;
        let limit = START_LIMIT.max(config.timeout);
        let mut delays = BACK_OFF_MS.into_iter();
        loop {
            let (failure, delay) = match timeout(limit, self.start(config, report)).await {
                Ok(Ok((session, program))) => return self.serve(config, session, program).await,
                Ok(Err(failure)) => (failure, delays.next()),
                Err(_) => (format!("it did not answer within {} s", limit.as_secs()).into(), None),
            };
            let reason = &failure.reason;
            if self.state() == ServerState::Starting {
                report(Report::Problem(format!("is not available: {}", self.secrets.hide(reason))));
            }
            let needs_login = failure.is_about_rights() && self.authorization.is_some();
            let (state, delay) = match delay {
                _ if needs_login => (ServerState::NeedsLogin, None),
                Some(delay) => (ServerState::Restarting, Some(delay)),
                None => (ServerState::Failed, None),
            };
            self.set_down(state, reason);
            match delay {
                Some(delay) => sleep(Duration::from_millis(delay)).await,
                None => std::future::pending().await,
            }
        }
    }

    async fn start<'a>(
        &self,
        config: &McpConnectionConfig,
        report: &'a (dyn Fn(Report) + Sync),
    ) -> Result<(Session, ServerProcess<'a>), StartFailure> {
        if config.trusted_scripts.as_ref().is_some_and(have_scripts_changed) {
            return Err("its script has changed since `hakase trust`".to_owned().into());
        }
        let (session, mut program) = transport::open(self, &config.transport, report).await?;
        let listed = tokio::select! {
            listed = self.list(config, &session) => listed,
            end = program.end() => return Err(end.into()),
        };
        if let Err(StartFailure { reason, status }) = listed {
            return Err(StartFailure { reason: program.end_or(reason).await, status });
        }
        let problems = self.status.borrow().reason.clone();
        if !problems.is_empty() {
            report(Report::Problem(format!("is ready, but {problems}")));
        }
        Ok((session, program))
    }

    async fn list(
        &self,
        config: &McpConnectionConfig,
        peer: &rmcp::Peer<rmcp::RoleClient>,
    ) -> Result<(), StartFailure> {
        let (tools, problems) = tool_list::list(self, config, peer).await?;
        self.status.send_modify(|status| {
            status.state = ServerState::Ready;
            status.reason = problems;
            status.peer = Some(peer.clone());
            let has_resources = peer.peer_info().is_some_and(|info| info.capabilities.resources.is_some());
            status.revision +=
                u64::from(std::mem::replace(&mut status.has_resources, has_resources) != has_resources);
            if status.tools.as_deref() != Some(&tools) {
                status.tools = Some(tools.into());
                status.revision += 1;
            }
        });
        Ok(())
    }

    /// Keeps the tool list current until the connection ends, and returns the reason.
    async fn serve(
        &self,
        config: &McpConnectionConfig,
        session: Session,
        mut program: ServerProcess<'_>,
    ) -> String {
        let guard = ConnectionGuard { server: self, ended: CancellationToken::new() };
        let peer = session.peer().clone();
        let changed = self.listener.tools_changed.clone();
        let ended = guard.ended.clone();
        // A separate task can still close the session properly when this future is dropped.
        let closed = self.cleanup_tasks.spawn(async move {
            let stop = session.cancellation_token();
            let mut waiting = std::pin::pin!(session.waiting());
            if ended.run_until_cancelled(&mut waiting).await.is_none() {
                stop.cancel();
                let _ = waiting.await;
            }
        });
        // In the newer protocol, a client must subscribe to hear of changes.
        let subscribe = async {
            let is_newer =
                peer.peer_info().is_some_and(|info| info.protocol_version >= ProtocolVersion::V_2026_07_28);
            let wanted = SubscriptionFilter::builder().tools_list_changed().build();
            if is_newer && let Ok(mut changes) = peer.listen(wanted).await {
                while let Ok(Some(_)) = changes.next().await {
                    changed.notify_one();
                }
            }
            std::future::pending().await
        };
        let relist = async {
            loop {
                changed.notified().await;
                // The last list stands if this fails.
                let _ = timeout(config.timeout, self.list(config, &peer)).await;
                sleep(RELIST_PAUSE).await;
            }
        };
        let lost = tokio::select! {
            end = program.end() => Err(end),
            _ = closed => Ok("it closed the connection".to_owned()),
            () = self.connection_lost.notified() => Ok(self.status.borrow().reason.clone()),
            never = subscribe => never,
            never = relist => never,
        };
        self.set_down(ServerState::Restarting, "it closed the connection");
        let reason = match lost {
            Ok(reason) => program.end_or(reason).await,
            Err(end) => end,
        };
        self.set_down(ServerState::Restarting, &reason);
        self.secrets.hide(&reason).into_owned()
    }
}
