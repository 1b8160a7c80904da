//! The state of the TUI, and what news and events do to it.

use std::time::Duration;

use ratatui::layout::Rect;

use super::ask::{Ask, Subject};
use super::block::Block;
use super::chooser::Chooser;
use super::composer::Composer;
use super::menu::Menu;
use super::pane::{Pane, Press};
use super::protocol::{Draft, Facts, News, Wish};
use super::roll::Roll;
use super::story::{Agent, Story};
use super::terminal::{Key, alerting, copying};
use super::text::{Ink, Row};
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
    pub facts: Facts,
    pub story: Story,
    /// The history has come.
    pub is_open: bool,
    /// The agent whose transcript is shown, and who is sent what is typed.
    pub viewed: usize,
    pub focus: Focus,
    pub composer: Composer,
    pub menu: Menu,
    pub roll: Roll,
    pub tasks: Pane,
    pub offer: Option<Ask>,
    pub overlay: Option<Overlay>,
    pub press: Press,
    pub themes: Themes,
    pub busy: Option<&'static str>,
    /// Takes the place of the hints until then.
    pub flash: Option<(Timestamp, Ink, String)>,
    /// Until then, a second Esc interrupts.
    pub armed_until: Timestamp,
    /// The question that an Esc dismisses then, unless a second one follows.
    pub dismissal: Option<(Timestamp, CallId)>,
    /// Until then, this key stops or restarts that actor.
    pub proposed: Option<(Timestamp, Key, String)>,
    shelf: Vec<Draft>,
    /// Where the last frame put each pane.
    pub places: Vec<(Focus, Rect)>,
    pub wishes: Vec<Wish>,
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
    Chooser(Chooser),
}

impl Overlay {
    pub fn help() -> Self {
        Self::Help(Pane::of(view::help()))
    }
}

impl App {
    pub fn new(env: &Environment, preferences: &Preferences, facts: Facts) -> Self {
        let mut app = Self {
            now: Timestamp::default(),
            facts,
            story: Story::default(),
            is_open: false,
            viewed: 0,
            focus: Focus::Input,
            composer: Composer::default(),
            menu: Menu::default(),
            roll: Roll::default(),
            tasks: Pane::default(),
            offer: None,
            overlay: None,
            press: Press { shows_thinking: preferences.shows_thinking, ..Press::default() },
            themes: Themes::new(env),
            busy: None,
            flash: None,
            armed_until: Timestamp::default(),
            dismissal: None,
            proposed: None,
            shelf: Vec::new(),
            places: Vec::new(),
            wishes: Vec::new(),
            signals: String::new(),
            wants_repaint: false,
            wants_suspension: false,
            notifies: preferences.notifies,
            tree_asked: Timestamp::default(),
        };
        if let Some(Err(problem)) = preferences.theme.as_ref().map(|name| app.themes.choose(name)) {
            app.flash = Some((Timestamp::now().after(2 * FLASH), Ink::Warning, problem));
        }
        app
    }

    /// Drops all that events have built. What the user has typed and chosen stays.
    pub fn forget_session(&mut self) {
        (self.story, self.roll, self.viewed, self.is_open) = Default::default();
    }

    pub fn agent(&self) -> &Agent {
        &self.story.agents[self.viewed]
    }

    /// The one that is shown.
    pub fn ask(&mut self) -> Option<&mut Ask> {
        self.story.ask(self.viewed).or(self.offer.as_mut())
    }

    /// Empties the input for an answer. What it held comes back when nothing is asked any more.
    pub fn shelve_draft(&mut self) {
        let chips = std::mem::take(&mut self.composer.draft.chips);
        self.shelf.push(Draft { text: self.composer.take_text(), chips });
    }

    fn is_trust_asked(&self) -> bool {
        self.offer.as_ref().is_some_and(|offer| matches!(offer.subject, Subject::Offer(Wish::Trust(_))))
    }

    pub fn wish(&mut self, wish: Wish) {
        match &wish {
            Wish::UseTheme(name) => {
                if let Err(problem) = self.themes.choose(name) {
                    return self.complain(problem);
                }
            }
            Wish::Copy(text) => {
                self.signals += &copying(text);
                self.say(Ink::Good, format!("sent {} to the clipboard", count(text.lines().count(), "line")));
            }
            _ if self.wishes.contains(&wish) && matches!(wish, Wish::Tree | Wish::Tasks) => return,
            _ => {}
        }
        self.wishes.push(wish);
    }

    pub fn say(&mut self, ink: Ink, text: String) {
        self.flash = Some((self.now.after(FLASH), ink, text));
    }

    pub fn complain(&mut self, problem: String) {
        self.tell(Block::Note(Ink::Bad, problem));
    }

    fn tell(&mut self, block: Block) {
        let chat = &mut self.story.agents[self.viewed].chat;
        chat.push(block);
        chat.follow();
    }

