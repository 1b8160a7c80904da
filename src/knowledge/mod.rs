//! The knowledge base: a folder of Markdown notes with `[[links]]`. The files are the truth.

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
pub use writing::Request;

use self::tokenize::Attempt;
use crate::config::{Home, Secrets};
use crate::documents::front_matter::FrontMatter;
use crate::documents::{self, fold};
use crate::journal;
use crate::journal::notes::{Indexed, NoteIndex};
use crate::messages::Digest;
use crate::messages::text::count;
use crate::sandbox::{Access, PathDenied, PathPolicy};
use scan::Scan;

const MAX_NOTE_BYTES: u64 = 8 << 20;
/// Part of the cache's name. Raise it when a note would be indexed differently.
const EDITION: u32 = 2;
const MAX_NAMED_UNREADABLE: usize = 3;

pub struct Vault {
    root: PathBuf,
    paths: PathPolicy,
    home: Home,
    secrets: Secrets,
}

pub struct Query<'a> {
    /// Empty for every note with the tags.
    pub text: &'a str,
    pub tags: &'a [String],
    pub includes_archived: bool,
    pub limit: usize,
}

#[derive(Default)]
pub struct Found {
    /// Each with a snippet, the best first.
    pub hits: Vec<(Note, String)>,
    /// No note has all the words, so these have some.
    pub is_partial: bool,
    /// Names the notes that cannot be read, where no other note has all the words.
    pub unsearched: Option<String>,
}

impl Vault {
    /// Nothing is read or written that `paths` does not allow. The folder need not exist.
    pub fn new(root: &Path, paths: PathPolicy, home: &Home, secrets: &Secrets) -> Self {
        Self { root: root.to_owned(), paths, home: home.clone(), secrets: secrets.clone() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A note's path as the user would write it.
    pub fn show(&self, path: &str) -> String {
        self.paths.show(&self.root.join(path))
    }

    pub fn catalog(&self) -> Result<Catalog, String> {
        let scan = Scan::of(self)?;
        let cards = self.indexed(&scan, NoteIndex::cards)?;
        Ok(Catalog::new(
            cards.iter().filter_map(|card| serde_json::from_str(card).ok()).collect(),
            &scan.others,
        ))
    }

    pub fn search(&self, query: &Query) -> Result<Found, String> {
        let wanted: Vec<String> =
            query.tags.iter().map(|tag| fold(tag.trim().trim_start_matches('#'))).collect();
        let fits = |note: &Note| {
            (query.includes_archived || !note.is_archived()) && wanted.iter().all(|tag| note.has_tag(tag))
        };
        if query.text.trim().is_empty() {
            let catalog = self.catalog()?;
            let notes = catalog.notes().filter(|note| fits(note)).take(query.limit);
            return Ok(Found {
                hits: notes.map(|note| (note.clone(), note.summary.clone())).collect(),
                ..Found::default()
            });
        }
        let attempts = tokenize::queries(query.text)?;
        let mut found = self.indexed(&Scan::of(self)?, |index| {
            let pick = |card: &str| serde_json::from_str(card).ok().filter(fits);
            for attempt in &attempts {
                let hits = match attempt {
                    Attempt::All(words) | Attempt::Any(words) => index.search(words, query.limit, pick)?,
                    Attempt::Within(text) => index.scan(text, query.limit, pick)?,
                };
                if !hits.is_empty() {
                    let hits = hits
                        .into_iter()
                        .map(|(note, snippet)| (note, tokenize::readable(&snippet)))
                        .collect();
                    return Ok(Found {
                        hits,
                        is_partial: matches!(attempt, Attempt::Any(_)),
                        unsearched: None,
                    });
                }
            }
            Ok(Found::default())
        })?;
        if found.hits.is_empty() || found.is_partial {
            found.unsearched = self.unreadable_notes()?;
        }
        Ok(found)
    }

    /// A sentence on the notes whose text is not in the index, if there are any.
    fn unreadable_notes(&self) -> Result<Option<String>, String> {
        let catalog = self.catalog()?;
        let describe = |note: &Note| Some(format!("{}: {}", self.show(&note.path), note.problem.as_ref()?));
        let mut notes: Vec<String> = catalog.notes().filter_map(describe).collect();
        let total = notes.len();
        notes.truncate(MAX_NAMED_UNREADABLE);
        Ok((total > 0)
            .then(|| format!("{} could not be searched. {}", count(total, "note"), notes.join(". "))))
    }

    /// The real path of a file of the vault, and its bytes.
    pub fn read(&self, path: &str) -> Result<(PathBuf, Vec<u8>), String> {
        let real = self.locate(path, Access::Read)?;
        let bytes = documents::read_bytes(&real, MAX_NOTE_BYTES);
        Ok((real, bytes.map_err(|error| format!("{} cannot be read: {error}", self.show(path)))?))
    }

    /// For a text that is to be shown.
    pub fn text(&self, note: &Note) -> Result<String, String> {
        self.decode(&note.path, &self.read(&note.path)?.1)
    }

    /// The text of the note at `path`, from its bytes.
    pub fn decode(&self, path: &str, bytes: &[u8]) -> Result<String, String> {
        documents::decode(bytes).map_err(|problem| format!("{} cannot be read: {problem}", self.show(path)))
    }

    fn locate(&self, path: &str, access: Access) -> Result<PathBuf, String> {
        self.paths.resolve(&self.show(path), access).map_err(|refusal| match refusal {
            PathDenied::Outside(..) => format!(
                "{} leads out of the workspace. Only the user can open another folder for notes, with knowledge_dir.",
                self.show(path)
            ),
            other => other.to_string(),
        })
    }

    /// Keeps other agents and processes from writing until it is dropped. Locking the folder leaves no file in it.
    fn lock(&self) -> Result<File, String> {
        let root = self.locate("", Access::Write)?;
        let folder = std::fs::create_dir_all(&root).and_then(|()| File::open(&root));
        let folder =
            folder.map_err(|error| format!("{} cannot be used as a folder: {error}", self.show("")))?;
        // Some network file systems have no locks. Each write is atomic all the same.
        let _ = folder.lock();
        Ok(folder)
    }

    /// A damaged cache is made anew, and one that cannot be stored is kept in memory.
    fn indexed<T>(&self, scan: &Scan, ask: impl Fn(&NoteIndex) -> journal::Result<T>) -> Result<T, String> {
        let name = Digest::of_path(&scan.root);
        let file = self.home.cache().join(format!("notes-{EDITION}-{}.db", name.short()));
        let attempt = |index: journal::Result<NoteIndex>| {
            let mut index = index?;
            index.refresh(&scan.notes, scan.sum(), |path| self.digest(&scan.root, path))?;
            ask(&index)
        };
        let stored = || attempt(NoteIndex::open(&file));
        let answer = (!scan.notes.is_empty())
            .then(|| stored().inspect_err(|_| NoteIndex::remove(&file)).or_else(|_| stored()));
        let answer = answer.and_then(Result::ok).map_or_else(|| attempt(NoteIndex::in_memory()), Ok);
        answer.map_err(|error| format!("the notes cannot be indexed: {error}"))
    }

    /// `None` for the two files that we keep ourselves.
    fn digest(&self, root: &Path, path: &str) -> Option<Indexed> {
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
        Some(Indexed { texts: texts.map(tokenize::searchable), card: serde_json::to_string(&note).ok()? })
    }
}
