//! Lists a server's tools, and gives each a name and a schema that every provider takes.

use std::collections::HashSet;

use rmcp::model::{ClientRequest, ErrorCode, ListToolsRequest, PaginatedRequestParams};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value, json};
use wildmatch::WildMatch;

use super::Server;
use super::transport::{self, StartFailure};
use crate::config::{McpConnectionConfig, McpServer};
use crate::messages::text::{clip, head, one_line};
use crate::messages::{Digest, ToolSpec};

const MAX_TOOLS: usize = 10_000;
const MAX_PAGES: usize = 1_000;
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 2_000;
const MAX_SCHEMA_BYTES: usize = 64 << 10;

/// A tool of an MCP server.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// The tool as it is offered to the model.
    pub spec: ToolSpec,
    /// The name by which the server knows the tool.
    pub original_name: String,
    pub is_read_only: bool,
}

/// Returns the tools that the filters let through, and a description of any problems with the list. A bad
/// tool is left out, and does not affect the others.
pub async fn list(
    server: &Server,
    config: &McpConnectionConfig,
    peer: &Peer<RoleClient>,
) -> Result<(Vec<Tool>, String), StartFailure> {
    let (mut listed, is_complete) = fetch_pages(server, peer).await?;
    let mut problems = Vec::new();
    if !is_complete {
        problems.push(format!("its list is cut at {} tools", listed.len()));
    }
    let prefix = server.settings.prefix();
    let mut taken = HashSet::new();
    listed.retain(|tool| {
        tool["name"].as_str().is_some_and(|name| !name.is_empty() && taken.insert(name.to_owned()))
    });

    let mut tools = Vec::new();
    let mut names = HashSet::new();
    for tool in listed {
        let own_name = tool["name"].as_str().unwrap_or_default().to_owned();
        let plain = McpServer::sanitize_name(&own_name);
        let mut name = format!("{prefix}{plain}");
        let is_ambiguous = (plain != own_name && taken.contains(&plain))
            || server.overlapping_prefixes.iter().any(|other_prefix| name.starts_with(other_prefix));
        if is_ambiguous || name.len() > MAX_NAME_CHARS || !names.insert(name.clone()) {
            let digest = Digest::of(format!("{prefix} {own_name}").as_bytes());
            name = format!("{}_{}", head(&name, MAX_NAME_CHARS - 7), head(digest.short(), 6));
        }
        let spellings = [&own_name, &name, &format!("mcp_{}_{own_name}", server.settings.name)];
        let matches_any = |patterns: &[String]| {
            let mut patterns = patterns.iter().map(|pattern| WildMatch::new(pattern));
            patterns.any(|pattern| spellings.iter().any(|name| pattern.matches(name)))
        };
        if matches_any(&config.exclude) || !(config.include.is_empty() || matches_any(&config.include)) {
            continue;
        }
        let parameters = server.secrets.hide(&schema(&tool["inputSchema"]).to_string()).into_owned();
        if parameters.len() > MAX_SCHEMA_BYTES || serde_json::from_str::<Value>(&parameters).is_err() {
            problems.push(format!("{name} is left out: its schema is over {} KiB", MAX_SCHEMA_BYTES >> 10));
            continue;
        }
        let texts = [&tool["description"], &tool["title"]].into_iter().filter_map(Value::as_str);
        let about = texts.map(str::trim).find(|text| !text.is_empty()).unwrap_or(&own_name);
        let description = clip(&server.secrets.hide(about), MAX_DESCRIPTION_CHARS).into_owned();
        let is_read_only = tool["annotations"]["readOnlyHint"] == true;
        tools.push(Tool {
            spec: ToolSpec { name, description, parameters },
            original_name: own_name,
            is_read_only,
        });
    }
    if tools.is_empty() && !config.include.is_empty() {
        problems.push("\"tools.include\" matches none of its tools".to_owned());
    }
    Ok((tools, one_line(&problems.join("; "), 500)))
}

