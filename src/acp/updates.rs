//! Turns a session's events into the updates that an editor shows.
//!
//! The orchestrator's words are the conversation. Of a sub-agent, only the tool calls are shown.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{self as acp, SessionUpdate, ToolCallStatus, ToolCallUpdateFields};
use serde_json::Value;

use super::editor::Editor;
use super::tool_calls::{self, Started};
use crate::messages::text::one_line;
use crate::messages::{
    AgentId, CallId, Event, EventKind, Priority, Seq, SessionId, Status, StopCause, Task, TaskStatus,
    Timestamp,
};
use crate::report::escape_markdown;
use crate::service::{Result, Service};
use crate::ui::{self, Tone};

pub struct Updates {
    editor: Editor,
    service: Service,
    session: SessionId,
    workspace: PathBuf,
    /// The arguments of the calls that have not finished, from the replies up to `replies_read`.
    arguments: HashMap<CallId, Value>,
    replies_read: Seq,
    /// The calls that the editor shows as under way.
    open_calls: HashSet<CallId>,
    /// What the editor has been sent of the reply that is being written.
    streamed_text: String,
    streamed_thinking: String,
    /// When the latest reply was stored. A piece of it that comes later has been shown with the whole.
    last_reply: Timestamp,
    /// Whether a reply may have begun before the editor was there. Its pieces are left out, and it is shown whole.
    pub has_missed_start: bool,
    last_text: LastText,
    plan: Vec<acp::PlanEntry>,
}

/// The text at the end of what the editor shows. An editor joins chunks that follow each other.
#[derive(PartialEq)]
enum LastText {
    /// Something other than a message came last.
    None,
    /// A message of the user's came last, and another needs an empty line before it.
    User,
    Unfinished,
    /// Any further text is another message, and needs an empty line before it.
    Finished,
}

impl Updates {
    pub fn new(editor: Editor, service: Service, session: SessionId, workspace: PathBuf) -> Self {
        Self {
            editor,
            service,
            session,
            workspace,
            arguments: HashMap::new(),
            replies_read: Seq::START,
            open_calls: HashSet::new(),
            streamed_text: String::new(),
            streamed_thinking: String::new(),
            last_reply: Timestamp::default(),
            has_missed_start: false,
            last_text: LastText::None,
            plan: Vec::new(),
        }
    }

    pub fn show(&mut self, event: &Event) -> Result<()> {
        let agent = event.agent.clone().unwrap_or_else(AgentId::orchestrator);
        match &event.kind {
            EventKind::ToolStarted { call, tool, summary } => {
                self.read_arguments()?;
                let arguments = self.arguments.get(call).unwrap_or(&Value::Null);
                let started = Started { id: call, agent: &agent, tool, summary, arguments };
                let update = SessionUpdate::ToolCall(tool_calls::started(&started, &self.workspace));
                self.open_calls.insert(call.clone());
                self.send_between_messages(update);
            }
            EventKind::ToolOutput { call, text } if self.open_calls.contains(call) => {
                self.update_call(call, ToolCallUpdateFields::new().content(vec![tool_calls::literal(text)]));
            }
            EventKind::ToolFinished { call, tool, ok, output, changes, .. } => {
                if !self.open_calls.remove(call) {
                    self.show_unannounced_call(call, &agent, tool)?;
                }
                let arguments = self.arguments.remove(call).unwrap_or_default();
                self.update_call(
                    call,
                    tool_calls::finished(*ok, output, changes, &arguments, &self.workspace),
                );
            }
            EventKind::ApprovalDecided(decision)
                if decision.approved && self.open_calls.contains(&decision.call) =>
            {
                self.update_call(
                    &decision.call,
                    ToolCallUpdateFields::new().status(ToolCallStatus::InProgress),
                );
            }
            _ if agent.is_orchestrator() => self.show_conversation(event),
            _ => {}
        }
        Ok(())
    }

    /// Says something in hakase's own words, as a message of the agent's.
    pub fn say(&mut self, markdown: &str) {
        self.finish_message();
        self.send_text(markdown);
        self.finish_message();
    }

    /// Shows something that is not part of the conversation.
    pub fn notify(&mut self, tone: Tone, text: &str) {
        if !self.editor.shows_notices() {
            return self.say(&format!("> {}", escape_markdown(&one_line(text, usize::MAX))));
        }
        let severity = match tone {
            Tone::Bad => acp::NoticeSeverity::Error,
            Tone::Warning => acp::NoticeSeverity::Warning,
            _ => acp::NoticeSeverity::Info,
        };
        self.editor.update(SessionUpdate::Notice(acp::Notice::new(severity, text)));
    }

    /// Sends the turn's tasks as the plan, if they have changed.
    pub fn show_plan(&mut self) -> Result<()> {
        let plan = Vec::from_iter(self.service.tasks_of_turn(&self.session)?.iter().map(plan_entry));
        if plan != self.plan {
            self.plan = plan.clone();
            self.editor.update(SessionUpdate::Plan(acp::Plan::new(plan)));
        }
        Ok(())
    }

    /// Takes note of a message of the user's that the editor shows by itself.
    pub fn skip_user_message(&mut self) {
        self.last_text = LastText::None;
    }

