//! Runs a process to its end while storing its output, and builds the result for the model.

use std::time::Duration;

use tokio::time::Instant;

use super::launch::AdoptedJob;
use crate::config::{Redactor, Secrets};
use crate::documents::Screen;
use crate::journal::{self, Spool};
use crate::messages::text::{clip, count, duration};
use crate::messages::{EventKind, ToolResult};
use crate::sandbox::{Exit, JobEnd, Output, Process, ProcessSpec, Stream};
use crate::tools::{ToolContext, ToolError};

const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;
/// The model is told how long a command took if it was at least this slow.
const MIN_DURATION_TOLD: Duration = Duration::from_secs(3);
/// The user is shown the last lines of a running command at most this often.
const PREVIEW_INTERVAL: Duration = Duration::from_millis(250);
const PREVIEW_LINES: usize = 5;
const PREVIEW_LINE_CHARS: usize = 300;

/// A process that is ready to run in the foreground.
pub struct Run {
    pub spec: ProcessSpec,
    pub timeout: Duration,
    /// Whether stdout and stderr share one pipe.
    pub merge: bool,
    /// If this is set, the time-out turns the process into a background job with this command line, and does not end it.
    pub job_line: Option<String>,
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
        let began = Instant::now();
        let mut watcher = Watcher {
            context,
            process: ready.start().await,
            recorder: OutputRecorder::new(spool, &services.secrets),
        };
        let end = watcher.wait(self.timeout, self.job_line.as_deref()).await?;
        let note = watcher.recorder.finish()?.map(|note| format!("\n[{note}]")).unwrap_or_default();

        let output = services.log.spool_excerpt(&context.id, context.max_output_chars())?;
        let output =
            if output.is_empty() { "(no output)" } else { output.strip_suffix('\n').unwrap_or(&output) };
        let mut text = format!("{output}{note}\n[{}]", end.describe(self.timeout));
        if matches!(end, Completion::Exited { .. }) && began.elapsed() >= MIN_DURATION_TOLD {
            text += &format!("\n[took {}]", duration(began.elapsed()));
        }
        let job = if let Completion::CarriesOn(process_id) = end { Some(process_id) } else { None };
        let ok = matches!(end, Completion::Exited { exit: Exit::Code(0), .. } | Completion::CarriesOn(_));
        Ok(ToolResult { text, ok, job, ..ToolResult::default() })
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

/// How the wait for a process ended.
enum Completion {
    /// `stragglers` is the number of background processes that it left behind, and that the keeper ended.
    Exited {
        exit: Exit,
        stragglers: usize,
    },
    TimedOut,
    /// It has become the background job with this number.
    CarriesOn(u32),
}

impl Completion {
    fn describe(&self, timeout: Duration) -> String {
        let seconds = timeout.as_secs_f64();
        match self {
            Self::TimedOut => {
                format!("timed out after {seconds} s and was ended; timeout_seconds gives it longer")
            }
            Self::CarriesOn(process_id) => format!(
                "still running after {seconds} s, so it carries on as a background job, with process_id {process_id}. \
                 Do not start it again. A message tells you when it ends; system_exec_status with wait_seconds waits for that"
            ),
            Self::Exited { exit, stragglers: 0 } => exit.to_string(),
            Self::Exited { exit, stragglers } => {
                format!("{exit}; ended {} that it left in the background", count(*stragglers, "task"))
            }
        }
    }
}

/// Follows one running process: it records the output, and shows the user its last lines.
struct Watcher<'a> {
    context: &'a ToolContext,
    process: Process,
    recorder: OutputRecorder,
}

impl Watcher<'_> {
    /// Waits until the process has ended, or has been cancelled or made a job at its time-out.
    async fn wait(&mut self, timeout: Duration, job_line: Option<&str>) -> Result<Completion, ToolError> {
        if let Some(exited) = self.record_until(Some(Instant::now() + timeout)).await? {
            return Ok(exited);
        }
        if let Some(line) = job_line
            && let Some(job) = AdoptedJob::register(self.context, line).await?
        {
            if !self.process.hand_over(&job.handover).await.map_err(not_started)?
                && let Some(Completion::Exited { exit, .. }) = self.record_until(None).await?
            {
                job.handover.background.folder.record(&JobEnd::by_itself(exit));
            }
            return Ok(Completion::CarriesOn(job.process_id));
        }
        self.process.cancel().await;
        self.record_until(None).await?;
        Ok(Completion::TimedOut)
    }

    /// Records the output until the process ends, and returns how it did. Returns `None` at the deadline.
    async fn record_until(&mut self, deadline: Option<Instant>) -> Result<Option<Completion>, ToolError> {
        let mut preview_due = None;
        loop {
            tokio::select! {
                output = self.process.next() => match output {
                    Output::Printed(stream, bytes) => {
                        self.recorder.record(stream, &bytes, false)?;
                        preview_due.get_or_insert_with(|| Instant::now() + PREVIEW_INTERVAL);
                    }
                    Output::Ended { exit, stragglers } => return Ok(Some(Completion::Exited { exit, stragglers })),
                },
                () = sleep_until(preview_due) => {
                    preview_due = None;
                    self.preview();
                }
                () = sleep_until(deadline) => return Ok(None),
            }
        }
    }

    fn preview(&self) {
        let lines = self.recorder.screen.last_lines(PREVIEW_LINES).lines();
        let text = lines.map(|line| clip(line, PREVIEW_LINE_CHARS)).collect::<Vec<_>>().join("\n");
        (self.context.services.preview)(
            &self.context.agent,
            EventKind::ToolOutput { call: self.context.id.clone(), text },
        );
    }
}

/// Resolves at this time, and never if there is none.
async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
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
