//! Decodes a file for editing, and encodes the edits so that no other byte of the file changes.
//!
//! Callers see text whose lines all end in `\n`, and describe their edits as ranges of that text. [`TextFile`]
//! remembers the encoding, the byte order mark and the place of each CRLF. With those it maps each range back to
//! the file's bytes, and encodes only the new text.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use similar::{DiffTag, TextDiff};

use super::decoding::{NotText, first_malformed};

/// The reason why a text cannot be written in an encoding.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotEncodable {
    #[error("{} cannot hold the character {character:?} (U+{:04X})", encoding.name(), u32::from(*character))]
    Character { encoding: &'static Encoding, character: char },
    /// The encoding has shift states, or two characters share their bytes.
    #[error("{} cannot hold this edit without a change to the text around it", .0.name())]
    Context(&'static Encoding),
}

/// A file's bytes together with their decoded text.
pub struct TextFile<'a> {
    bytes: &'a [u8],
    encoding: &'static Encoding,
    bom_length: usize,
    /// The decoded text, in which every line ends in `\n`.
    text: Cow<'a, str>,
    /// The offsets in `text` at which a `\n` stands for `\r\n`.
    crlfs: Vec<usize>,
    /// The line end that most lines have.
    line_end: &'static str,
}

impl<'a> TextFile<'a> {
    /// Reads UTF-8, or UTF-16 with a byte order mark.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, NotText> {
        Self::decode_as(bytes, None)
    }

    /// Reads the `named` encoding, unless a byte order mark names another. If no encoding is named, a NUL byte
    /// means that the file is not text.
    pub fn decode_as(bytes: &'a [u8], named: Option<&'static Encoding>) -> Result<Self, NotText> {
        let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or((named.unwrap_or(UTF_8), 0));
        let refuse_nul = |text: &[u8]| match memchr::memchr(0, text).filter(|_| named.is_none()) {
            Some(at) => Err(NotText::Nul { line: memchr::memchr_iter(b'\n', &text[..at]).count() + 1 }),
            None => Ok(()),
        };
        let Some(mut text) =
            encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_length..])
        else {
            if encoding == UTF_8 {
                refuse_nul(bytes)?;
            }
            return Err(first_malformed(bytes, encoding).unwrap_or(NotText::Malformed {
                encoding,
                byte: 0,
                line: 1,
            }));
        };
        refuse_nul(text.as_bytes())?;
        let returns = memchr::memchr_iter(b'\r', text.as_bytes())
            .filter(|at| text.as_bytes().get(at + 1) == Some(&b'\n'));
        let crlfs: Vec<usize> = returns.enumerate().map(|(n, at)| at - n).collect();
        let line_count = || memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let mut line_end = if !crlfs.is_empty() && crlfs.len() * 2 > line_count() { "\r\n" } else { "\n" };
        if !crlfs.is_empty() {
            text = text.replace("\r\n", "\n").into();
        } else if !text.contains('\n') && text.contains('\r') {
            text = text.replace('\r', "\n").into();
            line_end = "\r";
        }
        Ok(Self { bytes, encoding, bom_length, text, crlfs, line_end })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn encoding(&self) -> &'static Encoding {
        self.encoding
    }

    /// Encodes entirely new contents in this file's encoding and line ends.
    pub fn rewrite(&self, content: &str) -> Result<Vec<u8>, NotEncodable> {
        let content = if self.bom_length > 0 { content.trim_start_matches('\u{feff}') } else { content };
        // Content that has carriage returns already has the line ends that its author wants.
        let content =
            if content.contains('\r') { content.into() } else { content.replace('\n', self.line_end) };
        Ok([&self.bytes[..self.bom_length], &encode(&content, self.encoding)?].concat())
    }

    /// Returns the file's bytes for a new version of [`Self::text`]. Unchanged lines keep their bytes.
    pub fn update(&self, new: &str) -> Result<Vec<u8>, NotEncodable> {
        let old_lines: Vec<&str> = self.text.split_inclusive('\n').collect();
        let new_lines: Vec<&str> = new.split_inclusive('\n').collect();
        let mut edits = Vec::new();
        let mut start = 0;
        for change in TextDiff::from_slices(&old_lines, &new_lines).ops() {
            let end = start + old_lines[change.old_range()].iter().map(|line| line.len()).sum::<usize>();
            if change.tag() != DiffTag::Equal {
                edits.push((start..end, new_lines[change.new_range()].concat()));
            }
            start = end;
        }
        self.apply_edits(&edits)
    }

    /// Returns the file's bytes with each of these ascending ranges of [`Self::text`] replaced by `new`.
    pub fn splice(&self, ranges: &[Range<usize>], new: &str) -> Result<Vec<u8>, NotEncodable> {
        self.apply_edits(&Vec::from_iter(ranges.iter().map(|range| (range.clone(), new))))
    }

    /// Works like [`Self::splice`], but each range has a replacement of its own.
    pub fn apply_edits(&self, edits: &[(Range<usize>, impl AsRef<str>)]) -> Result<Vec<u8>, NotEncodable> {
        let inexact = || NotEncodable::Context(self.encoding);
        let with_returns = |at: usize| at + self.crlfs.partition_point(|&crlf| crlf < at);
        let bounds: Vec<usize> =
            edits.iter().flat_map(|(range, _)| [range.start, range.end]).map(with_returns).collect();
        let mut bytes = Vec::with_capacity(self.bytes.len());
        let mut copied = 0;
        for ((range, new), bounds) in
            edits.iter().zip(self.byte_offsets(&bounds).ok_or_else(inexact)?.chunks(2))
        {
            let new = new.as_ref();
            bytes.extend(self.bytes.get(copied..bounds[0]).ok_or_else(inexact)?);
            let line_end = if new.contains('\n') { self.line_end_at(range.start) } else { "\n" };
            bytes.extend(encode(&new.replace('\n', line_end), self.encoding)?);
            copied = bounds[1];
        }
        bytes.extend(&self.bytes[copied..]);
        if self.encoding != UTF_8 && !self.reads_as_edited(&bytes, edits) {
            return Err(inexact());
        }
        Ok(bytes)
    }

    /// Returns whether these bytes decode to the text with the edits made, ignoring line ends.
    fn reads_as_edited(&self, bytes: &[u8], edits: &[(Range<usize>, impl AsRef<str>)]) -> bool {
        let expected = super::apply(&self.text, edits);
        let read =
            self.encoding.decode_without_bom_handling_and_without_replacement(&bytes[self.bom_length..]);
        read.is_some_and(|read| read.replace(['\r', '\n'], "") == expected.replace(['\r', '\n'], ""))
    }

    /// Returns the line end for text that is inserted at this offset. In a file that mixes line ends, new lines end
    /// like the line that they go into.
    fn line_end_at(&self, at: usize) -> &'static str {
        match self.text.get(at..).and_then(|rest| rest.find('\n')) {
            Some(distance) if self.crlfs.binary_search(&(at + distance)).is_ok() => "\r\n",
            Some(_) if !self.crlfs.is_empty() => "\n",
            _ => self.line_end,
        }
    }

    /// Maps ascending offsets in the decoded text to offsets in the file.
    fn byte_offsets(&self, wanted: &[usize]) -> Option<Vec<usize>> {
        if self.encoding == UTF_8 {
            return Some(wanted.iter().map(|offset| self.bom_length + offset).collect());
        }
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
        let mut decoded = 0;
        let mut read = self.bom_length;
        let find = |&offset: &usize| {
            while decoded < offset {
                decoded += decoder.decode_to_utf8(self.bytes.get(read..=read)?, &mut [0; 32], false).2;
                read += 1;
            }
            (decoded == offset).then_some(read)
        };
        wanted.iter().map(find).collect()
    }
}

