//! What a turn's record shows about its work: which checks stand, and which code was changed and never run.

use std::collections::BTreeSet;

use super::checks::Check;
use super::commands;
use super::file_kinds::{is_code, is_prose};
use super::rewrites::{self, Suspect};
use crate::messages::text::clip;
use crate::messages::{CallId, ToolResult};

const MAX_CHECKS: usize = 8;
const MAX_NAMED_FILES: usize = 5;

/// A fold over the results of an agent's calls in one turn.
#[derive(Default)]
pub struct Work {
    /// The checks that no later pass has settled: those that the model marked as validation, and failed test runs.
    validations: Vec<Validation>,
    /// The code that the model has changed since any code was last run with success.
    unrun: BTreeSet<String>,
    /// The call that has last started a background job, and the code that was unrun until then.
    left_to_job: Option<(CallId, BTreeSet<String>)>,
    /// Every file that was changed, by the agent or by its sub-agents.
    edited: BTreeSet<String>,
    /// Each line that has passed after a failure, with the files that were changed in between.
    recoveries: Vec<(String, BTreeSet<String>)>,
    /// The last line with which a test suite has passed.
    passed_suite: Option<String>,
}

struct Validation {
    line: String,
    /// The programs of the line that have not passed since.
    checks: Vec<Check>,
    result: CheckState,
    is_marked: bool,
    edited_since: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum CheckState {
    Passed,
    Failed,
    /// The line itself was wrong, so a later check of any kind settles it.
    Mistaken,
}

impl Work {
    pub fn take_result(&mut self, call: &CallId, tool: &str, result: &ToolResult) {
        self.take_edits(tool, result);
        if tool == "system_exec_start" && result.ok {
            self.left_to_job = Some((call.clone(), std::mem::take(&mut self.unrun)));
        } else if has_run_code(tool, result) {
            (self.unrun, self.left_to_job) = Default::default();
        }
        let Some(line) = result.command_line() else { return };
        let (is_marked, checks) = (result.validates.is_some(), Check::all_in(line));
        let has_passed = commands::has_passed(line, result);
        if has_passed == Some(true) {
            self.take_pass(line, is_marked);
        }
        let standing = match has_passed {
            None => return,
            Some(true) => CheckState::Passed,
            Some(false) if commands::is_mistake(line, &result.text) => CheckState::Mistaken,
            Some(false) => CheckState::Failed,
        };
        if is_marked || (standing == CheckState::Failed && checks.iter().any(Check::is_test_suite)) {
            self.add(Validation {
                line: line.to_owned(),
                checks,
                result: standing,
                is_marked,
                edited_since: BTreeSet::new(),
            });
        }
    }

    /// A job that fails by itself has not shown that the code works.
    pub fn take_failed_job(&mut self, call: &CallId) {
        if let Some((_, files)) = self.left_to_job.take_if(|(starter, _)| starter == call) {
            self.unrun.extend(files);
        }
    }

    pub fn take_report(&mut self, files_written: &[String], has_run_code: bool) {
        files_written.iter().for_each(|file| self.take_edit(file));
        if has_run_code {
            self.unrun.clear();
        }
    }

    /// The user's own check has passed.
    pub fn take_verification(&mut self, line: &str) {
        self.unrun.clear();
        self.take_pass(line, true);
    }

    pub fn edited(&self) -> &BTreeSet<String> {
        &self.edited
    }

    fn take_edits(&mut self, tool: &str, result: &ToolResult) {
        // A check may write reports or caches, which says nothing against the others.
        let changed = result.changed.iter().filter(|_| result.validates.is_none());
        let removes = result.command_line().is_some_and(commands::only_removes_files);
        for file in result.wrote.iter().chain(changed) {
            if removes && self.edited.contains(file) {
                // The agent is clearing away a scratch file of its own.
                self.unrun.remove(file);
                continue;
            }
            self.take_edit(file);
            let is_by_hand = matches!(tool, "write_file" | "patch" | "python_interpreter")
                || result.command_line().is_some_and(|line| commands::edits_by_hand(line, file));
            if is_by_hand && is_code(file) {
                self.unrun.insert(file.clone());
            }
        }
    }

    fn take_edit(&mut self, file: &str) {
        self.edited.insert(file.to_owned());
        for validation in &mut self.validations {
            if !(is_prose(file) || file.ends_with(".gitignore")) || validation.line.contains(file) {
                validation.edited_since.insert(file.to_owned());
            }
        }
    }

