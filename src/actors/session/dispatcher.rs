//! The `dispatcher` actor, which gives each delegation a sub-agent, and carries the sub-agent's report back.
//!
//! It reads the journal into [`Delegations`], and stores whatever that says is next: an assignment, a report or a
//! cancellation. Then it starts and removes actors, so that the oldest unfinished sub-agents run, up to
//! `max_parallel_agents`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::context::RunContext;
use super::mailboxes::{DispatcherMessage, ToolRunnerMessage};
use super::{agent, isolation};
use crate::actors::supervision::{ChildSpec, Tasks, Worker};
use crate::agent::{Delegation, Delegations, DispatchAction, SubAgentReport, first_message, in_background};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::clip;
use crate::messages::{
    AgentId, Attachment, CallId, DelegationRequest, Entry, FileVersion, Invocation, MessageKind, Origin,
    Outcome, Role, Seq, Timestamp, ToolResult, TurnConfig,
};
use crate::sandbox::await_unlock;

const ID: &str = "dispatcher";
const TOOL: &str = "delegate_task";
/// The number of characters of an interrupted command's output that a report holds.
const INTERRUPTED_OUTPUT_CHARS: usize = 1900;

pub struct Dispatcher {
    session: Arc<RunContext>,
    delegations: Delegations,
    /// The interrupted calls of sub-agents that have ended. Once a call's processes are gone, its value holds the
    /// files that it changed.
    interrupted_calls: HashMap<CallId, Option<Vec<String>>>,
    /// The delegations whose worktrees are being merged, each with whether that is done.
    merges: HashMap<CallId, bool>,
}

pub fn child(session: &Arc<RunContext>) -> ChildSpec {
    let shared = session.clone();
    let make = move || Dispatcher {
        session: shared.clone(),
        delegations: Delegations::default(),
        interrupted_calls: HashMap::new(),
        merges: HashMap::new(),
    };
    ChildSpec::worker(ID, ID, &session.registry.dispatcher, make)
}

impl Worker for Dispatcher {
    type Message = DispatcherMessage;

    fn has_stopped(&self) -> bool {
        self.session.has_ended()
    }

    fn span(&self) -> tracing::Span {
        self.session.span.clone()
    }

    /// Reads the history, which may be long, only if a delegation is open.
    fn start(&mut self, tasks: &mut Tasks<DispatcherMessage>) -> journal::Result<()> {
        match self.session.log.query(journal::Journal::has_open_delegations)? {
            true => self.handle(DispatcherMessage::Wake, tasks),
            false => Ok(()),
        }
    }

    fn handle(
        &mut self,
        message: DispatcherMessage,
        tasks: &mut Tasks<DispatcherMessage>,
    ) -> journal::Result<()> {
        match message {
            DispatcherMessage::Wake => {}
            DispatcherMessage::ProcessesGone(call, changed) => {
                _ = self.interrupted_calls.insert(call, Some(changed))
            }
            DispatcherMessage::WorktreeConcluded(call) => _ = self.merges.insert(call, true),
        }
        loop {
            self.session
                .log
                .scan(Selection::Kinds(Delegations::KINDS, self.delegations.seen()), |record| {
                    self.delegations.apply(record)
                })?;
            let entries = match self.delegations.next_action() {
                Some(DispatchAction::Assign(call, request)) => self.assignment(call, request)?,
                Some(DispatchAction::Report(delegation)) => match self.report(delegation.clone(), tasks)? {
                    Some(entries) => entries,
                    None => break,
                },
                Some(DispatchAction::Cancel(agent)) => {
                    let reason = "the user stopped the turn that it belonged to".to_owned();
                    vec![(agent.clone(), Entry::Ended(Outcome::Cancelled { reason }))]
                }
                None => break,
            };
            self.session.log.append_all(Guard::None, &entries)?;
        }
        self.sync_running_agents();
        Ok(())
    }
}

impl Dispatcher {
    /// Returns the entries that assign a delegation, to a new sub-agent or to one that has been given the same work.
    fn assignment(
        &self,
        call: &CallId,
        request: &DelegationRequest,
    ) -> journal::Result<Vec<(AgentId, Entry)>> {
        let is_current =
            |read: &FileVersion| journal::hash_file(&read.path).is_ok_and(|now| now == read.digest);
        let (sub_agent, origin) = match &request.follows_up {
            Some(agent) if self.delegations.is_unfinished(agent) => (agent.clone(), Origin::Joined),
            Some(agent) => (agent.clone(), Origin::Continued),
            None => match self.delegations.find_duplicate(request, Timestamp::now(), is_current) {
                Some(duplicate) => duplicate,
                None => (self.unused_name(&request.role)?, Origin::Fresh),
            },
        };
        let goal = clip(&request.goal, 500).into_owned();
        let assigned = Entry::Assigned {
            call: call.clone(),
            sub_agent: sub_agent.clone(),
            role: request.role.clone(),
            goal,
            origin,
        };
        let mut entries = vec![(AgentId::orchestrator(), assigned)];
        if request.background {
            entries.push((
                AgentId::orchestrator(),
                call_finished(call, in_background(&sub_agent, "has started")),
            ));
        }
        if origin == Origin::Continued {
            let restrictions = request.restrictions.iter().cloned().map(Entry::Restricted);
            let prompt = Entry::message(MessageKind::Prompt, first_message(request));
            let opening = [Entry::Reopened].into_iter().chain(restrictions).chain([prompt]);
            entries.extend(opening.map(|entry| (sub_agent.clone(), entry)));
        } else if request.follows_up.is_some() {
            entries.push((sub_agent, Entry::message(MessageKind::Steering, first_message(request))));
        } else if origin == Origin::Fresh {
            let preloaded = request
                .definition
                .iter()
                .flat_map(|agent| &agent.skills)
                .map(|name| Invocation::new(name, ""));
            let attachments = preloaded.chain(request.skill.clone()).map(Attachment::Skill).collect();
            let prompt =
                Entry::Message { kind: MessageKind::Prompt, text: first_message(request), attachments };
            let shell = request.shell.as_deref().cloned().map(Entry::Inherited);
            if shell.is_some() {
                self.session.services.shells.copy(&AgentId::orchestrator(), &sub_agent);
            }
            let opening =
                request.restrictions.iter().cloned().map(Entry::Restricted).chain(shell).chain([prompt]);
            entries.extend(opening.map(|entry| (sub_agent.clone(), entry)));
        }
        Ok(entries)
    }

