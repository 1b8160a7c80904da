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
mod knowledge;
mod mcp;
mod providers;
mod rules;
mod schedule;
mod skills;
mod undo;

mod control;
mod journal;
mod web;

mod documents;
mod sandbox;

mod config;

mod messages;

use std::process::ExitCode;

/// Runs the program with this process's arguments and environment.
///
/// Call it first thing in `main`: hakase starts each command, and reads each web page, under a copy of its
/// own executable, which must take up that job before anything else happens.
pub fn main() -> ExitCode {
    if sandbox::keeper::is_this_process() {
        sandbox::keeper::main()
    } else if web::reading::reader::is_this_process() {
        web::reading::reader::main()
    } else {
        cli::main()
    }
}
