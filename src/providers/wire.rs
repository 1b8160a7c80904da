//! What the wires have in common, and the choice between them.

use std::mem::take;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::history::{Conversation, Reader, Round, spoken};
use super::quirks::{Quirk, Quirks};
use super::reply_builder::Decoder;
use super::request_cache::CacheKey;
use super::{anthropic, chat, gemini, ollama, responses};
use crate::config::{Effort, ModelConfig, Thinking, merge};
use crate::messages::text::head;
use crate::messages::{Api, Digest, Turn};

const USUAL_HEAD_BYTES: usize = 16_000;
const LIST_END: &[u8] = b"]}";

/// All that a request is made from.
pub struct RequestParts<'a> {
    pub model: &'a ModelConfig,
    pub quirks: &'a Quirks,
    pub system: &'a str,
    pub tools: Vec<Tool<'a>>,
    /// Some earlier reply has Chat Completions' `reasoning_content`.
    pub has_reasoning: bool,
    pub is_rewritten: bool,
    reader: Reader<'a>,
    conversation: &'a Conversation,
    /// Gemini's token for the rest of a reply that it stopped on its own.
    pub continuation: Option<&'a str>,
}

pub struct Tool<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub parameters: &'a RawValue,
}

pub fn encode(
    model: &ModelConfig,
    quirks: &Quirks,
    conversation: &Conversation,
    continuation: Option<&str>,
) -> serde_json::Result<Vec<u8>> {
    let server = model.origin();
    let reader = Reader {
        api: model.api,
        model: &model.name,
        server: &server,
        takes_echoes: !quirks.has(Quirk::StaleEchoes),
    };
    let tools = conversation.pin.tools.iter().map(|tool| {
        let parameters = serde_json::from_str(&tool.parameters)?;
        Ok(Tool { name: &tool.name, description: &tool.description, parameters })
    });
    let brief = RequestParts {
        model,
        quirks,
        system: &conversation.pin.system,
        tools: tools.collect::<serde_json::Result<_>>()?,
        has_reasoning: model.api == Api::Chat && reader.echoes(conversation).any(chat::has_reasoning),
        is_rewritten: conversation.is_rewritten,
        reader,
        conversation,
        continuation,
    };
    if let Some(window) = quirks.ollama_window {
        return ollama::encode(&brief, window);
    }
    match model.api {
        Api::Chat => chat::encode(&brief),
        Api::Responses => responses::encode(&brief),
        Api::Anthropic => anthropic::encode(&brief),
        Api::Gemini => gemini::encode(&brief),
    }
}

/// The beta feature that a request depends on.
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
    /// As [`Self::body_as_given`], with `extra_body` on top of the options.
    pub fn body(
        &self,
        mut options: Value,
        head: impl Serialize,
        write: impl Fn(&Round, &mut List) -> serde_json::Result<()>,
    ) -> serde_json::Result<Vec<u8>> {
        if let Some(options) = options.as_object_mut() {
            merge(options, &self.model.extra_body);
        }
        self.body_as_given(options, head, write)
    }

    /// A body of `options` with nulls left out, followed by the fields of `head`.
    /// The last of those is a list, to which `write` adds each round.
    pub fn body_as_given(
        &self,
        options: Value,
        head: impl Serialize,
        write: impl Fn(&Round, &mut List) -> serde_json::Result<()>,
    ) -> serde_json::Result<Vec<u8>> {
        let (Conversation { turns, sights, written, .. }, Reader { api, model, server, .. }) =
            (self.conversation, self.reader);
        // Which images are shown, and how, changes from one request to the next.
        let manner = sights.is_empty().then(|| CacheKey {
            reader: (api, model.to_owned(), server.to_owned()),
            quirks: self.quirks.clone(),
            has_reasoning: self.has_reasoning,
        });
        let (is_kept, mut written) = (manner.is_some(), written.start_of(turns, manner));
        let (mut known, mut items) = (take(&mut written.turns), List(take(&mut written.items)));
        let mut settled = items.0.len();
        self.reader.rounds(self.conversation, known.len(), |round| {
            write(&round, &mut items)?;
            settled = if round.reply.is_empty() { settled } else { items.0.len() };
            Ok(())
        })?;

        let mut options = if let Value::Object(options) = options { options } else { Map::new() };
        prune(&mut options);
        // Joined as text, since serde cannot flatten raw JSON.
        let mut body = Vec::with_capacity(items.0.len() + USUAL_HEAD_BYTES);
        serde_json::to_writer(&mut body, &options)?;
        body.pop();
        let joint = body.len();
        serde_json::to_writer(&mut body, &head)?;
        body[joint] = if options.is_empty() { b' ' } else { b',' };
        body.truncate(body.len() - LIST_END.len());
        body.extend_from_slice(&items.0[usize::from(body.ends_with(b"["))..]);
        body.extend_from_slice(LIST_END);

        if is_kept {
            let last_reply = turns.iter().rposition(|turn| spoken(turn).is_some());
            known.extend_from_slice(&turns[known.len()..last_reply.map_or(0, |at| at + 1)]);
            items.0.truncate(settled);
            (written.turns, written.items) = (known, items.0);
        }
        Ok(body)
    }

    /// `value`, unless the server has this quirk.
    pub fn unless(&self, quirk: Quirk, value: Value) -> Value {
        if self.quirks.has(quirk) { Value::Null } else { value }
    }

    /// `None` leaves the limit to the server. `required` is for a wire that always wants one.
    pub fn output_limit(&self, required: Option<u64>) -> Option<u64> {
        let wanted = self.model.max_output_tokens.or(required).or(self.quirks.output_limit)?;
        [Some(wanted), self.quirks.output_limit, self.output_room()].into_iter().flatten().min()
    }

    /// What the window has left for the reply.
    pub fn output_room(&self) -> Option<u64> {
        self.conversation.output_room
    }

    /// As configured, unless the model has refused that.
    pub fn thinking(&self) -> Thinking {
        if self.quirks.has(Quirk::NoThinking) { Thinking::Default } else { self.quirks.thinking }
    }

    /// The level as a number of tokens, for a model that takes no level.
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

    /// In the words of OpenAI and Anthropic.
    pub fn effort(&self) -> Option<&'static str> {
        match self.thinking() {
            Thinking::Default => None,
            Thinking::Off => Some("none"),
            Thinking::Effort(effort) => Some(effort.name()),
        }
    }

    /// The same for all the requests of one conversation, which sends them to the same cache.
    pub fn cache_key(&self) -> Value {
        let mut turns = self.conversation.turns.iter();
        let first =
            turns.find_map(|turn| if let Turn::User(content) = &**turn { Some(&content.text) } else { None });
        let start = [self.system, first.map_or("", |text| head(text, 1000))].concat();
        self.unless(Quirk::NoCacheHints, Digest::of(start.as_bytes()).short().into())
    }
}

/// The items of a JSON array, each after a comma.
pub struct List(Vec<u8>);

impl List {
    pub fn add(&mut self, items: impl IntoIterator<Item = impl Serialize>) -> serde_json::Result<()> {
        items.into_iter().try_for_each(|item| {
            self.0.push(b',');
            serde_json::to_writer(&mut self.0, &item)
        })
    }
}

/// Removes the nulls, and the objects that held nothing else.
fn prune(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| match value {
        Value::Object(inner) if !inner.is_empty() => {
            prune(inner);
            !inner.is_empty()
        }
        value => !value.is_null(),
    });
}
