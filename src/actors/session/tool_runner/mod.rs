//! The `tool_runner` actor, which runs the tool calls of all agents, so that an agent's crash does not interrupt a
//! command.
//!
//! Each call is a task. It first reads the call's entries, so that a call which is sent again does not act twice.
//! Then it checks the call against the rules, waits for an approval if it needs one, runs the tool, and stores the
//! result.

mod approval;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::AbortHandle;
use tracing::Instrument;

use self::approval::Approval;
use super::context::RunContext;
use super::mailboxes::{AgentMessage, ToolRequest, ToolRunnerMessage};
use crate::actors::supervision::{ChildSpec, Tasks, Worker, panic_message};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::one_line;
use crate::messages::{AgentId, CallId, Effect, Entry, Grant, ToolResult, Toolset};
use crate::skills::allowed;
use crate::tools::{self, PermissionDecision, PreparedCall, ToolContext, ToolError, ToolOutput};

pub struct ToolRunner {
    session: Arc<RunContext>,
    running: HashMap<CallId, (AgentId, AbortHandle)>,
}

pub fn child(session: &Arc<RunContext>) -> ChildSpec {
    let shared = session.clone();
    let make = move || ToolRunner { session: shared.clone(), running: HashMap::new() };
    ChildSpec::worker("tool_runner", "tool_runner", &session.registry.tool_runner, make)
}

impl Worker for ToolRunner {
    type Message = ToolRunnerMessage;

    fn has_stopped(&self) -> bool {
        self.session.has_ended()
    }

    fn span(&self) -> tracing::Span {
        self.session.span.clone()
    }

    fn start(&mut self, _: &mut Tasks<ToolRunnerMessage>) -> journal::Result<()> {
        for address in &self.session.registry.agents {
            address.tell(AgentMessage::Resend);
        }
        Ok(())
    }

    fn handle(
        &mut self,
        message: ToolRunnerMessage,
        tasks: &mut Tasks<ToolRunnerMessage>,
    ) -> journal::Result<()> {
        match message {
            ToolRunnerMessage::Run(request) if self.running.contains_key(&request.call.id) => {}
            ToolRunnerMessage::Run(request) => {
                let agent = request.agent.clone();
                let call = request.call.id.clone();
                let span = tracing::info_span!("call", %agent, id = %call, tool = request.call.name);
                let task = tasks.spawn(run_to_result(self.session.clone(), request).instrument(span));
                self.running.insert(call, (agent, task));
            }
            ToolRunnerMessage::Abandon(agent) => {
                for (_, (_, task)) in self.running.extract_if(|_, (owner, _)| *owner == agent) {
                    task.abort();
                }
            }
            ToolRunnerMessage::Finished(call) => {
                self.running.remove(&call);
            }
        }
        Ok(())
    }
}

/// Makes sure that the call gets a result, since its agent never sends it again.
async fn run_to_result(session: Arc<RunContext>, mut request: ToolRequest) -> ToolRunnerMessage {
    request.call = tools::unwrapped(&request.call).into_owned();
    let agent = request.agent.clone();
    let call = request.call.id.clone();
    let tool = request.call.name.clone();
    if let Err(error) = run(&session, request).await
        && !session.has_ended()
    {
        let result = ToolResult::failure(format!("The call failed, with an unknown effect: {error}"));
        // If this write fails too, that stops the session.
        let _ = session.log.append(&agent, Entry::CallFinished { call: call.clone(), tool, result });
    }
    ToolRunnerMessage::Finished(call)
}

