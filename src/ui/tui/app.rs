//! The state of the TUI, and how updates from the host and events from the session change it.
//!
//! [`App`] does no I/O. It queues requests for the host and escape sequences for the terminal, and
//! [`Tui::step`](super::Tui::step) sends them. Its keys are handled in `keymap` and `input_keys`, and `view`
//! draws it.

use std::time::Duration;

use ratatui::layout::Rect;

use super::agent_tree::AgentTree;
use super::block::Block;
use super::composer::Composer;
use super::dialog::{Dialog, Subject};
use super::menu::Menu;
use super::pane::{LayoutContext, Pane};
use super::picker::Picker;
use super::pictures::Pictures;
use super::protocol::{Draft, StatusInfo, UiRequest, UiUpdate};
use super::session_view::{Agent, SessionView};
use super::terminal::{Key, clipboard_sequence, notification_sequence};
use super::text::{ColorRole, Row};
use super::theme::Themes;
use super::view;
use crate::config::{Environment, Preferences};
use crate::messages::text::count;
use crate::messages::{CallId, Event, EventKind, Status, Task, TaskStatus, Timestamp};

/// The end of a run triggers a notification only if the run took this long. After a shorter one, the user is
/// probably still watching.
const LONG_RUN: Duration = Duration::from_secs(10);
const FLASH_DURATION: Duration = Duration::from_secs(4);
/// How often the supervision tree is requested while it may be changing.
const TREE_INTERVAL: Duration = Duration::from_secs(1);
/// The time between two frames while something on the screen is moving.
pub const ANIMATION_INTERVAL: Duration = Duration::from_millis(200);

/// Everything that the TUI knows and shows.
pub struct App {
    /// The time of the current frame.
    pub now: Timestamp,
    pub status_info: StatusInfo,
    pub session_view: SessionView,
    /// Whether the session's history has arrived.
    pub is_open: bool,
    /// The index of the agent whose transcript is shown, and who is sent what is typed. The orchestrator's is
    /// 0.
    pub viewed: usize,
    pub focus: Focus,
    pub composer: Composer,
    pub menu: Menu,
    pub agent_tree: AgentTree,
    pub tasks: Pane,
    /// The yes-or-no question that the host is asking, if any. An agent's dialog is shown ahead of it.
    pub confirmation: Option<Dialog>,
    /// When the confirmation came. The start of a quick turn can be shown later than the question that follows that turn.
    confirmation_since: Timestamp,
    pub overlay: Option<Overlay>,
    pub layout_context: LayoutContext,
    pub themes: Themes,
    pub pictures: Pictures,
    /// What the host is doing between two runs, if anything.
    pub busy: Option<&'static str>,
    /// While a command that the user has typed runs, this is the index of its block in the orchestrator's transcript.
    pub user_command: Option<usize>,
    /// Until this time, another Ctrl+C quits even if the run has not ended yet.
    pub quit_deadline: Timestamp,
    /// A short message that replaces the key hints, and the time at which it disappears.
    pub flash: Option<(Timestamp, ColorRole, String)>,
    /// Until this time, a second Esc interrupts the run.
    pub interrupt_deadline: Timestamp,
    /// The question that an Esc is about to dismiss, and when it will. A second Esc before then cancels this.
    pub pending_dismissal: Option<(Timestamp, CallId)>,
    /// A stop or restart that waits for its key to be pressed again: the deadline, the key and the actor's
    /// id.
    pub pending_action: Option<(Timestamp, Key, String)>,
    /// The drafts that were put aside so that the user could answer a dialog.
    stashed_drafts: Vec<Draft>,
    /// Where the last frame put each pane.
    pub pane_areas: Vec<(Focus, Rect)>,
    /// The requests that have yet to be sent to the host.
    pub requests: Vec<UiRequest>,
    /// Escape sequences to write to the terminal after the next frame, for the clipboard and for
    /// notifications.
    pub escape_sequences: String,
    pub wants_repaint: bool,
    pub wants_suspension: bool,
    notifies: bool,
    /// When [`Self::tick`] last requested the supervision tree.
    tree_requested_at: Timestamp,
}

