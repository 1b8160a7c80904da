//! The journal as a running session uses it. Every write is announced to a listener, and after a failure no further
//! write is accepted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Error, Guard, Journal, Result, Selection, space};
use crate::messages::{AgentId, Entry, Record, Seq, SessionId};

/// Is told what happens to a session's journal. The implementation in `actors/` wakes the actors that the new
/// entries concern.
pub trait Listener: Send + Sync {
    /// Called after entries have been committed. `last` is the sequence number of the last of them.
    fn stored(&self, entries: &[(AgentId, Entry)], last: Seq);
    /// Called when storage has failed, so the session must stop.
    fn failed(&self, error: &Error);
}

/// A handle to one running session's part of the journal. Closing it closes its clones too.
#[derive(Clone)]
pub struct SessionJournal {
    pub(super) journal: Journal,
    pub(super) session: SessionId,
    listener: Arc<dyn Listener>,
    is_closed: Arc<AtomicBool>,
}

impl SessionJournal {
    pub fn new(journal: Journal, session: SessionId, listener: Arc<dyn Listener>) -> Self {
        Self { journal, session, listener, is_closed: Arc::default() }
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn session(&self) -> &SessionId {
        &self.session
    }

    pub fn append(&self, agent: &AgentId, entry: Entry) -> Result<()> {
        self.append_all(Guard::None, &[(agent.clone(), entry)]).map(drop)
    }

    /// Appends the entries if the guard holds, and returns whether it did.
    pub fn append_all(&self, guard: Guard, entries: &[(AgentId, Entry)]) -> Result<bool> {
        self.ensure_open()?;
        // The journal's files may still have room on a full disk, but each call would fail, and cost the model a step.
        if entries.iter().any(|(_, entry)| begins_work(entry)) {
            self.pause_if_disk_is_full()?;
        }
        let last = self.or_pause(self.journal.append(&self.session, guard, entries))?;
        if let Some(last) = last {
            self.announce(entries, last);
        }
        Ok(last.is_some())
    }

    /// Pauses the session as a failed write does, if the disk is full.
    pub fn pause_if_disk_is_full(&self) -> Result<()> {
        let home = self.journal.home();
        self.or_pause(if space::is_full(home) {
            Err(Error::DiskFull(home.path().to_owned()))
        } else {
            Ok(())
        })
    }

    pub(super) fn ensure_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::SeqCst) { Err(Error::Closed) } else { Ok(()) }
    }

    pub(super) fn announce(&self, entries: &[(AgentId, Entry)], last: Seq) {
        for (agent, entry) in entries {
            tracing::debug!(session = %self.session, %agent, kind = entry.kind(), call = entry.call().map(|call| call.as_str()), "stored");
        }
        self.listener.stored(entries, last);
    }

    /// Runs any other query about this session. A failure stops the session, as that of a write does.
    pub fn query<T>(&self, query: impl FnOnce(&Journal, &SessionId) -> Result<T>) -> Result<T> {
        self.or_pause(query(&self.journal, &self.session))
    }

    pub fn scan(&self, selection: Selection, take: impl FnMut(Record)) -> Result<()> {
        self.or_pause(self.journal.scan(&self.session, selection, take))
    }

    pub fn read(&self, selection: Selection) -> Result<Vec<Record>> {
        self.or_pause(self.journal.read(&self.session, selection))
    }

    pub fn latest(&self, agent: Option<&AgentId>, kinds: &[&str]) -> Result<Option<Record>> {
        self.or_pause(self.journal.latest(&self.session, agent, kinds))
    }

    /// Refuses every later write. No side effect starts without a write, so this also stops all new work.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    /// Passes on the result of an operation that the session cannot do without. On an error, it first closes the
    /// journal and tells the listener, which pauses the session.
    pub(super) fn or_pause<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            self.close();
            self.listener.failed(error);
        }
        result
    }
}

fn begins_work(entry: &Entry) -> bool {
    matches!(entry, Entry::CallStarted { .. } | Entry::Intent { .. } | Entry::HookStarted { .. })
}
