//! The other agents whose setup hakase uses, and the folders in which they keep it.

use std::path::{Path, PathBuf};

use super::environment::Environment;

/// Another program whose agents, commands, hooks, rules and MCP servers work here.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum OtherAgent {
    Claude,
    Codex,
    Opencode,
}

impl OtherAgent {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Opencode];
    /// The words of the setting `other_agents`, in the order of [`Self::ALL`].
    pub const NAMES: &[&str] = &["claude", "codex", "opencode"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Opencode => "opencode",
        }
    }

    /// Returns the folder that holds the setup which a project shares.
    pub fn project_folder(self, project: &Path) -> PathBuf {
        project.join(format!(".{}", self.name()))
    }

    /// Returns the folder that holds the user's own setup.
    pub fn user_folder(self, env: &Environment) -> Option<PathBuf> {
        let moved_by = |variable: &str| env.get(variable).map(|folder| env.expand_tilde(folder));
        let in_home = || Some(self.project_folder(&env.user_home()?));
        match self {
            Self::Claude => moved_by("CLAUDE_CONFIG_DIR").or_else(in_home),
            Self::Codex => moved_by("CODEX_HOME").or_else(in_home),
            Self::Opencode => Some(env.config_home()?.join("opencode")),
        }
    }

    /// Returns whether this file is a part of the agent's setup.
    pub fn owns(self, file: &Path, env: &Environment) -> bool {
        let names: &[&str] = match self {
            Self::Claude => &[".claude", ".claude.json", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md"],
            Self::Codex => &[".codex"],
            Self::Opencode => &[".opencode", "opencode.json", "opencode.jsonc"],
        };
        self.user_folder(env).is_some_and(|folder| file.starts_with(folder))
            || file.iter().any(|step| names.iter().any(|name| step == *name))
    }
}
