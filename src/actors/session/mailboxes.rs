//! The messages that the actors of a run send one another, and what those messages carry.

use std::sync::Arc;

use crate::citations::Claims;
use crate::messages::{AgentId, CallId, Entry, Outcome, Reply, Seq, ShellState, ToolCall};
use crate::tools::{AgentGrants, KnownFiles};

/// A message to an agent.
pub enum AgentMessage {
    /// Something may have changed.
    Wake,
    /// The tool runner has restarted, and lost the calls in its mailbox.
    Resend,
    /// A model call has ended. A reply comes with the last entry that its request included.
    ModelAnswered(Box<Result<(Seq, Reply), ModelCallError>>),
    /// A compaction, a verification or a wait has ended, and these entries must be stored.
    TaskDone(Vec<Entry>),
    /// The question at this entry has expired, or has nobody to answer it.
    Unanswered(Seq),
    /// An answer has waited long enough for the agent's jobs. The jobs with these numbers are servers.
    JobsAwaited(Vec<u32>),
    /// The inspection of the changed files has ended.
    Inspected(Inspection),
}

/// A message to the tool runner.
pub enum ToolRunnerMessage {
    /// Asks for a call to be run. It may be sent any number of times for one call.
    Run(ToolRequest),
    /// This agent has ended, so its calls end too.
    Abandon(AgentId),
    /// The task that ran this call has ended.
    Finished(CallId),
}

/// A message to the dispatcher.
pub enum DispatcherMessage {
    /// Something may have changed.
    Wake,
    /// The processes of this interrupted call are gone, and have changed these files.
    ProcessesGone(CallId, Vec<String>),
    /// The worktree of the sub-agent that works on this delegation has been dealt with.
    WorktreeConcluded(CallId),
}

/// A message to the actor that watches background jobs.
pub enum JobsMessage {
    /// A job may have been started.
    Wake,
    /// The job that this call started has ended, and has changed these files.
    Ended(CallId, Vec<String>),
}

/// A message to the actor that delivers reminders.
pub enum RemindersMessage {
    /// A reminder may have been set, or may be due.
    Wake,
    /// The orchestrator has replied.
    Replied,
    /// A reminder that goes straight to the user is due.
    DirectDue,
    /// The task that sends reminders straight to the user has ended.
    Sent,
}

/// A tool call, with the state of its agent that the tool needs.
pub struct ToolRequest {
    pub agent: AgentId,
    pub call: ToolCall,
    pub grants: AgentGrants,
    pub known_files: KnownFiles,
    pub shell: Arc<ShellState>,
    /// The greatest length of the result that the model is given.
    pub result_chars: usize,
}

/// The reason why a model call gave no reply.
pub enum ModelCallError {
    /// The request was too long. The server may have said what fits.
    Overflow { window: Option<u64> },
    /// The budget ran out between two attempts.
    OverBudget,
    /// This sub-agent fails, and the session goes on.
    AgentFailed(String),
    /// The run must end. No agent has failed, so all can go on once the cause has passed or is fixed.
    SessionEnded(Outcome),
}

/// The result of inspecting the files that a turn has changed.
#[derive(Default)]
pub struct Inspection {
    /// The links and quotations of the answer. Those that cite local documents have been checked.
    pub answer: Claims,
    /// Each report and note, with the links and quotations that this turn has put into it.
    pub documents: Vec<(String, Claims)>,
    /// A sentence about each report in HTML that is older than its Markdown.
    pub outdated_pages: Vec<String>,
    pub caveats: Vec<String>,
}
