//! Styled text, and how it is clipped and wrapped. All text is sanitised as it enters a [`Row`], so it cannot
//! control the terminal.

use std::ops::Range;

use ratatui::style::Modifier;
use serde::Deserialize;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::ui::{Tone, sanitize};

/// What a colour is used for. The theme maps each role to an actual colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColorRole {
    #[default]
    Plain,
    Muted,
    Rule,
    Accent,
    Good,
    Warning,
    Bad,
    Keyword,
    Literal,
    Number,
    Name,
}

/// A colour role, and modifiers such as bold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TextStyle {
    pub color: ColorRole,
    pub modifier: Modifier,
}

impl ColorRole {
    pub fn with(self, modifier: Modifier) -> TextStyle {
        TextStyle { color: self, modifier }
    }

    pub fn bold(self) -> TextStyle {
        self.with(Modifier::BOLD)
    }
}

impl From<ColorRole> for TextStyle {
    fn from(color: ColorRole) -> Self {
        color.with(Modifier::empty())
    }
}

impl From<Tone> for ColorRole {
    fn from(tone: Tone) -> Self {
        match tone {
            Tone::Plain | Tone::Strong => Self::Plain,
            Tone::Quiet => Self::Muted,
            Tone::Name => Self::Accent,
            Tone::Good => Self::Good,
            Tone::Warning => Self::Warning,
            Tone::Bad => Self::Bad,
        }
    }
}

/// One line of the screen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub pieces: Vec<(TextStyle, String)>,
    /// Whether this row continues the line of the row above. Counting only the other rows gives a position
    /// that does not depend on the width.
    pub is_wrapped: bool,
}

impl Row {
    /// Creates a row with one piece of text.
    pub fn of(style: impl Into<TextStyle>, text: &str) -> Self {
        Self::default().and(style, text)
    }

    /// Returns the row with a piece of text appended.
    pub fn and(mut self, style: impl Into<TextStyle>, text: &str) -> Self {
        self.push(style, text);
        self
    }

    /// Appends sanitised text, with its tabs and line feeds turned into spaces.
    pub fn push(&mut self, style: impl Into<TextStyle>, text: &str) {
        let style = style.into();
        let text = sanitize(text).replace('\t', "    ").replace('\n', " ");
        match self.pieces.last_mut() {
            _ if text.is_empty() => {}
            Some((last, earlier)) if *last == style => earlier.push_str(&text),
            _ => self.pieces.push((style, text)),
        }
    }

    /// Returns the row with another row appended.
    pub fn then(mut self, other: Self) -> Self {
        self.pieces.extend(other.pieces);
        Self { is_wrapped: other.is_wrapped, ..self }
    }

    pub fn text(&self) -> String {
        self.pieces.iter().map(|(_, text)| text.as_str()).collect()
    }

    pub fn width(&self) -> usize {
        self.pieces.iter().map(|(_, text)| width_of(text)).sum()
    }

    /// Returns the row with a modifier added to every piece.
    pub fn modified(mut self, modifier: Modifier) -> Self {
        for (style, _) in &mut self.pieces {
            style.modifier |= modifier;
        }
        self
    }

    /// Returns the row cut to at most this width. A row that was cut ends in an ellipsis.
    pub fn clipped(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let text = self.text();
        let mut used = 0;
        let end = text.grapheme_indices(true).find(|(_, grapheme)| {
            used += grapheme.width();
            used >= width
        });
        let kept = self.split(std::iter::once(0..end.map_or(0, |(at, _)| at))).pop().unwrap_or_default();
        Self { is_wrapped: self.is_wrapped, ..kept }.and(ColorRole::Muted, if width > 0 { "…" } else { "" })
    }

    /// Returns a row of exactly this width, with `self` at its left end and `right` at its right end.
    pub fn beside(self, right: Self, width: usize) -> Self {
        let right = right.clipped(width);
        let room = width - right.width();
        let left = self.clipped(room.saturating_sub(usize::from(right.width() > 0)));
        let gap = " ".repeat(room.saturating_sub(left.width()));
        left.and(ColorRole::Plain, &gap).then(right)
    }

    /// Wraps the row to this width.
    pub fn wrapped(self, width: usize) -> Vec<Self> {
        if self.width() <= width {
            return vec![self];
        }
        self.split(wrap(&self.text(), width, Spaces::Hang))
    }

