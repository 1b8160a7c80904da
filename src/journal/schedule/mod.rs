//! Stores what is to happen later: jobs and their firings, the outbox, the sessions in care, and reminders.

mod jobs;
mod managed_sessions;
mod outbox;

use rusqlite::{Connection, Params};
use serde::de::DeserializeOwned;

pub(super) use managed_sessions::{forget, stir};

use super::{Error, Journal, Result, SessionJournal, entries};
use crate::messages::{AgentId, Entry};

/// Those tables, within one transaction.
pub struct ScheduleTx<'a>(pub(super) &'a Connection);

impl Journal {
    /// For reading.
    pub fn timetable<T>(&self, read: impl FnOnce(&ScheduleTx) -> Result<T>) -> Result<T> {
        let mut connection = self.connection();
        read(&ScheduleTx(&*connection.transaction()?))
    }

    /// All of the changes or none, and on disk before this returns.
    pub fn change_schedule<T>(&self, change: impl FnOnce(&ScheduleTx) -> Result<T>) -> Result<T> {
        self.commit(true, |connection| change(&ScheduleTx(connection)))
    }
}

impl SessionJournal {
    /// The change and the entries that it returns are one commit, so that a crash cannot repeat it.
    pub fn change_schedule(
        &self,
        agent: &AgentId,
        change: impl FnOnce(&ScheduleTx) -> Result<Vec<Entry>>,
    ) -> Result<()> {
        self.ensure_open()?;
        let committed = self.journal.change_schedule(|timetable| {
            let stored: Vec<_> = change(timetable)?.into_iter().map(|entry| (agent.clone(), entry)).collect();
            Ok((entries::insert(timetable.0, &self.session, &stored)?, stored))
        });
        let (last, stored) =
            if let Err(Error::Refused(_)) = committed { committed } else { self.or_pause(committed) }?;
        self.announce(&stored, last);
        Ok(())
    }
}

impl ScheduleTx<'_> {
    /// The rows of a query for one column of JSON. One that is damaged must not stop the others.
    fn bodies<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Vec<T>> {
        let mut query = self.0.prepare_cached(query)?;
        let rows = query.query_map(values, |row| {
            Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes().unwrap_or_default()))
        })?;
        let rows = rows.collect::<rusqlite::Result<Vec<_>>>()?;
        Ok(rows.into_iter().filter_map(|body| body.ok()).collect())
    }

    fn body<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.bodies(query, values)?.pop())
    }

    fn execute(&self, statement: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(statement)?.execute(values)?)
    }
}
