//! The workflow of a log: a worker attends it, and then it sleeps until it is due or a client rings.
//!
//! Temporal replays the histories of running workflows through this code, so a change must still accept those in
//! `tests/histories`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityOptions, CancellableFuture, ContinueAsNewOptions, SyncWorkflowContext, WorkflowContext,
    WorkflowResult,
};

use crate::attempt::Attendant;

/// The budgets end a run, so this only has to be far off.
const TIME_LIMIT: Duration = Duration::from_secs(365 * 86_400);
/// A history is replayed at each of its steps, so it is kept short.
const ROUNDS_PER_HISTORY: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub log: String,
    pub lease_seconds: u64,
}

#[workflow]
#[derive(Default)]
pub struct Session {
    /// Whether a client has rung since the last attendance began.
    has_rung: bool,
}

#[workflow_methods]
impl Session {
    #[run]
    pub async fn run(context: &mut WorkflowContext<Self>, assignment: Assignment) -> WorkflowResult<()> {
        for _ in 0..ROUNDS_PER_HISTORY {
            context.state_mut(|session| session.has_rung = false);
            let options = ActivityOptions::with_start_to_close_timeout(TIME_LIMIT)
                .heartbeat_timeout(Duration::from_secs(assignment.lease_seconds))
                .retry_policy(RetryPolicy::builder().backoff_coefficient(1.0).build())
                .do_not_eagerly_execute(true)
                .build();
            let delay_ms =
                context.execute_activity(Attendant::attend, assignment.log.clone(), options).await?;
            // The owner may have looked at its inbox for the last time before that ring.
            if context.state(|session| session.has_rung) {
                continue;
            }
            let Some(delay_ms) = delay_ms else { return Ok(()) };
            let mut timer = context.timer(Duration::from_millis(delay_ms.max(1)));
            select! {
                _ = &mut timer => {}
                rung = context.wait_condition(|session: &Self| session.has_rung) => {
                    timer.cancel();
                    rung?;
                }
            }
        }
        context.continue_as_new(assignment, ContinueAsNewOptions::default())?;
        Ok(())
    }

    #[signal]
    pub fn ring(&mut self, _context: &mut SyncWorkflowContext<Self>) {
        self.has_rung = true;
    }
}

#[cfg(test)]
mod tests {
    use temporalio_client::WorkflowHistory;
    use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

    use super::*;

    const HISTORIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories");

    /// The replayer does not read the JSON that Temporal's command line writes.
    #[tokio::test]
    #[ignore = "writes into the repository; docs/testing.md has its command"]
    async fn record_a_history() {
        let [address, namespace, workflow] =
            ["ADDRESS", "NAMESPACE", "WORKFLOW"].map(|name| std::env::var(name).unwrap());
        let settings =
            serde_json::from_value(serde_json::json!({"address": address, "namespace": namespace})).unwrap();
        let client = crate::temporal::Temporal::connect(&settings).await.unwrap().client;
        let history = client.get_workflow_handle::<Session>(workflow).fetch_history(Default::default());
        std::fs::write(
            format!("{HISTORIES}/{}.json", env!("CARGO_PKG_VERSION")),
            history.to_json().await.unwrap(),
        )
        .unwrap();
    }

    #[tokio::test]
    async fn the_histories_of_releases_replay() {
        let files = Vec::from_iter(std::fs::read_dir(HISTORIES).unwrap());
        assert!(!files.is_empty());
        for file in files {
            let path = file.unwrap().path();
            let options = WorkflowReplayerOptions::new().register_workflow::<Session>().unwrap().build();
            let history = WorkflowHistory::from_json(&std::fs::read(&path).unwrap()).unwrap();
            let replayed = WorkflowReplayer::new(options).unwrap().replay_workflow(history).await;
            assert!(replayed.is_ok(), "{}: {replayed:?}", path.display());
        }
    }
}
