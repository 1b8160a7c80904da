//! Accounts for each planned instant exactly once: it is run, missed or skipped.

use std::collections::VecDeque;
use std::time::Duration;

use super::jobs::{calendar, settle};
use crate::journal::{Journal, Result, Timetable};
use crate::messages::{Charge, CronJob, Firing, RunStatus, SessionId, Timestamp, Timing, Ward};

/// A run that starts later than this is marked late. `cron tick` once a minute is on time.
const GRACE: Duration = Duration::from_secs(65);
/// Of the times that did not run, the older ones share one record.
const MAX_RECORDS: usize = 100;
const WRONG_CLOCK: Duration = Duration::from_secs(86_400);

/// Makes a run of each job that is due. Whoever then gets its session's lock carries it out.
pub fn claim_due(journal: &Journal, now: Timestamp) -> Result<()> {
    let future = now.after(WRONG_CLOCK);
    if journal.timetable(|timetable| {
        Ok(timetable.jobs_due(now)?.is_empty() && timetable.jobs_planned_after(future)?.is_empty())
    })? {
        return Ok(());
    }
    journal.change_timetable(|timetable| {
        for mut job in timetable.jobs_planned_after(future)? {
            if let Timing::Every { ms, from } = &mut job.timing {
                from.0 = now.0 - (now.0 - from.0).rem_euclid(*ms);
            }
            job.next = job.next.and_then(|next| calendar(&job).next(now).or(Some(next)));
            timetable.put_job(&job, now)?;
        }
        timetable.jobs_due(now)?.into_iter().try_for_each(|job| claim(timetable, job, now))
    })
}

fn claim(timetable: &Timetable, mut job: CronJob, now: Timestamp) -> Result<()> {
    let (calendar, Some(first)) = (calendar(&job), job.next) else { return Ok(()) };
    let (mut recent, mut older) = (VecDeque::new(), 0);
    for instant in [first].into_iter().chain(calendar.after(first)).take_while(|instant| *instant <= now) {
        recent.push_back(instant);
        older += u64::from(recent.len() > MAX_RECORDS && recent.pop_front().is_some());
    }
    let latest = recent.pop_back().unwrap_or(first);
    let reason = Some("no scheduler was running".to_owned());
    let missed = |planned, count| Firing {
        count,
        reason: reason.clone(),
        ..Firing::new(&job.id, planned, RunStatus::Missed)
    };
    let series = (older > 0).then(|| missed(first, older));
    for firing in series.into_iter().chain(recent.into_iter().map(|planned| missed(planned, 1))) {
        timetable.claim(&firing)?;
    }
    let is_late = latest != first || now.since(latest) > GRACE;
    let firing = Firing {
        is_late,
        session: Some(session_name(&job, latest, "")),
        ..Firing::new(&job.id, latest, RunStatus::Running)
    };
    job.fired += u64::from(start(timetable, &job, firing, now)?.status == RunStatus::Running);
    job.next = calendar.next(now);
    settle(&mut job);
    timetable.put_job(&job, now)
}

/// A run beside the schedule, which it leaves as it is. `prepare` is told its session's name before anyone else.
pub fn fire_now(
    timetable: &Timetable,
    job: &CronJob,
    now: Timestamp,
    prepare: impl FnOnce(&SessionId) -> Result<()>,
) -> Result<Firing> {
    let session = session_name(job, now, &format!("-{:03}", now.0 % 1000));
    prepare(&session)?;
    start(
        timetable,
        job,
        Firing { is_manual: true, session: Some(session), ..Firing::new(&job.id, now, RunStatus::Running) },
        now,
    )
}

/// Returns it as skipped if an earlier run is still going. One that is paused gives way, and is not carried on.
fn start(timetable: &Timetable, job: &CronJob, firing: Firing, now: Timestamp) -> Result<Firing> {
    let earlier = timetable.wards_of(&job.id)?;
    let skipped = |reason: String| Firing {
        status: RunStatus::Skipped,
        session: None,
        reason: Some(reason),
        is_late: false,
        ..firing.clone()
    };
    for Ward { session, .. } in &earlier {
        if timetable.firing_of(session)?.is_some_and(|run| run.status == RunStatus::Running) {
            let firing = skipped(format!("the run before it, {session}, had not ended"));
            return timetable.claim(&firing).map(|_| firing);
        }
    }
    let (true, Some(session)) = (timetable.claim(&firing)?, &firing.session) else {
        return Ok(skipped("it has just been started".to_owned()));
    };
    earlier.iter().try_for_each(|ward| give_up(timetable, &ward.session))?;
    timetable.put_ward(&Ward::new(session, Charge::Job(job.id.clone()), &job.setup), Some(now))?;
    Ok(firing)
}

/// One that the user has finished by hand still has its digest to deliver.
fn give_up(timetable: &Timetable, session: &SessionId) -> Result<()> {
    if timetable.is_complete(session)? {
        return Ok(());
    }
    if let Some(firing) = timetable.firing_of(session)? {
        let reason = format!(
            "a later run has taken its place. It had paused: {}",
            firing.reason.as_deref().unwrap_or_default()
        );
        timetable.update_firing(&Firing { reason: Some(reason), ..firing })?;
    }
    timetable.remove_ward(session)
}

fn session_name(job: &CronJob, planned: Timestamp, suffix: &str) -> SessionId {
    let stamp = planned.utc().format("%Y%m%d-%H%M%S");
    format!("cron-{}-{stamp}{suffix}", job.id).as_str().into()
}
