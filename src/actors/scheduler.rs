//! Sleeps until something is due, or until another process rings.

use std::sync::Arc;

use tokio::task::AbortHandle;

use super::office::REST;
use super::supervision::{ChildSpec, Tasks, Worker};
use super::{SchedulerState, outbox};
use crate::control::wakeup::{SchedulerHost, WakeSocket};
use crate::journal;
use crate::messages::Timestamp;
use crate::schedule::alarm;

pub const ID: &str = "scheduler";

struct Scheduler {
    office: Arc<SchedulerState>,
    alarm: Option<AbortHandle>,
}

pub fn child(office: &Arc<SchedulerState>) -> ChildSpec {
    let shared = office.clone();
    ChildSpec::worker(ID, ID, &office.scheduler, move || Scheduler { office: shared.clone(), alarm: None })
}

impl Worker for Scheduler {
    type Message = ();

    /// The bell is hung before the first round, so that no change can fall between the two.
    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let office = self.office.clone();
        let bell = WakeSocket::bind(office.journal.home(), office.host.unwrap_or(SchedulerHost::Daemon));
        tasks.spawn_critical(async move {
            let Err(error) = async { listen(&office, bell?).await }.await;
            format!("its socket failed: {error}")
        });
        self.handle((), tasks)
    }

    fn handle(&mut self, (): (), tasks: &mut Tasks<()>) -> journal::Result<()> {
        let office = &self.office;
        self.alarm.take().inspect(AbortHandle::abort);
        let is_replaced = office.journal.is_replaced();
        if is_replaced || office.journal.is_newer() {
            let cause = if is_replaced {
                "the database has been removed or replaced"
            } else {
                "a newer hakase has upgraded the database"
            };
            office.clerk.say(&format!("{cause}, so this process schedules nothing more"));
            office.outdated.cancel();
            return Ok(());
        }
        let next = office.round().unwrap_or_else(|error| {
            office.clerk.say(&format!("the scheduler waits, since {error}"));
            Some(Timestamp::now().after(REST))
        });
        self.alarm = next.map(|time| tasks.spawn(alarm::until(time)));
        Ok(())
    }
}

async fn listen(office: &SchedulerState, bell: WakeSocket) -> std::io::Result<std::convert::Infallible> {
    loop {
        bell.recv().await?;
        office.scheduler.tell(());
        office.outbox.tell(outbox::Message::Look);
    }
}
