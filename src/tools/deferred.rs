//! Chooses the built-in tools whose definitions a model is sent, and lets it reach the others.
//!
//! A model chooses better among few tools, and pays for each definition in every request. If an agent has more than
//! [`MAX_OFFERED`], those that most tasks do not need are *deferred*. They are listed with short signatures in the
//! system prompt, and are called through one further tool, `call_tool`. Using one therefore needs no extra model
//! call, and never changes the request's prefix, on which the provider's cache depends.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::files::{ApplyPatch, FindFiles, Patch};
use super::{TOOLS, Tool, ToolEntry, arguments};
use crate::messages::{PromptPrefix, ToolCall, ToolSpec, Toolset};

const MAX_OFFERED: usize = 18;
/// A brief definition leaves these arguments out. They still work.
const RARE_ARGUMENTS: [&str; 10] =
    ["page", "site", "within", "all", "edits", "multiline", "head_limit", "merge_output", "args", "env"];
const CALL_TOOL: &str = "call_tool";

/// Returns a prefix with the allowed tools of these toolsets, as they are offered to this model. Its prompt holds only
/// the list of the deferred tools. `is_brief` leaves out what a model with a small window can do without.
pub fn offer(
    toolsets: &[Toolset],
    model: &str,
    is_brief: bool,
    is_allowed: &dyn Fn(&str) -> bool,
) -> PromptPrefix {
    let is_included = |tool: &&ToolEntry| {
        tool.toolsets.iter().any(|toolset| toolsets.contains(toolset)) && is_allowed(tool.name)
    };
    // A model is told only of the patch format that it knows best. It may still call the other by its name.
    let other_format = if knows_apply_patch(model) { Patch::NAME } else { ApplyPatch::NAME };
    let (unlisted, mut offered): (Vec<_>, Vec<_>) = TOOLS
        .iter()
        .filter(is_included)
        .partition(|tool| tool.name == other_format || (is_brief && tool.name == FindFiles::NAME));
    let has_too_many = offered.len() > MAX_OFFERED;
    let listed: Vec<_> = offered.extract_if(.., |tool| has_too_many && tool.is_deferred).collect();

    let mut tools: Vec<ToolSpec> = offered.iter().map(|tool| (tool.spec)()).collect();
    if is_brief {
        tools = tools.into_iter().map(|tool| arguments::without(tool, &RARE_ARGUMENTS)).collect();
    }
    let mut system = String::new();
    if !listed.is_empty() {
        tools.push(call_tool_spec());
        // Some servers limit the description of a tool to a thousand characters, so the list cannot go there.
        system =
            format!("# Further tools\nCall these through {CALL_TOOL}. An argument with no type is a string.");
        system.extend(listed.iter().map(|tool| format!("\n- {}", arguments::signature(&(tool.spec)()))));
    }
    let deferred = listed.iter().chain(&unlisted).map(|tool| tool.name.to_owned()).collect();
    PromptPrefix { system, tools, deferred, ..PromptPrefix::default() }
}

/// Returns the call that a `call_tool` call stands for. Any other call is returned as it is.
pub fn unwrapped(call: &ToolCall) -> Cow<'_, ToolCall> {
    if call.name != CALL_TOOL || call.flaw.is_some() {
        return Cow::Borrowed(call);
    }
    Cow::Owned(match inner_call(&call.arguments) {
        Some((name, arguments)) => {
            ToolCall { name, arguments: Value::from(arguments).to_string(), ..call.clone() }
        }
        None => {
            let flaw = format!("Nothing was run.\nUsage: {CALL_TOOL}(tool: string, arguments: object)");
            ToolCall { flaw: Some(flaw), ..call.clone() }
        }
    })
}

/// Reads the arguments of `call_tool`. The inner arguments may be an object, the JSON text of one, or stand beside
/// the tool's name.
fn inner_call(text: &str) -> Option<(String, Map<String, Value>)> {
    let mut outer: Map<String, Value> = serde_json::from_str(text).ok()?;
    let name = outer.shift_remove("tool").or_else(|| outer.shift_remove("name"))?.as_str()?.trim().to_owned();
    let arguments = match outer.shift_remove("arguments") {
        Some(Value::Object(arguments)) if !arguments.is_empty() => arguments,
        Some(Value::String(text)) if !text.trim().is_empty() => serde_json::from_str(&text).ok()?,
        _ => outer,
    };
    Some((name, arguments)).filter(|(name, _)| name != CALL_TOOL)
}

fn call_tool_spec() -> ToolSpec {
    let parameters = json!({
        "type": "object",
        "properties": {"tool": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": true}},
        "required": ["tool", "arguments"],
    });
    ToolSpec {
        name: CALL_TOOL.to_owned(),
        description: "Call one of the further tools that your instructions list.".to_owned(),
        parameters: parameters.to_string(),
    }
}

/// Returns whether this is one of the models that OpenAI has trained on the `apply_patch` format. A gateway may put
/// its own prefix before the name.
fn knows_apply_patch(model: &str) -> bool {
    let model = model.to_lowercase();
    let name = model.rsplit('/').next().unwrap_or_default().trim_start_matches("openai.");
    let is_older =
        ["gpt-3", "gpt-4o", "gpt-4-"].iter().any(|start| name.starts_with(start)) || name == "gpt-4";
    !is_older && ["gpt-", "o3", "o4", "codex"].iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_openais_newer_models_get_their_patch_format() {
        for model in
            ["gpt-5.2-codex", "openai/GPT-5", "gpt-4.1-mini", "o4-mini", "gpt-oss:20b", "openai.gpt-oss-120b"]
        {
            assert!(knows_apply_patch(model), "{model}");
        }
        for model in ["gpt-4o", "gpt-4", "claude-opus-4", "olmo3", "m"] {
            assert!(!knows_apply_patch(model), "{model}");
        }
    }

    #[test]
    fn the_inner_arguments_may_be_spelled_in_three_ways() {
        for text in [
            r#"{"tool": "recall_knowledge", "arguments": {"name": "a"}}"#,
            r#"{"name": "recall_knowledge", "arguments": "{\"name\": \"a\"}"}"#,
            r#"{"tool": "recall_knowledge", "name": "a"}"#,
        ] {
            let (name, arguments) = inner_call(text).unwrap();
            assert_eq!(
                (name.as_str(), Value::from(arguments)),
                ("recall_knowledge", json!({"name": "a"})),
                "{text}"
            );
        }
        assert_eq!(inner_call(r#"{"arguments": {}}"#), None);
    }
}
