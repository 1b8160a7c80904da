//! `hakase memory`: lists, adds and removes what hakase remembers between sessions.

use std::path::Path;
use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::memory::{Item, SCOPES};
use crate::messages::MemoryScope;
use crate::ui::{self, Palette, Tone};

const NO_ITEMS: &str =
    "nothing is remembered yet; tell an agent to remember something, or use `hakase memory add`";

#[derive(clap::Args)]
pub struct Memory {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the items about you and about this project, and where each came from
    List,
    /// Add an item
    Add {
        /// One fact or preference
        #[arg(required = true)]
        text: Vec<String>,
        /// Where it holds: in every folder, or in this project
        #[arg(long, default_value = "user", value_parser = ["user", "project"], ignore_case = true)]
        scope: String,
    },
    /// Remove an item
    Forget {
        /// Its id, or words that only it contains
        #[arg(required = true)]
        id: Vec<String>,
    },
}

impl Memory {
    pub fn execute(self, context: &Context) -> Result {
        let workspace = context.folder(None)?;
        let (item, done) = match self.action.unwrap_or(Action::List) {
            Action::List => {
                let items = context.memory(&workspace)?.items().map_err(Error::Failed)?;
                match listing(context, &workspace, &items, context.palette())? {
                    _ if self.json => ui::print_json(&items)?,
                    Some(text) => ui::print(&text)?,
                    None => context.note(NO_ITEMS),
                }
                return Ok(ExitCode::SUCCESS);
            }
            Action::Add { text, scope } => {
                let scope = if scope.eq_ignore_ascii_case("project") {
                    MemoryScope::Project
                } else {
                    MemoryScope::User
                };
                (context.remember(&workspace, scope, &text.join(" "))?, "remembered")
            }
            Action::Forget { id } => (context.forget(&workspace, &id.join(" "))?, "forgot"),
        };
        if self.json {
            ui::print_json(&item)?;
        } else {
            ui::print(&ui::sanitize(&format!("{done} {}: {}", item.id, item.text)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs `/memory`, which takes `add` and a text, or `forget` and an id.
pub fn in_tui(context: &Context, workspace: &Path, words: &str) -> Result<String> {
    match words.split_once(' ').unwrap_or((words, "")) {
        ("" | "list", _) => {}
        ("add", text) => drop(context.remember(workspace, MemoryScope::User, text)?),
        ("forget", id) => drop(context.forget(workspace, id)?),
        _ => return Err(Error::Usage("/memory takes `add` and a text, or `forget` and an id".to_owned())),
    }
    let items = context.memory(workspace)?.items().map_err(Error::Failed)?;
    Ok(listing(context, workspace, &items, Palette::PLAIN)?.unwrap_or(NO_ITEMS.to_owned()))
}

/// Returns each scope's items under the name of its file, or `None` if there are none. No item is cut short.
fn listing(context: &Context, workspace: &Path, items: &[Item], palette: Palette) -> Result<Option<String>> {
    let memory = context.memory(workspace)?;
    let mut lines = Vec::new();
    for scope in SCOPES.into_iter().filter(|scope| items.iter().any(|item| item.scope == *scope)) {
        lines.push(
            palette.paint(Tone::Strong, &format!("{}: {}", scope.name(), memory.file(scope).display())),
        );
        lines.extend(items.iter().filter(|item| item.scope == scope).map(|item| {
            let source = palette.paint(Tone::Quiet, &format!("({})", item.source));
            format!(
                "  {}  {} {source}",
                palette.paint(Tone::Name, &item.id),
                palette.paint(Tone::Plain, &item.full_text())
            )
        }));
    }
    Ok((!lines.is_empty()).then(|| lines.join("\n")))
}
