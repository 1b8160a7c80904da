//! Has an agent wait for the answer to a question.

use std::time::Duration;

use tokio::task::AbortHandle;

use super::{Agent, AgentMessage};
use crate::actors::supervision::Tasks;
use crate::agent::Question;
use crate::journal;
use crate::messages::Outcome;

impl Agent {
    /// Starts the task that waits for the user's answer to a question.
    ///
    /// A managed session that waits for answers pauses until its user gives one. In any other session, the model goes
    /// on at once if nobody is there. A question that is older than this instance of the actor counts as having had
    /// somebody, who gets time to attach again.
    pub(super) fn await_answer(
        &self,
        question: &Question,
        tasks: &mut Tasks<AgentMessage>,
    ) -> journal::Result<AbortHandle> {
        let session = self.session.clone();
        let had_responder = question.seq <= self.seen_at_start;
        session.registry.progress_table.mark_waiting(self.id.as_str(), "waiting for the user's answer");
        let managed = session
            .log
            .query(|journal, id| journal.read_schedule(|schedule| schedule.managed_session(id)))?;
        if managed.is_some_and(|managed| managed.waits_for_answers()) {
            let reason = question.as_reason_to_pause(&session.info.id);
            return Ok(tasks.spawn(async move {
                session.until_alone_and_idle().await;
                session.end(Outcome::Paused { reason });
                AgentMessage::Wake
            }));
        }
        let expiry = Duration::from_secs(session.turn_config.clarify_expiry_seconds);
        let unanswered = AgentMessage::Unanswered(question.seq);
        Ok(tasks.spawn(async move {
            let _ =
                tokio::time::timeout(expiry, session.channel.responders.hold_question(had_responder)).await;
            unanswered
        }))
    }
}
