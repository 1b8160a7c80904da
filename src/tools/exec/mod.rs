//! The `system_exec` tool and the user's `--verify` check. Both run one shell command to its end under a keeper, the
//! helper process that ends everything that the command started.

mod inline;
mod input;
mod invocation;
mod job_output;
mod jobs;
mod launch;
mod recorder;
mod running;
mod state;
mod wait;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::inline::Inline;
pub use self::input::{INPUT_INTERRUPTED, JobInput};
use self::invocation::CommandArguments;
pub(super) use self::invocation::Invocation;
pub use self::jobs::{JobStatus, KillJob, ListJobs};
pub use self::launch::{StartJob, report_launch};
pub(super) use self::recorder::OutputRecorder;
pub(super) use self::running::{Run, not_started, timeout};
pub use self::state::SecretVariables;
pub(super) use self::state::Shell;
use self::state::ShellStateCapture;
pub use self::wait::{WaitFor, check_wait};
use super::programs::{Aftermath, Confined};
use super::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::journal::Selection;
use crate::messages::{Effect, Entry, Outcome, ShellState, StopCause, ToolResult, Toolset};
use crate::sandbox::{Network, ProcessSpec, await_unlock};

const VERIFY_TIMEOUT: Duration = Duration::from_secs(3_600);
const VALIDATION: &str = "validation";

/// Run a shell command, with no standard input. Whatever it starts is ended when it returns.
/// cd and export carry over to your next command, but the file tools stay in the workspace.
#[derive(Deserialize, JsonSchema)]
pub struct SystemExec {
    #[serde(flatten)]
    arguments: CommandArguments,
    /// Ends it. Without this, a slow command carries on as a job.
    timeout_seconds: Option<f64>,
    /// false labels stdout and stderr.
    merge_output: Option<bool>,
    /// "validation" for a test or check of your work.
    #[serde(default)]
    purpose: String,
    /// Ask the user to open these for it: "PATH", "write:PATH", "$VARIABLE".
    #[serde(default)]
    needs: Vec<String>,
    /// Ask the user to run it unconfined, as git push needs.
    #[serde(default)]
    outside_sandbox: bool,
}

impl Tool for SystemExec {
    const NAME: &str = "system_exec";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Exec];

    fn summary(&self) -> String {
        format!("{} {}", self.arguments.command, self.arguments.args.join(" "))
    }

    fn command(&self) -> Option<CommandLine> {
        Some(CommandLine { line: self.invocation().line(), is_outside: self.outside_sandbox })
    }

    fn needs(&self) -> Option<&[String]> {
        Some(&self.needs)
    }

    fn action(&self, shell: &ShellState) -> String {
        self.invocation().in_full(shell)
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        if let Some(refusal) = Shell::refusal(&context, &self.arguments.working_dir) {
            return Ok(ToolOutput::Done(refusal));
        }
        let invocation = self.invocation();
        let default_wait = Duration::from_secs(context.services.library.turn_config.command_wait_seconds);
        let timeout = timeout(self.timeout_seconds, default_wait)?;
        let line = invocation.line();
        let has_own_timeout = self.timeout_seconds.is_some_and(|seconds| seconds > 0.0);
        let job_line = (!has_own_timeout && context.grants.has_tool(JobStatus::NAME)).then(|| line.clone());
        let mut shell = Shell::of(&context);
        let capture = if self.outside_sandbox { None } else { ShellStateCapture::for_line(&line, &context)? };
        let (spec, confined) = if self.outside_sandbox {
            // The user approves the line that they see, so an earlier `export` must not change what it does.
            (invocation.process_spec(&context, &shell.without_variables(), "")?, Confined::No)
        } else {
            let preamble = capture.as_ref().map(ShellStateCapture::preamble).unwrap_or_default();
            (invocation.audited_process_spec(&context, &shell, &preamble)?, Confined::Yes)
        };
        let mut spec = ProcessSpec {
            exchange_files: capture.as_ref().map(ShellStateCapture::files).unwrap_or_default(),
            ..spec
        };
        let run = async {
            match confined {
                Confined::Yes => spec = context.confine(spec, Network::AsSet)?,
                Confined::No => spec.env.extend(context.services.sandbox.granted_variables(&context.permit)),
            }
            let merge = self.merge_output.unwrap_or(true);
            Run { spec, timeout, merge, job_line }
                .finish(&context, async { context.record_intent(Effect::Command) })
                .await
        };
        let mut result = context.run_tracked(&line, confined, run).await?;
        match capture {
            Some(_) if result.job.is_some() => result.text += "\n[a job's cd and export do not carry over]",
            Some(capture) => shell.apply_changes(&capture),
            None => {}
        }
        Ok(ToolOutput::Done(shell.annotate(self.record_command_line(&context, result))))
    }
}

