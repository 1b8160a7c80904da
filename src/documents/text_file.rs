//! A file's bytes seen as text with plain line feeds, and the way back, so that an edit touches nothing else.

use std::borrow::Cow;
use std::ops::Range;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE};

/// How much of a file is looked at to tell what it is.
const SAMPLE_BYTES: usize = 64 * 1024;

pub struct TextFile<'a> {
    bytes: &'a [u8],
    encoding: &'static Encoding,
    bom_length: usize,
    /// Every line end is `\n` here.
    text: Cow<'a, str>,
    /// Where in `text` a `\n` stands for `\r\n`.
    crlfs: Vec<usize>,
    /// The line end that most lines have.
    line_end: &'static str,
}

impl<'a> TextFile<'a> {
    /// `None` for a binary file.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (encoding, bom_length) =
            Encoding::for_bom(bytes).or_else(|| Some((guess_encoding(bytes)?, 0)))?;
        let mut text = encoding.decode_without_bom_handling(&bytes[bom_length..]).0;
        let crlfs: Vec<usize> = text.match_indices("\r\n").enumerate().map(|(n, (at, _))| at - n).collect();
        let mut line_end = if crlfs.len() * 2 > text.matches('\n').count() { "\r\n" } else { "\n" };
        if !crlfs.is_empty() {
            text = text.replace("\r\n", "\n").into();
        } else if !text.contains('\n') && text.contains('\r') {
            (text, line_end) = (text.replace('\r', "\n").into(), "\r");
        }
        Some(Self { bytes, encoding, bom_length, text, crlfs, line_end })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn encoding(&self) -> &'static str {
        self.encoding.name()
    }

    /// New contents in this file's encoding and line ends. `None` if the encoding lacks a character.
    pub fn rewrite(&self, content: &str) -> Option<Vec<u8>> {
        let content = if self.bom_length > 0 { content.trim_start_matches('\u{feff}') } else { content };
        // Carriage returns that the model wrote are meant.
        let content =
            if content.contains('\r') { content.into() } else { content.replace('\n', self.line_end) };
        Some([&self.bytes[..self.bom_length], &self.encode(&content)?].concat())
    }

    /// New contents with this file's line ends, for when its encoding will not do.
    pub fn in_utf8(&self, content: &str) -> Vec<u8> {
        content.replace('\n', self.line_end).into_bytes()
    }

    /// The bytes with each of these ascending ranges of [`Self::text`] replaced. `None` if that cannot be
    /// written in the file's encoding.
    pub fn splice(&self, ranges: &[Range<usize>], new: &str) -> Option<Vec<u8>> {
        self.revise(&Vec::from_iter(ranges.iter().map(|range| (range.clone(), new))))
    }

    /// Like [`Self::splice`], with a text of its own for each range.
    pub fn revise(&self, edits: &[(Range<usize>, impl AsRef<str>)]) -> Option<Vec<u8>> {
        let with_returns = |at: usize| at + self.crlfs.partition_point(|&crlf| crlf < at);
        let bounds: Vec<usize> =
            edits.iter().flat_map(|(range, _)| [range.start, range.end]).map(with_returns).collect();
        let (mut bytes, mut copied) = (Vec::with_capacity(self.bytes.len()), 0);
        for ((range, new), bounds) in edits.iter().zip(self.byte_offsets(&bounds)?.chunks(2)) {
            let new = new.as_ref();
            bytes.extend(self.bytes.get(copied..bounds[0])?);
            let line_end = if new.contains('\n') { self.line_end_at(range.start) } else { "\n" };
            bytes.extend(self.encode(&new.replace('\n', line_end))?);
            copied = bounds[1];
        }
        bytes.extend(&self.bytes[copied..]);
        Some(bytes)
    }

    /// In a file that mixes them, new lines end like the line that they go into.
    fn line_end_at(&self, at: usize) -> &'static str {
        match self.text.get(at..).and_then(|rest| rest.find('\n')) {
            Some(distance) if self.crlfs.binary_search(&(at + distance)).is_ok() => "\r\n",
            Some(_) if !self.crlfs.is_empty() => "\n",
            _ => self.line_end,
        }
    }

    /// Maps ascending offsets in the decoded text to offsets in the file.
    fn byte_offsets(&self, wanted: &[usize]) -> Option<Vec<usize>> {
        let (mut widths, mut decoded, mut read) = (self.widths(), 0, self.bom_length);
        let find = |&offset: &usize| {
            while decoded < offset {
                let (in_text, in_file) = widths.next()?;
                (decoded, read) = (decoded + in_text, read + in_file);
            }
            (decoded == offset).then_some(read)
        };
        wanted.iter().map(find).collect()
    }

    /// The file in small steps: how many bytes each has in the decoded text, and how many in the file.
    fn widths(&self) -> Box<dyn Iterator<Item = (usize, usize)> + '_> {
        let body = &self.bytes[self.bom_length..];
        if self.encoding == UTF_8 {
            return Box::new(body.utf8_chunks().flat_map(|chunk| {
                let invalid = (char::REPLACEMENT_CHARACTER.len_utf8(), chunk.invalid().len());
                std::iter::repeat_n((1, 1), chunk.valid().len())
                    .chain(Some(invalid).filter(|width| width.1 > 0))
            }));
        }
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
        Box::new(body.chunks(1).map(move |byte| (decoder.decode_to_utf8(byte, &mut [0; 32], false).2, 1)))
    }

    fn encode(&self, text: &str) -> Option<Vec<u8>> {
        if self.encoding == UTF_16LE {
            Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
        } else if self.encoding == UTF_16BE {
            Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect())
        } else {
            let (bytes, _, lacks_a_character) = self.encoding.encode(text);
            (!lacks_a_character).then(|| bytes.into_owned())
        }
    }
}

