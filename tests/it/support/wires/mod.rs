//! The four wires from the server's side. Each reads a request as strictly as its provider, and writes a reply.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::collections::HashSet;

use axum::http::HeaderMap;
use base64::prelude::*;
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Wire {
    #[default]
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

pub const WIRES: [Wire; 4] = [Wire::Chat, Wire::Responses, Wire::Anthropic, Wire::Gemini];

/// One request, the same whichever wire carried it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub wire: Wire,
    /// The path and the query or, through a proxy, the whole address.
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Value,
    pub size: usize,
    /// As the reply will report them.
    pub tokens: usize,
    pub model: String,
    pub system: String,
    pub tools: Vec<String>,
    /// The first user message.
    pub goal: String,
    /// All user messages after it.
    pub said: Vec<String>,
    pub results: Vec<String>,
    /// Each with its media type.
    pub images: Vec<(String, Vec<u8>)>,
    /// How many replies the conversation holds, and how many of them came back with their signature.
    pub step: usize,
    pub signed: usize,
    /// A signature is bound to a conversation that has changed since.
    pub is_stale: bool,
    /// The calls that wait for a result, the next one last.
    open: Vec<String>,
    ids: HashSet<String>,
    has_spoken_last: bool,
}

/// A reply, the same whichever wire will carry it.
pub struct Reply {
    pub thinking: String,
    pub text: String,
    pub calls: Vec<(String, String)>,
    pub is_cut_off: bool,
}

type Checked = Result<(), String>;

impl Wire {
    pub fn at(path: &str) -> Option<Self> {
        let endings = ["/v1/chat/completions", "/v1/responses", "/v1/messages", ":streamGenerateContent"];
        endings.iter().position(|ending| path.ends_with(ending)).map(|at| WIRES[at])
    }

    pub fn provider(self) -> &'static str {
        ["openai-compatible", "openai", "anthropic", "gemini"][self as usize]
    }

    /// The events of a reply. Each reports 60 of the input tokens as cached, and 10 output tokens.
    pub fn write(self, reply: &Reply, request: &Request) -> Vec<String> {
        [chat::write, responses::write, anthropic::write, gemini::write][self as usize](reply, request)
    }
}

impl Request {
    pub fn read(wire: Wire, uri: &str, headers: HeaderMap, raw: &[u8]) -> Result<Self, String> {
        let body: Value = serde_json::from_slice(raw).map_err(|error| error.to_string())?;
        need(headers.contains_key("content-length"), "a call states its length")?;
        need(body["stream"] == true || uri.ends_with("?alt=sse"), "a call streams")?;
        need(body.get("tools").is_none_or(|tools| !list(tools).is_empty()), "a tool list is not empty")?;
        let in_path = uri.split_once("/models/").and_then(|(_, rest)| Some(rest.split_once(':')?.0));
        let model = body["model"].as_str().or(in_path).ok_or("a call names its model")?.to_owned();
        let mut request =
            Self { wire, uri: uri.to_owned(), headers, size: raw.len(), model, ..Self::default() };
        [chat::read, responses::read, anthropic::read, gemini::read][wire as usize](&mut request, &body)?;
        need(request.open.is_empty(), "every call is answered")?;
        need(!request.said.is_empty() && !request.has_spoken_last, "the model does not speak last")?;
        Ok(Self { goal: request.said.remove(0), body, ..request })
    }

    pub fn is_sub_agent(&self) -> bool {
        self.system.contains("sub-agent of hakase")
    }

    /// How many user messages after the first hold this text.
    pub fn times_told(&self, text: &str) -> usize {
        self.said.iter().filter(|said| said.contains(text)).count()
    }

