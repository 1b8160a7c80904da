//! Delivers the reminders of a running session. Those of a session that is not running are left to a scheduler, or to
//! the TUI that holds it.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::context::RunContext;
use super::mailboxes::RemindersMessage;
use crate::actors::supervision::{ChildSpec, Tasks, Worker};
use crate::control::wakeup;
use crate::journal::{self, Journal};
use crate::messages::{AgentId, SessionId, Timestamp};
use crate::schedule::{alarm, delivery, reminders};

const ID: &str = "reminders";

struct Reminders {
    session: Arc<RunContext>,
    alarm: Option<AbortHandle>,
    /// Whether the orchestrator has yet to reply to the last reminder. No further one is delivered meanwhile, so that
    /// a long command does not end in a flood of them.
    is_awaiting_reply: bool,
    /// The timer for the next reminder that goes straight to the user.
    direct_alarm: Option<AbortHandle>,
}

pub fn child(session: &Arc<RunContext>) -> ChildSpec {
    let shared = session.clone();
    ChildSpec::worker(ID, ID, &session.registry.reminders, move || Reminders {
        session: shared.clone(),
        alarm: None,
        is_awaiting_reply: false,
        direct_alarm: None,
    })
}

impl Worker for Reminders {
    type Message = RemindersMessage;

    fn has_stopped(&self) -> bool {
        self.session.has_ended()
    }

    fn span(&self) -> tracing::Span {
        self.session.span.clone()
    }

    /// Makes a session with reminders a managed one. A stop ends that, so each new run must restore it.
    fn start(&mut self, tasks: &mut Tasks<RemindersMessage>) -> journal::Result<()> {
        self.schedule_direct(tasks)?;
        let RunContext { log, info, services, .. } = &*self.session;
        if log.query(next)?.is_none() {
            return Ok(());
        }
        log.change_schedule(&AgentId::orchestrator(), |schedule| {
            reminders::ensure_managed(schedule, &info.id, &services.library.overrides, Timestamp::now())
                .map(|()| Vec::new())
        })?;
        self.handle(RemindersMessage::Wake, tasks)
    }

    fn handle(
        &mut self,
        message: RemindersMessage,
        tasks: &mut Tasks<RemindersMessage>,
    ) -> journal::Result<()> {
        if matches!(message, RemindersMessage::DirectDue) {
            self.send_direct(tasks)?;
        }
        if !matches!(message, RemindersMessage::Replied) {
            self.schedule_direct(tasks)?;
        }
        match (message, self.is_awaiting_reply) {
            (RemindersMessage::Replied, false)
            | (RemindersMessage::Wake, true)
            | (RemindersMessage::DirectDue | RemindersMessage::Sent, _) => return Ok(()),
            _ => self.is_awaiting_reply = false,
        }
        let RunContext { log, info, registry, .. } = &*self.session;
        let now = Timestamp::now();
        if let Some(alarm) = self.alarm.take() {
            alarm.abort();
        }
        let next = log.query(next)?;
        registry
            .progress_table
            .mark_waiting(ID, &next.map(|time| format!("next at {}", time.local())).unwrap_or_default());
        match next {
            Some(time) if time <= now => {
                self.is_awaiting_reply = true;
                log.change_schedule(&AgentId::orchestrator(), |schedule| {
                    reminders::take_due(schedule, &info.id, now)
                })?;
            }
            next => {
                self.alarm = next.map(|time| tasks.spawn(alarm::until(time).map(|()| RemindersMessage::Wake)))
            }
        }
        Ok(())
    }
}

impl Reminders {
    /// Replaces the timer for the next direct reminder, which goes straight to the user.
    fn schedule_direct(&mut self, tasks: &mut Tasks<RemindersMessage>) -> journal::Result<()> {
        let own =
            self.session.log.query(|journal, id| journal.read_schedule(|schedule| schedule.reminders(id)))?;
        let direct = own.into_iter().filter(|(_, reminder)| reminder.direct.is_some());
        if let Some(direct_alarm) = self.direct_alarm.take() {
            direct_alarm.abort();
        }
        let Some(time) = direct.map(|(_, reminder)| reminder.next).min() else { return Ok(()) };
        self.direct_alarm = Some(tasks.spawn(alarm::until(time).map(|()| RemindersMessage::DirectDue)));
        Ok(())
    }

    /// Posts the direct reminders that are due, and sends them. This actor does that because there may be no scheduler.
    fn send_direct(&self, tasks: &mut Tasks<RemindersMessage>) -> journal::Result<()> {
        let session = self.session.clone();
        session.log.query(|journal, _| reminders::post_direct(journal, Timestamp::now()))?;
        session.channel.notify_stored();
        tasks.spawn(async move {
            let journal = session.log.journal();
            let library = &session.services.library;
            // What cannot be sent now stays in the outbox.
            let _ = delivery::flush_session(journal, &library.env, &session.info.id, &library.delivery).await;
            wakeup::wake_schedulers(journal.home());
            RemindersMessage::Sent
        });
        Ok(())
    }
}

fn next(journal: &Journal, session: &SessionId) -> journal::Result<Option<Timestamp>> {
    journal.read_schedule(|schedule| reminders::next(schedule, session))
}

/// Resolves when a reminder of a session that is not running is due. It never resolves if the session has none.
pub async fn until_a_reminder_is_due(journal: &Journal, session: &SessionId) -> journal::Result<()> {
    let Some(time) = next(journal, session)? else { return std::future::pending().await };
    while Timestamp::now() < time {
        alarm::until(time).await;
    }
    Ok(())
}
