//! Works out what a command line checks, so that two spellings of one check count as the same.
//!
//! `pytest -q`, `.venv/bin/pytest | tail` and `python -m pytest` all run the Python tests of the whole folder. A
//! pass settles an earlier failure if it runs the same kind of check on at least the same files.

use std::path::{Component, Path, PathBuf};

use crate::sandbox::shell::{self, Simple};

/// Programs that prepare a check, wrap it or filter its output.
const AUXILIARY: &[&str] = &[
    ".", ":", "cat", "cd", "chmod", "cp", "cut", "echo", "env", "export", "head", "ls", "mkdir", "nice",
    "npx", "pip", "pip3", "printf", "pwd", "rm", "set", "sleep", "sort", "source", "tail", "tee", "timeout",
    "tr", "true", "uniq", "wc", "xargs",
];
/// Programs that check something by themselves, and that only filter beside another.
const FILTERS: &[&str] = &["grep", "egrep", "rg", "sed", "awk"];
/// Further programs that look at files or move them, and run none.
const PASSIVE: &[&str] =
    &["git", "find", "tree", "stat", "file", "mv", "touch", "which", "nl", "du", "date", "patch"];
/// Programs that write text which the model has composed.
const EDITORS: &[&str] = &["cat", "echo", "printf", "tee", "sed", "awk", "patch"];
/// Programs that bring in files which somebody else has written.
const IMPORTERS: &[&str] =
    &["git", "gh", "curl", "wget", "unzip", "tar", "npm", "yarn", "pnpm", "pip", "pip3"];
/// Programs whose first operand says what they do.
const DISPATCHERS: &[&str] = &[
    "cargo", "go", "npm", "yarn", "pnpm", "bun", "deno", "make", "just", "mvn", "mvnw", "gradle", "gradlew",
    "dotnet", "mix", "git", "ruff",
];
const INTERPRETERS: &[&str] = &["python", "node", "sh", "bash", "ruby", "perl", "php"];
/// Programs that run another in a project's environment, after the word `run` or `exec`.
const ENVIRONMENTS: &[&str] = &["uv", "poetry", "pipenv", "pdm", "hatch", "bundle"];
/// Different programs that run the same tests.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("python test", &["pytest", "py.test", "unittest", "tox", "nox"]),
    (
        "npm test",
        &["jest", "vitest", "mocha", "ava", "tap", "tape", "npm t", "yarn test", "pnpm test", "bun test"],
    ),
    ("cargo test", &["cargo nextest", "cargo t"]),
];
/// Options whose value picks some of the tests.
const SELECTORS: &[&str] = &["-k", "-t", "-run", "--grep", "--filter", "--test", "--package"];
/// Operands that stand for all of a project's tests.
const EVERYTHING: &[&str] = &["test", "tests", "discover", "run", "..."];
/// How programs complain of a word in their command line.
const COMPLAINTS: &[&str] = &[
    "not found",
    "no such file",
    "unrecognized",
    "unknown option",
    "unexpected argument",
    "invalid option",
    "invalid choice",
    "no such command",
    "missing script",
    "no rule to make target",
    "no module named",
];

/// One program of a command line, and what it is run on.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// Such as `cargo test` or `check.sh`.
    name: String,
    /// The files, folders and names of tests, each joined to the folder in which the program runs.
    scope: Vec<PathBuf>,
}

impl Check {
    pub fn all_in(line: &str) -> Vec<Self> {
        let (mut folder, mut found) = (PathBuf::new(), Vec::new());
        for command in shell::commands(line) {
            if command.program() == "cd" {
                folder = join(&folder, command.arguments().first().map_or("", String::as_str));
            } else if !command.words.is_empty() {
                found.push(Self::of(&command.words, &folder));
            }
        }
        for lesser in [AUXILIARY, FILTERS] {
            let is_lesser = |check: &Self| lesser.contains(&check.name.as_str()) || check.is_preparation();
            if !found.iter().all(is_lesser) {
                found.retain(|check| !is_lesser(check));
            }
        }
        found
    }

