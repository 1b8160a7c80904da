//! Updates a transcript with each new journal entry.

use std::sync::Arc;
use std::time::Duration;

use super::{CallState, Transcript};
use crate::agent::Question;
use crate::agent::context_item::{ContextItem, weigh_text};
use crate::agent::hook_state::HookState;
use crate::agent::loop_detector::{LoopDetector, NUDGE, STOP_AFTER, hash};
use crate::agent::review::Evidence;
use crate::messages::{
    Attachment, Entry, Finish, MERGE_TOOL, MessageKind, Outcome, PromptPrefix, Record, RejectionReason,
    Reply, ResumePhase, Seq, Status, StopCause,
};

impl Transcript {
    /// Updates the state with the agent's next entry.
    pub fn apply(&mut self, record: Record) {
        let Record { seq, entry, .. } = record;
        self.seen = seq;
        match entry {
            Entry::Opened(_) => {
                if self.reopen() == Some(Outcome::Interrupted { cause: StopCause::User }) {
                    self.abandon_delegations();
                }
                self.guidance_state.open_turn();
                self.is_prefix_settled = false;
                self.evidence = Evidence::default();
                self.loop_detector = LoopDetector::default();
                self.time_warning = None;
                self.hook_state = HookState { settled: Seq(seq.0 - 1), ..HookState::default() };
                self.steps = 0;
            }
            Entry::Reopened => {
                self.hook_state = HookState { settled: seq, ..HookState::default() };
                self.steps = 0;
                self.reopen();
                self.fail_unfinished_calls();
                self.evidence = Evidence::default();
                self.loop_detector = LoopDetector::default();
            }
            Entry::Limited(_) => self.time_warning = None,
            Entry::TimeWarning { left_ms } => self.time_warning = Some(Duration::from_millis(left_ms)),
            Entry::Inherited(shell) => self.shell = Arc::new(shell),
            Entry::Resumed(ResumePhase::Began) => self.resume(seq),
            Entry::Pinned(prefix) => self.apply_prefix(prefix),
            Entry::Briefed(versions) => {
                self.guidance_state.versions = versions;
                self.guidance_state.has_updates = true;
            }
            Entry::Restricted(restriction) => self.guidance_state.restrictions.push(restriction),
            Entry::Message { kind, text, attachments } => self.apply_message(seq, kind, &text, attachments),
            Entry::Described { image, description, .. } => {
                Arc::make_mut(&mut self.descriptions).insert(image, description);
            }
            Entry::Replied { heard, reply } => self.apply_reply(seq, heard, reply),
            Entry::Overflowed { model, window } => self.estimator.overflowed(model, window),
            Entry::Compacted(compaction) => {
                self.fail_unfinished_calls();
                self.context.compact(seq, &compaction);
                self.estimator.compacted();
                self.guidance_state.compacted(compaction.hand_off.is_some());
                self.is_rewritten = true;
            }
            Entry::CallStarted { tool, .. } if tool == MERGE_TOOL => {}
            Entry::CallFinished { tool, result, .. } if tool == MERGE_TOOL => {
                self.notify(
                    seq,
                    &format!("After your last answer, the orchestrator was told: {}", result.text),
                );
            }
            Entry::CallStarted { call, tool, summary }
                if self.call_index(&call).is_none() && !self.is_invoked(&call) =>
            {
                self.notify(seq, &format!("A reply that is lost called {tool}: {summary}"));
            }
            Entry::Intent { call, .. } => self.set_call_state(&call, CallState::Acting),
            Entry::Delegated { call, .. } => {
                self.guidance_state.delegated(&call);
                self.set_call_state(&call, CallState::Delegated(None));
            }
            Entry::Assigned { call, sub_agent, .. } => {
                self.set_call_state(&call, CallState::Delegated(Some(sub_agent)));
                self.awaited_delegations.insert(call);
            }
            Entry::Reported { call, sub_agent, files_written, has_run_code, caveats, .. } => {
                self.server_questions.retain(|(agent, _)| *agent != sub_agent);
                self.awaited_delegations.remove(&call);
                self.evidence.record_report(&files_written, has_run_code, caveats);
            }
            Entry::Asked { call, question: text, choices, for_agent: Some(agent), .. } => {
                self.server_questions.push((agent, Question { call, seq, text, choices }));
            }
            Entry::HookFinished(run) => self.apply_hook(seq, *run),
            Entry::SentBack(RejectionReason::Hook) => {
                self.hook_state.rejections += 1;
                self.hook_state.rejections_in_a_row += 1;
            }
            Entry::Asked { call, question: text, choices, .. } => {
                self.set_call_state(&call.clone(), CallState::Asked(Question { call, seq, text, choices }));
            }
            Entry::CallFinished { call, tool, result } => {
                if let Some(cell) = result.cell.as_ref().filter(|cell| cell.kernel.is_some())
                    && (!cell.names.is_empty() || cell.kernel != self.python_kernel)
                {
                    self.python_kernel = cell.kernel.clone().filter(|_| !cell.names.is_empty());
                }
                self.finish_call(seq, &call, &tool, result);
            }
            Entry::KernelLost => self.python_kernel = None,
            Entry::Undone { files, more } => {
                let more = if more > 0 { format!(", and {more} more") } else { String::new() };
                self.notify(
                    seq,
                    &format!("The user has undone an earlier turn's changes to: {}{more}", files.join(", ")),
                );
            }
            Entry::Moved { from, to } => {
                // The system prompt names the old folder, and the shell may be in it or have it on its PATH.
                self.guidance_state.is_prefix_outdated = true;
                self.shell = Arc::default();
                let from = from.display();
                let to = to.display();
                self.notify(
                    seq,
                    &format!(
                        "The user has moved your work from {from} to {to}, and your shell is a fresh one."
                    ),
                );
            }
            Entry::Verified { command, result } => self.evidence.record_verification(command, result),
            Entry::SentBack(reason) => {
                self.evidence.record_rejection(reason, self.loop_detector.new_results);
            }
            Entry::Ended(outcome) => {
                if let Outcome::Completed { .. } = self.ended.get_or_insert(outcome) {
                    self.last_completed = seq;
                    self.evidence = Evidence::default();
                }
            }
            Entry::JobEnded { job, end, is_unannounced: true, .. } => {
                self.notify(seq, &format!("Job {} (`{}`) has ended: {end}.", job.process_id, job.command));
            }
            Entry::JobEnded { job, ok, end, .. } if end.starts_with("exit code") => {
                self.evidence.work.record_job_end(&job.call, ok);
            }
            Entry::Damaged { kind, call } => self.apply_damaged(seq, &kind, call),
            Entry::Resumed(_)
            | Entry::Isolated { .. }
            | Entry::Committed { .. }
            | Entry::AsksBeforeEdits(_)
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
            | Entry::HookStarted { .. }
            | Entry::McpProgressed { .. }
            | Entry::Visited(_)
            | Entry::Waiting(_)
            | Entry::WaitEnded { .. }
            | Entry::Outage
            | Entry::Postponed { .. }
            | Entry::Reminded(_)
            | Entry::Rewound { .. }
            | Entry::Stalled
            | Entry::Restarted { .. } => {}
        }
    }

