//! Keeps each MCP server running, from one run to the next.

use std::sync::Arc;

use super::stage::SessionHost;
use super::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::config::{Environment, McpConfig};
use crate::journal;
use crate::mcp::{Report, Server, Servers};
use crate::messages::{EventKind, ServerState};

const ROLE: &str = "mcp_server";

#[derive(Clone)]
struct McpHost {
    stage: Arc<SessionHost>,
    server: Arc<Server>,
}

impl SessionHost {
    /// Makes the stage run the servers of these settings, and no others. One that has failed gets another try.
    pub fn serve_mcp(self: &Arc<Self>, tooling: &McpConfig, env: &Environment) -> Servers {
        let earlier = self.state().mcp.clone();
        let servers = earlier.renewed(tooling, env);
        let stays = |server: &Arc<Server>, among: &Servers| {
            server.state() != ServerState::Failed && among.iter().any(|other| Arc::ptr_eq(server, other))
        };
        earlier
            .iter()
            .filter(|server| !stays(server, &servers))
            .for_each(|server| self.servers.remove(&id(server)));
        for server in servers.iter().filter(|server| server.wiring().is_some() && !stays(server, &earlier)) {
            if server.state() == ServerState::Failed {
                server.set_down(ServerState::Restarting, &server.view().reason);
            }
            let host = McpHost { stage: self.clone(), server: server.clone() };
            self.servers.add(ChildSpec::worker(&id(server), ROLE, &Address::default(), move || host.clone()));
        }
        self.state().mcp = servers.clone();
        servers
    }

    /// The server that this actor runs.
    pub(super) fn mcp_server(&self, actor: &str) -> Option<Arc<Server>> {
        self.state().mcp.iter().find(|server| id(server) == actor).cloned()
    }
}

fn id(server: &Server) -> String {
    format!("mcp:{}", server.settings.name)
}

impl Worker for McpHost {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let host = self.clone();
        tasks.spawn_critical(async move { host.server.run(&|report| host.pass_on(report)).await });
        Ok(())
    }
}

impl McpHost {
    fn pass_on(&self, report: Report) {
        let server = self.server.settings.name.clone();
        self.stage.tell(match report {
            Report::Logged(text) => {
                tracing::debug!(server, text, "an MCP server has logged a line");
                EventKind::ServerLog { server, text }
            }
            Report::Trouble(trouble) => {
                EventKind::Warning { text: format!("the MCP server \"{server}\" {trouble}") }
            }
        });
    }
}
