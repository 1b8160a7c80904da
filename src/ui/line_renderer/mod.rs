//! Renders events as lines of text, for headless runs and for transcripts.

mod calls;

use std::collections::HashMap;
use std::time::Duration;

use super::notices::{LINE_CHARS, citation_lines, notice};
use super::requests::ApprovalQueue;
use super::work::{self, EndedCall};
use super::{Palette, Tone};
use crate::messages::text::{count, one_line};
use crate::messages::{
    AgentId, CallId, CitationAudit, Event, EventKind, Origin, SEND_ANOTHER_PROMPT, SessionId, Status,
    Timestamp, Wait,
};

/// How much of a session is printed. Each level includes the ones before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// Prints one line for each step.
    Progress,
    /// Also prints the prompts and the earlier answers.
    History,
    /// Also prints the last answer.
    Full,
}

/// Turns a session's events into lines of text, one event at a time.
pub struct LineRenderer {
    palette: Palette,
    detail: Detail,
    /// Whether a call that may take long also gets a line when it starts. This is set where nothing else shows what is
    /// running.
    announces_starts: bool,
    /// The summary and the start of each running call.
    calls: HashMap<CallId, (String, Timestamp)>,
    /// Each agent's latest text, which is held back until a later event shows whether it was the agent's
    /// answer or only a remark.
    pending_text: HashMap<AgentId, String>,
    /// The end of the last rate limit that was reported.
    limited_until: Option<Timestamp>,
    requests: ApprovalQueue,
}

impl LineRenderer {
    pub fn new(palette: Palette, detail: Detail) -> Self {
        Self {
            palette,
            detail,
            announces_starts: true,
            calls: HashMap::new(),
            pending_text: HashMap::new(),
            limited_until: None,
            requests: ApprovalQueue::default(),
        }
    }

    pub fn announcing_starts(self, announces_starts: bool) -> Self {
        Self { announces_starts, ..self }
    }

    /// Returns whether the user is being asked for approval.
    pub fn is_asking(&self) -> bool {
        self.requests.is_any_open()
    }

    /// Returns the lines for this event, each with its line end. The result may be empty.
    pub fn render(&mut self, event: &Event) -> String {
        let agent = event.agent.clone().unwrap_or_else(AgentId::orchestrator);
        if let EventKind::TurnEnded { .. } = event.kind {
            // A call that was cut off gets its result in a later run, and the time until then is not its own.
            for (_, started) in self.calls.values_mut() {
                *started = Timestamp(i64::MAX);
            }
        }
        let remark = match &event.kind {
            EventKind::Text { text } => self.pending_text.insert(agent.clone(), text.clone()),
            EventKind::ToolStarted { .. }
            | EventKind::Verified { ok: false, .. }
            | EventKind::SentBack { .. }
            | EventKind::Reminder { .. }
            | EventKind::TurnEnded { .. } => self.pending_text.remove(&agent),
            // The partial result already includes the agent's latest text.
            EventKind::Finished { status: Status::Paused, text, .. } if !text.is_empty() => None,
            EventKind::Finished { status, .. } => self
                .pending_text
                .remove(&agent)
                .filter(|_| self.detail == Detail::Full || *status != Status::Completed),
            _ => None,
        };
        let remark = remark.map(|text| match agent.is_orchestrator() {
            true => self.paint(Tone::Plain, text.trim()),
            false => self.paint(Tone::Quiet, &one_line(&text, LINE_CHARS)),
        });
        let prefix = if agent.is_orchestrator() {
            String::new()
        } else {
            self.paint(Tone::Name, &format!("  {agent} "))
        };
        let mut lines = String::new();
        for line in [remark, self.line(event, &agent)].into_iter().flatten() {
            lines += &format!("{prefix}{line}\n");
        }
        if let Some(prompt) = self.requests.apply(&agent, &event.kind) {
            lines += &self.paint(Tone::Warning, &prompt);
            lines.push('\n');
        }
        match &event.kind {
            EventKind::DelegationFinished { audit, .. } => lines += &self.citation_warnings(audit, "  "),
            EventKind::TurnEnded { audit, .. } => lines += &self.citation_warnings(audit, ""),
            _ => {}
        }
        lines
    }

