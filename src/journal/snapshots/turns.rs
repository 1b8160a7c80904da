//! The queries on undo's record of turns, and of what each has changed.

use std::path::Path;

use rusqlite::{Row, params};

use super::files::{bytes, path};
use super::{Change, KEPT_FOR, SnapshotTx};
use crate::journal::Result;
use crate::messages::{CallId, Seq, SessionId, Timestamp};

/// How many of a workspace's most recent sessions keep their changes on record.
const KEPT_SESSIONS: u32 = 20;

/// How far the undo of a turn has come.
#[derive(Clone, Copy, PartialEq)]
pub enum TurnState {
    /// The turn has not been undone.
    Applied = 0,
    /// An undo has begun, and was cut off or could not write some file.
    BeingUndone = 1,
    Undone = 2,
}

/// Undo's record of one turn.
pub struct StoredTurn {
    /// Where the turn began in the journal.
    pub start: Seq,
    /// Why the record of the turn's changes is incomplete, if it is.
    pub gap: Option<String>,
    pub state: TurnState,
}

impl SnapshotTx<'_> {
    /// Makes this the turn that the session's changes belong to, and drops the sessions that are long over.
    pub fn begin_turn(&self, session: &SessionId, turn: Seq) -> Result<()> {
        self.keep_turn(session, turn)?;
        self.run(
            "DELETE FROM sessions WHERE at < ?1 OR (session NOT IN (SELECT session FROM watches) AND session IN
             (SELECT session FROM sessions WHERE session IN (SELECT session FROM changes) ORDER BY at DESC LIMIT -1 OFFSET ?2))",
            params![Timestamp::now().0 - KEPT_FOR.as_millis() as i64, KEPT_SESSIONS],
        )?;
        self.prune()
    }

    /// Marks this turn as active, so that it is not dropped. If it has been undone, it counts as applied again,
    /// since it is about to make new changes.
    pub fn keep_turn(&self, session: &SessionId, turn: Seq) -> Result<()> {
        let id = session.as_str();
        self.run(
            "INSERT INTO sessions VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET turn = ?2, at = ?3",
            params![id, turn.0, Timestamp::now().0],
        )?;
        self.run(
            "INSERT INTO turns VALUES (?, ?, NULL, 0) ON CONFLICT DO UPDATE SET state = 0",
            params![id, turn.0],
        )
        .map(drop)
    }

    /// Drops the versions inside turns, and then the oldest turns, while the copies that only undo still has are larger
    /// than `max_bytes`. Each session keeps its latest turn that changed something.
    pub fn trim_history(&self, max_bytes: u64) -> Result<()> {
        let size = "SELECT total(size) FROM contents WHERE digest NOT IN
                    (SELECT substr(version, 1, 64) FROM files WHERE substr(version, 1, 4) != 'git:')";
        let drop_oldest = "DELETE FROM turns WHERE (session, turn) = (
                           SELECT session, old.turn FROM turns AS old JOIN sessions USING (session)
                           WHERE old.turn < (SELECT max(turn) FROM changes WHERE session = old.session)
                           ORDER BY at, old.turn LIMIT 1)";
        while self.usage()?.1 > max_bytes
            && self
                .query_one(size, [], |row| row.get::<_, f64>(0))?
                .is_some_and(|size| size > max_bytes as f64)
            && (self.sum_up_oldest_steps()? || self.run(drop_oldest, [])? > 0)
        {
            self.prune()?;
        }
        Ok(())
    }

    /// Returns the session's turns, the latest first.
    pub fn turns(&self, session: &SessionId) -> Result<Vec<StoredTurn>> {
        let sql = "SELECT turn, gap, state FROM turns WHERE session = ? ORDER BY turn DESC";
        self.query_all(sql, [session.as_str()], |row| {
            let state = match row.get(2)? {
                0 => TurnState::Applied,
                1 => TurnState::BeingUndone,
                _ => TurnState::Undone,
            };
            Ok(StoredTurn { start: Seq(row.get(0)?), gap: row.get(1)?, state })
        })
    }

    pub fn set_state(&self, session: &SessionId, turn: Seq, state: TurnState) -> Result<()> {
        let values = params![state as u8, session.as_str(), turn.0];
        self.run("UPDATE turns SET state = ? WHERE session = ? AND turn = ?", values).map(drop)
    }

    /// Records why this turn may have changed more than is on record.
    pub fn note_gap(&self, session: &SessionId, turn: Seq, gap: &str) -> Result<()> {
        let values = params![gap, session.as_str(), turn.0];
        self.run("UPDATE turns SET gap = ? WHERE session = ? AND turn = ?", values).map(drop)
    }

    /// Adds a change to the session's latest turn. It is merged with that turn's earlier change of the file, unless
    /// somebody else may have changed the file in between.
    pub fn add_change(
        &self,
        session: &SessionId,
        call: &CallId,
        change: &Change,
        doubt: Option<&str>,
    ) -> Result<()> {
        self.add_step(session, call, change, doubt)?;
        let sql = "INSERT INTO changes SELECT session, turn, ?2, ?3, ?4, ?5 FROM sessions WHERE session = ?1
                   ON CONFLICT DO UPDATE
                   SET before = iif(after IS ?3 AND (doubt IS NULL OR ?5 IS NOT NULL), before, ?3), after = ?4, doubt = ?5";
        self.run(sql, params![session.as_str(), bytes(&change.path), change.before, change.after, doubt])
            .map(drop)
    }

    /// Returns the turn's changes, parents before their children. They include those that the turn has itself taken
    /// back.
    pub fn changes(&self, session: &SessionId, turn: Seq) -> Result<Vec<Change>> {
        let sql =
            "SELECT path, before, after, doubt FROM changes WHERE session = ? AND turn = ? ORDER BY path";
        self.query_all(sql, params![session.as_str(), turn.0], change)
    }

    /// Returns what the session's latest turn has done to this file so far.
    pub fn change(&self, session: &SessionId, file: &Path) -> Result<Option<Change>> {
        let sql = "SELECT path, before, after, doubt FROM sessions JOIN changes USING (session, turn)
                   WHERE session = ? AND path = ?";
        self.query_one(sql, params![session.as_str(), bytes(file)], change)
    }

    /// Replaces a version in the recorded changes of a file. This is for a file that has not changed, but whose
    /// contents are now kept in another way.
    pub fn rename_version(&self, path: &Path, old: &str, new: &str) -> Result<()> {
        let sql = "UPDATE changes SET after = ?
                   WHERE (session, turn) IN (SELECT session, turn FROM turns) AND path = ? AND after = ?";
        self.run(sql, params![new, bytes(path), old])?;
        self.run(&sql.replace("changes", "steps"), params![new, bytes(path), old]).map(drop)
    }

    pub fn remove_change(&self, session: &SessionId, turn: Seq, path: &Path) -> Result<()> {
        let values = params![session.as_str(), turn.0, bytes(path)];
        self.run("DELETE FROM steps WHERE session = ? AND turn = ? AND path = ?", values)?;
        self.run("DELETE FROM changes WHERE session = ? AND turn = ? AND path = ?", values).map(drop)
    }
}

fn change(row: &Row) -> rusqlite::Result<Change> {
    Ok(Change { path: path(row, 0)?, before: row.get(1)?, after: row.get(2)?, doubt: row.get(3)? })
}
