//! The running program: a supervision tree, with one file for each actor in it.
//!
//! Actors hold nothing that the journal does not. A message is a doorbell, and a restart is a fresh read.

mod agent;
mod approval;
mod attendance;
mod audience;
mod control;
mod counted;
mod dispatcher;
mod guardian;
mod headless;
mod jobs;
mod local_model;
mod mcp_server;
mod meter;
mod model_call;
mod office;
mod outbox;
mod probation;
mod pulses;
mod reminders;
mod run;
mod scheduler;
mod session;
mod sights;
mod stage;
mod stops;
mod summariser;
mod supervision;
mod switchboard;
mod tool_runner;
mod tui;
mod ui;
mod watchdog;

pub use headless::run;
pub use jobs::{end_all as end_jobs, until_one_ends as until_a_job_ends};
pub use office::{Clerk, LaunchFailure, Office};
pub use probation::begin_resume;
pub use reminders::until_one_is_due as until_a_reminder;
pub use run::Launch;
pub use stage::Stage;
pub use stops::Stops;
