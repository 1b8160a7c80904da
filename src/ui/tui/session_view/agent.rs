//! One agent as its events show it: its transcript, and what it is doing.

use std::collections::HashMap;
use std::time::Duration;

use crate::messages::text::{count, one_line};
use crate::messages::{AgentId, CallId, CitationAudit, EventKind, Seq, Status, Timestamp};
use crate::ui::notices::{citation_lines, notice};
use crate::ui::tui::block::{Block, Call, CallState};
use crate::ui::tui::pane::Pane;
use crate::ui::tui::text::ColorRole;

const STEP_CHARS: usize = 200;

pub struct Agent {
    pub id: AgentId,
    pub chat: Pane,
    pub goal: String,
    pub step: String,
    pub tokens: u64,
    pub restarts: u32,
    /// Of a sub-agent that has reported.
    pub end: Option<Status>,
    /// Messages that the model has yet to hear.
    pub queued: Vec<Queued>,
    /// Until when, and why, its model call is held back.
    pub wait: Option<(Timestamp, String)>,
    /// The first and the latest event of its task.
    span: (Timestamp, Timestamp),
    /// The blocks of the reply that is being streamed.
    live_answer: Option<usize>,
    live_thinking: Option<usize>,
    open_calls: HashMap<CallId, usize>,
}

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

    /// `now` is given while the session runs.
    pub fn time(&self, now: Option<Timestamp>) -> Duration {
        now.filter(|_| self.end.is_none()).unwrap_or(self.span.1).since(self.span.0)
    }

    pub fn apply(&mut self, event: EventKind, at: Timestamp) {
        self.span.1 = at;
        match event {
            EventKind::SessionStarted { .. } => (self.span.0, self.step) = (at, "starting".to_owned()),
            EventKind::Prompt { text, attachments } => {
                self.hear(Seq::END);
                if self.id.is_orchestrator() {
                    self.goal = one_line(&text, STEP_CHARS);
                }
                self.chat.push(Block::User { text, attachments });
            }
            EventKind::Interjection { text, attachments, entry } => {
                self.queued.push(Queued { text, attachments, entry })
            }
            EventKind::Heard { upto } => {
                self.blank_reply();
                self.hear(upto);
                self.begin("waiting for the model");
            }
            EventKind::TextDelta { text } => {
                self.begin("writing");
                stream(&mut self.chat, &mut self.live_answer, Block::Answer, text);
            }
            EventKind::ThinkingDelta { text } => {
                self.begin("thinking");
                stream(&mut self.chat, &mut self.live_thinking, Block::Thinking, text);
            }
            EventKind::Text { text } => {
                stream(&mut self.chat, &mut self.live_answer.take(), Block::Answer, text)
            }
            EventKind::Thinking { text } => {
                stream(&mut self.chat, &mut self.live_thinking.take(), Block::Thinking, text)
            }
            EventKind::Status { text } => self.begin(&text),
            EventKind::Usage { usage, .. } => {
                self.tokens =
                    self.tokens.saturating_add(usage.input_tokens).saturating_add(usage.output_tokens);
            }
            EventKind::RateLimited { until } => self.wait = Some((until, "rate limited".to_owned())),
            EventKind::Retrying { attempt, max_attempts, until, .. } => {
                self.drop_reply();
                self.wait = Some((until, format!("retry {attempt} of {max_attempts}")));
                self.note(&event);
            }
            EventKind::ModelChanged { .. } => {
                self.drop_reply();
                self.note(&event);
            }
            // The log has the restarts of those that only serve.
            EventKind::ActorRestarted { ref actor, .. } if actor != self.id.as_str() => {}
            EventKind::ActorRestarted { .. } => {
                self.restarts += 1;
                self.drop_reply();
                self.note(&event);
            }
            other => self.apply_to_calls(other, at),
        }
    }

    fn apply_to_calls(&mut self, event: EventKind, at: Timestamp) {
        let ended = |ok| if ok { CallState::Succeeded } else { CallState::Failed };
        match event {
            EventKind::ToolStarted { call, tool, summary } => {
                self.drop_reply();
                self.begin(&format!("{tool} {summary}"));
                let block = Block::Call(Call { name: tool, summary, began: at, ..Call::default() }.into());
                self.open_calls.insert(call, self.chat.push(block));
            }
            EventKind::ToolFinished { call, tool, ok, output, diff } => {
                // A call that was refused or skipped never started.
                let unstarted = || Block::Call(Call { name: tool, began: at, ..Call::default() }.into());
                self.open_calls.entry(call.clone()).or_insert_with(|| self.chat.push(unstarted()));
                let Some(shown) = self.call(&call) else { return };
                (shown.output, shown.diff) = (output, diff);
                if !shown.is_delegation {
                    (shown.state, shown.time) = (ended(ok), at.since(shown.began));
                    self.open_calls.remove(&call);
                } else if matches!(shown.state, CallState::Succeeded | CallState::Failed) {
                    self.open_calls.remove(&call);
                }
            }
            EventKind::DelegationStarted { call, sub_agent, goal, .. } => {
                if let Some(shown) = self.call(&call) {
                    (shown.name, shown.summary, shown.is_delegation) = (sub_agent.to_string(), goal, true);
                }
            }
            EventKind::DelegationFinished { call, status, .. } => {
                let Some(shown) = self.call(&call) else { return };
                (shown.state, shown.time) = (ended(status == Status::Completed), at.since(shown.began));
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
            EventKind::Question { .. } => self.begin("waiting for your answer"),
            EventKind::ApprovalRequested(_) => self.begin("waiting for approval"),
            EventKind::ApprovalDecided(decision) => {
                let step = self.call(&decision.call).map(|call| format!("{} {}", call.name, call.summary));
                self.begin(&step.unwrap_or_default());
            }
            other => self.note(&other),
        }
    }

    /// A report may be given again, to an identical delegation.
    pub fn finish(&mut self, status: Status, audit: &CitationAudit, at: Timestamp) {
        if self.end.replace(status).is_some() {
            return;
        }
        self.span.1 = at;
        self.mark_open_calls(CallState::CutOff);
        self.mark_sources(audit);
        for Queued { text, .. } in self.queued.drain(..) {
            self.chat.push(Block::Note(ColorRole::Warning, format!("it ended before it heard: {text}")));
        }
    }

    /// Under its answer.
    pub fn mark_sources(&mut self, audit: &CitationAudit) {
        for (tone, line) in citation_lines(audit) {
            self.chat.push(Block::Note(tone.into(), line));
        }
    }

    /// Marks the calls in flight as cut off or, when a run picks them up again, as running.
    pub fn mark_open_calls(&mut self, state: CallState) {
        (self.live_answer, self.live_thinking, self.wait) = (None, None, None);
        for index in self.open_calls.values() {
            if let Some(Block::Call(call)) = self.chat.edit(*index) {
                call.state = state;
            }
        }
    }

    fn call(&mut self, call: &CallId) -> Option<&mut Call> {
        if let Block::Call(call) = self.chat.edit(*self.open_calls.get(call)?)? { Some(call) } else { None }
    }

    fn begin(&mut self, step: &str) {
        (self.step, self.wait) = (one_line(step, STEP_CHARS), None);
    }

    fn note(&mut self, event: &EventKind) {
        if let Some((tone, text)) = notice(event) {
            self.chat.push(Block::Note(tone.into(), text));
        }
    }

    /// A message enters the transcript where the model heard it.
    fn hear(&mut self, upto: Seq) {
        for Queued { text, attachments, .. } in self.queued.extract_if(.., |message| message.entry <= upto) {
            self.chat.push(Block::User { text, attachments });
        }
    }

    /// The stored reply, or another attempt, takes the place of what was streamed.
    fn blank_reply(&mut self) {
        for index in [self.live_answer, self.live_thinking].into_iter().flatten() {
            if let Some(Block::Answer(text) | Block::Thinking(text)) = self.chat.edit(index) {
                text.clear();
            }
        }
    }

    fn drop_reply(&mut self) {
        self.blank_reply();
        (self.live_answer, self.live_thinking) = (None, None);
    }
}

fn stream(chat: &mut Pane, live: &mut Option<usize>, block: fn(String) -> Block, piece: String) {
    match live.and_then(|index| chat.edit(index)) {
        Some(Block::Answer(text) | Block::Thinking(text)) => text.push_str(&piece),
        _ if piece.trim().is_empty() => {}
        _ => *live = Some(chat.push(block(piece))),
    }
}
