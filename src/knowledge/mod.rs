//! The knowledge base: a folder of Markdown notes with `[[links]]`, which is called a vault, as in Obsidian.
//!
//! The files are the only source of truth, and people may edit them at any time. Each query therefore lists the
//! folder (`scan`), and brings a cached full-text index up to date with the notes that have changed. `catalog`
//! resolves names and links, `writing` makes one change under a lock, and `index_files` maintains `index.md` and
//! `log.md`.

mod catalog;
mod index_files;
mod links;
mod lint;
mod note;
mod revision;
mod scan;
mod tokenize;
mod writing;

use std::fs::File;
use std::path::{Path, PathBuf};

pub use catalog::Catalog;
pub use note::Note;
pub use revision::{Fields, Revision};
pub use writing::WriteRequest;

use self::tokenize::SearchAttempt;
use crate::config::{Home, Secrets};
use crate::documents::front_matter::FrontMatter;
use crate::documents::{self, fold_name};
use crate::journal;
use crate::journal::notes::{IndexedNote, NoteIndex};
use crate::messages::Digest;
use crate::messages::text::count;
use crate::sandbox::{Access, PathDenied, PathPolicy};
use scan::Scan;

const MAX_NOTE_BYTES: u64 = 8 << 20;
/// The version in the cached index's file name. Raise it when a note would be indexed differently.
const INDEX_VERSION: u32 = 2;
const MAX_NAMED_UNREADABLE: usize = 3;

/// A folder of notes. Every read and write is checked against the sandbox's path policy.
pub struct Vault {
    root: PathBuf,
    paths: PathPolicy,
    home: Home,
    secrets: Secrets,
}

/// A search for notes.
pub struct Query<'a> {
    /// The words to find. If it is empty, every note that has the tags matches.
    pub text: &'a str,
    pub tags: &'a [String],
    pub includes_archived: bool,
    pub limit: usize,
}

/// The result of a search.
#[derive(Default)]
pub struct SearchResults {
    /// The matching notes, best first, each with a snippet.
    pub hits: Vec<(Note, String)>,
    /// Whether the hits have only some of the words, because no note has all of them.
    pub is_partial: bool,
    /// A sentence that names the notes that cannot be read. It is given only if no other note has all the words.
    pub unsearched: Option<String>,
}

impl Vault {
    /// Opens the vault at `root`, which need not exist. Nothing is read or written that `paths` does not allow.
    pub fn new(root: &Path, paths: PathPolicy, home: &Home, secrets: &Secrets) -> Self {
        Self { root: root.to_owned(), paths, home: home.clone(), secrets: secrets.clone() }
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
        let cards = self.with_index(&scan, NoteIndex::cards)?;
        Ok(Catalog::new(
            cards.iter().filter_map(|card| serde_json::from_str(card).ok()).collect(),
            &scan.others,
        ))
    }

    /// Tries ever looser forms of the query, and returns the hits of the first that has any.
    pub fn search(&self, query: &Query) -> Result<SearchResults, String> {
        let wanted: Vec<String> =
            query.tags.iter().map(|tag| fold_name(tag.trim().trim_start_matches('#'))).collect();
        let fits = |note: &Note| {
            (query.includes_archived || !note.is_archived()) && wanted.iter().all(|tag| note.has_tag(tag))
        };
        if query.text.trim().is_empty() {
            let catalog = self.catalog()?;
            let notes = catalog.notes().filter(|note| fits(note)).take(query.limit);
            return Ok(SearchResults {
                hits: notes.map(|note| (note.clone(), note.summary.clone())).collect(),
                ..SearchResults::default()
            });
        }
        let attempts = tokenize::queries(query.text)?;
        let mut found = self.with_index(&Scan::of(self)?, |index| {
            let pick = |card: &str| serde_json::from_str(card).ok().filter(fits);
            for attempt in &attempts {
                let hits = match attempt {
                    SearchAttempt::All(words) | SearchAttempt::Any(words) => {
                        index.search(words, query.limit, pick)?
                    }
                    SearchAttempt::Within(text) => index.scan(text, query.limit, pick)?,
                };
                if !hits.is_empty() {
                    let hits = hits
                        .into_iter()
                        .map(|(note, snippet)| (note, tokenize::readable(&snippet)))
                        .collect();
                    return Ok(SearchResults {
                        hits,
                        is_partial: matches!(attempt, SearchAttempt::Any(_)),
                        unsearched: None,
                    });
                }
            }
            Ok(SearchResults::default())
        })?;
        if found.hits.is_empty() || found.is_partial {
            found.unsearched = self.unreadable_notes()?;
        }
        Ok(found)
    }

    /// Returns a sentence about the notes whose text is not in the index, if there are any.
    fn unreadable_notes(&self) -> Result<Option<String>, String> {
        let catalog = self.catalog()?;
        let describe =
            |note: &Note| Some(format!("{}: {}", self.display_path(&note.path), note.problem.as_ref()?));
        let mut notes: Vec<String> = catalog.notes().filter_map(describe).collect();
        let total = notes.len();
        notes.truncate(MAX_NAMED_UNREADABLE);
        Ok((total > 0)
            .then(|| format!("{} could not be searched. {}", count(total, "note"), notes.join(". "))))
    }

    /// Returns the real path of a file in the vault, and its bytes.
    pub fn read(&self, path: &str) -> Result<(PathBuf, Vec<u8>), String> {
        let real = self.locate(path, Access::Read)?;
        let bytes = documents::read_bytes(&real, MAX_NOTE_BYTES);
        Ok((real, bytes.map_err(|error| format!("{} cannot be read: {error}", self.display_path(path)))?))
    }

    /// Reads a note's whole text, in order to show it.
    pub fn text(&self, note: &Note) -> Result<String, String> {
        self.decode(&note.path, &self.read(&note.path)?.1)
    }

    /// Decodes the bytes of the note at `path`.
    pub fn decode(&self, path: &str, bytes: &[u8]) -> Result<String, String> {
        documents::decode(bytes)
            .map_err(|problem| format!("{} cannot be read: {problem}", self.display_path(path)))
    }

    /// Returns the real path of a file in the vault, if the path policy allows this access.
    fn locate(&self, path: &str, access: Access) -> Result<PathBuf, String> {
        self.paths.resolve(&self.display_path(path), access).map_err(|refusal| match refusal {
            PathDenied::Outside(..) => format!(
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
        Ok(folder)
    }

    /// Brings the index up to date with the scan, and runs `query` on it. A damaged index is rebuilt, and one that
    /// cannot be stored is kept in memory.
    fn with_index<T>(
        &self,
        scan: &Scan,
        query: impl Fn(&NoteIndex) -> journal::Result<T>,
    ) -> Result<T, String> {
        let name = Digest::of_path(&scan.root);
        let file = self.home.cache().join(format!("notes-{INDEX_VERSION}-{}.db", name.short()));
        let attempt = |index: journal::Result<NoteIndex>| {
            let mut index = index?;
            index.refresh(&scan.notes, scan.sum(), |path| self.index_entry(&scan.root, path))?;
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
        Some(IndexedNote { texts: texts.map(tokenize::searchable), card: serde_json::to_string(&note).ok()? })
    }
}
