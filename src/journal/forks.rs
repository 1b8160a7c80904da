//! Copies sessions, and takes their last entries back.

use rusqlite::{Connection, params};

use super::{Error, Journal, Result, entries};
use crate::messages::{AgentId, Entry, Seq, SessionId, Timestamp};

/// How a session's conversation is taken back.
pub struct Rewind<'a> {
    pub session: &'a SessionId,
    /// A new session, which begins as a copy of `session`.
    pub copy: &'a SessionId,
    /// Whether the copy is the one that is taken back. Otherwise it keeps the whole history.
    pub is_fork: bool,
    /// The first entry that is taken back.
    pub from: Seq,
    /// The orchestrator's entries that follow what is left.
    pub entries: Vec<Entry>,
}

impl Journal {
    /// Makes `copy` a session with the same history as `original`.
    pub fn fork(&self, original: &SessionId, copy: &SessionId) -> Result<()> {
        self.session(original)?;
        self.commit(true, |connection| self.copy_session(connection, original, copy))
    }

    /// Copies a session and takes one of the two back, in one commit.
    pub fn rewind(&self, Rewind { session, copy, is_fork, from, entries }: Rewind) -> Result<()> {
        self.commit(true, |connection| {
            self.copy_session(connection, session, copy)?;
            let target = if is_fork { copy } else { session };
            // The new entries are stored first, so that no entry's number is ever used for another.
            let entries: Vec<_> = entries.iter().map(|entry| (AgentId::orchestrator(), entry.clone())).collect();
            let last = entries::insert(connection, target, &entries)?.0 - entries.len() as i64;
            // The end of a job that began earlier stays, since the job would otherwise count as running.
            let taken_back = "SELECT id FROM entries WHERE session = ?1 AND seq BETWEEN ?2 AND ?3 AND kind NOT IN ('moved', 'asks_before_edits')
                AND NOT (kind = 'job_ended' AND call IN (SELECT call FROM entries WHERE session = ?1 AND kind = 'launched' AND seq < ?2))";
            let range = params![target.as_str(), from.0, last];
            connection.execute(&format!("DELETE FROM search WHERE rowid IN ({taken_back})"), range)?;
            connection.execute(&format!("DELETE FROM entries WHERE id IN ({taken_back})"), range)?;
            connection.execute(
                "UPDATE sessions SET updated = ?2, turn = (SELECT max(seq) FROM entries WHERE session = ?1 AND kind = 'opened') WHERE id = ?1",
                params![target.as_str(), Timestamp::now().0 + 1],
            )?;
            // The tasks stay on the board, and no longer hold up the session's answer.
            connection.execute("UPDATE held_tasks SET binding = 0 WHERE session = ?", [target.as_str()])?;
            Ok(())
        })
    }

    fn copy_session(&self, connection: &Connection, original: &SessionId, copy: &SessionId) -> Result<()> {
        let names = [original.as_str(), copy.as_str()];
        let created = connection.execute(
            "INSERT INTO sessions (id, workspace, title, status, created, updated, turn)
             SELECT ?2, workspace, title, status, ?3, ?3, turn FROM sessions WHERE id = ?1 ON CONFLICT DO NOTHING",
            params![original.as_str(), copy.as_str(), Timestamp::now().0],
        )?;
        if created == 0 {
            return Err(Error::Exists(copy.clone()));
        }
        connection.execute(
            "INSERT INTO entries (session, seq, agent, at, kind, call, checksum, body)
             SELECT ?2, seq, agent, at, kind, call, checksum, body FROM entries WHERE session = ?1 ORDER BY seq",
            names,
        )?;
        connection.execute("INSERT INTO blobs SELECT ?2, digest FROM blobs WHERE session = ?1", names)?;
        connection.execute(
            "INSERT INTO held_tasks SELECT ?2, task, binding FROM held_tasks WHERE session = ?1",
            names,
        )?;
        self.copy_spools(original, copy)
    }
}