impl SystemExec {
    fn invocation(&self) -> Invocation<'_> {
        let is_check = self.purpose.trim().eq_ignore_ascii_case(VALIDATION);
        Invocation { is_check, ..self.arguments.invocation() }
    }

    /// Records the command and its folder in the result, as one shell line. The review of the agent's answer reads
    /// it to learn what has been checked.
    fn record_command_line(&self, context: &ToolContext, result: ToolResult) -> ToolResult {
        let folder = context.shell.folder.as_ref().map(|folder| context.paths().show(folder).into());
        let invocation = self.invocation();
        let line = invocation.in_full(&ShellState { folder, ..ShellState::default() });
        // Models give the workspace's full path in one line and omit it in the next, so it is normalized.
        let line = Some(line.replace(&format!("cd {}", context.paths().workspace().display()), "cd ."));
        if invocation.is_check {
            ToolResult { validates: line, ..result }
        } else {
            ToolResult { ran: line, ..result }
        }
    }
}

/// Runs the user's `--verify` command. It stores no intent, so after a crash it is simply run again.
pub async fn verify(context: ToolContext, command: String) -> Entry {
    let check =
        Invocation { command: &command, args: &[], working_dir: "", env: &BTreeMap::new(), is_check: true };
    let run = async {
        let spec =
            context.confine(check.process_spec(&context, &Shell::of(&context), "")?, Network::AsSet)?;
        Run { spec, timeout: VERIFY_TIMEOUT, merge: true, job_line: None }
            .finish(&context, async { Ok(()) })
            .await
    };
    // The files that a check changes can be undone, but do not count as edits, which would make the check stale.
    let result = match context.run_tracked(&command, Confined::Yes, run).await {
        Ok(result) => ToolResult { changed: Vec::new(), changes: Vec::new(), ..result },
        Err(problem) => ToolResult::failure(problem.to_string()),
    };
    context.services.log.discard_spool(&context.id);
    Entry::Verified { command, result }
}

/// Builds the result of a command that was started before a stop or a crash, and has no result. Such a command is
/// never run again.
pub async fn report_interrupted(context: ToolContext, arguments: &str) -> Result<ToolOutput, ToolError> {
    let spool = context.services.log.spool_path(&context.id);
    let has_ended = await_unlock(&spool).await;
    let Aftermath { git_reverted, changed, changes } = context.finish_tracking(None).await?;
    let printed = match context.services.log.spool_excerpt(&context.id, context.max_output_chars())? {
        _ if !spool.exists() => "Whatever it had printed is lost.".to_owned(),
        output if output.is_empty() => "It had printed nothing.".to_owned(),
        output => format!("It had printed:\n{output}"),
    };
    let cause = if was_stopped_by_user(&context)? {
        "the user stopped the turn"
    } else {
        "hakase stopped or crashed"
    };
    let text = format!(
        "This command was interrupted because {cause}{}. Its effect is unknown: it may have \
         done all, part or none of its work. Check before you run it again. {printed}",
        if has_ended { "" } else { ", and it may still be running" }
    );
    let text = text + &git_reverted.map(|note| format!("\n[{note}]")).unwrap_or_default();
    let tool_spec = super::arguments::spec::<SystemExec>(SystemExec::NAME);
    let command =
        super::arguments::parse::<SystemExec>(&tool_spec, arguments, SystemExec::normalize_arguments);
    let result = ToolResult { changed, changes, ..ToolResult::failure(text) };
    Ok(ToolOutput::Done(match command {
        Ok((command, _)) => command.record_command_line(&context, result),
        Err(_) => result,
    }))
}

/// Returns whether it was the user who ended the run in which this call started.
fn was_stopped_by_user(context: &ToolContext) -> Result<bool, ToolError> {
    let log = &context.services.log;
    let Some(started) = log.read(Selection::Call(&context.id))?.first().map(|record| record.seq) else {
        return Ok(false);
    };
    let later = log.read(Selection::Kinds(&["ended", "resumed", "opened"], started))?;
    let first = later.into_iter().find(|record| record.agent.is_orchestrator()).map(|record| record.entry);
    Ok(first == Some(Entry::Ended(Outcome::Interrupted { cause: StopCause::User })))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::arguments::spec;

    #[test]
    fn both_command_tools_begin_with_the_shared_arguments() {
        let beginning = r#"{"type":"object","properties":{"command":{"type":"string"},"args":{"#;
        let exec = spec::<SystemExec>(SystemExec::NAME).parameters;
        let start = spec::<StartJob>(StartJob::NAME).parameters;
        for schema in [&exec, &start] {
            assert!(
                schema.starts_with(beginning) && schema.ends_with(r#""required":["command"]}"#),
                "{schema}"
            );
        }
        assert!(exec.contains("Appended") && exec.contains("For this command only"), "{exec}");
        assert!(!start.contains("Appended"), "what is shared is described once: {start}");
    }
}
