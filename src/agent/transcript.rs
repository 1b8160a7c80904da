//! An agent's state: a fold over its entries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Question;
use super::letter::{Letter, is_notice};
use super::step::{MAX_REPEATS, NUDGE};
use crate::messages::{
    AgentId, Attachment, CallId, CallResult, Content, Description, Entry, Finish, Image, MessageKind,
    Outcome, Pin, Record, Reply, ResumePhase, Seq, ToolCall, ToolResult, Turn,
};
use crate::tools::KnownFiles;

const DAMAGED_CALL: &str = "The record of this call is damaged, so it counts as interrupted and was not run again. \
                            Its effect is unknown: check before you repeat it.";

#[derive(Default)]
pub struct Transcript {
    seen: Seq,
    pin: Option<Arc<Pin>>,
    /// False from the opening of a turn to its first reply: only then may the pin change.
    is_pin_settled: bool,
    turns: Vec<Arc<Turn>>,
    descriptions: Arc<HashMap<Image, Description>>,
    provider_ids: HashSet<String>,
    known_files: KnownFiles,
    /// The state of each call of the last reply.
    pub(super) calls: Vec<CallState>,
    /// Messages that no reply has heard yet.
    pub(super) inbox: Vec<Letter>,
    /// Delegations that have not reported back.
    pub(super) awaited: HashSet<CallId>,
    /// The earlier parts of an answer that the output limit keeps cutting off.
    pub(super) cut_off: Vec<String>,
    pub(super) ended: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum CallState {
    /// It has changed nothing so far.
    Open,
    /// Its intent is stored, so it may have had its effect.
    Acting,
    /// With the sub-agent, once it has one.
    Delegated(Option<AgentId>),
    Asked(Question),
    Finished,
}

/// What a request is made from, as of one entry.
#[derive(Clone)]
pub struct Snapshot {
    pub heard: Seq,
    pub pin: Arc<Pin>,
    pub turns: Vec<Arc<Turn>>,
    pub descriptions: Arc<HashMap<Image, Description>>,
}

impl Transcript {
    pub fn apply(&mut self, record: Record) {
        let Record { seq, entry, .. } = record;
        self.seen = seq;
        match entry {
            Entry::Opened(_) => (self.ended, self.is_pin_settled) = (None, false),
            Entry::Resumed(ResumePhase::Began) => self.reopen(seq),
            Entry::Pinned(pin) => (self.pin, self.is_pin_settled) = (Some(Arc::new(pin)), true),
            Entry::Message { kind, text, attachments } => {
                for attachment in &attachments {
                    if let Attachment::Image(image) = attachment {
                        self.look_again(image);
                    }
                }
                self.inbox.push(Letter::new(seq, kind, &text, attachments));
            }
            Entry::Described { image, description, .. } => {
                Arc::make_mut(&mut self.descriptions).insert(image, description);
            }
            Entry::Replied { heard, reply } => self.take_reply(heard, reply),
            Entry::CallStarted { call, tool, summary } if self.position(&call).is_none() => {
                self.post(
                    seq,
                    MessageKind::Notice,
                    &format!("A reply that is lost called {tool}: {summary}"),
                );
            }
            Entry::Intent { call, .. } => self.advance(&call, CallState::Acting),
            Entry::Delegated { call, .. } => self.advance(&call, CallState::Delegated(None)),
            Entry::Assigned { call, sub_agent, .. } => {
                self.advance(&call, CallState::Delegated(Some(sub_agent)));
                self.awaited.insert(call);
            }
            Entry::Reported { call, .. } => drop(self.awaited.remove(&call)),
            Entry::Asked { call, choices, .. } => {
                self.advance(&call.clone(), CallState::Asked(Question { call, seq, choices }));
            }
            Entry::CallFinished { call, tool, result } => self.finish_call(seq, &call, &tool, result),
            Entry::Ended(outcome) => drop(self.ended.get_or_insert(outcome)),
            Entry::Damaged { kind, call } => self.bridge_damage(seq, &kind, call),
            Entry::Resumed(_)
            | Entry::CallStarted { .. }
            | Entry::Retrying { .. }
            | Entry::FellBack { .. }
            | Entry::Warned(_)
            | Entry::Stalled
            | Entry::Restarted { .. } => {}
        }
    }

    /// The last entry that was applied.
    pub fn seen(&self) -> Seq {
        self.seen
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub fn pin(&self) -> Option<&Arc<Pin>> {
        self.pin.as_ref()
    }

    /// Whether the prompt and tools may be pinned anew.
    pub fn is_open_to_a_pin(&self) -> bool {
        self.pin.is_none() || !self.is_pin_settled
    }

    pub fn known_files(&self) -> &KnownFiles {
        &self.known_files
    }

    /// What the next request holds after the pin.
    pub(super) fn conversation(&self) -> impl Iterator<Item = &Arc<Turn>> {
        self.turns.iter().chain(self.inbox.iter().map(|letter| &letter.turn))
    }

    /// `None` until the prompt and tools are pinned.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let (pin, descriptions) = (self.pin.clone()?, self.descriptions.clone());
        Some(Snapshot { heard: self.seen, pin, turns: self.conversation().cloned().collect(), descriptions })
    }

    pub(super) fn last_reply(&self) -> Option<&Reply> {
        if let Turn::Assistant { reply, .. } = &**self.turns.last()? { Some(reply) } else { None }
    }

    pub(super) fn unfinished_calls(&self) -> impl Iterator<Item = (&ToolCall, &CallState)> {
        let calls = self.last_reply().into_iter().flat_map(|reply| &reply.calls);
        calls.zip(&self.calls).filter(|(_, state)| **state != CallState::Finished)
    }

