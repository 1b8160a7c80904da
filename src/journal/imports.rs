//! Imports the jobs and tasks of another program, and remembers which ones it has imported.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::{Board, Journal, Result, ScheduleTx};

/// The journal, within the one transaction of an import.
pub struct ImportTx<'a>(&'a Connection);

impl Journal {
    /// Runs `work` in one transaction. A dry run does the same work, and then rolls it back.
    pub fn import<T>(&self, is_dry_run: bool, work: impl FnOnce(&ImportTx) -> Result<T>) -> Result<T> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let done = work(&ImportTx(&transaction))?;
        if !is_dry_run {
            transaction.commit()?;
        }
        Ok(done)
    }

    /// Returns what was remembered for this source, or `None` if it has not been imported.
    pub fn imported_as(&self, source: &str) -> Result<Option<String>> {
        ImportTx(&self.connection()).imported_as(source)
    }
}

impl ImportTx<'_> {
    pub fn imported_as(&self, source: &str) -> Result<Option<String>> {
        let mut query = self.0.prepare_cached("SELECT target FROM imports WHERE source = ?")?;
        Ok(query.query_row([source], |row| row.get(0)).optional()?)
    }

    /// Records that `source` has been imported. `target` is our id for it, or the stamp of a file.
    pub fn remember(&self, source: &str, target: &str) -> Result<()> {
        self.0.prepare_cached("REPLACE INTO imports VALUES (?, ?)")?.execute([source, target])?;
        Ok(())
    }

    pub fn schedule(&self) -> ScheduleTx<'_> {
        ScheduleTx(self.0)
    }

    pub fn board(&self, workspace: &Path) -> Board<'_> {
        Board::of_user(self.0, workspace)
    }
}
