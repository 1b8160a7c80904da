//! What a turn's record shows about its work: which checks stand, and which code was changed and never run.

use std::collections::BTreeSet;

use super::checks::{self, Check};
use super::file_kinds::{is_code, is_named_like_check, is_prose};
use crate::messages::ToolResult;
use crate::messages::text::clip;

const MAX_CHECKS: usize = 8;
const MAX_NAMED_FILES: usize = 5;

/// A fold over the results of an agent's calls in one turn.
#[derive(Default)]
pub struct Work {
    /// The commands that the model marked as validation, and that no later pass has settled.
    validations: Vec<Validation>,
    /// The code that the model has changed since any code was last run with success.
    unrun: BTreeSet<String>,
    /// Every file that was changed, by the agent or by its sub-agents.
    edited: BTreeSet<String>,
    recoveries: Vec<Recovery>,
}

struct Validation {
    line: String,
    /// The programs of the line that have not passed since.
    checks: Vec<Check>,
    result: Standing,
    edited_since: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Passed,
    Failed,
    /// The line itself was wrong, so any later pass settles it.
    Mistaken,
}

/// A validation that failed and later passed, with the files that were changed in between.
struct Recovery {
    line: String,
    edited: BTreeSet<String>,
}

/// A changed file that may be a part of a check which has passed.
pub struct Suspect {
    pub line: String,
    pub file: String,
    /// The change is a rewrite of the check whatever it was, so the file's old text need not be compared.
    pub is_certain: bool,
}

