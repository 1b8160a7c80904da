//! Waits for a job to react to its start or to input, and describes what it then shows.
//!
//! A model that gets a result too early must spend a call on asking again, and one that waits too long only loses a few
//! seconds. So the wait ends early only on a clear sign: the job has ended, has opened a port, or has come to rest.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::launch::{MAX_LIFETIME, folder_of};
use crate::journal::Selection;
use crate::messages::{BackgroundJob, Entry, ToolResult};
use crate::sandbox::{Exit, JobActivity, JobFolder};
use crate::tools::{ToolContext, ToolError};

/// The most characters of output that the result of a job's start holds.
pub const MAX_FIRST_CHARS: usize = 4_000;
const DEFAULT_WAIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A job that shows a prompt, or has opened a port, is at rest once it has done nothing for this long.
const SHORT_REST: Duration = Duration::from_millis(200);
/// A job with no terminal is at rest after this long, unless the model has asked for a wait of its own.
const LONG_REST: Duration = Duration::from_millis(900);
/// The longest wait for the `jobs` actor to store the end of a job.
const MAX_END_WAIT: Duration = Duration::from_secs(5);

/// What the job is reacting to.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Start,
    Input,
}

/// Waits until the job has reacted, for at most `seconds`.
pub async fn wait(folder: &JobFolder, awaited: Awaited, seconds: Option<f64>) {
    let asked =
        seconds.map(|seconds| Duration::from_secs_f64(seconds.clamp(0.0, MAX_LIFETIME.as_secs_f64())));
    let deadline = Instant::now() + asked.unwrap_or(DEFAULT_WAIT);
    let mut earlier = sample(folder).await;
    let mut last_activity = Instant::now();
    let mut listening_since = None;
    while folder.is_running() && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        let now = sample(folder).await;
        if now.as_ref().zip(earlier.as_ref()).is_none_or(|(now, earlier)| !now.is_unchanged(earlier)) {
            last_activity = Instant::now();
        }
        if awaited == Awaited::Start && now.as_ref().is_some_and(|now| !now.ports.is_empty()) {
            listening_since.get_or_insert_with(Instant::now);
        }
        let rest = last_activity.elapsed();
        let has_come_up =
            listening_since.is_some_and(|since| rest >= SHORT_REST || since.elapsed() >= LONG_REST);
        let is_asking = rest >= SHORT_REST && folder.has_terminal() && folder.shows_prompt();
        let is_quiet = asked.is_none() && !folder.has_terminal() && rest >= LONG_REST;
        if has_come_up || is_asking || is_quiet {
            return;
        }
        earlier = now;
    }
}

/// Returns the job's output from this position in its log, and its state. The result fails if the job has.
pub async fn describe(
    context: &ToolContext,
    job: &BackgroundJob,
    position: u64,
) -> Result<ToolResult, ToolError> {
    let folder = folder_of(context, job);
    let is_running = folder.is_running();
    let max_chars = if position == 0 {
        MAX_FIRST_CHARS.min(context.max_output_chars())
    } else {
        context.max_output_chars()
    };
    let output = folder.output_from(position, max_chars);
    if is_running {
        return Ok(ToolResult::success(format!("{output}\n[{}]", running_state(&folder).await)));
    }
    await_stored_end(context, job).await?;
    let ending = folder.ending();
    let ok = ending.exit == Exit::Code(0);
    let text = format!("{output}\n[{}]", ending.describe());
    let text = if ok { text } else { context.with_failure_hints(text) };
    Ok(ToolResult { ok, ..ToolResult::success(text) })
}

/// Returns "running", with the ports on which the job listens.
pub async fn running_state(folder: &JobFolder) -> String {
    let ports = sample(folder).await.map(|activity| activity.ports).unwrap_or_default();
    match Vec::from_iter(ports.iter().map(u16::to_string)).join(", ") {
        ports if ports.is_empty() => "running".to_owned(),
        ports => format!("running, and listening on port {ports}"),
    }
}

/// Waits until the message about a job's end is stored. The model then reads it together with this call's result. If it
/// came a moment later, it would cost a model call of its own.
pub async fn await_stored_end(context: &ToolContext, job: &BackgroundJob) -> Result<(), ToolError> {
    let deadline = Instant::now() + MAX_END_WAIT;
    loop {
        let records = context.services.log.read(Selection::Call(&job.call))?;
        if Instant::now() > deadline
            || records.iter().any(|record| matches!(record.entry, Entry::JobEnded { .. }))
        {
            return Ok(());
        }
        sleep(POLL_INTERVAL / 5).await;
    }
}

async fn sample(folder: &JobFolder) -> Option<JobActivity> {
    let folder = folder.clone();
    tokio::task::spawn_blocking(move || JobActivity::of(&folder)).await.ok()
}
