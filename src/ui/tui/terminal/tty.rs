//! Switches the terminal to full-screen raw mode, and restores it afterwards.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use ratatui::layout::Rect;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::config::Environment;

/// Turns on the alternate screen, bracketed paste, the mouse and both protocols for modified keys, turns off
/// line wrapping, and asks for the background colour. A terminal ignores the sequences that it does not know.
const ENTER: &str = "\x1b[?1049h\x1b[?7l\x1b[?2004h\x1b[?1000h\x1b[?1006h\x1b[>5u\x1b[>4;1m\x1b]11;?\x1b\\";
/// Undoes [`ENTER`], resets the colours and shows the cursor.
const LEAVE: &str = "\x1b[>4;0m\x1b[<u\x1b[?1006l\x1b[?1000l\x1b[?2004l\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h";
/// The width and the height are capped at this, whatever size the terminal reports.
const MAX_SIDE: u16 = 1_000;

/// A handle to the terminal. All its clones share one record of which mode the terminal is in.
#[derive(Clone, Default)]
pub struct Tty(Arc<Mutex<Mode>>);

#[derive(Default)]
enum Mode {
    /// The terminal has its usual settings, for the shell or an editor.
    #[default]
    Normal,
    /// The TUI has the terminal. These are the settings to restore.
    FullScreen(Termios),
    /// The program is exiting, and a late frame must not take the terminal again.
    Closed,
}

/// A guard that restores the terminal when it is dropped, whether by a return or by a panic. A panic hook
/// would not do, since it also runs for the panics that supervision recovers from.
pub struct RestoreGuard(Tty);

impl Tty {
    /// Returns whether standard input and output are a terminal that can show the TUI.
    pub fn is_available(env: &Environment) -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal() && env.get("TERM") != Some("dumb")
    }

    /// Returns a guard that restores the terminal for good when it is dropped.
    pub fn restore_on_drop(&self) -> RestoreGuard {
        RestoreGuard(self.clone())
    }

    /// Returns the terminal's size, or 80 by 24 if it reports none.
    pub fn area(&self) -> Rect {
        let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        let (width, height) = size.map_or((80, 24), |size| (size.ws_col, size.ws_row));
        Rect::new(0, 0, width.min(MAX_SIDE), height.min(MAX_SIDE))
    }

    /// Switches to full-screen raw mode. It may be called again in that mode, because a shell resets the
    /// terminal when something else suspends this process.
    pub fn enter(&self) -> io::Result<()> {
        let mut mode = self.0.lock();
        let (original, undo) = match &*mode {
            Mode::Normal => (tcgetattr(io::stdin())?, ""),
            Mode::FullScreen(original) => (original.clone(), "\x1b[<u"),
            Mode::Closed => return Ok(()),
        };
        let mut raw = original.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        *mode = Mode::FullScreen(original);
        send([undo, ENTER].concat().as_bytes())
    }

    /// Restores the terminal until the next call of [`Self::enter`].
    pub fn leave(&self) {
        self.restore(Mode::Normal);
    }

    /// Writes to the terminal if it is in full-screen mode, and otherwise does nothing.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mode = self.0.lock();
        if matches!(*mode, Mode::FullScreen(_)) && !bytes.is_empty() { send(bytes) } else { Ok(()) }
    }

    fn restore(&self, next: Mode) {
        let mut mode = self.0.lock();
        if let Mode::FullScreen(original) = &*mode {
            // Either fails only if the terminal has gone.
            let _ = send(LEAVE.as_bytes());
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, original);
        }
        if !matches!(*mode, Mode::Closed) {
            *mode = next;
        }
    }
}

impl Drop for RestoreGuard {
    fn drop(&mut self) {
        self.0.restore(Mode::Closed);
    }
}

fn send(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes)?;
    out.flush()
}
