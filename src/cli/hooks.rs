//! `hakase hooks list`: shows each hook, and why one does not run.

use std::path::Path;
use std::process::ExitCode;

use super::{Context, Result};
use crate::config::{DeclaredHook, HookState};
use crate::hooks::runs_in_sandbox;
use crate::messages::text::one_line;
use crate::ui::{self, Palette, Tone};

pub const NONE: &str = "there are no hooks; the setting \"hooks\" adds them";

#[derive(clap::Subcommand)]
pub enum Hooks {
    /// List the hooks of your settings, other agents, plugins and this project
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
}

impl Hooks {
    pub fn execute(self, context: &Context) -> Result {
        let Self::List { json } = self;
        match declared(context, &context.current_folder()?)? {
            hooks if json => ui::print_json(&hooks)?,
            hooks if hooks.is_empty() => context.note(NONE),
            hooks => ui::print(&report(&hooks, context.palette()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns the hooks of the settings and of the agents' files, with keys hidden.
pub fn declared(context: &Context, workspace: &Path) -> Result<Vec<DeclaredHook>> {
    let config = context.with_notices(|_| {}).mcp_config(workspace)?;
    let of_agents = context.library(workspace)?.agents().agents.into_iter().flat_map(|agent| agent.hooks);
    let mut hooks: Vec<DeclaredHook> = config.hooks.into_iter().chain(of_agents).collect();
    let paths = context.path_policy(workspace);
    for hook in &mut hooks {
        let is_sandboxed = |hook| runs_in_sandbox(hook, &paths, &context.env, config.hook_confinement);
        hook.sandboxed = hook.hook.as_ref().is_some_and(is_sandboxed);
        config.secrets.hide_in(&mut hook.command);
    }
    Ok(hooks)
}

/// Returns a block for each hook. The command is shown whole, since the user decides by it whether to trust the hook.
pub fn report(hooks: &[DeclaredHook], palette: Palette) -> String {
    let block = |hook: &DeclaredHook| {
        let tone = match hook.state {
            HookState::Active => Tone::Good,
            HookState::Disabled | HookState::Unsupported => Tone::Quiet,
            HookState::Untrusted | HookState::Lapsed => Tone::Warning,
            HookState::Invalid => Tone::Bad,
        };
        let state = if hook.reason.is_empty() {
            hook.state.name().to_owned()
        } else {
            format!("{}: {}", hook.state.name(), hook.reason)
        };
        let state = if hook.sandboxed { format!("{state}; runs in the sandbox") } else { state };
        format!(
            "{}  {}\n  {}\n  {}",
            palette.paint(Tone::Name, &one_line(&format!("{} {}", hook.event, hook.matcher), 200)),
            palette.paint(tone, &state),
            palette.paint(Tone::Plain, &hook.command.replace('\n', "\n  ")),
            palette.paint(Tone::Quiet, &hook.origin)
        )
    };
    hooks.iter().map(block).collect::<Vec<_>>().join("\n")
}