/// Runs a call, or continues it from its state in the journal, and stores its result.
async fn run(
    session: &RunContext,
    ToolRequest { agent, call, grants: agent_grants, known_files, shell, result_chars }: ToolRequest,
) -> journal::Result<()> {
    let mut activity = session.limit_tracker.begin_activity();
    let mut interrupted_effect = None;
    let mut launch = None;
    let mut request = None;
    for record in session.log.read(Selection::Call(&call.id))? {
        match record.entry {
            // These reconcile themselves when they are run again.
            Entry::CallStarted { .. }
            | Entry::Intent {
                effect: Effect::Write { .. } | Effect::Writes { .. } | Effect::SkillCommands,
                ..
            } => {}
            Entry::Decided(_) | Entry::JobEnded { .. } => {}
            Entry::Requested(earlier) => request = Some(earlier),
            Entry::Intent { effect, .. } => interrupted_effect = Some(effect),
            Entry::Launched(job) => launch = Some(job),
            // The call has its result, or another actor will give it one.
            _ => return Ok(()),
        }
    }
    let rules = &session.turn_config.rules;
    // The user may invoke a skill even where the model has no tool for that.
    let offered = if agent_grants.is_invoked {
        &tools::offer(&[Toolset::Skills], "", false)
    } else {
        &*agent_grants.prompt
    };
    let mut prepared = tools::mcp::prepare(&call, &session.services.servers, agent_grants.role, rules)
        .unwrap_or_else(|| tools::prepare(&call, offered, rules, &shell));
    if let Ok(tool) = &prepared
        && interrupted_effect.is_none()
        && let Some(reason) = allowed::refusal(
            &agent_grants.restrictions,
            &call.name,
            &tool.subjects,
            &session.services.sandbox.paths,
        )
    {
        prepared = Err(reason);
    }
    let summary =
        prepared.as_ref().map_or_else(|_| one_line(&call.arguments, 200), |tool| tool.summary.clone());
    let step = format!("{} {summary}", call.name);
    session
        .log
        .append(&agent, Entry::CallStarted { call: call.id.clone(), tool: call.name.clone(), summary })?;
    let was_valid = prepared.is_ok();
    let services = session.services.clone();
    let id = call.id.clone();
    let line = prepared.as_ref().ok().and_then(PreparedCall::line).unwrap_or_default().to_owned();
    let permit_with = |grants: &[Grant]| Arc::new(session.services.sandbox.permit(grants).for_line(&line));
    let permit = permit_with(&[]);
    let mut context = ToolContext {
        services,
        agent: agent.clone(),
        id,
        permit,
        known_files,
        shell,
        max_result_chars: result_chars,
        grants: agent_grants,
    };
    // The first scan of a large workspace takes a while.
    session.registry.progress_table.mark_waiting(agent.as_str(), &step);
    if let Some(tool) = prepared.as_ref().ok().filter(|_| interrupted_effect.is_none()) {
        // A request that has been made stands, whatever has changed since: its answer may have been a no.
        let needed_approval =
            match request.filter(|_| !matches!(tool.permission, PermissionDecision::Refuse(_))) {
                Some(earlier) => Ok(Some(earlier)),
                None => tools::request_for(&context, &call.name, tool, rules).await,
            };
        match needed_approval {
            Ok(None) => {}
            Ok(Some(request)) => {
                drop(activity);
                let grants = request.grants.clone();
                let approval = approval::obtain(session, &agent, request).await?;
                activity = session.limit_tracker.begin_activity();
                session.registry.progress_table.mark_waiting(agent.as_str(), &step);
                context.permit = permit_with(&grants);
                if let Approval::Denied(reason) = approval {
                    prepared = Err(reason);
                }
            }
            Err(ToolError::Journal(error)) => return Err(error),
            Err(refusal) => prepared = Err(refusal.to_string()),
        }
    }
    let _activity = activity;
    let is_forbidden = was_valid && prepared.is_err();

    let work = async {
        match launch {
            Some(launch) => Ok(tools::report_launch(&context, &launch)),
            None if interrupted_effect == Some(Effect::Request) => Err(tools::mcp::INTERRUPTED.into()),
            None if interrupted_effect == Some(Effect::Input) => Err(tools::INPUT_INTERRUPTED.into()),
            None if interrupted_effect.is_some() => tools::report_interrupted(context, &call.arguments).await,
            None => (prepared?.run)(context).await,
        }
    };
    // A bug in one tool must cost one call, and not the commands of the other agents.
    let answer = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        Err(format!("The tool crashed ({}), with an unknown effect.", panic_message(&*panic)).into())
    });
    let (mut result, extra_entry) = match answer {
        Ok(ToolOutput::Pending(entry)) => return session.log.append(&agent, entry),
        Ok(ToolOutput::Stored) => return Ok(()),
        Ok(ToolOutput::Done(result)) => (result, None),
        Ok(ToolOutput::DoneWith(result, recipient, entry)) => (result, Some((recipient, *entry))),
        Err(ToolError::Journal(error)) => return Err(error),
        Err(problem) => {
            let was_refused = is_forbidden || matches!(problem, ToolError::Path(_));
            (ToolResult { was_refused, ..ToolResult::failure(problem.to_string()) }, None)
        }
    };
    session.services.secrets.hide_in(&mut result.text);
    result.text = session.log.excerpt(result.text, result_chars)?;
    let finished = (agent, Entry::CallFinished { call: call.id.clone(), tool: call.name, result });
    session.log.append_all(Guard::None, &Vec::from_iter([finished].into_iter().chain(extra_entry)))?;
    session.log.discard_spool(&call.id);
    Ok(())
}
