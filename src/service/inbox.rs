//! Lists what waits for the user in all sessions, and takes the answers.

use super::{Error, Result, Service};
use crate::messages::text::clip;
use crate::messages::{AgentId, Decision, InboxItem, InboxKind, SessionId};

/// The user's answer to an item of the inbox.
pub enum InboxAnswer {
    /// `always` makes the approval hold for the project from now on. The agent reads the note.
    Approve { always: bool, note: String },
    /// The agent reads the note.
    Deny { note: String },
    /// The answer to a question. A number picks one of its choices.
    Text(String),
}

impl Service {
    /// Returns every open request for approval and every open question, the oldest first.
    pub async fn inbox(&self) -> Result<Vec<InboxItem>> {
        self.query(|journal| Ok(journal.inbox()?)).await
    }

    /// Returns what waits for the user in one session.
    pub fn inbox_of(&self, session: &SessionId) -> Result<Vec<InboxItem>> {
        Ok(self.journal()?.inbox_of(Some(session))?)
    }

    /// Returns an open request. Fails if it has been answered.
    pub fn inbox_item(&self, id: &str) -> Result<InboxItem> {
        self.journal()?.inbox_item(id)?.ok_or_else(|| {
            Error::NotFound(format!(
                "there is no request \"{}\"; `hakase inbox` lists those there are",
                clip(id, 60)
            ))
        })
    }

    /// Stores an answer, and has the daemon carry the session on unless it is running. Only the first answer counts, and
    /// any later one is an error.
    pub async fn answer(&self, id: &str, answer: InboxAnswer) -> Result<InboxItem> {
        self.require_user("inbox")?;
        let item = self.inbox_item(id)?;
        let session = &item.session;
        let decide = |approved, always, note| {
            let decision = Decision { call: item.call.clone(), approved, always, note, by: None };
            self.carrying_on(session, self.decide(session, item.agent.clone(), decision))
        };
        let invalid = |problem: &str| Err(Error::Invalid(problem.to_owned()));
        match (&item.kind, answer) {
            (InboxKind::Approval { .. }, InboxAnswer::Approve { always, note }) => {
                decide(true, always, note).await?
            }
            (InboxKind::Approval { .. }, InboxAnswer::Deny { note }) => decide(false, false, note).await?,
            (InboxKind::Approval { .. }, InboxAnswer::Text(_)) => {
                return invalid("that is a request for approval, so approve or deny it");
            }
            (InboxKind::Question { .. }, InboxAnswer::Text(text)) if text.trim().is_empty() => {
                return invalid("it is empty");
            }
            (InboxKind::Question { .. }, InboxAnswer::Text(text)) => {
                let store = async {
                    let text = self.secrets(&item.workspace).hide(&text).into_owned();
                    self.journal()?.answer_question(session, &item.call, text)?;
                    self.notify(session, AgentId::orchestrator()).await
                };
                self.carrying_on(session, store).await?
            }
            (InboxKind::Question { .. }, _) => {
                return invalid("that is a question, so it needs an answer in words");
            }
        }
        Ok(item)
    }
}
