//! An agent's state: a fold over its entries.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::Question;
use super::compaction::{ContextItems, TokenEstimator};
use super::context_item::{ContextItem, Kind, weigh_text};
use super::guidance_state::GuidanceState;
use super::loop_detector::{LoopDetector, NUDGE, STOP_AFTER, hash};
use super::review::{Evidence, Suspect};
use crate::messages::{
    AgentId, Attachment, CallId, CallResult, Content, Description, Entry, Finish, GuidanceVersions, Image,
    MessageKind, Outcome, PromptPrefix, Record, RejectionReason, Reply, ResumePhase, Role, Seq, ShellState,
    ToolCall, ToolResult, Turn,
};
use crate::tools::{AgentGrants, KnownFiles};

const DAMAGED_CALL: &str = "The record of this call is damaged, so it counts as interrupted and was not run again. \
                            Its effect is unknown: check before you repeat it.";

#[derive(Default)]
pub struct Transcript {
    seen: Seq,
    pin: Option<Arc<PromptPrefix>>,
    /// False from the opening of a turn to its first reply: only then may the pin change.
    is_pin_settled: bool,
    /// Some request has not extended the one before it.
    is_rewritten: bool,
    descriptions: Arc<HashMap<Image, Description>>,
    provider_ids: HashSet<u64>,
    known_files: KnownFiles,
    shell: Arc<ShellState>,
    /// The MCP tools that were asked for, the latest last.
    loaded: Vec<String>,
    pub(super) guidance_state: GuidanceState,
    pub(super) dialogue: ContextItems,
    pub(super) estimator: TokenEstimator,
    pub(super) repetition: LoopDetector,
    pub(super) evidence: Evidence,
    /// The state of each call of the last reply.
    pub(super) calls: Vec<CallState>,
    /// Delegations that have not reported back.
    pub(super) awaited: HashSet<CallId>,
    /// The answer so far, in the parts into which the output limit has cut it. No compaction touches them.
    pub(super) answer: Vec<String>,
    is_cut_off: bool,
    /// Where the last turn with an answer ended.
    pub(super) completed: Seq,
    ended: Option<Outcome>,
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
    pub pin: Arc<PromptPrefix>,
    pub turns: Vec<Arc<Turn>>,
    pub descriptions: Arc<HashMap<Image, Description>>,
    pub is_rewritten: bool,
    /// The tokens that the window surely has left for the reply.
    pub output_room: Option<u64>,
}

