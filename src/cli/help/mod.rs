//! The command line as it describes itself: `--help` with its groups and examples, and `hakase completions`.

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

/// The headings under which `hakase --help` and the manual list the commands.
const GROUPS: &[(&str, &[&str])] = &[
    ("Getting started", &["setup", "doctor", "models", "login", "logout"]),
    ("Running a task", &["run", "resume", "attach", "send", "stop", "report", "diff", "undo", "rewind"]),
    ("Approvals and trust", &["inbox", "approve", "deny", "permissions", "trust"]),
    ("Looking at sessions", &["sessions", "ps", "board", "usage", "tree", "restart"]),
    ("Working unattended", &["cron", "channel", "daemon", "service", "fleet"]),
    ("The dashboard, the API and editors", &["web", "serve", "token", "acp"]),
    ("Extending the agent", &["agents", "skill", "hooks", "plugin", "mcp", "rules", "knowledge", "memory"]),
    ("Maintenance", &["prune", "import", "completions"]),
];

#[derive(clap::Args)]
pub struct Completions {
    /// The shell [default: yours]
    #[arg(ignore_case = true)]
    shell: Option<Shell>,
}

impl Completions {
    pub fn execute(self, context: &Context) -> Result {
        let shell = self.shell.or_else(|| Shell::from_shell_path(context.env.get("SHELL")?));
        let shell =
            shell.ok_or(Error::Usage("name the shell, as in `hakase completions bash`".to_owned()))?;
        // zsh would take a command's name for the TUI's prompt.
        let whole = Arguments::command();
        let mut script = Vec::new();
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

/// Parses this process's arguments. It exits if they are wrong, or ask for help.
pub fn parse() -> Arguments {
    // The help takes a while to put together, and is needed only if the arguments ask for it or are wrong.
    let has_tilde = std::env::args_os().any(|argument| argument.as_encoded_bytes().contains(&b'~'));
    let command = Arguments::command();
    let matches = if has_tilde { expanding_tilde(command) } else { command }.try_get_matches();
    let matches = matches.unwrap_or_else(|_| expanding_tilde(described_command()).get_matches());
    Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Returns the command line with its help. clap lists subcommands under one heading, so the groups are a template.
fn described_command() -> clap::Command {
    let command = Arguments::command();
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut template = "{about}\n\n{usage-heading} {usage}\n\n".to_owned();
    for (title, names) in GROUPS {
        template += &format!("{heading}{title}:{heading:#}\n");
        for member in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = member.get_about().unwrap_or_default();
            template += &format!("  {literal}{:13}{literal:#}{about}\n", member.get_name());
        }
        template.push('\n');
    }
    template += &format!("{heading}Options:{heading:#}\n{{positionals}}\n{{options}}{{after-help}}");
    command.help_template(template).after_help(OVERVIEW).mut_subcommands(|one| with_examples("hakase", one))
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
mod tests;
