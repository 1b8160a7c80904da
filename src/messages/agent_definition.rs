//! Defines what an agent is: its prompt, tools, model and limits. A turn or a delegation stores the definition that it
//! runs with, so a resume does not depend on the file that it came from.

use serde::{Deserialize, Serialize};

use super::{Hook, Permission, Role, Toolset};

/// One kind of agent, as its file defines it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentDefinition {
    pub name: Role,
    /// Whether the agent runs as the orchestrator.
    pub is_main: bool,
    /// What the orchestrator is told about when to use the agent.
    pub description: String,
    /// The start of the agent's system prompt.
    pub prompt: String,
    /// The families of tools that the agent has. `None` gives it the usual ones.
    pub toolsets: Option<Vec<Toolset>>,
    /// The rules that narrow those tools. The last one that matches a call decides it.
    pub tool_rules: Vec<ToolRule>,
    /// The rules of the orchestrator that hold for its sub-agents too.
    pub inherited_rules: Vec<ToolRule>,
    /// The model, as the file names it. `None` means the main model.
    pub model: Option<String>,
    pub max_steps: Option<u64>,
    /// The skills that are loaded before the agent's first step.
    pub skills: Vec<String>,
    /// The MCP servers that the file names. `*` stands for all of them.
    pub servers: Vec<String>,
    /// The hooks that run for this agent alone.
    pub hooks: Vec<Hook>,
    /// Whether the agent, as a sub-agent, works in a git worktree of its own.
    pub is_isolated: bool,
}

/// A permission for the calls that match an entry such as `Read` or `Bash(git diff:*)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolRule {
    pub entry: String,
    pub permission: Permission,
}

impl AgentDefinition {
    /// Returns whether a setting that names this role applies to the agent.
    pub fn has_role(&self, role: &Role) -> bool {
        role.is(self.name.as_str()) || (self.is_main && role.is_orchestrator())
    }
}

impl ToolRule {
    /// The entry of the rule that stands for every tool which no later rule names.
    pub const ALL: &str = "*";

    pub fn new(entry: &str, permission: Permission) -> Self {
        Self { entry: entry.to_owned(), permission }
    }
}
