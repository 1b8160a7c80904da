//! Works out what a command line checks, so that two spellings of one check count as the same.
//!
//! `pytest -q`, `.venv/bin/pytest | tail` and `python -m pytest` all run the Python tests of the whole folder. A
//! pass settles an earlier failure if it runs the same kind of check on at least the same files, and has no further
//! option that could leave tests out.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::commands::{AUXILIARY, FILTERS};
use super::file_kinds::file_name;
use crate::messages::text::is_in;
use crate::sandbox::shell;

/// Programs whose first operand is a subcommand.
const HAVE_SUBCOMMANDS: &str =
    "cargo go npm yarn pnpm bun deno make just mvn mvnw gradle gradlew dotnet mix git ruff";
const INTERPRETERS: &str = "python node sh bash ruby perl php";
/// Programs that run another in a project's environment, after the word `run` or `exec`.
const ENVIRONMENTS: &str = "uv poetry pipenv pdm hatch bundle";
const PYTHON_TESTS: &str = "python test";
/// A task that runs whatever tests the project has.
const ALL_TESTS: &str = "make test";
/// Different programs that run the same check.
const SYNONYMS: &[(&str, &[&str])] = &[
    (PYTHON_TESTS, &["pytest", "py.test", "unittest", "tox", "nox"]),
    (
        "npm test",
        &["jest", "vitest", "mocha", "ava", "tap", "tape", "npm t", "yarn test", "pnpm test", "bun test"],
    ),
    ("cargo test", &["cargo nextest", "cargo t"]),
    ("cargo build", &["cargo check", "cargo b", "cargo c"]),
    (ALL_TESTS, &["make check", "make tests", "just test"]),
];
/// Checks that cannot pass unless another would.
const IMPLICATIONS: &[(&str, &str)] =
    &[("cargo test", "cargo build"), ("cargo clippy", "cargo build"), ("go test", "go build")];
/// Options that change how a check runs or reports, and leave nothing out. Any other option may.
const HARMLESS_SWITCHES: &str = "-- -q -qq -v -vv -vvv -x -xq -xv -xvs -s -sv -vs -b -ra -rA -rf -l -race --quiet --verbose \
    --silent --exitfirst --failfast --bail --no-fail-fast --no-header --no-color --disable-warnings --nocapture \
    --show-output --locked --offline --frozen --release --all --workspace --all-targets --all-features --ci --run \
    --runInBand --coverage --cov --no-cov --watch --watchAll";
/// Options that are just as harmless, and take a value.
const HARMLESS_OPTIONS: &str = "-n -j -W -count -timeout --tb --color --maxfail --durations --jobs --timeout --reporter \
    --message-format --test-threads --cov-report --junitxml";
/// Operands that stand for all of a project's tests.
const EVERYTHING: &str = "test tests discover run ...";

/// One program of a command line, and what it is run on.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// The kind of check, such as `cargo test` or `check.sh`.
    name: String,
    folder: PathBuf,
    /// The files, folders and names of tests, each joined to the folder.
    scope: Vec<PathBuf>,
    /// The options that may leave something out, each with the word after it.
    restrictions: BTreeSet<String>,
}

impl Check {
    /// Returns the checks in a command line. Programs that only prepare or filter are left out, unless there
    /// are no others.
    pub fn all_in(line: &str) -> Vec<Self> {
        let mut folder = PathBuf::new();
        let mut found = Vec::new();
        for command in shell::commands(line) {
            if command.program() == "cd" {
                // A variable, such as `$PWD`, most likely leads to the project's own folder.
                let target = command.arguments().first().filter(|target| !target.contains('$'));
                folder = join(&folder, target.map_or("", String::as_str));
            } else if !command.words.is_empty() {
                found.push(Self::of(&command.words, &folder));
            }
        }
        for helpers in [AUXILIARY, FILTERS] {
            let is_helper = |check: &Self| is_in(helpers, &check.name) || check.is_preparation();
            if !found.iter().all(is_helper) {
                found.retain(|check| !is_helper(check));
            }
        }
        found
    }

    fn of(words: &[String], folder: &Path) -> Self {
        let words = without_launcher(words);
        let (name, arguments) = name_and_arguments(words);
        let (mut operands, restrictions) = split_arguments(&arguments);
        operands.retain(|operand| !is_in(EVERYTHING, operand.trim_matches('/').trim_start_matches("./")));
        // `tests/test_a.py` and `tests.test_a` are the same module.
        let path_of = |operand: &str| match name == PYTHON_TESTS {
            true if operand.contains('/') => join(folder, &operand.replace(".py", "")),
            true => join(folder, operand.replace(".py", "").replace('.', "/").trim_start_matches('/')),
            false => join(folder, operand),
        };
        let mut scope: Vec<PathBuf> = operands.into_iter().map(path_of).collect();
        if scope.is_empty() {
            scope.push(folder.to_owned());
        }
        Self { name, folder: folder.to_owned(), scope, restrictions }
    }

