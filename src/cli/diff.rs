//! `hakase diff` and `/diff`: show what a session has changed.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use super::{Context, Result};
use crate::messages::{ChangeKind, FileChange, SessionId};
use crate::ui::tui::UiUpdate;
use crate::ui::{self, Tone};

const NO_CHANGES: &str = "no change is on record";

#[derive(clap::Args)]
pub struct Diff {
    /// The session; by default this folder's latest
    id: Option<SessionId>,
    /// Show only the changes of this prompt, counted from 1
    #[arg(long, value_name = "N")]
    turn: Option<usize>,
    /// Print the files as one JSON array
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub async fn execute(self, context: &Context) -> Result {
        let id = match self.id {
            Some(id) => id,
            None => context.latest_session_in(&context.current_folder()?)?.id,
        };
        let diff = context.diff(&id, self.turn).await?;
        if self.json {
            ui::print_json(&diff.files)?;
        } else if diff.files.is_empty() {
            context.note(NO_CHANGES);
        } else if io::stdout().is_terminal() {
            let palette = context.palette();
            let text: String = diff.files.iter().map(unified).collect();
            let lines: Vec<String> =
                text.lines().map(|line| palette.paint(ui::diff_tone(line), line)).collect();
            ui::print(&lines.join("\n"))?;
        } else {
            // A program such as `git apply` needs the lines exactly as they are.
            io::stdout().write_all(diff.files.iter().map(unified).collect::<String>().as_bytes())?;
        }
        for warning in diff.warnings() {
            context.warn(&warning);
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs `/diff`.
pub async fn in_tui(context: Context, id: SessionId, turn: Option<usize>) -> Result<UiUpdate> {
    let no_changes = UiUpdate::Note(Tone::Quiet, NO_CHANGES.to_owned());
    if context.find_session(&id)?.is_none() {
        return Ok(no_changes);
    }
    let diff = context.diff(&id, turn).await?;
    let warnings = diff.warnings();
    Ok(if diff.files.is_empty() && warnings.is_empty() {
        no_changes
    } else {
        UiUpdate::Diff(diff.files, warnings)
    })
}

/// Returns one file's part of a unified diff. A file that has no hunks gets a comment.
fn unified(change: &FileChange) -> String {
    let name = |side: &str| match change.path.contains(|c: char| c.is_control() || c == '"') {
        true => format!("{:?}", format!("{side}/{}", change.path)),
        false => format!("{side}/{}", change.path),
    };
    let name_unless = |kind: ChangeKind, side: &str| {
        if change.extent.kind == kind { "/dev/null".to_owned() } else { name(side) }
    };
    match change.diff.as_deref() {
        Some(hunks) if hunks.starts_with("@@") => {
            format!(
                "--- {}\n+++ {}\n{hunks}",
                name_unless(ChangeKind::Created, "a"),
                name_unless(ChangeKind::Deleted, "b")
            )
        }
        note => format!(
            "# {} {} {}\n",
            ui::change_verb(change.extent.kind),
            name("b").replacen("b/", "", 1),
            note.unwrap_or("(empty)")
        ),
    }
}
