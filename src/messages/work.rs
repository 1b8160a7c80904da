//! Defines the record of what a call or a turn has done: the files that it changed, and the checks that it ran.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What has happened to one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileChange {
    /// The path, as the user would name it.
    pub path: String,
    #[serde(flatten)]
    pub extent: ChangeExtent,
    /// The hunks of a unified diff, or a note in parentheses on why there are none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// What the whole turn has done to the file so far, if it had changed the file before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_turn: Option<ChangeExtent>,
}

/// The kind and the size of a change. The counts are of lines, and are 0 if the file could not be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ChangeExtent {
    pub kind: ChangeKind,
    pub added: usize,
    pub removed: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Created,
    #[default]
    Modified,
    Deleted,
    /// The file has the contents that it had before.
    Unchanged,
}

/// The latest result of a test run, or of another command that checks the work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub command: String,
    pub ok: bool,
}

/// What a turn has done, with its sub-agents and its earlier runs. It comes from the journal, not from the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnSummary {
    pub files: Vec<FileChange>,
    pub checks: Vec<CheckResult>,
    /// The running time. The time between a stop and a resume does not count.
    pub duration_ms: u64,
}

impl FileChange {
    /// Returns a change of which only the path is known.
    pub fn unmeasured(path: String) -> Self {
        Self { path, ..Self::default() }
    }

    /// Returns whether this stands for the files that a long list leaves out, as in "(12 more)".
    pub fn is_remainder(&self) -> bool {
        self.path.starts_with('(') && self.path.ends_with(" more)")
    }
}

impl TurnSummary {
    /// Takes in a later change. A file that is back as it was before the turn leaves the list.
    pub fn add_change(&mut self, change: &FileChange) {
        let extent = change.in_turn.unwrap_or(change.extent);
        let latest = FileChange { extent, ..FileChange::unmeasured(change.path.clone()) };
        let place = self.files.binary_search_by(|file| file.path.cmp(&change.path));
        match (place, extent.kind) {
            (Ok(index), ChangeKind::Unchanged) => _ = self.files.remove(index),
            (Err(_), ChangeKind::Unchanged) => {}
            (Ok(index), _) => self.files[index] = latest,
            (Err(index), _) => self.files.insert(index, latest),
        }
    }
}
