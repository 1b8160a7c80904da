//! Defines the agents' roles, and the work that the orchestrator delegates to them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AgentId, Invocation, Restriction, ShellState};

/// The kind of an agent, which decides its prompt and its tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Orchestrator,
    WebResearcher,
    CodeInterpreter,
    GeneralPurpose,
}

impl Role {
    pub const SUB_AGENTS: [Self; 3] = [Self::GeneralPurpose, Self::CodeInterpreter, Self::WebResearcher];

    /// Parses a role's name in any letter case, and with spaces or hyphens for underscores.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase().replace(['-', ' '], "_");
        [Self::Orchestrator].into_iter().chain(Self::SUB_AGENTS).find(|role| role.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Orchestrator => "orchestrator",
            Self::WebResearcher => "web_researcher",
            Self::CodeInterpreter => "code_interpreter",
            Self::GeneralPurpose => "general_purpose",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a `delegate_task` call asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelegationRequest {
    pub role: Role,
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
