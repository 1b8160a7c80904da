//! Turns the Go hakase's jobs into ours, with the same ids and at the same instants.

use std::path::Path;

use serde::Deserialize;

use super::source::{Record, time};
use super::{Destination, ImportedItem};
use crate::journal::{ImportTx, Result, ScheduleTx};
use crate::messages::text::{head, one_line};
use crate::messages::{ConfigOverrides, CronJob, CronRun, Digest, JobState, RunStatus, Timestamp, Timing};
use crate::schedule::jobs::{self, MAX_NAME_CHARS};
use crate::schedule::{self, Zone};

/// An id of up to this length still leaves the name of a run's session valid.
const MAX_ID_CHARS: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
struct GoJob {
    name: String,
    prompt: String,
    schedule: String,
    skills: Vec<String>,
    repeat: i64,
    state: String,
    enabled: Option<bool>,
    #[serde(deserialize_with = "time")]
    next_run_at: Option<Timestamp>,
    #[serde(deserialize_with = "time")]
    last_run_at: Option<Timestamp>,
    last_status: String,
    run_count: u64,
    output_path: String,
    #[serde(deserialize_with = "time")]
    created_at: Option<Timestamp>,
    native: String,
}

pub fn import(tx: &ImportTx, records: &[Record], to: &Destination) -> Result<Vec<ImportedItem>> {
    records.iter().map(|record| import_one(tx, record, to)).collect()
}

fn import_one(tx: &ImportTx, record: &Record, to: &Destination) -> Result<ImportedItem> {
    let mut item = ImportedItem::new("job", record, record.text("name").or(record.text("prompt")));
    let source = format!("job {}", item.source);
    let schedule = tx.schedule();
    if let Some(id) = tx.imported_as(&source)? {
        return Ok(item.known(id));
    }
    let read = record.read::<GoJob>().and_then(|old| Ok((old.convert(&mut item, to)?, old)));
    let (mut job, old) = match read {
        Ok(both) => both,
        Err(problem) => return Ok(item.refused(problem)),
    };
    if let Some(name) = other_name(&schedule, &job)? {
        item.notes.push(format!("another job has its name, so it is now \"{name}\""));
        job.name = name;
    }
    schedule.put_job(&job, to.now)?;
    if let Some(run) = old.last_run(&job.id, to.workspace) {
        schedule.claim(&run)?;
    }
    tx.remember(&source, &job.id)?;
    Ok(item.imported(job.id))
}

/// Returns a new name for the job if its own is taken. In the Go hakase, names need not differ.
fn other_name(schedule: &ScheduleTx, job: &CronJob) -> Result<Option<String>> {
    let is_taken = |name: &str| -> Result<bool> {
        Ok(schedule.jobs_named(name)?.iter().any(|other| other.state != JobState::Completed))
    };
    if job.state == JobState::Completed || !is_taken(&job.name)? {
        return Ok(None);
    }
    let name =
        format!("{} {}", head(&job.name, MAX_NAME_CHARS - 5), head(Digest::of(job.id.as_bytes()).short(), 4));
    Ok(Some(name))
}

impl GoJob {
    fn convert(&self, item: &mut ImportedItem, to: &Destination) -> std::result::Result<CronJob, String> {
        if !self.native.is_empty() {
            return Err(format!("it is the built-in job \"{}\", which has no counterpart here", self.native));
        } else if item.source.is_empty() {
            return Err("it has no id".to_owned());
        }
        jobs::check_prompt(&self.prompt)?;
        let zone = Zone::UTC;
        let state = self.state.trim().to_lowercase();
        let mut job = CronJob {
            id: file_safe(&item.source),
            name: one_line(&to.secrets.hide(&self.name), MAX_NAME_CHARS),
            prompt: to.secrets.hide(&self.prompt).into_owned(),
            schedule: one_line(&as_crontab(&self.schedule), usize::MAX),
            timing: self.timing(zone, to.now)?,
            skills: self.skills.clone(),
            repeat: u64::try_from(self.repeat).ok().filter(|times| *times > 0),
            fired: self.run_count,
            state: match state.as_str() {
                "completed" => JobState::Completed,
                "" | "scheduled" | "running" if self.enabled != Some(false) => JobState::Scheduled,
                _ => JobState::Paused,
            },
            created: self.created_at.unwrap_or(to.now),
            ..jobs::blank(to.workspace, &ConfigOverrides::default(), zone, to.now)
        };
        let coming = jobs::calendar(&job).next(to.now);
        job.next = match (&job.timing, state == "running" && job.state == JobState::Scheduled) {
            (Timing::Once(_), true) => {
                item.notes.push(
                    "its one run was cut off, so it is paused; `hakase cron resume` runs it again".to_owned(),
                );
                job.state = JobState::Paused;
                None
            }
            (_, true) => {
                item.notes.push("its last run was cut off, and is not repeated".to_owned());
                coming
            }
            (Timing::Once(at), false) => Some(*at),
            (_, false) => self.next_run_at.or(coming),
        };
        jobs::reconcile_state(&mut job);
        if job.schedule != one_line(&self.schedule, usize::MAX) {
            item.notes.push(format!("to keep its meaning, its schedule is now written \"{}\"", job.schedule));
        }
        if job.next.is_some_and(|next| next <= to.now) {
            item.notes.push("it is overdue, and runs once as soon as a scheduler does".to_owned());
        }
        if job.state != JobState::Completed {
            item.notes.extend(job.skills.iter().filter_map(|name| (to.skill_problem)(name)));
        }
        Ok(job)
    }

