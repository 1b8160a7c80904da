//! Starts background jobs: through the `system_exec_start` tool, and from a command that outlasts its wait.

use std::fs::{self, File};
use std::time::Duration;

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::Value;

use super::invocation::CommandArguments;
use super::job_output::{self, Awaited};
use super::state::Shell;
use super::{not_started, timeout};
use crate::journal::{Guard, Journal};
use crate::messages::text::one_line;
use crate::messages::{BackgroundJob, Effect, Entry, ShellState, ToolResult, Toolset};
use crate::sandbox::{
    BackgroundSpec, Exit, Handover, JobEnd, JobFolder, ProcessSpec, TERMINAL_VARIABLES, TerminalOwner,
};
use crate::tools::call::run_blocking;
use crate::tools::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::undo::Scope;

pub const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
/// The lifetime of a kept job, which is as good as unlimited.
const KEPT_LIFETIME: Duration = Duration::from_secs(20 * 365 * 86_400);
const MAX_RUNNING: usize = 32;
const COMMAND_CHARS: usize = 200;

/// Start a server, an interactive program or a long command in the background. This waits a moment for its first
/// output or port. A message tells you when it ends.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = remove_shared_descriptions)]
pub struct StartJob {
    #[serde(flatten)]
    arguments: CommandArguments,
    /// Give it a terminal, to type into with system_exec_input.
    #[serde(default)]
    terminal: bool,
    /// Leave it running for the user after your answer. Otherwise it is ended then.
    #[serde(default)]
    keep: bool,
    /// The longest wait for it to come up. Default 5.
    wait_seconds: Option<f64>,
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
        let lifetime = timeout(self.timeout_seconds, if self.keep { KEPT_LIFETIME } else { MAX_LIFETIME })?;
        let mut spec = self.arguments.invocation().audited_process_spec(&context, &shell, "")?;
        if self.terminal {
            spec.env.splice(
                0..0,
                TERMINAL_VARIABLES.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())),
            );
        }
        let too_many = || format!("At most {MAX_RUNNING} jobs run at once. Kill one, or wait for one.");
        let job = next_job(&context, &line)?.ok_or_else(too_many)?;
        let job = BackgroundJob { is_kept: self.keep, has_terminal: self.terminal, ..job };
        let folder = folder_of(&context, &job);
        let starting = folder.create().map_err(not_started)?;
        if self.keep {
            folder.mark_as_kept().map_err(not_started)?;
        }
        let entries = [
            Entry::Intent { call: context.id.clone(), effect: Effect::Command },
            Entry::Launched(job.clone()),
        ];
        services.log.append_all(Guard::None, &entries.map(|entry| (context.agent.clone(), entry)))?;

        let launched = async {
            let scope = Scope::Workspace { text: line, lock: folder.lock(), is_job: true };
            let spec = ProcessSpec { terminal: self.terminal.then_some(TerminalOwner::Program), ..spec };
            let (spec, _watch) = context.prepare_job(spec, scope, folder.git_note()).await?;
            let secrets = services.secrets.clone();
            let background = BackgroundSpec { folder: folder.clone(), lifetime, secrets };
            let spec = ProcessSpec { lock: Some(folder.lock()), background: Some(background), ..spec };
            services.keeper_pool.start_background(&spec).await.map_err(not_started)
        };
        if let Err(problem) = launched.await {
            folder.record(&JobEnd::by_itself(Exit::NotStarted(problem.to_string())));
            return Err(problem);
        }
        drop(starting);
        job_output::wait(&folder, Awaited::Start, self.wait_seconds).await;
        let state = job_output::describe(&context, &job, 0).await?;
        let text = format!("{}\n{}", started(job.process_id), state.text);
        Ok(ToolOutput::Done(shell.annotate(ToolResult { text, ..state })))
    }
}

/// A running command that is about to become a background job.
pub struct AdoptedJob {
    pub process_id: u32,
    pub handover: Handover,
    /// This keeps the job alive in the eyes of others until its keeper has taken the lock.
    _starting: File,
}

impl AdoptedJob {
    /// Stores that the call's command carries on as a job, and has undo treat it as one. Returns `None` if too many jobs
    /// are running.
    pub async fn register(context: &ToolContext, line: &str) -> Result<Option<Self>, ToolError> {
        let Some(job) = next_job(context, line)? else { return Ok(None) };
        let process_id = job.process_id;
        let folder = folder_of(context, &job);
        let starting = folder.create().map_err(not_started)?;
        // A command outside the sandbox has no note.
        let git_note = context.git_note().exists().then(|| folder.git_note());
        if let Some(copy) = &git_note {
            fs::copy(context.git_note(), copy)
                .and_then(|_| folder.mark_as_former_command())
                .map_err(not_started)?;
        }
        context.services.log.append(&context.agent, Entry::Launched(job))?;

        let scope = Scope::Workspace { text: line.to_owned(), lock: folder.lock(), is_job: true };
        let services = context.services.clone();
        let call = context.id.clone();
        run_blocking(move || drop(services.tracker.watch(&call, &scope))).await?;
        let secrets = context.services.secrets.clone();
        let background = BackgroundSpec { folder, lifetime: MAX_LIFETIME, secrets };
        Ok(Some(Self { process_id, handover: Handover { background, git_note }, _starting: starting }))
    }
}

/// Returns this call's job with the next free number, or `None` if too many are running. The caller must store it
/// before it awaits anything, since other agents start jobs too.
fn next_job(context: &ToolContext, line: &str) -> Result<Option<BackgroundJob>, ToolError> {
    let jobs = context.services.log.query(Journal::jobs)?;
    let has_room = jobs.iter().filter(|job| job.end.is_none()).count() < MAX_RUNNING;
    Ok(has_room.then(|| BackgroundJob {
        call: context.id.clone(),
        process_id: jobs.last().map_or(1, |last| last.job.process_id + 1),
        command: one_line(line, COMMAND_CHARS),
        is_kept: false,
        has_terminal: false,
    }))
}

/// Builds the result of a call that a crash interrupted after it had started a job. If the job never began, the message
/// about its end says so.
pub fn report_launch(context: &ToolContext, launch: &BackgroundJob) -> ToolOutput {
    let folder = folder_of(context, launch);
    ToolOutput::Done(if folder.is_running() || folder.ending().exit != Exit::Unknown {
        ToolResult::success(format!(
            "{}\n{}",
            started(launch.process_id),
            folder.output(job_output::MAX_FIRST_CHARS)
        ))
    } else {
        ToolResult::failure(
            "hakase stopped while it started this job, which is not running. Its effect is unknown.",
        )
    })
}

fn started(process_id: u32) -> String {
    format!("Started, with process_id {process_id}.")
}

pub fn folder_of(context: &ToolContext, job: &BackgroundJob) -> JobFolder {
    JobFolder::of(context.services.log.journal().home(), context.services.log.session(), job.process_id)
}
