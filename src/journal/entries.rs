//! Appends entries and reads them back.
//!
//! An append also updates, in the same commit, what is derived from the entries: the session's status and latest
//! turn, the sums of spending, and the time when a scheduler must next check the session.

use rusqlite::{Connection, Row, ToSql, params};

use super::{Error, Journal, Result, schedule, spending};
use crate::messages::{AgentId, CallId, Entry, MessageKind, Record, Seq, SessionId, Status, Timestamp};

/// The kinds of entry that a step stores. They make up nearly all of a long session.
const STEP_KINDS: [&str; 4] = ["replied", "call_started", "intent", "call_finished"];
/// The start of a `WHERE` clause that uses the partial index of all other kinds. SQLite uses that index only if the
/// condition is written exactly as in its definition.
pub(super) const BETWEEN_STEPS: &str = "INDEXED BY entries_between_steps WHERE kind NOT IN ('replied', 'call_started', 'intent', 'call_finished') AND";

/// A condition that must hold at the moment of the write for entries to be appended.
#[derive(Clone, Copy)]
pub enum Guard<'a> {
    None,
    /// This agent has no entry after this one, so the writer has seen them all.
    NothingAfter(&'a AgentId, Seq),
    /// This sub-agent has not ended.
    NotEnded(&'a AgentId),
}

/// Which of a session's entries to read.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    /// The entries after the first number, up to and including the second.
    Between(Seq, Seq),
    /// This agent's entries after this one.
    Agent(&'a AgentId, Seq),
    /// The entries of this tool call.
    Call(&'a CallId),
    /// Entries after this one that have one of these [`Entry::kind`]s.
    Kinds(&'a [&'a str], Seq),
    /// Works like [`Self::Kinds`], up to and including the second entry.
    KindsBetween(&'a [&'a str], Seq, Seq),
}

impl Journal {
    /// Appends all of the entries, and returns the sequence number of the last. If the guard fails, appends nothing
    /// and returns `None`.
    ///
    /// An entry is skipped if its call already has one of that kind, so a step that is repeated after a crash adds
    /// nothing.
    pub fn append(
        &self,
        session: &SessionId,
        guard: Guard,
        entries: &[(AgentId, Entry)],
    ) -> Result<Option<Seq>> {
        // An intent must outlast a power cut, and so must what the user was told is stored.
        // Other entries need only outlast the process.
        let must_sync = entries.iter().any(|(_, entry)| {
            matches!(
                entry,
                Entry::Intent { .. }
                    | Entry::HookStarted { .. }
                    | Entry::McpProgressed { .. }
                    | Entry::Decided(_)
                    | Entry::Message { kind: MessageKind::Interjection, .. }
            )
        });
        self.commit(must_sync, |connection| {
            if !guard_holds(connection, session, guard)? {
                return Ok(None);
            }
            insert(connection, session, entries).map(Some)
        })
    }

    /// Passes each selected entry to `take`, in order, without holding them all in memory. `take` must not use the
    /// journal, which is locked meanwhile.
    pub fn scan(
        &self,
        session: &SessionId,
        selection: Selection,
        mut take: impl FnMut(Record),
    ) -> Result<()> {
        let session = session.as_str();
        let mut scan = |filter: &str, values: &[&dyn ToSql]| -> Result<()> {
            let connection = self.connection();
            let mut query =
                connection.prepare_cached(&format!("SELECT {COLUMNS} FROM entries {filter} ORDER BY seq"))?;
            let mut rows = query.query(values)?;
            while let Some(row) = rows.next()? {
                take(decode(row)?);
            }
            Ok(())
        };
        let mut scan_kinds = |kinds: &[&str], after: Seq, upto: Seq| {
            let start = where_clause_for(kinds);
            scan(
                &format!(
                    "{start} session = ? AND seq > ? AND seq <= ? AND kind IN (SELECT value FROM json_each(?))"
                ),
                params![session, after.0, upto.0, serde_json::to_string(kinds)?],
            )
        };
        match selection {
            Selection::Between(after, upto) => {
                scan("WHERE session = ? AND seq > ? AND seq <= ?", params![session, after.0, upto.0])
            }
            Selection::Agent(agent, after) => scan(
                "INDEXED BY entries_of_agent WHERE session = ? AND agent = ? AND seq > ?",
                params![session, agent.as_str(), after.0],
            ),
            Selection::Call(call) => scan(
                "INDEXED BY entries_of_call WHERE session = ? AND call = ?",
                params![session, call.as_str()],
            ),
            Selection::Kinds(kinds, after) => scan_kinds(kinds, after, Seq::END),
            Selection::KindsBetween(kinds, after, upto) => scan_kinds(kinds, after, upto),
        }
    }

