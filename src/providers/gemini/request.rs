//! Writes a conversation as a `streamGenerateContent` request.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::FOREIGN_SIGNATURE;
use crate::config::{Effort, Thinking};
use crate::providers::history::{self, MessageContent, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{JsonItems, RequestParts};

pub fn encode(request: &RequestParts) -> serde_json::Result<Vec<u8>> {
    let level = match request.thinking() {
        Thinking::Default => None,
        Thinking::Off => Some("MINIMAL"),
        Thinking::Effort(Effort::Low) => Some("LOW"),
        Thinking::Effort(Effort::Medium) => Some("MEDIUM"),
        Thinking::Effort(Effort::High) => Some("HIGH"),
        Thinking::Effort(Effort::ExtraHigh | Effort::Maximum) => Some("XHIGH"),
    };
    let thinking = match request.quirks.has(Quirk::ThinksByBudget) {
        true => json!({"includeThoughts": true, "thinkingBudget": request.thinking_budget()}),
        false => json!({"includeThoughts": true, "thinkingLevel": level}),
    };
    let thinking = request.unless(Quirk::NoThinking, thinking);
    let options = json!({
        "generationConfig": {"maxOutputTokens": request.output_limit(None), "thinkingConfig": thinking},
        "continuationToken": request.continuation,
    });
    let declarations = request.tools.iter().map(|tool| Declaration {
        name: tool.name,
        description: tool.description,
        parameters_json_schema: tool.parameters,
    });
    let tools =
        (!request.tools.is_empty()).then(|| [Tools { function_declarations: declarations.collect() }]);
    let system_instruction = Instruction { parts: [Part::Text(request.system)] };
    request.body(options, Conversation { system_instruction, tools, contents: [] }, write_round)
}

fn write_round(round: &Round, contents: &mut JsonItems) -> serde_json::Result<()> {
    let results = round.results.iter().map(|result| Part::FunctionResponse {
        id: model_chosen_id(result.call),
        name: result.call.name,
        response: if result.ok {
            Outcome::Output(&result.content.text)
        } else {
            Outcome::Error(&result.content.text)
        },
        parts: image_parts(&result.content).collect(),
    });
    let messages = round
        .messages
        .iter()
        .flat_map(|content| [Part::Text(&content.text)].into_iter().chain(image_parts(content)));
    contents.add([Content { role: "user", parts: results.chain(messages).collect() }])?;
    contents.add((!round.reply.is_empty()).then(|| Content { role: "model", parts: reply(&round.reply) }))
}

/// Converts the parts of a reply. Gemini requires a signature on the first call of a turn, and only on that
/// one.
fn reply<'a>(parts: &[history::Part<'a>]) -> Vec<Part<'a>> {
    let mut placeholder = Some(FOREIGN_SIGNATURE);
    let part = |part: &history::Part<'a>| match *part {
        history::Part::Opaque(part) => Part::Echoed(part),
        history::Part::Text { text, mark: None } => Part::Text(text),
        history::Part::Text { text, mark: Some(signature) } => {
            Part::SignedText { text, thought_signature: signature }
        }
        history::Part::Call { call, mark } => Part::Call {
            function_call: FunctionCall { id: model_chosen_id(call), name: call.name, args: call.arguments },
            thought_signature: mark.or(placeholder.take()),
        },
    };
    parts.iter().map(part).collect()
}

/// Returns the call's id if the model chose it. Calls need no id, but one that the model gave must be sent
/// back.
fn model_chosen_id(call: history::Call<'_>) -> Option<&str> {
    call.is_id_from_model.then_some(call.id)
}

fn image_parts<'a>(content: &'a MessageContent) -> impl Iterator<Item = Part<'a>> {
    content.images.iter().map(|image| Part::InlineData { mime_type: image.media_type, data: image.base64 })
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
