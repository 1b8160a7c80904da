//! Remembers the keys that senders have given to their requests, so that a repeated request does nothing.
//!
//! A key is stored in the same commit as the prompt or the message that came with it, and lasts as long as its session.

use rusqlite::{Connection, OptionalExtension};

use super::{Error, Guard, Journal, Result, entries};
use crate::messages::{AgentId, Digest, Entry, SessionId};

/// The identity of a request that its sender may repeat.
#[derive(Clone, Debug)]
pub struct RequestKey {
    /// The digest of the sender's own key.
    pub key: Digest,
    /// The digest of what was asked for. It tells a repeat from another request under the same key.
    pub content: Digest,
}

impl Journal {
    /// Returns the session that an earlier request with this key went to. Fails if that request was a different one.
    pub fn session_of_request(&self, request: &RequestKey) -> Result<Option<SessionId>> {
        let query = "SELECT session, content FROM request_keys WHERE key = ?";
        let found: Option<(String, String)> =
            self.connection().query_row(query, [request.key.as_str()], |row| row.try_into()).optional()?;
        match found {
            Some((_, content)) if content != request.content.as_str() => Err(Error::KeyReused),
            found => Ok(found.map(|(session, _)| session.as_str().into())),
        }
    }

    /// Stores a user's message, with the key of its request if it has one. Returns false if its agent has ended.
    pub fn store_message(
        &self,
        session: &SessionId,
        agent: &AgentId,
        message: Entry,
        request: Option<&RequestKey>,
    ) -> Result<bool> {
        let guard = if agent.is_orchestrator() { Guard::None } else { Guard::NotEnded(agent) };
        self.commit(true, |connection| {
            if !entries::guard_holds(connection, session, guard)? {
                return Ok(false);
            }
            entries::insert(connection, session, &[(agent.clone(), message)])?;
            claim(connection, session, request)?;
            Ok(true)
        })
    }
}

/// Stores a key within the caller's transaction. Fails if another request has stored it first.
pub(super) fn claim(
    connection: &Connection,
    session: &SessionId,
    request: Option<&RequestKey>,
) -> Result<()> {
    let Some(RequestKey { key, content }) = request else { return Ok(()) };
    let statement = "INSERT INTO request_keys VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
    match connection.execute(statement, [key.as_str(), content.as_str(), session.as_str()])? {
        0 => Err(Error::Repeated),
        _ => Ok(()),
    }
}
