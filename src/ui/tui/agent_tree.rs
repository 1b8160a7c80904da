//! The supervision tree, joined with what the events tell of each agent.

use std::collections::HashSet;

use super::session_view::SessionView;
use crate::messages::{ActorState, ActorView};
use crate::ui::tree::outline;

/// Of the agents that are not in the tree, the latest ones are listed.
const MAX_ABSENT: usize = 200;

#[derive(Default)]
pub struct AgentTree {
    pub actors: Vec<ActorView>,
    /// The id of the selected actor.
    pub selected: Option<String>,
}

pub struct Member {
    /// The lines that lead to it.
    pub twigs: String,
    pub actor: ActorView,
    /// Its place in the story, if it is an agent.
    pub agent: Option<usize>,
    pub is_alive: bool,
}

impl AgentTree {
    pub fn is_unsettled(&self) -> bool {
        self.actors.iter().any(|actor| actor.state == ActorState::Restarting)
    }

    /// Agents that have ended, or have yet to start, stand under their session or else under the tree.
    pub fn members(&self, session_view: &SessionView) -> Vec<Member> {
        let alive: HashSet<&str> = self.actors.iter().map(|actor| actor.id.as_str()).collect();
        let parent = ["session", "sessions"].into_iter().find(|id| alive.contains(id));
        let known = session_view
            .agents
            .iter()
            .take(1)
            .chain(session_view.agents.iter().skip(1).rev().take(MAX_ABSENT).rev());
        let absent =
            known.filter(|agent| !agent.goal.is_empty() && !alive.contains(agent.id.as_str())).map(|agent| {
                ActorView {
                    id: agent.id.to_string(),
                    role: String::new(),
                    parent: parent.map(str::to_owned),
                    restarts: 0,
                    state: ActorState::Running,
                    step: String::new(),
                    idle_ms: 0,
                }
            });
        let mut all: Vec<ActorView> = self.actors.iter().cloned().chain(absent).collect();
        // An agent keeps its row when it ends, and the branch with the agents comes last.
        all.sort_by_key(|actor| (session_view.place(&actor.id), actor.role == "supervisor"));
        let member = |(twigs, actor): (String, &ActorView)| Member {
            twigs: twigs.replace("─ ", " ").replace("│  ", "│ ").replace("   ", "  "),
            agent: session_view.place(&actor.id),
            is_alive: alive.contains(actor.id.as_str()),
            actor: actor.clone(),
        };
        outline(&all).into_iter().map(member).collect()
    }

    /// With no choice made, it is the newest agent.
    pub fn position(&self, members: &[Member]) -> usize {
        let chosen = members.iter().position(|member| Some(&member.actor.id) == self.selected.as_ref());
        chosen.unwrap_or(members.len().saturating_sub(1))
    }
}
