//! Delivers a running session's reminders. Those of one at rest are left to whoever looks after it.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::session::Session;
use super::supervision::{Child, Tasks, Worker};
use crate::journal::{self, Journal};
use crate::messages::{AgentId, SessionId, Timestamp};
use crate::schedule::{alarm, reminders};

const ID: &str = "reminders";

pub enum Message {
    /// One may have been set, or be due.
    Look,
    /// The orchestrator has replied.
    Heard,
}

struct Reminders {
    session: Arc<Session>,
    alarm: Option<AbortHandle>,
    /// No further one is delivered meanwhile, so that a long command does not end in a flood of them.
    is_unheard: bool,
}

pub fn child(session: &Arc<Session>) -> Child {
    let shared = session.clone();
    Child::worker(ID, ID, &session.board.reminders, move || Reminders {
        session: shared.clone(),
        alarm: None,
        is_unheard: false,
    })
}

impl Worker for Reminders {
    type Message = Message;

    /// A stop takes a session out of care, and going on with it puts it back.
    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let Session { log, info, bench, .. } = &*self.session;
        if log.ask(next)?.is_none() {
            return Ok(());
        }
        log.change_timetable(&AgentId::orchestrator(), |timetable| {
            reminders::entrust(timetable, &info.id, &bench.library.setup, Timestamp::now())
                .map(|()| Vec::new())
        })?;
        self.handle(Message::Look, tasks)
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        match (message, self.is_unheard) {
            (Message::Heard, false) | (Message::Look, true) => return Ok(()),
            _ => self.is_unheard = false,
        }
        let (Session { log, info, board, .. }, now) = (&*self.session, Timestamp::now());
        self.alarm.take().inspect(AbortHandle::abort);
        let next = log.ask(next)?;
        board.pulses.excuse(ID, &next.map(|time| format!("next at {}", time.local())).unwrap_or_default());
        match next {
            Some(time) if time <= now => {
                self.is_unheard = true;
                log.change_timetable(&AgentId::orchestrator(), |timetable| {
                    reminders::take_due(timetable, &info.id, now)
                })?;
            }
            next => self.alarm = next.map(|time| tasks.spawn(alarm::until(time).map(|()| Message::Look))),
        }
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
