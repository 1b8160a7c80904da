//! Guesses which of a command's arguments are paths, and which of those it changes.

use super::Access;
use super::shell::SimpleCommand;
use crate::messages::text::is_in;

/// The arguments of these programs are text, or paths on another machine.
const TAKE_NO_PATHS: &str =
    "echo printf tr expr basename dirname df export case for test [ [[ xargs docker podman kubectl ssh";
/// The first argument of these programs is a pattern or a script, unless an option gives one.
const TAKE_A_PATTERN: &str = "grep egrep fgrep rg ag sed awk gawk jq";
/// These programs change every path that they are given.
const CHANGE_ALL: &str = "rm rmdir mv tee touch mkdir chmod chown truncate shred unlink";
/// These programs change only their last path.
const CHANGE_THE_LAST: &str = "cp ln install rsync";
/// Each row lists some programs, and those of their options that take text instead of a path.
const TEXT_OPTIONS: &[(&str, &str)] = &[
    (
        "grep egrep fgrep rg ag",
        "-e --regexp -A -B -C -m --max-count --context -g --glob -t --type --include --exclude --exclude-dir",
    ),
    ("sed", "-e --expression"),
    ("awk gawk", "-F -v"),
    ("cut paste sort join column", "-d -t -s --delimiter"),
    ("git", "-m -am --message --grep -S -G -b"),
    ("find", "-name -iname -path -ipath -regex -printf"),
    ("python python3 node perl ruby", "-c -e -ne -pe -lne -lane"),
    ("touch", "-r -d"),
];
/// These options take text in any program.
const TEXT_OPTIONS_OF_ALL: &str = "--base --base-url --base-href --public-url --public-path --route";

/// Returns the arguments that are probably paths, each with the access that the command needs to it.
pub fn paths(command: &SimpleCommand) -> Vec<(&str, Access)> {
    let program = command.program();
    let arguments = command.arguments();
    let has = |test: fn(&str) -> bool| arguments.iter().any(|word| test(word));
    if is_in(TAKE_NO_PATHS, program) || (program == "jq" && has(|word| word == "--arg")) {
        return Vec::new();
    }
    let own =
        TEXT_OPTIONS.iter().find(|(programs, _)| is_in(programs, program)).map_or("", |(_, options)| options);
    let takes_text = |option: &str| is_in(own, option) || is_in(TEXT_OPTIONS_OF_ALL, option);
    let gives_pattern =
        has(|word| is_in("-e -f --regexp --expression", word.split('=').next().unwrap_or(word)));
    let mut texts_ahead = match program {
        "git" if has(|word| word == "grep") => 1 + usize::from(!gives_pattern),
        _ => usize::from(is_in(TAKE_A_PATTERN, program) && !gives_pattern),
    };
    let changes_all = is_in(CHANGE_ALL, program) || (program == "sed" && has(|word| word.starts_with("-i")));

    let mut paths = Vec::new();
    let mut is_text = false;
    for word in arguments {
        if std::mem::replace(&mut is_text, takes_text(word)) {
            continue;
        } else if word.starts_with('-') {
            let value = word.split_once('=').filter(|(option, _)| !takes_text(option));
            if let Some((_, value)) = value {
                paths.push((value, Access::Read));
            }
        } else if texts_ahead > 0 {
            texts_ahead -= 1;
        } else {
            paths.push((word.as_str(), if changes_all { Access::Write } else { Access::Read }));
        }
    }
    if let [_, .., (_, access)] = &mut paths[..]
        && is_in(CHANGE_THE_LAST, program)
        && !has(|word| word == "-t")
    {
        *access = Access::Write;
    }
    paths
}
