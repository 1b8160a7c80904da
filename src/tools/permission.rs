//! Applies the user's rules to a call, before it runs.

use globset::Glob;
use regex_automata::meta::Regex;

use crate::messages::text::{clip, is_in};
use crate::messages::{Permission, Rules};
use crate::sandbox::shell::{self, SimpleCommand};

/// Commands whose effects leave the machine.
const OUTWARD: &str = include_str!("outward_commands.txt");
/// They start no program and change no file.
const HARMLESS: &str = "cd pushd popd pwd export unset set read for case true false : [ [[ exit";

/// What a call gives to a shell.
pub struct CommandLine {
    pub line: String,
    pub is_outside: bool,
}

#[derive(Debug, PartialEq)]
pub enum PermissionDecision {
    Run,
    /// The reason is for the user.
    Ask(String),
    /// The reason is for the model.
    Refuse(String),
}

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
    let reason = match programs.iter().find(|program| is_listed(rules, program)) {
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

fn is_listed(rules: &Rules, command: &SimpleCommand) -> bool {
    let is_outward = || {
        !command.arguments().iter().any(|word| {
            matches!(
                word.as_str(),
                "--dry-run" | "--dry-run=client" | "--dry-run=server" | "--dryrun" | "--help"
            )
        }) && OUTWARD.lines().filter(|line| !line.starts_with('#')).any(|pattern| fits(pattern, command))
    };
    let Some(patterns) = &rules.ask_commands else { return is_outward() };
    patterns.iter().any(|pattern| if pattern == "default" { is_outward() } else { fits(pattern, command) })
}

/// The pattern's first word is the program. Each further one must be among the arguments.
fn fits(pattern: &str, command: &SimpleCommand) -> bool {
    let is_like = |choices: &str, word: &str| {
        let is_like_glob =
            |glob: &str| Glob::new(glob).is_ok_and(|glob| glob.compile_matcher().is_match(word));
        choices
            .split('|')
            .any(|choice| choice == word || (choice.contains(['*', '?']) && is_like_glob(choice)))
    };
    let mut words = pattern.split_whitespace();
    words.next().is_some_and(|program| is_like(program, command.program()))
        && words.all(|choices| command.arguments().iter().any(|word| is_like(choices, word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(rules: &Rules, line: &str) -> PermissionDecision {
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
            assert!(matches!(rule(&usual, line), PermissionDecision::Ask(_)), "{line}");
        }
        for line in [
            "git push --follow-tags origin fix-form",
            "rm -rf build",
            "echo git push --force",
            "git commit -m 'push --force'",
            "cargo publish --dry-run",
            "aws s3 ls",
        ] {
            assert_eq!(rule(&usual, line), PermissionDecision::Run, "{line}");
        }
    }

    #[test]
    fn prohibitions_hold_for_every_part_of_a_line() {
        let listed = Rules { allowed_commands: vec!["ls".into(), "git".into()], ..Rules::default() };
        assert_eq!(rule(&listed, "cd a && A=1 ls | git hash-object --stdin"), PermissionDecision::Run);
        let patterned = Rules { deny_patterns: vec!["^rm ".into()], ..Rules::default() };
        assert_eq!(rule(&patterned, "ls rm a"), PermissionDecision::Run);
        for line in ["ls; rm a", "ls $(rm a)", "ls | xargs rm a", "sh -c 'r\\m a'", "ls\nrm a"] {
            for rules in [&listed, &patterned] {
                assert!(matches!(rule(rules, line), PermissionDecision::Refuse(_)), "{line}");
            }
        }
    }
}
