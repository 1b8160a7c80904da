//! Has an agent wait for the answer to a question.

use std::time::Duration;

use tokio::task::AbortHandle;

use super::{Agent, AgentMessage};
use crate::actors::supervision::Tasks;
use crate::agent::Question;
use crate::control::wakeup;
use crate::journal;
use crate::messages::Outcome;

impl Agent {
    /// Starts the task that waits for the user's answer to a question.
    ///
    /// A managed session pauses until its user answers, and so does one whose user has left. The model goes on by itself
    /// only if there has never been anybody to ask, or if the settings give questions an expiry. A question that is
    /// older than this instance of the actor counts as having had somebody, who gets time to attach again.
    pub(super) fn await_answer(
        &self,
        question: &Question,
        tasks: &mut Tasks<AgentMessage>,
    ) -> journal::Result<AbortHandle> {
        let session = self.session.clone();
        let had_responder = question.seq <= self.seen_at_start;
        session.registry.progress_table.mark_waiting(self.id.as_str(), "waiting for the user's answer");
        // A daemon posts the question to the user's channels.
        wakeup::wake_schedulers(session.log.journal().home());
        let expiry = Some(session.turn_config.clarify_expiry_seconds).filter(|&seconds| seconds > 0);
        let managed = session
            .log
            .query(|journal, id| journal.read_schedule(|schedule| schedule.managed_session(id)))?;
        let must_wait = managed.is_some_and(|managed| managed.waits_for_answers(expiry.is_some()));
        let reason = question.as_reason_to_pause(&session.info.id);
        let unanswered = AgentMessage::Unanswered(question.seq);
        Ok(tasks.spawn(async move {
            if !must_wait {
                let held = session.channel.responders.hold_question(had_responder);
                if let Some(seconds) = expiry {
                    let _ = tokio::time::timeout(Duration::from_secs(seconds), held).await;
                    return unanswered;
                }
                let was_anybody_asked = held.await;
                if !was_anybody_asked {
                    return unanswered;
                }
            }
            session.until_alone_and_idle().await;
            session.end(Outcome::Paused { reason });
            AgentMessage::Wake
        }))
    }
}
