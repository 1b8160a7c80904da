//! The journal: every session's entries, in one SQLite database, and the long outputs beside it.
//!
//! Calls block. A commit takes a fraction of a millisecond, and doing it in place is what lets an actor
//! read, decide and write with nothing in between.

mod blobs;
mod board;
mod entries;
mod feed;
mod health;
mod imports;
mod log;
pub mod notes;
mod outputs;
mod ownership;
mod pending;
mod removal;
mod replay;
mod schema;
mod search;
mod sessions;
pub mod snapshots;
mod spending;
mod timetable;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, TransactionBehavior};

pub use board::{Board, BoardError, Change, Filter};
pub use entries::{Guard, Selection};
pub use feed::{Feed, Signal};
pub use imports::Intake;
pub use log::{Listener, Log};
pub use outputs::{Spool, hash_file};
pub use ownership::Ownership;
pub use pending::JobRecord;
pub use removal::Sweepings;
pub use sessions::{Prompt, SessionInfo};
pub use timetable::Timetable;

use crate::config::Home;
use crate::messages::{Outcome, SessionId};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the journal cannot be read or written: {0}")]
    Database(#[from] rusqlite::Error),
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
    Newer { path: PathBuf, found: u32, known: usize },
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
    /// A change to the timetable that is not allowed, and why.
    #[error("{0}")]
    Refused(String),
    #[error("the session has stopped")]
    Closed,
}

impl Error {
    /// How a session ends when its storage fails.
    pub fn pause(&self) -> Outcome {
        Outcome::Paused {
            reason: format!("{self}. Nothing is run unrecorded; free some space or fix the cause"),
        }
    }

    fn file(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }
}

#[derive(Clone)]
pub struct Journal {
    connection: Arc<Mutex<Connection>>,
    home: Home,
}

impl Journal {
    /// Creates the home folder and the database if need be, and brings an older format up to date.
    pub fn open(home: &Home) -> Result<Self> {
        Home::create_private(&home.run()).map_err(Error::file(home.path()))?;
        Ok(Self { connection: Arc::new(Mutex::new(schema::open(&home.database())?)), home: home.clone() })
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn is_newer(&self) -> bool {
        schema::is_newer(&self.connection())
    }

    /// All of `work` or none. With `must_sync` it outlasts a power cut, and otherwise only the process.
    fn commit<T>(&self, must_sync: bool, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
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
        let result = commit();
        if must_sync {
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        }
        result
    }

    /// A panic while this is held rolls its transaction back, so the connection stays usable.
    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
