//! What the actors of a running session share. None of it is state: that is in the journal.

use std::sync::Arc;
use std::time::Duration;

use super::meter::Meter;
use super::probation::Probation;
use super::stage::Stage;
use super::supervision::Branch;
use super::switchboard::Switchboard;
use crate::journal::{self, Log, SessionInfo, Signal};
use crate::messages::{AgentId, Entry, Event, EventKind, Outcome, Terms};
use crate::providers::Models;
use crate::tools::Workbench;

/// With nothing under way for this long, the agents have done all that they can.
const QUIET: Duration = Duration::from_millis(100);

pub struct Session {
    pub info: SessionInfo,
    pub terms: Terms,
    pub log: Log,
    pub models: Models,
    pub meter: Meter,
    pub bench: Arc<Workbench>,
    pub board: Arc<Switchboard>,
    pub probation: Arc<Probation>,
    pub stage: Arc<Stage>,
    /// The part of the tree that is this run's.
    pub branch: Branch,
}

impl Session {
    /// Ends the run. From here on nothing is stored, and so nothing is started.
    pub fn end(&self, outcome: Outcome) {
        self.log.close();
        self.board.conclude(outcome);
    }

    pub fn has_ended(&self) -> bool {
        self.board.outcome.borrow().is_some()
    }

    /// The orchestrator's failure is the session's. A sub-agent's is reported to its parent.
    pub fn fail(&self, agent: &AgentId, reason: String) -> journal::Result<()> {
        if agent.is_orchestrator() {
            self.end(Outcome::Failed { reason });
            return Ok(());
        }
        self.log.append(agent, Entry::Ended(Outcome::Failed { reason }))
    }

    /// Resolves once nobody is there to answer, and a pause would cut nothing off.
    pub async fn until_alone_and_idle(&self) {
        loop {
            self.stage.audience.hold_question(false).await;
            tokio::select! {
                () = self.meter.until_idle_for(QUIET) => return,
                () = self.stage.audience.until_present() => {}
            }
        }
    }

    /// Shows something that is not stored.
    pub fn preview(&self, agent: Option<&AgentId>, kind: EventKind) {
        self.stage.signal(Signal::Live(Event::now(&self.info.id, agent, kind)));
    }
}
