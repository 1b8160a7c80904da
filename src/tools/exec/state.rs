//! Carries the working folder and the exported variables from one command to the next.
//!
//! Each command gets a new shell, so that no state is lost when a shell dies. If a line could change the state, its
//! shell dumps the folder and the environment before and after the line. The difference is stored in the call's
//! result, and applied to the next shell. Values that may be secrets are kept in memory only.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dashmap::DashMap;

use super::not_started;
use crate::messages::{AgentId, ShellState, ToolResult, Variable};
use crate::sandbox::ExchangeFile;
use crate::sandbox::shell::{self, quote};
use crate::tools::{ToolContext, ToolError};

/// The shell builtins that can change the working folder or the environment.
const STATE_CHANGING_BUILTINS: &[&str] =
    &["cd", "pushd", "popd", "export", "unset", "declare", "typeset", "set", "source", ".", "eval"];
/// These variables are not carried over, because the shell sets them itself.
const NOT_CARRIED: &[&str] = &["_", "PWD", "SHLVL"];
const SECRET_WORDS: &[&str] =
    &["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL", "COOKIE", "DSN", "WEBHOOK"];
const MAX_VARIABLES: usize = 200;
const MAX_VALUE_BYTES: usize = 8_000;

/// The values of exported variables that may be secrets, by agent and name. They are kept in memory and never
/// stored.
#[derive(Default)]
pub struct SecretVariables(DashMap<(AgentId, String), String>);

impl SecretVariables {
    /// Gives a sub-agent the values that its parent has.
    pub fn copy(&self, from: &AgentId, to: &AgentId) {
        let own = self.0.iter().filter(|variable| variable.key().0 == *from);
        let copies: Vec<_> =
            own.map(|variable| (variable.key().1.clone(), variable.value().clone())).collect();
        for (name, value) in copies {
            self.0.insert((to.clone(), name), value);
        }
    }
}

/// The state of an agent's shell during one call, and the notes about it for the model.
pub struct Shell<'a> {
    context: &'a ToolContext,
    state: ShellState,
    notes: Vec<String>,
}

impl<'a> Shell<'a> {
    /// Restores the state that the agent's earlier commands left. Secret variables that a restart has lost are
    /// dropped, with a note.
    pub fn of(context: &'a ToolContext) -> Self {
        let mut shell = Self { context, state: ShellState::clone(&context.shell), notes: Vec::new() };
        let is_lost = |name: &String, variable: &mut Variable| {
            *variable == Variable::Withheld && withheld(context, name).is_none()
        };
        let lost: Vec<String> = shell.state.variables.extract_if(.., is_lost).map(|(name, _)| name).collect();
        if !lost.is_empty() {
            shell.notes.push(format!(
                "hakase has restarted and stores no secrets, so set these again: {}",
                lost.join(", ")
            ));
        }
        shell
    }

    /// Returns a failed result if the shell's folder no longer exists, because a command that was meant for one
    /// folder must not run in another. The result moves the shell back to the workspace.
    pub fn refusal(context: &ToolContext, working_dir: &str) -> Option<ToolResult> {
        let folder = context.shell.folder.as_ref().filter(|_| working_dir.is_empty())?;
        if folder.canonicalize().is_ok_and(|real| real == *folder && real.is_dir()) {
            return None;
        }
        let name = context.paths().show(folder);
        let text =
            format!("Nothing was run: your shell was in {name}, which is gone. It is now in the workspace.");
        let state = ShellState { folder: None, ..ShellState::clone(&context.shell) };
        Some(ToolResult { shell: Some(state.into()), ..ToolResult::failure(text) })
    }

