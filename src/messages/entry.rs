//! Defines the entries that the journal holds. This is a stored format: add variants and defaulted fields,
//! and change none.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    AgentId, ApprovalRequest, Attachment, BackgroundJob, CallId, CitationAudit, Compaction, Decision,
    DelegationRequest, Description, Effect, GuidanceVersions, HookRun, Image, Limits, McpStep, Origin,
    Outcome, PromptPrefix, Reply, Restriction, Role, Seq, ShellState, Status, Timestamp, ToolResult,
    TurnConfig, Usage, Visit, Wait,
};

/// An entry, with its place in the journal.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Record {
    pub seq: Seq,
    pub at: Timestamp,
    pub agent: AgentId,
    pub entry: Entry,
}

/// One fact in an agent's journal. A fact about the whole session goes in the orchestrator's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A turn begins with these settings. Its prompt follows.
    Opened(TurnConfig),
    /// A sub-agent that had ended is given more to do. Its new goal follows.
    Reopened,
    /// A process picks the session up again.
    Resumed(ResumePhase),
    /// A resume has changed the turn's limits to these.
    Limited(Limits),
    /// There is progress, so `--until-done` lets the turn go on up to this many steps.
    Extended {
        steps: u64,
    },
    /// The agent has this system prompt and these tools from here on.
    Pinned(PromptPrefix),
    /// The agent's rule files or skills have changed to these versions. This is stored together with the
    /// message that tells it so.
    Briefed(GuidanceVersions),
    /// A skill restricts the agent's tools until the turn ends.
    Restricted(Restriction),
    /// A sub-agent's shell starts in this state, which was its parent's.
    Inherited(ShellState),
    /// A sub-agent works in this worktree, so what it changes reaches the workspace only through a merge.
    Isolated {
        folder: PathBuf,
        branch: String,
    },
    /// The files of the session's worktree are in this commit of its branch.
    Committed {
        branch: String,
        commit: String,
    },
    /// From here on, the user is or is not asked before each call that may change a file.
    AsksBeforeEdits(bool),
    /// The turn's time limit is near. This is stored together with the message that tells the agent.
    TimeWarning {
        left_ms: u64,
    },
    /// The variables of the agent's Python kernel are gone. This is stored together with the message that says so.
    KernelLost,
    /// A message for the model. It waits in the agent's inbox until a request that included it has been
    /// answered.
    Message {
        kind: MessageKind,
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
    },
    /// The model has replied. `heard` is the last entry that the request included.
    Replied {
        heard: Seq,
        reply: Reply,
    },
    /// A model call failed and will be tried again.
    Retrying {
        attempt: u32,
        max_attempts: u32,
        delay_ms: u64,
        cause: String,
    },
    /// A failed attempt got far enough to be billed.
    Wasted {
        model: String,
        usage: Usage,
    },
    /// A request was too long for this model. Later requests must fit this window.
    Overflowed {
        model: String,
        window: u64,
    },
    /// The conversation was shortened.
    Compacted(Compaction),
    /// A model cannot be used, so the next fallback takes over.
    FellBack {
        from: String,
        to: String,
        cause: String,
    },
    /// An image was described in words, or could not be, for a model that cannot see.
    Described {
        image: Image,
        description: Description,
        usage: Option<Usage>,
    },
    /// The user should know this, but it does not stop the work.
    Warned(String),
    CallStarted {
        call: CallId,
        tool: String,
        summary: String,
    },
    /// A call is about to change something. This is on disk before it does.
    Intent {
        call: CallId,
        effect: Effect,
    },
    CallFinished {
        call: CallId,
        tool: String,
        result: ToolResult,
    },
    /// A `delegate_task` call waits for a sub-agent.
    Delegated {
        call: CallId,
        order: DelegationRequest,
    },
    /// A delegation has been given a sub-agent.
    Assigned {
        call: CallId,
        sub_agent: AgentId,
        role: Role,
        goal: String,
        origin: Origin,
    },
    /// A sub-agent has reported. This is stored together with the result or message that carries the report,
    /// so it is delivered exactly once.
    Reported {
        call: CallId,
        sub_agent: AgentId,
        status: Status,
        tool_calls: usize,
        files_written: Vec<String>,
        /// Whether it has run any code with success.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        has_run_code: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        caveats: Vec<String>,
        #[serde(default, skip_serializing_if = "CitationAudit::is_empty")]
        audit: CitationAudit,
    },
    /// A tool has tried to read a web address.
    Visited(Visit),
    /// A `clarify` call, or a call to an MCP server, waits for the user.
    Asked {
        call: CallId,
        question: String,
        choices: Vec<String>,
        multi_select: bool,
        /// If the question is an MCP server's, the agent whose call waits for it. `call` is then an id of its own, and
        /// the entry is the orchestrator's, since that is where the user's answer goes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        for_agent: Option<AgentId>,
    },
    /// A call to an MCP server has come one step further. The id follows from the call and the step's number.
    McpProgressed {
        id: CallId,
        step: McpStep,
    },
    /// A hook is about to run. This is on disk before it does.
    HookStarted {
        id: CallId,
    },
    HookFinished(Box<HookRun>),
    /// A call waits for the user's approval.
    Requested(ApprovalRequest),
    /// An approval request has been answered.
    Decided(Decision),
    /// The first check of a `wait_for` call has failed, and the call waits.
    Waiting(Box<Wait>),
    /// A scheduler has made the last check of a wait, while the session was not running.
    WaitEnded {
        call: CallId,
        result: ToolResult,
    },
    /// A background job has started, or a command has become one. The call's intent is stored with it or before it.
    Launched(BackgroundJob),
    /// A background job has ended. This is stored together with the message that tells the agent, if one is
    /// due.
    JobEnded {
        job: BackgroundJob,
        ok: bool,
        /// How it ended, such as "exit code 1".
        end: String,
        changed: Vec<String>,
        /// Whether the job was stopped from outside the run, so that this entry itself must tell the orchestrator.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_unannounced: bool,
    },
    /// The user has reverted these files, and `more` that are not named.
    Undone {
        files: Vec<String>,
        more: usize,
    },
    /// The user has taken back the orchestrator's reply with this number, and all that followed it.
    Rewound {
        step: usize,
    },
    /// The user has given the session another workspace.
    Moved {
        from: PathBuf,
        to: PathBuf,
    },
    /// The user's `--verify` command was run on the last answer.
    Verified {
        command: String,
        result: ToolResult,
    },
    /// The last answer was not accepted. This is stored together with the message that says why.
    SentBack(RejectionReason),
    /// The cause of the pause that follows may go away by itself: the model, the journal or the settings
    /// cannot be used, or a background job has not ended yet.
    Outage,
    /// The pause that follows is for the daily budget, and so ends at this time.
    Postponed {
        until: Timestamp,
    },
    /// A reminder has sent this text straight to the user.
    Reminded(String),
    /// The watchdog found that this agent had stopped making progress.
    Stalled,
    /// A supervisor has restarted an actor.
    Restarted {
        actor: String,
        cause: String,
    },
    /// The agent's run has ended.
    Ended(Outcome),
    /// A placeholder for an entry that cannot be read. It is never stored.
    #[serde(skip_deserializing)]
    Damaged {
        kind: String,
        call: Option<CallId>,
    },
}

