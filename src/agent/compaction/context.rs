//! Holds the conversation that follows the prompt prefix in the next request, and applies compactions to it.

use crate::agent::context_item::{ContextItem, Kind};
use crate::messages::text::ends;
use crate::messages::{Compaction, Content, MessageKind, Seq, Turn};

/// An old result of up to this size stays whole. A longer one is cut to about two thirds of this size, which
/// includes the note.
const SNIP_BYTES: usize = 450;
/// The room for the note that says what is left out.
const NOTE_BYTES: usize = 120;

/// An agent's conversation, in the order in which the model reads it.
#[derive(Clone, Default)]
pub(in crate::agent) struct ContextItems {
    /// The replies so far, and the messages that their requests included.
    pub history: Vec<ContextItem>,
    /// The messages that the model has not replied to yet.
    pub inbox: Vec<ContextItem>,
    /// The number of items at the start of `history` that can no longer change. Their weight is cached, so that a
    /// step does not add up the whole conversation.
    cached_count: usize,
    cached_weight: usize,
}

impl ContextItems {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &ContextItem> {
        self.history.iter().chain(&self.inbox)
    }

    pub fn weight(&self) -> usize {
        self.cached_weight + self.all().skip(self.cached_count).map(|item| item.weight).sum::<usize>()
    }

    /// Moves the first `count` messages of the inbox to the history, because a reply to them has come.
    /// Returns the weight of the conversation that its request held.
    pub fn move_to_history(&mut self, count: usize, voids_echoes: bool) -> usize {
        self.history.extend(self.inbox.drain(..count));
        if voids_echoes {
            for item in &mut self.history {
                item.drop_echo();
            }
            self.clear_cached_weight();
        }
        self.cached_weight +=
            self.history.iter().skip(self.cached_count).map(|item| item.weight).sum::<usize>();
        self.cached_count = self.history.len();
        self.cached_weight
    }

    fn clear_cached_weight(&mut self) {
        self.cached_count = 0;
        self.cached_weight = 0;
    }

    /// Returns the items before the first reply at or after `keeps_from`.
    pub fn earlier(&self, keeps_from: Seq) -> &[ContextItem] {
        let first_kept =
            self.history.iter().position(|item| item.reply().is_some() && item.seq >= keeps_from);
        self.history.split_at(first_kept.unwrap_or(self.history.len())).0
    }

    /// Applies the compaction that is stored at `seq`.
    pub fn compact(&mut self, seq: Seq, compaction: &Compaction) {
        let Compaction { keeps_from, request_from, hand_off, result_limit, message_limit, .. } = compaction;
        self.clear_cached_weight();
        let mut kept = self.history.split_off(self.earlier(*keeps_from).len());
        match hand_off {
            Some(hand_off) => {
                self.history = self
                    .history
                    .drain(..)
                    .filter(|item| item.seq >= *request_from)
                    .filter_map(instructions_of)
                    .collect();
                self.history.push(ContextItem::hand_off(seq, hand_off));
            }
            None => {
                for item in &mut self.history {
                    snip(item);
                }
            }
        }
        if let Some(limit) = *result_limit {
            for item in kept.iter_mut().chain(&mut self.inbox) {
                if !item.is_instruction() {
                    shorten(item, limit, limit);
                }
            }
        }
        if let Some(limit) = *message_limit {
            // A short message is not cut because of a huge one beside it.
            let largest = self.inbox.iter().map(|message| message.weight).max().unwrap_or(0);
            for message in &mut self.inbox {
                shorten(message, limit.max(largest / 4), limit);
            }
        }
        self.history.append(&mut kept);
    }
}

/// Returns the part of an item that a summary must not replace: an instruction, or the user's answers to
/// questions.
fn instructions_of(item: ContextItem) -> Option<ContextItem> {
    let (Kind::Step { has_answer: true }, Turn::Assistant { reply, results }) = (item.kind, &*item.turn)
    else {
        return item.is_instruction().then_some(item);
    };
    let questions = reply.calls.iter().zip(results).filter(|(call, _)| call.name == "clarify");
    let answers =
        questions.map(|(call, result)| format!("You asked {}\n{}", call.arguments, result.content.text));
    Some(ContextItem::message(
        item.seq,
        MessageKind::Interjection,
        &answers.collect::<Vec<_>>().join("\n"),
        Vec::new(),
    ))
}

/// Removes the images from an old step, and shortens its results. It also shortens an old report.
fn snip(item: &mut ContextItem) {
    let has_calls = item.reply().is_some_and(|reply| !reply.calls.is_empty());
    if item.kind == (Kind::Step { has_answer: false }) && item.turn.images().next().is_some() {
        item.edit(|turn| {
            let Turn::Assistant { results, .. } = turn else { return };
            for Content { text, images } in results.iter_mut().map(|result| &mut result.content) {
                for _ in images.drain(..) {
                    text.push_str("\n[The image is no longer shown, to save room.]");
                }
            }
        });
    }
    if (item.kind == (Kind::Step { has_answer: false }) && has_calls) || item.is(MessageKind::Report) {
        shorten(item, SNIP_BYTES, SNIP_BYTES * 2 / 3);
    }
}

/// Cuts each text of more than `above` bytes down to `to` bytes. The note in the gap names the handle under
/// which `read_output` finds the whole text in the journal.
fn shorten(item: &mut ContextItem, above: usize, to: usize) {
    if item.weight <= above {
        return;
    }
    let seq = item.seq;
    let cut = |text: &mut String, handle: &str| {
        if text.len() > above {
            let (start, end) = ends(text, to.saturating_sub(NOTE_BYTES) / 2);
            *text = format!(
                "{start}\n[Snipped to save room; read_output(handle=\"{handle}\") has all of it.]\n{end}"
            );
        }
    };
    item.edit(|turn| match turn {
        Turn::User(content) => cut(&mut content.text, &seq.handle()),
        // The model must see the end of an answer that it is to continue.
        Turn::Assistant { reply, .. } if reply.calls.is_empty() && reply.text.len() > above => {
            cut(&mut reply.text, &seq.handle());
            reply.echo = Vec::new();
        }
        Turn::Assistant { reply, results } => {
            for (call, result) in reply.calls.iter().zip(results) {
                cut(&mut result.content.text, call.id.as_str());
            }
        }
    });
}
