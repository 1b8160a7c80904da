//! hakase, a terminal AI agent that you can leave alone.
//!
//! The modules are listed from the top layer down; each uses only those after it.
//! `docs/architecture.md` is the map. The library's interface is the program itself:
//! [`main`] is all that it exports.

mod cli;

mod actors;

mod ui;

mod agent;

mod tools;

mod images;
mod providers;
mod skills;
mod undo;

mod control;
mod journal;
mod web;

mod sandbox;

mod config;

mod messages;

use std::process::ExitCode;

/// Runs the program with this process's arguments and environment.
///
/// Call it first thing in `main`: hakase starts each command under a copy of its own executable,
/// which must become the keeper before anything else happens.
pub fn main() -> ExitCode {
    if sandbox::keeper::is_this_process() { sandbox::keeper::main() } else { cli::main() }
}
