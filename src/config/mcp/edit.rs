//! Adds an MCP server to the files in hakase's home, or removes one. Comments and other settings stay as they are,
//! and the caller writes the files.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::{GO_SERVER_NAME, entry};
use crate::config::environment::Environment;
use crate::config::error::ConfigError;
use crate::config::home::Home;
use crate::config::json_edit::named;
use crate::config::read::{SYNTAX, text_or_nothing};
use crate::config::settings::Settings;

/// Checks the server, and returns the text of the home config with it added.
pub fn add(env: &Environment, home: &Home, name: &str, server: &Value) -> Result<String, ConfigError> {
    let mut unset = Vec::new();
    // A variable may be set by the time that the server is started.
    if let Err((_, problem)) = entry::read(server, &Settings::empty(env), Path::new(""), &mut unset)
        && unset.is_empty()
    {
        return Err(ConfigError(format!("the server is not added: {problem}")));
    }
    let (root, top) = open(&home.config_file())?;
    let servers = named(&top, "mcpServers").pop().map(|servers| servers.object_value_or_set());
    servers.unwrap_or_else(|| top.object_value_or_set("mcpServers")).append(name, input(server));
    Ok(text(&root))
}

/// Returns each file that defines the server, with the text that it has once the server is removed.
pub fn remove(home: &Home, name: &str) -> Result<Vec<(PathBuf, String)>, ConfigError> {
    let inside = |object: &CstObject, key| -> Vec<CstObject> {
        named(object, key).iter().filter_map(CstObjectProp::object_value).collect()
    };
    let mut changed = Vec::new();
    for path in [home.config_file(), home.mcp_file()] {
        let (root, top) = open(&path)?;
        let mut lists = [inside(&top, "mcpServers"), inside(&top, "servers")].concat();
        lists.extend(inside(&top, "mcp").iter().flat_map(|section| inside(section, "servers")));
        let mut found: Vec<CstObjectProp> = lists.iter().filter_map(|servers| servers.get(name)).collect();
        if name == GO_SERVER_NAME {
            found.extend(named(&top, "mcp_server_url"));
        }
        if !found.is_empty() {
            for property in found {
                property.remove();
            }
            changed.push((path, text(&root)));
        }
    }
    Ok(changed)
}

fn open(path: &Path) -> Result<(CstRootNode, CstObject), ConfigError> {
    let error = |problem: String| ConfigError(format!("{}: {problem}", path.display()));
    let root =
        CstRootNode::parse(&text_or_nothing(path)?, &SYNTAX).map_err(|cause| error(cause.to_string()))?;
    let top =
        root.object_value_or_create().ok_or_else(|| error("the settings must be one object".to_owned()))?;
    Ok((root, top))
}

fn text(root: &CstRootNode) -> String {
    format!("{}\n", root.to_string().trim_end())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(switch) => CstInputValue::Bool(*switch),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}
