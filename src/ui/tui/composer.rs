//! The editor for the text that the user is writing. The text is kept exactly as it was entered, however the
//! screen displays it.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::protocol::{Draft, DraftAttachment};
use super::terminal::{Key, MAX_PASTE_BYTES};
use super::text::{ColorRole, Row, Spaces, width_of, wrap};

/// Only about this much text on each side of the cursor is laid out, so that a huge paste does not slow
/// typing.
const LAYOUT_WINDOW_BYTES: usize = 16 * 1024;
const MAX_HISTORY: usize = 500;

/// The draft, its cursor, and the history of earlier prompts.
#[derive(Default)]
pub struct Composer {
    pub draft: Draft,
    /// The cursor's byte offset in the text.
    cursor: usize,
    /// The width at which the last frame laid the text out.
    width: usize,
    history: Vec<String>,
    /// The index of the history entry that is shown, and the text that was in the input before it.
    recalled: Option<(usize, String)>,
}

/// The rows near the cursor.
pub struct Layout {
    pub rows: Vec<Row>,
    /// The cursor's row and column.
    pub cursor: (usize, usize),
}

impl Composer {
    pub fn text(&self) -> &str {
        &self.draft.text
    }

    pub fn before_cursor(&self) -> &str {
        self.text().split_at(self.cursor).0
    }

    fn after_cursor(&self) -> &str {
        self.text().split_at(self.cursor).1
    }

    /// Returns whether the input shows an unedited entry of the history.
    pub fn is_recalling(&self) -> bool {
        self.recalled.is_some()
    }

    /// Inserts text at the cursor. Fails if the draft would grow past its size limit.
    pub fn insert(&mut self, text: &str) -> Result<(), String> {
        if self.text().len() + text.len() > MAX_PASTE_BYTES {
            let limit = MAX_PASTE_BYTES >> 20;
            return Err(format!("a prompt holds at most {limit} MiB; put it in a file, and name that file"));
        }
        self.replace(self.cursor..self.cursor, text);
        Ok(())
    }

