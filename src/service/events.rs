//! A session's events: those that are stored, and then each as it happens.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::sleep;

use super::{Result, Service, SessionInfo};
use crate::control::{Connection, wakeup};
use crate::journal::{Feed, Journal, Selection};
use crate::messages::{Command, Entry, Event, Response, Seq, SessionId, Timestamp, ToolCall};

const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Whether somebody who follows a session can answer it.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// A program or a log. A run that needs an answer pauses, as if nobody were there.
    Observer,
    /// A person. A run waits for their answer.
    Responder,
}

/// A session's stored events, in batches.
pub struct History(Feed);

/// A session's events, from its socket, and from the journal while there is no socket.
pub struct Subscription {
    journal: Journal,
    session: SessionId,
    workspace: PathBuf,
    presence: Presence,
    upto: Seq,
    connection: Option<Connection>,
}

impl Service {
    pub fn history(&self, session: &SessionInfo) -> Result<History> {
        Ok(History(Feed::new(&self.journal()?, session, Seq::START)))
    }

    /// Returns all the stored events, and the place from which to subscribe. The session need not exist yet.
    pub async fn whole_history(&self, session: &SessionId, workspace: &Path) -> Result<(Vec<Event>, Seq)> {
        let session = session.clone();
        let workspace = workspace.to_owned();
        self.query(move |journal| {
            let mut history = History(Feed::of(journal, &session, &workspace, Seq::START));
            let batches: Vec<Vec<Event>> = history.by_ref().collect::<Result<_>>()?;
            Ok((batches.into_iter().flatten().collect(), history.0.upto()))
        })
        .await
    }

    /// Follows a session from the entry after this one. A reader that falls behind loses only previews.
    pub fn subscribe(
        &self,
        session: &SessionId,
        workspace: &Path,
        after: Seq,
        presence: Presence,
    ) -> Result<Subscription> {
        Ok(Subscription {
            journal: self.journal()?,
            session: session.clone(),
            workspace: workspace.to_owned(),
            presence,
            upto: after,
            connection: None,
        })
    }

    /// Returns the tool calls of the replies after this entry, and the entry from which to read on. No event has a
    /// call's arguments.
    pub fn calls_after(&self, session: &SessionId, after: Seq) -> Result<(Vec<ToolCall>, Seq)> {
        let mut calls = Vec::new();
        let mut upto = after;
        self.journal()?.scan(session, Selection::Kinds(&["replied"], after), |record| {
            upto = record.seq;
            if let Entry::Replied { reply, .. } = record.entry {
                calls.extend(reply.calls);
            }
        })?;
        Ok((calls, upto))
    }

    /// Returns the event that says how the session's latest run has ended, and what its turn has cost.
    pub fn finished_event(&self, session: &SessionId) -> Result<Event> {
        let journal = self.journal()?;
        Ok(crate::actors::finished_event(&journal, session, &journal.outcome(session)?))
    }
}

impl Iterator for History {
    type Item = Result<Vec<Event>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.advance(Seq::END).map_err(Into::into).transpose()
    }
}

impl Subscription {
    /// Returns the last entry whose events have been handed out.
    pub fn upto(&self) -> Seq {
        self.upto
    }

    /// Returns whether a daemon will run the session by itself: after its wait, or as soon as there is room.
    fn is_awaiting_daemon(&self) -> Result<bool> {
        let session = &self.session;
        let is_planned = self.journal.read_schedule(|schedule| {
            Ok(schedule.is_sleeping(session)? || schedule.is_due(session, Timestamp::now())?)
        })?;
        Ok(is_planned && wakeup::has_daemon(&wakeup::schedulers(self.journal.home())))
    }

    /// Returns the next events. Returns `None` once no process holds or awaits the session, and all have been handed out.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>> {
        let mut delay = Duration::ZERO;
        loop {
            if let Some(connection) = &mut self.connection {
                match connection.response().await {
                    Ok(Response::Events { events, upto }) => {
                        self.upto = upto;
                        return Ok(Some(events));
                    }
                    Ok(Response::Refused { reason }) => return Err(super::Error::Failed(reason)),
                    _ => {}
                }
            }
            sleep(delay).await;
            delay = (delay * 2).clamp(Duration::from_millis(1), MAX_RETRY_INTERVAL);
            // This is asked first, so that nothing can be stored between the last read and the end.
            let is_held = self.is_awaiting_daemon()? || self.journal.is_owned(&self.session);
            let attach =
                Command::Attach { after: self.upto, is_observer: self.presence == Presence::Observer };
            self.connection = Connection::open(self.journal.home(), &self.session, &attach).await.ok();
            if self.connection.is_none() {
                let mut feed = Feed::of(&self.journal, &self.session, &self.workspace, self.upto);
                let events = feed.advance(Seq::END)?;
                self.upto = feed.upto();
                if events.is_some() || !is_held {
                    return Ok(events);
                }
            }
        }
    }
}
