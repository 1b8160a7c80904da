//! Looks at what a job watches, before its run gets a session.

use super::state::{OutboxMessage, SchedulerState};
use crate::journal;
use crate::messages::text::one_line;
use crate::messages::{SessionId, Timestamp};
use crate::schedule::watch;

impl SchedulerState {
    /// Returns whether the run needs its session. Otherwise it is over, or is left for the next scheduler.
    pub(super) async fn needs_session(&self, session: &SessionId) -> journal::Result<bool> {
        let job = self.journal.read_schedule(|schedule| match schedule.run_of_session(session)? {
            Some(run) if run.item.is_none() => schedule.job(&run.job),
            _ => Ok(None),
        })?;
        let Some((watch, job)) = job.and_then(|job| Some((job.watch.clone()?, job))) else { return Ok(true) };
        let look = self.launcher.look(job.clone(), watch.clone());
        let Some(looked) = self.closing.run_until_cancelled(look).await else { return Ok(false) };
        let ended = self
            .journal
            .change_schedule(|schedule| watch::record(schedule, session, &watch, looked, Timestamp::now()))?;
        let Some(run) = ended else { return Ok(true) };
        let news = run.reason.or(run.is_manual.then(|| "nothing is new, so no model was called".to_owned()));
        if let Some(news) = news {
            self.launcher.say(&format!("job \"{}\": {}", job.label(), one_line(&news, 300)));
        }
        self.outbox.tell(OutboxMessage::Wake);
        Ok(false)
    }
}
