//! The actor that hosts every worker. It ties a worker's tasks to its life, and their panics to its failure.

use std::any::Any;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tracing::{Instrument, Span};

use crate::journal;

/// An actor's behaviour. Its methods are not async, so a handler cannot wait for a model, a tool or a person.
///
/// An error from a handler crashes the actor, unless [`Self::has_stopped`] explains it.
pub trait Worker: Send + 'static {
    type Message: Send + 'static;

    /// Runs at the first start and after every restart.
    fn start(&mut self, tasks: &mut Tasks<Self::Message>) -> journal::Result<()>;

    fn handle(&mut self, _message: Self::Message, _tasks: &mut Tasks<Self::Message>) -> journal::Result<()> {
        Ok(())
    }

    /// Returns whether the run that it works for has ended. The journal then refuses every write, so errors are expected.
    fn has_stopped(&self) -> bool {
        false
    }

    /// Returns the span within which it and its tasks log.
    fn span(&self) -> Span {
        Span::none()
    }
}

/// Wraps all that an actor's mailbox can receive.
pub(super) enum Envelope<M> {
    Tell(M),
    /// One of the worker's tasks has failed.
    Fail(String),
    /// The actor must panic, as `hakase restart --panic` asks.
    Panic,
}

/// An address that reaches whichever instance of an actor is alive. A message to a dead instance is dropped, which is
/// harmless, because its successor starts by reading the journal.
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
        if let Some(actor) = &*self.0.lock() {
            let _ = actor.cast(envelope);
        }
    }

    pub(super) fn point_at(&self, actor: ActorRef<Envelope<M>>) {
        *self.0.lock() = Some(actor);
    }
}

/// The tasks of one instance of a worker. They are aborted when it ends, and a panic in one of them crashes it.
pub struct Tasks<M> {
    owner: ActorRef<Envelope<M>>,
    running: JoinSet<()>,
    span: Span,
}

impl<M: Send + 'static> Tasks<M> {
    /// Starts a task, whose result is handed to the worker as a message.
    pub fn spawn(&mut self, task: impl Future<Output = M> + Send + 'static) -> AbortHandle {
        self.spawn_monitored(task.map(Envelope::Tell))
    }

    /// Starts a task that must not end. If it does, the actor crashes, with the task's result as the cause.
    pub fn spawn_critical(&mut self, task: impl Future<Output = String> + Send + 'static) {
        self.spawn_monitored(task.map(Envelope::Fail));
    }

    fn spawn_monitored(&mut self, task: impl Future<Output = Envelope<M>> + Send + 'static) -> AbortHandle {
        while self.running.try_join_next().is_some() {}
        let owner = self.owner.clone();
        self.running.spawn(AssertUnwindSafe(task.instrument(self.span.clone())).catch_unwind().map(
            move |end| {
                let _ = owner.cast(end.unwrap_or_else(|panic| Envelope::Fail(panic_message(&*panic))));
            },
        ))
    }
}

/// Returns the text of a caught panic.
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
        let tasks = Tasks { owner: myself, running: JoinSet::new(), span: worker.span() };
        Ok((worker, tasks))
    }

    /// Starts the worker. That happens here because a panic in `pre_start` would not reach the supervisor.
    async fn post_start(
        &self,
        _: ActorRef<Self::Msg>,
        (worker, tasks): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let handled = tasks.span.clone().in_scope(|| worker.start(tasks));
        unless_stopped(worker, handled)
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        envelope: Self::Msg,
        (worker, tasks): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let message = envelope.into_message()?;
        let handled = tasks.span.clone().in_scope(|| worker.handle(message, tasks));
        unless_stopped(worker, handled)
    }
}

fn unless_stopped(worker: &impl Worker, handled: journal::Result<()>) -> Result<(), ActorProcessingErr> {
    match handled {
        Err(error) if !worker.has_stopped() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Runs work that blocks on a thread of the pool, so that it holds up no actor. A panic in it is passed on.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Such a task is cancelled only when the whole runtime shuts down, which drops this future too.
        Err(Err(_)) => std::future::pending().await,
    }
}

impl<M> Envelope<M> {
    /// Returns the message, or the error with which the actor must crash.
    pub(super) fn into_message(self) -> Result<M, ActorProcessingErr> {
        match self {
            Self::Tell(message) => Ok(message),
            Self::Fail(cause) => Err(cause.into()),
            Self::Panic => panic!("a panic was asked for"),
        }
    }
}
