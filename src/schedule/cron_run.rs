//! Accounts for each planned instant exactly once: it is run, missed or skipped.

use std::collections::VecDeque;
use std::time::Duration;

use super::jobs::{calendar, settle};
use super::{Calendar, clock, delivery, reminders};
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::{
    Blocker, CronJob, CronRun, ManagedBy, ManagedSession, Notification, RunStatus, SessionId, Target,
    Timestamp,
};

/// A run that starts later than this is marked late. `cron tick` once a minute is on time.
const GRACE: Duration = Duration::from_secs(65);
/// Of the times that did not run, the older ones share one record.
const MAX_RECORDS: usize = 100;
/// Of the older ones, no more than this are counted.
const MAX_COUNTED: usize = 20_000;
/// A run that holds its job up for this long, or for this many planned times, is reported.
const HUNG_AFTER: Duration = Duration::from_secs(3_600);
const HUNG_AFTER_TIMES: usize = 10;

/// Makes a run of each job that is due, and posts the reminders that go straight to the user. Whoever then gets a
/// run's lock carries it out.
pub fn claim_due(journal: &Journal, now: Timestamp) -> Result<()> {
    if !clock::is_plausible(now) {
        return Ok(());
    }
    clock::follow_step_back(journal, now)?;
    reminders::post_direct(journal, now)?;
    if journal.timetable(|timetable| timetable.jobs_due(now))?.is_empty() {
        return Ok(());
    }
    journal.change_schedule(|timetable| {
        timetable.jobs_due(now)?.into_iter().try_for_each(|job| claim(timetable, job, now))
    })
}

/// The last planned times from `first` up to `now`, and how many came before them.
fn times_due(calendar: &Calendar, first: Timestamp, now: Timestamp) -> (VecDeque<Timestamp>, u64) {
    let from = |start: Timestamp| {
        [start].into_iter().chain(calendar.after(start)).take_while(move |time| *time <= now)
    };
    let mut times: VecDeque<Timestamp> = from(first).take(MAX_COUNTED).collect();
    let older = times.len().saturating_sub(MAX_RECORDS);
    if times.len() == MAX_COUNTED {
        // Stepping through years of a frequent schedule would take minutes, so the end is searched for from behind.
        let mut span = Duration::from_secs(60);
        while times.back().and_then(|last| calendar.next(*last)).is_some_and(|next| next <= now)
            || times.len() < MAX_RECORDS
        {
            let start = calendar.next(now.before(span).max(first));
            times = start.into_iter().flat_map(from).collect();
            span *= 2;
        }
    }
    times.drain(..times.len().saturating_sub(MAX_RECORDS));
    (times, older as u64)
}

fn claim(timetable: &ScheduleTx, mut job: CronJob, now: Timestamp) -> Result<()> {
    let (calendar, Some(first)) = (calendar(&job), job.next) else { return Ok(()) };
    let (mut recent, older) = times_due(&calendar, first, now);
    let latest = recent.pop_back().unwrap_or(first);
    let reason = Some("no scheduler was running".to_owned());
    let missed = |planned, count| CronRun {
        count,
        reason: reason.clone(),
        ..CronRun::new(&job.id, planned, RunStatus::Missed)
    };
    let series = (older > 0).then(|| missed(first, older));
    for firing in series.into_iter().chain(recent.into_iter().map(|planned| missed(planned, 1))) {
        timetable.claim(&firing)?;
    }
    let is_late = latest != first || now.since(latest) > GRACE;
    // A clock that was wrong may have given this time's name to a run already.
    let mut session = session_name(&job, latest, "");
    if timetable.firing_of(&session)?.is_some() {
        session = session_name(&job, latest, &format!("-{}", job.fired));
    }
    let firing =
        CronRun { is_late, session: Some(session), ..CronRun::new(&job.id, latest, RunStatus::Running) };
    match start(timetable, &job, firing, now)?.status {
        RunStatus::Running => job.fired += 1,
        _ => report_hung_run(timetable, &mut job, now)?,
    }
    job.next = calendar.next(now);
    settle(&mut job);
    timetable.put_job(&job, now)
}

