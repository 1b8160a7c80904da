//! Handles the keys of the input, which edit the draft, choose from the menu, answer a dialog, or send a
//! message.

use std::time::Duration;

use super::app::App;
use super::dialog::{Reply, Subject};
use super::menu::Entries;
use super::protocol::{Draft, DraftAttachment, UiRequest};
use super::terminal::Key;
use super::text::ColorRole;
use super::{commands, cycle_index};
use crate::messages::StopCause;

/// How long an Esc waits before it dismisses a question. It may be the first of two, which interrupt the run,
/// and then the agent must not go on without an answer.
const DISMISSAL_DELAY: Duration = Duration::from_millis(500);

impl App {
    pub fn key_in_input(&mut self, key: Key) {
        let is_empty = self.composer.text().is_empty();
        let is_running = self.session_view.is_running();
        match (key, self.active_dialog().filter(|dialog| is_empty && !dialog.choices.is_empty())) {
            (Key::Up | Key::Down, Some(dialog)) => dialog.pick(key == Key::Down),
            (Key::Char(' '), Some(dialog)) if dialog.ticks.is_some() => dialog.toggle_tick(),
            (Key::Enter, _) => self.submit(),
            (Key::NewLine | Key::Ctrl('j'), _) => self.type_text("\n"),
            (Key::Ctrl('d'), _) if is_empty && !is_running => self.request(UiRequest::Quit(StopCause::User)),
            (Key::End, _) if is_empty => self.session_view.agents[self.viewed].chat.follow(),
            (Key::Char(c), _) => {
                let before = self.composer.before_cursor();
                if c == '@'
                    && !before.ends_with(|c: char| c.is_ascii_alphanumeric())
                    && self.menu.query(&self.composer).is_none()
                {
                    self.menu.mention = Some(before.len());
                    self.request(UiRequest::Files);
                }
                if c == '/' && is_empty {
                    self.request(UiRequest::SkillNames);
                }
                self.type_text(c.encode_utf8(&mut [0; 4]));
            }
            _ => {
                self.composer.handle_key(key);
                self.text_changed();
            }
        }
    }

    pub fn type_text(&mut self, text: &str) {
        if let Err(problem) = self.composer.insert(text) {
            self.show_error(problem);
        }
        self.text_changed();
    }

    fn text_changed(&mut self) {
        self.menu.picked = 0;
        self.menu.is_dismissed = false;
        self.menu.is_choice_due = false;
        self.menu.mention = self.menu.query(&self.composer).and(self.menu.mention);
    }

    /// Handles a key in the menu. Returns whether the menu is open and has used the key.
    pub fn key_in_menu(&mut self, key: Key) -> bool {
        if !matches!(key, Key::Up | Key::Down | Key::Esc | Key::Tab | Key::Enter) {
            return false;
        }
        let Some(entries) = self.menu.entries(&self.composer) else { return false };
        match key {
            Key::Esc => {
                self.menu.is_dismissed = true;
                self.menu.mention = None;
            }
            Key::Up | Key::Down => {
                self.menu.picked = cycle_index(self.menu.picked, key == Key::Down, entries.len())
            }
            _ => self.choose_from_menu(key == Key::Enter),
        }
        true
    }

