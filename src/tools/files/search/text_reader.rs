//! Decodes a file for the searcher.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::time::Instant;

use crate::documents::{BadBytes, NotText, StreamDecoder};

/// A reader that yields a file as UTF-8. It stops at the first NUL, and fails once a deadline has passed.
pub struct TextReader<'a> {
    file: File,
    /// The search's deadline. It is checked here too, so that the time limit holds inside one huge file.
    deadline: Instant,
    /// The read buffer, which all the files of a search share.
    scratch: &'a mut [u8],
    decoder: StreamDecoder,
    decoded: Cursor<String>,
    lines: usize,
    nul: Option<NotText>,
    is_finished: bool,
}

impl<'a> TextReader<'a> {
    pub fn new(file: File, deadline: Instant, scratch: &'a mut [u8]) -> Self {
        Self {
            file,
            deadline,
            scratch,
            decoder: StreamDecoder::new(BadBytes::Replaced),
            decoded: Cursor::default(),
            lines: 0,
            nul: None,
            is_finished: false,
        }
    }

    /// Returns the reason why the part that was read is not all text. After a NUL, the rest of the file was not
    /// read.
    pub fn problem(&self) -> Option<NotText> {
        self.nul.or(self.decoder.malformed())
    }

    fn next_chunk(&mut self) -> io::Result<String> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let length = self.file.read(self.scratch)?;
        self.is_finished = length == 0;
        let text =
            if self.is_finished { self.decoder.finish() } else { self.decoder.push(&self.scratch[..length]) };
        let nul = memchr::memchr(0, text.as_bytes());
        self.lines += memchr::memchr_iter(b'\n', &text.as_bytes()[..nul.unwrap_or(text.len())]).count();
        if nul.is_some() {
            self.nul = Some(NotText::Nul { line: self.lines + 1 });
            self.is_finished = true;
            return Ok(String::new());
        }
        Ok(text)
    }
}

impl Read for TextReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.decoded.read(buffer)?;
            if length > 0 || self.is_finished || buffer.is_empty() {
                return Ok(length);
            }
            self.decoded = Cursor::new(self.next_chunk()?);
        }
    }
}
