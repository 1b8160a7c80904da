//! Sums up the files that a turn has changed and the checks that it has run, for the lines that end it.

use std::collections::{HashMap, HashSet};

use super::checks::Check;
use super::commands;
use super::file_kinds;
use crate::messages::text::one_line;
use crate::messages::{
    AgentId, CallId, ChangeKind, CheckResult, Entry, FileChange, MERGE_TOOL, ReportedCheck, ToolResult,
    TurnSummary,
};
use crate::sandbox::shell;

/// Only this many of the latest checks are kept.
const MAX_CHECKS: usize = 8;
const COMMAND_CHARS: usize = 200;

/// Builds a [`TurnSummary`] from the entries of all the agents of a turn.
#[derive(Default)]
pub struct SummaryBuilder {
    summary: TurnSummary,
    /// What each of the summary's checks covers.
    coverage: Vec<Vec<Check>>,
    /// The results of the commands that have carried on as jobs.
    unfinished: HashMap<CallId, ToolResult>,
    /// How many of the latest checks were run after the last edit.
    current_checks: usize,
    /// The sub-agents that work in worktrees. Only their merges concern the workspace.
    isolated: HashSet<AgentId>,
}

impl SummaryBuilder {
    pub const KINDS: &[&str] = &["call_finished", "job_ended", "verified", "hook_finished", "isolated"];

    pub fn apply(&mut self, agent: &AgentId, entry: Entry) {
        let is_merge = matches!(&entry, Entry::CallFinished { tool, .. } if tool == MERGE_TOOL);
        match entry {
            Entry::Isolated { .. } => _ = self.isolated.insert(agent.clone()),
            _ if self.isolated.contains(agent) && !is_merge => {}
            Entry::CallFinished { call, result, .. } => {
                for change in result.all_changes() {
                    self.add_change(&change);
                }
                if result.job.is_some() {
                    self.unfinished.insert(call, result);
                } else {
                    self.add_command(&result);
                }
            }
            Entry::JobEnded { job, ok, changed, .. } => {
                for path in changed {
                    self.add_change(&FileChange::unmeasured(path));
                }
                if let Some(result) = self.unfinished.remove(&job.call) {
                    self.add_command(&ToolResult { ok, text: String::new(), ..result });
                }
            }
            Entry::HookFinished(run) => run.changes.iter().for_each(|change| self.add_change(change)),
            Entry::Verified { command, result } => self.add_check(&command, result.ok),
            Entry::Undone { files, .. } => {
                self.summary.files.retain(|file| !files.contains(&file.path));
                self.current_checks = 0;
            }
            _ => {}
        }
    }

    /// Returns the files that were changed since the last call, for a reader who adds up several turns.
    pub fn take_files(&mut self) -> Vec<FileChange> {
        std::mem::take(&mut self.summary.files)
    }

    pub fn checks(&self) -> Vec<ReportedCheck> {
        let first_current = self.summary.checks.len() - self.current_checks;
        let reported = |(index, CheckResult { command, ok })| ReportedCheck {
            command,
            ok,
            after_last_edit: index >= first_current,
        };
        self.summary.checks.iter().cloned().enumerate().map(reported).collect()
    }

    fn add_change(&mut self, change: &FileChange) {
        self.summary.add_change(change);
        if !file_kinds::is_prose(&change.path) && change.extent.kind != ChangeKind::Unchanged {
            self.current_checks = 0;
        }
    }

    pub fn finish(self, duration_ms: u64) -> TurnSummary {
        TurnSummary { duration_ms, ..self.summary }
    }

    fn add_command(&mut self, result: &ToolResult) {
        let Some(line) = result.command_line() else { return };
        let is_check = result.validates.is_some() || Check::all_in(line).iter().any(Check::is_test_suite);
        match is_check.then(|| commands::has_passed(line, result)).flatten() {
            // A line that was itself wrong says nothing about the work.
            Some(false) if commands::is_mistake(line, &result.text) => {}
            Some(ok) => {
                self.add_check(line, ok);
                // The line may have edited the code after it has run the check.
                let has_edited = result.changed.iter().any(|path| file_kinds::is_code(path));
                let ends_with_check = shell::commands(line).last().is_some_and(|last| {
                    !last.outputs.iter().any(|output| file_kinds::is_code(output))
                        && Check::all_in(line).iter().any(|check| {
                            Check::all_in(&last.words.join(" ")).iter().any(|own| check.covers(own))
                        })
                });
                if has_edited && !ends_with_check {
                    self.current_checks = 0;
                }
            }
            None => {}
        }
    }

    /// Adds a check in the place of the earlier runs that it repeats, in whichever spelling.
    fn add_check(&mut self, line: &str, ok: bool) {
        let checks = Check::all_in(line);
        let command = one_line(line, COMMAND_CHARS);
        let is_repeated = |earlier: &Check| checks.iter().any(|check| check.covers(earlier));
        for index in (0..self.coverage.len()).rev() {
            let earlier = &self.coverage[index];
            let is_replaced = self.summary.checks[index].command == command
                || (!earlier.is_empty() && earlier.iter().all(is_repeated));
            if is_replaced || (index == 0 && self.coverage.len() == MAX_CHECKS) {
                self.current_checks -= usize::from(index + self.current_checks >= self.coverage.len());
                self.coverage.remove(index);
                self.summary.checks.remove(index);
            }
        }
        self.current_checks += 1;
        self.coverage.push(checks);
        self.summary.checks.push(CheckResult { command, ok });
    }
}
