//! `system_exec`, and the user's `--verify`: a command under a keeper.

mod inline;
mod invocation;
mod jobs;
mod running;
mod state;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::inline::Inline;
use self::invocation::Invocation;
pub use self::jobs::{JobStatus, KillJob, ListJobs, StartJob, report_launch};
pub(super) use self::running::{Run, not_started, timeout};
pub use self::state::Shells;
use self::state::{Shell, ShellStateCapture};
use super::programs::Confined;
use super::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::messages::{Effect, Entry, ShellState, ToolResult, Toolset};
use crate::sandbox::{Network, ProcessSpec, await_unlock};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const VERIFY_TIMEOUT: Duration = Duration::from_secs(3_600);
const VALIDATION: &str = "validation";

/// Run a shell command, with no standard input. Whatever it starts is ended when it returns.
/// cd and export carry over to your next command.
#[derive(Deserialize, JsonSchema)]
pub struct SystemExec {
    command: String,
    /// Appended to the command literally, with no shell expansion.
    #[serde(default)]
    args: Vec<String>,
    /// For this command only; relative to the workspace.
    #[serde(default)]
    working_dir: String,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Default 120.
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
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Exec];

    fn summary(&self) -> String {
        format!("{} {}", self.command, self.args.join(" "))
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

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        if let Some(refusal) = Shell::refusal(&call, &self.working_dir) {
            return Ok(ToolOutput::Done(refusal));
        }
        let invocation = self.invocation();
        let (timeout, line) = (timeout(self.timeout_seconds, DEFAULT_TIMEOUT)?, invocation.line());
        let mut shell = Shell::of(&call);
        let snoop =
            ShellStateCapture::for_line(&line, &call).filter(|_| !self.outside_sandbox).transpose()?;
        let (job, confined) = if self.outside_sandbox {
            // The user approves what they see, and an earlier export could change what that does.
            (invocation.job(&call, &shell.without_variables(), "")?, Confined::No)
        } else {
            let preamble = snoop.as_ref().map(ShellStateCapture::preamble).unwrap_or_default();
            (invocation.audited(&call, &shell, &preamble)?, Confined::Yes)
        };
        let mut job =
            ProcessSpec { hatches: snoop.as_ref().map(ShellStateCapture::files).unwrap_or_default(), ..job };
        let run = async {
            match confined {
                Confined::Yes => job = call.confine(job, Network::AsSet)?,
                Confined::No => job.env.extend(call.services.sandbox.granted_variables(&call.permit)),
            }
            let merge = self.merge_output.unwrap_or(true);
            Run { job, timeout, merge }.finish(&call, async { call.record_intent(Effect::Command) }).await
        };
        let result = call.tracked(&line, confined, run).await?;
        snoop.into_iter().for_each(|snoop| shell.take_in(&snoop));
        Ok(ToolOutput::Done(shell.annotate(self.with_line(&call, result))))
    }
}

impl SystemExec {
    fn invocation(&self) -> Invocation<'_> {
        let Self { command, args, working_dir, env, .. } = self;
        Invocation {
            command,
            args,
            working_dir,
            env,
            is_check: self.purpose.trim().eq_ignore_ascii_case(VALIDATION),
        }
    }

    /// Adds the command as a shell line with its folder, from which the review learns what has been checked.
    fn with_line(&self, call: &ToolContext, result: ToolResult) -> ToolResult {
        let folder = call.shell.folder.as_ref().map(|folder| call.paths().show(folder).into());
        let invocation = self.invocation();
        let line = invocation.in_full(&ShellState { folder, ..ShellState::default() });
        // Models name the workspace by its full path in one line, and leave it out in the next.
        let line = Some(line.replace(&format!("cd {}", call.paths().workspace().display()), "cd ."));
        if invocation.is_check {
            ToolResult { validates: line, ..result }
        } else {
            ToolResult { ran: line, ..result }
        }
    }
}

/// Runs the user's own check. It stores no intent, so after a crash it is simply run again.
pub async fn verify(call: ToolContext, command: String) -> Entry {
    let check =
        Invocation { command: &command, args: &[], working_dir: "", env: &BTreeMap::new(), is_check: true };
    let run = async {
        let job = call.confine(check.job(&call, &Shell::of(&call), "")?, Network::AsSet)?;
        Run { job, timeout: VERIFY_TIMEOUT, merge: true }.finish(&call, async { Ok(()) }).await
    };
    // What a check leaves behind can be undone, and is no edit that would make it stale.
    let result = match call.tracked(&command, Confined::Yes, run).await {
        Ok(result) => ToolResult { changed: Vec::new(), ..result },
        Err(problem) => ToolResult::failure(problem.to_string()),
    };
    call.services.log.discard_spool(&call.id);
    Entry::Verified { command, result }
}

/// The result of a command that was started and has none. It is never run again.
pub async fn report_interrupted(call: ToolContext, arguments: &str) -> Result<ToolOutput, ToolError> {
    let has_ended = await_unlock(&call.services.log.spool_path(&call.id)).await;
    let (taken_back, changed) = call.finish(None).await?;
    let printed = match call.services.log.spool_excerpt(&call.id, call.max_output_chars())? {
        output if output.is_empty() => "It had printed nothing.".to_owned(),
        output => format!("It had printed:\n{output}"),
    };
    let text = format!(
        "This command was interrupted because hakase stopped or crashed{}. Its effect is unknown: it may have \
         done all, part or none of its work. Check before you run it again. {printed}",
        if has_ended { "" } else { ", and it may still be running" }
    );
    let text = text + &taken_back.map(|note| format!("\n[{note}]")).unwrap_or_default();
    let spec = super::arguments::spec::<SystemExec>(SystemExec::NAME);
    let command = super::arguments::parse::<SystemExec>(&spec, arguments, SystemExec::tidy);
    let result = ToolResult { changed, ..ToolResult::failure(text) };
    Ok(ToolOutput::Done(match command {
        Ok(command) => command.with_line(&call, result),
        Err(_) => result,
    }))
}
