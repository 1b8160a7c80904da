//! The link between a session and the people who follow it. It outlasts each run.

use tokio::sync::broadcast;

use super::presence::Responders;
use crate::journal::FeedUpdate;
use crate::messages::Seq;

/// A reader that falls further behind than this misses previews, and catches up from the journal.
const UPDATES_KEPT: usize = 1024;

pub struct SessionChannel {
    /// Whether a person is at a TUI here. If so, the end of a run is not the end of the session's host.
    pub is_interactive: bool,
    pub updates: broadcast::Sender<FeedUpdate>,
    pub responders: Responders,
}

impl SessionChannel {
    pub fn new(is_interactive: bool) -> Self {
        Self {
            is_interactive,
            updates: broadcast::Sender::new(UPDATES_KEPT),
            responders: Responders::default(),
        }
    }

    pub fn send(&self, update: FeedUpdate) {
        // It is no error that nobody is listening.
        let _ = self.updates.send(update);
    }

    /// Tells the followers that the journal has grown.
    pub fn notify_stored(&self) {
        self.send(FeedUpdate::Stored(Seq::END));
    }
}
