//! The state of the TUI, and what news and events do to it.

use std::time::Duration;

use ratatui::layout::Rect;

use super::agent_tree::AgentTree;
use super::block::Block;
use super::composer::Composer;
use super::dialog::{Dialog, Subject};
use super::menu::Menu;
use super::pane::{LayoutContext, Pane};
use super::picker::Picker;
use super::protocol::{Draft, StatusInfo, UiRequest, UiUpdate};
use super::session_view::{Agent, SessionView};
use super::terminal::{Key, alerting, copying};
use super::text::{ColorRole, Row};
use super::theme::Themes;
use super::view;
use crate::config::{Environment, Preferences};
use crate::messages::text::count;
use crate::messages::{CallId, Event, EventKind, Status, Task, TaskStatus, Timestamp};

/// The end of a shorter run finds the user still looking.
const LONG_RUN: Duration = Duration::from_secs(10);
const FLASH: Duration = Duration::from_secs(4);
const TREE_INTERVAL: Duration = Duration::from_secs(1);
pub const PULSE: Duration = Duration::from_millis(200);

pub struct App {
    pub now: Timestamp,
    pub facts: StatusInfo,
    pub session_view: SessionView,
    /// The history has come.
    pub is_open: bool,
    /// The agent whose transcript is shown, and who is sent what is typed.
    pub viewed: usize,
    pub focus: Focus,
    pub composer: Composer,
    pub menu: Menu,
    pub roll: AgentTree,
    pub tasks: Pane,
    pub offer: Option<Dialog>,
    pub overlay: Option<Overlay>,
    pub press: LayoutContext,
    pub themes: Themes,
    pub busy: Option<&'static str>,
    /// Takes the place of the hints until then.
    pub flash: Option<(Timestamp, ColorRole, String)>,
    /// Until then, a second Esc interrupts.
    pub armed_until: Timestamp,
    /// The question that an Esc dismisses then, unless a second one follows.
    pub dismissal: Option<(Timestamp, CallId)>,
    /// Until then, this key stops or restarts that actor.
    pub proposed: Option<(Timestamp, Key, String)>,
    catalog: Vec<Draft>,
    /// Where the last frame put each pane.
    pub places: Vec<(Focus, Rect)>,
    pub wishes: Vec<UiRequest>,
    /// For the terminal, beside the frame.
    pub signals: String,
    pub wants_repaint: bool,
    pub wants_suspension: bool,
    notifies: bool,
    tree_asked: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Focus {
    Input,
    Chat,
    Log,
    Tasks,
    Agents,
}

pub enum Overlay {
    Help(Pane),
    Chooser(Picker),
}

impl Overlay {
    pub fn help() -> Self {
        Self::Help(Pane::of(view::help()))
    }
}

impl App {
    pub fn new(env: &Environment, preferences: &Preferences, facts: StatusInfo) -> Self {
        let mut app = Self {
            now: Timestamp::default(),
            facts,
            session_view: SessionView::default(),
            is_open: false,
            viewed: 0,
            focus: Focus::Input,
            composer: Composer::default(),
            menu: Menu::default(),
            roll: AgentTree::default(),
            tasks: Pane::default(),
            offer: None,
            overlay: None,
            press: LayoutContext { shows_thinking: preferences.shows_thinking, ..LayoutContext::default() },
            themes: Themes::new(env),
            busy: None,
            flash: None,
            armed_until: Timestamp::default(),
            dismissal: None,
            proposed: None,
            catalog: Vec::new(),
            places: Vec::new(),
            wishes: Vec::new(),
            signals: String::new(),
            wants_repaint: false,
            wants_suspension: false,
            notifies: preferences.notifies,
            tree_asked: Timestamp::default(),
        };
        if let Some(Err(problem)) = preferences.theme.as_ref().map(|name| app.themes.choose(name)) {
            app.flash = Some((Timestamp::now().after(2 * FLASH), ColorRole::Warning, problem));
        }
        app
    }

    /// Drops all that events have built. What the user has typed and chosen stays.
    pub fn forget_session(&mut self) {
        (self.session_view, self.roll, self.viewed, self.is_open) = Default::default();
    }

    pub fn agent(&self) -> &Agent {
        &self.session_view.agents[self.viewed]
    }

    /// The one that is shown.
    pub fn ask(&mut self) -> Option<&mut Dialog> {
        self.session_view.ask(self.viewed).or(self.offer.as_mut())
    }

    /// Empties the input for an answer. What it held comes back when nothing is asked any more.
    pub fn shelve_draft(&mut self) {
        let chips = std::mem::take(&mut self.composer.draft.chips);
        self.catalog.push(Draft { text: self.composer.take_text(), chips });
    }

    fn is_trust_asked(&self) -> bool {
        self.offer.as_ref().is_some_and(|offer| matches!(offer.subject, Subject::Offer(UiRequest::Trust(_))))
    }

    pub fn wish(&mut self, wish: UiRequest) {
        match &wish {
            UiRequest::UseTheme(name) => {
                if let Err(problem) = self.themes.choose(name) {
                    return self.complain(problem);
                }
            }
            UiRequest::Copy(text) => {
                self.signals += &copying(text);
                self.say(
                    ColorRole::Good,
                    format!("sent {} to the clipboard", count(text.lines().count(), "line")),
                );
            }
            _ if self.wishes.contains(&wish) && matches!(wish, UiRequest::Tree | UiRequest::Tasks) => return,
            _ => {}
        }
        self.wishes.push(wish);
    }

    pub fn say(&mut self, color: ColorRole, text: String) {
        self.flash = Some((self.now.after(FLASH), color, text));
    }