impl Entry {
    pub fn message(kind: MessageKind, text: impl Into<String>) -> Self {
        Self::Message { kind, text: text.into(), attachments: Vec::new() }
    }

    /// Returns the variant's stored name, by which the journal finds entries without reading them.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Opened(_) => "opened",
            Self::Reopened => "reopened",
            Self::Resumed(_) => "resumed",
            Self::Limited(_) => "limited",
            Self::Extended { .. } => "extended",
            Self::Pinned(_) => "pinned",
            Self::Briefed(_) => "briefed",
            Self::Restricted(_) => "restricted",
            Self::Inherited(_) => "inherited",
            Self::Isolated { .. } => "isolated",
            Self::Committed { .. } => "committed",
            Self::AsksBeforeEdits(_) => "asks_before_edits",
            Self::TimeWarning { .. } => "time_warning",
            Self::KernelLost => "kernel_lost",
            Self::Message { .. } => "message",
            Self::Replied { .. } => "replied",
            Self::Retrying { .. } => "retrying",
            Self::Wasted { .. } => "wasted",
            Self::Overflowed { .. } => "overflowed",
            Self::Compacted(_) => "compacted",
            Self::FellBack { .. } => "fell_back",
            Self::Described { .. } => "described",
            Self::Warned(_) => "warned",
            Self::CallStarted { .. } => "call_started",
            Self::Intent { .. } => "intent",
            Self::CallFinished { .. } => "call_finished",
            Self::Delegated { .. } => "delegated",
            Self::Assigned { .. } => "assigned",
            Self::Reported { .. } => "reported",
            Self::Visited(_) => "visited",
            Self::Asked { .. } => "asked",
            Self::McpProgressed { .. } => "mcp_progressed",
            Self::HookStarted { .. } => "hook_started",
            Self::HookFinished(_) => "hook_finished",
            Self::Requested(_) => "requested",
            Self::Decided(_) => "decided",
            Self::Waiting(_) => "waiting",
            Self::WaitEnded { .. } => "wait_ended",
            Self::Launched(_) => "launched",
            Self::JobEnded { .. } => "job_ended",
            Self::Undone { .. } => "undone",
            Self::Rewound { .. } => "rewound",
            Self::Moved { .. } => "moved",
            Self::Verified { .. } => "verified",
            Self::SentBack(_) => "sent_back",
            Self::Outage => "outage",
            Self::Postponed { .. } => "postponed",
            Self::Reminded(_) => "reminded",
            Self::Stalled => "stalled",
            Self::Restarted { .. } => "restarted",
            Self::Ended(_) => "ended",
            Self::Damaged { .. } => "damaged",
        }
    }

    /// Returns the call that this entry is about. A call has at most one entry of each kind.
    pub fn call(&self) -> Option<&CallId> {
        match self {
            Self::CallStarted { call, .. }
            | Self::Intent { call, .. }
            | Self::CallFinished { call, .. }
            | Self::Delegated { call, .. }
            | Self::Assigned { call, .. }
            | Self::Reported { call, .. }
            | Self::Asked { call, .. }
            | Self::WaitEnded { call, .. }
            | Self::McpProgressed { id: call, .. }
            | Self::HookStarted { id: call }
            | Self::Requested(ApprovalRequest { call, .. })
            | Self::Decided(Decision { call, .. })
            | Self::Launched(BackgroundJob { call, .. })
            | Self::JobEnded { job: BackgroundJob { call, .. }, .. } => Some(call),
            Self::HookFinished(run) => Some(&run.id),
            Self::Waiting(wait) => Some(&wait.call),
            Self::Damaged { call, .. } => call.as_ref(),
            _ => None,
        }
    }

    /// Returns the model and the usage of the model call that this entry records.
    pub fn usage(&self) -> Option<(&str, Usage)> {
        match self {
            Self::Replied { reply, .. } => Some((&reply.model, reply.usage.unwrap_or_default())),
            Self::Wasted { model, usage } => Some((model, *usage)),
            Self::Described { description: Description::By { model, .. }, usage, .. } => {
                Some((model, (*usage)?))
            }
            Self::Compacted(Compaction { hand_off: Some(hand_off), .. }) => {
                Some((&hand_off.model, hand_off.usage?))
            }
            _ => None,
        }
    }
}

