//! Stores output that is too long for an entry, or that is still being printed.
//!
//! A running command prints into a spool file, so a crash loses none of its output. Output that does not fit in a
//! tool result becomes a blob, which is stored once under its hash. The start of that hash is the *handle* by which
//! the model pages through it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rusqlite::{OptionalExtension, params};

use super::{Error, Journal, Result, Selection, SessionJournal, blobs, space};
use crate::config::Home;
use crate::messages::text::{head, size, tail};
use crate::messages::{Attachment, CallId, Digest, Entry, Seq, SessionId};

/// Past this much output from one command, only its end is kept. On a disk with little room the limit is lower.
const MAX_SPOOL_BYTES: u64 = 64 << 20;
const MIN_SPOOL_BYTES: u64 = 64 << 10;
/// How much of the end of an output is kept, at least, once it is past the limit.
const END_CHARS: usize = 32_000;
/// The space reserved for the line that says what an excerpt leaves out.
const NOTE_CHARS: usize = 200;

/// Writes a command's output to a file, up to a limit. Past the limit it keeps only the end, in memory, until
/// [`Spool::finish`] appends that.
pub struct Spool {
    journal: SessionJournal,
    path: PathBuf,
    file: File,
    written: usize,
    limit: usize,
    /// The most recent part of the output past the limit.
    end: String,
    /// How many bytes have been printed past the limit in all.
    beyond_limit: usize,
}

/// A part of a long output. `end` is the offset after this part, and `size` is the length of the whole, both in
/// bytes.
pub struct Page {
    pub text: String,
    pub end: u64,
    pub size: u64,
}

impl Spool {
    pub fn write(&mut self, text: &str) -> Result<()> {
        if self.written < self.limit {
            self.written += text.len();
            return self
                .journal
                .or_pause(self.file.write_all(text.as_bytes()).map_err(Error::file(&self.path)));
        }
        self.beyond_limit += text.len();
        self.end.push_str(text);
        if self.end.len() > 32 * END_CHARS {
            self.end = tail(&self.end, END_CHARS).to_owned();
        }
        Ok(())
    }

    /// Takes back the last `bytes` that were written, for output that is redrawn.
    pub fn erase(&mut self, bytes: usize) -> Result<()> {
        let from_end = bytes.min(self.beyond_limit);
        self.beyond_limit -= from_end;
        self.end.truncate(self.end.len().saturating_sub(from_end));
        if bytes == from_end {
            return Ok(());
        }
        self.written -= bytes - from_end;
        let length = self.written as u64;
        let erased = self.file.set_len(length).and_then(|()| self.file.seek(SeekFrom::Start(length)));
        self.journal.or_pause(erased.map(drop).map_err(Error::file(&self.path)))
    }

    /// Appends the end of the output to the file, with a note on anything that was lost.
    pub fn finish(mut self) -> Result<()> {
        if !self.path.exists() {
            let name = self.path.file_name().unwrap_or_default().to_string_lossy();
            self.file = self.journal.create_spool_file(&CallId::from(&*name))?;
            self.end.insert_str(0, "[The output is lost: its file was removed while the command ran.]\n");
            self.beyond_limit = self.end.len();
        }
        let lost = self.beyond_limit - self.end.len();
        if lost > 0 {
            let limit = size(self.limit as u64);
            self.end.insert_str(
                0,
                &format!(
                    "\n[{lost} bytes were discarded here: only the first {limit} and the end are kept]\n"
                ),
            );
        }
        self.journal.or_pause(self.file.write_all(self.end.as_bytes()).map_err(Error::file(&self.path)))
    }
}

impl SessionJournal {
    pub fn spool_path(&self, call: &CallId) -> PathBuf {
        self.journal.spools(&self.session).join(call.as_str())
    }

    pub fn create_spool(&self, call: &CallId) -> Result<Spool> {
        let path = self.spool_path(call);
        let file = self.create_spool_file(call)?;
        let limit =
            space::room_for_output(&self.journal.home).clamp(MIN_SPOOL_BYTES, MAX_SPOOL_BYTES) as usize;
        Ok(Spool {
            journal: self.clone(),
            path,
            file,
            written: 0,
            limit,
            end: String::new(),
            beyond_limit: 0,
        })
    }

    /// Creates an empty spool file, for a call that writes to it directly.
    pub fn create_spool_file(&self, call: &CallId) -> Result<File> {
        let path = self.spool_path(call);
        // An earlier spool of this call may have become a blob, which must not be truncated with it.
        self.discard_spool(call);
        let file = File::create(&path).or_else(|_| {
            Home::create_private(&self.journal.spools(&self.session)).and_then(|()| File::create(&path))
        });
        self.or_pause(file.map_err(Error::file(&path)))
    }

    /// Returns what a call printed, in at most `limit` characters: all of it, or else its head, a handle and its
    /// tail.
    pub fn spool_excerpt(&self, call: &CallId, limit: usize) -> Result<String> {
        let path = self.spool_path(call);
        let Ok(file) = File::open(&path) else { return Ok(String::new()) };
        // No character is longer than four bytes.
        let window = limit as u64 * 4;
        let ends = (|| {
            let size = file.metadata()?.len();
            let start = read_text(&file, 0, window.min(size))?;
            let is_whole = size <= window && start.chars().count() <= limit;
            let end =
                if is_whole { None } else { Some(read_text(&file, size.saturating_sub(window), window)?) };
            Ok((size, start, end))
        })();
        let (size, start, end) = self.or_pause(ends.map_err(Error::file(&path)))?;
        let Some(end) = end else { return Ok(start) };

        let digest = self.or_pause(self.journal.keep_blob(&self.session, &path))?;
        let half = limit.saturating_sub(NOTE_CHARS) / 2;
        let start = head(&start, half);
        let end = tail(&end, half);
        let left_out = size.saturating_sub((start.len() + end.len()) as u64);
        let handle = digest.short();
        let offset = start.len();
        Ok(format!(
            "{start}\n[{left_out} bytes left out; read them with read_output(handle=\"{handle}\", offset={offset})]\n{end}"
        ))
    }

