//! Writes a conversation as a request to `/api/chat`.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::config::{Effort, Thinking, merge};
use crate::providers::chat::{self, Tool};
use crate::providers::history::{MessageContent, Part, Round};
use crate::providers::wire::{JsonItems, RequestParts};

/// The fields of Chat Completions that a user may have in `extra_body`, and their names among Ollama's options.
const OPTIONS: &[(&str, &str)] = &[
    ("temperature", "temperature"),
    ("top_p", "top_p"),
    ("seed", "seed"),
    ("stop", "stop"),
    ("frequency_penalty", "frequency_penalty"),
    ("presence_penalty", "presence_penalty"),
    ("max_tokens", "num_predict"),
];

pub fn encode(request: &RequestParts, window: u64) -> serde_json::Result<Vec<u8>> {
    let think: Value = match request.thinking() {
        Thinking::Default => Value::Null,
        Thinking::Off => false.into(),
        Thinking::Effort(Effort::ExtraHigh | Effort::Maximum) => "high".into(),
        Thinking::Effort(effort) => effort.name().into(),
    };
    let mut fields = json!({
        "model": request.model.name,
        "stream": true,
        "think": think,
        // These make a full window an error, where Ollama would drop old messages.
        "truncate": false,
        "shift": false,
        "options": {"num_ctx": window, "num_predict": request.output_limit(request.output_room())},
    });
    if let Some(fields) = fields.as_object_mut() {
        merge(fields, &translate(&request.model.extra_body));
    }
    let system = Message { role: "system", content: request.system, ..Message::default() };
    request.body_as_given(
        fields,
        Conversation { tools: chat::tools(request), messages: [system] },
        write_round,
    )
}

/// Moves the Chat Completions fields in `extra_body` to where Ollama expects them.
fn translate(extra_body: &Map<String, Value>) -> Map<String, Value> {
    let mut fields = extra_body.clone();
    let mut options = Map::new();
    for (name, option) in OPTIONS {
        let value = fields.remove(*name).map(|value| if value.is_string() { json!([value]) } else { value });
        if let Some(value) = value {
            options.insert((*option).to_owned(), value);
        }
    }
    if let Some(effort) = fields.remove("reasoning_effort") {
        fields.insert("think".to_owned(), if effort == "none" { false.into() } else { effort });
    }
    merge(&mut fields, &Map::from_iter([("options".to_owned(), options.into())]));
    fields
}

fn write_round(round: &Round, messages: &mut JsonItems) -> serde_json::Result<()> {
    messages.add(round.results.iter().map(|result| Message {
        tool_name: result.call.name,
        tool_call_id: result.call.id,
        ..message("tool", &result.content)
    }))?;
    messages.add(round.messages.iter().map(|content| message("user", content)))?;

    let mut content = String::new();
    let mut thinking = String::new();
    let mut tool_calls = Vec::new();
    for part in &round.reply {
        match *part {
            Part::Opaque(json) => {
                thinking.extend(serde_json::from_str::<Value>(json.get())?["reasoning"].as_str())
            }
            Part::Text { text, .. } => content += text,
            Part::Call { call, .. } => tool_calls.push(Call {
                id: call.id,
                function: Function { name: call.name, arguments: call.arguments },
            }),
        }
    }
    let reply = Message {
        role: "assistant",
        content: &content,
        thinking: &thinking,
        tool_calls,
        ..Message::default()
    };
    messages.add((!round.reply.is_empty()).then_some(reply))
}

fn message<'a>(role: &'static str, content: &'a MessageContent) -> Message<'a> {
    let images = content.images.iter().map(|image| image.base64).collect();
    Message { role, content: &content.text, images, ..Message::default() }
}

#[derive(Serialize)]
struct Conversation<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: [Message<'a>; 1],
}

#[derive(Default, Serialize)]
struct Message<'a> {
    role: &'static str,
    content: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    thinking: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    images: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    #[serde(skip_serializing_if = "str::is_empty")]
    tool_name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    tool_call_id: &'a str,
}

#[derive(Serialize)]
struct Call<'a> {
    id: &'a str,
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a RawValue,
}
