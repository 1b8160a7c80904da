//! The journal: every session's entries, in one SQLite database, and the long outputs beside it.
//!
//! [`Journal`] is the handle, and each module here adds the queries on one subject to it. A running session writes
//! through [`SessionJournal`], which also tells its actors what has been stored. Undo's store ([`snapshots`]) and
//! the index of notes ([`notes`]) are separate databases. They are here because no other folder uses SQL.
//!
//! Calls block. A commit takes a fraction of a millisecond, and doing it in place is what lets an actor read,
//! decide and write with nothing in between.

mod blobs;
mod board;
mod entries;
mod feed;
mod forks;
mod health;
mod imports;
mod inbox;
pub mod notes;
mod outputs;
mod ownership;
mod pending;
mod removal;
mod replay;
mod replication;
mod request_keys;
mod schedule;
mod schema;
mod search;
mod session_journal;
mod sessions;
pub mod snapshots;
mod space;
mod spending;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

pub use board::{Board, BoardError, Change, Filter};
pub use entries::{Guard, Selection};
pub use feed::{Feed, FeedUpdate};
pub use forks::Rewind;
pub use health::Health;
pub use imports::ImportTx;
pub use outputs::{Page, Spool, hash_file};
pub use ownership::Ownership;
pub use pending::JobRecord;
pub use removal::PruneCounts;
pub use replication::{Exporter, Importer, JournalChanges};
pub use request_keys::RequestKey;
pub use schedule::ScheduleTx;
pub use schema::CURRENT_FORMAT;
pub use search::EarlierHit;
pub use session_journal::{Listener, SessionJournal};
pub use sessions::{Prompt, SessionInfo, SessionQuery};
pub use spending::SpendingGroup;

use crate::config::Home;
use crate::messages::{Outcome, SessionId};

const FREE_SPACE: &str =
    "Free some space; `hakase prune --older-than 1d` and `hakase sessions delete` still work";

pub type Result<T> = std::result::Result<T, Error>;

/// A failure of storage, or a request that the journal refuses.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", explain(.0))]
    Database(#[from] rusqlite::Error),
    #[error("the disk that holds {} is full. {FREE_SPACE}", .0.display())]
    DiskFull(PathBuf),
    #[error("{} has been removed or replaced since this process opened it", .0.display())]
    Replaced(PathBuf),
    #[error("{} is empty, so its sessions are gone. Restore it from a backup, or remove it to start a new one", .0.display())]
    Empty(PathBuf),
    #[error("{} cannot be read or written: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("an entry cannot be encoded: {0}")]
    Encoding(#[from] serde_json::Error),
    #[error("{} cannot be opened as a journal: {source}. Repair it, or move it aside to start a new one", path.display())]
    Unusable { path: PathBuf, source: rusqlite::Error },
    #[error(
        "{} was written by a newer hakase (format {found}; this one reads up to {known}) and is left as it is. \
         Upgrade hakase, or set HAKASE_HOME to another folder",
        path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{} has format {found}, which only development builds before hakase 0.1.0 wrote, and cannot be opened. \
         Move it aside to start a new journal, or set HAKASE_HOME to another folder",
        path.display()
    )]
    UnreleasedJournal { path: PathBuf, found: u32 },
    #[error(
        "{} has undo format {found}, which only development builds of hakase wrote, and cannot be opened; \
         remove it to start afresh. No session is lost, but the turns so far cannot be undone",
        path.display()
    )]
    UnreleasedUndoStore { path: PathBuf, found: u32 },
    #[error("there is no session \"{0}\"; `hakase sessions list` shows those there are")]
    NoSuchSession(SessionId),
    #[error("there is already a session \"{0}\"; choose another name")]
    Exists(SessionId),
    #[error(
        "session \"{0}\" is running in another process. Follow it with `hakase attach {0}`, steer it with \
         `hakase send {0} TEXT`, or end it with `hakase stop {0}`"
    )]
    Owned(SessionId),
    #[error("that request has already been {}, so this answer does not count", if *approved { "approved" } else { "denied" })]
    AlreadyDecided { approved: bool },
    #[error("that request is no longer open, so this answer does not count")]
    NoLongerOpen,
    #[error("another request with the same key has just been stored; repeat this one to get its result")]
    Repeated,
    #[error("that key was used for a different request; give each request a key of its own")]
    KeyReused,
    /// The requested change is not allowed. The text says why.
    #[error("{0}")]
    Refused(String),
    #[error("the session has stopped")]
    Closed,
}