/// Encodes the contents of a new file. UTF-16 gets a byte order mark, without which it could not be told from
/// binary data.
pub fn encode_new_file(content: &str, encoding: &'static Encoding) -> Result<Vec<u8>, NotEncodable> {
    if [UTF_16LE, UTF_16BE].contains(&encoding) && !content.starts_with('\u{feff}') {
        return encode(&format!("\u{feff}{content}"), encoding);
    }
    encode(content, encoding)
}

fn encode(text: &str, encoding: &'static Encoding) -> Result<Vec<u8>, NotEncodable> {
    if encoding == UTF_16LE {
        return Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
    } else if encoding == UTF_16BE {
        return Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    }
    // Some encoders put a similar character in the place of one that they lack, so the bytes are read back.
    let exactly = |text: &str| {
        let bytes = encoding.encode(text).0;
        (encoding.decode_without_bom_handling(&bytes).0 == text).then(|| bytes.into_owned())
    };
    exactly(text).ok_or_else(|| {
        let lacking = text.chars().find(|character| exactly(character.encode_utf8(&mut [0; 4])).is_none());
        lacking.map_or(NotEncodable::Context(encoding), |character| NotEncodable::Character {
            encoding,
            character,
        })
    })
}

#[cfg(test)]
mod tests {
    use encoding_rs::{ISO_2022_JP, SHIFT_JIS, WINDOWS_1252};

