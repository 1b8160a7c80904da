//! Lets a keeper hold one program across many calls, and keep it stopped between them.
//!
//! Undo and the git guard watch the workspace only while a call runs. So between two calls the program and all that it
//! has started must not run, and the keeper holds no call's lock.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::keeper::{Report, send_report};
use super::process_tree::{EventWaiter, ProcessTree, Until};
use super::{EndCause, ProcessSpec, descendants};
use crate::messages::Digest;

/// A message from hakase to the keeper of a program that has [`ProcessSpec::is_pausable`] set.
#[derive(Serialize, Deserialize)]
pub(super) enum Control {
    /// Continues the processes for the call that this lock and this note of the git guard belong to.
    Resume { lock: Option<PathBuf>, git_note: Option<PathBuf> },
    /// Does what Ctrl-C does at a terminal.
    Interrupt,
    /// Stops the processes. The keeper answers with [`Report::Paused`].
    Pause,
}

impl ProcessSpec {
    /// Returns the spec for a program that serves many calls, and stays stopped between them.
    pub fn pausable(mut self) -> Self {
        self.is_pausable = true;
        self.restrictions.forbids_self_waking = true;
        self
    }

    /// Returns a digest of the program and its confinement. A running program may serve a later call only if that call
    /// would start it with the same digest.
    pub fn fingerprint(&self) -> Digest {
        let identity =
            |path: &PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino(), file.created().ok()));
        let files: Vec<_> = self.mounted.iter().chain([&self.folder]).map(identity).collect();
        let Self { program, args, folder, env, unset, restrictions, .. } = self;
        Digest::of(
            format!("{program:?}{args:?}{folder:?}{env:?}{unset:?}{restrictions:?}{files:?}").as_bytes(),
        )
    }
}

/// Obeys hakase until the program ends or the socket closes.
pub(super) fn serve(
    spec: &mut ProcessSpec,
    lock: &mut Option<File>,
    tree: &mut ProcessTree,
    waiter: &mut EventWaiter,
    socket: &UnixStream,
) -> EndCause {
    let mut is_paused = false;
    let mut was_interrupted = false;
    let cause = loop {
        let cause = tree.wait(waiter, None, Until::ProgramEnds);
        if cause != EndCause::Stopped || waiter.is_told_to_end() {
            break cause;
        }
        match read_control(socket) {
            None => break cause,
            Some(Control::Resume { lock: path, git_note }) => {
                spec.lock = path;
                spec.git_note = git_note;
                let Ok(taken) = spec.take_lock() else { break cause };
                *lock = taken;
                is_paused = false;
                descendants::signal_programs(spec.wrappers, Signal::CONT);
            }
            Some(Control::Interrupt) => {
                was_interrupted = true;
                descendants::signal_programs(spec.wrappers, Signal::INT);
            }
            Some(Control::Pause) => {
                let stopped = descendants::stop_programs(spec.wrappers);
                is_paused = true;
                // The call may have been abandoned, and then nobody else compares git's files.
                if std::mem::take(&mut was_interrupted) {
                    spec.guard_git();
                }
                spec.git_note = None;
                if let Some(lock) = lock.take() {
                    let _ = lock.set_modified(SystemTime::now());
                }
                send_report(socket, &Report::Paused { others: stopped.saturating_sub(1) });
            }
        }
    };
    if is_paused {
        descendants::signal_all(Signal::KILL);
    }
    cause
}

/// Reads one line, and no byte beyond it, since the keeper waits on the socket and not on a buffer.
fn read_control(mut socket: &UnixStream) -> Option<Control> {
    let mut line = Vec::new();
    let mut byte = [0];
    while byte != *b"\n" {
        socket.read_exact(&mut byte).ok()?;
        line.extend(byte);
    }
    serde_json::from_slice(&line).ok()
}