fn guess_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let sample = &bytes[..bytes.len().min(SAMPLE_BYTES)];
    if sample.contains(&0) {
        return guess_utf16(sample);
    }
    let Err(error) = str::from_utf8(bytes) else { return Some(UTF_8) };
    if sample.iter().filter(|&&byte| is_unlike_text(byte)).count() * 20 > sample.len() {
        return None;
    }
    // A few stray bytes among real UTF-8 do not make it another encoding.
    let wide = |chunk: &std::str::Utf8Chunk| chunk.valid().chars().filter(|c| !c.is_ascii()).count();
    let (valid, invalid) = bytes.utf8_chunks().fold((0, 0), |(valid, invalid), chunk| {
        (valid + wide(&chunk), invalid + usize::from(!chunk.invalid().is_empty()))
    });
    if valid >= invalid {
        return Some(UTF_8);
    }
    if is_japanese(sample) {
        return Some(SHIFT_JIS);
    }
    let telling = &bytes[error.valid_up_to().saturating_sub(1024)..];
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&telling[..telling.len().min(SAMPLE_BYTES)], telling.len() <= SAMPLE_BYTES);
    Some(detector.guess(None, Utf8Detection::Deny))
}

/// The detector takes a few words in Shift_JIS for Cyrillic. Their kana give them away.
fn is_japanese(sample: &[u8]) -> bool {
    let text = SHIFT_JIS.decode_without_bom_handling_and_without_replacement(sample).unwrap_or_default();
    let kana = text.chars().filter(|c| ('ぁ'..='ヶ').contains(c)).count();
    kana >= 2 && kana * 4 >= text.chars().filter(|c| !c.is_ascii()).count()
}

/// Without a byte order mark, UTF-16 shows in Latin text as a zero in every second byte.
fn guess_utf16(sample: &[u8]) -> Option<&'static Encoding> {
    let is_latin = |low: usize| {
        let latin = sample.chunks_exact(2).filter(|pair| pair[1 - low] == 0 && !is_unlike_text(pair[low]));
        sample.len().is_multiple_of(2) && latin.count() * 2 * 10 >= sample.len() * 9
    };
    [UTF_16LE, UTF_16BE].into_iter().enumerate().find(|(low, _)| is_latin(*low)).map(|(_, encoding)| encoding)
}

fn is_unlike_text(byte: u8) -> bool {
    byte < 0x20 && !b"\t\n\r\x0c\x1b".contains(&byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replace(bytes: &[u8], old: &str, new: &str) -> Option<Vec<u8>> {
        let file = TextFile::decode(bytes).unwrap();
        let ranges: Vec<_> = file.text().match_indices(old).map(|(at, _)| at..at + old.len()).collect();
        assert!(!ranges.is_empty(), "{old:?} is not in {:?}", file.text());
        file.splice(&ranges, new)
    }

    #[test]
    fn an_edit_changes_only_its_own_bytes() {
        let utf16 = |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
        let japanese = |text: &str| SHIFT_JIS.encode(text).0.into_owned();
        let cases: [(Vec<u8>, &str, &str, Vec<u8>); 7] = [
            (b"a\r\nx\nb\r\nx\r\n".into(), "x", "1\n2", b"a\r\n1\n2\nb\r\n1\r\n2\r\n".into()),
            (b"a\rx\r".into(), "x\n", "1\n2\n", b"a\r1\r2\r".into()),
            (b"caf\xe9 cr\xe8me x".into(), "crème", "thé", b"caf\xe9 th\xe9 x".into()),
            (b"\xc3\xa9\xc3\xa9\xe9\xc3\xa9 x".into(), "é x", "y", b"\xc3\xa9\xc3\xa9\xe9y".into()),
            (utf16("\u{feff}😀 x\r\nz"), "x\n", "é\n\n", utf16("\u{feff}😀 é\r\n\r\nz")),
            (utf16("one\ntwo\n"), "two", "2", utf16("one\n2\n")),
            (japanese("これは日本語の表です。"), "表", "本", japanese("これは日本語の本です。")),
        ];
        for (before, old, new, after) in cases {
            assert_eq!(replace(&before, old, new), Some(after), "{old:?}");
        }
    }

    #[test]
    fn a_character_that_the_encoding_lacks_is_refused() {
        assert_eq!(replace(b"caf\xe9 au lait", "lait", "世界"), None);
    }

    #[test]
    fn binary_files_are_told_from_text() {
        assert!(TextFile::decode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR").is_none());
        assert!(TextFile::decode(&[0; 64]).is_none());
        assert!(TextFile::decode(b"").is_some());
    }
}
