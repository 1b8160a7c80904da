//! Keeps a session in a bucket, so that any machine can carry it on.
//!
//! # Logs
//!
//! A *log* holds one session, or one job with its runs. It is a series of numbered `segment`s, each with some commits of
//! the journal and the files that have changed with them. Reading it from the start, or from a checkpoint, gives a
//! home and a workspace in which an ordinary resume works.
//!
//! # Owners
//!
//! A segment is written only if its number is free. A worker becomes the `owner` of a log by writing the next segment.
//! That is the number which the earlier owner needs next, so the earlier one can store nothing more, and therefore
//! starts nothing more.
//!
//! # Letters
//!
//! Only the owner writes to a log. Anybody else puts a letter into the log's `inbox`, and has Temporal ring for a worker.
//!
//! # Keys
//!
//! ```text
//! sessions/LOG/log/N            the segments
//! sessions/LOG/checkpoints/N    all that the segments up to N add up to
//! sessions/LOG/packs/NAME       the contents of files that do not fit into their segment
//! sessions/LOG/inbox/NAME       the letters that no owner has taken yet
//! sessions/LOG/decisions/CALL   the first answer to each request for approval
//! index/LOG, jobs/LOG           a summary of each log, and of each that has jobs
//! ```
//!
//! The bucket and Temporal are reached through `hakase-fleet`, so that this package needs neither's crates.

mod bucket;
pub mod inbox;
mod log;
mod owner;
mod restore;
mod scan;
mod segment;
mod session_folder;
pub mod summary;
#[cfg(test)]
mod tests;

use std::io;

pub use self::bucket::Bucket;
pub use self::log::{Log, LogState};
pub use self::owner::Owner;
pub use self::restore::restore;
pub use self::scan::upload;
pub use self::segment::{
    Base, FileKind, FileRecord, Manifest, Origin, Receipt, Repository, escape, unescape,
};
pub use self::session_folder::{SessionFolder, WORK};
use crate::journal;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bucket or Temporal has refused, or cannot be reached.
    #[error("{0}")]
    Service(String),
    #[error("hakase-fleet does not answer: {0}")]
    Socket(io::Error),
    #[error("another worker has taken this session over")]
    TakenOver,
    #[error("{key} was written by a newer hakase, and is left as it is; upgrade hakase on this machine")]
    Newer { key: String },
    #[error("{key} in the bucket is damaged or missing ({cause}); restore it from a backup of the bucket")]
    Damaged { key: String, cause: String },
    #[error(
        "the folder holds {}, and \"fleet.max_workspace_bytes\" allows {}. Its largest file is {largest}. Put what the task \
         does not need in .gitignore, or raise that setting",
        crate::messages::text::size(*bytes),
        crate::messages::text::size(*limit)
    )]
    TooLarge { bytes: u64, limit: u64, largest: String },
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    fn damaged(key: &str, cause: impl ToString) -> Self {
        Self::Damaged { key: key.to_owned(), cause: cause.to_string() }
    }
}
