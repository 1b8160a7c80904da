//! Opens the database and keeps its format current.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{Error, Result};
use crate::messages::CallId;

/// Migration N takes the format from version N to N + 1. Append to this list; never edit it.
const MIGRATIONS: &[&str] = &[
    include_str!("schema_1.sql"),
    include_str!("schema_2.sql"),
    include_str!("schema_3.sql"),
    include_str!("schema_4.sql"),
];

/// How long to wait for another process's write, such as the fork of a long session or a backup.
pub const TIMEOUT: Duration = Duration::from_secs(60);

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
    if found as usize > MIGRATIONS.len() {
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        return Err(Error::Newer { path: path.to_owned(), found, known: MIGRATIONS.len() });
    }
    // Entries are appended and read once, so a larger cache would only hold what the system has cached too.
    connection.pragma_update(None, "cache_size", -512)?;
    // Always, since a row that moves to another page would leave a copy that no later delete finds.
    connection.pragma_update(None, "secure_delete", true)?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")?;
    if (found as usize) < MIGRATIONS.len() {
        enter_wal_mode(&connection)?;
        migrate(&mut connection)?;
    }
    Ok(connection)
}

/// The file gets its first page before it gets its name, so an empty one is never a new journal.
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

/// Whether a newer hakase has migrated the database since we opened it.
pub fn is_newer(connection: &Connection) -> bool {
    version(connection).is_ok_and(|found| found as usize > MIGRATIONS.len())
}

pub fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// This one statement ignores the busy time-out, and two first runs may meet in it.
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

fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Read again under the lock: another process may have been quicker.
    let done = version(&transaction)? as usize;
    for (migration, reached) in MIGRATIONS.iter().zip(1u32..).skip(done) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", reached)?;
    }
    transaction.commit()
}
