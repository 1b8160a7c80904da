//! Decides what each key does. A key goes first to an open overlay, then to the shortcuts that work
//! everywhere, and last to the part of the screen that has the focus.

use std::time::Duration;

use ratatui::layout::Position;

use super::app::{App, Focus, Overlay};
use super::cycle_index;
use super::pane::Scroll;
use super::protocol::UiRequest;
use super::terminal::{Input, Key};
use super::text::ColorRole;
use crate::messages::StopCause;
use crate::messages::text::one_line;

/// How long a key that must be pressed twice waits for its second press.
const DOUBLE_PRESS_WINDOW: Duration = Duration::from_secs(2);
const WHEEL_ROWS: isize = 3;
const FOCUS_ORDER: [Focus; 6] =
    [Focus::Input, Focus::Chat, Focus::Files, Focus::Tasks, Focus::Agents, Focus::Log];

impl App {
    /// Handles one input from the terminal.
    pub fn handle_input(&mut self, input: Input) {
        match input {
            Input::Key(key) => self.handle_key(key),
            Input::Paste(text) => self.paste(&text),
            Input::Wheel { is_up } if self.picker().is_some() => {
                self.handle_key(if is_up { Key::Up } else { Key::Down })
            }
            Input::Wheel { is_up } => self.scroll(Scroll::Rows(if is_up { -WHEEL_ROWS } else { WHEEL_ROWS })),
            Input::Click { x, y } => self.click(Position { x, y }),
            Input::Background { is_light } => self.themes.is_light = is_light,
        }
    }

    /// Puts pasted text into the picker's query if a picker is open, and otherwise into the input.
    pub fn paste(&mut self, text: &str) {
        if let Some(picker) = self.picker() {
            let search = picker.edit(|query| query.push_str(&one_line(text, 200)));
            self.requests.extend(search);
            return;
        }
        self.overlay = None;
        self.focus_on(Focus::Input);
        self.type_text(text);
    }

    pub fn focus_on(&mut self, focus: Focus) {
        self.focus = focus;
        self.session_view.agents[self.viewed].chat.selected = None;
        match focus {
            Focus::Tasks => self.request(UiRequest::Tasks),
            Focus::Agents => self.request(UiRequest::Tree),
            _ => {}
        }
    }

    fn handle_key(&mut self, key: Key) {
        if self
            .pending_action
            .as_ref()
            .is_some_and(|(until, earlier, _)| *until <= self.now || *earlier != key)
        {
            self.pending_action = None;
        }
        let is_typing = self.focus == Focus::Input && !self.composer.text().is_empty();
        match key {
            Key::Ctrl('c') => self.cancel(),
            Key::Ctrl('z') => self.wants_suspension = true,
            Key::Ctrl('l') => self.wants_repaint = true,
            _ if self.overlay.is_some() => self.key_in_overlay(key),
            _ if self.focus == Focus::Input && self.key_in_menu(key) => {}
            Key::Ctrl('/') => self.overlay = Some(Overlay::help()),
            Key::Char('?') if !is_typing => self.overlay = Some(Overlay::help()),
            Key::Ctrl('t') => {
                self.layout_context.shows_thinking = !self.layout_context.shows_thinking;
                self.show_flash(
                    ColorRole::Muted,
                    format!(
                        "thinking is {}",
                        if self.layout_context.shows_thinking { "shown" } else { "hidden" }
                    ),
                );
            }
            Key::Ctrl('o') => self.layout_context.is_expanded = !self.layout_context.is_expanded,
            Key::Ctrl('x') => self.request(UiRequest::Plan(String::new())),
            Key::Ctrl('y') => self.open_copy_picker(),
            Key::Ctrl('v') => self.request(UiRequest::PasteClipboard),
            Key::Ctrl('g') => self.request(UiRequest::Edit(self.composer.text().to_owned())),
            Key::Ctrl('s') if matches!(self.focus, Focus::Agents | Focus::Log) => self.focus_on(Focus::Input),
            Key::Ctrl('s') => self.focus_on(Focus::Agents),
            Key::BackTab if self.focus == Focus::Input => {
                self.status_info.asks_before_edits ^= true;
                let asks = self.status_info.asks_before_edits;
                self.show_flash(
                    ColorRole::Muted,
                    if asks { "you are asked before edits" } else { "edits need no approval" }.to_owned(),
                );
                self.request(UiRequest::AskBeforeEdits(asks));
            }
            Key::Tab | Key::BackTab => {
                let at = FOCUS_ORDER.iter().position(|focus| *focus == self.focus).unwrap_or(0);
                self.focus_on(FOCUS_ORDER[cycle_index(at, key == Key::Tab, FOCUS_ORDER.len())]);
            }
            Key::Esc => self.escape(),
            Key::PageUp => self.scroll(Scroll::Halves(-2)),
            Key::PageDown => self.scroll(Scroll::Halves(2)),
            _ if self.focus == Focus::Input => self.key_in_input(key),
            _ => self.key_in_pane(key),
        }
    }

