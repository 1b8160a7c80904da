//! Shows the requests for approval one at a time, so that a typed "y" can mean only the one on the screen.

use std::collections::VecDeque;

use crate::messages::{AgentId, ApprovalRequest, Decision, EventKind};

#[derive(Default)]
pub struct Requests(VecDeque<(AgentId, ApprovalRequest)>);

impl Requests {
    /// The request to show now, if this event has brought another to the front.
    pub fn follow(&mut self, agent: &AgentId, event: &EventKind) -> Option<String> {
        let shown = self.0.front().map(|(_, request)| request.call.clone());
        match event {
            EventKind::ApprovalRequested(new) if self.0.iter().all(|(_, old)| old.call != new.call) => {
                self.0.push_back((agent.clone(), new.clone()));
            }
            EventKind::ApprovalDecided(Decision { call, .. }) | EventKind::ToolFinished { call, .. } => {
                self.0.retain(|(_, request)| request.call != *call);
            }
            EventKind::DelegationFinished { sub_agent, .. } => self.0.retain(|(asker, _)| asker != sub_agent),
            _ => {}
        }
        let (agent, request) = self.0.front().filter(|(_, request)| Some(&request.call) != shown.as_ref())?;
        let always = if request.offers_always() { " always (in this project)," } else { "" };
        Some(format!(
            "? {}\n  Approve? y, n,{always} or say what to do instead",
            describe_request(agent, request)
        ))
    }

    pub fn is_any_open(&self) -> bool {
        !self.0.is_empty()
    }
}

pub fn describe_request(
    agent: &AgentId,
    ApprovalRequest { tool, action, reason, .. }: &ApprovalRequest,
) -> String {
    format!("{agent} asks for {tool}, since {reason}:\n    {}", action.trim().replace('\n', "\n    "))
}