    /// Completes the input with the highlighted entry. Enter also runs a command, which Tab does not.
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
                // A file that is ignored or outside the workspace is not listed, but the user may still mean
                // it.
                let is_elsewhere = query.starts_with(['/', '~']) || query.starts_with("../");
                let listed = files.get(self.menu.picked).filter(|_| !is_elsewhere).map(String::as_str);
                let is_path = query.contains('/') || (!is_enter && query.contains('.'));
                let path = listed.or(is_path.then_some(query)).map(str::to_owned);
                match path {
                    Some(path) => self.attach(path),
                    None if is_enter => self.submit(),
                    None => {}
                }
            }
            None => {}
        }
    }

    /// Attaches the file that the `@` mention names. If the mention is part of a sentence, the file's name
    /// stays where it was typed.
    fn attach(&mut self, path: String) {
        let token = self.menu.mention.take().unwrap_or_default()..self.composer.before_cursor().len();
        let is_alone = token.len() == self.composer.text().len();
        self.composer.replace(token, &if is_alone { String::new() } else { format!("@{path} ") });
        self.text_changed();
        self.composer.attach(DraftAttachment::File(path.clone()));
        self.request(UiRequest::Attach(path));
    }

    /// Handles Enter, which runs a slash command or a shell command, answers the dialog, resumes a paused run, or sends the draft.
    fn submit(&mut self) {
        let text = self.composer.text().to_owned();
        // An output is attached without being asked for, so it makes no message by itself.
        let is_output = |attachment: &DraftAttachment| matches!(attachment, DraftAttachment::Output { .. });
        let shell_line = text.strip_prefix('!').map(str::trim).filter(|line| !line.is_empty());
        match commands::parse(&text) {
            _ if let Some(line) = shell_line => self.run_user_command(line),
            Some(Ok((command, arguments))) => {
                self.composer.take_text();
                command.run(self, arguments);
            }
            Some(Err(problem)) if self.active_dialog().is_none() => self.show_error(problem),
            _ if self.answer(&text) => {}
            _ if text.trim().is_empty() && self.composer.draft.attachments.iter().all(is_output) => {
                if std::mem::take(&mut self.session_view.is_paused) {
                    self.request(UiRequest::Resume(None));
                }
            }
            _ => {
                let draft = Draft {
                    text: self.composer.take_text(),
                    attachments: std::mem::take(&mut self.composer.draft.attachments),
                };
                self.session_view.agents[self.viewed].chat.follow();
                self.request(UiRequest::Send(self.agent().id.clone(), draft));
            }
        }
        self.text_changed();
    }

    /// Answers the open dialog with the text. Returns false if the text should be sent as a message instead.
    fn answer(&mut self, text: &str) -> bool {
        let Some(dialog) = self.active_dialog() else { return false };
        let reply = dialog.reply(text);
        let is_confirmation = matches!(dialog.subject, Subject::Confirmation(_));
        let reply = match reply {
            // The text was begun before the request came, so it is a message.
            _ if !dialog.is_seen && matches!(dialog.subject, Subject::Approval(..)) => return false,
            // The agent would take any message as the answer to its question, so this one must wait.
            _ if !dialog.is_seen && !is_confirmation && !text.is_empty() => {
                self.stash_draft();
                self.show_flash(
                    ColorRole::Warning,
                    "a question came first; your message comes back after it".to_owned(),
                );
                return true;
            }
            None => return true,
            Some(reply) => reply,
        };
        // A second Enter must not answer again before the event has come.
        dialog.picked = None;
        dialog.ticks = None;
        if is_confirmation {
            self.confirmation = None;
        }
        match reply {
            Reply::NotAnAnswer => return false,
            Reply::Declined => {}
            Reply::Request(request) => self.request(request),
        }
        if !self.composer.draft.attachments.is_empty() {
            self.show_flash(
                ColorRole::Warning,
                "an answer is only text; the attachment waits for your next message".to_owned(),
            );
        }
        self.composer.set("");
        true
    }

    /// Dismisses the open question or confirmation, and returns whether there was one. A request for approval
    /// cannot be dismissed, because it needs an answer.
    pub fn dismiss_dialog(&mut self) -> bool {
        let due = self.now.after(DISMISSAL_DELAY);
        match self.active_dialog().map(|dialog| &dialog.subject) {
            Some(Subject::Question(call)) => self.pending_dismissal = Some((due, call.clone())),
            Some(Subject::Confirmation(_)) => self.confirmation = None,
            Some(Subject::Approval(..)) | None => return false,
        }
        true
    }
}