    pub fn read(&self, session: &SessionId, selection: Selection) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.scan(session, selection, |record| records.push(record))?;
        Ok(records)
    }

    pub fn last_seq(&self, session: &SessionId) -> Result<Seq> {
        last_seq(&self.connection(), session)
    }

    /// Returns the newest entry that has one of these [`Entry::kind`]s, from one agent or from any.
    pub fn latest(
        &self,
        session: &SessionId,
        agent: Option<&AgentId>,
        kinds: &[&str],
    ) -> Result<Option<Record>> {
        let connection = self.connection();
        let where_clause = if agent.is_some_and(|agent| !agent.is_orchestrator()) {
            "INDEXED BY entries_of_agent WHERE agent = ?2 AND"
        } else {
            where_clause_for(kinds)
        };
        let mut query = connection.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries
             {where_clause} session = ?1 AND (?2 IS NULL OR agent = ?2) AND kind IN (SELECT value FROM json_each(?3))
             ORDER BY seq DESC LIMIT 1"
        ))?;
        let mut rows = query.query(params![
            session.as_str(),
            agent.map(AgentId::as_str),
            serde_json::to_string(kinds)?
        ])?;
        rows.next()?.map(decode).transpose()
    }
}

/// Returns the start of a `WHERE` clause that uses the best index for these kinds.
fn where_clause_for(kinds: &[&str]) -> &'static str {
    if kinds.iter().any(|kind| STEP_KINDS.contains(kind)) { "WHERE" } else { BETWEEN_STEPS }
}

pub(super) fn guard_holds(connection: &Connection, session: &SessionId, guard: Guard) -> Result<bool> {
    let select = "SELECT 1 FROM entries INDEXED BY entries_of_agent WHERE session = ? AND agent = ?";
    let is_broken = match guard {
        Guard::None => false,
        Guard::NothingAfter(agent, seen) => connection
            .prepare_cached(&format!("{select} AND seq > ?"))?
            .exists(params![session.as_str(), agent.as_str(), seen.0])?,
        Guard::NotEnded(agent) => connection
            .prepare_cached(&format!("{select} AND kind = 'ended'"))?
            .exists(params![session.as_str(), agent.as_str()])?,
    };
    Ok(!is_broken)
}

/// Returns whether this call's request was approved, or `None` if it has not been answered.
pub(super) fn decision_on(
    connection: &Connection,
    session: &SessionId,
    call: &CallId,
) -> Result<Option<bool>> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM entries INDEXED BY entries_of_call WHERE session = ? AND call = ? AND kind = 'decided'"
    ))?;
    let record = query.query([session.as_str(), call.as_str()])?.next()?.map(decode).transpose()?;
    Ok(record.map(|record| matches!(record.entry, Entry::Decided(decision) if decision.approved)))
}

pub(super) fn last_seq(connection: &Connection, session: &SessionId) -> Result<Seq> {
    let mut query =
        connection.prepare_cached("SELECT coalesce(max(seq), 0) FROM entries WHERE session = ?")?;
    Ok(Seq(query.query_row([session.as_str()], |row| row.get(0))?))
}

