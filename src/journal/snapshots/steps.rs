//! The queries on undo's record of single changes, from which a rewind works out what to revert.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use rusqlite::params;

use super::files::{bytes, path};
use super::{Change, SnapshotTx};
use crate::journal::Result;
use crate::messages::{CallId, Seq, SessionId};

/// The point in a session to which it is rewound.
pub struct RewindPoint {
    /// Where the turn that holds the point began in the journal.
    pub turn: Seq,
    /// The calls that began after the point.
    pub later_calls: HashSet<CallId>,
    /// Whether any call of that turn began before the point.
    pub has_earlier_calls: bool,
}

/// What a session has changed since a [`RewindPoint`].
pub struct LaterChanges {
    /// One change for each file, which sums up its later ones.
    pub changes: Vec<Change>,
    /// The first of the rows in the point's own turn that count.
    pub first_step: i64,
    /// Whether some changes of the point's own turn are left out, since they are on record only as a sum.
    pub is_incomplete: bool,
    /// The files that somebody else has changed between two of the session's changes. Each goes back only that far.
    pub interleaved: Vec<PathBuf>,
}

impl SnapshotTx<'_> {
    /// Adds a call's change to the session's latest turn.
    pub(super) fn add_step(
        &self,
        session: &SessionId,
        call: &CallId,
        change: &Change,
        doubt: Option<&str>,
    ) -> Result<()> {
        let sql = "INSERT INTO steps SELECT NULL, session, turn, ?2, ?3, ?4, ?5, ?6 FROM sessions WHERE session = ?1";
        let values =
            params![session.as_str(), call.as_str(), bytes(&change.path), change.before, change.after, doubt];
        self.run(sql, values).map(drop)
    }

    pub fn changes_since(&self, session: &SessionId, point: &RewindPoint) -> Result<LaterChanges> {
        let sql = "SELECT id, turn, call, path, before, after, doubt FROM steps WHERE session = ? AND turn >= ? ORDER BY turn, id";
        let rows: Vec<(i64, Seq, Option<CallId>, Change)> =
            self.query_all(sql, params![session.as_str(), point.turn.0], |row| {
                let change = Change {
                    path: path(row, 3)?,
                    before: row.get(4)?,
                    after: row.get(5)?,
                    doubt: row.get(6)?,
                };
                let call = row.get_ref(2)?.as_str_or_null()?.map(CallId::from);
                Ok((row.get(0)?, Seq(row.get(1)?), call, change))
            })?;
        let mut first_step = if point.has_earlier_calls { i64::MAX } else { 0 };
        let mut is_incomplete = false;
        let mut interleaved = Vec::new();
        let mut by_file = BTreeMap::<PathBuf, Change>::new();
        for (id, turn, call, change) in rows {
            // Every row after the first later one counts too, since hooks and jobs make changes under other ids.
            if turn == point.turn && call.as_ref().is_some_and(|call| point.later_calls.contains(call)) {
                first_step = first_step.min(id);
            }
            if turn == point.turn && id < first_step {
                is_incomplete |= call.is_none();
                continue;
            }
            // If somebody else has changed the file in between, only what came after them can be reverted.
            let follows = |earlier: &Change| {
                earlier.after == change.before && (earlier.doubt.is_none() || change.doubt.is_some())
            };
            let earlier = by_file.remove(&change.path);
            if earlier.as_ref().is_some_and(|earlier| !follows(earlier))
                && !interleaved.contains(&change.path)
            {
                interleaved.push(change.path.clone());
            }
            let before = earlier.filter(follows).map_or(change.before.clone(), |earlier| earlier.before);
            by_file.insert(change.path.clone(), Change { before, ..change });
        }
        Ok(LaterChanges { changes: by_file.into_values().collect(), first_step, is_incomplete, interleaved })
    }

    /// Takes the later changes of a file off the record, now that it has this version again.
    pub fn remove_since(
        &self,
        session: &SessionId,
        turn: Seq,
        first_step: i64,
        file: &Path,
        version: Option<String>,
    ) -> Result<()> {
        let of_file = "session = ?1 AND path = ?3";
        let id = session.as_str();
        let later = format!("DELETE FROM steps WHERE {of_file} AND turn >= ?2 AND (turn > ?2 OR id >= ?4)");
        self.run(&later, params![id, turn.0, bytes(file), first_step])?;
        self.run(
            &format!("DELETE FROM changes WHERE {of_file} AND turn > ?2"),
            params![id, turn.0, bytes(file)],
        )?;
        let own_turn = format!("{of_file} AND turn = ?2");
        let has_no_steps = format!(
            "DELETE FROM changes WHERE {own_turn} AND NOT EXISTS (SELECT 1 FROM steps WHERE {own_turn})"
        );
        self.run(&has_no_steps, params![id, turn.0, bytes(file)])?;
        let earlier = format!(
            "UPDATE changes SET after = ?4 WHERE {own_turn} AND after IS NOT (SELECT after FROM steps WHERE {own_turn} ORDER BY id DESC LIMIT 1)"
        );
        self.run(&earlier, params![id, turn.0, bytes(file), version]).map(drop)
    }

    /// Gives a copy of a session the same record.
    pub fn copy_record(&self, original: &SessionId, copy: &SessionId) -> Result<()> {
        for sql in [
            "INSERT OR REPLACE INTO sessions (session, turn, at) SELECT ?2, turn, at FROM sessions WHERE session = ?1",
            "INSERT INTO turns SELECT ?2, turn, gap, state FROM turns WHERE session = ?1",
            "INSERT INTO changes SELECT ?2, turn, path, before, after, doubt FROM changes WHERE session = ?1",
            "INSERT INTO steps SELECT NULL, ?2, turn, call, path, before, after, doubt FROM steps WHERE session = ?1 ORDER BY id",
        ] {
            self.run(sql, [original.as_str(), copy.as_str()])?;
        }
        Ok(())
    }

    /// Replaces the single changes of the oldest turn that has any by their sum, which frees the versions in between.
    /// Returns whether there was such a turn.
    pub(super) fn sum_up_oldest_steps(&self) -> Result<bool> {
        let sql = "SELECT session, turn FROM steps WHERE call IS NOT NULL ORDER BY id LIMIT 1";
        let oldest = self.query_one(sql, [], |row| Ok((row.get::<_, String>(0)?, row.get::<_, i64>(1)?)))?;
        let Some((session, turn)) = oldest else { return Ok(false) };
        self.run("DELETE FROM steps WHERE session = ? AND turn = ?", params![session, turn])?;
        let sums =
            "INSERT INTO steps SELECT NULL, session, turn, NULL, path, before, after, doubt FROM changes
                    WHERE session = ? AND turn = ?";
        self.run(sums, params![session, turn]).map(|_| true)
    }
}
