//! The life of one connection: get it started, keep its tools current, and say why it ended.

use std::time::Duration;

use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::transport::{self, Program, Session};
use super::{Server, tool_list};
use crate::config::McpConnectionConfig;
use crate::messages::ServerState;

/// Enough for `npx` or `uvx` to download a server. A longer time-out for calls extends it.
const START_LIMIT: Duration = Duration::from_secs(120);
/// Between the tries to start.
const BACK_OFF_MS: [u64; 6] = [250, 500, 1_000, 2_000, 4_000, 8_000];
/// A server that announces a change with every listing must not be asked without a pause.
const RELIST_PAUSE: Duration = Duration::from_millis(100);

/// What the user should hear of.
pub enum Report {
    Logged(String),
    /// Completes a sentence that starts with the server.
    Trouble(String),
}

/// Takes the server down however its connection is dropped.
struct Hold<'a> {
    server: &'a Server,
    ended: CancellationToken,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.ended.cancel();
        if self.server.state() == ServerState::Ready {
            self.server.set_down(ServerState::Restarting, "it was stopped");
        }
    }
}

impl Server {
    /// Returns when a server that was ready has ended, and says why. One that does not start is tried a few times
    /// more, and then left as failed.
    pub async fn run(&self, report: &(dyn Fn(Report) + Sync)) -> String {
        let Some(wiring) = self.wiring() else { return std::future::pending().await };
        let (limit, mut delays) = (START_LIMIT.max(wiring.timeout), BACK_OFF_MS.into_iter());
        loop {
            let (reason, delay) = match timeout(limit, self.start(wiring, report)).await {
                Ok(Ok((session, program))) => return self.serve(wiring, session, program).await,
                Ok(Err(reason)) => (reason, delays.next()),
                Err(_) => (format!("it did not answer within {} s", limit.as_secs()), None),
            };
            if self.state() == ServerState::Starting {
                report(Report::Trouble(format!("is not available: {}", self.secrets.hide(&reason))));
            }
            self.set_down(
                if delay.is_some() { ServerState::Restarting } else { ServerState::Failed },
                &reason,
            );
            match delay {
                Some(delay) => sleep(Duration::from_millis(delay)).await,
                None => std::future::pending().await,
            }
        }
    }

    async fn start<'a>(
        &self,
        wiring: &McpConnectionConfig,
        report: &'a (dyn Fn(Report) + Sync),
    ) -> Result<(Session, Program<'a>), String> {
        let (session, mut program) = transport::open(self, &wiring.transport, report).await?;
        let listed = tokio::select! {
            listed = self.list(wiring, &session) => listed,
            end = program.end() => return Err(end),
        };
        if let Err(reason) = listed {
            return Err(program.end_or(reason).await);
        }
        let flaws = self.status.borrow().reason.clone();
        if !flaws.is_empty() {
            report(Report::Trouble(format!("is ready, but {flaws}")));
        }
        Ok((session, program))
    }

    async fn list(
        &self,
        wiring: &McpConnectionConfig,
        peer: &rmcp::Peer<rmcp::RoleClient>,
    ) -> Result<(), String> {
        let (tools, flaws) = tool_list::list(self, wiring, peer).await?;
        self.status.send_modify(|status| {
            (status.state, status.reason, status.peer) = (ServerState::Ready, flaws, Some(peer.clone()));
            if status.tools.as_deref() != Some(&tools) {
                (status.tools, status.edition) = (Some(tools.into()), status.edition + 1);
            }
        });
        Ok(())
    }

    async fn serve(
        &self,
        wiring: &McpConnectionConfig,
        session: Session,
        mut program: Program<'_>,
    ) -> String {
        let hold = Hold { server: self, ended: CancellationToken::new() };
        let (peer, changed, ended) =
            (session.peer().clone(), session.service().0.clone(), hold.ended.clone());
        // A task of its own can still tell the server goodbye when this one is dropped.
        let closed = self.farewells.spawn(async move {
            let (stop, mut waiting) = (session.cancellation_token(), std::pin::pin!(session.waiting()));
            if ended.run_until_cancelled(&mut waiting).await.is_none() {
                stop.cancel();
                let _ = waiting.await;
            }
        });
        // In the newer protocol, changes are told only to those who ask.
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
                let _ = timeout(wiring.timeout, self.list(wiring, &peer)).await;
                sleep(RELIST_PAUSE).await;
            }
        };
        let lost = tokio::select! {
            end = program.end() => Err(end),
            _ = closed => Ok("it closed the connection".to_owned()),
            () = self.broken.notified() => Ok(self.status.borrow().reason.clone()),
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
