//! The running program: a supervision tree, with one file for each actor in it.
//!
//! Actors hold nothing that the journal does not. A message is a doorbell, and a restart is a fresh read.

mod agent;
mod approval;
mod audience;
mod control;
mod counted;
mod dispatcher;
mod jobs;
mod local_model;
mod meter;
mod model_call;
mod probation;
mod pulses;
mod runtime;
mod session;
mod sights;
mod summariser;
mod supervision;
mod switchboard;
mod tool_runner;
mod tree;
mod ui;
mod watchdog;

pub use probation::begin_resume;
pub use runtime::{Launch, run};
