//! Writes a conversation as a `streamGenerateContent` request.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::FOREIGN_SIGNATURE;
use crate::config::{Effort, Thinking};
use crate::providers::history::{self, MessageContent, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{List, RequestParts};

pub fn encode(brief: &RequestParts) -> serde_json::Result<Vec<u8>> {
    let level = match brief.thinking() {
        Thinking::Default => None,
        Thinking::Off => Some("MINIMAL"),
        Thinking::Effort(Effort::Low) => Some("LOW"),
        Thinking::Effort(Effort::Medium) => Some("MEDIUM"),
        Thinking::Effort(Effort::High) => Some("HIGH"),
        Thinking::Effort(Effort::ExtraHigh | Effort::Maximum) => Some("XHIGH"),
    };
    let thinking = match brief.quirks.has(Quirk::ThinksByBudget) {
        true => json!({"includeThoughts": true, "thinkingBudget": brief.thinking_budget()}),
        false => json!({"includeThoughts": true, "thinkingLevel": level}),
    };
    let thinking = brief.unless(Quirk::NoThinking, thinking);
    let options = json!({
        "generationConfig": {"maxOutputTokens": brief.output_limit(None), "thinkingConfig": thinking},
        "continuationToken": brief.continuation,
    });
    let declarations = brief.tools.iter().map(|tool| Declaration {
        name: tool.name,
        description: tool.description,
        parameters_json_schema: tool.parameters,
    });
    let tools = (!brief.tools.is_empty()).then(|| [Tools { function_declarations: declarations.collect() }]);
    let system_instruction = Instruction { parts: [Part::Text(brief.system)] };
    brief.body(options, Conversation { system_instruction, tools, contents: [] }, write)
}

fn write(round: &Round, contents: &mut List) -> serde_json::Result<()> {
    let results = round.results.iter().map(|result| Part::FunctionResponse {
        id: models_id(result.call),
        name: result.call.name,
        response: if result.ok {
            Outcome::Output(&result.said.text)
        } else {
            Outcome::Error(&result.said.text)
        },
        parts: images(&result.said).collect(),
    });
    let messages =
        round.messages.iter().flat_map(|said| [Part::Text(&said.text)].into_iter().chain(images(said)));
    contents.add([Content { role: "user", parts: results.chain(messages).collect() }])?;
    contents.add((!round.reply.is_empty()).then(|| Content { role: "model", parts: reply(&round.reply) }))
}

/// Only the first call of a turn is signed, and it must be.
fn reply<'a>(parts: &[history::Part<'a>]) -> Vec<Part<'a>> {
    let mut stand_in = Some(FOREIGN_SIGNATURE);
    let part = |part: &history::Part<'a>| match *part {
        history::Part::Opaque(part) => Part::Echoed(part),
        history::Part::Text { text, mark: None } => Part::Text(text),
        history::Part::Text { text, mark: Some(signature) } => {
            Part::SignedText { text, thought_signature: signature }
        }
        history::Part::Call { call, mark } => Part::Call {
            function_call: FunctionCall { id: models_id(call), name: call.name, args: call.arguments },
            thought_signature: mark.or(stand_in.take()),
        },
    };
    parts.iter().map(part).collect()
}

/// Calls need no id, but one that the model gave must come back.
fn models_id(call: history::Call<'_>) -> Option<&str> {
    call.is_models_id.then_some(call.id)
}

fn images<'a>(said: &'a MessageContent) -> impl Iterator<Item = Part<'a>> {
    said.pictures
        .iter()
        .map(|picture| Part::InlineData { mime_type: picture.media_type, data: picture.base64 })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Conversation<'a> {
    system_instruction: Instruction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<[Tools<'a>; 1]>,
    contents: [Content<'a>; 0],
}

#[derive(Serialize)]
struct Instruction<'a> {
    parts: [Part<'a>; 1],
}

#[derive(Serialize)]
struct Content<'a> {
    role: &'static str,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Part<'a> {
    Text(&'a str),
    InlineData {
        mime_type: &'a str,
        data: &'a str,
    },
    FunctionResponse {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: &'a str,
        response: Outcome<'a>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        parts: Vec<Part<'a>>,
    },
    #[serde(untagged)]
    SignedText {
        text: &'a str,
        thought_signature: &'a str,
    },
    #[serde(untagged)]
    Call {
        function_call: FunctionCall<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        thought_signature: Option<&'a str>,
    },
    #[serde(untagged)]
    Echoed(&'a RawValue),
}

#[derive(Serialize)]
struct FunctionCall<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    name: &'a str,
    args: &'a RawValue,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome<'a> {
    Output(&'a str),
    Error(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tools<'a> {
    function_declarations: Vec<Declaration<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters_json_schema: &'a RawValue,
}
