//! Joins the supervision tree with what the events say about each agent.

use std::collections::HashSet;

use super::session_view::SessionView;
use crate::messages::{ActorState, ActorView};
use crate::ui::tree::outline;

/// At most this many sub-agents that are not in the supervision tree are listed. The latest ones are kept.
const MAX_ABSENT: usize = 200;

/// The state of the pane that lists the agents and the other actors.
#[derive(Default)]
pub struct AgentTree {
    /// The supervision tree as the host last reported it.
    pub actors: Vec<ActorView>,
    /// The id of the selected actor.
    pub selected: Option<String>,
}

/// One entry of the pane: a running actor, or an agent that is known only from events.
pub struct TreeEntry {
    /// The branch lines that are drawn before its name.
    pub branch_lines: String,
    pub actor: ActorView,
    /// Its index in [`SessionView::agents`], if it is an agent.
    pub agent: Option<usize>,
    /// Whether it is in the supervision tree now.
    pub is_alive: bool,
}

impl AgentTree {
    /// Returns whether any actor is being restarted, in which case the tree is about to change.
    pub fn is_any_restarting(&self) -> bool {
        self.actors.iter().any(|actor| actor.state == ActorState::Restarting)
    }

    /// Returns the entries in the order in which they are drawn. Agents that have ended, or have yet to
    /// start, are listed under their session, or at the top level if no session is in the tree.
    pub fn entries(&self, session_view: &SessionView) -> Vec<TreeEntry> {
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
        all.sort_by_key(|actor| (session_view.agent_index(&actor.id), actor.role == "supervisor"));
        let to_entry = |(branch_lines, actor): (String, &ActorView)| TreeEntry {
            branch_lines: branch_lines.replace("─ ", " ").replace("│  ", "│ ").replace("   ", "  "),
            agent: session_view.agent_index(&actor.id),
            is_alive: alive.contains(actor.id.as_str()),
            actor: actor.clone(),
        };
        outline(&all).into_iter().map(to_entry).collect()
    }

    /// Returns the index of the selected entry. If the user has selected none, it is the last entry, which is
    /// the newest agent.
    pub fn selected_index(&self, entries: &[TreeEntry]) -> usize {
        let chosen = entries.iter().position(|to_entry| Some(&to_entry.actor.id) == self.selected.as_ref());
        chosen.unwrap_or(entries.len().saturating_sub(1))
    }
}
