//! The supervisor actor, which keeps the children of one set running. It restarts only the child that crashed.

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::time::Instant;

use super::children::{ChildSet, ChildState};
use super::restart_policy::MAX_RESTARTS;
use super::worker::Envelope;

type SupervisorRef = ActorRef<Envelope<()>>;

pub(super) async fn spawn(set: ChildSet, parent: Option<ActorCell>) -> Result<ActorCell, SpawnErr> {
    let (actor, _) = match parent {
        Some(parent) => Actor::spawn_linked(None, Supervisor(set), (), parent).await?,
        None => Actor::spawn(None, Supervisor(set), ()).await?,
    };
    Ok(actor.get_cell())
}

struct Supervisor(ChildSet);

impl Actor for Supervisor {
    type Msg = Envelope<()>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: SupervisorRef, (): ()) -> Result<(), ActorProcessingErr> {
        // The children of an earlier instance died with it.
        for child in self.0.children().iter_mut().filter(|child| !matches!(child.state, ChildState::Failed)) {
            if let Some(cell) = child.cell() {
                cell.kill();
            }
            child.state = ChildState::Due(Instant::now());
        }
        self.0.supervisor.point_at(myself);
        self.0.supervisor.tell(());
        Ok(())
    }

    /// Starts every child that is due.
    async fn handle(
        &self,
        myself: SupervisorRef,
        envelope: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        envelope.into_message()?;
        loop {
            let due = (self.0.children().iter())
                .find(|child| matches!(child.state, ChildState::Due(at) if at <= Instant::now()))
                .map(|child| (child.id.clone(), child.spawn.clone()));
            let Some((id, spawn)) = due else { return Ok(()) };
            let cell = spawn(myself.get_cell()).await?;
            match self.0.children().iter_mut().find(|child| child.id == id) {
                Some(child) => {
                    child.state = ChildState::Running(cell);
                    child.starts += 1;
                }
                None => cell.kill(),
            }
        }
    }

    async fn handle_supervisor_evt(
        &self,
        myself: SupervisorRef,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorFailed(cell, error) => {
                self.handle_child_exit(&myself, &cell, error.to_string())
            }
            SupervisionEvent::ActorTerminated(cell, ..) => {
                self.handle_child_exit(&myself, &cell, "it was killed".to_owned())
            }
            SupervisionEvent::ActorStarted(_) | SupervisionEvent::ProcessGroupChanged(_) => {}
        }
        Ok(())
    }
}

impl Supervisor {
    /// Handles the end of a child: schedules its restart, or gives up on it. A child that was first removed from the
    /// set has not crashed, and is ignored.
    fn handle_child_exit(&self, myself: &SupervisorRef, cell: &ActorCell, cause: String) {
        let Some(policy) = self.0.policy() else { return };
        let mut children = self.0.children();
        let Some(child) = children.iter_mut().find(|child| child.cell() == Some(cell)) else { return };
        let id = child.id.clone();
        let cause = child.kill_reason.take().unwrap_or(cause);
        let delay = child.backoff.record_crash(policy.progress(&id));
        child.state = delay.map_or(ChildState::Failed, |delay| ChildState::Due(Instant::now() + delay));
        drop(children);

        tracing::debug!(actor = id, cause, ?delay, "actor crashed");
        match delay {
            Some(delay) => {
                policy.restarting(&id, &cause);
                myself.send_after(delay, || Envelope::Tell(()));
            }
            None => policy
                .gave_up(&id, format!("{id} crashed again after {MAX_RESTARTS} restarts in a row: {cause}")),
        }
    }
}