    pub fn without_variables(&self) -> Self {
        let state = ShellState { folder: self.state.folder.clone(), variables: BTreeMap::new() };
        Self { context: self.context, state, notes: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        self.state.folder.as_deref().unwrap_or(self.context.paths().workspace())
    }

    /// Returns the variables to set, and the names of those to unset.
    pub fn variables(&self) -> (Vec<(String, String)>, Vec<String>) {
        let mut set = Vec::new();
        let mut unset = Vec::new();
        for (name, variable) in &self.state.variables {
            match variable {
                Variable::Set(value) => set.push((name.clone(), value.clone())),
                Variable::Withheld => {
                    set.extend(withheld(self.context, name).map(|value| (name.clone(), value)))
                }
                Variable::Unset => unset.push(name.clone()),
            }
        }
        (set, unset)
    }

    /// Applies the changes that a finished command made to its folder and environment.
    pub fn apply_changes(&mut self, capture: &ShellStateCapture) {
        let Some(before) = capture.before.read() else { return };
        let Some(after) = capture.after.read() else {
            let note = "no cd or export carries over from a shell that ends by exec, a trap or a signal";
            self.notes.push(note.to_owned());
            return;
        };
        let (Some((old_folder, old)), Some((folder, new))) = (parse(&before), parse(&after)) else { return };
        if folder != old_folder {
            self.enter(folder);
        }
        for name in old.keys().filter(|name| !new.contains_key(*name)) {
            self.state.variables.insert((*name).to_owned(), Variable::Unset);
        }
        for (name, value) in new.iter().filter(|(name, value)| old.get(*name) != Some(value)) {
            self.export(name, value);
        }
    }

    /// Adds the notes to the result, and the new state if it has changed.
    pub fn annotate(mut self, mut result: ToolResult) -> ToolResult {
        if let Some(folder) = &self.state.folder {
            let place = self.context.paths().show(folder);
            self.notes.push(format!("your shell is in {place}"));
        }
        result.text.extend(self.notes.iter().map(|note| format!("\n[{note}]")));
        ToolResult { shell: (self.state != *self.context.shell).then(|| self.state.into()), ..result }
    }

    fn enter(&mut self, folder: &str) {
        let paths = self.context.paths();
        let real = paths.resolve_folder(folder).ok().filter(|real| real.is_dir());
        if real.is_none() {
            self.notes
                .push(format!("your shell is back in the workspace, since {folder} is gone or outside it"));
        }
        self.state.folder = real.filter(|real| real != paths.workspace());
    }

    fn export(&mut self, name: &str, value: &str) {
        let services = &self.context.services;
        let variables = &mut self.state.variables;
        if value.len() > MAX_VALUE_BYTES
            || (variables.len() >= MAX_VARIABLES && !variables.contains_key(name))
        {
            let note = format!("at most {MAX_VARIABLES} variables of {MAX_VALUE_BYTES} bytes carry over");
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
            return;
        }
        let variable = if may_be_secret(name, value) || services.secrets.occur_in(value) {
            services.shells.0.insert((self.context.agent.clone(), name.to_owned()), value.to_owned());
            Variable::Withheld
        } else {
            Variable::Set(value.to_owned())
        };
        variables.insert(name.to_owned(), variable);
    }
}

/// Returns the value of a secret variable, if it is still in memory.
fn withheld(context: &ToolContext, name: &str) -> Option<String> {
    context.services.shells.0.get(&(context.agent.clone(), name.to_owned())).map(|value| value.clone())
}

/// Guesses whether a variable is a secret from its name, from a password in a URL, or from a long run of mixed
/// letters and digits.
fn may_be_secret(name: &str, value: &str) -> bool {
    let is_random =
        |run: &str| run.len() >= 20 && run.contains(char::is_numeric) && run.contains(char::is_alphabetic);
    let name = name.to_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || (name != "OLDPWD" && name.trim_end_matches('D').ends_with("PW"))
        || (value.contains("://") && value.contains('@'))
        || (!value.starts_with('/') && value.split(|c: char| !c.is_alphanumeric()).any(is_random))
}

/// The two files to which a shell dumps its state, before and after a command.
pub struct ShellStateCapture {
    before: ExchangeFile,
    after: ExchangeFile,
}

impl ShellStateCapture {
    /// Creates the files, or returns `None` if the line cannot change the state. Most lines cannot.
    pub fn for_line(line: &str, context: &ToolContext) -> Result<Option<Self>, ToolError> {
        let assigns = |name: &str| line.contains(&format!("{name}="));
        let may_change =
            shell::commands(line).iter().any(|command| STATE_CHANGING_BUILTINS.contains(&command.program()))
                || context.shell.variables.keys().map(String::as_str).chain(["PATH"]).any(assigns);
        if !may_change {
            return Ok(None);
        }
        let create_file = || context.services.sandbox.exchange_file().map_err(not_started);
        Ok(Some(Self { before: create_file()?, after: create_file()? }))
    }

    /// Returns the paths of the files. They hold the whole environment, so they must be removed even after a crash.
    pub fn files(&self) -> Vec<PathBuf> {
        vec![self.before.name().into(), self.after.name().into()]
    }

    /// Returns the shell code that dumps the state now and again at exit. It has no line break, so that the line
    /// numbers in the shell's errors stay right.
    pub fn preamble(&self) -> String {
        let dump = |file: &ExchangeFile| {
            format!(r#"{{ printf '%s\0' "$PWD"; /usr/bin/env -0; }} 2>/dev/null >{}"#, quote(&file.name()))
        };
        format!("{}; trap {} EXIT; ", dump(&self.before), quote(&format!("{} || :", dump(&self.after))))
    }
}

/// Splits a dump into the folder and the variables that carry over.
fn parse(dump: &str) -> Option<(&str, BTreeMap<&str, &str>)> {
    let (folder, variables) = dump.strip_suffix('\0')?.split_once('\0')?;
    let is_carried =
        |name: &str| !name.is_empty() && !NOT_CARRIED.contains(&name) && !name.starts_with("BASH_FUNC_");
    let variables = variables.split('\0').filter_map(|variable| variable.split_once('='));
    Some((folder, variables.filter(|(name, _)| is_carried(name)).collect()))
}
