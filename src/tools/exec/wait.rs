//! The `wait_for` tool, and the checks of its wait.
//!
//! The tool makes the first check, and then hands a [`Wait`] to the tool runner. The later checks are made by that runner
//! or, once an unattended session has gone to sleep, by a scheduler. A check stores no intent, since its command is
//! meant to be run again and again.

use std::collections::BTreeMap;
use std::io::ErrorKind::{InvalidInput, NotFound, PermissionDenied};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Invocation, Run, Shell, SystemExec};
use crate::config::parse_duration;
use crate::journal::{self, Selection};
use crate::messages::text::duration;
use crate::messages::{AgentId, CallId, Entry, ShellState, Timestamp, ToolResult, Toolset, Wait};
use crate::sandbox::Network;
use crate::tools::permission::{self, PermissionDecision};
use crate::tools::programs::Confined;
use crate::tools::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput, ToolServices};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 86_400);
/// A check that takes longer is ended, and counts as failed.
const CHECK_TIMEOUT: Duration = Duration::from_secs(600);
/// How a result ends if the shell has found no such program.
const NOT_FOUND: &str = "[exit code 127";

/// Sleep at no cost, even for weeks, until a command succeeds. Never poll yourself.
#[derive(Deserialize, JsonSchema)]
pub struct WaitFor {
    command: String,
    /// Like 30s
    every: Option<String>,
    /// Default: 30d
    timeout: Option<String>,
    #[serde(default)]
    needs: Vec<String>,
}

impl Tool for WaitFor {
    const NAME: &str = "wait_for";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Schedule, Toolset::Notify];

    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        arguments.retain(|_, value| value != "");
    }

    fn summary(&self) -> String {
        self.command.clone()
    }

    fn command(&self) -> Option<CommandLine> {
        Some(CommandLine { line: self.command.trim().to_owned(), is_outside: false })
    }

    fn needs(&self) -> Option<&[String]> {
        Some(&self.needs)
    }

    fn action(&self, shell: &ShellState) -> String {
        format!(
            "{}  # again and again, until it succeeds",
            invocation(&self.command, &BTreeMap::new()).in_full(shell)
        )
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let steps = context.services.log.read(Selection::Call(&context.id))?;
        if let Some(begun) = steps.into_iter().find(|step| matches!(step.entry, Entry::Waiting(_))) {
            return Ok(ToolOutput::Pending(begun.entry));
        }
        if !context.grants.has_tool(SystemExec::NAME) {
            return Err("Not run: you have no tool that runs commands.".into());
        }
        let read = |name: &str, text: Option<String>| {
            let milliseconds = text.as_deref().map(parse_duration).transpose();
            milliseconds
                .map(|time| time.map(Duration::from_millis))
                .map_err(|problem| format!("Nothing was run: {name} {problem}."))
        };
        let every = read("every", self.every)?;
        if every.is_some_and(|every| !(MIN_INTERVAL..=Wait::MAX_INTERVAL).contains(&every)) {
            return Err("Nothing was run: every must be from 1s to 24h.".into());
        }
        let since = Timestamp::now();
        let wait = Wait {
            call: context.id.clone(),
            command: context.services.secrets.hide(&self.command).into_owned(),
            shell: ShellState::clone(&context.shell),
            every_ms: every.map(|every| every.as_millis() as u64),
            since,
            until: since.after(read("timeout", self.timeout)?.unwrap_or(DEFAULT_TIMEOUT)),
        };
        let mut result = run_command(&context, &wait.command).await?;
        if result.ok {
            return Ok(ToolOutput::Done(result));
        }
        if result.text.contains(NOT_FOUND) {
            result.text += "\n[Not waited for, since that program is not there. To wait for a program, use `command -v` or `test -x`.]";
            return Ok(ToolOutput::Done(result));
        }
        Ok(ToolOutput::Pending(Entry::Waiting(Box::new(wait))))
    }
}

/// Makes one check, with the grants that the user has approved for the call. Returns the call's result if the wait is
/// over.
pub async fn check_wait(services: &Arc<ToolServices>, wait: &Wait) -> journal::Result<Option<ToolResult>> {
    let mut grants = Vec::new();
    for step in services.log.read(Selection::Call(&wait.call))? {
        if let Entry::Requested(request) = step.entry {
            grants = request.grants;
        }
    }
    let context = ToolContext {
        permit: services.sandbox.permit(&grants).for_line(&wait.command).into(),
        shell: wait.shell.clone().into(),
        ..ToolContext::outside_call(services.clone(), AgentId::orchestrator(), Default::default())
    };
    // The user may have added a rule since the wait began.
    let line = CommandLine { line: wait.command.clone(), is_outside: false };
    let checked = match permission::judge(&services.library.turn_config.rules, WaitFor::NAME, Some(&line)) {
        PermissionDecision::Refuse(reason) => Err(reason.into()),
        _ => run_command(&context, &wait.command).await,
    };
    let now = Timestamp::now();
    let waited = duration(now.since(wait.since));
    let mut result = match checked {
        Ok(result) if result.ok => {
            ToolResult { text: format!("{}\n[it succeeded after a wait of {waited}]", result.text), ..result }
        }
        Ok(result) if now >= wait.until => ToolResult {
            text: format!("Timed out after {waited}. The last check gave:\n{}", result.text),
            ..result
        },
        Ok(_) => return Ok(None),
        Err(ToolError::Journal(error)) => return Err(error),
        Err(problem) => ToolResult::failure(format!("The wait has ended after {waited}. {problem}")),
    };
    services.secrets.hide_in(&mut result.text);
    Ok(Some(result))
}

fn invocation<'a>(command: &'a str, env: &'a BTreeMap<String, String>) -> Invocation<'a> {
    Invocation { command, args: &[], working_dir: "", env, is_check: false }
}

/// Runs the command once. Each run has an id of its own, under which undo records what it changes.
async fn run_command(call: &ToolContext, command: &str) -> Result<ToolResult, ToolError> {
    let context = ToolContext { id: CallId::random(), ..call.clone() };
    let run = async {
        let spec =
            invocation(command, &BTreeMap::new()).audited_process_spec(&context, &Shell::of(&context), "")?;
        let spec = context.confine(spec, Network::AsSet)?;
        Run { spec, timeout: CHECK_TIMEOUT, merge: true, job_line: None }
            .finish(&context, async { Ok(()) })
            .await
    };
    let result = context.run_tracked(command, Confined::Yes, run).await;
    context.services.log.discard_spool(&context.id);
    match result {
        // A wait may last for weeks, and a moment without disk space or memory must cost it only one check.
        Err(ToolError::NotStarted(cause))
            if !matches!(cause.kind(), NotFound | PermissionDenied | InvalidInput) =>
        {
            Ok(ToolResult::failure(ToolError::NotStarted(cause).to_string()))
        }
        result => result,
    }
}
