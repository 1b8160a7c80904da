//! Raises the events of hooks that follow from an agent's entries: a prompt, a result, an answer, a compaction.
//!
//! The agent does this before its next step. The entry is stored by then, so a crash during a hook loses nothing, and a
//! restarted agent raises the same events again and finds the hooks' stored answers.

use std::sync::Arc;

use serde_json::json;

use super::{Agent, AgentMessage};
use crate::actors::session::context::RunContext;
use crate::actors::session::tool_runner;
use crate::actors::supervision::Tasks;
use crate::hooks::Occurrence;
use crate::journal::{self, Selection};
use crate::messages::{
    CallId, Compaction, Entry, HookAnswer, HookEvent, MessageKind, Record, RejectionReason, Seq, ToolCall,
    ToolResult,
};
use crate::tools::hooks::{self, Changes};
use crate::tools::{self, ToolContext};

/// How often in a row hooks may send an answer back, while the agent calls no tool in between.
const MAX_REJECTIONS_IN_A_ROW: usize = 8;

/// Something for which hooks must run.
enum Due {
    Event(Occurrence),
    CallEnded(ToolCall, Box<ToolResult>),
}

/// Who has asked for a compaction.
#[derive(Clone, Copy)]
pub enum Trigger {
    Manual,
    Auto,
}

impl Agent {
    pub(super) fn has_hooks(&self) -> bool {
        !self.session.services.hooks.is_empty() || !self.definition.hooks.is_empty()
    }

    /// Starts the hooks for the entries that have come since the last call, and returns whether there are any.
    pub(super) fn start_due_hooks(&mut self, tasks: &mut Tasks<AgentMessage>) -> journal::Result<bool> {
        if !self.has_hooks() {
            return Ok(false);
        }
        let after = self.hooks_raised.max(self.transcript.hook_state.settled);
        self.hooks_raised = self.transcript.seen();
        let mut due = Vec::new();
        for record in self.session.log.read(Selection::Agent(&self.id, after))? {
            if record.seq <= self.hooks_raised {
                due.extend(self.due_for(record)?);
            }
        }
        due.retain(|due| self.session.services.hooks.handles(due.event(), &self.definition.hooks));
        if due.is_empty() {
            return Ok(false);
        }
        let session = self.session.clone();
        let context = self.hook_context();
        self.run_task(
            async move {
                // A failure of the journal has stopped the session.
                let _ = run_due(&session, context, due).await;
                Vec::new()
            },
            tasks,
        );
        Ok(true)
    }

    /// Starts the hooks for an answer that is about to stand, and returns whether there are any. If they have more for
    /// the agent to do, the answer is sent back.
    pub(super) fn start_stop_hooks(&mut self, answer: &str, tasks: &mut Tasks<AgentMessage>) -> bool {
        let event = if self.definition.is_main { HookEvent::Stop } else { HookEvent::SubagentStop };
        if !self.session.services.hooks.handles(event, &self.definition.hooks) {
            return false;
        }
        let state = &self.transcript.hook_state;
        let is_last_chance = state.rejections_in_a_row >= MAX_REJECTIONS_IN_A_ROW;
        let input = json!({"stop_hook_active": state.rejections > 0, "last_assistant_message": answer});
        let name = (!self.definition.is_main).then(|| self.definition.name.as_str());
        let occurrence = Occurrence::at(self.transcript.last_reply_seq(), event, name, input);
        let changes =
            if self.transcript.edited_files().is_empty() { Changes::Ignored } else { Changes::Recorded };
        let context = self.hook_context();
        let decide = async move {
            let answers = hooks::raise(&context, occurrence, changes).await.unwrap_or_default();
            let demands: Vec<String> = answers.iter().filter_map(demand).collect();
            if demands.is_empty() || answers.iter().any(|answer| answer.stop.is_some()) {
                return Vec::new();
            } else if is_last_chance {
                let warning = format!(
                    "a {event} hook still objects after {MAX_REJECTIONS_IN_A_ROW} answers in a row, so this one stands"
                );
                return vec![Entry::Warned(warning)];
            }
            let text = format!("The user's {event} hook says:\n{}", demands.join("\n"));
            vec![Entry::SentBack(RejectionReason::Hook), Entry::message(MessageKind::Notice, text)]
        };
        self.run_task(decide, tasks);
        true
    }

    pub(super) fn hook_context(&self) -> ToolContext {
        let grants = self.transcript.grants(&self.definition, &CallId::random());
        let context = ToolContext::outside_call(self.services(), self.id.clone(), grants);
        ToolContext { shell: self.transcript.shell().clone(), ..context }
    }

