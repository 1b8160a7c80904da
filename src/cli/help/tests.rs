//! Checks the help and the manual against the arguments that the program really takes.

use std::path::Path;

use clap::error::ErrorKind;

use super::*;
use crate::sandbox::shell;

/// The words of each `hakase` command in a piece of shell.
fn commands(text: &str) -> Vec<Vec<String>> {
    let text = text.replace("\\\n", " ");
    let all = text.lines().flat_map(shell::commands).map(|command| command.words);
    all.filter(|words| words.first().is_some_and(|program| program == "hakase")).collect()
}

#[test]
fn every_command_has_an_example_and_every_example_is_valid() {
    let examples = commands(&format!("{EXAMPLES}{OVERVIEW}"));
    for words in &examples {
        assert!(Arguments::command().try_get_matches_from(words).is_ok(), "{words:?}");
    }
    for command in Arguments::command().get_subcommands().filter(|command| !command.is_hide_set()) {
        assert!(
            examples.iter().any(|words| words.get(1).is_some_and(|name| name == command.get_name())),
            "{command}"
        );
    }
}

/// A block of shell must be valid as it stands. A mention in the text may lack arguments, or have placeholders.
#[test]
fn every_command_in_the_manual_exists_with_its_flags() {
    use pulldown_cmark::Event::{Code, End, Start, Text};
    use pulldown_cmark::{Tag, TagEnd};

    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["README.md", "AGENTS.md", "docs", "skills"].map(|name| ignore::Walk::new(root.join(name)));
    let (mut checked, mut faults) = (0, Vec::new());
    for file in
        files.into_iter().flatten().flatten().filter(|file| {
            file.path().extension() == Some("md".as_ref()) && file.file_name() != "commands.md"
        })
    {
        let (text, mut is_in_block) = (std::fs::read_to_string(file.path()).unwrap(), false);
        for event in pulldown_cmark::Parser::new(&text) {
            let code = match event {
                Start(Tag::CodeBlock(_)) | End(TagEnd::CodeBlock) => {
                    is_in_block = !is_in_block;
                    continue;
                }
                // In a transcript, only the lines after a shell prompt are commands.
                Text(code) if is_in_block && code.starts_with("$ ") => code
                    .replace("\\\n", " ")
                    .lines()
                    .filter_map(|line| line.strip_prefix("$ "))
                    .collect::<Vec<_>>()
                    .join("\n"),
                Text(code) if is_in_block => code.into_string(),
                Code(code) => code.replace(['[', ']', '…'], ""),
                _ => continue,
            };
            for words in commands(&code) {
                checked += 1;
                let is_sound = match Arguments::command().try_get_matches_from(&words) {
                    // A mistyped command would pass as a prompt for the TUI.
                    Ok(found) => found
                        .get_one::<String>("prompt")
                        .is_none_or(|text| text.contains(|c: char| !c.is_lowercase())),
                    Err(error)
                        if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) =>
                    {
                        true
                    }
                    Err(error) => {
                        !is_in_block
                            && !matches!(
                                error.kind(),
                                ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand
                            )
                    }
                };
                faults.extend((!is_sound).then(|| format!("{}: {}", file.path().display(), words.join(" "))));
            }
        }
    }
    assert!(checked > 100 && faults.is_empty(), "{checked} commands: {faults:#?}");
}

#[test]
fn every_command_is_in_one_group() {
    let mut grouped: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
    let command = Arguments::command();
    let mut all: Vec<&str> = command
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .map(clap::Command::get_name)
        .collect();
    grouped.sort();
    all.sort();
    assert_eq!(grouped, all);
}

/// Appends the section of the manual for one command, and those for its subcommands.
fn write_section(page: &mut String, command: &clap::Command, name: &str) {
    let about = command.get_about().unwrap_or_default();
    let usage = command.clone().render_usage().to_string();
    let usage: Vec<&str> = usage.trim_start_matches("Usage:").lines().map(str::trim).collect();
    *page += &format!("\n### {name}\n\n{about}.\n\n```text\n{}\n```\n", usage.join("\n"));
    let is_own = |argument: &&clap::Arg| {
        let is_inherited = argument.is_global_set()
            && name != "hakase"
            && ["config", "model", "debug"].contains(&argument.get_id().as_str());
        !argument.is_hide_set() && !is_inherited && argument.get_id() != "help"
    };
    let arguments: Vec<_> = command.get_arguments().filter(is_own).collect();
    if !arguments.is_empty() {
        *page += "\n| Argument | Meaning |\n|---|---|\n";
    }
    for argument in arguments {
        let mut help =
            argument.get_help().unwrap_or_else(|| panic!("{name} {argument} has no help")).to_string();
        if argument.get_action().takes_values() {
            let values: Vec<String> =
                argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            if !values.is_empty() {
                help += &format!(" [one of: {}]", values.join(", "));
            }
            if let Some(default) = argument.get_default_values().first().filter(|default| !default.is_empty())
            {
                help += &format!(" [default: {}]", default.display());
            }
        }
        let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        *page += &format!("| `{short}{argument}` | {} |\n", help.replace('|', "\\|"));
    }
    for inner in command
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .filter(|inner| name != "hakase" && inner.get_name() != "help")
    {
        write_section(page, inner, &format!("{name} {}", inner.get_name()));
    }
}

#[test]
fn the_page_of_commands_is_current() {
    let mut command = Arguments::command();
    command.build();
    let mut page = "# Commands\n\nThis page lists every command and flag, and is generated from the code. `hakase COMMAND --help` shows the \
                    same, with\nexamples. `--config`, `--model` and `--debug` go with any command.\n\n## Opening the TUI\n"
        .to_owned();
    write_section(&mut page, &command, "hakase");
    for (title, names) in GROUPS {
        page += &format!("\n## {title}\n");
        for name in *names {
            write_section(&mut page, command.find_subcommand(name).unwrap(), &format!("hakase {name}"));
        }
    }
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&file, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == page,
        "run `UPDATE_DOCS=1 cargo test --lib page_of_commands`"
    );
}
