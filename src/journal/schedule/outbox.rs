//! What is to be delivered, and what became of it.

use rusqlite::params;

use super::ScheduleTx;
use crate::journal::Result;
use crate::messages::{OutboxItem, SessionId, Timestamp};

impl ScheduleTx<'_> {
    /// One with the same key stays as it is.
    pub fn post(&self, parcel: &OutboxItem, due: Timestamp) -> Result<()> {
        let (job, session) = (parcel.letter.job.as_ref().map(|(id, _)| id), parcel.letter.session.as_str());
        let values =
            params![parcel.key, job, session, parcel.state.name(), due.0, serde_json::to_string(parcel)?];
        self.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values).map(drop)
    }

    pub fn update_parcel(&self, parcel: &OutboxItem, due: Option<Timestamp>) -> Result<()> {
        let values =
            params![parcel.state.name(), due.map(|due| due.0), serde_json::to_string(parcel)?, parcel.key];
        self.execute("UPDATE outbox SET state = ?, due = ?, body = ? WHERE key = ?", values).map(drop)
    }

    /// With the time of its next attempt. `None` unless it is pending.
    pub fn pending_parcel(&self, key: &str) -> Result<Option<(Timestamp, OutboxItem)>> {
        self.body("SELECT json_array(due, json(body)) FROM outbox WHERE key = ? AND due IS NOT NULL AND json_valid(body)", [key])
    }

    /// When each pending one is due, and its key; the first due first.
    pub fn parcels_due(&self) -> Result<Vec<(Timestamp, String)>> {
        self.bodies("SELECT json_array(due, key) FROM outbox WHERE due IS NOT NULL AND json_valid(body) ORDER BY due, rowid", [])
    }

    pub fn parcels_of(&self, session: &SessionId) -> Result<Vec<OutboxItem>> {
        self.bodies("SELECT body FROM outbox WHERE session = ? ORDER BY rowid", [session.as_str()])
    }

    /// The pending ones, and those that failed with no success for their job and target since. The oldest first.
    pub fn undelivered(&self) -> Result<Vec<OutboxItem>> {
        let query = "SELECT body FROM outbox AS own WHERE due IS NOT NULL OR (state = 'failed'
                     AND json_valid(body) AND NOT EXISTS (
                         SELECT 1 FROM outbox WHERE (job = own.job OR own.job IS NULL) AND rowid > own.rowid AND state = 'delivered'
                         AND json_valid(body) AND body -> 'target' = own.body -> 'target'
                     )) ORDER BY rowid";
        self.bodies(query, [])
    }

    pub fn has_parcel_due_after(&self, limit: Timestamp) -> Result<bool> {
        Ok(self.0.prepare_cached("SELECT 1 FROM outbox WHERE due > ?")?.exists([limit.0])?)
    }

    /// Makes those due now that are due later than `limit`.
    pub fn bring_parcels_forward(&self, limit: Timestamp, now: Timestamp) -> Result<()> {
        self.execute("UPDATE outbox SET due = ? WHERE due > ?", [now.0, limit.0]).map(drop)
    }

    pub fn remove_parcel(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE key = ?", [key]).map(drop)
    }
}
