//! Scheduled jobs: adding and changing them, running one now, and saying how they stand.

mod editing;
mod status;
mod triggers;
mod watching;

pub use self::editing::{JobRequest, SavedJob};
pub use self::status::ScheduleStatus;
pub use self::watching::WatchRequest;
use tokio::time::{Instant, sleep};

use super::remote::RETRY_INTERVAL;
use super::scheduling::until_stopped;
use super::unattended::PICK_UP_TIMEOUT;
use super::{Error, Result, Service, StopSource};
use crate::control::wakeup;
use crate::journal::Ownership;
use crate::messages::text::count;
use crate::messages::{CronJob, CronRun, JobState, Outcome, RunStatus, SessionId, Timestamp};
use crate::schedule::lifecycle::RunEnd;
use crate::schedule::{fire_now, jobs};

/// How a run of a job has ended.
pub struct JobRun {
    pub status: Option<RunStatus>,
    pub outcome: Outcome,
}

impl Service {
    /// Returns the job with this name or id.
    pub fn job(&self, key: &str) -> Result<CronJob> {
        Ok(self.journal()?.read_schedule(|schedule| jobs::find(schedule, key))?)
    }

    /// Pauses or resumes a job. Returns it, and a sentence on when it runs next.
    pub fn set_job_paused(&self, key: &str, is_paused: bool) -> Result<(CronJob, String)> {
        self.require_user("cron")?;
        let (job, running) = self.journal()?.change_schedule(|schedule| {
            let job = jobs::set_paused(schedule, jobs::find(schedule, key)?, is_paused, Timestamp::now())?;
            let running = if is_paused { jobs::still_running_notice(schedule, &job)? } else { String::new() };
            Ok((job, running))
        })?;
        let outlook = jobs::describe_next_runs(&job, &wakeup::wake_schedulers(&self.home));
        Ok((job, outlook + &running))
    }

    /// Removes a job with its history and its queue, and stops its runs.
    pub async fn remove_job(&self, key: &str) -> Result<CronJob> {
        self.require_user("cron")?;
        let (job, runs, queued) = self.journal()?.change_schedule(|schedule| {
            let job = jobs::find(schedule, key)?;
            let runs = jobs::runs_under_way(schedule, &job)?;
            let queued = schedule.count_queued_items(&job.id)?;
            jobs::remove(schedule, &job, &self.home)?;
            Ok((job, runs, queued))
        })?;
        for session in runs {
            if self.find_session(&session)?.is_some() {
                self.stop(&session).await?;
                self.note(&format!("its run {session} is stopped"));
            }
        }
        if queued > 0 {
            self.note(&format!("{} in its queue will get no run", count(queued, "item")));
        }
        Ok(job)
    }

    /// Has a scheduler run a job now, beside its schedule. Waits a moment for the run's session to begin.
    pub async fn start_job(&self, job: &CronJob) -> Result<CronRun> {
        self.require_user("cron")?;
        let mut run = self
            .journal()?
            .change_schedule(|schedule| fire_now(schedule, job, Timestamp::now(), |_| Ok(())))?;
        if let Some(reason) = &run.reason {
            return Err(Error::Conflict(format!("the run is skipped: {reason}")));
        }
        wakeup::wake_schedulers(&self.home);
        let journal = self.journal()?;
        let deadline = Instant::now() + PICK_UP_TIMEOUT;
        while let Some(session) = &run.session
            && run.status == RunStatus::Running
            && journal.find_session(session)?.is_none()
            && Instant::now() < deadline
        {
            sleep(RETRY_INTERVAL).await;
            run = journal.read_schedule(|schedule| schedule.run_of_session(session))?.unwrap_or(run);
        }
        Ok(run)
    }

    /// Runs a job now, beside its schedule. Returns `None` if it was stopped before its end.
    pub async fn run_job(&self, key: &str, stops: StopSource) -> Result<Option<JobRun>> {
        self.require_user("cron")?;
        let mut job = self.job(key)?;
        job.setup = self.overrides().or(job.setup);
        let ownership = self.claim_run(&job)?;
        let session = ownership.id().clone();
        wakeup::wake_schedulers(&self.home);
        let scheduler = self.scheduler(None)?;
        if !until_stopped(&scheduler, scheduler.run_to_end(&job, ownership), stops).await? {
            return Ok(None);
        }
        let journal = self.journal()?;
        if journal
            .read_schedule(|schedule| schedule.job(&job.id))?
            .is_some_and(|job| job.state == JobState::Failing)
        {
            self.warn(&format!(
                "its failures have paused the job, until a run succeeds or `hakase cron resume {}`",
                job.id
            ));
        }
        self.job_run(&session).map(Some)
    }

    /// Says how the run with this session stands.
    pub fn job_run(&self, session: &SessionId) -> Result<JobRun> {
        let journal = self.journal()?;
        let status =
            journal.read_schedule(|schedule| schedule.run_of_session(session))?.map(|run| run.status);
        Ok(JobRun { status, outcome: RunEnd::of(&journal, session)?.outcome })
    }

    /// Takes the session of a new run or, if a crash has cut the last one off, of that one. It would otherwise stand
    /// in the way for as long as no scheduler comes.
    fn claim_run(&self, job: &CronJob) -> Result<Ownership> {
        let journal = self.journal()?;
        let unfinished = journal.read_schedule(|schedule| jobs::active_run(schedule, job))?;
        if let Some(session) = unfinished.filter(|session| !journal.is_owned(session)) {
            self.note(&format!(
                "the last run, {session}, is unfinished, so it is carried on in place of a new one"
            ));
            return Ok(journal.own(&session)?);
        }
        let mut ownership = None;
        let claim = |session: &_| {
            ownership = Some(journal.own(session)?);
            Ok(())
        };
        let run = journal.change_schedule(|schedule| fire_now(schedule, job, Timestamp::now(), claim))?;
        match (ownership, run.reason) {
            (Some(ownership), None) => Ok(ownership),
            (_, reason) => Err(Error::Failed(format!("the run is skipped: {}", reason.unwrap_or_default()))),
        }
    }
}