    fn take_pass(&mut self, line: &str, is_marked: bool) {
        let passes = Check::all_in(line);
        let is_suite = passes.iter().any(Check::is_test_suite);
        if is_suite {
            self.passed_suite = Some(line.to_owned());
        }
        // A test run is a check, whether or not the model has said so.
        let is_check = is_marked || is_suite;
        for mut earlier in std::mem::take(&mut self.validations) {
            let has_edits = !earlier.edited_since.is_empty();
            let settles = |pass: &Check, check: &Check| {
                pass.covers(check)
                    || (is_check && (pass.corrects(check) || (has_edits && pass.follows_up(check))))
            };
            earlier.checks.retain(|check| !passes.iter().any(|pass| settles(pass, check)));
            match earlier.result {
                CheckState::Failed if earlier.checks.is_empty() => {
                    self.recoveries.push((line.to_owned(), earlier.edited_since))
                }
                _ if earlier.checks.is_empty() => {}
                CheckState::Mistaken
                    if is_check
                        && (commands::runs_code(line, false)
                            || !commands::runs_code(&earlier.line, false)) => {}
                // An old spot check need not be repeated once a newer check has passed, but the tests must be.
                CheckState::Passed
                    if is_check && has_edits && !earlier.checks.iter().any(Check::is_test_suite) => {}
                _ => self.validations.push(earlier),
            }
        }
    }

    fn add(&mut self, mut new: Validation) {
        if let Some(at) = self.validations.iter().position(|earlier| earlier.checks == new.checks) {
            let earlier = self.validations.remove(at);
            new.is_marked |= earlier.is_marked;
            if earlier.result == CheckState::Failed {
                new.edited_since = earlier.edited_since;
            }
        }
        self.validations.push(new);
        if self.validations.len() > MAX_CHECKS {
            // A failure is never crowded out by checks that passed.
            let spare = self.validations.iter().position(|earlier| earlier.result != CheckState::Failed);
            self.validations.remove(spare.unwrap_or(0));
        }
    }

    /// What speaks against the work, and could be settled by running it.
    pub fn doubts(&self) -> Vec<String> {
        // An agent that has changed no code may have been asked only what fails.
        let has_changed_code = self.edited.iter().any(|file| is_code(file));
        let doubt = |validation: &Validation| {
            let line = clip(&validation.line, 200);
            match validation.result {
                CheckState::Passed if validation.edited_since.is_empty() => None,
                CheckState::Passed => {
                    Some(format!("the validation `{line}` is stale: it ran before the last edit"))
                }
                _ if validation.is_marked => Some(format!("the validation `{line}` failed")),
                _ => has_changed_code
                    .then(|| format!("the test run `{line}` failed, and has not passed since")),
            }
        };
        let mut doubts: Vec<String> = self.validations.iter().filter_map(doubt).collect();
        if doubts.is_empty() && !self.unrun.is_empty() {
            let mut names: Vec<&str> = self.unrun.iter().take(MAX_NAMED_FILES).map(String::as_str).collect();
            names.extend((self.unrun.len() > MAX_NAMED_FILES).then_some("more"));
            doubts.push(format!("no code has run successfully since the change to {}", names.join(", ")));
        }
        doubts
    }

    /// The changed files that may be a part of `--verify`, or of a check of the model's that has passed.
    pub fn suspects(&self, verify: Option<&str>) -> Vec<Suspect> {
        let after_failure =
            self.recoveries.iter().flat_map(|(line, edited)| rewrites::after_failure(line, edited));
        let of_verify = verify.into_iter().flat_map(|line| rewrites::of_verify(line, &self.edited));
        let of_suite = self.passed_suite.iter().flat_map(|line| rewrites::of_suite(line, &self.edited));
        of_verify.chain(after_failure).chain(of_suite).collect()
    }
}

/// Whether a call has run code, with no sign of a failure.
pub fn has_run_code(tool: &str, result: &ToolResult) -> bool {
    let has_changed_code = result.changed.iter().any(|file| is_code(file));
    match result.command_line() {
        Some(line) => {
            commands::has_passed(line, result).unwrap_or(result.ok)
                && commands::runs_code(line, has_changed_code)
        }
        None => {
            result.ok && (tool == "system_exec_start" || (tool == "python_interpreter" && !has_changed_code))
        }
    }
}
