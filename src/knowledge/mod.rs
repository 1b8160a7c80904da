//! The knowledge base: a folder of Markdown notes with `[[links]]`, which is called a vault, as in Obsidian.
//!
//! The files are the only source of truth, and people may edit them at any time. Each query therefore lists the
//! folder (`scan`), and brings a cached full-text index up to date with the notes that have changed. `catalog`
//! resolves names and links, `writing` makes one change under a lock, and `index_files` maintains `index.md` and
//! `log.md`. PDF and office files in the folder are *documents*: they are searched and read like notes, and never
//! changed.

mod catalog;
mod index_files;
pub mod links;
mod lint;
mod meaning;
mod note;
mod other_folders;
mod revision;
mod scan;
mod search;
pub mod tokenize;
mod writing;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use catalog::Catalog;
pub use note::Note;
pub use revision::{Fields, Revision};
pub use search::{Query, SearchResults};
pub use writing::WriteRequest;

use crate::config::{Home, LibraryConfig, Secrets};
use crate::documents;
use crate::documents::front_matter::FrontMatter;
use crate::extraction::{Extractor, has_document_name};
use crate::journal;
use crate::journal::notes::{IndexedNote, NoteIndex};
use crate::messages::Digest;
use crate::providers::Embedder;
use crate::sandbox::{Access, PathDenied, PathPolicy};
use scan::Scan;

const MAX_NOTE_BYTES: u64 = 8 << 20;
/// The version in the cached index's file name. Raise it when a note would be indexed differently.
const INDEX_VERSION: u32 = 4;

/// A folder of notes. Every read and write is checked against the sandbox's path policy.
pub struct Vault {
    root: PathBuf,
    paths: PathPolicy,
    home: Home,
    secrets: Secrets,
    embedder: Option<Embedder>,
    /// Whether its notes are found from other folders, and theirs from here.
    is_shared: bool,
}

impl Vault {
    /// Opens the vault at `root`, which need not exist. Nothing is read or written that `paths` does not allow.
    pub fn new(root: &Path, paths: PathPolicy, home: &Home, secrets: &Secrets) -> Self {
        Self {
            root: root.to_owned(),
            paths,
            home: home.clone(),
            secrets: secrets.clone(),
            embedder: None,
            is_shared: false,
        }
    }