    /// Replaces a byte range of the text, and puts the cursor after the replacement.
    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        self.cursor = range.start + text.len();
        self.recalled = None;
        self.draft.text.replace_range(range, text);
    }

    pub fn set(&mut self, text: &str) {
        self.replace(0..self.text().len(), text);
    }

    pub fn attach(&mut self, attachment: DraftAttachment) {
        if !self.draft.attachments.contains(&attachment) {
            self.draft.attachments.push(attachment);
        }
    }

    /// Empties the input and returns its text, which is also added to the history.
    pub fn take_text(&mut self) -> String {
        let text = std::mem::take(&mut self.draft.text);
        self.set("");
        if !text.trim().is_empty() && self.history.last() != Some(&text) {
            self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY - 1));
            self.history.push(text.clone());
        }
        text
    }

    /// Puts a draft that was not sent back into the input, ahead of whatever has been typed since.
    pub fn restore(&mut self, Draft { text, attachments }: Draft) {
        let gap = if text.is_empty() || self.text().is_empty() { "" } else { "\n" };
        self.set(&[&text, gap, self.text()].concat());
        for attachment in attachments {
            self.attach(attachment);
        }
    }

    /// Adds earlier prompts to the start of the history. Prompts that are already in it keep their place.
    pub fn prepend_history(&mut self, mut prompts: Vec<String>) {
        prompts.dedup();
        prompts.drain(..prompts.len().saturating_sub(MAX_HISTORY));
        prompts.retain(|prompt| !prompt.is_empty() && !self.history.contains(prompt));
        if let Some((shown, _)) = &mut self.recalled {
            *shown += prompts.len();
        }
        self.history.splice(..0, prompts);
    }

    /// Handles a key that moves the cursor or deletes. Other keys do nothing.
    pub fn handle_key(&mut self, key: Key) {
        let before = self.before_cursor();
        let after = self.after_cursor();
        let cursor = self.cursor;
        let previous = cursor - before.graphemes(true).next_back().map_or(0, str::len);
        let next = cursor + after.graphemes(true).next().map_or(0, str::len);
        let word_start = || before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len();
        let word_end =
            || self.text().len() - after.trim_start().trim_start_matches(|c: char| !c.is_whitespace()).len();
        let line_end = || cursor + after.find('\n').unwrap_or(after.len());
        match key {
            Key::Left | Key::Ctrl('b') => self.cursor = previous,
            Key::Right | Key::Ctrl('f') => self.cursor = next,
            Key::WordLeft => self.cursor = word_start(),
            Key::WordRight => self.cursor = word_end(),
            Key::Home | Key::Ctrl('a') => self.cursor = line_start(before),
            Key::End | Key::Ctrl('e') => self.cursor = line_end(),
            Key::Up | Key::Ctrl('p') => self.move_by_row(false),
            Key::Down | Key::Ctrl('n') => self.move_by_row(true),
            Key::Backspace if self.text().is_empty() => {
                self.draft.attachments.pop();
            }
            Key::Backspace => self.replace(previous..cursor, ""),
            Key::Delete | Key::Ctrl('d') => self.replace(cursor..next, ""),
            Key::Ctrl('w') => self.replace(word_start()..cursor, ""),
            Key::Ctrl('k') => self.replace(cursor..line_end().max(next), ""),
            Key::Ctrl('u') => {
                self.take_text();
            }
            _ => {}
        }
    }

    /// Wraps the text near the cursor to this width.
    pub fn layout(&mut self, width: usize) -> Layout {
        self.width = width;
        let rows = self.rows();
        let row = self.cursor_row(&rows);
        let column =
            rows[row].iter().take_while(|(at, _)| *at < self.cursor).map(|(_, shown)| width_of(shown)).sum();
        let paint = |cells: &Vec<(usize, String)>| {
            cells.iter().fold(Row::default(), |row, (_, shown)| row.and(ColorRole::Plain, shown))
        };
        Layout { rows: rows.iter().map(paint).collect(), cursor: (row, column) }
    }

    /// Returns the graphemes of each row, each as its byte offset in the text and the string that is shown
    /// for it. Every line ends in an extra space, where the cursor can stand.
    fn rows(&self) -> Vec<Vec<(usize, String)>> {
        // The start moves in large steps, so that the rows do not shift with every key.
        let start = self
            .text()
            .floor_char_boundary((self.cursor / LAYOUT_WINDOW_BYTES).saturating_sub(1) * LAYOUT_WINDOW_BYTES);
        let end = self.text().ceil_char_boundary((self.cursor + LAYOUT_WINDOW_BYTES).min(self.text().len()));
        let mut rows = Vec::new();
        let mut offset = start;
        for line in self.text().get(start..end).unwrap_or_default().split('\n') {
            let graphemes = line.grapheme_indices(true).chain([(line.len(), " ")]);
            let cells: Vec<(usize, String)> = graphemes
                .map(|(at, grapheme)| (offset + at, Row::of(ColorRole::Plain, grapheme).text()))
                .collect();
            let shown: String = cells.iter().map(|(_, shown)| shown.as_str()).collect();
            let mut cells = cells.into_iter();
            let mut length = 0;
            for range in wrap(&shown, self.width.max(2), Spaces::Count) {
                let mut row = Vec::new();
                while length < range.end
                    && let Some((at, shown)) = cells.next()
                {
                    length += shown.len();
                    row.push((at, shown));
                }
                if !row.is_empty() {
                    rows.push(row);
                }
            }
            offset += line.len() + 1;
        }
        rows
    }

    fn cursor_row(&self, rows: &[Vec<(usize, String)>]) -> usize {
        rows.iter().rposition(|cells| cells[0].0 <= self.cursor).unwrap_or(0)
    }

    /// Moves the cursor up or down a row. Moving past the first or the last row steps through the history.
    fn move_by_row(&mut self, is_down: bool) {
        let rows = self.rows();
        let (row, column) = self.layout(self.width).cursor;
        let is_browsing = self.is_recalling() && self.after_cursor().is_empty();
        let target = row.checked_add_signed(if is_down { 1 } else { -1 }).and_then(|row| rows.get(row));
        let Some(cells) = target.filter(|_| !is_browsing) else { return self.recall(is_down) };
        let mut used = 0;
        let reached = cells.iter().find(|(_, shown)| {
            used += width_of(shown);
            used > column
        });
        self.cursor = reached.or(cells.last()).map_or(self.cursor, |(at, _)| *at);
    }

    /// Shows the next older or newer history entry. After the newest comes the text that was being written.
    fn recall(&mut self, is_newer: bool) {
        let (shown, saved_text) =
            self.recalled.clone().unwrap_or_else(|| (self.history.len(), self.text().to_owned()));
        let Some(next) = shown.checked_add_signed(if is_newer { 1 } else { -1 }) else { return };
        match self.history.get(next).cloned() {
            Some(text) => {
                self.set(&text);
                self.recalled = Some((next, saved_text));
            }
            None if self.is_recalling() => self.set(&saved_text),
            None => {}
        }
    }
}

fn line_start(before: &str) -> usize {
    before.rfind('\n').map_or(0, |at| at + 1)
}
