//! Deletes sessions, and the other records that have grown old.

use std::fs;
use std::time::Duration;

use rusqlite::TransactionBehavior;

use super::sessions::{SELECT, decode};
use super::{Journal, Ownership, Result, SessionInfo, schedule, schema, space, spending};
use crate::messages::{SessionId, Timestamp};

/// With less free space than this, a long session may not be deletable in one commit.
const ROOM_FOR_ONE_COMMIT: u64 = 64 << 20;

/// How many records of job runs and of deliveries were removed.
pub struct PruneCounts {
    pub runs: usize,
    pub deliveries: usize,
}

impl Journal {
    /// Returns the sessions that have been idle since `time`, and that no reminder, delivery or scheduler waits
    /// for.
    ///
    /// Only finished sessions are returned, unless `with_unfinished` is set. The paused run of a job counts as
    /// finished once a later run has taken its place.
    pub fn sessions_idle_since(&self, time: Timestamp, with_unfinished: bool) -> Result<Vec<SessionInfo>> {
        let connection = self.connection();
        let mut query = connection.prepare(&format!(
            "{SELECT} WHERE updated < ?1
             AND (?2 OR is_orphan OR status IN ('completed', 'failed') OR (id NOT IN (SELECT session FROM wards)
                  AND EXISTS (SELECT 1 FROM firings WHERE session = sessions.id)))
             AND coalesce((SELECT at FROM entries WHERE session = sessions.id ORDER BY seq DESC LIMIT 1), 0) < ?1
             AND id NOT IN (SELECT session FROM reminders)
             AND id NOT IN (SELECT session FROM wards WHERE due IS NOT NULL)
             AND id NOT IN (SELECT session FROM outbox WHERE due IS NOT NULL) ORDER BY updated"
        ))?;
        let sessions = query.query_map((time.0, with_unfinished), decode)?;
        sessions.map(|session| Ok(self.with_live_status(session?))).collect()
    }

    /// Removes sessions and the outputs that only they used. Call [`Self::scrub`] afterwards.
    pub fn delete(&self, sessions: &[Ownership]) -> Result<()> {
        for session in sessions {
            self.discard_leftovers(session.id());
            let _ = fs::remove_dir_all(self.home.undo_copies(session.id()));
        }
        if space::free_bytes(self.home.path()) < ROOM_FOR_ONE_COMMIT {
            for session in sessions {
                self.delete_entries_in_batches(session.id())?;
            }
        }
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut unshared: Vec<String> = Vec::new();
        for session in sessions {
            let id = [session.id().as_str()];
            let mut own_blobs = transaction.prepare_cached(
                "SELECT digest FROM blobs AS own WHERE session = ?1
                 AND NOT EXISTS (SELECT 1 FROM blobs WHERE digest = own.digest AND session != ?1)",
            )?;
            unshared
                .extend(own_blobs.query_map(id, |row| row.get(0))?.collect::<rusqlite::Result<Vec<_>>>()?);
            transaction.execute(
                "DELETE FROM search WHERE rowid IN (SELECT id FROM entries WHERE session = ?)",
                id,
            )?;
            spending::anonymize(&transaction, session.id())?;
            transaction.execute("DELETE FROM sessions WHERE id = ?", id)?;
            schedule::forget(&transaction, session.id())?;
        }
        // The files are removed inside the transaction, so that no other session can start to use one meanwhile.
        for digest in unshared {
            let _ = fs::remove_file(self.home.blobs().join(digest));
        }
        Ok(transaction.commit()?)
    }

    /// Deletes a session's entries a few at a time, for a disk that is nearly full. A deletion is first written to
    /// the write-ahead log, where it takes as much space as what it deletes. Small deletions reuse that space.
    fn delete_entries_in_batches(&self, session: &SessionId) -> Result<()> {
        // If this is cut off, the session lacks its last steps, and a resume would repeat them. So its workspace is
        // cleared first, which makes a resume impossible.
        let mark_partly_deleted =
            "UPDATE sessions SET workspace = '', title = '(partly deleted)', status = 'failed' WHERE id = ?";
        self.commit(true, |connection| Ok(connection.execute(mark_partly_deleted, [session.as_str()])?))?;
        let last_entries = "SELECT id FROM entries WHERE session = ? ORDER BY seq DESC LIMIT 4";
        loop {
            let deleted = self.commit(false, |connection| {
                connection.execute(
                    &format!("DELETE FROM search WHERE rowid IN ({last_entries})"),
                    [session.as_str()],
                )?;
                Ok(connection.execute(
                    &format!("DELETE FROM entries WHERE id IN ({last_entries})"),
                    [session.as_str()],
                )?)
            })?;
            if deleted == 0 {
                return Ok(());
            }
            self.connection().execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
        }
    }

    /// Overwrites the deleted text that the search index and the write-ahead log still hold.
    pub fn erase_deleted_text(&self) -> Result<()> {
        let connection = self.connection();
        connection.execute("INSERT INTO search (search) VALUES ('optimize')", [])?;
        // A checkpoint blocks running sessions while it waits for a reader, so it is not allowed to wait.
        connection.busy_timeout(Duration::ZERO)?;
        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        Ok(connection.busy_timeout(schema::TIMEOUT)?)
    }

    /// Removes the history of jobs and deliveries from before `time`. Each job keeps its last run. A dry run only
    /// counts.
    pub fn prune_history(&self, time: Timestamp, is_dry_run: bool) -> Result<PruneCounts> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let sessions: Vec<Option<String>> = transaction
            .prepare(
                "DELETE FROM firings AS old WHERE job IN (SELECT id FROM cron_jobs) AND planned < ?
                 AND planned < (SELECT planned FROM firings WHERE job = old.job AND session IS NOT NULL
                                ORDER BY planned DESC LIMIT 1)
                 AND NOT EXISTS (SELECT 1 FROM wards WHERE session = old.session) RETURNING session",
            )?
            .query_map([time.0], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        for session in sessions.iter().flatten() {
            transaction
                .prepare_cached("UPDATE sessions SET is_orphan = 1 WHERE id = ?")?
                .execute([session])?;
        }
        let deliveries = transaction.execute(
            "DELETE FROM outbox WHERE due IS NULL AND iif(json_valid(body), body ->> '$.letter.at', 0) < ?",
            [time.0],
        )?;
        transaction
            .execute("DELETE FROM spending WHERE day < ? AND session GLOB 'deleted/*'", [time.day()])?;
        if !is_dry_run {
            transaction.commit()?;
        }
        Ok(PruneCounts { runs: sessions.len(), deliveries })
    }

    /// Gives the free pages back to the file system. Nobody else can write meanwhile.
    pub fn vacuum(&self) -> Result<()> {
        self.connection().execute_batch("VACUUM")?;
        self.erase_deleted_text()
    }
}
