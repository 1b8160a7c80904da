//! Calls a tool. A call that is dropped, by a time-out or a stop, is cancelled at the server.

use std::sync::atomic::Ordering;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest, RequestId,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value};

use super::{Output, Server, Tool, transport};
use crate::messages::ServerState;
use crate::messages::text::clip;

/// A connection to a server, which was alive a moment ago.
pub struct LiveConnection<'a> {
    server: &'a Server,
    peer: Peer<RoleClient>,
}

/// A guard that cancels a request at the server if it is dropped before the answer arrives.
struct CancelOnDrop<'a> {
    ready: &'a LiveConnection<'a>,
    request: Option<RequestId>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Some(request) = self.request.take() else { return };
        let peer = self.ready.peer.clone();
        let notice =
            CancelledNotificationParam::new(Some(request), Some("the caller has given up".to_owned()));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.ready
                .server
                .cleanup_tasks
                .spawn_on(async move { peer.notify_cancelled(notice).await }, &runtime);
        }
    }
}

impl Server {
    /// Returns the connection, after waiting while the server starts or restarts. The error says why the
    /// server is down for good.
    pub async fn ready(&self) -> Result<LiveConnection<'_>, String> {
        let mut status = self.status.subscribe();
        let settled = status.wait_for(|status| match &status.peer {
            Some(peer) => !peer.is_transport_closed(),
            None => !matches!(status.state, ServerState::Starting | ServerState::Restarting),
        });
        let status = settled.await.map_err(|error| error.to_string())?;
        status
            .peer
            .clone()
            .map(|peer| LiveConnection { server: self, peer })
            .ok_or_else(|| status.reason.clone())
    }
}

impl LiveConnection<'_> {
    /// Calls a tool and waits for its result. The error completes a sentence that starts with the server's
    /// name.
    pub async fn call(&self, tool: &Tool, arguments: Map<String, Value>) -> Result<Output, String> {
        let request = CallToolRequest::new(
            CallToolRequestParams::new(tool.original_name.clone()).with_arguments(arguments),
        );
        let sent = self.peer.send_cancellable_request(
            ClientRequest::CallToolRequest(request),
            PeerRequestOptions::no_options(),
        );
        let handle = sent.await.map_err(|error| self.explain(error))?;
        let mut guard = CancelOnDrop { ready: self, request: Some(handle.id.clone()) };
        let result = handle.await_response().await;
        guard.request = None;
        let result = result.map_err(|error| self.explain(error))?;
        self.server.answers.fetch_add(1, Ordering::Relaxed);
        Ok(Output::of(&serde_json::to_value(result).unwrap_or_default()))
    }

    /// Describes a failed call for the model, and has the server restarted if the connection is lost.
    fn explain(&self, error: ServiceError) -> String {
        let cause = match error {
            ServiceError::McpError(error) => {
                let details =
                    error.data.map(|data| format!(" {}", clip(&data.to_string(), 1_000))).unwrap_or_default();
                return format!(
                    "answered with error {}: {}{details}",
                    error.code.0,
                    clip(&error.message, 4_000)
                );
            }
            ServiceError::TransportSend(error) if transport::status_of(&error).is_some() => {
                return format!("did not take the call: {}", transport::explain(&error));
            }
            ServiceError::TransportSend(error) => transport::explain(&error),
            ServiceError::TransportClosed => "it closed the connection".to_owned(),
            ServiceError::ResponseTooLarge { max_line_length } => {
                return format!(
                    "gave an answer of more than {} MiB, which is dropped",
                    max_line_length >> 20
                );
            }
            other => return format!("gave no usable answer: {other}"),
        };
        // The next call must wait for the restart, and not run into the same dead connection.
        if self.server.state() == ServerState::Ready && !self.peer.is_transport_closed() {
            self.server.set_down(ServerState::Restarting, &cause);
            self.server.connection_lost.notify_waiters();
        }
        format!(
            "was lost ({cause}), so the call was interrupted and its effect is unknown. The server is restarted, without \
             its earlier state; check before you repeat the call"
        )
    }
}
