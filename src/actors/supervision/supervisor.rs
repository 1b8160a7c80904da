//! The supervisor: keeps the children of one branch running, each on its own.

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::time::Instant;

use super::children::{ChildSet, ChildState};
use super::restart_policy::MAX_RESTARTS;
use super::worker::Envelope;

type SupervisorMessage = ActorRef<Envelope<()>>;

pub(super) async fn spawn(branch: ChildSet, parent: Option<ActorCell>) -> Result<ActorCell, SpawnErr> {
    let (actor, _) = match parent {
        Some(parent) => Actor::spawn_linked(None, Supervisor(branch), (), parent).await?,
        None => Actor::spawn(None, Supervisor(branch), ()).await?,
    };
    Ok(actor.get_cell())
}

struct Supervisor(ChildSet);

impl Actor for Supervisor {
    type Msg = Envelope<()>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: SupervisorMessage, (): ()) -> Result<(), ActorProcessingErr> {
        // The children of an earlier incarnation died with it.
        for child in self.0.children().iter_mut().filter(|child| !matches!(child.life, ChildState::Failed)) {
            child.cell().inspect(|cell| cell.kill());
            child.life = ChildState::Due(Instant::now());
        }
        self.0.supervisor.point_at(myself);
        self.0.supervisor.tell(());
        Ok(())
    }

    /// Starts every child that is due.
    async fn handle(
        &self,
        myself: SupervisorMessage,
        envelope: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        envelope.open()?;
        loop {
            let due = (self.0.children().iter())
                .find(|child| matches!(child.life, ChildState::Due(at) if at <= Instant::now()))
                .map(|child| (child.id.clone(), child.spawn.clone()));
            let Some((id, spawn)) = due else { return Ok(()) };
            let cell = spawn(myself.get_cell()).await?;
            match self.0.children().iter_mut().find(|child| child.id == id) {
                Some(child) => (child.life, child.starts) = (ChildState::Running(cell), child.starts + 1),
                None => cell.kill(),
            }
        }
    }

    async fn handle_supervisor_evt(
        &self,
        myself: SupervisorMessage,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorFailed(cell, error) => self.lost(&myself, &cell, error.to_string()),
            SupervisionEvent::ActorTerminated(cell, ..) => {
                self.lost(&myself, &cell, "it was killed".to_owned())
            }
            SupervisionEvent::ActorStarted(_) | SupervisionEvent::ProcessGroupChanged(_) => {}
        }
        Ok(())
    }
}

impl Supervisor {
    /// A child that was taken out of the branch first has not crashed.
    fn lost(&self, myself: &SupervisorMessage, cell: &ActorCell, cause: String) {
        let Some(guardian) = self.0.guardian() else { return };
        let mut children = self.0.children();
        let Some(child) = children.iter_mut().find(|child| child.cell() == Some(cell)) else { return };
        let (id, cause) = (child.id.clone(), child.doom.take().unwrap_or(cause));
        let delay = child.streak.crash(guardian.progress(&id));
        child.life = delay.map_or(ChildState::Failed, |delay| ChildState::Due(Instant::now() + delay));
        drop(children);

        tracing::debug!(actor = id, cause, ?delay, "actor crashed");
        match delay {
            Some(delay) => {
                guardian.restarting(&id, &cause);
                myself.send_after(delay, || Envelope::Tell(()));
            }
            None => guardian
                .gave_up(&id, format!("{id} crashed again after {MAX_RESTARTS} restarts in a row: {cause}")),
        }
    }
}
