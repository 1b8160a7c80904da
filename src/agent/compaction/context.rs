//! What the next request holds after the pin, and how a compaction changes it.

use crate::agent::context_item::{ContextItem, Kind};
use crate::messages::text::ends;
use crate::messages::{Compaction, Content, MessageKind, Seq, Turn};

/// An old result of up to this size stays whole. Of a longer one, about a third of this is left.
const SNIP_BYTES: usize = 450;
/// Room for the line that says what is left out.
const NOTE_BYTES: usize = 120;

#[derive(Clone, Default)]
pub(in crate::agent) struct ContextItems {
    pub past: Vec<ContextItem>,
    /// Messages that no reply has heard yet.
    pub inbox: Vec<ContextItem>,
    /// How many of `past` can no longer change, and their weight.
    settled: (usize, usize),
}

impl ContextItems {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &ContextItem> {
        self.past.iter().chain(&self.inbox)
    }

    pub fn weight(&self) -> usize {
        let (count, weight) = self.settled;
        weight + self.all().skip(count).map(|passage| passage.weight).sum::<usize>()
    }

    /// A reply has come that heard the first messages of the inbox. Returns the weight of all that it heard.
    pub fn settle(&mut self, heard: usize, voids_echoes: bool) -> usize {
        self.past.extend(self.inbox.drain(..heard));
        if voids_echoes {
            self.past.iter_mut().for_each(ContextItem::drop_echo);
            self.settled = (0, 0);
        }
        let (count, weight) = self.settled;
        let weight = weight + self.past.iter().skip(count).map(|passage| passage.weight).sum::<usize>();
        self.settled = (self.past.len(), weight);
        weight
    }

    /// Everything before the last steps.
    pub fn earlier(&self, keeps_from: Seq) -> &[ContextItem] {
        let first_kept =
            self.past.iter().position(|passage| passage.reply().is_some() && passage.seq >= keeps_from);
        self.past.split_at(first_kept.unwrap_or(self.past.len())).0
    }

    pub fn compact(&mut self, seq: Seq, compaction: &Compaction) {
        let Compaction { keeps_from, request_from, hand_off, result_limit, message_limit, .. } = compaction;
        self.settled = (0, 0);
        let mut last = self.past.split_off(self.earlier(*keeps_from).len());
        match hand_off {
            Some(hand_off) => {
                self.past = self
                    .past
                    .drain(..)
                    .filter(|passage| passage.seq >= *request_from)
                    .filter_map(users_words)
                    .collect();
                self.past.push(ContextItem::hand_off(seq, hand_off));
            }
            None => self.past.iter_mut().for_each(snip),
        }
        if let Some(limit) = *result_limit {
            let data = last.iter_mut().chain(&mut self.inbox).filter(|passage| !passage.is_instruction());
            data.for_each(|passage| shorten(passage, limit, limit));
        }
        if let Some(limit) = *message_limit {
            // A short message does not suffer for a huge one beside it.
            let largest = self.inbox.iter().map(|message| message.weight).max().unwrap_or(0);
            self.inbox.iter_mut().for_each(|message| shorten(message, limit.max(largest / 4), limit));
        }
        self.past.append(&mut last);
    }
}

/// What must outlast a hand-off.
fn users_words(passage: ContextItem) -> Option<ContextItem> {
    let (Kind::Step { has_answer: true }, Turn::Assistant { reply, results }) =
        (passage.kind, &*passage.turn)
    else {
        return passage.is_instruction().then_some(passage);
    };
    let questions = reply.calls.iter().zip(results).filter(|(call, _)| call.name == "clarify");
    let answers =
        questions.map(|(call, result)| format!("You asked {}\n{}", call.arguments, result.content.text));
    Some(ContextItem::message(
        passage.seq,
        MessageKind::Interjection,
        &answers.collect::<Vec<_>>().join("\n"),
        Vec::new(),
    ))
}

fn snip(passage: &mut ContextItem) {
    let has_calls = passage.reply().is_some_and(|reply| !reply.calls.is_empty());
    if passage.kind == (Kind::Step { has_answer: false }) && passage.turn.images().next().is_some() {
        passage.edit(|turn| {
            let Turn::Assistant { results, .. } = turn else { return };
            for Content { text, images } in results.iter_mut().map(|result| &mut result.content) {
                text.extend(images.drain(..).map(|_| "\n[The image is no longer shown, to save room.]"));
            }
        });
    }
    if (passage.kind == (Kind::Step { has_answer: false }) && has_calls) || passage.is(MessageKind::Report) {
        shorten(passage, SNIP_BYTES, SNIP_BYTES * 2 / 3);
    }
}

/// Cuts each text of more than `above` bytes down to `to`. The journal has it whole, under the handle.
fn shorten(passage: &mut ContextItem, above: usize, to: usize) {
    if passage.weight <= above {
        return;
    }
    let seq = passage.seq;
    let cut = |text: &mut String, handle: &str| {
        if text.len() > above {
            let (start, end) = ends(text, to.saturating_sub(NOTE_BYTES) / 2);
            *text = format!(
                "{start}\n[Snipped to save room; read_output(handle=\"{handle}\") has all of it.]\n{end}"
            );
        }
    };
    passage.edit(|turn| match turn {
        Turn::User(content) => cut(&mut content.text, &seq.handle()),
        // The model must see the end of an answer that it is to continue.
        Turn::Assistant { reply, .. } if reply.calls.is_empty() && reply.text.len() > above => {
            cut(&mut reply.text, &seq.handle());
            reply.echo = Vec::new();
        }
        Turn::Assistant { reply, results } => {
            reply
                .calls
                .iter()
                .zip(results)
                .for_each(|(call, result)| cut(&mut result.content.text, call.id.as_str()));
        }
    });
}
