//! Puts the sections together into the settings that a command needs: [`Config`] for a run, [`Connection`] for
//! calling one server, and [`McpConfig`] for starting the MCP servers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::agent_model::AgentModels;
use super::budget::{self, DailyBudget};
use super::delivery::Delivery;
use super::environment::Environment;
use super::error::{ConfigError, Warnings};
use super::home::Home;
use super::hooks::{self, DeclaredHook};
use super::keys;
use super::layers::{self, Flags, Sources};
use super::library::LibraryConfig;
use super::mcp::{self, McpServer};
use super::model::ModelConfig;
use super::models::{self, ModelsConfig};
use super::network::Network;
use super::rules;
use super::sandbox::{self, HookConfinement, UndoLimits};
use super::search::Search;
use super::secrets::Secrets;
use super::settings::{Layer, Settings};
use super::setup::SetupFile;
use super::traces::TraceConfig;
use super::vendors::VENDORS;
use super::worktree::Worktree;
use crate::messages::{AgentDefinition, ConfigOverrides, Role, SandboxConfig, Toolset, TurnConfig};

/// All the validated settings of a run.
#[derive(Clone, Debug)]
pub struct Config {
    pub models: ModelsConfig,
    pub network: Network,
    pub search: Search,
    pub delivery: Delivery,
    pub traces: Option<TraceConfig>,
    pub mcp_servers: Vec<McpServer>,
    pub hooks: Vec<DeclaredHook>,
    pub hook_confinement: HookConfinement,
    pub library: LibraryConfig,
    /// The settings that are stored with each turn.
    pub turn_config: TurnConfig,
    pub daily_budget: DailyBudget,
    /// The budget of an unattended run that has no other.
    pub unattended_tokens: u64,
    /// The flags that these settings were read with.
    pub overrides: ConfigOverrides,
    pub secrets: Secrets,
    /// The files that hold keys. They are closed to tools and commands, like the user's other credentials.
    pub key_files: Vec<PathBuf>,
    pub undo: UndoLimits,
    /// The shell line that prepares a new worktree.
    pub prepare_worktree: Option<String>,
    pub debug: bool,
    /// The keys of `models`.
    pub model_names: Vec<String>,
    /// The config files that were read.
    pub files: Vec<PathBuf>,
    /// The raw settings, against which the models and servers of agent files are resolved.
    settings: Arc<Settings>,
}

/// The settings that are needed to call one model server.
#[derive(Debug)]
pub struct Connection {
    /// The model. Its name is empty if none is set and the provider has no default.
    pub model: ModelConfig,
    pub network: Network,
    pub secrets: Secrets,
}

/// The settings of the programs that extend hakase, which are the MCP servers and the hooks. They can be loaded without
/// a model.
pub struct McpConfig {
    pub servers: Vec<McpServer>,
    pub network: Network,
    pub secrets: Secrets,
    pub sandbox: SandboxConfig,
    pub hooks: Vec<DeclaredHook>,
    pub hook_confinement: HookConfinement,
    pub home: Option<Home>,
    settings: Arc<Settings>,
}

