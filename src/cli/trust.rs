//! `hakase trust`, and the confirmation that a workspace with a home folder in it needs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use super::{Context, Error, Result};
use crate::config::{Home, Trust, Warnings};
use crate::messages::{SandboxMode, TurnConfig};
use crate::sandbox::write_privately;
use crate::ui::tui::{Confirmation, UiRequest};
use crate::ui::{self, Tone, keyboard};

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
        context.refuse_agents("trust")?;
        let workspace = context.current_folder()?.join(self.folder.unwrap_or_default());
        if !workspace.is_dir() {
            return Err(Error::Usage(format!("{} is not a folder; name the workspace", workspace.display())));
        }
        let mut trust = Trust::of(&context.home, &workspace);
        let (workspace, palette) = (trust.workspace.clone(), context.palette());
        let say = |line: String| ui::print(&palette.paint(Tone::Plain, &line));
        let record = trust.file(&context.home);
        let forget = || match fs::remove_file(&record) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
        if self.revoke {
            forget()?;
            say(format!("{} is not trusted.", workspace.display()))?;
            return Ok(ExitCode::SUCCESS);
        }

        let (mut warnings, file) = (Warnings::default(), workspace.join("config.json"));
        // A file may be unusable for the very reason that it is not trusted yet.
        let _ = context.config_quietly(&workspace, &mut warnings);
        let has_config = (trust.include_config())
            .map_err(|error| Error::Failed(format!("{} cannot be read: {error}", file.display())))?;
        let home = home_within(context, &workspace);
        if !has_config && home.is_none() {
            forget()?;
            say(format!("There is nothing to trust: {} has no config.json.", workspace.display()))?;
            return Ok(ExitCode::SUCCESS);
        }
        trust.despite_home = home.is_some();
        store(context, &trust)?;
        if has_config {
            say(format!("{} is trusted until it changes.", file.display()))?;
            Trust::withheld(&warnings).try_for_each(|setting| say(format!("  now in force: {setting}")))?;
        }
        if let Some(home) = home {
            say(format!("The agent may work in {}, and so read and change {home}.", workspace.display()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// What the TUI asks, if anything in this workspace waits for trust.
pub fn offer(context: &Context, workspace: &Path) -> Option<Confirmation> {
    // The file is read first, so that no later version of it is trusted unseen.
    let (earlier, mut warnings) = (Trust::of(&context.home, workspace), Warnings::default());
    let mut trust = earlier.clone();
    let has_config = trust.include_config().unwrap_or(false);
    let config = context.config_quietly(workspace, &mut warnings);
    let withheld = Trust::objections(&warnings).filter(|_| has_config).map(|text| format!("• {text}"));
    let mut lines: Vec<String> = withheld.collect();
    if lines.is_empty() {
        trust = earlier;
    } else {
        lines.insert(0, "Its config.json has settings that count only with your trust:".to_owned());
    }
    if let Some(home) = config.ok().and_then(|config| unconfirmed_home(context, &config.terms, workspace)) {
        lines.push(format!(
            "It holds {home}, which commands could read and change. Nothing runs here without your trust."
        ));
        trust.despite_home = true;
    }
    let question = format!("Trust {}?", workspace.display());
    (!lines.is_empty()).then(|| Confirmation {
        question,
        details: lines.join("\n"),
        yes: UiRequest::Trust(trust),
    })
}

pub async fn confirm_workspace(context: &Context, terms: &TurnConfig, workspace: &Path) -> Result<()> {
    let Some(objection) = objection(context, terms, workspace) else { return Ok(()) };
    if !context.can_ask() {
        return Err(Error::Usage(objection));
    }
    context.warn(&objection);
    if !keyboard::confirm("Work here all the same, from now on?").await {
        return Err(Error::Usage("the workspace was not confirmed, so nothing was run".to_owned()));
    }
    store(context, &Trust { despite_home: true, ..Trust::of(&context.home, workspace) })
}

pub fn objection(context: &Context, terms: &TurnConfig, workspace: &Path) -> Option<String> {
    let home = unconfirmed_home(context, terms, workspace)?;
    Some(format!(
        "the workspace {} holds {home}, which commands could read and change; work in a project's folder, or \
         confirm with `hakase trust`",
        workspace.display()
    ))
}

/// Landlock cannot close a part of a folder that is open, so such a workspace would leave nothing protected.
fn unconfirmed_home(context: &Context, terms: &TurnConfig, workspace: &Path) -> Option<&'static str> {
    let is_open =
        terms.sandbox.mode != SandboxMode::Off && terms.roots.write.iter().any(|root| root == workspace);
    home_within(context, workspace).filter(|_| is_open && !Trust::of(&context.home, workspace).despite_home)
}

fn home_within(context: &Context, workspace: &Path) -> Option<&'static str> {
    let lies_inside = |home: &Path| home.canonicalize().as_deref().unwrap_or(home).starts_with(workspace);
    if context.env.user_home().is_some_and(|home| lies_inside(&home)) {
        Some("your home folder with its credentials")
    } else {
        lies_inside(context.home.path()).then_some("hakase's home with its keys")
    }
}

pub fn store(context: &Context, trust: &Trust) -> Result<()> {
    let (file, text) =
        (trust.file(&context.home), serde_json::to_vec_pretty(trust).map_err(io::Error::from)?);
    Home::create_private(context.home.path())
        .and_then(|()| write_privately(&file, &text))
        .map_err(|error| Error::Failed(format!("{} cannot be written: {error}", file.display())))
}