    pub fn hear(&mut self, news: News) {
        match news {
            News::Opened(history, _) => {
                self.forget_session();
                history.into_iter().for_each(|event| self.story.apply(event));
                self.is_open = true;
                self.wish(Wish::Tree);
                self.wish(Wish::Tasks);
            }
            News::Facts(facts) => {
                if facts.session != self.facts.session {
                    (self.menu, self.offer) = (Menu::default(), None);
                }
                self.facts = facts;
            }
            News::Tree(actors) => self.roll.actors = actors,
            News::Tasks(tasks) => self.tasks.refill(tasks.iter().map(task)),
            News::Note(tone, text) => self.tell(Block::Note(tone.into(), text)),
            News::Report(heading, text) => self.tell(Block::Report(heading, text)),
            News::Offer(offer) => {
                self.offer = Some(Ask::offer(offer));
                if self.is_trust_asked() {
                    self.shelve_draft();
                }
            }
            News::Choices(topic, choices) => {
                if let Some(chooser) = self.chooser().filter(|chooser| chooser.topic == topic) {
                    chooser.fill(choices);
                }
            }
            News::Found(query, found) => {
                if let Some(chooser) = self.chooser() {
                    chooser.take_found(&query, found);
                }
            }
            News::Files(paths) => {
                self.menu.take_files(paths);
                if std::mem::take(&mut self.menu.is_choice_due) {
                    self.choose_from_menu(true);
                }
            }
            News::Skills(skills) => self.menu.skills = skills,
            News::Attached(chip) => self.composer.attach(chip),
            News::Pasted(text) => self.paste(&text),
            News::Edited(text) => text.iter().for_each(|text| self.composer.set(text)),
            News::Refused(chip, reason) => {
                self.composer.draft.chips.retain(|other| *other != chip);
                self.complain(reason);
            }
            News::Unsent(draft) if self.is_trust_asked() => self.shelf.push(draft),
            News::Unsent(draft) => self.composer.restore(draft),
            News::History(prompts) => self.composer.remember_earlier(prompts),
            News::Busy(work) => self.busy = work,
        }
    }

    pub fn see(&mut self, event: Event) {
        let was_long = self.story.running_since.is_some_and(|since| event.at.since(since) >= LONG_RUN);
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
            EventKind::ToolFinished { tool, .. } if tool == "task" => self.wish(Wish::Tasks),
            EventKind::SessionStarted { .. } | EventKind::Finished { .. } => {
                if matches!(event.kind, EventKind::SessionStarted { .. }) {
                    self.offer.take_if(|offer| !matches!(offer.subject, Subject::Offer(Wish::Trust(_))));
                }
                self.wish(Wish::Tree);
                self.wish(Wish::Tasks);
            }
            EventKind::DelegationStarted { .. }
            | EventKind::DelegationFinished { .. }
            | EventKind::ActorRestarted { .. }
            | EventKind::Question { .. }
            | EventKind::ApprovalRequested(_) => self.wish(Wish::Tree),
            _ => {}
        }
        self.story.apply(event);
    }

    /// Whether something moves on the screen. A run that waits for the user alone does not.
    pub fn is_lively(&self) -> bool {
        let working = self.story.agents.iter().filter(|agent| agent.end.is_none());
        self.busy.is_some()
            || self.story.is_running()
                && (self.story.asks.is_empty() || working.count() > self.story.asks.len() + 1)
    }

    /// Lets time pass. Returns how soon the screen changes by itself, if it does.
    pub fn tick(&mut self) -> Option<Duration> {
        self.flash.take_if(|(until, ..)| *until <= self.now);
        if let Some((_, call)) = self.dismissal.take_if(|(due, _)| *due <= self.now) {
            self.wish(Wish::Dismiss(call));
        }
        while self.ask().is_none()
            && let Some(draft) = self.shelf.pop()
        {
            self.composer.restore(draft);
        }
        // An actor that has just been restarted is not in the first answer.
        let is_tree_stale = self.is_lively() || self.roll.is_unsettled();
        if is_tree_stale && self.now.since(self.tree_asked) >= TREE_INTERVAL {
            self.tree_asked = self.now;
            self.wish(Wish::Tree);
        }
        if is_tree_stale || self.dismissal.is_some() {
            Some(PULSE)
        } else {
            self.flash.as_ref().map(|(until, ..)| until.since(self.now))
        }
    }

    pub fn chooser(&mut self) -> Option<&mut Chooser> {
        if let Some(Overlay::Chooser(chooser)) = &mut self.overlay { Some(chooser) } else { None }
    }
}

fn task(task: &Task) -> Block {
    let (mark, ink) = match task.status {
        TaskStatus::Pending => ("○", Ink::Muted),
        TaskStatus::InProgress => ("●", Ink::Accent),
        TaskStatus::Blocked => ("◌", Ink::Warning),
        TaskStatus::Completed => ("✓", Ink::Good),
        TaskStatus::Failed => ("✗", Ink::Bad),
        TaskStatus::Cancelled | TaskStatus::Skipped | TaskStatus::Archived => ("–", Ink::Muted),
    };
    let title =
        Row::of(if task.status.is_open() { Ink::Plain } else { Ink::Muted }, &task.title_with_blockers());
    Block::Item(Row::of(ink, mark).and(Ink::Muted, &format!(" {} ", task.id)), title)
}
