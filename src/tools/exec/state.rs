//! Carries the working folder and the exported variables from one command to the next.
//!
//! Each command gets a new shell, so that nothing is lost with one. A line that could change the state has its
//! shell write it down before and after, and the difference goes into the call's result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dashmap::DashMap;

use super::not_started;
use crate::messages::{AgentId, ShellState, ToolResult, Variable};
use crate::sandbox::ExchangeFile;
use crate::sandbox::shell::{self, quote};
use crate::tools::{ToolContext, ToolError};

const CHANGE_STATE: &[&str] =
    &["cd", "pushd", "popd", "export", "unset", "declare", "typeset", "set", "source", ".", "eval"];
/// The shell keeps these itself.
const NOT_CARRIED: &[&str] = &["_", "PWD", "SHLVL"];
const SECRET_WORDS: &[&str] =
    &["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL", "COOKIE", "DSN", "WEBHOOK"];
const MAX_VARIABLES: usize = 200;
const MAX_VALUE_BYTES: usize = 8_000;

/// The values that are not stored, by agent and name.
#[derive(Default)]
pub struct Shells(DashMap<(AgentId, String), String>);

/// An agent's shell during one call.
pub struct Shell<'a> {
    call: &'a ToolContext,
    state: ShellState,
    notes: Vec<String>,
}

impl<'a> Shell<'a> {
    pub fn of(call: &'a ToolContext) -> Self {
        let mut shell = Self { call, state: ShellState::clone(&call.shell), notes: Vec::new() };
        let is_lost = |name: &String, variable: &mut Variable| {
            *variable == Variable::Withheld && withheld(call, name).is_none()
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

    /// A command that was meant for one folder must not run in another.
    pub fn refusal(call: &ToolContext, working_dir: &str) -> Option<ToolResult> {
        let folder = call.shell.folder.as_ref().filter(|_| working_dir.is_empty())?;
        if folder.canonicalize().is_ok_and(|real| real == *folder && real.is_dir()) {
            return None;
        }
        let name = call.paths().show(folder);
        let text =
            format!("Nothing was run: your shell was in {name}, which is gone. It is now in the workspace.");
        let state = ShellState { folder: None, ..ShellState::clone(&call.shell) };
        Some(ToolResult { shell: Some(state.into()), ..ToolResult::failure(text) })
    }

    pub fn without_variables(&self) -> Self {
        let state = ShellState { folder: self.state.folder.clone(), variables: BTreeMap::new() };
        Self { call: self.call, state, notes: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        self.state.folder.as_deref().unwrap_or(self.call.paths().workspace())
    }

    /// Those to set, and those to unset.
    pub fn variables(&self) -> (Vec<(String, String)>, Vec<String>) {
        let (mut set, mut unset) = (Vec::new(), Vec::new());
        for (name, variable) in &self.state.variables {
            match variable {
                Variable::Set(value) => set.push((name.clone(), value.clone())),
                Variable::Withheld => {
                    set.extend(withheld(self.call, name).map(|value| (name.clone(), value)))
                }
                Variable::Unset => unset.push(name.clone()),
            }
        }
        (set, unset)
    }

    pub fn take_in(&mut self, snoop: &ShellStateCapture) {
        let Some(before) = snoop.before.read() else { return };
        let Some(after) = snoop.after.read() else {
            return self.notes.push(
                "no cd or export carries over from a shell that ends by exec, a trap or a signal".to_owned(),
            );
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

    pub fn annotate(mut self, mut result: ToolResult) -> ToolResult {
        let place = self.state.folder.as_ref().map(|folder| self.call.paths().show(folder));
        self.notes.extend(place.map(|place| format!("your shell is in {place}")));
        result.text.extend(self.notes.iter().map(|note| format!("\n[{note}]")));
        ToolResult { shell: (self.state != *self.call.shell).then(|| self.state.into()), ..result }
    }

    fn enter(&mut self, folder: &str) {
        let paths = self.call.paths();
        let real = paths.resolve_folder(folder).ok().filter(|real| real.is_dir());
        if real.is_none() {
            self.notes
                .push(format!("your shell is back in the workspace, since {folder} is gone or outside it"));
        }
        self.state.folder = real.filter(|real| real != paths.workspace());
    }

    fn export(&mut self, name: &str, value: &str) {
        let (services, variables) = (&self.call.services, &mut self.state.variables);
        if value.len() > MAX_VALUE_BYTES
            || (variables.len() >= MAX_VARIABLES && !variables.contains_key(name))
        {
            let note = format!("at most {MAX_VARIABLES} variables of {MAX_VALUE_BYTES} bytes carry over");
            return self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
        let variable = if may_be_secret(name, value) || services.secrets.occur_in(value) {
            services.shells.0.insert((self.call.agent.clone(), name.to_owned()), value.to_owned());
            Variable::Withheld
        } else {
            Variable::Set(value.to_owned())
        };
        variables.insert(name.to_owned(), variable);
    }
}

fn withheld(call: &ToolContext, name: &str) -> Option<String> {
    call.services.shells.0.get(&(call.agent.clone(), name.to_owned())).map(|value| value.clone())
}

/// By its name, by a password in an address, or by a long run of mixed letters and digits.
fn may_be_secret(name: &str, value: &str) -> bool {
    let is_random =
        |run: &str| run.len() >= 20 && run.contains(char::is_numeric) && run.contains(char::is_alphabetic);
    let name = name.to_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || (name != "OLDPWD" && name.trim_end_matches('D').ends_with("PW"))
        || (value.contains("://") && value.contains('@'))
        || (!value.starts_with('/') && value.split(|c: char| !c.is_alphanumeric()).any(is_random))
}

/// Where a shell writes down its state.
pub struct ShellStateCapture {
    before: ExchangeFile,
    after: ExchangeFile,
}

impl ShellStateCapture {
    /// `None` if the line cannot change the state, as most cannot.
    pub fn for_line(line: &str, call: &ToolContext) -> Option<Result<Self, ToolError>> {
        let assigns = |name: &str| line.contains(&format!("{name}="));
        let may_change =
            shell::commands(line).iter().any(|command| CHANGE_STATE.contains(&command.program()))
                || call.shell.variables.keys().map(String::as_str).chain(["PATH"]).any(assigns);
        let hatch = || call.services.sandbox.hatch().map_err(not_started);
        may_change.then(|| Ok(Self { before: hatch()?, after: hatch()? }))
    }

    /// They hold the whole environment, so no crash may leave them behind.
    pub fn files(&self) -> Vec<PathBuf> {
        vec![self.before.name().into(), self.after.name().into()]
    }

    /// It has no line break, so that the line numbers in errors stay right.
    pub fn preamble(&self) -> String {
        let dump = |hatch: &ExchangeFile| {
            format!(r#"{{ printf '%s\0' "$PWD"; /usr/bin/env -0; }} 2>/dev/null >{}"#, quote(&hatch.name()))
        };
        format!("{}; trap {} EXIT; ", dump(&self.before), quote(&format!("{} || :", dump(&self.after))))
    }
}

fn parse(dump: &str) -> Option<(&str, BTreeMap<&str, &str>)> {
    let (folder, variables) = dump.strip_suffix('\0')?.split_once('\0')?;
    let is_carried =
        |name: &str| !name.is_empty() && !NOT_CARRIED.contains(&name) && !name.starts_with("BASH_FUNC_");
    let variables = variables.split('\0').filter_map(|variable| variable.split_once('='));
    Some((folder, variables.filter(|(name, _)| is_carried(name)).collect()))
}
