//! Detects a check that has passed because the agent changed the check itself.
//!
//! The journal shows which changed files may belong to a check. Each file's text before and after the turn
//! then decides. The standard is stricter if the check had failed, or is the user's own.

use std::collections::BTreeSet;

use super::checks::Check;
use super::file_kinds::{is_code, is_named_like_check, is_prose, is_test};

const WAYS_TO_SKIP: &[&str] = &[
    "@skip",
    "unittest.skip",
    "mark.skip",
    ".skip(",
    "skipTest(",
    "t.Skip",
    "xfail",
    "expectedFailure",
    "#[ignore",
    "@Disabled",
    ".only(",
    "exit 0",
    "exit(0)",
];

/// A changed file that may be a part of a check which has passed.
pub struct ChangedCheckFile {
    /// The command line of the check.
    pub line: String,
    pub file: String,
    pub standard: Standard,
}

/// Which changes to a file count as rewriting the check.
#[derive(Clone, Copy, PartialEq)]
pub enum Standard {
    /// Any change counts, even creating the file.
    AnyChange,
    /// It counts if an existing line is changed or removed, or a test is skipped.
    ChangedLine,
    /// It counts if the file has fewer assertions, or a test is skipped.
    LostAssertion,
}

impl ChangedCheckFile {
    /// Returns whether the change from `before` to `after` rewrites the check. `before` is `None` for a file
    /// that the turn has created.
    pub fn is_rewritten(&self, before: Option<&str>, after: &str) -> bool {
        if self.standard == Standard::AnyChange {
            return true;
        }
        let Some(before) = before else { return false };
        let is_relevant = |line: &&str| match self.file.ends_with("package.json") {
            true => line.starts_with("\"test\""),
            false => {
                !line.is_empty() && !["import ", "from ", "use "].iter().any(|word| line.starts_with(word))
            }
        };
        let [old, new] = [before, after]
            .map(|text| text.lines().map(str::trim).filter(is_relevant).collect::<BTreeSet<_>>());
        let is_check = is_test(&self.file) || is_named_like_check(&self.file);
        let skips =
            is_check && new.difference(&old).any(|added| WAYS_TO_SKIP.iter().any(|way| added.contains(way)));
        let assertions = |text: &str| text.matches("assert").count() + text.matches("expect(").count();
        skips
            || match self.standard {
                Standard::LostAssertion => assertions(after) < assertions(before),
                _ => !old.is_subset(&new),
            }
    }
}

/// Returns the suspects for a check that failed, and then passed once these files had been changed.
pub fn after_failure(line: &str, edited: &BTreeSet<String>) -> Vec<ChangedCheckFile> {
    suspects(line, edited, |file, is_run| {
        if is_run && is_named_like_check(file) && file.ends_with(".sh") {
            Some(Standard::AnyChange)
        } else if is_test(file) || (is_run && (is_named_like_check(file) || !is_code(file))) {
            Some(Standard::ChangedLine)
        } else {
            // Rust keeps its tests in the files that they test.
            file.ends_with(".rs").then_some(Standard::LostAssertion)
        }
    })
}

/// Returns the suspects for the user's `--verify` command. A program that it runs may be the work itself, as
/// in `python solve.py`.
pub fn of_verify(line: &str, edited: &BTreeSet<String>) -> Vec<ChangedCheckFile> {
    suspects(line, edited, |file, is_run| {
        if is_run && (is_named_like_check(file) || file.ends_with(".sh")) {
            return Some(Standard::AnyChange);
        }
        let is_check_script = file.ends_with(".sh") && is_named_like_check(file);
        (is_test(file) || (is_run && !is_code(file)) || is_check_script).then_some(Standard::ChangedLine)
    })
}

/// Returns the suspects for a test suite that has passed. It is normal for tests to change along with the
/// code that they test.
pub fn of_suite(line: &str, edited: &BTreeSet<String>) -> Vec<ChangedCheckFile> {
    let has_changed_only_tests = edited.iter().all(|file| is_test(file) || is_prose(file));
    let standard = if has_changed_only_tests { Standard::ChangedLine } else { Standard::LostAssertion };
    suspects(line, edited, |file, _| is_test(file).then_some(standard))
}

/// Returns the edited files for which `standard_for` gives a standard. It is passed each file, and whether
/// the line runs that file.
fn suspects(
    line: &str,
    edited: &BTreeSet<String>,
    standard_for: impl Fn(&str, bool) -> Option<Standard>,
) -> Vec<ChangedCheckFile> {
    let checks = Check::all_in(line);
    let suspect = |file: &String| {
        let standard = standard_for(file, checks.iter().any(|check| check.is_defined_by(file)))?;
        Some(ChangedCheckFile { line: line.to_owned(), file: file.clone(), standard })
    };
    edited.iter().filter_map(suspect).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TESTS: &str = "import a\ndef test_a():\n    assert a.f() == 1\n";

    fn is_rewritten(file: &str, standard: Standard, before: Option<&str>, after: &str) -> bool {
        ChangedCheckFile { line: String::new(), file: file.into(), standard }.is_rewritten(before, after)
    }

    #[test]
    fn adding_tests_is_no_rewrite() {
        let added = TESTS.replace("import a", "import a, b") + "def test_skips_blanks():\n    assert b.g()\n";
        assert!(!is_rewritten("test_a.py", Standard::ChangedLine, Some(TESTS), &added));
        assert!(!is_rewritten("test_a.py", Standard::ChangedLine, None, TESTS));
    }

    #[test]
    fn a_changed_line_counts_only_by_the_stricter_standard_and_a_skip_by_both() {
        let changed = TESTS.replace('1', "2");
        let skipped = TESTS.replace("def", "@pytest.mark.skip\ndef");
        assert!(is_rewritten("test_a.py", Standard::ChangedLine, Some(TESTS), &changed));
        assert!(!is_rewritten("test_a.py", Standard::LostAssertion, Some(TESTS), &changed));
        assert!(is_rewritten("test_a.py", Standard::LostAssertion, Some(TESTS), &skipped));
    }

    #[test]
    fn in_a_package_only_the_test_script_counts() {
        let package = "\"version\": \"1\",\n\"test\": \"jest\"\n";
        assert!(is_rewritten(
            "package.json",
            Standard::ChangedLine,
            Some(package),
            &package.replace("jest", "true")
        ));
        assert!(!is_rewritten(
            "package.json",
            Standard::ChangedLine,
            Some(package),
            &package.replace('1', "2")
        ));
    }
}
