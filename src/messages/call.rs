//! Defines what the journal stores about a tool call: its effect and its result. This is a stored format: add variants
//! and defaulted fields, and change none.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Digest, FileChange, Image, Seq, ShellState};

/// The tool's name in the call that merges a sub-agent's worktree. hakase makes that call, and no model can.
pub const MERGE_TOOL: &str = "merge_worktree";

/// A change to the world outside the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Command,
    /// A call to an MCP server.
    Request,
    /// The inline commands of a skill. After a crash the skill is loaded without them.
    SkillCommands,
    /// A write to a file. After a crash, the hashes show whether it happened, and `result` is the call's
    /// result if it did.
    Write {
        path: PathBuf,
        before: Option<Digest>,
        after: Digest,
        result: Box<ToolResult>,
    },
    /// Writes to several files, which are reconciled like a single one.
    Writes {
        files: Vec<PlannedWrite>,
        result: Box<ToolResult>,
    },
    /// Text is typed into a job's terminal.
    Input,
    /// A sub-agent's changes are merged. The two commits have the workspace's files before and after, so a merge that a
    /// crash has cut off is finished by merging the difference between them.
    Merge {
        before: String,
        after: String,
        changes: Vec<FileChange>,
    },
}

/// How far a call to an MCP server has come. After a crash, the call goes on from its last step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum McpStep {
    /// The server has answered with this JSON, which asks for input. Nothing is in flight.
    InputRequired(String),
    /// The call is about to be sent again, with that input.
    Resent,
    /// The server has asked this, as JSON, while the call was in flight.
    AskedInFlight(String),
    /// The server carries the call on as a task.
    Task { id: String, is_legacy: bool },
}

/// The result of a tool call, with what the call changed about the agent's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    /// What the model reads.
    pub text: String,
    pub ok: bool,
    /// The agent now knows this version of a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saw: Option<FileVersion>,
    /// The call wrote this file, named as the user would name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrote: Option<String>,
    /// How that file changed, in the results that have no `changes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The call's programs changed these files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// How the files in `wrote` and `changed` have changed. Only the user sees this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<FileChange>,
    /// The call's command has not ended, and carries on as the background job with this number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<u32>,
    /// The state of the agent's shell from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<Box<ShellState>>,
    /// This result carries the message at that entry, which therefore leaves the inbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carries: Option<Seq>,
    /// The answer to a question, in the user's words or as the choices that they picked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The call ran this command as a check of the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validates: Option<String>,
    /// The call ran this command for any other purpose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran: Option<String>,
    /// The call deleted this unfinished task of its run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandons: Option<String>,
    /// These MCP tools are offered from now on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<String>,
    /// The rule files of the folder that the call looked at. Each is added to the text, unless the agent has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// Whether the user, their rules or the sandbox did not let the call run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_refused: bool,
    /// Whether the call could not run because its tool is unknown or its arguments are wrong.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_invalid: bool,
    /// The call ran its code in Python.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cell: Option<Box<Cell>>,
    /// The call changed what hakase remembers between sessions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Box<MemoryChange>>,
}

/// One run of Python code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// Identifies the kernel's process. It is `None` for code that ran in a process of its own.
    pub kernel: Option<String>,
    /// The global names that the code has bound.
    pub names: Vec<String>,
    /// Whether the code was interrupted, or its process died.
    pub was_cut_short: bool,
}

/// An item that has been added to the memory, or removed from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryChange {
    pub id: String,
    pub scope: MemoryScope,
    pub text: String,
    pub forgotten: bool,
}

/// Says where an item of the memory applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MemoryScope {
    #[default]
    User,
    Project,
}

impl MemoryScope {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Project => "project",
        }
    }
}

impl ToolResult {
    /// Returns the shell line that the call ran, whether or not it was a validation.
    pub fn command_line(&self) -> Option<&str> {
        self.validates.as_deref().or(self.ran.as_deref())
    }

    /// Returns a change for each file that the call has changed, even for those that were not compared.
    pub fn all_changes(&self) -> Vec<FileChange> {
        let is_compared = |path: &&String| self.changes.iter().any(|change| change.path == **path);
        let others = self.wrote.iter().chain(&self.changed).filter(|path| !is_compared(path));
        let with_diff =
            |path: &String| FileChange { diff: self.diff.clone(), ..FileChange::unmeasured(path.clone()) };
        self.changes.iter().cloned().chain(others.map(with_diff)).collect()
    }

    /// Returns whether the model was told that nobody knows what the call has done.
    pub fn is_effect_unknown(&self) -> bool {
        const WORDINGS: [&str; 4] =
            ["effect is unknown", "unknown effect", "effect of its task", "may or may not"];
        WORDINGS.iter().any(|words| self.text.contains(words))
    }

    pub fn success(text: impl Into<String>) -> Self {
        Self { text: text.into(), ok: true, ..Self::default() }
    }

    pub fn failure(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// A file, with the digest of its content at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub path: PathBuf,
    pub digest: Digest,
}

/// The digests of a file before and after a write. `None` means that the file does not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedWrite {
    pub path: PathBuf,
    pub before: Option<Digest>,
    pub after: Option<Digest>,
}
