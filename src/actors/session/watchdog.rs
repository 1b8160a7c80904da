//! The `watchdog` actor, which finds sub-agents that show no sign of life. A sub-agent is restarted at its first
//! stall, and times out at its second.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::RunContext;
use crate::actors::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal;
use crate::messages::{AgentId, Entry, Outcome};

pub const ID: &str = "watchdog";

pub struct Watchdog(Arc<RunContext>);

pub fn child(session: &Arc<RunContext>) -> ChildSpec {
    let session = session.clone();
    ChildSpec::worker(ID, ID, &Address::default(), move || Watchdog(session.clone()))
}

impl Worker for Watchdog {
    type Message = ();

    fn has_stopped(&self) -> bool {
        self.0.has_ended()
    }

    fn span(&self) -> tracing::Span {
        self.0.span.clone()
    }

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        self.handle((), tasks)
    }

    /// Handles the sub-agents that have stalled, and then sleeps until the first moment at which another could have.
    fn handle(&mut self, (): (), tasks: &mut Tasks<()>) -> journal::Result<()> {
        let now = Instant::now();
        let timeout = Duration::from_secs(self.0.turn_config.delegate_timeout_seconds);
        let mut next = now + timeout;
        for (actor, last_heartbeat) in self.0.registry.progress_table.watched() {
            match AgentId::from(actor.as_str()) {
                agent if agent.is_orchestrator() => {}
                agent if last_heartbeat + timeout <= now => self.handle_stall(&agent, timeout)?,
                _ => next = next.min(last_heartbeat + timeout),
            }
        }
        tasks.spawn(tokio::time::sleep_until(next));
        Ok(())
    }
}

impl Watchdog {
    fn handle_stall(&self, agent: &AgentId, timeout: Duration) -> journal::Result<()> {
        let RunContext { log, registry, actors, .. } = &*self.0;
        let silence = format!("no sign of life for {} s (delegate_timeout_seconds)", timeout.as_secs());
        registry.progress_table.mark_waiting(agent.as_str(), "stalled");
        if log.latest(Some(agent), &["stalled"])?.is_some() {
            return log.append(
                agent,
                Entry::Ended(Outcome::TimedOut { reason: format!("it stalled twice, with {silence}") }),
            );
        }
        log.append(agent, Entry::Stalled)?;
        actors.crash(agent.as_str(), Some(&format!("it stalled, with {silence}")));
        Ok(())
    }
}
