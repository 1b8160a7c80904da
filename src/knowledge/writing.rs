//! Makes one change to a vault: chooses the note's file, builds its new contents, and updates the index and the
//! log.

use std::fs::File;
use std::path::PathBuf;

use super::index_files::Write;
use super::revision::{link_edits, new_note_text};
use super::{Catalog, Fields, MAX_NOTE_BYTES, Note, Revision, Vault};
use crate::documents::{self, Edit, TextFile, fold_name, slug};
use crate::messages::text::{head, one_line, size};
use crate::sandbox::Access;

const MAX_TITLE_CHARS: usize = 300;
const MAX_SLUG_CHARS: usize = 64;
/// A file's name holds 255 bytes.
const MAX_SLUG_BYTES: usize = 200;

/// A change to a vault.
pub enum WriteRequest {
    Save { title: String, content: String, fields: Fields },
    Update { name: String, revision: Revision },
    Link { from: String, to: String, label: String },
}

/// A change in progress, which holds the vault's lock. The caller replaces the note's file between [`Self::make`]
/// and [`Self::finish`].
pub struct NoteWrite<'a> {
    vault: &'a Vault,
    catalog: Catalog,
    request: WriteRequest,
    note: Note,
    /// The note's file, with its links resolved.
    pub file: PathBuf,
    /// Whether the contents have changed. It is `None` if [`Self::make`] was not needed, because an earlier attempt
    /// had written the file.
    has_changed: Option<bool>,
    /// An error here is the reason why `index.md` must be left alone.
    index: Result<(), String>,
    _lock: File,
}

impl Vault {
    /// Checks the request, locks the vault and chooses the note's file. Nothing is written yet.
    pub fn begin(&self, request: WriteRequest) -> Result<NoteWrite<'_>, String> {
        let request = request.validated()?;
        if !matches!(request, WriteRequest::Save { .. }) && !self.root.exists() {
            return Err(format!("there are no notes in {} yet", self.display_path("")));
        }
        let lock = self.lock()?;
        let catalog = self.catalog()?;
        let note =
            match &request {
                WriteRequest::Save { title, .. } => catalog.with_title(title).cloned().unwrap_or_else(|| {
                    Note { path: self.free_path(&catalog, title), title: title.clone(), ..Note::default() }
                }),
                WriteRequest::Update { name, .. } | WriteRequest::Link { from: name, .. } => {
                    self.find_unique(&catalog, name)?.clone()
                }
            };
        let file = self.locate(&note.path, Access::Write)?;
        Ok(NoteWrite {
            vault: self,
            index: self.check_index(&catalog),
            catalog,
            request,
            note,
            file,
            has_changed: None,
            _lock: lock,
        })
    }

    /// Finds the one note that a name means. If a note exists both in `notes/` and at the top, the former is meant.
    /// Any other ambiguity is an error, since the wrong note could be changed.
    fn find_unique<'a>(&self, catalog: &'a Catalog, name: &str) -> Result<&'a Note, String> {
        let (note, others) = catalog.find(name, &self.display_path(""))?;
        if note.is_document {
            return Err(format!(
                "{} is a document, which is only read; write a note that links to it",
                note.path
            ));
        }
        if others.iter().all(|other| note.path.strip_prefix("notes/") == Some(&other.path)) {
            return Ok(note);
        }
        let paths: Vec<&str> = [note].into_iter().chain(others).map(|note| note.path.as_str()).collect();
        Err(format!(
            "\"{}\" is ambiguous; give one of these paths: {}",
            one_line(name, 100),
            paths.join(", ")
        ))
    }

    /// Returns an unused path for a new note, made from the slug of its title.
    fn free_path(&self, catalog: &Catalog, title: &str) -> String {
        let whole = slug(title);
        let folder = if self.root.join("notes").is_dir() { "notes/" } else { "" };
        let short = head(&whole, MAX_SLUG_CHARS);
        let stem = match short.split_at(short.floor_char_boundary(MAX_SLUG_BYTES)).0.trim_end_matches('-') {
            "" => "note".to_owned(),
            stem @ ("index" | "log") => format!("{stem}-note"),
            stem => stem.to_owned(),
        };
        let is_free = |stem: &String| {
            let name = fold_name(stem);
            catalog.resolve(stem, "").iter().all(|note| fold_name(note.stem()) != name)
                && self.root.join(format!("{folder}{stem}.md")).symlink_metadata().is_err()
        };
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        format!("{folder}{}.md", [stem.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default())
    }
}

impl WriteRequest {
    fn validated(self) -> Result<Self, String> {
        Ok(match self {
            Self::Save { title, .. }
                if title.trim().is_empty() || title.chars().count() > MAX_TITLE_CHARS =>
            {
                return Err(format!("a note needs a title, of at most {MAX_TITLE_CHARS} characters"));
            }
            Self::Save { title, content, mut fields } => {
                let content = fields.merge_front_matter(&content);
                Self::Save { title: one_line(&title, MAX_TITLE_CHARS), content, fields: fields.validated()? }
            }
            Self::Update { name, revision: Revision { content, appended, mut fields } } => {
                let content = fields.merge_front_matter(&content);
                Self::Update { name, revision: Revision { content, appended, fields: fields.validated()? } }
            }
            link => link,
        })
    }
}

