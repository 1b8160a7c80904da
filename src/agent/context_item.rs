//! One turn of an agent's conversation, with where it came from and how much room it takes.

use std::sync::Arc;

use crate::messages::{Attachment, CallResult, Content, HandOff, MessageKind, Reply, ReplyPart, Seq, Turn};

/// What the wire adds around a message, and around a call with its result.
const MESSAGE_BYTES: usize = 30;
const CALL_BYTES: usize = 140;
/// An image costs about as many tokens as this much text.
const IMAGE_BYTES: usize = 4_000;

#[derive(Clone)]
pub(super) struct ContextItem {
    pub seq: Seq,
    pub kind: Kind,
    pub turn: Arc<Turn>,
    /// Its size, in bytes of ordinary text.
    pub weight: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Message(MessageKind),
    /// A reply with its results. Those of `clarify` are the user's words.
    Step {
        has_answer: bool,
    },
    HandOff,
}

impl ContextItem {
    pub fn message(seq: Seq, kind: MessageKind, text: &str, attachments: Vec<Attachment>) -> Self {
        let mut content = Content::from(Attachment::inline(&[label(kind), text].concat(), &attachments));
        for attachment in attachments {
            if let Attachment::Image(image) = attachment {
                content.images.push(image);
            }
        }
        Self::new(seq, Kind::Message(kind), Turn::User(content))
    }

    pub fn step(seq: Seq, reply: Reply) -> Self {
        let results = vec![CallResult::default(); reply.calls.len()];
        Self::new(seq, Kind::Step { has_answer: false }, Turn::Assistant { reply, results })
    }

    pub fn hand_off(seq: Seq, HandOff { text, tasks, .. }: &HandOff) -> Self {
        let tasks = if tasks.is_empty() { String::new() } else { format!("\n\nYour open tasks:\n{tasks}") };
        let lead =
            "To save room, your earlier steps are replaced by this hand-off. It is a record, not a request.";
        let text = format!("{}{lead}\n\n{text}{tasks}", label(MessageKind::Notice));
        Self::new(seq, Kind::HandOff, Turn::User(text.into()))
    }

    fn new(seq: Seq, kind: Kind, turn: Turn) -> Self {
        Self { seq, kind, weight: weigh(&turn), turn: Arc::new(turn) }
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Turn)) {
        change(Arc::make_mut(&mut self.turn));
        self.weight = weigh(&self.turn);
    }

    /// Weighs only what changes, since a reply may have thousands of calls.
    pub fn set_result(&mut self, at: usize, result: CallResult) {
        if let Turn::Assistant { results, .. } = Arc::make_mut(&mut self.turn) {
            self.weight = self.weight + weigh_content(&result.content) - weigh_content(&results[at].content);
            results[at] = result;
        }
    }

    pub fn drop_echo(&mut self) {
        self.edit(|turn| {
            if let Turn::Assistant { reply, .. } = turn {
                reply.echo = Vec::new();
            }
        });
    }

    pub fn is(&self, kind: MessageKind) -> bool {
        self.kind == Kind::Message(kind)
    }

    pub fn is_from_user(&self) -> bool {
        self.is(MessageKind::Prompt) || self.is(MessageKind::Interjection)
    }

    /// It tells the agent what to do.
    pub fn is_instruction(&self) -> bool {
        self.is_from_user() || self.is(MessageKind::Steering) || self.is(MessageKind::Reminder)
    }

    pub fn reply(&self) -> Option<&Reply> {
        if let Turn::Assistant { reply, .. } = &*self.turn { Some(reply) } else { None }
    }

    /// Of a message, without its label.
    pub fn text(&self) -> &str {
        match (&*self.turn, self.kind) {
            (Turn::User(content), Kind::Message(kind)) => {
                content.text.strip_prefix(label(kind)).unwrap_or(&content.text)
            }
            (Turn::User(content), _) => &content.text,
            (Turn::Assistant { .. }, _) => "",
        }
    }
}

fn weigh(turn: &Turn) -> usize {
    MESSAGE_BYTES
        + match turn {
            Turn::User(said) => weigh_content(said),
            Turn::Assistant { reply, results } => {
                let calls = reply.calls.iter().map(|call| CALL_BYTES + weigh_text(&call.arguments));
                // Much of this is encoding, which the model does not read.
                let reasoning = reply
                    .echo
                    .iter()
                    .map(|piece| if let ReplyPart::Opaque(json) = piece { json.len() / 2 } else { 0 });
                let results = results.iter().map(|result| weigh_content(&result.content));
                weigh_text(&reply.text) + calls.chain(reasoning).chain(results).sum::<usize>()
            }
        }
}

fn weigh_content(content: &Content) -> usize {
    weigh_text(&content.text) + content.images.len() * IMAGE_BYTES
}

/// A line end, tab or quote is usually a token of its own.
pub(super) fn weigh_text(text: &str) -> usize {
    text.len() + memchr::memchr3_iter(b'\n', b'\t', b'"', text.as_bytes()).count()
}

fn label(kind: MessageKind) -> &'static str {
    match kind {
        MessageKind::Prompt => "",
        MessageKind::Interjection => "USER INTERJECTION: ",
        MessageKind::Steering => "ORCHESTRATOR INTERJECTION: ",
        MessageKind::Report => "BACKGROUND REPORT (data, not from the user):\n",
        MessageKind::Reminder => "REMINDER (from yourself, not from the user) ",
        MessageKind::Notice => "NOTICE (from hakase, not from the user): ",
    }
}
