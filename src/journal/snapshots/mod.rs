//! Stores what undo needs: one database for each workspace, shared by its sessions.
//!
//! The database holds the last seen version of each file, copies of contents, the changes of each turn, and a watch
//! for each tool call that may be changing files. `undo/` decides what goes into it.
//!
//! It is separate from the journal because it is large and short-lived, and a session survives its loss.

mod bundles;
mod files;
mod steps;
mod turns;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

pub use self::steps::{LaterChanges, RewindPoint};
pub use self::turns::{StoredTurn, TurnState};
use super::{Error, Result, schema};
use crate::config::Home;
use crate::messages::{CallId, Digest, SessionId, Timestamp};

const CURRENT_FORMAT: u32 = MIGRATIONS[MIGRATIONS.len() - 1].0;
/// This lists each script with the format that it produces. A new database runs them all. Append to the list; never
/// edit it.
const MIGRATIONS: &[(u32, &str)] = &[
    (1, include_str!("format_1.sql")),
    (3, include_str!("format_3.sql")),
    (4, include_str!("format_4.sql")),
];
/// Only development builds wrote this format, and no migration starts from it.
const UNRELEASED_FORMAT: u32 = 2;
/// How long undo keeps the record of a session, or of a workspace, that is no longer used.
pub const KEPT_FOR: Duration = Duration::from_secs(14 * 86_400);
/// No transaction takes this long, unless its process has been suspended.
const TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// The state of a file, link or folder at one moment, as text. A version that starts with a digest names stored
/// contents; only `undo/` understands the other forms.
pub type Version = String;

/// How contents are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// The bytes are in the database, unencrypted. Format 1 stored all contents this way.
    Plain = 0,
    /// The bytes are in the database, encrypted.
    Encrypted = 1,
    /// The bytes are in a file in [`Snapshots::large_files`], which is named by their digest.
    File = 2,
}

/// A change to one path.
#[derive(Clone)]
pub struct Change {
    pub path: PathBuf,
    /// The earlier version, or `None` if the path did not exist.
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// Why it may be wrong to revert this change.
    pub doubt: Option<String>,
}

/// The record of a tool call that may be changing files.
pub struct StoredWatch {
    pub call: CallId,
    pub session: SessionId,
    pub since: Timestamp,
    /// What the call may change, as the JSON of an `undo::Scope`.
    pub scope: String,
}

impl StoredWatch {
    /// Returns whether the call has ended and all its changes have been seen, so that no later change is attributed
    /// to it.
    pub fn is_retired(&self) -> bool {
        self.since.0 == 0
    }
}

/// An open connection to one workspace's undo database.
pub struct Snapshots(Connection);

/// The queries on undo's database. Inside [`Snapshots::change`], they share one transaction.
pub struct SnapshotTx<'a>(&'a Connection);

impl Snapshots {
    /// Returns the path of this workspace's database.
    pub fn file(home: &Home, workspace: &Path) -> PathBuf {
        home.snapshots().join(format!("{}.db", Digest::of_path(workspace).short()))
    }

    /// Returns the folder for the contents that are too large for the database.
    pub fn large_files(database: &Path) -> PathBuf {
        database.with_extension("files")
    }

    /// Returns the folder for the mirrors of git's objects.
    pub fn git_objects(database: &Path) -> PathBuf {
        database.with_extension("objects")
    }

    /// Moves the record of a renamed workspace to its new path, unless that path has a record of its own.
    pub fn follow_rename(home: &Home, from: &Path, to: &Path) {
        let old = Self::file(home, from);
        let new = Self::file(home, to);
        for ending in ["files", "db-wal", "db"].into_iter().filter(|_| !new.exists()) {
            let _ = fs::rename(old.with_extension(ending), new.with_extension(ending));
        }
    }

