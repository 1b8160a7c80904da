//! Writes a document's text in the form that all formats share: sections, lines and the rows of tables.

use std::io::Write;

use super::Unreadable;
use crate::messages::text::size;

/// This character begins the line that opens a section. It is removed from all other text, so a document cannot forge
/// such a line.
pub const SECTION_MARK: char = '\u{c}';
/// In the text of a paragraph, this stands for a page break that the author has set.
pub const PAGE_BREAK: char = '\u{1}';
/// In the text of a paragraph, this stands for the place where a page ended when the file was saved.
pub const SOFT_PAGE_BREAK: char = '\u{2}';
const MAX_TEXT_BYTES: u64 = 256 << 20;

pub type Written = Result<(), Unreadable>;

pub struct TextWriter<'a> {
    output: &'a mut dyn Write,
    written_bytes: u64,
    section_count: usize,
    is_section_empty: bool,
    is_after_gap: bool,
}

impl<'a> TextWriter<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self { output, written_bytes: 0, section_count: 0, is_section_empty: true, is_after_gap: true }
    }

    /// Opens the next section. `noun` is what the format calls one, and `detail` follows its number.
    pub fn section(&mut self, noun: &str, detail: &str) -> Written {
        self.gap()?;
        self.section_count += 1;
        self.is_section_empty = true;
        self.is_after_gap = true;
        self.write(&format!("{SECTION_MARK}{noun} {}{}", self.section_count, without_controls(detail)))
    }

    /// Writes each line of the text that is not blank.
    pub fn text(&mut self, text: &str) -> Written {
        text.lines().filter(|line| !line.trim().is_empty()).try_for_each(|line| self.line(line))
    }

    /// Writes one line, even if it is blank.
    pub fn line(&mut self, line: &str) -> Written {
        self.is_section_empty = false;
        self.is_after_gap = false;
        self.write(without_controls(line).trim_end())
    }

    /// Writes an empty line, unless one or the start of a section comes just before.
    pub fn gap(&mut self) -> Written {
        if std::mem::replace(&mut self.is_after_gap, true) { Ok(()) } else { self.write("") }
    }

    /// Writes a paragraph of a text document, and opens a new page at each page break in it. `prefix` is the mark of a
    /// heading or a list item.
    pub fn paragraph(&mut self, mut prefix: &str, text: &str) -> Written {
        for piece in text.split_inclusive([PAGE_BREAK, SOFT_PAGE_BREAK]) {
            let words = piece.trim_end_matches([PAGE_BREAK, SOFT_PAGE_BREAK]).trim();
            if !words.is_empty() {
                self.text(&format!("{}{words}", std::mem::take(&mut prefix)))?;
            }
            // Word marks the end of a page after the author's own break as well.
            if piece.ends_with(PAGE_BREAK) || (piece.ends_with(SOFT_PAGE_BREAK) && !self.is_section_empty) {
                self.section("page", "")?;
            }
        }
        Ok(())
    }

    /// Writes a row of a table. If a page ends in it, each cell says so, but it is only one page that ends.
    pub fn row(&mut self, cells: &[String]) -> Written {
        let breaks = [PAGE_BREAK, SOFT_PAGE_BREAK];
        let row = table_row(cells);
        match cells.iter().find(|cell| cell.contains(breaks)) {
            Some(cell) if cell.trim_start().starts_with(breaks) => {
                self.paragraph("", &format!("{SOFT_PAGE_BREAK}{row}"))
            }
            Some(_) => self.paragraph("", &format!("{row}{SOFT_PAGE_BREAK}")),
            None => self.line(&row),
        }
    }

    fn write(&mut self, line: &str) -> Written {
        self.written_bytes += line.len() as u64 + 1;
        if self.written_bytes > MAX_TEXT_BYTES {
            return Err(Unreadable(format!(
                "has more than {} of text; read it with Python",
                size(MAX_TEXT_BYTES)
            )));
        }
        Ok(writeln!(self.output, "{line}")?)
    }
}

/// Formats cells as one line, in which each has a bar on both sides.
pub fn table_row(cells: &[String]) -> String {
    let mut row = "|".to_owned();
    for cell in cells {
        let cell = cell.replace([PAGE_BREAK, SOFT_PAGE_BREAK], "").replace('|', "\\|");
        row.extend(cell.split_whitespace().flat_map(|word| [" ", word]));
        row += " |";
    }
    row
}

fn without_controls(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\t', " ")
}

#[cfg(test)]
pub fn text_written_by(write: impl FnOnce(&mut TextWriter) -> Written) -> String {
    let mut bytes = Vec::new();
    write(&mut TextWriter::new(&mut bytes)).unwrap();
    String::from_utf8(bytes).unwrap().replace(SECTION_MARK, "@")
}
