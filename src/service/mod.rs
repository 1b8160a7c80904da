//! Every use case, once. The CLI, the TUI, the library and the daemon translate to these calls, and decide nothing.
//!
//! A command checks who is asking, hides secrets, stores its entry, and only then tells the process that runs the
//! session, which may be this one or another. A query returns data, and never text for a screen. The service asks no
//! questions: it returns a preview or an error that says what is missing, and the front end calls again.
//!
//! One `Service` can run many sessions at once. They share its local model.

mod agents;
mod attachments;
mod board;
mod caller;
mod chats;
mod cron;
mod daemon;
mod diff;
mod error;
mod events;
mod export;
mod files;
mod fleet;
mod following;
mod import;
mod inbox;
mod interactive;
mod jobs;
mod library;
mod listings;
mod memory;
mod models;
mod output_schema;
mod permissions;
mod plans;
mod plugins;
mod progress;
mod prune;
mod remote;
mod report;
mod rewind;
mod scheduling;
mod servers;
mod sessions;
mod settings;
mod shell_line;
mod steering;
#[cfg(test)]
mod tests;
mod tokens;
mod trust;
mod turns;
mod unattended;
mod undo;
mod usage;
mod user_command;
mod worktrees;

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::attachments::{AttachedFile, FileSource, UserInput};
pub use self::board::TaskRequest;
pub use self::caller::{Authority, Caller, Notice};
pub use self::chats::{ChannelStatus, RequestText};
pub use self::cron::{JobRequest, JobRun, SavedJob, ScheduleStatus, WatchRequest};
pub use self::error::{Error, Result};
pub use self::events::Presence;
pub use self::fleet::{Fleet, Letter, Placement, Replica};
pub use self::following::{Cursor, EventRange, Followers};
pub use self::import::{ImportReport, ImportResult, ImportedItem};
pub use self::inbox::InboxAnswer;
pub use self::interactive::{Due, InteractiveSession, RunInfo, SessionServers};
pub use self::jobs::RunningJob;
pub use self::library::Library;
pub use self::listings::{JobRow, RunRow, SessionRow};
pub use self::models::ModelChoice;
pub use self::plans::Planning;
pub use self::plugins::{PluginOffer, PluginReport};
pub use self::progress::Progress;
pub use self::prune::PruneRequest;
pub use self::rewind::{RewindPreview, RewindReport, RewindRequest};
pub use self::scheduling::FrontEnds;
pub use self::servers::ServerInfo;
pub use self::settings::real_folder;
pub use self::steering::{Delivery, Stopped};
pub use self::tokens::{Scope, Token};
pub use self::trust::{TrustOffer, TrustReport};
pub use self::turns::{Resumed, StartTurn, Turn};
pub use self::unattended::Detached;
pub use self::undo::{UndoLine, UndoPreview, UndoReport, UndoRequest};
pub use self::usage::UsageSummary;
use crate::actors::Runtime;
pub use crate::actors::{HeadlessUi, MAX_RUNS, ServerTask, StopSource, TuiActor};
use crate::config::{Environment, Flags, Home};
use crate::journal::Journal;
pub use crate::journal::{Change as TaskChange, Filter as TaskFilter, RequestKey, SessionInfo, SessionQuery};
pub use crate::undo::Estimate as UndoEstimate;

/// File tools and scans run on this many threads. More would only wait for the same disk.
const BLOCKING_THREADS: usize = 16;

/// The front door. A clone is cheap, and shares the sessions and the database connection.
#[derive(Clone)]
pub struct Service {
    pub env: Environment,
    pub home: Home,
    /// The settings that the caller has given on top of the files.
    flags: Flags,
    caller: Caller,
    runtime: Arc<Runtime>,
    journal: Arc<Mutex<Option<Journal>>>,
}

impl Service {
    /// Starts no actor and opens no database until one is needed.
    pub fn open(env: &Environment, flags: Flags, caller: Caller) -> Result<Self> {
        let home = Home::find(env)?;
        Ok(Self { env: env.clone(), home, flags, caller, runtime: Runtime::new(), journal: Arc::default() })
    }

    /// Creates the database if there is none, or says why that cannot be done.
    pub fn prepare_database(&self) -> Result<()> {
        self.journal().map(drop)
    }

    /// Returns the connection that the actors use too, so a query on it must be quick.
    fn journal(&self) -> Result<Journal> {
        let mut journal = self.journal.lock();
        match &*journal {
            Some(journal) => Ok(journal.clone()),
            None => Ok(journal.insert(Journal::open(&self.home)?).clone()),
        }
    }

    /// Runs a query that may take long on a thread and a connection of its own, so that no actor waits for it.
    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Journal) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let home = self.home.clone();
        off_thread(move || query(&Journal::open(&home)?)).await
    }
}

/// Runs work that blocks on a thread of the pool, so that it holds up no actor.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}

/// Runs a front end's work, and all actors with it, on the calling thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS)
        .build()?;
    let result = runtime.block_on(work);
    // A thread may be stuck on a pipe that nobody reads.
    runtime.shutdown_background();
    Ok(result)
}
