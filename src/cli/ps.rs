//! `hakase ps` and `/jobs`: list the background jobs that are running.

use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::messages::SessionId;
use crate::service::RunningJob;
use crate::ui::tui::UiUpdate;
use crate::ui::{self, Palette, Tone};

const NO_JOBS: &str = "no background job is running";
/// How much of the end of a job's output is shown.
const OUTPUT_CHARS: usize = 8_000;

#[derive(clap::Args)]
pub struct Ps {
    /// Show only the jobs of this session
    id: Option<SessionId>,
    /// Print the latest output of this job of the session
    #[arg(long, value_name = "N", requires = "id", conflicts_with = "json")]
    job: Option<u32>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub async fn execute(self, context: &Context) -> Result {
        if let Some(id) = &self.id {
            context.session(id)?;
        }
        if let Some((id, job)) = self.id.as_ref().zip(self.job) {
            ui::print(&ui::sanitize(&context.job_output(id, job, OUTPUT_CHARS)?))?;
            return Ok(ExitCode::SUCCESS);
        }
        let jobs = context.running_jobs(self.id).await?;
        if self.json {
            ui::print_json(&jobs)?;
        } else if jobs.is_empty() {
            context.note(NO_JOBS);
        } else {
            ui::print(&table(context.palette(), &jobs))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs `/jobs`, which lists the session's jobs, shows the output of one, or stops one.
pub async fn in_tui(context: Context, id: SessionId, words: String) -> Result<UiUpdate> {
    let number = |word: &str| {
        word.parse()
            .map_err(|_| Error::Usage("/jobs takes a job's number, or `stop` and a number".to_owned()))
    };
    Ok(match words.strip_prefix("stop") {
        Some(job) => {
            context.stop_job(&id, number(job.trim())?).await?;
            UiUpdate::Note(Tone::Quiet, format!("job {} is stopped", job.trim()))
        }
        None if words.is_empty() => match context.running_jobs(Some(id)).await? {
            jobs if jobs.is_empty() => UiUpdate::Note(Tone::Quiet, NO_JOBS.to_owned()),
            jobs => UiUpdate::Report("Background jobs".to_owned(), table(Palette::PLAIN, &jobs)),
        },
        None => {
            UiUpdate::Report(format!("Job {words}"), context.job_output(&id, number(&words)?, OUTPUT_CHARS)?)
        }
    })
}

fn table(palette: Palette, jobs: &[RunningJob]) -> String {
    let row = |job: &RunningJob| {
        [
            (Tone::Name, job.session.to_string()),
            (Tone::Plain, job.process_id.to_string()),
            (Tone::Plain, Vec::from_iter(job.ports.iter().map(u16::to_string)).join(",")),
            (Tone::Quiet, if job.keep { "yes" } else { "no" }.to_owned()),
            (Tone::Plain, job.command.clone()),
        ]
    };
    ui::table(palette, ["SESSION", "JOB", "PORTS", "KEPT", "COMMAND"], jobs.iter().map(row).collect())
}
