//! Finds out whether a hook runs the project's code, as a test runner, a build or a formatter with plugins does.
//!
//! The agent writes that code, so such a hook must run in the sandbox. A hook's line is examined, and so are the scripts
//! that it starts.

use std::path::{Path, PathBuf};

use fancy_regex::Regex;

use crate::config::{fill_variables, normalize};
use crate::documents;
use crate::messages::text::is_in;
use crate::sandbox::shell::{self, SimpleCommand};

/// These programs run a project's code, or load plugins that its files name.
const PROJECT_TOOLS: &str = "npm npx pnpm pnpx yarn bun bunx deno eslint prettier stylelint jest vitest mocha turbo nx \
    make just task rake cmake ninja ctest bazel cargo go golangci-lint gradle mvn sbt dotnet swift mix zig stack cabal \
    pytest tox nox uv poetry pipenv pdm hatch pip mypy pylint flake8 bundle rspec rubocop composer phpunit \
    pre-commit lefthook terraform dart flutter";
/// These programs run the file that they are given.
const INTERPRETERS: &str = "sh bash zsh source . python python3 node ruby perl php tsx ts-node uv bun deno";
const MAX_DEPTH: usize = 4;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// This finds the command in a call such as `subprocess.run(["pytest", …])` or `execSync("npm test")`.
const STARTED_PROGRAM: &str =
    r#"(?i)\b(?:spawn|exec|run|call|check_|system|popen)\w*\(\s*\[?\s*f?["'`]([\w./-]+)"#;

/// What a hook's line runs.
#[derive(Default)]
pub struct Reach {
    pub runs_project_code: bool,
    /// The hook's own scripts, which it must be able to read.
    pub scripts: Vec<PathBuf>,
    /// The files that its shell lines name, and those of them to which it sends output.
    pub named_files: Vec<PathBuf>,
    pub outputs: Vec<PathBuf>,
}

/// Where and how a hook runs.
pub struct Surroundings<'a> {
    pub folder: &'a Path,
    /// The hook's variables, with `HOME`.
    pub variables: &'a [(String, String)],
    /// Returns whether the agent can change this file, and the user has not trusted it as it is.
    pub is_agents: &'a dyn Fn(&Path) -> bool,
}

impl Reach {
    pub fn of(line: &str, surroundings: &Surroundings) -> Self {
        let mut reach = Self::default();
        reach.examine_shell(line, surroundings, 0);
        reach
    }

    fn examine_shell(&mut self, text: &str, surroundings: &Surroundings, depth: usize) {
        for command in shell::commands(&without_case_patterns(text)) {
            let file = |word: &String| file_named(word.rsplit('=').next()?, surroundings);
            self.named_files.extend(command.arguments().iter().chain(&command.inputs).filter_map(file));
            self.outputs.extend(command.outputs.iter().filter_map(file));
            let script = script_of(&command, surroundings);
            let code = script.as_ref().and_then(|script| documents::read(script, MAX_SCRIPT_BYTES).ok());
            let program = command.program();
            // `uv run` and its like are only a way to start a script that says itself what it needs.
            let is_standalone =
                code.as_ref().is_some_and(|code| program != "uv" || code.contains("# /// script"));
            let runs_module = program.starts_with("python")
                && command.arguments().windows(2).any(|pair| pair[0] == "-m" && pair[1] != "json.tool");
            let is_tool_in_variable = || {
                let name =
                    program.strip_prefix('$').map(|name| format!("{}=", name.trim_matches(['{', '}'])));
                let values = name.iter().flat_map(|name| text.split(name).skip(1));
                values
                    .filter_map(|value| value.trim_start_matches(['"', '\'']).split(is_separator).next())
                    .any(is_project_tool)
            };
            self.runs_project_code |= (is_project_tool(program)
                && !(is_in(INTERPRETERS, program) && is_standalone))
                || runs_module
                || is_tool_in_variable()
                || script.as_deref().is_some_and(surroundings.is_agents);
            if let Some((script, code)) =
                script.zip(code).filter(|(script, _)| !self.scripts.contains(script))
            {
                let is_shell =
                    code.lines().next().is_some_and(|first| first.starts_with("#!") && first.ends_with("sh"))
                        || script.extension().is_some_and(|ending| ending.to_string_lossy().ends_with("sh"))
                        || is_in("sh bash zsh source .", program);
                self.scripts.push(script);
                match is_shell {
                    true if depth < MAX_DEPTH => self.examine_shell(&code, surroundings, depth + 1),
                    _ => self.runs_project_code |= starts_project_tool(&code),
                }
            }
        }
    }
}

