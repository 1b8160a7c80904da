//! What a skill requires, and which of that is missing.

use std::os::unix::fs::PermissionsExt;

use crate::config::Environment;
use crate::documents::front_matter::FrontMatter;
use crate::messages::Toolset;
use crate::messages::text::clip;

#[derive(Clone, Debug, Default)]
pub struct Requirements {
    pub toolsets: Vec<String>,
    pub programs: Vec<String>,
    pub variables: Vec<String>,
}

/// What a session has.
pub struct Capabilities<'a> {
    pub env: &'a Environment,
    /// The orchestrator's.
    pub toolsets: &'a [Toolset],
    pub servers: Vec<String>,
    pub has_browser: bool,
}

impl Requirements {
    pub(super) fn of(matter: &FrontMatter) -> Self {
        let metadata = matter.get("metadata");
        let listed = |key: &str| {
            [matter.get(key), metadata.get(key), metadata.get("hermes").get(key)]
                .map(|value| value.words())
                .concat()
        };
        Self {
            toolsets: listed("requires_toolsets"),
            programs: listed("requires_cli"),
            variables: listed("requires_env"),
        }
    }

    pub fn lacks_tools(&self, means: &Capabilities) -> bool {
        self.toolsets.iter().any(|name| !means.has_toolset(name))
    }

    /// Everything that is missing, in one phrase.
    pub fn unmet(&self, means: &Capabilities) -> Option<String> {
        let is_runnable = |file: std::path::PathBuf| {
            file.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
        };
        let toolsets = self.toolsets.iter().filter(|name| !means.has_toolset(name)).map(|name| {
            match name.to_lowercase().as_str() {
                "browser" => "a browser MCP server (`hakase mcp add`)".to_owned(),
                _ => format!("the toolset {}", clip(name, 60)),
            }
        });
        let programs = self.programs.iter().filter(|name| !means.env.programs(name).any(is_runnable));
        let variables = self.variables.iter().filter(|name| means.env.get(name).is_none());
        let missing: Vec<String> = toolsets
            .chain(programs.map(|name| format!("the program {} on PATH", clip(name, 60))))
            .chain(variables.map(|name| format!("the variable {}", clip(name, 60))))
            .collect();
        (!missing.is_empty()).then(|| missing.join(", "))
    }
}

impl Capabilities<'_> {
    /// By our name, by Hermes's, or by that of an MCP server. What a sub-agent has counts too.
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
