//! Holds what the wire formats have in common, and chooses the encoder and the decoder for a model.

use std::mem::take;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::history::{Conversation, Recipient, Round, non_empty_reply};
use super::quirks::{Quirk, Quirks};
use super::reply_builder::Decoder;
use super::request_cache::CacheKey;
use super::{anthropic, chat, gemini, ollama, responses};
use crate::config::{Effort, ModelConfig, Thinking, merge};
use crate::messages::text::head;
use crate::messages::{Api, Digest, Turn};

const TYPICAL_HEAD_BYTES: usize = 16_000;
const LIST_END: &[u8] = b"]}";

/// Everything that a request is made from.
pub struct RequestParts<'a> {
    pub model: &'a ModelConfig,
    pub quirks: &'a Quirks,
    pub system: &'a str,
    pub tools: Vec<Tool<'a>>,
    /// Whether some earlier reply has Chat Completions' `reasoning_content`.
    pub has_reasoning: bool,
    pub is_rewritten: bool,
    recipient: Recipient<'a>,
    conversation: &'a Conversation,
    /// Gemini's token for the rest of a reply that it stopped on its own.
    pub continuation: Option<&'a str>,
}

pub struct Tool<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub parameters: &'a RawValue,
}

/// Encodes a conversation as the body of a request, in the model's wire format.
pub fn encode(
    model: &ModelConfig,
    quirks: &Quirks,
    conversation: &Conversation,
    continuation: Option<&str>,
) -> serde_json::Result<Vec<u8>> {
    let server = model.origin();
    let recipient = Recipient {
        api: model.api,
        model: &model.name,
        server: &server,
        accepts_echoes: !quirks.has(Quirk::StaleEchoes),
    };
    let tools = conversation.prefix.tools.iter().map(|tool| {
        let parameters = serde_json::from_str(&tool.parameters)?;
        Ok(Tool { name: &tool.name, description: &tool.description, parameters })
    });
    let request = RequestParts {
        model,
        quirks,
        system: &conversation.prefix.system,
        tools: tools.collect::<serde_json::Result<_>>()?,
        has_reasoning: model.api == Api::Chat && recipient.echoes(conversation).any(chat::has_reasoning),
        is_rewritten: conversation.is_rewritten,
        recipient,
        conversation,
        continuation,
    };
    if let Some(window) = quirks.ollama_window {
        return ollama::encode(&request, window);
    }
    match model.api {
        Api::Chat => chat::encode(&request),
        Api::Responses => responses::encode(&request),
        Api::Anthropic => anthropic::encode(&request),
        Api::Gemini => gemini::encode(&request),
    }
}

/// Returns the beta feature that an encoded request depends on, if any.
pub fn beta(api: Api, body: &[u8]) -> Option<&'static str> {
    if api == Api::Anthropic { anthropic::beta(body) } else { None }
}

pub fn decoder(api: Api, quirks: &Quirks) -> Box<dyn Decoder> {
    match api {
        _ if quirks.ollama_window.is_some() => Box::<ollama::Stream>::default(),
        Api::Chat => Box::<chat::Stream>::default(),
        Api::Responses => Box::<responses::Stream>::default(),
        Api::Anthropic => Box::<anthropic::Stream>::default(),
        Api::Gemini => Box::<gemini::Stream>::default(),
    }
}

