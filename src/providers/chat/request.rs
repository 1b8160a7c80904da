//! Writes a conversation as a Chat Completions request.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::config::Provider;
use crate::providers::gemini::FOREIGN_SIGNATURE;
use crate::providers::history::{InlineImage, Part, Round};
use crate::providers::quirks::Quirk;
use crate::providers::wire::{JsonItems, RequestParts};

pub fn encode(request: &RequestParts) -> serde_json::Result<Vec<u8>> {
    let RequestParts { model, quirks, .. } = request;
    let is_openai = model.provider == Provider::OpenAi;
    // A small model that rambles would otherwise fill its window, which takes a processor many minutes.
    let is_local = model.provider == Provider::Local;
    let limit_field =
        if quirks.has(Quirk::CompletionTokens) { "max_completion_tokens" } else { "max_tokens" };
    let needs_no_reasoning = quirks.has(Quirk::NoReasoningWithTools) && !request.tools.is_empty();
    let cache_control = quirks.has(Quirk::CachesOnRequest).then(|| json!({"type": "ephemeral"}));
    let options = json!({
        "model": model.name,
        "stream": true,
        "stream_options": request.unless(Quirk::NoStreamOptions, json!({"include_usage": true})),
        limit_field: request.output_limit(request.output_room().filter(|_| is_local)),
        "reasoning_effort": if needs_no_reasoning { Some("none") } else { request.effort() },
        "prompt_cache_key": is_openai.then(|| request.cache_key()),
        "session_id": quirks.has(Quirk::RoutesBySession).then(|| request.cache_key()),
        "cache_control": request.unless(Quirk::NoCacheHints, cache_control.into()),
        // This makes llama.cpp report while it reads the prompt, which shows that it is alive.
        "return_progress": is_local.then_some(true),
    });
    let head =
        Conversation { tools: tools(request), messages: [Message::System { content: request.system }] };
    request.body(options, head, |round, messages| write_round(request, round, messages))
}

pub fn tools<'a>(request: &RequestParts<'a>) -> Vec<Tool<'a>> {
    let tools = request.tools.iter().map(|tool| Tool::Function {
        function: Function { name: tool.name, description: tool.description, parameters: tool.parameters },
    });
    tools.collect()
}

/// Returns whether an opaque part of a reply holds `reasoning_content`.
pub fn has_reasoning(json: &str) -> bool {
    serde_json::from_str::<Reasoning>(json).is_ok_and(|reasoning| reasoning.reasoning_content.is_some())
}

fn write_round(request: &RequestParts, round: &Round, messages: &mut JsonItems) -> serde_json::Result<()> {
    let results = round.results.iter();
    messages.add(
        results.map(|result| Message::Tool { tool_call_id: result.call.id, content: &result.content.text }),
    )?;
    let mut user_messages = collect_user_messages(round);
    if request.quirks.has(Quirk::StrictTurns) && !user_messages.is_empty() {
        if !round.results.is_empty() {
            messages.add([Message::Assistant(assistant(
                request,
                &[Part::Text { text: "Noted.", mark: None }],
            )?)])?;
        }
        let (texts, images): (Vec<_>, Vec<_>) = user_messages.into_iter().unzip();
        user_messages = vec![(texts.join("\n\n").into(), images.concat())];
    }
    messages.add(
        user_messages
            .into_iter()
            .map(|(text, images)| Message::User { content: user_content(text, &images) }),
    )?;
    if round.reply.is_empty() {
        return Ok(());
    }
    messages.add([Message::Assistant(assistant(request, &round.reply)?)])
}

/// Returns the text and the images of each user message in a round. A tool result can hold only text, so the
/// images of all results follow in a message of their own.
fn collect_user_messages<'a>(round: &'a Round) -> Vec<(Cow<'a, str>, Vec<InlineImage<'a>>)> {
    let images: Vec<InlineImage> =
        round.results.iter().flat_map(|result| &result.content.images).copied().collect();
    let from_results =
        (!images.is_empty()).then(|| ("The images of the tool results above, in order:".into(), images));
    let messages = round.messages.iter().map(|message| (Cow::from(&*message.text), message.images.clone()));
    from_results.into_iter().chain(messages).collect()
}

fn user_content<'a>(text: Cow<'a, str>, images: &[InlineImage]) -> Content<'a> {
    if images.is_empty() {
        return Content::Text(text);
    }
    let image_part =
        |image: &InlineImage| json!({"type": "image_url", "image_url": {"url": image.data_url()}});
    Content::Parts(
        [json!({"type": "text", "text": text})].into_iter().chain(images.iter().map(image_part)).collect(),
    )
}

fn assistant<'a>(request: &RequestParts, parts: &[Part<'a>]) -> serde_json::Result<Assistant<'a>> {
    let mut message = Assistant::default();
    for part in parts {
        match *part {
            Part::Opaque(json) => message.reasoning = serde_json::from_str(json.get()).unwrap_or_default(),
            Part::Text { text, .. } => message.content += text,
            Part::Call { call, mark } => {
                let needs_signature = request.quirks.has(Quirk::SignsCalls) && message.tool_calls.is_empty();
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
    let wants_reasoning = request.has_reasoning || request.quirks.has(Quirk::NeedsReasoningContent);
    let Reasoning { reasoning_content, reasoning, .. } = &mut message.reasoning;
    if request.quirks.has(Quirk::NoReasoningContent) {
        *reasoning_content = None;
        *reasoning = None;
    } else if wants_reasoning && reasoning_content.is_none() {
        *reasoning_content = Some(serde_json::from_str("\"\"")?);
    }
    Ok(message)
}

/// The reasoning fields of a reply, which are stored as its opaque part and sent back unchanged.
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
