//! Stores what is to happen later: cron jobs and their runs, the outbox, managed sessions, and reminders.
//!
//! Two tables have names that differ from their types: `firings` holds each `CronRun`, and `wards` holds each
//! `ManagedSession`.

mod chats;
mod job_inputs;
mod jobs;
mod managed_sessions;
mod outbox;

use rusqlite::{Connection, Params};
use serde::de::DeserializeOwned;

pub(super) use managed_sessions::{forget, mark_due};

use super::{Error, Journal, Result, SessionJournal, entries};
use crate::messages::{AgentId, Entry};

/// The queries on the schedule's tables, within one transaction.
pub struct ScheduleTx<'a>(pub(super) &'a Connection);

impl Journal {
    /// Runs `read` on a consistent view of the schedule. Any change that it makes is rolled back.
    pub fn read_schedule<T>(&self, read: impl FnOnce(&ScheduleTx) -> Result<T>) -> Result<T> {
        let mut connection = self.connection();
        read(&ScheduleTx(&*connection.transaction()?))
    }

    /// Runs `change` in one transaction, which is synced to disk before this returns.
    pub fn change_schedule<T>(&self, change: impl FnOnce(&ScheduleTx) -> Result<T>) -> Result<T> {
        self.commit(true, |connection| change(&ScheduleTx(connection)))
    }
}

impl SessionJournal {
    /// Changes the schedule from a running session. The change and the entries that it returns are one commit, so
    /// that a crash cannot repeat it. A refusal does not pause the session, but any other error does.
    pub fn change_schedule(
        &self,
        agent: &AgentId,
        change: impl FnOnce(&ScheduleTx) -> Result<Vec<Entry>>,
    ) -> Result<()> {
        self.ensure_open()?;
        let committed = self.journal.change_schedule(|tx| {
            let stored: Vec<_> = change(tx)?.into_iter().map(|entry| (agent.clone(), entry)).collect();
            Ok((entries::insert(tx.0, &self.session, &stored)?, stored))
        });
        let (last, stored) = match committed {
            Err(refusal @ Error::Refused(_)) => return Err(refusal),
            other => self.or_pause(other)?,
        };
        self.announce(&stored, last);
        Ok(())
    }
}

impl ScheduleTx<'_> {
    /// Runs a query for one column of JSON, and parses each row. A damaged row is skipped, so that it does not stop
    /// the others.
    fn query_all<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Vec<T>> {
        let mut query = self.0.prepare_cached(query)?;
        let rows = query.query_map(values, |row| {
            Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes().unwrap_or_default()))
        })?;
        let rows = rows.collect::<rusqlite::Result<Vec<_>>>()?;
        Ok(rows.into_iter().filter_map(|parsed| parsed.ok()).collect())
    }

    fn query_one<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.query_all(query, values)?.pop())
    }

    fn execute(&self, statement: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(statement)?.execute(values)?)
    }
}
