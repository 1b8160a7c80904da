//! Recovers from a wall clock that was wrong: what was planned while it ran fast must not wait for it to catch up.

use std::time::Duration;

use super::delivery::MAX_DELAY;
use super::jobs::calendar;
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::{CronJob, ManagedSession, Timestamp, Timing};

/// The start of 2025. A machine without a battery for its clock stands before this until it learns the time.
const EARLIEST_PLAUSIBLE: Timestamp = Timestamp(1_735_689_600_000);
/// A clock that is set back by less than this is only being adjusted.
const TOLERANCE: Duration = Duration::from_secs(600);
/// After a smaller step back, a time that has had its run gets no second one. No retry is due later than this either.
const LARGE_STEP: Duration = Duration::from_secs(26 * 3_600);

pub fn is_plausible(now: Timestamp) -> bool {
    now >= EARLIEST_PLAUSIBLE
}

/// Plans anew all that was planned by a clock that stood later than it does now.
pub fn follow_step_back(journal: &Journal, now: Timestamp) -> Result<()> {
    let future = now.after(TOLERANCE);
    let (last_attempt, last_retry) = (future.after(MAX_DELAY), now.after(LARGE_STEP));
    let has_late_retry = |ward: &ManagedSession| ward.retry.is_some_and(|retry| retry > last_retry);
    let has_stepped_back = journal.timetable(|timetable| {
        Ok(!timetable.jobs_planned_after(future)?.is_empty()
            || timetable.all_reminders()?.iter().any(|(.., reminder)| reminder.last > Some(future))
            || timetable.has_parcel_due_after(last_attempt)?
            || timetable.wards_due()?.iter().any(|(_, ward)| has_late_retry(ward)))
    })?;
    if !has_stepped_back {
        return Ok(());
    }
    journal.change_schedule(|timetable| {
        timetable
            .jobs_planned_after(future)?
            .into_iter()
            .try_for_each(|job| plan_anew(timetable, job, now))?;
        for (session, _, number, mut reminder) in timetable.all_reminders()? {
            if let Some(every) = reminder.every_ms.filter(|_| reminder.last > Some(future)) {
                reminder.next.0 = now.0 + (reminder.next.0 - now.0).rem_euclid(every.max(1));
                reminder.last = None;
                timetable.put_reminder(&session, Some(number), &reminder)?;
                timetable.stir(&session, now)?;
            }
        }
        for (_, ward) in timetable.wards_due()?.into_iter().filter(|(_, ward)| has_late_retry(ward)) {
            timetable.put_ward(&ManagedSession { retry: Some(now), ..ward }, Some(now))?;
        }
        timetable.bring_parcels_forward(last_attempt, now)
    })
}

fn plan_anew(timetable: &ScheduleTx, mut job: CronJob, now: Timestamp) -> Result<()> {
    if let Timing::Every { ms, from } = &mut job.timing {
        from.0 = now.0 - (now.0 - from.0).rem_euclid(*ms);
    }
    job.next = job.next.and_then(|next| calendar(&job).next(now).or(Some(next)));
    let is_large_step =
        timetable.jobs_planned_after(now.after(LARGE_STEP))?.iter().any(|other| other.id == job.id);
    timetable.forget_times_without_run(&job.id, now)?;
    if is_large_step {
        timetable.release_times_of_runs(&job.id, now)?;
    }
    timetable.put_job(&job, now)?;
    timetable.mark_planned(&job.id, now)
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
            let job = journal
                .change_schedule(|timetable| jobs::save(timetable, blank, change, Timestamp(START)))
                .unwrap();
            Self { journal, job, _home: home }
        }

        /// Returns whether a run has started. It ends at once.
        fn tick(&self, now: i64) -> bool {
            claim_due(&self.journal, Timestamp(now)).unwrap();
            let end_runs = |timetable: &ScheduleTx| {
                let wards = timetable.wards_of(&self.job.id)?;
                for ward in &wards {
                    let run = timetable.firing_of(&ward.session)?.unwrap();
                    timetable.update_firing(&CronRun { status: RunStatus::Ok, ..run })?;
                    timetable.remove_ward(&ward.session)?;
                }
                Ok(!wards.is_empty())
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
        assert_eq!(
            scheduler.journal.timetable(|timetable| timetable.firings(&scheduler.job.id, 9)).unwrap().len(),
            1
        );
    }

    #[test]
    fn after_years_the_latest_time_is_run() {
        let (scheduler, now) = (Scheduler::with_job("every 1s"), START + 90_000 * HOUR);
        assert!(scheduler.tick(now));
        let firings =
            scheduler.journal.timetable(|timetable| timetable.firings(&scheduler.job.id, 999)).unwrap();
        assert_eq!((firings.len(), firings[100].planned), (101, Timestamp(now)));
    }
}
