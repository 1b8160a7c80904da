//! `hakase permissions`: lists or revokes a workspace's grants.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;

use super::{Context, Error, Result};
use crate::messages::text::one_line;
use crate::sandbox::StoredGrant;
use crate::ui::{self, Palette, Tone};

const NO_GRANTS: &str = "nothing has been granted for this project";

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
            None | Some(Action::List) => (context.grants(&workspace), "GRANTED"),
            Some(Action::Revoke { ids }) => (context.revoke_grants(&workspace, ids)?, "REVOKED"),
        };
        if self.json {
            ui::print_json(&grants)?;
        } else if grants.is_empty() {
            context.note(NO_GRANTS);
        } else {
            ui::print(&table(context.palette(), heading, &grants))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs `/permissions`, which takes `revoke` and ids as the command does.
pub fn in_tui(context: &Context, workspace: &Path, words: &str) -> Result<String> {
    let words: Vec<String> = words.split_whitespace().map(str::to_owned).collect();
    let (grants, heading) = match words.split_first() {
        Some((verb, ids)) if verb == "revoke" => (context.revoke_grants(workspace, ids)?, "REVOKED"),
        Some((verb, _)) if verb != "list" => {
            return Err(Error::Usage("/permissions takes `revoke` and ids".to_owned()));
        }
        _ => (context.grants(workspace), "GRANTED"),
    };
    Ok(if grants.is_empty() { NO_GRANTS.to_owned() } else { table(Palette::PLAIN, heading, &grants) })
}

fn table(palette: Palette, heading: &str, grants: &[StoredGrant]) -> String {
    let row = |stored: &StoredGrant| {
        [(Tone::Quiet, stored.id.clone()), (Tone::Plain, one_line(&stored.grant.to_string(), 500))]
    };
    ui::table(palette, ["ID", heading], grants.iter().map(row).collect())
}
