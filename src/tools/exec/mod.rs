//! `system_exec`, and the user's `--verify`: a command under a keeper.

mod running;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::running::{Run, not_started, timeout};
use super::{Answer, Call, Lane, Problem, Tool};
use crate::messages::{Effect, Entry, ToolResult, Toolset};
use crate::sandbox::{Access, Job, Network, shell, wait_for_keeper};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const VERIFY_TIMEOUT_SECONDS: f64 = 3_600.0;
const VALIDATION: &str = "validation";
/// Just under what Linux allows in one argument.
const MAX_COMMAND_BYTES: usize = 128_000;

/// Run a shell command, with no standard input. Whatever it starts is ended when it returns.
#[derive(Default, Deserialize, JsonSchema)]
pub struct SystemExec {
    command: String,
    /// Appended to the command literally, with no shell expansion.
    #[serde(default)]
    args: Vec<String>,
    /// Default: the workspace.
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
}

impl Tool for SystemExec {
    const NAME: &str = "system_exec";
    const LANE: Lane = Lane::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Exec];

    fn summary(&self) -> String {
        format!("{} {}", self.command, self.args.join(" "))
    }

    async fn run(self, call: Call) -> Result<Answer, Problem> {
        let (line, validates) = (self.line(), self.validates());
        let run = self.into_run(&call, Some(&line))?;
        let result = run.finish(&call, || call.intend(Effect::Command)).await?;
        Ok(Answer::Done(ToolResult { validates, ..result }))
    }
}

/// Runs the user's own check. It stores no intent, so after a crash it is simply run again.
pub async fn verify(call: Call, command: String) -> Entry {
    let (purpose, timeout_seconds) = (VALIDATION.to_owned(), Some(VERIFY_TIMEOUT_SECONDS));
    let check = SystemExec { command: command.clone(), purpose, timeout_seconds, ..SystemExec::default() };
    let result = async { check.into_run(&call, None)?.finish(&call, || Ok(())).await }.await;
    call.bench.log.discard_spool(&call.id);
    let result = result.unwrap_or_else(|problem| ToolResult::failure(problem.to_string()));
    Entry::Verified { command, result }
}

impl SystemExec {
    /// What the shell will do, as one line.
    fn line(&self) -> String {
        let args = self.args.iter().map(|arg| format!(" {}", shell::quote(arg)));
        args.fold(self.command.trim_end().to_owned(), |line, arg| line + &arg)
    }

    /// The check as a shell line, which tells it from every other.
    fn validates(&self) -> Option<String> {
        let folder = Some(&self.working_dir).filter(|folder| !matches!(folder.as_str(), "" | "."));
        let folder = folder.map(|folder| format!("cd {folder} && ")).unwrap_or_default();
        let env: String = self.env.iter().map(|(name, value)| format!("{name}={value} ")).collect();
        self.is_validation().then(|| format!("{folder}{env}{}", self.summary().trim()))
    }

    fn is_validation(&self) -> bool {
        self.purpose.trim().eq_ignore_ascii_case(VALIDATION)
    }

    /// A line from the model is audited first.
    fn into_run(self, call: &Call, line: Option<&str>) -> Result<Run, Problem> {
        let timeout = timeout(self.timeout_seconds, DEFAULT_TIMEOUT)?;
        let (sandbox, merge) = (&call.bench.sandbox, self.merge_output.unwrap_or(true));
        let job = self.into_job(call)?;
        if let Some(Err(refusal)) = line.map(|line| sandbox.audit(line, &job.folder)) {
            return Err(format!("Nothing was run: {refusal}").into());
        }
        Ok(Run { job: sandbox.confine(job, Network::AsSet).map_err(not_started)?, timeout, merge })
    }

    fn into_job(self, call: &Call) -> Result<Job, Problem> {
        // In a check, a later stage of a pipe must not hide the failure of an earlier one.
        let options: &[&str] = if self.is_validation() { &["-o", "pipefail", "-c"] } else { &["-c"] };
        let options = options.iter().map(|option| (*option).to_owned());
        let Self { command, args, working_dir, env, .. } = self;
        if command.trim().is_empty() {
            return Err("The command is empty.".into());
        }
        if command.len() > MAX_COMMAND_BYTES {
            let limit = MAX_COMMAND_BYTES;
            return Err(
                format!("A command holds at most {limit} bytes. Write a script file and run that.").into()
            );
        }
        let folder = match working_dir.as_str() {
            "" => call.paths().workspace().to_owned(),
            named => call.paths().resolve(named, Access::Read)?,
        };
        if !folder.is_dir() {
            return Err(format!("{} is not a folder, so nothing was run.", folder.display()).into());
        }
        let (program, args) = if args.is_empty() {
            (bash(), options.chain([command]).collect())
        } else if command.contains('/') && folder.join(&command).is_file() {
            (folder.join(command), args)
        } else {
            let script = format!("{} \"$@\"", command.trim_end());
            (bash(), options.chain([script, "sh".to_owned()]).chain(args).collect())
        };
        Ok(Job { program, args, folder, env: env.into_iter().collect(), ..Job::default() })
    }
}

/// Models write bash, whatever they are told.
fn bash() -> PathBuf {
    if Path::new("/bin/bash").exists() { "/bin/bash".into() } else { "/bin/sh".into() }
}

/// The result of a command that was started and has none. It is never run again.
pub async fn report_interrupted(call: Call, arguments: &str) -> Result<Answer, Problem> {
    let has_ended = wait_for_keeper(&call.bench.log.spool_path(&call.id)).await;
    let printed = match call.bench.log.spool_excerpt(&call.id, call.room())? {
        output if output.is_empty() => "It had printed nothing.".to_owned(),
        output => format!("It had printed:\n{output}"),
    };
    let text = format!(
        "This command was interrupted because hakase stopped or crashed{}. Its effect is unknown: it may have \
         done all, part or none of its work. Check before you run it again. {printed}",
        if has_ended { "" } else { ", and it may still be running" }
    );
    let command = super::arguments::parse::<SystemExec>(SystemExec::NAME, arguments, SystemExec::tidy);
    let validates = command.ok().and_then(|command| command.validates());
    Ok(Answer::Done(ToolResult { validates, ..ToolResult::failure(text) }))
}
