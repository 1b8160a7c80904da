//! Takes the terminal over, and gives it back as it was.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ratatui::layout::Rect;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::config::Environment;

/// The second screen, no wrapping, marked pastes, the mouse, both protocols for modified keys, and a question for
/// the background colour. A terminal ignores what it does not know.
const ENTER: &str = "\x1b[?1049h\x1b[?7l\x1b[?2004h\x1b[?1000h\x1b[?1006h\x1b[>5u\x1b[>4;1m\x1b]11;?\x1b\\";
const LEAVE: &str = "\x1b[>4;0m\x1b[<u\x1b[?1006l\x1b[?1000l\x1b[?2004l\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h";
/// No screen is larger, whatever it claims.
const MAX_SIDE: u16 = 1_000;

#[derive(Clone, Default)]
pub struct Tty(Arc<Mutex<Mode>>);

#[derive(Default)]
enum Mode {
    #[default]
    Theirs,
    /// With the settings to go back to.
    Ours(Termios),
    /// The program is on its way out, and a late frame must not take the terminal again.
    Returned,
}

/// Restores the terminal when it is dropped, by a return or by a panic. A panic hook would also run for the panics
/// that supervision recovers from.
pub struct Lease(Tty);

impl Tty {
    pub fn is_there(env: &Environment) -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal() && env.get("TERM") != Some("dumb")
    }

    pub fn lease(&self) -> Lease {
        Lease(self.clone())
    }

    pub fn area(&self) -> Rect {
        let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        let (width, height) = size.map_or((80, 24), |size| (size.ws_col, size.ws_row));
        Rect::new(0, 0, width.min(MAX_SIDE), height.min(MAX_SIDE))
    }

    /// May be repeated, for a shell resets the terminal when something else stops us.
    pub fn enter(&self) -> io::Result<()> {
        let mut mode = self.mode();
        let (usual, undo) = match &*mode {
            Mode::Theirs => (tcgetattr(io::stdin())?, ""),
            Mode::Ours(usual) => (usual.clone(), "\x1b[<u"),
            Mode::Returned => return Ok(()),
        };
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        *mode = Mode::Ours(usual);
        send([undo, ENTER].concat().as_bytes())
    }

    pub fn leave(&self) {
        self.give_back(Mode::Theirs);
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mode = self.mode();
        if matches!(*mode, Mode::Ours(_)) && !bytes.is_empty() { send(bytes) } else { Ok(()) }
    }

    fn give_back(&self, next: Mode) {
        let mut mode = self.mode();
        if let Mode::Ours(usual) = &*mode {
            // Either fails only if the terminal has gone.
            let _ = send(LEAVE.as_bytes());
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, usual);
        }
        if !matches!(*mode, Mode::Returned) {
            *mode = next;
        }
    }

    fn mode(&self) -> MutexGuard<'_, Mode> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.give_back(Mode::Returned);
    }
}

fn send(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}
