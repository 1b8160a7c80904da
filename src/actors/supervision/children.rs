//! Describes a supervisor's children as data. The data lives outside the supervisor, which can therefore crash too.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use ractor::{ActorCell, SpawnErr};
use tokio::time::Instant;

use super::restart_policy::RestartBackoff;
use super::supervisor;
use super::worker::{self, Address, Envelope, Worker};
use crate::messages::{ActorState, ActorView};

/// Decides what a child's crashes mean for the rest of the program.
pub trait CrashPolicy: Send + Sync {
    /// Returns a number that changes whenever this actor's work has moved on. A change resets its crash count.
    fn progress(&self, actor: &str) -> u64;
    /// Reports that the actor has crashed and will be restarted.
    fn restarting(&self, actor: &str, cause: &str);
    /// Reports that the actor is past its restart limit, and stays down.
    fn gave_up(&self, actor: &str, reason: String);
}

type Spawn = Arc<dyn Fn(ActorCell) -> BoxFuture<'static, Result<ActorCell, SpawnErr>> + Send + Sync>;

/// One child of a supervisor: how to start it, and what state it is in.
pub struct ChildSpec {
    pub(super) id: String,
    role: String,
    pub(super) spawn: Spawn,
    /// Makes the running instance panic.
    panic: Box<dyn Fn() + Send>,
    /// The child's own children, if it is a supervisor.
    set: Option<ChildSet>,
    pub(super) state: ChildState,
    pub(super) starts: u32,
    pub(super) backoff: RestartBackoff,
    /// The reason why the child is being killed. It is kept here because ractor does not pass it on.
    pub(super) kill_reason: Option<String>,
}

pub(super) enum ChildState {
    /// The child is to be started at this time.
    Due(Instant),
    Running(ActorCell),
    /// The child is past its restart limit.
    Failed,
}

impl ChildSpec {
    /// Describes a worker. `make` builds a new instance for the first start and for each restart.
    pub fn worker<W: Worker>(
        id: &str,
        role: &str,
        address: &Address<W::Message>,
        make: impl Fn() -> W + Send + Sync + 'static,
    ) -> Self {
        let own_address = address.clone();
        Self::new(
            id,
            role,
            address,
            Arc::new(move |parent| worker::spawn(make(), own_address.clone(), parent).boxed()),
        )
    }

    /// Describes a supervisor whose children are `set`.
    pub fn supervisor(id: &str, set: &ChildSet) -> Self {
        let own_set = set.clone();
        let spawn: Spawn = Arc::new(move |parent| supervisor::spawn(own_set.clone(), Some(parent)).boxed());
        Self { set: Some(set.clone()), ..Self::new(id, "supervisor", &set.supervisor, spawn) }
    }

    fn new<M: Send + 'static>(id: &str, role: &str, address: &Address<M>, spawn: Spawn) -> Self {
        let address = address.clone();
        Self {
            id: id.to_owned(),
            role: role.to_owned(),
            spawn,
            panic: Box::new(move || address.send(Envelope::Panic)),
            set: None,
            state: ChildState::Due(Instant::now()),
            starts: 0,
            backoff: RestartBackoff::default(),
            kill_reason: None,
        }
    }

    async fn shut_down(self, deadline: Instant) {
        let set = self.set.clone();
        let cell = self.cell().cloned();
        if let Some(set) = set {
            Box::pin(set.shut_down(deadline)).await;
        }
        let time_left = deadline.saturating_duration_since(Instant::now());
        if let Some(cell) = cell
            && (time_left == Duration::ZERO || cell.stop_and_wait(None, Some(time_left)).await.is_err())
        {
            cell.kill();
        }
    }

    pub(super) fn cell(&self) -> Option<&ActorCell> {
        if let ChildState::Running(cell) = &self.state { Some(cell) } else { None }
    }
}

