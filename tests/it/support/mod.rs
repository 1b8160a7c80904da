//! A scratch home and workspace around the binary, and the model that it talks to.

mod cron;
mod model;
mod rig;
mod script;
mod site;
mod terminal;
mod wires;

use std::time::{Duration, Instant};

pub use cron::{DaemonGuard, Hook};
pub use rig::{KEY, Rig, Running, events};
pub use script::*;
pub use serde_json::{Value, json};
pub use site::{MCP_SERVER, Site, fetch, mock_mcp};
pub use terminal::Terminal;
pub use wires::{Request, WIRES, Wire};

/// A command that notes its start and then runs until the file `release` appears.
pub const HELD: &str =
    "echo so-far; echo once >> log; while [ ! -e release ]; do sleep 0.02; done; echo the-end";

/// Waits for something that another process does.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(3));
    }
}

/// Asserts that a text holds each of the parts.
#[track_caller]
pub fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
