//! The `traces` actor, which sends a run's spans to the user's collector. It exists only if one is set.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::context::RunContext;
use crate::actors::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal;
use crate::messages::Outcome;
use crate::traces::Exporter;

const ID: &str = "traces";
const INTERVAL: Duration = Duration::from_secs(5);
/// How long a collector may hold up the end of a run.
const LAST_BATCH_TIMEOUT: Duration = Duration::from_secs(3);
const LAST_BATCH_TIMEOUT_IF_INTERRUPTED: Duration = Duration::from_millis(300);

struct TraceSender(Arc<Mutex<Exporter>>);

pub fn child(run: &RunContext) -> Option<ChildSpec> {
    let exporter = run.exporter.clone()?;
    Some(ChildSpec::worker(ID, ID, &Address::default(), move || TraceSender(exporter.clone())))
}

/// Sends what is left once the run's actors have stopped. The error is a warning for the user.
pub async fn send_last_batch(run: &RunContext, outcome: &Outcome) -> Result<(), String> {
    let Some(exporter) = &run.exporter else { return Ok(()) };
    let timeout = match outcome {
        Outcome::Interrupted { .. } => LAST_BATCH_TIMEOUT_IF_INTERRUPTED,
        _ => LAST_BATCH_TIMEOUT,
    };
    let sent = tokio::time::timeout(timeout, async { exporter.lock().await.send_ended().await }).await;
    sent.unwrap_or_else(|_| Err("the collector does not answer".to_owned()))
        .map_err(|cause| format!("the trace is incomplete, since {cause}; check OTEL_EXPORTER_OTLP_ENDPOINT"))
}

impl Worker for TraceSender {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        self.handle((), tasks)
    }

    /// Sends the next batch after a pause. What fails is part of the batch after it.
    fn handle(&mut self, (): (), tasks: &mut Tasks<()>) -> journal::Result<()> {
        let exporter = self.0.clone();
        tasks.spawn(async move {
            tokio::time::sleep(INTERVAL).await;
            if let Err(cause) = exporter.lock().await.send_ended().await {
                tracing::debug!(cause, "spans were not sent");
            }
        });
        Ok(())
    }
}
