//! A session's delegations: which orders wait, who works on them, and who has still to report.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use crate::messages::{
    AgentId, CallId, DelegationRequest, Digest, Entry, FileVersion, MessageKind, Origin, Outcome, Record,
    Role, Seq, Status, StopCause, Timestamp, ToolResult,
};

const REUSE_WINDOW: Duration = Duration::from_secs(600);

/// A fold over the entries of [`Roster::KINDS`].
#[derive(Default)]
pub struct Delegations {
    seen: Seq,
    /// Orders without a sub-agent.
    orders: VecDeque<(CallId, DelegationRequest)>,
    /// Orders with a sub-agent and without a report.
    tickets: Vec<Delegation>,
    members: Vec<SubAgent>,
    /// Places in `members`: of each, of the latest with each key, and of those that have not ended.
    places: HashMap<AgentId, usize>,
    latest: HashMap<Digest, usize>,
    unfinished: BTreeSet<usize>,
    /// Those that have ended, until [`Self::take_leavers`].
    leavers: Vec<AgentId>,
    was_stopped_by_user: bool,
    /// The write or command that each agent has under way, and where the latest one ended.
    acting: HashMap<AgentId, CallId>,
    last_effect: Seq,
}

#[derive(Clone, Debug)]
pub struct Delegation {
    pub call: CallId,
    pub sub_agent: AgentId,
    pub origin: Origin,
    pub task_id: Option<String>,
    member: usize,
}

struct SubAgent {
    id: AgentId,
    role: Role,
    is_steered: bool,
    assigned: Seq,
    ended: Option<(Status, Timestamp)>,
    /// The user stopped its session and then asked for something else.
    is_abandoned: bool,
    /// The files that its report rests on. `None` if it has read something whose changes cannot be seen.
    files_read: Option<Vec<FileVersion>>,
}

impl SubAgent {
    fn take_reading(&mut self, tool: &str, saw: Option<FileVersion>) {
        match (&mut self.files_read, saw) {
            (Some(files), Some(version)) => files.push(version),
            // A search shows no version of a file. A page counts as current for the few minutes of a reuse.
            _ if matches!(tool, "web_search" | "fetch_url" | "read_output") => {}
            _ => self.files_read = None,
        }
    }
}

pub enum DispatchAction<'a> {
    Assign(&'a CallId, &'a DelegationRequest),
    Cancel(&'a AgentId),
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
                self.members.iter_mut().for_each(|member| member.is_abandoned = true);
                self.was_stopped_by_user = false;
            }
            Entry::Resumed(_) => self.was_stopped_by_user = false,
            // The user may have changed anything before writing, and a reminder comes because time has passed.
            Entry::Message {
                kind: MessageKind::Prompt | MessageKind::Interjection | MessageKind::Reminder,
                ..
            } if record.agent.is_orchestrator() => self.last_effect = record.seq,
            // A sub-agent that was steered no longer works on just its order.
            Entry::Message { kind: MessageKind::Interjection | MessageKind::Steering, .. } => {
                self.places.get(&record.agent).into_iter().for_each(|&at| self.members[at].is_steered = true);
            }
            Entry::Intent { call, .. } => drop(self.acting.insert(record.agent, call)),
            Entry::CallFinished { call, .. } if self.acting.get(&record.agent) == Some(&call) => {
                self.settle(&record.agent)
            }
            Entry::CallFinished { tool, result, .. } => {
                if let Some(&at) = self.places.get(&record.agent) {
                    self.members[at].take_reading(&tool, result.saw);
                }
            }
            Entry::Delegated { call, order } => self.orders.push_back((call, order)),
            Entry::Assigned { call, sub_agent, role, origin, .. } => {
                let order = self.take_order(&call);
                let known = self.places.get(&sub_agent).copied();
                let member =
                    known.unwrap_or_else(|| self.enrol(&sub_agent, role, order.as_ref(), record.seq));
                self.tickets.push(Delegation {
                    call,
                    sub_agent,
                    origin,
                    task_id: order.and_then(|order| order.task_id),
                    member,
                });
            }
            Entry::Reported { call, sub_agent, status, .. } => {
                self.tickets.retain(|ticket| ticket.call != call);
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
            // What it stood for cannot be stored a second time, so it must not be waited for.
            Entry::Damaged { call: Some(call), .. } => {
                self.take_order(&call);
                self.tickets.retain(|ticket| ticket.call != call);
            }
            _ => {}
        }
    }

    pub fn seen(&self) -> Seq {
        self.seen
    }

    pub fn next_duty(&self) -> Option<DispatchAction<'_>> {
        // All who were at work are abandoned together, so they are the oldest.
        let abandoned =
            || self.unfinished.first().map(|&at| &self.members[at]).filter(|member| member.is_abandoned);
        let due = || self.tickets.iter().find(|ticket| self.members[ticket.member].ended.is_some());
        (abandoned().map(|member| DispatchAction::Cancel(&member.id)))
            .or_else(|| due().map(DispatchAction::Report))
            .or_else(|| self.orders.front().map(|(call, order)| DispatchAction::Assign(call, order)))
    }

    /// The sub-agents that have not ended, oldest first. The first few run; the rest queue.
    pub fn unfinished(&self) -> impl ExactSizeIterator<Item = (&AgentId, Role)> {
        self.unfinished.iter().map(|&at| (&self.members[at].id, self.members[at].role))
    }

    pub fn take_leavers(&mut self) -> Vec<AgentId> {
        std::mem::take(&mut self.leavers)
    }

    pub fn headcount(&self) -> usize {
        self.members.len()
    }

    /// A sub-agent whose work also answers `order`. `is_current` says whether a file is still as it was read.
    pub fn twin(
        &self,
        order: &DelegationRequest,
        now: Timestamp,
        is_current: impl Fn(&FileVersion) -> bool,
    ) -> Option<(AgentId, Origin)> {
        let twin = Some(&self.members[*self.latest.get(&key(order))?]).filter(|twin| !twin.is_steered)?;
        let is_unchanged = || {
            let are_files_current =
                || twin.files_read.as_ref().is_some_and(|files| files.iter().all(&is_current));
            self.acting.is_empty() && self.last_effect < twin.assigned && are_files_current()
        };
        let origin = match twin.ended {
            None => Origin::Joined,
            Some((Status::Completed, at)) if now.since(at) < REUSE_WINDOW && is_unchanged() => Origin::Reused,
            Some(_) => return None,
        };
        Some((twin.id.clone(), origin))
    }

    fn enrol(&mut self, id: &AgentId, role: Role, order: Option<&DelegationRequest>, assigned: Seq) -> usize {
        let (id, at) = (id.clone(), self.members.len());
        self.places.insert(id.clone(), at);
        self.latest.extend(order.map(|order| (key(order), at)));
        self.unfinished.insert(at);
        self.members.push(SubAgent {
            id,
            role,
            is_steered: false,
            assigned,
            ended: None,
            is_abandoned: false,
            files_read: Some(Vec::new()),
        });
        at
    }

    fn take_order(&mut self, call: &CallId) -> Option<DelegationRequest> {
        let at = self.orders.iter().position(|(id, _)| id == call)?;
        self.orders.remove(at).map(|(_, order)| order)
    }

    fn settle(&mut self, agent: &AgentId) {
        if self.acting.remove(agent).is_some() {
            self.last_effect = self.seen;
        }
    }

    fn end(&mut self, agent: &AgentId, status: Status, at: Timestamp) {
        self.settle(agent);
        if let Some(&place) = self.places.get(agent)
            && self.unfinished.remove(&place)
        {
            self.members[place].ended = Some((status, at));
            self.leavers.push(agent.clone());
        }
    }
}

