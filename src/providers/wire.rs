//! What the four wires have in common, and the choice between them.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::assembly::Decoder;
use super::history::{Conversation, Reader, Round};
use super::quirks::{Quirk, Quirks};
use super::{anthropic, chat, gemini, responses};
use crate::config::{Effort, ModelConfig, Thinking, merge};
use crate::messages::text::head;
use crate::messages::{Api, Digest};

/// Holds until a reply runs into it.
const USUAL_OUTPUT_TOKENS: u64 = 8_192;

/// All that a request is made from.
pub struct Brief<'a> {
    pub model: &'a ModelConfig,
    pub quirks: &'a Quirks,
    pub system: &'a str,
    pub tools: Vec<Tool<'a>>,
    pub rounds: Vec<Round<'a>>,
    pub is_rewritten: bool,
    output_room: Option<u64>,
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
    let brief = Brief {
        model,
        quirks,
        system: &conversation.pin.system,
        tools: tools.collect::<serde_json::Result<_>>()?,
        rounds: reader.rounds(conversation)?,
        is_rewritten: conversation.is_rewritten,
        output_room: conversation.output_room,
        continuation,
    };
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

pub fn decoder(api: Api) -> Box<dyn Decoder> {
    match api {
        Api::Chat => Box::<chat::Stream>::default(),
        Api::Responses => Box::<responses::Stream>::default(),
        Api::Anthropic => Box::<anthropic::Stream>::default(),
        Api::Gemini => Box::<gemini::Stream>::default(),
    }
}

impl Brief<'_> {
    /// A body of `options`, with `extra_body` on top and nulls left out, followed by the fields of `conversation`.
    pub fn body(&self, options: Value, conversation: impl Serialize) -> serde_json::Result<Vec<u8>> {
        let Value::Object(mut options) = options else { return serde_json::to_vec(&conversation) };
        merge(&mut options, &self.model.extra_body);
        prune(&mut options);
        // Joined as text, since serde cannot flatten raw JSON.
        let mut body = serde_json::to_vec(&options)?;
        body.pop();
        let joint = body.len();
        serde_json::to_writer(&mut body, &conversation)?;
        body[joint] = if options.is_empty() { b' ' } else { b',' };
        Ok(body)
    }

    /// `value`, unless the server has this quirk.
    pub fn unless(&self, quirk: Quirk, value: Value) -> Value {
        if self.quirks.has(quirk) { Value::Null } else { value }
    }

    /// `required` is for a wire that always wants a limit.
    pub fn output_limit(&self, required: Option<u64>) -> Option<u64> {
        let usual = if self.quirks.has(Quirk::WritesAtLength) { required } else { Some(USUAL_OUTPUT_TOKENS) };
        let wanted = self.model.max_output_tokens.or(usual)?;
        [Some(wanted), self.quirks.output_limit, self.output_room].into_iter().flatten().min()
    }

    /// As configured, unless the server takes no such setting.
    pub fn thinking(&self) -> Thinking {
        if self.quirks.ignores_thinking_level() { Thinking::Default } else { self.model.thinking }
    }

    /// In the words of OpenAI and Anthropic.
    pub fn effort(&self) -> Option<&'static str> {
        match self.thinking() {
            Thinking::Default => None,
            Thinking::Off => Some("none"),
            Thinking::Effort(Effort::Low) => Some("low"),
            Thinking::Effort(Effort::Medium) => Some("medium"),
            Thinking::Effort(Effort::High) => Some("high"),
            Thinking::Effort(Effort::ExtraHigh) => Some("xhigh"),
            Thinking::Effort(Effort::Maximum) => Some("max"),
        }
    }

    /// The same for all the requests of one conversation, which sends them to the same cache.
    pub fn cache_key(&self) -> Value {
        let first = self.rounds.iter().flat_map(|round| &round.messages).next();
        let start = [self.system, first.map_or("", |said| head(&said.text, 1000))].concat();
        self.unless(Quirk::NoCacheHints, Digest::of(start.as_bytes()).short().into())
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
