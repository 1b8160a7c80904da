//! Reads `mcp.json`, in which the Go hakase keeps the MCP servers that its user added.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json};

use super::error::ConfigError;
use super::read::{SYNTAX, text_or_nothing};
use super::settings::{Layer, Setting, Settings, Value};

/// The key under which the file's servers are stored. No config file can set it.
pub const GO_SERVERS: &str = "mcp.json servers";

/// The key under which the names of the disabled servers are stored. No config file can set it.
pub const GO_DISABLED: &str = "mcp.json disabled";

/// Adds the file's contents to `settings`. A missing file adds nothing.
pub fn read(path: &Path, settings: &mut Settings) -> Result<(), ConfigError> {
    let text = text_or_nothing(path)?;
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &SYNTAX).map_err(|error| {
        ConfigError(format!("{}:{}: invalid JSON: {}", path.display(), error.line_display(), error.kind()))
    })?;
    let mut servers = Map::new();
    let mut disabled = Vec::new();
    let Some(Json::Object(fields)) = parsed.value.map(Json::from) else { return Ok(()) };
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
