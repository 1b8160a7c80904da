//! Builds the view of a session from its events. This is all that a crash of the TUI loses, and replaying the
//! events restores it.

mod agent;
mod changed_files;

use std::collections::{BTreeMap, HashMap};

pub use agent::Agent;
use changed_files::ChangedFiles;

use super::block::Block;
use super::call::CallState;
use super::dialog::{Dialog, Subject};
use super::pane::Pane;
use super::text::ColorRole;
use crate::messages::text::{amount, count, one_line};
use crate::messages::{AgentId, Decision, Event, EventKind, Origin, Status, Timestamp};
use crate::ui::notices::{LINE_CHARS, failure_cause, notice};
use crate::ui::work;

/// What the TUI shows of a session: its agents, its log, its open dialogs and its totals.
pub struct SessionView {
    /// The agents in the order in which they appeared. The orchestrator comes first.
    pub agents: Vec<Agent>,
    agent_indices: HashMap<AgentId, usize>,
    pub log: Pane,
    pub running_since: Option<Timestamp>,
    /// The open questions and requests for approval, the oldest first.
    pub dialogs: Vec<Dialog>,
    /// The size of the orchestrator's conversation, in tokens.
    pub context: u64,
    pub tokens: u64,
    /// The cost in dollars of the model calls that have a price. It is `None` until there has been such a
    /// call.
    pub cost: Option<f64>,
    pub has_unpriced_calls: bool,
    /// The background jobs that are running: the command of each, by its number.
    pub jobs: BTreeMap<u32, String>,
    pub changed_files: ChangedFiles,
    /// The fallback model, if one has taken over in this run.
    pub model: Option<String>,
    /// Whether the orchestrator's next `Usage` event belongs to a reply rather than a summary. Only a reply's
    /// usage gives the size of the conversation.
    is_replying: bool,
    is_finished: bool,
    /// Whether the last run ended in a pause, so that Enter resumes it.
    pub is_paused: bool,
}

impl Default for SessionView {
    fn default() -> Self {
        Self {
            agents: vec![Agent::new(AgentId::orchestrator(), Timestamp::default())],
            agent_indices: [(AgentId::orchestrator(), 0)].into(),
            log: Pane::default(),
            running_since: None,
            dialogs: Vec::new(),
            context: 0,
            tokens: 0,
            cost: None,
            has_unpriced_calls: false,
            jobs: BTreeMap::new(),
            changed_files: ChangedFiles::default(),
            model: None,
            is_replying: false,
            is_finished: false,
            is_paused: false,
        }
    }
}

