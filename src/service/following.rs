//! Follows sessions for many readers at once, each from a cursor of its own and across any number of runs.
//!
//! Each reader takes stored events from the journal at its own pace, so it misses none and gets none twice. One task for
//! each followed session listens on that session's socket. It tells the readers when to read on, and passes previews to
//! them. A reader that falls behind loses only previews, and holds up nobody.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::sleep;

use super::events::Subscription;
use super::{Presence, Result, Service, SessionInfo, off_thread};
use crate::actors::finished_event_at;
use crate::journal::{Feed, FeedUpdate, Journal};
use crate::messages::{Event, EventKind, Seq, SessionId};

/// No entry stands for more events than this.
const EVENTS_PER_ENTRY: i64 = 8;
const UPDATES_KEPT: usize = 256;
/// A session that no process holds has no socket, so it is looked at this often.
const IDLE_INTERVAL: Duration = Duration::from_millis(200);

/// The place of a stored event in its session. A later event has a larger one.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Cursor(pub i64);

/// Which of a session's events to read.
pub struct EventRange {
    pub after: Option<Cursor>,
    /// With this, the stream ends there.
    pub before: Option<Cursor>,
    /// Leaves out all but this many of the last entries that are stored now, or that come before `before`.
    pub tail: Option<i64>,
    /// Whether to wait for new events once the stored ones have been read.
    pub follows: bool,
}

/// What the readers of one server share.
pub struct Followers {
    service: Service,
    /// Reads wait here for the one connection, so that they take up no threads meanwhile.
    turn_to_read: tokio::sync::Mutex<()>,
    sessions: Mutex<HashMap<SessionId, broadcast::Sender<FeedUpdate>>>,
}

/// One reader's events.
pub struct EventStream {
    followers: Arc<Followers>,
    session: SessionInfo,
    after: Cursor,
    before: Cursor,
    /// The entries up to `read` have been handed out, and those up to `stored` are known to exist.
    read: Seq,
    stored: Seq,
    updates: Option<broadcast::Receiver<FeedUpdate>>,
}

impl Cursor {
    fn entry(self) -> Seq {
        Seq(self.0 / EVENTS_PER_ENTRY)
    }
}

impl Followers {
    pub fn new(service: &Service) -> Arc<Self> {
        let service = service.with_own_connection();
        Arc::new(Self { service, turn_to_read: Default::default(), sessions: Mutex::default() })
    }

    pub async fn open(self: &Arc<Self>, id: &SessionId, range: EventRange) -> Result<EventStream> {
        let id = id.clone();
        let (session, last) =
            self.read(move |journal| Ok((journal.session(&id)?, journal.last_seq(&id)?))).await?;
        let before = range.before.unwrap_or(Cursor(i64::MAX));
        let after = range.after.unwrap_or_default();
        let stored = last.min(before.entry());
        let before_tail = range.tail.map_or(0, |tail| stored.0 - tail);
        let read = Seq((after.entry().0 - 1).max(before_tail).max(0));
        let follows = range.follows && range.before.is_none();
        let updates = follows.then(|| self.updates_of(&session, last)).transpose()?;
        // Something may have been stored before the updates were subscribed to.
        let stored = if follows { Seq::END } else { stored };
        Ok(EventStream { followers: self.clone(), session, after, before, read, stored, updates })
    }

    fn updates_of(
        self: &Arc<Self>,
        session: &SessionInfo,
        after: Seq,
    ) -> Result<broadcast::Receiver<FeedUpdate>> {
        let mut sessions = self.sessions.lock();
        if let Some(sender) = sessions.get(&session.id) {
            return Ok(sender.subscribe());
        }
        let subscription =
            self.service.subscribe(&session.id, &session.workspace, after, Presence::Observer)?;
        let (sender, receiver) = broadcast::channel(UPDATES_KEPT);
        sessions.insert(session.id.clone(), sender.clone());
        tokio::spawn(self.clone().relay(session.id.clone(), subscription, sender));
        Ok(receiver)
    }

