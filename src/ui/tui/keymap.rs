//! What each key does. An overlay has the first say, then the keys that work everywhere, then the focus.

use std::time::Duration;

use ratatui::layout::Position;

use super::app::{App, Focus, Overlay};
use super::pane::Scroll;
use super::protocol::UiRequest;
use super::step;
use super::terminal::{Input, Key};
use super::text::ColorRole;
use crate::messages::StopCause;
use crate::messages::text::one_line;

const SECOND_PRESS: Duration = Duration::from_secs(2);
const WHEEL_ROWS: isize = 3;
const FOCUS_ORDER: [Focus; 5] = [Focus::Input, Focus::Chat, Focus::Log, Focus::Tasks, Focus::Agents];

impl App {
    pub fn take(&mut self, input: Input) {
        match input {
            Input::Key(key) => self.press_key(key),
            Input::Paste(text) => self.paste(&text),
            Input::Wheel { is_up } if self.picker().is_some() => {
                self.press_key(if is_up { Key::Up } else { Key::Down })
            }
            Input::Wheel { is_up } => self.scroll(Scroll::Rows(if is_up { -WHEEL_ROWS } else { WHEEL_ROWS })),
            Input::Click { x, y } => self.click(Position { x, y }),
            Input::Background { is_light } => self.themes.is_light = is_light,
        }
    }

    pub fn paste(&mut self, text: &str) {
        if let Some(picker) = self.picker() {
            let search = picker.edit(|query| query.push_str(&one_line(text, 200)));
            return self.wishes.extend(search);
        }
        self.overlay = None;
        self.focus_on(Focus::Input);
        self.type_text(text);
    }

    pub fn focus_on(&mut self, focus: Focus) {
        self.focus = focus;
        self.session_view.agents[self.viewed].chat.selected = None;
        match focus {
            Focus::Tasks => self.wish(UiRequest::Tasks),
            Focus::Agents => self.wish(UiRequest::Tree),
            _ => {}
        }
    }

    fn press_key(&mut self, key: Key) {
        self.proposed.take_if(|(until, earlier, _)| *until <= self.now || *earlier != key);
        let is_typing = self.focus == Focus::Input && !self.composer.text().is_empty();
        match key {
            Key::Ctrl('c') => {
                self.wish(UiRequest::Keep(self.composer.text().to_owned()));
                self.wish(UiRequest::Quit(StopCause::User));
            }
            Key::Ctrl('z') => self.wants_suspension = true,
            Key::Ctrl('l') => self.wants_repaint = true,
            _ if self.overlay.is_some() => self.key_in_overlay(key),
            _ if self.focus == Focus::Input && self.key_in_menu(key) => {}
            Key::Ctrl('/') => self.overlay = Some(Overlay::help()),
            Key::Char('?') if !is_typing => self.overlay = Some(Overlay::help()),
            Key::Ctrl('t') => {
                self.press.shows_thinking ^= true;
                self.say(
                    ColorRole::Muted,
                    format!("thinking is {}", if self.press.shows_thinking { "shown" } else { "hidden" }),
                );
            }
            Key::Ctrl('o') => self.press.is_expanded ^= true,
            Key::Ctrl('y') => self.offer_copies(),
            Key::Ctrl('v') => self.wish(UiRequest::PasteClipboard),
            Key::Ctrl('g') => self.wish(UiRequest::Edit(self.composer.text().to_owned())),
            Key::Tab | Key::BackTab => {
                let at = FOCUS_ORDER.iter().position(|focus| *focus == self.focus).unwrap_or(0);
                self.focus_on(FOCUS_ORDER[step(at, key == Key::Tab, FOCUS_ORDER.len())]);
            }
            Key::Esc => self.escape(),
            Key::PageUp => self.scroll(Scroll::Halves(-2)),
            Key::PageDown => self.scroll(Scroll::Halves(2)),
            _ if self.focus == Focus::Input => self.key_in_input(key),
            _ => self.key_in_pane(key),
        }
    }

    fn key_in_overlay(&mut self, key: Key) {
        let search = match (self.picker(), key) {
            (_, Key::Esc) | (None, Key::Ctrl('/') | Key::Char('?' | 'q') | Key::Enter) => {
                return self.overlay = None;
            }
            (None, key) => return scrolling(key).into_iter().for_each(|scroll| self.scroll(scroll)),
            (Some(picker), Key::Enter) => {
                let Some(wish) = picker.chosen() else { return };
                self.overlay = None;
                return self.wish(wish);
            }
            (Some(picker), Key::Char(c)) => picker.edit(|query| query.push(c)),
            (Some(picker), Key::Backspace) => picker.edit(|query| _ = query.pop()),
            (Some(picker), Key::Ctrl('u' | 'w')) => picker.edit(String::clear),
            (Some(picker), key) => {
                let count = picker.listed().len();
                picker.picked =
                    scrolling(key).map_or(picker.picked, |scroll| moved(picker.picked, scroll, count));
                None
            }
        };
        self.wishes.extend(search);
    }