    /// Returns the lines that follow the last answer: the citation check, and what the turn has done and cost.
    pub fn render_footer(&self, event: &Event) -> String {
        let EventKind::Finished { audit, spent, work, .. } = &event.kind else { return String::new() };
        citation_lines(audit)
            .into_iter()
            .chain(work::turn_lines(work.as_deref(), spent.as_deref()))
            .map(|(tone, line)| self.paint(tone, &line) + "\n")
            .collect()
    }

    /// Returns one warning line for each problem that the citation check found.
    fn citation_warnings(&self, audit: &CitationAudit, indent: &str) -> String {
        audit
            .warnings()
            .iter()
            .map(|mark| self.paint(Tone::Warning, &format!("{indent}! {mark}")) + "\n")
            .collect()
    }

    /// Returns the line that describes the event itself, if it has one.
    fn line(&mut self, event: &Event, agent: &AgentId) -> Option<String> {
        Some(match &event.kind {
            EventKind::SessionStarted { resumed, .. } if self.detail != Detail::Full || *resumed => self
                .paint(
                    Tone::Quiet,
                    &format!("{} {}", if *resumed { "resuming session" } else { "session" }, event.session),
                ),
            EventKind::Prompt { text, attachments }
                if self.detail > Detail::Progress && agent.is_orchestrator() =>
            {
                let files: String = attachments.iter().map(|name| format!("\n  attached: {name}")).collect();
                self.paint(Tone::Strong, &format!("> {}", text.trim().replace('\n', "\n> ")))
                    + &self.paint(Tone::Quiet, &files)
            }
            EventKind::Interjection { text, .. } => {
                self.paint(Tone::Strong, &format!("> {}", text.trim().replace('\n', "\n> ")))
            }
            EventKind::ToolStarted { call, tool, summary } => {
                self.calls.insert(call.clone(), (summary.clone(), event.at));
                self.tool_started(tool, summary)?
            }
            EventKind::ToolFinished { call, tool, ok, output, changes, .. } => {
                self.tool_finished(call, EndedCall { tool, summary: "", ok: *ok, output, changes }, event.at)?
            }
            EventKind::DelegationStarted { call, sub_agent, goal, origin, .. } => {
                self.calls.remove(call);
                let how = match origin {
                    Origin::Fresh => "",
                    Origin::Continued => "(follow-up) ",
                    Origin::Joined => "(joined) ",
                    Origin::Reused => "(reused) ",
                };
                self.call_line(Tone::Name, "→", sub_agent.as_str(), &format!("{how}{goal}"))
            }
            EventKind::DelegationFinished { sub_agent, status, tool_calls, files_written, .. } => {
                let wrote = if files_written.is_empty() {
                    String::new()
                } else {
                    format!(", wrote {}", files_written.join(", "))
                };
                let pending_text = self
                    .pending_text
                    .remove(sub_agent)
                    .map(|pending_text| format!(": {pending_text}"))
                    .unwrap_or_default();
                let (tone, mark) =
                    if *status == Status::Completed { (Tone::Good, "✓") } else { (Tone::Bad, "✗") };
                self.call_line(
                    tone,
                    mark,
                    sub_agent.as_str(),
                    &format!("{status}, {}{wrote}{pending_text}", count(*tool_calls, "call")),
                )
            }
            EventKind::Question { question, choices, multi_select, .. } => {
                let choices: String =
                    choices.iter().zip(1..).map(|(choice, n)| format!("\n  {n}. {choice}")).collect();
                let several = if *multi_select && !choices.is_empty() { " (one or more)" } else { "" };
                self.paint(Tone::Warning, &format!("? {question}{several}{choices}"))
            }
            EventKind::ApprovalDecided(decision) => {
                // The time of a call does not include the wait for its approval.
                if let Some((_, started)) = self.calls.get_mut(&decision.call) {
                    *started = event.at;
                }
                self.paint(Tone::Quiet, if decision.approved { "  approved" } else { "  denied" })
            }
            EventKind::JobEnded { process_id, command, ok, end } => {
                let (tone, mark) = if *ok { (Tone::Good, "✓") } else { (Tone::Warning, "■") };
                self.call_line(tone, mark, &format!("job {process_id}"), &format!("{end}: {command}"))
            }
            EventKind::WorktreeOpened { branch, .. } => self.call_line(Tone::Quiet, "⎇", "worktree", branch),
            EventKind::Committed { branch, commit } => {
                self.call_line(Tone::Good, "⎇", "commit", &work::commit_on(commit, branch))
            }
            EventKind::Undone { files, count: number } => self.call_line(
                Tone::Warning,
                "↩",
                "undo",
                &format!("{}: {}", count(*number, "file"), files.join(", ")),
            ),
            // Every agent that is held back reports the same limit, so it is printed only once.
            EventKind::RateLimited { until } if self.limited_until.replace(*until) != Some(*until) => self
                .paint(Tone::Warning, &format!("↻ the key is rate limited; waiting until {}", until.clock())),
            EventKind::ImageDescribed { image, model, .. } => {
                self.call_line(Tone::Good, "✓", model, &format!("described {image}"))
            }
            EventKind::Verified { command, ok, output } => self.ended_call(
                EndedCall { tool: "verify", summary: command, ok: *ok, output, changes: &[] },
                Duration::ZERO,
            ),
            EventKind::Retrying { .. }
            | EventKind::ModelChanged { .. }
            | EventKind::Compacted { .. }
            | EventKind::SentBack { .. }
            | EventKind::Reminder { .. }
            | EventKind::MemoryChanged(_)
            | EventKind::HookFinished { .. }
            | EventKind::ActorRestarted { .. }
            | EventKind::Warning { .. } => notice(&event.kind).map(|(tone, text)| self.paint(tone, &text))?,
            EventKind::TurnEnded { status, reason, .. } => {
                self.paint(Tone::Quiet, &format!("{status}: {}", reason.as_ref()?))
            }
            EventKind::Finished { status, text, reason: Some(reason), .. } => {
                self.unfinished(&event.session, *status, text, reason)
            }
            EventKind::Finished { caveats, .. } if !caveats.is_empty() => {
                self.paint(Tone::Warning, &format!("caveat: {}", caveats.join("\ncaveat: ")))
            }
            EventKind::SessionStarted { .. }
            | EventKind::Prompt { .. }
            | EventKind::Finished { .. }
            | EventKind::RateLimited { .. }
            | EventKind::ApprovalRequested(_)
            | EventKind::JobStarted { .. }
            | EventKind::ServerLog { .. }
            | EventKind::ToolOutput { .. }
            | EventKind::Heard { .. }
            | EventKind::TextDelta { .. }
            | EventKind::ThinkingDelta { .. }
            | EventKind::Status { .. }
            | EventKind::Text { .. }
            | EventKind::Thinking { .. }
            | EventKind::Usage { .. } => return None,
        })
    }