impl NoteWrite<'_> {
    /// Returns the note's metadata, which includes the change once [`Self::make`] has run.
    pub fn note(&self) -> &Note {
        &self.note
    }

    /// Returns the targets of the note's links that do not exist.
    pub fn dangling(&self) -> Vec<&str> {
        self.catalog.dangling(&self.note)
    }

    /// Builds the file's new contents from its `old` ones. Also returns a sentence that says what was done.
    pub fn build_contents(&mut self, old: Option<&[u8]>) -> Result<(Vec<u8>, String), String> {
        let shown = self.vault.display_path(&self.note.path);
        let unchanged = |problem: &dyn std::fmt::Display| format!("{shown} was not changed: {problem}");
        let file = || {
            let old = old.ok_or_else(|| format!("{shown} is gone"))?;
            TextFile::decode(old).map_err(|problem| unchanged(&problem))
        };
        let revised =
            |file: &TextFile, edits: &[Edit]| file.apply_edits(edits).map_err(|problem| unchanged(&problem));
        let (bytes, verb) = match &self.request {
            WriteRequest::Save { .. } if old.is_some() => {
                return Err(format!(
                    "the note \"{}\" exists, as {shown}; update it, or choose another title",
                    self.note.title
                ));
            }
            WriteRequest::Save { title, content, fields } => {
                (new_note_text(title, content, fields).into_bytes(), "Saved".to_owned())
            }
            WriteRequest::Update { revision, .. } => {
                let file = file()?;
                (revised(&file, &revision.edits(file.text())?)?, "Updated".to_owned())
            }
            WriteRequest::Link { to, label, .. } => {
                let file = file()?;
                let to = self
                    .vault
                    .find_unique(&self.catalog, to)
                    .map_err(|problem| format!("{problem} (dangling; no link was made)"))?;
                let label = if label.trim().is_empty() { &to.title } else { label };
                let label = one_line(&label.replace(['[', ']'], ""), 200);
                let target = self.catalog.link_to(to, to.stem());
                let is_linked = self.catalog.links_to(&self.note, to);
                let link =
                    if label == target { format!("[[{target}]]") } else { format!("[[{target}|{label}]]") };
                let is_there = is_linked && file.text().contains(&link);
                let edits = if is_there { Vec::new() } else { link_edits(file.text(), &link) };
                (revised(&file, &edits)?, format!("Added {link} to"))
            }
        };
        let text = documents::decode(&bytes).ok().filter(|_| bytes.len() as u64 <= MAX_NOTE_BYTES);
        let text = text.ok_or_else(|| format!("a note is text, of at most {}", size(MAX_NOTE_BYTES)))?;
        self.note = Note::parse(&self.note.path, &text).0;
        self.catalog.put(self.note.clone());
        self.has_changed = Some(old != Some(&bytes));
        let message =
            if old == Some(&bytes) { format!("{shown} was so already.") } else { format!("{verb} {shown}.") };
        let twin = self.note.path.strip_prefix("notes/").filter(|twin| self.vault.root.join(twin).is_file());
        let twin = twin
            .map(|twin| format!(" It has a twin, {}, which is unchanged.", self.vault.display_path(twin)));
        Ok((bytes, message + &twin.unwrap_or_default()))
    }

    /// Makes the change and writes it, for a caller with no journal to keep. Returns what was done.
    pub fn commit(&mut self, write: Write) -> Result<String, String> {
        let old = self.file.exists().then(|| self.vault.read(&self.note.path)).transpose()?;
        let (bytes, message) = self.build_contents(old.as_ref().map(|(_, bytes)| bytes.as_slice()))?;
        let shown = self.vault.display_path(&self.note.path);
        if self.file.metadata().is_ok_and(|file| file.permissions().readonly()) {
            return Err(format!("{shown} is read-only, so it was left as it is"));
        }
        write(&self.file, &bytes).map_err(|error| format!("{shown} cannot be written: {error}"))?;
        Ok(message)
    }

    /// Updates `index.md` and `log.md`. The note stays written even if this fails.
    pub fn finish(self, write: Write) -> Result<(), String> {
        let action = match self.request {
            _ if self.has_changed == Some(false) => return Ok(()),
            WriteRequest::Save { .. } => "save",
            WriteRequest::Update { .. } => "update",
            WriteRequest::Link { .. } => "link",
        };
        let entry = format!("{action} | {}", self.note.title);
        let indexed = self.index.and_then(|()| self.vault.write_index(&self.catalog, write));
        self.vault.write_log(&self.catalog, &entry, self.has_changed.is_none(), write).and(indexed)
    }
}
