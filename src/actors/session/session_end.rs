//! Runs the `SessionEnd` hooks, and waits for those in the background, when a process lets go of a session.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;

use super::channel::SessionChannel;
use super::host::SessionHost;
use crate::hooks::{Begun, HookRunner, Occurrence};
use crate::journal::{self, Listener, SessionJournal};
use crate::messages::{AgentId, Entry, HookEvent, Outcome, Record, Seq};

/// Tells those who follow the session of the entries that are stored after its run.
struct Followers(Arc<SessionChannel>);

impl Listener for Followers {
    fn stored(&self, _: &[(AgentId, Entry)], _: Seq) {
        self.0.notify_stored();
    }

    fn failed(&self, error: &journal::Error) {
        tracing::warn!(%error, "a SessionEnd hook could not be stored");
    }
}

impl SessionHost {
    /// Does what hooks need at the end of a session. A session that is only paused or shut down has not ended.
    pub(super) async fn end_hooks(&self) {
        let Some(runner) = self.state.lock().hooks.take() else { return };
        let Some(session) = self.held_session().filter(|_| !runner.is_empty()) else { return };
        let background = std::mem::take(&mut self.state.lock().background_hooks);
        let log =
            SessionJournal::new(self.journal.clone(), session, Arc::new(Followers(self.channel.clone())));
        let last = log.latest(Some(&AgentId::orchestrator()), &["ended", "opened", "resumed"]);
        if let Ok(Some(Record { seq, entry: Entry::Ended(outcome), .. })) = last {
            if !outcome.leaves_work_to_resume() {
                self.run_session_end(&runner, &log, seq).await;
            }
            if !matches!(outcome, Outcome::Interrupted { .. }) {
                background.wait().await;
            }
        }
        background.cancel();
        let _ = std::fs::remove_dir_all(self.journal.home().hook_files(log.session()));
    }

    async fn run_session_end(&self, runner: &Arc<HookRunner>, log: &SessionJournal, end: Seq) {
        let reason = if self.channel.is_interactive { "prompt_input_exit" } else { "other" };
        let occurrence = &Occurrence::at(end, HookEvent::SessionEnd, Some(reason), json!({"reason": reason}));
        let run = |hook| async move {
            if let Ok(Begun::Pending(pending)) = runner.begin(log, &AgentId::orchestrator(), hook, occurrence)
            {
                let answer = runner.execute(&pending).await;
                // The listener has been told of a failure.
                let _ = pending.finish(answer, Vec::new());
            }
        };
        join_all(runner.select(occurrence, &[], &|_| false).into_iter().map(run)).await;
    }
}
