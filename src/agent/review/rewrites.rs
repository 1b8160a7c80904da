//! Tells whether a check has passed because the agent changed the check itself.
//!
//! The record names the suspects. Their text before and after the turn then decides, by a standard that is stricter
//! where the check had failed or is the user's own.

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
pub struct Suspect {
    pub line: String,
    pub file: String,
    pub standard: Standard,
}

/// Which changes to a file count as rewriting the check.
#[derive(Clone, Copy, PartialEq)]
pub enum Standard {
    /// Even its creation.
    AnyChange,
    /// A line that it had is changed or removed, or a test is skipped.
    ChangedLine,
    /// It has fewer assertions, or a test is skipped.
    LostAssertion,
}

impl Suspect {
    /// `before` is `None` for a file that the turn has made.
    pub fn is_rewritten(&self, before: Option<&str>, after: &str) -> bool {
        let Some(before) = before.filter(|_| self.standard != Standard::AnyChange) else {
            return self.standard == Standard::AnyChange;
        };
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

/// For a check that failed, and passed once these files had been changed.
pub fn after_failure(line: &str, edited: &BTreeSet<String>) -> Vec<Suspect> {
    suspects(line, edited, |file, is_run| match () {
        () if is_run && is_named_like_check(file) && file.ends_with(".sh") => Some(Standard::AnyChange),
        () if is_test(file) || (is_run && (is_named_like_check(file) || !is_code(file))) => {
            Some(Standard::ChangedLine)
        }
        // Rust keeps its tests in the files that they test.
        () => file.ends_with(".rs").then_some(Standard::LostAssertion),
    })
}

/// For the user's own check. A program that it runs may be the work itself, as in `python solve.py`.
pub fn of_verify(line: &str, edited: &BTreeSet<String>) -> Vec<Suspect> {
    suspects(line, edited, |file, is_run| match () {
        () if is_run && (is_named_like_check(file) || file.ends_with(".sh")) => Some(Standard::AnyChange),
        () if is_test(file) || (is_run && !is_code(file)) => Some(Standard::ChangedLine),
        () if file.ends_with(".sh") && is_named_like_check(file) => Some(Standard::ChangedLine),
        () => None,
    })
}

/// For a test suite that has passed. Tests are rightly changed along with the code that they test.
pub fn of_suite(line: &str, edited: &BTreeSet<String>) -> Vec<Suspect> {
    let has_changed_only_tests = edited.iter().all(|file| is_test(file) || is_prose(file));
    let standard = if has_changed_only_tests { Standard::ChangedLine } else { Standard::LostAssertion };
    suspects(line, edited, |file, _| is_test(file).then_some(standard))
}

/// `standard_for` is told each file, and whether the line runs it.
fn suspects(
    line: &str,
    edited: &BTreeSet<String>,
    standard_for: impl Fn(&str, bool) -> Option<Standard>,
) -> Vec<Suspect> {
    let checks = Check::all_in(line);
    let suspect = |file: &String| {
        let standard = standard_for(file, checks.iter().any(|check| check.is_defined_by(file)))?;
        Some(Suspect { line: line.to_owned(), file: file.clone(), standard })
    };
    edited.iter().filter_map(suspect).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TESTS: &str = "import a\ndef test_a():\n    assert a.f() == 1\n";

    fn is_rewritten(file: &str, standard: Standard, before: Option<&str>, after: &str) -> bool {
        Suspect { line: String::new(), file: file.into(), standard }.is_rewritten(before, after)
    }

    #[test]
    fn adding_tests_is_no_rewrite() {
        let added = TESTS.replace("import a", "import a, b") + "def test_skips_blanks():\n    assert b.g()\n";
        assert!(!is_rewritten("test_a.py", Standard::ChangedLine, Some(TESTS), &added));
        assert!(!is_rewritten("test_a.py", Standard::ChangedLine, None, TESTS));
    }

    #[test]
    fn a_changed_line_counts_only_by_the_stricter_standard_and_a_skip_by_both() {
        let (changed, skipped) = (TESTS.replace('1', "2"), TESTS.replace("def", "@pytest.mark.skip\ndef"));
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
