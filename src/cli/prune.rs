//! `hakase prune`, and the setting `retention_days`: removes what has been at rest for long.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

use super::{Context, Error, Result};
use crate::config::parse_age;
use crate::journal::snapshots::Snapshots;
use crate::journal::{Journal, Ownership, PruneCounts};
use crate::messages::text::{count, one_line, size};
use crate::messages::{SessionId, Status, Timestamp};
use crate::sandbox::JobFolder;
use crate::ui;

/// Sessions in one commit: few enough that a running session's write does not wait long.
const BATCH: usize = 50;
/// The setting is acted on no more often than this.
const PAUSE: Duration = Duration::from_secs(3_600);

#[derive(clap::Args)]
pub struct Prune {
    /// Such as 90d, 12w or 36h [default: the setting retention_days]
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Also the sessions that are paused or interrupted
    #[arg(long)]
    unfinished: bool,
    /// Show what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Removed {
    sessions: Vec<SessionId>,
    runs: usize,
    deliveries: usize,
    logs: usize,
}

impl Prune {
    pub async fn execute(self, context: &Context) -> Result {
        context.refuse_agents("prune")?;
        let no_age =
            || Error::Usage("say what is old, as in `--older-than 90d`, or set retention_days".to_owned());
        let age = self.older_than.map_or_else(|| context.retention()?.ok_or_else(no_age), Ok)?;
        let journal = Journal::open_for_cleanup(&context.home)?;
        let removed = self.remove(context, &journal, age).await?;
        if !self.dry_run
            && journal.sessions()?.iter().all(|session| session.status != Status::Running)
            && let Err(error) = journal.shrink()
        {
            context.warn(&format!("the database keeps its size, and reuses the room: {error}"));
        }
        if self.json {
            ui::print_json(&removed)?;
            return Ok(ExitCode::SUCCESS);
        }
        for id in removed.sessions.iter().filter(|_| self.dry_run) {
            let session = journal.session(id)?;
            ui::print(&ui::sanitize(&format!(
                "{id}  {}  {}",
                session.updated.local(),
                one_line(&session.title, 50)
            )))?;
        }
        ui::print(&format!(
            "{} {}, {}, {} and {}. The database holds {}.",
            if self.dry_run { "This would remove" } else { "Removed" },
            count(removed.sessions.len(), "session"),
            count(removed.runs, "job run"),
            count(removed.deliveries, "delivery record"),
            count(removed.logs, "log"),
            size(context.home.database().metadata()?.len())
        ))?;
        Ok(ExitCode::SUCCESS)
    }

    async fn remove(&self, context: &Context, journal: &Journal, age: Duration) -> Result<Removed> {
        let (time, mut sessions) = (Timestamp::now().before(age), Vec::new());
        let PruneCounts { runs, deliveries } = journal.sweep(time, self.dry_run)?;
        for batch in journal.sessions_idle_since(time, self.unfinished)?.chunks(BATCH) {
            let mut owned = Vec::new();
            for info in batch {
                // Somebody may have taken it up since it was listed.
                let is_unchanged =
                    |_: &Ownership| journal.session(&info.id).is_ok_and(|now| now.updated == info.updated);
                owned.extend(journal.try_own(&info.id).ok().flatten().filter(is_unchanged));
            }
            sessions.extend(owned.iter().map(|session| session.id().clone()));
            if !self.dry_run {
                delete(context, journal, &owned).await?;
            }
            tokio::task::yield_now().await;
        }
        if !self.dry_run && !sessions.is_empty() {
            journal.scrub()?;
        }
        let is_old = |log: &PathBuf| {
            let changed = log.metadata().and_then(|log| log.modified());
            log.extension().is_some_and(|end| end == "jsonl" || end == "old")
                && changed.is_ok_and(|at| Timestamp::from(at) < time)
        };
        let logs = fs::read_dir(context.home.logs()).into_iter().flatten().flatten().map(|log| log.path());
        let logs = logs.filter(is_old).filter(|log| self.dry_run || fs::remove_file(log).is_ok()).count();
        Ok(Removed { sessions, runs, deliveries, logs })
    }
}

/// Does what `retention_days` asks for, if it is set.
pub async fn as_set(context: &Context) {
    let Ok(Some(age)) = context.retention() else { return };
    let mark = context.home.run().join(format!("pruned-{}", age.as_secs()));
    if mark
        .metadata()
        .and_then(|mark| mark.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|since| since < PAUSE))
    {
        return;
    }
    let prune = Prune { older_than: None, unfinished: false, dry_run: false, json: false };
    match async { prune.remove(context, &context.journal()?, age).await }.await {
        Ok(Removed { sessions, .. }) if !sessions.is_empty() => {
            context.note(&format!("removed {} older than retention_days", count(sessions.len(), "session")));
        }
        Ok(_) => {}
        Err(error) => context.warn(&format!("old sessions could not be removed: {error}")),
    }
    let _ = File::create(mark);
}

/// Sessions go with their background jobs and their snapshots.
pub async fn delete(context: &Context, journal: &Journal, sessions: &[Ownership]) -> Result<()> {
    let mut snapshots: BTreeMap<PathBuf, Vec<&SessionId>> = BTreeMap::new();
    for id in sessions.iter().map(Ownership::id) {
        JobFolder::stop_all(journal.home(), id).await;
        snapshots
            .entry(Snapshots::file(journal.home(), &journal.session(id)?.workspace))
            .or_default()
            .push(id);
    }
    for (file, ids) in snapshots.iter().filter(|(file, _)| file.exists()) {
        if let Err(error) = Snapshots::open(file).and_then(|mut open| open.forget(ids)) {
            context.warn(&format!("its snapshots stay in {}: {error}", file.display()));
        }
    }
    Ok(journal.delete(sessions)?)
}
