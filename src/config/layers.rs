//! Stacks the layers of settings, and remembers where each value came from.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde_json::Map;

use super::file::{self, Claim};
use super::home::expand_secret;
use super::{ConfigError, Environment, Home, Trust, Warnings, keys, trust};
use crate::messages::ConfigOverrides;

/// The settings that can be given on the command line.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub model: Option<String>,
    pub debug: bool,
}

/// All that the settings are read from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub env: &'a Environment,
    pub home: &'a Home,
    pub workspace: &'a Path,
    pub flags: &'a Flags,
}

impl Flags {
    pub fn setup(&self) -> ConfigOverrides {
        ConfigOverrides {
            model: self.model.clone(),
            config: self.config.as_ref().and_then(|path| std::path::absolute(path).ok()),
        }
    }
}

/// The layers, in the order in which they cover one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Home,
    /// What the workspace's file forbade when it was trusted, now that it has changed.
    Lapsed,
    /// The one layer that may have been written by a stranger, or by the agent.
    Workspace,
    /// The workspace's file, after `hakase trust`.
    Trusted,
    Named,
    Variables,
    Flags,
}

#[derive(PartialEq)]
pub enum Value {
    Text(String),
    Switch(bool),
    Number(u64),
    Dollars(f64),
    List(Vec<String>),
    Object(Map<String, serde_json::Value>),
    Objects(Vec<Map<String, serde_json::Value>>),
}

pub struct Setting {
    pub value: Value,
    pub rank: Rank,
    /// A file and line, a variable or a flag.
    pub origin: String,
    /// What a relative path in the value is relative to.
    pub folder: PathBuf,
}

impl Setting {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn list(&self) -> &[String] {
        if let Value::List(list) = &self.value { list } else { &[] }
    }

    pub fn amount(&self) -> Option<f64> {
        match self.value {
            Value::Number(number) => Some(number as f64),
            Value::Dollars(dollars) => Some(dollars),
            _ => None,
        }
    }
}

/// Each key with every value that it was given, the winning one last. A named model's keys are `models.NAME.KEY`.
pub struct Settings {
    values: HashMap<String, Vec<Setting>>,
    pub model_names: BTreeSet<String>,
    pub files: Vec<PathBuf>,
    pub env: Environment,
    /// Where the sign-in and the fetched catalogue are. `None` for settings that are only being tried out.
    pub home: Option<Home>,
}

impl Settings {
    pub fn empty(env: &Environment) -> Self {
        Self {
            values: HashMap::new(),
            model_names: BTreeSet::new(),
            files: Vec::new(),
            env: env.clone(),
            home: None,
        }
    }

    pub fn in_home(env: &Environment, home: &Home) -> Self {
        Self { home: Some(home.clone()), ..Self::empty(env) }
    }

    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let Sources { env, home, workspace, flags } = sources;
        if let Some(problem) = &env.unread_file {
            return Err(ConfigError(problem.clone()));
        }
        let here = std::env::current_dir().unwrap_or_else(|_| workspace.to_owned());
        let named_file = flags.config.as_ref().map(|path| here.join(env.expand_tilde(path)));
        let project_file = workspace.join("config.json");

