//! Turns the arguments of a command tool into the process that runs the command.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::state::Shell;
use crate::messages::ShellState;
use crate::sandbox::ProcessSpec;
use crate::sandbox::shell::{self, quote};
use crate::tools::{ToolContext, ToolError};

/// The longest command that is accepted. This is just under what Linux allows in one argument.
const MAX_COMMAND_BYTES: usize = 128_000;

// The arguments that `system_exec` and `system_exec_start` share. The model reads the doc comments on its fields.
#[derive(Deserialize, JsonSchema)]
pub struct CommandArguments {
    pub command: String,
    /// Appended literally, with no shell expansion.
    #[serde(default)]
    pub args: Vec<String>,
    /// For this command only; relative to the workspace.
    #[serde(default)]
    pub working_dir: String,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

impl CommandArguments {
    pub fn invocation(&self) -> Invocation<'_> {
        let Self { command, args, working_dir, env } = self;
        Invocation { command, args, working_dir, env, is_check: false }
    }
}

/// A command to run, whether it comes from a tool call, a skill or the user's `--verify`.
pub struct Invocation<'a> {
    pub command: &'a str,
    pub args: &'a [String],
    pub working_dir: &'a str,
    pub env: &'a BTreeMap<String, String>,
    /// Whether the command is a test or another check of the agent's work.
    pub is_check: bool,
}

impl Invocation<'_> {
    /// Returns the command and its quoted arguments as one shell line.
    pub fn line(&self) -> String {
        self.args.iter().fold(self.command.trim().to_owned(), |line, arg| format!("{line} {}", quote(arg)))
    }

    /// Returns the shell line, preceded by its folder and its variables.
    pub fn in_full(&self, shell: &ShellState) -> String {
        let folder = match self.working_dir {
            "" => shell.folder.as_ref().map(|folder| folder.to_string_lossy()),
            "." => None,
            named => Some(named.into()),
        };
        let folder = folder.map(|folder| format!("cd {} && ", quote(&folder))).unwrap_or_default();
        let env: String =
            self.env.iter().map(|(name, value)| format!("{}={} ", quote(name), quote(value))).collect();
        format!("{folder}{env}{}", self.line())
    }

    /// Builds the process after checking the paths that the line names against the sandbox's policy. The caller
    /// must still confine the process.
    pub fn audited_process_spec(
        &self,
        context: &ToolContext,
        shell: &Shell,
        preamble: &str,
    ) -> Result<ProcessSpec, ToolError> {
        let spec = self.process_spec(context, shell, preamble)?;
        context
            .paths()
            .audit(&self.line(), &spec.folder)
            .map_err(|refusal| format!("Nothing was run: {refusal}"))?;
        Ok(spec)
    }

    /// Builds the process that runs the command. The same shell runs `preamble` first.
    pub fn process_spec(
        &self,
        context: &ToolContext,
        shell: &Shell,
        preamble: &str,
    ) -> Result<ProcessSpec, ToolError> {
        let Self { command, args, .. } = *self;
        if command.trim().is_empty() {
            return Err("The command is empty.".into());
        }
        if command.len() > MAX_COMMAND_BYTES {
            let limit = MAX_COMMAND_BYTES;
            return Err(
                format!("A command holds at most {limit} bytes. Write a script file and run that.").into()
            );
        }
        let folder = match self.working_dir {
            "" => shell.folder().to_owned(),
            named => context.paths().resolve_folder(named)?,
        };
        if !folder.is_dir() {
            return Err(format!("{} is not a folder, so nothing was run.", folder.display()).into());
        }
        // In a check, a later stage of a pipe must not hide the failure of an earlier one.
        let options: &[&str] = if self.is_check { &["-o", "pipefail", "-c"] } else { &["-c"] };
        let options = options.iter().map(|option| (*option).to_owned());
        let (program, args) = if args.is_empty() {
            (shell::program(), options.chain([format!("{preamble}{command}")]).collect())
        } else if command.contains('/') && folder.join(command).is_file() {
            (folder.join(command), args.to_vec())
        } else {
            let script = format!("{preamble}{} \"$@\"", command.trim_end());
            (shell::program(), options.chain([script, "sh".to_owned()]).chain(args.iter().cloned()).collect())
        };
        let (mut env, unset) = shell.variables();
        env.extend(self.env.clone());
        Ok(ProcessSpec { program, args, folder, env, unset, ..ProcessSpec::default() })
    }
}
