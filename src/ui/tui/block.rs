//! The blocks that a pane lists, and how each is laid out as rows.

use std::time::Duration;

use ratatui::style::Modifier;

use super::markdown::{self, Highlighter};
use super::text::{ColorRole, Row, paragraphs};
use crate::messages::Timestamp;
use crate::messages::text::{count, one_line};
use crate::ui::duration;
use crate::ui::notices::{MIN_DURATION_SHOWN, failure_cause};

/// How many lines of a diff are shown until it is expanded.
const FOLDED_DIFF_LINES: usize = 12;
/// How many lines of a long message are shown until it is expanded.
const FOLDED_MESSAGE_LINES: usize = 40;

/// One entry of a pane, such as a message, a tool call or a log line.
pub enum Block {
    User {
        text: String,
        attachments: Vec<String>,
    },
    Answer(String),
    Thinking(String),
    Call(Box<Call>),
    Note(ColorRole, String),
    /// A heading, and text that is shown line by line rather than as Markdown.
    Report(String, String),
    /// A line of the log.
    Logged(Timestamp, ColorRole, String),
    /// A prefix, and a body that wraps to the right of it.
    Item(Row, Row),
}

/// A tool call or a delegation.
#[derive(Default)]
pub struct Call {
    pub name: String,
    pub summary: String,
    pub state: CallState,
    pub began: Timestamp,
    pub time: Duration,
    pub output: String,
    pub diff: Option<String>,
    /// Whether the call delegates to a sub-agent. Such a call ends when the sub-agent does, whenever the tool
    /// returns.
    pub is_delegation: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum CallState {
    #[default]
    Running,
    Succeeded,
    Failed,
    /// The run ended before the call did.
    CutOff,
}

/// Everything that a block's rows depend on, apart from the block. Rows are cached until this changes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct LayoutOptions {
    pub width: usize,
    pub shows_thinking: bool,
    pub is_expanded: bool,
}

impl Block {
    pub fn can_fold(&self) -> bool {
        match self {
            Self::User { text, .. } => text.lines().nth(FOLDED_MESSAGE_LINES).is_some(),
            other => matches!(other, Self::Call(_)),
        }
    }

    /// Returns whether this block goes directly under `earlier`, with no empty row between them.
    pub fn attaches_to(&self, earlier: &Self) -> bool {
        match (earlier, self) {
            (Self::Call(earlier), Self::Call(_)) => earlier.diff.is_none(),
            (Self::Note(..), Self::Note(..)) | (_, Self::Logged(..) | Self::Item(..)) => true,
            _ => false,
        }
    }

    /// Lays the block out as rows of the screen.
    pub fn rows(
        &self,
        LayoutOptions { width, shows_thinking, is_expanded }: LayoutOptions,
        highlighter: &mut Highlighter,
    ) -> Vec<Row> {
        match self {
            Self::User { text, attachments } => message(text, attachments, width, is_expanded),
            Self::Answer(text) => {
                let rows = markdown::rows(text, width.saturating_sub(2), highlighter);
                rows.into_iter().map(|row| indent(2).then(row)).collect()
            }
            Self::Thinking(_) if !shows_thinking => Vec::new(),
            Self::Thinking(text) => paragraphs(
                Row::of(ColorRole::Muted, "∴ "),
                ColorRole::Muted.with(Modifier::ITALIC),
                text.trim(),
                width,
            ),
            Self::Call(call) => call.rows(width, is_expanded),
            Self::Note(color, text) => paragraphs(indent(2), *color, text, width),
            Self::Report(heading, text) => {
                let heading = indent(2).and(ColorRole::Plain.bold(), heading).clipped(width);
                [heading].into_iter().chain(paragraphs(indent(2), ColorRole::Plain, text, width)).collect()
            }
            Self::Logged(at, color, text) => {
                let time = Row::of(ColorRole::Muted, &format!("{} ", at.clock()));
                let row = Row::of(*color, text);
                if is_expanded || *color == ColorRole::Warning {
                    row.wrapped_after(time, width)
                } else {
                    vec![time.then(row).clipped(width)]
                }
            }
            Self::Item(lead, body) => body.clone().wrapped_after(lead.clone(), width),
        }
    }
}

impl Call {
    fn rows(&self, width: usize, is_expanded: bool) -> Vec<Row> {
        let mut rows = vec![self.headline(width)];
        if is_expanded && (self.summary.contains('\n') || !rows[0].text().contains(self.summary.trim())) {
            rows.extend(paragraphs(indent(2), ColorRole::Plain, self.summary.trim(), width));
        }
        match &self.diff {
            Some(diff) => {
                let mut lines = numbered_diff_lines(diff);
                let limit = if is_expanded { usize::MAX } else { FOLDED_DIFF_LINES };
                rows.extend(
                    lines.by_ref().take(limit).flat_map(|(lead, line)| line.wrapped_after(lead, width)),
                );
                rows.extend(folded_lines_row(lines.count(), 4));
            }
            None if is_expanded || self.name == "clarify" => {
                let lines = self
                    .output
                    .lines()
                    .flat_map(|line| Row::of(ColorRole::Muted, line).wrapped(width.saturating_sub(4)));
                rows.extend(lines.map(|row| Row::of(ColorRole::Rule, "  │ ").then(row)));
            }
            None => {}
        }
        rows
    }

