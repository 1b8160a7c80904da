//! Appends entries and reads them back.

use rusqlite::{Connection, Row, ToSql, params};

use super::{Error, Journal, Result, schedule, spending};
use crate::messages::{AgentId, CallId, Entry, MessageKind, Record, Seq, SessionId, Status, Timestamp};

/// The kinds that make up nearly all of a long session.
const OF_A_STEP: [&str; 4] = ["replied", "call_started", "intent", "call_finished"];
/// The condition must be written as the index has it.
pub(super) const BETWEEN_STEPS: &str = "INDEXED BY entries_between_steps WHERE kind NOT IN ('replied', 'call_started', 'intent', 'call_finished') AND";

/// What must hold, at the moment of the write, for entries to be appended.
#[derive(Clone, Copy)]
pub enum Guard<'a> {
    None,
    /// The writer has seen all of this agent's entries.
    NothingAfter(&'a AgentId, Seq),
    /// This sub-agent is still at work.
    NotEnded(&'a AgentId),
}

/// Which of a session's entries to read.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    /// After the first, up to and including the second.
    Between(Seq, Seq),
    Agent(&'a AgentId, Seq),
    Call(&'a CallId),
    /// Entries after this one that have one of these [`Entry::kind`]s.
    Kinds(&'a [&'a str], Seq),
}

impl Journal {
    /// Appends all of the entries or, if the guard fails, none. Returns the place of the last one.
    ///
    /// An entry that its call already has is skipped, so a step that is repeated after a crash adds nothing.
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
                    | Entry::Decided(_)
                    | Entry::Message { kind: MessageKind::Interjection, .. }
            )
        });
        self.commit(must_sync, |connection| {
            holds(connection, session, guard)?.then(|| insert(connection, session, entries)).transpose()
        })
    }

    /// Hands each selected entry to `take`, in order, without holding them all. `take` may not use the journal.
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
            Selection::Kinds(kinds, after) => scan(
                &format!(
                    "{} session = ? AND seq > ? AND kind IN (SELECT value FROM json_each(?))",
                    way_to(kinds)
                ),
                params![session, after.0, serde_json::to_string(kinds)?],
            ),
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

    /// The newest entry with one of these [`Entry::kind`]s, of one agent or of any.
    pub fn latest(
        &self,
        session: &SessionId,
        agent: Option<&AgentId>,
        kinds: &[&str],
    ) -> Result<Option<Record>> {
        let connection = self.connection();
        let mut query = connection.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries
             {} session = ?1 AND (?2 IS NULL OR agent = ?2) AND kind IN (SELECT value FROM json_each(?3))
             ORDER BY seq DESC LIMIT 1",
            if agent.is_some_and(|agent| !agent.is_orchestrator()) {
                "INDEXED BY entries_of_agent WHERE agent = ?2 AND"
            } else {
                way_to(kinds)
            }
        ))?;
        let mut rows = query.query(params![
            session.as_str(),
            agent.map(AgentId::as_str),
            serde_json::to_string(kinds)?
        ])?;
        rows.next()?.map(decode).transpose()
    }
}

fn way_to(kinds: &[&str]) -> &'static str {
    if kinds.iter().any(|kind| OF_A_STEP.contains(kind)) { "WHERE" } else { BETWEEN_STEPS }
}

fn holds(connection: &Connection, session: &SessionId, guard: Guard) -> Result<bool> {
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

/// Whether the request of this call has been approved, if it has been answered.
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

pub(super) fn insert(
    connection: &Connection,
    session: &SessionId,
    entries: &[(AgentId, Entry)],
) -> Result<Seq> {
    let (mut last, now) = (last_seq(connection, session)?, Timestamp::now());
    let mut insert = connection.prepare_cached(
        "INSERT INTO entries (session, seq, agent, at, kind, call, checksum, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO NOTHING",
    )?;
    for (agent, entry) in entries {
        let body = serde_json::to_string(entry)?;
        let (call, checksum) = (entry.call().map(CallId::as_str), crc32fast::hash(body.as_bytes()));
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
        | Entry::Ended(_) = entry
        {
            schedule::stir(connection, session, now)?;
        }
        if agent.is_orchestrator() {
            follow_status(connection, session, entry, now)?;
        }
    }
    Ok(last)
}

fn follow_status(connection: &Connection, session: &SessionId, entry: &Entry, now: Timestamp) -> Result<()> {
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

pub(super) const COLUMNS: &str = "seq, at, agent, call, checksum, body, kind";

pub(super) fn decode(row: &Row) -> Result<Record> {
    Ok(Record {
        seq: Seq(row.get(0)?),
        at: Timestamp(row.get(1).unwrap_or(0)),
        agent: text(row, 2).unwrap_or_default().into(),
        entry: parse(row, intact_body(row)),
    })
}

/// An entry that fails its checksum or does not parse comes back as [`Entry::Damaged`].
pub(super) fn parse(row: &Row, intact_body: Option<&str>) -> Entry {
    intact_body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_else(|| Entry::Damaged {
        kind: text(row, 6).unwrap_or_default().to_owned(),
        call: text(row, 3).map(CallId::from),
    })
}

pub(super) fn intact_body<'a>(row: &'a Row) -> Option<&'a str> {
    text(row, 5).filter(|body| row.get(4).ok() == Some(crc32fast::hash(body.as_bytes())))
}

pub(super) fn text<'a>(row: &'a Row, column: usize) -> Option<&'a str> {
    row.get_ref(column).ok()?.as_str().ok()
}
