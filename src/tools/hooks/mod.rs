//! Raises the events of hooks for an agent and for its tool calls, and combines the hooks' answers.

mod translation;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use self::translation::ShownCall;
use super::programs::Confined;
use super::{PreparedCall, ToolContext, agent_rules};
use crate::hooks::{Begun, HookRunner, Occurrence, PendingHook};
use crate::journal;
use crate::messages::{CallId, Hook, HookAnswer, HookDecision, HookEvent, HookSubject, ToolResult};

/// Says whether undo records the files that hooks change. That costs a scan of the workspace, so it is done only after
/// the agent itself has changed something, which is when formatters run.
#[derive(Clone, Copy, PartialEq)]
pub enum Changes {
    Recorded,
    Ignored,
}

/// What the hooks before a call have decided together.
#[derive(Default)]
pub struct Verdict {
    pub decision: Option<HookDecision>,
    /// The reasons of the hooks that gave that decision.
    pub reason: String,
    /// The JSON of the arguments with which the call is to run instead.
    pub arguments: Option<String>,
}

/// Runs the hooks of an event that is not about a call, side by side, and returns their answers.
pub async fn raise(
    context: &ToolContext,
    occurrence: Occurrence,
    changes: Changes,
) -> journal::Result<Vec<HookAnswer>> {
    let hooks = context.services.hooks.select(&occurrence, &context.grants.agent.hooks, &|_| false);
    run_all(context, hooks, occurrence, changes).await
}

/// Runs the hooks for `PreToolUse` or `PermissionRequest`.
pub async fn before_call(
    context: &ToolContext,
    event: HookEvent,
    tool: &str,
    call: &PreparedCall,
) -> journal::Result<Verdict> {
    let mut verdict = Verdict::default();
    if !context.services.hooks.handles(event, &context.grants.agent.hooks) {
        return Ok(verdict);
    }
    // A call that has begun to act cannot be stopped any more, and only needs the arguments that it began with.
    let has_acted = context.stored_intent()?.is_some();
    let parts = translation::show(context, tool, call);
    for (part, shown) in parts.iter().enumerate() {
        let (hooks, occurrence) = select(context, event, tool, call, part, shown);
        let answers = match has_acted {
            true => stored_answers(context, &hooks, &occurrence)?,
            false => run_all(context, hooks, occurrence, Changes::Ignored).await?,
        };
        for answer in answers {
            let updated = answer.updated_input.as_deref().and_then(|json| serde_json::from_str(json).ok());
            match updated.filter(|updated| *updated != shown.input) {
                Some(_) if tool == "apply_patch" || (parts.len() > 1 && tool == "patch") => {
                    verdict.add(
                        Some(HookDecision::Block),
                        "it would change an edit, so make each with its own patch call",
                    );
                }
                Some(_) if part > 0 => {
                    verdict.add(Some(HookDecision::Block), "it would change the file, so use write_file")
                }
                Some(updated) => {
                    verdict.arguments =
                        Some(Value::from(translation::take_back(tool, shown, updated)).to_string())
                }
                None => {}
            }
            match &answer.stop {
                Some(reason) => verdict.add(Some(HookDecision::Block), reason),
                None => verdict.add(answer.decision, &answer.reason),
            }
        }
        if verdict.decision == Some(HookDecision::Block) {
            break;
        }
    }
    Ok(verdict)
}

/// Runs the hooks for `PostToolUse` or `PostToolUseFailure`. Their answers reach the model through the journal.
pub async fn after_call(
    context: &ToolContext,
    tool: &str,
    call: &PreparedCall,
    result: &ToolResult,
) -> journal::Result<()> {
    let event = if result.ok { HookEvent::PostToolUse } else { HookEvent::PostToolUseFailure };
    let changes = if result.all_changes().is_empty() { Changes::Ignored } else { Changes::Recorded };
    let mut parts = translation::show(context, tool, call);
    // The files that are shown beside another tool's call may have other names by now.
    parts.truncate(if ["patch", "apply_patch"].contains(&tool) { usize::MAX } else { 1 });
    parts.dedup_by(|one, other| one.input.get("file_path") == other.input.get("file_path"));
    for (part, shown) in parts.iter().enumerate() {
        let (hooks, mut occurrence) = select(context, event, tool, call, part, shown);
        match result.ok {
            true => occurrence.input["tool_response"] = shown.response(result),
            false => occurrence.input["error"] = result.text.as_str().into(),
        }
        run_all(context, hooks, occurrence, changes).await?;
    }
    Ok(())
}

impl Verdict {
    fn add(&mut self, decision: Option<HookDecision>, reason: &str) {
        if decision > self.decision {
            self.decision = decision;
            self.reason.clear();
        }
        if decision == self.decision {
            self.reason = format!("{}\n{reason}", self.reason).trim().to_owned();
        }
    }
}

/// Returns the hooks for one part of a call, and the occurrence that they are told of.
fn select(
    context: &ToolContext,
    event: HookEvent,
    tool: &str,
    call: &PreparedCall,
    part: usize,
    shown: &ShownCall,
) -> (Vec<Hook>, Occurrence) {
    let occurrence = Occurrence {
        event,
        subject: HookSubject::Call(context.id.clone()),
        part,
        names: shown.names(tool),
        input: json!({"tool_name": shown.name, "tool_input": shown.input, "tool_use_id": context.id}),
    };
    let is_met =
        |condition: &str| agent_rules::matches_entry(condition, tool, &call.subjects, context.paths());
    (context.services.hooks.select(&occurrence, &context.grants.agent.hooks, &is_met), occurrence)
}

fn stored_answers(
    context: &ToolContext,
    hooks: &[Hook],
    occurrence: &Occurrence,
) -> journal::Result<Vec<HookAnswer>> {
    let stored = |hook| HookRunner::stored_answer(&context.services.log, hook, occurrence).transpose();
    hooks.iter().filter_map(stored).collect()
}

async fn run_all(
    context: &ToolContext,
    hooks: Vec<Hook>,
    mut occurrence: Occurrence,
    changes: Changes,
) -> journal::Result<Vec<HookAnswer>> {
    let agent = &context.grants.agent;
    if !agent.name.is_orchestrator() {
        occurrence.input["agent_type"] = agent.name.as_str().into();
    }
    if !agent.is_main {
        occurrence.input["agent_id"] = context.agent.as_str().into();
    }
    let occurrence = &occurrence;
    let run = |hook| async move {
        match context.services.hooks.begin(&context.services.log, &context.agent, hook, occurrence)? {
            Begun::Answered(answer) => Ok(answer),
            Begun::Pending(pending) => complete(context, *pending, changes).await,
        }
    };
    try_join_all(hooks.into_iter().map(run)).await
}

/// Executes a hook whose intent is stored, and stores its answer.
async fn complete(
    context: &ToolContext,
    pending: PendingHook,
    changes: Changes,
) -> journal::Result<HookAnswer> {
    let runner = &context.services.hooks;
    (context.services.progress)(&context.agent, format!("running a {} hook", pending.hook().event));
    let mut answer = None;
    let mut changed = Vec::new();
    if changes == Changes::Recorded {
        let execute = async {
            answer = Some(runner.execute(&pending).await);
            Ok(ToolResult::success(""))
        };
        let own_context = ToolContext { id: CallId::random(), ..context.clone() };
        let tracked = own_context.run_tracked(&pending.hook().action.text(), Confined::No, execute).await;
        changed = tracked.map(|result| result.all_changes()).unwrap_or_default();
    }
    let answer = match answer {
        Some(answer) => answer,
        None => runner.execute(&pending).await,
    };
    pending.finish(answer, changed)
}
