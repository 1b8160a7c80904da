//! `hakase permissions`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;

use super::{Context, Error, Result};
use crate::messages::text::{clip, one_line};
use crate::sandbox::{Grants, StoredGrant};
use crate::ui::{self, Palette, Tone};

const NONE: &str = "nothing has been granted for this project";

#[derive(clap::Args)]
pub struct Permissions {
    #[command(subcommand)]
    action: Option<Action>,
    /// The project; by default the current folder
    #[arg(long, global = true, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    /// Print one JSON array
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Show what `approve --always` has granted for this project
    List,
    /// Take grants back; it holds from the next call on, in running sessions too
    Revoke {
        /// As `list` shows them; by default all of this project's
        ids: Vec<String>,
    },
}

impl Permissions {
    pub fn execute(self, context: &Context) -> Result {
        let workspace = context.folder(self.workspace.as_deref())?;
        let (grants, heading) = match &self.action {
            None | Some(Action::List) => (Grants::of(&context.home, &workspace).list(), "GRANTED"),
            Some(Action::Revoke { ids }) => (revoke(context, &workspace, ids)?, "REVOKED"),
        };
        if self.json {
            ui::print_json(&grants)?;
        } else if grants.is_empty() {
            context.note(NONE);
        } else {
            ui::print(&table(context.palette(), heading, &grants))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// `/permissions`, which takes `revoke` and ids as the command does.
pub fn in_tui(context: &Context, workspace: &Path, words: &str) -> Result<String> {
    let words: Vec<String> = words.split_whitespace().map(str::to_owned).collect();
    let (grants, heading) = match words.split_first() {
        Some((verb, ids)) if verb == "revoke" => (revoke(context, workspace, ids)?, "REVOKED"),
        Some((verb, _)) if verb != "list" => {
            return Err(Error::Usage("/permissions takes `revoke` and ids".to_owned()));
        }
        _ => (Grants::of(&context.home, workspace).list(), "GRANTED"),
    };
    Ok(if grants.is_empty() { NONE.to_owned() } else { table(Palette::PLAIN, heading, &grants) })
}

/// Returns those that were revoked. With an unknown id, none is.
fn revoke(context: &Context, workspace: &Path, ids: &[String]) -> Result<Vec<StoredGrant>> {
    let store = Grants::of(&context.home, workspace);
    let mut grants = store.list();
    if let Some(unknown) = ids.iter().find(|id| grants.iter().all(|grant| grant.id != **id)) {
        return Err(Error::Usage(format!(
            "{} has no grant \"{}\"; `hakase permissions` lists them",
            workspace.display(),
            clip(unknown, 60)
        )));
    }
    grants.retain(|grant| ids.is_empty() || ids.contains(&grant.id));
    grants.iter().try_for_each(|grant| store.revoke(grant))?;
    Ok(grants)
}

fn table(palette: Palette, heading: &str, grants: &[StoredGrant]) -> String {
    let row = |stored: &StoredGrant| {
        [(Tone::Quiet, stored.id.clone()), (Tone::Plain, one_line(&stored.grant.to_string(), 500))]
    };
    ui::table(palette, ["ID", heading], grants.iter().map(row).collect())
}
