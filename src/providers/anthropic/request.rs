//! Writes a conversation as a Messages request.

use memchr::memmem;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::config::Thinking;
use crate::providers::history::{MessageContent, Part, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{List, RequestParts};

/// The API demands a limit. A model that allows less says so, and gets that.
const MOST_OUTPUT_TOKENS: u64 = 64_000;
const LEAST_THINKING_BUDGET: u64 = 1_024;
const BLOCK_BINDING: &str = "thinking-binding-controls-2026-08-01";

pub fn encode(brief: &RequestParts) -> serde_json::Result<Vec<u8>> {
    // A signature is bound to all that came before it. This has the server drop those that no longer hold.
    let binding = brief.is_rewritten.then(|| json!({"prefix_mismatch_behavior": "drop_block"}));
    let binding = brief.unless(Quirk::NoBlockBinding, binding.into());
    let max_tokens = brief.output_limit(Some(MOST_OUTPUT_TOKENS));
    let (thinking, effort) = match brief.thinking() {
        Thinking::Off => (json!({"type": "disabled"}), None),
        _ if brief.quirks.has(Quirk::ThinksByBudget) => {
            // The budget counts towards the limit, and must leave room for the answer.
            let budget = brief.thinking_budget().zip(max_tokens).map(|(budget, limit)| budget.min(limit / 2));
            let budget = budget.filter(|&budget| budget >= LEAST_THINKING_BUDGET);
            (budget.map(|budget| json!({"type": "enabled", "budget_tokens": budget})).into(), None)
        }
        _ => (json!({"type": "adaptive", "display": "summarized", "block_binding": binding}), brief.effort()),
    };
    // At the top level this caches the whole conversation. On the system prompt it lets agents share that part.
    let cache_control = brief.unless(Quirk::NoCacheHints, json!({"type": "ephemeral"}));
    let options = json!({
        "model": brief.model.name,
        "stream": true,
        "max_tokens": max_tokens,
        "thinking": brief.unless(Quirk::NoThinking, thinking),
        "output_config": {"effort": effort},
        "cache_control": cache_control,
    });
    let tools = brief.tools.iter().map(|tool| Tool {
        name: tool.name,
        description: tool.description,
        input_schema: tool.parameters,
    });
    let system = [Block::Text { text: brief.system, cache_control }];
    brief.body(options, Conversation { system, tools: tools.collect(), messages: [] }, write)
}

fn write(round: &Round, messages: &mut List) -> serde_json::Result<()> {
    let results = round.results.iter().map(|result| Block::ToolResult {
        tool_use_id: result.call.id,
        content: blocks(&result.said).collect(),
        is_error: !result.ok && result.said.pictures.is_empty(),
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

/// The options come first in a body, and within a text its quotes would be escaped.
pub fn beta(body: &[u8]) -> Option<&'static str> {
    let options = body.split_at(memmem::find(body, br#""system":["#)?).0;
    memmem::find(options, br#""block_binding":"#).map(|_| BLOCK_BINDING)
}

fn blocks<'a>(said: &'a MessageContent) -> impl Iterator<Item = Block<'a>> {
    let images = said.pictures.iter().map(|picture| Block::Image {
        source: Source::Base64 { media_type: picture.media_type, data: picture.base64 },
    });
    [Block::Text { text: &said.text, cache_control: Value::Null }].into_iter().chain(images)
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
