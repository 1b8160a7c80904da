//! Applies the user's permission rules to a call before it runs: it may run, it needs approval, or it is refused.

use regex_automata::meta::Regex;
use wildmatch::WildMatch;

use crate::messages::text::{clip, is_in};
use crate::messages::{Permission, Rules};
use crate::sandbox::shell::{self, SimpleCommand};

/// The patterns of commands whose effects leave the machine. These need approval by default.
const OUTWARD: &str = include_str!("outward_commands.txt");
/// Shell builtins that start no program and change no file. `sandbox.allowed_commands` need not list them.
const HARMLESS: &str = "cd pushd popd pwd export unset set read for case true false : [ [[ exit";

/// The command line that a call gives to a shell.
pub struct CommandLine {
    pub line: String,
    /// Whether the call asks to run outside the sandbox.
    pub is_outside: bool,
}

/// What the user's rules say about a call.
#[derive(Debug, PartialEq)]
pub enum PermissionDecision {
    Run,
    /// The call needs approval. The reason is shown to the user.
    Ask(String),
    /// The call must not run. The reason is sent to the model.
    Refuse(String),
}

/// Applies the rules to a call of `tool`. A refusal takes precedence over a request for approval.
pub fn judge(rules: &Rules, tool: &str, command: Option<&CommandLine>) -> PermissionDecision {
    let refuse =
        |why: String| PermissionDecision::Refuse(format!("Not run: {why}. Do not try to get around this."));
    let programs = command.map(|command| shell::commands(&command.line)).unwrap_or_default();
    if rules.permission(tool) == Permission::Deny {
        return refuse(format!("the user has denied {tool} in sandbox.permissions"));
    }
    if let Some(why) = command.and_then(|command| prohibition(rules, &command.line, &programs)) {
        return refuse(why);
    }
    let is_outside = command.is_some_and(|command| command.is_outside);
    let reason = match programs.iter().find(|program| needs_approval(rules, program)) {
        _ if is_outside => {
            "it would run outside the sandbox, with all your rights and credentials".to_owned()
        }
        Some(program) => format!("`{}` matches sandbox.ask_commands", clip(&program.words.join(" "), 60)),
        None if rules.permission(tool) == Permission::Ask => {
            format!("sandbox.permissions says to ask for {tool}")
        }
        None => return PermissionDecision::Run,
    };
    match rules.answer {
        Permission::Allow if !is_outside => PermissionDecision::Run,
        Permission::Deny => refuse("it needs approval, and approval.mode is \"deny\"".to_owned()),
        _ => PermissionDecision::Ask(reason),
    }
}

/// Returns the reason why `sandbox.deny_patterns` or `sandbox.allowed_commands` forbids the line, if one does.
fn prohibition(rules: &Rules, line: &str, programs: &[SimpleCommand]) -> Option<String> {
    let texts = || programs.iter().map(|program| program.words.join(" ")).chain([line.to_owned()]);
    // A pattern that is too large to compile refuses everything, and so is noticed.
    let matches = |pattern: &&String| {
        Regex::new(pattern).map_or(true, |regex| texts().any(|text| regex.is_match(&text)))
    };
    if let Some(pattern) = rules.deny_patterns.iter().find(matches) {
        return Some(format!("it matches `{}` in sandbox.deny_patterns", clip(pattern, 100)));
    }
    let allowed = &rules.allowed_commands;
    let is_allowed = |name: &&str| {
        name.is_empty()
            || is_in(HARMLESS, name)
            || allowed.iter().any(|each| each.rsplit('/').next() == Some(name))
    };
    let name =
        programs.iter().map(SimpleCommand::program).find(|name| !allowed.is_empty() && !is_allowed(name))?;
    Some(format!(
        "{} is not in sandbox.allowed_commands ({})",
        clip(name, 60),
        clip(&allowed.join(", "), 300)
    ))
}

/// Returns whether the command matches `sandbox.ask_commands`, or the built-in list if that is not set.
fn needs_approval(rules: &Rules, command: &SimpleCommand) -> bool {
    let is_outward = || {
        !command.arguments().iter().any(|word| {
            matches!(
                word.as_str(),
                "--dry-run" | "--dry-run=client" | "--dry-run=server" | "--dryrun" | "--help"
            )
        }) && OUTWARD
            .lines()
            .filter(|line| !line.starts_with('#'))
            .any(|pattern| matches_pattern(pattern, command))
    };
    let Some(patterns) = &rules.ask_commands else { return is_outward() };
    patterns
        .iter()
        .any(|pattern| if pattern == "default" { is_outward() } else { matches_pattern(pattern, command) })
}

/// Returns whether a command matches a pattern. The pattern's first word must match the program, and each further
/// word must match one of the arguments. A word may contain `*` and `?`, and `|` separates alternatives.
fn matches_pattern(pattern: &str, command: &SimpleCommand) -> bool {
    let matches_word =
        |choices: &str, word: &str| choices.split('|').any(|choice| WildMatch::new(choice).matches(word));
    let mut words = pattern.split_whitespace();
    words.next().is_some_and(|program| matches_word(program, command.program()))
        && words.all(|choices| command.arguments().iter().any(|word| matches_word(choices, word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide_line(rules: &Rules, line: &str) -> PermissionDecision {
        judge(rules, "system_exec", Some(&CommandLine { line: line.to_owned(), is_outside: false }))
    }

    #[test]
    fn by_default_only_what_leaves_the_machine_asks() {
        let usual = Rules::default();
        for line in [
            "git push --force",
            "git -C a push -uf origin main",
            "git push origin +main",
            "git push origin :old",
            "make && /usr/bin/npm publish",
            "bash -c 'cargo publish'",
            "python3 -m twine upload dist/a",
            "AWS_PROFILE=a aws s3 rm s3://b/c",
            "aws ec2 terminate-instances",
            "echo $(kubectl delete pod a)",
            "terraform destroy",
        ] {
            assert!(matches!(decide_line(&usual, line), PermissionDecision::Ask(_)), "{line}");
        }
        for line in [
            "git push --follow-tags origin fix-form",
            "rm -rf build",
            "echo git push --force",
            "git commit -m 'push --force'",
            "cargo publish --dry-run",
            "aws s3 ls",
        ] {
            assert_eq!(decide_line(&usual, line), PermissionDecision::Run, "{line}");
        }
    }

    #[test]
    fn prohibitions_hold_for_every_part_of_a_line() {
        let listed = Rules { allowed_commands: vec!["ls".into(), "git".into()], ..Rules::default() };
        assert_eq!(decide_line(&listed, "cd a && A=1 ls | git hash-object --stdin"), PermissionDecision::Run);
        let patterned = Rules { deny_patterns: vec!["^rm ".into()], ..Rules::default() };
        assert_eq!(decide_line(&patterned, "ls rm a"), PermissionDecision::Run);
        for line in ["ls; rm a", "ls $(rm a)", "ls | xargs rm a", "sh -c 'r\\m a'", "ls\nrm a"] {
            for rules in [&listed, &patterned] {
                assert!(matches!(decide_line(rules, line), PermissionDecision::Refuse(_)), "{line}");
            }
        }
    }
}
