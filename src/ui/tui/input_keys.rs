//! What keys do in the input: edit, choose from the menu, answer, and send.

use std::time::Duration;

use super::app::App;
use super::dialog::{Reply, Subject};
use super::menu::Entries;
use super::protocol::{Draft, DraftAttachment, UiRequest};
use super::terminal::Key;
use super::text::ColorRole;
use super::{commands, step};
use crate::messages::StopCause;

/// An Esc at a question may be the first of two, which must not send the agent on its way.
const DISMISSAL_DELAY: Duration = Duration::from_millis(500);

impl App {
    pub fn key_in_input(&mut self, key: Key) {
        let (is_empty, is_running) = (self.composer.text().is_empty(), self.session_view.is_running());
        match (key, self.ask().filter(|ask| is_empty && !ask.choices.is_empty())) {
            (Key::Up | Key::Down, Some(ask)) => ask.pick(key == Key::Down),
            (Key::Char(' '), Some(ask)) if ask.ticks.is_some() => ask.tick(),
            (Key::Enter, _) => self.submit(),
            (Key::NewLine | Key::Ctrl('j'), _) => self.type_text("\n"),
            (Key::Ctrl('d'), _) if is_empty && !is_running => self.wish(UiRequest::Quit(StopCause::User)),
            (Key::End, _) if is_empty => self.session_view.agents[self.viewed].chat.follow(),
            (Key::Char(c), _) => {
                let before = self.composer.before_cursor();
                if c == '@'
                    && !before.ends_with(|c: char| c.is_ascii_alphanumeric())
                    && self.menu.query(&self.composer).is_none()
                {
                    self.menu.mention = Some(before.len());
                    self.wish(UiRequest::Files);
                }
                if c == '/' && is_empty {
                    self.wish(UiRequest::SkillNames);
                }
                self.type_text(c.encode_utf8(&mut [0; 4]));
            }
            _ => {
                self.composer.press(key);
                self.text_changed();
            }
        }
    }

    pub fn type_text(&mut self, text: &str) {
        if let Err(problem) = self.composer.insert(text) {
            self.complain(problem);
        }
        self.text_changed();
    }

    fn text_changed(&mut self) {
        (self.menu.picked, self.menu.is_dismissed, self.menu.is_choice_due) = (0, false, false);
        self.menu.mention = self.menu.query(&self.composer).and(self.menu.mention);
    }

    /// Returns whether the menu is open and has taken the key.
    pub fn key_in_menu(&mut self, key: Key) -> bool {
        if !matches!(key, Key::Up | Key::Down | Key::Esc | Key::Tab | Key::Enter) {
            return false;
        }
        let Some(entries) = self.menu.entries(&self.composer) else { return false };
        match key {
            Key::Esc => (self.menu.is_dismissed, self.menu.mention) = (true, None),
            Key::Up | Key::Down => self.menu.picked = step(self.menu.picked, key == Key::Down, entries.len()),
            _ => self.choose_from_menu(key == Key::Enter),
        }
        true
    }

    pub fn choose_from_menu(&mut self, is_enter: bool) {
        match self.menu.entries(&self.composer) {
            Some(Entries::Commands(commands)) => {
                let Some(command) = commands.get(self.menu.picked) else { return };
                let gap = if is_enter || command.arguments.is_empty() { "" } else { " " };
                self.composer.set(&format!("/{}{gap}", command.name));
                self.text_changed();
                if is_enter {
                    self.submit();
                }
            }
            Some(Entries::Files(None)) => self.menu.is_choice_due = true,
            Some(Entries::Files(Some(files))) => {
                let query = self.menu.query(&self.composer).unwrap_or_default();
                // What is ignored, or lies elsewhere, is not listed, and may still be meant.
                let is_elsewhere = query.starts_with(['/', '~']) || query.starts_with("../");
                let listed = files.get(self.menu.picked).filter(|_| !is_elsewhere).map(String::as_str);
                match listed
                    .or((query.contains('/') || !is_enter && query.contains('.')).then_some(query))
                    .map(str::to_owned)
                {
                    Some(path) => self.attach(path),
                    None if is_enter => self.submit(),
                    None => {}
                }
            }
            None => {}
        }
    }

    /// In a sentence, the file's name stays where it was typed.
    fn attach(&mut self, path: String) {
        let token = self.menu.mention.take().unwrap_or_default()..self.composer.before_cursor().len();
        let is_alone = token.len() == self.composer.text().len();
        self.composer.replace(token, &if is_alone { String::new() } else { format!("@{path} ") });
        self.text_changed();
        self.composer.attach(DraftAttachment::File(path.clone()));
        self.wish(UiRequest::Attach(path));
    }

    fn submit(&mut self) {
        let text = self.composer.text().to_owned();
        match commands::parse(&text) {
            Some(Ok((command, arguments))) => {
                self.composer.take_text();
                command.run(self, arguments);
            }
            Some(Err(problem)) if self.ask().is_none() => self.complain(problem),
            _ if self.answer(&text) => {}
            _ if text.trim().is_empty() && self.composer.draft.chips.is_empty() => {
                if std::mem::take(&mut self.session_view.is_paused) {
                    self.wish(UiRequest::Resume(None));
                }
            }
            _ => {
                let draft = Draft {
                    text: self.composer.take_text(),
                    chips: std::mem::take(&mut self.composer.draft.chips),
                };
                self.session_view.agents[self.viewed].chat.follow();
                self.wish(UiRequest::Send(self.agent().id.clone(), draft));
            }
        }
        self.text_changed();
    }

    /// Returns whether the text was meant for what is being asked.
    fn answer(&mut self, text: &str) -> bool {
        let Some(ask) = self.ask() else { return false };
        let (reply, is_offer) = (ask.reply(text), matches!(ask.subject, Subject::Offer(_)));
        let reply = match reply {
            // It was begun before the request came, and is a message.
            _ if !ask.is_seen && matches!(ask.subject, Subject::Approval(..)) => return false,
            // The agent would take any message for its answer.
            _ if !ask.is_seen && !is_offer && !text.is_empty() => {
                self.shelve_draft();
                self.say(
                    ColorRole::Warning,
                    "a question came first; your message comes back after it".to_owned(),
                );
                return true;
            }
            None => return true,
            Some(reply) => reply,
        };
        // A second Enter must not answer again before the event has come.
        (ask.picked, ask.ticks) = (None, None);
        if is_offer {
            self.offer = None;
        }
        match reply {
            Reply::Beside => return false,
            Reply::No => {}
            Reply::Wish(wish) => self.wish(wish),
        }
        if !self.composer.draft.chips.is_empty() {
            self.say(
                ColorRole::Warning,
                "an answer is only text; the attachment waits for your next message".to_owned(),
            );
        }
        self.composer.set("");
        true
    }

    /// Returns whether there was one to dismiss. A request for approval needs an answer.
    pub fn dismiss_ask(&mut self) -> bool {
        let due = self.now.after(DISMISSAL_DELAY);
        match self.ask().map(|ask| &ask.subject) {
            Some(Subject::Question(call)) => self.dismissal = Some((due, call.clone())),
            Some(Subject::Offer(_)) => self.offer = None,
            Some(Subject::Approval(..)) | None => return false,
        }
        true
    }
}
