//! Puts tool calls and their results into the words of the work that they do, as in "Edited src/a.py +3 −1". The wording
//! is the same in every front end.

use std::time::Duration;

use super::notices::failure_cause;
use super::{Tone, duration};
use crate::messages::text::{count, is_in, one_line};
use crate::messages::{ChangeExtent, ChangeKind, FileChange, Spent, TurnSummary};

/// The end of a turn names at most this many files.
const MAX_NAMED_FILES: usize = 10;
/// A test runner prints its totals within this many lines of the end.
const TOTALS_LINES: usize = 400;

/// For each tool, what it is doing, what it has done, and what it could not do.
const VERBS: &[(&str, [&str; 3])] = &[
    ("read_file recall_knowledge", ["Reading", "Read", "read"]),
    ("write_file", ["Writing", "Wrote", "write"]),
    ("patch apply_patch", ["Editing", "Edited", "edit"]),
    ("search_files", ["Searching for", "Searched for", "search for"]),
    ("find_files", ["Looking for", "Looked for", "look for"]),
    ("code_navigation", ["Looking up", "Looked up", "look up"]),
    ("system_exec", ["Running", "Ran", "run"]),
    ("system_exec_start", ["Starting", "Started", "start"]),
    ("wait_for", ["Waiting for", "Waited for", "wait for"]),
    ("system_exec_status", ["Checking job", "Checked job", "check job"]),
    ("system_exec_input", ["Typing", "Typed", "type"]),
    ("system_exec_kill", ["Stopping job", "Stopped job", "stop job"]),
    ("system_exec_list", ["Listing the jobs", "Listed the jobs", "list the jobs"]),
    ("python_interpreter", ["Running Python", "Ran Python", "run Python"]),
    ("save_skill create_skill", ["Saving the skill", "Saved the skill", "save the skill"]),
    ("web_search", ["Searching the web for", "Searched the web for", "search the web for"]),
    ("fetch_url", ["Fetching", "Fetched", "fetch"]),
    ("download_file", ["Downloading", "Downloaded", "download"]),
    ("read_output", ["Reading earlier output", "Read earlier output", "read earlier output"]),
    ("vision", ["Looking at", "Looked at", "look at"]),
    ("list_skills", ["Listing skills", "Listed skills", "list skills"]),
    ("load_markdown_skill", ["Loading the skill", "Loaded the skill", "load the skill"]),
    ("search_knowledge", ["Searching the notes for", "Searched the notes for", "search the notes for"]),
    ("save_knowledge update_knowledge", ["Saving the note", "Saved the note", "save the note"]),
    ("link_knowledge", ["Linking the note", "Linked the note", "link the note"]),
    ("cite_knowledge", ["Citing the note", "Cited the note", "cite the note"]),
    (
        "list_knowledge lint_knowledge",
        ["Going through the notes", "Went through the notes", "go through the notes"],
    ),
    ("remember", ["Remembering", "Remembered", "remember"]),
    ("forget", ["Forgetting", "Forgot", "forget"]),
    (
        "search_sessions",
        ["Searching earlier sessions for", "Searched earlier sessions for", "search earlier sessions for"],
    ),
    ("save_report", ["Saving the report", "Saved the report", "save the report"]),
    ("delegate_task", ["Delegating", "Delegated", "delegate"]),
    ("steer_agent", ["Steering", "Steered", "steer"]),
    ("task", ["Task board:", "Task board:", "use the task board:"]),
    ("cronjob", ["Schedule:", "Schedule:", "use the schedule:"]),
    ("remind", ["Reminder:", "Reminder:", "set the reminder"]),
    ("notify_user", ["Notifying you:", "Notified you:", "notify you:"]),
    ("clarify", ["Asking", "Asked", "ask"]),
    ("find_tools", ["Looking for tools:", "Looked for tools:", "find tools:"]),
    ("verify", ["Verifying with", "Verified with", "verify with"]),
];

