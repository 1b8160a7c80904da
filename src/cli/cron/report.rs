//! `cron list`, `status` and `history`. They change nothing.

use serde_json::{Value, json};

use crate::cli::{Context, Result};
use crate::control::wakeup::{self, Scheduler};
use crate::journal::{self, Journal};
use crate::messages::text::{count, one_line};
use crate::messages::{
    CronJob, CronRun, JobState, ManagedBy, ManagedSession, OutboxItem, RunStatus, Timestamp,
};
use crate::schedule::Zone;
use crate::schedule::jobs::NO_SCHEDULER;
use crate::ui::{self, Tone};

pub const NONE: &str = "there are no jobs; `hakase cron add` schedules one";
const SHOWN_RUNS: u32 = 20;

/// How the scheduler and the jobs stand.
pub struct Survey {
    pub schedulers: Vec<Scheduler>,
    pub jobs: Vec<(CronJob, Option<CronRun>)>,
    undelivered: Vec<OutboxItem>,
    /// The jobs whose latest planned time was skipped.
    skipping: Vec<String>,
    /// The sessions that a reminder or a retry will wake, and when.
    sleepers: Vec<(Timestamp, ManagedSession)>,
}

impl Survey {
    pub fn take(journal: &Journal) -> Result<Self> {
        let schedulers = wakeup::schedulers(journal.home());
        let (jobs, undelivered, mut sleepers) = journal.timetable(|timetable| {
            let with_run = |job: CronJob| timetable.last_run(&job.id).map(|run| (job, run));
            let jobs = timetable.jobs()?.into_iter().map(with_run).collect::<journal::Result<Vec<_>>>()?;
            Ok((jobs, timetable.undelivered()?, timetable.wards_due()?))
        })?;
        sleepers.retain(|(_, ward)| {
            !matches!(ward.charge, ManagedBy::Job(_)) && !journal.is_owned(&ward.session)
        });
        let mut skipping = Vec::new();
        for (job, _) in &jobs {
            let latest = journal.timetable(|timetable| timetable.firings(&job.id, 1))?;
            skipping.extend(
                latest.into_iter().filter(|time| time.status == RunStatus::Skipped).map(|time| time.job),
            );
        }
        let jobs = jobs
            .into_iter()
            .map(|(job, run)| (job, run.map(|run| truthful(journal, run, &schedulers))))
            .collect();
        Ok(Self { schedulers, jobs, undelivered, skipping, sleepers })
    }

    pub fn scheduler_line(&self) -> String {
        let hosts =
            self.schedulers.iter().map(|Scheduler { host, pid }| format!("{} (pid {pid})", host.name()));
        if self.schedulers.is_empty() {
            NO_SCHEDULER.to_owned()
        } else {
            format!("the scheduler runs in: {}", hosts.collect::<Vec<_>>().join(", "))
        }
    }

    pub fn counted(&self, state: &str) -> usize {
        self.jobs.iter().filter(|(job, _)| job.state.name() == state).count()
    }

    /// A line for each job and each delivery that needs a look.
    pub fn troubles(&self) -> Vec<String> {
        let of_job = |(job, run): &(CronJob, Option<CronRun>)| {
            let (label, zone) = (job.label(), Zone::stored(&job.zone));
            let overdue = job.next.filter(|next| *next < Timestamp::now() && self.schedulers.is_empty());
            let failed =
                run.as_ref().filter(|run| matches!(run.status, RunStatus::Failed | RunStatus::Paused));
            let verb = |run: &CronRun| if run.status == RunStatus::Failed { "failed" } else { "is paused" };
            let reason = failed.map(|run| {
                format!("{}: {}", verb(run), one_line(run.reason.as_deref().unwrap_or_default(), 200))
            });
            let hung = run
                .as_ref()
                .filter(|run| run.status == RunStatus::Running && self.skipping.contains(&job.id));
            let hung = hung.and_then(|run| Some((zone.words(run.planned), run.session.as_ref()?)));
            [
                hung.map(|(time, session)| {
                    format!("\"{label}\" skips its times, since its run of {time} has not ended; `hakase stop {session}` ends that")
                }),
                overdue.map(|next| format!("\"{label}\" is overdue since {}", zone.words(next))),
                reason.map(|reason| format!("the last run of \"{label}\" {reason}")),
                (job.state == JobState::Failing).then(|| {
                    format!(
                        "\"{label}\" is paused after {} failures in a row; `hakase cron resume {}`",
                        job.failures, job.id
                    )
                }),
            ]
        };
        let of_parcel =
            |parcel: &OutboxItem| format!("\"{}\": {}", parcel.letter.subject, delivery_words(parcel));
        self.jobs
            .iter()
            .flat_map(of_job)
            .flatten()
            .chain(self.undelivered.iter().rev().take(SHOWN_RUNS as usize).map(of_parcel))
            .collect()
    }

