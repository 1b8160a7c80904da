//! Styled text, and how it is cut and wrapped. Outside text becomes inert as it enters a [`Row`].

use std::ops::Range;

use ratatui::style::Modifier;
use serde::Deserialize;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::ui::{Tone, sanitize};

/// What a colour means. A theme says which it is.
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
    /// It carries on the row above. Counting the others gives a place that no change of width moves.
    pub is_wrapped: bool,
}

impl Row {
    pub fn of(look: impl Into<TextStyle>, text: &str) -> Self {
        Self::default().and(look, text)
    }

    pub fn and(mut self, look: impl Into<TextStyle>, text: &str) -> Self {
        self.push(look, text);
        self
    }

    pub fn push(&mut self, look: impl Into<TextStyle>, text: &str) {
        let (look, text) = (look.into(), sanitize(text).replace('\t', "    ").replace('\n', " "));
        match self.pieces.last_mut() {
            _ if text.is_empty() => {}
            Some((last, earlier)) if *last == look => earlier.push_str(&text),
            _ => self.pieces.push((look, text)),
        }
    }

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

    pub fn modified(mut self, modifier: Modifier) -> Self {
        self.pieces.iter_mut().for_each(|(look, _)| look.modifier |= modifier);
        self
    }

    /// At most this wide. A cut ends in an ellipsis.
    pub fn clipped(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let (text, mut used) = (self.text(), 0);
        let end = text.grapheme_indices(true).find(|(_, grapheme)| {
            used += grapheme.width();
            used >= width
        });
        let kept = self.split(std::iter::once(0..end.map_or(0, |(at, _)| at))).pop().unwrap_or_default();
        Self { is_wrapped: self.is_wrapped, ..kept }.and(ColorRole::Muted, if width > 0 { "…" } else { "" })
    }

    /// Exactly this wide, with `right` at its end.
    pub fn beside(self, right: Self, width: usize) -> Self {
        let right = right.clipped(width);
        let room = width - right.width();
        let left = self.clipped(room.saturating_sub(usize::from(right.width() > 0)));
        let gap = " ".repeat(room.saturating_sub(left.width()));
        left.and(ColorRole::Plain, &gap).then(right)
    }

    pub fn wrapped(self, width: usize) -> Vec<Self> {
        if self.width() <= width {
            return vec![self];
        }
        self.split(wrap(&self.text(), width, Spaces::Hang))
    }

    /// Wraps to the right of `lead`, which only the first row shows.
    pub fn hung(self, lead: Self, width: usize) -> Vec<Self> {
        let gap = Self::of(ColorRole::Plain, &" ".repeat(lead.width()));
        let rows = self.wrapped(width.saturating_sub(lead.width()));
        std::iter::once(lead)
            .chain(std::iter::repeat(gap))
            .zip(rows)
            .map(|(lead, row)| lead.then(row))
            .collect()
    }

    /// The ranges are of [`text`](Self::text), and in order.
    fn split(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Self> {
        let (mut pieces, mut start) = (self.pieces.iter().peekable(), 0);
        let cut = |range: Range<usize>| {
            let mut row = Self { pieces: Vec::new(), is_wrapped: range.start > 0 };
            while let Some((look, text)) = pieces.peek() {
                let part = range.start.saturating_sub(start)..range.end.saturating_sub(start).min(text.len());
                row.pieces.extend(text.get(part).map(|part| (*look, part.to_owned())));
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

/// Each line of a text, wrapped to the right of `lead`.
pub fn paragraphs(lead: Row, look: impl Into<TextStyle>, text: &str, width: usize) -> Vec<Row> {
    let (look, gap) = (look.into(), Row::of(ColorRole::Plain, &" ".repeat(lead.width())));
    let leads = std::iter::once(lead).chain(std::iter::repeat(gap));
    text.lines().zip(leads).flat_map(|(line, lead)| Row::of(look, line).hung(lead, width)).collect()
}

/// In cells, as they are drawn: one grapheme after another.
pub fn width_of(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(UnicodeWidthStr::width).sum() }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Spaces {
    /// Those that do not fit at the end of a row are left out.
    Hang,
    /// Each keeps a cell, where a cursor can stand.
    Count,
}

/// The rows of one line. They break after a space or beside a wide character, and inside a word only if it must be.
pub fn wrap(line: &str, width: usize, spaces: Spaces) -> Vec<Range<usize>> {
    let (mut rows, mut start, mut used) = (Vec::new(), 0, 0);
    // The last place where the row could end, and the cells before it.
    let (mut chance, mut may_break, mut has_words) = ((0, 0), false, false);
    for (at, grapheme) in line.grapheme_indices(true) {
        let (cells, is_space) = (grapheme.width(), grapheme == " ");
        if has_words && (may_break || is_space || cells > 1) {
            chance = (at, used);
        }
        if used + cells > width && at > start {
            let (end, before) = if chance.0 > start { chance } else { (at, used) };
            rows.push(start..end);
            (start, used) = (end, used - before);
        }
        if is_space && spaces == Spaces::Hang && at == start && at > 0 {
            start += 1;
            continue;
        }
        (used, may_break, has_words) = (used + cells, is_space || cells > 1, has_words || !is_space);
    }
    rows.extend(Some(start..line.len()).filter(|last| !last.is_empty() || line.is_empty()));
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
            let (width, mut row) = (random.usize(2..20), Row::default());
            for _ in 0..random.usize(..20) {
                row.push(
                    random.choice([ColorRole::Plain, ColorRole::Bad]).unwrap(),
                    random.choice(parts).unwrap(),
                );
            }
            let (line, rows) = (row.text(), row.clone().wrapped(width));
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
