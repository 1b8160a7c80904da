//! Tracks a session's delegations: which requests wait for a sub-agent, who works on each, and who has yet to
//! report.
//!
//! The dispatcher applies the entries of all agents to [`Delegations`], and asks it for the next
//! [`DispatchAction`]. A request that equals an earlier one shares that sub-agent if it is still running. If
//! it has completed recently and nothing has changed since, its report is reused.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::agent_files::AgentCatalog;
use crate::messages::{
    AgentDefinition, AgentId, CallId, DelegationRequest, Digest, Entry, FileVersion, MessageKind, Origin,
    Outcome, Record, Role, Seq, Status, StopCause, Timestamp, ToolResult,
};

/// How long a completed sub-agent's report may be reused for an identical request.
const REUSE_WINDOW: Duration = Duration::from_secs(600);

/// The state of a session's delegations, built from its entries of [`Self::KINDS`].
#[derive(Default)]
pub struct Delegations {
    seen: Seq,
    /// The requests that have no sub-agent yet.
    unassigned: VecDeque<(CallId, DelegationRequest)>,
    /// The requests that have a sub-agent, and no report yet.
    unreported: Vec<Delegation>,
    sub_agents: Vec<SubAgent>,
    /// The index in `sub_agents` of each sub-agent.
    index_by_id: HashMap<AgentId, usize>,
    /// The index of the latest sub-agent for each [`request_key`].
    latest_by_key: HashMap<Digest, usize>,
    /// The indexes of the sub-agents that have not ended.
    unfinished: BTreeSet<usize>,
    /// The sub-agents that have ended since the dispatcher last took this list.
    newly_ended: Vec<AgentId>,
    was_stopped_by_user: bool,
    /// The write or command that each agent has in flight.
    effects_in_flight: HashMap<AgentId, CallId>,
    /// The latest entry at which the workspace may have changed.
    last_effect: Seq,
}

/// A `delegate_task` call that has been assigned to a sub-agent.
#[derive(Clone, Debug)]
pub struct Delegation {
    pub call: CallId,
    pub sub_agent: AgentId,
    pub origin: Origin,
    pub task_id: Option<String>,
    sub_agent_index: usize,
}

struct SubAgent {
    id: AgentId,
    definition: Arc<AgentDefinition>,
    /// Whether it has been sent further instructions after its request.
    is_steered: bool,
    assigned: Seq,
    ended: Option<(Status, Timestamp)>,
    /// Whether the user stopped its session and then asked for something else.
    is_abandoned: bool,
    /// The files that its report is based on. This is `None` if it has read something whose changes cannot be
    /// detected.
    files_read: Option<Vec<FileVersion>>,
}

impl SubAgent {
    fn record_read(&mut self, tool: &str, saw: Option<FileVersion>) {
        match (&mut self.files_read, saw) {
            (Some(files), Some(version)) => files.push(version),
            // These tools return no file version. A web page counts as current for the few minutes in which a
            // report is reused.
            _ if matches!(tool, "web_search" | "fetch_url" | "read_output") => {}
            _ => self.files_read = None,
        }
    }
}

