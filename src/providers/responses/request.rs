//! Writes a conversation as a Responses request. Items have no ids, which the server would try to look up.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::config::Provider;
use crate::providers::history::{MessageContent, Part, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{JsonItems, RequestParts};

/// The lowest output limit that the API accepts.
const MIN_OUTPUT_TOKENS: u64 = 16;
const NAMESPACE: &str = "hakase";

pub fn encode(request: &RequestParts) -> serde_json::Result<Vec<u8>> {
    // A ChatGPT plan takes no output limit, and functions only inside a namespace.
    let is_plan = request.model.provider == Provider::ChatGpt;
    let (limit, namespace) =
        if is_plan { (None, Some(NAMESPACE)) } else { (request.output_limit(None), None) };
    let reasoning =
        json!({"effort": request.effort(), "summary": request.unless(Quirk::NoSummary, json!("auto"))});
    let options = json!({
        "model": request.model.name,
        "stream": true,
        "store": false,
        "include": request.unless(Quirk::NoThinking, json!(["reasoning.encrypted_content"])),
        "reasoning": request.unless(Quirk::NoThinking, reasoning),
        "max_output_tokens": limit.map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
        "prompt_cache_key": request.cache_key(),
    });
    // Without `strict`, the server may make every optional argument a required one.
    let tools = request.tools.iter().map(|tool| Tool::Function {
        name: tool.name,
        description: tool.description,
        parameters: tool.parameters,
        strict: false,
    });
    let mut tools: Vec<Tool> = tools.collect();
    if let Some(name) = namespace.filter(|_| !tools.is_empty()) {
        tools = vec![Tool::Namespace { name, description: "The tools of this agent.", tools }];
    }
    let head = Conversation { instructions: request.system, tools, input: [] };
    request.body(options, head, |round, input| write_round(round, namespace, input))
}

fn write_round(round: &Round, namespace: Option<&str>, input: &mut JsonItems) -> serde_json::Result<()> {
    input.add(round.results.iter().map(|result| {
        let is_plain = result.content.images.is_empty();
        let output =
            if is_plain { Body::Text(&result.content.text) } else { Body::Parts(parts(&result.content)) };
        Item::FunctionCallOutput { call_id: result.call.id, output }
    }))?;
    input.add(round.messages.iter().map(|content| Item::Message {
        role: "user",
        content: Body::Parts(parts(content)),
        phase: None,
    }))?;
    input.add(round.reply.iter().map(|part| match *part {
        Part::Opaque(item) => Item::Echoed(item),
        Part::Text { text, mark } => {
            Item::Message { role: "assistant", content: Body::Text(text), phase: mark }
        }
        Part::Call { call, .. } => Item::FunctionCall {
            call_id: call.id,
            namespace,
            name: call.name,
            arguments: call.arguments.get(),
        },
    }))
}

fn parts<'a>(content: &'a MessageContent) -> Vec<Content<'a>> {
    let images = content
        .images
        .iter()
        .map(|image| Content::InputImage { image_url: image.data_url(), detail: "auto" });
    [Content::InputText { text: &content.text }].into_iter().chain(images).collect()
}

#[derive(Serialize)]
struct Conversation<'a> {
    instructions: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    input: [Item<'a>; 0],
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: Body<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a str>,
    },
    FunctionCall {
        call_id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<&'a str>,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: Body<'a>,
    },
    #[serde(untagged)]
    Echoed(&'a RawValue),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Text(&'a str),
    Parts(Vec<Content<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    InputText { text: &'a str },
    InputImage { image_url: String, detail: &'static str },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a RawValue, strict: bool },
    Namespace { name: &'a str, description: &'a str, tools: Vec<Tool<'a>> },
}