/// A call that has ended, as far as its wording depends on it.
#[derive(Clone, Copy)]
pub struct EndedCall<'a> {
    pub tool: &'a str,
    pub summary: &'a str,
    pub ok: bool,
    pub output: &'a str,
    pub changes: &'a [FileChange],
}

/// Returns the words that begin the line of a running call, such as "Reading".
pub fn doing(tool: &str) -> String {
    verbs_of(tool).map_or_else(|| format!("Calling {}", plain_name(tool)), |[doing, ..]| doing.to_owned())
}

/// Returns a running call in one line.
pub fn step(tool: &str, summary: &str) -> String {
    format!("{} {summary}", doing(tool))
}

impl EndedCall<'_> {
    /// Returns the words that begin the call's line, such as "Read" or "Could not read".
    pub fn verb(&self) -> String {
        match (verbs_of(self.tool), self.single_edit()) {
            (_, Some(change)) => change_verb(change.extent.kind).to_owned(),
            _ if self.interruption().is_some() => {
                format!("Interrupted while {}", doing(self.tool).to_lowercase())
            }
            _ if self.skip_reason().is_some() => format!("Skipped {}", doing(self.tool).to_lowercase()),
            _ if self.notes().any(|note| note.starts_with("still running")) => "Started".to_owned(),
            _ if self.tool == "verify" && !self.ok => "Ran".to_owned(),
            (Some([_, done, _]), _) if self.ok || self.has_run() => done.to_owned(),
            (Some([.., infinitive]), _) => format!("Could not {infinitive}"),
            (None, _) if self.ok => format!("Called {}", plain_name(self.tool)),
            (None, _) => format!("Could not call {}", plain_name(self.tool)),
        }
    }

    /// Returns the change of a file tool that has written one file. Its line then says all, and needs no list of files.
    pub fn single_edit(&self) -> Option<&FileChange> {
        match self.changes {
            [change] if is_in("write_file patch apply_patch", self.tool) => Some(change),
            _ => None,
        }
    }

    /// Returns what came of the call, if that is worth saying: the totals of a test run, or the cause of a failure.
    pub fn outcome(&self) -> Option<(Tone, String)> {
        if let Some(cause) = self.interruption().or(self.skip_reason()) {
            return Some((Tone::Bad, cause.to_owned()));
        }
        let totals =
            is_in("system_exec verify", self.tool).then(|| test_totals(self.summary, self.output)).flatten();
        match totals {
            // A pipe may hide the exit code of tests that failed.
            Some((totals, true)) => Some((Tone::Bad, totals)),
            _ if !self.ok => {
                // The line names the call's subject already.
                let cause = failure_cause(self.output);
                let rest =
                    cause.split_once(&format!("{}: ", self.summary)).filter(|_| !self.summary.is_empty());
                Some((Tone::Bad, rest.map_or(cause.as_str(), |(_, rest)| rest).to_owned()))
            }
            Some((totals, false)) => Some((Tone::Good, totals)),
            None => self.notes().find_map(|note| {
                let job = note
                    .starts_with("still running")
                    .then(|| (Tone::Warning, "carries on as a job".to_owned()));
                let port = note.strip_prefix("running, and ").map(|state| (Tone::Good, state.to_owned()));
                job.or(port).or(note
                    .contains(" now has a syntax error")
                    .then(|| (Tone::Warning, "syntax error".to_owned())))
            }),
        }
    }

    /// Returns the last lines that a program printed before it failed.
    pub fn last_lines_of_failure(&self, count: usize) -> Vec<&str> {
        if !self.has_run() || !matches!(self.outcome(), Some((Tone::Bad, _))) {
            return Vec::new();
        }
        let printed = self.output.lines().rev().skip(self.notes().count());
        let mut lines: Vec<&str> =
            printed.filter(|line| !line.trim().is_empty() && *line != "(no output)").take(count).collect();
        lines.reverse();
        lines
    }

    /// Returns what cut the call off, if it had begun and may have had an effect.
    fn interruption(&self) -> Option<&str> {
        let rest = self.output.strip_prefix("This command ").or(self.output.strip_prefix("This call "))?;
        rest.strip_prefix("was interrupted because ")?.split(". ").next().filter(|_| !self.ok)
    }

    /// Returns why the call was left out, if an earlier one is the cause.
    fn skip_reason(&self) -> Option<&str> {
        self.output.strip_prefix("Not run, since ")?.strip_suffix('.').filter(|_| !self.ok)
    }

    /// Returns whether a program was run to its end or its time-out, whatever came of it.
    fn has_run(&self) -> bool {
        self.notes()
            .any(|note| ["exit code", "timed out", "killed by"].iter().any(|start| note.starts_with(start)))
    }

    /// Returns hakase's notes at the end of the output, without their brackets.
    fn notes(&self) -> impl Iterator<Item = &str> {
        self.output.lines().rev().map_while(|line| line.strip_prefix('[')?.strip_suffix(']'))
    }
}

