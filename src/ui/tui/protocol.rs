//! What the TUI asks of the process around it, and what it is told. Events come on a line of their own.

use std::sync::Arc;

use tokio::sync::mpsc::Receiver;

use crate::config::Trust;
use crate::messages::{ActorView, AgentId, CallId, Decision, Event, SessionId, StopCause, Task};
use crate::ui::Tone;

/// Any of these may be answered by a [`News::Note`] that says why not.
#[derive(Clone, Debug, PartialEq)]
pub enum UiRequest {
    /// The view is empty. Answered by `Opened` and `Facts`.
    Rebuild,
    /// A prompt, or a message to an agent at work. Answered by `Unsent` if it was not stored.
    Send(AgentId, Draft),
    Decide(AgentId, Decision),
    Dismiss(CallId),
    /// Ends the run, or else the background jobs.
    Stop,
    Cancel(AgentId),
    Restart(String),
    /// Carries a session on, after opening it if need be.
    Resume(Option<SessionId>),
    /// A new session, with no name.
    Open(Option<SessionId>),
    Fork(String),
    Compact(String),
    /// The words after `/board`. Answered by `Report`.
    Board(String),
    /// The words after `/permissions`. Answered by `Report`.
    Permissions(String),
    /// Answered by `Report`.
    Usage,
    /// Answered by `Report`.
    Servers,
    /// Answered by `Report`.
    Skills,
    /// Answered by `Report`.
    Rules,
    /// The words to search for, if any. Answered by `Report`.
    Notes(String),
    /// Answered by `Report`.
    Jobs,
    /// Hands the session to the daemon, and quits.
    Detach,
    /// Answered by `Skills`.
    SkillNames,
    /// Answered by `Offer`, until it is confirmed.
    Undo {
        all: bool,
        is_confirmed: bool,
    },
    Trust(Trust),
    /// Answered by `Choices`.
    Models,
    UseModel(String),
    UseTheme(String),
    /// Answered by `Choices`.
    Sessions,
    /// Answered by `Found`.
    Search(String),
    /// Answered by `Tree`.
    Tree,
    /// Answered by `Tasks`.
    Tasks,
    /// Answered by `Files`.
    Files,
    /// A path as the user gave it, which has its chip already. May be answered by `Refused`.
    Attach(String),
    /// Answered by `Attached` or `Pasted`.
    PasteClipboard,
    Copy(String),
    /// The terminal is lent to the user's editor until `Edited` comes.
    Edit(String),
    /// Text that was typed and not sent, to be shown once the terminal is given back.
    Keep(String),
    Quit(StopCause),
}

pub enum UiUpdate {
    /// A session's history, and the line of its further events, which the `ui` actor takes.
    Opened(Vec<Event>, Option<Receiver<Vec<Event>>>),
    Facts(StatusInfo),
    Tree(Vec<ActorView>),
    Tasks(Vec<Task>),
    Note(Tone, String),
    /// A heading, and lines that keep their shape.
    Report(String, String),
    Offer(Confirmation),
    Choices(PickerKind, Vec<Choice>),
    /// The sessions whose text holds these words.
    Found(String, Vec<Choice>),
    /// Of the workspace, by their relative paths.
    Files(Arc<[String]>),
    Skills(Vec<Suggestion>),
    Attached(DraftAttachment),
    Refused(DraftAttachment, String),
    Pasted(String),
    /// `None` if the draft stays as it was.
    Edited(Option<String>),
    Unsent(Draft),
    /// Earlier prompts in this workspace, the oldest first.
    History(Vec<String>),
    /// What the process is doing between two runs, if anything.
    Busy(Option<&'static str>),
}

/// What the status line says, apart from what the events show.
#[derive(Clone, Debug, Default)]
pub struct StatusInfo {
    pub session: String,
    pub workspace: String,
    pub model: String,
    pub window: Option<u64>,
    pub sandbox: String,
    /// Another process runs the session, and goes on when we leave.
    pub is_elsewhere: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub text: String,
    pub chips: Vec<DraftAttachment>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DraftAttachment {
    /// Read when the message is sent.
    File(String),
    /// From the clipboard.
    Image(Arc<[u8]>),
}

/// What may follow a `/`: a command or a skill.
#[derive(Clone, Debug)]
pub struct Suggestion {
    pub name: String,
    pub arguments: String,
    pub about: String,
}

/// Something that is done only if the user says yes.
#[derive(Clone, Debug)]
pub struct Confirmation {
    pub question: String,
    pub details: String,
    pub yes: UiRequest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PickerKind {
    Sessions,
    Models,
    Themes,
    Copy,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub label: String,
    pub detail: String,
    pub is_current: bool,
    pub wish: UiRequest,
}

impl Draft {
    /// The name of each chip. Images are numbered.
    pub fn names(&self) -> Vec<String> {
        let mut images = 1..;
        let name = |chip: &DraftAttachment| match chip {
            DraftAttachment::File(path) => path.clone(),
            DraftAttachment::Image(_) => format!("image {}", images.next().unwrap_or_default()),
        };
        self.chips.iter().map(name).collect()
    }
}