    fn show_conversation(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Prompt { text, .. } | EventKind::Interjection { text, .. } => {
                let gap = if self.last_text == LastText::User { "\n\n" } else { "" };
                self.editor.update(SessionUpdate::UserMessageChunk(chunk(&format!("{gap}{text}"))));
                self.last_text = LastText::User;
            }
            EventKind::TextDelta { .. } | EventKind::ThinkingDelta { .. }
                if self.has_missed_start || event.at <= self.last_reply => {}
            EventKind::TextDelta { text } => {
                self.streamed_text += text;
                self.send_text(text);
            }
            EventKind::ThinkingDelta { text } => {
                self.streamed_thinking += text;
                self.send_thinking(text);
            }
            EventKind::Heard { .. } => {
                self.last_reply = event.at;
                self.has_missed_start = false;
            }
            EventKind::Thinking { text } => {
                let streamed = std::mem::take(&mut self.streamed_thinking);
                self.send_thinking(rest_after(&streamed, text).unwrap_or(text));
            }
            EventKind::Text { text } => {
                let rest = rest_after(&std::mem::take(&mut self.streamed_text), text);
                if rest.is_none() {
                    self.finish_message();
                }
                self.send_text(rest.unwrap_or(text));
                self.finish_message();
            }
            EventKind::TurnEnded { status, stopped_by, .. } => {
                self.discard_streamed_reply();
                // After a pause or a shutdown, the calls go on.
                if *status == Status::Failed || *stopped_by == Some(StopCause::User) {
                    for call in self.open_calls.clone() {
                        self.update_call(&call, ToolCallUpdateFields::new().status(ToolCallStatus::Failed));
                    }
                }
            }
            kind => {
                if let EventKind::Retrying { .. } | EventKind::ModelChanged { .. } = kind {
                    self.discard_streamed_reply();
                }
                if let Some((tone, text)) = ui::notice(kind) {
                    self.notify(tone, &text);
                }
            }
        }
    }

    /// Announces a call that has ended without having begun, as one does whose arguments are wrong.
    fn show_unannounced_call(&mut self, call: &CallId, agent: &AgentId, tool: &str) -> Result<()> {
        self.read_arguments()?;
        let arguments = self.arguments.get(call).unwrap_or(&Value::Null);
        let started = Started { id: call, agent, tool, summary: "", arguments };
        self.send_between_messages(SessionUpdate::ToolCall(tool_calls::started(&started, &self.workspace)));
        Ok(())
    }

    fn read_arguments(&mut self) -> Result<()> {
        let (calls, upto) = self.service.calls_after(&self.session, self.replies_read)?;
        self.replies_read = upto;
        for call in calls {
            self.arguments.insert(call.id, serde_json::from_str(&call.arguments).unwrap_or_default());
        }
        Ok(())
    }

    /// The protocol cannot take text back, so what follows a reply that was cut off is a new message.
    fn discard_streamed_reply(&mut self) {
        self.streamed_text.clear();
        self.streamed_thinking.clear();
        self.finish_message();
    }

    fn finish_message(&mut self) {
        if self.last_text == LastText::Unfinished {
            self.last_text = LastText::Finished;
        }
    }

    fn send_text(&mut self, text: &str) {
        if !text.is_empty() {
            let gap = if self.last_text == LastText::Finished { "\n\n" } else { "" };
            self.editor.update(SessionUpdate::AgentMessageChunk(chunk(&format!("{gap}{text}"))));
            self.last_text = LastText::Unfinished;
        }
    }

    fn send_thinking(&mut self, text: &str) {
        if !text.is_empty() {
            self.send_between_messages(SessionUpdate::AgentThoughtChunk(chunk(text)));
        }
    }

    fn send_between_messages(&mut self, update: SessionUpdate) {
        self.last_text = LastText::None;
        self.editor.update(update);
    }

    fn update_call(&self, call: &CallId, fields: ToolCallUpdateFields) {
        self.editor.update(SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(call.to_string(), fields)));
    }
}

fn chunk(text: &str) -> acp::ContentChunk {
    acp::ContentChunk::new(text.into())
}

/// Returns what the whole text of a reply has beyond its streamed pieces, or `None` if they are not its start.
fn rest_after<'a>(streamed: &str, whole: &'a str) -> Option<&'a str> {
    if streamed.trim() == whole.trim() {
        return Some("");
    }
    whole.trim_start().strip_prefix(streamed.trim_start())
}

fn plan_entry(task: &Task) -> acp::PlanEntry {
    let priority = match task.priority {
        Priority::Critical | Priority::High => acp::PlanEntryPriority::High,
        Priority::Medium => acp::PlanEntryPriority::Medium,
        Priority::Low => acp::PlanEntryPriority::Low,
    };
    // The protocol has three states, so a task that has ended in another way says so in its text.
    let (status, remark) = match task.status {
        TaskStatus::Pending => (acp::PlanEntryStatus::Pending, None),
        TaskStatus::InProgress => (acp::PlanEntryStatus::InProgress, None),
        TaskStatus::Completed | TaskStatus::Archived => (acp::PlanEntryStatus::Completed, None),
        TaskStatus::Blocked | TaskStatus::Failed => (acp::PlanEntryStatus::Pending, Some(task.status)),
        TaskStatus::Cancelled | TaskStatus::Skipped => (acp::PlanEntryStatus::Completed, Some(task.status)),
    };
    let remark = remark.map(|status| format!(" ({status})")).unwrap_or_default();
    acp::PlanEntry::new(format!("{}{remark}", task.title), priority, status)
}
