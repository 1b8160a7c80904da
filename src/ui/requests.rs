//! Shows the requests for approval one at a time, so that a typed "y" can mean only the one on the screen.

use std::collections::VecDeque;

use crate::messages::{AgentId, ApprovalRequest, Decision, EventKind};

/// The open requests for approval, the oldest first, each with the agent that made it.
#[derive(Default)]
pub struct ApprovalQueue(VecDeque<(AgentId, ApprovalRequest)>);

impl ApprovalQueue {
    /// Updates the queue for an event. If that brings another request to the front, returns the prompt to
    /// show for it.
    pub fn apply(&mut self, agent: &AgentId, event: &EventKind) -> Option<String> {
        let shown = self.0.front().map(|(_, request)| request.call.clone());
        match event {
            EventKind::ApprovalRequested(new) if self.0.iter().all(|(_, old)| old.call != new.call) => {
                self.0.push_back((agent.clone(), new.clone()));
            }
            EventKind::ApprovalDecided(Decision { call, .. }) | EventKind::ToolFinished { call, .. } => {
                self.0.retain(|(_, request)| request.call != *call);
            }
            EventKind::DelegationFinished { sub_agent, .. } => {
                self.0.retain(|(requester, _)| requester != sub_agent)
            }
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

/// Describes which agent asks for which action, and why it needs approval.
pub fn describe_request(
    agent: &AgentId,
    ApprovalRequest { tool, action, reason, .. }: &ApprovalRequest,
) -> String {
    format!("{agent} asks for {tool}, since {reason}:\n    {}", action.trim().replace('\n', "\n    "))
}
