//! Finds the superscripts in the texts of a workbook of Excel 97 to 2003, since calamine drops them.
//!
//! The texts of all cells stand in one table, and a cell refers to its text by index. A text may be followed by its
//! *runs*, each of which says at which character another font begins.

use std::collections::HashMap;

use super::xls::{records, word};
use crate::extraction::exponents::with_exponent_mark;

const FONT: u16 = 0x0031;
const CONTINUATION: u16 = 0x003c;
const TEXT_TABLE: u16 = 0x00fc;
const TEXT_CELL: u16 = 0x00fd;
/// These are the flags of a text in the table.
const IS_WIDE: usize = 0x01;
const HAS_PHONETICS: usize = 0x04;
const HAS_RUNS: usize = 0x08;

/// The runs of each text that has a superscript, by the text's index.
pub struct Superscripts(HashMap<usize, Vec<Run>>);

pub struct Run {
    /// The place of its first character, in UTF-16 units.
    start: usize,
    is_raised: bool,
}

/// Reads the table of texts, whose bytes are spread over several records.
struct TableReader<'a> {
    current: &'a [u8],
    following: std::vec::IntoIter<&'a [u8]>,
}

impl Superscripts {
    pub fn of(stream: &[u8]) -> Self {
        let fonts = records(stream).filter(|(kind, _)| *kind == FONT);
        let mut is_font_raised: Vec<bool> = fonts.map(|(_, data)| word(data, 4) == Some(1)).collect();
        // No font has the number 4.
        is_font_raised.insert(is_font_raised.len().min(4), false);

        let table = records(stream)
            .skip_while(|(kind, _)| *kind != TEXT_TABLE)
            .take_while(|(kind, _)| matches!(*kind, TEXT_TABLE | CONTINUATION));
        let following = table.map(|(_, data)| data).collect::<Vec<_>>().into_iter();
        let mut reader = TableReader { current: &[], following };
        // The table begins with two counts, which are not needed.
        reader.skip(8);
        let texts = std::iter::from_fn(|| reader.runs_of_next_text(&is_font_raised)).enumerate();
        Self(texts.filter(|(_, runs)| runs.iter().any(|run| run.is_raised)).collect())
    }

    /// Returns the runs of each cell of a sheet that has a superscript, by its row and column.
    pub fn in_sheet(&self, sheet: &[u8]) -> HashMap<(usize, usize), &[Run]> {
        // Each record holds the row, the column, the style, and then the text's index in four bytes.
        let cell = |data| {
            let index = word(data, 3)? + (word(data, 4)? << 16);
            Some(((word(data, 0)?, word(data, 1)?), self.0.get(&index)?.as_slice()))
        };
        records(sheet).filter(|(kind, _)| *kind == TEXT_CELL).filter_map(|(_, data)| cell(data)).collect()
    }
}

/// Returns a cell's text with its exponents marked.
pub fn with_marks(text: &str, runs: &[Run]) -> String {
    let units: Vec<u16> = text.encode_utf16().collect();
    let mut marked = String::new();
    let mut start = 0;
    let mut is_raised = false;
    for next in runs.iter().chain([&Run { start: units.len(), is_raised: false }]) {
        let end = next.start.clamp(start, units.len());
        let words = String::from_utf16_lossy(&units[start..end]);
        marked += &if is_raised { with_exponent_mark(&marked, &words) } else { words };
        start = end;
        is_raised = next.is_raised;
    }
    marked
}

impl TableReader<'_> {
    fn runs_of_next_text(&mut self, is_font_raised: &[bool]) -> Option<Vec<Run>> {
        let length = self.number(2)?;
        let flags = self.number(1)?;
        let run_count = if flags & HAS_RUNS == 0 { 0 } else { self.number(2)? };
        let phonetic_bytes = if flags & HAS_PHONETICS == 0 { 0 } else { self.number(4)? };
        self.skip_characters(length, flags)?;
        let mut runs = Vec::new();
        for _ in 0..run_count {
            let start = self.number(2)?;
            let font = self.number(2)?;
            runs.push(Run { start, is_raised: is_font_raised.get(font) == Some(&true) });
        }
        self.skip(phonetic_bytes)?;
        Some(runs)
    }

    /// Skips a text's characters. Where they go on in another record, that record begins with new flags.
    fn skip_characters(&mut self, mut count: usize, mut flags: usize) -> Option<()> {
        loop {
            let width = if flags & IS_WIDE == 0 { 1 } else { 2 };
            let in_this_record = count.min(self.current.len() / width);
            self.current = self.current.get(in_this_record * width..)?;
            count -= in_this_record;
            if count == 0 {
                return Some(());
            }
            self.current = self.following.next()?;
            flags = self.number(1)?;
        }
    }

    fn skip(&mut self, bytes: usize) -> Option<()> {
        (0..bytes).try_for_each(|_| self.byte().map(drop))
    }

    /// Reads a number of this many bytes, of which the lowest comes first.
    fn number(&mut self, bytes: usize) -> Option<usize> {
        (0..bytes).map(|place| Some(usize::from(self.byte()?) << (8 * place))).sum()
    }

    fn byte(&mut self) -> Option<u8> {
        while self.current.is_empty() {
            self.current = self.following.next()?;
        }
        self.current.split_off_first().copied()
    }
}
