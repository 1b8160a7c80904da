//! Creates, finds and changes cron jobs. The `cronjob` tool and `hakase cron` both use it.

use std::path::Path;

use super::{Calendar, Zone, delivery, items, parse};
use crate::config::Home;
use crate::control::wakeup::Scheduler;
use crate::journal::{Error, Result, ScheduleTx};
use crate::messages::text::{clip, did_you_mean, one_line};
use crate::messages::{
    ConfigOverrides, CronJob, JobState, Limits, ManagedSession, RunStatus, SessionId, Timestamp, Timing,
    Watch,
};

pub const MAX_NAME_CHARS: usize = 100;
const MAX_PROMPT_BYTES: usize = 100_000;
pub const NO_SCHEDULER: &str = "no scheduler is running, so nothing fires until `hakase daemon`, the TUI or `hakase cron tick` \
                                runs; `hakase service install` keeps one running";

/// The fields of a job to set. A field that is `None` stays as it is.
#[derive(Default)]
pub struct Change {
    pub name: Option<String>,
    pub prompt: Option<String>,
    pub schedule: Option<String>,
    pub zone: Option<Zone>,
    pub skills: Option<Vec<String>>,
    pub agent: Option<String>,
    /// How often the job runs in all, or 0 for no limit.
    pub repeat: Option<u64>,
    /// A watch with an empty source ends the job's own.
    pub watch: Option<Watch>,
    pub parallel: Option<usize>,
}

/// Returns a new job, which has yet to be given its schedule and its prompt by [`save`].
pub fn blank(workspace: &Path, setup: &ConfigOverrides, zone: Zone, now: Timestamp) -> CronJob {
    CronJob {
        id: SessionId::random().to_string(),
        name: String::new(),
        prompt: String::new(),
        schedule: String::new(),
        timing: Timing::Once(now),
        zone: zone.name().to_owned(),
        workspace: workspace.to_owned(),
        skills: Vec::new(),
        agent: None,
        uses_worktree: false,
        watch: None,
        parallel: None,
        setup: setup.clone(),
        limits: Limits::default(),
        targets: Vec::new(),
        repeat: None,
        fired: 0,
        state: JobState::Scheduled,
        next: None,
        failures: 0,
        held_up_by: None,
        created: now,
    }
}

pub fn calendar(job: &CronJob) -> Calendar {
    Calendar::new(&job.timing, Zone::stored(&job.zone))
}

/// Finds a job by its id, or by its name in any letter case. If several have that name, it prefers the one that is
/// not completed.
pub fn find(tx: &ScheduleTx, key: &str) -> Result<CronJob> {
    let named = tx.jobs_named(key.trim())?.into_iter().max_by_key(|job| job.state != JobState::Completed);
    match tx.job(key.trim())?.or(named) {
        Some(job) => Ok(job),
        None => {
            let hint = did_you_mean(key, tx.jobs()?.iter().map(CronJob::label));
            let hint = if hint.is_empty() { "; give a name or an id from the list" } else { &hint };
            Err(Error::Refused(format!("there is no job \"{}\"{hint}", clip(key, 60))))
        }
    }
}

/// Applies a change to a job, checks the result, plans its next time, and stores it.
pub fn save(tx: &ScheduleTx, mut job: CronJob, change: Change, now: Timestamp) -> Result<CronJob> {
    let refuse = |reason: String| Err(Error::Refused(reason));
    job.name = change.name.map_or(job.name, |name| one_line(&name, usize::MAX));
    let has_new_prompt = change.prompt.as_ref().is_some_and(|prompt| *prompt != job.prompt);
    job.prompt = change.prompt.unwrap_or(job.prompt);
    job.skills = change.skills.unwrap_or(job.skills);
    job.agent = change.agent.or(job.agent).filter(|name| !name.is_empty());
    job.zone = change.zone.map_or(job.zone, |zone| zone.name().to_owned());
    job.repeat = change.repeat.map_or(job.repeat, |times| Some(times).filter(|times| *times > 0));
    if let Some(text) = change.schedule.clone().or(job.schedule.is_empty().then(String::new)) {
        job.timing = parse(&text, Zone::stored(&job.zone), now).map_err(Error::Refused)?;
        job.schedule = one_line(&text, usize::MAX);
    }
    let has_new_source = change
        .watch
        .as_ref()
        .is_some_and(|new| job.watch.as_ref().is_none_or(|old| old.source != new.source));
    job.watch = change.watch.or(job.watch).filter(|watch| !watch.source.is_empty());
    job.parallel = change.parallel.or(job.parallel);
    if job.parallel.is_some_and(|parallel| !(1..=items::MAX_PARALLEL).contains(&parallel)) {
        return refuse(format!("a job works on 1 to {} items at once", items::MAX_PARALLEL));
    }
    check_prompt(&job.prompt).map_err(Error::Refused)?;
    if job.name.chars().count() > MAX_NAME_CHARS {
        return refuse(format!("a job's name has at most {MAX_NAME_CHARS} characters"));
    }
    let is_replanned = change.schedule.is_some() || change.repeat.is_some();
    if is_replanned && job.state == JobState::Completed {
        job.state = JobState::Scheduled;
        // A new limit alone counts the runs so far, and a new schedule starts over.
        if change.schedule.is_some() {
            job.fired = 0;
        }
    }
    if change.schedule.is_some()
        || job.next.is_none()
        || (change.zone.is_some() && matches!(job.timing, Timing::Cron(_)))
    {
        job.next = calendar(&job).next(now);
    }
    reconcile_state(&mut job);
    let is_duplicate = |other: &CronJob| {
        other.id != job.id && other.state != JobState::Completed && job.state != JobState::Completed
    };
    if let Some(duplicate) = tx.jobs_named(&job.name)?.into_iter().find(is_duplicate) {
        return refuse(format!(
            "the job \"{}\" exists, as {}; change that one, or choose another name",
            duplicate.name, duplicate.id
        ));
    }
    tx.put_job(&job, now)?;
    if has_new_source || has_new_prompt {
        tx.forget_watched(&job.id)?;
    }
    items::start_queued(tx, &job, now)?;
    Ok(job)
}

