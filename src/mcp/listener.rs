//! Handles what a server sends of its own accord: the notice that its tools have changed, and its questions for the user.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ErrorData, Implementation, ProtocolVersion,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, RoleClient};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};

/// The client's handler.
#[derive(Clone, Default)]
pub struct Listener {
    pub tools_changed: Arc<Notify>,
    /// Where each call that is in flight takes questions. A question does not say which call it belongs to, so the
    /// latest one gets it.
    calls: Arc<Mutex<Vec<mpsc::UnboundedSender<Elicitation>>>>,
}

/// A question that a server of the older protocol asks while a call is in flight.
pub struct Elicitation {
    /// The parameters of the `elicitation/create` request.
    pub request: Value,
    pub reply: oneshot::Sender<Value>,
}

impl Listener {
    /// Returns the questions that come from now on, until the receiver is dropped.
    pub fn take_questions(&self) -> mpsc::UnboundedReceiver<Elicitation> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut calls = self.calls.lock();
        calls.retain(|call| !call.is_closed());
        calls.push(sender);
        receiver
    }
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let capabilities = json!({"elicitation": {"form": {}, "url": {}}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
        let client_info = Implementation::new("hakase", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(serde_json::from_value(capabilities).unwrap_or_default(), client_info)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let (reply, answer) = oneshot::channel();
        let call = self.calls.lock().iter().rfind(|call| !call.is_closed()).cloned();
        let question = Elicitation { request: serde_json::to_value(request).unwrap_or_default(), reply };
        // A question that no call takes is dropped, and so is cancelled.
        drop(call.map(move |call| call.send(question)));
        let answer = answer.await.unwrap_or_else(|_| json!({"action": "cancel"}));
        serde_json::from_value(answer).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }
}
