//! The running program: a supervision tree, with one file for each actor in it.
//!
//! Actors hold nothing that the journal does not. A message is a doorbell, and a restart is a fresh read.

mod agent;
mod approval;
mod attendance;
mod background_jobs;
mod control;
mod count_guard;
mod crash_policy;
mod dispatcher;
mod headless;
mod images;
mod limits;
mod local_model;
mod mcp_server;
mod model_call;
mod office;
mod outbox;
mod presence;
mod progress;
mod registry;
mod reminders;
mod resume_guard;
mod run;
mod scheduler;
mod session;
mod shutdown;
mod stage;
mod summarizer;
mod supervision;
mod tool_runner;
mod tui;
mod ui;
mod watchdog;

pub use background_jobs::{end_all as end_jobs, until_one_ends as until_a_job_ends};
pub use headless::run;
pub use office::{LaunchFailure, SchedulerState, SessionLauncher};
pub use reminders::until_one_is_due as until_a_reminder;
pub use resume_guard::begin_resume;
pub use run::RunSpec;
pub use shutdown::StopSource;
pub use stage::SessionHost;
