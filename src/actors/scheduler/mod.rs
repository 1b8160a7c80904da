//! Runs the work that nobody attends: scheduled jobs, detached sessions, and sessions that a reminder wakes.
//!
//! The `scheduler` actor sleeps until something is due, `dispatch` claims it, and `runner` takes one session to its
//! end. `watches` decides whether a job's run needs a session at all, and `waits` checks for the sessions that sleep.
//! The `outbox` actor delivers the results. The runs belong to `SchedulerState`, so a crash of either actor
//! touches none of them.

mod actor;
mod dispatch;
mod outbox;
mod runner;
mod state;
mod waits;
mod watches;

use std::io;
use std::sync::Arc;

use tokio::time::Instant;

pub use self::dispatch::MAX_RUNS;
pub use self::state::{LaunchFailure, SchedulerState, SessionLauncher};
use super::session::SHUTDOWN_LIMIT;

impl SchedulerState {
    /// Starts the two actors, which then work until [`Self::close`].
    pub async fn start(self: &Arc<Self>) -> io::Result<()> {
        self.runtime.actors.add(actor::child(self));
        self.runtime.actors.add(outbox::child(self));
        self.runtime.start().await
    }

    /// Stops the runs and the actors. Unless [`Self::stop_with`] says otherwise, the next scheduler resumes the runs.
    pub async fn close(&self) {
        self.closing.cancel();
        self.runs.close();
        self.runs.wait().await;
        let deadline = Instant::now() + SHUTDOWN_LIMIT;
        for id in [state::OUTBOX, state::SCHEDULER] {
            self.runtime.actors.stop_child(id, deadline).await;
        }
    }
}
