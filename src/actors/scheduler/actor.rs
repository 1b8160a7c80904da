//! The `scheduler` actor, which sleeps until something is due, or until another process wakes it.

use std::sync::Arc;

use tokio::task::AbortHandle;

use super::state::{OutboxMessage, RETRY_DELAY, SCHEDULER, SchedulerState};
use crate::actors::supervision::{ChildSpec, Tasks, Worker};
use crate::control::wakeup::{SchedulerHost, WakeSocket};
use crate::journal;
use crate::messages::Timestamp;
use crate::schedule::alarm;

struct Scheduler {
    state: Arc<SchedulerState>,
    alarm: Option<AbortHandle>,
}

pub fn child(state: &Arc<SchedulerState>) -> ChildSpec {
    let shared = state.clone();
    ChildSpec::worker(SCHEDULER, SCHEDULER, &state.scheduler, move || Scheduler {
        state: shared.clone(),
        alarm: None,
    })
}

impl Worker for Scheduler {
    type Message = ();

    /// Binds the socket before the first round, so that no change can fall between the two.
    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let state = self.state.clone();
        let socket = WakeSocket::bind(state.journal.home(), state.host.unwrap_or(SchedulerHost::Daemon));
        tasks.spawn_critical(async move {
            let Err(error) = async { listen(&state, socket?).await }.await;
            format!("its socket failed: {error}")
        });
        self.handle((), tasks)
    }

    fn handle(&mut self, (): (), tasks: &mut Tasks<()>) -> journal::Result<()> {
        let state = &self.state;
        if let Some(alarm) = self.alarm.take() {
            alarm.abort();
        }
        let is_replaced = state.journal.is_replaced();
        if is_replaced || state.journal.is_newer() {
            let cause = if is_replaced {
                "the database has been removed or replaced"
            } else {
                "a newer hakase has upgraded the database"
            };
            state.launcher.say(&format!("{cause}, so this process schedules nothing more"));
            state.outdated.cancel();
            return Ok(());
        }
        let next = state.run_round().unwrap_or_else(|error| {
            state.launcher.say(&format!("the scheduler waits, since {error}"));
            Some(Timestamp::now().after(RETRY_DELAY))
        });
        self.alarm = next.map(|time| tasks.spawn(alarm::until(time)));
        Ok(())
    }
}

/// Wakes the scheduler and the outbox whenever another process writes to the socket.
async fn listen(state: &SchedulerState, socket: WakeSocket) -> std::io::Result<std::convert::Infallible> {
    loop {
        socket.recv().await?;
        state.scheduler.tell(());
        state.outbox.tell(OutboxMessage::Wake);
    }
}
