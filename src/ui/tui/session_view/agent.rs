//! Builds the view of one agent from its events: its transcript, and what it is doing.

use std::collections::HashMap;
use std::time::Duration;

use crate::messages::text::{count, one_line};
use crate::messages::{AgentId, CallId, CitationAudit, EventKind, Seq, Status, Timestamp};
use crate::ui::notices::{citation_lines, notice};
use crate::ui::tui::block::Block;
use crate::ui::tui::call::{Call, CallState};
use crate::ui::tui::pane::Pane;
use crate::ui::tui::text::ColorRole;
use crate::ui::work;

const STEP_CHARS: usize = 200;

/// What the TUI shows of one agent.
pub struct Agent {
    pub id: AgentId,
    pub chat: Pane,
    pub goal: String,
    /// What the agent is doing now, in one line.
    pub step: String,
    pub tokens: u64,
    pub restarts: u32,
    /// How a sub-agent ended, once it has reported.
    pub end: Option<Status>,
    /// The messages that have not been sent to the model yet.
    pub queued: Vec<Queued>,
    /// If the agent's model call is held back, this says until when and why.
    pub wait: Option<(Timestamp, String)>,
    /// The times of the first and the latest event of its task.
    span: (Timestamp, Timestamp),
    /// The index of the block that the answer is being streamed into.
    live_answer: Option<usize>,
    /// The index of the block that the thinking is being streamed into.
    live_thinking: Option<usize>,
    /// The index of the block of each call that has not ended.
    open_calls: HashMap<CallId, usize>,
}

/// A message from the user that waits for the agent's next model call.
pub struct Queued {
    pub text: String,
    attachments: Vec<String>,
    entry: Seq,
}

impl Agent {
    pub fn new(id: AgentId, at: Timestamp) -> Self {
        Self {
            id,
            chat: Pane::default(),
            goal: String::new(),
            step: "waiting for its turn".to_owned(),
            tokens: 0,
            restarts: 0,
            end: None,
            queued: Vec::new(),
            wait: None,
            span: (at, at),
            live_answer: None,
            live_thinking: None,
            open_calls: HashMap::new(),
        }
    }

    /// Returns how long the agent has worked on its task. The caller passes `now` only while the session
    /// runs.
    pub fn time(&self, now: Option<Timestamp>) -> Duration {
        now.filter(|_| self.end.is_none()).unwrap_or(self.span.1).since(self.span.0)
    }

    pub fn apply(&mut self, event: EventKind, at: Timestamp) {
        self.span.1 = at;
        match event {
            EventKind::SessionStarted { .. } => {
                self.span.0 = at;
                self.step = "starting".to_owned();
            }
            EventKind::Prompt { text, attachments } => {
                self.show_queued_messages(Seq::END);
                if self.id.is_orchestrator() {
                    self.goal = one_line(&text, STEP_CHARS);
                }
                self.chat.push(Block::User { text, attachments });
            }
            EventKind::Interjection { text, attachments, entry } => {
                self.queued.push(Queued { text, attachments, entry })
            }
            EventKind::Heard { upto } => {
                self.clear_streamed_text();
                self.show_queued_messages(upto);
                self.set_step("waiting for the model");
            }
            EventKind::TextDelta { text } => {
                self.set_step("writing");
                stream(&mut self.chat, &mut self.live_answer, Block::Answer, text);
            }
            EventKind::ThinkingDelta { text } => {
                self.set_step("thinking");
                stream(&mut self.chat, &mut self.live_thinking, Block::Thinking, text);
            }
            EventKind::Text { text } => {
                stream(&mut self.chat, &mut self.live_answer.take(), Block::Answer, text)
            }
            EventKind::Thinking { text } => {
                stream(&mut self.chat, &mut self.live_thinking.take(), Block::Thinking, text)
            }
            EventKind::Status { text } => self.set_step(&text),
            EventKind::Usage { usage, .. } => {
                self.tokens =
                    self.tokens.saturating_add(usage.input_tokens).saturating_add(usage.output_tokens);
            }
            EventKind::RateLimited { until } => self.wait = Some((until, "rate limited".to_owned())),
            EventKind::Retrying { attempt, max_attempts, until, .. } => {
                self.discard_streamed_reply();
                self.wait = Some((until, format!("retry {attempt} of {max_attempts}")));
                self.note(&event);
            }
            EventKind::ModelChanged { .. } => {
                self.discard_streamed_reply();
                self.note(&event);
            }
            // The restarts of actors that are not agents appear only in the log.
            EventKind::ActorRestarted { ref actor, .. } if actor != self.id.as_str() => {}
            EventKind::ActorRestarted { .. } => {
                self.restarts += 1;
                self.discard_streamed_reply();
                self.note(&event);
            }
            other => self.apply_to_calls(other, at),
        }
    }

