//! The blocks that a pane lists, and how each is laid out as rows.

use ratatui::style::Modifier;

use super::call::{Call, changed_files_rows};
use super::markdown::{self, Highlighter};
use super::protocol::OUTPUT_LABEL;
use super::text::{ColorRole, Row, paragraphs};
use crate::messages::text::count;
use crate::messages::{FileChange, Timestamp};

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
    /// The diffs of these files, shown whole.
    Diff(Vec<FileChange>),
    /// The number of a picture and, once it is loaded, its size in pixels.
    Picture(usize, Option<(u32, u32)>),
    Note(ColorRole, String),
    /// A heading, and text that is shown line by line rather than as Markdown.
    Report(String, String),
    /// A line of the log.
    Logged(Timestamp, ColorRole, String),
    /// A prefix, and a body that wraps to the right of it.
    Item(Row, Row),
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
            (Self::Call(earlier), Self::Call(_)) => !earlier.has_details(),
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
            Self::Diff(changes) => changed_files_rows(changes, width, true),
            Self::Picture(number, size) => {
                size.map(|size| super::pictures::rows(*number, size, width)).unwrap_or_default()
            }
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

/// Returns the colour for a line of a diff.
pub fn diff_line_color(line: &str) -> ColorRole {
    match line.chars().next() {
        Some('+') => ColorRole::Good,
        Some('-') => ColorRole::Bad,
        _ => ColorRole::Plain,
    }
}

/// Returns the label for an attachment: `[image 1]` for a pasted image or an output, and `@path` for a file.
pub fn attachment_label(name: &str) -> String {
    let is_pasted = name.strip_prefix("image ").is_some_and(|number| number.parse::<u32>().is_ok());
    if is_pasted || name.starts_with(OUTPUT_LABEL) { format!("[{name}]") } else { format!("@{name}") }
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

/// Returns the row that says how many lines are folded away, if any are.
pub fn folded_lines_row(lines: usize, margin: usize) -> Option<Row> {
    (lines > 0).then(|| {
        indent(margin).and(ColorRole::Muted, &format!("… {}; ctrl+o expands", count(lines, "more line")))
    })
}

pub fn indent(cells: usize) -> Row {
    Row::of(ColorRole::Plain, &" ".repeat(cells))
}