    /// Handles Ctrl+C, which takes back the nearest thing: an overlay, the typed text, or the work under way. Only if
    /// there is none of those does it quit.
    fn cancel(&mut self) {
        // A user who has only attached to another process's run leaves it running.
        let has_own_run = self.session_view.is_running() && !self.status_info.is_elsewhere;
        let is_working = has_own_run || self.busy.is_some() || self.user_command.is_some();
        if self.overlay.is_some() {
            self.overlay = None;
        } else if !self.composer.text().is_empty() {
            self.key_in_input(Key::Ctrl('u'));
            self.show_flash(ColorRole::Muted, "cleared; ↑ brings it back".to_owned());
        } else if is_working && self.now >= self.quit_deadline {
            self.quit_deadline = self.now.after(DOUBLE_PRESS_WINDOW);
            self.flash =
                Some((self.quit_deadline, ColorRole::Warning, "interrupted; ctrl+c again quits".to_owned()));
            self.request(UiRequest::Interrupt);
        } else {
            self.request(UiRequest::Quit(StopCause::User));
        }
    }

    fn key_in_overlay(&mut self, key: Key) {
        let search = match (self.picker(), key) {
            (_, Key::Esc) | (None, Key::Ctrl('/') | Key::Char('?' | 'q') | Key::Enter) => {
                self.overlay = None;
                return;
            }
            (None, key) => {
                if let Some(scroll) = scroll_for_key(key) {
                    self.scroll(scroll);
                }
                return;
            }
            (Some(picker), Key::Enter) => {
                let Some(request) = picker.chosen() else { return };
                self.overlay = None;
                return self.request(request);
            }
            (Some(picker), Key::Char(c)) => picker.edit(|query| query.push(c)),
            (Some(picker), Key::Backspace) => picker.edit(|query| {
                query.pop();
            }),
            (Some(picker), Key::Ctrl('u' | 'w')) => picker.edit(String::clear),
            (Some(picker), key) => {
                let count = picker.listed().len();
                picker.picked = scroll_for_key(key)
                    .map_or(picker.picked, |scroll| moved_selection(picker.picked, scroll, count));
                None
            }
        };
        self.requests.extend(search);
    }

    fn key_in_pane(&mut self, key: Key) {
        let chat = &mut self.session_view.agents[self.viewed].chat;
        match (self.focus, key, scroll_for_key(key)) {
            (_, _, Some(scroll)) => self.scroll(scroll),
            (Focus::Chat, Key::Left | Key::Right, _) => {
                chat.select(&mut self.layout_context, key == Key::Right)
            }
            (Focus::Chat, Key::Enter | Key::Char(' '), _) => chat.toggle_fold(&mut self.layout_context),
            (Focus::Files, Key::Enter, _) => {
                self.focus_on(Focus::Chat);
                self.request(UiRequest::Diff(None));
            }
            (Focus::Agents, Key::Enter | Key::Char('s' | 'x' | 'r'), _) => self.act_on_actor(key),
            (_, Key::Char(_), _) => {
                self.focus_on(Focus::Input);
                self.key_in_input(key);
            }
            _ => {}
        }
    }

    /// Reads (Enter), steers (`s`), stops (`x`) or restarts (`r`) the selected actor.
    fn act_on_actor(&mut self, key: Key) {
        let entries = self.agent_tree.entries(&self.session_view);
        let Some(entry) = entries.get(self.agent_tree.selected_index(&entries)) else { return };
        let id = entry.actor.id.clone();
        let is_at_work = |index: usize| self.session_view.agents[index].end.is_none();
        let is_confirmed = self.pending_action.take().is_some_and(|(.., actor)| actor == id);
        match (key, entry.agent) {
            // These keys must be pressed twice, so that a word typed into the wrong pane ends nothing.
            (Key::Char(letter @ ('r' | 'x')), agent)
                if !is_confirmed && entry.is_alive && (letter == 'r' || agent.is_some()) =>
            {
                let until = self.now.after(DOUBLE_PRESS_WINDOW);
                let text =
                    format!("{letter} again {} {id}", if letter == 'r' { "restarts" } else { "stops" });
                self.flash = Some((until, ColorRole::Warning, text));
                self.pending_action = Some((until, key, id));
            }
            (Key::Char('r'), _) if entry.is_alive => {
                self.show_flash(ColorRole::Muted, format!("restarting {id}"));
                self.request(UiRequest::Restart(id));
            }
            (Key::Char('r'), _) => self.show_flash(ColorRole::Warning, format!("{id} is not running")),
            (_, None) => {
                self.show_flash(ColorRole::Warning, format!("{id} is no agent; it can only be restarted"))
            }
            (Key::Char(_), Some(index)) if !is_at_work(index) => {
                self.show_flash(ColorRole::Warning, format!("{id} has ended"))
            }
            (Key::Char('x'), Some(0)) => self.request(UiRequest::Interrupt),
            (Key::Char('x'), Some(_)) => {
                self.show_flash(ColorRole::Muted, format!("stopping {id}"));
                self.request(UiRequest::Cancel(id.as_str().into()));
            }
            (_, Some(index)) => {
                self.viewed = index;
                self.agent_tree.selected = Some(id);
                self.focus_on(if key == Key::Enter { Focus::Chat } else { Focus::Input });
            }
        }
    }