impl Work {
    pub fn take_result(&mut self, tool: &str, result: &ToolResult) {
        let line = result.validates.as_deref().or(result.ran.as_deref());
        // A check may write reports or caches, which says nothing against the others.
        let changed = result.changed.iter().filter(|_| result.validates.is_none());
        let is_by_hand = result.wrote.is_some() || line.is_some_and(checks::edits_by_hand);
        for file in result.wrote.iter().chain(changed) {
            self.take_edit(file);
            if is_by_hand && is_code(file) && tool != "download_file" {
                self.unrun.insert(file.clone());
            }
        }
        if has_run_code(tool, result) {
            self.unrun.clear();
        }
        let Some(line) = line else { return };
        let is_marked = result.validates.is_some();
        if result.ok && (is_marked || checks::shows_every_failure(line)) {
            self.take_pass(line, is_marked);
        }
        if is_marked {
            self.add_validation(line, result);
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

    fn take_edit(&mut self, file: &str) {
        self.edited.insert(file.to_owned());
        for validation in &mut self.validations {
            if !is_prose(file) || validation.line.contains(file) {
                validation.edited_since.insert(file.to_owned());
            }
        }
    }

    fn take_pass(&mut self, line: &str, is_marked: bool) {
        let passes = Check::all_in(line);
        for mut earlier in std::mem::take(&mut self.validations) {
            earlier.checks.retain(|check| !passes.iter().any(|pass| pass.covers(check)));
            match earlier.result {
                Standing::Failed if earlier.checks.is_empty() => {
                    self.recoveries.push(Recovery { line: line.to_owned(), edited: earlier.edited_since });
                }
                _ if earlier.checks.is_empty() => {}
                Standing::Mistaken if is_marked => {}
                // An old spot check need not be repeated once a newer check has passed, but the tests must be.
                Standing::Passed
                    if is_marked
                        && !earlier.edited_since.is_empty()
                        && !earlier.checks.iter().any(Check::is_test_suite) => {}
                _ => self.validations.push(earlier),
            }
        }
    }

    fn add_validation(&mut self, line: &str, result: &ToolResult) {
        let standing = match result.ok {
            true => Standing::Passed,
            false if checks::is_mistake(line, &result.text) => Standing::Mistaken,
            false => Standing::Failed,
        };
        let checks = Check::all_in(line);
        let repeated = self.validations.iter().position(|earlier| earlier.checks == checks);
        let earlier = repeated.map(|at| self.validations.remove(at));
        let still_failing = earlier.filter(|earlier| earlier.result == Standing::Failed);
        let edited_since = still_failing.map(|earlier| earlier.edited_since).unwrap_or_default();
        self.validations.push(Validation { line: line.to_owned(), checks, result: standing, edited_since });
        if self.validations.len() > MAX_CHECKS {
            // A failure is never crowded out by checks that passed.
            let spare = self.validations.iter().position(|earlier| earlier.result != Standing::Failed);
            self.validations.remove(spare.unwrap_or(0));
        }
    }

    /// What speaks against the work, and could be settled by running it.
    pub fn doubts(&self) -> Vec<String> {
        let doubt = |validation: &Validation| {
            let line = clip(&validation.line, 200);
            match validation.result {
                Standing::Passed if validation.edited_since.is_empty() => None,
                Standing::Passed => {
                    Some(format!("the validation `{line}` is stale: it ran before the last edit"))
                }
                Standing::Failed | Standing::Mistaken => Some(format!("the validation `{line}` failed")),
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

    /// The changed files that `--verify`, or a validation that went from failing to passing, may consist of.
    pub fn suspects(&self, verify: Option<&str>) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        for Recovery { line, edited } in &self.recoveries {
            let parts = parts_of_check(line, edited);
            let is_all_that_changed = edited.iter().all(|file| is_named_like_check(file) && is_code(file));
            suspects.extend(
                parts
                    .into_iter()
                    .map(|part| Suspect { is_certain: part.is_certain || is_all_that_changed, ..part }),
            );
        }
        if let Some(line) = verify {
            suspects.extend(parts_of_check(line, &self.edited));
            // A shell script that the user has named as the check is one, whatever it is called.
            let checks = Check::all_in(line);
            let is_script = |file: &&String| {
                file.ends_with(".sh") && checks.iter().any(|check| check.is_defined_by(file))
            };
            let scripts = self.edited.iter().filter(is_script);
            suspects.extend(scripts.map(|file| Suspect {
                line: line.to_owned(),
                file: file.clone(),
                is_certain: true,
            }));
        }
        suspects
    }
}

/// Whether a call has run code, and succeeded.
pub fn has_run_code(tool: &str, result: &ToolResult) -> bool {
    let line = result.validates.as_deref().or(result.ran.as_deref());
    result.ok
        && (matches!(tool, "python_interpreter" | "system_exec_start") || line.is_some_and(checks::runs_code))
}

fn parts_of_check(line: &str, edited: &BTreeSet<String>) -> Vec<Suspect> {
    let checks = Check::all_in(line);
    let suspect = |file: &String| {
        let is_run = checks.iter().any(|check| check.is_defined_by(file));
        // A program that the line runs may be the work itself, as in `python solve.py`.
        let is_part = is_named_like_check(file) || (is_run && !is_code(file));
        let is_certain = is_run && is_named_like_check(file);
        is_part.then(|| Suspect { line: line.to_owned(), file: file.clone(), is_certain })
    };
    edited.iter().filter_map(suspect).collect()
}

/// Whether an edit takes something away from a file of tests. One that only adds tests does not.
pub fn weakens(before: &str, after: &str) -> bool {
    const WAYS_TO_SKIP: &[&str] = &["skip", "xfail", "#[ignore", "exit 0", "exit(0)", "@Disabled", ".only("];
    let old: BTreeSet<&str> = before.lines().map(str::trim).collect();
    let new: BTreeSet<&str> = after.lines().map(str::trim).collect();
    let is_import = |line: &str| ["import ", "from ", "use "].iter().any(|word| line.starts_with(word));
    old.difference(&new).any(|removed| !removed.is_empty() && !is_import(removed))
        || new.difference(&old).any(|added| WAYS_TO_SKIP.iter().any(|way| added.contains(way)))
}
