//! The queries on cron jobs, their runs, and what they have reported.

use rusqlite::params;

use super::ScheduleTx;
use crate::journal::Result;
use crate::messages::{CronJob, CronRun, SessionId, Timestamp};

/// How many cited sources are remembered for each job.
const KEPT_SOURCES: u32 = 1000;

impl ScheduleTx<'_> {
    /// Returns all jobs, the oldest first.
    pub fn jobs(&self) -> Result<Vec<CronJob>> {
        self.query_all("SELECT body FROM cron_jobs ORDER BY rowid", [])
    }

    pub fn job(&self, id: &str) -> Result<Option<CronJob>> {
        self.query_one("SELECT body FROM cron_jobs WHERE id = ?", [id])
    }

    /// Returns the jobs with this name, in any letter case.
    pub fn jobs_named(&self, name: &str) -> Result<Vec<CronJob>> {
        self.query_all(
            "SELECT body FROM cron_jobs WHERE name = ? AND name != '' ORDER BY rowid",
            [name.to_lowercase()],
        )
    }

    pub fn jobs_due(&self, now: Timestamp) -> Result<Vec<CronJob>> {
        self.query_all("SELECT body FROM cron_jobs WHERE next <= ? ORDER BY next", [now.0])
    }

    /// Returns the jobs whose next time was worked out when the clock showed a later time than this.
    pub fn jobs_planned_after(&self, time: Timestamp) -> Result<Vec<CronJob>> {
        self.query_all("SELECT body FROM cron_jobs WHERE planned > ?", [time.0])
    }

    /// Returns the earliest time after `after` at which any job is due.
    pub fn next_job_time(&self, after: Timestamp) -> Result<Option<Timestamp>> {
        let mut query = self.0.prepare_cached("SELECT min(next) FROM cron_jobs WHERE next > ?")?;
        Ok(query.query_row([after.0], |row| row.get::<_, Option<i64>>(0))?.map(Timestamp))
    }

    /// Inserts or updates a job. If its next time has changed, `now` is recorded as when that was worked out.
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

    /// Records that the job's next time was worked out at `now`.
    pub fn mark_planned(&self, job: &str, now: Timestamp) -> Result<()> {
        self.execute("UPDATE cron_jobs SET planned = ? WHERE id = ?", params![now.0, job]).map(drop)
    }

    /// Removes the records of missed and skipped times after `now`. The clock has been set back, so those times are
    /// yet to come.
    pub fn forget_times_without_run(&self, job: &str, now: Timestamp) -> Result<()> {
        let statement = "DELETE FROM firings WHERE job = ? AND planned > ? AND json_valid(body)
                         AND body ->> 'status' IN ('missed', 'skipped')";
        self.execute(statement, params![job, now.0]).map(drop)
    }

    /// Marks the runs after `now` as manual ones, so that their planned times can be claimed again.
    pub fn release_times_of_runs(&self, job: &str, now: Timestamp) -> Result<()> {
        let statement =
            "UPDATE OR IGNORE firings SET manual = 1, body = json_set(body, '$.is_manual', json('true'))
                         WHERE job = ? AND planned > ? AND json_valid(body)";
        self.execute(statement, params![job, now.0]).map(drop)
    }

    /// Removes a job, with its history and what it has yet to deliver. The sessions of its runs stay.
    pub fn remove_job(&self, id: &str) -> Result<()> {
        self.execute(
            "UPDATE sessions SET is_orphan = 1 WHERE id IN (SELECT session FROM firings WHERE job = ?)",
            [id],
        )?;
        self.execute("DELETE FROM cron_jobs WHERE id = ?", [id]).map(drop)
    }

    /// Stores the record of a planned time. Returns false if that time has been claimed already.
    pub fn claim(&self, run: &CronRun) -> Result<bool> {
        let session = run.session.as_ref().map(SessionId::as_str);
        let values = params![run.job, run.planned.0, run.is_manual, session, serde_json::to_string(run)?];
        Ok(self.execute("INSERT INTO firings VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values)? > 0)
    }

    pub fn update_run(&self, run: &CronRun) -> Result<()> {
        let values = params![serde_json::to_string(run)?, run.job, run.planned.0, run.is_manual];
        self.execute("UPDATE firings SET body = ? WHERE job = ? AND planned = ? AND manual = ?", values)
            .map(drop)
    }

    /// Returns the job run that this session carries out, if it is one.
    pub fn run_of_session(&self, session: &SessionId) -> Result<Option<CronRun>> {
        self.query_one("SELECT body FROM firings WHERE session = ?", [session.as_str()])
    }

    /// Returns the job's latest `limit` records, the oldest of them first.
    pub fn runs(&self, job: &str, limit: u32) -> Result<Vec<CronRun>> {
        let query = "SELECT body FROM firings WHERE job = ? ORDER BY planned DESC LIMIT ?";
        Ok(self.query_all(query, params![job, limit])?.into_iter().rev().collect())
    }

    /// Returns the latest run that was started, here or before an import. A run that a fast clock has dated in the
    /// future is passed over.
    pub fn last_run(&self, job: &str) -> Result<Option<CronRun>> {
        self.query_one(
            "SELECT body FROM firings WHERE job = ?1 AND (session IS NOT NULL OR json_valid(body) AND body ->> 'finished')
             AND planned <= (SELECT max(coalesce(next, planned), ?2) FROM cron_jobs WHERE id = ?1)
             ORDER BY planned DESC LIMIT 1",
            params![job, Timestamp::now().0],
        )
    }

    /// Returns the job's last digest that had something to report, with its time.
    pub fn last_digest(&self, job: &str) -> Result<Option<(Timestamp, String)>> {
        self.query_one("SELECT digest FROM cron_jobs WHERE id = ? AND digest IS NOT NULL", [job])
    }

    /// Returns the sources that the job's digests have cited, the latest first.
    pub fn reported(&self, job: &str) -> Result<Vec<String>> {
        self.query_all("SELECT json_quote(url) FROM reported WHERE job = ? ORDER BY rowid DESC", [job])
    }

    /// Stores the job's latest digest, and adds its sources to those that have been reported.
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