    fn due_for(&self, Record { seq, entry, .. }: Record) -> journal::Result<Vec<Due>> {
        let is_main = self.definition.is_main;
        let event = |event, name, input| vec![Due::Event(Occurrence::at(seq, event, name, input))];
        Ok(match entry {
            Entry::Opened(_) if self.session.is_first_run_here => {
                let is_first_turn =
                    self.session.log.query(journal::Journal::turn_starts)?.first() == Some(&seq);
                let source = if is_first_turn { "startup" } else { "resume" };
                event(
                    HookEvent::SessionStart,
                    Some(source),
                    json!({"source": source, "model": self.models.current().name()}),
                )
            }
            Entry::Message { kind: MessageKind::Prompt | MessageKind::Interjection, text, .. } if is_main => {
                event(HookEvent::UserPromptSubmit, None, json!({"prompt": text}))
            }
            Entry::Message { kind: MessageKind::Prompt, .. } => {
                event(HookEvent::SubagentStart, Some(self.definition.name.as_str()), json!({}))
            }
            Entry::Asked { question, .. } => {
                let kind = "elicitation_dialog";
                event(
                    HookEvent::Notification,
                    Some(kind),
                    json!({"notification_type": kind, "message": question}),
                )
            }
            // A call that was refused or skipped has not run, so there is nothing to follow up.
            Entry::CallFinished { result, .. }
                if result.was_refused || (!result.ok && result.text.starts_with("Not run")) =>
            {
                Vec::new()
            }
            Entry::CallFinished { call, result, .. } => {
                let call = self.transcript.call(&call).map(|call| tools::unwrapped(call).into_owned());
                Vec::from_iter(call.map(|call| Due::CallEnded(call, Box::new(result))))
            }
            Entry::Compacted(Compaction { hand_off: Some(summary), .. }) => {
                after_compaction(seq, Trigger::Auto, &summary.text, is_main)
                    .into_iter()
                    .map(Due::Event)
                    .collect()
            }
            _ => Vec::new(),
        })
    }
}

impl Due {
    fn event(&self) -> HookEvent {
        match self {
            Self::Event(occurrence) => occurrence.event,
            Self::CallEnded(_, result) if result.ok => HookEvent::PostToolUse,
            Self::CallEnded(..) => HookEvent::PostToolUseFailure,
        }
    }
}

impl Trigger {
    fn name(self) -> &'static str {
        match self {
            Self::Manual => "manual",
            Self::Auto => "auto",
        }
    }
}

/// Runs the `PreCompact` hooks, and returns the reason if one of them forbids the compaction.
pub async fn before_compaction(
    context: &ToolContext,
    trigger: Trigger,
    focus: &str,
) -> journal::Result<Option<String>> {
    if !context.services.hooks.handles(HookEvent::PreCompact, &context.grants.agent.hooks) {
        return Ok(None);
    }
    // A crash stores none of these, so the hook does not run again after one. After a pause, it does.
    let latest = context.services.log.latest(Some(&context.agent), &["replied", "compacted", "ended"])?;
    let input = json!({"trigger": trigger.name(), "custom_instructions": focus});
    let entry = latest.map_or(Seq::START, |record| record.seq);
    let occurrence = Occurrence::at(entry, HookEvent::PreCompact, Some(trigger.name()), input);
    let answers = hooks::raise(context, occurrence, Changes::Ignored).await?;
    let objection = answers.into_iter().find(HookAnswer::blocks);
    Ok(objection.map(|answer| format!("a PreCompact hook forbids the compaction: {}", answer.reason)))
}

/// Returns the events that follow the summary which is stored at this entry.
pub fn after_compaction(entry: Seq, trigger: Trigger, summary: &str, is_main: bool) -> Vec<Occurrence> {
    let input = json!({"trigger": trigger.name(), "compact_summary": summary});
    let restart =
        Occurrence::at(entry, HookEvent::SessionStart, Some("compact"), json!({"source": "compact"}));
    [Occurrence::at(entry, HookEvent::PostCompact, Some(trigger.name()), input)]
        .into_iter()
        .chain(is_main.then_some(restart))
        .collect()
}

async fn run_due(session: &Arc<RunContext>, context: ToolContext, due: Vec<Due>) -> journal::Result<()> {
    for due in due {
        match due {
            Due::Event(occurrence) => _ = hooks::raise(&context, occurrence, Changes::Ignored).await?,
            Due::CallEnded(call, result) => {
                let context = ToolContext { id: call.id.clone(), ..context.clone() };
                if let Ok(prepared) = tool_runner::prepare(session, &context, &call) {
                    hooks::after_call(&context, &call.name, &prepared, &result).await?;
                }
            }
        }
    }
    session.registry.progress_table.mark_waiting(context.agent.as_str(), "");
    Ok(())
}

/// Returns what a `Stop` hook wants the agent to do before it ends, if anything.
fn demand(answer: &HookAnswer) -> Option<String> {
    let reason = if answer.blocks() { answer.reason.as_str() } else { "" };
    Some(format!("{reason}\n{}", answer.context).trim().to_owned())
        .filter(|text| answer.blocks() || !text.is_empty())
}
