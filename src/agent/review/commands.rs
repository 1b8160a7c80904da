//! Works out what a command line does to code and files, and whether its output shows success.

use super::file_kinds::file_name;
use crate::messages::ToolResult;
use crate::messages::text::is_in;
use crate::sandbox::shell::{self, SimpleCommand};

/// Programs that prepare a check, wrap it or filter its output.
pub(super) const AUXILIARY: &str = ". : cat cd chmod cp cut echo env export head ls mkdir nice npx pip pip3 printf pwd rm set sleep sort source tail \
     tee timeout tr true uniq wc xargs";
/// Programs that check something by themselves, and that only filter beside another.
pub(super) const FILTERS: &str = "grep egrep rg sed awk";
/// Further programs that look at files or move them, and run none.
const PASSIVE: &str = "git find tree stat file mv touch which nl du date patch diff cmp jq od xxd test [";
/// Programs that write text which the model has composed.
const EDITORS: &str = "cat echo printf tee sed awk patch";
/// Programs that download files which somebody else has written.
const DOWNLOADERS: &str = "curl wget";
/// Phrases with which programs reject a word in their command line.
const USAGE_ERRORS: &[&str] = &[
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
/// A test runner prints its summary within this many lines of the end.
const SUMMARY_LINES: usize = 12;
const FAILURE_STARTS: &[&str] = &[
    "FAILED",
    "FAIL",
    "test result: FAILED",
    "error: could not compile",
    "error: test failed",
    "npm error",
    "npm ERR!",
    "Traceback",
    "SyntaxError",
];
const PASS_STARTS: &[&str] = &["OK", "ok ", "ok\t", "PASS", "test result: ok"];

/// Returns whether the command line succeeded, or `None` if there is no way to tell.
///
/// A pipe or a further command may hide the exit code of a test run. The last lines of the output then
/// decide.
pub fn has_passed(line: &str, result: &ToolResult) -> Option<bool> {
    // A validation runs under `pipefail`.
    let has_pipefail = result.validates.is_some();
    let may_hide_exit_code =
        line.trim().contains([';', '\n']) || line.contains("||") || (!has_pipefail && line.contains('|'));
    if !may_hide_exit_code {
        return Some(result.ok);
    }
    let last_lines = || result.text.lines().rev().take(SUMMARY_LINES).map(str::trim_start);
    let says = |starts: &[&str], words: &str| {
        last_lines().any(|line| starts.iter().any(|start| line.starts_with(start)) || counts(line, words))
    };
    if says(FAILURE_STARTS, "failed failing") {
        Some(false)
    } else if has_pipefail || !line.contains('|') {
        Some(result.ok)
    } else {
        says(PASS_STARTS, "passed passing").then_some(true)
    }
}

/// Returns whether the line gives a number above zero before one of these words, as in "3 failed".
fn counts(line: &str, words: &str) -> bool {
    let parts: Vec<&str> = line.split([' ', ',', ';']).collect();
    parts
        .windows(2)
        .any(|pair| pair[0].parse::<u32>().is_ok_and(|number| number > 0) && is_in(words, pair[1]))
}

/// Returns whether a command line failed because of how it was written, which says nothing about the work.
pub fn is_mistake(line: &str, output: &str) -> bool {
    if output.contains("Traceback (most recent call last)") {
        return false;
    }
    let commands = shell::commands(line);
    let words: Vec<&String> =
        commands.iter().flat_map(|command| &command.words).filter(|word| word.len() > 2).collect();
    let is_in_inline_code = output.contains("File \"<string>\"") && output.contains("SyntaxError");
    is_in_inline_code
        || output.lines().any(|printed| {
            let lower = printed.to_lowercase();
            // The last part of a complaint names its cause. The first may only name the program that complains.
            let subject = printed.split_once(": ").map_or(printed, |(_, rest)| rest);
            let is_about_line = words.iter().any(|word| subject.contains(word.as_str()));
            matches!(printed, "[exit code 126]" | "[exit code 127]")
                || (lower.contains("sh: -c: line") && lower.contains("syntax error"))
                || (is_about_line && USAGE_ERRORS.iter().any(|complaint| lower.contains(complaint)))
        })
}

/// Returns whether the line starts any program that could compile or run the project's code. If the line has
/// changed code, an inline script is assumed to be what changed it, and does not count.
pub fn runs_code(line: &str, has_changed_code: bool) -> bool {
    let runs = |command: &SimpleCommand| {
        let program = command.program();
        let is_passive =
            program.is_empty() || [AUXILIARY, FILTERS, PASSIVE].iter().any(|list| is_in(list, program));
        let only_asks = command.arguments().iter().any(|word| is_in("--version --help -V", word));
        !(is_passive || only_asks || (has_changed_code && is_inline_script(command)))
    };
    shell::commands(line).iter().any(runs)
}

/// Returns whether a file that the line has changed holds the model's own text, and not that of a formatter
/// or a generator.
pub fn edits_by_hand(line: &str, file: &str) -> bool {
    let is_editor = |command: &SimpleCommand| is_in(EDITORS, command.program()) || is_inline_script(command);
    shell::commands(line).iter().any(is_editor) && !imports(line, file)
}

/// Returns whether a file that the line has changed may have been downloaded, unpacked or checked out.
pub fn imports(line: &str, file: &str) -> bool {
    let commands = shell::commands(line);
    let name = file_name(file);
    let is_importer = |command: &SimpleCommand| match (
        command.program(),
        command.arguments().first().map_or("", String::as_str),
    ) {
        (program, _) if is_in(DOWNLOADERS, program) => {
            let saves_by_its_name =
                command.arguments().iter().any(|word| word.ends_with(name) || word == "-O");
            program == "wget"
                || saves_by_its_name
                || command.outputs.iter().any(|output| output.ends_with(name))
        }
        // These bring many files, and name none of them.
        ("unzip" | "tar", _) | ("git" | "gh", "clone" | "restore" | "repo" | "submodule" | "worktree") => {
            !line.contains(name)
        }
        (
            "npm" | "yarn" | "pnpm" | "pip" | "pip3",
            "install" | "i" | "ci" | "add" | "create" | "download",
        ) => !line.contains(name),
        _ => false,
    };
    commands.iter().any(is_importer) || (shell::changes_work_tree(line) && !line.contains(name))
}

pub fn only_removes_files(line: &str) -> bool {
    shell::commands(line).iter().all(|command| is_in("rm cd ls git", command.program()))
        && !shell::changes_work_tree(line)
}

fn is_inline_script(command: &SimpleCommand) -> bool {
    let is_interpreter =
        command.program().starts_with("python") || is_in("perl ruby node", command.program());
    let is_code_option = |word: &String| is_in("- -c -e -i -pi -pe -0pi", word) || word.starts_with("-pi");
    is_interpreter && (command.arguments().is_empty() || command.arguments().iter().any(is_code_option))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_about_the_line_is_told_from_a_failure_of_the_work() {
        assert!(is_mistake("pytest tset.py", "ERROR: file or directory not found: tset.py\n[exit code 4]"));
        assert!(is_mistake("pytets", "bash: line 1: pytets: command not found\n[exit code 127]"));
        assert!(!is_mistake("pytest a.py", "E   FileNotFoundError: No such file or directory: 'data.csv'"));
        assert!(!is_mistake(
            "python a.py b.csv",
            "Traceback (most recent call last):\nError: No such file: 'b.csv'"
        ));
        assert!(!is_mistake("cargo test", "error: cannot find value `x`\n[exit code 101]"));
    }

    #[test]
    fn where_the_exit_code_is_hidden_the_output_tells() {
        for (line, output, expected) in [
            ("pytest | tail -3", "== 1 failed, 9 passed in 0.1s ==", Some(false)),
            ("pytest | tail -3", "== 10 passed in 0.1s ==", Some(true)),
            ("cargo test | tail -3", "test result: ok. 4 passed; 0 failed; 0 ignored", Some(true)),
            ("python -m unittest; echo $?", "FAILED (failures=1)\n1", Some(false)),
            ("pytest | head -1", "== test session starts ==", None),
            ("pytest", "1 failed, as a test has logged", Some(true)),
        ] {
            assert_eq!(has_passed(line, &ToolResult::success(output)), expected, "{line}: {output}");
        }
    }

    #[test]
    fn a_file_is_the_models_own_unless_the_line_brings_it_from_elsewhere() {
        assert!(edits_by_hand("sed -i s/a/b/ a.py && git diff", "a.py"));
        assert!(edits_by_hand("python3 - <<END\nopen('a.py', 'w')\nEND", "a.py"));
        assert!(!edits_by_hand("cargo fmt", "a.rs") && !edits_by_hand("git switch old && echo done", "a.py"));
        assert!(imports("curl -o page.html http://a.test", "page.html") && imports("git clone x", "x/a.md"));
        assert!(!imports(
            "pip install x && curl http://a.test && echo x > report.md; git status",
            "report.md"
        ));
    }
}