    /// Returns whether a pass of this check shows that the other would pass.
    pub fn covers(&self, other: &Self) -> bool {
        let are_suites = self.is_test_suite() && other.is_test_suite();
        let is_same_kind = self.name == other.name
            || IMPLICATIONS.contains(&(self.name.as_str(), other.name.as_str()))
            || (are_suites && (self.name == ALL_TESTS || other.name == ALL_TESTS));
        let is_within = |part: &PathBuf| self.scope.iter().any(|whole| part.starts_with(whole));
        is_same_kind && other.scope.iter().all(is_within) && self.restrictions.is_subset(&other.restrictions)
    }

    /// Returns whether this is likely a second try at the other check, after the work has been changed. There
    /// is no way to tell what a spot check or a filter by name covered, so running the same program counts as
    /// enough.
    pub fn is_retry_of(&self, other: &Self) -> bool {
        let is_comparable =
            !other.is_test_suite() || (self.restrictions.is_empty() && !other.restrictions.is_empty());
        self.name == other.name && self.folder == other.folder && is_comparable
    }

    /// Returns whether this is the other check with a typo corrected. Test suites never count, since two test
    /// files may have almost the same name.
    pub fn corrects(&self, other: &Self) -> bool {
        let words = |check: &Self| {
            let operands = check.scope.iter().map(|path| path.display().to_string());
            operands.chain(check.restrictions.iter().cloned()).collect::<Vec<_>>()
        };
        let own = words(self);
        let others = words(other);
        let is_close =
            |(own, other): (&String, &String)| strsim::normalized_damerau_levenshtein(own, other) >= 0.8;
        let is_alike = own.len() == others.len() && own.iter().zip(&others).all(is_close);
        self.name == other.name && self.folder == other.folder && !other.is_test_suite() && is_alike
    }

    pub fn is_test_suite(&self) -> bool {
        self.name.ends_with(" test")
    }

    /// Returns whether this file is the script that the check runs, or defines the task that it runs.
    pub fn is_defined_by(&self, path: &str) -> bool {
        let program = self.name.split(' ').next().unwrap_or_default();
        match file_name(path) {
            "Makefile" | "justfile" => matches!(program, "make" | "just"),
            "package.json" => self.name == "npm test",
            name => name == self.name,
        }
    }

    fn is_preparation(&self) -> bool {
        self.name.ends_with(" install") || matches!(self.name.as_str(), "npm ci" | "npm i" | "uv" | "venv")
    }
}

/// Strips `uv run`, `python -m`, `bash` and the like, and returns the command that they start.
fn without_launcher(words: &[String]) -> &[String] {
    let Some((first, arguments)) = words.split_first() else { return words };
    let program = program_name(first);
    let switches =
        arguments.iter().take_while(|word| is_in("-B -u -O -E -I -x -e", word) && program != "node").count();
    match arguments[switches..].split_first() {
        Some((word, rest)) if is_in(ENVIRONMENTS, program) && matches!(word.as_str(), "run" | "exec") => {
            without_launcher(rest)
        }
        Some((word, rest)) if program == "python" && word == "-m" => rest,
        Some((word, _)) if is_in(INTERPRETERS, program) && !word.starts_with('-') => &arguments[switches..],
        _ => words,
    }
}

fn name_and_arguments(words: &[String]) -> (String, Vec<&str>) {
    let mut arguments: Vec<&str> = words.iter().map(String::as_str).collect();
    let Some(first) = arguments.first().copied() else { return Default::default() };
    let program = program_name(first);
    if program.starts_with("test_") && program.ends_with(".py") {
        return (PYTHON_TESTS.to_owned(), arguments);
    }
    arguments.remove(0);
    let mut name = program.to_owned();
    if is_in(HAVE_SUBCOMMANDS, program) {
        let runs_scripts = matches!(program, "npm" | "yarn" | "pnpm");
        let is_task = |word: &&str| !(word.starts_with(['-', '+']) || (runs_scripts && *word == "run"));
        if let Some(at) = arguments.iter().position(is_task) {
            name = format!("{program} {}", arguments.remove(at));
        }
    }
    let common = SYNONYMS.iter().find(|(_, names)| names.contains(&name.as_str()));
    (common.map_or(name, |(common, _)| (*common).to_owned()), arguments)
}