    /// Has searches go by meaning and across folders, as far as these settings say so.
    pub fn with_search_settings(self, config: &LibraryConfig) -> Self {
        let embedder = config.embedding_model.as_ref().map(|model| Embedder::new(model, &config.network));
        Self { embedder, is_shared: config.knowledge_across_folders, ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns a note's path as the user would write it.
    pub fn display_path(&self, path: &str) -> String {
        self.paths.show(&self.root.join(path))
    }

    /// Returns the metadata of all notes as they are now.
    pub fn catalog(&self) -> Result<Catalog, String> {
        let scan = Scan::of(self)?;
        let cards = self.with_index(&scan, Duration::ZERO, NoteIndex::cards)?;
        Ok(Catalog::new(
            cards.iter().filter_map(|card| serde_json::from_str(card).ok()).collect(),
            &scan.others,
        ))
    }

    /// Returns the real path of a file in the vault, and its bytes.
    pub fn read(&self, path: &str) -> Result<(PathBuf, Vec<u8>), String> {
        let real = self.locate(path, Access::Read)?;
        let bytes = documents::read_bytes(&real, MAX_NOTE_BYTES);
        Ok((real, bytes.map_err(|error| format!("{} cannot be read: {error}", self.display_path(path)))?))
    }

    /// Reads a note's whole text, in order to show it.
    pub fn text(&self, note: &Note) -> Result<String, String> {
        if note.is_document {
            return self
                .document_text(&note.path)
                .map_err(|problem| format!("{} {problem}", self.display_path(&note.path)));
        }
        let text = self.decode(&note.path, &self.read(&note.path)?.1)?;
        Ok(self.secrets.hide(&text).into_owned())
    }

    /// Returns the start of a document's text. The error completes a sentence that begins with its name.
    fn document_text(&self, path: &str) -> Result<String, String> {
        let file = self.locate(path, Access::Read).map_err(|problem| format!("cannot be read: {problem}"))?;
        let document = Extractor::new(&self.home, &self.secrets)
            .read_file(&file)
            .map_err(|problem| problem.to_string())?;
        Ok(document.beginning(MAX_NOTE_BYTES as usize))
    }

    /// Decodes the bytes of the note at `path`.
    pub fn decode(&self, path: &str, bytes: &[u8]) -> Result<String, String> {
        documents::decode(bytes)
            .map_err(|problem| format!("{} cannot be read: {problem}", self.display_path(path)))
    }

    /// Returns the real path of a file in the vault, if the path policy allows this access.
    fn locate(&self, path: &str, access: Access) -> Result<PathBuf, String> {
        self.paths.resolve(&self.display_path(path), access).map_err(|refusal| match refusal {
            PathDenied::Outside(..) | PathDenied::Tmp(..) => format!(
                "{} leads out of the workspace. Only the user can open another folder for notes, with knowledge_dir.",
                self.display_path(path)
            ),
            other => other.to_string(),
        })
    }

    /// Locks the vault against other agents and processes until the result is dropped. The folder itself is locked,
    /// so that no lock file is left in it.
    fn lock(&self) -> Result<File, String> {
        let root = self.locate("", Access::Write)?;
        let folder = std::fs::create_dir_all(&root).and_then(|()| File::open(&root));
        let folder = folder
            .map_err(|error| format!("{} cannot be used as a folder: {error}", self.display_path("")))?;
        // Some network file systems have no locks. Each write is atomic all the same.
        let _ = folder.lock();
        self.register();
        Ok(folder)
    }

    /// Brings the index up to date with the scan, and runs `query` on it. A damaged index is rebuilt, and one that
    /// cannot be stored is kept in memory. The documents that are not read within `time_for_documents` wait for a
    /// later call.
    fn with_index<T>(
        &self,
        scan: &Scan,
        time_for_documents: Duration,
        query: impl Fn(&NoteIndex) -> journal::Result<T>,
    ) -> Result<T, String> {
        let name = Digest::of_path(&scan.root);
        let file = self.home.cache().join(format!("notes-{INDEX_VERSION}-{}.db", name.short()));
        let deadline = Instant::now() + time_for_documents;
        let attempt = |index: journal::Result<NoteIndex>| {
            let mut index = index?;
            index.refresh(&scan.notes, scan.sum(), |path| match has_document_name(path) {
                true => self.document_entry(path, Instant::now() < deadline),
                false => self.index_entry(&scan.root, path),
            })?;
            query(&index)
        };
        if !scan.notes.is_empty() {
            let answer = attempt(NoteIndex::open(&file)).or_else(|_| {
                NoteIndex::remove(&file);
                attempt(NoteIndex::open(&file))
            });
            if let Ok(answer) = answer {
                return Ok(answer);
            }
        }
        attempt(NoteIndex::in_memory()).map_err(|error| format!("the notes cannot be indexed: {error}"))
    }

    /// Reads a note, and returns what the index stores of it. Returns `None` for the `index.md` and `log.md` that
    /// hakase maintains.
    fn index_entry(&self, root: &Path, path: &str) -> Option<IndexedNote> {
        let file = root.join(path);
        if index_files::is_ours(path, &file) {
            return None;
        }
        let text = documents::read(&file, MAX_NOTE_BYTES).map(|text| self.secrets.hide(&text).into_owned());
        let (mut note, body) = Note::parse(path, text.as_deref().unwrap_or_default());
        note.problem = text.as_ref().err().map(ToString::to_string);
        let properties = FrontMatter::of(text.as_deref().unwrap_or_default()).values(&[
            "title",
            "aliases",
            "tags",
            "summary",
            "created",
            "updated",
            "status",
            "confidence",
        ]);
        let names =
            [note.title.as_str(), note.stem()].into_iter().chain(note.aliases.iter().map(String::as_str));
        let texts = [
            &names.collect::<Vec<_>>().join("\n"),
            &note.tags.join("\n"),
            &format!("{}\n{}", note.summary, properties),
            body,
        ];
        Some(IndexedNote {
            texts: texts.map(tokenize::searchable),
            card: serde_json::to_string(&note).ok()?,
            is_provisional: false,
        })
    }

    /// Returns what the index stores of a document. Without time to read it, that is only its name.
    fn document_entry(&self, path: &str, has_time: bool) -> Option<IndexedNote> {
        let text = if has_time {
            self.document_text(path)
        } else {
            Err("has not been read yet; each search reads more".to_owned())
        };
        let title = path.rsplit('/').next()?.to_owned();
        let problem = text.as_ref().err().map(|problem| format!("it {problem}"));
        let note = Note { path: path.to_owned(), title, problem, is_document: true, ..Note::default() };
        let texts = [&note.title, "", "", text.as_deref().unwrap_or_default()].map(tokenize::searchable);
        Some(IndexedNote { texts, card: serde_json::to_string(&note).ok()?, is_provisional: !has_time })
    }
}
