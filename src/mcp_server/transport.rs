//! Serves the MCP server on lines of JSON, and over HTTP.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use super::McpServer;

/// The two directions of a connection whose lines each hold some JSON.
#[derive(Clone)]
struct Lines {
    incoming: Arc<Mutex<Receiver<String>>>,
    outgoing: Sender<String>,
    closing: CancellationToken,
}

impl McpServer {
    /// Serves one caller until its lines end.
    pub async fn serve_lines(self, incoming: Receiver<String>, outgoing: Sender<String>) {
        let lines =
            Lines { incoming: Arc::new(Mutex::new(incoming)), outgoing, closing: self.closing.clone() };
        loop {
            // A handshake that fails has been answered with its error, and the caller may try another.
            if let Ok(connection) = rmcp::serve_server(self.clone(), lines.clone()).await {
                let _ = connection.waiting().await;
                return;
            }
            let incoming = lines.incoming.lock().await;
            if lines.outgoing.is_closed() || (incoming.is_closed() && incoming.is_empty()) {
                return;
            }
        }
    }

    /// Answers one request over HTTP. No state is kept between requests, so a restart of the server costs a caller
    /// nothing. The caller of this must have checked the request's `Host`, `Origin`, size and token.
    pub async fn serve_http<Body>(
        self,
        request: http::Request<Body>,
    ) -> http::Response<
        impl hyper::body::Body<Data = Bytes, Error = std::convert::Infallible> + Send + use<Body>,
    >
    where
        Body: hyper::body::Body<Error: std::fmt::Display> + Send + 'static,
    {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .disable_allowed_hosts()
            .disable_allowed_origins();
        let service = StreamableHttpService::new(
            move || Ok(self.clone()),
            Arc::new(NeverSessionManager::default()),
            config,
        );
        service.handle(request).await
    }
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.outgoing.clone();
        async move {
            outgoing
                .send(serde_json::to_string(&message)?)
                .await
                .map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let Some(line) = self.incoming.lock().await.recv().await else {
                self.closing.cancel();
                return None;
            };
            if let Ok(message) = serde_json::from_str(&line) {
                return Some(message);
            }
            let json: Value = serde_json::from_str(&line).unwrap_or_default();
            let id = serde_json::from_value::<RequestId>(json["id"].clone()).ok();
            let error = ErrorData::invalid_request("that is not a JSON-RPC 2.0 message", None);
            // This future may be dropped at any wait, and the error must go out all the same.
            tokio::spawn(self.send(ServerJsonRpcMessage::error(error, id)));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
