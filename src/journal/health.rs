//! Examines the whole database, for `hakase doctor`.

use super::entries::{COLUMNS, decode};
use super::{Error, Journal, Result, schema, space};
use crate::messages::Entry;

pub struct Health {
    pub sessions: usize,
    /// Entries that fail their checksum.
    pub damaged: usize,
    /// What SQLite finds wrong with the file.
    pub fault: Option<String>,
}

impl Journal {
    /// Fails if the database cannot be written.
    pub fn examine(&self) -> Result<Health> {
        if space::is_full(&self.home) {
            return Err(Error::DiskFull(self.home.path().to_owned()));
        }
        let connection = self.connection();
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Ok(Health { sessions: 0, damaged: 0, fault: Some(verdict) });
        }
        // Setting the version to what it is writes a page, and changes nothing.
        connection.pragma_update(None, "user_version", schema::version(&connection)?)?;
        let sessions: u32 = connection.query_row("SELECT count(*) FROM sessions", [], |row| row.get(0))?;
        let mut query = connection.prepare(&format!("SELECT {COLUMNS} FROM entries"))?;
        let (mut rows, mut damaged) = (query.query([])?, 0);
        while let Some(row) = rows.next()? {
            damaged += usize::from(matches!(decode(row)?.entry, Entry::Damaged { .. }));
        }
        Ok(Health { sessions: sessions as usize, damaged, fault: None })
    }
}
