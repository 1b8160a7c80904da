//! Reads documents as text: PDF, Word, PowerPoint, spreadsheets, their OpenDocument forms, and notebooks.
//!
//! A parser can panic, overflow its stack or never end on a file that a stranger made. So [`Extractor`] hands the file
//! to a copy of our executable, which is in [`worker`]. That process streams the text back, and it is kept in a
//! temporary file, so a document of any length costs this process little memory.
//!
//! The text is divided into numbered *sections*, which are the document's pages, slides, sheets or cells.

mod archive;
mod exponents;
mod notebook;
mod numbering;
mod open_document;
mod pdf;
pub mod sheets;
mod slides;
mod text;
mod word;
pub mod worker;
mod writer;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ChildStdout;
use std::sync::Arc;

use encoding_rs::Encoding;
use parking_lot::Mutex;

pub use pdf::NO_TEXT;
pub use text::{DocumentText, title_of_section};

use crate::config::{Home, Secrets};
use crate::documents::stamp;
use crate::messages::text::{is_in, one_line, size};
use crate::sandbox::run_own_copy;

pub const MAX_FILE_BYTES: u64 = 200 << 20;
/// The texts of this many documents are kept for the next call. Each holds a file open.
const MAX_CACHED: usize = 64;
const EXTENSIONS: &str = "pdf docx docm dotx pptx pptm ppsx xlsx xlsm xltx odt odp ods ipynb";
/// Many programs give these names to a file that is really HTML or separated values.
const LOOSE_EXTENSIONS: &str = "xls doc ppt";
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// The start of Office's binary formats, and of its encrypted files.
const COMPOUND_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";

/// Why a document cannot be read. The message completes a sentence that starts with the document's name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

impl Unreadable {
    fn damaged(cause: impl ToString) -> Self {
        let cause = one_line(&cause.to_string(), 200);
        Self(format!("is damaged, or is not what its name says ({cause}); get or save it again"))
    }

    fn encrypted() -> Self {
        Self("is encrypted, and needs a password; save a copy without one".to_owned())
    }
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        Self(format!("cannot be read: {error}"))
    }
}

pub fn is_pdf(start: &[u8]) -> bool {
    start.trim_ascii_start().starts_with(b"%PDF-")
}

/// Returns whether these bytes begin like a PDF or an office file, whatever they are called.
pub fn has_document_signature(start: &[u8]) -> bool {
    is_pdf(start) || start.starts_with(ZIP_SIGNATURE) || start.starts_with(COMPOUND_SIGNATURE)
}

/// Returns whether a file of this name may be a document.
pub fn has_document_name(name: &str) -> bool {
    let extension = extension(name);
    is_in(EXTENSIONS, &extension) || is_in(LOOSE_EXTENSIONS, &extension)
}

/// Returns whether a file with this name and these first bytes is to be read as a document, and not as text.
pub fn is_document(name: &str, start: &[u8]) -> bool {
    let extension = extension(name);
    let is_binary = start.contains(&0) && Encoding::for_bom(start).is_none();
    is_pdf(start) || is_in(EXTENSIONS, &extension) || (is_in(LOOSE_EXTENSIONS, &extension) && is_binary)
}

/// Works like [`is_document`], for a file on disk.
pub fn is_document_file(path: &Path) -> bool {
    let mut start = [0; 64];
    let mut read = || File::open(path)?.read_at(&mut start, 0);
    path.is_file() && read().is_ok_and(|length| is_document(&path.to_string_lossy(), &start[..length]))
}

fn extension(name: &str) -> String {
    Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Turns documents into text in which secrets are hidden. Its methods block until the worker has finished.
#[derive(Clone)]
pub struct Extractor {
    /// The folder of the temporary files. They have no names, so nothing is left of them after a crash.
    folder: PathBuf,
    secrets: Secrets,
    cache: Arc<Mutex<Vec<CachedText>>>,
}

struct CachedText {
    path: PathBuf,
    stamp: i64,
    text: Arc<DocumentText>,
}

impl Extractor {
    pub fn new(home: &Home, secrets: &Secrets) -> Self {
        Self { folder: home.cache(), secrets: secrets.clone(), cache: Arc::default() }
    }

    /// Returns the text of a regular file. It is extracted again only if the file has changed.
    pub fn read_file(&self, path: &Path) -> Result<Arc<DocumentText>, Unreadable> {
        let file = File::open(path)?;
        let stamp = stamp::of(&file.metadata()?);
        if let Some(cached) =
            self.cache.lock().iter().find(|cached| cached.path == path && cached.stamp == stamp)
        {
            return Ok(cached.text.clone());
        }
        let text = Arc::new(self.extract(file)?);
        let mut cache = self.cache.lock();
        cache.retain(|cached| cached.path != path);
        // The shortest texts are the quickest to extract again, so they make room.
        cache.sort_by_key(|cached| std::cmp::Reverse(cached.text.line_count));
        cache.truncate(MAX_CACHED - 1);
        cache.push(CachedText { path: path.to_owned(), stamp, text: text.clone() });
        Ok(text)
    }

    pub fn read_bytes(&self, bytes: &[u8]) -> Result<DocumentText, Unreadable> {
        self.extract(self.file_with(bytes)?)
    }

    /// Returns one page of a PDF file as a PNG image. Pages are counted from 1.
    pub fn render_page(&self, pdf: File, page: usize) -> Result<Vec<u8>, Unreadable> {
        run_worker(pdf, &page.to_string(), |mut output| {
            let mut image = Vec::new();
            output.read_to_end(&mut image).map(|_| image)
        })
    }

    /// Returns a temporary file that holds these bytes.
    pub fn file_with(&self, bytes: &[u8]) -> io::Result<File> {
        Home::create_private(&self.folder)?;
        let mut file = tempfile::tempfile_in(&self.folder)?;
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(file)
    }

    fn extract(&self, document: File) -> Result<DocumentText, Unreadable> {
        let storage = self.file_with(&[])?;
        run_worker(document, worker::TEXT_TASK, |output| {
            DocumentText::receive(output, storage, &self.secrets)
        })
    }
}

/// Has the worker do a task on a document, and passes its output to `receive`.
fn run_worker<T>(
    document: File,
    task: &str,
    receive: impl FnOnce(ChildStdout) -> io::Result<T>,
) -> Result<T, Unreadable> {
    if document.metadata()?.len() > MAX_FILE_BYTES {
        return Err(Unreadable(format!(
            "is larger than {}; split it, or read it with Python",
            size(MAX_FILE_BYTES)
        )));
    }
    match run_own_copy(worker::NAME, task, document, receive)? {
        Ok(received) => Ok(received),
        Err(Some(reason)) => Err(Unreadable(reason)),
        Err(None) => Err(Unreadable(format!(
            "is damaged, or needs more than {} s or {} of memory to read; split it, or read it with Python",
            worker::MAX_SECONDS,
            size(worker::MAX_MEMORY_BYTES)
        ))),
    }
}