impl RequestParts<'_> {
    /// Works like [`Self::body_as_given`], but first merges the user's `extra_body` into the options.
    pub fn body(
        &self,
        mut options: Value,
        head: impl Serialize,
        write: impl Fn(&Round, &mut JsonItems) -> serde_json::Result<()>,
    ) -> serde_json::Result<Vec<u8>> {
        if let Some(options) = options.as_object_mut() {
            merge(options, &self.model.extra_body);
        }
        self.body_as_given(options, head, write)
    }

    /// Builds a JSON body from `options`, with nulls left out, followed by the fields of `head`. The last of
    /// those fields must be a list, to which `write` adds each round.
    ///
    /// Rounds that the previous request encoded are taken from the cache, and the cache is then brought up to
    /// date.
    pub fn body_as_given(
        &self,
        options: Value,
        head: impl Serialize,
        write: impl Fn(&Round, &mut JsonItems) -> serde_json::Result<()>,
    ) -> serde_json::Result<Vec<u8>> {
        let turns = &self.conversation.turns;
        let Recipient { api, model, server, .. } = self.recipient;
        // Which images are shown, and how, changes between requests, so those are not cached.
        let key = self.conversation.image_inputs.is_empty().then(|| CacheKey {
            recipient: (api, model.to_owned(), server.to_owned()),
            quirks: self.quirks.clone(),
            has_reasoning: self.has_reasoning,
        });
        let is_cacheable = key.is_some();
        let mut cache = self.conversation.request_cache.lock_prefix(turns, key);
        let mut cached_turns = take(&mut cache.turns);
        let mut items = JsonItems(take(&mut cache.items));
        let mut cacheable_bytes = items.0.len();
        self.recipient.rounds(self.conversation, cached_turns.len(), |round| {
            write(&round, &mut items)?;
            if !round.reply.is_empty() {
                cacheable_bytes = items.0.len();
            }
            Ok(())
        })?;

        let mut options = if let Value::Object(options) = options { options } else { Map::new() };
        remove_nulls(&mut options);
        // The parts are joined as text, since serde cannot flatten raw JSON.
        let mut body = Vec::with_capacity(items.0.len() + TYPICAL_HEAD_BYTES);
        serde_json::to_writer(&mut body, &options)?;
        body.pop();
        let separator_at = body.len();
        serde_json::to_writer(&mut body, &head)?;
        body[separator_at] = if options.is_empty() { b' ' } else { b',' };
        body.truncate(body.len() - LIST_END.len());
        body.extend_from_slice(&items.0[usize::from(body.ends_with(b"["))..]);
        body.extend_from_slice(LIST_END);

        if is_cacheable {
            let last_reply = turns.iter().rposition(|turn| non_empty_reply(turn).is_some());
            cached_turns.extend_from_slice(&turns[cached_turns.len()..last_reply.map_or(0, |at| at + 1)]);
            items.0.truncate(cacheable_bytes);
            cache.turns = cached_turns;
            cache.items = items.0;
        }
        Ok(body)
    }

    /// Returns `value`, or null if the server has this quirk.
    pub fn unless(&self, quirk: Quirk, value: Value) -> Value {
        if self.quirks.has(quirk) { Value::Null } else { value }
    }

    /// Returns the limit on output tokens, or `None` to leave it to the server. `required` is the default for
    /// an API that always wants a limit.
    pub fn output_limit(&self, required: Option<u64>) -> Option<u64> {
        let wanted = self.model.max_output_tokens.or(required).or(self.quirks.output_limit)?;
        [Some(wanted), self.quirks.output_limit, self.output_room()].into_iter().flatten().min()
    }

    /// Returns how many tokens the context window has left for the reply.
    pub fn output_room(&self) -> Option<u64> {
        self.conversation.output_room
    }

    /// Returns the configured thinking level, or its substitute if the model has refused it.
    pub fn thinking(&self) -> Thinking {
        if self.quirks.has(Quirk::NoThinking) { Thinking::Default } else { self.quirks.thinking }
    }

    /// Returns the thinking level as a number of tokens, for a model that takes no level.
    pub fn thinking_budget(&self) -> Option<u64> {
        match self.thinking() {
            Thinking::Default => None,
            Thinking::Off => Some(0),
            Thinking::Effort(Effort::Low) => Some(2_048),
            Thinking::Effort(Effort::Medium) => Some(8_192),
            Thinking::Effort(Effort::High) => Some(16_384),
            Thinking::Effort(Effort::ExtraHigh | Effort::Maximum) => Some(24_576),
        }
    }

    /// Returns the thinking level by the name that OpenAI and Anthropic give it.
    pub fn effort(&self) -> Option<&'static str> {
        match self.thinking() {
            Thinking::Default => None,
            Thinking::Off => Some("none"),
            Thinking::Effort(effort) => Some(effort.name()),
        }
    }

    /// Returns a key that is the same for all the requests of one conversation, which routes them to the same
    /// prompt cache.
    pub fn cache_key(&self) -> Value {
        let mut turns = self.conversation.turns.iter();
        let first =
            turns.find_map(|turn| if let Turn::User(content) = &**turn { Some(&content.text) } else { None });
        let start = [self.system, first.map_or("", |text| head(text, 1000))].concat();
        self.unless(Quirk::NoCacheHints, Digest::of(start.as_bytes()).short().into())
    }
}

/// The items of a JSON array, each after a comma.
pub struct JsonItems(Vec<u8>);

impl JsonItems {
    pub fn add(&mut self, items: impl IntoIterator<Item = impl Serialize>) -> serde_json::Result<()> {
        items.into_iter().try_for_each(|item| {
            self.0.push(b',');
            serde_json::to_writer(&mut self.0, &item)
        })
    }
}

/// Removes the nulls, and the objects that held nothing else.
fn remove_nulls(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| match value {
        Value::Object(inner) if !inner.is_empty() => {
            remove_nulls(inner);
            !inner.is_empty()
        }
        value => !value.is_null(),
    });
}
