//! The shape of the supervision tree, and what follows when one of its actors cannot be kept up.

use std::sync::Arc;

use tokio::time::Instant;

use super::session::Session;
use super::supervision::{Branch, Child, Guardian};
use super::ui::Display;
use super::{agent, control, dispatcher, jobs, tool_runner, ui, watchdog};
use crate::messages::{AgentId, Entry, EventKind, Outcome, Role};

/// Fills the session's branches. `servers` are the processes that it needs.
pub fn plant(session: &Arc<Session>, display: &Arc<Display>, servers: Vec<Child>) {
    let guardian = Arc::new(SessionGuardian { session: session.clone(), since: Instant::now() });
    let fill = |branch: Branch, children: Vec<Child>| branch.with(guardian.clone(), children);

    let own = vec![
        control::child(session),
        tool_runner::child(session),
        jobs::child(session),
        dispatcher::child(session),
        agent::child(session, &AgentId::orchestrator(), Role::Orchestrator),
    ];
    let sessions = vec![Child::supervisor("session", &fill(session.branch.clone(), own))];
    let root = vec![
        ui::child(session, display),
        watchdog::child(session),
        Child::supervisor("servers", &fill(Branch::default(), servers)),
        Child::supervisor("sessions", &fill(Branch::default(), sessions)),
    ];
    // The top branch is not in the tree. It exists so that the root is supervised too.
    fill(session.top.clone(), vec![Child::supervisor("root", &fill(Branch::default(), root))]);
}

struct SessionGuardian {
    session: Arc<Session>,
    since: Instant,
}

impl SessionGuardian {
    fn agent(&self, actor: &str) -> Option<AgentId> {
        Some(actor.into()).filter(|agent| self.session.board.agents.contains_key(agent))
    }
}

impl Guardian for SessionGuardian {
    /// An agent must get a reply stored. For the others, any reply will do, and so will ten quiet minutes.
    fn progress(&self, actor: &str) -> u64 {
        let pulses = &self.session.board.pulses;
        match self.agent(actor) {
            Some(_) => pulses.get(actor).map_or(0, |pulse| pulse.replies),
            None if actor == super::local_model::ID => pulses.replies(),
            None => pulses.replies() + self.since.elapsed().as_secs() / 600,
        }
    }

    fn restarting(&self, actor: &str, cause: &str) {
        let cause = self.session.bench.secrets.hide(cause).into_owned();
        let agent = self.agent(actor).unwrap_or_else(AgentId::orchestrator);
        let _ = self.session.log.append(&agent, Entry::Restarted { actor: actor.to_owned(), cause });
    }

    fn gave_up(&self, actor: &str, mut reason: String) {
        self.session.bench.secrets.hide_in(&mut reason);
        match (self.agent(actor), actor) {
            (Some(agent), _) => drop(self.session.fail(&agent, reason)),
            // The task can be finished without being watched or steered.
            (None, ui::ID | control::ID) => self.session.preview(None, EventKind::Warning { text: reason }),
            (None, _) => self.session.end(Outcome::Failed { reason }),
        }
    }
}
