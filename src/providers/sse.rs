//! Cuts a response body into server-sent events.
//!
//! A strict parser would lose what servers put outside the format: an error as bare JSON in mid-stream, an
//! `error:` field, or one whole reply that is not streamed at all. Ollama's lines of JSON are read the same way.

/// One unit of a response body.
#[derive(Debug, PartialEq)]
pub enum Frame {
    Data(String),
    /// A comment, which shows only that the connection is open.
    KeepAlive,
}

/// A decoder that takes a body in chunks of any size, and returns its frames.
#[derive(Default)]
pub struct SseDecoder {
    line: Vec<u8>,
    /// Whether the last byte was a carriage return, so that a line feed after it ends no further line.
    follows_return: bool,
    data: Vec<String>,
    /// The lines that are not fields of an event.
    stray: String,
}

impl SseDecoder {
    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        while let Some(at) = memchr::memchr2(b'\n', b'\r', bytes) {
            let is_second_half = self.follows_return && at == 0 && bytes[at] == b'\n';
            self.follows_return = bytes[at] == b'\r';
            if !is_second_half {
                self.line.extend_from_slice(&bytes[..at]);
                self.end_line(&mut frames);
            }
            bytes = &bytes[at + 1..];
        }
        self.follows_return &= bytes.is_empty();
        self.line.extend_from_slice(bytes);
        frames
    }

    /// Returns the frames that remain at the end of the body. Some servers leave out the blank line that ends
    /// their last event.
    pub fn finish(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        self.end_line(&mut frames);
        self.end_line(&mut frames);
        if !self.stray.trim().is_empty() {
            frames.push(Frame::Data(std::mem::take(&mut self.stray)));
        }
        frames
    }

    fn end_line(&mut self, frames: &mut Vec<Frame>) {
        let bytes = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}');
        match line.split_once(':') {
            _ if line.is_empty() => self.end_event(frames),
            Some(("data", value)) => {
                // Not every server puts a blank line between events.
                if matches!(&self.data[..], [only] if is_json(only)) {
                    self.end_event(frames);
                }
                self.data.push(value.strip_prefix(' ').unwrap_or(value).to_owned());
            }
            Some(("error", value)) => frames.push(Frame::Data(format!("{{\"error\":{value}}}"))),
            Some(("", _)) => frames.push(Frame::KeepAlive),
            Some(("event" | "id" | "retry", _)) => {}
            _ if self.stray.is_empty() && line.starts_with('{') && is_json(line) => {
                self.end_event(frames);
                frames.push(Frame::Data(line.to_owned()));
            }
            _ => self.stray.extend([line, "\n"]),
        }
    }

    fn end_event(&mut self, frames: &mut Vec<Frame>) {
        let data = std::mem::take(&mut self.data).join("\n");
        if !data.trim().is_empty() {
            frames.push(Frame::Data(data));
        }
        if self.stray.ends_with("}\n") && is_json(&self.stray) {
            frames.push(Frame::Data(std::mem::take(&mut self.stray)));
        }
    }
}

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_the_same_frames_wherever_it_is_split() {
        let body = "\u{feff}: hi\r\n\r\nevent: a\r\ndata: \"世界\"\r\n\r\ndata:[1,\rdata: 2]\r\rdata: 3\ndata: 4\n\n\
                    error: 5\n\n{\n \"error\": 6\n}\n\ndata: [DONE]";
        let data = ["\"世界\"", "[1,\n2]", "3", "4", "{\"error\": 5}", "{\n \"error\": 6\n}\n", "[DONE]"];
        let expected: Vec<Frame> =
            [Frame::KeepAlive].into_iter().chain(data.map(|data| Frame::Data(data.into()))).collect();
        for at in 0..=body.len() {
            let mut sse_decoder = SseDecoder::default();
            let (first, second) = body.as_bytes().split_at(at);
            let frames: Vec<Frame> =
                [sse_decoder.push(first), sse_decoder.push(second), sse_decoder.finish()]
                    .into_iter()
                    .flatten()
                    .collect();
            assert_eq!(frames, expected, "split at {at}");
        }
    }
}
