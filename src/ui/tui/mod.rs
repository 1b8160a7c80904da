//! The full-screen front end. It does no work other than drawing.
//!
//! The `ui` actor calls [`Tui::step`] with a batch of [`UiInput`]s: keys, the session's events, and
//! [`UiUpdate`]s from the host. The host is the code around the TUI that holds the session. Each step applies
//! the batch to the state in `app`, sends the resulting [`UiRequest`]s to the host, and draws one frame with
//! `view`.

mod agent_tree;
mod app;
mod block;
mod call;
mod commands;
mod composer;
mod dialog;
mod input_keys;
mod keymap;
mod markdown;
mod menu;
mod pane;
mod picker;
mod pictures;
mod protocol;
mod session_view;
pub mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod theme;
mod user_command;
mod view;

use std::io;
use std::time::Duration;

pub use commands::{split_slash_command, unknown_command_message};
pub use protocol::{
    Choice, Confirmation, Draft, DraftAttachment, PickerKind, Picture, StatusInfo, Suggestion, UiRequest,
    UiUpdate,
};
pub use terminal::{Keyboard, MAX_PASTE_BYTES, Tty};

use crate::config::{Environment, Preferences};
use crate::messages::{Event, Timestamp};
use app::App;
use terminal::{FrameDiffer, Input};

/// The TUI's state, and the terminal that it draws on.
pub struct Tui {
    app: App,
    tty: Tty,
    frame_differ: FrameDiffer,
    /// Whether the user's editor has the terminal.
    is_editor_open: bool,
}

/// Something that has happened, and that calls for a new frame.
pub enum UiInput {
    /// The `ui` actor has started, for the first time or after a crash.
    Start,
    /// The terminal has sent keys, pastes or mouse actions.
    Inputs(Vec<Input>),
    /// The host has sent an update.
    Update(UiUpdate),
    /// The session has new events.
    Events(Vec<Event>),
    /// The process was suspended, and is running again.
    Continued,
    /// Time has passed, or the terminal's size has changed.
    Tick,
}

/// What the caller should do after a step, and when the next frame is due if no input comes first.
#[derive(Clone, Copy, PartialEq)]
pub enum NextFrame {
    /// No frame is due until an input comes.
    Never,
    /// A frame is due within this time.
    Within(Duration),
    /// Another program has the terminal for now, so its keys must not be read.
    EditorOpen,
    /// The terminal has been restored, and the process should suspend itself.
    Suspend,
}

impl Tui {
    pub fn new(env: &Environment, preferences: &Preferences, status_info: StatusInfo, tty: Tty) -> Self {
        Self {
            app: App::new(env, preferences, status_info),
            tty,
            frame_differ: FrameDiffer::default(),
            is_editor_open: false,
        }
    }

    /// Applies the inputs, passes each resulting request to `send`, and draws one frame. Fails only if the
    /// terminal has gone.
    pub fn step(&mut self, inputs: Vec<UiInput>, mut send: impl FnMut(UiRequest)) -> io::Result<NextFrame> {
        let app = &mut self.app;
        let mut wants_terminal = false;
        app.now = Timestamp::now();
        for input in inputs {
            match input {
                UiInput::Start => {
                    wants_terminal = true;
                    app.forget_session();
                    app.request(UiRequest::Rebuild);
                }
                UiInput::Continued => wants_terminal = true,
                UiInput::Inputs(terminal_inputs) => {
                    for terminal_input in terminal_inputs {
                        app.handle_input(terminal_input);
                    }
                }
                UiInput::Update(update) => {
                    if let UiUpdate::Edited(_) = update {
                        self.is_editor_open = false;
                        wants_terminal = true;
                    }
                    app.apply_update(update);
                }
                UiInput::Events(events) => {
                    for event in events {
                        app.apply_event(event);
                    }
                }
                UiInput::Tick => {}
            }
        }
        let next_frame_in = app.tick();
        let suspends = std::mem::take(&mut app.wants_suspension);
        if suspends {
            self.tty.leave();
        }
        for request in app.requests.drain(..) {
            if let UiRequest::Edit(_) = request {
                self.tty.leave();
                if std::mem::replace(&mut self.is_editor_open, true) {
                    continue;
                }
            }
            send(request);
        }
        if self.is_editor_open {
            return Ok(NextFrame::EditorOpen);
        }
        if suspends {
            return Ok(NextFrame::Suspend);
        }
        self.draw(wants_terminal)?;
        Ok(next_frame_in.map_or(NextFrame::Never, NextFrame::Within))
    }

    fn draw(&mut self, wants_terminal: bool) -> io::Result<()> {
        if wants_terminal {
            self.tty.enter()?;
        }
        if std::mem::take(&mut self.app.wants_repaint) || wants_terminal {
            self.frame_differ = FrameDiffer::default();
        }
        let (mut cells, cursor) = view::draw(&mut self.app, self.tty.area());
        if self.frame_differ.will_clear(&cells) {
            self.app.pictures.forget_screen();
        }
        let redraw = self.app.pictures.place(&mut cells);
        if redraw.as_ref().is_some_and(|redraw| redraw.needs_repaint) {
            self.frame_differ = FrameDiffer::default();
        }
        let mut bytes = self.frame_differ.show(cells, cursor)?;
        bytes.extend(redraw.map(|redraw| redraw.sequences).unwrap_or_default().bytes());
        bytes.extend(std::mem::take(&mut self.app.escape_sequences).bytes());
        self.tty.write(&bytes)
    }
}

/// Returns the index after or before `at` in a list of `count` entries, wrapping around at both ends.
fn cycle_index(at: usize, is_forward: bool, count: usize) -> usize {
    (at + if is_forward { 1 } else { count.saturating_sub(1) }) % count.max(1)
}
