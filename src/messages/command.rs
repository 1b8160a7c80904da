//! What a front end may ask of a running session, and what comes back.

use serde::{Deserialize, Serialize};

use super::text::count;
use super::{AgentId, Event, Role, Seq};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    /// The sender has stored an entry for this agent. Answered by `Done`, or by `Refused` if the run is over.
    Deliver { agent: AgentId },
    /// Stop the session, leaving it resumable. Answered by `Done`, or by `StaysOpen`.
    Stop,
    /// Answered by `Events`, again and again, starting after that entry.
    Attach { after: Seq },
    /// Answered by `Tree`.
    Tree,
    /// Answered by `Servers`.
    Servers,
    /// Kill an actor, or make it panic. Answered by `Done` or `Refused`.
    Restart { actor: String, panic: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "response", rename_all = "snake_case")]
pub enum Response {
    Done,
    /// The work stops, and a TUI goes on holding the session.
    StaysOpen,
    Refused {
        reason: String,
    },
    /// `upto` is where to attach again after a lost connection.
    Events {
        events: Vec<Event>,
        upto: Seq,
    },
    /// Parents come before their children.
    Tree {
        actors: Vec<ActorView>,
    },
    Servers {
        servers: Vec<ServerView>,
    },
}

/// One actor of the supervision tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorView {
    pub id: String,
    pub role: String,
    pub parent: Option<String>,
    pub restarts: u32,
    pub state: ActorState,
    /// What it is doing; empty for an actor that only serves others.
    pub step: String,
    /// Time since its last sign of life.
    pub idle_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActorState {
    Running,
    Restarting,
    /// Past its restart limit.
    Failed,
}

/// One MCP server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerView {
    pub name: String,
    pub state: ServerState,
    /// Why it is not ready, or else what is amiss with its tools.
    pub reason: String,
    /// Its command or its address.
    pub target: String,
    pub roles: Vec<Role>,
    pub tools: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    Starting,
    Ready,
    /// It has ended, or did not start, and is being tried again.
    Restarting,
    /// It is not tried again before the next turn.
    Failed,
    Disabled,
    /// Its settings cannot be used.
    Invalid,
}

impl ServerView {
    /// Its name and state, with its reason or the number of its tools.
    pub fn summary(&self) -> String {
        let verb = if self.state == ServerState::Failed { "has" } else { "is" };
        format!("{} {verb} {}: {}", self.name, self.state.name(), self.detail())
    }

    pub fn detail(&self) -> String {
        match (self.state, self.reason.as_str()) {
            (ServerState::Ready, "") => count(self.tools.len(), "tool"),
            (ServerState::Ready, flaws) => format!("{}, but {flaws}", count(self.tools.len(), "tool")),
            (_, reason) => reason.to_owned(),
        }
    }
}

impl ServerState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Restarting => "restarting",
            Self::Failed => "failed",
            Self::Disabled => "disabled",
            Self::Invalid => "invalid",
        }
    }
}
