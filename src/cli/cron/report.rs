//! `hakase cron list`, `status` and `history`, which report on the scheduled jobs and change nothing.

use serde_json::json;

use crate::cli::{Context, Result};
use crate::messages::text::{count, one_line};
use crate::messages::{CronJob, CronRun, JobState, ManagedSession, OutboxItem, RunStatus, Timestamp};
use crate::schedule::Zone;
use crate::schedule::jobs::NO_SCHEDULER;
use crate::service::{JobRow, RunRow, ScheduleStatus};
use crate::ui::{self, Tone};

pub const NO_JOBS: &str = "there are no jobs; `hakase cron add` schedules one";
const SHOWN_RUNS: u32 = 20;

/// Returns a line that says in which processes a scheduler is running.
pub fn scheduler_line(status: &ScheduleStatus) -> String {
    if status.schedulers.is_empty() {
        return NO_SCHEDULER.to_owned();
    }
    let hosts: Vec<String> = status
        .schedulers
        .iter()
        .map(|scheduler| format!("{} (pid {})", scheduler.host.name(), scheduler.pid))
        .collect();
    format!("the scheduler runs in: {}", hosts.join(", "))
}

/// Counts the jobs whose state has this name.
pub fn count_jobs(status: &ScheduleStatus, state: &str) -> usize {
    status.jobs.iter().filter(|(job, _)| job.state.name() == state).count()
}

/// Returns a line for each job and each delivery that needs the user's attention.
pub fn problems(status: &ScheduleStatus) -> Vec<String> {
    let mut lines = Vec::new();
    for (job, last_run) in &status.jobs {
        let label = job.label();
        let zone = Zone::stored(&job.zone);
        if let Some(CronRun { status: RunStatus::Running, planned, session: Some(session), .. }) = last_run
            && status.skipping.contains(&job.id)
        {
            let time = zone.format(*planned);
            lines.push(format!("\"{label}\" skips its times, since its run of {time} has not ended; `hakase stop {session}` ends that"));
        }
        if let Some(next) = job.next.filter(|next| *next < Timestamp::now() && status.schedulers.is_empty()) {
            lines.push(format!("\"{label}\" is overdue since {}", zone.format(next)));
        }
        if let Some(run @ CronRun { status: RunStatus::Failed | RunStatus::Paused, .. }) = last_run {
            let verb = if run.status == RunStatus::Failed { "failed" } else { "is paused" };
            let reason = one_line(run.reason.as_deref().unwrap_or_default(), 200);
            lines.push(format!("the last run of \"{label}\" {verb}: {reason}"));
        }
        if job.state == JobState::Failing {
            lines.push(format!(
                "\"{label}\" is paused after {} failures in a row; `hakase cron resume {}`",
                job.failures, job.id
            ));
        }
    }
    for item in status.undelivered.iter().rev().take(SHOWN_RUNS as usize) {
        lines.push(format!("\"{}\": {}", item.letter.subject, describe_delivery(item)));
    }
    lines
}

/// Returns two lines for each job, for a pane that is too narrow for the table.
pub fn job_lines(status: &ScheduleStatus) -> impl Iterator<Item = String> {
    job_rows(&status.jobs).into_iter().flat_map(|row| {
        let [id, name, schedule, next, last] = row.map(|(_, text)| text);
        [format!("{name} · {id} · {schedule}"), format!("  next: {next} · last run: {last}")]
    })
}

fn job_rows(jobs: &[(CronJob, Option<CronRun>)]) -> Vec<[(Tone, String); 5]> {
    let row = |(job, run): &(CronJob, Option<CronRun>)| {
        let state = if job.state == JobState::Scheduled { "on request" } else { job.state.name() };
        let next = job.next.map_or(state.to_owned(), |next| Zone::stored(&job.zone).format(next));
        [
            (Tone::Quiet, job.id.clone()),
            (Tone::Name, one_line(&job.title(), 30)),
            (Tone::Plain, format!("{} ({})", job.schedule, job.zone)),
            (if job.state == JobState::Failing { Tone::Bad } else { Tone::Plain }, next),
            run.as_ref().map_or((Tone::Quiet, "-".to_owned()), |run| {
                (tone(run.status), run.status.name().to_owned())
            }),
        ]
    };
    jobs.iter().map(row).collect()
}

fn tone(status: RunStatus) -> Tone {
    match status {
        RunStatus::Ok => Tone::Good,
        RunStatus::Running | RunStatus::Silent => Tone::Plain,
        RunStatus::Failed => Tone::Bad,
        RunStatus::Paused | RunStatus::Missed | RunStatus::Skipped => Tone::Warning,
    }
}

fn describe_delivery(item: &OutboxItem) -> String {
    let error = item
        .error
        .as_ref()
        .map(|error| format!(" after {} ({error})", count(item.attempts as usize, "attempt")));
    format!("{}: {}{}", item.target, item.state.name(), error.unwrap_or_default())
}

