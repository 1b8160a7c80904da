//! Finds the requests for approval and the questions that wait for the user, in all sessions.
//!
//! The inbox is a view of the entries, and has no table. An answer from anywhere is therefore seen everywhere.

use rusqlite::{Connection, OptionalExtension, params};

use super::entries::{self, BETWEEN_STEPS, COLUMNS};
use super::sessions::{self, SELECT};
use super::{Error, Journal, Result, SessionInfo};
use crate::messages::text::head;
use crate::messages::{
    AgentId, CallId, Digest, Entry, InboxItem, InboxKind, MessageKind, Outcome, Record, SessionId, StopCause,
};

/// A condition that holds for a request with neither a decision nor a result. `own` is the request.
const UNANSWERED: &str = "own.kind IN ('requested', 'asked') AND NOT EXISTS (
    SELECT 1 FROM entries INDEXED BY entries_of_call
    WHERE session = own.session AND call = own.call AND kind IN ('decided', 'call_finished', 'intent') AND seq > own.seq)";

impl Journal {
    /// Returns all that waits for the user, the oldest first.
    pub fn inbox(&self) -> Result<Vec<InboxItem>> {
        self.inbox_of(None)
    }

    /// Works like [`Self::inbox`], for one session if that is given.
    pub fn inbox_of(&self, only: Option<&SessionId>) -> Result<Vec<InboxItem>> {
        let mut items = Vec::new();
        for session in self.sessions_with_requests(only)? {
            if !self.is_set_aside(&session)? {
                items.extend(self.open_items(&session)?);
            }
        }
        items.sort_by_key(|(row, _)| *row);
        Ok(items.into_iter().map(|(_, item)| item).collect())
    }

    /// Returns the request with this id, or `None` if there has never been one. Fails if it is no longer open.
    pub fn inbox_item(&self, id: &str) -> Result<Option<InboxItem>> {
        let Some(row) = id.split_once('-').and_then(|(row, _)| row.parse::<i64>().ok()) else {
            return Ok(None);
        };
        let query = "SELECT session, call FROM entries WHERE id = ? AND kind IN ('requested', 'asked')";
        let found = self.connection().query_row(query, [row], |row| {
            Ok((SessionId::from(row.get_ref(0)?.as_str()?), CallId::from(row.get_ref(1)?.as_str()?)))
        });
        let Some((session, call)) =
            found.optional()?.filter(|(session, call)| item_id(row, session, call) == id)
        else {
            return Ok(None);
        };
        let decision = entries::decision_on(&self.connection(), &session, &call)?;
        if let Some(approved) = decision {
            return Err(Error::AlreadyDecided { approved });
        }
        self.inbox_of(Some(&session))?
            .into_iter()
            .find(|item| item.id == id)
            .map(Some)
            .ok_or(Error::NoLongerOpen)
    }

    /// Returns whether the session has a request or a question with no answer.
    pub fn has_open_items(&self, session: &SessionId) -> Result<bool> {
        Ok(!self.open_items(&self.session(session)?)?.is_empty())
    }

    /// Stores the answer to a question. Of answers that race, all but the first fail with [`Error::NoLongerOpen`].
    pub fn answer_question(&self, session: &SessionId, call: &CallId, answer: String) -> Result<()> {
        self.commit(true, |connection| {
            let open = unanswered(connection, session)?;
            if open.iter().all(|(_, record)| record.entry.call() != Some(call)) {
                return Err(Error::NoLongerOpen);
            }
            let message = Entry::message(MessageKind::Interjection, answer);
            entries::insert(connection, session, &[(AgentId::orchestrator(), message)]).map(drop)
        })
    }

