//! Holds what the actors of a running session share. The session's state is not here, but in the journal.

use std::sync::Arc;
use std::time::Duration;

use super::channel::SessionChannel;
use super::limits::LimitTracker;
use super::registry::ActorRegistry;
use super::resume_guard::ResumeGuard;
use super::services::Isolation;
use crate::actors::supervision::ChildSet;
use crate::journal::{self, FeedUpdate, SessionInfo, SessionJournal};
use crate::messages::{AgentId, Entry, Event, EventKind, Outcome, TurnConfig};
use crate::providers::Models;
use crate::tools::ToolServices;
use crate::traces::Exporter;

/// When nothing has been under way for this long, the agents have done all that they can.
const IDLE_PERIOD: Duration = Duration::from_millis(100);

/// The settings, services and addresses that all the actors of one run use.
pub struct RunContext {
    pub info: SessionInfo,
    pub turn_config: TurnConfig,
    /// Whether this process has not run the session since it took hold of it.
    pub is_first_run_here: bool,
    pub log: SessionJournal,
    pub models: Models,
    /// This sends the run's trace, if a collector is set.
    pub exporter: Option<Arc<tokio::sync::Mutex<Exporter>>>,
    pub limit_tracker: LimitTracker,
    /// The services of the session's workspace. An agent's own come from [`Self::services_of`].
    pub services: Arc<ToolServices>,
    pub isolation: Isolation,
    pub registry: Arc<ActorRegistry>,
    pub resume_guard: Arc<ResumeGuard>,
    pub channel: Arc<SessionChannel>,
    /// The part of the tree that is this run's.
    pub actors: ChildSet,
    /// The span within which all of the run's actors log.
    pub span: tracing::Span,
}

impl RunContext {
    /// Returns the services of the workspace in which this agent works.
    pub fn services_of(&self, agent: &AgentId) -> Arc<ToolServices> {
        self.isolation.services_of(agent).unwrap_or_else(|| self.services.clone())
    }

    /// Ends the run. From here on nothing is stored, and so nothing is started.
    pub fn end(&self, outcome: Outcome) {
        self.log.close();
        self.registry.set_outcome(outcome);
    }

    pub fn has_ended(&self) -> bool {
        self.registry.outcome.borrow().is_some()
    }

    /// Fails an agent. The orchestrator's failure ends the run, and a sub-agent's is reported to its parent.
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
            self.channel.responders.hold_question(false).await;
            tokio::select! {
                () = self.limit_tracker.until_idle_for(IDLE_PERIOD) => return,
                () = self.channel.responders.until_present() => {}
            }
        }
    }

    /// Sends the session's followers an event that is not stored.
    pub fn preview(&self, agent: Option<&AgentId>, kind: EventKind) {
        self.channel.send(FeedUpdate::live(Event::now(&self.info.id, agent, kind)));
    }
}
