//! The full-screen front end: cues in, wishes and frames out. It does no work but drawing.

mod agent_tree;
mod app;
mod block;
mod commands;
mod composer;
mod dialog;
mod input_keys;
mod keymap;
mod markdown;
mod menu;
mod pane;
mod picker;
mod protocol;
mod session_view;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod theme;
mod view;

use std::io;
use std::time::Duration;

pub use commands::{slashed, unknown};
pub use protocol::{
    Choice, Confirmation, Draft, DraftAttachment, PickerKind, StatusInfo, Suggestion, UiRequest, UiUpdate,
};
pub use terminal::{Keyboard, MAX_PASTE_BYTES, Tty};

use crate::config::{Environment, Preferences};
use crate::messages::{Event, Timestamp};
use app::App;
use terminal::{FrameDiffer, Input};

pub struct Tui {
    app: App,
    tty: Tty,
    glass: FrameDiffer,
    /// The user's editor has the terminal.
    is_lent: bool,
}

/// A reason for a frame.
pub enum UiInput {
    /// The `ui` actor has started, for the first time or after a crash.
    Start,
    Inputs(Vec<Input>),
    News(UiUpdate),
    Events(Vec<Event>),
    /// The process was stopped, and goes on.
    Continued,
    /// Time has passed, or the size has changed.
    Tick,
}

/// When the next frame is due, if no cue comes first.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Never,
    Within(Duration),
    /// The keys are another program's for now.
    Lent,
    /// The terminal is restored, and the process is to stop.
    Suspend,
}

impl Tui {
    pub fn new(env: &Environment, preferences: &Preferences, facts: StatusInfo, tty: Tty) -> Self {
        Self { app: App::new(env, preferences, facts), tty, glass: FrameDiffer::default(), is_lent: false }
    }

    /// Takes the cues in, and draws one frame. Fails only if the terminal has gone.
    pub fn step(&mut self, cues: Vec<UiInput>, mut send: impl FnMut(UiRequest)) -> io::Result<Next> {
        let (app, mut wants_terminal) = (&mut self.app, false);
        app.now = Timestamp::now();
        for cue in cues {
            match cue {
                UiInput::Start => {
                    wants_terminal = true;
                    app.forget_session();
                    app.wish(UiRequest::Rebuild);
                }
                UiInput::Continued => wants_terminal = true,
                UiInput::Inputs(inputs) => inputs.into_iter().for_each(|input| app.take(input)),
                UiInput::News(news) => {
                    if let UiUpdate::Edited(_) = news {
                        (self.is_lent, wants_terminal) = (false, true);
                    }
                    app.hear(news);
                }
                UiInput::Events(events) => events.into_iter().for_each(|event| app.see(event)),
                UiInput::Tick => {}
            }
        }
        let pulse = app.tick();
        let suspends = std::mem::take(&mut app.wants_suspension);
        if suspends {
            self.tty.leave();
        }
        for wish in app.wishes.drain(..) {
            if let UiRequest::Edit(_) = wish {
                self.tty.leave();
                if std::mem::replace(&mut self.is_lent, true) {
                    continue;
                }
            }
            send(wish);
        }
        match (self.is_lent, suspends) {
            (true, _) => Ok(Next::Lent),
            (_, true) => Ok(Next::Suspend),
            _ => self.draw(wants_terminal).map(|()| pulse.map_or(Next::Never, Next::Within)),
        }
    }

    fn draw(&mut self, wants_terminal: bool) -> io::Result<()> {
        if wants_terminal {
            self.tty.enter()?;
        }
        if std::mem::take(&mut self.app.wants_repaint) || wants_terminal {
            self.glass = FrameDiffer::default();
        }
        let (cells, cursor) = view::draw(&mut self.app, self.tty.area());
        let mut bytes = self.glass.show(cells, cursor)?;
        bytes.extend(std::mem::take(&mut self.app.signals).bytes());
        self.tty.write(&bytes)
    }
}

/// The neighbour of a place in a ring of `count`.
fn step(at: usize, is_forward: bool, count: usize) -> usize {
    (at + if is_forward { 1 } else { count.saturating_sub(1) }) % count.max(1)
}