/// The part of the screen that gets the keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Focus {
    Input,
    Chat,
    Files,
    Log,
    Tasks,
    Agents,
}

/// A box that covers the panes and takes the keys until it is closed.
pub enum Overlay {
    Help(Pane),
    Picker(Picker),
}

impl Overlay {
    pub fn help() -> Self {
        Self::Help(Pane::of(view::help()))
    }
}

impl App {
    pub fn new(env: &Environment, preferences: &Preferences, status_info: StatusInfo) -> Self {
        let mut app = Self {
            now: Timestamp::default(),
            status_info,
            session_view: SessionView::default(),
            is_open: false,
            viewed: 0,
            focus: Focus::Input,
            composer: Composer::default(),
            menu: Menu::default(),
            agent_tree: AgentTree::default(),
            tasks: Pane::default(),
            confirmation: None,
            confirmation_since: Timestamp::default(),
            overlay: None,
            layout_context: LayoutContext {
                shows_thinking: preferences.shows_thinking,
                ..LayoutContext::default()
            },
            themes: Themes::new(env),
            pictures: Pictures::new(env),
            busy: None,
            user_command: None,
            quit_deadline: Timestamp::default(),
            flash: None,
            interrupt_deadline: Timestamp::default(),
            pending_dismissal: None,
            pending_action: None,
            stashed_drafts: Vec::new(),
            pane_areas: Vec::new(),
            requests: Vec::new(),
            escape_sequences: String::new(),
            wants_repaint: false,
            wants_suspension: false,
            notifies: preferences.notifies,
            tree_requested_at: Timestamp::default(),
        };
        if let Some(Err(problem)) = preferences.theme.as_ref().map(|name| app.themes.choose(name)) {
            app.flash = Some((Timestamp::now().after(2 * FLASH_DURATION), ColorRole::Warning, problem));
        }
        app
    }

    /// Drops everything that was built from events. What the user has typed and chosen is kept.
    pub fn forget_session(&mut self) {
        self.session_view = SessionView::default();
        self.agent_tree = AgentTree::default();
        self.pictures.clear();
        self.viewed = 0;
        self.user_command = None;
        self.is_open = false;
    }

    /// Returns the agent whose transcript is shown.
    pub fn agent(&self) -> &Agent {
        &self.session_view.agents[self.viewed]
    }

    /// Returns the dialog that is shown, if any.
    pub fn active_dialog(&mut self) -> Option<&mut Dialog> {
        self.session_view.active_dialog(self.viewed).or(self.confirmation.as_mut())
    }

    /// Empties the input so that the user can type an answer. The draft comes back once no dialog is open.
    pub fn stash_draft(&mut self) {
        let attachments = std::mem::take(&mut self.composer.draft.attachments);
        self.stashed_drafts.push(Draft { text: self.composer.take_text(), attachments });
    }

    fn is_trust_dialog_open(&self) -> bool {
        self.confirmation.as_ref().is_some_and(|confirmation| {
            matches!(confirmation.subject, Subject::Confirmation(UiRequest::Trust(_)))
        })
    }

    /// Queues a request for the host, after doing any part of it that falls to the TUI itself.
    pub fn request(&mut self, request: UiRequest) {
        match &request {
            UiRequest::UseTheme(name) => {
                if let Err(problem) = self.themes.choose(name) {
                    return self.show_error(problem);
                }
            }
            UiRequest::Copy(text) => {
                self.escape_sequences += &clipboard_sequence(text);
                self.show_flash(
                    ColorRole::Good,
                    format!("sent {} to the clipboard", count(text.lines().count(), "line")),
                );
            }
            _ if self.requests.contains(&request)
                && matches!(request, UiRequest::Tree | UiRequest::Tasks) =>
            {
                return;
            }
            _ => {}
        }
        self.requests.push(request);
    }

