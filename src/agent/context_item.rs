//! Defines one item of an agent's conversation, and estimates how much of the context window it takes.
//!
//! Sizes are measured as *weights*. A weight is a number of bytes of ordinary text that would take as many
//! tokens as the item does.

use std::sync::Arc;

use crate::messages::{Attachment, CallResult, Content, MessageKind, Reply, ReplyPart, Seq, Summary, Turn};

/// The overhead that a provider's format adds to a message.
const MESSAGE_BYTES: usize = 30;
/// The overhead that a provider's format adds to a call with its result.
const CALL_BYTES: usize = 140;
/// An image costs about as many tokens as this much text.
const IMAGE_BYTES: usize = 4_000;

/// A message, a reply with its results, or a summary, as it appears in a request.
#[derive(Clone)]
pub(super) struct ContextItem {
    /// The entry that the item came from.
    pub seq: Seq,
    pub kind: Kind,
    pub turn: Arc<Turn>,
    /// The item's size, in bytes of ordinary text.
    pub weight: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Message(MessageKind),
    /// A reply with the results of its calls. `has_answer` is true if a `clarify` result holds the user's own
    /// words.
    Step {
        has_answer: bool,
    },
    /// A summary that replaces earlier steps.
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

    pub fn hand_off(seq: Seq, Summary { text, tasks, .. }: &Summary) -> Self {
        let tasks = if tasks.is_empty() { String::new() } else { format!("\n\nYour open tasks:\n{tasks}") };
        let lead =
            "To save room, your earlier steps are replaced by this hand-off. It is a record, not a request.";
        let text = format!("{}{lead}\n\n{text}{tasks}", label(MessageKind::Notice));
        Self::new(seq, Kind::HandOff, Turn::User(text.into()))
    }

    fn new(seq: Seq, kind: Kind, turn: Turn) -> Self {
        Self { seq, kind, weight: weigh(&turn), turn: Arc::new(turn) }
    }

    /// Changes the item's content, and updates its weight.
    pub fn edit(&mut self, change: impl FnOnce(&mut Turn)) {
        change(Arc::make_mut(&mut self.turn));
        self.weight = weigh(&self.turn);
    }

    /// Sets the result of one call. It weighs only that result, since a reply may have thousands of calls.
    pub fn set_result(&mut self, index: usize, result: CallResult) {
        if let Turn::Assistant { results, .. } = Arc::make_mut(&mut self.turn) {
            self.weight =
                self.weight + weigh_content(&result.content) - weigh_content(&results[index].content);
            results[index] = result;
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

    /// Returns whether this is a message that tells the agent what to do.
    pub fn is_instruction(&self) -> bool {
        self.is_from_user() || self.is(MessageKind::Steering) || self.is(MessageKind::Reminder)
    }

    pub fn reply(&self) -> Option<&Reply> {
        if let Turn::Assistant { reply, .. } = &*self.turn { Some(reply) } else { None }
    }

    /// Returns the text of a message without its label. For a reply, it returns an empty string.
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
    let (reply, results) = match turn {
        Turn::User(content) => return MESSAGE_BYTES + weigh_content(content),
        Turn::Assistant { reply, results } => (reply, results),
    };
    let calls: usize = reply.calls.iter().map(|call| CALL_BYTES + weigh_text(&call.arguments)).sum();
    // Opaque reasoning counts half, because much of it is encoding that the model does not read.
    let reasoning: usize = reply
        .echo
        .iter()
        .map(|part| if let ReplyPart::Opaque(json) = part { json.len() / 2 } else { 0 })
        .sum();
    let results: usize = results.iter().map(|result| weigh_content(&result.content)).sum();
    MESSAGE_BYTES + weigh_text(&reply.text) + calls + reasoning + results
}

fn weigh_content(content: &Content) -> usize {
    weigh_text(&content.text) + content.images.len() * IMAGE_BYTES
}

/// Returns the weight of a text. A newline, tab or quote counts twice, since it is usually a token of its
/// own.
pub(super) fn weigh_text(text: &str) -> usize {
    text.len() + memchr::memchr3_iter(b'\n', b'\t', b'"', text.as_bytes()).count()
}

/// Returns the words that tell the model who a message is from.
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