/// Why an answer was sent back to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RejectionReason {
    OpenTasks,
    Verify,
    /// A check that the model itself marked has failed or is older than an edit, or changed code was not run.
    Validation,
    /// Background jobs are still running.
    Jobs,
    /// The answer cites what was not read, or quotes what a source does not say.
    Citations,
    /// The answer only writes a tool call out as text.
    SpelledCall,
    /// One of the user's hooks has more for the agent to do.
    Hook,
    /// The answer does not fit the user's `--output-schema`.
    Schema,
}

impl std::fmt::Display for RejectionReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::OpenTasks => "tasks are still open",
            Self::Verify => "--verify fails",
            Self::Validation => "a validation failed, or the last edit is unchecked",
            Self::Jobs => "a background job is still running",
            Self::Citations => "it has links that were not read, or quotations that were not found",
            Self::SpelledCall => "it writes a tool call out as text",
            Self::Hook => "a hook asks for more",
            Self::Schema => "it does not fit the output schema",
        })
    }
}

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    /// The request that opens a turn, or a sub-agent's goal.
    Prompt,
    /// A message that the user sends during a run.
    Interjection,
    /// A message from the orchestrator to a sub-agent.
    Steering,
    /// A report from a sub-agent or a job that ran in the background.
    Report,
    /// A message from hakase itself.
    Notice,
    /// A reminder that the agent has set for itself.
    Reminder,
}

/// How far a resume got. Its last phase decides whether a crash without progress counts towards pausing the
/// session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResumePhase {
    Began,
    /// The first request has just gone out, and nothing has come back.
    Waiting,
    Underway,
}