    /// Shows a short message in place of the key hints for a few seconds.
    pub fn show_flash(&mut self, color: ColorRole, text: String) {
        self.flash = Some((self.now.after(FLASH_DURATION), color, text));
    }

    /// Adds an error message to the transcript that is shown.
    pub fn show_error(&mut self, problem: String) {
        self.push_to_chat(Block::Note(ColorRole::Bad, problem));
    }

    /// Adds a block to the transcript that is shown, and scrolls to it.
    fn push_to_chat(&mut self, block: Block) {
        let chat = &mut self.session_view.agents[self.viewed].chat;
        chat.push(block);
        chat.follow();
    }

    /// Applies an update from the host.
    pub fn apply_update(&mut self, update: UiUpdate) {
        match update {
            UiUpdate::Opened(history, _) => {
                self.forget_session();
                for event in history {
                    self.apply_with_pictures(event);
                }
                self.is_open = true;
                self.request(UiRequest::Tree);
                self.request(UiRequest::Tasks);
            }
            UiUpdate::Status(status_info) => {
                if status_info.session != self.status_info.session {
                    self.menu = Menu::default();
                    self.confirmation = None;
                }
                self.status_info = status_info;
            }
            UiUpdate::Tree(actors) => self.agent_tree.actors = actors,
            UiUpdate::Tasks(tasks) => self.tasks.refill(tasks.iter().map(task_block)),
            UiUpdate::Note(tone, text) => self.push_to_chat(Block::Note(tone.into(), text)),
            UiUpdate::Report(heading, text) => self.push_to_chat(Block::Report(heading, text)),
            UiUpdate::Diff(changes, warnings) => {
                self.push_to_chat(Block::Diff(changes));
                for warning in warnings {
                    self.push_to_chat(Block::Note(ColorRole::Warning, warning));
                }
            }
            UiUpdate::UserCommand { output, ok } => self.update_user_command(output, ok),
            UiUpdate::Confirm(confirmation) => {
                self.confirmation = Some(Dialog::confirmation(confirmation));
                self.confirmation_since = Timestamp::now();
                if self.is_trust_dialog_open() {
                    self.stash_draft();
                }
            }
            UiUpdate::Choices(kind, choices) => {
                if let Some(picker) = self.picker().filter(|picker| picker.kind == kind) {
                    picker.fill(choices);
                }
            }
            UiUpdate::SearchResults(query, found) => {
                if let Some(picker) = self.picker() {
                    picker.set_search_results(&query, found);
                }
            }
            UiUpdate::Files(paths) => {
                self.menu.set_files(paths);
                if std::mem::take(&mut self.menu.is_choice_due) {
                    self.choose_from_menu(true);
                }
            }
            UiUpdate::Picture(path, picture) => self.show_picture(&path, picture),
            UiUpdate::Skills(skills) => self.menu.skills = skills,
            UiUpdate::Attached(attachment) => self.composer.attach(attachment),
            UiUpdate::Pasted(text) => self.paste(&text),
            UiUpdate::Edited(Some(text)) => self.composer.set(&text),
            UiUpdate::Edited(None) => {}
            UiUpdate::AttachmentRefused(attachment, reason) => {
                self.composer.draft.attachments.retain(|other| *other != attachment);
                self.show_error(reason);
            }
            UiUpdate::Unsent(draft) if self.is_trust_dialog_open() => self.stashed_drafts.push(draft),
            UiUpdate::Unsent(draft) => self.composer.restore(draft),
            UiUpdate::History(prompts) => self.composer.prepend_history(prompts),
            UiUpdate::Busy(work) => self.busy = work,
        }
    }

