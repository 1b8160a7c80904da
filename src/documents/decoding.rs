//! Turns bytes into text, and says where they are not text. No encoding is ever guessed.

use std::fmt;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::messages::text::clip;

/// No decoder looks back further than this to report a malformed sequence.
const REMEMBERED_BYTES: usize = 8;

/// The reason why bytes are not text in the encoding in which they were read. Lines count from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotText {
    Malformed { encoding: &'static Encoding, byte: u8, line: usize },
    Nul { line: usize },
}

impl NotText {
    /// Says where the first offending byte is, as in "line 2 has the byte 0xA3".
    pub fn place(&self) -> String {
        match self {
            Self::Malformed { byte, line, .. } => format!("line {line} has the byte 0x{byte:02X}"),
            Self::Nul { line } => format!("line {line} has a NUL byte (0x00)"),
        }
    }

    /// Describes the problem, as the end of a sentence that starts with the name of the file.
    pub fn cause(&self) -> String {
        match self {
            Self::Malformed { encoding, .. } => format!("is not {} ({})", encoding.name(), self.place()),
            Self::Nul { .. } => format!("is not UTF-8 text ({})", self.place()),
        }
    }
}

/// Gives the cause and the remedy, for a person to read.
impl fmt::Display for NotText {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let remedy = match self {
            Self::Malformed { .. } => "save it as UTF-8, or convert it with `iconv -f ENCODING -t UTF-8`",
            Self::Nul { .. } => "remove that byte or, if the file is UTF-16, save it as UTF-8",
        };
        write!(out, "it {}; {remedy}", self.cause())
    }
}

impl std::error::Error for NotText {}

impl From<NotText> for std::io::Error {
    fn from(problem: NotText) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, problem)
    }
}

/// Returns the encoding with this label in the WHATWG Encoding Standard. Hyphens, underscores and spaces are
/// interchangeable, and may be left out.
pub fn encoding_named(label: &str) -> Result<&'static Encoding, String> {
    let hyphenated = label.trim().to_lowercase().replace(['_', ' '], "-");
    // These are Python's names for some encodings.
    let alias = match hyphenated.replace('-', "").as_str() {
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        "utf8sig" => "utf-8",
        _ => label,
    };
    let spellings = [
        alias.to_owned(),
        hyphenated.replace('-', ""),
        hyphenated.replace("16-le", "16le").replace("16-be", "16be"),
    ];
    let known = spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    known.ok_or_else(|| {
        format!(
            "\"{}\" is no known encoding. Give a label such as utf-8, windows-1252, iso-8859-2, gbk, shift_jis, \
             euc-kr or utf-16le, or convert the file with iconv.",
            clip(label, 60)
        )
    })
}

/// Finds the first bytes that are invalid in this encoding, or in the one that a byte order mark names.
pub fn first_malformed(bytes: &[u8], encoding: &'static Encoding) -> Option<NotText> {
    let mut decoder = StreamDecoder::of(encoding, BadBytes::Replaced);
    for piece in bytes.chunks(4096) {
        decoder.push(piece);
        if decoder.malformed.is_some() {
            return decoder.malformed;
        }
    }
    decoder.finish();
    decoder.malformed
}

/// How bytes that are invalid in the encoding are shown in the text.
#[derive(Clone, Copy)]
pub enum BadBytes {
    /// Each byte is written as `\xNN`.
    Escaped,
    /// Each sequence becomes U+FFFD.
    Replaced,
}

/// Decodes bytes that arrive in pieces, which may end in the middle of a character.
pub struct StreamDecoder {
    decoder: Decoder,
    bad_bytes: BadBytes,
    /// The last bytes that were read, since a malformed sequence may begin in an earlier piece.
    recent: Vec<u8>,
    line: usize,
    malformed: Option<NotText>,
    /// Whether the only fault is that the last character is incomplete.
    is_only_truncated: bool,
}

impl StreamDecoder {
    /// Creates a decoder for UTF-8, or for UTF-16 with a byte order mark.
    pub fn new(bad_bytes: BadBytes) -> Self {
        Self::of(UTF_8, bad_bytes)
    }

    fn of(encoding: &'static Encoding, bad_bytes: BadBytes) -> Self {
        let decoder = encoding.new_decoder();
        Self { decoder, bad_bytes, recent: Vec::new(), line: 1, malformed: None, is_only_truncated: false }
    }

