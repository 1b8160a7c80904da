//! Reads a log, and appends to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::segment::{Base, Manifest, Origin, Receipt, Release, Segment};
use super::{Bucket, Error, Result};
use crate::journal::{Importer, JournalChanges};
use crate::messages::{SessionId, Timestamp};

#[derive(Clone)]
pub struct Log {
    pub bucket: Bucket,
    /// The name of its session, or one that is made from its job's id.
    pub name: SessionId,
}

/// What the segments so far add up to, apart from the journal. A checkpoint stores it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LogState {
    /// The number of the next segment.
    pub next: u64,
    pub origin: Option<Origin>,
    pub base: Option<Base>,
    /// The files as they were before any work.
    pub base_files: Manifest,
    pub files: Manifest,
    pub receipts: BTreeMap<String, Receipt>,
    /// This is `None` while the log has an owner, and after its owner has died.
    pub(super) release: Option<Release>,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint<State> {
    state: State,
    journal: JournalChanges,
}

impl LogState {
    fn apply(&mut self, segment: Segment) {
        for (name, record) in segment.files {
            match record {
                Some(record) => self.files.insert(name, record),
                None => self.files.remove(&name),
            };
        }
        if segment.base.is_some() {
            self.base = segment.base;
            self.base_files = self.files.clone();
        }
        self.origin = self.origin.take().or(segment.origin);
        self.receipts.extend(segment.receipts);
        self.release = segment.release;
        self.next += 1;
    }

    /// Returns the receipt of the latest letter that was refused.
    pub fn last_refusal(&self) -> Option<&Receipt> {
        self.receipts.values().rfind(|receipt| receipt.error.is_some())
    }

    pub fn is_released(&self) -> bool {
        self.release.is_some()
    }
}

impl Log {
    pub fn origin(&self) -> Result<Option<Origin>> {
        Ok(self.bucket.get::<Segment>(&self.segment_key(0))?.and_then(|(first, _)| first.origin))
    }

    /// Applies the segments that `state` lacks to it and to a journal. A new state begins at the latest checkpoint.
    pub fn catch_up(&self, state: &mut LogState, journal: &Importer) -> Result<()> {
        if state.next == 0
            && let Some(number) = self.latest_checkpoint()?
        {
            let key = self.key(&format!("checkpoints/{number:012}"));
            let (checkpoint, _) = self
                .bucket
                .get::<Checkpoint<LogState>>(&key)?
                .ok_or_else(|| Error::damaged(&key, "it is gone"))?;
            journal.import(&checkpoint.journal)?;
            *state = checkpoint.state;
        }
        // Most looks find nothing new, and a listing costs more than a read.
        while let Some((first, _)) = self.bucket.get::<Segment>(&self.segment_key(state.next))? {
            let mut apply = |segment: Segment| {
                journal.import(&segment.journal)?;
                state.apply(segment);
                Ok(state.next)
            };
            let next = apply(first)?;
            let end = self.last_number_from(next)?.map_or(next, |last| last + 1);
            let keys = Vec::from_iter((next..end).map(|number| self.segment_key(number)));
            self.bucket.get_each(&keys, |key, found| {
                apply(found.ok_or_else(|| Error::damaged(key, "it is gone"))?.0).map(drop)
            })?;
        }
        Ok(())
    }

    pub(super) fn writer_of(&self, number: u64) -> Result<Option<String>> {
        Ok(self.bucket.get::<Segment>(&self.segment_key(number))?.map(|(segment, _)| segment.writer))
    }

    /// Fails if a segment is missing that has later ones. A claim in its place would bring those back out of order.
    pub(super) fn require_end(&self, state: &LogState) -> Result<()> {
        let key = self.segment_key(state.next);
        if self.last_number_from(state.next + 1)?.is_some() && self.bucket.get::<Segment>(&key)?.is_none() {
            return Err(Error::damaged(&key, "it is gone"));
        }
        Ok(())
    }

    /// If the last owner has released the log, returns when it is due. That reads only the last segment.
    pub fn due_if_released(&self) -> Result<Option<Option<Timestamp>>> {
        let Some(last) = self.last_number_from(self.latest_checkpoint()?.unwrap_or(0))? else {
            return Ok(Some(None));
        };
        let segment = self.bucket.get::<Segment>(&self.segment_key(last))?;
        Ok(segment.and_then(|(segment, _)| segment.release).map(|release| release.due))
    }

    /// Writes the next segment and applies it, unless somebody else has written that one. `contents` are the bytes of the
    /// files that lie in the segment itself.
    pub(super) fn append(&self, state: &mut LogState, segment: Segment, contents: &[u8]) -> Result<bool> {
        let is_written = self.bucket.create(&self.segment_key(state.next), &segment, contents)?;
        if is_written {
            state.apply(segment);
        }
        Ok(is_written)
    }

    pub(super) fn put_checkpoint(&self, state: &LogState, journal: JournalChanges) -> Result<()> {
        let key = self.key(&format!("checkpoints/{:012}", state.next - 1));
        self.bucket.put(&key, &Checkpoint { state, journal }, &[])
    }

    pub(super) fn key(&self, within: &str) -> String {
        format!("sessions/{}/{within}", self.name)
    }

    fn segment_key(&self, number: u64) -> String {
        self.key(&segment_name(number))
    }

    pub(super) fn latest_checkpoint(&self) -> Result<Option<u64>> {
        Ok(self
            .bucket
            .list(&self.key("checkpoints"), None)?
            .iter()
            .filter_map(|object| object.name.parse().ok())
            .max())
    }

    /// Returns the number of the last segment, unless that comes before `first`.
    fn last_number_from(&self, first: u64) -> Result<Option<u64>> {
        let after = first.checked_sub(1).map(|number| format!("{number:012}"));
        Ok(self
            .bucket
            .list(&self.key("log"), after)?
            .iter()
            .filter_map(|object| object.name.parse().ok())
            .max())
    }
}

/// Returns a segment's key within its log.
pub(super) fn segment_name(number: u64) -> String {
    format!("log/{number:012}")
}