    fn apply_to_calls(&mut self, event: EventKind, at: Timestamp) {
        let ended = |ok| if ok { CallState::Succeeded } else { CallState::Failed };
        match event {
            EventKind::ToolStarted { call, tool, summary } => {
                self.discard_streamed_reply();
                self.set_step(&work::step(&tool, &summary));
                let block = Block::Call(Call { name: tool, summary, began: at, ..Call::default() }.into());
                self.open_calls.insert(call, self.chat.push(block));
            }
            EventKind::ToolOutput { call, text } => {
                if let Some(shown) = self.call(&call) {
                    shown.output = text;
                }
            }
            EventKind::ToolFinished { call, tool, ok, output, changes, .. } => {
                // A call that was refused or skipped never started.
                let unstarted = || Block::Call(Call { name: tool, began: at, ..Call::default() }.into());
                self.open_calls.entry(call.clone()).or_insert_with(|| self.chat.push(unstarted()));
                let Some(shown) = self.call(&call) else { return };
                shown.output = output;
                shown.changes = changes;
                if !shown.is_delegation {
                    shown.state = ended(ok);
                    // A call that was cut off has its time already, and gets its result only in a later run.
                    if shown.time.is_zero() {
                        shown.time = at.since(shown.began);
                    }
                    self.open_calls.remove(&call);
                } else if matches!(shown.state, CallState::Succeeded | CallState::Failed) {
                    self.open_calls.remove(&call);
                }
            }
            EventKind::DelegationStarted { call, sub_agent, goal, .. } => {
                if let Some(shown) = self.call(&call) {
                    shown.name = sub_agent.to_string();
                    shown.summary = goal;
                    shown.is_delegation = true;
                }
            }
            EventKind::DelegationFinished { call, status, .. } => {
                let Some(shown) = self.call(&call) else { return };
                shown.state = ended(status == Status::Completed);
                shown.time = at.since(shown.began);
                if !shown.output.is_empty() {
                    self.open_calls.remove(&call);
                }
            }
            EventKind::Verified { command, ok, output } => {
                let call = Call {
                    name: "verify".to_owned(),
                    summary: command,
                    state: ended(ok),
                    output,
                    ..Call::default()
                };
                self.chat.push(Block::Call(call.into()));
            }
            EventKind::JobEnded { process_id, command, ok, end } => {
                let text = format!("job {process_id}, {end}: {}", one_line(&command, STEP_CHARS));
                self.chat.push(Block::Note(if ok { ColorRole::Muted } else { ColorRole::Warning }, text));
            }
            EventKind::Undone { files, count: number } => {
                self.chat.push(Block::Note(
                    ColorRole::Warning,
                    format!("↩ reverted {}: {}", count(number, "file"), files.join(", ")),
                ));
            }
            EventKind::WorktreeOpened { branch, .. } => {
                self.chat
                    .push(Block::Note(ColorRole::Muted, format!("⎇ working in a worktree, on {branch}")));
            }
            EventKind::Committed { branch, commit } => {
                self.chat.push(Block::Note(
                    ColorRole::Muted,
                    format!("⎇ committed {}", work::commit_on(&commit, &branch)),
                ));
            }
            EventKind::Question { .. } => self.set_step("waiting for your answer"),
            EventKind::ApprovalRequested(_) => self.set_step("waiting for approval"),
            EventKind::ApprovalDecided(decision) => {
                let step = self.call(&decision.call).map(|call| {
                    // The time of a call does not include the wait for its approval.
                    call.began = at;
                    call.time = Duration::ZERO;
                    work::step(&call.name, &call.summary)
                });
                self.set_step(&step.unwrap_or_default());
            }
            other => self.note(&other),
        }
    }