    /// Returns the unfinished sessions that have a request with no answer. A job's run that a later one has replaced is
    /// left out.
    fn sessions_with_requests(&self, only: Option<&SessionId>) -> Result<Vec<SessionInfo>> {
        let connection = self.connection();
        let mut query = connection.prepare_cached(&format!(
            "{SELECT} WHERE (?1 IS NULL OR id = ?1) AND status IN ('running', 'interrupted', 'paused')
             AND EXISTS (SELECT 1 FROM entries AS own {BETWEEN_STEPS} session = sessions.id AND {UNANSWERED})
             AND (status = 'running' OR id IN (SELECT session FROM wards)
                  OR NOT is_orphan AND NOT EXISTS (SELECT 1 FROM firings WHERE session = sessions.id))"
        ))?;
        Ok(query
            .query_map([only.map(SessionId::as_str)], sessions::decode)?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// Returns whether the user has stopped the session, or it is a copy that has never run. Its requests wait for
    /// nobody until it is resumed.
    fn is_set_aside(&self, session: &SessionInfo) -> Result<bool> {
        let stop = Outcome::Interrupted { cause: StopCause::User };
        let is_stopped = self.last_end(&session.id)?.is_some_and(|(_, outcome)| outcome == stop);
        Ok(is_stopped || !self.has_run(session)?)
    }

    /// Returns the session's open requests, each with its row in the database.
    fn open_items(&self, session: &SessionInfo) -> Result<Vec<(i64, InboxItem)>> {
        let records = unanswered(&self.connection(), &session.id)?;
        let mut items = Vec::new();
        for (row, record) in records {
            if !self.sub_agent_ended(&session.id, &record.agent)? {
                items.extend(item_of(session, row, record).map(|item| (row, item)));
            }
        }
        Ok(items)
    }
}

/// Returns the session's requests that have no answer, each with its row.
///
/// The user's next message answers the oldest question. So only that question is open, and only until a message comes.
fn unanswered(connection: &Connection, session: &SessionId) -> Result<Vec<(i64, Record)>> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT {COLUMNS}, id FROM entries AS own {BETWEEN_STEPS} session = ? AND {UNANSWERED} ORDER BY seq"
    ))?;
    let mut rows = query.query([session.as_str()])?;
    let mut open = Vec::new();
    let mut has_seen_question = false;
    while let Some(row) = rows.next()? {
        let record = entries::decode(row)?;
        if matches!(record.entry, Entry::Asked { .. }) {
            let is_oldest = !std::mem::replace(&mut has_seen_question, true);
            if !is_oldest || has_answer_waiting(connection, session, &record)? {
                continue;
            }
        }
        open.push((row.get("id")?, record));
    }
    Ok(open)
}

/// Returns whether the user has written since this question was asked, and since the question before it was closed.
fn has_answer_waiting(connection: &Connection, session: &SessionId, question: &Record) -> Result<bool> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM entries {BETWEEN_STEPS} session = ?1 AND kind = 'message' AND agent = 'orchestrator'
         AND seq > max(?2, (
             SELECT coalesce(max(seq), 0) FROM entries INDEXED BY entries_of_call
             WHERE session = ?1 AND kind = 'call_finished'
             AND call IN (SELECT call FROM entries {BETWEEN_STEPS} session = ?1 AND kind = 'asked')))"
    ))?;
    let mut rows = query.query(params![session.as_str(), question.seq.0])?;
    while let Some(row) = rows.next()? {
        if let Entry::Message { kind: MessageKind::Interjection | MessageKind::Prompt, .. } =
            entries::decode(row)?.entry
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn item_of(session: &SessionInfo, row: i64, record: Record) -> Option<InboxItem> {
    let (agent, call, text, kind) = match record.entry {
        Entry::Requested(request) => {
            let lasting = request.grants.iter().filter(|grant| !grant.is_asked_once());
            let always_allows = lasting.map(ToString::to_string).collect();
            let kind = InboxKind::Approval { tool: request.tool, reason: request.reason, always_allows };
            (record.agent, request.call, request.action, kind)
        }
        Entry::Asked { call, question, choices, multi_select, for_agent } => {
            (for_agent.unwrap_or(record.agent), call, question, InboxKind::Question { choices, multi_select })
        }
        _ => return None,
    };
    Some(InboxItem {
        id: item_id(row, &session.id, &call),
        session: session.id.clone(),
        title: session.title.clone(),
        workspace: session.workspace.clone(),
        agent,
        call,
        asked: record.at.rfc3339(),
        at: record.at,
        text,
        kind,
    })
}

/// The row's number finds the request. SQLite may use that number again after a deletion, which the digest would show.
fn item_id(row: i64, session: &SessionId, call: &CallId) -> String {
    format!("{row}-{}", head(Digest::of(format!("{session} {call}").as_bytes()).as_str(), 6))
}