impl Config {
    /// Reads every layer. Warnings are collected even when an error follows, since they often explain it.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        let settings = layers::load(sources, warnings)?;
        let workspace = &sources.home.origin_of(sources.workspace);
        let models = ModelsConfig::resolve(&settings, warnings)?;
        let window = models.orchestrator().context_tokens;
        let turn_config = TurnConfig {
            toolsets: toolsets(&settings, window),
            roots: sandbox::roots(&settings, workspace),
            sandbox: sandbox::resolve(&settings),
            rules: rules::resolve(&settings, warnings)?,
            instruction: settings.text("instruction").unwrap_or_default().to_owned(),
            context_tokens: window,
            is_plan: false,
            max_parallel_agents: settings.number("max_parallel_agents").unwrap_or(8),
            // The Go hakase reads 0 as "the default".
            delegate_timeout_seconds: settings
                .number("delegate_timeout_seconds")
                .filter(|&n| n > 0)
                .unwrap_or(300),
            clarify_expiry_seconds: settings.number("clarify.expiry_seconds").unwrap_or(0),
            command_wait_seconds: settings
                .number("command_wait_seconds")
                .unwrap_or_else(TurnConfig::default_command_wait_seconds),
            job_wait_seconds: settings
                .number("job_wait_seconds")
                .unwrap_or_else(TurnConfig::default_job_wait_seconds),
            limits: budget::default_limits(&settings),
            agent: None,
        };
        let network = Network::resolve(&settings, warnings)?;
        let secrets = Secrets::in_settings(&settings);
        let debug = settings.is_on("debug");
        let mut config = Self {
            models,
            library: LibraryConfig::resolve(&settings, workspace, network.clone(), warnings)?,
            network,
            delivery: Delivery::resolve(&settings, warnings)?,
            traces: TraceConfig::resolve(&settings.env, warnings),
            search: Search::resolve(&settings, warnings)?,
            mcp_servers: mcp::resolve(&settings, workspace, warnings),
            hooks: hooks::resolve(&settings, warnings),
            hook_confinement: HookConfinement::of(&settings),
            turn_config,
            daily_budget: budget::daily(&settings),
            unattended_tokens: settings
                .number("budget.unattended_tokens")
                .unwrap_or(budget::UNATTENDED_TOKENS),
            overrides: sources.flags.overrides(),
            secrets,
            key_files: sandbox::key_files(&settings, workspace),
            undo: UndoLimits::of(&settings),
            prepare_worktree: settings
                .text("worktree.prepare")
                .filter(|line| !line.trim().is_empty())
                .map(str::to_owned),
            debug,
            model_names: settings.model_names.iter().cloned().collect(),
            files: settings.files.clone(),
            settings: Arc::new(settings),
        };
        if let Some(worktree) = Worktree::containing(sources.home, sources.workspace) {
            config.move_into(&worktree, &worktree.origin);
        }
        Ok(config)
    }

    /// Makes the settings of a workspace in the work tree with the top `source` apply to its counterpart in a worktree.
    pub fn move_into(&mut self, worktree: &Worktree, source: &Path) {
        self.turn_config.roots.move_into_copy(source, &worktree.folder);
        self.library.move_into(worktree, source);
        self.mcp_servers.iter_mut().for_each(|server| server.move_into(worktree, source));
    }

    /// Returns the part of the settings that the MCP servers need.
    pub fn mcp_config(&self) -> McpConfig {
        McpConfig {
            servers: self.mcp_servers.clone(),
            network: self.network.clone(),
            secrets: self.secrets.clone(),
            sandbox: self.turn_config.sandbox.clone(),
            hooks: self.hooks.clone(),
            hook_confinement: self.hook_confinement,
            home: self.settings.home.clone(),
            settings: self.settings.clone(),
        }
    }

    pub fn agent_models(&self) -> AgentModels {
        AgentModels { settings: self.settings.clone(), main: self.models.main.clone() }
    }

    /// Returns the model that an agent runs with, unless that is the main one. The user's `role_models` come before the
    /// agent's file.
    pub fn model_of(&self, agent: &AgentDefinition) -> Option<ModelConfig> {
        let configured = self.models.roles.iter().find(|(role, _)| role.is(agent.name.as_str()));
        configured
            .map(|(_, model)| model.clone())
            .or_else(|| self.agent_models().resolve(agent.model.as_deref()?))
    }

    /// Has the orchestrator run with this agent's model, unless `--model` names one.
    pub fn use_model_of(&mut self, agent: &AgentDefinition) {
        let has_flag = self.settings.get("model_name").is_some_and(|name| name.layer == Layer::Flags);
        if let Some(model) = self.model_of(agent).filter(|_| !has_flag) {
            self.turn_config.context_tokens = model.context_tokens;
            self.turn_config.toolsets = toolsets(&self.settings, model.context_tokens);
            self.models.roles.retain(|(role, _)| !role.is_orchestrator());
            self.models.roles.push((Role::orchestrator(), model));
        }
    }

    pub fn has_dollar_budget(&self) -> bool {
        self.turn_config.limits.usd.or(self.daily_budget.usd).is_some()
    }

    /// Fails if there is a dollar budget and a model's price is unknown, since that budget could not be enforced.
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
        let settings = layers::load(sources, warnings)?;
        let mut servers = mcp::resolve(&settings, &sources.home.origin_of(sources.workspace), warnings);
        if let Some(worktree) = Worktree::containing(sources.home, sources.workspace) {
            servers.iter_mut().for_each(|server| server.move_into(&worktree, &worktree.origin));
        }
        Ok(Self {
            servers,
            network: Network::resolve(&settings, warnings)?,
            secrets: Secrets::in_settings(&settings),
            sandbox: sandbox::resolve(&settings),
            hooks: hooks::resolve(&settings, warnings),
            hook_confinement: HookConfinement::of(&settings),
            home: settings.home.clone(),
            settings: Arc::new(settings),
        })
    }

    /// Returns the servers that an agent's file declares, and has their credentials hidden from now on.
    pub fn servers_of(&self, file: &SetupFile) -> Vec<McpServer> {
        let (servers, secrets) =
            mcp::resolve_file(file, &self.settings, &self.settings.setup.trust.workspace);
        self.secrets.add(secrets);
        servers
    }
}

impl Connection {
    /// Loads the connection to the main model's server.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        Self::resolve(&layers::load(sources, warnings)?, warnings)
    }

    /// Returns the settings that each of these models would have on the main model's server.
    pub fn models_on_main_server(sources: Sources, names: &[&str]) -> Result<Vec<ModelConfig>, ConfigError> {
        models::on_main_server(&layers::load(sources, &mut Warnings::default())?, names)
    }

    pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        Ok(Self {
            model: models::main(settings, warnings)?,
            network: Network::resolve(settings, warnings)?,
            secrets: Secrets::in_settings(settings),
        })
    }
}

/// Returns the names of the environment variables that give a setting or a key.
pub fn variables() -> impl Iterator<Item = &'static str> {
    let vendor_variables =
        VENDORS.iter().flat_map(|vendor| vendor.key_variables.iter().copied().chain([vendor.url_variable]));
    keys::VARIABLES.iter().map(|(name, _)| *name).chain(vendor_variables)
}

/// Reads `retention_days`. No workspace can set it, because it applies to the sessions of all workspaces.
pub fn retention(env: &Environment, home: &Home, flags: &Flags) -> Result<Option<Duration>, ConfigError> {
    let settings =
        layers::load(Sources { env, home, workspace: home.path(), flags }, &mut Warnings::default())?;
    let days = settings.number::<u64>("retention_days").filter(|days| *days > 0);
    Ok(days.map(|days| Duration::from_secs(days * 86_400)))
}

/// Returns the configured toolsets. By default, a smaller context window gets fewer of them.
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
            Toolset::Python,
            Toolset::Web,
            Toolset::Memory,
        ];
        let count = match window {
            _ if TurnConfig::is_small(window) => 2,
            _ if TurnConfig::is_tight(window) => 6,
            _ => all.len(),
        };
        return all.into_iter().take(count).collect();
    };
    let toolset = |name: &String| serde_json::from_value(name.as_str().into()).ok();
    names.iter().filter_map(toolset).collect()
}
