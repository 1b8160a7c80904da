//! Loads the settings that apply in a workspace.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::{Error, Result, Service};
use crate::agent_files::AgentCatalog;
use crate::config::{
    Config, Connection, Delivery, LibraryConfig, McpConfig, ModelConfig, Preferences, Secrets, Sources,
    Warnings,
};
use crate::messages::Role;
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
        warnings.0.extend(self.unknown_agents(&config));
        Ok(config)
    }

    /// Returns a warning for each name in the settings that should be an agent's and is not. The agents' files are read
    /// only if a name is not that of a built-in agent.
    fn unknown_agents(&self, config: &Config) -> Vec<String> {
        let of_servers = config.mcp_servers.iter().filter_map(|server| server.connection.as_ref().ok());
        let named = (of_servers.flat_map(|connection| &connection.roles).map(|role| ("roles", role)))
            .chain(config.models.roles.iter().map(|(role, _)| ("role_models", role)))
            .chain(config.library.apply_to.iter().map(|role| ("context_files.apply_to", role)));
        let catalog = LazyCell::new(|| self.library_with(config.library.clone()).agents());
        let is_built_in =
            |role: &Role| role.is_orchestrator() || AgentCatalog::built_in_definition(role).name == *role;
        let problem = |(key, role): (&str, &Role)| {
            Some(format!("\"{key}\" names an agent, and {}", catalog.find(role.as_str()).err()?))
        };
        named.filter(|(_, role)| !is_built_in(role)).filter_map(problem).collect()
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

    /// Fails if no turn could start in this workspace, as without a model.
    pub fn check_ready_to_work(&self, workspace: &Path) -> Result<()> {
        self.require_confirmed(&self.config_for_turn(workspace)?.turn_config, workspace)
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

    /// Works like [`Self::mcp_config`], and adds the servers that agents' files declare.
    pub fn all_servers(&self, workspace: &Path) -> Result<McpConfig> {
        let mut config = self.mcp_config(workspace)?;
        config.servers.extend(self.with_notices(|_| {}).library(workspace)?.agents().servers(&config));
        Ok(config)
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

    pub(super) fn sources<'a>(&'a self, workspace: &'a Path) -> Sources<'a> {
        Sources { env: &self.env, home: &self.home, workspace, flags: &self.flags }
    }

    pub(super) fn telling_warnings<T>(&self, load: impl FnOnce(&mut Warnings) -> T) -> T {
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
