//! Defines the events that a front end receives. `--json` prints them, one per line.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    AgentId, ApprovalRequest, CallId, CitationAudit, Decision, FileChange, HookDecision, HookEvent,
    MemoryChange, Origin, Outcome, RejectionReason, Role, Seq, SessionId, Spent, Status, StopCause,
    Timestamp, TurnSummary, Usage,
};

/// Something that has happened in a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub kind: EventKind,
    pub session: SessionId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentId>,
    pub at: Timestamp,
}

/// What an event says. The deltas, `status`, `tool_output`, `rate_limited` and `server_log` are previews, which a slow
/// reader may miss. The rest come from the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventKind {
    SessionStarted {
        workspace: PathBuf,
        resumed: bool,
    },
    /// The user's request, or a sub-agent's goal.
    Prompt {
        text: String,
        /// The names of the attachments.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<String>,
    },
    Interjection {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<String>,
        /// The message's position in the journal.
        entry: Seq,
    },
    /// The request for the reply that follows included every entry up to this one. `--json` leaves this event
    /// out.
    Heard {
        upto: Seq,
    },
    /// A piece of a reply that is still being written, and that a retry would replace.
    TextDelta {
        text: String,
    },
    ThinkingDelta {
        text: String,
    },
    /// What an agent is waiting for, when that is not the model's reply.
    Status {
        text: String,
    },
    /// The whole text of a stored reply.
    Text {
        text: String,
    },
    Thinking {
        text: String,
    },
    Usage {
        model: String,
        #[serde(flatten)]
        usage: Usage,
    },
    ToolStarted {
        call: CallId,
        tool: String,
        summary: String,
    },
    /// The last lines that a running command has printed. Each such event replaces the one before.
    ToolOutput {
        call: CallId,
        text: String,
    },
    ToolFinished {
        call: CallId,
        tool: String,
        ok: bool,
        output: String,
        /// The change to the file that the call wrote, as a unified diff.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        diff: Option<String>,
        /// Each file that the call has changed, whether through a file tool or a command.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<FileChange>,
    },
    DelegationStarted {
        call: CallId,
        sub_agent: AgentId,
        role: Role,
        goal: String,
        origin: Origin,
    },
    DelegationFinished {
        call: CallId,
        sub_agent: AgentId,
        status: Status,
        tool_calls: usize,
        files_written: Vec<String>,
        #[serde(flatten)]
        audit: CitationAudit,
    },
    Question {
        call: CallId,
        question: String,
        choices: Vec<String>,
        multi_select: bool,
    },
    ApprovalRequested(ApprovalRequest),
    ApprovalDecided(Decision),
    JobStarted {
        process_id: u32,
        command: String,
        /// Whether it runs on when the run is over.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keep: bool,
    },
    JobEnded {
        process_id: u32,
        command: String,
        ok: bool,
        end: String,
    },
    /// One of the user's hooks has run.
    HookFinished {
        event: HookEvent,
        /// The file and line that define the hook.
        origin: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        decision: Option<HookDecision>,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        reason: String,
        /// What the hook has for the user.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        message: String,
        /// Why the hook gave no answer of its own.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        failure: Option<String>,
    },
    /// A sub-agent works in a worktree of its own. Its changes reach the workspace with the call `merge_worktree`.
    WorktreeOpened {
        folder: PathBuf,
        branch: String,
    },
    /// The files of the session's worktree are in this commit of its branch.
    Committed {
        branch: String,
        commit: String,
    },
    /// The agent has changed what hakase remembers between sessions.
    MemoryChanged(MemoryChange),
    /// A reminder that the agent had set has come due.
    Reminder {
        text: String,
    },
    /// The user has undone changes to `count` files, of which `files` names at most 100.
    Undone {
        files: Vec<String>,
        count: usize,
    },
    Retrying {
        attempt: u32,
        max_attempts: u32,
        delay_ms: u64,
        until: Timestamp,
        reason: String,
    },
    /// A call is held back by a rate limit that another agent or process ran into.
    RateLimited {
        until: Timestamp,
    },
    ModelChanged {
        from: String,
        to: String,
        reason: String,
    },
    /// `vision_model` has put an image into words.
    ImageDescribed {
        image: String,
        model: String,
        text: String,
    },
    Compacted {
        method: CompactionMethod,
        tokens_before: u64,
        tokens_after: u64,
    },
    /// The user's `--verify` command has run.
    Verified {
        command: String,
        ok: bool,
        output: String,
    },
    /// The last `text` was meant as the answer, and was not accepted.
    SentBack {
        reason: RejectionReason,
    },
    ActorRestarted {
        actor: String,
        reason: String,
    },
    /// A line that an MCP server has logged.
    ServerLog {
        server: String,
        text: String,
    },
    Warning {
        text: String,
    },
    /// An earlier run of the session ended here. This event appears only in history.
    TurnEnded {
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stopped_by: Option<StopCause>,
        #[serde(flatten)]
        audit: CitationAudit,
    },
    /// The run has ended. This is always the last event.
    Finished {
        status: Status,
        /// The answer or, at a limit, the partial result.
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        caveats: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stopped_by: Option<StopCause>,
        /// What the whole turn has spent, with its sub-agents and earlier runs. It is `None` if nothing was
        /// run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        spent: Option<Box<Spent>>,
        /// What the whole turn has done. It is `None` if nothing was run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        work: Option<Box<TurnSummary>>,
        #[serde(flatten)]
        audit: CitationAudit,
    },
}

/// How a compaction made room.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompactionMethod {
    Snip,
    Summary,
    Excerpt,
}

impl Event {
    pub fn now(session: &SessionId, agent: Option<&AgentId>, kind: EventKind) -> Self {
        Self { kind, session: session.clone(), agent: agent.cloned(), at: Timestamp::now() }
    }

    pub fn finished(session: &SessionId, outcome: &Outcome) -> Self {
        let kind = EventKind::Finished {
            status: outcome.status(),
            text: outcome.text().to_owned(),
            caveats: outcome.caveats().to_vec(),
            reason: outcome.reason().map(str::to_owned),
            stopped_by: stop_cause(outcome),
            spent: None,
            work: None,
            audit: outcome.audit(),
        };
        Self::now(session, None, kind)
    }
}

impl EventKind {
    pub fn damage_warning(entry: Seq) -> Self {
        Self::Warning { text: format!("journal entry {} is damaged and is left out", entry.0) }
    }

    pub fn turn_ended(outcome: &Outcome) -> Self {
        let reason = outcome.reason().map(str::to_owned);
        Self::TurnEnded {
            status: outcome.status(),
            reason,
            stopped_by: stop_cause(outcome),
            audit: outcome.audit(),
        }
    }
}

fn stop_cause(outcome: &Outcome) -> Option<StopCause> {
    if let Outcome::Interrupted { cause } = outcome { Some(*cause) } else { None }
}
