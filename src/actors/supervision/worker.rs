//! The actor that hosts every worker. It ties a worker's tasks to its life, and their panics to its failure.

use std::any::Any;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr};
use tokio::task::{AbortHandle, JoinSet};

use crate::journal;

/// An actor's behaviour. Its methods are not async, so a handler cannot wait for a model, a tool or a person.
///
/// A journal error is no crash: the [`Log`](journal::Log) has already stopped the session.
pub trait Worker: Send + 'static {
    type Message: Send + 'static;

    /// Runs at the first start and after every restart.
    fn start(&mut self, tasks: &mut Tasks<Self::Message>) -> journal::Result<()>;

    fn handle(&mut self, _message: Self::Message, _tasks: &mut Tasks<Self::Message>) -> journal::Result<()> {
        Ok(())
    }
}

pub(super) enum Envelope<M> {
    Tell(M),
    /// One of the worker's tasks has failed.
    Fail(String),
    /// From `hakase restart --panic`.
    Panic,
}

/// Reaches whichever incarnation of an actor is alive. A message to a dead one is dropped, which is harmless:
/// its successor starts by reading the journal.
pub struct Address<M>(Arc<Mutex<Option<ActorRef<Envelope<M>>>>>);

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Default for Address<M> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<M: Send + 'static> Address<M> {
    pub fn tell(&self, message: M) {
        self.send(Envelope::Tell(message));
    }

    pub(super) fn send(&self, envelope: Envelope<M>) {
        if let Some(actor) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = actor.cast(envelope);
        }
    }

    pub(super) fn point_at(&self, actor: ActorRef<Envelope<M>>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(actor);
    }
}

/// The tasks of one incarnation. They end with it.
pub struct Tasks<M> {
    owner: ActorRef<Envelope<M>>,
    running: JoinSet<()>,
}

impl<M: Send + 'static> Tasks<M> {
    /// The task's result is handed to the worker as a message.
    pub fn spawn(&mut self, task: impl Future<Output = M> + Send + 'static) -> AbortHandle {
        self.watch(task.map(Envelope::Tell))
    }

    /// The end of this task is the actor's failure, and its result is the cause.
    pub fn spawn_critical(&mut self, task: impl Future<Output = String> + Send + 'static) {
        self.watch(task.map(Envelope::Fail));
    }

    fn watch(&mut self, task: impl Future<Output = Envelope<M>> + Send + 'static) -> AbortHandle {
        while self.running.try_join_next().is_some() {}
        let owner = self.owner.clone();
        self.running.spawn(AssertUnwindSafe(task).catch_unwind().map(move |end| {
            let _ = owner.cast(end.unwrap_or_else(|panic| Envelope::Fail(panic_message(&*panic))));
        }))
    }
}

pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").to_owned()
}

pub(super) async fn spawn<W: Worker>(
    worker: W,
    address: Address<W::Message>,
    supervisor: ActorCell,
) -> Result<ActorCell, SpawnErr> {
    let (actor, _) =
        Actor::spawn_linked(None, WorkerActor(PhantomData), (worker, address), supervisor).await?;
    Ok(actor.get_cell())
}

struct WorkerActor<W>(PhantomData<fn() -> W>);

impl<W: Worker> Actor for WorkerActor<W> {
    type Msg = Envelope<W::Message>;
    type State = (W, Tasks<W::Message>);
    type Arguments = (W, Address<W::Message>);

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        (worker, address): Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        address.point_at(myself.clone());
        Ok((worker, Tasks { owner: myself, running: JoinSet::new() }))
    }

    /// The worker starts here, because a panic in `pre_start` would not reach the supervisor.
    async fn post_start(
        &self,
        _: ActorRef<Self::Msg>,
        (worker, tasks): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let _ = worker.start(tasks);
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        envelope: Self::Msg,
        (worker, tasks): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let _ = worker.handle(envelope.open()?, tasks);
        Ok(())
    }
}

impl<M> Envelope<M> {
    pub(super) fn open(self) -> Result<M, ActorProcessingErr> {
        match self {
            Self::Tell(message) => Ok(message),
            Self::Fail(cause) => Err(cause.into()),
            Self::Panic => panic!("a panic was asked for"),
        }
    }
}
