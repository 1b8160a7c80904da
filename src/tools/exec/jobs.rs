//! The tools that start, inspect, kill and list background jobs. The `jobs` actor tells an agent when a job ends.

use std::time::Duration;

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::Value;

use super::invocation::CommandArguments;
use super::state::Shell;
use super::{not_started, timeout};
use crate::journal::{Guard, JobRecord, Journal};
use crate::messages::text::one_line;
use crate::messages::{BackgroundJob, Effect, Entry, ShellState, ToolResult, Toolset};
use crate::sandbox::{BackgroundSpec, Exit, JobEnd, JobFolder, ProcessSpec};
use crate::tools::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::undo::Scope;

const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
const MAX_RUNNING: usize = 32;
const MAX_LISTED: usize = 50;
const COMMAND_CHARS: usize = 200;

/// Start a server or a long command in the background. A message tells you when it ends.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = remove_shared_descriptions)]
pub struct StartJob {
    #[serde(flatten)]
    arguments: CommandArguments,
    /// Default: a day.
    timeout_seconds: Option<f64>,
    #[serde(default)]
    needs: Vec<String>,
}

/// Removes the descriptions of the arguments that `system_exec` describes already, since they cost tokens in every
/// request.
fn remove_shared_descriptions(schema: &mut Schema) {
    for path in ["/properties/args", "/properties/working_dir"] {
        if let Some(Value::Object(property)) = schema.pointer_mut(path) {
            property.retain(|keyword, _| keyword != "description");
        }
    }
}

impl Tool for StartJob {
    const NAME: &str = "system_exec_start";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        self.arguments.invocation().line()
    }

    fn command(&self) -> Option<CommandLine> {
        Some(CommandLine { line: self.summary(), is_outside: false })
    }

    fn needs(&self) -> Option<&[String]> {
        Some(&self.needs)
    }

    fn action(&self, shell: &ShellState) -> String {
        self.arguments.invocation().in_full(shell)
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        if let Some(refusal) = Shell::refusal(&context, &self.arguments.working_dir) {
            return Ok(ToolOutput::Done(refusal));
        }
        let services = &context.services;
        let shell = Shell::of(&context);
        let line = self.summary();
        let lifetime = timeout(self.timeout_seconds, MAX_LIFETIME)?;
        let spec = self.arguments.invocation().audited_process_spec(&context, &shell, "")?;
        // The number is taken before anything is awaited, since other agents start jobs too.
        let jobs = services.log.query(Journal::jobs)?;
        if jobs.iter().filter(|job| job.end.is_none()).count() >= MAX_RUNNING {
            return Err(format!("At most {MAX_RUNNING} jobs run at once. Kill one, or wait for one.").into());
        }
        let process_id = jobs.last().map_or(1, |last| last.job.process_id + 1);
        let launch =
            BackgroundJob { call: context.id.clone(), process_id, command: one_line(&line, COMMAND_CHARS) };
        let folder = folder_of(&context, &launch);
        let _starting = folder.create().map_err(not_started)?;
        let entries =
            [Entry::Intent { call: context.id.clone(), effect: Effect::Command }, Entry::Launched(launch)];
        services.log.append_all(Guard::None, &entries.map(|entry| (context.agent.clone(), entry)))?;

        let launched = async {
            let scope = Scope::Workspace { text: line, lock: folder.lock(), is_job: true };
            let (spec, _watch) = context.prepare_job(spec, scope, folder.git_note()).await?;
            let background =
                BackgroundSpec { folder: folder.clone(), lifetime, secrets: services.secrets.clone() };
            let spec = ProcessSpec { lock: Some(folder.lock()), background: Some(background), ..spec };
            services.keeper_pool.start_background(&spec).await.map_err(not_started)
        };
        if let Err(problem) = launched.await {
            folder.record(&JobEnd::by_itself(Exit::NotStarted(problem.to_string())));
            return Err(problem);
        }
        Ok(ToolOutput::Done(shell.annotate(started(process_id))))
    }
}

/// Builds the result of a `system_exec_start` call that a crash interrupted. If the job never began, the message
/// about its end says so.
pub fn report_launch(context: &ToolContext, launch: &BackgroundJob) -> ToolOutput {
    let folder = folder_of(context, launch);
    ToolOutput::Done(if folder.is_running() || folder.ending().exit != Exit::Unknown {
        started(launch.process_id)
    } else {
        ToolResult::failure(
            "hakase stopped while it started this job, which is not running. Its effect is unknown.",
        )
    })
}

fn started(process_id: u32) -> ToolResult {
    ToolResult::success(format!("Started, with process_id {process_id}."))
}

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
        let state = status_line(&context, &job);
        let output = folder.output(context.max_output_chars());
        let has_succeeded = !folder.is_running() && folder.ending().exit == Exit::Code(0);
        let hints = if has_succeeded { Vec::new() } else { context.explain_failure(&output) };
        let hint: String = hints.iter().map(|hint| format!("\n[{hint}]")).collect();
        Ok(ToolOutput::Done(ToolResult::success(format!("{output}\n[{state}]{hint}"))))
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

fn find_job(context: &ToolContext, process_id: u32) -> Result<JobRecord, ToolError> {
    let job =
        context.services.log.query(Journal::jobs)?.into_iter().find(|job| job.job.process_id == process_id);
    job.ok_or_else(|| format!("There is no job {process_id}. system_exec_list shows those there are.").into())
}

fn folder_of(context: &ToolContext, job: &BackgroundJob) -> JobFolder {
    JobFolder::of(context.services.log.journal().home(), context.services.log.session(), job.process_id)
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
