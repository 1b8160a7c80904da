//! The tools for background jobs. The `jobs` actor tells an agent when one ends.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::invocation::Invocation;
use super::state::Shell;
use super::{not_started, timeout};
use crate::journal::{Guard, JobRecord, Journal};
use crate::messages::text::one_line;
use crate::messages::{BackgroundJob, Effect, Entry, ShellState, ToolResult, Toolset};
use crate::sandbox::{Background, Ending, Exit, JobFolder, ProcessSpec};
use crate::tools::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::undo::Scope;

const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
const MAX_RUNNING: usize = 32;
const MAX_LISTED: usize = 50;
const COMMAND_CHARS: usize = 200;

/// Start a server or a long command in the background. A message tells you when it ends.
#[derive(Deserialize, JsonSchema)]
pub struct StartJob {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    working_dir: String,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Default: a day.
    timeout_seconds: Option<f64>,
    #[serde(default)]
    needs: Vec<String>,
}

impl StartJob {
    fn invocation(&self) -> Invocation<'_> {
        let Self { command, args, working_dir, env, .. } = self;
        Invocation { command, args, working_dir, env, is_check: false }
    }
}

impl Tool for StartJob {
    const NAME: &str = "system_exec_start";
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        self.invocation().line()
    }

    fn command(&self) -> Option<CommandLine> {
        Some(CommandLine { line: self.summary(), is_outside: false })
    }

    fn needs(&self) -> Option<&[String]> {
        Some(&self.needs)
    }

    fn action(&self, shell: &ShellState) -> String {
        self.invocation().in_full(shell)
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        if let Some(refusal) = Shell::refusal(&call, &self.working_dir) {
            return Ok(ToolOutput::Done(refusal));
        }
        let (services, shell, line) = (&call.services, Shell::of(&call), self.summary());
        let lifetime = timeout(self.timeout_seconds, MAX_LIFETIME)?;
        let job = self.invocation().audited(&call, &shell, "")?;
        // The number is taken before anything is awaited, since other agents start jobs too.
        let jobs = services.log.query(Journal::jobs)?;
        if jobs.iter().filter(|job| job.end.is_none()).count() >= MAX_RUNNING {
            return Err(format!("At most {MAX_RUNNING} jobs run at once. Kill one, or wait for one.").into());
        }
        let process_id = jobs.last().map_or(1, |last| last.launch.process_id + 1);
        let launch =
            BackgroundJob { call: call.id.clone(), process_id, command: one_line(&line, COMMAND_CHARS) };
        let folder = folder_of(&call, &launch);
        let _starting = folder.create().map_err(not_started)?;
        let entries =
            [Entry::Intent { call: call.id.clone(), effect: Effect::Command }, Entry::Launched(launch)];
        services.log.append_all(Guard::None, &entries.map(|entry| (call.agent.clone(), entry)))?;

        let launched = async {
            let scope = Scope::Workspace { text: line, lock: folder.lock(), is_job: true };
            let (job, _watch) = call.prepare_job(job, scope, folder.git_note()).await?;
            let background =
                Background { folder: folder.clone(), lifetime, secrets: services.secrets.clone() };
            let job = ProcessSpec { lock: Some(folder.lock()), background: Some(background), ..job };
            services.keeper_pool.launch(&job).await.map_err(not_started)
        };
        if let Err(problem) = launched.await {
            folder.record(&Ending::by_itself(Exit::NotStarted(problem.to_string())));
            return Err(problem);
        }
        Ok(ToolOutput::Done(shell.annotate(started(process_id))))
    }
}

/// The result of a start that a crash cut off. If the job never began, the news of its end says so.
pub fn report_launch(call: &ToolContext, launch: &BackgroundJob) -> ToolOutput {
    let folder = folder_of(call, launch);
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
    const LANE: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        self.process_id.to_string()
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let job = find(&call, self.process_id)?;
        let folder = folder_of(&call, &job.launch);
        if let Some(seconds) = self.wait_seconds.filter(|&seconds| seconds > 0.0) {
            let patience = Duration::from_secs_f64(seconds.min(MAX_LIFETIME.as_secs_f64()));
            let _ = tokio::time::timeout(patience, folder.until_ended()).await;
        }
        let (state, output) = (headline(&call, &job), folder.output(call.max_output_chars()));
        let has_succeeded = !folder.is_running() && folder.ending().exit == Exit::Code(0);
        let hints = if has_succeeded { Vec::new() } else { call.explain_failure(&output) };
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
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        self.process_id.to_string()
    }

    /// It stores no intent, since killing twice does no harm.
    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let job = find(&call, self.process_id)?;
        let folder = folder_of(&call, &job.launch);
        if !folder.is_running() {
            return Ok(ToolOutput::Done(ToolResult::success(format!(
                "It had already ended.\n[{}]",
                headline(&call, &job)
            ))));
        }
        // This comes first, so that no message tells the agent what it did itself.
        let ended = Entry::JobEnded {
            job: job.launch.clone(),
            ok: false,
            end: "killed".to_owned(),
            changed: Vec::new(),
        };
        call.services.log.append(&job.owner, ended)?;
        if !folder.stop().await {
            return Err("The job was told to end, and is still running.".into());
        }
        let changed = call.services.changes_of(&call.agent, &job.launch.call).await?;
        let text = format!(
            "{}\n[job {} was killed]",
            folder.output(call.max_output_chars().min(2_000)),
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
    const LANE: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        String::new()
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let jobs = call.services.log.query(Journal::jobs)?;
        let is_listed = |(at, job): &(usize, &JobRecord)| job.end.is_none() || at + MAX_LISTED >= jobs.len();
        let lines: Vec<String> =
            jobs.iter().enumerate().filter(is_listed).map(|(_, job)| headline(&call, job)).collect();
        Ok(ToolOutput::Done(ToolResult::success(if lines.is_empty() {
            "There are no jobs.".into()
        } else {
            lines.join("\n")
        })))
    }
}

fn find(call: &ToolContext, process_id: u32) -> Result<JobRecord, ToolError> {
    let job =
        call.services.log.query(Journal::jobs)?.into_iter().find(|job| job.launch.process_id == process_id);
    job.ok_or_else(|| format!("There is no job {process_id}. system_exec_list shows those there are.").into())
}

fn folder_of(call: &ToolContext, job: &BackgroundJob) -> JobFolder {
    JobFolder::of(call.services.log.journal().home(), call.services.log.session(), job.process_id)
}

fn headline(call: &ToolContext, job: &JobRecord) -> String {
    let folder = folder_of(call, &job.launch);
    let state = match &job.end {
        _ if folder.is_running() => "running".to_owned(),
        Some(end) => end.clone(),
        None => folder.ending().describe(),
    };
    format!("job {} (`{}`): {state}", job.launch.process_id, job.launch.command)
}