impl SessionView {
    /// Returns the index in [`Self::agents`] of the agent with this id.
    pub fn agent_index(&self, agent: &str) -> Option<usize> {
        self.agent_indices.get(&agent.into()).copied()
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// Returns the dialog to show beside the transcript of the agent at index `viewed`.
    ///
    /// A sub-agent's transcript shows only that agent's own requests, because what is typed there is meant
    /// for it. The dialogs of a run that has stopped are hidden until it resumes.
    pub fn active_dialog(&mut self, viewed: usize) -> Option<&mut Dialog> {
        let is_running = self.is_running();
        let agent = &self.agents[viewed].id;
        let is_own = |dialog: &Dialog| matches!(&dialog.subject, Subject::Approval(requester, _) if requester == agent);
        self.dialogs.iter_mut().find(|dialog| is_running && (viewed == 0 || is_own(dialog)))
    }

    pub fn apply(&mut self, Event { kind, agent, at, .. }: Event) {
        let agent = agent.unwrap_or_else(AgentId::orchestrator);
        if let Some((color, text)) = log_line(&kind) {
            // The pane is narrow, and a sub-agent's number is enough to identify it.
            let number = agent.as_str().rsplit_once('-').map(|(_, number)| format!("#{number} "));
            let text = number.unwrap_or_default() + &text;
            self.log.push(Block::Logged(at, color, text));
        }
        self.changed_files.apply(&agent, &kind);
        match &kind {
            EventKind::SessionStarted { .. } => {
                self.running_since = Some(at);
                self.model = None;
                self.is_finished = false;
                self.is_paused = false;
                self.mark_open_calls(CallState::Running);
            }
            EventKind::TurnEnded { status, reason, audit, .. } => {
                self.agents[0].apply(kind.clone(), at);
                self.agents[0].note_citations(audit);
                self.end_run(*status, reason.as_deref());
            }
            // Each new connection repeats this event, so only the first one counts.
            EventKind::Finished { .. } if std::mem::replace(&mut self.is_finished, true) => return,
            EventKind::Finished { status, reason, caveats, spent, work, .. } => {
                self.end_run(*status, reason.as_deref());
                for caveat in caveats {
                    self.note(ColorRole::Warning, format!("caveat: {caveat}"));
                }
                for (tone, line) in work::turn_lines(work.as_deref(), spent.as_deref()) {
                    self.note(tone.into(), line);
                }
                return;
            }
            // This message answers the open question, and the result of that call will show it.
            EventKind::Interjection { .. } if agent.is_orchestrator() && self.take_question() => return,
            EventKind::DelegationStarted { sub_agent, goal, origin, .. } => {
                let shown = self.agent(sub_agent, at);
                shown.goal = one_line(goal, 500);
                shown.end.take_if(|_| *origin == Origin::Continued);
            }
            EventKind::DelegationFinished { sub_agent, status, audit, .. } => {
                self.agent(sub_agent, at).finish(*status, audit, at);
                self.dialogs
                    .retain(|dialog| !matches!(&dialog.subject, Subject::Approval(requester, _) if requester == sub_agent));
            }
            EventKind::Question { call, question, choices, multi_select } => {
                self.dialogs.push(Dialog::question(call, question, choices, *multi_select));
            }
            EventKind::ApprovalRequested(request)
                if self.dialogs.iter().all(|dialog| !dialog.is_about(&request.call)) =>
            {
                self.dialogs.push(Dialog::approval(&agent, request));
            }
            EventKind::ApprovalDecided(Decision { call, .. }) | EventKind::ToolFinished { call, .. } => {
                self.dialogs.retain(|dialog| !dialog.is_about(call));
            }
            EventKind::JobStarted { process_id, command, .. } => {
                _ = self.jobs.insert(*process_id, command.clone())
            }
            EventKind::JobEnded { process_id, .. } => _ = self.jobs.remove(process_id),
            _ => self.update_totals(&kind, agent.is_orchestrator()),
        }
        self.agent(&agent, at).apply(kind, at);
    }

    /// Adds a note to the orchestrator's transcript.
    pub fn note(&mut self, color: ColorRole, text: String) {
        self.agents[0].chat.push(Block::Note(color, text));
    }

    /// Updates the totals and the model that the status line shows.
    fn update_totals(&mut self, event: &EventKind, is_orchestrators: bool) {
        match event {
            EventKind::Usage { usage, .. } => {
                let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
                self.tokens = self.tokens.saturating_add(tokens);
                match usage.cost_usd {
                    Some(cost) => self.cost = Some(self.cost.unwrap_or(0.0) + cost),
                    None => self.has_unpriced_calls = true,
                }
                if is_orchestrators && std::mem::take(&mut self.is_replying) {
                    self.context = tokens;
                }
            }
            _ if !is_orchestrators => {}
            EventKind::Heard { .. } => self.is_replying = true,
            EventKind::ImageDescribed { .. } => self.is_replying = false,
            EventKind::Compacted { tokens_after, .. } => {
                self.context = *tokens_after;
                self.is_replying = false;
            }
            EventKind::ModelChanged { to, .. } => self.model = Some(to.clone()),
            _ => {}
        }
    }

    /// Returns the agent with this id, and adds it first if it is new.
    fn agent(&mut self, id: &AgentId, at: Timestamp) -> &mut Agent {
        let index = *self.agent_indices.entry(id.clone()).or_insert_with(|| {
            self.agents.push(Agent::new(id.clone(), at));
            self.agents.len() - 1
        });
        &mut self.agents[index]
    }

    /// Removes the oldest open question, and returns whether there was one.
    fn take_question(&mut self) -> bool {
        self.dialogs.extract_if(.., |dialog| matches!(dialog.subject, Subject::Question(_))).next().is_some()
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
        for agent in self.agents.iter_mut().filter(|agent| agent.end.is_none()) {
            agent.mark_open_calls(state);
        }
    }
}

/// Returns an event's line in the log, if it has one.
fn log_line(event: &EventKind) -> Option<(ColorRole, String)> {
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
            (ColorRole::Bad, format!("✗ {tool}: {}", failure_cause(output)))
        }
        EventKind::DelegationStarted { sub_agent, .. } => (ColorRole::Plain, format!("→ {sub_agent}")),
        EventKind::DelegationFinished { sub_agent, status, tool_calls, .. } => {
            let color = if *status == Status::Completed { ColorRole::Good } else { ColorRole::Bad };
            (color, format!("{sub_agent} {status}, {}", count(*tool_calls, "call")))
        }
        EventKind::ApprovalDecided(decision) => {
            (ColorRole::Plain, if decision.approved { "approved" } else { "denied" }.to_owned())
        }
        EventKind::JobStarted { process_id, command, .. } => {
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
