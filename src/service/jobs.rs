//! Lists, reads and stops the background jobs of sessions, whether or not those are running.

use std::path::PathBuf;

use serde::Serialize;

use super::{Error, Result, Service, SessionInfo};
use crate::actors;
use crate::journal::Journal;
use crate::messages::{AgentId, BackgroundJob, Command, SessionId};
use crate::sandbox::{JobActivity, JobFolder};

/// A background job that is running now.
#[derive(Serialize)]
pub struct RunningJob {
    pub session: SessionId,
    pub process_id: u32,
    pub command: String,
    pub workspace: PathBuf,
    /// Whether it runs on when its session's run is over.
    pub keep: bool,
    /// The TCP ports on which it listens.
    pub ports: Vec<u16>,
}

impl Service {
    /// Returns the running jobs of this session, or else of all sessions.
    pub async fn running_jobs(&self, session: Option<SessionId>) -> Result<Vec<RunningJob>> {
        self.query(move |journal| {
            let sessions = match session {
                Some(id) => Vec::from_iter(journal.find_session(&id)?),
                None => journal.sessions()?,
            };
            let mut jobs = Vec::new();
            for session in sessions.iter().filter(|session| journal.home().jobs(&session.id).exists()) {
                jobs.extend(running_in(journal, session)?);
            }
            Ok(jobs)
        })
        .await
    }

    /// Returns the last `chars` characters that a job has printed, or its screen.
    pub fn job_output(&self, session: &SessionId, process_id: u32, chars: usize) -> Result<String> {
        self.find_job(session, process_id)?;
        Ok(JobFolder::of(&self.home, session, process_id).output(chars))
    }

    /// Ends one job, and leaves its session as it is.
    pub async fn stop_job(&self, session: &SessionId, process_id: u32) -> Result<()> {
        actors::stop_job(&self.journal()?, session, self.find_job(session, process_id)?).await?;
        // Whoever follows the session then sees the end.
        self.ask(session, &Command::Deliver { agent: AgentId::orchestrator() }).await.map(drop)
    }

    fn find_job(&self, session: &SessionId, process_id: u32) -> Result<BackgroundJob> {
        let jobs = self.journal()?.jobs(session)?.into_iter();
        jobs.map(|record| record.job).find(|job| job.process_id == process_id).ok_or_else(|| {
            Error::NotFound(format!(
                "session {session} has no job {process_id}; `hakase ps` lists the running jobs"
            ))
        })
    }
}

fn running_in(journal: &Journal, session: &SessionInfo) -> Result<Vec<RunningJob>> {
    let running = |job: BackgroundJob| {
        let folder = JobFolder::of(journal.home(), &session.id, job.process_id);
        folder.is_running().then(|| RunningJob {
            session: session.id.clone(),
            process_id: job.process_id,
            command: job.command,
            workspace: session.workspace.clone(),
            keep: job.is_kept,
            ports: JobActivity::of(&folder).ports,
        })
    };
    Ok(journal.jobs(&session.id)?.into_iter().filter_map(|record| running(record.job)).collect())
}
