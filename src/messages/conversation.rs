//! Defines a conversation with a model, in a form that is independent of any provider.

use serde::{Deserialize, Serialize};

use super::{CallId, GuidanceSnapshot, Image};

/// The part of an agent's requests that stays the same, so that each request extends the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PromptPrefix {
    pub system: String,
    pub tools: Vec<ToolSpec>,
    /// The names of the further built-in tools that the agent may call. Their definitions are not sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deferred: Vec<String>,
    /// Describes the guidance at the end of `system`.
    pub brief: GuidanceSnapshot,
}

impl PromptPrefix {
    /// Returns the names of all the tools that the agent may call.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| &tool.name).chain(&self.deferred).map(String::as_str)
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tool_names().any(|own| own == name)
    }
}

/// A tool as it is offered to a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema, as JSON text.
    pub parameters: String,
}

/// One message of a conversation, from either side.
#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    User(Content),
    /// A reply and one result for each of its calls. They form one item, so that nothing can separate them.
    Assistant {
        reply: Reply,
        results: Vec<CallResult>,
    },
}

impl Turn {
    pub fn images(&self) -> impl DoubleEndedIterator<Item = &Image> {
        let (message, results) = match self {
            Self::User(content) => (Some(content), &[][..]),
            Self::Assistant { results, .. } => (None, &results[..]),
        };
        message
            .into_iter()
            .chain(results.iter().map(|result| &result.content))
            .flat_map(|content| &content.images)
    }
}

/// What a model is given to read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub text: String,
    pub images: Vec<Image>,
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self { text, images: Vec::new() }
    }
}

/// The result of a tool call, as a model reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallResult {
    pub content: Content,
    pub ok: bool,
}

/// The wire formats in which a model can be called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

/// One whole reply of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub thinking: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    pub finish: Finish,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    pub model: String,
    pub api: Api,
    /// Identifies the server that gave the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The parts of the reply as this model needs them sent back, if it needs more than the text and the
    /// calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub echo: Vec<ReplyPart>,
    /// Whether the provider refused the `echo` of earlier replies. This reply's is valid only while theirs
    /// are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub voids_earlier_echoes: bool,
}

/// One part of a reply, in the order written. A `mark`, such as a signature, means something only to the
/// provider's own code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyPart {
    /// Signed or encrypted reasoning, as JSON text.
    Opaque(String),
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mark: Option<String>,
    },
    /// The next of the reply's calls.
    Call {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mark: Option<String>,
    },
}

impl Reply {
    /// Returns every text that the model wrote.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let calls = self.calls.iter_mut().flat_map(|call| [Some(&mut call.arguments), call.flaw.as_mut()]);
        let echo = self.echo.iter_mut().map(|part| match part {
            ReplyPart::Opaque(text) | ReplyPart::Text { text, .. } => Some(text),
            ReplyPart::Call { .. } => None,
        });
        [&mut self.text, &mut self.thinking].into_iter().chain(calls.chain(echo).flatten())
    }
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: CallId,
    /// The provider's own id, where it gave one that is usable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    pub name: String,
    /// The arguments as JSON text. They are always an object, since providers refuse a history with anything
    /// else.
    pub arguments: String,
    /// Why the arguments that the model sent are unusable. Such a call is answered, never run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
}

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Done,
    OutputLimit,
    Filtered,
}

/// The tokens that one model call used. `input_tokens` includes those read from the cache and those written
/// to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// Whether the counts are estimated from the sizes of the request and the reply, because the server
    /// reported none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}