    /// Wraps the row with a hanging indent. The first row starts with `lead`, and the others with as many
    /// spaces.
    pub fn wrapped_after(self, lead: Self, width: usize) -> Vec<Self> {
        let gap = Self::of(ColorRole::Plain, &" ".repeat(lead.width()));
        let rows = self.wrapped(width.saturating_sub(lead.width()));
        std::iter::once(lead)
            .chain(std::iter::repeat(gap))
            .zip(rows)
            .map(|(lead, row)| lead.then(row))
            .collect()
    }

    /// Returns one row for each range. The ranges are byte ranges of [`text`](Self::text), and must be in
    /// order.
    fn split(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Self> {
        let mut pieces = self.pieces.iter().peekable();
        let mut start = 0;
        let cut = |range: Range<usize>| {
            let mut row = Self { pieces: Vec::new(), is_wrapped: range.start > 0 };
            while let Some((style, text)) = pieces.peek() {
                let part = range.start.saturating_sub(start)..range.end.saturating_sub(start).min(text.len());
                row.pieces.extend(text.get(part).map(|part| (*style, part.to_owned())));
                if start + text.len() > range.end {
                    break;
                }
                start += text.len();
                pieces.next();
            }
            row
        };
        ranges.into_iter().map(cut).collect()
    }
}

/// Wraps each line of a text to the right of `lead`, which only the first row shows.
pub fn paragraphs(lead: Row, style: impl Into<TextStyle>, text: &str, width: usize) -> Vec<Row> {
    let style = style.into();
    let gap = Row::of(ColorRole::Plain, &" ".repeat(lead.width()));
    let leads = std::iter::once(lead).chain(std::iter::repeat(gap));
    text.lines().zip(leads).flat_map(|(line, lead)| Row::of(style, line).wrapped_after(lead, width)).collect()
}

/// Returns the width of text in cells. It measures one grapheme after another, as they are drawn.
pub fn width_of(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(UnicodeWidthStr::width).sum() }
}

/// How wrapping treats the spaces at the end of a row.
#[derive(Clone, Copy, PartialEq)]
pub enum Spaces {
    /// Spaces that do not fit are left out.
    Hang,
    /// Every space keeps a cell, where a cursor can stand.
    Count,
}

/// Wraps one line, and returns the byte range of each row. A row breaks after a space or beside a wide
/// character, and inside a word only if the word does not fit otherwise.
pub fn wrap(line: &str, width: usize, spaces: Spaces) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let mut start = 0;
    let mut used = 0;
    // This is the last byte offset at which the row could end, and the number of cells before it.
    let mut last_break = (0, 0);
    let mut may_break = false;
    let mut has_words = false;
    for (at, grapheme) in line.grapheme_indices(true) {
        let cells = grapheme.width();
        let is_space = grapheme == " ";
        if has_words && (may_break || is_space || cells > 1) {
            last_break = (at, used);
        }
        if used + cells > width && at > start {
            let (end, before) = if last_break.0 > start { last_break } else { (at, used) };
            rows.push(start..end);
            start = end;
            used -= before;
        }
        if is_space && spaces == Spaces::Hang && at == start && at > 0 {
            start += 1;
            continue;
        }
        used += cells;
        may_break = is_space || cells > 1;
        has_words = has_words || !is_space;
    }
    if start < line.len() || line.is_empty() {
        rows.push(start..line.len());
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_every_character_and_fills_no_row_past_its_width() {
        let mut random = fastrand::Rng::with_seed(3);
        let parts = ["a", "word", " ", " ", "中", "👩‍🔬", "e\u{301}", "🇯🇵", "a-very-long-word"];
        for _ in 0..3_000 {
            let width = random.usize(2..20);
            let mut row = Row::default();
            for _ in 0..random.usize(..20) {
                row.push(
                    random.choice([ColorRole::Plain, ColorRole::Bad]).unwrap(),
                    random.choice(parts).unwrap(),
                );
            }
            let line = row.text();
            let rows = row.clone().wrapped(width);
            assert!(rows.iter().all(|row| row.width() <= width), "{line:?} at {width}");
            assert_eq!(
                rows.iter().map(Row::text).collect::<String>().replace(' ', ""),
                line.replace(' ', "")
            );
            let counted = wrap(&line, width, Spaces::Count).into_iter().map(|range| line.get(range).unwrap());
            assert_eq!(counted.collect::<String>(), line);
            assert!(row.clipped(width).width() <= width);
        }
    }
}
