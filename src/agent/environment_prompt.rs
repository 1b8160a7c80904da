//! Writes the parts of the system prompt that describe where an agent works.

use crate::config::Worktree;
use crate::messages::Toolset;
use crate::messages::text::one_line;
use crate::sandbox::{Access, Sandbox, SandboxBackend};
use crate::skills::python::{REGISTRY, Registry};
use crate::tools::ToolServices;

const MAX_SKILLS: usize = 40;
const MAX_DESCRIPTION_CHARS: usize = 240;

/// Describes the working folder and, to an agent that can run commands, the sandbox.
pub fn describe_workspace(sandbox: &Sandbox, toolsets: &[Toolset]) -> String {
    let folder = sandbox.paths.workspace().display();
    let mut location = format!("You are in the folder {folder}. Give paths relative to it.");
    if let Some(Worktree { branch, .. }) = &sandbox.worktree {
        location += &format!(
            " It is your own git worktree of the user's project: a path in their folder means the same path here. Stay on \
             the branch {branch} and use no git stash, since the rest of the repository is shared. hakase commits your \
             changes when you answer."
        );
    }
    if !toolsets.contains(&Toolset::Exec) && !toolsets.contains(&Toolset::Python) {
        return location;
    }
    let files = match &sandbox.backend {
        SandboxBackend::Off => "",
        backend if backend.has_mounts() => {
            "only what you write here reaches the user, since /tmp and ~ are private; their other files are closed, \
             and secrets in files such as .env are stand-ins; "
        }
        backend if backend.is_enforced() => {
            "write here or in $TMPDIR; ~ is private, and the user's other files are closed; "
        }
        _ => "keep to this folder and $TMPDIR; ",
    };
    let network = if sandbox.config.allow_network { "open" } else { "closed" };
    format!("{location} Sandbox {}: {files}the network is {network}.", sandbox.backend.name())
}

/// Lists the saved Python skills, the latest first. The list is empty if there are none, or if the agent
/// could use none.
pub fn saved_skills(ToolServices { sandbox, library, .. }: &ToolServices, toolsets: &[Toolset]) -> String {
    let heading = if toolsets.contains(&Toolset::Python) {
        "Saved skills, for `from skills.<name> import ...`:"
    } else if toolsets.contains(&Toolset::Delegate) {
        "code_interpreter has these saved Python skills:"
    } else {
        return String::new();
    };
    let file = sandbox.paths.resolve(REGISTRY, Access::Read).ok();
    let registry = match file.map(|file| Registry::read(&file)).transpose() {
        Ok(registry) => registry.unwrap_or_default(),
        Err(problem) => return one_line(&problem, MAX_DESCRIPTION_CHARS),
    };
    let mut usable =
        registry.usable(sandbox.paths.workspace()).filter(|module| !library.catalog.shadows(module));
    let mut lines: Vec<String> = (usable.by_ref().take(MAX_SKILLS))
        .map(|skill| format!("- {}: {}", skill.name, one_line(skill.description, MAX_DESCRIPTION_CHARS)))
        .collect();
    if usable.next().is_some() {
        lines.push(format!("- more are listed in {}", REGISTRY));
    }
    if lines.is_empty() { String::new() } else { format!("{heading}\n{}", lines.join("\n")) }
}
