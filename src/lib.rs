//! hakase, a terminal AI agent that you can leave alone.
//!
//! This library is the `hakase` program, and a way to run its tasks inside your own. An embedded run is an ordinary
//! session: it is journaled and sandboxed, and the `hakase` commands can follow, steer and resume it.
//!
//! ```no_run
#![doc = include_str!("../examples/embed.rs")]
//! ```

#![deny(missing_docs)]

// From the top layer down; each uses only those after it. `docs/architecture.md` is the map.
mod api;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

mod cli;

mod acp;
mod channels;
mod server;

mod mcp_server;

mod service;

mod actors;

mod ui;

mod agent;
mod agent_files;
mod hooks;
mod plugins;

mod tools;

mod chat;
mod fleet;

mod report;

mod citations;
mod images;
mod knowledge;
mod lsp;
mod mcp;
mod memory;
mod providers;
mod rules;
mod schedule;
mod skills;
mod traces;
mod undo;

mod control;
mod journal;
mod web;

mod extraction;

mod sandbox;

mod workspace;
mod worktrees;

mod documents;

mod config;

mod messages;

use std::process::ExitCode;

pub use api::{Error, Event, Hakase, Outcome, Run, Status, Task};

/// Runs the `hakase` program with this process's arguments and environment.
pub fn main() -> ExitCode {
    init();
    cli::main()
}

/// Must be the first thing that `main` does.
///
/// hakase starts each command, and reads each web page and document, under a copy of the running executable. In such a copy this
/// does that job, and exits.
pub fn init() -> Hakase {
    let helper = if sandbox::keeper::is_this_process() {
        sandbox::keeper::main
    } else if sandbox::is_probe() {
        sandbox::probe
    } else if extraction::worker::is_this_process() {
        extraction::worker::main
    } else if web::extract::reader::is_this_process() {
        web::extract::reader::main
    } else {
        return Hakase(());
    };
    std::process::exit(i32::from(helper() != ExitCode::SUCCESS))
}
