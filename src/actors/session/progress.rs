//! Records what each actor is doing, and when it last showed a sign of life. The watchdog and `hakase tree` read
//! that.

use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use tokio::time::Instant;

#[derive(Default)]
pub struct ProgressTable {
    table: DashMap<String, Heartbeat>,
    replies: AtomicU64,
}

/// One actor's row in the progress table.
#[derive(Clone)]
pub struct Heartbeat {
    /// What the actor is doing, in words for the user.
    pub step: String,
    /// The time of the actor's last sign of life.
    pub last: Instant,
    /// Whether silence would be a stall. It is not while the wait has a limit of its own, as a command has.
    pub is_watched: bool,
    /// The number of replies that this agent has stored during the run.
    pub replies: u64,
}

impl Default for Heartbeat {
    fn default() -> Self {
        Self { step: String::new(), last: Instant::now(), is_watched: false, replies: 0 }
    }
}

impl ProgressTable {
    /// Records a sign of life, and that the actor is in a step where silence would be a stall.
    pub fn watch(&self, actor: &str, step: &str) {
        self.set(actor, step, true);
    }

    /// Records that the actor waits for something that has its own limit, so the watchdog leaves it alone.
    pub fn mark_waiting(&self, actor: &str, step: &str) {
        self.set(actor, step, false);
    }

    pub fn count_reply(&self, agent: &str) {
        self.table.entry(agent.to_owned()).or_default().replies += 1;
        self.replies.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns the number of replies that all agents have stored during the run.
    pub fn replies(&self) -> u64 {
        self.replies.load(Ordering::Relaxed)
    }

    pub fn get(&self, actor: &str) -> Option<Heartbeat> {
        self.table.get(actor).map(|heartbeat| heartbeat.clone())
    }

    /// Returns the watched actors, each with the time of its last sign of life.
    pub fn watched(&self) -> Vec<(String, Instant)> {
        self.table
            .iter()
            .filter(|heartbeat| heartbeat.is_watched)
            .map(|heartbeat| (heartbeat.key().clone(), heartbeat.last))
            .collect()
    }

    pub fn forget(&self, actor: &str) {
        self.table.remove(actor);
    }

    fn set(&self, actor: &str, step: &str, is_watched: bool) {
        let mut heartbeat = self.table.entry(actor.to_owned()).or_default();
        step.clone_into(&mut heartbeat.step);
        heartbeat.last = Instant::now();
        heartbeat.is_watched = is_watched;
    }
}
