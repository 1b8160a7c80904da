//! A scratch home and workspace around the binary, and the model that it talks to.

mod api;
mod cron;
mod editor;
pub mod issuer;
mod model;
mod pdf;
mod peer;
mod rig;
mod script;
mod site;
mod slack;
mod telegram;
mod terminal;
mod wires;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use api::{Api, Reply};
pub use cron::{DaemonGuard, Hook};
pub use editor::Editor;
pub use pdf::pdf;
pub use peer::Peer;
pub use rig::{KEY, Printed, Rig, Running, events};
pub use script::*;
pub use serde_json::{Value, json};
pub use site::{MCP_SERVER, Site, fetch, mock_mcp};
pub use slack::Slack;
pub use telegram::Telegram;
pub use terminal::{Terminal, open_pty};
pub use wires::{Request, WIRES, Wire};

/// A command that notes its start and then runs until the file `release` appears.
pub const HELD: &str =
    "echo so-far; echo once >> log; while [ ! -e release ]; do sleep 0.02; done; echo the-end";

/// Runs another program to its end. If it fails, what it has printed is part of the test's own failure.
#[track_caller]
pub fn run_to_success(command: &mut Command) {
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&printed));
}

/// Runs a shell line in a folder that is kept between runs, and returns that folder.
pub fn install(name: &str, line: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    run_to_success(Command::new("sh").args(["-c", line]).current_dir(&folder));
    folder
}

/// Returns the path of Node 22 or later. It is installed with micromamba if the system's is older.
pub fn recent_node() -> PathBuf {
    let is_recent = |node: &Path| {
        Command::new(node).args(["-e", "process.exit(+!fs.globSync)"]).status().is_ok_and(|end| end.success())
    };
    let path = std::env::var_os("PATH").unwrap();
    let mut on_path = std::env::split_paths(&path).map(|folder| folder.join("node"));
    on_path.find(|node| is_recent(node)).unwrap_or_else(|| {
        let line = "flock . sh -c \"test -x env/bin/node || micromamba create -qy -p ./env -c conda-forge 'nodejs>=22'\"";
        install("node", line).join("env/bin/node")
    })
}

/// The ways in which commands are confined on the kernels that users have, with these sandbox settings on top.
pub fn sandboxes(more: Value) -> Vec<Value> {
    [sandboxes_with_mounts(more.clone()), sandboxes_without_mounts(more)].concat()
}

pub fn sandboxes_with_mounts(more: Value) -> Vec<Value> {
    if cfg!(target_os = "macos") {
        return vec![sandbox_settings(json!({}), &more)];
    }
    let sandboxes =
        [json!({}), json!({"landlock_abi": 4}), json!({"landlock_abi": 0}), json!({"mode": "bubblewrap"})];
    sandboxes.map(|sandbox| sandbox_settings(sandbox, &more)).into()
}

pub fn sandboxes_without_mounts(more: Value) -> Vec<Value> {
    let sandboxes = [json!({"namespaces": false}), json!({"namespaces": false, "landlock_abi": 2})];
    sandboxes.map(|sandbox| sandbox_settings(sandbox, &more)).into()
}

fn sandbox_settings(mut sandbox: Value, more: &Value) -> Value {
    sandbox.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"sandbox": sandbox})
}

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

/// A PNG file of this size.
pub fn png(width: u32, height: u32) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(width, height).write_to(&mut file, image::ImageFormat::Png).unwrap();
    file.into_inner()
}