    use super::*;

    fn replace(
        bytes: &[u8],
        named: &'static Encoding,
        old: &str,
        new: &str,
    ) -> Result<Vec<u8>, NotEncodable> {
        let file = TextFile::decode_as(bytes, Some(named)).unwrap();
        let ranges: Vec<_> = file.text().match_indices(old).map(|(at, _)| at..at + old.len()).collect();
        assert!(!ranges.is_empty(), "{old:?} is not in {:?}", file.text());
        file.splice(&ranges, new)
    }

    #[test]
    fn an_edit_changes_only_its_own_bytes() {
        let utf16 = |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
        let cases: [(Vec<u8>, _, &str, &str, Vec<u8>); 6] = [
            (b"a\r\nx\nb\r\nx\r\n".into(), UTF_8, "x", "1\n2", b"a\r\n1\n2\nb\r\n1\r\n2\r\n".into()),
            (b"a\rx\r".into(), UTF_8, "x\n", "1\n2\n", b"a\r1\r2\r".into()),
            (b"caf\xe9 cr\xe8me x".into(), WINDOWS_1252, "crème", "thé", b"caf\xe9 th\xe9 x".into()),
            (utf16("\u{feff}😀 x\r\nz"), UTF_8, "x\n", "é\n\n", utf16("\u{feff}😀 é\r\n\r\nz")),
            (utf16("one\ntwo\n"), UTF_16LE, "two", "2", utf16("one\n2\n")),
            // An encoder would write the first character as 81 E0.
            (b"\x87\x90\x95\x5c".into(), SHIFT_JIS, "表", "本", b"\x87\x90\x96\x7b".into()),
        ];
        for (before, named, old, new, after) in cases {
            assert_eq!(replace(&before, named, old, new), Ok(after), "{old:?}");
        }
    }

    #[test]
    fn a_character_that_the_encoding_lacks_or_would_change_is_refused() {
        for (encoding, character) in [(WINDOWS_1252, '世'), (SHIFT_JIS, '¥')] {
            let edited = replace(b"a b", encoding, "b", &format!("c{character}"));
            assert_eq!(edited, Err(NotEncodable::Character { encoding, character }));
        }
    }

    #[test]
    fn an_edit_that_would_garble_the_text_after_it_is_refused() {
        let bytes = ISO_2022_JP.encode("日本語").0;
        assert_eq!(replace(&bytes, ISO_2022_JP, "本", "x"), Err(NotEncodable::Context(ISO_2022_JP)));
    }

    #[test]
    fn what_is_not_text_is_named_with_its_byte_and_line() {
        let problem = |bytes: &[u8]| TextFile::decode(bytes).err();
        assert_eq!(problem(b"a\n\xa35"), Some(NotText::Malformed { encoding: UTF_8, byte: 0xa3, line: 2 }));
        assert_eq!(problem(b"caf\xe9"), Some(NotText::Malformed { encoding: UTF_8, byte: 0xe9, line: 1 }));
        assert_eq!(problem(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"), Some(NotText::Nul { line: 3 }));
        assert_eq!(problem(b"a\0b\0"), Some(NotText::Nul { line: 1 }));
        assert_eq!(problem(b""), None);
    }

    #[test]
    fn an_update_keeps_the_line_end_of_each_unchanged_line() {
        let file = TextFile::decode("\u{feff}a\r\nb\nc\r\nd\r\n".as_bytes()).unwrap();
        assert_eq!(file.update("A\nb\nc\nd\ne\n").unwrap(), "\u{feff}A\r\nb\nc\r\nd\r\ne\r\n".as_bytes());
    }
}
