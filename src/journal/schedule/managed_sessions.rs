//! The queries on managed sessions, which a scheduler runs or wakes while nobody attends them, and on reminders.

use std::path::PathBuf;

use rusqlite::{Connection, params};

use super::ScheduleTx;
use crate::journal::{Result, entries};
use crate::messages::{
    AgentId, Entry, ManagedBy, ManagedSession, Reminder, RunStatus, Seq, SessionId, Timestamp,
};

/// Makes a managed session due now, unless it already is, because something has been stored that a scheduler must
/// see.
pub(in crate::journal) fn mark_due(
    connection: &Connection,
    session: &SessionId,
    now: Timestamp,
) -> Result<()> {
    let statement = "UPDATE wards SET due = ?2 WHERE session = ?1 AND coalesce(due > ?2, 1)";
    ScheduleTx(connection).execute(statement, params![session.as_str(), now.0]).map(drop)
}

/// Removes a deleted session from the schedule. If it was a job's run under way, that run is marked as failed, so
/// that it does not look as if it were still to be started.
pub(in crate::journal) fn forget(connection: &Connection, session: &SessionId) -> Result<()> {
    let tx = ScheduleTx(connection);
    if let Some(mut run) = tx.run_of_session(session)?.filter(|run| run.status == RunStatus::Running) {
        run.status = RunStatus::Failed;
        run.reason = Some("its session was deleted".to_owned());
        tx.update_run(&run)?;
    }
    tx.execute("DELETE FROM outbox WHERE session = ? AND due IS NULL", [session.as_str()])?;
    tx.remove_managed_session(session)
}

impl ScheduleTx<'_> {
    pub fn managed_session(&self, session: &SessionId) -> Result<Option<ManagedSession>> {
        self.query_one("SELECT body FROM wards WHERE session = ?", [session.as_str()])
    }

    /// Returns the managed sessions that have a due time, past or future, each with that time. The earliest comes
    /// first.
    pub fn managed_sessions_by_due_time(&self) -> Result<Vec<(Timestamp, ManagedSession)>> {
        self.query_all("SELECT json_array(due, json(body)) FROM wards WHERE due IS NOT NULL AND json_valid(body) ORDER BY due, rowid", [])
    }

    /// Counts the managed sessions that are due. One stays due for as long as it runs.
    pub fn count_due(&self, now: Timestamp) -> Result<usize> {
        Ok(self.query_one("SELECT json_quote(count(*)) FROM wards WHERE due <= ?", [now.0])?.unwrap_or(0))
    }

    /// Returns the managed sessions that are runs of this job.
    pub fn managed_sessions_of(&self, job: &str) -> Result<Vec<ManagedSession>> {
        self.query_all("SELECT body FROM wards WHERE job = ?", [job])
    }

    /// Stores a managed session. `due` is when a scheduler must next check it; with `None`, it waits until
    /// something is stored for it.
    pub fn put_managed_session(&self, managed: &ManagedSession, due: Option<Timestamp>) -> Result<()> {
        let job = if let ManagedBy::Job(job) = &managed.charge { Some(job) } else { None };
        let values =
            params![managed.session.as_str(), job, due.map(|due| due.0), serde_json::to_string(managed)?];
        self.execute("REPLACE INTO wards VALUES (?, ?, ?, ?)", values).map(drop)
    }

    pub fn remove_managed_session(&self, session: &SessionId) -> Result<()> {
        self.execute("DELETE FROM wards WHERE session = ?", [session.as_str()]).map(drop)
    }

    /// Returns the session's reminders, each with its number.
    pub fn reminders(&self, session: &SessionId) -> Result<Vec<(i64, Reminder)>> {
        let query = "SELECT json_array(id, json(body)) FROM reminders WHERE session = ? AND json_valid(body) ORDER BY id";
        self.query_all(query, [session.as_str()])
    }

    /// Returns the reminders of all sessions, each with its session, its workspace and its number.
    pub fn all_reminders(&self) -> Result<Vec<(SessionId, PathBuf, i64, Reminder)>> {
        let query = "SELECT json_array(session, workspace, reminders.id, json(body))
                     FROM reminders JOIN sessions ON sessions.id = session WHERE json_valid(body)";
        self.query_all(query, [])
    }

    /// Makes a scheduler check the session again now.
    pub fn mark_due(&self, session: &SessionId, now: Timestamp) -> Result<()> {
        mark_due(self.0, session, now)
    }

    /// Replaces the reminder with this number, or adds a new one if there is no number. Returns its number.
    pub fn put_reminder(&self, session: &SessionId, number: Option<i64>, reminder: &Reminder) -> Result<i64> {
        self.execute(
            "REPLACE INTO reminders VALUES (?, ?, ?)",
            params![number, session.as_str(), serde_json::to_string(reminder)?],
        )?;
        Ok(self.0.last_insert_rowid())
    }

    /// Removes a reminder, and returns whether it existed.
    pub fn remove_reminder(&self, session: &SessionId, number: i64) -> Result<bool> {
        Ok(self.execute(
            "DELETE FROM reminders WHERE session = ? AND id = ?",
            params![session.as_str(), number],
        )? > 0)
    }

    /// Stores entries for the orchestrator of a session that is not running.
    pub fn append(&self, session: &SessionId, new: Vec<Entry>) -> Result<()> {
        entries::insert(
            self.0,
            session,
            &Vec::from_iter(new.into_iter().map(|entry| (AgentId::orchestrator(), entry))),
        )
        .map(drop)
    }

    pub fn is_complete(&self, session: &SessionId) -> Result<bool> {
        let mut query =
            self.0.prepare_cached("SELECT 1 FROM sessions WHERE id = ? AND status = 'completed'")?;
        Ok(query.exists([session.as_str()])?)
    }

    pub fn last_seq(&self, session: &SessionId) -> Result<Seq> {
        entries::last_seq(self.0, session)
    }
}