        let mut settings = Self::in_home(env, home);
        file::read(&home.config_file(), Claim::Ours, &mut settings, warnings)?;
        if project_file != home.config_file() && named_file.as_ref() != Some(&project_file) {
            let trust = Trust::of(home, workspace);
            trust::uphold(&mut settings, &trust, &project_file, warnings);
            file::read(&project_file, Claim::Shared(&trust), &mut settings, warnings)?;
            trust::restrain(&mut settings, &trust, warnings);
        }
        super::mcp::read_go_file(&home.mcp_file(), &mut settings)?;
        if let Some(path) = named_file {
            file::read(&path, Claim::Named, &mut settings, warnings)?;
        }
        settings.leave_other_provider();
        let mut give = |key: &str, value, rank, origin: &str| {
            settings.set(key, Setting { value, rank, origin: origin.to_owned(), folder: here.clone() });
        };
        for (variable, key) in keys::VARIABLES {
            if let (Some(text), Some(shape)) = (env.get(variable), keys::find(key)) {
                let value = file::parse(shape, text)
                    .map_err(|problem| ConfigError(format!("{variable} {problem}")))?;
                give(key, value, Rank::Variables, variable);
            }
        }
        if let Some(model) = &flags.model {
            give("model_name", Value::Text(model.clone()), Rank::Flags, "--model");
        }
        if flags.debug {
            give("debug", Value::Switch(true), Rank::Flags, "--debug");
        }
        Ok(settings)
    }

    /// A file with a provider and a key of its own does not mean the server and the models of another provider.
    fn leave_other_provider(&mut self) {
        let [.., earlier, last] = self.layers("provider") else { return };
        let (rank, is_other) = (last.rank, earlier.value != last.value);
        let has_key = ["api_key", "key_env", "key_file"]
            .iter()
            .filter_map(|key| self.get(key))
            .any(|key| key.rank == rank);
        if is_other && has_key {
            for key in [
                "base_url",
                "model_name",
                "summary_model",
                "context_tokens",
                "extra_body",
                "provider_options",
            ] {
                self.values.entry(key.to_owned()).or_default().retain(|setting| setting.rank >= rank);
            }
        }
    }

    /// Returns where the same layer had set this key before. An empty string sets nothing, as in the Go program.
    pub fn set(&mut self, key: &str, setting: Setting) -> Option<String> {
        if setting.text() == Some("") {
            return None;
        }
        let values = self.values.entry(key.to_owned()).or_default();
        let twin = values.last().filter(|last| last.rank == setting.rank).map(|last| last.origin.clone());
        values.push(setting);
        twin
    }

    pub fn remove(&mut self, key: &str, rank: Rank) {
        self.values.get_mut(key).into_iter().for_each(|values| values.retain(|setting| setting.rank != rank));
    }

    /// Returns whether there was anything to move.
    pub fn move_layer(&mut self, from: Rank, to: Rank) -> bool {
        let layer = self.values.values_mut().flatten().filter(|setting| setting.rank == from);
        layer.map(|setting| setting.rank = to).count() > 0
    }

    /// Makes an untrusted list add to the lists before it, or else to `unset`.
    pub fn join_lists(&mut self, key: &str, unset: &[&str]) {
        let unset = unset.iter().filter(|_| self.layers(key).len() == 1).map(|item| (*item).to_owned());
        let all = unset.chain(self.layers(key).iter().flat_map(Setting::list).cloned()).collect();
        let last = self.values.get_mut(key).and_then(|values| values.last_mut());
        if let Some(last) = last.filter(|last| last.rank == Rank::Workspace) {
            last.value = Value::List(all);
        }
    }

    pub fn rename_origin(&mut self, key: &str, origin: &str) {
        self.values
            .get_mut(key)
            .into_iter()
            .flatten()
            .for_each(|setting| origin.clone_into(&mut setting.origin));
    }

    /// Every value of every key, also those that a later layer covers.
    pub fn all(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.values.iter().flat_map(|(key, values)| values.iter().map(move |setting| (key.as_str(), setting)))
    }

    /// The values of one key, the winning one last.
    pub fn layers(&self, key: &str) -> &[Setting] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.layers(key).last()
    }

    /// The value that would win if there were no layer after `rank`.
    pub fn get_upto(&self, key: &str, rank: Rank) -> Option<&Setting> {
        self.layers(key).iter().rfind(|setting| setting.rank <= rank)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// A key or a password, with its `${VAR}` filled in. A variable that is not set is an error.
    pub fn secret(&self, key: &str) -> Result<Option<String>, ConfigError> {
        let expanded = self.text(key).map(|text| expand_secret(text, &self.env));
        expanded.transpose().map_err(|problem| self.error(key, &problem))
    }

    pub fn number<N: TryFrom<u64>>(&self, key: &str) -> Option<N> {
        if let Value::Number(number) = self.get(key)?.value { N::try_from(number).ok() } else { None }
    }

    pub fn dollars(&self, key: &str) -> Option<f64> {
        if let Value::Dollars(amount) = self.get(key)?.value { Some(amount) } else { None }
    }

    pub fn list(&self, key: &str) -> Option<&[String]> {
        self.get(key).map(Setting::list)
    }

    pub fn switch(&self, key: &str) -> Option<bool> {
        self.get(key).map(|setting| setting.value == Value::Switch(true))
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.switch(key) == Some(true)
    }

    /// A path, taken relative to the file that gave it.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.path_in(self.get(key)?)
    }

    pub fn path_in(&self, setting: &Setting) -> Option<PathBuf> {
        Some(self.resolve(&setting.folder, setting.text()?))
    }

    pub fn resolve(&self, base: &Path, path: &str) -> PathBuf {
        base.join(self.env.expand_tilde(path))
    }

    /// `problem` completes a sentence that starts with the key.
    pub fn error(&self, key: &str, problem: &str) -> ConfigError {
        let origin = self.get(key).map_or("config.json", |setting| &setting.origin);
        ConfigError(format!("{origin}: \"{key}\" {problem}"))
    }
}
