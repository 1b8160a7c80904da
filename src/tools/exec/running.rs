//! Runs a process to its end while storing its output, and builds the result for the model.

use std::time::Duration;

use crate::config::{Redactor, Secrets};
use crate::documents::Screen;
use crate::journal::{self, Spool};
use crate::messages::ToolResult;
use crate::messages::text::count;
use crate::sandbox::{Exit, Output, Process, ProcessSpec, Stream};
use crate::tools::{ToolContext, ToolError};

const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

/// A process that is ready to run in the foreground.
pub struct Run {
    pub spec: ProcessSpec,
    pub timeout: Duration,
    /// Whether stdout and stderr share one pipe.
    pub merge: bool,
}

impl Run {
    /// Starts the process and waits for its end. `before_start` is awaited at the last moment before the start, when
    /// no preparation can fail any more.
    pub async fn finish(
        self,
        context: &ToolContext,
        before_start: impl Future<Output = journal::Result<()>>,
    ) -> Result<ToolResult, ToolError> {
        let services = &context.services;
        let spool = services.log.create_spool(&context.id)?;
        let spec = ProcessSpec { lock: Some(services.log.spool_path(&context.id)), ..self.spec };
        let ready = services.keeper_pool.prepare(&spec, self.merge).await.map_err(not_started)?;
        before_start.await?;
        let end =
            wait_for_exit(ready.start().await, OutputRecorder::new(spool, &services.secrets), self.timeout)
                .await?;

        let output = services.log.spool_excerpt(&context.id, context.max_output_chars())?;
        let output =
            if output.is_empty() { "(no output)" } else { output.strip_suffix('\n').unwrap_or(&output) };
        let note = end.note.as_ref().map(|note| format!("\n[{note}]")).unwrap_or_default();
        let text = format!("{output}{note}\n[{}]", end.describe(self.timeout));
        Ok(ToolResult { text, ok: end.exit == Exit::Code(0) && !end.timed_out, ..ToolResult::default() })
    }
}

/// Converts a tool's `timeout_seconds` argument. A missing or non-positive value gives `default`.
pub fn timeout(seconds: Option<f64>, default: Duration) -> Result<Duration, ToolError> {
    match seconds.filter(|&seconds| seconds > 0.0) {
        Some(seconds) if seconds > MAX_TIMEOUT_SECONDS => {
            Err(format!("timeout_seconds is at most {MAX_TIMEOUT_SECONDS}. Nothing was run.").into())
        }
        seconds => Ok(seconds.map_or(default, Duration::from_secs_f64)),
    }
}

pub fn not_started(error: std::io::Error) -> ToolError {
    format!("The command could not be started: {error}").into()
}

/// How a process ended.
struct Completion {
    exit: Exit,
    timed_out: bool,
    /// The number of background processes that it left behind, and that the keeper ended.
    stragglers: usize,
    /// A warning that the output is not Unicode, or that some of it was overwritten.
    note: Option<String>,
}

impl Completion {
    fn describe(&self, timeout: Duration) -> String {
        if self.timed_out {
            let seconds = timeout.as_secs_f64();
            return format!("timed out after {seconds} s and was ended; timeout_seconds gives it longer");
        }
        let exit = self.exit.to_string();
        match self.stragglers {
            0 => exit,
            left => format!("{exit}; ended {} that it left in the background", count(left, "task")),
        }
    }
}

/// Records the output of a process until it ends, and cancels the process when the timeout passes.
async fn wait_for_exit(
    mut process: Process,
    mut recorder: OutputRecorder,
    timeout: Duration,
) -> Result<Completion, ToolError> {
    let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
    let mut timed_out = false;
    loop {
        tokio::select! {
            output = process.next() => match output {
                Output::Printed(stream, bytes) => recorder.record(stream, &bytes, false)?,
                Output::Ended { exit, stragglers } => {
                    let note = recorder.finish()?;
                    return Ok(Completion { exit, timed_out, stragglers, note });
                }
            },
            () = &mut deadline, if !timed_out => {
                timed_out = true;
                process.cancel().await;
            }
        }
    }
}

/// Turns the bytes of stdout and stderr into stored text, rendered as a terminal would show it and with secrets
/// redacted.
struct OutputRecorder {
    spool: Spool,
    secrets: Secrets,
    streams: [Redactor; 2],
    current: Stream,
    screen: Screen,
}

impl OutputRecorder {
    fn new(spool: Spool, secrets: &Secrets) -> Self {
        Self {
            spool,
            secrets: secrets.clone(),
            streams: [secrets.redactor(), secrets.redactor()],
            current: Stream::Stdout,
            screen: Screen::default(),
        }
    }

    fn record(&mut self, stream: Stream, bytes: &[u8], is_last: bool) -> Result<(), ToolError> {
        let text = self.streams[usize::from(stream == Stream::Stderr)].push_bytes(bytes, is_last);
        if text.is_empty() {
            return Ok(());
        }
        if std::mem::replace(&mut self.current, stream) != stream {
            self.spool.write(if stream == Stream::Stderr { "\n[stderr]\n" } else { "\n[stdout]\n" })?;
            // One stream must not draw over the other.
            self.screen = Screen::default();
        }
        let update = self.screen.print(&text, |text| self.secrets.hide(text));
        self.spool.erase(update.erased)?;
        Ok(self.spool.write(&update.text)?)
    }

    /// Flushes both streams, and returns a note if the stored text may mislead.
    fn finish(mut self) -> Result<Option<String>, ToolError> {
        self.record(Stream::Stdout, &[], true)?;
        self.record(Stream::Stderr, &[], true)?;
        self.spool.finish()?;
        Ok(self.streams.iter().find_map(Redactor::encoding_note).or(self.screen.note().map(str::to_owned)))
    }
}