    /// Marks the agent as running again, and returns how its last run ended.
    fn reopen(&mut self) -> Option<Outcome> {
        let outcome = self.ended.take()?;
        match outcome {
            Outcome::Failed { .. } => self.guidance_state.skill_failure = None,
            Outcome::Paused { .. } => self.estimator.forget_window(),
            _ => {}
        }
        self.evidence.reset_attempts();
        if outcome.status() == Status::Failed {
            self.hook_state.stop = None;
        }
        Some(outcome)
    }

    /// Reopens the turn after a resume. A cut-off answer or a loop that failed the turn would fail it again
    /// at once, so the model gets a notice and another try.
    fn resume(&mut self, seq: Seq) {
        let has_new_message = self.context.inbox.iter().any(|message| !message.is(MessageKind::Report));
        if !matches!(self.reopen(), Some(Outcome::Failed { .. })) || has_new_message {
            return;
        }
        if self.is_cut_off {
            self.notify(seq, "Your reply was cut off. Go on from where it stopped, and be brief.");
        } else if self.loop_detector.stale_steps >= STOP_AFTER {
            self.notify(seq, NUDGE);
        }
    }

    fn apply_prefix(&mut self, prefix: PromptPrefix) {
        let tools = prefix.tools.iter().map(|tool| 60 + tool.description.len() + tool.parameters.len());
        self.estimator.set_prefix_weight(weigh_text(&prefix.system) + tools.sum::<usize>());
        if self.guidance_versions().is_none() {
            self.guidance_state.versions = prefix.brief.versions.clone();
            self.guidance_state.has_updates = false;
            self.guidance_state.is_prefix_outdated = false;
        }
        self.is_rewritten |= self.prefix.replace(Arc::new(prefix)).is_some();
        self.is_prefix_settled = true;
    }

    fn apply_message(&mut self, seq: Seq, kind: MessageKind, text: &str, attachments: Vec<Attachment>) {
        for attachment in &attachments {
            if let Attachment::Skill(invocation) = attachment {
                self.guidance_state.invoke(invocation, seq);
            }
        }
        let message = ContextItem::message(seq, kind, text, attachments);
        for image in message.turn.images() {
            self.retry_description(image);
        }
        if message.is_instruction() {
            self.hook_state.dropped_prompt = None;
            self.loop_detector.reset();
            self.evidence.reset_attempts();
        }
        self.context.inbox.push(message);
    }

    fn apply_reply(&mut self, seq: Seq, heard: Seq, mut reply: Reply) {
        self.fail_unfinished_calls();
        let included = self.context.inbox.partition_point(|message| message.seq <= heard);
        // A reply continues a cut-off answer only if nothing but notices came in between.
        let has_only_notices =
            self.context.inbox.iter().take(included).all(|message| message.is(MessageKind::Notice));
        if !(has_only_notices && self.is_cut_off && reply.calls.is_empty()) {
            self.answer_parts.clear();
        }
        self.is_cut_off = reply.calls.is_empty() && reply.finish != Finish::Done;
        if reply.calls.is_empty() {
            self.answer_parts.push(reply.text.clone());
        }
        let request_weight = self.context.move_to_history(included, reply.voids_earlier_echoes);
        self.estimator.replied(reply.usage, request_weight);
        self.evidence.replied(&reply);
        self.steps += 1;
        self.hook_state.settled = heard;
        if !reply.calls.is_empty() {
            self.hook_state.rejections_in_a_row = 0;
        }

        // Some servers number their calls from 1 in every reply, and others refuse a history with duplicate
        // ids.
        for call in &mut reply.calls {
            if let Some(id) = &call.provider_id
                && (id.len() > 256 || !self.provider_ids.insert(hash(id)))
            {
                call.provider_id = None;
            }
        }
        reply.thinking = String::new();
        self.calls = vec![CallState::Open; reply.calls.len()];
        self.skip_reason = None;
        self.context.history.push(ContextItem::step(seq, reply));
        self.is_prefix_settled = true;
    }
}
