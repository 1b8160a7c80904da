//! Puts any conversation into the one shape that every wire format accepts: the user and the model take
//! strict turns, every call is answered, and nothing is empty.
//!
//! A [`Round`] is what the user's side sends, followed by the model's reply. Each format's `request` module
//! writes rounds, and need not know what the journal holds.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::value::RawValue;

use super::RequestCache;
use crate::messages::{Api, Content, Image, PromptPrefix, Reply, ReplyPart, ToolCall, Turn};

/// Everything that a caller gives to a model for one call.
#[derive(Clone)]
pub struct Conversation {
    /// The system prompt and the tools.
    pub prefix: Arc<PromptPrefix>,
    pub turns: Vec<Arc<Turn>>,
    /// What the model gets for each image in the turns.
    pub image_inputs: HashMap<Image, ImageInput>,
    /// Whether the prompt, the tools or earlier turns have changed since some reply was signed.
    pub is_rewritten: bool,
    /// The most tokens that the window has left for the reply.
    pub output_room: Option<u64>,
    /// The encoded rounds of the previous request, which this request can reuse.
    pub request_cache: RequestCache,
}

/// What the model gets for an image.
#[derive(Clone)]
pub enum ImageInput {
    /// The image itself, encoded as base64.
    Base64(String),
    /// A description, or the reason why there is nothing to see.
    Description(String),
}

impl Conversation {
    /// Returns a conversation with one user message and no tools.
    pub fn single(system: &str, content: Content) -> Self {
        let pin = Arc::new(PromptPrefix { system: system.trim().to_owned(), ..PromptPrefix::default() });
        Self {
            prefix: pin,
            turns: vec![Arc::new(Turn::User(content))],
            image_inputs: HashMap::new(),
            is_rewritten: false,
            output_room: None,
            request_cache: RequestCache::default(),
        }
    }

    /// Returns how many bytes of a request are images.
    pub(super) fn base64_bytes(&self) -> usize {
        self.image_inputs
            .values()
            .map(|input| if let ImageInput::Base64(base64) = input { base64.len() } else { 0 })
            .sum()
    }
}

/// What the user's side says, and the model's reply to it. Only the last round has no reply.
#[derive(Default)]
pub struct Round<'a> {
    /// The results of the previous round's calls, in the order of the calls.
    pub results: Vec<AnsweredCall<'a>>,
    pub messages: Vec<MessageContent<'a>>,
    pub reply: Vec<Part<'a>>,
}

/// A tool call with its result.
pub struct AnsweredCall<'a> {
    pub call: Call<'a>,
    pub content: MessageContent<'a>,
    pub ok: bool,
}

/// The text and the images of a user message or a tool result. The text is never empty.
pub struct MessageContent<'a> {
    pub text: Cow<'a, str>,
    pub images: Vec<InlineImage<'a>>,
}

#[derive(Clone, Copy)]
pub struct InlineImage<'a> {
    pub media_type: &'a str,
    pub base64: &'a str,
}

impl InlineImage<'_> {
    pub fn data_url(self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

/// A part of a reply. `mark` is what the provider attached to it and wants back, such as a signature.
pub enum Part<'a> {
    /// Reasoning in the provider's own JSON, which is sent back unchanged.
    Opaque(&'a RawValue),
    Text {
        text: &'a str,
        mark: Option<&'a str>,
    },
    Call {
        call: Call<'a>,
        mark: Option<&'a str>,
    },
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// An id that is valid in the wire format.
    pub id: &'a str,
    /// Whether the model that gets this request chose the id.
    pub is_id_from_model: bool,
    pub name: &'a str,
    pub arguments: &'a RawValue,
}

/// The model that is about to receive the conversation. It is not sent the signatures or call ids of another
/// model.
#[derive(Clone, Copy)]
pub struct Recipient<'a> {
    pub api: Api,
    pub model: &'a str,
    pub server: &'a str,
    /// Whether the model's own signed and opaque parts are sent back to it.
    pub accepts_echoes: bool,
}

