//! Talks to the terminal: sets its modes, decodes the bytes that it sends, and encodes the frames that it is
//! sent.

pub mod decoder;
mod keyboard;
mod tty;

use std::io;

use base64::Engine;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Position;

pub use decoder::{Input, Key, MAX_PASTE_BYTES};
pub use keyboard::Keyboard;
pub use tty::Tty;

/// Remembers what the terminal shows, so that only the cells that change are sent.
#[derive(Default)]
pub struct FrameDiffer {
    cells: Buffer,
    cursor: Option<Position>,
}

impl FrameDiffer {
    /// Returns whether showing this frame begins by clearing the screen.
    pub fn will_clear(&self, cells: &Buffer) -> bool {
        self.cells.area != cells.area
    }

    /// Returns the bytes that turn the last frame into this one. The result is empty if the two are the same.
    pub fn show(&mut self, cells: Buffer, cursor: Option<Position>) -> io::Result<Vec<u8>> {
        // A terminal that knows synchronised output shows the frame all at once.
        let mut bytes = b"\x1b[?2026h\x1b[?25l".to_vec();
        if self.will_clear(&cells) {
            bytes.extend(b"\x1b[H\x1b[J");
            self.cells = Buffer::empty(cells.area);
        } else if self.cells == cells && self.cursor == cursor {
            return Ok(Vec::new());
        }
        CrosstermBackend::new(&mut bytes).draw(self.cells.diff(&cells).into_iter())?;
        if let Some(Position { x, y }) = cursor {
            bytes.extend(format!("\x1b[{};{}H\x1b[?25h", y + 1, x + 1).bytes());
        }
        bytes.extend(b"\x1b[?2026l");
        *self = Self { cells, cursor };
        Ok(bytes)
    }
}

/// Returns the escape sequence (OSC 52) that asks the terminal to put text on its clipboard. This works over
/// SSH too.
pub fn clipboard_sequence(text: &str) -> String {
    format!("\x1b]52;c;{}\x07", base64::engine::general_purpose::STANDARD.encode(text))
}

/// Returns the escape sequences for a desktop notification and a bell. The text is not sanitised, so it must
/// be a constant and never a model's words.
pub fn notification_sequence(words: &'static str) -> String {
    format!("\x1b]9;hakase {words}\x1b\\\x07")
}
