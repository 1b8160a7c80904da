//! Keeps an agent's pinned prompt and tools current: anew for each turn, and as MCP tools come and go.

use super::{Agent, Message};
use crate::actors::supervision::Tasks;
use crate::agent::pin;
use crate::journal;
use crate::mcp::PATIENCE;
use crate::messages::{Entry, EventKind, Pin};
use crate::tools::mcp;

/// What the pin was last checked against.
#[derive(PartialEq)]
pub(super) struct Equipment {
    edition: u64,
    loaded: Vec<String>,
}

impl Agent {
    /// Returns whether the model can be called now. If not, the agent is rung when it can.
    pub(super) fn equip(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<bool> {
        let (servers, role) = (&self.session.bench.servers, self.role);
        if servers.are_awaited(role) {
            self.await_servers(tasks);
            return Ok(false);
        }
        let equipment =
            Equipment { edition: servers.edition(role), loaded: self.transcript.loaded_tools().to_vec() };
        if self.equipment.as_ref() == Some(&equipment) {
            return Ok(true);
        }
        let (pinned, window) =
            (self.transcript.pin(), self.session.models.of(role).current().config().context_tokens);
        let Pin { system, mut tools } = match pinned.filter(|_| !self.transcript.is_open_to_a_pin()) {
            Some(pinned) => Pin::clone(pinned),
            None => pin(role, &self.session.terms, window, &self.session.bench.sandbox),
        };
        tools.retain(|tool| !mcp::is_from_mcp(&tool.name));
        let earlier = pinned.map(|pinned| pinned.tools.as_slice()).unwrap_or_default();
        tools.extend(mcp::offer(servers, role, self.window(), &equipment.loaded, earlier));
        let pin = Pin { system, tools };
        let is_current = pinned.is_some_and(|pinned| **pinned == pin);
        self.equipment = Some(equipment);
        if !is_current {
            self.record([Entry::Pinned(pin)])?;
        }
        Ok(is_current)
    }

    fn await_servers(&mut self, tasks: &mut Tasks<Message>) {
        self.show("waiting for the MCP servers".to_owned());
        let (session, role) = (self.session.clone(), self.role);
        let wait = async move {
            for server in session.bench.servers.await_start(role).await {
                let text = format!(
                    "the MCP server \"{server}\" is not ready after {} s; its tools are added when it is",
                    PATIENCE.as_secs()
                );
                session.preview(None, EventKind::Warning { text });
            }
            Vec::new()
        };
        self.run_errand(wait, tasks);
    }
}
