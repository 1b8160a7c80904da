//! The queries on what jobs have seen: the text that one watches, and the items that one has been given.

use rusqlite::params;

use super::ScheduleTx;
use crate::journal::Result;
use crate::messages::SessionId;

impl ScheduleTx<'_> {
    /// Returns what the job's watch gave for its last run that succeeded.
    pub fn watched(&self, job: &str) -> Result<Option<String>> {
        self.query_one("SELECT json_quote(output) FROM watched WHERE job = ? AND output IS NOT NULL", [job])
    }

    /// Returns what the watch gave for this run.
    pub fn watched_for(&self, session: &SessionId) -> Result<Option<String>> {
        self.query_one("SELECT json_quote(pending) FROM watched WHERE session = ?", [session.as_str()])
    }

    pub fn put_watched_for(&self, job: &str, session: &SessionId, text: &str) -> Result<()> {
        let statement = "INSERT INTO watched VALUES (?1, NULL, ?2, ?3) ON CONFLICT DO UPDATE SET session = ?2, pending = ?3";
        self.execute(statement, [job, session.as_str(), text]).map(drop)
    }

    /// Has later runs compare with what this run saw.
    pub fn accept_watched(&self, session: &SessionId) -> Result<()> {
        self.execute(
            "UPDATE watched SET output = pending, session = NULL, pending = NULL WHERE session = ?",
            [session.as_str()],
        )
        .map(drop)
    }

    pub fn forget_watched(&self, job: &str) -> Result<()> {
        self.execute("DELETE FROM watched WHERE job = ?", [job]).map(drop)
    }

    /// Stores an item, unless the job has had one with this key. Returns whether it is new. Without a text, it gets no
    /// run.
    pub fn add_item(&self, job: &str, key: &str, text: Option<&str>) -> Result<bool> {
        Ok(self.execute(
            "INSERT INTO job_items VALUES (?, ?, ?, NULL) ON CONFLICT DO NOTHING",
            params![job, key, text],
        )? > 0)
    }

    /// Returns the key and the text of the oldest item that has no run yet.
    pub fn next_queued_item(&self, job: &str) -> Result<Option<(String, String)>> {
        let query = "SELECT json_array(key, text) FROM job_items WHERE job = ? AND session IS NULL AND text IS NOT NULL ORDER BY rowid LIMIT 1";
        self.query_one(query, [job])
    }

    pub fn count_queued_items(&self, job: &str) -> Result<usize> {
        let query = "SELECT json_quote(count(*)) FROM job_items WHERE job = ? AND session IS NULL AND text IS NOT NULL";
        Ok(self.query_one(query, [job])?.unwrap_or(0))
    }

    pub fn assign_item(&self, job: &str, key: &str, session: &SessionId) -> Result<()> {
        self.execute(
            "UPDATE job_items SET session = ? WHERE job = ? AND key = ?",
            [session.as_str(), job, key],
        )
        .map(drop)
    }

    pub fn item_of(&self, session: &SessionId) -> Result<Option<String>> {
        self.query_one(
            "SELECT json_quote(text) FROM job_items WHERE session = ? AND text IS NOT NULL",
            [session.as_str()],
        )
    }

    /// Removes the text of a run's item, which its session holds. The key stays, so the item is not taken again.
    pub fn clear_item_of(&self, session: &SessionId) -> Result<()> {
        self.execute("UPDATE job_items SET text = NULL WHERE session = ?", [session.as_str()]).map(drop)
    }
}
