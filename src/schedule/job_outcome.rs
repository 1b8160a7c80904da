//! What the end of a run means for its job: the digest, the alert, and whether the job goes on.

use std::time::Duration;

use super::delivery::{post, was_just_sent};
use super::digest::RunSummary;
use super::jobs::{calendar, settle};
use super::lifecycle::RunEnd;
use crate::journal::{Result, ScheduleTx};
use crate::messages::{
    Blocker, CronJob, CronRun, JobState, Notification, RunStatus, Target, Timestamp, Timing,
};

/// Runs in a row that do not succeed before a job is paused. Those with a cause that may pass are not counted.
const MAX_FAILURES: u32 = 3;
/// How often a one-time job is run in all if such a cause fails it, and how far apart.
const MAX_TRIES: u64 = 4;
const RETRY_DELAY: Duration = Duration::from_secs(1_800);

pub fn conclude(
    timetable: &ScheduleTx,
    mut firing: CronRun,
    verdict: &RunSummary,
    end: &RunEnd,
    now: Timestamp,
) -> Result<()> {
    let (Some(mut job), Some(session)) = (timetable.job(&firing.job)?, firing.session.clone()) else {
        return Ok(());
    };
    (firing.status, firing.reason, firing.finished) = (verdict.status, verdict.reason.clone(), Some(now));
    let letter = Notification { output: firing.output.clone(), ..Notification::of_job(&job, &session, now) };
    if verdict.status == RunStatus::Ok {
        send_digest(timetable, &job, &firing, verdict, letter.clone())?;
    }
    if verdict.status.is_success() {
        (job.failures, job.held_up_by) = (0, None);
        if verdict.ends_job {
            job.state = JobState::Completed;
        } else if job.state == JobState::Failing {
            // What paused it has passed.
            (job.state, job.next) = (JobState::Scheduled, calendar(&job).next(now));
        }
    } else if let Some(cause) = end.hold_up().or(verdict.is_source_at_fault.then_some(Blocker::Source)) {
        // A run that is paused goes on by itself, but one that has failed would be a one-time job's last.
        let is_once = matches!(job.timing, Timing::Once(_)) && !firing.is_manual;
        if is_once
            && verdict.status == RunStatus::Failed
            && job.fired < MAX_TRIES
            && job.state == JobState::Completed
        {
            (job.state, job.next) = (JobState::Scheduled, Some(now.after(RETRY_DELAY)));
        }
        let is_last = job.state == JobState::Completed && verdict.status == RunStatus::Failed;
        let prospect = if is_last {
            "That was its last run."
        } else {
            "It stays scheduled, and this cause is not reported again."
        };
        if job.held_up_by.replace(cause) != Some(cause) || verdict.has_news() || is_last {
            alert(timetable, &job, verdict, letter, prospect)?;
        }
    } else if !end.was_stopped() {
        let is_new = !std::mem::replace(&mut firing.is_counted, true);
        job.failures += u32::from(is_new);
        if (is_new && job.failures == 1) || end.awaits_approval {
            let prospect =
                format!("After {MAX_FAILURES} such runs in a row it is paused, with no further alert.");
            alert(timetable, &job, verdict, letter, &prospect)?;
        }
        if is_new && job.failures >= MAX_FAILURES && job.state == JobState::Scheduled {
            job.state = JobState::Failing;
        }
    }
    settle(&mut job);
    timetable.put_job(&job, now)?;
    timetable.update_firing(&firing)
}

fn send_digest(
    timetable: &ScheduleTx,
    job: &CronJob,
    firing: &CronRun,
    verdict: &RunSummary,
    letter: Notification,
) -> Result<()> {
    let sources: Vec<&str> = verdict.sources.iter().map(String::as_str).collect();
    timetable.put_digest(&job.id, letter.at, &verdict.text, &sources)?;
    if job.targets.is_empty()
        && verdict.marks.is_empty()
        && was_just_sent(timetable, &letter.session, &verdict.text, letter.at)?
    {
        return Ok(());
    }
    let late = if firing.is_late { " (late)" } else { "" };
    let subject = format!("{}, {}{late}", job.title(), calendar(job).zone.words(firing.planned));
    let letter = letter.saying(verdict.status.name(), subject, verdict.text.clone());
    let targets = if job.targets.is_empty() { &[Target::Alert][..] } else { &job.targets };
    post(timetable, "digest", targets, Notification { marks: verdict.marks.clone(), ..letter })
}

fn alert(
    timetable: &ScheduleTx,
    job: &CronJob,
    verdict: &RunSummary,
    letter: Notification,
    prospect: &str,
) -> Result<()> {
    let what = if verdict.status == RunStatus::Failed { "has failed" } else { "could not finish" };
    let subject = format!("the job \"{}\" {what}", job.label());
    let reason = verdict.reason.as_deref().unwrap_or_default();
    let answer =
        if verdict.has_news() { format!("\n\nIts answer was:\n{}", verdict.text) } else { String::new() };
    let text =
        format!("hakase: {subject}: {reason}\n{prospect} See `hakase cron history {}`.{answer}", job.id);
    post(timetable, "failure", &[Target::Alert], letter.saying(verdict.status.name(), subject, text))
}
