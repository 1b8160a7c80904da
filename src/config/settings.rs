//! The store of raw settings. It keeps every value that each key was given, and where that value came from.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde_json::Map;

use super::environment::{Environment, expand_secret};
use super::error::ConfigError;
use super::home::Home;
use super::setup::Setup;

/// The source of a value. A later layer overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// The `config.json` in hakase's home.
    Home,
    /// The restrictions that the workspace's file had when it was trusted. They apply once that file has changed.
    Lapsed,
    /// The workspace's file while it is not trusted. Only this layer may have been written by a stranger, or by the
    /// agent.
    Workspace,
    /// The workspace's file, after `hakase trust`.
    Trusted,
    /// The file that `--config` names.
    Named,
    Variables,
    Flags,
}

/// A value that has been checked against its key's type.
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

/// One value of a key, together with its source.
pub struct Setting {
    pub value: Value,
    pub layer: Layer,
    /// The file and line, the variable or the flag that gave the value.
    pub origin: String,
    /// The folder that a relative path in the value starts from.
    pub folder: PathBuf,
}

impl Setting {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn list(&self) -> &[String] {
        if let Value::List(list) = &self.value { list } else { &[] }
    }

    /// Returns a number or a dollar amount, so that two limits can be compared.
    pub fn amount(&self) -> Option<f64> {
        match self.value {
            Value::Number(number) => Some(number as f64),
            Value::Dollars(dollars) => Some(dollars),
            _ => None,
        }
    }
}

/// A map from each key to every value that it was given, with the winning one last. A named model's keys have the
/// form `models.NAME.KEY`.
pub struct Settings {
    values: HashMap<String, Vec<Setting>>,
    /// The keys of `models`, in lower case.
    pub model_names: BTreeSet<String>,
    /// The config files that were read.
    pub files: Vec<PathBuf>,
    pub env: Environment,
    /// The folder that holds the sign-in and the fetched catalogue. It is `None` for settings that are only being
    /// tried out.
    pub home: Option<Home>,
    /// What other agents' files and the plugins declare.
    pub setup: Setup,
}

/// Leaves out the values, among which there are keys.
impl std::fmt::Debug for Settings {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Settings").field("files", &self.files).finish_non_exhaustive()
    }
}

impl Settings {
    pub fn empty(env: &Environment) -> Self {
        Self {
            values: HashMap::new(),
            model_names: BTreeSet::new(),
            files: Vec::new(),
            env: env.clone(),
            home: None,
            setup: Setup::default(),
        }
    }

    pub fn in_home(env: &Environment, home: &Home) -> Self {
        Self { home: Some(home.clone()), ..Self::empty(env) }
    }

    /// Adds a value. If the same layer has set this key before, returns the origin of that earlier value. An empty
    /// string sets nothing, as in the Go hakase.
    pub fn set(&mut self, key: &str, setting: Setting) -> Option<String> {
        if setting.text() == Some("") {
            return None;
        }
        let values = self.values.entry(key.to_owned()).or_default();
        let duplicate =
            values.last().filter(|last| last.layer == setting.layer).map(|last| last.origin.clone());
        values.push(setting);
        duplicate
    }

    /// Removes the values that one layer gave to a key.
    pub fn remove(&mut self, key: &str, layer: Layer) {
        if let Some(values) = self.values.get_mut(key) {
            values.retain(|setting| setting.layer != layer);
        }
    }

    /// Removes the values that the layers before this one gave to a key.
    pub fn remove_before(&mut self, key: &str, layer: Layer) {
        if let Some(values) = self.values.get_mut(key) {
            values.retain(|setting| setting.layer >= layer);
        }
    }

    /// Moves every value of one layer to another, and returns whether there were any.
    pub fn move_layer(&mut self, from: Layer, to: Layer) -> bool {
        let mut has_moved = false;
        for setting in self.values.values_mut().flatten().filter(|setting| setting.layer == from) {
            setting.layer = to;
            has_moved = true;
        }
        has_moved
    }

    /// Makes the untrusted workspace's list extend the lists before it instead of replacing them. If there is none
    /// before it, it extends `default`.
    pub fn join_lists(&mut self, key: &str, default: &[&str]) {
        let default = default.iter().filter(|_| self.layers(key).len() == 1).map(|item| (*item).to_owned());
        let all = default.chain(self.layers(key).iter().flat_map(Setting::list).cloned()).collect();
        let last = self.values.get_mut(key).and_then(|values| values.last_mut());
        if let Some(last) = last.filter(|last| last.layer == Layer::Workspace) {
            last.value = Value::List(all);
        }
    }

    /// Changes the origin that messages give for a key.
    pub fn rename_origin(&mut self, key: &str, origin: &str) {
        for setting in self.values.get_mut(key).into_iter().flatten() {
            origin.clone_into(&mut setting.origin);
        }
    }

    /// Returns every value of every key, including those that a later layer overrides.
    pub fn all(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.values.iter().flat_map(|(key, values)| values.iter().map(move |setting| (key.as_str(), setting)))
    }

    /// Returns the values of one key, with the winning one last.
    pub fn layers(&self, key: &str) -> &[Setting] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.layers(key).last()
    }

    /// Returns the value that would win if there were no layer after `layer`.
    pub fn get_up_to(&self, key: &str, layer: Layer) -> Option<&Setting> {
        self.layers(key).iter().rfind(|setting| setting.layer <= layer)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// Returns a key or a password with its `${VAR}` filled in. A variable that is not set is an error.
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

    /// Returns a key's value as a path. A relative one starts from the folder of the file that gave it.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.path_in(self.get(key)?)
    }

    pub fn path_in(&self, setting: &Setting) -> Option<PathBuf> {
        Some(self.resolve(&setting.folder, setting.text()?))
    }

    /// Expands `~` in a path, and joins a relative one to `base`.
    pub fn resolve(&self, base: &Path, path: &str) -> PathBuf {
        base.join(self.env.expand_tilde(path))
    }

    /// Builds an error that names the key and where it was set. `problem` completes a sentence that starts with the
    /// key.
    pub fn error(&self, key: &str, problem: &str) -> ConfigError {
        let origin = self.get(key).map_or("config.json", |setting| &setting.origin);
        ConfigError(format!("{origin}: \"{key}\" {problem}"))
    }
}
