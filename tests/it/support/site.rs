//! Web sites and MCP servers for the agent to use, on loopback.

use axum::Router;
use axum::serve::ListenerExt;
use tokio::sync::oneshot;

use super::{Answer, Rig, Value, call, json};

pub const MCP_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/support/mcp_server.py");

/// Serves until it is dropped.
pub struct Site {
    pub origin: String,
    _stop: oneshot::Sender<()>,
}

impl Site {
    pub fn start(routes: Router) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (origin, (stop, stopped)) =
            (format!("http://{}", listener.local_addr().unwrap()), oneshot::channel());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(
                    axum::serve(listener.tap_io(|tcp| drop(tcp.set_nodelay(true))), routes).into_future(),
                );
                let _ = stopped.await;
            });
            runtime.shutdown_background();
        });
        Self { origin, _stop: stop }
    }
}

impl Rig {
    /// The orchestrator has the web tools, and may reach loopback. `web` is added to those settings.
    pub fn browsing(mut web: Value) -> Self {
        web["allow_hosts"] = json!(["127.0.0.1"]);
        Self::new(super::steps([])).configured(json!({"toolsets": ["web", "delegate"], "web": web}))
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.origin())
    }

    pub fn page(&self, path: &str, media_type: &str, body: impl Into<Vec<u8>>) -> String {
        self.serve(path, Answer::Http(200, vec![("content-type", media_type.to_owned())], body.into()));
        self.at(path)
    }
}

pub fn fetch(url: &str) -> Answer {
    call("fetch_url", json!({"url": url}))
}

/// The settings of the mock MCP server with these quirks.
pub fn mock_mcp(quirks: &[&str]) -> Value {
    json!({"command": "python3", "args": ([&[MCP_SERVER], quirks].concat())})
}
