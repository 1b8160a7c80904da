//! Lists a server's tools, and gives each a name and a schema that every provider takes.

use std::collections::HashSet;

use globset::Glob;
use rmcp::model::{ClientRequest, ErrorCode, ListToolsRequest, PaginatedRequestParams};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value, json};

use super::Server;
use crate::config::{McpConnectionConfig, McpServer};
use crate::messages::text::{clip, head, one_line};
use crate::messages::{Digest, ToolSpec};

const MAX_TOOLS: usize = 10_000;
const MAX_PAGES: usize = 1_000;
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 2_000;
const MAX_SCHEMA_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// As the model is offered it.
    pub spec: ToolSpec,
    /// As the server knows it.
    pub own_name: String,
    pub is_read_only: bool,
}

/// The tools that the filters let through, and what is amiss with the list. One bad tool costs only itself.
pub async fn list(
    server: &Server,
    wiring: &McpConnectionConfig,
    peer: &Peer<RoleClient>,
) -> Result<(Vec<Tool>, String), String> {
    let (mut listed, is_whole) = pages(peer).await?;
    let mut flaws = Vec::from_iter((!is_whole).then(|| format!("its list is cut at {} tools", listed.len())));
    let (prefix, mut taken) = (server.settings.prefix(), HashSet::new());
    listed.retain(|tool| {
        tool["name"].as_str().is_some_and(|name| !name.is_empty() && taken.insert(name.to_owned()))
    });

    let (mut tools, mut names) = (Vec::new(), HashSet::new());
    for tool in listed {
        let own_name = tool["name"].as_str().unwrap_or_default().to_owned();
        let plain = McpServer::plain_name(&own_name);
        let mut name = format!("{prefix}{plain}");
        let is_ambiguous = (plain != own_name && taken.contains(&plain))
            || server.rivals.iter().any(|rival| name.starts_with(rival));
        if is_ambiguous || name.len() > MAX_NAME_CHARS || !names.insert(name.clone()) {
            let mark = Digest::of(format!("{prefix} {own_name}").as_bytes());
            name = format!("{}_{}", head(&name, MAX_NAME_CHARS - 7), head(mark.short(), 6));
        }
        let spellings = [&own_name, &name, &format!("mcp_{}_{own_name}", server.settings.name)];
        let is_in = |patterns: &[String]| {
            patterns.iter().any(|pattern| spellings.iter().any(|name| fits(pattern, name)))
        };
        if is_in(&wiring.exclude) || !(wiring.include.is_empty() || is_in(&wiring.include)) {
            continue;
        }
        if tool["execution"]["taskSupport"] == "required" {
            flaws.push(format!("{name} is left out: it runs only as an MCP task"));
            continue;
        }
        let parameters = server.secrets.hide(&schema(&tool["inputSchema"]).to_string()).into_owned();
        if parameters.len() > MAX_SCHEMA_BYTES || serde_json::from_str::<Value>(&parameters).is_err() {
            flaws.push(format!("{name} is left out: its schema is over {} KiB", MAX_SCHEMA_BYTES >> 10));
            continue;
        }
        let texts = [&tool["description"], &tool["title"]].into_iter().filter_map(Value::as_str);
        let about = texts.map(str::trim).find(|text| !text.is_empty()).unwrap_or(&own_name);
        let description = clip(&server.secrets.hide(about), MAX_DESCRIPTION_CHARS).into_owned();
        let is_read_only = tool["annotations"]["readOnlyHint"] == true;
        tools.push(Tool { spec: ToolSpec { name, description, parameters }, own_name, is_read_only });
    }
    if tools.is_empty() && !wiring.include.is_empty() {
        flaws.push("\"tools.include\" matches none of its tools".to_owned());
    }
    Ok((tools, one_line(&flaws.join("; "), 500)))
}

/// Also says whether the list came to its end.
async fn pages(peer: &Peer<RoleClient>) -> Result<(Vec<Value>, bool), String> {
    let (mut tools, mut cursor, mut cursors) = (Vec::new(), None, HashSet::new());
    while cursors.len() < MAX_PAGES && tools.len() < MAX_TOOLS && cursors.insert(cursor.clone()) {
        let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        let mut page = match peer.send_request(ClientRequest::ListToolsRequest(request)).await {
            Ok(page) => serde_json::to_value(page).unwrap_or_default(),
            // It has only prompts or resources.
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Value::Null,
            Err(error) => {
                return Err(format!("it did not list its tools: {}", one_line(&error.to_string(), 200)));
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

fn fits(pattern: &str, name: &str) -> bool {
    pattern == name
        || (pattern.contains('*')
            && Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name)))
}

/// Providers want a plain object at the top. The server checks the arguments, so a looser schema does no harm.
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
        source.get(key).into_iter().for_each(|value| schema[key] = value.clone());
    }
    mend(&mut schema);
    schema
}

/// Mends what one provider or another refuses a whole request for.
fn mend(schema: &mut Value) {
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
            ("properties" | "$defs" | "definitions", Value::Object(named)) => named.values_mut().for_each(
                |inner| {
                    if inner.is_object() { mend(inner) } else { *inner = json!({}) }
                },
            ),
            ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => branches.iter_mut().for_each(mend),
            ("items" | "additionalProperties", inner) => mend(inner),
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
