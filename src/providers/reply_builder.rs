//! Collects a reply from the events of any wire format, and checks that it is complete and usable.

use std::mem::take;

use serde_json::Value;

use super::{Cause, Failure, Observer, Progress, repair};
use crate::config::ModelConfig;
use crate::messages::text::{head, one_line};
use crate::messages::{CallId, Finish, Reply, ReplyPart, ToolCall, Usage};

const MAX_CALLS: usize = 10_000;
/// The limit on the calls, texts and thoughts of one reply together.
const MAX_BLOCKS: usize = 3 * MAX_CALLS;

/// A decoder for the events of one wire format. It must accept unknown events, fields and values.
pub trait Decoder: Send {
    /// Applies one event to the reply.
    fn decode(&mut self, event: &Value, builder: &mut ReplyBuilder, observe: Observer)
    -> Result<(), Failure>;

    /// Moves whatever the decoder still holds into the reply.
    fn close(&mut self, _builder: &mut ReplyBuilder) {}
}

/// The part of a reply that has arrived so far.
#[derive(Default)]
pub struct ReplyBuilder {
    pub text: String,
    pub thinking: String,
    pub calls: Vec<PartialCall>,
    /// The reply's parts in order, as they must be sent back to the same model.
    pub echo: Vec<ReplyPart>,
    /// Why the reply ended. If this is still `None` at the end of the stream, the reply has broken off.
    pub finish: Option<Finish>,
    pub usage: Option<Usage>,
    /// Whether the server has said that nothing more will come.
    pub is_done: bool,
    /// The token for which a server that has stopped early gives the rest of the reply.
    pub continuation: Option<String>,
    pub argument_bytes: usize,
    has_events: bool,
}

/// A tool call as the server sent it, before its name and arguments are checked.
#[derive(Default)]
pub struct PartialCall {
    pub id: Option<String>,
    pub name: String,
    pub arguments: String,
}

impl ReplyBuilder {
    /// Takes the data of one event, or a whole body from a server that does not stream.
    pub fn push(&mut self, data: &str, decoder: &mut dyn Decoder, observe: Observer) -> Result<(), Failure> {
        if data.trim() == "[DONE]" {
            self.is_done = true;
            // Snowflake Cortex names no reason. The counts come last, so they show that the reply is whole.
            self.finish =
                self.finish.or(self.usage.filter(|usage| usage.output_tokens > 0).map(|_| Finish::Done));
            return Ok(());
        }
        let json: Value = serde_json::from_str(data).map_err(|_| {
            Failure::transient(format!(
                "the model server sent something that is not JSON: {}",
                one_line(data, 100)
            ))
        })?;
        for event in json.as_array().map_or(std::slice::from_ref(&json), Vec::as_slice) {
            if !event["error"].is_null() || event["object"] == "error" || event["type"] == "error" {
                return Err(Failure::in_stream(event));
            }
            self.has_events = true;
            decoder.decode(event, self, observe)?;
        }
        Ok(())
    }

    pub fn push_text(&mut self, piece: &str, observe: Observer) {
        if !piece.is_empty() {
            self.text.push_str(piece);
            observe(Progress::Text(piece));
        }
    }

    pub fn push_thinking(&mut self, piece: &str, observe: Observer) {
        if !piece.is_empty() {
            self.thinking.push_str(piece);
            observe(Progress::Thinking(piece));
        }
    }

    pub fn add_call(&mut self, call: PartialCall, mark: Option<String>) {
        self.argument_bytes += call.arguments.len();
        self.calls.push(call);
        self.echo.push(ReplyPart::Call { mark });
    }

    /// Removes reasoning and blank text from the end of `echo`. Anthropic and OpenAI refuse a turn that ends
    /// in reasoning.
    pub fn drop_trailing_reasoning(&mut self) {
        let is_reasoning_or_blank = |piece: &mut ReplyPart| match piece {
            ReplyPart::Opaque(_) => true,
            ReplyPart::Text { text, .. } => text.trim().is_empty(),
            ReplyPart::Call { .. } => false,
        };
        while self.echo.pop_if(is_reasoning_or_blank).is_some() {}
    }

