//! Adds an MCP server to the files in hakase's home, or removes one. Comments and other settings stay as they are,
//! and the caller writes the files.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstObject, CstObjectProp};
use serde_json::Value;

use super::{GO_SERVER_NAME, entry};
use crate::config::environment::Environment;
use crate::config::error::ConfigError;
use crate::config::home::Home;
use crate::config::json_edit::{input, named, object_in, open, text};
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
    object_in(&top, "mcpServers").append(name, input(server));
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
