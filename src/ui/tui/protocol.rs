//! The messages between the TUI and its host, which is the code around it that holds the session.
//!
//! The TUI sends [`UiRequest`]s, and the host sends [`UiUpdate`]s. The session's events arrive on a separate
//! channel.

use std::sync::Arc;

use tokio::sync::mpsc::Receiver;

use crate::config::Trust;
use crate::messages::text::one_line;
use crate::messages::{ActorView, AgentId, CallId, Decision, Event, FileChange, SessionId, StopCause, Task};
use crate::ui::Tone;

/// The name of an attached output begins with this.
pub const OUTPUT_LABEL: &str = "output of ";

/// Something that the TUI asks the host to do. The host may answer any request with a [`UiUpdate::Note`] that
/// says why it failed.
#[derive(Clone, Debug, PartialEq)]
pub enum UiRequest {
    /// Asks for the whole session again, because the view is empty. The host answers with
    /// [`UiUpdate::Opened`] and [`UiUpdate::Status`].
    Rebuild,
    /// Sends a prompt, or a message to an agent at work. The host answers with [`UiUpdate::Unsent`] if it was
    /// not stored.
    Send(AgentId, Draft),
    /// Answers an agent's request for approval.
    Decide(AgentId, Decision),
    /// Dismisses a question without answering it.
    Dismiss(CallId),
    /// Ends the run, or the command that the user has typed. The background jobs go on.
    Interrupt,
    /// Ends the run and the background jobs.
    Stop,
    /// Runs a command that the user has typed. The host answers with [`UiUpdate::UserCommand`]s.
    RunCommand(String),
    /// Chooses whether the user is asked before edits. The host answers with [`UiUpdate::Status`].
    AskBeforeEdits(bool),
    /// Asks for the changes of this turn, or else of the session. The host answers with [`UiUpdate::Diff`].
    Diff(Option<usize>),
    /// Runs `/jobs` with these arguments.
    BackgroundJobs(String),
    /// Asks for a [`UiUpdate::Report`] of the session's settings and state.
    Status,
    /// Stops a sub-agent.
    Cancel(AgentId),
    /// Restarts the actor with this id.
    Restart(String),
    /// Resumes the given session, after opening it if need be, or else the current one.
    Resume(Option<SessionId>),
    /// Opens the given session, or else a new one.
    Open(Option<SessionId>),
    /// Goes on in a copy of the session. The text is the copy's name, if the user gave one.
    Fork(String),
    /// Compacts the conversation. The text says what the summary should focus on.
    Compact(String),
    /// Runs `/board` with these arguments. The host answers with [`UiUpdate::Report`].
    Board(String),
    /// Runs `/permissions` with these arguments. The host answers with [`UiUpdate::Report`].
    Permissions(String),
    /// Runs `/memory` with these arguments. The host answers with [`UiUpdate::Report`].
    Memory(String),
    /// Asks for the image at this path in the workspace. The host answers with [`UiUpdate::Picture`].
    Picture(String),
    /// Asks for a [`UiUpdate::Report`] of tokens and cost.
    Usage,
    /// Asks for a [`UiUpdate::Report`] of the MCP servers.
    Servers,
    /// Asks for a [`UiUpdate::Report`] of the skills.
    Skills,
    /// Asks for a [`UiUpdate::Report`] of the rule files.
    Rules,
    /// Asks for a [`UiUpdate::Report`] of the notes that match these words, or of all notes if there are no
    /// words.
    Notes(String),
    /// Asks for a [`UiUpdate::Report`] of the scheduled jobs.
    Jobs,
    /// Hands the session to the daemon, and quits.
    Detach,
    /// Has the named agent be the orchestrator from the next turn on. With no name, it asks for a report of the agents.
    UseAgent(String),
    /// Asks for a report of the hooks.
    Hooks,
    /// Asks for a report of the plugins.
    Plugins,
    /// Asks for the skills to list in the menu. The host answers with [`UiUpdate::Skills`].
    SkillNames,
    /// Lists what an undo would revert, and changes nothing. The host answers with a [`UiUpdate::Confirm`]
    /// whose `yes` is [`Self::ConfirmUndo`], or else says that there is nothing to revert.
    PreviewUndo {
        /// Whether to include changes that may be the user's own.
        all: bool,
        /// The turn to revert, counted from 1. The default is the latest turn that has changes left.
        turn: Option<usize>,
    },
    /// Carries out the undo that was previewed last.
    ConfirmUndo,
    /// Runs `/plan` with these words. With none, it turns planning on or off.
    Plan(String),
    /// Asks for the session's report.
    Report,
    /// Runs `/rewind` with these words, and changes nothing. The host lists the steps, or answers with a
    /// [`UiUpdate::Confirm`] whose `yes` is [`Self::ConfirmRewind`].
    PreviewRewind(String),
    ConfirmRewind,
    /// Records that the user trusts the workspace's settings.
    Trust(Trust),
    /// Asks for the models. The host answers with [`UiUpdate::Choices`].
    Models,
    /// Uses this model from the next turn on.
    UseModel(String),
    /// Saves the choice of theme, which the TUI has already applied.
    UseTheme(String),
    /// Asks for the earlier sessions. The host answers with [`UiUpdate::Choices`].
    Sessions,
    Inbox,
    /// Searches the text of earlier sessions. The host answers with [`UiUpdate::SearchResults`].
    Search(String),
    /// Asks for the supervision tree. The host answers with [`UiUpdate::Tree`].
    Tree,
    /// Asks for the task board. The host answers with [`UiUpdate::Tasks`].
    Tasks,
    /// Asks for the workspace's files. The host answers with [`UiUpdate::Files`].
    Files,
    /// Checks a file that is already attached to the draft, by the path that the user gave. The host answers
    /// with [`UiUpdate::AttachmentRefused`] if it cannot be sent.
    Attach(String),
    /// Reads the clipboard. The host answers with [`UiUpdate::Attached`] or [`UiUpdate::Pasted`].
    PasteClipboard,
    /// Puts this text on the clipboard.
    Copy(String),
    /// Opens this text in the user's editor, which has the terminal until [`UiUpdate::Edited`] arrives.
    Edit(String),
    Quit(StopCause),
}

