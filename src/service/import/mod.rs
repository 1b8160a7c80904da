//! Takes over the jobs and tasks of the Go hakase, and leaves its files as they are.

mod jobs;
mod source;
mod tasks;

use std::path::Path;

use serde::Serialize;

use self::source::{Record, Source};
use super::{Error, Result, Service, real_folder};
use crate::config::Secrets;
use crate::control::wakeup;
use crate::journal::{self, ImportTx, Journal};
use crate::messages::Timestamp;
use crate::messages::text::{count, one_line};
use crate::schedule::jobs::NO_SCHEDULER;

struct Destination<'a> {
    workspace: &'a Path,
    secrets: &'a Secrets,
    /// Returns why a job could not load this skill, if it could not.
    skill_problem: &'a dyn Fn(&str) -> Option<String>,
    now: Timestamp,
}

pub struct ImportReport {
    pub items: Vec<ImportedItem>,
    /// Why each file that could not be read was not imported.
    pub faults: Vec<String>,
}

/// What became of one job or task.
#[derive(Serialize)]
pub struct ImportedItem {
    pub kind: &'static str,
    /// Its id in the Go hakase.
    pub source: String,
    pub name: String,
    pub status: ImportResult,
    pub id: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportResult {
    Imported,
    AlreadyImported,
    Skipped,
}

type Importer = fn(&ImportTx, &[Record], &Destination) -> journal::Result<Vec<ImportedItem>>;

impl Service {
    /// Takes over the Go hakase's jobs, and the tasks in this folder, in which the jobs will then work.
    pub fn import(&self, folder: &Path, is_dry_run: bool) -> Result<ImportReport> {
        self.require_user("import")?;
        let workspace = real_folder(folder)?;
        let journal = self.journal()?;
        let secrets = self.secrets(&workspace);
        let catalog =
            self.with_notices(|_| {}).library(&workspace).map(|library| library.skill_paths().discover());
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

        if let Ok(config) = self.config_quietly(&workspace, &mut Default::default())
            && let Err(objection) = self.require_confirmed(&config.turn_config, &workspace)
        {
            return Err(Error::Invalid(format!(
                "name the folder in which you ran the Go hakase. Here no job could run: {objection}"
            )));
        }

        let sources: [(Source, Importer); 2] =
            [(Source::jobs(&self.home), jobs::import), (Source::tasks(&workspace), tasks::import)];
        let mut items = Vec::new();
        let mut faults = Vec::new();
        for (source, import) in &sources {
            let Some(stamp) = source.stamp() else { continue };
            match source.records() {
                Ok(records) => items.extend(journal.import(is_dry_run, |tx| {
                    tx.remember(&source.path.to_string_lossy(), &stamp)?;
                    import(tx, &records, &to)
                })?),
                Err(problem) => {
                    faults.push(format!("{} is not imported, since {problem}", source.path.display()))
                }
            }
        }
        for item in &mut items {
            secrets.hide_in(&mut item.name);
        }

        if items.is_empty() && faults.is_empty() {
            let [jobs, tasks] = sources.map(|(source, _)| source.path.display().to_string());
            self.note(&format!(
                "nothing to import: the Go hakase has no jobs in {jobs}, and no tasks in {tasks}"
            ));
        }
        if items.iter().any(|item| item.kind == "job" && item.status == ImportResult::Imported) {
            self.note(&format!(
                "the jobs work in {}, and keep to UTC as they did; `hakase cron edit` has --workspace and --tz. \
                 Stop the Go hakase, or both will run them",
                workspace.display()
            ));
            if !is_dry_run && wakeup::wake_schedulers(&self.home).is_empty() {
                self.warn(NO_SCHEDULER);
            }
        }
        Ok(ImportReport { items, faults })
    }

    /// Returns a sentence if the Go hakase has files here that have not been imported as they are now.
    pub fn import_hint(&self, workspace: &Path) -> Option<String> {
        import_hint(&self.journal().ok()?, workspace)
    }

    /// Passes [`Self::import_hint`] on as a notice.
    pub fn mention_import(&self, workspace: &Path) {
        if let Some(hint) = self.import_hint(workspace) {
            self.note(&hint);
        }
    }
}

impl ImportedItem {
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

fn import_hint(journal: &Journal, workspace: &Path) -> Option<String> {
    let waiting = |source: Source| {
        let stamp = source.stamp()?;
        if journal.imported_as(&source.path.to_string_lossy()).ok()? == Some(stamp) {
            return None;
        }
        let records = source.records().ok()?;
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
