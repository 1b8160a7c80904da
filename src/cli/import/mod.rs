//! `hakase import`: takes over the jobs and tasks of the Go hakase, and leaves its files as they are.

mod jobs;
mod source;
mod tasks;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use self::source::{Record, Source};
use super::library::Library;
use super::{Context, Error, Result, trust};
use crate::config::Secrets;
use crate::control::wakeup;
use crate::journal::{self, ImportTx, Journal};
use crate::messages::Timestamp;
use crate::messages::text::{count, one_line};
use crate::schedule::jobs::NO_SCHEDULER;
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

struct Destination<'a> {
    workspace: &'a Path,
    secrets: &'a Secrets,
    /// Why a job could not load this skill.
    skill_problem: &'a dyn Fn(&str) -> Option<String>,
    now: Timestamp,
}

/// What became of one job or task.
#[derive(Serialize)]
struct Item {
    kind: &'static str,
    /// Its id in the Go hakase.
    source: String,
    name: String,
    status: ImportResult,
    id: Option<String>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum ImportResult {
    Imported,
    AlreadyImported,
    Skipped,
}

type Importer = fn(&ImportTx, &[Record], &Destination) -> journal::Result<Vec<Item>>;

impl Import {
    pub fn execute(self, context: &Context) -> Result {
        context.refuse_agents("import")?;
        let workspace = context.folder(self.folder.as_deref())?;
        let (journal, secrets) = (context.journal()?, context.secrets(&workspace));
        let catalog = Library::at(&context.with_notices(|_, _| {}), &workspace)
            .map(|library| library.places().discover());
        let skill_problem = |name: &str| {
            catalog
                .as_ref()
                .ok()?
                .find(name)
                .err()
                .map(|problem| format!("its runs will fail, since {problem}"))
        };
        let to = Destination {
            workspace: &workspace,
            secrets: &secrets,
            skill_problem: &skill_problem,
            now: Timestamp::now(),
        };

        let config = context.config_quietly(&workspace, &mut Default::default()).ok();
        if let Some(objection) =
            config.and_then(|config| trust::objection(context, &config.terms, &workspace))
        {
            return Err(Error::Usage(format!(
                "name the folder in which you ran the Go hakase. Here no job could run: {objection}"
            )));
        }

        let sources: [(Source, Importer); 2] =
            [(Source::jobs(&context.home), jobs::import), (Source::tasks(&workspace), tasks::import)];
        let (mut items, mut faults) = (Vec::new(), Vec::new());
        for (source, import) in &sources {
            let Some(stamp) = source.stamp() else { continue };
            match source.records() {
                Ok(records) => items.extend(journal.import(self.dry_run, |intake| {
                    intake.remember(&source.path.to_string_lossy(), &stamp)?;
                    import(intake, &records, &to)
                })?),
                Err(problem) => {
                    faults.push(format!("{} is not imported, since {problem}", source.path.display()))
                }
            }
        }
        items.iter_mut().for_each(|item| secrets.hide_in(&mut item.name));

        if self.json {
            ui::print_json(&items)?;
        } else if !items.is_empty() {
            ui::print(&self.report(context, &items))?;
        } else if faults.is_empty() {
            let [jobs, tasks] = sources.map(|(source, _)| source.path.display().to_string());
            context.note(&format!(
                "nothing to import: the Go hakase has no jobs in {jobs}, and no tasks in {tasks}"
            ));
        }
        if items.iter().any(|item| item.kind == "job" && item.status == ImportResult::Imported) {
            self.advise(context, &workspace);
        }
        match faults.is_empty() {
            true => Ok(ExitCode::SUCCESS),
            false => Err(Error::Failed(format!("{}. Mend that, and import again", faults.join("; ")))),
        }
    }

    fn report(&self, context: &Context, items: &[Item]) -> String {
        let line = |item: &Item| {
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
        let number = |fate| items.iter().filter(|item| item.status == fate).count();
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

    fn advise(&self, context: &Context, workspace: &Path) {
        context.note(&format!(
            "the jobs work in {}, and keep to UTC as they did; `hakase cron edit` has --workspace and --tz. \
             Stop the Go hakase, or both will run them",
            workspace.display()
        ));
        if !self.dry_run && wakeup::wake_schedulers(&context.home).is_empty() {
            context.warn(NO_SCHEDULER);
        }
    }
}

impl Item {
    fn new(kind: &'static str, record: &Record, name: Option<&str>) -> Self {
        let source = record.id().unwrap_or_default().to_owned();
        let name = one_line(name.unwrap_or(&source), 60);
        Self { kind, source, name, status: ImportResult::Skipped, id: None, notes: Vec::new() }
    }

    fn imported(self, id: String) -> Self {
        Self { status: ImportResult::Imported, id: Some(id), ..self }
    }

    fn known(self, id: String) -> Self {
        Self { status: ImportResult::AlreadyImported, id: Some(id), ..self }
    }

    fn refused(self, problem: String) -> Self {
        Self { notes: vec![problem], ..self }
    }
}

/// A sentence, if the Go hakase has files here that have not been imported as they are now.
pub fn invitation(journal: &Journal, workspace: &Path) -> Option<String> {
    let waiting = |source: Source| {
        let (stamp, imported) = (source.stamp()?, journal.imported_as(&source.path.to_string_lossy()).ok()?);
        let records = (imported != Some(stamp)).then(|| source.records().ok())??;
        (!records.is_empty())
            .then(|| format!("{} in {}", count(records.len(), source.noun), source.path.display()))
    };
    let found: Vec<String> =
        [Source::jobs(journal.home()), Source::tasks(workspace)].into_iter().filter_map(waiting).collect();
    (!found.is_empty()).then(|| {
        format!(
            "the Go hakase has {}; `hakase import`, in the folder where you ran it, takes over what is new",
            found.join(" and ")
        )
    })
}

pub fn mention(context: &Context, journal: &Journal, workspace: &Path) {
    invitation(journal, workspace).inspect(|text| context.note(text));
}