    fn of(words: &[String], folder: &Path) -> Self {
        let program = words.first().map_or("", |word| file_name(word));
        let program = if program.starts_with("python") { "python" } else { program };
        let arguments = words.get(1..).unwrap_or_default();
        let first = arguments.first().map_or("", String::as_str);
        let is_interpreter = INTERPRETERS.contains(&program);
        if (program == "python" && first == "-m")
            || (ENVIRONMENTS.contains(&program) && matches!(first, "run" | "exec"))
        {
            return Self::of(&arguments[1..], folder);
        } else if is_interpreter && !first.is_empty() && !first.starts_with('-') {
            return Self::of(arguments, folder);
        }

        let mut name = program.to_owned();
        let mut operands = operands(arguments);
        if DISPATCHERS.contains(&program) {
            let skipped = usize::from(operands.first() == Some(&"run") && program.ends_with(['m', 'n']));
            let is_task = |word: &&String| !word.starts_with(['-', '+']) && (skipped == 0 || *word != "run");
            if let Some(task) = arguments.iter().find(is_task) {
                name = format!("{program} {task}");
                operands.retain(|operand| operand != task);
            }
        }
        if let Some((common, _)) = SYNONYMS.iter().find(|(_, names)| names.contains(&name.as_str())) {
            name = (*common).to_owned();
        }
        let is_everything =
            |operand: &&str| EVERYTHING.contains(&operand.trim_matches('/').trim_start_matches("./"));
        let mut scope: Vec<PathBuf> = operands
            .into_iter()
            .filter(|operand| !is_everything(operand))
            .map(|operand| join(folder, operand))
            .collect();
        if scope.is_empty() {
            scope.push(folder.to_owned());
        }
        Self { name, scope }
    }

    /// Whether a pass of this check shows that the other would pass.
    pub fn covers(&self, other: &Self) -> bool {
        let is_within = |part: &PathBuf| self.scope.iter().any(|whole| part.starts_with(whole));
        self.name == other.name && other.scope.iter().all(is_within)
    }

    pub fn is_test_suite(&self) -> bool {
        self.name.ends_with(" test")
    }

    /// Whether this file is the script that the check runs, or defines the task that it runs.
    pub fn is_defined_by(&self, path: &str) -> bool {
        let program = self.name.split(' ').next().unwrap_or_default();
        match file_name(path) {
            "Makefile" => program == "make",
            "justfile" => program == "just",
            name => name == self.name,
        }
    }

    fn is_preparation(&self) -> bool {
        self.name.ends_with(" install") || matches!(self.name.as_str(), "npm ci" | "npm i" | "uv" | "venv")
    }
}

/// Whether a line failed because of how it was written, which says nothing about the work.
pub fn is_mistake(line: &str, output: &str) -> bool {
    let commands = shell::commands(line);
    let words: Vec<&String> =
        commands.iter().flat_map(|command| &command.words).filter(|word| word.len() > 2).collect();
    output.lines().any(|printed| {
        let lower = printed.to_lowercase();
        // The last part of a complaint names its cause. The first may only name the program that complains.
        let subject = printed.split_once(": ").map_or(printed, |(_, rest)| rest);
        let is_about_line = words.iter().any(|word| subject.contains(word.as_str()));
        matches!(printed, "[exit code 126]" | "[exit code 127]")
            || (lower.contains("sh: -c: line") && lower.contains("syntax error"))
            || (is_about_line && COMPLAINTS.iter().any(|complaint| lower.contains(complaint)))
    })
}

/// Whether the line's exit code is 0 only if each of its programs succeeds, with no `pipefail`.
pub fn shows_every_failure(line: &str) -> bool {
    !line.trim().contains(['|', ';', '\n'])
}

