//! Delivers what is in the outbox, and tries again when it is time. No model is involved.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::task::AbortHandle;

use super::SchedulerState;
use super::office::REST;
use super::supervision::{ChildSpec, Tasks, Worker};
use crate::control::wakeup;
use crate::journal;
use crate::messages::{DeliveryState, Notification, SessionId, Timestamp};
use crate::schedule::{alarm, delivery};

pub const ID: &str = "outbox";
const AT_ONCE: usize = 8;
/// A single round does not leave an attempt to the next one for the sake of a few seconds.
const ROUND_HORIZON: Duration = Duration::from_secs(60);

pub enum Message {
    Look,
    Attempted(String),
}

struct Outbox {
    office: Arc<SchedulerState>,
    under_way: HashSet<String>,
    alarm: Option<AbortHandle>,
}

pub fn child(office: &Arc<SchedulerState>) -> ChildSpec {
    let shared = office.clone();
    ChildSpec::worker(ID, ID, &office.outbox, move || Outbox {
        office: shared.clone(),
        under_way: HashSet::new(),
        alarm: None,
    })
}

impl Worker for Outbox {
    type Message = Message;

    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.handle(Message::Look, tasks)
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        if let Message::Attempted(key) = message {
            self.under_way.remove(&key);
        }
        let (now, pending) =
            (Timestamp::now(), self.office.journal.timetable(|timetable| timetable.parcels_due()));
        let next = pending.as_ref().map_or(Some(now.after(REST)), |pending| {
            pending.iter().map(|(due, _)| *due).find(|due| *due > now)
        });
        self.alarm.take().inspect(AbortHandle::abort);
        self.alarm = next.map(|time| tasks.spawn(alarm::until(time).map(|()| Message::Look)));
        for (_, key) in pending?.into_iter().take_while(|(due, _)| *due <= now) {
            if self.under_way.len() < AT_ONCE && self.under_way.insert(key.clone()) {
                let office = self.office.clone();
                tasks.spawn(async move {
                    if let Err(error) = office.deliver(&key, now).await {
                        office.clerk.say(&format!("a delivery waits, since {error}"));
                        tokio::time::sleep(REST).await;
                    }
                    Message::Attempted(key)
                });
            }
        }
        Ok(())
    }
}

impl SchedulerState {
    /// One attempt at each parcel that is due, or at each of one session. The rest is left to a running scheduler.
    pub(super) async fn flush(&self, session: Option<&SessionId>) -> journal::Result<()> {
        let (mut tried, horizon) = (HashSet::new(), Timestamp::now().after(ROUND_HORIZON));
        while !self.closing.is_cancelled() {
            let mut keys: Vec<String> = self.journal.timetable(|timetable| match session {
                Some(session) => {
                    Ok(timetable.parcels_of(session)?.into_iter().map(|parcel| parcel.key).collect())
                }
                None => Ok(timetable.parcels_due()?.into_iter().map(|(_, key)| key).collect()),
            })?;
            keys.retain(|key| tried.insert(key.clone()));
            if keys.is_empty() {
                break;
            }
            let attempts =
                stream::iter(&keys).map(|key| self.deliver(key, horizon)).buffer_unordered(AT_ONCE);
            attempts.collect::<Vec<_>>().await.into_iter().collect::<journal::Result<()>>()?;
        }
        wakeup::wake_schedulers(self.journal.home());
        Ok(())
    }

    async fn deliver(&self, key: &str, horizon: Timestamp) -> journal::Result<()> {
        let settings_of = |letter: &Notification| self.clerk.delivery(&letter.workspace, &letter.setup);
        let Some(parcel) = delivery::attempt(&self.journal, &self.env, key, horizon, settings_of).await?
        else {
            return Ok(());
        };
        if let Some(error) = &parcel.error {
            let prospect =
                if parcel.state == DeliveryState::Pending { "is tried again later" } else { "is given up" };
            self.clerk.say(&format!("the delivery to {} {prospect}: {error}", parcel.target));
        }
        Ok(())
    }
}
