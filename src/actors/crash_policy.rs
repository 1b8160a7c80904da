//! What follows when an actor crashes, and when it cannot be kept up.

use super::session::RunContext;
use super::stage::SessionHost;
use super::supervision::CrashPolicy;
use super::{control, local_model, outbox, scheduler, ui};
use crate::messages::{AgentId, Entry, EventKind, Outcome, ServerState};

impl CrashPolicy for SessionHost {
    /// An agent must get a reply stored. For the others, any reply will do, and so will a quiet while.
    fn progress(&self, actor: &str) -> u64 {
        let seconds = self.since.elapsed().as_secs();
        if let Some(server) = self.mcp_server(actor) {
            return server.answers() + seconds / 60;
        }
        let Some(run) = self.run() else { return seconds / 10 };
        let progress_table = &run.registry.progress_table;
        match agent(&run, actor) {
            Some(_) => progress_table.get(actor).map_or(0, |pulse| pulse.replies),
            None if actor == local_model::ID => progress_table.replies(),
            None => progress_table.replies() + seconds / 600,
        }
    }

    fn restarting(&self, actor: &str, cause: &str) {
        // Between runs, what crashed had only seen text whose secrets were hidden already.
        let Some(run) = self.run() else {
            return self
                .tell(EventKind::ActorRestarted { actor: actor.to_owned(), reason: cause.to_owned() });
        };
        let cause = run.services.secrets.hide(cause).into_owned();
        let agent = agent(&run, actor).unwrap_or_else(AgentId::orchestrator);
        let _ = run.log.append(&agent, Entry::Restarted { actor: actor.to_owned(), cause });
    }

    fn gave_up(&self, actor: &str, mut reason: String) {
        if let Some(server) = self.mcp_server(actor) {
            server.set_down(ServerState::Failed, &reason);
            return self.tell(EventKind::Warning { text: reason });
        }
        match actor {
            ui::ID => self.ui_lost.cancel(),
            scheduler::ID | outbox::ID if !self.is_interactive => self.ui_lost.cancel(),
            // The next run starts a new one.
            local_model::ID => self.state().local.iter_mut().for_each(|served| served.has_failed = true),
            _ => {}
        }
        let Some(run) = self.run() else { return self.tell(EventKind::Warning { text: reason }) };
        run.services.secrets.hide_in(&mut reason);
        match (agent(&run, actor), actor) {
            (Some(agent), _) => drop(run.fail(&agent, reason)),
            // The task can be finished without being watched or steered.
            (None, ui::ID | control::ID | scheduler::ID | outbox::ID) => {
                self.tell(EventKind::Warning { text: reason })
            }
            (None, _) => run.end(Outcome::Failed { reason }),
        }
    }
}

fn agent(run: &RunContext, actor: &str) -> Option<AgentId> {
    Some(actor.into()).filter(|agent| run.registry.agents.contains_key(agent))
}
