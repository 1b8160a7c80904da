//! A short account of each log, so that a listing need not read any. Only the log itself counts.

use std::cmp::Reverse;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Bucket, Log, Result};
use crate::journal::SessionInfo;
use crate::messages::{CronJob, CronRun, SessionId, Status, Timestamp};

/// This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub log: SessionId,
    pub pool: String,
    pub sessions: Vec<SessionInfo>,
    /// Each job with its last run.
    pub jobs: Vec<(CronJob, Option<CronRun>)>,
}

/// Returns what stands in a listing for a session that no worker has created yet.
pub fn placeholder(id: &SessionId, workspace: &Path, title: String) -> SessionInfo {
    let now = Timestamp::now();
    SessionInfo {
        id: id.clone(),
        workspace: workspace.to_owned(),
        title,
        status: Status::Running,
        created: now,
        updated: now,
    }
}

/// Stores a log's summary. `had_jobs` says whether the one before may have had any.
pub fn store(log: &Log, summary: &Summary, had_jobs: bool) -> Result<()> {
    let among_jobs = format!("jobs/{}", log.name);
    if !summary.jobs.is_empty() {
        log.bucket.put(&among_jobs, summary, &[])?;
    } else if had_jobs {
        log.bucket.delete(&among_jobs)?;
    }
    log.bucket.put(&format!("index/{}", log.name), summary, &[])
}

/// Returns the summaries of the logs that were last active, and whether there are more.
pub fn latest(bucket: &Bucket, limit: usize) -> Result<(Vec<Summary>, bool)> {
    read(bucket, "index", limit)
}

pub fn with_jobs(bucket: &Bucket) -> Result<Vec<Summary>> {
    Ok(read(bucket, "jobs", usize::MAX)?.0)
}

fn read(bucket: &Bucket, folder: &str, limit: usize) -> Result<(Vec<Summary>, bool)> {
    let mut objects = bucket.list(folder, None)?;
    objects.sort_by_key(|object| Reverse(object.modified));
    let keys = Vec::from_iter(objects.iter().take(limit).map(|object| format!("{folder}/{}", object.name)));
    let mut summaries = Vec::new();
    bucket.get_each(&keys, |_, found| {
        summaries.extend(found.map(|(summary, _)| summary));
        Ok(())
    })?;
    Ok((summaries, objects.len() > limit))
}
