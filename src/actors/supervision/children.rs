//! A supervisor's children, as data. It lives outside the supervisor, which can therefore crash too.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ractor::{ActorCell, SpawnErr};
use tokio::time::Instant;

use super::restart_policy::RestartBackoff;
use super::supervisor;
use super::worker::{self, Address, Envelope, Worker};
use crate::messages::{ActorState, ActorView};

/// Decides what a child's crashes mean for the rest of the program.
pub trait CrashPolicy: Send + Sync {
    /// A number that changes whenever this actor's work has moved on.
    fn progress(&self, actor: &str) -> u64;
    fn restarting(&self, actor: &str, cause: &str);
    /// The actor is past its restart limit, and stays down.
    fn gave_up(&self, actor: &str, reason: String);
}

type Spawn = Arc<dyn Fn(ActorCell) -> BoxFuture<'static, Result<ActorCell, SpawnErr>> + Send + Sync>;

pub struct ChildSpec {
    pub(super) id: String,
    role: &'static str,
    pub(super) spawn: Spawn,
    panic: Box<dyn Fn() + Send>,
    /// Its own children, if it is a supervisor.
    branch: Option<ChildSet>,
    pub(super) life: ChildState,
    pub(super) starts: u32,
    pub(super) streak: RestartBackoff,
    /// Why it is being killed; ractor does not pass that on.
    pub(super) doom: Option<String>,
}

pub(super) enum ChildState {
    Due(Instant),
    Running(ActorCell),
    Failed,
}

impl ChildSpec {
    /// `make` builds each incarnation.
    pub fn worker<W: Worker>(
        id: &str,
        role: &'static str,
        address: &Address<W::Message>,
        make: impl Fn() -> W + Send + Sync + 'static,
    ) -> Self {
        let to_point = address.clone();
        Self::new(
            id,
            role,
            address,
            Arc::new(move |parent| worker::spawn(make(), to_point.clone(), parent).boxed()),
        )
    }

    pub fn supervisor(id: &str, branch: &ChildSet) -> Self {
        let to_run = branch.clone();
        let spawn: Spawn = Arc::new(move |parent| supervisor::spawn(to_run.clone(), Some(parent)).boxed());
        Self { branch: Some(branch.clone()), ..Self::new(id, "supervisor", &branch.supervisor, spawn) }
    }

    fn new<M: Send + 'static>(id: &str, role: &'static str, address: &Address<M>, spawn: Spawn) -> Self {
        let address = address.clone();
        Self {
            id: id.to_owned(),
            role,
            spawn,
            panic: Box::new(move || address.send(Envelope::Panic)),
            branch: None,
            life: ChildState::Due(Instant::now()),
            starts: 0,
            streak: RestartBackoff::default(),
            doom: None,
        }
    }

    async fn shut_down(self, deadline: Instant) {
        let (branch, cell) = (self.branch.clone(), self.cell().cloned());
        if let Some(branch) = branch {
            Box::pin(branch.shut_down(deadline)).await;
        }
        let patience = deadline.saturating_duration_since(Instant::now());
        if let Some(cell) = cell
            && (patience == Duration::ZERO || cell.stop_and_wait(None, Some(patience)).await.is_err())
        {
            cell.kill();
        }
    }

    pub(super) fn cell(&self) -> Option<&ActorCell> {
        if let ChildState::Running(cell) = &self.life { Some(cell) } else { None }
    }
}

#[derive(Clone, Default)]
pub struct ChildSet {
    children: Arc<Mutex<Vec<ChildSpec>>>,
    guardian: Arc<Mutex<Option<Arc<dyn CrashPolicy>>>>,
    pub(super) supervisor: Address<()>,
}

impl ChildSet {
    /// Children start in this order, and are shut down in reverse.
    pub fn with(self, guardian: Arc<dyn CrashPolicy>, children: impl IntoIterator<Item = ChildSpec>) -> Self {
        *self.guardian.lock().unwrap_or_else(PoisonError::into_inner) = Some(guardian);
        self.children().extend(children);
        self
    }

    /// Starts this branch's supervisor with nothing above it.
    pub async fn start(&self) -> Result<ActorCell, SpawnErr> {
        supervisor::spawn(self.clone(), None).await
    }

    pub fn add(&self, child: ChildSpec) {
        self.children().push(child);
        self.supervisor.tell(());
    }

    pub fn remove(&self, id: &str) {
        let removed: Vec<ChildSpec> = self.children().extract_if(.., |child| child.id == id).collect();
        removed.iter().filter_map(ChildSpec::cell).for_each(ActorCell::kill);
    }

    /// Crashes an actor anywhere below, by a kill with this cause or by a panic. Returns whether it exists.
    pub fn crash(&self, id: &str, cause: Option<&str>) -> bool {
        self.children().iter_mut().any(|child| {
            if child.id != id {
                return child.branch.as_ref().is_some_and(|branch| branch.crash(id, cause));
            }
            match (child.cell().cloned(), cause) {
                (Some(cell), Some(cause)) => {
                    child.doom = Some(cause.to_owned());
                    cell.kill();
                }
                (Some(_), None) => (child.panic)(),
                (None, _) => {}
            }
            true
        })
    }

    /// Every actor below, parents first. The step and the idle time are left for the caller.
    pub fn view(&self, parent: Option<&str>) -> Vec<ActorView> {
        let mut views = Vec::new();
        for child in self.children().iter() {
            views.push(ActorView {
                id: child.id.clone(),
                role: child.role.to_owned(),
                parent: parent.map(str::to_owned),
                restarts: child.starts.saturating_sub(1),
                state: match child.life {
                    ChildState::Due(_) if child.starts > 0 => ActorState::Restarting,
                    ChildState::Due(_) | ChildState::Running(_) => ActorState::Running,
                    ChildState::Failed => ActorState::Failed,
                },
                step: String::new(),
                idle_ms: 0,
            });
            views.extend(child.branch.iter().flat_map(|branch| branch.view(Some(&child.id))));
        }
        views
    }

    /// Stops one child in order, with all that is below it.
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
        // The guardian holds this branch in turn.
        self.guardian.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn take_last(&self) -> Option<ChildSpec> {
        self.children().pop()
    }

    pub(super) fn children(&self) -> MutexGuard<'_, Vec<ChildSpec>> {
        self.children.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn guardian(&self) -> Option<Arc<dyn CrashPolicy>> {
        self.guardian.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
