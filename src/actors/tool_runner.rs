//! Runs the tool calls of all agents, so that an agent's crash does not interrupt a command.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::session::RunContext;
use super::supervision::{ChildSpec, Tasks, Worker, panic_message};
use super::{agent, approval};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::one_line;
use crate::messages::{AgentId, CallId, Effect, Entry, Grant, ShellState, ToolCall, ToolResult, Toolset};
use crate::skills::allowed;
use crate::tools::{
    self, AgentGrants, KnownFiles, PermissionDecision, Prepared, ToolContext, ToolError, ToolOutput,
};

pub enum Message {
    /// May be sent any number of times for one call.
    Run(ToolRequest),
    /// This agent has ended, so its calls end too.
    Abandon(AgentId),
    Finished(CallId),
}

pub struct ToolRequest {
    pub agent: AgentId,
    pub call: ToolCall,
    pub standing: AgentGrants,
    pub known_files: KnownFiles,
    pub shell: Arc<ShellState>,
    pub result_chars: usize,
}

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
    type Message = Message;

    fn start(&mut self, _: &mut Tasks<Message>) -> journal::Result<()> {
        self.session.registry.agents.iter().for_each(|address| address.tell(agent::Message::Resend));
        Ok(())
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        match message {
            Message::Run(job) if self.running.contains_key(&job.call.id) => {}
            Message::Run(job) => {
                let (session, agent, call) = (self.session.clone(), job.agent.clone(), job.call.id.clone());
                let finished = Message::Finished(call.clone());
                let task = tasks.spawn(async move { run(&session, job).await }.map(|_| finished));
                self.running.insert(call, (agent, task));
            }
            Message::Abandon(agent) => {
                self.running
                    .extract_if(|_, (owner, _)| *owner == agent)
                    .for_each(|(_, (_, task))| task.abort());
            }
            Message::Finished(call) => drop(self.running.remove(&call)),
        }
        Ok(())
    }
}

/// Takes a call from wherever the journal says that it is to its stored result.
async fn run(
    session: &RunContext,
    ToolRequest { agent, call, standing, known_files, shell, result_chars }: ToolRequest,
) -> journal::Result<()> {
    let mut activity = session.limit_tracker.begin(false);
    let (mut cut_off, mut launch, mut request) = (None, None, None);
    for record in session.log.read(Selection::Call(&call.id))? {
        match record.entry {
            // These reconcile themselves when they are run again.
            Entry::CallStarted { .. }
            | Entry::Intent { effect: Effect::Write { .. } | Effect::SkillCommands, .. } => {}
            Entry::Decided(_) | Entry::JobEnded { .. } => {}
            Entry::Requested(earlier) => request = Some(earlier),
            Entry::Intent { effect, .. } => cut_off = Some(effect),
            Entry::Launched(job) => launch = Some(job),
            // It has its result, or somebody else will give it one.
            _ => return Ok(()),
        }
    }
    let rules = &session.terms.rules;
    // The user may invoke a skill even where the model has no tool for that.
    let offered = if standing.is_invoked { &tools::specs(&[Toolset::Skills]) } else { &standing.pin.tools };
    let mut prepared = tools::mcp::prepare(&call, &session.services.servers, standing.role, rules)
        .unwrap_or_else(|| tools::prepare(&call, offered, rules, &shell));
    if let Ok(tool) = &prepared
        && cut_off.is_none()
        && let Some(reason) = allowed::objection(
            &standing.restrictions,
            &call.name,
            &tool.subject,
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
    let was_sound = prepared.is_ok();
    let (services, id) = (session.services.clone(), call.id.clone());
    let line = prepared.as_ref().ok().and_then(Prepared::line).unwrap_or_default().to_owned();
    let permit_with = |grants: &[Grant]| Arc::new(session.services.sandbox.permit(grants).for_line(&line));
    let permit = permit_with(&[]);
    let mut context = ToolContext {
        services,
        agent: agent.clone(),
        id,
        permit,
        known_files,
        shell,
        result_chars,
        standing,
    };
    // The first look at a large workspace takes a while.
    session.registry.progress_table.mark_waiting(agent.as_str(), &step);
    if let Some(tool) = prepared.as_ref().ok().filter(|_| cut_off.is_none()) {
        // A request that has been made stands, whatever has changed since: its answer may have been a no.
        let due = match request.filter(|_| !matches!(tool.ruling, PermissionDecision::Refuse(_))) {
            Some(earlier) => Ok(Some(earlier)),
            None => tools::request_for(&context, &call.name, tool, rules).await,
        };
        match due {
            Ok(None) => {}
            Ok(Some(request)) => {
                drop(activity);
                let grants = request.grants.clone();
                let leave = approval::obtain(session, &agent, request).await?;
                activity = session.limit_tracker.begin(false);
                session.registry.progress_table.mark_waiting(agent.as_str(), &step);
                context.permit = permit_with(&grants);
                prepared = leave.and(prepared);
            }
            Err(ToolError::Journal(error)) => return Err(error),
            Err(refusal) => prepared = Err(refusal.to_string()),
        }
    }
    let (_activity, is_forbidden) = (activity, was_sound && prepared.is_err());

    let work = async {
        match launch {
            Some(launch) => Ok(tools::report_launch(&context, &launch)),
            None if cut_off == Some(Effect::Request) => Err(tools::mcp::INTERRUPTED.into()),
            None if cut_off.is_some() => tools::report_interrupted(context, &call.arguments).await,
            None => (prepared?.run)(context).await,
        }
    };
    // A bug in one tool must cost one call, and not the commands of the other agents.
    let answer = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        Err(format!("The tool crashed ({}), with an unknown effect.", panic_message(&*panic)).into())
    });
    let (mut result, other) = match answer {
        Ok(ToolOutput::Pending(entry)) => return session.log.append(&agent, entry),
        Ok(ToolOutput::Stored) => return Ok(()),
        Ok(ToolOutput::Done(result)) => (result, None),
        Ok(ToolOutput::DoneWith(result, other, entry)) => (result, Some((other, *entry))),
        Err(ToolError::Journal(error)) => return Err(error),
        Err(problem) => {
            let was_refused = is_forbidden || matches!(problem, ToolError::Path(_));
            (ToolResult { was_refused, ..ToolResult::failure(problem.to_string()) }, None)
        }
    };
    session.services.secrets.hide_in(&mut result.text);
    result.text = session.log.excerpt(result.text, result_chars)?;
    let finished = (agent, Entry::CallFinished { call: call.id.clone(), tool: call.name, result });
    session.log.append_all(Guard::None, &Vec::from_iter([finished].into_iter().chain(other)))?;
    session.log.discard_spool(&call.id);
    Ok(())
}
