//! Keeps `llama-server` running for provider `local`.
//!
//! The sessions of a process that name the same model share one server. It is started when a call first needs it, and
//! ends when the last of those sessions lets go of its lease.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use super::listeners::Listeners;
use crate::actors::supervision::{Address, ChildSet, ChildSpec, Tasks, Worker};
use crate::config::{Config, Environment, LocalModel};
use crate::journal;
use crate::providers::{LocalQueue, LocalServer};
use crate::sandbox::KeeperPool;

/// The role of every local model's actor. It is also the id of the first such actor.
pub const ROLE: &str = "local_model";

/// The local models that this process serves.
pub struct LocalModels {
    actors: ChildSet,
    listeners: Listeners,
    served: Mutex<Vec<Weak<LocalModelLease>>>,
}

/// Keeps a server available. Dropping the last `Arc` of it ends the server.
pub struct LocalModelLease {
    server: Arc<ServedModel>,
    actors: ChildSet,
}

/// The state of one server, which outlasts the restarts of its actor.
struct ServedModel {
    actor: String,
    model: LocalModel,
    queue: Arc<LocalQueue>,
    keeper_pool: KeeperPool,
    hub_token: Option<SecretString>,
    listeners: Listeners,
    has_failed: AtomicBool,
}

impl LocalModels {
    pub fn new(actors: &ChildSet, listeners: &Listeners) -> Self {
        Self { actors: actors.clone(), listeners: listeners.clone(), served: Mutex::default() }
    }

    /// Returns a lease on the local model of these settings, if they name one. A server that has failed is replaced.
    pub fn lease(&self, config: &Config, env: &Environment) -> Option<Arc<LocalModelLease>> {
        let model = config.models.local()?;
        let mut served = self.served.lock();
        served.retain(|lease| lease.strong_count() > 0);
        let leases: Vec<Arc<LocalModelLease>> = served.iter().filter_map(Weak::upgrade).collect();
        if let Some(lease) = leases.iter().find(|lease| lease.serves(config)) {
            return Some(lease.clone());
        }
        let mut ids =
            (1..).map(|number| if number == 1 { ROLE.to_owned() } else { format!("{ROLE}:{number}") });
        let server = Arc::new(ServedModel {
            actor: ids.find(|id| leases.iter().all(|lease| lease.actor() != id))?,
            model: model.clone(),
            queue: Arc::default(),
            keeper_pool: KeeperPool::new(env, &config.secrets)
                .with_passed_variables(env, &config.turn_config.sandbox),
            hub_token: env.get("HF_TOKEN").map(SecretString::from),
            listeners: self.listeners.clone(),
            has_failed: AtomicBool::new(false),
        });
        let shared = server.clone();
        self.actors.add(ChildSpec::worker(&server.actor, ROLE, &Address::default(), move || {
            LocalModelActor(shared.clone())
        }));
        let lease = Arc::new(LocalModelLease { server, actors: self.actors.clone() });
        served.push(Arc::downgrade(&lease));
        Some(lease)
    }
}

impl LocalModelLease {
    /// Returns the id of the actor that runs the server.
    pub fn actor(&self) -> &str {
        &self.server.actor
    }

    /// Returns the queue in which calls wait for the server.
    pub fn queue(&self) -> Arc<LocalQueue> {
        self.server.queue.clone()
    }

    /// Returns whether this is a working server for the local model of these settings.
    pub fn serves(&self, config: &Config) -> bool {
        config.models.local() == Some(&self.server.model) && !self.server.has_failed.load(Ordering::Relaxed)
    }

    /// Makes the next run start a new server.
    pub fn mark_failed(&self) {
        self.server.has_failed.store(true, Ordering::Relaxed);
    }

    /// Lets go of the lease. If it was the last, this waits until the server's process has gone.
    pub async fn release(self: Arc<Self>) {
        let keeper_pool = self.server.keeper_pool.clone();
        let was_last = Arc::strong_count(&self) == 1;
        drop(self);
        if was_last {
            keeper_pool.shut_down().await;
        }
    }
}

impl Drop for LocalModelLease {
    fn drop(&mut self) {
        self.actors.remove(&self.server.actor);
    }
}

struct LocalModelActor(Arc<ServedModel>);

impl Worker for LocalModelActor {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        self.0.queue.forget_server();
        tasks.spawn_critical(self.0.clone().serve());
        Ok(())
    }
}

impl ServedModel {
    /// Runs the server, and returns why it ended, which gets it restarted. One that cannot start would fail in the same
    /// way again, so that fails the runs that need it.
    async fn serve(self: Arc<Self>) -> String {
        self.queue.wait_until_requested().await;
        self.show_step("loading the model");
        let hub_token = self.hub_token.as_ref().map(ExposeSecret::expose_secret);
        match LocalServer::start(&self.model, &self.keeper_pool, hub_token).await {
            Ok((server, remote)) => {
                self.show_step("");
                self.queue.set_server(remote);
                let cause = server.ended().await;
                self.queue.forget_server();
                cause
            }
            Err(reason) => {
                self.has_failed.store(true, Ordering::Relaxed);
                for user in self.listeners.users_of(&self.actor) {
                    user.fail_run(&reason);
                }
                std::future::pending().await
            }
        }
    }

    fn show_step(&self, step: &str) {
        for user in self.listeners.users_of(&self.actor) {
            user.show_step(&self.actor, step);
        }
    }
}
