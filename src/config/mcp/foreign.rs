//! Rewrites the MCP servers of other agents and of plugins into the form of hakase's own settings.

use serde_json::{Map, Value, json};

use crate::config::other_agents::OtherAgent;
use crate::config::plugin::fill_variables;
use crate::config::setup::{Owner, SetupFile};

/// The fields that mean the same in every agent's files. Any other is ignored, unless it is translated below.
const COMMON_KEYS: [&str; 10] =
    ["type", "command", "args", "env", "cwd", "url", "headers", "oauth", "enabled", "disabled"];

/// Returns the name and the settings of each server that a file declares.
pub fn servers_in(file: &SetupFile) -> Vec<(String, Value)> {
    let key = match file.format {
        OtherAgent::Claude => "mcpServers",
        OtherAgent::Codex => "mcp_servers",
        OtherAgent::Opencode => "mcp",
    };
    let server = |(name, written): (&String, &Value)| {
        // Claude Code names a plugin's servers so, and the plugin's own files rely on that.
        let name = match &file.owner {
            Owner::Plugin(plugin) => format!("plugin_{}_{name}", plugin.name),
            Owner::User | Owner::Project(_) => name.clone(),
        };
        let mut settings = translate(written);
        fill_strings(&mut settings, &|text| match file.format {
            OtherAgent::Opencode => text.replace("{env:", "${"),
            OtherAgent::Claude | OtherAgent::Codex => fill_variables(text, &file.owner.variables()),
        });
        (name, settings)
    };
    file.contents[key].as_object().into_iter().flatten().map(server).collect()
}

fn translate(written: &Value) -> Value {
    let Some(fields) = written.as_object() else { return written.clone() };
    let common = fields.iter().filter(|(key, _)| COMMON_KEYS.contains(&key.as_str()));
    let mut server: Map<String, Value> = common.map(|(key, value)| (key.clone(), value.clone())).collect();
    let pairs = |key: &str| {
        written[key].as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value.clone()))
    };
    let reference = |name: &Value| Value::from(format!("${{{}}}", name.as_str().unwrap_or_default()));

    let passed = written["env_vars"].as_array().into_iter().flatten();
    let passed = passed.filter_map(|name| Some((name.as_str()?.to_owned(), reference(name))));
    let env: Map<String, Value> = passed.chain(pairs("environment")).chain(pairs("env")).collect();
    let bearer = written["bearer_token_env_var"].as_str();
    let bearer = bearer.map(|name| ("Authorization".to_owned(), Value::from(format!("Bearer ${{{name}}}"))));
    let from_variables = pairs("env_http_headers").map(|(header, name)| (header, reference(&name)));
    let headers: Map<String, Value> =
        pairs("headers").chain(pairs("http_headers")).chain(from_variables).chain(bearer).collect();
    for (key, values) in [("env", env), ("headers", headers)] {
        if !values.is_empty() {
            server.insert(key.to_owned(), values.into());
        }
    }
    if let Ok(seconds) = written["tool_timeout_sec"].to_string().trim_matches('"').parse::<f64>() {
        server.insert("timeout_ms".to_owned(), json!((seconds * 1000.0) as u64));
    }
    if let Some(scopes) = fields.get("scopes") {
        server.entry("oauth").or_insert(json!({"scopes": scopes}));
    }
    server.insert(
        "tools".to_owned(),
        json!({"include": written["enabled_tools"], "exclude": written["disabled_tools"]}),
    );
    server.into()
}

fn fill_strings(value: &mut Value, fill: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = fill(text),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_strings(item, fill)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_strings(field, fill)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
