//! Writes a conversation as a Responses request. Items have no ids, which the server would try to look up.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::config::Provider;
use crate::providers::history::{MessageContent, Part, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{List, RequestParts};

/// The least that the API accepts.
const MIN_OUTPUT_TOKENS: u64 = 16;
const NAMESPACE: &str = "hakase";

pub fn encode(brief: &RequestParts) -> serde_json::Result<Vec<u8>> {
    // A ChatGPT plan takes no output limit, and functions only inside a namespace.
    let is_plan = brief.model.provider == Provider::ChatGpt;
    let (limit, namespace) = if is_plan { (None, Some(NAMESPACE)) } else { (brief.output_limit(None), None) };
    let reasoning =
        json!({"effort": brief.effort(), "summary": brief.unless(Quirk::NoSummary, json!("auto"))});
    let options = json!({
        "model": brief.model.name,
        "stream": true,
        "store": false,
        "include": brief.unless(Quirk::NoThinking, json!(["reasoning.encrypted_content"])),
        "reasoning": brief.unless(Quirk::NoThinking, reasoning),
        "max_output_tokens": limit.map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
        "prompt_cache_key": brief.cache_key(),
    });
    // Without `strict`, the server may make every optional argument a required one.
    let tools = brief.tools.iter().map(|tool| Tool::Function {
        name: tool.name,
        description: tool.description,
        parameters: tool.parameters,
        strict: false,
    });
    let mut tools: Vec<Tool> = tools.collect();
    if let Some(name) = namespace.filter(|_| !tools.is_empty()) {
        tools = vec![Tool::Namespace { name, description: "The tools of this agent.", tools }];
    }
    let head = Conversation { instructions: brief.system, tools, input: [] };
    brief.body(options, head, |round, input| write(round, namespace, input))
}

fn write(round: &Round, namespace: Option<&str>, input: &mut List) -> serde_json::Result<()> {
    input.add(round.results.iter().map(|result| {
        let is_plain = result.said.pictures.is_empty();
        let output = if is_plain { Body::Text(&result.said.text) } else { Body::Parts(parts(&result.said)) };
        Item::FunctionCallOutput { call_id: result.call.id, output }
    }))?;
    input.add(round.messages.iter().map(|said| Item::Message {
        role: "user",
        content: Body::Parts(parts(said)),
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

fn parts<'a>(said: &'a MessageContent) -> Vec<Content<'a>> {
    let images = said
        .pictures
        .iter()
        .map(|picture| Content::InputImage { image_url: picture.data_url(), detail: "auto" });
    [Content::InputText { text: &said.text }].into_iter().chain(images).collect()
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