    /// Returns the call's first row: its state, name and summary, and then its changed lines, duration and
    /// failure.
    fn headline(&self, width: usize) -> Row {
        let (color, mark) = match self.state {
            CallState::Running => (ColorRole::Accent, "● "),
            CallState::Succeeded => (ColorRole::Good, "✓ "),
            CallState::Failed => (ColorRole::Bad, "✗ "),
            CallState::CutOff => (ColorRole::Warning, "■ "),
        };
        let mut tail = Row::default();
        if let Some(diff) = &self.diff {
            // The counts are left out for a diff that was cut short, since they would be too low.
            if !diff.ends_with(" more)") {
                for (sign, color) in [('+', ColorRole::Good), ('-', ColorRole::Bad)] {
                    let lines = diff.lines().filter(|line| line.starts_with(sign)).count();
                    if lines > 0 {
                        tail.push(color, &format!(" {sign}{lines}"));
                    }
                }
            }
        }
        if self.time >= MIN_DURATION_SHOWN {
            tail.push(ColorRole::Muted, &format!(" {}", duration(self.time)));
        }
        if self.state == CallState::Failed && !self.is_delegation {
            tail.push(ColorRole::Bad, &format!(" {}", failure_cause(&self.output)));
        }
        let name = if self.is_delegation { ColorRole::Accent.bold() } else { ColorRole::Plain.bold() };
        let head = Row::of(color, mark).and(name, &self.name).and(ColorRole::Plain, " ");
        let head = head.and(ColorRole::Muted, &one_line(&self.summary, width));
        let tail = tail.clipped((width / 2).max(width.saturating_sub(head.width())));
        head.clipped(width - tail.width()).then(tail)
    }
}

/// Returns the colour for a line of a diff.
pub fn diff_line_color(line: &str) -> ColorRole {
    match line.chars().next() {
        Some('+') => ColorRole::Good,
        Some('-') => ColorRole::Bad,
        _ => ColorRole::Plain,
    }
}

/// Returns the label for an attachment: `[image 1]` for a pasted image, and `@path` for a file.
pub fn attachment_label(name: &str) -> String {
    let is_pasted = name.strip_prefix("image ").is_some_and(|number| number.parse::<u32>().is_ok());
    if is_pasted { format!("[{name}]") } else { format!("@{name}") }
}

/// Lays out a message from the user, with its attachments under it.
fn message(text: &str, attachments: &[String], width: usize, is_expanded: bool) -> Vec<Row> {
    let mut lines = text.trim_end().lines();
    let limit = if is_expanded { usize::MAX } else { FOLDED_MESSAGE_LINES };
    let shown = lines.by_ref().take(limit).map(|line| Row::of(ColorRole::Plain.bold(), line));
    let mut rows: Vec<Row> = shown.collect();
    rows.extend(folded_lines_row(lines.count(), 0));
    let labels: Vec<String> = attachments.iter().map(|name| attachment_label(name)).collect();
    if !labels.is_empty() {
        rows.push(Row::of(ColorRole::Accent, &labels.join(" ")));
    }
    let rows = rows.into_iter().flat_map(|row| row.wrapped(width.saturating_sub(2)));
    rows.map(|row| Row::of(ColorRole::Accent, "▌ ").then(row)).collect()
}

/// Splits each line of a unified diff into a prefix and its text. The prefix holds the line's number in the
/// new file, and its sign.
fn numbered_diff_lines(diff: &str) -> impl Iterator<Item = (Row, Row)> {
    let mut next = 0usize;
    diff.lines().enumerate().filter_map(move |(index, line)| {
        if let Some(ranges) = line.strip_prefix("@@ ") {
            next = ranges.split_once('+')?.1.split([',', ' ']).next()?.parse().ok()?;
            return (index > 0).then(|| (Row::of(ColorRole::Muted, "      ⋮"), Row::default()));
        }
        let color = diff_line_color(line);
        let Some((sign @ ("+" | "-" | " "), text)) = line.split_at_checked(1) else {
            return Some((indent(4), Row::of(ColorRole::Muted, line)));
        };
        let number = if sign == "-" { String::new() } else { next.to_string() };
        next += usize::from(sign != "-");
        let lead = Row::of(ColorRole::Muted, &format!("{number:>7} ")).and(color, sign).and(color, " ");
        Some((lead, Row::of(if sign == " " { ColorRole::Muted } else { color }, text)))
    })
}

/// Returns the row that says how many lines are folded away, if any are.
fn folded_lines_row(lines: usize, margin: usize) -> Option<Row> {
    (lines > 0).then(|| {
        indent(margin).and(ColorRole::Muted, &format!("… {}; ctrl+o expands", count(lines, "more line")))
    })
}

fn indent(cells: usize) -> Row {
    Row::of(ColorRole::Plain, &" ".repeat(cells))
}