    /// Two lines for each job, for a pane that is too narrow for the table.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.rows().into_iter().flat_map(|row| {
            let [id, name, schedule, next, last] = row.map(|(_, text)| text);
            [format!("{name} · {id} · {schedule}"), format!("  next: {next} · last run: {last}")]
        })
    }

    fn rows(&self) -> Vec<[(Tone, String); 5]> {
        let row = |(job, run): &(CronJob, Option<CronRun>)| {
            let next =
                job.next.map_or(job.state.name().to_owned(), |next| Zone::stored(&job.zone).words(next));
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
        self.jobs.iter().map(row).collect()
    }
}

/// A run is running only if some process has it, or is about to.
fn truthful(journal: &Journal, run: CronRun, schedulers: &[Scheduler]) -> CronRun {
    let is_held =
        !schedulers.is_empty() || run.session.as_ref().is_some_and(|session| journal.is_owned(session));
    let reason = Some("it is unfinished, and goes on when a scheduler runs".to_owned());
    if run.status == RunStatus::Running && !is_held {
        CronRun { status: RunStatus::Paused, reason, ..run }
    } else {
        run
    }
}

fn tone(status: RunStatus) -> Tone {
    match status {
        RunStatus::Ok => Tone::Good,
        RunStatus::Running | RunStatus::Silent => Tone::Plain,
        RunStatus::Failed => Tone::Bad,
        RunStatus::Paused | RunStatus::Missed | RunStatus::Skipped => Tone::Warning,
    }
}

fn delivery_words(parcel: &OutboxItem) -> String {
    let error = parcel
        .error
        .as_ref()
        .map(|error| format!(" after {} ({error})", count(parcel.attempts as usize, "attempt")));
    format!("{}: {}{}", parcel.target, parcel.state.name(), error.unwrap_or_default())
}

pub fn described(job: &CronJob, run: Option<&CronRun>) -> Value {
    let CronJob {
        id, name, prompt, schedule, zone, workspace, skills, setup, limits, repeat, failures, ..
    } = job;
    let targets: Vec<String> = job.targets.iter().map(ToString::to_string).collect();
    json!({"id": id, "name": name, "prompt": prompt, "schedule": schedule, "timezone": zone, "state": job.state.name(),
        "next_run": job.next.map(|next| Zone::stored(zone).rfc3339(next)), "last_status": run.map(|run| run.status),
        "failures": failures, "run_count": job.fired, "repeat": repeat, "workspace": workspace, "skills": skills,
        "model": setup.model, "limits": limits, "deliver_to": targets})
}

pub fn list(context: &Context, journal: &Journal, json: bool) -> Result<()> {
    let survey = Survey::take(journal)?;
    if json {
        ui::print_json(&Vec::from_iter(survey.jobs.iter().map(|(job, run)| described(job, run.as_ref()))))?;
    } else if survey.jobs.is_empty() {
        context.note(NONE);
    } else {
        let header = ["ID", "NAME", "SCHEDULE", "NEXT", "LAST RUN"];
        ui::print(&ui::table(context.palette(), header, survey.rows()))?;
    }
    if survey.schedulers.is_empty() && survey.counted("scheduled") > 0 {
        context.warn(NO_SCHEDULER);
    }
    Ok(())
}