/// Fetches all pages of the tool list. Also returns whether the list came to its end within the limits.
async fn fetch_pages(server: &Server, peer: &Peer<RoleClient>) -> Result<(Vec<Value>, bool), StartFailure> {
    let mut tools = Vec::new();
    let mut cursor = None;
    let mut cursors = HashSet::new();
    while cursors.len() < MAX_PAGES && tools.len() < MAX_TOOLS && cursors.insert(cursor.clone()) {
        let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        let mut page = match peer.send_request(ClientRequest::ListToolsRequest(request)).await {
            Ok(page) => serde_json::to_value(page).unwrap_or_default(),
            // The server has only prompts or resources.
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Value::Null,
            Err(ServiceError::TransportSend(error)) if transport::status_of(&error).is_some() => {
                return Err(StartFailure {
                    reason: transport::explain(server, &error),
                    status: transport::status_of(&error),
                });
            }
            Err(error) => {
                return Err(
                    format!("it did not list its tools: {}", one_line(&error.to_string(), 200)).into()
                );
            }
        };
        // An empty cursor is one like any other, but some servers mean "no more" by it, and start over.
        if cursors.contains(&Some(String::new()))
            && tools.first().is_some_and(|first| *first == page["tools"][0])
        {
            return Ok((tools, true));
        }
        tools.append(page.get_mut("tools").and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()));
        cursor = page["nextCursor"].as_str().map(str::to_owned);
        if cursor.is_none() {
            return Ok((tools, true));
        }
    }
    Ok((tools, false))
}

/// Returns the schema as a plain object, which providers require at the top level. The server checks the
/// arguments, so a looser schema does no harm.
fn schema(given: &Value) -> Value {
    let resolve = |part: &Value| {
        let target = part["$ref"].as_str().and_then(|place| given.pointer(place.strip_prefix('#')?));
        target.unwrap_or(part).clone()
    };
    let top = resolve(given);
    let branches = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| top[key].as_array()).flatten();
    let mut properties = Map::new();
    for part in branches.map(resolve).chain([top.clone()]) {
        properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
    }
    let is_known = |name: &&Value| name.as_str().is_some_and(|name| properties.contains_key(name));
    let required: Vec<&Value> = top["required"].as_array().into_iter().flatten().filter(is_known).collect();
    let mut schema = json!({"type": "object", "properties": properties, "required": required});
    for (key, source) in [("additionalProperties", &top), ("$defs", given), ("definitions", given)] {
        if let Some(value) = source.get(key) {
            schema[key] = value.clone();
        }
    }
    normalize_schema(&mut schema);
    schema
}

/// Fixes the things in a schema for which some provider would refuse the whole request.
fn normalize_schema(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|key, value| match key.as_str() {
        "required" => value.as_array().is_some_and(|names| !names.is_empty()),
        "description" => value.is_string(),
        other => other != "$schema",
    });
    if keywords.get("type").is_some_and(|kind| {
        kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&json!("array")))
    }) {
        keywords.entry("items").or_insert(json!({}));
    }
    for (key, value) in keywords {
        match (key.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                for inner in named.values_mut() {
                    if inner.is_object() { normalize_schema(inner) } else { *inner = json!({}) }
                }
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                branches.iter_mut().for_each(normalize_schema)
            }
            ("items" | "additionalProperties", inner) => normalize_schema(inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_schema_becomes_a_plain_object() {
        let empty = json!({"type": "object", "properties": {}});
        for odd in [json!(null), json!("x"), json!({}), json!({"type": "string", "required": ["gone"]})] {
            assert_eq!(schema(&odd), empty);
        }
        let branched = json!({"$schema": "x", "anyOf": [{"$ref": "#/$defs/a"}, {"properties": {"b": true}}],
            "$defs": {"a": {"properties": {"required": {"type": "array", "required": true}}}}});
        assert_eq!(
            schema(&branched)["properties"],
            json!({"required": {"type": "array", "items": {}}, "b": {}})
        );
    }
}
