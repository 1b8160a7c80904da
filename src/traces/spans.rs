//! Turns the entries of one turn into the spans of one trace, named by OpenTelemetry's conventions for agents.
//!
//! Every id follows from the journal, so a span that is built again after a crash is the same span.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::config::{ModelsConfig, Provider};
use crate::journal::SessionInfo;
use crate::messages::text::clip;
use crate::messages::{
    AgentId, CallId, Digest, Entry, Finish, Outcome, Record, Reply, ResumePhase, Seq, SessionId, Timestamp,
    Usage,
};

/// The most characters of one message, argument or result.
const MAX_CONTENT_CHARS: usize = 8_000;
const TRACE_ID_DIGITS: usize = 32;
const SPAN_ID_DIGITS: usize = 16;
// These numbers are the protocol's.
const KIND_INTERNAL: u8 = 1;
const KIND_CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;

pub struct SpanBuilder {
    session: SessionId,
    trace_id: String,
    /// The provider of each model, by the model's name. The main model comes first.
    providers: Vec<(String, &'static str)>,
    captures_content: bool,
    agents: HashMap<AgentId, Agent>,
    calls: HashMap<CallId, Span>,
    /// The arguments of the calls that have not begun, if content is captured.
    arguments: HashMap<CallId, String>,
}

#[derive(Default)]
struct Agent {
    /// The span of its run, unless that has ended.
    span: Option<Span>,
    role: Option<String>,
    /// The span of the call that has given a sub-agent its work.
    parent: Option<String>,
    /// When it last had all that a request needs. The journal has no entry for the start of a request.
    ready_at: Option<Timestamp>,
    /// The messages that no reply has heard yet.
    inbox: Vec<(Seq, Timestamp, String)>,
}

/// A span that has begun.
struct Span {
    id: String,
    parent: Option<String>,
    name: String,
    kind: u8,
    start: Timestamp,
    attributes: Vec<(&'static str, Value)>,
}

impl SpanBuilder {
    /// `opened` is the entry that has opened the turn.
    pub fn new(session: &SessionInfo, opened: Seq, models: &ModelsConfig, captures_content: bool) -> Self {
        Self {
            session: session.id.clone(),
            trace_id: hexadecimal_id(
                &format!("{} {} {}", session.id, session.created.0, opened.0),
                TRACE_ID_DIGITS,
            ),
            providers: models
                .all()
                .map(|(_, model)| (model.name.clone(), provider_name(model.provider)))
                .collect(),
            captures_content,
            agents: HashMap::new(),
            calls: HashMap::new(),
            arguments: HashMap::new(),
        }
    }

    /// Takes the next entry, and returns the span that it ends, in the JSON form of OTLP.
    pub fn apply(&mut self, record: Record) -> Option<Value> {
        if let Some((model, usage)) = record.entry.usage() {
            return Some(self.end_model_call(&record, model, usage));
        }
        let Record { seq, at, agent, entry } = record;
        match entry {
            Entry::Opened(_) | Entry::Reopened | Entry::Resumed(ResumePhase::Began) | Entry::Pinned(_) => {
                self.span_of_agent(&agent, seq, at);
                self.agent(&agent).ready_at = Some(at);
            }
            Entry::Retrying { delay_ms, .. } => {
                self.agent(&agent).ready_at = Some(at.after(Duration::from_millis(delay_ms)))
            }
            Entry::Message { text, .. } => self.agent(&agent).inbox.push((seq, at, content(&text))),
            Entry::Assigned { call, sub_agent, role, .. } => {
                let parent = self.span_id(call.as_str());
                let sub_agent = self.agent(&sub_agent);
                sub_agent.parent = Some(parent);
                sub_agent.role = Some(role.to_string());
            }
            Entry::CallStarted { call, tool, .. } => {
                let parent = self.span_of_agent(&agent, seq, at);
                let mut span = self.begin(call.as_str(), "execute_tool", &tool, at);
                span.parent = Some(parent);
                span.set("gen_ai.tool.name", tool);
                span.set("gen_ai.tool.call.id", call.as_str());
                if let Some(arguments) = self.arguments.remove(&call) {
                    span.set("gen_ai.tool.call.arguments", arguments);
                }
                self.calls.insert(call, span);
            }
            Entry::CallFinished { call, result, .. } => {
                self.agent(&agent).ready_at = Some(at);
                let mut span = self.calls.remove(&call)?;
                if self.captures_content {
                    span.set("gen_ai.tool.call.result", content(&result.text));
                }
                let error = (!result.ok).then_some(if result.was_refused { "refused" } else { "tool_error" });
                return Some(span.end(&self.trace_id, at, error));
            }
            Entry::Ended(outcome) => {
                let mut span = self.agent(&agent).span.take()?;
                let status = outcome.status().to_string();
                span.set("hakase.status", status.as_str());
                let has_failed = matches!(outcome, Outcome::Failed { .. } | Outcome::TimedOut { .. });
                return Some(span.end(&self.trace_id, at, has_failed.then_some(&status)));
            }
            _ => {}
        }
        None
    }

