//! Decides what it means for a session when an actor crashes, and when an actor is past its restart limit.

use std::sync::Arc;

use super::context::RunContext;
use super::control;
use super::host::{SessionHost, UI_ACTOR};
use super::python_kernel;
use crate::actors::listeners::SharedActorListener;
use crate::actors::local_model;
use crate::actors::supervision::{ChildSet, ChildSpec, CrashPolicy};
use crate::messages::{AgentId, Entry, EventKind, Outcome, ServerState};

impl SessionHost {
    /// Adds these children to a set, whose crashes this host then judges.
    pub(super) fn supervise(self: &Arc<Self>, set: &ChildSet, children: Vec<ChildSpec>) -> ChildSet {
        set.clone().with(self.clone(), children)
    }

    /// Returns a supervisor of this set, with these children added to it.
    pub(super) fn supervisor(
        self: &Arc<Self>,
        id: &str,
        set: &ChildSet,
        children: Vec<ChildSpec>,
    ) -> ChildSpec {
        ChildSpec::supervisor(id, &self.supervise(set, children))
    }

    fn is_own_local_model(&self, actor: &str) -> bool {
        self.state.lock().local_model.as_ref().is_some_and(|lease| lease.actor() == actor)
    }

    /// Returns whether this is the scheduler or the outbox.
    fn is_scheduling(&self, actor: &str) -> bool {
        !actor.starts_with(local_model::ROLE) && self.runtime.actors.contains(actor)
    }
}

impl CrashPolicy for SessionHost {
    /// For an agent, only a stored reply of its own counts as progress. For an MCP server, an answered call counts,
    /// and for the other actors any agent's reply does. Except for agents and a run's local model, a period without a
    /// crash counts too.
    fn progress(&self, actor: &str) -> u64 {
        let seconds = self.since.elapsed().as_secs();
        if let Some(server) = self.mcp_server(actor) {
            return server.answered_calls() + seconds / 60;
        }
        let Some(run) = self.current_run() else { return seconds / 10 };
        let progress_table = &run.registry.progress_table;
        match agent_named(&run, actor) {
            Some(_) => progress_table.get(actor).map_or(0, |heartbeat| heartbeat.replies),
            None if self.is_own_local_model(actor) => progress_table.replies(),
            None => progress_table.replies() + seconds / 600,
        }
    }

    fn restarting(&self, actor: &str, cause: &str) {
        let Some(run) = self.current_run() else {
            // Between runs, an actor has seen only text whose secrets were hidden already.
            return self
                .emit_live(EventKind::ActorRestarted { actor: actor.to_owned(), reason: cause.to_owned() });
        };
        let cause = run.services.secrets.hide(cause).into_owned();
        let agent = agent_named(&run, actor).unwrap_or_else(AgentId::orchestrator);
        // A failed write stops the session by itself.
        let _ = run.log.append(&agent, Entry::Restarted { actor: actor.to_owned(), cause });
    }

    fn gave_up(&self, actor: &str, mut reason: String) {
        if let Some(server) = self.mcp_server(actor) {
            server.set_down(ServerState::Failed, &reason);
            return self.emit_live(EventKind::Warning { text: reason });
        }
        if let Some(agent) = python_kernel::owner(actor) {
            self.kernels.forget(&agent);
            return self.emit_live(EventKind::Warning { text: reason });
        }
        if actor == UI_ACTOR {
            self.ui_lost.cancel();
        }
        if let Some(lease) = self.state.lock().local_model.as_ref().filter(|lease| lease.actor() == actor) {
            lease.mark_failed();
        }
        let Some(run) = self.current_run() else {
            return self.emit_live(EventKind::Warning { text: reason });
        };
        run.services.secrets.hide_in(&mut reason);
        let isolated = run.isolation.all_services();
        let mut language_servers =
            isolated.iter().chain([&run.services]).flat_map(|services| services.language_servers.all());
        if let Some(agent) = agent_named(&run, actor) {
            let _ = run.fail(&agent, reason);
        } else if let Some(server) =
            language_servers.find(|server| super::language_server::id(server) == actor)
        {
            server.give_up(reason);
        } else if matches!(actor, UI_ACTOR | control::ID) || self.is_scheduling(actor) {
            // The task can be finished without being watched or steered.
            self.emit_live(EventKind::Warning { text: reason });
        } else {
            run.end(Outcome::Failed { reason });
        }
    }
}

impl SharedActorListener for SessionHost {
    fn uses(&self, actor: &str) -> bool {
        self.is_own_local_model(actor)
            || (self.channel.is_interactive && !actor.starts_with(local_model::ROLE))
    }

    fn show_step(&self, actor: &str, step: &str) {
        if let Some(run) = self.current_run() {
            run.registry.progress_table.mark_waiting(actor, step);
        }
    }

    fn fail_run(&self, reason: &str) {
        if let Some(run) = self.current_run() {
            run.end(Outcome::Failed { reason: run.services.secrets.hide(reason).into_owned() });
        }
    }

    fn notify_stored(&self) {
        self.channel.notify_stored();
    }
}

fn agent_named(run: &RunContext, actor: &str) -> Option<AgentId> {
    let agent = AgentId::from(actor);
    run.registry.agents.contains_key(&agent).then_some(agent)
}