    fn key_in_pane(&mut self, key: Key) {
        let chat = &mut self.session_view.agents[self.viewed].chat;
        match (self.focus, key, scrolling(key)) {
            (_, _, Some(scroll)) => self.scroll(scroll),
            (Focus::Chat, Key::Left | Key::Right, _) => chat.select(&mut self.press, key == Key::Right),
            (Focus::Chat, Key::Enter | Key::Char(' '), _) => chat.flip(&mut self.press),
            (Focus::Agents, Key::Enter | Key::Char('s' | 'x' | 'r'), _) => self.act_on_actor(key),
            (_, Key::Char(_), _) => {
                self.focus_on(Focus::Input);
                self.key_in_input(key);
            }
            _ => {}
        }
    }

    fn act_on_actor(&mut self, key: Key) {
        let members = self.roll.members(&self.session_view);
        let Some(member) = members.get(self.roll.position(&members)) else { return };
        let (id, is_at_work) =
            (member.actor.id.clone(), |place: usize| self.session_view.agents[place].end.is_none());
        let is_confirmed = self.proposed.take().is_some_and(|(.., actor)| actor == id);
        match (key, member.agent) {
            // A word that is typed into the wrong pane must not end anything.
            (Key::Char(letter @ ('r' | 'x')), agent)
                if !is_confirmed && member.is_alive && (letter == 'r' || agent.is_some()) =>
            {
                let until = self.now.after(SECOND_PRESS);
                let text =
                    format!("{letter} again {} {id}", if letter == 'r' { "restarts" } else { "stops" });
                (self.flash, self.proposed) =
                    (Some((until, ColorRole::Warning, text)), Some((until, key, id)));
            }
            (Key::Char('r'), _) if member.is_alive => {
                self.say(ColorRole::Muted, format!("restarting {id}"));
                self.wish(UiRequest::Restart(id));
            }
            (Key::Char('r'), _) => self.say(ColorRole::Warning, format!("{id} is not running")),
            (_, None) => self.say(ColorRole::Warning, format!("{id} is no agent; it can only be restarted")),
            (Key::Char(_), Some(place)) if !is_at_work(place) => {
                self.say(ColorRole::Warning, format!("{id} has ended"))
            }
            (Key::Char('x'), Some(0)) => self.wish(UiRequest::Stop),
            (Key::Char('x'), Some(_)) => {
                self.say(ColorRole::Muted, format!("stopping {id}"));
                self.wish(UiRequest::Cancel(id.as_str().into()));
            }
            (_, Some(place)) => {
                (self.viewed, self.roll.selected) = (place, Some(id));
                self.focus_on(if key == Key::Enter { Focus::Chat } else { Focus::Input });
            }
        }
    }

    /// The first press steps back from wherever the user is. The second, soon after, interrupts.
    fn escape(&mut self) {
        if self.now < std::mem::take(&mut self.armed_until) {
            (self.flash, self.dismissal) = (None, None);
            return self.wish(UiRequest::Stop);
        }
        if self.focus != Focus::Input || self.viewed != 0 {
            self.focus_on(Focus::Input);
            self.viewed = 0;
        } else if !self.dismiss_ask() {
            self.session_view.agents[0].chat.follow();
        }
        if self.session_view.is_running() || self.busy.is_some() {
            self.armed_until = self.now.after(SECOND_PRESS);
            self.flash = Some((self.armed_until, ColorRole::Warning, "esc again interrupts".to_owned()));
        }
    }

    fn scroll(&mut self, scroll: Scroll) {
        if self.focus == Focus::Agents && self.overlay.is_none() {
            let members = self.roll.members(&self.session_view);
            let selected = members.get(moved(self.roll.position(&members), scroll, members.len()));
            self.roll.selected = selected.map(|member| member.actor.id.clone());
        } else {
            self.scroll_pane(scroll);
        }
    }

    /// From the input, it is a request too long for its box, or else the chat.
    fn scroll_pane(&mut self, scroll: Scroll) {
        let (press, ask) = (&mut self.press, self.session_view.ask(self.viewed).or(self.offer.as_mut()));
        let long_body = ask.and_then(|ask| ask.body.overflows(press).then_some(&mut ask.body));
        match (&mut self.overlay, self.focus, long_body) {
            (Some(Overlay::Help(help)), ..) => help.scroll(press, scroll),
            (_, Focus::Input, Some(body)) => body.scroll(press, scroll),
            (_, Focus::Log, _) => self.session_view.log.scroll(press, scroll),
            (_, Focus::Tasks, _) => self.tasks.scroll(press, scroll),
            _ => self.session_view.agents[self.viewed].chat.scroll(press, scroll),
        }
    }

    /// A click in the chat folds or expands a call, and leaves the keys to the input.
    fn click(&mut self, at: Position) {
        match self
            .places
            .iter()
            .find(|(_, area)| area.contains(at))
            .copied()
            .filter(|_| self.overlay.is_none())
        {
            Some((Focus::Chat, area)) => {
                self.session_view.agents[self.viewed].chat.click(&mut self.press, (at.y - area.y).into())
            }
            Some((focus, _)) => self.focus_on(focus),
            None => {}
        }
    }
}

fn scrolling(key: Key) -> Option<Scroll> {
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

/// The selection in a list of `count`, in which a page is ten.
fn moved(at: usize, scroll: Scroll, count: usize) -> usize {
    let target = match scroll {
        Scroll::Rows(rows) => at.saturating_add_signed(rows.signum()),
        Scroll::Halves(halves) => at.saturating_add_signed(5 * halves),
        Scroll::Top => 0,
        Scroll::End => count,
    };
    target.min(count.saturating_sub(1))
}
