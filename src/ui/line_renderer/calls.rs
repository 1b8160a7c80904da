//! Renders the lines of tool calls, with the diffs of what they have changed.

use std::time::Duration;

use super::{Detail, LineRenderer};
use crate::messages::text::{clip, count, is_in, one_line};
use crate::messages::{CallId, FileChange, Timestamp};
use crate::ui::notices::{LINE_CHARS, MIN_DURATION_SHOWN};
use crate::ui::work::{self, EndedCall};
use crate::ui::{Tone, duration};

/// The calls of these tools end at once, so a line at their start would only double the output.
const QUICK_TOOLS: &str = "read_file write_file patch apply_patch search_files find_files read_output task";
/// Unless a whole transcript is printed, this many lines of each diff, and this many files of each call, are shown.
const DIFF_LINES: usize = 12;
const LISTED_FILES: usize = 10;
/// Only this many files of one call get their diff.
const FILES_WITH_DIFF: usize = 3;
const FAILURE_LINES: usize = 5;

impl LineRenderer {
    pub(super) fn tool_started(&self, tool: &str, summary: &str) -> Option<String> {
        let has_own_line = matches!(tool, "delegate_task" | "clarify");
        (self.is_announced(tool) && !has_own_line)
            .then(|| self.call_line(Tone::Quiet, "•", &work::doing(tool), summary))
    }

    pub(super) fn tool_finished(&mut self, id: &CallId, call: EndedCall, at: Timestamp) -> Option<String> {
        let (summary, started) = match self.calls.remove(id) {
            Some(call) => call,
            None if call.tool == "delegate_task" => return None,
            // The call began before the run that is being shown.
            None => (String::new(), at),
        };
        let call = EndedCall { summary: &summary, ..call };
        if call.ok && call.tool == "clarify" {
            return Some(self.paint(Tone::Quiet, &format!("  {}", one_line(call.output, LINE_CHARS))));
        }
        let has_news = call.outcome().is_some() || !call.changes.is_empty();
        let time = if started > at { Duration::ZERO } else { at.since(started) };
        (has_news || !self.is_announced(call.tool)).then(|| self.ended_call(call, time))
    }

    /// Returns the line of a call that has ended, and under it the end of a failure's output and the changed files.
    pub(super) fn ended_call(&self, call: EndedCall, time: Duration) -> String {
        let outcome = call.outcome();
        let (tone, mark) =
            if matches!(outcome, Some((Tone::Bad, _))) { (Tone::Bad, "✗") } else { (Tone::Good, "✓") };
        let mut text = self.call_line(tone, mark, &call.verb(), call.summary);
        text.extend(call.single_edit().map(|change| self.counts(change)));
        text.extend(outcome.map(|(tone, outcome)| self.paint(tone, &format!(": {outcome}"))));
        if time >= MIN_DURATION_SHOWN {
            text += &self.paint(Tone::Quiet, &format!(" ({})", duration(time)));
        }
        let mut lines = vec![text];
        let printed = call.last_lines_of_failure(FAILURE_LINES);
        lines.extend(
            printed
                .iter()
                .map(|line| self.paint(Tone::Quiet, &format!("  │ {}", clip(line, 2 * LINE_CHARS)))),
        );
        match call.single_edit() {
            Some(change) => lines.extend(self.diff_lines(change)),
            None => lines.extend(self.changed_files(call.changes)),
        }
        lines.join("\n")
    }

    fn is_announced(&self, tool: &str) -> bool {
        self.announces_starts && !is_in(QUICK_TOOLS, tool)
    }

    fn changed_files(&self, changes: &[FileChange]) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, change) in changes.iter().enumerate().take(self.limit(LISTED_FILES)) {
            let name =
                format!("  {} {}", work::change_verb(change.extent.kind), one_line(&change.path, LINE_CHARS));
            lines.push(self.paint(Tone::Plain, &name) + &self.counts(change));
            if index < self.limit(FILES_WITH_DIFF) {
                lines.extend(self.diff_lines(change));
            }
        }
        if changes.len() > self.limit(LISTED_FILES) {
            lines.push(self.paint(Tone::Quiet, "  … and more files"));
        }
        lines
    }

    fn counts(&self, change: &FileChange) -> String {
        work::line_counts(change.extent).iter().map(|(tone, text)| self.paint(*tone, text)).collect()
    }

    fn diff_lines(&self, change: &FileChange) -> Vec<String> {
        let mut diff = change.diff.as_deref().unwrap_or_default().lines();
        let paint =
            |line: &str| self.paint(work::diff_tone(line), &format!("    {}", clip(line, 2 * LINE_CHARS)));
        let mut lines: Vec<String> = diff.by_ref().take(self.limit(DIFF_LINES)).map(paint).collect();
        let omitted = diff.count();
        if omitted > 0 {
            lines.push(self.paint(Tone::Quiet, &format!("    … {}", count(omitted, "more line"))));
        }
        lines
    }

    /// Returns this limit, or none for a whole transcript.
    fn limit(&self, usual: usize) -> usize {
        if self.detail == Detail::Full { usize::MAX } else { usual }
    }
}
