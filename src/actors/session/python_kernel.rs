//! The actor of an agent's Python kernel. It is a child of the host, so that variables outlast a turn.

use std::sync::Arc;

use crate::actors::supervision::{Address, ChildSet, ChildSpec, Tasks, Worker};
use crate::journal;
use crate::messages::AgentId;
use crate::tools::{Kernel, KernelSupervisor};

const ROLE: &str = "python_kernel";
const ID_PREFIX: &str = "python:";

struct KernelActor(Arc<Kernel>);

impl Worker for KernelActor {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let kernel = self.0.clone();
        tasks.spawn_critical(async move { kernel.look_after().await });
        Ok(())
    }
}

impl KernelSupervisor for ChildSet {
    fn add(&self, agent: &AgentId, kernel: Arc<Kernel>) {
        let make = move || KernelActor(kernel.clone());
        self.add(ChildSpec::worker(&format!("{ID_PREFIX}{agent}"), ROLE, &Address::default(), make));
    }

    fn remove(&self, agent: &AgentId) {
        self.remove(&format!("{ID_PREFIX}{agent}"));
    }
}

/// Returns the agent whose kernel this actor is, if it is one.
pub fn owner(actor: &str) -> Option<AgentId> {
    actor.strip_prefix(ID_PREFIX).map(AgentId::from)
}