impl Error {
    /// Returns the outcome with which a session ends when its storage fails.
    pub fn pause(&self) -> Outcome {
        Outcome::Paused { reason: format!("{self}. Nothing is run unrecorded") }
    }

    /// Turns an I/O error into [`Error::DiskFull`] if the disk is full. SQLite reports some of its writes to a full
    /// disk as plain I/O errors.
    fn or_full_disk(self, home: &Home) -> Self {
        let (Self::Database(cause) | Self::Unusable { source: cause, .. }) = &self else { return self };
        let codes = [ErrorCode::SystemIoFailure, ErrorCode::DiskFull, ErrorCode::CannotOpen];
        let may_be_disk = cause.sqlite_error_code().is_some_and(|code| codes.contains(&code));
        if may_be_disk && space::is_full(home) { Self::DiskFull(home.path().to_owned()) } else { self }
    }

    /// Returns a function for `map_err` that adds this path to an I/O error.
    fn file(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }
}

fn explain(error: &rusqlite::Error) -> String {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => format!("the disk that holds the journal is full. {FREE_SPACE}"),
        Some(ErrorCode::DatabaseBusy) => {
            "another process, perhaps a suspended one, keeps the journal locked".to_owned()
        }
        _ => format!("the journal cannot be read or written: {error}"),
    }
}

/// Returns the device and the inode of a file.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// A handle to the journal's database. Its clones share one connection.
#[derive(Clone)]
pub struct Journal {
    connection: Arc<Mutex<Connection>>,
    home: Home,
    /// The database file had this device and inode when it was opened.
    identity: Option<(u64, u64)>,
    barrier: Option<Barrier>,
}

/// Is called after each commit that must outlast a power cut, and returns once that commit is safe elsewhere too.
pub type Barrier = Arc<dyn Fn() + Send + Sync>;

impl Journal {
    /// Opens the journal. Creates the home folder and the database if need be, and migrates an older format.
    pub fn open(home: &Home) -> Result<Self> {
        let journal = Self::connect(home)?;
        space::keep_reserve(home);
        Ok(journal)
    }

    /// Opens the journal for the commands that list and delete sessions, which must work on a full disk too.
    pub fn open_for_cleanup(home: &Home) -> Result<Self> {
        space::release_reserve_if_needed(home);
        Self::connect(home)
    }

    fn connect(home: &Home) -> Result<Self> {
        Home::create_private(&home.run()).map_err(Error::file(home.path()))?;
        let connection = schema::open(&home.database()).map_err(|error| error.or_full_disk(home))?;
        Ok(Self {
            connection: Arc::new(Mutex::new(connection)),
            home: home.clone(),
            identity: identity(&home.database()),
            barrier: None,
        })
    }

    pub fn with_barrier(self, barrier: Barrier) -> Self {
        Self { barrier: Some(barrier), ..self }
    }

    /// Returns whether the database file has been removed or replaced since it was opened. Our writes would then go
    /// to a file that nobody else can open.
    pub fn is_replaced(&self) -> bool {
        identity(&self.home.database()) != self.identity
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Returns whether a newer hakase has migrated the database since it was opened.
    pub fn is_newer(&self) -> bool {
        schema::is_newer(&self.connection())
    }

    /// Runs `work` in one transaction. With `must_sync` the commit survives a power cut, and otherwise only the
    /// death of the process.
    fn commit<T>(&self, must_sync: bool, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        if self.is_replaced() {
            return Err(Error::Replaced(self.home.database()));
        }
        let mut connection = self.connection();
        if must_sync {
            connection.execute_batch("PRAGMA synchronous = FULL")?;
        }
        let commit = || {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let done = work(&transaction)?;
            transaction.commit()?;
            Ok(done)
        };
        let result = commit().map_err(|error: Error| error.or_full_disk(&self.home));
        if must_sync {
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        }
        drop(connection);
        if let Some(barrier) = self.barrier.as_ref().filter(|_| must_sync && result.is_ok()) {
            barrier();
        }
        result
    }

    /// Locks the connection. A panic while it is locked rolls the open transaction back, so it stays usable.
    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock()
    }
}