    pub fn complain(&mut self, problem: String) {
        self.tell(Block::Note(ColorRole::Bad, problem));
    }

    fn tell(&mut self, block: Block) {
        let chat = &mut self.session_view.agents[self.viewed].chat;
        chat.push(block);
        chat.follow();
    }

    pub fn hear(&mut self, news: UiUpdate) {
        match news {
            UiUpdate::Opened(history, _) => {
                self.forget_session();
                history.into_iter().for_each(|event| self.session_view.apply(event));
                self.is_open = true;
                self.wish(UiRequest::Tree);
                self.wish(UiRequest::Tasks);
            }
            UiUpdate::Facts(facts) => {
                if facts.session != self.facts.session {
                    (self.menu, self.offer) = (Menu::default(), None);
                }
                self.facts = facts;
            }
            UiUpdate::Tree(actors) => self.roll.actors = actors,
            UiUpdate::Tasks(tasks) => self.tasks.refill(tasks.iter().map(task)),
            UiUpdate::Note(tone, text) => self.tell(Block::Note(tone.into(), text)),
            UiUpdate::Report(heading, text) => self.tell(Block::Report(heading, text)),
            UiUpdate::Offer(offer) => {
                self.offer = Some(Dialog::offer(offer));
                if self.is_trust_asked() {
                    self.shelve_draft();
                }
            }
            UiUpdate::Choices(topic, choices) => {
                if let Some(picker) = self.picker().filter(|picker| picker.topic == topic) {
                    picker.fill(choices);
                }
            }
            UiUpdate::Found(query, found) => {
                if let Some(picker) = self.picker() {
                    picker.take_found(&query, found);
                }
            }
            UiUpdate::Files(paths) => {
                self.menu.take_files(paths);
                if std::mem::take(&mut self.menu.is_choice_due) {
                    self.choose_from_menu(true);
                }
            }
            UiUpdate::Skills(skills) => self.menu.skills = skills,
            UiUpdate::Attached(chip) => self.composer.attach(chip),
            UiUpdate::Pasted(text) => self.paste(&text),
            UiUpdate::Edited(text) => text.iter().for_each(|text| self.composer.set(text)),
            UiUpdate::Refused(chip, reason) => {
                self.composer.draft.chips.retain(|other| *other != chip);
                self.complain(reason);
            }
            UiUpdate::Unsent(draft) if self.is_trust_asked() => self.catalog.push(draft),
            UiUpdate::Unsent(draft) => self.composer.restore(draft),
            UiUpdate::History(prompts) => self.composer.remember_earlier(prompts),
            UiUpdate::Busy(work) => self.busy = work,
        }
    }

    pub fn see(&mut self, event: Event) {
        let was_long = self.session_view.running_since.is_some_and(|since| event.at.since(since) >= LONG_RUN);
        let alert = match &event.kind {
            EventKind::Question { .. } | EventKind::ApprovalRequested(_) => Some("needs you"),
            EventKind::TurnEnded { status: Status::Completed, .. } if was_long => Some("has finished"),
            EventKind::TurnEnded { status: Status::Failed | Status::Paused, .. } if was_long => {
                Some("has stopped")
            }
            _ => None,
        };
        self.signals.extend(alert.filter(|_| self.notifies).map(alerting));
        match &event.kind {
            EventKind::ToolFinished { tool, .. } if tool == "task" => self.wish(UiRequest::Tasks),
            EventKind::SessionStarted { .. } | EventKind::Finished { .. } => {
                if matches!(event.kind, EventKind::SessionStarted { .. }) {
                    self.offer.take_if(|offer| !matches!(offer.subject, Subject::Offer(UiRequest::Trust(_))));
                }
                self.wish(UiRequest::Tree);
                self.wish(UiRequest::Tasks);
            }
            EventKind::DelegationStarted { .. }
            | EventKind::DelegationFinished { .. }
            | EventKind::ActorRestarted { .. }
            | EventKind::Question { .. }
            | EventKind::ApprovalRequested(_) => self.wish(UiRequest::Tree),
            _ => {}
        }
        self.session_view.apply(event);
    }

    /// Whether something moves on the screen. A run that waits for the user alone does not.
    pub fn is_lively(&self) -> bool {
        let working = self.session_view.agents.iter().filter(|agent| agent.end.is_none());
        self.busy.is_some()
            || self.session_view.is_running()
                && (self.session_view.asks.is_empty() || working.count() > self.session_view.asks.len() + 1)
    }

    /// Lets time pass. Returns how soon the screen changes by itself, if it does.
    pub fn tick(&mut self) -> Option<Duration> {
        self.flash.take_if(|(until, ..)| *until <= self.now);
        if let Some((_, call)) = self.dismissal.take_if(|(due, _)| *due <= self.now) {
            self.wish(UiRequest::Dismiss(call));
        }
        while self.ask().is_none()
            && let Some(draft) = self.catalog.pop()
        {
            self.composer.restore(draft);
        }
        // An actor that has just been restarted is not in the first answer.
        let is_tree_stale = self.is_lively() || self.roll.is_unsettled();
        if is_tree_stale && self.now.since(self.tree_asked) >= TREE_INTERVAL {
            self.tree_asked = self.now;
            self.wish(UiRequest::Tree);
        }
        if is_tree_stale || self.dismissal.is_some() {
            Some(PULSE)
        } else {
            self.flash.as_ref().map(|(until, ..)| until.since(self.now))
        }
    }

    pub fn picker(&mut self) -> Option<&mut Picker> {
        if let Some(Overlay::Chooser(picker)) = &mut self.overlay { Some(picker) } else { None }
    }
}

fn task(task: &Task) -> Block {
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
