//! A session as its events show it. This is all that a crash of the TUI loses, and a replay brings it back.

mod agent;

use std::collections::HashMap;

pub use agent::Agent;

use super::block::{Block, CallState};
use super::dialog::{Dialog, Subject};
use super::pane::Pane;
use super::text::ColorRole;
use crate::messages::text::amount;
use crate::messages::text::{count, one_line};
use crate::messages::{AgentId, Decision, Event, EventKind, Status, Timestamp};
use crate::ui::notices::{LINE_CHARS, failure_cause, notice};

pub struct SessionView {
    /// The orchestrator comes first.
    pub agents: Vec<Agent>,
    places: HashMap<AgentId, usize>,
    pub log: Pane,
    pub running_since: Option<Timestamp>,
    /// The questions and requests that are open, the oldest first.
    pub asks: Vec<Dialog>,
    /// The size of the orchestrator's conversation, in tokens.
    pub context: u64,
    pub tokens: u64,
    pub cost: f64,
    pub has_unpriced_calls: bool,
    pub jobs: usize,
    /// Where a fallback has taken over in this run.
    pub model: Option<String>,
    /// The next usage of the orchestrator is that of a reply, not of a summary.
    is_replying: bool,
    is_finished: bool,
    /// Whether the last run ended in a pause, so that Enter resumes it.
    pub is_paused: bool,
}

impl Default for SessionView {
    fn default() -> Self {
        Self {
            agents: vec![Agent::new(AgentId::orchestrator(), Timestamp::default())],
            places: [(AgentId::orchestrator(), 0)].into(),
            log: Pane::default(),
            running_since: None,
            asks: Vec::new(),
            context: 0,
            tokens: 0,
            cost: 0.0,
            has_unpriced_calls: false,
            jobs: 0,
            model: None,
            is_replying: false,
            is_finished: false,
            is_paused: false,
        }
    }
}

