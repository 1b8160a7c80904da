//! The vocabulary of the program: commands in, events out, journal entries and ids.

mod approval;
mod attachment;
mod citation;
mod command;
mod compaction;
mod conversation;
mod delegation;
mod entry;
mod event;
mod grant;
mod guidance;
mod ids;
mod limits;
mod outcome;
mod schedule;
mod shell;
mod task;
mod terms;
pub mod text;

pub use approval::{Decision, Permission, Request, Rules};
pub use attachment::{Attachment, Description, Image};
pub use citation::{Audit, Citation, FailedVisits, Found, Quotation, Reading, Visit};
pub use command::{ActorState, ActorView, Command, Response, ServerState, ServerView};
pub use compaction::{Compaction, HandOff};
pub use conversation::{
    Api, CallResult, Content, Finish, Piece, Pin, Reply, ToolCall, ToolSpec, Turn, Usage,
};
pub use delegation::{Order, Origin, Role};
pub use entry::{Effect, Entry, FileVersion, MessageKind, Objection, Record, ResumePhase, ToolResult};
pub use event::{Event, EventKind, Method};
pub use grant::{Gap, Grant};
pub use guidance::{Brief, Invocation, Restriction, Versions};
pub use ids::{AgentId, CallId, Digest, Seq, SessionId, Timestamp};
pub use limits::{Limits, Spent};
pub use outcome::{Outcome, Status, StopCause};
pub use schedule::{
    Charge, CronJob, Firing, HoldUp, JobState, Letter, Parcel, ParcelState, Reminder, RunStatus, Setup,
    Target, Timing, Ward, WebhookFormat,
};
pub use shell::{Launch, ShellState, Variable};
pub use task::{HeldTask, Priority, Task, TaskId, TaskStatus};
pub use terms::{Roots, SandboxMode, SandboxTerms, Terms, Toolset};
