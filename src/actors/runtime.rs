//! The part of the supervision tree that all the sessions of a process share: the local model, the scheduler, the
//! outbox, the HTTP server and the chat channels. Each session has a tree of its own beside it.

use std::io;
use std::sync::Arc;

use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::listeners::Listeners;
use super::local_model::{self, LocalModels};
use crate::actors::supervision::{ChildSet, CrashPolicy};
use crate::messages::ActorView;

pub(super) const CHANNEL_ROLE: &str = "channel";

/// Owns the actors that all the sessions of a process share.
pub struct Runtime {
    pub(super) actors: ChildSet,
    pub(super) local_models: LocalModels,
    pub(super) listeners: Listeners,
    is_started: OnceCell<()>,
    scheduler_lost: CancellationToken,
}

/// Passes the crashes of shared actors on to the sessions that use them.
struct SharedCrashPolicy {
    listeners: Listeners,
    since: Instant,
    scheduler_lost: CancellationToken,
}

impl Runtime {
    /// Creates the runtime without starting anything, so that a command which runs no session pays nothing for it.
    pub fn new() -> Arc<Self> {
        let listeners = Listeners::default();
        let scheduler_lost = CancellationToken::new();
        let policy = SharedCrashPolicy {
            listeners: listeners.clone(),
            since: Instant::now(),
            scheduler_lost: scheduler_lost.clone(),
        };
        let actors = ChildSet::default().with(Arc::new(policy), []);
        Arc::new(Self {
            local_models: LocalModels::new(&actors, &listeners),
            actors,
            listeners,
            is_started: OnceCell::new(),
            scheduler_lost,
        })
    }

    /// Starts the supervisor, unless it is running.
    pub(super) async fn start(&self) -> io::Result<()> {
        let start = || async { self.actors.start().await.map(drop).map_err(io::Error::other) };
        self.is_started.get_or_try_init(start).await.map(drop)
    }

    /// Resolves if the scheduler, the outbox or the HTTP server is past its restart limit.
    pub async fn scheduler_lost(&self) {
        self.scheduler_lost.cancelled().await;
    }

    pub(super) fn view(&self) -> Vec<ActorView> {
        self.actors.view(None)
    }
}

impl CrashPolicy for SharedCrashPolicy {
    /// Adds up the progress that the actor's users report, so any reply in any of their sessions counts for the local
    /// model. For the other actors, a period without a crash counts too.
    fn progress(&self, actor: &str) -> u64 {
        let users = self.listeners.users_of(actor);
        match users.is_empty() {
            true => self.since.elapsed().as_secs() / 10,
            false => users.iter().map(|user| user.progress(actor)).sum(),
        }
    }

    fn restarting(&self, actor: &str, cause: &str) {
        for user in self.listeners.users_of(actor) {
            user.restarting(actor, cause);
        }
    }

    fn gave_up(&self, actor: &str, reason: String) {
        // The daemon can do without these two.
        if !actor.starts_with(local_model::ROLE) && !actor.starts_with(CHANNEL_ROLE) {
            self.scheduler_lost.cancel();
        }
        for user in self.listeners.users_of(actor) {
            user.gave_up(actor, reason.clone());
        }
    }
}
