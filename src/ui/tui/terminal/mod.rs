//! The terminal: its modes, the bytes that it sends, and the frames that it is sent.

mod decoder;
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

/// What the terminal shows, so that a frame need send only what differs.
#[derive(Default)]
pub struct FrameDiffer {
    cells: Buffer,
    cursor: Option<Position>,
}

impl FrameDiffer {
    /// The bytes that turn the last frame into this one. None at all if the two are the same.
    pub fn show(&mut self, cells: Buffer, cursor: Option<Position>) -> io::Result<Vec<u8>> {
        // A terminal that knows synchronised output shows the frame all at once.
        let mut bytes = b"\x1b[?2026h\x1b[?25l".to_vec();
        if self.cells.area != cells.area {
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

/// Asks the terminal to put a text on its clipboard, which works over SSH too.
pub fn copying(text: &str) -> String {
    format!("\x1b]52;c;{}\x07", base64::engine::general_purpose::STANDARD.encode(text))
}

/// A desktop notice and a bell. The words are ours, never the model's.
pub fn alerting(words: &'static str) -> String {
    format!("\x1b]9;hakase {words}\x1b\\\x07")
}