pub fn change_verb(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Created => "Created",
        ChangeKind::Deleted => "Deleted",
        ChangeKind::Modified => "Edited",
        ChangeKind::Unchanged => "Touched",
    }
}

/// Returns the parts of " +3 −1", without those that are zero.
pub fn line_counts(extent: ChangeExtent) -> Vec<(Tone, String)> {
    let counts = [(Tone::Good, '+', extent.added), (Tone::Bad, '−', extent.removed)];
    counts
        .into_iter()
        .filter(|(.., lines)| *lines > 0)
        .map(|(tone, sign, lines)| (tone, format!(" {sign}{lines}")))
        .collect()
}

/// Returns the tone of a line of a unified diff.
pub fn diff_tone(line: &str) -> Tone {
    match line.chars().next() {
        _ if line.starts_with("--- ") || line.starts_with("+++ ") => Tone::Strong,
        Some('+') => Tone::Good,
        Some('-') => Tone::Bad,
        Some(' ') => Tone::Plain,
        _ => Tone::Quiet,
    }
}

/// Returns the lines that end a turn: the files that it has changed, its checks, and its cost and time.
pub fn turn_lines(work: Option<&TurnSummary>, spent: Option<&Spent>) -> Vec<(Tone, String)> {
    let mut lines = Vec::new();
    if let Some(work) = work {
        lines.extend(changed_files(&work.files).map(|line| (Tone::Plain, line)));
        lines.extend(work.checks.iter().map(|check| match check.ok {
            true => (Tone::Good, format!("check passed: {}", check.command)),
            false => (Tone::Bad, format!("check failed: {}", check.command)),
        }));
    }
    let time = work.map(|work| format!("; took {}", duration(Duration::from_millis(work.duration_ms))));
    lines.extend(spent.and_then(Spent::summary).map(|cost| (Tone::Quiet, cost + &time.unwrap_or_default())));
    lines
}

fn changed_files(files: &[FileChange]) -> Option<String> {
    let (unnamed, files): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_remainder());
    let describe = |file: &&FileChange| {
        let counts: String = line_counts(file.extent).into_iter().map(|(_, text)| text).collect();
        let name = one_line(&file.path, 200);
        match file.extent.kind {
            ChangeKind::Created => format!("{name}{counts} (new)"),
            ChangeKind::Deleted => format!("{name} (deleted)"),
            ChangeKind::Modified | ChangeKind::Unchanged => format!("{name}{counts}"),
        }
    };
    let mut names: Vec<String> = files.iter().take(MAX_NAMED_FILES).map(describe).collect();
    names.extend((files.len() > MAX_NAMED_FILES).then(|| "…".to_owned()));
    let over = if unnamed.is_empty() { "" } else { "over " };
    (!files.is_empty()).then(|| format!("changed {over}{}: {}", count(files.len(), "file"), names.join(", ")))
}

fn verbs_of(tool: &str) -> Option<[&'static str; 3]> {
    VERBS.iter().find(|(tools, _)| is_in(tools, tool)).map(|(_, verbs)| *verbs)
}

