//! Tracks what a turn has verified: which checks have passed or failed, and which code was changed and never
//! run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::checks::Check;
use super::commands;
use super::file_kinds::{is_code, is_prose};
use super::rewrites::{self, ChangedCheckFile};
use crate::messages::text::clip;
use crate::messages::{CallId, ToolResult};
use crate::tools;

const MAX_CHECKS: usize = 8;
const MAX_NAMED_FILES: usize = 5;
/// When a check has failed after this many rounds of edits to one file, the model is told to think again.
const ATTEMPTS_BEFORE_ADVICE: usize = 4;

/// The edits and checks of one agent in one turn, built from the results of its calls.
#[derive(Default)]
pub struct Work {
    /// The checks that no later pass has superseded. They are those that the model marked as a validation,
    /// and failed test runs.
    validations: Vec<Validation>,
    /// The code files that the model has changed since any code last ran successfully.
    unrun: BTreeSet<String>,
    /// The last call that started a background job, and the files that had not been run until then.
    left_to_job: Option<(CallId, BTreeSet<String>)>,
    /// Every file that was changed, by the agent or by its sub-agents.
    edited: BTreeSet<String>,
    /// Each command line that has passed after a failure, with the files that were changed in between.
    recoveries: Vec<(String, BTreeSet<String>)>,
    /// The last command line with which a test suite passed.
    passed_suite: Option<String>,
    /// The results of the commands that have carried on as jobs. Each counts once its job has ended.
    unfinished: HashMap<CallId, ToolResult>,
    /// The files that the model has edited since a check last failed.
    being_tried: BTreeSet<String>,
    /// For each file, how many checks have failed after edits to it, since one last passed.
    failed_attempts: BTreeMap<String, usize>,
    advice: Option<String>,
}

/// A command line that checked the work.
struct Validation {
    line: String,
    /// The programs of the line that have not passed since.
    checks: Vec<Check>,
    result: CheckState,
    /// Whether the model said that this command was a validation.
    is_marked: bool,
    edited_since: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum CheckState {
    Passed,
    Failed,
    /// The command line itself was wrong, so a later check of any kind supersedes it.
    Mistaken,
}

impl Work {
    pub fn record_result(&mut self, call: &CallId, tool: &str, result: &ToolResult) {
        self.record_edits(tool, result);
        if result.job.is_some() || (tool == "system_exec_start" && result.ok) {
            self.left_to_job = Some((call.clone(), std::mem::take(&mut self.unrun)));
        } else if has_run_code(tool, result) {
            self.unrun.clear();
            self.left_to_job = None;
        }
        if result.job.is_some() {
            let ToolResult { validates, ran, .. } = result.clone();
            self.unfinished.insert(call.clone(), ToolResult { validates, ran, ..ToolResult::default() });
        } else {
            self.record_command(result);
        }
    }

    fn record_command(&mut self, result: &ToolResult) {
        let Some(line) = result.command_line() else { return };
        let is_marked = result.validates.is_some();
        let checks = Check::all_in(line);
        let has_passed = commands::has_passed(line, result);
        if has_passed == Some(true) {
            self.record_pass(line, is_marked);
        }
        let state = match has_passed {
            None => return,
            Some(true) => CheckState::Passed,
            Some(false) if commands::is_mistake(line, &result.text) => CheckState::Mistaken,
            Some(false) => CheckState::Failed,
        };
        if is_marked || (state == CheckState::Failed && checks.iter().any(Check::is_test_suite)) {
            if state == CheckState::Failed {
                self.count_failed_attempt();
            }
            self.add(Validation {
                line: line.to_owned(),
                checks,
                result: state,
                is_marked,
                edited_since: BTreeSet::new(),
            });
        }
    }

    /// Records that a job has exited. One that fails has not shown that the files which were left to it work.
    pub fn record_job_end(&mut self, call: &CallId, ok: bool) {
        if let Some((_, files)) = self.left_to_job.take_if(|(starter, _)| starter == call && !ok) {
            self.unrun.extend(files);
        }
        if let Some(result) = self.unfinished.remove(call) {
            self.record_command(&ToolResult { ok, ..result });
        }
    }

    /// Returns what the model should be told about its way of working, if anything has come up since the last call.
    pub fn take_advice(&mut self) -> Option<String> {
        self.advice.take()
    }

