//! What the actors of a running session share. None of it is state: that is in the journal.

use std::sync::Arc;
use std::time::Duration;

use super::limits::LimitTracker;
use super::registry::ActorRegistry;
use super::resume_guard::ResumeGuard;
use super::stage::SessionHost;
use super::supervision::ChildSet;
use crate::journal::{self, FeedUpdate, SessionInfo, SessionJournal};
use crate::messages::{AgentId, Entry, Event, EventKind, Outcome, TurnConfig};
use crate::providers::Models;
use crate::tools::ToolServices;

/// With nothing under way for this long, the agents have done all that they can.
const QUIET: Duration = Duration::from_millis(100);

pub struct RunContext {
    pub info: SessionInfo,
    pub terms: TurnConfig,
    pub log: SessionJournal,
    pub models: Models,
    pub limit_tracker: LimitTracker,
    pub services: Arc<ToolServices>,
    pub registry: Arc<ActorRegistry>,
    pub resume_guard: Arc<ResumeGuard>,
    pub stage: Arc<SessionHost>,
    /// The part of the tree that is this run's.
    pub branch: ChildSet,
}

impl RunContext {
    /// Ends the run. From here on nothing is stored, and so nothing is started.
    pub fn end(&self, outcome: Outcome) {
        self.log.close();
        self.registry.conclude(outcome);
    }

    pub fn has_ended(&self) -> bool {
        self.registry.outcome.borrow().is_some()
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
                () = self.limit_tracker.until_idle_for(QUIET) => return,
                () = self.stage.audience.until_present() => {}
            }
        }
    }

    /// Shows something that is not stored.
    pub fn preview(&self, agent: Option<&AgentId>, kind: EventKind) {
        self.stage.signal(FeedUpdate::Live(Event::now(&self.info.id, agent, kind)));
    }
}
