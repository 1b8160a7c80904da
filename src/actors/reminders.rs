//! Delivers a running session's reminders. Those of one at rest are left to whoever looks after it.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::session::RunContext;
use super::supervision::{ChildSpec, Tasks, Worker};
use crate::control::wakeup;
use crate::journal::{self, Journal};
use crate::messages::{AgentId, SessionId, Timestamp};
use crate::schedule::{alarm, delivery, reminders};

const ID: &str = "reminders";

pub enum Message {
    /// One may have been set, or be due.
    Look,
    /// The orchestrator has replied.
    Heard,
    /// The reminders that go straight to the user have been seen to.
    Sent,
}

struct Reminders {
    session: Arc<RunContext>,
    alarm: Option<AbortHandle>,
    /// No further one is delivered meanwhile, so that a long command does not end in a flood of them.
    is_unheard: bool,
    /// Waits for the next reminder that goes straight to the user, and sends it. No scheduler may be running.
    sender: Option<AbortHandle>,
}

pub fn child(session: &Arc<RunContext>) -> ChildSpec {
    let shared = session.clone();
    ChildSpec::worker(ID, ID, &session.registry.reminders, move || Reminders {
        session: shared.clone(),
        alarm: None,
        is_unheard: false,
        sender: None,
    })
}

impl Worker for Reminders {
    type Message = Message;

    /// A stop takes a session out of care, and going on with it puts it back.
    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.await_direct(tasks)?;
        let RunContext { log, info, services, .. } = &*self.session;
        if log.query(next)?.is_none() {
            return Ok(());
        }
        log.change_schedule(&AgentId::orchestrator(), |timetable| {
            reminders::entrust(timetable, &info.id, &services.library.setup, Timestamp::now())
                .map(|()| Vec::new())
        })?;
        self.handle(Message::Look, tasks)
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        if !matches!(message, Message::Heard) {
            self.await_direct(tasks)?;
        }
        match (message, self.is_unheard) {
            (Message::Heard, false) | (Message::Look, true) | (Message::Sent, _) => return Ok(()),
            _ => self.is_unheard = false,
        }
        let (RunContext { log, info, registry: board, .. }, now) = (&*self.session, Timestamp::now());
        self.alarm.take().inspect(AbortHandle::abort);
        let next = log.query(next)?;
        board
            .progress_table
            .mark_waiting(ID, &next.map(|time| format!("next at {}", time.local())).unwrap_or_default());
        match next {
            Some(time) if time <= now => {
                self.is_unheard = true;
                log.change_schedule(&AgentId::orchestrator(), |timetable| {
                    reminders::take_due(timetable, &info.id, now)
                })?;
            }
            next => self.alarm = next.map(|time| tasks.spawn(alarm::until(time).map(|()| Message::Look))),
        }
        Ok(())
    }
}

impl Reminders {
    fn await_direct(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let own =
            self.session.log.query(|journal, id| journal.timetable(|timetable| timetable.reminders(id)))?;
        let direct = own.into_iter().filter(|(_, reminder)| reminder.direct.is_some());
        self.sender.take().inspect(AbortHandle::abort);
        let Some(time) = direct.map(|(_, reminder)| reminder.next).min() else { return Ok(()) };
        let session = self.session.clone();
        self.sender = Some(tasks.spawn(async move {
            alarm::until(time).await;
            let (journal, library) = (session.log.journal(), &session.services.library);
            if session.log.query(|journal, _| reminders::post_direct(journal, Timestamp::now())).is_ok() {
                session.stage.announce();
                // What cannot be sent now stays in the outbox.
                let _ =
                    delivery::flush_session(journal, &library.env, &session.info.id, &library.delivery).await;
                wakeup::wake_schedulers(journal.home());
            }
            Message::Sent
        }));
        Ok(())
    }
}

fn next(journal: &Journal, session: &SessionId) -> journal::Result<Option<Timestamp>> {
    journal.timetable(|timetable| reminders::next(timetable, session))
}

/// Resolves when a reminder of a session at rest is due, and never if it has none.
pub async fn until_one_is_due(journal: &Journal, session: &SessionId) {
    let Ok(Some(time)) = next(journal, session) else { return std::future::pending().await };
    while Timestamp::now() < time {
        alarm::until(time).await;
    }
}