/// The next thing that the dispatcher must do.
pub enum DispatchAction<'a> {
    /// The dispatcher finds or creates a sub-agent for this request.
    Assign(&'a CallId, &'a DelegationRequest),
    /// The dispatcher cancels this sub-agent, whose work is no longer wanted.
    Cancel(&'a AgentId),
    /// The dispatcher delivers the report of this delegation, whose sub-agent has ended.
    Report(&'a Delegation),
}

impl Delegations {
    pub const KINDS: &'static [&'static str] = &[
        "opened",
        "resumed",
        "message",
        "intent",
        "call_finished",
        "delegated",
        "assigned",
        "reported",
        "undone",
        "moved",
        "job_ended",
        "ended",
    ];

    pub fn apply(&mut self, record: Record) {
        self.seen = record.seq;
        match record.entry {
            Entry::Opened(_) if self.was_stopped_by_user => {
                for sub_agent in &mut self.sub_agents {
                    sub_agent.is_abandoned = true;
                }
                self.was_stopped_by_user = false;
            }
            Entry::Resumed(_) => self.was_stopped_by_user = false,
            // The user may have changed anything before writing, and a reminder comes because time has passed.
            Entry::Message {
                kind: MessageKind::Prompt | MessageKind::Interjection | MessageKind::Reminder,
                ..
            } if record.agent.is_orchestrator() => self.last_effect = record.seq,
            // A sub-agent that was steered no longer works on just its request.
            Entry::Message { kind: MessageKind::Interjection | MessageKind::Steering, .. } => {
                if let Some(&index) = self.index_by_id.get(&record.agent) {
                    self.sub_agents[index].is_steered = true;
                }
            }
            Entry::Intent { call, .. } => {
                self.effects_in_flight.insert(record.agent, call);
            }
            Entry::CallFinished { call, .. } if self.effects_in_flight.get(&record.agent) == Some(&call) => {
                self.finish_effect(&record.agent)
            }
            Entry::CallFinished { tool, result, .. } => {
                if let Some(&index) = self.index_by_id.get(&record.agent) {
                    self.sub_agents[index].record_read(&tool, result.saw);
                }
            }
            Entry::Delegated { call, order: request } => self.unassigned.push_back((call, request)),
            Entry::Assigned { call, sub_agent, role, origin, .. } => {
                let request = self.take_unassigned(&call);
                // A follow-up counts as a new sub-agent of the same name. Its report depends on more than its request.
                let known = self.index_by_id.get(&sub_agent).copied().filter(|_| origin != Origin::Continued);
                let reusable = request.as_ref().filter(|request| request.follows_up.is_none());
                let sub_agent_index =
                    known.unwrap_or_else(|| self.add_sub_agent(&sub_agent, &role, reusable, record.seq));
                self.unreported.push(Delegation {
                    call,
                    sub_agent,
                    origin,
                    task_id: request.and_then(|request| request.task_id),
                    sub_agent_index,
                });
            }
            Entry::Reported { call, sub_agent, status, .. } => {
                self.unreported.retain(|delegation| delegation.call != call);
                self.end(&sub_agent, status, record.at);
            }
            Entry::Ended(outcome) if record.agent.is_orchestrator() => {
                self.was_stopped_by_user = outcome == Outcome::Interrupted { cause: StopCause::User };
            }
            Entry::Ended(outcome) => self.end(&record.agent, outcome.status(), record.at),
            Entry::Undone { .. } | Entry::Moved { .. } | Entry::JobEnded { .. } => {
                self.last_effect = record.seq
            }
            Entry::Damaged { kind, .. } if kind == "intent" || kind == "call_finished" => {
                self.last_effect = record.seq
            }
            // The damaged entry cannot be stored a second time, so nothing may wait for it.
            Entry::Damaged { call: Some(call), .. } => {
                self.take_unassigned(&call);
                self.unreported.retain(|delegation| delegation.call != call);
            }
            _ => {}
        }
    }

    pub fn seen(&self) -> Seq {
        self.seen
    }

    pub fn next_action(&self) -> Option<DispatchAction<'_>> {
        // All running sub-agents are abandoned together, so the abandoned ones are the oldest.
        if let Some(&oldest) = self.unfinished.first()
            && self.sub_agents[oldest].is_abandoned
        {
            return Some(DispatchAction::Cancel(&self.sub_agents[oldest].id));
        }
        let has_ended =
            |delegation: &&Delegation| self.sub_agents[delegation.sub_agent_index].ended.is_some();
        if let Some(delegation) = self.unreported.iter().find(has_ended) {
            return Some(DispatchAction::Report(delegation));
        }
        self.unassigned.front().map(|(call, request)| DispatchAction::Assign(call, request))
    }

    /// Returns the sub-agents that have not ended, oldest first. The first few run, and the rest wait in
    /// line.
    pub fn unfinished(&self) -> impl ExactSizeIterator<Item = (&AgentId, &Arc<AgentDefinition>)> {
        self.unfinished.iter().map(|&index| (&self.sub_agents[index].id, &self.sub_agents[index].definition))
    }

    /// Returns the sub-agents that have ended since this was last called.
    pub fn take_newly_ended(&mut self) -> Vec<AgentId> {
        std::mem::take(&mut self.newly_ended)
    }

    /// Returns the number of sub-agents that the session has ever had.
    pub fn sub_agent_count(&self) -> usize {
        self.index_by_id.len()
    }

    pub fn is_unfinished(&self, agent: &AgentId) -> bool {
        self.index_by_id.get(agent).is_some_and(|index| self.unfinished.contains(index))
    }

    /// Returns an existing sub-agent whose work also answers `request`, and whether it is joined or reused.
    /// `is_current` says whether a file is still as that sub-agent read it.
    pub fn find_duplicate(
        &self,
        request: &DelegationRequest,
        now: Timestamp,
        is_current: impl Fn(&FileVersion) -> bool,
    ) -> Option<(AgentId, Origin)> {
        let earlier = &self.sub_agents[*self.latest_by_key.get(&request_key(request))?];
        if earlier.is_steered {
            return None;
        }
        let is_unchanged = || {
            let are_files_current =
                || earlier.files_read.as_ref().is_some_and(|files| files.iter().all(&is_current));
            self.effects_in_flight.is_empty() && self.last_effect < earlier.assigned && are_files_current()
        };
        let origin = match earlier.ended {
            None => Origin::Joined,
            Some((Status::Completed, ended_at)) if now.since(ended_at) < REUSE_WINDOW && is_unchanged() => {
                Origin::Reused
            }
            Some(_) => return None,
        };
        Some((earlier.id.clone(), origin))
    }

    fn add_sub_agent(
        &mut self,
        id: &AgentId,
        role: &Role,
        request: Option<&DelegationRequest>,
        assigned: Seq,
    ) -> usize {
        let id = id.clone();
        let index = self.sub_agents.len();
        let earlier = self.index_by_id.get(&id).map(|&index| self.sub_agents[index].definition.clone());
        let stored = request.and_then(|request| request.definition.clone()).map(Arc::from);
        let definition =
            stored.or(earlier).unwrap_or_else(|| Arc::new(AgentCatalog::built_in_definition(role)));
        self.index_by_id.insert(id.clone(), index);
        if let Some(request) = request {
            self.latest_by_key.insert(request_key(request), index);
        }
        self.unfinished.insert(index);
        self.sub_agents.push(SubAgent {
            id,
            definition,
            is_steered: false,
            assigned,
            ended: None,
            is_abandoned: false,
            files_read: Some(Vec::new()),
        });
        index
    }

    fn take_unassigned(&mut self, call: &CallId) -> Option<DelegationRequest> {
        let index = self.unassigned.iter().position(|(id, _)| id == call)?;
        self.unassigned.remove(index).map(|(_, request)| request)
    }

    fn finish_effect(&mut self, agent: &AgentId) {
        if self.effects_in_flight.remove(agent).is_some() {
            self.last_effect = self.seen;
        }
    }

    fn end(&mut self, agent: &AgentId, status: Status, ended_at: Timestamp) {
        self.finish_effect(agent);
        if let Some(&index) = self.index_by_id.get(agent)
            && self.unfinished.remove(&index)
        {
            self.sub_agents[index].ended = Some((status, ended_at));
            self.newly_ended.push(agent.clone());
        }
    }
}

