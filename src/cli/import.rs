//! `hakase import`: imports the scheduled jobs and the tasks of the Go version of hakase.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::service::{ImportReport, ImportResult, ImportedItem};
use crate::ui::{self, Tone};

#[derive(clap::Args)]
pub struct Import {
    /// Where you ran the Go hakase: its tasks.json is read, and the jobs will work there [default: here]
    folder: Option<PathBuf>,
    /// Show what would be imported, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl Import {
    pub fn execute(self, context: &Context) -> Result {
        let ImportReport { items, faults } =
            context.import(self.folder.as_deref().unwrap_or(Path::new(".")), self.dry_run)?;
        if self.json {
            ui::print_json(&items)?;
        } else if !items.is_empty() {
            ui::print(&self.report(context, &items))?;
        }
        match faults.is_empty() {
            true => Ok(ExitCode::SUCCESS),
            false => Err(Error::Failed(format!("{}. Mend that, and import again", faults.join("; ")))),
        }
    }

    fn report(&self, context: &Context, items: &[ImportedItem]) -> String {
        let line = |item: &ImportedItem| {
            let (tone, verb) = match item.status {
                ImportResult::Imported if self.dry_run => (Tone::Good, "would import"),
                ImportResult::Imported => (Tone::Good, "imported"),
                _ => (Tone::Warning, "skipped"),
            };
            let id = item.id.as_ref().filter(|id| **id != item.source).map(|id| format!(" as {id}"));
            let notes: String = item.notes.iter().map(|note| format!("\n  {note}")).collect();
            let rest = format!("{} \"{}\"{}{notes}\n", item.kind, item.name, id.unwrap_or_default());
            format!("{} {}", context.palette().paint(tone, verb), ui::sanitize(&rest))
        };
        let number = |status| items.iter().filter(|item| item.status == status).count();
        format!(
            "{}{} new, {} imported earlier, {} skipped. {}",
            items
                .iter()
                .filter(|item| item.status != ImportResult::AlreadyImported)
                .map(line)
                .collect::<String>(),
            number(ImportResult::Imported),
            number(ImportResult::AlreadyImported),
            number(ImportResult::Skipped),
            if self.dry_run { "Nothing was stored." } else { "The original files are as they were." }
        )
    }
}
