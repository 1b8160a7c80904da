//! The `tool_runner` actor, which runs the tool calls of all agents, so that an agent's crash does not interrupt a
//! command.
//!
//! Each call is a task. It first reads the call's entries, so that a call which is sent again does not act twice.
//! Then it checks the call against the rules and the hooks, waits for an approval if it needs one, runs the tool, and
//! stores the result.

mod approval;
mod checks;
mod question;
mod wait;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tracing::Instrument;

pub use self::checks::prepare;
use super::context::RunContext;
use super::mailboxes::{AgentMessage, ToolRequest, ToolRunnerMessage};
use crate::actors::supervision::{ChildSpec, Tasks, Worker, panic_message};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::one_line;
use crate::messages::{AgentId, CallId, Effect, Entry, ToolResult};
use crate::tools::{self, ToolContext, ToolError, ToolOutput};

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
    ToolRequest { agent, call, grants, known_files, shell, result_chars }: ToolRequest,
) -> journal::Result<()> {
    let mut activity = Some(session.limit_tracker.begin_activity());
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
            Entry::Decided(_) | Entry::JobEnded { .. } | Entry::Waiting(_) | Entry::WaitEnded { .. } => {}
            Entry::Requested(earlier) => request = Some(earlier),
            Entry::Intent { effect, .. } => interrupted_effect = Some(effect),
            Entry::Launched(job) => launch = Some(job),
            // The call has its result, or another actor will give it one.
            _ => return Ok(()),
        }
    }
    let (questions, mut asked) = mpsc::unbounded_channel();
    let mut context = ToolContext {
        id: call.id.clone(),
        known_files,
        shell,
        max_result_chars: result_chars,
        questions: Some(questions),
        ..ToolContext::outside_call(session.services_of(&agent), agent.clone(), grants)
    };
    let prepared = checks::prepare(session, &context, &call);
    let summary =
        prepared.as_ref().map_or_else(|_| one_line(&call.arguments, 200), |tool| tool.summary.clone());
    let step = format!("{} {summary}", call.name);
    session
        .log
        .append(&agent, Entry::CallStarted { call: call.id.clone(), tool: call.name.clone(), summary })?;
    let was_valid = prepared.is_ok();
    // The first scan of a large workspace takes a while.
    session.registry.progress_table.mark_waiting(agent.as_str(), &step);
    let prepared = match prepared {
        Ok(tool) if interrupted_effect.is_none() => {
            match checks::check(session, &mut context, &call, tool, request, &mut activity).await {
                Ok(tool) => Ok(tool),
                Err(ToolError::Journal(error)) => return Err(error),
                Err(refusal) => Err(refusal.to_string()),
            }
        }
        Ok(tool) => checks::as_begun(session, &mut context, &call, tool).await?,
        invalid => invalid,
    };
    session.registry.progress_table.mark_waiting(agent.as_str(), &step);
    let is_forbidden = was_valid && prepared.is_err();
    let was_invalid = !was_valid && interrupted_effect.is_none();

    let work = async {
        match (launch, interrupted_effect) {
            (Some(launch), _) => Ok(tools::report_launch(&context, &launch)),
            // A call to an MCP server knows from its stored steps whether it can go on.
            (None, Some(Effect::Request)) => {
                (prepared.map_err(|_| tools::mcp::INTERRUPTED)?.run)(context).await
            }
            (None, Some(Effect::Input)) => Err(tools::INPUT_INTERRUPTED.into()),
            (None, Some(_)) => tools::report_interrupted(context, &call.arguments).await,
            (None, None) => (prepared?.run)(context).await,
        }
    };
    // A bug in one tool must cost one call, and not the commands of the other agents.
    let mut work = Box::pin(AssertUnwindSafe(work).catch_unwind());
    let answer = loop {
        tokio::select! {
            answer = &mut work => break answer,
            Some(question) = asked.recv() => {
                // A wait for the user must not keep an unattended session from pausing.
                drop(activity.take());
                question::ask(session, &agent, question).await?;
                activity = Some(session.limit_tracker.begin_activity());
            }
        }
    };
    drop(work);
    let answer = answer.unwrap_or_else(|panic| {
        Err(format!("The tool crashed ({}), with an unknown effect.", panic_message(&*panic)).into())
    });
    let (mut result, extra_entry) = match answer {
        Ok(ToolOutput::Pending(Entry::Waiting(wait))) => {
            (wait::until_over(session, *wait, &mut activity).await?, None)
        }
        Ok(ToolOutput::Pending(entry)) => return session.log.append(&agent, entry),
        Ok(ToolOutput::Stored) => return Ok(()),
        Ok(ToolOutput::Done(result)) => (result, None),
        Ok(ToolOutput::DoneWith(result, recipient, entry)) => (result, Some((recipient, *entry))),
        Err(ToolError::Journal(error)) => return Err(error),
        Err(problem) => {
            let was_refused = is_forbidden || matches!(problem, ToolError::Path(_));
            (ToolResult { was_refused, was_invalid, ..ToolResult::failure(problem.to_string()) }, None)
        }
    };
    result.text.extend(approval::note_on(session, &call.id)?);
    session.services.secrets.hide_in(&mut result.text);
    result.text = session.log.excerpt(result.text, result_chars)?;
    let finished = (agent, Entry::CallFinished { call: call.id.clone(), tool: call.name, result });
    session.log.append_all(Guard::None, &Vec::from_iter([finished].into_iter().chain(extra_entry)))?;
    session.log.discard_spool(&call.id);
    Ok(())
}
