//! Runs a job to its end while its output is stored, and tells the model how it went.

use std::time::Duration;

use crate::config::{Redactor, Secrets};
use crate::documents::Screen;
use crate::journal::{self, Spool};
use crate::messages::ToolResult;
use crate::messages::text::count;
use crate::sandbox::{Exit, Output, Process, ProcessSpec, Stream};
use crate::tools::{ToolContext, ToolError};

const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

/// A job that is ready to start.
pub struct Run {
    pub job: ProcessSpec,
    pub timeout: Duration,
    /// Whether both streams share one pipe.
    pub merge: bool,
}

impl Run {
    /// `before_start` is awaited when nothing else can fail any more.
    pub async fn finish(
        self,
        call: &ToolContext,
        before_start: impl Future<Output = journal::Result<()>>,
    ) -> Result<ToolResult, ToolError> {
        let services = &call.services;
        let spool = services.log.create_spool(&call.id)?;
        let job = services
            .keeper_pool
            .with_shortcut(ProcessSpec { lock: Some(services.log.spool_path(&call.id)), ..self.job });
        let ready = services.keeper_pool.prepare(&job, self.merge).await.map_err(not_started)?;
        before_start.await?;
        let end = follow(ready.start().await, Recorder::new(spool, &services.secrets), self.timeout).await?;

        let output = services.log.spool_excerpt(&call.id, call.max_output_chars())?;
        let output =
            if output.is_empty() { "(no output)" } else { output.strip_suffix('\n').unwrap_or(&output) };
        let note = end.note.as_ref().map(|note| format!("\n[{note}]")).unwrap_or_default();
        let text = format!("{output}{note}\n[{}]", end.describe(self.timeout));
        Ok(ToolResult { text, ok: end.exit == Exit::Code(0) && !end.timed_out, ..ToolResult::default() })
    }
}

/// From a tool's `timeout_seconds`.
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

struct End {
    exit: Exit,
    timed_out: bool,
    stragglers: usize,
    /// Says that the output is not Unicode, or that some of it was overwritten.
    note: Option<String>,
}

impl End {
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

async fn follow(mut process: Process, mut recorder: Recorder, timeout: Duration) -> Result<End, ToolError> {
    let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
    let mut timed_out = false;
    loop {
        tokio::select! {
            output = process.next() => match output {
                Output::Printed(stream, bytes) => recorder.record(stream, &bytes, false)?,
                Output::Ended { exit, stragglers } => {
                    let note = recorder.finish()?;
                    return Ok(End { exit, timed_out, stragglers, note });
                }
            },
            () = &mut deadline, if !timed_out => {
                timed_out = true;
                process.cancel().await;
            }
        }
    }
}

/// Turns the bytes of both streams into stored text, as a terminal would show it and with no secret in it.
struct Recorder {
    spool: Spool,
    secrets: Secrets,
    streams: [Redactor; 2],
    current: Stream,
    screen: Screen,
}

impl Recorder {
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

    /// Returns a note if the stored text may mislead.
    fn finish(mut self) -> Result<Option<String>, ToolError> {
        self.record(Stream::Stdout, &[], true)?;
        self.record(Stream::Stderr, &[], true)?;
        self.spool.finish()?;
        Ok(self.streams.iter().find_map(Redactor::encoding_note).or(self.screen.note().map(str::to_owned)))
    }
}
