//! `hakase trust`, and the same question in the TUI.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::service::{TrustOffer, TrustReport};
use crate::ui::tui::{Confirmation, UiRequest};
use crate::ui::{self, Tone};

#[derive(clap::Args)]
pub struct TrustCommand {
    /// The workspace; by default the current folder
    folder: Option<PathBuf>,
    /// Take the trust back
    #[arg(long)]
    revoke: bool,
}

impl TrustCommand {
    pub fn execute(self, context: &Context) -> Result {
        let workspace = context.current_folder()?.join(self.folder.unwrap_or_default());
        if !workspace.is_dir() {
            return Err(Error::Usage(format!("{} is not a folder; name the workspace", workspace.display())));
        }
        let workspace = context.folder(Some(&workspace))?;
        let print = |line: String| ui::print(&context.palette().paint(Tone::Plain, &line));
        if self.revoke {
            context.revoke_trust(&workspace)?;
            print(format!("{} is not trusted.", workspace.display()))?;
            return Ok(ExitCode::SUCCESS);
        }
        let TrustReport { workspace, in_force, programs, home } = context.trust(&workspace)?;
        if in_force.is_none() && programs.is_empty() && home.is_none() {
            print(format!(
                "There is nothing to trust: {} has no config.json, hooks or MCP servers.",
                workspace.display()
            ))?;
        }
        if let Some(settings) = in_force {
            print(format!("{} is trusted until it changes.", workspace.join("config.json").display()))?;
            for setting in settings {
                print(format!("  now in force: {setting}"))?;
            }
        }
        if !programs.is_empty() {
            print("These may now run, each until it changes:".to_owned())?;
            for program in programs {
                print(format!("  {program}"))?;
            }
        }
        if let Some(home) = home {
            print(format!("The agent may work in {}, and so read and change {home}.", workspace.display()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns what the TUI asks, if anything in this workspace waits for trust.
pub fn offer(context: &Context, workspace: &Path) -> Option<Confirmation> {
    let TrustOffer { ignored, programs, home, trust } = context.trust_offer(workspace)?;
    let mut lines = Vec::new();
    if !ignored.is_empty() {
        lines.push("Its config.json has settings that count only with your trust:".to_owned());
        lines.extend(ignored.iter().map(|setting| format!("• {setting}")));
    }
    if !programs.is_empty() {
        lines.push("These would run with your rights:".to_owned());
        lines.extend(programs.iter().map(|program| format!("• {program}")));
    }
    if let Some(home) = home {
        lines.push(format!(
            "It holds {home}, which commands could read and change. Nothing runs here without your trust."
        ));
    }
    let question = format!("Trust {}?", workspace.display());
    Some(Confirmation { question, details: lines.join("\n"), yes: UiRequest::Trust(trust) })
}
