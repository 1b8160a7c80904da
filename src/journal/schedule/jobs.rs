//! Jobs, their firings, and what they have reported.

use rusqlite::params;

use super::ScheduleTx;
use crate::journal::Result;
use crate::messages::{CronJob, CronRun, SessionId, Timestamp};

const KEPT_SOURCES: u32 = 1000;

impl ScheduleTx<'_> {
    /// The oldest first.
    pub fn jobs(&self) -> Result<Vec<CronJob>> {
        self.bodies("SELECT body FROM cron_jobs ORDER BY rowid", [])
    }

    pub fn job(&self, id: &str) -> Result<Option<CronJob>> {
        self.body("SELECT body FROM cron_jobs WHERE id = ?", [id])
    }

    pub fn jobs_named(&self, name: &str) -> Result<Vec<CronJob>> {
        self.bodies(
            "SELECT body FROM cron_jobs WHERE name = ? AND name != '' ORDER BY rowid",
            [name.to_lowercase()],
        )
    }

    pub fn jobs_due(&self, now: Timestamp) -> Result<Vec<CronJob>> {
        self.bodies("SELECT body FROM cron_jobs WHERE next <= ? ORDER BY next", [now.0])
    }

    /// Those whose next time was worked out by a clock that stood later than this.
    pub fn jobs_planned_after(&self, time: Timestamp) -> Result<Vec<CronJob>> {
        self.bodies("SELECT body FROM cron_jobs WHERE planned > ?", [time.0])
    }

    pub fn next_firing(&self, after: Timestamp) -> Result<Option<Timestamp>> {
        let mut query = self.0.prepare_cached("SELECT min(next) FROM cron_jobs WHERE next > ?")?;
        Ok(query.query_row([after.0], |row| row.get::<_, Option<i64>>(0))?.map(Timestamp))
    }

    pub fn put_job(&self, job: &CronJob, now: Timestamp) -> Result<()> {
        let values = params![
            job.id,
            job.name.to_lowercase(),
            job.next.map(|next| next.0),
            now.0,
            serde_json::to_string(job)?
        ];
        let statement = "INSERT INTO cron_jobs (id, name, next, planned, body) VALUES (?1, ?2, ?3, ?4, ?5)
                         ON CONFLICT DO UPDATE SET name = ?2, next = ?3, body = ?5, planned = iif(next IS ?3, planned, ?4)";
        self.execute(statement, values).map(drop)
    }

    pub fn mark_planned(&self, job: &str, now: Timestamp) -> Result<()> {
        self.execute("UPDATE cron_jobs SET planned = ? WHERE id = ?", params![now.0, job]).map(drop)
    }

    /// Removes the records of the missed and skipped times after `now`, which are yet to come.
    pub fn forget_times_without_run(&self, job: &str, now: Timestamp) -> Result<()> {
        let statement = "DELETE FROM firings WHERE job = ? AND planned > ? AND json_valid(body)
                         AND body ->> 'status' IN ('missed', 'skipped')";
        self.execute(statement, params![job, now.0]).map(drop)
    }

    /// Keeps the runs after `now` as runs beside the schedule, so that their times can be claimed again.
    pub fn release_times_of_runs(&self, job: &str, now: Timestamp) -> Result<()> {
        let statement =
            "UPDATE OR IGNORE firings SET manual = 1, body = json_set(body, '$.is_manual', json('true'))
                         WHERE job = ? AND planned > ? AND json_valid(body)";
        self.execute(statement, params![job, now.0]).map(drop)
    }

    /// With its history and what it has yet to deliver.
    pub fn remove_job(&self, id: &str) -> Result<()> {
        self.execute(
            "UPDATE sessions SET is_orphan = 1 WHERE id IN (SELECT session FROM firings WHERE job = ?)",
            [id],
        )?;
        self.execute("DELETE FROM cron_jobs WHERE id = ?", [id]).map(drop)
    }

    /// Returns false if that instant has been claimed already.
    pub fn claim(&self, firing: &CronRun) -> Result<bool> {
        let session = firing.session.as_ref().map(SessionId::as_str);
        let values =
            params![firing.job, firing.planned.0, firing.is_manual, session, serde_json::to_string(firing)?];
        Ok(self.execute("INSERT INTO firings VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values)? > 0)
    }

    pub fn update_firing(&self, firing: &CronRun) -> Result<()> {
        let values = params![serde_json::to_string(firing)?, firing.job, firing.planned.0, firing.is_manual];
        self.execute("UPDATE firings SET body = ? WHERE job = ? AND planned = ? AND manual = ?", values)
            .map(drop)
    }

    pub fn firing_of(&self, session: &SessionId) -> Result<Option<CronRun>> {
        self.body("SELECT body FROM firings WHERE session = ?", [session.as_str()])
    }

    /// The latest `limit`, the oldest of them first.
    pub fn firings(&self, job: &str, limit: u32) -> Result<Vec<CronRun>> {
        let query = "SELECT body FROM firings WHERE job = ? ORDER BY planned DESC LIMIT ?";
        Ok(self.bodies(query, params![job, limit])?.into_iter().rev().collect())
    }

    /// The latest that was started, here or before an import. One that a fast clock has dated ahead is not it.
    pub fn last_run(&self, job: &str) -> Result<Option<CronRun>> {
        self.body(
            "SELECT body FROM firings WHERE job = ?1 AND (session IS NOT NULL OR json_valid(body) AND body ->> 'finished')
             AND planned <= (SELECT max(coalesce(next, planned), ?2) FROM cron_jobs WHERE id = ?1)
             ORDER BY planned DESC LIMIT 1",
            params![job, Timestamp::now().0],
        )
    }

    pub fn last_digest(&self, job: &str) -> Result<Option<(Timestamp, String)>> {
        self.body("SELECT digest FROM cron_jobs WHERE id = ? AND digest IS NOT NULL", [job])
    }

    /// The latest first.
    pub fn reported(&self, job: &str) -> Result<Vec<String>> {
        self.bodies("SELECT json_quote(url) FROM reported WHERE job = ? ORDER BY rowid DESC", [job])
    }

    pub fn put_digest(&self, job: &str, at: Timestamp, text: &str, sources: &[&str]) -> Result<()> {
        self.execute(
            "UPDATE cron_jobs SET digest = ? WHERE id = ?",
            params![serde_json::to_string(&(at, text))?, job],
        )?;
        for url in sources {
            self.execute("REPLACE INTO reported VALUES (?, ?)", [job, url])?;
        }
        let old = "DELETE FROM reported WHERE rowid IN (SELECT rowid FROM reported WHERE job = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        self.execute(old, params![job, KEPT_SOURCES]).map(drop)
    }
}
