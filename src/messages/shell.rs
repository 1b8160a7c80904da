//! Defines what outlasts one command: the state of an agent's shell, and its background jobs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::CallId;

/// How an agent's shell differs from a fresh one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellState {
    /// The working directory, or `None` if that is the workspace.
    pub folder: Option<PathBuf>,
    pub variables: BTreeMap<String, Variable>,
}

/// A change to an environment variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variable {
    Set(String),
    Unset,
    /// The variable is set. Its value may be a secret, so it is kept only in memory.
    Withheld,
}

/// A command that runs in the background.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackgroundJob {
    /// The call that started it.
    pub call: CallId,
    pub process_id: u32,
    pub command: String,
    /// Whether it runs on when its run is over, until somebody stops it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_terminal: bool,
}
