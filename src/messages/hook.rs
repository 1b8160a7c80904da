//! Defines hooks, which are the user's programs that run at fixed points of an agent's work, and what the journal
//! stores about their runs.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CallId, Digest, FileChange, Seq};

/// The end of the reason for a turn whose prompt a hook has refused. Resuming such a turn is of no use.
pub const SEND_ANOTHER_PROMPT: &str = "Send another prompt to go on.";

/// A point at which hooks run. The names are those of Claude Code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HookEvent {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    PostToolUse,
    PostToolUseFailure,
    Notification,
    SubagentStart,
    SubagentStop,
    Stop,
    PreCompact,
    PostCompact,
    SessionEnd,
}

impl HookEvent {
    pub const ALL: [Self; 13] = [
        Self::SessionStart,
        Self::UserPromptSubmit,
        Self::PreToolUse,
        Self::PermissionRequest,
        Self::PostToolUse,
        Self::PostToolUseFailure,
        Self::Notification,
        Self::SubagentStart,
        Self::SubagentStop,
        Self::Stop,
        Self::PreCompact,
        Self::PostCompact,
        Self::SessionEnd,
    ];

    /// Returns whether the event comes when an agent has given its answer.
    pub fn is_stop(self) -> bool {
        matches!(self, Self::Stop | Self::SubagentStop)
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A hook that may run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub event: HookEvent,
    /// The names, or the regular expression, of the tools or other subjects that the hook is for.
    pub matcher: String,
    /// A rule such as `Bash(git *)` that a call must match as well. It may be empty.
    pub condition: String,
    pub action: HookAction,
    pub timeout_ms: u64,
    /// Whether the agent goes on without waiting for the hook.
    pub is_async: bool,
    /// Whether the hook runs only once in a session.
    pub is_once: bool,
    /// Whether any failure blocks what the hook is about, as exit code 2 does.
    pub blocks_on_failure: bool,
    /// The file and line that define the hook.
    pub origin: String,
    /// The variables that the hook's process gets, such as its plugin's folder.
    pub variables: Vec<(String, String)>,
    /// For a project's hook, the scripts as they were when the user trusted it.
    pub trusted_scripts: Option<TrustedScripts>,
}

/// What a hook does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookAction {
    /// A shell runs this line.
    Shell(String),
    /// This program runs with these arguments, and with no shell.
    Program(Vec<String>),
    /// The input is posted to this address. A header may use the variables that `variables` names.
    Http { url: String, headers: Vec<(String, String)>, variables: Vec<String> },
}

impl HookAction {
    /// Returns the command or the address.
    pub fn text(&self) -> String {
        match self {
            Self::Shell(text) | Self::Http { url: text, .. } => text.clone(),
            Self::Program(words) => words.join(" "),
        }
    }
}

/// The digest of the scripts in a project's folder that the command line of a hook or an MCP server runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustedScripts {
    pub line: String,
    pub project: PathBuf,
    pub digest: Digest,
}

/// What a run of a hook is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookSubject {
    Call(CallId),
    /// The entry that gave rise to the event, such as a prompt or an answer.
    Entry(Seq),
}

/// A run of a hook that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookRun {
    /// The id follows from the event, the subject and the hook, so a resume finds the run again.
    pub id: CallId,
    pub event: HookEvent,
    pub subject: HookSubject,
    /// The file and line that define the hook. Its command is not stored, since that may hold a credential.
    pub origin: String,
    pub answer: HookAnswer,
    /// The files that the hook has changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<FileChange>,
}

/// What a hook has said with its exit code and its output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookAnswer {
    pub decision: Option<HookDecision>,
    /// The reason for the decision.
    pub reason: String,
    /// Text for the model.
    pub context: String,
    /// Text for the user.
    pub message: String,
    /// The reason why the agent must stop working, if it must.
    pub stop: Option<String>,
    /// Why the hook gave no answer of its own.
    pub failure: Option<String>,
    /// The JSON of the arguments with which the call is to run instead.
    pub updated_input: Option<String>,
    /// The text that the model reads in place of the call's result.
    pub updated_output: Option<String>,
}

/// A hook's decision. The variants are ordered from the loosest to the strictest, and the strictest one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookDecision {
    Allow,
    Ask,
    Block,
}

impl HookAnswer {
    pub fn blocks(&self) -> bool {
        self.decision == Some(HookDecision::Block)
    }
}
