//! Stores what undo needs: one database for each workspace, shared by its sessions.
//!
//! It is apart from the journal because it is large, short-lived, and no loss to a session.

mod bundles;
mod files;
mod turns;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

pub use self::turns::{StoredTurn, TurnState};
use super::{Error, Result, schema};
use crate::config::Home;
use crate::messages::{CallId, Digest, SessionId, Timestamp};

/// The first makes format 1, and each further one makes the next.
const MIGRATIONS: &[&str] =
    &[include_str!("format_1.sql"), include_str!("format_2.sql"), include_str!("format_3.sql")];
pub const KEPT_FOR: Duration = Duration::from_secs(14 * 86_400);
/// No transaction takes this long, unless its process has been suspended.
const TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// A file, link or folder at one moment. One that starts with a digest names its contents; `undo/` knows the rest.
pub type Version = String;

/// How contents are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Format 1 stored all contents so.
    Plain = 0,
    Encrypted = 1,
    /// In [`Snapshots::large_files`], named by the digest.
    File = 2,
}

pub struct Change {
    pub path: PathBuf,
    /// `None` if it did not exist.
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// Why it may be wrong to revert it.
    pub doubt: Option<String>,
}

pub struct StoredWatch {
    pub call: CallId,
    pub session: SessionId,
    pub since: Timestamp,
    pub scope: String,
}

impl StoredWatch {
    /// Nothing more can be its doing.
    pub fn is_retired(&self) -> bool {
        self.since.0 == 0
    }
}

pub struct Snapshots(Connection);

/// The database, within one transaction.
pub struct SnapshotTx<'a>(&'a Connection);

impl Snapshots {
    pub fn file(home: &Home, workspace: &Path) -> PathBuf {
        home.snapshots().join(format!("{}.db", Digest::of_path(workspace).short()))
    }

    pub fn large_files(database: &Path) -> PathBuf {
        database.with_extension("files")
    }

    pub fn git_objects(database: &Path) -> PathBuf {
        database.with_extension("objects")
    }

    /// Hands the record of a workspace on to its new path, unless that has one of its own.
    pub fn follow_rename(home: &Home, from: &Path, to: &Path) {
        let (old, new) = (Self::file(home, from), Self::file(home, to));
        for ending in ["files", "db-wal", "db"].into_iter().filter(|_| !new.exists()) {
            let _ = fs::rename(old.with_extension(ending), new.with_extension(ending));
        }
    }

    /// Says what went wrong with this database, which the error itself would call the journal, and what to do.
    pub fn explain(file: &Path, error: &Error) -> String {
        let (file, Error::Database(cause)) = (file.display(), error) else { return error.to_string() };
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => {
                format!("another hakase, perhaps a suspended one, has locked {file}")
            }
            Some(ErrorCode::DiskFull) => format!("the disk that holds {file} is full"),
            _ => format!("{file} cannot be used ({cause}); remove it to start afresh"),
        }
    }

    pub fn open(file: &Path) -> Result<Self> {
        Home::create_private(file.parent().unwrap_or(file)).map_err(Error::file(file))?;
        let connection = Connection::open(file)?;
        connection.busy_timeout(TIMEOUT)?;
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 4000000;
             PRAGMA wal_autocheckpoint = 3000; PRAGMA cache_size = -16000",
        )?;
        let mut snapshots = Self(connection);
        match schema::version(&snapshots.0)? {
            found if found as usize > MIGRATIONS.len() => {
                return Err(Error::Newer { path: file.to_owned(), found, known: MIGRATIONS.len() });
            }
            found if found as usize == MIGRATIONS.len() => {}
            _ => snapshots.migrate()?,
        }
        Ok(snapshots)
    }

    fn migrate(&mut self) -> Result<()> {
        // A new database has nothing to lose, and a sync can take a second while the disk writes out a fresh checkout.
        if schema::version(&self.0)? == 0 {
            self.0.execute_batch("PRAGMA synchronous = OFF")?;
        }
        self.0.execute_batch("PRAGMA auto_vacuum = FULL")?;
        schema::enter_wal_mode(&self.0)?;
        // Another process may have been quicker.
        self.change(|SnapshotTx(connection)| {
            let mut due = MIGRATIONS.iter().skip(schema::version(connection)? as usize);
            Ok(due.try_for_each(|migration| connection.execute_batch(migration))?)
        })?;
        Ok(self.0.execute_batch("PRAGMA synchronous = NORMAL")?)
    }

    /// A lock that has outlasted one wait is likely to outlast the next.
    pub fn be_impatient(&self) -> Result<()> {
        Ok(self.0.busy_timeout(TIMEOUT_AFTER_FAILURE)?)
    }

    /// All of it or nothing, and one process at a time.
    pub fn change<T>(&mut self, work: impl FnOnce(&SnapshotTx) -> Result<T>) -> Result<T> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = work(&SnapshotTx(&transaction))?;
        transaction.commit()?;
        Ok(outcome)
    }

    pub fn queries(&self) -> SnapshotTx<'_> {
        SnapshotTx(&self.0)
    }

    /// Overwrites what only these sessions needed. With the last session, that is everything.
    pub fn forget(&mut self, sessions: &[&SessionId]) -> Result<()> {
        self.0.pragma_update(None, "secure_delete", true)?;
        self.change(|ledger| {
            for session in sessions {
                ledger.run("DELETE FROM sessions WHERE session = ?", [session.as_str()])?;
            }
            ledger.run("DELETE FROM files WHERE NOT EXISTS (SELECT 1 FROM sessions)", [])?;
            ledger.run("DELETE FROM bundles WHERE NOT EXISTS (SELECT 1 FROM sessions)", [])?;
            ledger.run("DELETE FROM scan WHERE NOT EXISTS (SELECT 1 FROM sessions)", [])?;
            if ledger.last_scan()?.is_none() {
                let _ = fs::remove_dir_all(Self::git_objects(ledger.database()));
            }
            ledger.prune()
        })
    }

    /// Removes old copies, and the databases of the workspaces that have not been worked in for long.
    pub fn discard_old(home: &Home) {
        let is_old = |file: &PathBuf| {
            let age = file.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
            !file.exists() || matches!(age, Ok(Ok(age)) if age > KEPT_FOR)
        };
        for entry in fs::read_dir(home.snapshots()).into_iter().flatten().flatten() {
            let parts = ["db", "db-wal", "db-shm", "files", "objects", "copies"]
                .map(|ending| entry.path().with_extension(ending));
            if parts.iter().all(is_old) {
                parts
                    .iter()
                    .for_each(|part| drop(fs::remove_file(part).or_else(|_| fs::remove_dir_all(part))));
            }
        }
    }
}
