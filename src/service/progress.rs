//! Says how far a session has come, for a caller who has handed it over and does not follow its events.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Presence, Result, Service};
use crate::messages::{Entry, EventKind, InboxItem, ManagedBy, MessageKind, Outcome, SessionId};
use crate::schedule::lifecycle::RunEnd;

/// A session that no process holds has no socket, so it is looked at this often.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);

pub enum Progress {
    /// A process runs it.
    Running,
    /// The daemon will run it: as soon as it can, or after the pause whose reason this is.
    Scheduled(Option<String>),
    WaitsForUser(Vec<InboxItem>),
    /// It goes on only if it is told to.
    Ended(Outcome),
}

impl Service {
    pub fn progress(&self, session: &SessionId) -> Result<Progress> {
        let journal = self.journal()?;
        journal.session(session)?;
        let requests = self.inbox_of(session)?;
        if !requests.is_empty() {
            return Ok(Progress::WaitsForUser(requests));
        }
        let end = RunEnd::of(&journal, session)?;
        // A front end that holds an idle session starts a turn for a message from its user.
        let has_new_message = journal.latest(session, None, &["message"])?.is_some_and(|record| {
            record.seq > end.seq
                && matches!(record.entry, Entry::Message { kind: MessageKind::Interjection, .. })
        });
        if (end.was_cut_off() || has_new_message) && journal.is_owned(session) {
            return Ok(Progress::Running);
        }
        let managed = journal.read_schedule(|schedule| schedule.managed_session(session))?;
        let is_daemons = managed.is_some_and(|managed| managed.charge != ManagedBy::Reminders);
        Ok(if !is_daemons || end.was_stopped() {
            Progress::Ended(end.outcome)
        } else if end.was_cut_off() || end.has_news {
            Progress::Scheduled(None)
        } else if end.blocker().is_some() || end.wait.is_some() {
            Progress::Scheduled(end.outcome.reason().map(str::to_owned))
        } else {
            Progress::Ended(end.outcome)
        })
    }

    /// Waits until the session has ended or needs its user, but no longer than `limit`.
    pub async fn await_progress(&self, session: &SessionId, limit: Duration) -> Result<Progress> {
        let workspace = self.session(session)?.workspace;
        let last = self.journal()?.last_seq(session)?;
        let mut events = self.subscribe(session, &workspace, last, Presence::Observer)?;
        let is_turning_point = |kind: &EventKind| {
            matches!(
                kind,
                EventKind::TurnEnded { .. } | EventKind::ApprovalRequested(_) | EventKind::Question { .. }
            )
        };
        let wait = async {
            while let Progress::Running | Progress::Scheduled(_) = self.progress(session)? {
                loop {
                    match events.next().await? {
                        Some(batch) if batch.iter().any(|event| is_turning_point(&event.kind)) => break,
                        Some(_) => {}
                        None => break sleep(IDLE_INTERVAL).await,
                    }
                }
            }
            Result::Ok(())
        };
        timeout(limit, wait).await.unwrap_or(Ok(()))?;
        self.progress(session)
    }
}
