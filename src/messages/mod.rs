//! The vocabulary of the program: commands in, events out, journal entries and ids.

mod attachment;
mod command;
mod conversation;
mod delegation;
mod entry;
mod event;
mod ids;
mod outcome;
mod terms;
pub mod text;

pub use attachment::{Attachment, Description, Image};
pub use command::{ActorState, ActorView, Command, Response};
pub use conversation::{
    Api, CallResult, Content, Finish, Piece, Pin, Reply, ToolCall, ToolSpec, Turn, Usage,
};
pub use delegation::{Order, Origin, Role};
pub use entry::{Effect, Entry, FileVersion, MessageKind, Record, ResumePhase, ToolResult};
pub use event::{Event, EventKind};
pub use ids::{AgentId, CallId, Digest, Seq, SessionId, Timestamp};
pub use outcome::{Outcome, Status, StopCause};
pub use terms::{Roots, Terms, Toolset};
