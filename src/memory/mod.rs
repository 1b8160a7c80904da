//! What hakase remembers between sessions: short items about the user and about each project, and `SOUL.md`.
//!
//! All of it is Markdown in hakase's home. The files are the only source of truth, and people may edit them at any time.

pub mod items;
mod own_words;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use items::{Contents, OWN_HEADING};
pub use items::{Item, visible_text};
pub use own_words::{asks_to_forget, is_in_own_words};

use crate::config::Home;
use crate::documents::{self, Edit, TextFile};
use crate::messages::text::{clip, count};
use crate::messages::{CallId, MemoryChange, MemoryScope};
use crate::sandbox::write_atomically;

pub const MAX_ITEM_CHARS: usize = 500;
/// The most characters in the items of one scope, and the most of `SOUL.md` that a model is given.
pub const MAX_CHARS: usize = 8_000;
const MAX_FILE_BYTES: u64 = 1 << 20;
pub const SCOPES: [MemoryScope; 2] = [MemoryScope::User, MemoryScope::Project];

/// The memory as one project sees it.
#[derive(Clone)]
pub struct Memory {
    home: Home,
    project_root: PathBuf,
}

/// What an agent is told from the memory at the start of a turn.
#[derive(Default)]
pub struct Recollection {
    pub soul: String,
    pub items: String,
    /// A sentence for the user about each file that could not be given whole.
    pub warnings: Vec<String>,
}

impl Memory {
    pub fn new(home: &Home, project_root: &Path) -> Self {
        Self { home: home.clone(), project_root: project_root.to_owned() }
    }

    pub fn file(&self, scope: MemoryScope) -> PathBuf {
        match scope {
            MemoryScope::User => self.home.user_memory(),
            MemoryScope::Project => self.home.project_memory(&self.project_root),
        }
    }

    /// Returns the items of both scopes.
    pub fn items(&self) -> Result<Vec<Item>, String> {
        let mut all = Vec::new();
        for scope in SCOPES {
            all.extend(items::parse(scope, &read_text(&self.file(scope))?).items);
        }
        Ok(all)
    }

    /// Adds an item, unless it is there already. `source` says where it comes from.
    pub fn add(&self, scope: MemoryScope, text: &str, source: &str) -> Result<Item, String> {
        let text = visible_text(text);
        let text = text.strip_prefix("- ").unwrap_or(&text);
        if !text.contains(char::is_alphanumeric) || text.chars().count() > MAX_ITEM_CHARS {
            return Err(format!(
                "an item has 1 to {MAX_ITEM_CHARS} characters; put anything longer in a note of the knowledge base"
            ));
        }
        let item = Item::new(scope, text, source);
        self.change(scope, |file| {
            let Contents { items: known, last_heading } = items::parse(scope, file);
            if known.iter().any(|known| known.id == item.id) {
                return Ok(Vec::new());
            }
            let used: usize = known.iter().map(|known| known.line().chars().count()).sum();
            if used + item.line().chars().count() > MAX_CHARS {
                return Err(format!(
                    "the {} memory is full, at {MAX_CHARS} characters; forget what is outdated first",
                    scope.name()
                ));
            }
            let opening = match (file.trim().is_empty(), scope) {
                (true, MemoryScope::User) => format!("{OWN_HEADING}\n\n"),
                (true, MemoryScope::Project) => {
                    format!("{OWN_HEADING} of {}\n\n", visible_text(&self.project_root.to_string_lossy()))
                }
                // Under a heading such as "Never do this", the item would mean something else.
                (false, _) if !last_heading.is_empty() => format!("\n{OWN_HEADING}\n\n"),
                (false, _) => if file.ends_with('\n') { "" } else { "\n" }.to_owned(),
            };
            Ok(vec![(file.len()..file.len(), opening + &item.line())])
        })?;
        Ok(item)
    }