    /// Records that a sub-agent has ended. Later calls do nothing, since an identical delegation may be given
    /// the same report again.
    pub fn finish(&mut self, status: Status, audit: &CitationAudit, at: Timestamp) {
        if self.end.replace(status).is_some() {
            return;
        }
        self.span.1 = at;
        self.mark_open_calls(CallState::CutOff);
        self.note_citations(audit);
        for Queued { text, .. } in self.queued.drain(..) {
            self.chat.push(Block::Note(ColorRole::Warning, format!("it ended before it heard: {text}")));
        }
    }

    /// Adds the results of the citation check under the agent's answer.
    pub fn note_citations(&mut self, audit: &CitationAudit) {
        for (tone, line) in citation_lines(audit) {
            self.chat.push(Block::Note(tone.into(), line));
        }
    }

    /// Marks the calls in flight as cut off or, when a run picks them up again, as running.
    pub fn mark_open_calls(&mut self, state: CallState) {
        self.live_answer = None;
        self.live_thinking = None;
        self.wait = None;
        for index in self.open_calls.values() {
            if let Some(Block::Call(call)) = self.chat.edit(*index) {
                call.state = state;
                if state == CallState::CutOff && !call.is_delegation && call.time.is_zero() {
                    call.time = self.span.1.since(call.began);
                }
            }
        }
    }

    /// Returns the block of an open call for editing.
    fn call(&mut self, call: &CallId) -> Option<&mut Call> {
        if let Block::Call(call) = self.chat.edit(*self.open_calls.get(call)?)? { Some(call) } else { None }
    }

    /// Records what the agent is doing now, which ends any wait.
    fn set_step(&mut self, step: &str) {
        self.step = one_line(step, STEP_CHARS);
        self.wait = None;
    }

    fn note(&mut self, event: &EventKind) {
        if let Some((tone, text)) = notice(event) {
            self.chat.push(Block::Note(tone.into(), text));
        }
    }

    /// Moves the queued messages up to entry `upto` into the transcript. A message thus appears where the
    /// model received it, not where it was typed.
    fn show_queued_messages(&mut self, upto: Seq) {
        for Queued { text, attachments, .. } in self.queued.extract_if(.., |message| message.entry <= upto) {
            self.chat.push(Block::User { text, attachments });
        }
    }

    /// Clears the text that was streamed, because the stored reply or another attempt replaces it.
    fn clear_streamed_text(&mut self) {
        for index in [self.live_answer, self.live_thinking].into_iter().flatten() {
            if let Some(Block::Answer(text) | Block::Thinking(text)) = self.chat.edit(index) {
                text.clear();
            }
        }
    }

    /// Clears the text that was streamed, and makes the next reply start new blocks.
    fn discard_streamed_reply(&mut self) {
        self.clear_streamed_text();
        self.live_answer = None;
        self.live_thinking = None;
    }
}

/// Appends text to the block that is being streamed, or starts a new block if there is none.
fn stream(chat: &mut Pane, live: &mut Option<usize>, block: fn(String) -> Block, piece: String) {
    match live.and_then(|index| chat.edit(index)) {
        Some(Block::Answer(text) | Block::Thinking(text)) => text.push_str(&piece),
        _ if piece.trim().is_empty() => {}
        _ => *live = Some(chat.push(block(piece))),
    }
}
