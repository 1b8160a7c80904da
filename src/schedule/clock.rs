//! Recovers from a wall clock that was wrong: what was planned while it ran fast must not wait for it to catch up.

use std::time::Duration;

use super::delivery::MAX_DELAY;
use super::jobs::calendar;
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::{CronJob, ManagedSession, Timestamp, Timing, Wait};

/// The start of 2025. A machine without a battery for its clock shows an earlier time until it learns the right
/// one.
const EARLIEST_PLAUSIBLE: Timestamp = Timestamp(1_735_689_600_000);
/// A clock that is set back by less than this is only being adjusted.
const TOLERANCE: Duration = Duration::from_secs(600);
/// If the clock is set back by less than this, a time that has had its run gets no second one. No retry is ever
/// planned further ahead than this either.
const LARGE_STEP: Duration = Duration::from_secs(26 * 3_600);

pub fn is_plausible(now: Timestamp) -> bool {
    now >= EARLIEST_PLAUSIBLE
}

/// Plans again every job, reminder, retry and delivery that was planned when the clock showed a later time than it
/// does now.
pub fn recover_from_step_back(journal: &Journal, now: Timestamp) -> Result<()> {
    let future = now.after(TOLERANCE);
    let last_attempt = future.after(MAX_DELAY);
    let last_retry = now.after(LARGE_STEP);
    let last_check = future.after(Wait::MAX_INTERVAL);
    let has_late_retry = |managed: &ManagedSession| managed.retry.is_some_and(|retry| retry > last_retry);
    let has_stepped_back = journal.read_schedule(|tx| {
        Ok(!tx.jobs_planned_after(future)?.is_empty()
            || tx.all_reminders()?.iter().any(|(.., reminder)| reminder.last > Some(future))
            || tx.has_delivery_due_after(last_attempt)?
            || tx.has_check_after(last_check)?
            || tx.managed_sessions_by_due_time()?.iter().any(|(_, managed)| has_late_retry(managed)))
    })?;
    if !has_stepped_back {
        return Ok(());
    }
    journal.change_schedule(|tx| {
        for job in tx.jobs_planned_after(future)? {
            replan(tx, job, now)?;
        }
        for (session, _, number, mut reminder) in tx.all_reminders()? {
            let by_interval = reminder
                .every_ms
                .map(|every| Timestamp(now.0 + (reminder.next.0 - now.0).rem_euclid(every.max(1))));
            let next = by_interval.or_else(|| super::reminders::next_by_calendar(&reminder, now));
            if let Some(next) = next.filter(|_| reminder.last > Some(future)) {
                reminder.next = next;
                reminder.last = None;
                tx.put_reminder(&session, Some(number), &reminder)?;
                tx.mark_due(&session, now)?;
            }
        }
        for (_, managed) in
            tx.managed_sessions_by_due_time()?.into_iter().filter(|(_, managed)| has_late_retry(managed))
        {
            tx.put_managed_session(&ManagedSession { retry: Some(now), ..managed }, Some(now))?;
        }
        tx.bring_checks_forward(last_check, now)?;
        tx.bring_deliveries_forward(last_attempt, now)
    })
}

fn replan(tx: &ScheduleTx, mut job: CronJob, now: Timestamp) -> Result<()> {
    if let Timing::Every { ms, from } = &mut job.timing {
        from.0 = now.0 - (now.0 - from.0).rem_euclid(*ms);
    }
    job.next = job.next.and_then(|next| calendar(&job).next(now).or(Some(next)));
    let is_large_step = tx.jobs_planned_after(now.after(LARGE_STEP))?.iter().any(|other| other.id == job.id);
    tx.forget_times_without_run(&job.id, now)?;
    if is_large_step {
        tx.release_times_of_runs(&job.id, now)?;
    }
    tx.put_job(&job, now)?;
    tx.mark_planned(&job.id, now)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::Home;
    use crate::messages::{ConfigOverrides, CronRun, RunStatus};
    use crate::schedule::jobs::{self, Change};
    use crate::schedule::{Zone, claim_due};

    const HOUR: i64 = 3_600_000;
    const START: i64 = 1_800_000_000_000;

    struct Scheduler {
        journal: Journal,
        job: CronJob,
        _home: tempfile::TempDir,
    }

    impl Scheduler {
        fn with_job(schedule: &str) -> Self {
            let home = tempfile::tempdir().unwrap();
            let journal = Journal::open(&Home::at(home.path())).unwrap();
            let change =
                Change { schedule: Some(schedule.into()), prompt: Some("go".into()), ..Change::default() };
            let blank = jobs::blank(Path::new("/"), &ConfigOverrides::default(), Zone::UTC, Timestamp(START));
            let job = journal.change_schedule(|tx| jobs::save(tx, blank, change, Timestamp(START))).unwrap();
            Self { journal, job, _home: home }
        }

        /// Claims what is due at this time, and returns whether a run has started. The run ends at once.
        fn tick(&self, now: i64) -> bool {
            claim_due(&self.journal, Timestamp(now)).unwrap();
            let end_runs = |tx: &ScheduleTx| {
                let sessions = tx.managed_sessions_of(&self.job.id)?;
                for managed in &sessions {
                    let run = tx.run_of_session(&managed.session)?.unwrap();
                    tx.update_run(&CronRun { status: RunStatus::Ok, ..run })?;
                    tx.remove_managed_session(&managed.session)?;
                }
                Ok(!sessions.is_empty())
            };
            self.journal.change_schedule(end_runs).unwrap()
        }
    }

    #[test]
    fn a_job_runs_on_time_once_a_fast_clock_is_put_right() {
        for (hours_fast, expected_runs) in [(72, 80), (10, 79)] {
            let scheduler = Scheduler::with_job("0 * * * *");
            assert!(scheduler.tick(START + hours_fast * HOUR));
            assert!(!scheduler.tick(START + 1));
            let runs = (1..=80).filter(|hour| scheduler.tick(START + hour * HOUR)).count();
            assert_eq!(runs, expected_runs, "{hours_fast} hours fast");
        }
    }

    #[test]
    fn a_clock_that_stands_in_1970_changes_nothing() {
        let scheduler = Scheduler::with_job("every 10s");
        assert!(!scheduler.tick(5_000) && !scheduler.tick(50_000) && scheduler.tick(START + 10_000));
        assert_eq!(scheduler.journal.read_schedule(|tx| tx.runs(&scheduler.job.id, 9)).unwrap().len(), 1);
    }

    #[test]
    fn after_years_the_latest_time_is_run() {
        let scheduler = Scheduler::with_job("every 1s");
        let now = START + 90_000 * HOUR;
        assert!(scheduler.tick(now));
        let runs = scheduler.journal.read_schedule(|tx| tx.runs(&scheduler.job.id, 999)).unwrap();
        assert_eq!((runs.len(), runs[100].planned), (101, Timestamp(now)));
    }
}
