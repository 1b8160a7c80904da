//! Finds sub-agents with no sign of life. The first stall costs a restart, and the second the task.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::session::RunContext;
use super::supervision::{Address, ChildSpec, Tasks, Worker};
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

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        self.handle((), tasks)
    }

    /// Sleeps until the first moment at which anybody could have stalled.
    fn handle(&mut self, (): (), tasks: &mut Tasks<()>) -> journal::Result<()> {
        let (now, patience) = (Instant::now(), Duration::from_secs(self.0.terms.delegate_timeout_seconds));
        let mut next = now + patience;
        for (actor, last_sign) in self.0.registry.progress_table.watched() {
            match AgentId::from(actor.as_str()) {
                agent if agent.is_orchestrator() => {}
                agent if last_sign + patience <= now => self.stalled(&agent, patience)?,
                _ => next = next.min(last_sign + patience),
            }
        }
        tasks.spawn(tokio::time::sleep_until(next));
        Ok(())
    }
}

impl Watchdog {
    fn stalled(&self, agent: &AgentId, patience: Duration) -> journal::Result<()> {
        let RunContext { log, registry: board, branch, .. } = &*self.0;
        let silence = format!("no sign of life for {} s (delegate_timeout_seconds)", patience.as_secs());
        board.progress_table.mark_waiting(agent.as_str(), "stalled");
        if log.latest(Some(agent), &["stalled"])?.is_some() {
            return log.append(
                agent,
                Entry::Ended(Outcome::TimedOut { reason: format!("it stalled twice, with {silence}") }),
            );
        }
        log.append(agent, Entry::Stalled)?;
        branch.crash(agent.as_str(), Some(&format!("it stalled, with {silence}")));
        Ok(())
    }
}
