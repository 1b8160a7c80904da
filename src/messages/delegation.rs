//! Defines the work that the orchestrator delegates to them.

use serde::{Deserialize, Serialize};

use super::{AgentDefinition, AgentId, Invocation, Restriction, Role, ShellState};

/// What a `delegate_task` call asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelegationRequest {
    pub role: Role,
    /// The definition that a new sub-agent runs with. A request of journal format 4 has none, and its role is built in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<Box<AgentDefinition>>,
    pub goal: String,
    pub context: String,
    pub background: bool,
    /// The model's own name for the task, repeated in the report.
    pub task_id: Option<String>,
    /// A skill that runs in a sub-agent of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<Invocation>,
    /// The orchestrator's tool restrictions, which also apply to its sub-agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restrictions: Vec<Restriction>,
    /// The orchestrator's folder and variables, with which its sub-agent starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<Box<ShellState>>,
    /// The sub-agent that is to take this on, with all that it knows from its earlier work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows_up: Option<AgentId>,
}

impl DelegationRequest {
    pub fn new(role: Role, goal: String, context: String) -> Self {
        Self {
            role,
            definition: None,
            goal,
            context,
            background: false,
            task_id: None,
            skill: None,
            restrictions: Vec::new(),
            shell: None,
            follows_up: None,
        }
    }
}

/// How a delegation got its sub-agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A new sub-agent was created for it.
    Fresh,
    /// A sub-agent was already working on an identical request.
    Joined,
    /// An identical request was completed a short while ago, and nothing has changed since.
    Reused,
    /// A sub-agent that had finished was given more to do.
    Continued,
}