pub fn check_prompt(prompt: &str) -> std::result::Result<(), String> {
    if prompt.trim().is_empty() || prompt.len() > MAX_PROMPT_BYTES {
        return Err(format!("a job needs a prompt, of at most {MAX_PROMPT_BYTES} bytes"));
    }
    Ok(())
}

/// Makes the job's state and its next time agree. A job with no run left is completed, and only a scheduled job has
/// a next time.
pub fn reconcile_state(job: &mut CronJob) {
    let is_used_up = (job.next.is_none() && job.timing != Timing::Never)
        || job.repeat.is_some_and(|times| job.fired >= times);
    if job.state == JobState::Scheduled && is_used_up {
        job.state = JobState::Completed;
    }
    job.next.take_if(|_| job.state != JobState::Scheduled);
}

/// Pauses or resumes a job.
///
/// Times that fall due during a pause are dropped, and are not recorded as missed. A one-time job whose time has
/// passed runs late. Pausing also cancels the retry of a run that met an outage.
pub fn set_paused(tx: &ScheduleTx, mut job: CronJob, is_paused: bool, now: Timestamp) -> Result<CronJob> {
    match (job.state, is_paused) {
        (JobState::Completed, _) if !is_paused || tx.count_queued_items(&job.id)? == 0 => {
            return Err(Error::Refused(format!("\"{}\" is completed; give it a new schedule", job.label())));
        }
        (JobState::Scheduled, false) => {}
        (_, true) => {
            job.state = JobState::Paused;
            for managed in tx.managed_sessions_of(&job.id)? {
                tx.put_managed_session(&ManagedSession { retry: None, ..managed }, Some(now))?;
            }
        }
        (_, false) => {
            job.state = JobState::Scheduled;
            job.failures = 0;
            job.next = match job.timing {
                // It has had its time, and was paused only for the items that it got then.
                Timing::Once(_) if tx.count_queued_items(&job.id)? > 0 => None,
                Timing::Once(at) => Some(at),
                _ => calendar(&job).next(now),
            };
        }
    }
    reconcile_state(&mut job);
    tx.put_job(&job, now)?;
    items::start_queued(tx, &job, now)?;
    Ok(job)
}

/// Removes a job, and the addresses and the secret that were stored for its webhooks.
pub fn remove(tx: &ScheduleTx, job: &CronJob, home: &Home) -> Result<()> {
    tx.remove_job(&job.id)?;
    delivery::forget_addresses(home, &job.id);
    let _ = std::fs::remove_file(home.trigger_secret(&job.id));
    Ok(())
}

/// Returns the session of the job's run that is under way.
pub fn active_run(tx: &ScheduleTx, job: &CronJob) -> Result<Option<SessionId>> {
    Ok(tx
        .last_run(&job.id)?
        .filter(|run| run.status == RunStatus::Running && run.item.is_none())
        .and_then(|run| run.session))
}

/// Returns the sessions of all the job's runs that are under way, those for items among them.
pub fn runs_under_way(tx: &ScheduleTx, job: &CronJob) -> Result<Vec<SessionId>> {
    let mut sessions = Vec::new();
    for managed in tx.managed_sessions_of(&job.id)? {
        let run = tx.run_of_session(&managed.session)?;
        sessions.extend(run.filter(|run| run.status == RunStatus::Running).and_then(|run| run.session));
    }
    Ok(sessions)
}

/// Returns a sentence that tells the user that a run goes on although its job was paused or removed. It is empty if
/// no run is under way.
pub fn still_running_notice(tx: &ScheduleTx, job: &CronJob) -> Result<String> {
    let words = |session| format!(" The run under way goes on; `hakase stop {session}` ends it.");
    Ok(runs_under_way(tx, job)?.into_iter().map(words).collect())
}

/// Describes the job's next three times, and warns if no daemon is there to run them.
pub fn describe_next_runs(job: &CronJob, schedulers: &[Scheduler]) -> String {
    let caveat = match crate::control::wakeup::has_daemon(schedulers) {
        _ if job.next.is_none() => String::new(),
        true => String::new(),
        false if schedulers.is_empty() => format!("\nBut {NO_SCHEDULER}."),
        false => "\nOnly a TUI runs the scheduler now. Once it closes, no scheduler is running unless you run `hakase service install`.".to_owned(),
    };
    describe_next_times(job) + &caveat
}

pub fn describe_next_times(job: &CronJob) -> String {
    let calendar = calendar(job);
    let left = job.repeat.map_or(3, |times| times.saturating_sub(job.fired).min(3));
    if job.timing == Timing::Never && job.state == JobState::Scheduled {
        return format!(
            "It runs only when you start it, or when the webhook of `hakase cron trigger {}` does.",
            job.id
        );
    }
    let Some(next) = job.next else { return format!("It is {}.", job.state.name()) };
    let times: Vec<String> = [next]
        .into_iter()
        .chain(calendar.after(next))
        .take(left as usize)
        .map(|time| calendar.zone.format(time))
        .collect();
    let lead = match times.len() {
        1 if next < Timestamp::now() => "It runs once, right away, having been due on",
        1 => "It runs once, on",
        _ => "It next runs on",
    };
    format!("{lead} {} ({}).", times.join("; "), job.zone)
}
