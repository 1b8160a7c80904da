//! Accounts for each planned time of a job exactly once: it is run, missed or skipped.
//!
//! If several times have passed, only the latest is run, and the others are recorded as missed. A time is skipped
//! if the job's previous run has not ended.

use std::collections::VecDeque;
use std::time::Duration;

use super::jobs::{calendar, reconcile_state};
use super::{Calendar, clock, delivery, reminders};
use crate::journal::{Journal, Result, ScheduleTx};
use crate::messages::{
    Blocker, CronJob, CronRun, ManagedBy, ManagedSession, Notification, RunStatus, SessionId, Target,
    Timestamp,
};

/// A run that starts later than this is marked late. `cron tick` once a minute is on time.
const GRACE: Duration = Duration::from_secs(65);
/// How many of the latest due times get a record each. The older ones share one record.
const MAX_RECORDS: usize = 100;
/// The most due times that are stepped through to count the older ones.
const MAX_COUNTED: usize = 20_000;
/// A run that holds its job up for this long is reported.
const HUNG_AFTER: Duration = Duration::from_secs(3_600);
/// A run that makes its job skip this many planned times is reported too.
const HUNG_AFTER_TIMES: usize = 10;

/// Creates a run for each job that is due, and posts the reminders that go straight to the user. Whoever then gets
/// a run's lock carries it out.
pub fn claim_due(journal: &Journal, now: Timestamp) -> Result<()> {
    if !clock::is_plausible(now) {
        return Ok(());
    }
    clock::recover_from_step_back(journal, now)?;
    reminders::post_direct(journal, now)?;
    if journal.read_schedule(|tx| tx.jobs_due(now))?.is_empty() {
        return Ok(());
    }
    journal.change_schedule(|tx| {
        for job in tx.jobs_due(now)? {
            claim(tx, job, now)?;
        }
        Ok(())
    })
}

/// Returns the latest planned times from `first` up to `now`, and how many came before them.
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

/// Records all due times of one job, starts a run for the latest, and plans the job's next time.
fn claim(tx: &ScheduleTx, mut job: CronJob, now: Timestamp) -> Result<()> {
    let Some(first) = job.next else { return Ok(()) };
    let calendar = calendar(&job);
    let (mut recent, older) = times_due(&calendar, first, now);
    let latest = recent.pop_back().unwrap_or(first);
    let reason = Some("no scheduler was running".to_owned());
    let missed = |planned, count| CronRun {
        count,
        reason: reason.clone(),
        ..CronRun::new(&job.id, planned, RunStatus::Missed)
    };
    if older > 0 {
        tx.claim(&missed(first, older))?;
    }
    for planned in recent {
        tx.claim(&missed(planned, 1))?;
    }
    let is_late = latest != first || now.since(latest) > GRACE;
    // A clock that was wrong may have given this time's name to a run already.
    let mut session = session_name(&job, latest, "");
    if tx.run_of_session(&session)?.is_some() {
        session = session_name(&job, latest, &format!("-{}", job.fired));
    }
    let run =
        CronRun { is_late, session: Some(session), ..CronRun::new(&job.id, latest, RunStatus::Running) };
    match start(tx, &job, run, now)?.status {
        RunStatus::Running => job.fired += 1,
        _ => report_hung_run(tx, &mut job, now)?,
    }
    job.next = calendar.next(now);
    reconcile_state(&mut job);
    tx.put_job(&job, now)
}