    fn end_model_call(&mut self, record: &Record, model: &str, usage: Usage) -> Value {
        let parent = self.span_of_agent(&record.agent, record.seq, record.at);
        let agent = self.agent(&record.agent);
        let heard = if let Entry::Replied { heard, .. } = record.entry { heard } else { Seq::START };
        let messages: Vec<_> = agent.inbox.extract_if(.., |(seq, ..)| *seq <= heard).collect();
        let ready_at = agent.ready_at.replace(record.at).max(messages.last().map(|(_, at, _)| *at));

        let mut span = self.begin(&record.seq.0.to_string(), "chat", model, ready_at.unwrap_or(record.at));
        span.parent = Some(parent);
        span.kind = KIND_CLIENT;
        span.set("gen_ai.provider.name", self.provider_of(model));
        span.set("gen_ai.request.model", model);
        span.set("gen_ai.usage.input_tokens", usage.input_tokens);
        span.set("gen_ai.usage.output_tokens", usage.output_tokens);
        span.set("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens);
        span.set("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens);
        if let Some(cost) = usage.cost_usd {
            span.set("hakase.cost_usd", cost);
        }
        if let Entry::Replied { reply, .. } = &record.entry {
            span.set("gen_ai.response.finish_reasons", [reason_for_end(reply)]);
            if self.captures_content {
                let inputs: Value = messages.iter().map(|(.., text)| message("user", text)).collect();
                let mut output = message("assistant", &content(&reply.text));
                output["finish_reason"] = reason_for_end(reply).into();
                span.set("gen_ai.input.messages", inputs.to_string());
                span.set("gen_ai.output.messages", json!([output]).to_string());
                self.arguments
                    .extend(reply.calls.iter().map(|call| (call.id.clone(), content(&call.arguments))));
            }
        }
        span.end(
            &self.trace_id,
            record.at,
            matches!(record.entry, Entry::Wasted { .. }).then_some("failed_attempt"),
        )
    }

    /// Returns the id of the span of an agent's run, which begins at this entry unless it has begun already.
    fn span_of_agent(&mut self, agent: &AgentId, seq: Seq, at: Timestamp) -> String {
        if let Some(span) = &self.agent(agent).span {
            return span.id.clone();
        }
        let role = self.agent(agent).role.clone().unwrap_or_else(|| agent.to_string());
        let mut span = self.begin(&format!("{agent} {}", seq.0), "invoke_agent", &role, at);
        span.parent = self.agent(agent).parent.clone();
        span.set("gen_ai.provider.name", self.provider_of(""));
        span.set("gen_ai.agent.name", role);
        span.set("gen_ai.agent.id", agent.as_str());
        self.agent(agent).span.insert(span).id.clone()
    }

    /// Returns a new span. `key` tells it from all others of the trace.
    fn begin(&self, key: &str, operation: &str, subject: &str, start: Timestamp) -> Span {
        Span {
            id: self.span_id(key),
            parent: None,
            name: format!("{operation} {subject}"),
            kind: KIND_INTERNAL,
            start,
            attributes: vec![
                ("gen_ai.operation.name", operation.into()),
                ("gen_ai.conversation.id", self.session.as_str().into()),
            ],
        }
    }

    fn span_id(&self, key: &str) -> String {
        hexadecimal_id(&format!("{} {key}", self.trace_id), SPAN_ID_DIGITS)
    }

    /// Returns the provider of a model, or that of the main model if the settings have no model of this name.
    fn provider_of(&self, model: &str) -> &'static str {
        let known = self.providers.iter().find(|(name, _)| name == model).or(self.providers.first());
        known.map_or("", |(_, provider)| provider)
    }

    fn agent(&mut self, agent: &AgentId) -> &mut Agent {
        self.agents.entry(agent.clone()).or_default()
    }
}

impl Span {
    fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.attributes.push((key, value.into()));
    }

    fn end(mut self, trace_id: &str, at: Timestamp, error: Option<&str>) -> Value {
        self.attributes.extend(error.map(|error| ("error.type", error.into())));
        let nanoseconds = |time: Timestamp| time.0.saturating_mul(1_000_000).to_string();
        json!({
            "traceId": trace_id,
            "spanId": self.id,
            "parentSpanId": self.parent.unwrap_or_default(),
            "name": self.name,
            "kind": self.kind,
            "startTimeUnixNano": nanoseconds(self.start.min(at)),
            "endTimeUnixNano": nanoseconds(at),
            "attributes": self.attributes.iter().map(|(key, value)| attribute(key, value)).collect::<Value>(),
            "status": if error.is_some() { json!({"code": STATUS_ERROR}) } else { json!({}) },
        })
    }
}

/// Returns an attribute in the JSON form of OTLP.
pub fn attribute(key: &str, value: &Value) -> Value {
    json!({"key": key, "value": tagged(value)})
}

fn tagged(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Value::Number(number) => json!({"intValue": number.to_string()}),
        Value::Array(items) => json!({"arrayValue": {"values": items.iter().map(tagged).collect::<Value>()}}),
        text => json!({"stringValue": text}),
    }
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "parts": [{"type": "text", "content": text}]})
}

fn content(text: &str) -> String {
    clip(text, MAX_CONTENT_CHARS).into_owned()
}

fn hexadecimal_id(text: &str, digits: usize) -> String {
    Digest::of(text.as_bytes()).as_str().chars().take(digits).collect()
}

fn reason_for_end(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Done if reply.calls.is_empty() => "stop",
        Finish::Done => "tool_call",
        Finish::OutputLimit => "length",
        Finish::Filtered => "content_filter",
    }
}

/// Returns the conventions' name for a provider, where they have one.
fn provider_name(provider: Provider) -> &'static str {
    match provider {
        Provider::Gemini => "gcp.gemini",
        Provider::OpenAi | Provider::ChatGpt => "openai",
        Provider::Anthropic => "anthropic",
        Provider::OpenRouter => "openrouter",
        Provider::Compatible => "openai-compatible",
        Provider::Local => "llama.cpp",
    }
}
