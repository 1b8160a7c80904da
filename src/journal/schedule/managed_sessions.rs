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
    let statement = "UPDATE wards SET due = min(coalesce(due, ?2), ?2), is_sleeping = 0
                     WHERE session = ?1 AND (is_sleeping OR coalesce(due > ?2, 1))";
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
    /// first. Those that sleep in a wait are left out.
    pub fn managed_sessions_by_due_time(&self) -> Result<Vec<(Timestamp, ManagedSession)>> {
        self.query_all("SELECT json_array(due, json(body)) FROM wards WHERE is_sleeping = 0 AND due IS NOT NULL AND json_valid(body) ORDER BY due, rowid", [])
    }

    /// Returns the sessions that sleep in a wait, each with the time of its next check, the earliest first.
    pub fn sleeping_sessions(
        &self,
        only_jobs: bool,
        limit: usize,
    ) -> Result<Vec<(Timestamp, ManagedSession)>> {
        let query = "SELECT json_array(due, json(body)) FROM wards
                     WHERE is_sleeping = 1 AND due IS NOT NULL AND (job IS NOT NULL OR NOT ?) AND json_valid(body) ORDER BY due LIMIT ?";
        self.query_all(query, params![only_jobs, i64::try_from(limit).unwrap_or(i64::MAX)])
    }

    /// Has a managed session sleep until its next check, unless something has been stored for it since the entry `seen`.
    pub fn sleep_until(&self, session: &SessionId, next_check: Timestamp, seen: Seq) -> Result<()> {
        let statement = "UPDATE wards SET due = ?2, is_sleeping = 1 WHERE session = ?1 AND NOT EXISTS (
                             SELECT 1 FROM entries WHERE session = ?1 AND seq > ?3
                             AND kind IN ('opened', 'resumed', 'message', 'decided', 'wait_ended', 'ended'))";
        self.execute(statement, params![session.as_str(), next_check.0, seen.0]).map(drop)
    }

    pub fn is_sleeping(&self, session: &SessionId) -> Result<bool> {
        Ok(self
            .0
            .prepare_cached("SELECT 1 FROM wards WHERE session = ? AND is_sleeping = 1")?
            .exists([session.as_str()])?)
    }

    pub fn is_due(&self, session: &SessionId, now: Timestamp) -> Result<bool> {
        Ok(self
            .0
            .prepare_cached("SELECT 1 FROM wards WHERE session = ? AND due <= ?")?
            .exists(params![session.as_str(), now.0])?)
    }

    pub fn has_check_after(&self, limit: Timestamp) -> Result<bool> {
        Ok(self
            .0
            .prepare_cached("SELECT 1 FROM wards WHERE is_sleeping = 1 AND due > ?")?
            .exists([limit.0])?)
    }

    /// Makes the checks that are due later than `limit` due now.
    pub fn bring_checks_forward(&self, limit: Timestamp, now: Timestamp) -> Result<()> {
        self.execute("UPDATE wards SET due = ? WHERE is_sleeping = 1 AND due > ?", [now.0, limit.0]).map(drop)
    }

    /// Returns the earliest time at which a managed session, a job or a delivery is due.
    pub fn earliest_due_time(&self) -> Result<Option<Timestamp>> {
        let query = "SELECT json_quote(min(due)) FROM (
                         SELECT due FROM wards UNION ALL SELECT next FROM cron_jobs UNION ALL SELECT due FROM outbox)";
        Ok(self.query_one(query, [])?.flatten())
    }

    /// Counts the managed sessions that are due. One stays due for as long as it runs.
    pub fn count_due(&self, now: Timestamp) -> Result<usize> {
        Ok(self
            .query_one("SELECT json_quote(count(*)) FROM wards WHERE is_sleeping = 0 AND due <= ?", [now.0])?
            .unwrap_or(0))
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
        self.execute("REPLACE INTO wards (session, job, due, body) VALUES (?, ?, ?, ?)", values).map(drop)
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
