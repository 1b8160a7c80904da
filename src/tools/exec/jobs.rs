//! The tools that inspect, kill and list background jobs. The `jobs` actor tells an agent when a job ends.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::job_output;
use super::launch::{MAX_LIFETIME, folder_of};
use crate::journal::{JobRecord, Journal};
use crate::messages::{Entry, ToolResult, Toolset};
use crate::sandbox::Exit;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const MAX_LISTED: usize = 50;

/// Get a background job's state and latest output.
#[derive(Deserialize, JsonSchema)]
pub struct JobStatus {
    process_id: u32,
    /// Wait up to this long for it to end. Do not poll.
    wait_seconds: Option<f64>,
}

impl Tool for JobStatus {
    const NAME: &str = "system_exec_status";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        self.process_id.to_string()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let job = find_job(&context, self.process_id)?;
        let folder = folder_of(&context, &job.job);
        if let Some(seconds) = self.wait_seconds.filter(|&seconds| seconds > 0.0) {
            let max_wait = Duration::from_secs_f64(seconds.min(MAX_LIFETIME.as_secs_f64()));
            let _ = tokio::time::timeout(max_wait, folder.until_ended()).await;
        }
        if !folder.is_running() {
            job_output::await_stored_end(&context, &job.job).await?;
        }
        let state = status_line(&context, &job);
        let output = folder.output(context.max_output_chars());
        let has_succeeded = !folder.is_running() && folder.ending().exit == Exit::Code(0);
        let text = format!("{output}\n[{state}]");
        let text = if has_succeeded { text } else { context.with_failure_hints(text) };
        Ok(ToolOutput::Done(ToolResult::success(text)))
    }
}

/// End a background job.
#[derive(Deserialize, JsonSchema)]
pub struct KillJob {
    process_id: u32,
}

impl Tool for KillJob {
    const NAME: &str = "system_exec_kill";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        self.process_id.to_string()
    }

    /// Kills the job. This stores no intent, since killing twice does no harm.
    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let job = find_job(&context, self.process_id)?;
        let folder = folder_of(&context, &job.job);
        if !folder.is_running() {
            return Ok(ToolOutput::Done(ToolResult::success(format!(
                "It had already ended.\n[{}]",
                status_line(&context, &job)
            ))));
        }
        // The end is stored before the kill, so that the agent gets no message about something that it did itself.
        let ended = Entry::JobEnded {
            job: job.job.clone(),
            ok: false,
            end: "killed".to_owned(),
            changed: Vec::new(),
            is_unannounced: false,
        };
        context.services.log.append(&job.owner, ended)?;
        if !folder.stop().await {
            return Err("The job was told to end, and is still running.".into());
        }
        let changed = context.services.changed_files(&context.agent, &job.job.call).await?;
        let text = format!(
            "{}\n[job {} was killed]",
            folder.output(context.max_output_chars().min(2_000)),
            self.process_id
        );
        Ok(ToolOutput::Done(ToolResult { changed, ..ToolResult::success(text) }))
    }
}

/// List the background jobs.
#[derive(Deserialize, JsonSchema)]
pub struct ListJobs {}

impl Tool for ListJobs {
    const NAME: &str = "system_exec_list";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        String::new()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let jobs = context.services.log.query(Journal::jobs)?;
        let is_listed = |(at, job): &(usize, &JobRecord)| job.end.is_none() || at + MAX_LISTED >= jobs.len();
        let lines: Vec<String> =
            jobs.iter().enumerate().filter(is_listed).map(|(_, job)| status_line(&context, job)).collect();
        Ok(ToolOutput::Done(ToolResult::success(if lines.is_empty() {
            "There are no jobs.".into()
        } else {
            lines.join("\n")
        })))
    }
}

pub fn find_job(context: &ToolContext, process_id: u32) -> Result<JobRecord, ToolError> {
    let job =
        context.services.log.query(Journal::jobs)?.into_iter().find(|job| job.job.process_id == process_id);
    job.ok_or_else(|| format!("There is no job {process_id}. system_exec_list shows those there are.").into())
}

/// Returns one line with the job's number, command and state.
fn status_line(context: &ToolContext, job: &JobRecord) -> String {
    let folder = folder_of(context, &job.job);
    let state = match &job.end {
        _ if folder.is_running() => "running".to_owned(),
        Some(end) => end.clone(),
        None => folder.ending().describe(),
    };
    format!("job {} (`{}`): {state}", job.job.process_id, job.job.command)
}
