//! Claims a log, restores its folder, and ships what changes there.

use std::collections::{BTreeMap, HashMap};

use super::scan::{self, Packer};
use super::segment::{Base, FileRecord, Receipt, Release, Segment};
use super::session_folder::{Leftover, RULES_ABOVE};
use super::{Error, Log, LogState, Result, SessionFolder, restore};
use crate::config::Secrets;
use crate::journal::{Exporter, Importer};
use crate::messages::fleet::Request;
use crate::messages::{CallId, Timestamp};

/// A restore reads at most this many segments after its checkpoint.
const SEGMENTS_PER_CHECKPOINT: u64 = 1_000;

/// The one writer of a log.
pub struct Owner {
    log: Log,
    folder: SessionFolder,
    secrets: Secrets,
    writer: String,
    state: LogState,
    /// The stamps of the files that are known to be as the log has them.
    stamps: HashMap<String, i64>,
    exporter: Exporter,
    /// The number of the next segment after which a checkpoint is written.
    next_checkpoint: u64,
    /// Whether changes were taken from the journal and not stored. A later segment would then leave a gap.
    has_unstored_changes: bool,
}

impl Owner {
    /// Reads the log to its end, and claims it. A log of a newer format is refused before that.
    pub fn claim(log: Log, folder: SessionFolder, secrets: Secrets) -> Result<Self> {
        let writer = CallId::random().to_string();
        let mut leftover = folder.take_leftover()?;
        if let Some(Leftover { log: state, writer, .. }) = &leftover
            && log.writer_of(state.next - 1)?.as_ref() != Some(writer)
        {
            leftover = None;
        }
        let (state, mut stamps, is_restored) = loop {
            let is_restored = leftover.is_none();
            if is_restored {
                folder.clear()?;
            }
            let Leftover { log: mut state, stamps, .. } = leftover.take().unwrap_or_default();
            let known = state.next;
            let importer = Importer::open(&folder.home())?;
            loop {
                log.catch_up(&mut state, &importer)?;
                log.require_end(&state)?;
                log.bucket.ask(Request::Confirm)?;
                if log.append(&mut state, Segment { writer: writer.clone(), ..Segment::default() }, &[])? {
                    break;
                }
            }
            // The files here are out of date if another worker has had the log meanwhile.
            if is_restored || state.next == known + 1 {
                break (state, stamps, is_restored);
            }
        };
        if is_restored {
            restore(&log, &state.files, "", folder.path(), |_, _| true)?;
            stamps = scan::stamps_of_restored(folder.path(), &state.files);
        }
        let rules = state.base.as_ref().map(|base| base.ignored.join("\n")).unwrap_or_default();
        std::fs::write(folder.path().join(RULES_ABOVE), rules)?;
        let exporter = Exporter::open(&folder.home())?;
        let next_checkpoint = log.latest_checkpoint()?.unwrap_or(0) + SEGMENTS_PER_CHECKPOINT;
        Ok(Self {
            log,
            folder,
            secrets,
            writer,
            state,
            stamps,
            exporter,
            next_checkpoint,
            has_unstored_changes: false,
        })
    }

    pub fn folder(&self) -> &SessionFolder {
        &self.folder
    }

    pub fn state(&self) -> &LogState {
        &self.state
    }

    /// Returns the error for files that are past this limit.
    pub fn too_large(&self, limit: u64) -> Error {
        let largest = self.state.files.iter().max_by_key(|(_, file)| file.size());
        let largest = largest
            .map(|(name, _)| name.strip_prefix("work/").unwrap_or(name).to_owned())
            .unwrap_or_default();
        Error::TooLarge { bytes: self.carried_bytes(), limit, largest }
    }

    /// Returns the size of the files that the log carries.
    pub fn carried_bytes(&self) -> u64 {
        self.state.files.values().map(FileRecord::size).sum()
    }

    /// Stores all that has been committed, if there is anything.
    pub fn ship(&mut self) -> Result<()> {
        self.ship_with(Segment::default())
    }

    /// Stores the workspace as the one from which the work begins.
    pub fn ship_base(&mut self, base: Base) -> Result<()> {
        self.ship_with(Segment { base: Some(base), ..Segment::default() })
    }

    pub fn ship_receipt(&mut self, letter: &str, receipt: Receipt) -> Result<()> {
        self.ship_with(Segment {
            receipts: BTreeMap::from([(letter.to_owned(), receipt)]),
            ..Segment::default()
        })
    }

    /// Stores the rest, and that the log needs a worker again at this time. Nothing may be shipped after that.
    pub fn release(&mut self, due: Option<Timestamp>) -> Result<()> {
        self.ship_with(Segment { release: Some(Release { due }), ..Segment::default() })?;
        if self.state.base.is_some() {
            self.folder.leave(&Leftover {
                log: self.state.clone(),
                writer: self.writer.clone(),
                stamps: std::mem::take(&mut self.stamps),
            })?;
        }
        Ok(())
    }

    /// The journal is read before the files, so a segment never has a call's result without what that call has changed.
    fn ship_with(&mut self, mut segment: Segment) -> Result<()> {
        if self.state.is_released() {
            return Ok(());
        }
        if self.has_unstored_changes {
            return Err(Error::Service(
                "an earlier segment was not stored, so no later one can be".to_owned(),
            ));
        }
        segment.journal = self.exporter.next_changes()?;
        let needs_files =
            segment.base.is_some() || segment.release.is_some() || segment.journal.may_have_changed_files();
        if segment.journal.is_empty() && segment.receipts.is_empty() && !needs_files {
            return Ok(());
        }
        self.has_unstored_changes = true;
        let mut packer = Packer::new(&self.log, &self.secrets);
        if needs_files {
            let listing = scan::list_session(self.folder.path(), &self.state.base_files);
            packer.add_changes(listing, &self.state.files, &mut self.stamps)?;
        }
        let (files, contents) = packer.finish(self.state.next)?;
        if !self.log.append(
            &mut self.state,
            Segment { writer: self.writer.clone(), files, ..segment },
            &contents,
        )? {
            return Err(Error::TakenOver);
        }
        self.has_unstored_changes = false;
        if self.state.next > self.next_checkpoint {
            self.log.put_checkpoint(&self.state, self.exporter.all_so_far()?)?;
            self.next_checkpoint = self.state.next - 1 + SEGMENTS_PER_CHECKPOINT;
        }
        Ok(())
    }
}
