//! What every subcommand starts from.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Error, Result};
use crate::config::{
    self, Config, Connection, Delivery, Environment, Flags, Home, LibraryConfig, McpConfig, ModelConfig,
    Preferences, Secrets, Sources, Warnings,
};
use crate::journal::Journal;
use crate::messages::ConfigOverrides;
use crate::messages::text::{clip, did_you_mean};
use crate::sandbox::is_run_by_agent;
use crate::tools;
use crate::ui::{self, Palette, Tone};

#[derive(Clone)]
pub struct Context {
    pub env: Environment,
    pub home: Home,
    flags: Flags,
    /// Takes the notes and warnings while a TUI has the terminal.
    voice: Option<NoticeSink>,
}

type NoticeSink = Arc<dyn Fn(Tone, &str) + Send + Sync>;

impl Context {
    pub fn new(env: &Environment, flags: Flags) -> Result<Self> {
        Ok(Self { env: env.clone(), home: Home::find(env)?, flags, voice: None })
    }

    pub fn with_notices(&self, voice: impl Fn(Tone, &str) + Send + Sync + 'static) -> Self {
        Self { voice: Some(Arc::new(voice)), ..self.clone() }
    }

    /// As if `--model` had named it.
    pub fn with_model(&self, name: String) -> Self {
        Self { flags: Flags { model: Some(name), ..self.flags.clone() }, ..self.clone() }
    }

    /// As if these flags had been given. Where they name nothing, ours stand.
    pub fn with_setup(&self, ConfigOverrides { model, config }: &ConfigOverrides) -> Self {
        let own = self.flags.clone();
        Self {
            flags: Flags { model: model.clone().or(own.model), config: config.clone().or(own.config), ..own },
            ..self.clone()
        }
    }

    /// For work that somebody else has set up, which `--model` was not meant for.
    pub fn without_model(&self) -> Self {
        Self { flags: Flags { model: None, ..self.flags.clone() }, ..self.clone() }
    }

    pub fn with_env(&self, env: Environment) -> Self {
        Self { env, ..self.clone() }
    }

    pub fn setup(&self) -> ConfigOverrides {
        self.flags.setup()
    }

    /// Whether a question could be put at the terminal, line by line.
    pub fn can_ask(&self) -> bool {
        self.voice.is_none() && ui::keyboard::is_ours()
    }

    pub fn preferences(&self, workspace: &Path) -> Preferences {
        Preferences::load(self.sources(workspace))
    }

    /// For what only a person may do. Without a kernel sandbox, this is all that stops the agent's command.
    pub fn refuse_agents(&self, command: &str) -> Result<()> {
        if is_run_by_agent() {
            return Err(Error::Usage(format!(
                "`{}` is for the user, and an agent cannot run it",
                format!("hakase {command}").trim_end()
            )));
        }
        Ok(())
    }

    pub fn journal(&self) -> Result<Journal> {
        Ok(Journal::open(&self.home)?)
    }

    /// Prints the warnings.
    pub fn config(&self, workspace: &Path) -> Result<Config> {
        self.warning(|warnings| self.config_quietly(workspace, warnings))
    }

    pub fn config_quietly(&self, workspace: &Path, warnings: &mut Warnings) -> Result<Config> {
        let config = Config::load(self.sources(workspace), warnings)?;
        let is_known = |name: &str| {
            let fits =
                |tool: &str| name.strip_suffix('*').map_or(tool == name, |prefix| tool.starts_with(prefix));
            name.starts_with("mcp_") || tools::names().any(fits)
        };
        for name in config.terms.rules.permissions.keys().filter(|name| !is_known(name)) {
            let hint = did_you_mean(name, tools::names());
            warnings.0.push(format!(
                "\"sandbox.permissions\" names \"{}\", which is no tool{hint}",
                clip(name, 60)
            ));
        }
        Ok(config)
    }

    /// To the main model's server. Prints the warnings.
    pub fn connection(&self, workspace: &Path) -> Result<Connection> {
        self.warning(|warnings| Ok(Connection::load(self.sources(workspace), warnings)?))
    }

    /// The settings that each of these models would have on the main model's server.
    pub fn models_on_server(&self, names: &[&str]) -> Result<Vec<ModelConfig>> {
        Ok(Connection::others(self.sources(&self.current_folder()?), names)?)
    }

    /// Prints the warnings.
    pub fn tooling(&self, workspace: &Path) -> Result<McpConfig> {
        self.warning(|warnings| Ok(McpConfig::load(self.sources(workspace), warnings)?))
    }

    /// Prints the warnings.
    pub fn library(&self, workspace: &Path) -> Result<LibraryConfig> {
        self.warning(|warnings| Ok(LibraryConfig::load(self.sources(workspace), warnings)?))
    }

    pub fn delivery(&self, workspace: &Path) -> Result<Delivery> {
        Ok(Delivery::load(self.sources(workspace), &mut Warnings::default())?)
    }

    pub fn retention(&self) -> Result<Option<Duration>> {
        Ok(config::retention(&self.env, &self.home, &self.flags)?)
    }

    fn sources<'a>(&'a self, workspace: &'a Path) -> Sources<'a> {
        Sources { env: &self.env, home: &self.home, workspace, flags: &self.flags }
    }

    fn warning<T>(&self, load: impl FnOnce(&mut Warnings) -> T) -> T {
        let mut warnings = Warnings::default();
        let loaded = load(&mut warnings);
        warnings.0.iter().for_each(|warning| self.warn(warning));
        loaded
    }

    pub fn names_a_config(&self) -> bool {
        self.flags.config.is_some()
    }

    pub fn model_flag(&self) -> Option<String> {
        self.flags.model.clone()
    }

    /// For a command that stores the user's text and needs no model.
    pub fn secrets(&self, workspace: &Path) -> Secrets {
        Secrets::configured(self.sources(workspace))
    }

    pub fn current_folder(&self) -> Result<PathBuf> {
        self.folder(None)
    }

    /// The real path of the folder that is named, or else of the current one.
    pub fn folder(&self, named: Option<&Path>) -> Result<PathBuf> {
        let folder = match named {
            Some(path) => path.join(".").canonicalize().map_err(|error| {
                Error::Usage(format!("{} cannot be used as a folder: {error}; name another", path.display()))
            })?,
            None => std::env::current_dir().map_err(|error| {
                Error::Usage(format!("the current folder cannot be used: {error}; change to another"))
            })?,
        };
        match folder.to_str() {
            Some(_) => Ok(folder),
            None => Err(Error::Usage(format!("the name of {} is not UTF-8; rename it", folder.display()))),
        }
    }

    /// The palette of standard output.
    pub fn palette(&self) -> Palette {
        Palette::new(&self.env, &io::stdout())
    }

    pub fn warn(&self, text: &str) {
        self.say(Tone::Warning, "warning:", text);
    }

    /// Tells the user something on standard error.
    pub fn note(&self, text: &str) {
        self.say(Tone::Quiet, "hakase:", text);
    }

    fn say(&self, tone: Tone, label: &str, text: &str) {
        match &self.voice {
            Some(voice) => voice(tone, text),
            None => ui::say(&self.env, tone, label, text),
        }
    }
}