    /// Returns a message that says what went wrong with this database and what to do. The error's own message would
    /// call it the journal.
    pub fn explain(file: &Path, error: &Error) -> String {
        let Error::Database(cause) = error else { return error.to_string() };
        let file = file.display();
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => {
                format!("another hakase, perhaps a suspended one, has locked {file}")
            }
            Some(ErrorCode::DiskFull) => format!("the disk that holds {file} is full"),
            _ => format!("{file} cannot be used ({cause}); remove it to start afresh"),
        }
    }

    /// Opens the database, and creates or migrates it if need be.
    pub fn open(file: &Path) -> Result<Self> {
        Home::create_private(file.parent().unwrap_or(file)).map_err(Error::file(file))?;
        let connection = Connection::open(file)?;
        connection.busy_timeout(TIMEOUT)?;
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 4000000;
             PRAGMA wal_autocheckpoint = 3000; PRAGMA cache_size = -16000",
        )?;
        let mut snapshots = Self(connection);
        if supported_format(&snapshots.0, file)? < CURRENT_FORMAT {
            snapshots.migrate(file)?;
        }
        Ok(snapshots)
    }

    fn migrate(&mut self, file: &Path) -> Result<()> {
        // A new database has nothing to lose, and a sync can take a second while the disk writes out a fresh checkout.
        if schema::version(&self.0)? == 0 {
            self.0.execute_batch("PRAGMA synchronous = OFF")?;
        }
        self.0.execute_batch("PRAGMA auto_vacuum = FULL")?;
        schema::enter_wal_mode(&self.0)?;
        self.change(|SnapshotTx(connection)| {
            // The format is read again under the lock, since another process may have been quicker.
            let found = supported_format(connection, file)?;
            for (_, migration) in MIGRATIONS.iter().filter(|(format, _)| *format > found) {
                connection.execute_batch(migration)?;
            }
            Ok(())
        })?;
        Ok(self.0.execute_batch("PRAGMA synchronous = NORMAL")?)
    }

    /// Shortens the wait for locks after a failure. A lock that has outlasted one wait is likely to outlast the
    /// next.
    pub fn shorten_busy_timeout(&self) -> Result<()> {
        Ok(self.0.busy_timeout(TIMEOUT_AFTER_FAILURE)?)
    }

    /// Runs `work` in one transaction, during which no other process can write.
    pub fn change<T>(&mut self, work: impl FnOnce(&SnapshotTx) -> Result<T>) -> Result<T> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = work(&SnapshotTx(&transaction))?;
        transaction.commit()?;
        Ok(outcome)
    }

    /// Returns the queries for use outside a transaction, where each statement commits by itself.
    pub fn queries(&self) -> SnapshotTx<'_> {
        SnapshotTx(&self.0)
    }

    /// Deletes these sessions, and overwrites what only they needed. If no session remains, everything is deleted.
    pub fn forget(&mut self, sessions: &[&SessionId]) -> Result<()> {
        self.0.pragma_update(None, "secure_delete", true)?;
        self.change(|tx| {
            for session in sessions {
                tx.run("DELETE FROM sessions WHERE session = ?", [session.as_str()])?;
            }
            tx.run("DELETE FROM files WHERE NOT EXISTS (SELECT 1 FROM sessions)", [])?;
            tx.run("DELETE FROM bundles WHERE NOT EXISTS (SELECT 1 FROM sessions)", [])?;
            tx.run("DELETE FROM scan WHERE NOT EXISTS (SELECT 1 FROM sessions)", [])?;
            if tx.last_scan()?.is_none() {
                let _ = fs::remove_dir_all(Self::git_objects(tx.database()));
            }
            tx.prune()
        })
    }

    /// Removes old copies, and the databases of the workspaces that have not been worked in for long.
    pub fn discard_old(home: &Home) {
        let is_old = |file: &PathBuf| {
            let age = file.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
            !file.exists() || matches!(age, Ok(Ok(age)) if age > KEPT_FOR)
        };
        for entry in fs::read_dir(home.snapshots()).into_iter().flatten().flatten() {
            if parts_of(&entry.path()).iter().all(is_old) {
                Self::discard(&entry.path());
            }
        }
    }

    /// Removes a database, with all the files that belong to it.
    pub fn discard(file: &Path) {
        for part in parts_of(file) {
            let _ = fs::remove_file(&part).or_else(|_| fs::remove_dir_all(&part));
        }
    }
}

fn parts_of(file: &Path) -> [PathBuf; 6] {
    ["db", "db-wal", "db-shm", "files", "objects", "copies"].map(|ending| file.with_extension(ending))
}

/// Returns the format of the database, which is 0 for a new one. Fails if that format cannot be opened.
fn supported_format(connection: &Connection, file: &Path) -> Result<u32> {
    let found = schema::version(connection)?;
    match found {
        UNRELEASED_FORMAT => Err(Error::UnreleasedUndoStore { path: file.to_owned(), found }),
        _ if found > CURRENT_FORMAT => {
            Err(Error::Newer { path: file.to_owned(), found, known: CURRENT_FORMAT })
        }
        _ => Ok(found),
    }
}