fn plain_name(tool: &str) -> &str {
    tool.strip_prefix("mcp_").unwrap_or(tool)
}

/// Returns the totals of a test run, as in "2 failed, 9 passed", and whether any test failed.
fn test_totals(command: &str, output: &str) -> Option<(String, bool)> {
    if !["test", "spec", "jest", "mocha", "tox", "check"].iter().any(|word| command.contains(word)) {
        return None;
    }
    let total = |words: &str| {
        let mut counts =
            output.lines().rev().take(TOTALS_LINES).filter_map(|line| Some((line, count_in(line, words)?)));
        // Cargo prints the totals of each test program.
        let (line, last) = counts.next()?;
        let is_part = |line: &str| line.starts_with("test result:");
        Some(last.saturating_add(
            counts.filter(|(other, _)| is_part(line) && is_part(other)).map(|(_, number)| number).sum(),
        ))
    };
    let totals =
        [("failed", total("failed failing fail failures")), ("passed", total("passed passing pass"))];
    let parts = totals
        .iter()
        .filter_map(|(word, number)| Some(format!("{} {word}", number.filter(|number| *number > 0)?)));
    let text = parts.collect::<Vec<_>>().join(", ");
    (!text.is_empty()).then(|| (text, totals[0].1.is_some_and(|failed| failed > 0)))
}

/// Returns the number that a line gives for one of these words, as in "3 failed", "# fail 3" or "FAILED (failures=3)".
fn count_in(line: &str, words: &str) -> Option<u64> {
    let parts: Vec<&str> =
        line.split([' ', ',', ';', '(', ')', '=']).filter(|part| !part.is_empty()).collect();
    let is_word_first = matches!(parts.first(), Some(&("#" | "ℹ" | "FAILED")));
    let number = |pair: &[&str]| {
        let (word, number) = if is_word_first { (pair[0], pair[1]) } else { (pair[1], pair[0]) };
        number.parse::<u32>().ok().filter(|_| is_in(words, word)).map(u64::from)
    };
    parts.windows(2).find_map(number)
}

/// Names a commit as git does, and its branch.
pub fn commit_on(commit: &str, branch: &str) -> String {
    format!("{} on {branch}", crate::messages::text::head(commit, 7))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_totals_of_common_test_runners_are_read() {
        for (output, expected) in [
            ("FAILED a.py::b - 1 != 2\n=== 2 failed, 9 passed in 0.1s ===", "2 failed, 9 passed"),
            ("test result: ok. 4 passed; 0 failed;\ntest result: ok. 3 passed; 0 failed;", "7 passed"),
            ("Test Suites: 1 passed, 1 total\nTests:       5 passed, 5 total", "5 passed"),
            ("  5 passing (3ms)\n  1 failing\n\n  1) a\n     Error", "1 failed, 5 passed"),
            ("# tests 6\n# pass  5\n# fail  1", "1 failed, 5 passed"),
            ("Ran 3 tests\n\nFAILED (failures=2)", "2 failed"),
        ] {
            assert_eq!(test_totals("npm test", output).unwrap().0, expected, "{output}");
        }
        assert_eq!(test_totals("cat log", "3 failed"), None);
    }

    #[test]
    fn a_command_that_was_refused_did_not_run() {
        let call =
            |output| EndedCall { tool: "system_exec", summary: "make", ok: false, output, changes: &[] };
        assert_eq!(call("no rule\n[exit code 2]\n[took 4.0s]").verb(), "Ran");
        assert_eq!(call("no rule\n[exit code 2]\n[took 4.0s]").last_lines_of_failure(5), ["no rule"]);
        assert_eq!(call("Not run: the user denied it.").verb(), "Could not run");
        let cut_off =
            call("This command was interrupted because the user stopped the turn. Its effect is unknown");
        assert_eq!(cut_off.verb(), "Interrupted while running");
        assert_eq!(cut_off.outcome().unwrap().1, "the user stopped the turn");
    }
}
