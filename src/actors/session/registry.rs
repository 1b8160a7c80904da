//! Connects the journal to the actors: each stored entry wakes the actors that must read it.

use std::sync::atomic::{AtomicBool, Ordering};

use dashmap::DashMap;
use tokio::sync::{broadcast, watch};

use super::mailboxes::{AgentMessage, DispatcherMessage, JobsMessage, RemindersMessage, ToolRunnerMessage};
use super::progress::ProgressTable;
use crate::actors::supervision::Address;
use crate::journal::{self, FeedUpdate, Listener};
use crate::messages::{AgentId, Entry, Event, EventKind, Outcome, Seq, SessionId};

/// Holds the addresses of a run's actors, their progress, and the run's outcome.
pub struct ActorRegistry {
    pub agents: DashMap<AgentId, Address<AgentMessage>>,
    pub dispatcher: Address<DispatcherMessage>,
    pub jobs: Address<JobsMessage>,
    pub reminders: Address<RemindersMessage>,
    pub tool_runner: Address<ToolRunnerMessage>,
    pub updates: broadcast::Sender<FeedUpdate>,
    pub progress_table: ProgressTable,
    /// The run's outcome. It is set once, when the run is over.
    pub outcome: watch::Sender<Option<Outcome>>,
    /// Whether the run is over because the journal has failed.
    pub has_storage_failed: AtomicBool,
}

impl ActorRegistry {
    pub fn new(updates: broadcast::Sender<FeedUpdate>) -> Self {
        Self {
            agents: DashMap::new(),
            dispatcher: Address::default(),
            jobs: Address::default(),
            reminders: Address::default(),
            tool_runner: Address::default(),
            updates,
            progress_table: ProgressTable::default(),
            outcome: watch::Sender::new(None),
            has_storage_failed: AtomicBool::new(false),
        }
    }

    pub fn wake(&self, agent: &AgentId) {
        if let Some(address) = self.agents.get(agent) {
            address.tell(AgentMessage::Wake);
        }
    }

    /// Shows what an agent waits for, in the progress table and to the session's followers.
    pub fn show_status(&self, session: &SessionId, agent: &AgentId, text: String) {
        self.progress_table.mark_waiting(agent.as_str(), &text);
        let _ =
            self.updates.send(FeedUpdate::live(Event::now(session, Some(agent), EventKind::Status { text })));
    }

    /// Sets the run's outcome, unless it already has one.
    pub fn set_outcome(&self, outcome: Outcome) {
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
                        self.reminders.tell(RemindersMessage::Replied);
                    }
                }
                Entry::CallFinished { tool, .. } if tool == "remind" => {
                    self.reminders.tell(RemindersMessage::Wake)
                }
                // The run is over, so the dispatcher need not read through it.
                Entry::Ended(_) if agent.is_orchestrator() => {}
                Entry::Delegated { .. } | Entry::Ended(_) => self.dispatcher.tell(DispatcherMessage::Wake),
                Entry::Launched(_) => self.jobs.tell(JobsMessage::Wake),
                // These leave an agent with nothing new to do.
                Entry::CallStarted { .. } | Entry::Intent { .. } | Entry::HookStarted { .. } => continue,
                _ => {}
            }
            self.wake(agent);
        }
        // It is no error that nobody is listening.
        let _ = self.updates.send(FeedUpdate::Stored(last));
    }

    fn failed(&self, error: &journal::Error) {
        self.has_storage_failed.fetch_or(self.outcome.borrow().is_none(), Ordering::SeqCst);
        self.set_outcome(error.pause());
    }
}