    /// Describes a run that did not complete: its partial result, the reason, and how to resume it.
    fn unfinished(&self, session: &SessionId, status: Status, partial: &str, reason: &str) -> String {
        let partial = if partial.is_empty() { String::new() } else { format!("So far:\n{partial}\n\n") };
        let label = self
            .paint(if status == Status::Failed { Tone::Bad } else { Tone::Warning }, &format!("{status}:"));
        if reason.ends_with(SEND_ANOTHER_PROMPT) || reason.ends_with(Wait::GOES_ON) {
            return format!("{label} {}", self.paint(Tone::Plain, reason));
        }
        let next = self
            .paint(Tone::Quiet, &format!("The work so far is stored. Go on with: hakase resume {session}"));
        format!("{}{label} {}\n{next}", self.paint(Tone::Plain, &partial), self.paint(Tone::Plain, reason))
    }

    /// Formats a line such as `✓ Read a.rs`.
    fn call_line(&self, tone: Tone, mark: &str, name: &str, about: &str) -> String {
        let about = self
            .paint(Tone::Plain, &one_line(about, if self.detail == Detail::Full { 500 } else { LINE_CHARS }));
        format!("{} {} {about}", self.paint(tone, mark), self.paint(Tone::Strong, name)).trim_end().to_owned()
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        self.palette.paint(tone, text)
    }
}
