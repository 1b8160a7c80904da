//! One session's part of the tree: its host, which lasts while this process holds the session, and the actors of a run.
//!
//! The actors are `agent`, `tool_runner`, `dispatcher`, `background_jobs`, `reminders`, `watchdog`, `control` and
//! `mcp_server`. `run` starts and stops them. The other files hold the state that they share.

mod agent;
mod background_jobs;
mod channel;
mod commits;
mod context;
mod control;
mod count_guard;
mod crash_policy;
mod dispatcher;
mod holding;
mod host;
mod isolation;
mod language_server;
mod limit_checks;
mod limits;
mod mailboxes;
mod mcp_server;
mod presence;
mod progress;
mod python_kernel;
mod registry;
mod reminders;
mod resume_guard;
mod run;
mod services;
mod session_end;
mod summary;
mod tool_runner;
mod traces;
mod watchdog;

pub use agent::CompactionError;
pub use background_jobs::{stop_job, store_job_ends, until_a_job_ends};
pub use context::RunContext;
pub use count_guard::CountGuard;
pub use host::{Lifetime, SHUTDOWN_LIMIT, SessionHost, UI_ACTOR};
pub use reminders::until_a_reminder_is_due;
pub use resume_guard::begin_resume;
pub use run::RunSpec;
pub use summary::{finished_event, finished_event_at, session_report};