/// The role, the restrictions, the whole goal and the context, ignoring case and spacing.
fn key(order: &DelegationRequest) -> Digest {
    let plain = |text: &str| text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let DelegationRequest { role, goal, context, restrictions, .. } = order;
    Digest::of(format!("{role}\n{}\n{}\n{restrictions:?}", plain(goal), plain(context)).as_bytes())
}

/// A sub-agent's first message.
pub fn briefing(order: &DelegationRequest) -> String {
    match order.context.trim() {
        "" => order.goal.clone(),
        context => format!("{}\n\nContext:\n{context}", order.goal),
    }
}

/// The result of a delegation that does not wait for its sub-agent.
pub fn in_background(agent: &AgentId, state: &str) -> ToolResult {
    ToolResult::success(format!("{agent} {state} in the background. Its report will arrive as a message."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(role: Role, goal: &str, context: &str) -> DelegationRequest {
        DelegationRequest::new(role, goal.into(), context.into())
    }

    /// One sub-agent, assigned at entry 2, that ends at time 0 if it has an outcome.
    fn delegations(outcome: Option<Outcome>) -> Delegations {
        let (role, agent) = (Role::GeneralPurpose, AgentId::from("one"));
        let entries = [
            Entry::Delegated { call: "c".into(), order: order(role, "Count the  rows", "in a.csv") },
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
        let same = order(Role::GeneralPurpose, " count THE rows\n", "In a.csv");
        let success =
            || Some(Outcome::Completed { text: "7".into(), caveats: vec![], audit: Default::default() });
        let origin =
            |outcome, now| delegations(outcome).twin(&same, Timestamp(now), |_| true).map(|twin| twin.1);
        assert_eq!(origin(None, 999_999), Some(Origin::Joined));
        assert_eq!(origin(success(), 599_000), Some(Origin::Reused));
        assert_eq!(origin(success(), 601_000), None);
        assert_eq!(origin(Some(Outcome::Failed { reason: "no".into() }), 0), None);
    }

    #[test]
    fn role_and_context_are_part_of_the_key() {
        for other in [
            order(Role::CodeInterpreter, "Count the rows", "in a.csv"),
            order(Role::GeneralPurpose, "Count the rows", "in b.csv"),
        ] {
            assert!(delegations(None).twin(&other, Timestamp(0), |_| true).is_none());
        }
    }
}