/// Something that the host tells the TUI, in answer to a request or unasked.
pub enum UiUpdate {
    /// Carries a session's history, and the channel of its further events. The `ui` actor takes the channel
    /// out before the TUI sees the update.
    Opened(Vec<Event>, Option<Receiver<Vec<Event>>>),
    /// Replaces the information in the status line.
    Status(StatusInfo),
    Tree(Vec<ActorView>),
    Tasks(Vec<Task>),
    /// Adds a short message to the transcript.
    Note(Tone, String),
    /// Adds a heading to the transcript, with text that is shown line by line rather than as Markdown.
    Report(String, String),
    /// Adds the diffs of these files to the transcript, and these warnings under them.
    Diff(Vec<FileChange>, Vec<String>),
    /// Carries the output so far of the command that the user has typed. Once that has ended, `ok` says how.
    UserCommand {
        output: String,
        ok: Option<bool>,
    },
    /// Asks the user a yes-or-no question.
    Confirm(Confirmation),
    /// Fills the open picker, if it is of this kind.
    Choices(PickerKind, Vec<Choice>),
    /// Carries a query, and the sessions whose text contains it.
    SearchResults(String, Vec<Choice>),
    /// Lists the workspace's files by their relative paths.
    Files(Arc<[String]>),
    /// Carries the image at a path, unless the file is not one.
    Picture(String, Option<Picture>),
    /// Lists the skills for the menu.
    Skills(Vec<Suggestion>),
    /// Adds an attachment to the draft.
    Attached(DraftAttachment),
    /// Removes an attachment from the draft, and gives the reason.
    AttachmentRefused(DraftAttachment, String),
    /// Carries the text that was on the clipboard.
    Pasted(String),
    /// Says that the user's editor has exited. It carries the new text, or `None` if the draft stays as it
    /// was.
    Edited(Option<String>),
    /// Returns a message that was not stored to the input.
    Unsent(Draft),
    /// Lists the earlier prompts in this workspace, the oldest first.
    History(Vec<String>),
    /// Says what the host is doing between two runs, if anything.
    Busy(Option<&'static str>),
}

/// The information in the status line that does not come from events.
#[derive(Clone, Debug, Default)]
pub struct StatusInfo {
    pub session: String,
    pub workspace: String,
    /// The branch of the session's worktree, if it has one.
    pub branch: Option<String>,
    pub model: String,
    /// The size of the model's context window in tokens, if it is known.
    pub window: Option<u64>,
    pub sandbox: String,
    pub asks_before_edits: bool,
    /// Whether the next turn only proposes a plan.
    pub is_planning: bool,
    /// Whether another process runs the session, which then goes on when the TUI quits.
    pub is_elsewhere: bool,
}

/// A PNG image, with its size in pixels.
pub struct Picture {
    pub png: Vec<u8>,
    pub width: u32,
    pub height: u32,
}

/// A message that has not been sent yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub text: String,
    pub attachments: Vec<DraftAttachment>,
}

/// A file, an image or an output that is attached to a draft.
#[derive(Clone, Debug, PartialEq)]
pub enum DraftAttachment {
    /// The path of a file, which is read when the message is sent.
    File(String),
    /// The bytes of an image from the clipboard.
    Image(Arc<[u8]>),
    /// The output of a command that the user has run.
    Output { command: String, text: String },
}

/// An entry of the menu that opens after a `/`: a command or a skill.
#[derive(Clone, Debug)]
pub struct Suggestion {
    pub name: String,
    pub arguments: String,
    pub about: String,
}

/// A yes-or-no question about a request that is made only if the user agrees.
#[derive(Clone, Debug)]
pub struct Confirmation {
    pub question: String,
    pub details: String,
    /// The request that is sent if the user says yes.
    pub yes: UiRequest,
}

/// What a picker lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PickerKind {
    Sessions,
    Inbox,
    Models,
    Themes,
    Copy,
}

/// An entry of a picker.
#[derive(Clone, Debug)]
pub struct Choice {
    pub label: String,
    pub detail: String,
    /// Whether this is the session, model or theme that is in use now.
    pub is_current: bool,
    /// The request that is sent if the user chooses this entry.
    pub request: UiRequest,
}

impl Draft {
    /// Returns the name of each attachment. A file is named by its path, and images are numbered.
    pub fn attachment_names(&self) -> Vec<String> {
        let mut images = 1..;
        let name = |attachment: &DraftAttachment| match attachment {
            DraftAttachment::File(path) => path.clone(),
            DraftAttachment::Output { command, .. } => format!("{OUTPUT_LABEL}{}", one_line(command, 60)),
            DraftAttachment::Image(_) => format!("image {}", images.next().unwrap_or_default()),
        };
        self.attachments.iter().map(name).collect()
    }
}