/// Inserts entries within the caller's transaction, and returns the sequence number of the session's last entry.
pub(super) fn insert(
    connection: &Connection,
    session: &SessionId,
    entries: &[(AgentId, Entry)],
) -> Result<Seq> {
    let mut last = last_seq(connection, session)?;
    let now = Timestamp::now();
    let mut insert = connection.prepare_cached(
        "INSERT INTO entries (session, seq, agent, at, kind, call, checksum, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO NOTHING",
    )?;
    for (agent, entry) in entries {
        let body = serde_json::to_string(entry)?;
        let call = entry.call().map(CallId::as_str);
        let checksum = crc32fast::hash(body.as_bytes());
        let values =
            params![session.as_str(), last.0 + 1, agent.as_str(), now.0, entry.kind(), call, checksum, body];
        last.0 += insert.execute(values)? as i64;
        spending::record(connection, session, agent, entry, now)?;
        if let Entry::Opened(_) = entry {
            connection
                .execute("UPDATE sessions SET turn = ? WHERE id = ?", params![last.0, session.as_str()])?;
        }
        if let Entry::Opened(_)
        | Entry::Resumed(_)
        | Entry::Message { .. }
        | Entry::Decided(_)
        | Entry::WaitEnded { .. }
        | Entry::Ended(_) = entry
        {
            schedule::mark_due(connection, session, now)?;
        }
        if agent.is_orchestrator() {
            update_status(connection, session, entry, now)?;
        }
    }
    Ok(last)
}

/// Updates the session's status and time of last activity for an entry of its orchestrator.
fn update_status(connection: &Connection, session: &SessionId, entry: &Entry, now: Timestamp) -> Result<()> {
    // The status becomes `to`, if there is one, provided that it is now `from`, if there is one.
    let (from, to) = match entry {
        Entry::Opened(_) | Entry::Resumed(_) => (None, Some(Status::Running)),
        Entry::Ended(outcome) => (None, Some(outcome.status())),
        // A message to a finished session is a turn that waits to be run.
        Entry::Message { .. } => (Some(Status::Completed), Some(Status::Paused)),
        Entry::Replied { .. } => (None, None),
        _ => return Ok(()),
    };
    let changed = connection
        .prepare_cached(
            "UPDATE sessions SET updated = ?1, status = iif(status = coalesce(?2, status), coalesce(?3, status), status)
             WHERE id = ?4",
        )?
        .execute(params![now.0, from.map(Status::name), to.map(Status::name), session.as_str()])?;
    if changed == 0 { Err(Error::NoSuchSession(session.clone())) } else { Ok(()) }
}

/// The columns that [`decode`], [`parse`] and [`intact_body`] read by position.
pub(super) const COLUMNS: &str = "seq, at, agent, call, checksum, body, kind";

pub(super) fn decode(row: &Row) -> Result<Record> {
    Ok(Record {
        seq: Seq(row.get(0)?),
        at: Timestamp(row.get(1).unwrap_or(0)),
        agent: text(row, 2).unwrap_or_default().into(),
        entry: parse(row, intact_body(row)),
    })
}

/// Parses the entry in a row. One that fails its checksum or does not parse comes back as [`Entry::Damaged`].
pub(super) fn parse(row: &Row, intact_body: Option<&str>) -> Entry {
    intact_body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_else(|| Entry::Damaged {
        kind: text(row, 6).unwrap_or_default().to_owned(),
        call: text(row, 3).map(CallId::from),
    })
}

/// Returns the row's body if it matches its checksum.
pub(super) fn intact_body<'a>(row: &'a Row) -> Option<&'a str> {
    text(row, 5).filter(|body| row.get(4).ok() == Some(crc32fast::hash(body.as_bytes())))
}

pub(super) fn text<'a>(row: &'a Row, column: usize) -> Option<&'a str> {
    row.get_ref(column).ok()?.as_str().ok()
}
