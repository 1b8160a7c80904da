//! Puts a question of a running call to the user.
//!
//! The question is stored for the orchestrator, which treats it like one of its own: it waits for the user, pauses an
//! unattended session, and stores the answer as the result of the question's id.

use crate::actors::session::context::RunContext;
use crate::journal::{self, FeedUpdate, Selection};
use crate::messages::{AgentId, Entry};
use crate::tools::UserQuestion;

/// Stores the question, unless it is stored already, waits for its end, and passes the answer on.
pub async fn ask(session: &RunContext, agent: &AgentId, question: UserQuestion) -> journal::Result<()> {
    let UserQuestion { id, text, choices, multi_select, answer } = question;
    let mut updates = session.registry.updates.subscribe();
    let question = session.services.secrets.hide(&text).into_owned();
    let asked =
        Entry::Asked { call: id.clone(), question, choices, multi_select, for_agent: Some(agent.clone()) };
    session.log.append(&AgentId::orchestrator(), asked)?;
    session.registry.progress_table.mark_waiting(agent.as_str(), "waiting for the user's answer");
    loop {
        for record in session.log.read(Selection::Call(&id))? {
            if let Entry::CallFinished { result, .. } = record.entry {
                // The call may have timed out meanwhile, and then needs no answer.
                let _ = answer.send(result.answer);
                return Ok(());
            }
        }
        while let Ok(FeedUpdate::Live(_)) = updates.recv().await {}
    }
}
