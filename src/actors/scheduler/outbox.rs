//! The `outbox` actor, which delivers the items in the outbox and retries those that fail. No model is involved.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::task::AbortHandle;

use super::state::{OUTBOX, OutboxMessage, RETRY_DELAY, SchedulerState};
use crate::actors::supervision::{ChildSpec, Tasks, Worker};
use crate::control::wakeup;
use crate::journal;
use crate::messages::{DeliveryState, Notification, SessionId, Timestamp};
use crate::schedule::{alarm, delivery};

const MAX_CONCURRENT_DELIVERIES: usize = 8;
/// A command that does a single round also attempts the deliveries that are due within this time, so that none is
/// left to the next round for the sake of a few seconds.
const ROUND_HORIZON: Duration = Duration::from_secs(60);

struct Outbox {
    state: Arc<SchedulerState>,
    /// The keys of the items that are being delivered.
    in_flight: HashSet<String>,
    alarm: Option<AbortHandle>,
}

pub fn child(state: &Arc<SchedulerState>) -> ChildSpec {
    let shared = state.clone();
    ChildSpec::worker(OUTBOX, OUTBOX, &state.outbox, move || Outbox {
        state: shared.clone(),
        in_flight: HashSet::new(),
        alarm: None,
    })
}

impl Worker for Outbox {
    type Message = OutboxMessage;

    fn start(&mut self, tasks: &mut Tasks<OutboxMessage>) -> journal::Result<()> {
        self.handle(OutboxMessage::Wake, tasks)
    }

    fn handle(&mut self, message: OutboxMessage, tasks: &mut Tasks<OutboxMessage>) -> journal::Result<()> {
        if let OutboxMessage::Attempted(key) = message {
            self.in_flight.remove(&key);
        }
        let now = Timestamp::now();
        let pending = self.state.journal.read_schedule(|schedule| schedule.pending_deliveries());
        let next = pending.as_ref().map_or(Some(now.after(RETRY_DELAY)), |pending| {
            pending.iter().map(|(due, _)| *due).find(|due| *due > now)
        });
        if let Some(alarm) = self.alarm.take() {
            alarm.abort();
        }
        self.alarm = next.map(|time| tasks.spawn(alarm::until(time).map(|()| OutboxMessage::Wake)));
        // After a failed read, the alarm brings another try.
        for (_, key) in pending.unwrap_or_default().into_iter().take_while(|(due, _)| *due <= now) {
            if self.in_flight.len() < MAX_CONCURRENT_DELIVERIES && self.in_flight.insert(key.clone()) {
                let state = self.state.clone();
                tasks.spawn(async move {
                    if let Err(error) = state.deliver(&key, now).await {
                        state.launcher.say(&format!("a delivery waits, since {error}"));
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                    OutboxMessage::Attempted(key)
                });
            }
        }
        Ok(())
    }
}

impl SchedulerState {
    /// Makes one attempt at each item that is due, or only at the items of `session`. The rest is left to a running
    /// scheduler.
    pub(super) async fn flush(&self, session: Option<&SessionId>) -> journal::Result<()> {
        let mut tried = HashSet::new();
        let horizon = Timestamp::now().after(ROUND_HORIZON);
        while !self.closing.is_cancelled() {
            let mut keys: Vec<String> = self.journal.read_schedule(|schedule| match session {
                Some(session) => {
                    Ok(schedule.outbox_items_of(session)?.into_iter().map(|item| item.key).collect())
                }
                None => Ok(schedule.pending_deliveries()?.into_iter().map(|(_, key)| key).collect()),
            })?;
            keys.retain(|key| tried.insert(key.clone()));
            if keys.is_empty() {
                break;
            }
            let attempts = stream::iter(&keys)
                .map(|key| self.deliver(key, horizon))
                .buffer_unordered(MAX_CONCURRENT_DELIVERIES);
            attempts.collect::<Vec<_>>().await.into_iter().collect::<journal::Result<()>>()?;
        }
        wakeup::wake_schedulers(self.journal.home());
        Ok(())
    }

    async fn deliver(&self, key: &str, horizon: Timestamp) -> journal::Result<()> {
        let settings_of = |notification: &Notification| {
            self.launcher.delivery(&notification.workspace, &notification.setup)
        };
        let Some(item) = delivery::attempt(&self.journal, &self.env, key, horizon, settings_of).await? else {
            return Ok(());
        };
        if let Some(error) = &item.error {
            let consequence =
                if item.state == DeliveryState::Pending { "is tried again later" } else { "is given up" };
            self.launcher.say(&format!("the delivery to {} {consequence}: {error}", item.target));
        }
        Ok(())
    }
}
