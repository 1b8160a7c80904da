//! The command line as it describes itself: `--help` with examples, and `hakase completions`.

use std::any::TypeId;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches};
use clap_complete::Shell;

use super::{Arguments, Context, Error, Result};
use crate::config::Environment;
use crate::ui;

/// Each line is shown in the help of its command.
const EXAMPLES: &str = include_str!("examples.txt");
const OVERVIEW: &str = "Examples:
  hakase
  hakase run \"find the failing test and fix it\"
  hakase cron add \"every weekday at 8\" \"What is new in Rust?\"
  hakase resume

Exit codes: 0 completed, 1 failed, 2 wrong usage or config, 3 paused, 130 interrupted";

#[derive(clap::Args)]
pub struct Completions {
    /// [default: yours]
    #[arg(ignore_case = true)]
    shell: Option<Shell>,
}

impl Completions {
    pub fn execute(self, context: &Context) -> Result {
        let shell = self.shell.or_else(|| Shell::from_shell_path(context.env.get("SHELL")?));
        let shell =
            shell.ok_or(Error::Usage("name the shell, as in `hakase completions bash`".to_owned()))?;
        // zsh would take a command's name for the TUI's prompt.
        let (whole, mut script) = (Arguments::command(), Vec::new());
        let mut command = clap::Command::default()
            .name("hakase")
            .version(env!("CARGO_PKG_VERSION"))
            .args(whole.get_arguments().filter(|argument| !argument.is_positional()))
            .subcommands(whole.get_subcommands());
        clap_complete::generate(shell, &mut command, "hakase", &mut script);
        ui::print(String::from_utf8_lossy(&script).trim_end())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Exits if the arguments are wrong, or ask for help.
pub fn parse() -> Arguments {
    let command =
        Arguments::command().after_help(OVERVIEW).mut_subcommands(|one| with_examples("hakase", one));
    Arguments::from_arg_matches(&expanding_tilde(command).get_matches()).unwrap_or_else(|error| error.exit())
}

/// Expands `~` in every path argument, since a shell leaves it alone in quotes and in `--option=~/path`.
fn expanding_tilde(command: clap::Command) -> clap::Command {
    let expand = |path: PathBuf| Environment::of_this_process().expand_tilde(path);
    let command = command.mut_args(|argument| match argument.get_value_parser().type_id() {
        kind if kind == TypeId::of::<PathBuf>() => {
            argument.value_parser(PathBufValueParser::new().map(expand))
        }
        _ => argument,
    });
    command.mut_subcommands(expanding_tilde)
}

fn with_examples(parent: &str, command: clap::Command) -> clap::Command {
    let name = format!("{parent} {}", command.get_name());
    let is_own =
        |line: &&str| line.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let lines: String = EXAMPLES.lines().filter(is_own).flat_map(|line| ["\n  ", line]).collect();
    if lines.is_empty() {
        return command;
    }
    command.after_help(format!("Examples:{lines}")).mut_subcommands(|inner| with_examples(&name, inner))
}

#[cfg(test)]
mod tests {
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
        for command in Arguments::command().get_subcommands() {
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
        let files =
            ["README.md", "AGENTS.md", "docs", "skills"].map(|name| ignore::Walk::new(root.join(name)));
        let (mut checked, mut faults) = (0, Vec::new());
        for file in files
            .into_iter()
            .flatten()
            .flatten()
            .filter(|file| file.path().extension() == Some("md".as_ref()))
        {
            let (text, mut is_in_block) = (std::fs::read_to_string(file.path()).unwrap(), false);
            for event in pulldown_cmark::Parser::new(&text) {
                let code = match event {
                    Start(Tag::CodeBlock(_)) | End(TagEnd::CodeBlock) => {
                        is_in_block = !is_in_block;
                        continue;
                    }
                    Text(code) if is_in_block => code.replace("$ hakase", "hakase"),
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
                    faults.extend(
                        (!is_sound).then(|| format!("{}: {}", file.path().display(), words.join(" "))),
                    );
                }
            }
        }
        assert!(checked > 100 && faults.is_empty(), "{checked} commands: {faults:#?}");
    }
}