    /// Returns a name for a new sub-agent. [`Delegations`] misses a sub-agent whose assignment is damaged, so each
    /// name is checked against the journal.
    fn unused_name(&self, role: &Role) -> journal::Result<AgentId> {
        let mut number = self.delegations.sub_agent_count();
        loop {
            number += 1;
            let name = AgentId::sub_agent(role, number);
            if self.session.log.read(Selection::Agent(&name, Seq::START))?.is_empty() {
                return Ok(name);
            }
        }
    }

    /// Returns the entries that deliver a sub-agent's report, or `None` while the report must wait. The report
    /// becomes the call's result or, if the call already has one, a message.
    fn report(
        &mut self,
        delegation: Delegation,
        tasks: &mut Tasks<DispatcherMessage>,
    ) -> journal::Result<Option<Vec<(AgentId, Entry)>>> {
        let log = self.session.log.clone();
        let mut report = SubAgentReport::default();
        log.scan(Selection::Agent(&delegation.sub_agent, Seq::START), |record| report.apply(record.entry))?;
        if let Some(call) = report.interrupted_call() {
            let Some(changed) = self.changes_of(&delegation.sub_agent, call, tasks) else { return Ok(None) };
            report.add_interrupted_output(&log.spool_excerpt(call, INTERRUPTED_OUTPUT_CHARS)?, changed);
        }
        if report.worktree().is_some_and(|folder| !self.is_concluded(&delegation, folder, tasks)) {
            return Ok(None);
        }
        let window = self.session.models.orchestrator().current().window();
        let text = log.excerpt(report.text(&delegation), TurnConfig::result_chars(window))?;
        let history = log.read(Selection::Call(&delegation.call))?;
        let report_entry = if history
            .iter()
            .any(|past| matches!(past.entry, Entry::CallFinished { .. } | Entry::Damaged { .. }))
        {
            Entry::message(MessageKind::Report, text)
        } else {
            call_finished(
                &delegation.call,
                ToolResult { text, ok: report.is_success(), ..ToolResult::default() },
            )
        };
        Ok(Some(
            [report.reported(&delegation), report_entry].map(|entry| (AgentId::orchestrator(), entry)).into(),
        ))
    }

    /// Returns the files that an interrupted call has changed, or `None` until its processes are gone. The parent
    /// must not go on while a cancelled command still writes.
    fn changes_of(
        &mut self,
        agent: &AgentId,
        call: &CallId,
        tasks: &mut Tasks<DispatcherMessage>,
    ) -> Option<Vec<String>> {
        let begin_wait = || {
            let services = self.session.services_of(agent);
            let agent = agent.clone();
            let call = call.clone();
            tasks.spawn(async move {
                await_unlock(&services.log.spool_path(&call)).await;
                let changed = services.changed_files(&agent, &call).await.unwrap_or_default();
                DispatcherMessage::ProcessesGone(call, changed)
            });
            None
        };
        self.interrupted_calls.entry(call.clone()).or_insert_with(begin_wait).clone()
    }

    /// Returns whether a sub-agent's worktree has been merged and put away, and starts that work if it has not begun.
    fn is_concluded(
        &mut self,
        delegation: &Delegation,
        folder: &Path,
        tasks: &mut Tasks<DispatcherMessage>,
    ) -> bool {
        let begin = || {
            let session = self.session.clone();
            let Delegation { call, sub_agent, .. } = delegation.clone();
            let folder = folder.to_owned();
            tasks.spawn(async move {
                // A failure of the journal has stopped the session.
                let _ = isolation::conclude(&session, &sub_agent, &folder).await;
                DispatcherMessage::WorktreeConcluded(call)
            });
            false
        };
        *self.merges.entry(delegation.call.clone()).or_insert_with(begin)
    }

    /// Removes the actors of sub-agents that have ended, and starts the oldest unfinished ones, up to the limit.
    fn sync_running_agents(&mut self) {
        let RunContext { registry, actors, turn_config, services, .. } = &*self.session;
        for (id, _) in self.delegations.take_newly_ended().iter().filter_map(|id| registry.agents.remove(id))
        {
            actors.remove(id.as_str());
            registry.progress_table.forget(id.as_str());
            services.kernels.retire(&id);
            registry.tool_runner.tell(ToolRunnerMessage::Abandon(id));
        }
        let running =
            registry.agents.len() - usize::from(registry.agents.contains_key(&AgentId::orchestrator()));
        let unfinished = self.delegations.unfinished();
        let max_running = turn_config.max_parallel_agents;
        let queued = unfinished.len().saturating_sub(max_running);
        if running < unfinished.len().min(max_running) {
            for (id, definition) in unfinished.take(max_running).skip(running) {
                actors.add(agent::child(&self.session, id, definition.clone()));
            }
        }
        registry
            .progress_table
            .mark_waiting(ID, &if queued > 0 { format!("{queued} queued") } else { String::new() });
    }
}

fn call_finished(call: &CallId, result: ToolResult) -> Entry {
    Entry::CallFinished { call: call.clone(), tool: TOOL.to_owned(), result }
}
