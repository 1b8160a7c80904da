//! Lays out a tool call in the transcript: a line on what it did, the end of its output, and the diffs of its changes.

use std::time::Duration;

use super::block::{diff_line_color, folded_lines_row, indent};
use super::text::{ColorRole, Row, paragraphs};
use crate::messages::text::{count, one_line};
use crate::messages::{FileChange, Timestamp};
use crate::ui::notices::MIN_DURATION_SHOWN;
use crate::ui::work::{self, EndedCall};
use crate::ui::{Tone, duration};

/// How many lines of a diff are shown until it is expanded.
const FOLDED_DIFF_LINES: usize = 12;
/// How many of a call's files are named until it is expanded, and how many of those get their diff.
const FOLDED_FILES: usize = 8;
const FOLDED_FILES_WITH_DIFF: usize = 3;
const FAILURE_LINES: usize = 5;

/// A tool call or a delegation.
#[derive(Default)]
pub struct Call {
    pub name: String,
    pub summary: String,
    pub state: CallState,
    pub began: Timestamp,
    pub time: Duration,
    /// The result or, while the call runs, its last lines.
    pub output: String,
    pub changes: Vec<FileChange>,
    /// Whether the user has typed this command, and so wants to see all of its output.
    pub is_users: bool,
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

impl Call {
    /// Returns whether the call has rows under its headline even while it is folded.
    pub fn has_details(&self) -> bool {
        !self.changes.is_empty() || self.is_users || !self.as_ended().last_lines_of_failure(1).is_empty()
    }

    pub fn rows(&self, width: usize, is_expanded: bool) -> Vec<Row> {
        let ended = self.as_ended();
        let mut rows = vec![self.headline(width)];
        if is_expanded && (self.summary.contains('\n') || !rows[0].text().contains(self.summary.trim())) {
            rows.extend(paragraphs(indent(2), ColorRole::Plain, self.summary.trim(), width));
        }
        let quoted = |row: Row| Row::of(ColorRole::Rule, "  │ ").then(row);
        let printed =
            |line: &str| Row::of(if self.is_users { ColorRole::Plain } else { ColorRole::Muted }, line);
        let inner_width = width.saturating_sub(4);
        if let Some(change) = ended.single_edit() {
            rows.extend(diff_rows(change, width, is_expanded));
            return rows;
        } else if is_expanded || self.is_users || self.name == "clarify" {
            rows.extend(self.output.lines().flat_map(|line| printed(line).wrapped(inner_width)).map(quoted));
        } else {
            let lines = if self.has_ended() {
                ended.last_lines_of_failure(FAILURE_LINES)
            } else {
                self.output.lines().collect()
            };
            let shown = lines.into_iter().filter(|_| !self.is_delegation);
            rows.extend(shown.map(|line| quoted(printed(line).clipped(inner_width))));
        }
        rows.extend(changed_files_rows(&self.changes, width, is_expanded));
        rows
    }

    fn has_ended(&self) -> bool {
        matches!(self.state, CallState::Succeeded | CallState::Failed)
    }

    fn as_ended(&self) -> EndedCall<'_> {
        let ok = self.state != CallState::Failed;
        EndedCall {
            tool: &self.name,
            summary: &self.summary,
            ok,
            output: &self.output,
            changes: &self.changes,
        }
    }

    /// Returns the call's first row: its state, what it does and to what, and then its changed lines, outcome and time.
    fn headline(&self, width: usize) -> Row {
        let ended = self.as_ended();
        let outcome = ended.outcome().filter(|_| self.has_ended() && !self.is_delegation);
        let (color, mark) = match self.state {
            CallState::Running => (ColorRole::Accent, "● "),
            CallState::Succeeded if !matches!(outcome, Some((Tone::Bad, _))) => (ColorRole::Good, "✓ "),
            CallState::Succeeded | CallState::Failed => (ColorRole::Bad, "✗ "),
            CallState::CutOff => (ColorRole::Warning, "■ "),
        };
        let mut tail = ended.single_edit().map(counts).unwrap_or_default();
        if let Some((tone, outcome)) = outcome {
            tail.push(ColorRole::from(tone), &format!(": {outcome}"));
        }
        if self.time >= MIN_DURATION_SHOWN {
            tail.push(ColorRole::Muted, &format!(" ({})", duration(self.time)));
        }
        let (style, verb) = match self.is_delegation {
            true => (ColorRole::Accent.bold(), self.name.clone()),
            false if self.has_ended() => (ColorRole::Plain.bold(), ended.verb()),
            false => (ColorRole::Plain.bold(), work::doing(&self.name)),
        };
        let gap = if self.summary.is_empty() { "" } else { " " };
        let head = Row::of(color, mark).and(style, &verb).and(ColorRole::Plain, gap);
        let head = head.and(ColorRole::Muted, &one_line(&self.summary, width));
        let tail = tail.clipped((width / 2).max(width.saturating_sub(head.width())));
        head.clipped(width - tail.width()).then(tail)
    }
}

/// Returns a row for each changed file, with its diff under it.
pub fn changed_files_rows(changes: &[FileChange], width: usize, is_expanded: bool) -> Vec<Row> {
    let limit = |folded: usize| if is_expanded { usize::MAX } else { folded };
    let mut rows = Vec::new();
    for (index, change) in changes.iter().enumerate().take(limit(FOLDED_FILES)) {
        let verb = format!("{} ", work::change_verb(change.extent.kind));
        let name = indent(2)
            .and(ColorRole::Plain.bold(), &verb)
            .and(ColorRole::Plain, &one_line(&change.path, width));
        rows.push(name.then(counts(change)).clipped(width));
        if index < limit(FOLDED_FILES_WITH_DIFF) {
            rows.extend(diff_rows(change, width, is_expanded));
        }
    }
    if let Some(more @ 1..) = changes.len().checked_sub(limit(FOLDED_FILES)) {
        rows.push(
            indent(2).and(ColorRole::Muted, &format!("… {}; ctrl+o expands", count(more, "more file"))),
        );
    }
    rows
}

/// Returns " +3 −1" in its colours.
pub fn counts(change: &FileChange) -> Row {
    work::line_counts(change.extent)
        .iter()
        .fold(Row::default(), |row, (tone, text)| row.and(ColorRole::from(*tone), text))
}

fn diff_rows(change: &FileChange, width: usize, is_expanded: bool) -> Vec<Row> {
    let mut lines = numbered_diff_lines(change.diff.as_deref().unwrap_or_default());
    let limit = if is_expanded { usize::MAX } else { FOLDED_DIFF_LINES };
    let mut rows: Vec<Row> =
        lines.by_ref().take(limit).flat_map(|(lead, line)| line.wrapped_after(lead, width)).collect();
    rows.extend(folded_lines_row(lines.count(), 4));
    rows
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
