//! The progress table: what each actor is doing, and when it last showed a sign of life.

use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use tokio::time::Instant;

#[derive(Default)]
pub struct ProgressTable {
    table: DashMap<String, Heartbeat>,
    replies: AtomicU64,
}

#[derive(Clone)]
pub struct Heartbeat {
    pub step: String,
    pub last: Instant,
    /// Whether silence would be a stall. It is not while the wait has a limit of its own, as a command has.
    pub is_watched: bool,
    pub replies: u64,
}

impl Default for Heartbeat {
    fn default() -> Self {
        Self { step: String::new(), last: Instant::now(), is_watched: false, replies: 0 }
    }
}

impl ProgressTable {
    /// The actor is in a step that must show signs of life.
    pub fn watch(&self, actor: &str, step: &str) {
        self.set(actor, step, true);
    }

    /// The actor waits for something that has its own limit.
    pub fn mark_waiting(&self, actor: &str, step: &str) {
        self.set(actor, step, false);
    }

    pub fn count_reply(&self, agent: &str) {
        self.table.entry(agent.to_owned()).or_default().replies += 1;
        self.replies.fetch_add(1, Ordering::Relaxed);
    }

    /// The replies that all agents have stored.
    pub fn replies(&self) -> u64 {
        self.replies.load(Ordering::Relaxed)
    }

    pub fn get(&self, actor: &str) -> Option<Heartbeat> {
        self.table.get(actor).map(|pulse| pulse.clone())
    }

    /// The watched actors, each with its last sign of life.
    pub fn watched(&self) -> Vec<(String, Instant)> {
        self.table
            .iter()
            .filter(|pulse| pulse.is_watched)
            .map(|pulse| (pulse.key().clone(), pulse.last))
            .collect()
    }

    pub fn forget(&self, actor: &str) {
        self.table.remove(actor);
    }

    fn set(&self, actor: &str, step: &str, is_watched: bool) {
        let mut pulse = self.table.entry(actor.to_owned()).or_default();
        step.clone_into(&mut pulse.step);
        (pulse.last, pulse.is_watched) = (Instant::now(), is_watched);
    }
}