    /// All that the user and hakase have said.
    pub fn text(&self) -> String {
        format!("{}\n{}", self.goal, self.said.join("\n"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// From the one header in which this wire takes it.
    pub fn key(&self) -> Option<&str> {
        match self.wire {
            Wire::Chat | Wire::Responses => self.header("authorization")?.strip_prefix("Bearer "),
            Wire::Anthropic => self.header("x-api-key"),
            Wire::Gemini => self.header("x-goog-api-key"),
        }
    }

    /// The conversation as the wire has it.
    pub fn history(&self) -> &[Value] {
        list(&self.body[["messages", "input", "messages", "contents"][self.wire as usize]])
    }

    fn signature(&self) -> String {
        format!("signed/{:?}/{}/", self.wire, self.model)
    }

    fn take_signature(&mut self, signature: &str) -> Checked {
        self.signed += 1;
        need(signature.starts_with(&self.signature()), "a signature is this model's own")
    }

    fn take_tool(&mut self, name: &Value, schema: &Value) -> Checked {
        self.tools.push(text(name).to_owned());
        need(schema["type"] == "object", "a tool takes an object")
    }

    fn take_message(&mut self, said: &str) -> Checked {
        self.said.push(said.to_owned());
        self.has_spoken_last = false;
        need(!said.trim().is_empty(), "no message is blank")?;
        need(self.open.is_empty(), "every call is answered at once")
    }

    fn take_reply(&mut self) -> Checked {
        need(!self.said.is_empty(), "the user speaks first")?;
        need(!self.has_spoken_last, "the model does not speak twice")?;
        (self.step, self.has_spoken_last) = (self.step + 1, true);
        need(self.open.is_empty(), "every call is answered at once")
    }

    fn take_call(&mut self, id: &str, name: &Value, arguments: &Value, longest_id: usize) -> Checked {
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        self.open.insert(0, id.to_owned());
        // OpenRouter takes back the long ids that it gives Gemini's calls, which start with `tool_`.
        need(
            is_word(text(name)) && is_word(id) && (id.len() <= longest_id || id.starts_with("tool_")),
            "names and ids are plain and short",
        )?;
        need(arguments.is_object(), "arguments are a JSON object")?;
        need(self.wire == Wire::Gemini || self.ids.insert(id.to_owned()), "call ids are unique")
    }

    fn take_result(&mut self, id: &str, result: &str) -> Checked {
        self.results.push(result.to_owned());
        self.has_spoken_last = false;
        need(!result.trim().is_empty(), "no result is blank")?;
        need(self.open.pop().as_deref() == Some(id), "results follow their calls in order")
    }

    fn take_image(&mut self, media_type: &str, base64: &str) -> Checked {
        let bytes = BASE64_STANDARD.decode(base64).map_err(|error| error.to_string())?;
        let format = image::guess_format(&bytes).map_err(|error| error.to_string())?;
        self.images.push((media_type.to_owned(), bytes));
        need(format.to_mime_type() == media_type, "an image has its true media type")
    }

    fn take_image_url(&mut self, url: &Value) -> Checked {
        let (media_type, base64) =
            text(url).trim_start_matches("data:").split_once(";base64,").ok_or("an image is inline")?;
        self.take_image(media_type, base64)
    }
}

fn need(holds: bool, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the texts of a list of parts.
fn texts(content: &Value) -> String {
    content
        .as_str()
        .map_or_else(|| list(content).iter().map(|part| text(&part["text"])).collect(), str::to_owned)
}

fn parsed(json: &Value) -> Value {
    serde_json::from_str(text(json)).unwrap_or_default()
}

/// Two pieces, so that a client has to join them.
fn halves(text: &str) -> impl Iterator<Item = &str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first, second].into_iter().filter(|half| !half.is_empty())
}

pub fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

#[test]
fn the_server_refuses_an_unanswered_call() {
    let body = serde_json::json!({"model": "m", "stream": true, "messages": [
        {"role": "system", "content": "s"},
        {"role": "user", "content": "u"},
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]},
        {"role": "user", "content": "u"},
    ]});
    let headers = HeaderMap::from_iter([(axum::http::header::CONTENT_LENGTH, 1.into())]);
    let refusal = Request::read(Wire::Chat, "", headers, body.to_string().as_bytes()).unwrap_err();
    assert_eq!(refusal, "every call is answered at once");
}
