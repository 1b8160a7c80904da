//! Says how the jobs and the schedulers stand. Nothing here changes anything.

use crate::control::wakeup::{self, Scheduler};
use crate::journal::{self, Journal};
use crate::messages::{CronJob, CronRun, ManagedBy, ManagedSession, OutboxItem, RunStatus, Timestamp};
use crate::service::{Result, Service};

pub struct ScheduleStatus {
    /// The processes in which a scheduler is running.
    pub schedulers: Vec<Scheduler>,
    /// Each job with its last run.
    pub jobs: Vec<(CronJob, Option<CronRun>)>,
    pub undelivered: Vec<OutboxItem>,
    /// The ids of the jobs whose latest planned time was skipped.
    pub skipping: Vec<String>,
    /// The sessions that a reminder or a retry will wake, and when.
    pub sleeping: Vec<(Timestamp, ManagedSession)>,
    /// The sessions that wait for a command to succeed, each with the time of its next check.
    pub waiting: Vec<(Timestamp, ManagedSession)>,
    /// The names of the jobs that have items in their queue, each with their number.
    pub queued: Vec<(String, usize)>,
}

impl Service {
    pub fn schedule_status(&self) -> Result<ScheduleStatus> {
        let journal = self.journal()?;
        let schedulers = wakeup::schedulers(&self.home);
        let has_scheduler = self.has_scheduler();
        let mut status = journal.read_schedule(|schedule| {
            let mut jobs = Vec::new();
            let mut skipping = Vec::new();
            let mut queued = Vec::new();
            for job in schedule.jobs()? {
                if schedule.runs(&job.id, 1)?.iter().any(|run| run.status == RunStatus::Skipped) {
                    skipping.push(job.id.clone());
                }
                let items = schedule.count_queued_items(&job.id)?;
                queued.extend((items > 0).then(|| (job.label().to_owned(), items)));
                let last_run =
                    schedule.last_run(&job.id)?.map(|run| as_it_stands(&journal, run, has_scheduler));
                jobs.push((job, last_run));
            }
            let undelivered = schedule.undelivered()?;
            Ok(ScheduleStatus {
                schedulers,
                jobs,
                undelivered,
                skipping,
                sleeping: schedule.managed_sessions_by_due_time()?,
                waiting: schedule.sleeping_sessions(false, usize::MAX)?,
                queued,
            })
        })?;
        status.sleeping.retain(|(_, managed)| {
            !matches!(managed.charge, ManagedBy::Job(_)) && !journal.is_owned(&managed.session)
        });
        Ok(status)
    }

    /// Returns whether jobs are run when they are due. A fleet starts a scheduler whenever one is.
    pub fn has_scheduler(&self) -> bool {
        self.is_in_fleet() || !wakeup::schedulers(&self.home).is_empty()
    }

    pub fn last_run_of(&self, job: &CronJob) -> Result<Option<CronRun>> {
        let journal = self.journal()?;
        let run = journal.read_schedule(|schedule| schedule.last_run(&job.id))?;
        Ok(run.map(|run| as_it_stands(&journal, run, self.has_scheduler())))
    }

    /// Returns what became of a job's latest planned times, the oldest first, each with its deliveries.
    pub fn job_history(&self, job: &CronJob, limit: u32) -> Result<Vec<(CronRun, Vec<OutboxItem>)>> {
        let journal = self.journal()?;
        let has_scheduler = self.has_scheduler();
        Ok(journal.read_schedule(|schedule| {
            let with_deliveries = |run: CronRun| {
                let deliveries =
                    run.session.as_ref().map(|session| schedule.outbox_items_of(session)).transpose()?;
                let is_sleeping =
                    run.session.as_ref().map(|session| schedule.is_sleeping(session)).transpose()?
                        == Some(true);
                let reason = run
                    .reason
                    .clone()
                    .or(is_sleeping.then(|| "it sleeps until a command succeeds".to_owned()));
                Ok((
                    as_it_stands(&journal, CronRun { reason, ..run }, has_scheduler),
                    deliveries.unwrap_or_default(),
                ))
            };
            schedule.runs(&job.id, limit)?.into_iter().map(with_deliveries).collect::<journal::Result<_>>()
        })?)
    }
}

/// A run counts as running only if some process has it, or is about to.
fn as_it_stands(journal: &Journal, run: CronRun, has_scheduler: bool) -> CronRun {
    let is_held = has_scheduler || run.session.as_ref().is_some_and(|session| journal.is_owned(session));
    if run.status != RunStatus::Running || is_held {
        return run;
    }
    let reason = Some("it is unfinished, and goes on when a scheduler runs".to_owned());
    CronRun { status: RunStatus::Paused, reason, ..run }
}