    /// Decodes the next piece. An incomplete character at its end waits for the piece after it.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.decode(bytes, false)
    }

    /// Ends the stream. The result stands for an incomplete last character, if there is one.
    pub fn finish(&mut self) -> String {
        let was_well_formed = self.malformed.is_none();
        let rest = self.decode(&[], true);
        self.is_only_truncated = was_well_formed && self.malformed.is_some();
        rest
    }

    /// Returns the first fault so far.
    pub fn malformed(&self) -> Option<NotText> {
        self.malformed
    }

    /// Returns a note that tells a model why a program's output has `\xNN` in it, if any byte was escaped. The
    /// output must have been decoded with [`BadBytes::Escaped`].
    pub fn note_on_output(&self) -> Option<String> {
        let cause = self.malformed?.cause();
        Some(if self.is_only_truncated {
            "the output ends with an incomplete UTF-8 character, shown as \\xNN: it was cut there, or is in \
             another encoding"
                .to_owned()
        } else {
            format!(
                "the output {cause}, and such bytes are shown as \\xNN; if it is text, pipe it through \
                 `iconv -f ENCODING -t UTF-8`"
            )
        })
    }

    fn decode(&mut self, mut bytes: &[u8], is_last: bool) -> String {
        let mut text = String::with_capacity(bytes.len());
        let mut buffer = [0; 4096];
        loop {
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, &mut buffer, is_last);
            text.push_str(str::from_utf8(&buffer[..written]).unwrap_or_default());
            if self.malformed.is_none() {
                self.line += memchr::memchr_iter(b'\n', &buffer[..written]).count();
            }
            self.recent.extend(&bytes[read.saturating_sub(REMEMBERED_BYTES)..read]);
            self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED_BYTES));
            bytes = &bytes[read..];
            match result {
                DecoderResult::InputEmpty => return text,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(length, read_since) => {
                    self.record_malformed(length, read_since, &mut text)
                }
            }
        }
    }

    /// Records a malformed sequence of `length` bytes, which ended `read_since` bytes ago, and adds its placeholder
    /// to the text.
    fn record_malformed(&mut self, length: u8, read_since: u8, text: &mut String) {
        let end = self.recent.len().saturating_sub(read_since.into());
        let sequence = &self.recent[end.saturating_sub(length.into())..end];
        let byte = sequence.first().copied().unwrap_or_default();
        let encoding = self.decoder.encoding();
        self.malformed.get_or_insert(NotText::Malformed { encoding, byte, line: self.line });
        match self.bad_bytes {
            BadBytes::Escaped => text.extend(sequence.iter().map(|byte| format!("\\x{byte:02X}"))),
            BadBytes::Replaced => text.push(char::REPLACEMENT_CHARACTER),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_at(bytes: &[u8], at: usize) -> (String, Option<String>) {
        let mut decoder = StreamDecoder::new(BadBytes::Escaped);
        let text = decoder.push(&bytes[..at]) + &decoder.push(&bytes[at..]) + &decoder.finish();
        (text, decoder.note_on_output())
    }

    #[test]
    fn a_character_that_is_split_between_pieces_is_well_formed() {
        let text = "é世😀";
        for at in 0..=text.len() {
            assert_eq!(split_at(text.as_bytes(), at), (text.to_owned(), None));
        }
    }

    #[test]
    fn a_bad_byte_is_named_with_its_line_wherever_the_pieces_end() {
        let bytes = b"a\ncaf\xe9 \xa35\n";
        for at in 0..=bytes.len() {
            let (text, note) = split_at(bytes, at);
            assert_eq!(text, "a\ncaf\\xE9 \\xA35\n");
            assert!(note.unwrap().contains("is not UTF-8 (line 2 has the byte 0xE9)"));
        }
    }

    #[test]
    fn output_that_is_cut_inside_its_last_character_is_not_called_malformed() {
        let (text, note) = split_at(b"\xe4\xb8\x96\xe4\xb8", 0);
        assert_eq!(text, "世\\xE4\\xB8");
        assert!(note.unwrap().contains("it was cut there"));
    }

    #[test]
    fn labels_are_known_in_their_usual_spellings() {
        for (label, name) in
            [("CP1252", "windows-1252"), ("latin-1", "windows-1252"), ("utf_16_be", "UTF-16BE")]
        {
            assert_eq!(encoding_named(label).map(Encoding::name), Ok(name));
        }
        assert!(encoding_named("iso-2022-kr").is_err());
    }
}
