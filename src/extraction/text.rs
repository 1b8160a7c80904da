//! The extracted text of a document, which is kept in a temporary file and read from there in parts.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use super::pdf::NO_TEXT;
use super::writer::SECTION_MARK;
use crate::config::Secrets;
use crate::messages::text::is_in;

pub struct DocumentText {
    storage: File,
    pub line_count: usize,
    /// Whether a page of a PDF has no text.
    pub has_scanned_pages: bool,
    /// The sections in order, so the one with the number 1 comes first.
    pub sections: Vec<Section>,
}

/// A page, a slide, a sheet or a notebook's cell. Its first line is its title in brackets.
pub struct Section {
    /// The title, such as "page 3" or "sheet 1: Sales".
    pub title: String,
    /// The number of its first line, from 1.
    pub first_line: usize,
    /// The number of lines after the title that are not empty.
    pub filled_lines: usize,
    first_byte: u64,
}

impl DocumentText {
    /// Copies the worker's output to `storage`, hides the secrets in it, and notes where each section begins.
    pub(super) fn receive(output: impl Read, storage: File, secrets: &Secrets) -> io::Result<Self> {
        let mut writer = BufWriter::new(&storage);
        let mut sections: Vec<Section> = Vec::new();
        let mut line_count = 0;
        let mut written_bytes = 0;
        let mut has_scanned_pages = false;
        for line in BufReader::new(output).split(b'\n') {
            let mut line = secrets.hide(&String::from_utf8_lossy(&line?)).into_owned();
            line_count += 1;
            has_scanned_pages |= line.starts_with(NO_TEXT);
            if let Some(title) = line.strip_prefix(SECTION_MARK).map(str::to_owned) {
                line = format!("[{title}]");
                sections.push(Section {
                    title,
                    first_line: line_count,
                    filled_lines: 0,
                    first_byte: written_bytes,
                });
            } else if let Some(section) = sections.last_mut() {
                section.filled_lines += usize::from(!line.is_empty());
            }
            writeln!(writer, "{line}")?;
            written_bytes += line.len() as u64 + 1;
        }
        writer.flush()?;
        drop(writer);
        Ok(Self { storage, line_count, has_scanned_pages, sections })
    }

    pub fn reader(&self) -> impl Read {
        PositionedReader { file: &self.storage, position: 0 }
    }

    /// Returns the lines from the one with this number on.
    pub fn lines_from(&self, number: usize) -> impl Iterator<Item = String> {
        let (position, first_line) =
            self.section_at(number).map_or((0, 1), |section| (section.first_byte, section.first_line));
        let reader = BufReader::new(PositionedReader { file: &self.storage, position });
        reader.lines().map_while(Result::ok).skip(number.saturating_sub(first_line))
    }

    /// Returns the section that holds this line.
    pub fn section_at(&self, line: usize) -> Option<&Section> {
        self.sections.get(self.sections.partition_point(|section| section.first_line <= line).checked_sub(1)?)
    }

    /// Returns the section with this number, or a clause that says why there is none.
    pub fn section(&self, number: usize) -> Result<&Section, String> {
        let found = number.checked_sub(1).and_then(|index| self.sections.get(index));
        found.ok_or_else(|| {
            format!("has no {} {number}, since its last is {}", self.section_noun(), self.sections.len())
        })
    }

    /// Returns what this document calls a section, such as "page" or "sheet".
    pub fn section_noun(&self) -> &str {
        self.sections.first().and_then(|section| section.title.split(' ').next()).unwrap_or("page")
    }

    /// Returns the text of the sections with these numbers, or at most its first `max_bytes`.
    pub fn text_of_sections(&self, first: usize, last: usize, max_bytes: usize) -> String {
        let position = self.section(first).map_or(0, |section| section.first_byte);
        let end = self.sections.get(last).map_or(u64::MAX, |next| next.first_byte);
        self.text_at(position, end.saturating_sub(position).min(max_bytes as u64))
    }

    /// Returns the whole text, or at most its first `max_bytes`.
    pub fn beginning(&self, max_bytes: usize) -> String {
        self.text_at(0, max_bytes as u64)
    }

    fn text_at(&self, position: u64, length: u64) -> String {
        let mut bytes = Vec::new();
        // The file is our own and has no name, so only a failing disk could end this early.
        let _ = PositionedReader { file: &self.storage, position }.take(length).read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Reads a file without moving its shared cursor, so that several calls can read one text at once.
struct PositionedReader<'a> {
    file: &'a File,
    position: u64,
}

impl Read for PositionedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

/// Returns the title that a line of extracted text gives to a section, such as "page 3", if it is such a line.
pub fn title_of_section(line: &str) -> Option<&str> {
    let title = line.strip_prefix('[')?.strip_suffix(']')?;
    let (noun, rest) = title.split_once(' ')?;
    (is_in("page slide sheet cell", noun) && rest.starts_with(|c: char| c.is_ascii_digit())).then_some(title)
}
