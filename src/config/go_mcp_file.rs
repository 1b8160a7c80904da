//! Reads `mcp.json`, in which the Go hakase keeps the MCP servers that its user added.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json};

use super::error::ConfigError;
use super::read::{parse_json, text_or_nothing};
use super::settings::{Layer, Setting, Settings, Value};

/// The key under which the file's servers are stored. No config file can set it.
pub const GO_SERVERS: &str = "mcp.json servers";

/// The key under which the names of the disabled servers are stored. No config file can set it.
pub const GO_DISABLED: &str = "mcp.json disabled";

/// Adds the file's contents to `settings`. A missing file adds nothing.
pub fn read(path: &Path, settings: &mut Settings) -> Result<(), ConfigError> {
    let parsed = parse_json(path, &text_or_nothing(path)?).map_err(ConfigError)?;
    let mut servers = Map::new();
    let mut disabled = Vec::new();
    let Json::Object(fields) = parsed else { return Ok(()) };
    for (key, value) in fields {
        match (key.to_lowercase().as_str(), value) {
            ("servers" | "mcpservers", Json::Object(more)) => servers.extend(more),
            ("disabled", Json::Array(names)) => {
                disabled.extend(names.iter().filter_map(Json::as_str).map(str::to_owned))
            }
            _ => {}
        }
    }
    for (key, value) in [(GO_SERVERS, Value::Object(servers)), (GO_DISABLED, Value::List(disabled))] {
        settings.set(
            key,
            Setting { value, layer: Layer::Home, origin: path.display().to_string(), folder: PathBuf::new() },
        );
    }
    Ok(())
}