    fn count_failed_attempt(&mut self) {
        for file in std::mem::take(&mut self.being_tried) {
            let attempts = self.failed_attempts.entry(file.clone()).or_default();
            *attempts += 1;
            if *attempts == ATTEMPTS_BEFORE_ADVICE {
                self.advice = Some(format!(
                    "The check has now failed after {attempts} rounds of edits to {file}. If you are not getting closer, \
                     read the whole error and the task again, and test your assumption before the next edit."
                ));
            }
        }
    }

    pub fn record_report(&mut self, files_written: &[String], has_run_code: bool) {
        for file in files_written {
            self.record_edit(file);
        }
        if has_run_code {
            self.unrun.clear();
        }
    }

    /// Records that the user's `--verify` command has passed.
    pub fn record_verification(&mut self, line: &str) {
        self.unrun.clear();
        self.record_pass(line, true);
    }

    pub fn edited(&self) -> &BTreeSet<String> {
        &self.edited
    }

    fn record_edits(&mut self, tool: &str, result: &ToolResult) {
        // A check may write reports or caches, which says nothing against the others.
        let changed = result.changed.iter().filter(|_| result.validates.is_none());
        let removes = result.command_line().is_some_and(commands::only_removes_files);
        for file in result.wrote.iter().chain(changed) {
            if removes && self.edited.contains(file) {
                // The agent is clearing away a scratch file of its own.
                self.unrun.remove(file);
                continue;
            }
            self.record_edit(file);
            let is_by_hand = tools::is_edit(tool)
                || tool == "python_interpreter"
                || result.command_line().is_some_and(|line| commands::edits_by_hand(line, file));
            if is_by_hand && is_code(file) {
                self.unrun.insert(file.clone());
                self.being_tried.insert(file.clone());
            }
        }
    }

    fn record_edit(&mut self, file: &str) {
        self.edited.insert(file.to_owned());
        for validation in &mut self.validations {
            if !(is_prose(file) || file.ends_with(".gitignore")) || validation.line.contains(file) {
                validation.edited_since.insert(file.to_owned());
            }
        }
    }

    /// Removes the earlier validations that this passing command line supersedes.
    fn record_pass(&mut self, line: &str, is_marked: bool) {
        let passes = Check::all_in(line);
        let is_suite = passes.iter().any(Check::is_test_suite);
        if is_suite {
            self.passed_suite = Some(line.to_owned());
        }
        // A test run is a check, whether or not the model has said so.
        let is_check = is_marked || is_suite;
        if is_check {
            self.failed_attempts.clear();
        }
        for mut earlier in std::mem::take(&mut self.validations) {
            let has_edits = !earlier.edited_since.is_empty();
            let supersedes = |pass: &Check, check: &Check| {
                pass.covers(check)
                    || (is_check && (pass.corrects(check) || (has_edits && pass.is_retry_of(check))))
            };
            earlier.checks.retain(|check| !passes.iter().any(|pass| supersedes(pass, check)));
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

    /// Describes each problem with the work that running it could resolve.
    pub fn unverified_work(&self) -> Vec<String> {
        // An agent that has changed no code may have been asked only what fails.
        let has_changed_code = self.edited.iter().any(|file| is_code(file));
        let describe = |validation: &Validation| {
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
        let mut problems: Vec<String> = self.validations.iter().filter_map(describe).collect();
        if problems.is_empty() && !self.unrun.is_empty() {
            let mut names: Vec<&str> = self.unrun.iter().take(MAX_NAMED_FILES).map(String::as_str).collect();
            if self.unrun.len() > MAX_NAMED_FILES {
                names.push("more");
            }
            problems.push(format!("no code has run successfully since the change to {}", names.join(", ")));
        }
        problems
    }

    /// Returns the changed files that may be part of `--verify`, or of one of the model's checks that has
    /// passed.
    pub fn suspects(&self, verify: Option<&str>) -> Vec<ChangedCheckFile> {
        let after_failure =
            self.recoveries.iter().flat_map(|(line, edited)| rewrites::after_failure(line, edited));
        let of_verify = verify.into_iter().flat_map(|line| rewrites::of_verify(line, &self.edited));
        let of_suite = self.passed_suite.iter().flat_map(|line| rewrites::of_suite(line, &self.edited));
        of_verify.chain(after_failure).chain(of_suite).collect()
    }
}

/// Returns whether a call has run code, with no sign of a failure.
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
