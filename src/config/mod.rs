//! Reads the settings from files, variables and flags, and validates them once. The results are passed down as
//! plain values, such as [`Config`].
//!
//! The files form no import cycle. Each imports a name from the sibling that defines it, never through this file,
//! and uses only its own step and those before it:
//!
//! 1. `error`, `read`, `json_edit`, `amounts`, `paths` and `secret_values` are basics that know no setting.
//! 2. `environment` and `home` describe the process and hakase's home folder. `other_agents`, `plugin` and `setup` find
//!    what the user has set up for other agents.
//! 3. `settings` stores each key's values with their origins, and `budget` has the default limits. `keys` lists the
//!    valid keys, with the choices from `vendors` and `search_backend`.
//! 4. `file` and `go_mcp_file` read one file into the store. `trust` and `untrusted` limit a workspace's file.
//! 5. `layers` loads all sources in order.
//! 6. The other files each turn one section into typed values, and `resolved` puts the sections together.
//! 7. `config_edit` prepares the changes that `hakase setup` makes.

mod address;
mod agent_model;
mod amounts;
mod budget;
mod catalogue;
mod channels;
mod chatgpt;
mod config_edit;
mod credentials;
mod delivery;
mod environment;
mod error;
mod file;
mod fleet;
mod go_mcp_file;
mod home;
mod hooks;
mod json_edit;
mod keys;
mod language_servers;
mod layers;
mod library;
mod local;
mod mcp;
mod model;
mod models;
mod network;
mod notify;
mod other_agents;
mod paths;
mod plugin;
mod preferences;
mod price;
mod read;
mod resolved;
mod rules;
mod sandbox;
mod scripts;
mod search;
mod search_backend;
pub mod secret_values;
mod secrets;
mod settings;
mod setup;
mod traces;
mod trust;
mod untrusted;
mod vendors;
mod worktree;

pub use agent_model::AgentModels;
pub use amounts::{parse_age, parse_count, parse_dollars, parse_duration};
pub use budget::{DEFAULT_CAP_TOKENS, DEFAULT_CAP_USD, DailyBudget};
pub use catalogue::Catalogue;
pub use channels::{ChannelConfig, Channels};
pub use chatgpt::{ChatGptAccount, ChatGptTokens};
pub use config_edit::{ConfigEdit, KeySource, SetupChoice};
pub use credentials::Key;
pub use delivery::{Delivery, Security, Smtp};
pub use environment::Environment;
pub use error::{ConfigError, Warnings};
pub use fleet::FleetConfig;
pub use home::Home;
pub use hooks::{DeclaredHook, HookState, of_setup as hooks_of_setup};
pub use language_servers::LanguageServerConfig;
pub use layers::{Flags, Sources};
pub use library::{LibraryConfig, SetupFolder};
pub use local::{LocalModel, ModelSource};
pub use mcp::{
    McpConnectionConfig, McpServer, McpSignIn, OAuthClient, Transport, edit as mcp_edit,
    written_in as servers_written_in,
};
pub use model::{BASE_DELAY, Effort, LoopGuard, ModelConfig, Remote, Server, Thinking, merge};
#[allow(unused_imports, reason = "it is the type of the public field `Config::models`")]
pub use models::ModelsConfig;
pub use network::{Network, WebLimits};
pub use notify::NotifyTarget;
pub use other_agents::OtherAgent;
pub use paths::normalize;
pub use plugin::{InstalledPlugin, Plugin, fill_variables};
pub use preferences::Preferences;
pub use price::{Price, Rates};
pub use read::{parse_toml, read_json};
pub use resolved::{Config, Connection, McpConfig, retention, variables};
pub use sandbox::HookConfinement;
pub use sandbox::UndoLimits;
pub use scripts::{have_changed as have_scripts_changed, script_files, trusted_copy};
pub use search::Search;
pub use search_backend::Backend;
pub use secrets::{Redactor, Secrets, is_withheld_variable};
pub use setup::{Owner, Setup, SetupFile};
pub use traces::TraceConfig;
pub use trust::Trust;
pub use vendors::{Provider, VENDORS};
pub use worktree::Worktree;
