//! The queries on the outbox, which holds the notifications that are to be delivered and what became of them.

use rusqlite::params;

use super::ScheduleTx;
use crate::journal::Result;
use crate::messages::{ChannelKind, OutboxItem, SessionId, Target, Timestamp};

/// A condition that holds for the item `own` unless an earlier one of its lane is still pending.
const IS_FIRST_IN_LANE: &str = "NOT EXISTS (SELECT 1 FROM outbox WHERE lane = own.lane AND due IS NOT NULL AND rowid < own.rowid AND json_valid(body))";

impl ScheduleTx<'_> {
    /// Adds an item to the outbox. If one with the same key exists, that one stays as it is.
    pub fn post(&self, item: &OutboxItem, due: Timestamp) -> Result<()> {
        let job = item.letter.job.as_ref().map(|(id, _)| id);
        let session = item.letter.session.as_str();
        let lane = if let Target::Chat(address) = &item.target { Some(address.channel.name()) } else { None };
        let values =
            params![item.key, job, session, item.state.name(), due.0, serde_json::to_string(item)?, lane];
        self.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values)
            .map(drop)
    }

    /// Stores an item's new state. `due` is the time of its next attempt, if there is to be one.
    pub fn update_outbox_item(&self, item: &OutboxItem, due: Option<Timestamp>) -> Result<()> {
        let values = params![item.state.name(), due.map(|due| due.0), serde_json::to_string(item)?, item.key];
        self.execute("UPDATE outbox SET state = ?, due = ?, body = ? WHERE key = ?", values).map(drop)
    }

    /// Returns the item with the time of its next attempt, or `None` unless it is pending and has no other before it.
    pub fn pending_outbox_item(&self, key: &str) -> Result<Option<(Timestamp, OutboxItem)>> {
        let query = format!(
            "SELECT json_array(due, json(body)) FROM outbox AS own WHERE key = ? AND due IS NOT NULL AND json_valid(body) AND {IS_FIRST_IN_LANE}"
        );
        self.query_one(&query, [key])
    }

    /// Returns the due time and the key of each pending item that has no other before it, the earliest first.
    pub fn pending_deliveries(&self) -> Result<Vec<(Timestamp, String)>> {
        let query = format!(
            "SELECT json_array(due, key) FROM outbox AS own WHERE due IS NOT NULL AND json_valid(body) AND {IS_FIRST_IN_LANE} ORDER BY due, rowid"
        );
        self.query_all(&query, [])
    }

    /// Returns the session's items in any state, the oldest first.
    pub fn outbox_items_of(&self, session: &SessionId) -> Result<Vec<OutboxItem>> {
        self.query_all("SELECT body FROM outbox WHERE session = ? ORDER BY rowid", [session.as_str()])
    }

    /// Returns the pending items, and those that failed with no success for their job and target since. The oldest
    /// comes first.
    pub fn undelivered(&self) -> Result<Vec<OutboxItem>> {
        let query = "SELECT body FROM outbox AS own WHERE due IS NOT NULL OR (state = 'failed'
                     AND json_valid(body) AND NOT EXISTS (
                         SELECT 1 FROM outbox WHERE (job = own.job OR own.job IS NULL) AND rowid > own.rowid AND state = 'delivered'
                         AND json_valid(body) AND body -> 'target' = own.body -> 'target'
                     )) ORDER BY rowid";
        self.query_all(query, [])
    }

    pub fn has_delivery_due_after(&self, limit: Timestamp) -> Result<bool> {
        Ok(self.0.prepare_cached("SELECT 1 FROM outbox WHERE due > ?")?.exists([limit.0])?)
    }

    /// Makes the items that are due later than `limit` due now.
    pub fn bring_deliveries_forward(&self, limit: Timestamp, now: Timestamp) -> Result<()> {
        self.execute("UPDATE outbox SET due = ? WHERE due > ?", [now.0, limit.0]).map(drop)
    }

    /// Makes a channel's pending items due now, as when it works again.
    pub fn retry_lane(&self, channel: ChannelKind, now: Timestamp) -> Result<()> {
        self.execute(
            "UPDATE outbox SET due = ?1 WHERE lane = ?2 AND due > ?1",
            params![now.0, channel.name()],
        )
        .map(drop)
    }

    pub fn remove_outbox_item(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE key = ?", [key]).map(drop)
    }
}
