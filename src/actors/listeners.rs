//! Tells sessions what happens to the actors that they share.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::actors::supervision::CrashPolicy;

/// A session's side of the actors that the whole process shares.
pub trait SharedActorListener: CrashPolicy {
    /// Returns whether the session depends on this actor, or shows it to its user.
    fn uses(&self, actor: &str) -> bool;
    /// Shows what the actor is doing.
    fn show_step(&self, actor: &str, step: &str);
    /// Ends the session's run, which cannot go on without the actor.
    fn fail_run(&self, reason: &str);
    /// Tells those who follow the session that its journal may have grown.
    fn notify_stored(&self);
}

/// The sessions of this process. One that has been dropped leaves the list by itself.
#[derive(Clone, Default)]
pub struct Listeners(Arc<Mutex<Vec<Weak<dyn SharedActorListener>>>>);

impl Listeners {
    pub fn add(&self, listener: Weak<dyn SharedActorListener>) {
        let mut listeners = self.0.lock();
        listeners.retain(|other| other.strong_count() > 0);
        listeners.push(listener);
    }

    /// Returns the sessions that use this shared actor.
    pub fn users_of(&self, actor: &str) -> Vec<Arc<dyn SharedActorListener>> {
        let all: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        all.into_iter().filter(|listener| listener.uses(actor)).collect()
    }
}