    /// Passes a session's updates on, until it has no reader left or has been deleted.
    async fn relay(
        self: Arc<Self>,
        id: SessionId,
        mut subscription: Subscription,
        readers: broadcast::Sender<FeedUpdate>,
    ) {
        let mut until_deleted = std::pin::pin!(async {
            loop {
                let known = subscription.upto();
                let updates = match subscription.next().await {
                    Ok(Some(_)) if subscription.upto() > known => {
                        vec![FeedUpdate::Stored(subscription.upto())]
                    }
                    Ok(Some(events)) => events.into_iter().filter(is_preview).map(FeedUpdate::live).collect(),
                    Ok(None) if matches!(self.service.find_session(&id), Ok(None)) => return,
                    Ok(None) | Err(_) => {
                        sleep(IDLE_INTERVAL).await;
                        vec![]
                    }
                };
                for update in updates {
                    let _ = readers.send(update);
                }
            }
        });
        loop {
            let is_deleted = tokio::select! {
                () = &mut until_deleted => true,
                () = readers.closed() => false,
            };
            // A new reader may have come just now.
            let mut sessions = self.sessions.lock();
            if is_deleted || readers.receiver_count() == 0 {
                sessions.remove(&id);
                return;
            }
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Journal) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turn_to_read.lock().await;
        let journal = self.service.journal()?;
        off_thread(move || read(&journal)).await
    }
}

impl EventStream {
    /// Returns whether the session has entries before the first that this stream hands out.
    pub fn has_earlier(&self) -> bool {
        self.read > Seq::START
    }

    /// Returns the next events, each stored one with its cursor. Returns `None` at the end of the range, and once the
    /// session has been deleted.
    pub async fn next(&mut self) -> Result<Option<Vec<(Option<Cursor>, Event)>>> {
        while self.read >= self.stored {
            let Some(updates) = &mut self.updates else { return Ok(None) };
            self.stored = match updates.recv().await {
                Ok(FeedUpdate::Live(event)) => return Ok(Some(vec![(None, *event)])),
                Ok(FeedUpdate::Stored(stored)) => stored,
                Err(RecvError::Lagged(_)) => Seq::END,
                Err(RecvError::Closed) => return Ok(None),
            };
        }
        let session = self.session.clone();
        let after = self.read;
        let target = self.stored;
        match self.followers.read(move |journal| read_batch(journal, &session, after, target)).await? {
            Some(Batch { events, upto }) => {
                self.read = upto;
                let wanted =
                    events.into_iter().filter(|(cursor, _)| self.after < *cursor && *cursor < self.before);
                Ok(Some(wanted.map(|(cursor, event)| (Some(cursor), event)).collect()))
            }
            None => {
                self.stored = self.read;
                Ok(Some(Vec::new()))
            }
        }
    }
}

struct Batch {
    events: Vec<(Cursor, Event)>,
    upto: Seq,
}

/// Reads some entries' events as `--json` prints them. The end of a turn is a `finished` event, as it is in a live run.
fn read_batch(journal: &Journal, session: &SessionInfo, after: Seq, target: Seq) -> Result<Option<Batch>> {
    let mut feed = Feed::new(journal, session, after);
    let Some(stored) = feed.advance_with_places(target)? else { return Ok(None) };
    let mut events = Vec::new();
    let mut cursor = Cursor::default();
    for (entry, event) in stored {
        cursor = Cursor((cursor.0 + 1).max(entry.0 * EVENTS_PER_ENTRY));
        let event = match event.kind {
            EventKind::Heard { .. } => continue,
            EventKind::TurnEnded { .. } => finished_event_at(journal, &session.id, entry)?.unwrap_or(event),
            _ => event,
        };
        events.push((cursor, event));
    }
    Ok(Some(Batch { events, upto: feed.upto() }))
}

/// A run also repeats some stored events for its own front end, which a reader here has had already.
fn is_preview(event: &Event) -> bool {
    !matches!(
        event.kind,
        EventKind::ApprovalRequested(_) | EventKind::Question { .. } | EventKind::Finished { .. }
    )
}