/// Returns the file that a command runs, either as its program or through an interpreter.
fn script_of(command: &SimpleCommand, surroundings: &Surroundings) -> Option<PathBuf> {
    let word = match is_in(INTERPRETERS, command.program()) {
        true => command.arguments().iter().find(|word| !word.starts_with('-') && *word != "run")?,
        false => command.words.first().filter(|word| word.contains('/'))?,
    };
    file_named(word, surroundings)
}

/// Removes the patterns of `case`, such as `npm|yarn)`, which would read as commands.
fn without_case_patterns(text: &str) -> String {
    let pattern = text.contains("case ").then(|| Regex::new(r"(?m)(^|\bin\s|;;)[^()\n;$]+\)").ok()).flatten();
    pattern.and_then(|pattern| pattern.try_replacen(text, 0, "$1 ;").ok()).map_or(text.to_owned(), Into::into)
}

/// Returns the file that a word stands for, if there is one.
fn file_named(word: &str, surroundings: &Surroundings) -> Option<PathBuf> {
    let word = word.strip_prefix("~/").map_or(word.to_owned(), |rest| format!("${{HOME}}/{rest}"));
    let with_braces = |word: String, (name, _): &(String, String)| {
        word.replace(&format!("${name}/"), &format!("${{{name}}}/"))
    };
    let word = fill_variables(&surroundings.variables.iter().fold(word, with_braces), surroundings.variables);
    // A path that begins with another variable, or with a substitution, is taken to begin at the hook's folder.
    let relative =
        word.split_once('/').filter(|(start, _)| start.contains('$')).map_or(word.as_str(), |(_, rest)| rest);
    Some(normalize(&surroundings.folder.join(relative))).filter(|path| path.is_file())
}

fn starts_project_tool(code: &str) -> bool {
    let regex = Regex::new(STARTED_PROGRAM);
    let calls = regex.iter().flat_map(|regex| regex.captures_iter(code)).flatten();
    calls.filter_map(|call| call.get(1)?.as_str().rsplit('/').next()).any(is_project_tool)
}

fn is_project_tool(program: &str) -> bool {
    is_in(PROJECT_TOOLS, program)
}

fn is_separator(c: char) -> bool {
    !c.is_alphanumeric() && c != '-'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_runs_the_projects_code_if_it_or_its_scripts_start_a_project_tool() {
        let scratch = tempfile::tempdir().unwrap();
        let project = scratch.path().join("project");
        std::fs::create_dir(&project).unwrap();
        for (name, code) in [
            ("test.sh", "#!/bin/sh\ncd x && cargo test"),
            ("outer.sh", "sh ~/test.sh"),
            ("chosen.sh", "RUNNER=pnpm\n$RUNNER lint"),
            ("guard.sh", "grep -q 'npm publish' && exit 2"),
            ("format.py", "subprocess.run(\n    ['npx', 'prettier'])"),
            ("guard.py", "# /// script\nif 'npm publish' in line: subprocess.run(['notify-send'])"),
            ("log.sh", "# just a logger\n$LOGGER x\ncase $1 in npm|yarn) echo;;\n  make) echo;;\nesac"),
            ("case.sh", "case $1 in\n  *.rs) cargo fmt;;\nesac"),
            ("plain.py", "print(1)"),
            ("project/check.sh", "true"),
        ] {
            std::fs::write(scratch.path().join(name), code).unwrap();
        }
        let variables = [("HOME".to_owned(), scratch.path().display().to_string())];
        let surroundings = Surroundings {
            folder: &project,
            variables: &variables,
            is_agents: &|path| path.starts_with(&project),
        };
        for (line, expected) in [
            ("jq -r .tool_input.file_path | xargs npx prettier --write", true),
            ("python3 -m pytest -q", true),
            ("[ -x ./check.sh ] && ./check.sh", true),
            ("\"$CLAUDE_PROJECT_DIR\"/check.sh", true),
            ("~/test.sh", true),
            ("bash $HOME/outer.sh", true),
            ("~/chosen.sh", true),
            ("python3 ${HOME}/format.py", true),
            ("uv run ~/plain.py", true),
            ("uv run ~/guard.py", false),
            ("~/guard.sh", false),
            ("~/log.sh", false),
            ("~/case.sh", true),
            ("notify-send 'make is done' && cat check.sh >> ~/log", false),
        ] {
            assert_eq!(Reach::of(line, &surroundings).runs_project_code, expected, "{line}");
        }
    }
}