pub fn print_jobs(context: &Context, jobs: &[(CronJob, Option<CronRun>)], json: bool) -> Result<()> {
    if json {
        ui::print_json(&Vec::from_iter(
            jobs.iter().map(|(job, run)| JobRow::new(job.clone(), run.as_ref())),
        ))?;
    } else if jobs.is_empty() {
        context.note(NO_JOBS);
    } else {
        let header = ["ID", "NAME", "SCHEDULE", "NEXT", "LAST RUN"];
        ui::print(&ui::table(context.palette(), header, job_rows(jobs)))?;
    }
    Ok(())
}

pub fn list(context: &Context, json: bool) -> Result<()> {
    let status = context.schedule_status()?;
    print_jobs(context, &status.jobs, json)?;
    if status.schedulers.is_empty() && count_jobs(&status, "scheduled") > 0 {
        context.warn(NO_SCHEDULER);
    }
    Ok(())
}

pub fn status(context: &Context, json: bool) -> Result<()> {
    let status = context.schedule_status()?;
    let [scheduled, paused, completed] =
        ["scheduled", "paused", "completed"].map(|state| count_jobs(&status, state));
    let problems = problems(&status);
    let database = context.home.database();
    if json {
        let timed = |(at, managed): &(Timestamp, ManagedSession)| json!({"session": managed.session, "at": at.rfc3339()});
        let queued = status.queued.iter().map(|(job, items)| json!({"job": job, "items": items}));
        return Ok(ui::print_json(&json!({
            "wakes": Vec::from_iter(status.sleeping.iter().map(timed)), "queued": Vec::from_iter(queued),
            "checks": Vec::from_iter(status.waiting.iter().map(timed)), "schedulers": status.schedulers, "scheduled": scheduled,
            "paused": paused, "completed": completed, "troubles": problems, "database": database,
        }))?);
    }
    let mut lines = vec![
        (if status.schedulers.is_empty() { Tone::Warning } else { Tone::Good }, scheduler_line(&status)),
        (
            Tone::Plain,
            format!(
                "jobs: {scheduled} scheduled, {paused} paused, {completed} completed, in {}",
                database.display()
            ),
        ),
    ];
    let upcoming = status.jobs.iter().filter_map(|(job, _)| Some((job.next?, job)));
    if let Some((next, job)) = upcoming.min_by_key(|(next, _)| *next) {
        lines.push((
            Tone::Plain,
            format!("next: \"{}\" on {}", job.label(), Zone::stored(&job.zone).format(next)),
        ));
    }
    for (at, managed) in &status.sleeping {
        lines.push((Tone::Plain, format!("session {} wakes at {}", managed.session, at.local())));
    }
    for (at, managed) in status.waiting.iter().take(SHOWN_RUNS as usize) {
        lines.push((
            Tone::Plain,
            format!("session {} waits for a command, which is next tried at {}", managed.session, at.local()),
        ));
    }
    if status.waiting.len() > SHOWN_RUNS as usize {
        lines.push((Tone::Plain, format!("{} sessions wait in all", status.waiting.len())));
    }
    for (job, items) in &status.queued {
        lines.push((Tone::Plain, format!("\"{job}\" has {} in its queue", count(*items, "item"))));
    }
    lines.extend(problems.into_iter().map(|line| (Tone::Warning, line)));
    let painted: Vec<_> = lines.iter().map(|(tone, line)| context.palette().paint(*tone, line)).collect();
    Ok(ui::print(&painted.join("\n"))?)
}

pub fn history(context: &Context, job: &CronJob, limit: Option<u32>, json: bool) -> Result<()> {
    let zone = Zone::stored(&job.zone);
    let limit = limit.unwrap_or(if json { u32::MAX } else { SHOWN_RUNS });
    let runs = context.job_history(job, limit)?.into_iter();
    let run_json = |(run, deliveries)| RunRow::new(job, run, deliveries);
    let row = |(run, deliveries): (CronRun, Vec<OutboxItem>)| {
        let notes = [
            (run.is_late, " (late)".to_owned()),
            (run.is_manual && run.session.is_some() && run.item.is_none(), " (by hand)".to_owned()),
            (run.count > 1, format!(" ({} times)", run.count)),
        ];
        let notes: String = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
        let file =
            run.output.map(|file| file.strip_prefix(&job.workspace).unwrap_or(&file).display().to_string());
        let details = run
            .reason
            .map(|reason| one_line(&reason, 200))
            .or(file)
            .or(run.session.map(|session| session.to_string()));
        let details: Vec<String> =
            run.item.into_iter().chain(details).chain(deliveries.iter().map(describe_delivery)).collect();
        [
            (Tone::Plain, zone.format(run.planned)),
            (tone(run.status), format!("{}{notes}", run.status.name())),
            (Tone::Quiet, details.join("; ")),
        ]
    };
    match runs.len() {
        _ if json => ui::print_json(&runs.map(run_json).collect::<Vec<_>>())?,
        0 => context.note(&format!("\"{}\" has not fired yet", job.label())),
        _ => ui::print(&ui::table(
            context.palette(),
            ["PLANNED", "STATUS", "DETAILS"],
            runs.map(row).collect(),
        ))?,
    }
    if let Some(next) = job.next
        && !context.has_scheduler()
    {
        let overdue = if next < Timestamp::now() {
            format!("it is overdue since {}: ", zone.format(next))
        } else {
            String::new()
        };
        context.warn(&format!("{overdue}{NO_SCHEDULER}"));
    }
    Ok(())
}
