//! The sessions that are looked after, and their reminders.

use std::path::PathBuf;

use rusqlite::{Connection, params};

use super::ScheduleTx;
use crate::journal::{Result, entries};
use crate::messages::{
    AgentId, Entry, ManagedBy, ManagedSession, Reminder, RunStatus, Seq, SessionId, Timestamp,
};

/// Something has been stored that whoever looks after the session must see.
pub(in crate::journal) fn stir(connection: &Connection, session: &SessionId, now: Timestamp) -> Result<()> {
    let statement = "UPDATE wards SET due = ?2 WHERE session = ?1 AND coalesce(due > ?2, 1)";
    ScheduleTx(connection).execute(statement, params![session.as_str(), now.0]).map(drop)
}

/// For a session that is deleted. A job's run must not look as if it were still to be started.
pub(in crate::journal) fn forget(connection: &Connection, session: &SessionId) -> Result<()> {
    let timetable = ScheduleTx(connection);
    if let Some(mut firing) =
        timetable.firing_of(session)?.filter(|firing| firing.status == RunStatus::Running)
    {
        (firing.status, firing.reason) = (RunStatus::Failed, Some("its session was deleted".to_owned()));
        timetable.update_firing(&firing)?;
    }
    timetable.execute("DELETE FROM outbox WHERE session = ? AND due IS NULL", [session.as_str()])?;
    timetable.remove_ward(session)
}

impl ScheduleTx<'_> {
    pub fn ward(&self, session: &SessionId) -> Result<Option<ManagedSession>> {
        self.body("SELECT body FROM wards WHERE session = ?", [session.as_str()])
    }

    /// When each is due, the first due first.
    pub fn wards_due(&self) -> Result<Vec<(Timestamp, ManagedSession)>> {
        self.bodies("SELECT json_array(due, json(body)) FROM wards WHERE due IS NOT NULL AND json_valid(body) ORDER BY due, rowid", [])
    }

    pub fn wards_of(&self, job: &str) -> Result<Vec<ManagedSession>> {
        self.bodies("SELECT body FROM wards WHERE job = ?", [job])
    }

    pub fn put_ward(&self, ward: &ManagedSession, due: Option<Timestamp>) -> Result<()> {
        let job = if let ManagedBy::Job(job) = &ward.charge { Some(job) } else { None };
        let values = params![ward.session.as_str(), job, due.map(|due| due.0), serde_json::to_string(ward)?];
        self.execute("REPLACE INTO wards VALUES (?, ?, ?, ?)", values).map(drop)
    }

    pub fn remove_ward(&self, session: &SessionId) -> Result<()> {
        self.execute("DELETE FROM wards WHERE session = ?", [session.as_str()]).map(drop)
    }

    /// Each with its number.
    pub fn reminders(&self, session: &SessionId) -> Result<Vec<(i64, Reminder)>> {
        let query = "SELECT json_array(id, json(body)) FROM reminders WHERE session = ? AND json_valid(body) ORDER BY id";
        self.bodies(query, [session.as_str()])
    }

    /// Those of all sessions, each with its session, its workspace and its number.
    pub fn all_reminders(&self) -> Result<Vec<(SessionId, PathBuf, i64, Reminder)>> {
        let query = "SELECT json_array(session, workspace, reminders.id, json(body))
                     FROM reminders JOIN sessions ON sessions.id = session WHERE json_valid(body)";
        self.bodies(query, [])
    }

    /// Has whoever looks after the session look at it again.
    pub fn stir(&self, session: &SessionId, now: Timestamp) -> Result<()> {
        stir(self.0, session, now)
    }

    /// Returns its number.
    pub fn put_reminder(&self, session: &SessionId, number: Option<i64>, reminder: &Reminder) -> Result<i64> {
        self.execute(
            "REPLACE INTO reminders VALUES (?, ?, ?)",
            params![number, session.as_str(), serde_json::to_string(reminder)?],
        )?;
        Ok(self.0.last_insert_rowid())
    }

    /// Returns whether there was one.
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
