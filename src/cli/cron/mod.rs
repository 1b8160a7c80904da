//! `hakase cron`: schedules jobs, controls them, and reports on their runs.

pub mod editing;
pub mod report;

use std::process::ExitCode;

use self::editing::JobFlags;
use super::{Context, Error, Result, launch};
use crate::messages::{Outcome, RunStatus, Timestamp};
use crate::schedule::{self, Calendar, Zone};
use crate::service::{JobRequest, JobRun, StopSource};
use crate::ui;

#[derive(clap::Subcommand)]
pub enum Cron {
    /// Schedule a job that works in this folder
    Add {
        /// Such as "0 8 * * 1-5", @daily, "every 2h", "in 1h30m", "tomorrow 09:00", an ISO time, or never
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
    Pause(JobArgument),
    /// Let a paused job fire again
    Resume(JobArgument),
    /// Run a job now, beside its schedule, and exit with the run's code
    Run(JobArgument),
    /// Print a new secret with which a webhook to `hakase serve` can start a job
    Trigger {
        /// Its name or id
        job: String,
        /// Take the webhook away
        #[arg(long)]
        revoke: bool,
    },
    /// Remove a job, with its history. Its digests and sessions stay
    Remove(JobArgument),
    /// Run what is due, try each delivery once, and exit
    Tick,
}

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct JobArgument {
    /// The job's name or id
    pub job: String,
}

impl Cron {
    pub async fn execute(self, context: &Context) -> Result {
        if let (Self::List(_) | Self::Status(_), Ok(here)) = (&self, context.current_folder()) {
            context.mention_import(&here);
        }
        match self {
            Self::Add { schedule, prompt, flags } => {
                let workspace = Some(".".into());
                flags.save(
                    context,
                    JobRequest {
                        schedule: Some(schedule),
                        prompt: Some(prompt),
                        workspace,
                        ..JobRequest::default()
                    },
                )?;
            }
            Self::Edit { job, schedule, prompt, no_delivery, flags } => {
                let existing = Some(job);
                flags.save(
                    context,
                    JobRequest {
                        existing,
                        schedule,
                        prompt,
                        clears_targets: no_delivery,
                        ..JobRequest::default()
                    },
                )?;
            }
            Self::List(Format { json }) => report::list(context, json)?,
            Self::Status(Format { json }) => report::status(context, json)?,
            Self::History { job, limit, format } => {
                report::history(context, &context.job(&job)?, limit, format.json)?
            }
            Self::Next { schedule, tz, after, count, format } => {
                next(context, &schedule, tz, after, count, format.json)?
            }
            Self::Pause(JobArgument { job }) => set_paused(context, &job, true)?,
            Self::Resume(JobArgument { job }) => set_paused(context, &job, false)?,
            Self::Trigger { job, revoke } => trigger(context, &job, revoke)?,
            Self::Remove(JobArgument { job }) => {
                let job = context.remove_job(&job).await?;
                ui::print(&ui::sanitize(&format!("Removed \"{}\".", job.label())))?;
            }
            Self::Run(JobArgument { job }) => return run(context, &job).await,
            Self::Tick => {
                launch::install_panic_hook(|| false);
                if !context.tick(StopSource::listen()?).await? {
                    return Ok(ExitCode::from(130));
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints the next times at which a schedule would fire.
fn next(
    context: &Context,
    text: &str,
    zone: Option<String>,
    after: Option<String>,
    count: u32,
    json: bool,
) -> Result<()> {
    let zone = Zone::chosen(zone.as_deref(), &context.env).map_err(Error::Usage)?;
    let now = Timestamp::now();
    let after = after.map_or(Some(now), |text| schedule::instant(&text, zone, now));
    let after = after.ok_or(Error::Usage("--after takes a time such as 2027-01-31T09:00:00Z".to_owned()))?;
    let calendar = Calendar::new(&schedule::parse(text, zone, after).map_err(Error::Usage)?, zone);
    let times = calendar.after(after).take(count as usize);
    if json {
        return Ok(ui::print_json(&Vec::from_iter(times.map(|time| zone.rfc3339(time))))?);
    }
    let lines: Vec<String> =
        times.map(|time| format!("{}  {}", zone.rfc3339(time), zone.format(time))).collect();
    Ok(ui::print(&lines.join("\n"))?)
}

fn trigger(context: &Context, name_or_id: &str, revoke: bool) -> Result<()> {
    let job = context.job(name_or_id)?;
    if revoke {
        context.remove_trigger(&job)?;
        context.note(&format!("no webhook starts \"{}\" any more", job.label()));
        return Ok(());
    }
    ui::print(&context.create_trigger(&job)?)?;
    let server = context
        .running_servers()
        .pop()
        .map(|server| server.public_urls.into_iter().next().unwrap_or(server.url));
    context.note(&format!(
        "post to {}/v1/hooks/{}, and sign each request with that secret",
        server.as_deref().unwrap_or("the address of `hakase serve` followed by "),
        job.id
    ));
    Ok(())
}

fn set_paused(context: &Context, name_or_id: &str, is_paused: bool) -> Result<()> {
    let (job, next_runs) = context.set_job_paused(name_or_id, is_paused)?;
    Ok(ui::print(&ui::sanitize(&format!("\"{}\": {next_runs}", job.label())))?)
}

/// Runs a job now, prints its digest, and returns the run's exit code.
async fn run(context: &Context, name_or_id: &str) -> Result {
    launch::install_panic_hook(|| false);
    context.run_job(name_or_id, StopSource::listen()?).await?.map_or(Ok(ExitCode::from(130)), report_run)
}

pub fn report_run(JobRun { status, outcome }: JobRun) -> Result {
    if status == Some(RunStatus::Ok) {
        let digest = outcome.text().trim().to_owned() + &schedule::digest::marks(&outcome.warnings());
        ui::ignore_broken_pipe(ui::print(&ui::sanitize(&digest)))?;
    }
    Ok(match status {
        Some(RunStatus::Ok | RunStatus::Silent) => ExitCode::SUCCESS,
        Some(RunStatus::Paused) => super::exit_code(&outcome),
        Some(RunStatus::Running) if matches!(outcome, Outcome::Paused { .. }) => super::exit_code(&outcome),
        _ => ExitCode::FAILURE,
    })
}