/// Alerts the user, once, if a run that does not end keeps making its job skip.
fn report_hung_run(tx: &ScheduleTx, job: &mut CronJob, now: Timestamp) -> Result<()> {
    let latest = tx.runs(&job.id, HUNG_AFTER_TIMES as u32)?;
    let skipped = latest.iter().rev().take_while(|run| run.status == RunStatus::Skipped).count();
    let Some(CronRun { session: Some(session), planned, .. }) = tx.last_run(&job.id)? else {
        return Ok(());
    };
    let is_hung = skipped >= HUNG_AFTER_TIMES || (skipped > 0 && now.since(planned) >= HUNG_AFTER);
    if !is_hung || job.held_up_by == Some(Blocker::HungRun) {
        return Ok(());
    }
    job.held_up_by = Some(Blocker::HungRun);
    let subject = format!("the job \"{}\" is held up", job.label());
    let text = format!(
        "hakase: {subject}: its run of {} has not ended, so its later times are skipped. `hakase attach {session}` shows \
         that run, and `hakase stop {session}` ends it.",
        calendar(job).zone.format(planned)
    );
    let notification =
        Notification::of_job(job, &session, now).with_message(RunStatus::Skipped.name(), subject, text);
    delivery::post(tx, "held up", &[Target::Alert], notification)
}

/// Creates a manual run, and leaves the job's schedule as it is. `prepare` is given the name of the run's session
/// before any scheduler can see it.
pub fn fire_now(
    tx: &ScheduleTx,
    job: &CronJob,
    now: Timestamp,
    prepare: impl FnOnce(&SessionId) -> Result<()>,
) -> Result<CronRun> {
    let session = session_name(job, now, &format!("-{:03}", now.0 % 1000));
    prepare(&session)?;
    start(
        tx,
        job,
        CronRun { is_manual: true, session: Some(session), ..CronRun::new(&job.id, now, RunStatus::Running) },
        now,
    )
}

/// Claims the run's time and creates its managed session. Returns the run as skipped if an earlier one is still
/// going. An earlier run that is paused is abandoned.
fn start(tx: &ScheduleTx, job: &CronJob, run: CronRun, now: Timestamp) -> Result<CronRun> {
    let mut earlier = Vec::new();
    for managed in tx.managed_sessions_of(&job.id)? {
        // The run for an item goes on beside the planned ones, and no later run takes its place.
        if tx.run_of_session(&managed.session)?.is_none_or(|previous| previous.item.is_none()) {
            earlier.push(managed);
        }
    }
    let skipped = |reason: String| CronRun {
        status: RunStatus::Skipped,
        session: None,
        reason: Some(reason),
        is_late: false,
        ..run.clone()
    };
    for ManagedSession { session, .. } in &earlier {
        if tx.run_of_session(session)?.is_some_and(|previous| previous.status == RunStatus::Running) {
            let run = skipped(format!("the run before it, {session}, had not ended"));
            tx.claim(&run)?;
            return Ok(run);
        }
    }
    let is_claimed = tx.claim(&run)?;
    let Some(session) = run.session.as_ref().filter(|_| is_claimed) else {
        return Ok(skipped("it has just been started".to_owned()));
    };
    for managed in &earlier {
        abandon_paused_run(tx, &managed.session)?;
    }
    tx.put_managed_session(
        &ManagedSession::new(session, ManagedBy::Job(job.id.clone()), &job.setup),
        Some(now),
    )?;
    Ok(run)
}

/// Stops managing a paused run that a later one replaces. A run that the user has finished by hand is kept, since
/// it still has its digest to deliver.
fn abandon_paused_run(tx: &ScheduleTx, session: &SessionId) -> Result<()> {
    if tx.is_complete(session)? {
        return Ok(());
    }
    if let Some(run) = tx.run_of_session(session)? {
        let reason = format!(
            "a later run has taken its place. It had paused: {}",
            run.reason.as_deref().unwrap_or_default()
        );
        tx.update_run(&CronRun { reason: Some(reason), ..run })?;
    }
    tx.remove_managed_session(session)
}

pub(super) fn session_name(job: &CronJob, planned: Timestamp, suffix: &str) -> SessionId {
    let stamp = planned.utc().format("%Y%m%d-%H%M%S");
    format!("cron-{}-{stamp}{suffix}", job.id).as_str().into()
}