/// Returns the operands, and the options that may leave something out.
fn split_arguments<'a>(arguments: &[&'a str]) -> (Vec<&'a str>, BTreeSet<String>) {
    let mut operands = Vec::new();
    let mut restrictions = BTreeSet::new();
    let mut words = arguments.iter().copied().peekable();
    while let Some(word) = words.next() {
        let option = word.split('=').next().unwrap_or(word);
        if !word.starts_with('-') {
            if !word.starts_with('+') && word.parse::<f64>().is_err() {
                operands.push(word);
            }
        } else if !is_in(HARMLESS_SWITCHES, option) {
            let value = words.next_if(|next| option == word && !next.starts_with('-')).unwrap_or_default();
            if !is_in(HARMLESS_OPTIONS, option) && !value.starts_with("no:") {
                restrictions.insert(format!("{word} {value}"));
            }
        }
    }
    (operands, restrictions)
}

/// Joins an operand to a folder, and resolves `.` and `..`. A test within a file, as in `a::test_b`, becomes
/// a path below that file.
fn join(folder: &Path, operand: &str) -> PathBuf {
    let mut joined = PathBuf::new();
    for part in folder.join(operand.replace("::", "/")).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if joined.pop() => {}
            other => joined.push(other),
        }
    }
    joined
}

/// Returns the name without its folder and, for Python, without its version.
fn program_name(word: &str) -> &str {
    let name = file_name(word);
    if name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" { "python" } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(relation: fn(&Check, &Check) -> bool, pass: &str, failure: &str) -> bool {
        let passes = Check::all_in(pass);
        Check::all_in(failure).iter().all(|failed| passes.iter().any(|passed| relation(passed, failed)))
    }

    #[test]
    fn a_pass_covers_the_same_check_however_it_is_spelled() {
        for (pass, failure) in [
            ("pytest -q 2>&1 | tail -5", "pytest -q"),
            (".venv/bin/pytest --tb short -p no:cacheprovider", "source .venv/bin/activate && pytest -x"),
            ("uv run python3.12 -B -m pytest tests/", "pytest tests/test_a.py::test_b -k b | grep FAIL"),
            ("pytest -q tests/test_a.py", "timeout 60 pytest ./tests/test_a.py::test_b"),
            ("python -m unittest -v test_a.py", "python -m unittest test_a.T.test_b"),
            ("cd \"$PWD\" && python -m unittest", "python3 test_a.py"),
            ("make test", "pytest"),
            ("npm run test", "npm ci && npx jest src/a.test.js"),
            ("cargo nextest run --workspace", "cargo build && cargo test parser"),
            ("go test ./...", "cd pkg && go test -run TestA"),
            ("./check.sh", "bash check.sh"),
        ] {
            assert!(holds(Check::covers, pass, failure), "{pass} after {failure}");
        }
    }

    #[test]
    fn a_narrower_or_different_check_settles_nothing() {
        for (pass, failure) in [
            ("true", "pytest"),
            ("ruff check", "pytest"),
            ("pytest tests/test_a.py", "pytest"),
            ("pytest -k easy", "pytest"),
            ("pytest --ignore=tests/test_bad.py", "pytest"),
            ("pytest -q -m 'not slow'", "pytest"),
            ("pytest --collect-only", "pytest"),
            ("pytest tests/test_b.py", "pytest tests/test_a.py"),
            ("python -m unittest -v test_other", "python -m unittest"),
            ("cargo build", "cargo build && cargo test"),
            ("cargo test --no-run", "cargo test"),
            ("cargo test -q good", "cargo test"),
            ("cargo test -- --skip bad", "cargo test"),
            ("npm run lint", "npm test"),
            ("cd b && npm test", "cd a && npm test"),
            ("python b.py", "python a.py"),
        ] {
            for relation in [Check::covers, Check::is_retry_of, Check::corrects] {
                assert!(!holds(relation, pass, failure), "{pass} after {failure}");
            }
        }
    }

    #[test]
    fn a_spot_check_is_corrected_only_by_one_that_is_almost_the_same() {
        assert!(holds(Check::corrects, "grep -q hello out.txt", "grep -q helo out.txt"));
        assert!(holds(Check::corrects, "python -c 'import a; a.f()'", "python3 -c 'import a; a.f('"));
        assert!(!holds(Check::corrects, "python -c 'print(1)'", "python -c 'assert add(1, 2) == 3'"));
        assert!(!holds(Check::corrects, "test -f b", "test -f a"));
    }
}