    /// Returns `text` in at most `limit` characters, with a handle for the rest if it is longer.
    pub fn excerpt(&self, text: String, limit: usize) -> Result<String> {
        if text.chars().nth(limit).is_none() {
            return Ok(text);
        }
        let name = CallId::random();
        let mut spool = self.create_spool(&name)?;
        spool.write(&text)?;
        let excerpt = self.spool_excerpt(&name, limit);
        self.discard_spool(&name);
        excerpt
    }

    pub fn discard_spool(&self, call: &CallId) {
        let _ = fs::remove_file(self.spool_path(call));
    }

    /// Returns at most `limit` characters of one of this session's blobs, results or messages, from a byte offset
    /// on. Returns `None` if the session has no such handle.
    pub fn page(&self, handle: &str, offset: u64, limit: usize) -> Result<Option<Page>> {
        if let Some(whole) = self.stored_text(handle)? {
            let start = whole.floor_char_boundary(usize::try_from(offset).unwrap_or(usize::MAX));
            let text = head(whole.split_at(start).1, limit).to_owned();
            return Ok(Some(Page { end: (start + text.len()) as u64, text, size: whole.len() as u64 }));
        }
        let digest: Option<String> = (self.journal.connection())
            .query_row(
                "SELECT digest FROM blobs WHERE session = ? AND substr(digest, 1, 16) = ?",
                params![self.session.as_str(), handle],
                |row| row.get(0),
            )
            .optional()?;
        let Some(path) = digest.map(|digest| self.journal.home.blobs().join(digest)) else { return Ok(None) };
        let page = (|| {
            let file = File::open(&path)?;
            let size = file.metadata()?.len();
            let offset = character_start(&file, offset.min(size));
            let text = head(&read_text(&file, offset, limit as u64 * 4)?, limit).to_owned();
            Ok(Page { end: size.min(offset + text.len() as u64), text, size })
        })();
        page.map(Some).map_err(Error::file(&path))
    }

    /// Returns the whole of a text that a compaction has shortened. The handle is a call's id for a result, and
    /// names an entry for a message or a reply.
    fn stored_text(&self, handle: &str) -> Result<Option<String>> {
        let call = CallId::from(handle);
        let selection = Seq::of_handle(handle)
            .map_or(Selection::Call(&call), |seq| Selection::Between(Seq(seq.0 - 1), seq));
        Ok(self.read(selection)?.into_iter().find_map(|record| match record.entry {
            Entry::CallFinished { result, .. } => Some(result.text),
            Entry::Message { text, attachments, .. } => Some(Attachment::inline(&text, &attachments)),
            Entry::Replied { reply, .. } => Some(reply.text),
            _ => None,
        }))
    }
}

impl Journal {
    /// Removes temporary files, and what calls that were cut off or cancelled left behind.
    pub fn discard_leftovers(&self, session: &SessionId) {
        let _ = fs::remove_dir_all(self.home.temp(session));
        let _ = fs::remove_dir_all(self.home.jobs(session));
        let _ = fs::remove_dir_all(self.home.hook_files(session));
        let _ = fs::remove_dir_all(self.spools(session));
        let _ = fs::remove_file(self.home.trace_cursor(session));
    }

    pub(super) fn copy_spools(&self, original: &SessionId, copy: &SessionId) -> Result<()> {
        let folder = self.spools(copy);
        for spool in fs::read_dir(self.spools(original)).into_iter().flatten().flatten() {
            let copied = Home::create_private(&folder)
                .and_then(|()| fs::copy(spool.path(), folder.join(spool.file_name())));
            copied.map_err(Error::file(&folder))?;
        }
        Ok(())
    }

    fn spools(&self, session: &SessionId) -> PathBuf {
        self.home.run_file(session, "out")
    }

    /// Stores a file as a blob that this session uses, and returns its digest.
    fn keep_blob(&self, session: &SessionId, source: &Path) -> Result<Digest> {
        let digest = hash_file(source).map_err(Error::file(source))?;
        // The claim comes first, so that deleting another session cannot take the file away.
        blobs::claim(&self.connection(), session, &digest)?;
        let blob = self.home.blobs().join(digest.as_str());
        if !blob.exists() {
            Home::create_private(&self.home.blobs())
                .and_then(|()| fs::hard_link(source, &blob).or_else(|_| fs::rename(source, &blob)))
                .map_err(Error::file(&blob))?;
        }
        Ok(digest)
    }
}

/// Returns the SHA-256 of a file, without reading it into memory all at once.
pub fn hash_file(path: &Path) -> io::Result<Digest> {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    let mut file = File::open(path)?;
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finish().into()),
            length => hash.update(&buffer[..length]),
        }
    }
}

/// Moves an offset in the middle of a character back to its first byte.
fn character_start(file: &File, offset: u64) -> u64 {
    let is_start = |at: &u64| {
        let mut byte = [0];
        file.read_exact_at(&mut byte, *at).is_err() || byte[0] & 0xC0 != 0x80
    };
    (offset.saturating_sub(3)..=offset).rev().find(is_start).unwrap_or(offset)
}

fn read_text(mut file: &File, offset: u64, length: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