    /// How many steps in a row, up to the last, made the same calls and got the same results.
    pub(super) fn repeats(&self) -> usize {
        let steps = self.turns.iter().rev().filter(|turn| !is_notice(turn));
        self.turns.last().map_or(0, |last| steps.take_while(|turn| is_same_step(turn, last)).count())
    }

    fn cut_off_answer(&self) -> Option<&Reply> {
        self.last_reply().filter(|last| last.calls.is_empty() && last.finish != Finish::Done)
    }

    fn post(&mut self, seq: Seq, kind: MessageKind, text: &str) {
        self.inbox.push(Letter::new(seq, kind, text, Vec::new()));
    }

    /// An image that could not be described gets another try when it is given again.
    fn look_again(&mut self, image: &Image) {
        if let Some(Description::Failed { .. }) = self.descriptions.get(image) {
            Arc::make_mut(&mut self.descriptions).remove(image);
        }
    }

    /// A cut-off answer or a loop that failed the turn would fail it again. A resume gives the model another try.
    fn reopen(&mut self, seq: Seq) {
        if !matches!(self.ended.take(), Some(Outcome::Failed { .. })) || !self.inbox.is_empty() {
            return;
        }
        if self.cut_off_answer().is_some() {
            self.post(
                seq,
                MessageKind::Notice,
                "Your reply was cut off. Go on from where it stopped, and be brief.",
            );
        } else if self.repeats() >= MAX_REPEATS {
            self.post(seq, MessageKind::Notice, NUDGE);
        }
    }

    fn take_reply(&mut self, heard: Seq, mut reply: Reply) {
        self.give_up_on_calls();
        let heard = self.inbox.partition_point(|letter| letter.seq <= heard);
        let is_told_to_go_on = self.inbox.iter().take(heard).all(|letter| letter.kind == MessageKind::Notice);
        match self.cut_off_answer() {
            Some(last) if is_told_to_go_on => self.cut_off.push(last.text.clone()),
            _ => self.cut_off.clear(),
        }
        self.turns.extend(self.inbox.drain(..heard).map(|letter| letter.turn));

        // Some servers number their calls from 1 in every reply, and others refuse a history with twins.
        for call in &mut reply.calls {
            call.provider_id.take_if(|id| id.len() > 256 || !self.provider_ids.insert(id.clone()));
        }
        if reply.voids_earlier_echoes {
            for turn in &mut self.turns {
                if let Turn::Assistant { reply, .. } = Arc::make_mut(turn) {
                    reply.echo = Vec::new();
                }
            }
        }
        reply.thinking = String::new();
        self.calls = vec![CallState::Open; reply.calls.len()];
        self.turns.push(Arc::new(Turn::Assistant {
            results: vec![CallResult::default(); reply.calls.len()],
            reply,
        }));
        self.is_pin_settled = true;
    }

    fn position(&self, call: &CallId) -> Option<usize> {
        self.last_reply()?.calls.iter().position(|candidate| candidate.id == *call)
    }

    fn advance(&mut self, call: &CallId, state: CallState) {
        if let Some(at) = self.position(call).filter(|&at| self.calls[at] != CallState::Finished) {
            self.calls[at] = state;
        }
    }

    fn finish_call(&mut self, seq: Seq, call: &CallId, tool: &str, result: ToolResult) {
        if let Some(version) = result.saw {
            Arc::make_mut(&mut self.known_files).insert(version.path, version.digest);
        }
        result.images.iter().for_each(|image| self.look_again(image));
        match self.position(call) {
            Some(at) => {
                let content = Content { text: result.text, images: result.images };
                self.set_result(at, CallResult { content, ok: result.ok });
            }
            None => {
                self.post(seq, MessageKind::Notice, &format!("That {tool} call returned:\n{}", result.text))
            }
        }
        self.inbox.retain(|letter| Some(letter.seq) != result.carries);
    }

    fn set_result(&mut self, at: usize, result: CallResult) {
        if let Some(Turn::Assistant { results, .. }) = self.turns.last_mut().map(Arc::make_mut) {
            (results[at], self.calls[at]) = (result, CallState::Finished);
        }
    }

    /// A reply can follow unfinished calls only if their results are lost.
    fn give_up_on_calls(&mut self) {
        for at in 0..self.calls.len() {
            if self.calls[at] != CallState::Finished {
                self.set_result(at, damaged_call());
            }
        }
    }

    fn bridge_damage(&mut self, seq: Seq, kind: &str, call: Option<CallId>) {
        match (kind, call) {
            ("reported", Some(call)) => drop(self.awaited.remove(&call)),
            // A result that is intact, and comes later, replaces this one.
            (_, Some(call)) => {
                if let Some(at) = self.position(&call).filter(|&at| self.calls[at] != CallState::Finished) {
                    self.set_result(at, damaged_call());
                }
            }
            ("message" | "replied", None) => {
                let lost = if kind == "message" { "A message to you" } else { "One of your replies" };
                self.post(
                    seq,
                    MessageKind::Notice,
                    &format!("{lost} is missing here, because its record is damaged."),
                );
            }
            _ => {}
        }
    }
}

fn damaged_call() -> CallResult {
    CallResult { content: DAMAGED_CALL.to_owned().into(), ok: false }
}

fn is_same_step(one: &Turn, other: &Turn) -> bool {
    let (Turn::Assistant { reply, results }, Turn::Assistant { reply: earlier, results: earlier_results }) =
        (one, other)
    else {
        return false;
    };
    let is_same_call = |(a, b): (&ToolCall, &ToolCall)| a.name == b.name && a.arguments == b.arguments;
    !results.is_empty()
        && results == earlier_results
        && reply.calls.iter().zip(&earlier.calls).all(is_same_call)
}