impl Transcript {
    pub fn apply(&mut self, record: Record) {
        let Record { seq, entry, .. } = record;
        self.seen = seq;
        match entry {
            Entry::Opened(_) => {
                self.reopen();
                self.guidance_state.open_turn();
                (self.is_pin_settled, self.evidence, self.repetition) = Default::default();
            }
            Entry::Resumed(ResumePhase::Began) => self.resume(seq),
            Entry::Pinned(pin) => self.take_pin(pin),
            Entry::Briefed(versions) => {
                (self.guidance_state.told, self.guidance_state.has_heard_news) = (versions, true)
            }
            Entry::Restricted(restriction) => self.guidance_state.restrictions.push(restriction),
            Entry::Message { kind, text, attachments } => self.take_message(seq, kind, &text, attachments),
            Entry::Described { image, description, .. } => {
                Arc::make_mut(&mut self.descriptions).insert(image, description);
            }
            Entry::Replied { heard, reply } => self.take_reply(seq, heard, reply),
            Entry::Overflowed { model, window } => self.estimator.overflowed(model, window),
            Entry::Compacted(compaction) => {
                self.give_up_on_calls();
                self.dialogue.compact(seq, &compaction);
                self.estimator.compacted();
                self.guidance_state.compacted(compaction.hand_off.is_some());
                self.is_rewritten = true;
            }
            Entry::CallStarted { call, tool, summary }
                if self.position(&call).is_none() && !self.is_invoked(&call) =>
            {
                self.notify(seq, &format!("A reply that is lost called {tool}: {summary}"));
            }
            Entry::Intent { call, .. } => self.advance(&call, CallState::Acting),
            Entry::Delegated { call, .. } => {
                self.guidance_state.delegated(&call);
                self.advance(&call, CallState::Delegated(None));
            }
            Entry::Assigned { call, sub_agent, .. } => {
                self.advance(&call, CallState::Delegated(Some(sub_agent)));
                self.awaited.insert(call);
            }
            Entry::Reported { call, files_written, has_run_code, caveats, .. } => {
                self.awaited.remove(&call);
                self.evidence.take_report(&files_written, has_run_code, caveats);
            }
            Entry::Asked { call, question: text, choices, .. } => {
                self.advance(&call.clone(), CallState::Asked(Question { call, seq, text, choices }));
            }
            Entry::CallFinished { call, tool, result } => self.finish_call(seq, &call, &tool, result),
            Entry::Undone { files, more } => {
                let more = if more > 0 { format!(", and {more} more") } else { String::new() };
                self.notify(
                    seq,
                    &format!("The user has undone an earlier turn's changes to: {}{more}", files.join(", ")),
                );
            }
            Entry::Moved { from, to } => {
                // The system prompt names the folder, and the shell may stand in it or have it on its PATH.
                (self.guidance_state.is_pin_outdated, self.shell) = (true, Arc::default());
                let (from, to) = (from.display(), to.display());
                self.notify(
                    seq,
                    &format!(
                        "The user has moved your work from {from} to {to}, and your shell is a fresh one."
                    ),
                );
            }
            Entry::Verified { command, result } => self.evidence.take_verification(command, result),
            Entry::SentBack(objection) => {
                self.evidence.take_objection(objection, self.repetition.discoveries);
            }
            Entry::Ended(outcome) => {
                if let Outcome::Completed { .. } = self.ended.get_or_insert(outcome) {
                    (self.completed, self.evidence) = (seq, Evidence::default());
                }
            }
            Entry::JobEnded { job, ok: false, end, .. } if end.starts_with("exit code") => {
                self.evidence.work.take_failed_job(&job.call);
            }
            Entry::Damaged { kind, call } => self.bridge_damage(seq, &kind, call),
            Entry::Resumed(_)
            | Entry::Limited(_)
            | Entry::Extended { .. }
            | Entry::CallStarted { .. }
            | Entry::Retrying { .. }
            | Entry::Wasted { .. }
            | Entry::FellBack { .. }
            | Entry::Warned(_)
            | Entry::Requested(_)
            | Entry::Decided(_)
            | Entry::Launched(_)
            | Entry::JobEnded { .. }
            | Entry::Visited(_)
            | Entry::Outage
            | Entry::Postponed { .. }
            | Entry::Reminded(_)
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

    pub fn pin(&self) -> Option<&Arc<PromptPrefix>> {
        self.pin.as_ref()
    }

    /// Whether the prompt and tools may be pinned anew.
    pub fn is_open_to_a_pin(&self) -> bool {
        self.pin.is_none() || !self.is_pin_settled
    }

    /// The guidance that the agent knows. `None` if it must be pinned anew.
    pub fn told(&self) -> Option<&GuidanceVersions> {
        Some(&self.guidance_state.told).filter(|_| self.pin.is_some() && !self.guidance_state.is_pin_outdated)
    }

    /// Only damage leaves a call without a pin. It is then refused, and the next request pins again.
    pub fn standing(&self, role: Role, call: &CallId) -> AgentGrants {
        let (restrictions, rules) =
            (self.guidance_state.restrictions.clone(), self.guidance_state.nested.clone());
        AgentGrants {
            role,
            pin: self.pin.clone().unwrap_or_default(),
            restrictions,
            rules,
            is_invoked: self.is_invoked(call),
        }
    }

    fn is_invoked(&self, call: &CallId) -> bool {
        self.guidance_state.invoked.iter().any(|(own, _)| own.id == *call)
    }

    pub fn known_files(&self) -> &KnownFiles {
        &self.known_files
    }

    pub fn shell(&self) -> &Arc<ShellState> {
        &self.shell
    }

    pub fn loaded_tools(&self) -> &[String] {
        &self.loaded
    }

    /// Whether an answer of this turn has gone back for its running jobs.
    pub fn was_told_of_jobs(&self) -> bool {
        self.evidence.has_raised(RejectionReason::Jobs)
    }

    /// The files that the agent and its sub-agents have changed in this turn.
    pub fn edited_files(&self) -> &BTreeSet<String> {
        self.evidence.work.edited()
    }

    /// Those of them that may belong to a check which has passed.
    pub fn suspect_files(&self, verify: Option<&str>) -> Vec<Suspect> {
        self.evidence.work.suspects(verify)
    }

    /// `None` until the prompt and tools are pinned.
    pub fn snapshot(&self, window: Option<u64>) -> Option<Snapshot> {
        Some(Snapshot {
            heard: self.seen,
            pin: self.pin.clone()?,
            turns: self.dialogue.all().map(|passage| passage.turn.clone()).collect(),
            descriptions: self.descriptions.clone(),
            is_rewritten: self.is_rewritten,
            output_room: window.map(|window| (window.saturating_sub(self.tokens()) / 4 * 3).max(window / 16)),
        })
    }

    pub(super) fn last_reply(&self) -> Option<&Reply> {
        self.dialogue.past.last()?.reply()
    }

    pub(super) fn unfinished_calls(&self) -> impl Iterator<Item = (&ToolCall, &CallState)> {
        let calls = self.last_reply().into_iter().flat_map(|reply| &reply.calls);
        calls.zip(&self.calls).filter(|(_, state)| **state != CallState::Finished)
    }

    fn notify(&mut self, seq: Seq, text: &str) {
        self.dialogue.inbox.push(ContextItem::message(seq, MessageKind::Notice, text, Vec::new()));
    }

    /// An image that could not be described gets another try when it is given again.
    fn look_again(&mut self, image: &Image) {
        if let Some(Description::Failed { .. }) = self.descriptions.get(image) {
            Arc::make_mut(&mut self.descriptions).remove(image);
        }
    }

    /// Returns how the last run ended.
    fn reopen(&mut self) -> Option<Outcome> {
        self.guidance_state.failure.take_if(|_| matches!(self.ended, Some(Outcome::Failed { .. })));
        if let Some(Outcome::Paused { .. }) = self.ended {
            self.estimator.forget_window();
        }
        self.ended.take().inspect(|_| self.evidence.start_over())
    }

    /// A cut-off answer or a loop that failed the turn would fail it again. A resume gives the model another try.
    fn resume(&mut self, seq: Seq) {
        let is_told = self.dialogue.inbox.iter().any(|message| !message.is(MessageKind::Report));
        if !matches!(self.reopen(), Some(Outcome::Failed { .. })) || is_told {
            return;
        }
        if self.is_cut_off {
            self.notify(seq, "Your reply was cut off. Go on from where it stopped, and be brief.");
        } else if self.repetition.stale_steps >= STOP_AFTER {
            self.notify(seq, NUDGE);
        }
    }

    fn take_pin(&mut self, pin: PromptPrefix) {
        let tools = pin.tools.iter().map(|tool| 60 + tool.description.len() + tool.parameters.len());
        self.estimator.pinned(weigh_text(&pin.system) + tools.sum::<usize>());
        if self.told().is_none() {
            let guidance_state = &mut self.guidance_state;
            (guidance_state.told, guidance_state.has_heard_news, guidance_state.is_pin_outdated) =
                (pin.brief.versions.clone(), false, false);
        }
        self.is_rewritten |= self.pin.replace(Arc::new(pin)).is_some();
        self.is_pin_settled = true;
    }

    fn take_message(&mut self, seq: Seq, kind: MessageKind, text: &str, attachments: Vec<Attachment>) {
        for attachment in &attachments {
            if let Attachment::Skill(invocation) = attachment {
                self.guidance_state.invoke(invocation);
            }
        }
        let message = ContextItem::message(seq, kind, text, attachments);
        message.turn.images().for_each(|image| self.look_again(image));
        if message.is_instruction() {
            self.repetition.start_over();
            self.evidence.start_over();
        }
        self.dialogue.inbox.push(message);
    }

    fn take_reply(&mut self, seq: Seq, heard: Seq, mut reply: Reply) {
        self.give_up_on_calls();
        let heard = self.dialogue.inbox.partition_point(|message| message.seq <= heard);
        let is_told_to_go_on =
            self.dialogue.inbox.iter().take(heard).all(|message| message.is(MessageKind::Notice));
        if !(is_told_to_go_on && self.is_cut_off && reply.calls.is_empty()) {
            self.answer.clear();
        }
        self.is_cut_off = reply.calls.is_empty() && reply.finish != Finish::Done;
        self.answer.extend(reply.calls.is_empty().then(|| reply.text.clone()));
        self.estimator.replied(reply.usage, self.dialogue.settle(heard, reply.voids_earlier_echoes));
        self.evidence.replied();

        // Some servers number their calls from 1 in every reply, and others refuse a history with twins.
        for call in &mut reply.calls {
            call.provider_id.take_if(|id| id.len() > 256 || !self.provider_ids.insert(hash(id)));
        }
        reply.thinking = String::new();
        self.calls = vec![CallState::Open; reply.calls.len()];
        self.dialogue.past.push(ContextItem::step(seq, reply));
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

    fn finish_call(&mut self, seq: Seq, call: &CallId, tool: &str, mut result: ToolResult) {
        self.evidence.take_result(call, tool, &result);
        if let Some(text) = self.guidance_state.finish(call, &result) {
            // As a part of the request, it outlasts a hand-off.
            return self.dialogue.inbox.push(ContextItem::message(
                seq,
                MessageKind::Prompt,
                &text,
                Vec::new(),
            ));
        }
        self.guidance_state.attach_rules(&mut result);
        let ToolResult { text, ok, saw, carries, images, shell, loads, .. } = result;
        self.loaded.retain(|name| !loads.contains(name));
        self.loaded.extend(loads);
        if let Some(shell) = shell {
            self.shell = shell.into();
        }
        if let Some(version) = saw {
            Arc::make_mut(&mut self.known_files).insert(version.path, version.digest);
        }
        images.iter().for_each(|image| self.look_again(image));
        match self.position(call) {
            Some(at) => self.set_result(at, CallResult { content: Content { text, images }, ok }),
            None => self.notify(seq, &format!("That {tool} call returned:\n{text}")),
        }
        if let Some(step) =
            self.dialogue.past.last_mut().filter(|step| carries.is_some() && step.reply().is_some())
        {
            step.kind = Kind::Step { has_answer: true };
        }
        self.dialogue.inbox.retain(|message| Some(message.seq) != carries);
    }

    fn set_result(&mut self, at: usize, result: CallResult) {
        let Some(step) = self.dialogue.past.last_mut() else { return };
        step.set_result(at, result);
        self.calls[at] = CallState::Finished;
        if let Turn::Assistant { reply, results } = &*step.turn
            && self.calls.iter().all(|state| *state == CallState::Finished)
        {
            self.repetition.take_step(reply, results);
        }
    }

    /// A reply can follow unfinished calls only if their results are lost.
    fn give_up_on_calls(&mut self) {
        (0..self.calls.len()).for_each(|at| self.give_up_on(at));
    }

    fn give_up_on(&mut self, at: usize) {
        if self.calls[at] != CallState::Finished {
            self.set_result(at, CallResult { content: DAMAGED_CALL.to_owned().into(), ok: false });
        }
    }

    fn bridge_damage(&mut self, seq: Seq, kind: &str, call: Option<CallId>) {
        match (kind, call) {
            ("reported", Some(call)) => drop(self.awaited.remove(&call)),
            (_, Some(call)) if self.is_invoked(&call) => {
                self.finish_call(seq, &call, "", ToolResult::failure(DAMAGED_CALL))
            }
            // A result that is intact, and comes later, replaces this one.
            (_, Some(call)) => self.position(&call).into_iter().for_each(|at| self.give_up_on(at)),
            ("message" | "replied", None) => {
                let lost = if kind == "message" { "A message to you" } else { "One of your replies" };
                self.notify(seq, &format!("{lost} is missing here, because its record is damaged."));
            }
            _ => {}
        }
    }
}
