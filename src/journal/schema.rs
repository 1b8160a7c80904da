//! Opens the journal's database, and creates or migrates its tables.
//!
//! `PRAGMA user_version` holds the number of the format, and is 0 in a new database. Every released format must
//! keep opening. Formats 1 to 3 were never released, and are refused.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{Error, Result};
use crate::messages::CallId;

/// The format that [`SCHEMA`] creates, and the oldest that can be opened.
const FIRST_FORMAT: u32 = 4;
const SCHEMA: &str = include_str!("schema_4.sql");
/// The migrations after [`FIRST_FORMAT`], each of which raises the format by one. Append to this list; never edit it.
const MIGRATIONS: &[&str] = &[include_str!("migration_5.sql"), include_str!("migration_6.sql")];
pub const CURRENT_FORMAT: u32 = FIRST_FORMAT + MIGRATIONS.len() as u32;

/// How long to wait for another process's write, such as the fork of a long session or a backup.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Opens the database at `path` in the current format, and creates it if it is missing.
pub fn open(path: &Path) -> Result<Connection> {
    match path.metadata() {
        Ok(file) if file.len() == 0 => return Err(Error::Empty(path.to_owned())),
        Ok(_) => {}
        Err(_) => create(path)?,
    }
    let unusable = |source| Error::Unusable { path: path.to_owned(), source };
    let mut connection = Connection::open(path).map_err(unusable)?;
    connection.busy_timeout(TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);

    let found = version(&connection).map_err(|error| match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => unusable(error),
        _ => error.into(),
    })?;
    if found > CURRENT_FORMAT {
        // A newer hakase's file must stay exactly as it is.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    }
    check_format(path, found)?;
    // Entries are appended and read once, so a larger cache would only hold what the system has cached too.
    connection.pragma_update(None, "cache_size", -512)?;
    // This is always on, since a row that moves to another page would leave a copy that no later delete finds.
    connection.pragma_update(None, "secure_delete", true)?;
    // On macOS, a plain sync leaves the data in the drive's cache.
    connection
        .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON")?;
    if found < CURRENT_FORMAT {
        enter_wal_mode(&connection)?;
        migrate(&mut connection, path)?;
    }
    Ok(connection)
}

/// Creates a database with no tables. The file gets its first page before it gets its name, so an empty file is
/// never mistaken for a new journal.
fn create(path: &Path) -> Result<()> {
    let draft = path.with_extension(format!("{}.new", CallId::random()));
    // SQLite gives its side files the mode of this one.
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft).map_err(Error::file(path))?;
    let written = Connection::open(&draft).and_then(|connection| enter_wal_mode(&connection));
    if written.is_ok() {
        // A link fails if another process has been quicker. Some file systems have no links.
        let _ = fs::hard_link(&draft, path)
            .or_else(|error| if path.exists() { Err(error) } else { fs::rename(&draft, path) });
    }
    let _ = fs::remove_file(draft);
    Ok(written?)
}

/// Returns whether a newer hakase has migrated the database since we opened it.
pub fn is_newer(connection: &Connection) -> bool {
    version(connection).is_ok_and(|found| found > CURRENT_FORMAT)
}

pub fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Switches to the write-ahead log. It retries by itself, because this one statement ignores the busy time-out, and
/// two first runs may execute it at once.
pub fn enter_wal_mode(connection: &Connection) -> rusqlite::Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

fn check_format(path: &Path, found: u32) -> Result<()> {
    match found {
        0 | FIRST_FORMAT..=CURRENT_FORMAT => Ok(()),
        1..FIRST_FORMAT => Err(Error::UnreleasedJournal { path: path.to_owned(), found }),
        _ => Err(Error::Newer { path: path.to_owned(), found, known: CURRENT_FORMAT }),
    }
}

/// Brings a new or older database to the current format, in one transaction.
fn migrate(connection: &mut Connection, path: &Path) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // The format is read again under the lock, since another process may have been quicker.
    let found = version(&transaction)?;
    check_format(path, found)?;
    if found == 0 {
        transaction.execute_batch(SCHEMA)?;
    }
    let applied = found.saturating_sub(FIRST_FORMAT);
    for migration in MIGRATIONS.iter().skip(applied as usize) {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", CURRENT_FORMAT)?;
    Ok(transaction.commit()?)
}
