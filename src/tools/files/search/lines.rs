//! Passes the searcher's matches, and the lines around them, to a closure.

use std::io;

use grep_searcher::{Searcher, Sink, SinkContext, SinkMatch};

/// One or more whole lines that the searcher has found.
pub struct Found<'a> {
    /// The number of the first line, from 1.
    pub number: u64,
    /// The offset of the first line, in bytes.
    pub offset: u64,
    pub text: &'a str,
    /// Whether these lines match. Otherwise they only lie near a match.
    pub is_match: bool,
}

/// A sink whose closure returns whether the search should go on.
pub struct LineSink<F>(pub F);

impl<F: FnMut(Found) -> bool> LineSink<F> {
    fn take(&mut self, number: Option<u64>, offset: u64, bytes: &[u8], is_match: bool) -> io::Result<bool> {
        let text = String::from_utf8_lossy(bytes);
        Ok(self.0(Found { number: number.unwrap_or_default(), offset, text: &text, is_match }))
    }
}

impl<F: FnMut(Found) -> bool> Sink for LineSink<F> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, lines: &SinkMatch) -> io::Result<bool> {
        self.take(lines.line_number(), lines.absolute_byte_offset(), lines.bytes(), true)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        self.take(line.line_number(), line.absolute_byte_offset(), line.bytes(), false)
    }
}
