//! What outlasts one command: the state of an agent's shell, and its background jobs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::CallId;

/// How an agent's shell differs from a fresh one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellState {
    /// `None` for the workspace.
    pub folder: Option<PathBuf>,
    pub variables: BTreeMap<String, Variable>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variable {
    Set(String),
    Unset,
    /// Its value may be a secret, so it is only in memory.
    Withheld,
}

/// A job in the background.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackgroundJob {
    /// The call that started it.
    pub call: CallId,
    pub process_id: u32,
    pub command: String,
}