pub fn status(context: &Context, journal: &Journal, json: bool) -> Result<()> {
    let survey = Survey::take(journal)?;
    let ([scheduled, paused, completed], troubles) =
        (["scheduled", "paused", "completed"].map(|state| survey.counted(state)), survey.troubles());
    if json {
        let wakes =
            survey.sleepers.iter().map(|(at, ward)| json!({"session": ward.session, "at": at.rfc3339()}));
        return Ok(ui::print_json(
            &json!({"wakes": wakes.collect::<Vec<_>>(), "schedulers": survey.schedulers, "scheduled": scheduled, "paused": paused,
            "completed": completed, "troubles": troubles, "database": context.home.database()}),
        )?);
    }
    let palette = context.palette();
    let first =
        survey.jobs.iter().filter_map(|(job, _)| Some((job.next?, job))).min_by_key(|(next, _)| *next);
    let lines = [
        Some(palette.paint(
            if survey.schedulers.is_empty() { Tone::Warning } else { Tone::Good },
            &survey.scheduler_line(),
        )),
        Some(palette.paint(
            Tone::Plain,
            &format!(
                "jobs: {scheduled} scheduled, {paused} paused, {completed} completed, in {}",
                context.home.database().display()
            ),
        )),
        first.map(|(next, job)| {
            palette.paint(
                Tone::Plain,
                &format!("next: \"{}\" on {}", job.label(), Zone::stored(&job.zone).words(next)),
            )
        }),
    ];
    let wakes =
        survey.sleepers.iter().map(|(at, ward)| format!("session {} wakes at {}", ward.session, at.local()));
    let troubles = troubles.iter().map(|line| palette.paint(Tone::Warning, line));
    Ok(ui::print(&lines.into_iter().flatten().chain(wakes).chain(troubles).collect::<Vec<_>>().join("\n"))?)
}

pub fn history(
    context: &Context,
    journal: &Journal,
    job: &CronJob,
    limit: Option<u32>,
    json: bool,
) -> Result<()> {
    let (zone, schedulers) = (Zone::stored(&job.zone), wakeup::schedulers(&context.home));
    let limit = limit.unwrap_or(if json { u32::MAX } else { SHOWN_RUNS });
    let runs: Vec<(CronRun, Vec<OutboxItem>)> = journal.timetable(|timetable| {
        let parcels = |run: &CronRun| {
            run.session.as_ref().map_or(Ok(Vec::new()), |session| timetable.parcels_of(session))
        };
        timetable
            .firings(&job.id, limit)?
            .into_iter()
            .map(|run| parcels(&run).map(|parcels| (run, parcels)))
            .collect()
    })?;
    let runs = runs.into_iter().map(|(run, parcels)| (truthful(journal, run, &schedulers), parcels));
    let described = |(run, parcels): (CronRun, Vec<OutboxItem>)| {
        let delivery = |parcel: &OutboxItem| json!({"to": parcel.target.to_string(), "status": parcel.state, "attempts": parcel.attempts, "error": parcel.error, "key": parcel.key});
        json!({"status": run.status, "planned": zone.rfc3339(run.planned), "count": run.count, "late": run.is_late, "manual": run.is_manual,
            "finished": run.finished.map(|time| zone.rfc3339(time)), "reason": run.reason, "session": run.session, "output": run.output,
            "deliveries": parcels.iter().map(delivery).collect::<Vec<_>>()})
    };
    let row = |(run, parcels): (CronRun, Vec<OutboxItem>)| {
        let notes = [
            (run.is_late, " (late)".to_owned()),
            (run.is_manual && run.session.is_some(), " (by hand)".to_owned()),
            (run.count > 1, format!(" ({} times)", run.count)),
        ];
        let notes: String = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
        let file =
            run.output.map(|file| file.strip_prefix(&job.workspace).unwrap_or(&file).display().to_string());
        let details = run
            .reason
            .map(|reason| one_line(&reason, 200))
            .or(file)
            .or(run.session.map(|session| session.to_string()));
        let details: Vec<String> = details.into_iter().chain(parcels.iter().map(delivery_words)).collect();
        [
            (Tone::Plain, zone.words(run.planned)),
            (tone(run.status), format!("{}{notes}", run.status.name())),
            (Tone::Quiet, details.join("; ")),
        ]
    };
    match runs.len() {
        _ if json => ui::print_json(&runs.map(described).collect::<Vec<_>>())?,
        0 => context.note(&format!("\"{}\" has not fired yet", job.label())),
        _ => ui::print(&ui::table(
            context.palette(),
            ["PLANNED", "STATUS", "DETAILS"],
            runs.map(row).collect(),
        ))?,
    }
    if let Some(next) = job.next.filter(|_| schedulers.is_empty()) {
        let overdue = if next < Timestamp::now() {
            format!("it is overdue since {}: ", zone.words(next))
        } else {
            String::new()
        };
        context.warn(&format!("{overdue}{NO_SCHEDULER}"));
    }
    Ok(())
}
