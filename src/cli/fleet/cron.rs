//! `hakase fleet cron`, which takes the arguments of `hakase cron`.

use std::process::ExitCode;
use std::time::Duration;

use super::{PlacementFlags, reading};
use crate::cli::cron::editing::{JobFlags, report_saved};
use crate::cli::cron::{Cron, Format, JobArgument, report, report_run};
use crate::cli::{Context, Error, Result};
use crate::schedule::jobs::describe_next_times;
use crate::service::{Fleet, JobRequest, Letter, Placement, Replica, SavedJob};
use crate::ui;

/// How long a command waits for a worker to check and store a change.
const PATIENCE: Duration = Duration::from_secs(30);
const LOCAL_ONLY: [&str; 3] = ["status", "trigger", "tick"];

#[derive(clap::Args)]
#[command(mut_subcommands(|command| {
    let is_local = LOCAL_ONLY.contains(&command.get_name());
    command.hide(is_local)
}))]
pub struct FleetCron {
    #[command(subcommand)]
    cron: Cron,
    #[command(flatten)]
    placement: PlacementFlags,
}

impl FleetCron {
    pub async fn execute(self, context: &Context) -> Result {
        let placement = Placement::from(self.placement);
        if placement != Placement::default() && !matches!(self.cron, Cron::Add { .. }) {
            return Err(Error::Usage(
                "only `add` takes --pool and --repo, since a job keeps its pool and its workspace".to_owned(),
            ));
        }
        let fleet = context.connect_to_fleet().await?;
        match self.cron {
            Cron::Add { schedule, prompt, flags } => {
                let request =
                    JobRequest { schedule: Some(schedule), prompt: Some(prompt), ..JobRequest::default() };
                save(context, &fleet, flags, request, placement).await?;
            }
            Cron::Edit { job, schedule, prompt, no_delivery, flags } => {
                let request = JobRequest {
                    existing: Some(job),
                    schedule,
                    prompt,
                    clears_targets: no_delivery,
                    ..JobRequest::default()
                };
                save(context, &fleet, flags, request, placement).await?;
            }
            Cron::List(Format { json }) => report::print_jobs(context, &fleet.jobs()?, json)?,
            Cron::History { job, limit, format } => {
                let job = fleet.job(&job)?;
                report::history(&reading(&fleet.open_job(&job)?), &job, limit, format.json)?;
            }
            Cron::Pause(JobArgument { job }) => set_paused(&fleet, &job, true).await?,
            Cron::Resume(JobArgument { job }) => set_paused(&fleet, &job, false).await?,
            Cron::Remove(JobArgument { job }) => {
                let job = fleet.job(&job)?;
                let mut replica = fleet.open_job(&job)?;
                let letter = replica.post(&Letter::RemoveJob { job: job.id.clone() })?;
                if is_taken(&mut replica, &letter).await? {
                    ui::print(&ui::sanitize(&format!("Removed \"{}\".", job.label())))?;
                }
            }
            Cron::Run(JobArgument { job }) => return run(&fleet, &job).await,
            next @ Cron::Next { .. } => return next.execute(context).await,
            Cron::Status(_) | Cron::Trigger { .. } | Cron::Tick => {
                let problem = "that is for this machine's scheduler; `hakase fleet doctor` says whether the fleet runs its jobs";
                return Err(Error::Usage(problem.to_owned()));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn save(
    context: &Context,
    fleet: &Fleet,
    flags: JobFlags,
    request: JobRequest,
    placement: Placement,
) -> Result<()> {
    let is_new = request.existing.is_none();
    let json = flags.json;
    let (mut replica, id, letter) = fleet.save_job(flags.add_to(request)?, placement).await?;
    if !is_taken(&mut replica, &letter).await? {
        return Ok(if json { ui::print_json(&serde_json::json!({"id": id})) } else { ui::print(&id) }?);
    }
    let job = replica.service.job(&id)?;
    let saved = SavedJob { outlook: describe_next_times(&job), job, default_targets: None };
    report_saved(context, saved, "outputs/cron in its copy of the folder".to_owned(), is_new, json)
}

async fn set_paused(fleet: &Fleet, name_or_id: &str, is_paused: bool) -> Result<()> {
    let job = fleet.job(name_or_id)?;
    let mut replica = fleet.open_job(&job)?;
    let letter = replica.post(&Letter::PauseJob { job: job.id.clone(), is_paused })?;
    if is_taken(&mut replica, &letter).await? {
        let job = replica.service.job(&job.id)?;
        ui::print(&ui::sanitize(&format!("\"{}\": {}", job.label(), describe_next_times(&job))))?;
    }
    Ok(())
}

async fn run(fleet: &Fleet, name_or_id: &str) -> Result {
    let job = fleet.job(name_or_id)?;
    let mut replica = fleet.open_job(&job)?;
    let letter = replica.post(&Letter::RunJob { job: job.id })?;
    let session = loop {
        replica.poll().await?;
        if let Some(session) = replica.receipt(&letter)?.and_then(|receipt| receipt.session) {
            break session;
        }
    };
    replica.service.note(&format!("`hakase fleet attach {session}` follows the run"));
    while replica.is_run_open(&session)? {
        replica.poll().await?;
    }
    report_run(replica.service.job_run(&session)?)
}

async fn is_taken(replica: &mut Replica, letter: &str) -> Result<bool> {
    let is_taken = replica.await_receipt(letter, PATIENCE).await?.is_some();
    if !is_taken {
        replica
            .service
            .note("stored; a worker will check it, and `hakase fleet cron list` then shows the result");
    }
    Ok(is_taken)
}
