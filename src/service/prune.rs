//! Removes what has been at rest for long: on request, or as the setting `retention_days` says.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::{Error, Result, Service, SessionInfo};
use crate::config;
use crate::journal::snapshots::Snapshots;
use crate::journal::{Journal, Ownership, PruneCounts};
use crate::messages::text::count;
use crate::messages::{SessionId, Status, Timestamp};
use crate::sandbox::JobFolder;

/// This many sessions go in one commit, which is few enough that a running session's write does not wait long.
const BATCH: usize = 50;
/// The setting is acted on no more often than this.
const RETENTION_INTERVAL: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, Default)]
pub struct PruneRequest {
    /// `None` stands for `retention_days`.
    pub older_than: Option<Duration>,
    pub includes_unfinished: bool,
    pub is_dry_run: bool,
}

/// What has been removed or, in a dry run, would be.
#[derive(Serialize)]
pub struct PruneReport {
    #[serde(serialize_with = "only_ids")]
    pub sessions: Vec<SessionInfo>,
    pub runs: usize,
    pub deliveries: usize,
    pub logs: usize,
}

impl Service {
    /// Returns `retention_days`, if it is set.
    pub fn retention(&self) -> Result<Option<Duration>> {
        Ok(config::retention(&self.env, &self.home, &self.flags)?)
    }

    /// Removes old sessions, job history and logs. This works on a full disk too.
    pub async fn prune(&self, request: PruneRequest) -> Result<PruneReport> {
        self.require_user("prune")?;
        let age = match request.older_than {
            Some(age) => Some(age),
            None => self.retention()?,
        };
        let age = age.ok_or_else(|| {
            Error::Invalid("say what is old, as in `--older-than 90d`, or set retention_days".to_owned())
        })?;
        let journal = Journal::open_for_cleanup(&self.home)?;
        let report = self.remove_old(&journal, age, request).await?;
        if !request.is_dry_run
            && journal.sessions()?.iter().all(|session| session.status != Status::Running)
            && let Err(error) = journal.vacuum()
        {
            self.warn(&format!("the database keeps its size, and reuses the room: {error}"));
        }
        Ok(report)
    }

    /// Does what `retention_days` asks for, if it is set and this has not been done within the hour.
    pub async fn apply_retention(&self) {
        let Ok(Some(age)) = self.retention() else { return };
        let marker = self.home.run().join(format!("pruned-{}", age.as_secs()));
        let last_time = marker.metadata().and_then(|marker| marker.modified());
        if last_time.is_ok_and(|time| time.elapsed().is_ok_and(|since| since < RETENTION_INTERVAL)) {
            return;
        }
        match async { self.remove_old(&self.journal()?, age, PruneRequest::default()).await }.await {
            Ok(PruneReport { sessions, .. }) if sessions.is_empty() => {}
            Ok(PruneReport { sessions, .. }) => {
                self.note(&format!("removed {} older than retention_days", count(sessions.len(), "session")))
            }
            Err(error) => self.warn(&format!("old sessions could not be removed: {error}")),
        }
        // Without the marker, this is only done again sooner.
        let _ = File::create(marker);
    }

    /// Deletes sessions with their background jobs and their snapshots.
    pub(super) async fn delete_owned(&self, journal: &Journal, sessions: &[Ownership]) -> Result<()> {
        let mut snapshots: BTreeMap<PathBuf, Vec<&SessionId>> = BTreeMap::new();
        for id in sessions.iter().map(Ownership::id) {
            JobFolder::stop_all(&self.home, id).await;
            snapshots
                .entry(Snapshots::file(&self.home, &journal.session(id)?.workspace))
                .or_default()
                .push(id);
        }
        for (file, ids) in snapshots.iter().filter(|(file, _)| file.exists()) {
            if let Err(error) = Snapshots::open(file).and_then(|mut open| open.forget(ids)) {
                self.warn(&format!("its snapshots stay in {}: {error}", file.display()));
            }
        }
        Ok(journal.delete(sessions)?)
    }

    async fn remove_old(
        &self,
        journal: &Journal,
        age: Duration,
        request: PruneRequest,
    ) -> Result<PruneReport> {
        let time = Timestamp::now().before(age);
        let PruneCounts { runs, deliveries } = journal.prune_history(time, request.is_dry_run)?;
        let mut sessions = Vec::new();
        for batch in journal.sessions_idle_since(time, request.includes_unfinished)?.chunks(BATCH) {
            let mut owned = Vec::new();
            for info in batch {
                // Somebody may have gone on with it since it was listed.
                if let Ok(Some(ownership)) = journal.try_own(&info.id)
                    && journal.session(&info.id).is_ok_and(|now| now.updated == info.updated)
                {
                    owned.push(ownership);
                    sessions.push(info.clone());
                }
            }
            if !request.is_dry_run {
                self.delete_owned(journal, &owned).await?;
            }
            tokio::task::yield_now().await;
        }
        if !request.is_dry_run {
            self.remove_unused_worktrees().await;
        }
        if !request.is_dry_run && !sessions.is_empty() {
            journal.erase_deleted_text()?;
        }

        let is_old = |log: &PathBuf| {
            let changed = log.metadata().and_then(|log| log.modified());
            log.extension().is_some_and(|end| end == "jsonl" || end == "old")
                && changed.is_ok_and(|at| Timestamp::from(at) < time)
        };
        let logs = fs::read_dir(self.home.logs()).into_iter().flatten().flatten().map(|log| log.path());
        let logs =
            logs.filter(is_old).filter(|log| request.is_dry_run || fs::remove_file(log).is_ok()).count();
        Ok(PruneReport { sessions, runs, deliveries, logs })
    }
}

fn only_ids<S: serde::Serializer>(
    sessions: &[SessionInfo],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(sessions.iter().map(|session| &session.id))
}
