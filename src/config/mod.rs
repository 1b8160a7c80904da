//! Settings: read from their layers and validated once, then passed down.

mod address;
mod budget;
mod catalogue;
mod chatgpt;
mod config_edit;
mod credentials;
mod delivery;
mod file;
mod home;
mod keys;
mod layers;
mod library;
mod local;
mod mcp;
mod model;
mod models;
mod network;
mod notify;
mod preferences;
mod price;
mod rules;
mod sandbox;
mod search;
pub mod secret_values;
mod secrets;
mod trust;
mod vendors;

use std::path::PathBuf;
use std::time::Duration;

pub use budget::{
    DEFAULT_CAP_TOKENS, DEFAULT_CAP_USD, DailyBudget, parse_age, parse_count, parse_dollars, parse_duration,
};
pub use catalogue::Catalogue;
pub use chatgpt::{ChatGptAccount, ChatGptTokens};
pub use config_edit::{Choice, ConfigEdit, KeySource};
pub use credentials::Key;
pub use delivery::{Delivery, Security, Smtp};
pub use home::{Environment, Home};
use layers::Settings;
pub use layers::{Flags, Sources};
pub use library::LibraryConfig;
pub use local::{LocalModel, ModelSource};
pub use mcp::{McpConnectionConfig, McpServer, Transport, edit as mcp_edit};
pub use model::{BASE_DELAY, Effort, LoopGuard, ModelConfig, Remote, Server, Thinking, merge};
pub use models::ModelsConfig;
pub use network::{Network, WebLimits};
pub use notify::NotifyTarget;
pub use preferences::Preferences;
pub use price::{Price, Rates};
pub use sandbox::UndoLimits;
pub use search::{Backend, Search};
pub use secrets::{Redactor, Secrets, is_withheld_variable};
pub use trust::Trust;
pub use vendors::{Provider, VENDORS};

use crate::messages::{ConfigOverrides, Role, SandboxConfig, Toolset, TurnConfig};

/// Below this many tokens, the tools that few tasks need would crowd the work out.
const MEDIUM_WINDOW: u64 = 24_000;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    const NO_PROVIDER: &str = "no provider is configured";

    /// Whether `hakase setup` is all that is missing.
    pub fn wants_setup(&self) -> bool {
        self.0.starts_with(Self::NO_PROVIDER)
    }
}

/// What is odd in the settings, and does not stop a run.
#[derive(Default)]
pub struct Warnings(pub Vec<String>);

impl Warnings {
    /// Models that share a server run into the same warnings.
    fn push(&mut self, warning: String) {
        if !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }
}

#[derive(Debug)]
pub struct Config {
    pub models: ModelsConfig,
    pub network: Network,
    pub search: Search,
    pub delivery: Delivery,
    pub mcp_servers: Vec<McpServer>,
    pub library: LibraryConfig,
    pub terms: TurnConfig,
    pub daily_budget: DailyBudget,
    /// The budget of an unattended run that has no other.
    pub unattended_tokens: u64,
    /// The flags that these settings were read with.
    pub setup: ConfigOverrides,
    pub secrets: Secrets,
    /// Closed to tools and commands, like the user's other credentials.
    pub key_files: Vec<PathBuf>,
    pub undo: UndoLimits,
    pub debug: bool,
    /// The keys of `models`.
    pub model_names: Vec<String>,
    /// Those that gave a setting.
    pub files: Vec<PathBuf>,
}

/// What it takes to call one server.
#[derive(Debug)]
pub struct Connection {
    /// Its name is empty if none is set and the provider has no default.
    pub model: ModelConfig,
    pub network: Network,
    pub secrets: Secrets,
}

/// What it takes to start the MCP servers, which needs no model.
pub struct McpConfig {
    pub servers: Vec<McpServer>,
    pub network: Network,
    pub secrets: Secrets,
    pub sandbox: SandboxConfig,
}