/// Whether the line starts any program that could compile or run the project's code.
pub fn runs_code(line: &str) -> bool {
    let is_passive = |command: &Simple| {
        let program = command.program();
        program.is_empty() || [AUXILIARY, FILTERS, PASSIVE].iter().any(|list| list.contains(&program))
    };
    !shell::commands(line).iter().all(is_passive)
}

/// Whether the files that the line changes hold the model's own text.
pub fn edits_by_hand(line: &str) -> bool {
    starts_any(line, EDITORS) && !imports_files(line)
}

pub fn imports_files(line: &str) -> bool {
    starts_any(line, IMPORTERS)
}

fn starts_any(line: &str, programs: &[&str]) -> bool {
    shell::commands(line).iter().any(|command| programs.contains(&command.program()))
}

/// The arguments that narrow a check down. A plain word after an option is taken for that option's value.
fn operands(arguments: &[String]) -> Vec<&str> {
    let previous = std::iter::once("").chain(arguments.iter().map(String::as_str));
    let is_operand = |(word, previous): &(&String, &str)| {
        let is_path = word.contains(['/', '.']) && !word.contains(char::is_whitespace) && !word.contains('(');
        let is_value =
            previous.starts_with('-') && *previous != "--" && !SELECTORS.contains(previous) && !is_path;
        !word.starts_with(['-', '+']) && word.parse::<f64>().is_err() && !is_value
    };
    arguments.iter().zip(previous).filter(is_operand).map(|(word, _)| word.as_str()).collect()
}

/// A test within a file, as in `a.py::test_b`, becomes a path below that file.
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

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settles(pass: &str, failure: &str) -> bool {
        let passes = Check::all_in(pass);
        Check::all_in(failure).iter().all(|failed| passes.iter().any(|passed| passed.covers(failed)))
    }

    #[test]
    fn a_pass_settles_the_same_check_however_it_is_spelled() {
        for (pass, failure) in [
            ("pytest -q 2>&1 | tail -5", "pytest -q"),
            (".venv/bin/pytest --tb short", "source .venv/bin/activate && pytest -x"),
            ("uv run python3.12 -m pytest tests/", "pytest tests/test_a.py::test_b | grep FAIL"),
            ("pytest tests/test_a.py", "timeout 60 pytest ./tests/test_a.py::test_b"),
            ("npm run test", "npm ci && npx jest src/a.test.js"),
            ("cargo build && cargo nextest run", "cargo test parser"),
            ("go test ./...", "cd pkg && go test -run TestA"),
            ("./check.sh", "bash check.sh"),
            ("python3 -c 'import a; a.f()'", "python -c 'import a; a.f('"),
        ] {
            assert!(settles(pass, failure), "{pass} after {failure}");
        }
    }

    #[test]
    fn a_narrower_or_different_check_settles_nothing() {
        for (pass, failure) in [
            ("true", "pytest"),
            ("ruff check", "pytest"),
            ("pytest tests/test_a.py", "pytest"),
            ("pytest -k easy", "pytest"),
            ("pytest tests/test_b.py", "pytest tests/test_a.py"),
            ("cargo build", "cargo build && cargo test"),
            ("npm run lint", "npm test"),
            ("cd b && npm test", "cd a && npm test"),
            ("python b.py", "python a.py"),
        ] {
            assert!(!settles(pass, failure), "{pass} after {failure}");
        }
    }

    #[test]
    fn a_complaint_about_the_line_is_told_from_a_failure_of_the_work() {
        assert!(is_mistake("pytest tset.py", "ERROR: file or directory not found: tset.py\n[exit code 4]"));
        assert!(is_mistake("pytets", "bash: line 1: pytets: command not found\n[exit code 127]"));
        assert!(!is_mistake("pytest a.py", "E   FileNotFoundError: No such file or directory: 'data.csv'"));
        assert!(!is_mistake("cargo test", "error: cannot find value `x`\n[exit code 101]"));
    }
}