impl SessionView {
    pub fn place(&self, agent: &str) -> Option<usize> {
        self.places.get(&agent.into()).copied()
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// What is asked beside this agent's transcript: a sub-agent's shows only its own requests, since what is
    /// typed there is for it. Those of a run that has stopped wait for its resume.
    pub fn ask(&mut self, viewed: usize) -> Option<&mut Dialog> {
        let (is_running, agent) = (self.is_running(), &self.agents[viewed].id);
        let is_own = |ask: &Dialog| matches!(&ask.subject, Subject::Approval(asker, _) if asker == agent);
        self.asks.iter_mut().find(|ask| is_running && (viewed == 0 || is_own(ask)))
    }

    pub fn apply(&mut self, Event { kind, agent, at, .. }: Event) {
        let agent = agent.unwrap_or_else(AgentId::orchestrator);
        if let Some((color, text)) = logged(&kind) {
            // The pane is narrow, and a sub-agent's number is its own.
            let number = agent.as_str().rsplit_once('-').map(|(_, number)| format!("#{number} "));
            let text = number.unwrap_or_default() + &text;
            self.log.push(Block::Logged(at, color, text));
        }
        match &kind {
            EventKind::SessionStarted { .. } => {
                (self.running_since, self.model, self.is_finished) = (Some(at), None, false);
                self.is_paused = false;
                self.mark_open_calls(CallState::Running);
            }
            EventKind::TurnEnded { status, reason, audit, .. } => {
                self.agents[0].mark_sources(audit);
                self.end_run(*status, reason.as_deref());
            }
            // Each new connection repeats it.
            EventKind::Finished { .. } if std::mem::replace(&mut self.is_finished, true) => return,
            EventKind::Finished { status, reason, caveats, spent, .. } => {
                self.end_run(*status, reason.as_deref());
                caveats.iter().for_each(|caveat| self.note(ColorRole::Warning, format!("caveat: {caveat}")));
                if let Some(cost) = spent.as_ref().and_then(|spent| spent.summary()) {
                    self.note(ColorRole::Muted, cost);
                }
                return;
            }
            // The result of the call shows the answer.
            EventKind::Interjection { .. } if agent.is_orchestrator() && self.take_question() => return,
            EventKind::DelegationStarted { sub_agent, goal, .. } => {
                self.agent(sub_agent, at).goal = one_line(goal, 500)
            }
            EventKind::DelegationFinished { sub_agent, status, audit, .. } => {
                self.agent(sub_agent, at).finish(*status, audit, at);
                self.asks
                    .retain(|ask| !matches!(&ask.subject, Subject::Approval(asker, _) if asker == sub_agent));
            }
            EventKind::Question { call, question, choices, multi_select } => {
                self.asks.push(Dialog::question(call, question, choices, *multi_select));
            }
            EventKind::ApprovalRequested(request)
                if self.asks.iter().all(|ask| !ask.is_about(&request.call)) =>
            {
                self.asks.push(Dialog::approval(&agent, request));
            }
            EventKind::ApprovalDecided(Decision { call, .. }) | EventKind::ToolFinished { call, .. } => {
                self.asks.retain(|ask| !ask.is_about(call));
            }
            EventKind::JobStarted { .. } => self.jobs += 1,
            EventKind::JobEnded { .. } => self.jobs = self.jobs.saturating_sub(1),
            _ => self.count(&kind, agent.is_orchestrator()),
        }
        self.agent(&agent, at).apply(kind, at);
    }

    /// In the orchestrator's transcript.
    pub fn note(&mut self, color: ColorRole, text: String) {
        self.agents[0].chat.push(Block::Note(color, text));
    }

    fn count(&mut self, event: &EventKind, is_orchestrators: bool) {
        match event {
            EventKind::Usage { usage, .. } => {
                let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
                (self.tokens, self.cost) =
                    (self.tokens.saturating_add(tokens), self.cost + usage.cost_usd.unwrap_or(0.0));
                self.has_unpriced_calls |= usage.cost_usd.is_none();
                if is_orchestrators && std::mem::take(&mut self.is_replying) {
                    self.context = tokens;
                }
            }
            _ if !is_orchestrators => {}
            EventKind::Heard { .. } => self.is_replying = true,
            EventKind::ImageDescribed { .. } => self.is_replying = false,
            EventKind::Compacted { tokens_after, .. } => {
                (self.context, self.is_replying) = (*tokens_after, false)
            }
            EventKind::ModelChanged { to, .. } => self.model = Some(to.clone()),
            _ => {}
        }
    }

    fn agent(&mut self, id: &AgentId, at: Timestamp) -> &mut Agent {
        let place = *self.places.entry(id.clone()).or_insert_with(|| {
            self.agents.push(Agent::new(id.clone(), at));
            self.agents.len() - 1
        });
        &mut self.agents[place]
    }

    fn take_question(&mut self) -> bool {
        self.asks.extract_if(.., |ask| matches!(ask.subject, Subject::Question(_))).next().is_some()
    }

    fn end_run(&mut self, status: Status, reason: Option<&str>) {
        self.is_paused = status == Status::Paused;
        if self.running_since.take().is_none() {
            return;
        }
        self.mark_open_calls(CallState::CutOff);
        if let Some(reason) = reason {
            self.note(
                if status == Status::Failed { ColorRole::Bad } else { ColorRole::Warning },
                format!("{status}: {reason}"),
            );
            let way = if self.is_paused { "Enter" } else { "/resume" };
            self.note(
                ColorRole::Muted,
                format!("The work so far is stored. {way} goes on, and so does a new message."),
            );
        }
    }

    fn mark_open_calls(&mut self, state: CallState) {
        self.agents
            .iter_mut()
            .filter(|agent| agent.end.is_none())
            .for_each(|agent| agent.mark_open_calls(state));
    }
}

/// An event's line in the log.
fn logged(event: &EventKind) -> Option<(ColorRole, String)> {
    let (color, text) = match event {
        EventKind::SessionStarted { resumed, .. } => {
            (ColorRole::Accent, if *resumed { "resumed" } else { "started" }.to_owned())
        }
        EventKind::TurnEnded { status, .. } => (ColorRole::Accent, status.to_string()),
        EventKind::Usage { model, usage } => (
            ColorRole::Muted,
            format!("{} in, {} out, {model}", amount(usage.input_tokens), amount(usage.output_tokens)),
        ),
        EventKind::ToolStarted { tool, summary, .. } if tool != "delegate_task" => {
            (ColorRole::Plain, format!("{tool} {summary}"))
        }
        EventKind::ToolFinished { tool, ok: false, output, .. } => {
            (ColorRole::Bad, format!("✗ {tool} {}", failure_cause(output)))
        }
        EventKind::DelegationStarted { sub_agent, .. } => (ColorRole::Plain, format!("→ {sub_agent}")),
        EventKind::DelegationFinished { sub_agent, status, tool_calls, .. } => {
            let color = if *status == Status::Completed { ColorRole::Good } else { ColorRole::Bad };
            (color, format!("{sub_agent} {status}, {}", count(*tool_calls, "call")))
        }
        EventKind::ApprovalDecided(decision) => {
            (ColorRole::Plain, if decision.approved { "approved" } else { "denied" }.to_owned())
        }
        EventKind::JobStarted { process_id, command } => {
            (ColorRole::Plain, format!("job {process_id}: {command}"))
        }
        EventKind::JobEnded { process_id, end, .. } => (ColorRole::Plain, format!("job {process_id}: {end}")),
        EventKind::ImageDescribed { image, model, .. } => {
            (ColorRole::Muted, format!("{model} described {image}"))
        }
        EventKind::ServerLog { server, text } => (ColorRole::Muted, format!("{server}: {text}")),
        other => notice(other).map(|(tone, text)| (tone.into(), text))?,
    };
    Some((color, one_line(&text, 4 * LINE_CHARS)))
}