fn report_hung_run(timetable: &ScheduleTx, job: &mut CronJob, now: Timestamp) -> Result<()> {
    let latest = timetable.firings(&job.id, HUNG_AFTER_TIMES as u32)?;
    let skipped = latest.iter().rev().take_while(|firing| firing.status == RunStatus::Skipped).count();
    let Some(CronRun { session: Some(session), planned, .. }) = timetable.last_run(&job.id)? else {
        return Ok(());
    };
    let is_hung = skipped >= HUNG_AFTER_TIMES || (skipped > 0 && now.since(planned) >= HUNG_AFTER);
    if !is_hung || job.held_up_by.replace(Blocker::HungRun) == Some(Blocker::HungRun) {
        return Ok(());
    }
    let subject = format!("the job \"{}\" is held up", job.label());
    let text = format!(
        "hakase: {subject}: its run of {} has not ended, so its later times are skipped. `hakase attach {session}` shows \
         that run, and `hakase stop {session}` ends it.",
        calendar(job).zone.words(planned)
    );
    let letter = Notification::of_job(job, &session, now).saying(RunStatus::Skipped.name(), subject, text);
    delivery::post(timetable, "held up", &[Target::Alert], letter)
}

/// A run beside the schedule, which it leaves as it is. `prepare` is told its session's name before anyone else.
pub fn fire_now(
    timetable: &ScheduleTx,
    job: &CronJob,
    now: Timestamp,
    prepare: impl FnOnce(&SessionId) -> Result<()>,
) -> Result<CronRun> {
    let session = session_name(job, now, &format!("-{:03}", now.0 % 1000));
    prepare(&session)?;
    start(
        timetable,
        job,
        CronRun { is_manual: true, session: Some(session), ..CronRun::new(&job.id, now, RunStatus::Running) },
        now,
    )
}

/// Returns it as skipped if an earlier run is still going. One that is paused gives way, and is not carried on.
fn start(timetable: &ScheduleTx, job: &CronJob, firing: CronRun, now: Timestamp) -> Result<CronRun> {
    let earlier = timetable.wards_of(&job.id)?;
    let skipped = |reason: String| CronRun {
        status: RunStatus::Skipped,
        session: None,
        reason: Some(reason),
        is_late: false,
        ..firing.clone()
    };
    for ManagedSession { session, .. } in &earlier {
        if timetable.firing_of(session)?.is_some_and(|run| run.status == RunStatus::Running) {
            let firing = skipped(format!("the run before it, {session}, had not ended"));
            return timetable.claim(&firing).map(|_| firing);
        }
    }
    let (true, Some(session)) = (timetable.claim(&firing)?, &firing.session) else {
        return Ok(skipped("it has just been started".to_owned()));
    };
    earlier.iter().try_for_each(|ward| give_up(timetable, &ward.session))?;
    timetable
        .put_ward(&ManagedSession::new(session, ManagedBy::Job(job.id.clone()), &job.setup), Some(now))?;
    Ok(firing)
}

/// One that the user has finished by hand still has its digest to deliver.
fn give_up(timetable: &ScheduleTx, session: &SessionId) -> Result<()> {
    if timetable.is_complete(session)? {
        return Ok(());
    }
    if let Some(firing) = timetable.firing_of(session)? {
        let reason = format!(
            "a later run has taken its place. It had paused: {}",
            firing.reason.as_deref().unwrap_or_default()
        );
        timetable.update_firing(&CronRun { reason: Some(reason), ..firing })?;
    }
    timetable.remove_ward(session)
}

fn session_name(job: &CronJob, planned: Timestamp, suffix: &str) -> SessionId {
    let stamp = planned.utc().format("%Y%m%d-%H%M%S");
    format!("cron-{}-{stamp}{suffix}", job.id).as_str().into()
}
