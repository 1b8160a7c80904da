//! `hakase cron`.

mod editing;
pub mod report;

use std::process::ExitCode;

use self::editing::JobFlags;
use super::{Context, Error, Result, import, launch, prune, remote, unattended};
use crate::actors::{SchedulerState, StopSource};
use crate::control::wakeup;
use crate::journal::{self, Journal};
use crate::messages::{Command, CronJob, JobState, RunStatus, Timestamp};
use crate::schedule::lifecycle::RunEnd;
use crate::schedule::{self, Calendar, Zone, fire_now, jobs};
use crate::ui::{self, Tone};

#[derive(clap::Subcommand)]
pub enum Cron {
    /// Schedule a job that works in this folder
    Add {
        /// Such as "0 8 * * 1-5", @daily, "every 2h", "in 1h30m", "tomorrow 09:00" or an ISO time
        schedule: String,
        /// The task; `-` reads it from standard input
        prompt: String,
        #[command(flatten)]
        flags: JobFlags,
    },
    /// Change a job; what is not named stays
    Edit {
        /// Its name or id
        job: String,
        /// A new schedule
        #[arg(long)]
        schedule: Option<String>,
        /// A new task
        #[arg(long)]
        prompt: Option<String>,
        /// First take away every webhook, address and command
        #[arg(long)]
        no_delivery: bool,
        #[command(flatten)]
        flags: JobFlags,
    },
    /// List the jobs
    List(Format),
    /// Say whether a scheduler is running, and what is amiss
    Status(Format),
    /// Show what became of each planned time, the oldest first
    History {
        /// Its name or id
        job: String,
        /// Only the latest ones [default: 20, or all with --json]
        #[arg(long, value_name = "N")]
        limit: Option<u32>,
        #[command(flatten)]
        format: Format,
    },
    /// Show when a schedule would fire
    Next {
        /// As for `add`
        schedule: String,
        /// A time zone, such as Europe/Berlin [default: yours]
        #[arg(long, value_name = "ZONE")]
        tz: Option<String>,
        /// Count from this time [default: now]
        #[arg(long, value_name = "RFC3339")]
        after: Option<String>,
        /// How many times to show
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Keep a job from firing
    Pause(Named),
    /// Let a paused job fire again
    Resume(Named),
    /// Run a job now, beside its schedule, and exit with the run's code
    Run(Named),
    /// Remove a job, with its history. Its digests and sessions stay
    Remove(Named),
    /// Run what is due, try each delivery once, and exit
    Tick,
}

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Named {
    /// The job's name or id
    job: String,
}

impl Cron {
    pub async fn execute(self, context: &Context) -> Result {
        if !matches!(self, Self::List(_) | Self::Status(_) | Self::History { .. } | Self::Next { .. }) {
            context.refuse_agents("cron")?;
        }
        if let (Self::List(_) | Self::Status(_), Ok(here)) = (&self, context.current_folder()) {
            import::mention(context, &context.journal()?, &here);
        }
        let find = |journal: &Journal, key: &str| journal.timetable(|timetable| jobs::find(timetable, key));
        match self {
            Self::Add { schedule, prompt, flags } => {
                flags.save(context, None, Some(schedule), Some(prompt))?
            }
            Self::Edit { job, schedule, prompt, no_delivery, flags } => flags.save(
                context,
                Some((find(&context.journal()?, &job)?, no_delivery)),
                schedule,
                prompt,
            )?,
            Self::List(Format { json }) => report::list(context, &context.journal()?, json)?,
            Self::Status(Format { json }) => report::status(context, &context.journal()?, json)?,
            Self::History { job, limit, format } => {
                let journal = context.journal()?;
                report::history(context, &journal, &find(&journal, &job)?, limit, format.json)?
            }
            Self::Next { schedule, tz, after, count, format } => {
                next(context, &schedule, tz, after, count, format.json)?
            }
            Self::Pause(Named { job }) => set_paused(context, &job, true)?,
            Self::Resume(Named { job }) => set_paused(context, &job, false)?,
            Self::Remove(Named { job }) => remove(context, &job).await?,
            Self::Run(Named { job }) => {
                let journal = context.journal()?;
                return run(context, &journal, &find(&journal, &job)?).await;
            }
            Self::Tick => {
                let office = office(context, &context.journal()?);
                if !until_stopped(&office, office.tick()).await? {
                    return Ok(ExitCode::from(130));
                }
                prune::as_set(context).await;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn next(
    context: &Context,
    text: &str,
    zone: Option<String>,
    after: Option<String>,
    count: u32,
    json: bool,
) -> Result<()> {
    let (zone, now) = (Zone::chosen(zone.as_deref(), &context.env).map_err(Error::Usage)?, Timestamp::now());
    let after = after.map_or(Some(now), |text| schedule::instant(&text, zone, now));
    let after = after.ok_or(Error::Usage("--after takes a time such as 2027-01-31T09:00:00Z".to_owned()))?;
    let calendar = Calendar::new(&schedule::parse(text, zone, after).map_err(Error::Usage)?, zone);
    let times = calendar.after(after).take(count as usize);
    Ok(match json {
        true => ui::print_json(&times.map(|time| zone.rfc3339(time)).collect::<Vec<_>>()),
        false => ui::print(
            &times
                .map(|time| format!("{}  {}", zone.rfc3339(time), zone.words(time)))
                .collect::<Vec<_>>()
                .join("\n"),
        ),
    }?)
}

fn set_paused(context: &Context, key: &str, is_paused: bool) -> Result<()> {
    let (job, running) = context.journal()?.change_schedule(|timetable| {
        let job = jobs::set_paused(timetable, jobs::find(timetable, key)?, is_paused, Timestamp::now())?;
        let running = if is_paused { jobs::still_running(timetable, &job)? } else { String::new() };
        Ok((job, running))
    })?;
    let outlook = jobs::outlook(&job, &wakeup::wake_schedulers(&context.home));
    Ok(ui::print(&ui::sanitize(&format!("\"{}\": {outlook}{running}", job.label())))?)
}

async fn remove(context: &Context, key: &str) -> Result<()> {
    let journal = context.journal()?;
    let (job, run) = journal.change_schedule(|timetable| {
        let job = jobs::find(timetable, key)?;
        let run = jobs::active_run(timetable, &job)?;
        jobs::remove(timetable, &job, &context.home).map(|()| (job, run))
    })?;
    ui::print(&ui::sanitize(&format!("Removed \"{}\".", job.label())))?;
    if let Some(session) = run
        && remote::ask(&journal, &session, &Command::Stop).await?.is_some()
    {
        context.note(&format!("its run {session} is stopped"));
    }
    Ok(())
}

fn office(context: &Context, journal: &Journal) -> std::sync::Arc<SchedulerState> {
    launch::install_panic_hook(|| false);
    let env = context.env.clone();
    unattended::office(context, journal, None, move |tone, text| {
        ui::say(&env, tone, if matches!(tone, Tone::Warning) { "warning:" } else { "hakase:" }, text);
    })
}

/// Returns whether the work came to its end. What a shutdown cuts off is resumed by the next scheduler.
async fn until_stopped(
    office: &SchedulerState,
    work: impl Future<Output = journal::Result<()>>,
) -> Result<bool> {
    let mut stops = StopSource::listen()?;
    let has_ended = tokio::select! {
        done = work => done.map(|()| true),
        cause = stops.next() => {
            office.stop_with(cause);
            Ok(false)
        }
    };
    office.close().await;
    Ok(has_ended?)
}

async fn run(context: &Context, journal: &Journal, job: &CronJob) -> Result {
    let job = CronJob { setup: context.setup().or(job.setup.clone()), ..job.clone() };
    let (office, mut ownership) = (office(context, journal), None);
    // A run that a crash has cut off would stand in the way for as long as no scheduler comes.
    let unfinished = journal.timetable(|timetable| jobs::active_run(timetable, &job))?;
    if let Some(session) = unfinished.filter(|session| !journal.is_owned(session)) {
        context.note(&format!(
            "the last run, {session}, is unfinished, so it is carried on in place of a new one"
        ));
        ownership = Some(journal.own(&session)?);
    } else {
        let claim = |session: &_| journal.own(session).map(|owned| ownership = Some(owned));
        if let Some(reason) =
            journal.change_schedule(|timetable| fire_now(timetable, &job, Timestamp::now(), claim))?.reason
        {
            return Err(Error::Failed(format!("the run is skipped: {reason}")));
        }
    }
    let Some(ownership) = ownership else { return Ok(ExitCode::FAILURE) };
    let session = ownership.id().clone();
    wakeup::wake_schedulers(&context.home);
    if !until_stopped(&office, office.see_through(ownership)).await? {
        return Ok(ExitCode::from(130));
    }
    let (status, outcome) = (
        journal.timetable(|timetable| timetable.firing_of(&session))?.map(|run| run.status),
        RunEnd::of(journal, &session)?.outcome,
    );
    if journal
        .timetable(|timetable| timetable.job(&job.id))?
        .is_some_and(|job| job.state == JobState::Failing)
    {
        context.warn(&format!(
            "its failures have paused the job, until a run succeeds or `hakase cron resume {}`",
            job.id
        ));
    }
    if status == Some(RunStatus::Ok) {
        ui::unless_reader_left(ui::print(&ui::sanitize(
            &(outcome.text().trim().to_owned() + &schedule::digest::marks(&outcome.marks())),
        )))?;
    }
    Ok(match status {
        Some(RunStatus::Ok | RunStatus::Silent) => ExitCode::SUCCESS,
        Some(RunStatus::Paused) => super::exit_code(&outcome),
        _ => ExitCode::FAILURE,
    })
}
