//! `system_exec`, and the user's `--verify`: a command under a keeper.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Answer, Call, Lane, Problem, Tool};
use crate::config::{Redactor, Secrets};
use crate::journal::{self, Spool};
use crate::messages::text::{clip, count};
use crate::messages::{Effect, Entry, ToolResult, Toolset};
use crate::sandbox::{Access, Exit, Job, Output, Process, Stream, wait_for_keeper};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;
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
        self.execute(&call, || call.intend(Effect::Command)).await.map(Answer::Done)
    }
}

/// Runs the user's own check. It stores no intent, so after a crash it is simply run again.
pub async fn verify(call: Call, command: String) -> Entry {
    let (purpose, timeout_seconds) = (VALIDATION.to_owned(), Some(VERIFY_TIMEOUT_SECONDS));
    let check = SystemExec { command: command.clone(), purpose, timeout_seconds, ..SystemExec::default() };
    let result = check.execute(&call, || Ok(())).await;
    call.bench.log.discard_spool(&call.id);
    let result = result.map_or_else(
        |problem| ToolResult::failure(problem.to_string()),
        |result| ToolResult { validates: None, ..result },
    );
    Entry::Verified { command, result }
}

impl SystemExec {
    async fn execute(
        self,
        call: &Call,
        before_start: impl FnOnce() -> journal::Result<()>,
    ) -> Result<ToolResult, Problem> {
        let (timeout, merge) = (self.timeout()?, self.merge_output.unwrap_or(true));
        let validates = self.validates();
        let job = self.into_job(call)?;
        let spool = call.bench.log.create_spool(&call.id)?;
        before_start()?;
        let process = call.bench.keepers.start(&job, merge).await;
        let process = process.map_err(|error| format!("The command could not be started: {error}"))?;
        let end = follow(process, Recorder::new(spool, &call.bench.secrets), timeout).await?;

        let output = call.bench.log.spool_excerpt(&call.id, call.room())?;
        let output =
            if output.is_empty() { "(no output)" } else { output.strip_suffix('\n').unwrap_or(&output) };
        let text = format!("{output}\n[{}]", end.describe(timeout));
        let ok = end.exit == Exit::Code(0) && !end.timed_out;
        Ok(ToolResult { text, ok, validates, ..ToolResult::default() })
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

    fn timeout(&self) -> Result<Duration, Problem> {
        match self.timeout_seconds.filter(|&seconds| seconds > 0.0) {
            Some(seconds) if seconds > MAX_TIMEOUT_SECONDS => {
                Err(format!("timeout_seconds is at most {MAX_TIMEOUT_SECONDS}. Nothing was run.").into())
            }
            seconds => Ok(seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs_f64)),
        }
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
            "" => call.bench.paths.workspace().to_owned(),
            named => call.bench.paths.resolve(named, Access::Read)?,
        };
        if !folder.is_dir() {
            return Err(format!("{} is not a folder, so nothing was run.", folder.display()).into());
        }
        let (program, args) = if args.is_empty() {
            (shell(), options.chain([command]).collect())
        } else if command.contains('/') && folder.join(&command).is_file() {
            (folder.join(command), args)
        } else {
            let script = format!("{} \"$@\"", command.trim_end());
            (shell(), options.chain([script, "sh".to_owned()]).chain(args).collect())
        };
        let lock = Some(call.bench.log.spool_path(&call.id));
        Ok(Job { program, args, folder, env: env.into_iter().collect(), lock })
    }
}

/// Models write bash, whatever they are told.
fn shell() -> PathBuf {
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

struct End {
    exit: Exit,
    timed_out: bool,
    stragglers: usize,
}

impl End {
    fn describe(&self, timeout: Duration) -> String {
        if self.timed_out {
            let seconds = timeout.as_secs_f64();
            return format!("timed out after {seconds} s and was ended; timeout_seconds gives it longer");
        }
        let exit = match &self.exit {
            Exit::Code(code) => format!("exit code {code}"),
            Exit::Signal(signal) => format!("killed by signal {signal}"),
            Exit::NotStarted(cause) => format!("could not be started: {}", clip(cause, 200)),
            Exit::Unknown => "interrupted from outside; its effect is unknown".to_owned(),
        };
        match self.stragglers {
            0 => exit,
            left => format!("{exit}; ended {} that it left in the background", count(left, "task")),
        }
    }
}

async fn follow(mut process: Process, mut recorder: Recorder, timeout: Duration) -> Result<End, Problem> {
    let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
    let mut timed_out = false;
    loop {
        tokio::select! {
            output = process.next() => match output {
                Output::Printed(stream, bytes) => recorder.record(stream, &bytes, false)?,
                Output::Ended { exit, stragglers } => {
                    recorder.finish()?;
                    return Ok(End { exit, timed_out, stragglers });
                }
            },
            () = &mut deadline, if !timed_out => {
                timed_out = true;
                process.cancel().await;
            }
        }
    }
}

/// Turns the bytes of both streams into stored text with no secret in it.
struct Recorder {
    spool: Spool,
    streams: [(encoding_rs::Decoder, Redactor); 2],
    current: Stream,
}

impl Recorder {
    fn new(spool: Spool, secrets: &Secrets) -> Self {
        let stream = || (encoding_rs::UTF_8.new_decoder(), secrets.redactor());
        Self { spool, streams: [stream(), stream()], current: Stream::Stdout }
    }

    fn record(&mut self, stream: Stream, bytes: &[u8], is_last: bool) -> Result<(), Problem> {
        let (decoder, redactor) = &mut self.streams[usize::from(stream == Stream::Stderr)];
        let mut decoded =
            String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = decoder.decode_to_string(bytes, &mut decoded, is_last);
        let mut text = redactor.push(&decoded);
        if is_last {
            text += &redactor.finish();
        }
        if !text.is_empty() && std::mem::replace(&mut self.current, stream) != stream {
            self.spool.write(if stream == Stream::Stderr { "\n[stderr]\n" } else { "\n[stdout]\n" })?;
        }
        Ok(self.spool.write(&text)?)
    }

    fn finish(mut self) -> Result<(), Problem> {
        self.record(Stream::Stdout, &[], true)?;
        self.record(Stream::Stderr, &[], true)?;
        Ok(self.spool.finish()?)
    }
}