    /// Returns when the job runs. A countdown goes on from where it is, and an interval keeps its phase.
    fn timing(&self, zone: Zone, now: Timestamp) -> std::result::Result<Timing, String> {
        if let Some(at) = schedule::instant(&self.schedule, zone, now) {
            return Ok(Timing::Once(at));
        }
        Ok(match (schedule::parse(&as_crontab(&self.schedule), zone, now)?, self.next_run_at) {
            (Timing::Once(_), Some(next)) => Timing::Once(next),
            (Timing::Every { ms, .. }, Some(next)) => Timing::Every { ms, from: Timestamp(next.0 - ms) },
            (timing, _) => timing,
        })
    }

    fn last_run(&self, job: &str, workspace: &Path) -> Option<CronRun> {
        let statuses = [RunStatus::Ok, RunStatus::Silent, RunStatus::Failed];
        let status =
            statuses.into_iter().find(|status| status.name().eq_ignore_ascii_case(&self.last_status))?;
        Some(CronRun {
            // A manual run claims no planned time.
            is_manual: true,
            finished: self.last_run_at,
            reason: Some("run by the Go hakase".to_owned()),
            output: Some(workspace.join(&self.output_path)).filter(|file| file.is_file()),
            ..CronRun::new(job, self.last_run_at?, status)
        })
    }
}

/// Returns an id that is safe in the names of files and sessions.
fn file_safe(id: &str) -> String {
    let is_safe =
        id.len() <= MAX_ID_CHARS && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_safe { id.to_owned() } else { Digest::of(id.as_bytes()).short().to_owned() }
}

/// Spells out the steps that Go's library reads otherwise than crontab: there `*/2` restricts a day field,
/// weekdays end at 6, and a step may be longer than its field.
fn as_crontab(schedule: &str) -> String {
    const RANGES: [(u32, u32); 5] = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)];
    let fields: Vec<&str> = schedule.split_whitespace().collect();
    if fields.len() != RANGES.len() {
        return schedule.to_owned();
    }
    let translate = |(field, (least, most)): (&str, (u32, u32))| {
        let part = |part: &str| match part
            .split_once('/')
            .and_then(|(range, step)| Some((range, step.parse().ok()?)))
        {
            Some(("*" | "?", 1)) => "*".to_owned(),
            Some(("*" | "?", step)) if matches!(most, 31 | 6) => {
                format!("{least}-{most}/{}", u32::min(step, most + 1))
            }
            Some((range, step)) if most == 6 && !range.contains('-') => format!("{range}-6/{}", step.min(7)),
            Some((range, step)) => format!("{range}/{}", step.min(most + 1)),
            None => part.to_owned(),
        };
        let parts: Vec<String> = field.split(',').map(part).collect();
        if parts.iter().any(|part| part == "*") { "*".to_owned() } else { parts.join(",") }
    };
    fields.into_iter().zip(RANGES).map(translate).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_keep_the_meaning_that_they_had() {
        for (theirs, ours) in [
            ("*/15 9-17 * * mon-fri", "*/15 9-17 * * mon-fri"),
            ("0 9 */2 * 1", "0 9 1-31/2 * 1"),
            ("0 9 1 * */2", "0 9 1 * 0-6/2"),
            ("0 9 * * 1/2", "0 9 * * 1-6/2"),
            ("*/90 * 1,*/1 * *", "*/60 * * * *"),
            ("every 2 hours", "every 2 hours"),
        ] {
            assert_eq!(as_crontab(theirs), ours);
        }
    }
}
