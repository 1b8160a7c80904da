//! Defines the types that all other modules share: commands, events, journal entries and ids.
//!
//! Most of them are stored in the journal or printed by `--json`, so their serde field and variant names must
//! not change.

mod agent_definition;
mod approval;
mod attachment;
mod call;
mod chat;
mod citation;
mod command;
mod compaction;
mod conversation;
mod delegation;
mod entry;
mod event;
pub mod fleet;
mod grant;
mod guidance;
mod hook;
mod ids;
mod inbox;
mod limits;
mod outcome;
mod report;
mod schedule;
mod shell;
mod task;
pub mod text;
mod turn_config;
mod wait;
mod watch;
mod work;

pub use agent_definition::{AgentDefinition, ToolRule};
pub use approval::{ApprovalRequest, Decision, FrontEnd, Permission, Rules};
pub use attachment::{Attachment, Description, Image};
pub use call::{
    Cell, Effect, FileVersion, MERGE_TOOL, McpStep, MemoryChange, MemoryScope, PlannedWrite, ToolResult,
};
pub use chat::{
    ButtonChoice, ChannelKind, ChatAddress, ChatButtons, ChatContent, ChatEvent, ChatFile, ChatForm,
    ChatRoute, Pairing, SentChatMessage, StoredChatEvent,
};
pub use citation::{
    Citation, CitationAudit, CitationStatus, EarlierVisit, FailedVisits, Quotation, Visit, VisitResult,
};
pub use command::{ActorState, ActorView, Command, Response, ServerState, ServerView};
pub use compaction::{Compaction, Summary};
pub use conversation::{
    Api, CallResult, Content, Finish, PromptPrefix, Reply, ReplyPart, ToolCall, ToolSpec, Turn, Usage,
};
pub use delegation::{DelegationRequest, Origin};
pub use entry::{Entry, MessageKind, Record, RejectionReason, ResumePhase};
pub use event::{CompactionMethod, Event, EventKind};
pub use grant::{Grant, ProtectionGap};
pub use guidance::{GuidanceSnapshot, GuidanceVersions, Invocation, Restriction};
pub use hook::{
    Hook, HookAction, HookAnswer, HookDecision, HookEvent, HookRun, HookSubject, SEND_ANOTHER_PROMPT,
    TrustedScripts,
};
pub use ids::{AgentId, CallId, Digest, Role, Seq, SessionId, Timestamp};
pub use inbox::{InboxItem, InboxKind};
pub use limits::{Limits, Spent};
pub use outcome::{Outcome, Status, StopCause};
pub use report::{
    ReportedApproval, ReportedCall, ReportedCheck, ReportedCommand, ReportedSource, ReportedWork,
    SessionReport,
};
pub use schedule::{
    Blocker, ConfigOverrides, CronJob, CronRun, DeliveredFile, DeliveryState, JobState, ManagedBy,
    ManagedSession, Notification, OutboxItem, Reminder, RunStatus, Target, Timing, WebhookFormat,
};
pub use shell::{BackgroundJob, ShellState, Variable};
pub use task::{HeldTask, Priority, Task, TaskId, TaskStatus};
pub use turn_config::{Roots, SandboxConfig, SandboxMode, Toolset, TurnConfig};
pub use wait::Wait;
pub use watch::{Watch, WatchKind};
pub use work::{ChangeExtent, ChangeKind, CheckResult, FileChange, TurnSummary};
