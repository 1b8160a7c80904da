//! Defines what an approval allows, for one call or for a project.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One thing that the user allows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "subject", rename_all = "snake_case")]
pub enum Grant {
    /// Reading a file, folder or socket that is otherwise closed. The path has its links resolved.
    Read(PathBuf),
    Write(PathBuf),
    /// Passing the secret variable of this name to a command.
    Variable(String),
    /// Running exactly this command, inside the sandbox.
    Command(String),
    /// Running exactly this command, outside the sandbox.
    Unconfined(String),
    /// Making any call of a tool for which `sandbox.permissions` says to ask.
    Tool(String),
    /// Running commands although a protection cannot be enforced here.
    Despite(ProtectionGap),
}

/// A protection that cannot be enforced on this machine or in this workspace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProtectionGap {
    NoSandbox,
    /// Without namespaces, nothing inside the workspace or the shared `/tmp` can be closed.
    OpenSecrets,
    /// Neither Landlock nor the keeper can check where a signal goes.
    OpenSignals,
    /// Undo has no copy of some files, and they cannot be made read-only.
    UncopiedFiles,
    /// The workspace is too large to list.
    UnlistedFiles,
}

impl Grant {
    /// Returns whether one approval holds for the project from then on, because the question would be the
    /// same for every command.
    pub fn is_asked_once(&self) -> bool {
        matches!(self, Self::Despite(_))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Read(path) => write!(out, "read {}", path.display()),
            Self::Write(path) => write!(out, "change {}", path.display()),
            Self::Variable(name) => write!(out, "get the variable {name}"),
            Self::Command(line) => write!(out, "run `{line}`"),
            Self::Unconfined(line) => write!(out, "run `{line}` outside the sandbox"),
            Self::Tool(name) => write!(out, "use {name}"),
            Self::Despite(ProtectionGap::NoSandbox) => out.write_str("run commands with no sandbox"),
            Self::Despite(ProtectionGap::OpenSecrets) => {
                out.write_str("run commands that can read the workspace's secrets")
            }
            Self::Despite(ProtectionGap::OpenSignals) => {
                out.write_str("run commands that can end your other programs")
            }
            Self::Despite(ProtectionGap::UncopiedFiles) => {
                out.write_str("run commands that can destroy files with no copy")
            }
            Self::Despite(ProtectionGap::UnlistedFiles) => {
                out.write_str("run commands in a workspace too large to protect")
            }
        }
    }
}
