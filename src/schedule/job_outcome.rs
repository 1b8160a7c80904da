//! Applies the end of a run to its job: sends the digest or an alert, and decides whether the job goes on.

use std::time::Duration;

use super::delivery::{post, was_just_sent};
use super::digest::RunSummary;
use super::items;
use super::jobs::{calendar, reconcile_state};
use super::lifecycle::RunEnd;
use crate::journal::{Result, ScheduleTx};
use crate::messages::{
    Blocker, CronJob, CronRun, JobState, Notification, RunStatus, Target, Timestamp, Timing,
};
use crate::report::escape_markdown;

/// How many runs in a row may go wrong before a job is paused. Those with a temporary cause are not counted.
const MAX_FAILURES: u32 = 3;
/// How often a one-time job is run in all, if a temporary cause makes it fail.
const MAX_TRIES: u64 = 4;
/// The time between those tries.
const RETRY_DELAY: Duration = Duration::from_secs(1_800);

/// Stores how a job's run ended, updates the job, and posts what the user must be told.
pub fn conclude(
    tx: &ScheduleTx,
    mut run: CronRun,
    summary: &RunSummary,
    end: &RunEnd,
    short_report: &str,
    now: Timestamp,
) -> Result<()> {
    let Some(mut job) = tx.job(&run.job)? else { return Ok(()) };
    let Some(session) = run.session.clone() else { return Ok(()) };
    run.status = summary.status;
    run.reason = summary.reason.clone();
    run.finished = Some(now);
    let notification = Notification {
        output: run.output.clone(),
        is_about_request: end.awaits_user,
        ..Notification::of_job(&job, &session, now)
    };
    if summary.status == RunStatus::Ok {
        send_digest(tx, &job, &run, summary, notification.clone(), short_report)?;
    }
    if summary.status != RunStatus::Paused {
        tx.clear_item_of(&session)?;
    }
    if summary.status.is_success() {
        job.failures = 0;
        job.held_up_by = None;
        tx.accept_watched(&session)?;
        // One item says nothing about the next, and may be what has dictated that answer.
        if summary.ends_job && run.item.is_none() {
            job.state = JobState::Completed;
        } else if job.state == JobState::Failing {
            // Whatever made the job fail is over.
            job.state = JobState::Scheduled;
            job.next = calendar(&job).next(now);
        }
    } else if let Some(cause) = end.blocker().or(summary.is_source_at_fault.then_some(Blocker::Source)) {
        // A run that is paused goes on by itself, but one that has failed would be a one-time job's last.
        let is_once = matches!(job.timing, Timing::Once(_)) && !run.is_manual;
        if is_once
            && summary.status == RunStatus::Failed
            && job.fired < MAX_TRIES
            && job.state == JobState::Completed
        {
            job.state = JobState::Scheduled;
            job.next = Some(now.after(RETRY_DELAY));
        }
        let is_last = job.state == JobState::Completed && summary.status == RunStatus::Failed;
        let what_follows = if is_last {
            "That was its last run."
        } else {
            "It stays scheduled, and this cause is not reported again."
        };
        let is_new_cause = job.held_up_by != Some(cause);
        job.held_up_by = Some(cause);
        if is_new_cause
            || summary.has_news()
            || is_last
            || (run.item.is_some() && summary.status == RunStatus::Failed)
        {
            alert(tx, &job, &run, summary, notification, what_follows, short_report)?;
        }
    } else if !end.was_stopped() {
        // Several items may wait for the user at once, and that is no sign of a broken job.
        let is_waiting_item = run.item.is_some() && end.awaits_user;
        let is_new = !run.is_counted && !is_waiting_item;
        run.is_counted |= is_new;
        job.failures += u32::from(is_new);
        if is_new && job.failures >= MAX_FAILURES && job.state == JobState::Scheduled {
            job.state = JobState::Failing;
        }
        if (is_new && (job.failures == 1 || run.item.is_some())) || end.awaits_user {
            let what_follows = match job.state {
                JobState::Failing => format!("The job is paused, until `hakase cron resume {}`.", job.id),
                _ if run.item.is_some() => {
                    format!("After {MAX_FAILURES} such runs in a row the job is paused.")
                }
                _ => format!("After {MAX_FAILURES} such runs in a row it is paused, with no further alert."),
            };
            alert(tx, &job, &run, summary, notification, &what_follows, short_report)?;
        }
    }
    reconcile_state(&mut job);
    tx.put_job(&job, now)?;
    tx.update_run(&run)?;
    items::start_queued(tx, &job, now)
}

/// Stores the digest for the job's next run to see, and posts it to the job's targets.
fn send_digest(
    tx: &ScheduleTx,
    job: &CronJob,
    run: &CronRun,
    summary: &RunSummary,
    notification: Notification,
    short_report: &str,
) -> Result<()> {
    let sources: Vec<&str> = summary.sources.iter().map(String::as_str).collect();
    tx.put_digest(&job.id, notification.at, &summary.text, &sources)?;
    if job.targets.is_empty()
        && summary.marks.is_empty()
        && summary.files.is_empty()
        && was_just_sent(tx, &notification.session, &summary.text, notification.at)?
    {
        return Ok(());
    }
    let late = if run.is_late { " (late)" } else { "" };
    let (subject, text) = match &run.item {
        Some(item) => (format!("{}: {item}", job.title()), format!("{}{short_report}", summary.text)),
        None => (
            format!("{}, {}{late}", job.title(), calendar(job).zone.format(run.planned)),
            summary.text.clone(),
        ),
    };
    let notification = notification.with_message(summary.status.name(), subject, text);
    let targets = if job.targets.is_empty() { &[Target::Alert][..] } else { &job.targets };
    post(
        tx,
        "digest",
        targets,
        Notification { marks: summary.marks.clone(), files: summary.files.clone(), ..notification },
    )
}

/// Posts an alert about a run that did not succeed. `what_follows` is a sentence on what happens to the job now.
fn alert(
    tx: &ScheduleTx,
    job: &CronJob,
    run: &CronRun,
    summary: &RunSummary,
    notification: Notification,
    what_follows: &str,
    short_report: &str,
) -> Result<()> {
    let what = if summary.status == RunStatus::Failed { "has failed" } else { "could not finish" };
    let subject = format!("the job \"{}\" {what}", job.label());
    let reason = summary.reason.as_deref().unwrap_or_default();
    let answer =
        if summary.has_news() { format!("\n\nIts answer was:\n{}", summary.text) } else { String::new() };
    let item =
        run.item.as_ref().map(|item| format!(" for \"{}\"", escape_markdown(item))).unwrap_or_default();
    let text = format!(
        "hakase: {subject}{item}: {reason}\n{what_follows} See `hakase cron history {}`.{answer}{short_report}",
        job.id
    );
    post(tx, "failure", &[Target::Alert], notification.with_message(summary.status.name(), subject, text))
}
