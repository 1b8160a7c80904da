//! Sends requests to a server. A request that is dropped, by a time-out or a stop, is cancelled at the server.

use std::sync::atomic::Ordering;

use rmcp::model::{CancelledNotificationParam, ClientRequest, CustomRequest, RequestId};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{CANCEL_WAIT, Server, transport};
use crate::messages::ServerState;
use crate::messages::text::clip;

/// A connection to a server, which was alive a moment ago.
pub struct LiveConnection<'a> {
    server: &'a Server,
    peer: Peer<RoleClient>,
    /// This keeps the server running until a call that is being dropped has begun its cancellation.
    _in_use: TaskTrackerToken,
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
            self.ready.server.calls.spawn_on(async move { peer.notify_cancelled(notice).await }, &runtime);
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
            .map(|peer| LiveConnection { server: self, peer, _in_use: self.calls.token() })
            .ok_or_else(|| status.reason.clone())
    }
}

impl LiveConnection<'_> {
    /// Sends a request and waits for its result. The error completes a sentence that starts with the server's name.
    pub async fn request(&self, method: &str, params: Value) -> Result<Value, String> {
        // The library has no types for the tasks of the older protocol, and would drop the field that asks for one.
        let typed = serde_json::from_value(json!({"method": method, "params": params}))
            .ok()
            .filter(|_| params.get("task").is_none());
        let request =
            typed.unwrap_or_else(|| ClientRequest::CustomRequest(CustomRequest::new(method, Some(params))));
        let sent = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options());
        let handle = sent.await.map_err(|error| self.explain(error))?;
        let mut guard = CancelOnDrop { ready: self, request: Some(handle.id.clone()) };
        let result = handle.await_response().await;
        guard.request = None;
        let result = result.map_err(|error| self.explain(error))?;
        self.server.answers.fetch_add(1, Ordering::Relaxed);
        Ok(serde_json::to_value(result).unwrap_or_default())
    }

    /// Returns whether the server has declared a capability such as `prompts`.
    pub(super) fn declares(&self, capability: &str) -> bool {
        let capabilities =
            self.peer.peer_info().and_then(|info| serde_json::to_value(&info.capabilities).ok());
        capabilities.is_some_and(|capabilities| capabilities[capability].is_object())
    }

    /// Tells the server to stop a task, and does not wait for its answer.
    pub fn cancel_task(&self, id: &str) {
        let request = serde_json::from_value::<ClientRequest>(
            json!({"method": "tasks/cancel", "params": {"taskId": id}}),
        );
        if let (Ok(request), Ok(runtime)) = (request, tokio::runtime::Handle::try_current()) {
            let peer = self.peer.clone();
            self.server
                .calls
                .spawn_on(async move { timeout(CANCEL_WAIT, peer.send_request(request)).await }, &runtime);
        }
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
                return format!("did not take the call: {}", transport::explain(self.server, &error));
            }
            ServiceError::TransportSend(error) => transport::explain(self.server, &error),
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