impl Recipient<'_> {
    /// Calls `visit` for each round that follows the first `cached_turns` turns. Those turns must end with a reply.
    pub fn rounds(
        self,
        conversation: &Conversation,
        cached_turns: usize,
        mut visit: impl FnMut(Round) -> serde_json::Result<()>,
    ) -> serde_json::Result<()> {
        let turns = conversation.turns.iter().zip(1..);
        let mut round = Round::default();
        let mut shown = HashSet::new();
        let mut convert = |content| MessageContent::new(content, &conversation.image_inputs, &mut shown);
        for (turn, number) in turns.skip(cached_turns.saturating_sub(1)) {
            match &**turn {
                Turn::User(content) => round.messages.push(convert(content)),
                Turn::Assistant { .. } if non_empty_reply(turn).is_none() => {}
                Turn::Assistant { reply, results } => {
                    let calls = reply.calls.iter().map(|call| self.call(reply, call));
                    let calls: Vec<Call> = calls.collect::<serde_json::Result<_>>()?;
                    if number > cached_turns {
                        visit(Round { reply: self.parts(reply, &calls), ..round.with_user_message() })?;
                    }
                    let answers = calls.into_iter().zip(results);
                    let answers = answers.map(|(call, result)| AnsweredCall {
                        call,
                        content: convert(&result.content),
                        ok: result.ok,
                    });
                    round = Round { results: answers.collect(), ..Round::default() };
                }
            }
        }
        visit(round.with_user_message())
    }

    /// Returns the opaque parts that are sent back to the model.
    pub fn echoes(self, conversation: &Conversation) -> impl Iterator<Item = &str> {
        let replies = conversation.turns.iter().filter_map(|turn| non_empty_reply(turn));
        let own = replies
            .filter(move |reply| !reply.echo.is_empty() && self.accepts_echoes && self.is_author_of(reply));
        own.flat_map(|reply| &reply.echo)
            .filter_map(|piece| if let ReplyPart::Opaque(json) = piece { Some(&**json) } else { None })
    }

    fn is_author_of(self, reply: &Reply) -> bool {
        reply.api == self.api
            && reply.model == self.model
            && reply.server.as_ref().is_none_or(|server| server == self.server)
    }

    fn call<'a>(self, reply: &Reply, call: &'a ToolCall) -> serde_json::Result<Call<'a>> {
        // A server may keep a signature in its id, or find one by it, so the id goes back whatever its form.
        let model_chosen_id = call.provider_id.as_deref().filter(|_| self.is_author_of(reply));
        Ok(Call {
            id: model_chosen_id.unwrap_or(call.id.as_str()),
            is_id_from_model: model_chosen_id.is_some(),
            name: &call.name,
            // Hiding a secret that was a bare number leaves no JSON.
            arguments: serde_json::from_str(&call.arguments).or_else(|_| serde_json::from_str("{}"))?,
        })
    }

    fn parts<'a>(self, reply: &'a Reply, calls: &[Call<'a>]) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        let mut calls = calls.iter().copied();
        if self.accepts_echoes && self.is_author_of(reply) && !reply.echo.is_empty() {
            parts.extend(reply.echo.iter().filter_map(|piece| match piece {
                ReplyPart::Opaque(json) => serde_json::from_str(json).ok().map(Part::Opaque),
                ReplyPart::Text { text, mark } => Some(Part::Text { text, mark: mark.as_deref() }),
                ReplyPart::Call { mark } => Some(Part::Call { call: calls.next()?, mark: mark.as_deref() }),
            }));
        } else {
            parts.push(Part::Text { text: &reply.text, mark: None });
        }
        parts.extend(calls.map(|call| Part::Call { call, mark: None }));
        parts.retain(|part| !matches!(part, Part::Text { text, .. } if text.trim().is_empty()));
        parts
    }
}

/// Returns the turn's reply if it has text or calls. Only such a reply ends a round.
pub fn non_empty_reply(turn: &Turn) -> Option<&Reply> {
    let Turn::Assistant { reply, .. } = turn else { return None };
    Some(reply).filter(|reply| !reply.calls.is_empty() || !reply.text.trim().is_empty())
}

impl Round<'_> {
    /// Adds a user message if the round has none. Two replies can follow each other where the entry between
    /// them is damaged.
    fn with_user_message(mut self) -> Self {
        if self.results.is_empty() && self.messages.is_empty() {
            self.messages.push(MessageContent { text: "Go on.".into(), images: Vec::new() });
        }
        self
    }
}

impl<'a> MessageContent<'a> {
    fn new(
        content: &'a Content,
        inputs: &'a HashMap<Image, ImageInput>,
        shown: &mut HashSet<&'a Image>,
    ) -> Self {
        let mut text = Cow::from(if content.text.trim().is_empty() { "(nothing)" } else { &content.text });
        let mut images = Vec::new();
        for image in &content.images {
            match inputs.get(image) {
                Some(ImageInput::Base64(_)) if !shown.insert(image) => {
                    text.to_mut().push_str("\n\n[This very image is shown above.]")
                }
                Some(ImageInput::Base64(base64)) => {
                    images.push(InlineImage { media_type: &image.media_type, base64 })
                }
                Some(ImageInput::Description(words)) => text.to_mut().extend(["\n\n", words]),
                None => {}
            }
        }
        Self { text, images }
    }
}