    /// Applies a live event. Unlike an event from the history, it may notify the user and refresh the side
    /// panes.
    pub fn apply_event(&mut self, event: Event) {
        let was_long = self.session_view.running_since.is_some_and(|since| event.at.since(since) >= LONG_RUN);
        let alert = match &event.kind {
            EventKind::Question { .. } | EventKind::ApprovalRequested(_) => Some("needs you"),
            EventKind::TurnEnded { status: Status::Completed, .. } if was_long => Some("has finished"),
            EventKind::TurnEnded { status: Status::Failed | Status::Paused, .. } if was_long => {
                Some("has stopped")
            }
            _ => None,
        };
        if self.notifies
            && let Some(alert) = alert
        {
            self.escape_sequences += &notification_sequence(alert);
        }
        match &event.kind {
            EventKind::ToolFinished { tool, .. } if tool == "task" => self.request(UiRequest::Tasks),
            EventKind::SessionStarted { .. } | EventKind::Finished { .. } => {
                let is_later_start = matches!(event.kind, EventKind::SessionStarted { .. })
                    && event.at >= self.confirmation_since;
                if is_later_start && !self.is_trust_dialog_open() {
                    self.confirmation = None;
                }
                self.request(UiRequest::Tree);
                self.request(UiRequest::Tasks);
            }
            EventKind::DelegationStarted { .. }
            | EventKind::DelegationFinished { .. }
            | EventKind::ActorRestarted { .. }
            | EventKind::Question { .. }
            | EventKind::ApprovalRequested(_) => self.request(UiRequest::Tree),
            _ => {}
        }
        self.apply_with_pictures(event);
    }

    /// Returns whether anything on the screen is moving. Nothing moves while a run waits only for the user.
    pub fn is_animating(&self) -> bool {
        let working = self.session_view.agents.iter().filter(|agent| agent.end.is_none());
        self.busy.is_some()
            || self.session_view.is_running()
                && (self.session_view.dialogs.is_empty()
                    || working.count() > self.session_view.dialogs.len() + 1)
    }

    /// Does whatever has fallen due by [`Self::now`]. Returns how soon the screen will change by itself, if
    /// it will.
    pub fn tick(&mut self) -> Option<Duration> {
        self.request_pictures();
        if self.flash.as_ref().is_some_and(|(until, ..)| *until <= self.now) {
            self.flash = None;
        }
        if let Some((_, call)) = self.pending_dismissal.take_if(|(due, _)| *due <= self.now) {
            self.request(UiRequest::Dismiss(call));
        }
        while self.active_dialog().is_none()
            && let Some(draft) = self.stashed_drafts.pop()
        {
            self.composer.restore(draft);
        }
        // An actor that has just been restarted is missing from the first answer, so the tree is requested
        // again.
        let is_tree_stale = self.is_animating() || self.agent_tree.is_any_restarting();
        if is_tree_stale && self.now.since(self.tree_requested_at) >= TREE_INTERVAL {
            self.tree_requested_at = self.now;
            self.request(UiRequest::Tree);
        }
        if is_tree_stale || self.pending_dismissal.is_some() {
            Some(ANIMATION_INTERVAL)
        } else {
            self.flash.as_ref().map(|(until, ..)| until.since(self.now))
        }
    }

    /// Returns the picker, if one is open.
    pub fn picker(&mut self) -> Option<&mut Picker> {
        if let Some(Overlay::Picker(picker)) = &mut self.overlay { Some(picker) } else { None }
    }
}

/// Returns a task's entry in the Tasks pane.
fn task_block(task: &Task) -> Block {
    let (mark, color) = match task.status {
        TaskStatus::Pending => ("○", ColorRole::Muted),
        TaskStatus::InProgress => ("●", ColorRole::Accent),
        TaskStatus::Blocked => ("◌", ColorRole::Warning),
        TaskStatus::Completed => ("✓", ColorRole::Good),
        TaskStatus::Failed => ("✗", ColorRole::Bad),
        TaskStatus::Cancelled | TaskStatus::Skipped | TaskStatus::Archived => ("–", ColorRole::Muted),
    };
    let title = Row::of(
        if task.status.is_open() { ColorRole::Plain } else { ColorRole::Muted },
        &task.title_with_blockers(),
    );
    Block::Item(Row::of(color, mark).and(ColorRole::Muted, &format!(" {} ", task.id)), title)
}
