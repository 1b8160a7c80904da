//! The running program, which is a supervision tree of actors.
//!
//! An actor holds nothing that the journal does not. A message only tells it to read the journal again, and a restart
//! is one more such read.
//!
//! Each module uses only those that are listed after it:
//!
//! - `ui` has the actors that feed a TUI or print a run line by line.
//! - `scheduler` runs the sessions that nobody attends, and delivers the outbox.
//! - `channel` runs each chat channel, and `server` gives the HTTP server threads of its own.
//! - `session` has the host of one session, and the actors of one run.
//! - `runtime` is the part of the tree that all the sessions of a process share.
//! - `local_model` keeps `llama-server` running.
//! - `supervision` restarts whatever crashes.

mod channel;
mod listeners;
mod local_model;
mod runtime;
mod scheduler;
mod server;
mod session;
mod stop_source;
mod supervision;
mod ui;

pub use runtime::Runtime;
pub use scheduler::{LaunchFailure, MAX_RUNS, SchedulerState, SessionLauncher};
pub use server::ServerTask;
pub use session::{
    CompactionError, RunSpec, SessionHost, begin_resume, finished_event, finished_event_at, session_report,
    stop_job, store_job_ends, until_a_job_ends, until_a_reminder_is_due,
};
pub use stop_source::StopSource;
pub use ui::{HeadlessUi, TuiActor, run_headless};