/// A shared handle to the children of one supervisor.
#[derive(Clone, Default)]
pub struct ChildSet {
    children: Arc<Mutex<Vec<ChildSpec>>>,
    policy: Arc<Mutex<Option<Arc<dyn CrashPolicy>>>>,
    pub(super) supervisor: Address<()>,
}

impl ChildSet {
    /// Sets the crash policy, and adds children. They start in this order, and are shut down in reverse.
    pub fn with(self, policy: Arc<dyn CrashPolicy>, children: impl IntoIterator<Item = ChildSpec>) -> Self {
        *self.policy.lock() = Some(policy);
        self.children().extend(children);
        self
    }

    /// Starts this set's supervisor, with no parent above it.
    pub async fn start(&self) -> Result<ActorCell, SpawnErr> {
        supervisor::spawn(self.clone(), None).await
    }

    pub fn add(&self, child: ChildSpec) {
        self.children().push(child);
        self.supervisor.tell(());
    }

    /// Adds children that start before those that are there, and stop after them.
    pub fn prepend(&self, children: impl IntoIterator<Item = ChildSpec>) {
        self.children().splice(..0, children);
        self.supervisor.tell(());
    }

    pub fn contains(&self, id: &str) -> bool {
        self.children().iter().any(|child| child.id == id)
    }

    /// Removes a child and kills it at once. That does not count as a crash.
    pub fn remove(&self, id: &str) {
        let removed: Vec<ChildSpec> = self.children().extract_if(.., |child| child.id == id).collect();
        for cell in removed.iter().filter_map(ChildSpec::cell) {
            cell.kill();
        }
    }

    /// Crashes an actor anywhere below this set. With a cause, the actor is killed, and without one it panics.
    /// Returns whether the actor exists.
    pub fn crash(&self, id: &str, cause: Option<&str>) -> bool {
        self.children().iter_mut().any(|child| {
            if child.id != id {
                return child.set.as_ref().is_some_and(|set| set.crash(id, cause));
            }
            match (child.cell().cloned(), cause) {
                (Some(cell), Some(cause)) => {
                    child.kill_reason = Some(cause.to_owned());
                    cell.kill();
                }
                (Some(_), None) => (child.panic)(),
                (None, _) => {}
            }
            true
        })
    }

    /// Returns every actor below this set, parents first. The caller fills in the step and the idle time.
    pub fn view(&self, parent: Option<&str>) -> Vec<ActorView> {
        let mut views = Vec::new();
        for child in self.children().iter() {
            views.push(ActorView {
                id: child.id.clone(),
                role: child.role.clone(),
                parent: parent.map(str::to_owned),
                restarts: child.starts.saturating_sub(1),
                state: match child.state {
                    ChildState::Due(_) if child.starts > 0 => ActorState::Restarting,
                    ChildState::Due(_) | ChildState::Running(_) => ActorState::Running,
                    ChildState::Failed => ActorState::Failed,
                },
                step: String::new(),
                idle_ms: 0,
            });
            views.extend(child.set.iter().flat_map(|set| set.view(Some(&child.id))));
        }
        views
    }

    /// Removes one child and stops it gracefully, with all that is below it.
    pub async fn stop_child(&self, id: &str, deadline: Instant) {
        let child = self.children().extract_if(.., |child| child.id == id).next();
        if let Some(child) = child {
            child.shut_down(deadline).await;
        }
    }

    /// Stops the children, the last one first. Those that have not stopped by the deadline are killed.
    pub async fn shut_down(&self, deadline: Instant) {
        while let Some(child) = self.take_last() {
            child.shut_down(deadline).await;
        }
        // The policy may hold this set in turn, so dropping it breaks a reference cycle.
        self.policy.lock().take();
    }

    fn take_last(&self) -> Option<ChildSpec> {
        self.children().pop()
    }

    pub(super) fn children(&self) -> MutexGuard<'_, Vec<ChildSpec>> {
        self.children.lock()
    }

    pub(super) fn policy(&self) -> Option<Arc<dyn CrashPolicy>> {
        self.policy.lock().clone()
    }
}
