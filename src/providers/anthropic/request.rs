//! Writes a conversation as a Messages request.

use memchr::memmem;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::config::Thinking;
use crate::providers::history::{MessageContent, Part, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{JsonItems, RequestParts};

/// The output limit that is sent by default, since the API requires one. A model that allows less names its
/// own limit in a refusal, and then gets that.
const DEFAULT_OUTPUT_TOKENS: u64 = 64_000;
const MIN_THINKING_BUDGET: u64 = 1_024;
const BLOCK_BINDING: &str = "thinking-binding-controls-2026-08-01";

pub fn encode(request: &RequestParts) -> serde_json::Result<Vec<u8>> {
    // A signature is bound to all that came before it. This option drops those that no longer match.
    let binding = request.is_rewritten.then(|| json!({"prefix_mismatch_behavior": "drop_block"}));
    let binding = request.unless(Quirk::NoBlockBinding, binding.into());
    let max_tokens = request.output_limit(Some(DEFAULT_OUTPUT_TOKENS));
    let (thinking, effort) = match request.thinking() {
        Thinking::Off => (json!({"type": "disabled"}), None),
        _ if request.quirks.has(Quirk::ThinksByBudget) => {
            // The budget counts towards the limit, and must leave room for the answer.
            let budget =
                request.thinking_budget().zip(max_tokens).map(|(budget, limit)| budget.min(limit / 2));
            let budget = budget.filter(|&budget| budget >= MIN_THINKING_BUDGET);
            (budget.map(|budget| json!({"type": "enabled", "budget_tokens": budget})).into(), None)
        }
        _ => {
            (json!({"type": "adaptive", "display": "summarized", "block_binding": binding}), request.effort())
        }
    };
    // At the top level this caches the whole conversation. On the system prompt it lets agents share that part.
    let cache_control = request.unless(Quirk::NoCacheHints, json!({"type": "ephemeral"}));
    let options = json!({
        "model": request.model.name,
        "stream": true,
        "max_tokens": max_tokens,
        "thinking": request.unless(Quirk::NoThinking, thinking),
        "output_config": {"effort": effort},
        "cache_control": cache_control,
    });
    let tools = request.tools.iter().map(|tool| Tool {
        name: tool.name,
        description: tool.description,
        input_schema: tool.parameters,
    });
    let system = [Block::Text { text: request.system, cache_control }];
    request.body(options, Conversation { system, tools: tools.collect(), messages: [] }, write_round)
}

fn write_round(round: &Round, messages: &mut JsonItems) -> serde_json::Result<()> {
    let results = round.results.iter().map(|result| Block::ToolResult {
        tool_use_id: result.call.id,
        content: blocks(&result.content).collect(),
        is_error: !result.ok && result.content.images.is_empty(),
    });
    let content = results.chain(round.messages.iter().flat_map(blocks)).collect();
    messages.add([Message { role: "user", content }])?;
    let reply = round.reply.iter().map(|part| match *part {
        Part::Opaque(block) => Block::Echoed(block),
        Part::Text { text, .. } => Block::Text { text, cache_control: Value::Null },
        Part::Call { call, .. } => Block::ToolUse { id: call.id, name: call.name, input: call.arguments },
    });
    messages.add((!round.reply.is_empty()).then(|| Message { role: "assistant", content: reply.collect() }))
}

/// Returns the `anthropic-beta` header that an encoded request needs, if it needs one.
///
/// Searching the bytes is safe: the options come before the system prompt, and inside a text these quotes
/// would be escaped.
pub fn beta(body: &[u8]) -> Option<&'static str> {
    let options = body.split_at(memmem::find(body, br#""system":["#)?).0;
    memmem::find(options, br#""block_binding":"#).map(|_| BLOCK_BINDING)
}

fn blocks<'a>(content: &'a MessageContent) -> impl Iterator<Item = Block<'a>> {
    let images = content.images.iter().map(|image| Block::Image {
        source: Source::Base64 { media_type: image.media_type, data: image.base64 },
    });
    [Block::Text { text: &content.text, cache_control: Value::Null }].into_iter().chain(images)
}

#[derive(Serialize)]
struct Conversation<'a> {
    system: [Block<'a>; 1],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: [Message<'a>; 0],
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Value::is_null")]
        cache_control: Value,
    },
    Image {
        source: Source<'a>,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: Vec<Block<'a>>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    #[serde(untagged)]
    Echoed(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Source<'a> {
    Base64 { media_type: &'a str, data: &'a str },
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
}
