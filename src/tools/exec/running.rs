//! Runs a process to its end while storing its output, and builds the result for the model.

use std::time::Duration;

use tokio::time::Instant;

use super::launch::AdoptedJob;
use super::recorder::{OutputRecorder, sleep_until};
use crate::journal;
use crate::messages::ToolResult;
use crate::messages::text::count;
use crate::sandbox::{Exit, JobEnd, Output, Process, ProcessSpec};
use crate::tools::{ToolContext, ToolError};

const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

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
        let recorder = OutputRecorder::new(context)?;
        let spec = ProcessSpec { lock: Some(services.log.spool_path(&context.id)), ..self.spec };
        let ready = services.keeper_pool.prepare(&spec, self.merge).await.map_err(not_started)?;
        before_start.await?;
        let began = Instant::now();
        let mut watcher = Watcher { context, process: ready.start().await, recorder };
        let end = watcher.wait(self.timeout, self.job_line.as_deref()).await?;
        let time = matches!(end, Completion::Exited { .. }).then(|| began.elapsed());
        let text = watcher.recorder.finish(&end.describe(self.timeout), time)?;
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
    ToolError::NotStarted(error)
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
                let tasks = count(*stragglers, "task");
                format!(
                    "{exit}; ended {tasks} that it left in the background; system_exec_start with keep leaves a server running"
                )
            }
        }
    }
}

/// Follows one running process: it records the output, and shows the user its last lines.
struct Watcher<'a> {
    context: &'a ToolContext,
    process: Process,
    recorder: OutputRecorder<'a>,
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
        loop {
            tokio::select! {
                output = self.process.next() => match output {
                    Output::Printed(stream, bytes) => self.recorder.record(stream, &bytes)?,
                    Output::Ended { exit, stragglers } => return Ok(Some(Completion::Exited { exit, stragglers })),
                },
                () = self.recorder.show_next_preview() => {}
                () = sleep_until(deadline) => return Ok(None),
            }
        }
    }
}
