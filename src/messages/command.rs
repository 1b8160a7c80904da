//! Defines what a front end may ask of a running session, and the responses.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::count;
use super::{AgentId, Event, Role, Seq};

/// A request that is sent to a session's control socket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    /// The sender has stored an entry for this agent. Answered by `Done`, or by `Refused` if the run is over.
    Deliver { agent: AgentId },
    /// Stops the session and its background jobs, and leaves it resumable. Answered by `Done`, or by `StaysOpen`.
    Stop,
    /// Works like `Stop`, but ends no background job.
    Interrupt,
    /// Subscribes to the events after this entry. Answered by a stream of `Events`.
    Attach {
        after: Seq,
        /// The follower cannot answer a question or a request, so the run does not wait for it.
        #[serde(default)]
        is_observer: bool,
    },
    /// Asks for the supervision tree. Answered by `Tree`.
    Tree,
    /// Asks for the state of the MCP servers. Answered by `Servers`.
    Servers,
    /// Kills an actor, or makes it panic. Answered by `Done` or `Refused`.
    Restart { actor: String, panic: bool },
}

/// The answer to a [`Command`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "response", rename_all = "snake_case")]
pub enum Response {
    Done,
    /// The work stops, and a TUI goes on holding the session.
    StaysOpen,
    Refused {
        reason: String,
    },
    /// A batch of events. After a lost connection, a client attaches again from `upto`.
    Events {
        events: Vec<Event>,
        upto: Seq,
    },
    /// The actors of the supervision tree. Parents come before their children.
    Tree {
        actors: Vec<ActorView>,
    },
    Servers {
        servers: Vec<ServerView>,
    },
}

/// One actor of the supervision tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ActorView {
    pub id: String,
    pub role: String,
    pub parent: Option<String>,
    pub restarts: u32,
    pub state: ActorState,
    /// What the actor is doing. It is empty for an actor that only serves others.
    pub step: String,
    /// The time since the actor's last heartbeat.
    pub idle_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActorState {
    Running,
    Restarting,
    /// The actor has exceeded its restart limit.
    Failed,
}

/// One MCP server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerView {
    pub name: String,
    pub state: ServerState,
    /// Why the server is not ready, or else what is wrong with its tools.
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
    /// The project declares it, and the user has not trusted it as it is now.
    Untrusted,
    /// It waits for `hakase mcp login`, and is tried again at the next turn.
    NeedsLogin,
    /// It belongs to an agent that has not been used yet.
    Idle,
}

impl ServerView {
    /// Returns the server's name and state, with its reason or the number of its tools.
    pub fn summary(&self) -> String {
        let state = match self.state {
            ServerState::Failed => "has failed".to_owned(),
            ServerState::NeedsLogin => "needs a sign-in".to_owned(),
            state => format!("is {}", state.name()),
        };
        format!("{} {state}: {}", self.name, self.detail())
    }

    pub fn detail(&self) -> String {
        match (self.state, self.reason.as_str()) {
            (ServerState::Ready, "") => count(self.tools.len(), "tool"),
            (ServerState::Ready, problems) => format!("{}, but {problems}", count(self.tools.len(), "tool")),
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
            Self::Untrusted => "untrusted",
            Self::NeedsLogin => "needs_login",
            Self::Idle => "idle",
        }
    }
}
