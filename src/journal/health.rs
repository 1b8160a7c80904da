//! Examines the whole database, for `hakase doctor`.

use super::entries::{COLUMNS, decode};
use super::{Error, Journal, Result, schema, space};
use crate::messages::Entry;

/// The result of [`Journal::examine`].
pub struct Health {
    pub sessions: usize,
    /// How many entries fail their checksum or do not parse.
    pub damaged: usize,
    /// What SQLite finds wrong with the file.
    pub fault: Option<String>,
}

impl Journal {
    /// Checks the database file and every entry. Fails if the database cannot be written.
    pub fn check_health(&self) -> Result<Health> {
        if space::is_full(&self.home) {
            return Err(Error::DiskFull(self.home.path().to_owned()));
        }
        let connection = self.connection();
        let check: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if check != "ok" {
            return Ok(Health { sessions: 0, damaged: 0, fault: Some(check) });
        }
        // Setting the version to what it is writes a page, and changes nothing.
        connection.pragma_update(None, "user_version", schema::version(&connection)?)?;
        let sessions: u32 = connection.query_row("SELECT count(*) FROM sessions", [], |row| row.get(0))?;
        let mut query = connection.prepare(&format!("SELECT {COLUMNS} FROM entries"))?;
        let mut rows = query.query([])?;
        let mut damaged = 0;
        while let Some(row) = rows.next()? {
            damaged += usize::from(matches!(decode(row)?.entry, Entry::Damaged { .. }));
        }
        Ok(Health { sessions: sessions as usize, damaged, fault: None })
    }
}