impl Config {
    /// Reads every layer. Warnings are collected even when an error follows, since they often explain it.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let (settings, workspace) = (Settings::load(sources, warnings)?, sources.workspace);
        let models = ModelsConfig::resolve(&settings, warnings)?;
        let window = models.of(Role::Orchestrator).context_tokens;
        let terms = TurnConfig {
            toolsets: toolsets(&settings, window),
            roots: sandbox::roots(&settings, workspace),
            sandbox: sandbox::terms(&settings),
            rules: rules::resolve(&settings, warnings)?,
            instruction: settings.text("instruction").unwrap_or_default().to_owned(),
            context_tokens: window,
            max_parallel_agents: settings.number("max_parallel_agents").unwrap_or(8),
            // The Go program reads 0 as "the default" in both of these.
            delegate_timeout_seconds: settings
                .number("delegate_timeout_seconds")
                .filter(|&n| n > 0)
                .unwrap_or(300),
            clarify_expiry_seconds: settings
                .number("clarify.expiry_seconds")
                .filter(|&n| n > 0)
                .unwrap_or(120),
            job_wait_seconds: settings
                .number("job_wait_seconds")
                .unwrap_or_else(TurnConfig::default_job_wait_seconds),
            limits: budget::default_limits(&settings),
        };
        let network = Network::resolve(&settings, warnings)?;
        let (secrets, debug) = (Secrets::in_settings(&settings), settings.is_on("debug"));
        Ok(Self {
            models,
            library: LibraryConfig::resolve(&settings, workspace, network.clone())?,
            network,
            delivery: Delivery::resolve(&settings, warnings)?,
            search: Search::resolve(&settings, warnings)?,
            mcp_servers: mcp::resolve(&settings, workspace, warnings),
            terms,
            daily_budget: budget::daily(&settings),
            unattended_tokens: settings
                .number("budget.unattended_tokens")
                .unwrap_or(delivery::UNATTENDED_TOKENS),
            setup: sources.flags.setup(),
            secrets,
            key_files: sandbox::key_files(&settings, workspace),
            undo: UndoLimits::of(&settings),
            debug,
            model_names: settings.model_names.into_iter().collect(),
            files: settings.files,
        })
    }

    pub fn tooling(&self) -> McpConfig {
        McpConfig {
            servers: self.mcp_servers.clone(),
            network: self.network.clone(),
            secrets: self.secrets.clone(),
            sandbox: self.terms.sandbox.clone(),
        }
    }

    pub fn has_dollar_budget(&self) -> bool {
        self.terms.limits.usd.or(self.daily_budget.usd).is_some()
    }

    /// A dollar budget that could not be kept is refused.
    pub fn check_prices(&self) -> Result<(), ConfigError> {
        let has_budget = self.has_dollar_budget();
        let Some((_, model)) = self.models.all().find(|(_, model)| has_budget && model.price.is_none())
        else {
            return Ok(());
        };
        Err(ConfigError(format!(
            "a dollar budget needs the price of {name}, which is not known. Try `hakase models --refresh`, or in config.json write\n  \"prices\": \
             {{\"{name}\": {{\"input\": 3, \"output\": 15}}}}\nwith its dollars for a million tokens, or \"reported\" \
             if the server reports each call's cost. Or limit the tokens instead",
            name = model.name
        )))
    }
}

impl McpConfig {
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let settings = Settings::load(sources, warnings)?;
        Ok(Self {
            servers: mcp::resolve(&settings, sources.workspace, warnings),
            network: Network::resolve(&settings, warnings)?,
            secrets: Secrets::in_settings(&settings),
            sandbox: sandbox::terms(&settings),
        })
    }
}

impl Connection {
    /// To the main model's server.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        Self::resolve(&Settings::load(sources, warnings)?, warnings)
    }

    /// The settings that each of these models would have on the main model's server.
    pub fn others(sources: Sources, names: &[&str]) -> Result<Vec<ModelConfig>, ConfigError> {
        models::beside_main(&Settings::load(sources, &mut Warnings::default())?, names)
    }

    fn resolve(settings: &Settings, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        Ok(Self {
            model: models::main(settings, warnings)?,
            network: Network::resolve(settings, warnings)?,
            secrets: Secrets::in_settings(settings),
        })
    }
}

/// The variables that give a setting or a key.
pub fn variables() -> impl Iterator<Item = &'static str> {
    let of_vendors =
        VENDORS.iter().flat_map(|vendor| vendor.key_variables.iter().copied().chain([vendor.url_variable]));
    keys::VARIABLES.iter().map(|(name, _)| *name).chain(of_vendors)
}

/// `retention_days`, which no workspace can set, since it is about the sessions of all.
pub fn retention(env: &Environment, home: &Home, flags: &Flags) -> Result<Option<Duration>, ConfigError> {
    let settings =
        Settings::load(Sources { env, home, workspace: home.path(), flags }, &mut Warnings::default())?;
    let days = settings.number::<u64>("retention_days").filter(|days| *days > 0);
    Ok(days.map(|days| Duration::from_secs(days * 86_400)))
}

fn toolsets(settings: &Settings, window: Option<u64>) -> Vec<Toolset> {
    let Some(names) = settings.list("toolsets") else {
        let all = [
            Toolset::Files,
            Toolset::Exec,
            Toolset::Delegate,
            Toolset::Clarify,
            Toolset::Vision,
            Toolset::Tasks,
            Toolset::Skills,
            Toolset::Knowledge,
            Toolset::Schedule,
        ];
        let room = match window {
            _ if TurnConfig::is_small(window) => 2,
            Some(..MEDIUM_WINDOW) => 6,
            _ => all.len(),
        };
        return all.into_iter().take(room).collect();
    };
    let toolset = |name: &String| serde_json::from_value(name.as_str().into()).ok();
    names.iter().filter_map(toolset).collect()
}