    /// Finishes the reply. Fails if it broke off, or has neither text nor calls.
    pub fn reply(&mut self, decoder: &mut dyn Decoder, model: &ModelConfig) -> Result<Reply, Failure> {
        let finish = self.finish.ok_or_else(|| match self.has_events {
            true => Failure::transient("the model's reply broke off before its end"),
            false => empty(),
        })?;
        decoder.close(self);
        let text = take(&mut self.text);
        let mut calls = take(&mut self.calls);
        let mut echo = take(&mut self.echo);
        check_count(calls.len(), MAX_CALLS)?;
        if finish == Finish::Filtered {
            // The provider has withdrawn this reply, so nothing in it may run.
            calls = Vec::new();
            echo = Vec::new();
        }
        if text.trim().is_empty() && calls.is_empty() {
            return Err(match finish {
                Finish::Done => empty().caused_by(Cause::EmptyTurn),
                Finish::OutputLimit => {
                    Failure::transient("the model reached its output limit before it began to answer")
                        .with_remedy("Raise \"max_output_tokens\", or lower \"thinking_level\".")
                        .caused_by(Cause::OutputLimit)
                }
                Finish::Filtered => Failure::permanent("the provider's content filter withheld the reply"),
            });
        }
        let last = calls.len().saturating_sub(1);
        let calls =
            calls.into_iter().enumerate().map(|(n, call)| call.complete(n == last && finish != Finish::Done));
        if echo
            .iter()
            .all(|piece| matches!(piece, ReplyPart::Text { mark: None, .. } | ReplyPart::Call { mark: None }))
        {
            echo = Vec::new();
        }
        Ok(Reply {
            text,
            thinking: self.thinking.trim().to_owned(),
            calls: calls.collect(),
            finish,
            usage: self.usage,
            model: model.name.clone(),
            api: model.api,
            server: Some(model.origin()),
            echo,
            voids_earlier_echoes: false,
        })
    }
}

fn empty() -> Failure {
    Failure::transient("the model's reply was empty").caused_by(Cause::Empty)
}

/// Fails if a reply has too many blocks. A decoder calls this whenever it opens one.
pub fn check_blocks(count: usize) -> Result<(), Failure> {
    check_count(count, MAX_BLOCKS)
}

fn check_count(count: usize, limit: usize) -> Result<(), Failure> {
    if count > limit {
        return Err(Failure::permanent(format!(
            "the model made more than {MAX_CALLS} tool calls in one reply"
        )));
    }
    Ok(())
}

/// Returns the cost that OpenRouter reports. If the user has their own key at the provider behind it, that
/// provider's bill is added.
pub fn reported_cost(usage: &Value) -> Option<f64> {
    let upstream =
        usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    Some(usage["cost"].as_f64()? + upstream.unwrap_or(0.0)).filter(|cost| *cost >= 0.0)
}

/// Returns the value's string, or an empty one if it is not a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the value's items, or none if it is not an array.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Adds a streamed piece to a string field.
pub fn append(field: &mut Value, piece: &str) {
    match field {
        Value::String(text) => text.push_str(piece),
        other => *other = piece.into(),
    }
}

impl PartialCall {
    /// Reads a call. Its arguments come as JSON text or, from some servers, as an object.
    pub fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let arguments = match arguments {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            object => object.to_string(),
        };
        let id = id.as_str().filter(|id| !matches!(*id, "" | "null")).map(str::to_owned);
        Self { id, name: text(name).to_owned(), arguments }
    }

    /// Repairs the arguments and sanitises the name. `may_be_cut` says that the reply was cut short while the
    /// model wrote this call.
    fn complete(self, may_be_cut: bool) -> ToolCall {
        let repaired = if may_be_cut && self.arguments.trim().is_empty() {
            Err(repair::CUT_OFF.to_owned())
        } else {
            repair::arguments(self.name.trim(), &self.arguments)
        };
        let (arguments, flaw) = match repaired {
            Ok(arguments) => (arguments, None),
            Err(flaw) => ("{}".to_owned(), Some(flaw)),
        };
        // Providers refuse a history with any other character in a name, even one that their own model wrote.
        let sanitize = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name: String = head(self.name.trim(), 64).chars().map(sanitize).collect();
        let name = match name.chars().next() {
            None => "unnamed".to_owned(),
            Some('0'..='9' | '-') => format!("_{}", head(&name, 63)),
            Some(_) => name,
        };
        ToolCall { id: CallId::random(), provider_id: self.id, name, arguments, flaw }
    }
}
