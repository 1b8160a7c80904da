//! Connects the journal to the actors: each stored entry rings whoever must look at it.

use std::sync::atomic::{AtomicBool, Ordering};

use dashmap::DashMap;
use tokio::sync::{broadcast, watch};

use super::progress::ProgressTable;
use super::supervision::Address;
use super::{agent, background_jobs, dispatcher, reminders, tool_runner};
use crate::journal::{self, FeedUpdate, Listener};
use crate::messages::{AgentId, Entry, Event, EventKind, Outcome, Seq, SessionId};

pub struct ActorRegistry {
    pub agents: DashMap<AgentId, Address<agent::Message>>,
    pub dispatcher: Address<dispatcher::Message>,
    pub jobs: Address<background_jobs::Message>,
    pub reminders: Address<reminders::Message>,
    pub tool_runner: Address<tool_runner::Message>,
    pub signals: broadcast::Sender<FeedUpdate>,
    pub progress_table: ProgressTable,
    /// Set once, when the run is over.
    pub outcome: watch::Sender<Option<Outcome>>,
    /// Whether that is because the journal has failed.
    pub has_storage_failed: AtomicBool,
}

impl ActorRegistry {
    pub fn new(signals: broadcast::Sender<FeedUpdate>) -> Self {
        Self {
            agents: DashMap::new(),
            dispatcher: Address::default(),
            jobs: Address::default(),
            reminders: Address::default(),
            tool_runner: Address::default(),
            signals,
            progress_table: ProgressTable::default(),
            outcome: watch::Sender::new(None),
            has_storage_failed: AtomicBool::new(false),
        }
    }

    pub fn ring(&self, agent: &AgentId) {
        if let Some(address) = self.agents.get(agent) {
            address.tell(agent::Message::Wake);
        }
    }

    /// Says what an agent waits for.
    pub fn show(&self, session: &SessionId, agent: &AgentId, text: String) {
        self.progress_table.mark_waiting(agent.as_str(), &text);
        let _ =
            self.signals.send(FeedUpdate::Live(Event::now(session, Some(agent), EventKind::Status { text })));
    }

    /// The first outcome stands.
    pub fn conclude(&self, outcome: Outcome) {
        self.outcome.send_modify(|current| *current = current.take().or(Some(outcome)));
    }
}

impl Listener for ActorRegistry {
    fn stored(&self, entries: &[(AgentId, Entry)], last: Seq) {
        for (agent, entry) in entries {
            match entry {
                Entry::Replied { .. } => {
                    self.progress_table.count_reply(agent.as_str());
                    if agent.is_orchestrator() {
                        self.reminders.tell(reminders::Message::Heard);
                    }
                }
                Entry::CallFinished { tool, .. } if tool == "remind" => {
                    self.reminders.tell(reminders::Message::Look)
                }
                // The run is over, so the dispatcher need not read through it.
                Entry::Ended(_) if agent.is_orchestrator() => {}
                Entry::Delegated { .. } | Entry::Ended(_) => self.dispatcher.tell(dispatcher::Message::Look),
                Entry::Launched(_) => self.jobs.tell(background_jobs::Message::Look),
                // These leave an agent with nothing new to do.
                Entry::CallStarted { .. } | Entry::Intent { .. } => continue,
                _ => {}
            }
            self.ring(agent);
        }
        // Nobody need be listening.
        let _ = self.signals.send(FeedUpdate::Stored(last));
    }

    fn failed(&self, error: &journal::Error) {
        self.has_storage_failed.fetch_or(self.outcome.borrow().is_none(), Ordering::SeqCst);
        self.conclude(error.pause());
    }
}