    /// Finds the item with this id, or else the only one that contains these words.
    pub fn find(&self, name: &str) -> Result<Item, String> {
        let wanted = name.trim().trim_matches(['[', ']']).to_lowercase();
        let mut items = self.items()?;
        let is_id = items.iter().any(|item| item.id == wanted);
        items.retain(|item| {
            if is_id {
                item.id == wanted
            } else {
                wanted.len() > 2 && item.text.to_lowercase().contains(&wanted)
            }
        });
        match &items[..] {
            [first, rest @ ..] if rest.iter().all(|other| other.id == first.id) => Ok(first.clone()),
            [] => Err(format!(
                "the memory has no item \"{}\"; `hakase memory list` shows the ids",
                clip(name, 60)
            )),
            _ => Err(format!("\"{}\" fits {}; give its id", clip(name, 60), count(items.len(), "item"))),
        }
    }

    pub fn remove(&self, item: &Item) -> Result<(), String> {
        self.change(item.scope, |file| {
            let same = items::parse(item.scope, file).items.into_iter().filter(|known| known.id == item.id);
            Ok(same.map(|known| (known.range, String::new())).collect())
        })
    }

    /// Reads the files for a model, which is given at most `max_chars` of each.
    pub fn recall(&self, max_chars: usize) -> Recollection {
        let max_chars = max_chars.min(MAX_CHARS);
        let mut warnings = Vec::new();
        let too_long = |file: &Path| {
            format!(
                "{} is too long, so the model is given only its first {max_chars} characters",
                file.display()
            )
        };
        let soul =
            read_text(&self.home.soul_file()).map_err(|problem| warnings.push(problem)).unwrap_or_default();
        if soul.trim().chars().count() > max_chars {
            warnings.push(too_long(&self.home.soul_file()));
        }
        let mut text = String::new();
        for (scope, title) in SCOPES.into_iter().zip(["About the user:", "About this project:"]) {
            let file =
                read_text(&self.file(scope)).map_err(|problem| warnings.push(problem)).unwrap_or_default();
            let mut room = max_chars;
            for (index, item) in items::parse(scope, &file).items.iter().enumerate() {
                if index == 0 {
                    text += &format!("\n{title}");
                }
                let words = item.full_text();
                text += &format!("\n- [{}] {}", item.id, clip(&words, room.max(1)));
                let Some(left) = room.checked_sub(words.chars().count()) else {
                    warnings.push(too_long(&self.file(scope)));
                    break;
                };
                room = left;
            }
        }
        let items =
            if text.is_empty() { text } else { include_str!("prompt.md").trim_end().to_owned() + &text };
        Recollection { soul: clip(soul.trim(), max_chars).into_owned(), items, warnings }
    }

    /// Edits a file under a lock, and keeps its encoding and its line ends.
    fn change(
        &self,
        scope: MemoryScope,
        edits: impl FnOnce(&str) -> Result<Vec<Edit>, String>,
    ) -> Result<(), String> {
        let path = self.file(scope);
        let unchanged =
            |problem: &dyn std::fmt::Display| format!("{} was not changed: {problem}", path.display());
        let _lock = self.lock().map_err(|error| unchanged(&error))?;
        let bytes = read_bytes(&path).map_err(|error| unchanged(&error))?;
        let file = TextFile::decode(&bytes).map_err(|problem| unchanged(&problem))?;
        let edits = edits(file.text())?;
        if edits.is_empty() {
            return Ok(());
        }
        let edited = file.apply_edits(&edits).map_err(|problem| unchanged(&problem))?;
        // The file may be a link into the user's dotfiles.
        write_atomically(&path.canonicalize().unwrap_or(path.clone()), &edited, &CallId::random())
            .map_err(|error| unchanged(&error))
    }

    fn lock(&self) -> io::Result<File> {
        let file = self.file(MemoryScope::Project);
        let folder = file.parent().unwrap_or(self.home.path());
        Home::create_private(folder)?;
        let lock = File::open(folder)?;
        // Some network file systems have no locks. Each write is atomic all the same.
        let _ = lock.lock();
        Ok(lock)
    }
}

impl Item {
    pub fn as_change(&self, forgotten: bool) -> MemoryChange {
        MemoryChange { id: self.id.clone(), scope: self.scope, text: self.text.clone(), forgotten }
    }
}

/// Reads a file. One that does not exist is empty.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    match documents::read_bytes(path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let unreadable =
        |problem: &dyn std::fmt::Display| format!("{} cannot be read: {problem}", path.display());
    documents::decode(&read_bytes(path).map_err(|error| unreadable(&error))?)
        .map_err(|problem| unreadable(&problem))
}