    /// Handles Esc. The first press goes back from wherever the user is. A second press soon after interrupts
    /// the run.
    fn escape(&mut self) {
        if self.now < std::mem::take(&mut self.interrupt_deadline) {
            self.flash = None;
            self.pending_dismissal = None;
            return self.request(UiRequest::Interrupt);
        }
        if self.focus != Focus::Input || self.viewed != 0 {
            self.focus_on(Focus::Input);
            self.viewed = 0;
        } else if !self.dismiss_dialog() {
            self.session_view.agents[0].chat.follow();
        }
        if self.session_view.is_running() || self.busy.is_some() || self.user_command.is_some() {
            self.interrupt_deadline = self.now.after(DOUBLE_PRESS_WINDOW);
            self.flash =
                Some((self.interrupt_deadline, ColorRole::Warning, "esc again interrupts".to_owned()));
        }
    }

    fn scroll(&mut self, scroll: Scroll) {
        if self.focus == Focus::Agents && self.overlay.is_none() {
            let entries = self.agent_tree.entries(&self.session_view);
            let selected =
                entries.get(moved_selection(self.agent_tree.selected_index(&entries), scroll, entries.len()));
            self.agent_tree.selected = selected.map(|entry| entry.actor.id.clone());
        } else {
            self.scroll_pane(scroll);
        }
    }

    /// Scrolls the help or the focused pane. If the input has the focus, this scrolls a dialog that is too
    /// long for its box, or else the chat.
    fn scroll_pane(&mut self, scroll: Scroll) {
        let layout_context = &mut self.layout_context;
        let dialog = self.session_view.active_dialog(self.viewed).or(self.confirmation.as_mut());
        let long_body =
            dialog.and_then(|dialog| dialog.body.overflows(layout_context).then_some(&mut dialog.body));
        match (&mut self.overlay, self.focus, long_body) {
            (Some(Overlay::Help(help)), ..) => help.scroll(layout_context, scroll),
            (_, Focus::Input, Some(body)) => body.scroll(layout_context, scroll),
            (_, Focus::Log, _) => self.session_view.log.scroll(layout_context, scroll),
            (_, Focus::Files, _) => self.session_view.changed_files.pane.scroll(layout_context, scroll),
            (_, Focus::Tasks, _) => self.tasks.scroll(layout_context, scroll),
            _ => self.session_view.agents[self.viewed].chat.scroll(layout_context, scroll),
        }
    }

    /// Handles a click. In the chat it folds or expands a call and leaves the focus where it is. Elsewhere it
    /// moves the focus.
    fn click(&mut self, at: Position) {
        if self.overlay.is_some() {
            return;
        }
        match self.pane_areas.iter().find(|(_, area)| area.contains(at)).copied() {
            Some((Focus::Chat, area)) => self.session_view.agents[self.viewed]
                .chat
                .click(&mut self.layout_context, (at.y - area.y).into()),
            Some((focus, _)) => self.focus_on(focus),
            None => {}
        }
    }
}

/// Returns the scrolling that a key stands for, if any.
fn scroll_for_key(key: Key) -> Option<Scroll> {
    Some(match key {
        Key::Up | Key::Char('k') | Key::Ctrl('p') | Key::BackTab => Scroll::Rows(-1),
        Key::Down | Key::Char('j') | Key::Ctrl('n') | Key::Tab => Scroll::Rows(1),
        Key::PageUp | Key::Char('b') => Scroll::Halves(-2),
        Key::PageDown | Key::Char('f') => Scroll::Halves(2),
        Key::Char('u') => Scroll::Halves(-1),
        Key::Char('d') => Scroll::Halves(1),
        Key::Home | Key::Char('g') => Scroll::Top,
        Key::End | Key::Char('G') => Scroll::End,
        _ => return None,
    })
}

/// Returns where the selection `at` moves to in a list of `count` entries. A page is ten entries.
fn moved_selection(at: usize, scroll: Scroll, count: usize) -> usize {
    let target = match scroll {
        Scroll::Rows(rows) => at.saturating_add_signed(rows.signum()),
        Scroll::Halves(halves) => at.saturating_add_signed(5 * halves),
        Scroll::Top => 0,
        Scroll::End => count,
    };
    target.min(count.saturating_sub(1))
}
