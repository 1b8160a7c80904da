//! Writes a conversation as a Chat Completions request.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::config::Provider;
use crate::providers::gemini::FOREIGN_SIGNATURE;
use crate::providers::history::{InlineImage, Part, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{List, RequestParts};

pub fn encode(brief: &RequestParts) -> serde_json::Result<Vec<u8>> {
    let RequestParts { model, quirks, .. } = brief;
    let is_openai = model.provider == Provider::OpenAi;
    // A small model that rambles would otherwise fill its window, which takes a processor many minutes.
    let is_local = model.provider == Provider::Local;
    let limit_field =
        if quirks.has(Quirk::CompletionTokens) { "max_completion_tokens" } else { "max_tokens" };
    let needs_no_reasoning = quirks.has(Quirk::NoReasoningWithTools) && !brief.tools.is_empty();
    let cache_control = quirks.has(Quirk::CachesOnRequest).then(|| json!({"type": "ephemeral"}));
    let options = json!({
        "model": model.name,
        "stream": true,
        "stream_options": brief.unless(Quirk::NoStreamOptions, json!({"include_usage": true})),
        limit_field: brief.output_limit(brief.output_room().filter(|_| is_local)),
        "reasoning_effort": if needs_no_reasoning { Some("none") } else { brief.effort() },
        "prompt_cache_key": is_openai.then(|| brief.cache_key()),
        "session_id": quirks.has(Quirk::RoutesBySession).then(|| brief.cache_key()),
        "cache_control": brief.unless(Quirk::NoCacheHints, cache_control.into()),
        // This makes llama.cpp report while it reads the prompt, which shows that it is alive.
        "return_progress": is_local.then_some(true),
    });
    let head = Conversation { tools: tools(brief), messages: [Message::System { content: brief.system }] };
    brief.body(options, head, |round, messages| write(brief, round, messages))
}

pub fn tools<'a>(brief: &RequestParts<'a>) -> Vec<Tool<'a>> {
    let tools = brief.tools.iter().map(|tool| Tool::Function {
        function: Function { name: tool.name, description: tool.description, parameters: tool.parameters },
    });
    tools.collect()
}

/// Whether an opaque piece holds `reasoning_content`.
pub fn has_reasoning(json: &str) -> bool {
    serde_json::from_str::<Reasoning>(json).is_ok_and(|reasoning| reasoning.reasoning_content.is_some())
}

fn write(brief: &RequestParts, round: &Round, messages: &mut List) -> serde_json::Result<()> {
    let results = round.results.iter();
    messages.add(
        results.map(|result| Message::Tool { tool_call_id: result.call.id, content: &result.said.text }),
    )?;
    let mut said = user_side(round);
    if brief.quirks.has(Quirk::StrictTurns) && !said.is_empty() {
        if !round.results.is_empty() {
            messages
                .add([Message::Assistant(assistant(brief, &[Part::Text { text: "Noted.", mark: None }])?)])?;
        }
        let (texts, pictures): (Vec<_>, Vec<_>) = said.into_iter().unzip();
        said = vec![(texts.join("\n\n").into(), pictures.concat())];
    }
    messages
        .add(said.into_iter().map(|(text, pictures)| Message::User { content: content(text, &pictures) }))?;
    if round.reply.is_empty() {
        return Ok(());
    }
    messages.add([Message::Assistant(assistant(brief, &round.reply)?)])
}

/// A result can hold only text, so the images of all results follow in a message.
fn user_side<'a>(round: &'a Round) -> Vec<(Cow<'a, str>, Vec<InlineImage<'a>>)> {
    let pictures: Vec<InlineImage> =
        round.results.iter().flat_map(|result| &result.said.pictures).copied().collect();
    let from_results =
        (!pictures.is_empty()).then(|| ("The images of the tool results above, in order:".into(), pictures));
    let messages = round.messages.iter().map(|said| (Cow::from(&*said.text), said.pictures.clone()));
    from_results.into_iter().chain(messages).collect()
}

fn content<'a>(text: Cow<'a, str>, pictures: &[InlineImage]) -> Content<'a> {
    if pictures.is_empty() {
        return Content::Text(text);
    }
    let image =
        |picture: &InlineImage| json!({"type": "image_url", "image_url": {"url": picture.data_url()}});
    Content::Parts(
        [json!({"type": "text", "text": text})].into_iter().chain(pictures.iter().map(image)).collect(),
    )
}

fn assistant<'a>(brief: &RequestParts, parts: &[Part<'a>]) -> serde_json::Result<Assistant<'a>> {
    let mut message = Assistant::default();
    for part in parts {
        match *part {
            Part::Opaque(json) => message.reasoning = serde_json::from_str(json.get()).unwrap_or_default(),
            Part::Text { text, .. } => message.content += text,
            Part::Call { call, mark } => {
                let needs_signature = brief.quirks.has(Quirk::SignsCalls) && message.tool_calls.is_empty();
                let foreign = || json!({"google": {"thought_signature": FOREIGN_SIGNATURE}});
                let signature = mark.and_then(|mark| serde_json::from_str(mark).ok());
                message.tool_calls.push(Call::Function {
                    id: call.id,
                    function: CalledFunction { name: call.name, arguments: call.arguments.get() },
                    extra_content: signature.or_else(|| needs_signature.then(foreign)),
                });
            }
        }
    }
    // A server that sends this field wants it on every reply, even if it is empty there.
    let wants_reasoning = brief.has_reasoning || brief.quirks.has(Quirk::NeedsReasoningContent);
    let Reasoning { reasoning_content, reasoning, .. } = &mut message.reasoning;
    if brief.quirks.has(Quirk::NoReasoningContent) {
        (*reasoning_content, *reasoning) = (None, None);
    } else if wants_reasoning && reasoning_content.is_none() {
        *reasoning_content = Some(serde_json::from_str("\"\"")?);
    }
    Ok(message)
}

/// The opaque piece of a reply on this wire.
#[derive(Default, Serialize, Deserialize)]
struct Reasoning<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Conversation<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: [Message<'a>; 1],
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    System { content: &'a str },
    User { content: Content<'a> },
    Assistant(Assistant<'a>),
    Tool { tool_call_id: &'a str, content: &'a str },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Default, Serialize)]
struct Assistant<'a> {
    content: Cow<'a, str>,
    #[serde(flatten)]
    reasoning: Reasoning<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Call<'a> {
    Function {
        id: &'a str,
        function: CalledFunction<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        extra_content: Option<Value>,
    },
}

#[derive(Serialize)]
struct CalledFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Tool<'a> {
    Function { function: Function<'a> },
}

#[derive(Serialize)]
pub struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
}
