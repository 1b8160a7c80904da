//! Keeps each MCP server running, from one run to the next.

use std::sync::Arc;

use super::host::SessionHost;
use crate::actors::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::config::{Environment, McpConfig};
use crate::journal;
use crate::mcp::{Report, Server, Servers};
use crate::messages::{EventKind, ServerState};

const ROLE: &str = "mcp_server";

#[derive(Clone)]
struct McpActor {
    host: Arc<SessionHost>,
    server: Arc<Server>,
}

impl SessionHost {
    /// Makes the host run the servers of these settings, and no others. One that has failed gets another try.
    pub fn serve_mcp(self: &Arc<Self>, config: &McpConfig, env: &Environment) -> Servers {
        let earlier = self.state.lock().mcp.clone();
        let servers = earlier.reconfigured(config, env);
        let is_kept = |server: &Arc<Server>, among: &Servers| {
            !server.has_given_up() && among.iter().any(|other| Arc::ptr_eq(server, other))
        };
        for server in earlier.iter().filter(|server| !is_kept(server, &servers)) {
            self.servers.remove(&actor_id(server));
        }
        for server in
            servers.iter().filter(|server| server.connection_config().is_some() && !is_kept(server, &earlier))
        {
            if server.has_given_up() {
                server.set_down(ServerState::Restarting, &server.view().reason);
            }
            let actor = McpActor { host: self.clone(), server: server.clone() };
            self.servers
                .add(ChildSpec::worker(&actor_id(server), ROLE, &Address::default(), move || actor.clone()));
        }
        self.state.lock().mcp = servers.clone();
        servers
    }

    /// Returns the server that this actor runs, if it is an MCP server's actor.
    pub(super) fn mcp_server(&self, actor: &str) -> Option<Arc<Server>> {
        self.state.lock().mcp.iter().find(|server| actor_id(server) == actor).cloned()
    }
}

fn actor_id(server: &Server) -> String {
    format!("mcp:{}", server.settings.name)
}

impl Worker for McpActor {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let actor = self.clone();
        tasks.spawn_critical(async move { actor.server.run(&|report| actor.forward(report)).await });
        Ok(())
    }
}

impl McpActor {
    fn forward(&self, report: Report) {
        let server = self.server.settings.name.clone();
        self.host.emit_live(match report {
            Report::Logged(text) => {
                tracing::debug!(server, text, "an MCP server has logged a line");
                EventKind::ServerLog { server, text }
            }
            Report::Problem(problem) => {
                EventKind::Warning { text: format!("the MCP server \"{server}\" {problem}") }
            }
        });
    }
}
