//! What the end of a run means for its job: the digest, the alert, and whether the job goes on.

use super::care::End;
use super::delivery::post;
use super::digest::Verdict;
use super::jobs::{calendar, settle};
use crate::journal::{Result, Timetable};
use crate::messages::{CronJob, Firing, JobState, Letter, RunStatus, Target, Timestamp};

/// Runs in a row that do not succeed before a job is paused. Those with a cause that may pass are not counted.
const MAX_FAILURES: u32 = 3;

pub fn conclude(
    timetable: &Timetable,
    mut firing: Firing,
    verdict: &Verdict,
    end: &End,
    now: Timestamp,
) -> Result<()> {
    let (Some(mut job), Some(session)) = (timetable.job(&firing.job)?, firing.session.clone()) else {
        return Ok(());
    };
    (firing.status, firing.reason, firing.finished) = (verdict.status, verdict.reason.clone(), Some(now));
    let letter = Letter { output: firing.output.clone(), ..Letter::of_job(&job, &session, now) };
    if verdict.status == RunStatus::Ok {
        send_digest(timetable, &job, &firing, verdict, letter.clone())?;
    }
    if verdict.status.is_success() {
        (job.failures, job.is_held_up) = (0, false);
        if verdict.ends_job {
            job.state = JobState::Completed;
        } else if job.state == JobState::Failing {
            // What paused it has passed.
            (job.state, job.next) = (JobState::Scheduled, calendar(&job).next(now));
        }
    } else if end.may_pass() || verdict.is_source_at_fault {
        if !std::mem::replace(&mut job.is_held_up, true) {
            alert(
                timetable,
                &job,
                verdict,
                letter,
                "It stays scheduled, with no further alert until a run succeeds.",
            )?;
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
    timetable: &Timetable,
    job: &CronJob,
    firing: &Firing,
    verdict: &Verdict,
    letter: Letter,
) -> Result<()> {
    let sources: Vec<&str> = verdict.sources.iter().map(String::as_str).collect();
    timetable.put_digest(&job.id, letter.at, &verdict.text, &sources)?;
    let late = if firing.is_late { " (late)" } else { "" };
    let subject = format!("{}, {}{late}", job.title(), calendar(job).zone.words(firing.planned));
    let letter = letter.saying(verdict.status.name(), subject, verdict.text.clone());
    let targets = if job.targets.is_empty() { &[Target::Alert][..] } else { &job.targets };
    post(timetable, "digest", targets, Letter { marks: verdict.marks.clone(), ..letter })
}

fn alert(
    timetable: &Timetable,
    job: &CronJob,
    verdict: &Verdict,
    letter: Letter,
    prospect: &str,
) -> Result<()> {
    let what = if verdict.status == RunStatus::Failed { "has failed" } else { "could not finish" };
    let subject = format!("the job \"{}\" {what}", job.label());
    let reason = verdict.reason.as_deref().unwrap_or_default();
    let text = format!("hakase: {subject}: {reason}\n{prospect} See `hakase cron history {}`.", job.id);
    post(timetable, "failure", &[Target::Alert], letter.saying(verdict.status.name(), subject, text))
}