/// Returns a key that is equal for identical requests. It covers the role, the restrictions, the isolation, the whole
/// goal and the context, and ignores case and spacing.
fn request_key(request: &DelegationRequest) -> Digest {
    let normalize = |text: &str| text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let DelegationRequest { role, goal, context, restrictions, .. } = request;
    let is_isolated = request.definition.as_ref().is_some_and(|agent| agent.is_isolated);
    let (goal, context) = (normalize(goal), normalize(context));
    Digest::of(format!("{role}\n{goal}\n{context}\n{restrictions:?} {is_isolated}").as_bytes())
}

/// Returns the first message that a sub-agent gets.
pub fn first_message(request: &DelegationRequest) -> String {
    match request.context.trim() {
        "" => request.goal.clone(),
        context => format!("{}\n\nContext:\n{context}", request.goal),
    }
}

/// Returns the result of a delegation that does not wait for its sub-agent.
pub fn in_background(agent: &AgentId, state: &str) -> ToolResult {
    ToolResult::success(format!("{agent} {state} in the background. Its report will arrive as a message."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(role: Role, goal: &str, context: &str) -> DelegationRequest {
        DelegationRequest::new(role, goal.into(), context.into())
    }

    /// Returns the state with one sub-agent, which is assigned at entry 2. If it has an outcome, it ends at
    /// time 0.
    fn delegations(outcome: Option<Outcome>) -> Delegations {
        let role = Role::from("general_purpose");
        let agent = AgentId::from("one");
        let entries = [
            Entry::Delegated {
                call: "c".into(),
                order: request(role.clone(), "Count the  rows", "in a.csv"),
            },
            Entry::Assigned {
                call: "c".into(),
                sub_agent: agent.clone(),
                role,
                goal: String::new(),
                origin: Origin::Fresh,
            },
        ];
        let mut delegations = Delegations::default();
        for (entry, seq) in entries.into_iter().chain(outcome.map(Entry::Ended)).zip(1..) {
            delegations.apply(Record { seq: Seq(seq), at: Timestamp(0), agent: agent.clone(), entry });
        }
        delegations
    }

    #[test]
    fn only_a_recent_success_is_reused() {
        let same = request("general_purpose".into(), " count THE rows\n", "In a.csv");
        let success =
            || Some(Outcome::Completed { text: "7".into(), caveats: vec![], audit: Default::default() });
        let origin = |outcome, now| {
            delegations(outcome).find_duplicate(&same, Timestamp(now), |_| true).map(|twin| twin.1)
        };
        assert_eq!(origin(None, 999_999), Some(Origin::Joined));
        assert_eq!(origin(success(), 599_000), Some(Origin::Reused));
        assert_eq!(origin(success(), 601_000), None);
        assert_eq!(origin(Some(Outcome::Failed { reason: "no".into() }), 0), None);
    }

    #[test]
    fn role_and_context_are_part_of_the_key() {
        for other in [
            request("code_interpreter".into(), "Count the rows", "in a.csv"),
            request("general_purpose".into(), "Count the rows", "in b.csv"),
        ] {
            assert!(delegations(None).find_duplicate(&other, Timestamp(0), |_| true).is_none());
        }
    }
}
