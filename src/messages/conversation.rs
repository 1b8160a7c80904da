//! A conversation with a model, in a form that belongs to no provider.

use serde::{Deserialize, Serialize};

use super::{CallId, GuidanceSnapshot, Image};

/// The part of an agent's requests that stays the same, so that each request extends the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PromptPrefix {
    pub system: String,
    pub tools: Vec<ToolSpec>,
    #[serde(default)]
    pub brief: GuidanceSnapshot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema, as JSON text.
    pub parameters: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    User(Content),
    /// A reply and one result for each of its calls. They are one turn, so nothing can part them.
    Assistant {
        reply: Reply,
        results: Vec<CallResult>,
    },
}

impl Turn {
    pub fn images(&self) -> impl DoubleEndedIterator<Item = &Image> {
        let (said, results) = match self {
            Self::User(content) => (Some(content), &[][..]),
            Self::Assistant { results, .. } => (None, &results[..]),
        };
        said.into_iter()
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
    #[serde(default)]
    pub api: Api,
    /// Tells one server from another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The reply as this model wants it back, where that is more than its text and calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub echo: Vec<ReplyPart>,
    /// The provider refused the echoes of earlier replies. This one's is valid only while they are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub voids_earlier_echoes: bool,
}

/// One part of a reply, in the order written. A `mark`, such as a signature, is for the wire to interpret.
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
    /// Every text that the model wrote.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let calls = self.calls.iter_mut().flat_map(|call| [Some(&mut call.arguments), call.flaw.as_mut()]);
        let echo = self.echo.iter_mut().map(|piece| match piece {
            ReplyPart::Opaque(text) | ReplyPart::Text { text, .. } => Some(text),
            ReplyPart::Call { .. } => None,
        });
        [&mut self.text, &mut self.thinking].into_iter().chain(calls.chain(echo).flatten())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: CallId,
    /// The provider's own id, where it gave one that is usable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    pub name: String,
    /// Always a JSON object, since providers refuse a history with anything else.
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

/// Tokens used by one call. `input_tokens` includes those read from the cache and those written to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub cached_tokens: u64,
    #[serde(default)]
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// The server reported none, so the counts come from the sizes of the request and the reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}
