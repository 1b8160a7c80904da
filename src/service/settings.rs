//! Loads the settings that apply in a workspace.

use std::path::{Path, PathBuf};

use super::{Error, Result, Service};
use crate::config::{
    Config, Connection, Delivery, LibraryConfig, McpConfig, ModelConfig, Preferences, Secrets, Sources,
    Warnings,
};
use crate::messages::text::{clip, did_you_mean};
use crate::tools;

impl Service {
    /// Returns the workspace's settings, and tells the caller what is odd in them.
    pub fn config(&self, workspace: &Path) -> Result<Config> {
        self.telling_warnings(|warnings| self.config_quietly(workspace, warnings))
    }

    /// Returns the workspace's settings, and collects what is odd in them.
    pub fn config_quietly(&self, workspace: &Path, warnings: &mut Warnings) -> Result<Config> {
        let config = Config::load(self.sources(workspace), warnings)?;
        let is_known = |name: &str| {
            let pattern = wildmatch::WildMatch::new(name);
            name.starts_with("mcp_") || tools::names().any(|tool| pattern.matches(tool))
        };
        for name in config.turn_config.rules.permissions.keys().filter(|name| !is_known(name)) {
            let hint = did_you_mean(name, tools::names());
            warnings.0.push(format!(
                "\"sandbox.permissions\" names \"{}\", which is no tool{hint}",
                clip(name, 60)
            ));
        }
        Ok(config)
    }

    /// Returns the settings with which a turn would run, and says which model that is if no setting names a provider.
    pub(super) fn config_for_turn(&self, workspace: &Path) -> Result<Config> {
        if !workspace.is_dir() {
            return Err(Error::Failed(format!(
                "the workspace {} is gone. Put it back or, if it was renamed, follow it with `hakase sessions move ID FOLDER` \
                 or `hakase cron edit JOB --workspace FOLDER`",
                workspace.display()
            )));
        }
        let config = self.config(workspace)?;
        if config.models.is_detected {
            let model = &config.models.main;
            let key =
                model.key_source().map(|source| format!(", with the key in {source}")).unwrap_or_default();
            self.note(&format!(
                "no provider is configured, so this uses {} on {} at {}{key}",
                model.name,
                model.provider.name(),
                model.origin()
            ));
        }
        Ok(config)
    }

    /// Returns what it takes to call the main model's server.
    pub fn connection(&self, workspace: &Path) -> Result<Connection> {
        Ok(self.telling_warnings(|warnings| Connection::load(self.sources(workspace), warnings))?)
    }

    /// Returns the settings that each of these models would have on the main model's server.
    pub fn models_on_server(&self, workspace: &Path, names: &[&str]) -> Result<Vec<ModelConfig>> {
        Ok(Connection::models_on_main_server(self.sources(workspace), names)?)
    }

    /// Returns the MCP servers and the network's settings, which need no model.
    pub fn mcp_config(&self, workspace: &Path) -> Result<McpConfig> {
        Ok(self.telling_warnings(|warnings| McpConfig::load(self.sources(workspace), warnings))?)
    }

    pub fn preferences(&self, workspace: &Path) -> Preferences {
        Preferences::load(self.sources(workspace))
    }

    /// Returns the secrets to hide in the user's text, even if the settings name no model or cannot be read.
    pub fn secrets(&self, workspace: &Path) -> Secrets {
        Secrets::configured(self.sources(workspace))
    }

    pub(super) fn library_config(&self, workspace: &Path) -> Result<LibraryConfig> {
        Ok(self.telling_warnings(|warnings| LibraryConfig::load(self.sources(workspace), warnings))?)
    }

    pub(super) fn delivery_config(&self, workspace: &Path) -> Result<Delivery> {
        Ok(Delivery::load(self.sources(workspace), &mut Warnings::default())?)
    }

    fn sources<'a>(&'a self, workspace: &'a Path) -> Sources<'a> {
        Sources { env: &self.env, home: &self.home, workspace, flags: &self.flags }
    }

    fn telling_warnings<T>(&self, load: impl FnOnce(&mut Warnings) -> T) -> T {
        let mut warnings = Warnings::default();
        let loaded = load(&mut warnings);
        for warning in &warnings.0 {
            self.warn(warning);
        }
        loaded
    }
}

/// Returns the real path of a folder that is to be a workspace. `.` stands for the process's current folder.
pub fn real_folder(path: &Path) -> Result<PathBuf> {
    let folder = path.join(".").canonicalize().map_err(|error| {
        Error::Invalid(match path == Path::new(".") {
            true => format!("the current folder cannot be used: {error}; change to another"),
            false => format!("{} cannot be used as a folder: {error}; name another", path.display()),
        })
    })?;
    match folder.to_str() {
        Some(_) => Ok(folder),
        None => Err(Error::Invalid(format!("the name of {} is not UTF-8; rename it", folder.display()))),
    }
}
