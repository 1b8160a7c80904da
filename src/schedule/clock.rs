//! Recovers from a wall clock that was wrong: what was planned while it ran fast must not wait for it to catch up.

use std::time::Duration;

use super::delivery::MAX_DELAY;
use super::jobs::calendar;
use crate::journal::{Journal, Result, Timetable};
use crate::messages::{CronJob, Timestamp, Timing, Ward};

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
    let has_late_retry = |ward: &Ward| ward.retry.is_some_and(|retry| retry > last_retry);
    let has_stepped_back = journal.timetable(|timetable| {
        Ok(!timetable.jobs_planned_after(future)?.is_empty()
            || timetable.active_reminders()?.iter().any(|(.., reminder)| reminder.last > Some(future))
            || timetable.parcels_due()?.iter().any(|(due, _)| *due > last_attempt)
            || timetable.wards_due()?.iter().any(|(_, ward)| has_late_retry(ward)))
    })?;
    if !has_stepped_back {
        return Ok(());
    }
    journal.change_timetable(|timetable| {
        timetable
            .jobs_planned_after(future)?
            .into_iter()
            .try_for_each(|job| plan_anew(timetable, job, now))?;
        for (session, _, number, mut reminder) in timetable.active_reminders()? {
            if let Some(every) = reminder.every_ms.filter(|_| reminder.last > Some(future)) {
                reminder.next.0 = now.0 + (reminder.next.0 - now.0).rem_euclid(every.max(1));
                reminder.last = None;
                timetable.put_reminder(&session, Some(number), &reminder)?;
                timetable.stir(&session, now)?;
            }
        }
        for (_, ward) in timetable.wards_due()?.into_iter().filter(|(_, ward)| has_late_retry(ward)) {
            timetable.put_ward(&Ward { retry: Some(now), ..ward }, Some(now))?;
        }
        timetable.bring_parcels_forward(last_attempt, now)
    })
}

fn plan_anew(timetable: &Timetable, mut job: CronJob, now: Timestamp) -> Result<()> {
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
