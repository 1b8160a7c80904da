//! Checks a skill's requirements against what a session has.

use std::os::unix::fs::PermissionsExt;

use serde::{Deserialize, Serialize};

use crate::config::Environment;
use crate::documents::front_matter::FrontMatter;
use crate::messages::Toolset;
use crate::messages::text::clip;

/// The toolsets, programs and environment variables that a skill's front matter requires.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requirements {
    pub toolsets: Vec<String>,
    pub programs: Vec<String>,
    pub variables: Vec<String>,
}

/// What a session has that a skill may require.
pub struct Capabilities<'a> {
    pub env: &'a Environment,
    /// The orchestrator's toolsets.
    pub toolsets: &'a [Toolset],
    /// The names of the session's MCP servers.
    pub servers: Vec<String>,
    pub has_browser: bool,
}

impl Requirements {
    pub(super) fn of(front_matter: &FrontMatter) -> Self {
        if !front_matter.source().is_some_and(|source| source.to_ascii_lowercase().contains("requires")) {
            return Self::default();
        }
        let metadata = front_matter.get("metadata");
        let listed = |key: &str| {
            [front_matter.get(key), metadata.get(key), metadata.get("hermes").get(key)]
                .map(|value| value.words())
                .concat()
        };
        Self {
            toolsets: listed("requires_toolsets"),
            programs: listed("requires_cli"),
            variables: listed("requires_env"),
        }
    }

    /// Returns whether a required toolset is missing. It does not check programs or variables.
    pub fn lacks_tools(&self, capabilities: &Capabilities) -> bool {
        self.toolsets.iter().any(|name| !capabilities.has_toolset(name))
    }

    /// Returns one phrase that lists everything that is missing, or `None` if all requirements are met.
    pub fn unmet(&self, capabilities: &Capabilities) -> Option<String> {
        let is_runnable = |file: std::path::PathBuf| {
            file.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
        };
        let toolsets = self.toolsets.iter().filter(|name| !capabilities.has_toolset(name)).map(|name| {
            match name.to_lowercase().as_str() {
                "browser" => "a browser MCP server (`hakase mcp add`)".to_owned(),
                _ => format!("the toolset {}", clip(name, 60)),
            }
        });
        let programs = self.programs.iter().filter(|name| !capabilities.env.programs(name).any(is_runnable));
        let variables = self.variables.iter().filter(|name| capabilities.env.get(name).is_none());
        let missing: Vec<String> = toolsets
            .chain(programs.map(|name| format!("the program {} on PATH", clip(name, 60))))
            .chain(variables.map(|name| format!("the variable {}", clip(name, 60))))
            .collect();
        (!missing.is_empty()).then(|| missing.join(", "))
    }
}

impl Capabilities<'_> {
    /// Returns whether the session has a toolset, given by our name for it, by Hermes's name, or by the name of an
    /// MCP server. A toolset that the orchestrator can reach through a sub-agent counts too.
    pub fn has_toolset(&self, name: &str) -> bool {
        let (toolset, is_delegable) = match name.to_lowercase().replace('-', "_").as_str() {
            "browser" => return self.has_browser,
            "mcp" => return !self.servers.is_empty(),
            "files" | "file" => (Toolset::Files, true),
            "exec" | "terminal" | "shell" | "bash" => (Toolset::Exec, true),
            "python" | "code_execution" | "code" => (Toolset::Python, true),
            "web" | "search" => (Toolset::Web, true),
            "vision" => (Toolset::Vision, true),
            "skills" => (Toolset::Skills, true),
            "delegate" | "delegation" => (Toolset::Delegate, false),
            "clarify" => (Toolset::Clarify, false),
            "tasks" | "todo" => (Toolset::Tasks, false),
            "schedule" | "cronjob" => (Toolset::Schedule, false),
            "knowledge" | "memory" => (Toolset::Knowledge, false),
            other => {
                return self.servers.iter().any(|server| {
                    server.to_lowercase().replace('-', "_") == other.trim_start_matches("mcp_")
                });
            }
        };
        self.toolsets.contains(&toolset) || (is_delegable && self.toolsets.contains(&Toolset::Delegate))
    }
}
