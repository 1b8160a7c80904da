//! Puts any conversation in the one shape that every wire accepts: the user and the model in strict turns,
//! with every call answered and nothing empty.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::value::RawValue;

use super::RequestCache;
use crate::messages::{Api, Content, Image, PromptPrefix, Reply, ReplyPart, ToolCall, Turn};

#[derive(Clone)]
pub struct Conversation {
    pub pin: Arc<PromptPrefix>,
    pub turns: Vec<Arc<Turn>>,
    pub sights: HashMap<Image, ImageInput>,
    /// The prompt, the tools or earlier turns have changed since some reply was signed.
    pub is_rewritten: bool,
    /// The most tokens that the window has left for the reply.
    pub output_room: Option<u64>,
    pub written: RequestCache,
}

/// What the model gets for an image.
#[derive(Clone)]
pub enum ImageInput {
    Base64(String),
    /// A description, or the reason why there is nothing to see.
    Words(String),
}

impl Conversation {
    /// One message, and no tools.
    pub fn single(system: &str, content: Content) -> Self {
        let pin = Arc::new(PromptPrefix { system: system.trim().to_owned(), ..PromptPrefix::default() });
        Self {
            pin,
            turns: vec![Arc::new(Turn::User(content))],
            sights: HashMap::new(),
            is_rewritten: false,
            output_room: None,
            written: RequestCache::default(),
        }
    }

    /// How much of a request is images.
    pub(super) fn base64_bytes(&self) -> usize {
        self.sights
            .values()
            .map(|sight| if let ImageInput::Base64(pixels) = sight { pixels.len() } else { 0 })
            .sum()
    }
}

/// What the user's side says, and the model's reply to it. Only the last round has no reply.
#[derive(Default)]
pub struct Round<'a> {
    /// For the calls of the round before, in their order.
    pub results: Vec<AnsweredCall<'a>>,
    pub messages: Vec<MessageContent<'a>>,
    pub reply: Vec<Part<'a>>,
}

pub struct AnsweredCall<'a> {
    pub call: Call<'a>,
    pub said: MessageContent<'a>,
    pub ok: bool,
}

pub struct MessageContent<'a> {
    pub text: Cow<'a, str>,
    pub pictures: Vec<InlineImage<'a>>,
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

pub enum Part<'a> {
    Opaque(&'a RawValue),
    Text { text: &'a str, mark: Option<&'a str> },
    Call { call: Call<'a>, mark: Option<&'a str> },
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Valid on the wire.
    pub id: &'a str,
    /// Whether this very model chose the id.
    pub is_models_id: bool,
    pub name: &'a str,
    pub arguments: &'a RawValue,
}

/// The model that is about to read the conversation. What another one signed or numbered is kept from it.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub api: Api,
    pub model: &'a str,
    pub server: &'a str,
    pub takes_echoes: bool,
}

impl Reader<'_> {
    /// Hands over those that follow the reply which ends the first `known` turns.
    pub fn rounds(
        self,
        conversation: &Conversation,
        known: usize,
        mut take: impl FnMut(Round) -> serde_json::Result<()>,
    ) -> serde_json::Result<()> {
        let (turns, mut round) = (conversation.turns.iter().zip(1..), Round::default());
        let mut shown = HashSet::new();
        let mut said = |content| MessageContent::new(content, &conversation.sights, &mut shown);
        for (turn, number) in turns.skip(known.saturating_sub(1)) {
            match &**turn {
                Turn::User(content) => round.messages.push(said(content)),
                Turn::Assistant { .. } if spoken(turn).is_none() => {}
                Turn::Assistant { reply, results } => {
                    let calls = reply.calls.iter().map(|call| self.call(reply, call));
                    let calls: Vec<Call> = calls.collect::<serde_json::Result<_>>()?;
                    if number > known {
                        take(Round { reply: self.parts(reply, &calls), ..round.never_silent() })?;
                    }
                    let answers = calls.into_iter().zip(results);
                    let answers = answers.map(|(call, result)| AnsweredCall {
                        call,
                        said: said(&result.content),
                        ok: result.ok,
                    });
                    round = Round { results: answers.collect(), ..Round::default() };
                }
            }
        }
        take(round.never_silent())
    }

    /// The opaque pieces that go back to the model.
    pub fn echoes(self, conversation: &Conversation) -> impl Iterator<Item = &str> {
        let replies = conversation.turns.iter().filter_map(|turn| spoken(turn));
        let own =
            replies.filter(move |reply| !reply.echo.is_empty() && self.takes_echoes && self.wrote(reply));
        own.flat_map(|reply| &reply.echo)
            .filter_map(|piece| if let ReplyPart::Opaque(json) = piece { Some(&**json) } else { None })
    }

    fn wrote(self, reply: &Reply) -> bool {
        reply.api == self.api
            && reply.model == self.model
            && reply.server.as_ref().is_none_or(|server| server == self.server)
    }

    fn call<'a>(self, reply: &Reply, call: &'a ToolCall) -> serde_json::Result<Call<'a>> {
        // A server may keep a signature in its id, or find one by it, so the id goes back whatever its form.
        let models_id = call.provider_id.as_deref().filter(|_| self.wrote(reply));
        Ok(Call {
            id: models_id.unwrap_or(call.id.as_str()),
            is_models_id: models_id.is_some(),
            name: &call.name,
            // Hiding a secret that was a bare number leaves no JSON.
            arguments: serde_json::from_str(&call.arguments).or_else(|_| serde_json::from_str("{}"))?,
        })
    }

    fn parts<'a>(self, reply: &'a Reply, calls: &[Call<'a>]) -> Vec<Part<'a>> {
        let (mut parts, mut calls) = (Vec::new(), calls.iter().copied());
        if self.takes_echoes && self.wrote(reply) && !reply.echo.is_empty() {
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

/// A reply that ends a round, as an empty one does not.
pub fn spoken(turn: &Turn) -> Option<&Reply> {
    let Turn::Assistant { reply, .. } = turn else { return None };
    Some(reply).filter(|reply| !reply.calls.is_empty() || !reply.text.trim().is_empty())
}

impl Round<'_> {
    /// Two replies can follow each other where the entry between them is damaged.
    fn never_silent(mut self) -> Self {
        if self.results.is_empty() && self.messages.is_empty() {
            self.messages.push(MessageContent { text: "Go on.".into(), pictures: Vec::new() });
        }
        self
    }
}

impl<'a> MessageContent<'a> {
    fn new(
        content: &'a Content,
        sights: &'a HashMap<Image, ImageInput>,
        shown: &mut HashSet<&'a Image>,
    ) -> Self {
        let mut text = Cow::from(if content.text.trim().is_empty() { "(nothing)" } else { &content.text });
        let mut pictures = Vec::new();
        for image in &content.images {
            match sights.get(image) {
                Some(ImageInput::Base64(_)) if !shown.insert(image) => {
                    text.to_mut().push_str("\n\n[This very image is shown above.]")
                }
                Some(ImageInput::Base64(base64)) => {
                    pictures.push(InlineImage { media_type: &image.media_type, base64 })
                }
                Some(ImageInput::Words(words)) => text.to_mut().extend(["\n\n", words]),
                None => {}
            }
        }
        Self { text, pictures }
    }
}
