//! Gives each delegation a sub-agent, keeps the right ones running, and carries their reports back.

use std::collections::HashMap;
use std::sync::Arc;

use super::session::RunContext;
use super::supervision::{ChildSpec, Tasks, Worker};
use super::{agent, tool_runner};
use crate::agent::{Delegation, Delegations, DispatchAction, SubAgentReport, briefing, in_background};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::clip;
use crate::messages::{
    AgentId, Attachment, CallId, DelegationRequest, Entry, FileVersion, MessageKind, Origin, Outcome, Role,
    Seq, Status, Timestamp, ToolResult, TurnConfig,
};
use crate::sandbox::{await_unlock, is_locked};

const ID: &str = "dispatcher";
const TOOL: &str = "delegate_task";
/// How much of a cut-off command's output a report holds.
const CUT_OFF_CHARS: usize = 1900;

pub enum Message {
    /// Something may have changed.
    Look,
    /// With the files that they changed.
    ProcessesGone(CallId, Vec<String>),
}

pub struct Dispatcher {
    session: Arc<RunContext>,
    delegations: Delegations,
    /// The cut-off calls of ended sub-agents, and their changes once their processes are gone.
    awaited: HashMap<CallId, Option<Vec<String>>>,
}

pub fn child(session: &Arc<RunContext>) -> ChildSpec {
    let shared = session.clone();
    let make = move || Dispatcher {
        session: shared.clone(),
        delegations: Delegations::default(),
        awaited: HashMap::new(),
    };
    ChildSpec::worker(ID, ID, &session.registry.dispatcher, make)
}

impl Worker for Dispatcher {
    type Message = Message;

    /// A long history is not read before there is something to do.
    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        match self.session.log.query(journal::Journal::has_open_delegations)? {
            true => self.handle(Message::Look, tasks),
            false => Ok(()),
        }
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        if let Message::ProcessesGone(call, changed) = message {
            self.awaited.insert(call, Some(changed));
        }
        loop {
            self.session
                .log
                .scan(Selection::Kinds(Delegations::KINDS, self.delegations.seen()), |record| {
                    self.delegations.apply(record)
                })?;
            let entries = match self.delegations.next_duty() {
                Some(DispatchAction::Assign(call, order)) => self.assignment(call, order)?,
                Some(DispatchAction::Report(ticket)) => match self.report(ticket.clone(), tasks)? {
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
        self.staff();
        Ok(())
    }
}

impl Dispatcher {
    fn assignment(&self, call: &CallId, order: &DelegationRequest) -> journal::Result<Vec<(AgentId, Entry)>> {
        let is_current =
            |read: &FileVersion| journal::hash_file(&read.path).is_ok_and(|now| now == read.digest);
        let (sub_agent, origin) = match self.delegations.twin(order, Timestamp::now(), is_current) {
            Some(twin) => twin,
            None => (self.unused_name(order.role)?, Origin::Fresh),
        };
        let goal = clip(&order.goal, 500).into_owned();
        let assigned = Entry::Assigned {
            call: call.clone(),
            sub_agent: sub_agent.clone(),
            role: order.role,
            goal,
            origin,
        };
        let mut entries = vec![(AgentId::orchestrator(), assigned)];
        if order.background {
            entries.push((AgentId::orchestrator(), finished(call, in_background(&sub_agent, "has started"))));
        }
        if origin == Origin::Fresh {
            let attachments = order.skill.iter().cloned().map(Attachment::Skill).collect();
            let prompt = Entry::Message { kind: MessageKind::Prompt, text: briefing(order), attachments };
            let opening = order.restrictions.iter().cloned().map(Entry::Restricted).chain([prompt]);
            entries.extend(opening.map(|entry| (sub_agent.clone(), entry)));
        }
        Ok(entries)
    }

    /// The roster misses a sub-agent whose assignment is damaged, so the journal has the last word.
    fn unused_name(&self, role: Role) -> journal::Result<AgentId> {
        let mut number = self.delegations.headcount();
        loop {
            number += 1;
            let name = AgentId::sub_agent(role, number);
            if self.session.log.read(Selection::Agent(&name, Seq::START))?.is_empty() {
                return Ok(name);
            }
        }
    }

    /// The report is the call's result or, if the call already has one, a message. `None` while it must wait.
    fn report(
        &mut self,
        ticket: Delegation,
        tasks: &mut Tasks<Message>,
    ) -> journal::Result<Option<Vec<(AgentId, Entry)>>> {
        let (log, mut findings) = (self.session.log.clone(), SubAgentReport::default());
        log.scan(Selection::Agent(&ticket.sub_agent, Seq::START), |record| findings.apply(record.entry))?;
        if let Some(call) = findings.cut_off_call() {
            let Some(changed) = self.changes_of(&ticket.sub_agent, call, tasks) else { return Ok(None) };
            findings.add_remains(&log.spool_excerpt(call, CUT_OFF_CHARS)?, changed);
        }
        let window = self.session.models.of(Role::Orchestrator).current().window();
        let text = log.excerpt(findings.text(&ticket), TurnConfig::result_chars(window))?;
        let history = log.read(Selection::Call(&ticket.call))?;
        let carrier = if history
            .iter()
            .any(|past| matches!(past.entry, Entry::CallFinished { .. } | Entry::Damaged { .. }))
        {
            Entry::message(MessageKind::Report, text)
        } else {
            finished(
                &ticket.call,
                ToolResult { text, ok: findings.status() == Status::Completed, ..ToolResult::default() },
            )
        };
        Ok(Some([findings.reported(&ticket), carrier].map(|entry| (AgentId::orchestrator(), entry)).into()))
    }

    /// `None` until the call's processes are gone: the parent must not go on while a cancelled command writes.
    fn changes_of(
        &mut self,
        agent: &AgentId,
        call: &CallId,
        tasks: &mut Tasks<Message>,
    ) -> Option<Vec<String>> {
        let begin_wait = || {
            if !is_locked(&self.session.log.spool_path(call)) {
                return Some(self.session.services.tracker.conclude(call));
            }
            let (services, agent, call) = (self.session.services.clone(), agent.clone(), call.clone());
            tasks.spawn(async move {
                await_unlock(&services.log.spool_path(&call)).await;
                let changed = services.changes_of(&agent, &call).await.unwrap_or_default();
                Message::ProcessesGone(call, changed)
            });
            None
        };
        self.awaited.entry(call.clone()).or_insert_with(begin_wait).clone()
    }

    /// Makes the running sub-agents the oldest unfinished ones.
    fn staff(&mut self) {
        let RunContext { registry: board, branch, terms, .. } = &*self.session;
        for (id, _) in self.delegations.take_leavers().iter().filter_map(|id| board.agents.remove(id)) {
            branch.remove(id.as_str());
            board.progress_table.forget(id.as_str());
            board.tool_runner.tell(tool_runner::Message::Abandon(id));
        }
        let running = board.agents.len() - usize::from(board.agents.contains_key(&AgentId::orchestrator()));
        let (unfinished, room) = (self.delegations.unfinished(), terms.max_parallel_agents);
        let queued = unfinished.len().saturating_sub(room);
        if running < unfinished.len().min(room) {
            for (id, role) in unfinished.take(room).skip(running) {
                branch.add(agent::child(&self.session, id, role));
            }
        }
        board
            .progress_table
            .mark_waiting(ID, &if queued > 0 { format!("{queued} queued") } else { String::new() });
    }
}

fn finished(call: &CallId, result: ToolResult) -> Entry {
    Entry::CallFinished { call: call.clone(), tool: TOOL.to_owned(), result }
}
