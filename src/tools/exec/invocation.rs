//! Turns the arguments of a command into a job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::state::Shell;
use crate::messages::ShellState;
use crate::sandbox::ProcessSpec;
use crate::sandbox::shell::quote;
use crate::tools::{ToolContext, ToolError};

/// Just under what Linux allows in one argument.
const MAX_COMMAND_BYTES: usize = 128_000;

pub struct Invocation<'a> {
    pub command: &'a str,
    pub args: &'a [String],
    pub working_dir: &'a str,
    pub env: &'a BTreeMap<String, String>,
    pub is_check: bool,
}

impl Invocation<'_> {
    /// What the shell will do, as one line.
    pub fn line(&self) -> String {
        self.args.iter().fold(self.command.trim().to_owned(), |line, arg| format!("{line} {}", quote(arg)))
    }

    /// With its folder and its variables.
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

    /// For the sandbox, which is yet to confine it.
    pub fn audited(
        &self,
        call: &ToolContext,
        shell: &Shell,
        preamble: &str,
    ) -> Result<ProcessSpec, ToolError> {
        let job = self.job(call, shell, preamble)?;
        call.paths()
            .audit(&self.line(), &job.folder)
            .map_err(|refusal| format!("Nothing was run: {refusal}"))?;
        Ok(job)
    }

    /// `preamble` is run first, by the same shell.
    pub fn job(&self, call: &ToolContext, shell: &Shell, preamble: &str) -> Result<ProcessSpec, ToolError> {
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
            named => call.paths().resolve_folder(named)?,
        };
        if !folder.is_dir() {
            return Err(format!("{} is not a folder, so nothing was run.", folder.display()).into());
        }
        // In a check, a later stage of a pipe must not hide the failure of an earlier one.
        let options: &[&str] = if self.is_check { &["-o", "pipefail", "-c"] } else { &["-c"] };
        let options = options.iter().map(|option| (*option).to_owned());
        let (program, args) = if args.is_empty() {
            (bash(), options.chain([format!("{preamble}{command}")]).collect())
        } else if command.contains('/') && folder.join(command).is_file() {
            (folder.join(command), args.to_vec())
        } else {
            let script = format!("{preamble}{} \"$@\"", command.trim_end());
            (bash(), options.chain([script, "sh".to_owned()]).chain(args.iter().cloned()).collect())
        };
        let (mut env, unset) = shell.variables();
        env.extend(self.env.clone());
        Ok(ProcessSpec { program, args, folder, env, unset, ..ProcessSpec::default() })
    }
}

/// Models write bash, whatever they are told.
fn bash() -> PathBuf {
    if Path::new("/bin/bash").exists() { "/bin/bash".into() } else { "/bin/sh".into() }
}
