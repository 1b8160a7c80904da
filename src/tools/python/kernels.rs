//! Holds each agent's Python process from one call to the next, and from one turn to the next.
//!
//! A [`Kernel`] is an agent's place for an [`Interpreter`]. A call borrows it, and the kernel's actor has it in between:
//! the actor interrupts the code of a call that was abandoned, and the process ends with the actor.

use std::collections::{HashMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};

use super::interpreter::Interpreter;
use crate::messages::AgentId;

/// This many sub-agents keep their variables after they have reported, for a follow-up.
const MAX_RETIRED: usize = 2;

/// Starts and removes the actors of kernels.
pub trait KernelSupervisor: Send + Sync {
    fn add(&self, agent: &AgentId, kernel: Arc<Kernel>);
    fn remove(&self, agent: &AgentId);
}

/// The kernels of one session's agents.
pub struct Kernels {
    supervisor: Box<dyn KernelSupervisor>,
    by_agent: Mutex<HashMap<AgentId, Arc<Kernel>>>,
    /// The sub-agents that have ended and still have a kernel, the oldest first.
    retired: Mutex<VecDeque<AgentId>>,
}

#[derive(Default)]
pub struct Kernel {
    interpreter: tokio::sync::Mutex<Option<Interpreter>>,
    returned: Notify,
}

/// A call's hold on a kernel's process, if the kernel has one.
pub struct KernelLease<'a> {
    interpreter: MutexGuard<'a, Option<Interpreter>>,
    returned: &'a Notify,
}

impl Kernels {
    pub fn new(supervisor: impl KernelSupervisor + 'static) -> Self {
        Self { supervisor: Box::new(supervisor), by_agent: Mutex::default(), retired: Mutex::default() }
    }

    /// Returns an agent's kernel, and starts its actor at first need.
    pub(super) fn of(&self, agent: &AgentId) -> Arc<Kernel> {
        self.retired.lock().retain(|retired| retired != agent);
        let create = || {
            let kernel = Arc::<Kernel>::default();
            self.supervisor.add(agent, kernel.clone());
            kernel
        };
        self.by_agent.lock().entry(agent.clone()).or_insert_with(create).clone()
    }

    /// Returns whether the agent still has the process with this id.
    pub fn is_running(&self, agent: &AgentId, id: &str) -> bool {
        let Some(kernel) = self.by_agent.lock().get(agent).cloned() else { return false };
        // While the actor interrupts a cell, the process is taken to survive that.
        let Ok(mut interpreter) = kernel.interpreter.try_lock() else { return true };
        interpreter.as_mut().is_some_and(|interpreter| interpreter.id == id && interpreter.is_alive())
    }

    pub fn is_empty(&self) -> bool {
        self.by_agent.lock().is_empty()
    }

    /// Notes that a sub-agent has ended, and ends the kernels of those that ended longest ago.
    pub fn retire(&self, agent: &AgentId) {
        let mut retired = self.retired.lock();
        if self.by_agent.lock().contains_key(agent) && !retired.contains(agent) {
            retired.push_back(agent.clone());
        }
        if retired.len() > MAX_RETIRED
            && let Some(oldest) = retired.pop_front()
        {
            self.forget(&oldest);
        }
    }

    /// Drops an agent's kernel and its actor. The agent's next call gets a new one.
    pub fn forget(&self, agent: &AgentId) {
        self.by_agent.lock().remove(agent);
        self.supervisor.remove(agent);
    }

    /// Ends all kernels, and waits until their processes are gone.
    pub async fn shut_down(&self) {
        let kernels = std::mem::take(&mut *self.by_agent.lock());
        let ends = kernels.into_iter().map(|(agent, kernel)| async move {
            self.supervisor.remove(&agent);
            if let Some(interpreter) = kernel.interpreter.lock().await.take() {
                interpreter.end().await;
            }
        });
        futures_util::future::join_all(ends).await;
    }
}

impl Kernel {
    /// Borrows the process. One that has died is dropped first.
    pub(super) async fn lease(&self) -> KernelLease<'_> {
        KernelLease { interpreter: self.settled().await, returned: &self.returned }
    }

    /// Does the work of the kernel's actor. When the future is dropped, the process ends, unless a call is using it.
    pub async fn look_after(&self) -> String {
        struct EndOnDrop<'a>(&'a Kernel);
        impl Drop for EndOnDrop<'_> {
            fn drop(&mut self) {
                if let Ok(mut interpreter) = self.0.interpreter.try_lock() {
                    *interpreter = None;
                }
            }
        }
        let _guard = EndOnDrop(self);
        loop {
            self.returned.notified().await;
            drop(self.settled().await);
        }
    }

    async fn settled(&self) -> MutexGuard<'_, Option<Interpreter>> {
        let mut slot = self.interpreter.lock().await;
        if let Some(interpreter) = slot.as_mut() {
            interpreter.settle().await;
        }
        slot.take_if(|interpreter| !interpreter.is_alive());
        slot
    }
}

impl Deref for KernelLease<'_> {
    type Target = Option<Interpreter>;

    fn deref(&self) -> &Self::Target {
        &self.interpreter
    }
}

impl DerefMut for KernelLease<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.interpreter
    }
}

impl Drop for KernelLease<'_> {
    fn drop(&mut self) {
        self.returned.notify_one();
    }
}
