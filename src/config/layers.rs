//! Loads the settings from all of their sources, in the order in which they override one another.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::error::{ConfigError, Warnings};
use super::file::{self, FileKind};
use super::go_mcp_file;
use super::home::Home;
use super::keys;
use super::other_agents::OtherAgent;
use super::settings::{Layer, Setting, Settings, Value};
use super::setup::Setup;
use super::trust::Trust;
use super::untrusted;
use crate::messages::ConfigOverrides;

/// The settings that a front end gives on top of the files, as on the command line.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub model: Option<String>,
    pub debug: bool,
    /// The MCP servers that an editor has named, in the form of the setting `mcpServers`. They are never stored.
    pub editor_servers: serde_json::Map<String, serde_json::Value>,
}

/// Everything that the settings are read from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub env: &'a Environment,
    pub home: &'a Home,
    pub workspace: &'a Path,
    pub flags: &'a Flags,
}

impl Flags {
    /// Returns the flags in the form in which a session or a job stores them.
    pub fn overrides(&self) -> ConfigOverrides {
        ConfigOverrides {
            model: self.model.clone(),
            config: self.config.as_ref().and_then(|path| std::path::absolute(path).ok()),
        }
    }
}

/// Reads the home config, the workspace's config, the Go hakase's `mcp.json`, the `--config` file, the variables
/// and the flags. What an untrusted workspace may not set is left out, with a warning.
pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Settings, ConfigError> {
    let Sources { env, home, workspace, flags } = sources;
    if let Some(problem) = &env.file_error {
        return Err(ConfigError(problem.clone()));
    }
    let current_dir = std::env::current_dir().unwrap_or_else(|_| workspace.to_owned());
    let named_file = flags.config.as_ref().map(|path| current_dir.join(env.expand_tilde(path)));
    let project_file = home.origin_of(workspace).join("config.json");

    let trust = Trust::of(home, workspace);
    let mut settings = Settings::in_home(env, home);
    file::read(&home.config_file(), FileKind::Home, &mut settings, warnings)?;
    if project_file != home.config_file() && named_file.as_ref() != Some(&project_file) {
        untrusted::keep_lapsed_restrictions(&mut settings, &trust, &project_file, warnings);
        if env.get("HAKASE_IGNORE_WORKSPACE_CONFIG") != Some("1") {
            file::read(&project_file, FileKind::Workspace(&trust), &mut settings, warnings)?;
        }
        untrusted::remove_unsafe_settings(&mut settings, &trust, warnings);
    }
    go_mcp_file::read(&home.mcp_file(), &mut settings)?;
    if let Some(path) = named_file {
        file::read(&path, FileKind::Named, &mut settings, warnings)?;
    }
    forget_earlier_provider(&mut settings);
    let is_used = |agent: &OtherAgent| {
        settings.list("other_agents").is_none_or(|names| names.iter().any(|name| name == agent.name()))
    };
    settings.setup = Setup::find(OtherAgent::ALL.into_iter().filter(is_used).collect(), env, home, trust);
    for (_, problem) in &settings.setup.problems {
        warnings.push(format!("{problem}; the file is left out"));
    }

    let mut set = |key: &str, value, layer, origin: &str| {
        settings.set(key, Setting { value, layer, origin: origin.to_owned(), folder: current_dir.clone() });
    };
    for (variable, key) in keys::VARIABLES {
        if let (Some(text), Some(value_type)) = (env.get(variable), keys::find(key)) {
            let value = file::parse(value_type, text)
                .map_err(|problem| ConfigError(format!("{variable} {problem}")))?;
            set(key, value, Layer::Variables, variable);
        }
    }
    if let Some(model) = &flags.model {
        set("model_name", Value::Text(model.clone()), Layer::Flags, "--model");
    }
    if !flags.editor_servers.is_empty() {
        set("mcpservers", Value::Object(flags.editor_servers.clone()), Layer::Flags, super::mcp::EDITOR);
    }
    if flags.debug {
        set("debug", Value::Switch(true), Layer::Flags, "--debug");
    }
    Ok(settings)
}

/// Drops the server and model settings of earlier files if a later file sets another provider and its own key.
/// Those settings were meant for the earlier provider.
fn forget_earlier_provider(settings: &mut Settings) {
    let [.., earlier, last] = settings.layers("provider") else { return };
    let layer = last.layer;
    let changes_provider = earlier.value != last.value;
    let has_key = ["api_key", "key_env", "key_file"]
        .iter()
        .filter_map(|key| settings.get(key))
        .any(|key| key.layer == layer);
    if changes_provider && has_key {
        for key in
            ["base_url", "model_name", "summary_model", "context_tokens", "extra_body", "provider_options"]
        {
            settings.remove_before(key, layer);
        }
    }
}
