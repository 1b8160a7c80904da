//! The text that the user is writing. It is kept exactly as it came, whatever the screen makes of it.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::protocol::{Draft, DraftAttachment};
use super::terminal::{Key, MAX_PASTE_BYTES};
use super::text::{ColorRole, Row, Spaces, width_of, wrap};

/// Only this much on each side of the cursor is laid out, so that a huge paste does not slow typing.
const SIGHT_BYTES: usize = 16 * 1024;
const MAX_HISTORY: usize = 500;

#[derive(Default)]
pub struct Composer {
    pub draft: Draft,
    cursor: usize,
    /// Of the last frame.
    width: usize,
    history: Vec<String>,
    /// The entry of the history that is shown, and the text that it has put aside.
    recalled: Option<(usize, String)>,
}

/// The rows near the cursor.
pub struct Layout {
    pub rows: Vec<Row>,
    /// A row and a column.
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

    pub fn is_recalling(&self) -> bool {
        self.recalled.is_some()
    }

    /// Refuses what would take the text past its limit.
    pub fn insert(&mut self, text: &str) -> Result<(), String> {
        if self.text().len() + text.len() > MAX_PASTE_BYTES {
            let limit = MAX_PASTE_BYTES >> 20;
            return Err(format!("a prompt holds at most {limit} MiB; put it in a file, and name that file"));
        }
        self.replace(self.cursor..self.cursor, text);
        Ok(())
    }

    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        (self.cursor, self.recalled) = (range.start + text.len(), None);
        self.draft.text.replace_range(range, text);
    }

    pub fn set(&mut self, text: &str) {
        self.replace(0..self.text().len(), text);
    }

    pub fn attach(&mut self, chip: DraftAttachment) {
        if !self.draft.chips.contains(&chip) {
            self.draft.chips.push(chip);
        }
    }

    /// Empties the text, which the history keeps.
    pub fn take_text(&mut self) -> String {
        let text = std::mem::take(&mut self.draft.text);
        self.set("");
        if !text.trim().is_empty() && self.history.last() != Some(&text) {
            self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY - 1));
            self.history.push(text.clone());
        }
        text
    }

    /// Takes back a message that was not stored, ahead of whatever was typed since.
    pub fn restore(&mut self, Draft { text, chips }: Draft) {
        let gap = if text.is_empty() || self.text().is_empty() { "" } else { "\n" };
        self.set(&[&text, gap, self.text()].concat());
        chips.into_iter().for_each(|chip| self.attach(chip));
    }

    /// Those that are known already keep their place.
    pub fn remember_earlier(&mut self, mut prompts: Vec<String>) {
        prompts.dedup();
        prompts.drain(..prompts.len().saturating_sub(MAX_HISTORY));
        prompts.retain(|prompt| !prompt.is_empty() && !self.history.contains(prompt));
        self.recalled.iter_mut().for_each(|(shown, _)| *shown += prompts.len());
        self.history.splice(..0, prompts);
    }

    /// Moves or deletes. Other keys do nothing.
    pub fn press(&mut self, key: Key) {
        let (before, after, cursor) = (self.before_cursor(), self.after_cursor(), self.cursor);
        let back = cursor - before.graphemes(true).next_back().map_or(0, str::len);
        let on = cursor + after.graphemes(true).next().map_or(0, str::len);
        let word_start = || before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len();
        let word_end =
            || self.text().len() - after.trim_start().trim_start_matches(|c: char| !c.is_whitespace()).len();
        let line_end = || cursor + after.find('\n').unwrap_or(after.len());
        match key {
            Key::Left | Key::Ctrl('b') => self.cursor = back,
            Key::Right | Key::Ctrl('f') => self.cursor = on,
            Key::WordLeft => self.cursor = word_start(),
            Key::WordRight => self.cursor = word_end(),
            Key::Home | Key::Ctrl('a') => self.cursor = line_start(before),
            Key::End | Key::Ctrl('e') => self.cursor = line_end(),
            Key::Up | Key::Ctrl('p') => self.move_by_row(false),
            Key::Down | Key::Ctrl('n') => self.move_by_row(true),
            Key::Backspace if self.text().is_empty() => drop(self.draft.chips.pop()),
            Key::Backspace => self.replace(back..cursor, ""),
            Key::Delete | Key::Ctrl('d') => self.replace(cursor..on, ""),
            Key::Ctrl('w') => self.replace(word_start()..cursor, ""),
            Key::Ctrl('k') => self.replace(cursor..line_end().max(on), ""),
            Key::Ctrl('u') => drop(self.take_text()),
            _ => {}
        }
    }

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

    /// Each row's graphemes: where one is in the text, and what is shown for it. A line ends in a space for the cursor.
    fn rows(&self) -> Vec<Vec<(usize, String)>> {
        // In steps, so that the rows do not shift with every key.
        let start =
            self.text().floor_char_boundary((self.cursor / SIGHT_BYTES).saturating_sub(1) * SIGHT_BYTES);
        let end = self.text().ceil_char_boundary((self.cursor + SIGHT_BYTES).min(self.text().len()));
        let (mut rows, mut offset) = (Vec::new(), start);
        for line in self.text().get(start..end).unwrap_or_default().split('\n') {
            let graphemes = line.grapheme_indices(true).chain([(line.len(), " ")]);
            let cells: Vec<(usize, String)> = graphemes
                .map(|(at, grapheme)| (offset + at, Row::of(ColorRole::Plain, grapheme).text()))
                .collect();
            let shown: String = cells.iter().map(|(_, shown)| shown.as_str()).collect();
            let (mut cells, mut length) = (cells.into_iter(), 0);
            for range in wrap(&shown, self.width.max(2), Spaces::Count) {
                let next = || {
                    (length < range.end).then(|| cells.next())?.inspect(|(_, shown)| length += shown.len())
                };
                rows.extend(Some(std::iter::from_fn(next).collect::<Vec<_>>()).filter(|row| !row.is_empty()));
            }
            offset += line.len() + 1;
        }
        rows
    }

    fn cursor_row(&self, rows: &[Vec<(usize, String)>]) -> usize {
        rows.iter().rposition(|cells| cells[0].0 <= self.cursor).unwrap_or(0)
    }

    /// Past the first and the last row lies the history.
    fn move_by_row(&mut self, is_down: bool) {
        let (rows, (row, column)) = (self.rows(), self.layout(self.width).cursor);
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

    fn recall(&mut self, is_newer: bool) {
        let (shown, aside) =
            self.recalled.clone().unwrap_or_else(|| (self.history.len(), self.text().to_owned()));
        let Some(next) = shown.checked_add_signed(if is_newer { 1 } else { -1 }) else { return };
        match self.history.get(next).cloned() {
            Some(text) => {
                self.set(&text);
                self.recalled = Some((next, aside));
            }
            None if self.is_recalling() => self.set(&aside),
            None => {}
        }
    }
}

fn line_start(before: &str) -> usize {
    before.rfind('\n').map_or(0, |at| at + 1)
}
