//! All the notes of a vault, and which of them a name or a link means.

use std::collections::{HashMap, HashSet};

use super::Note;
use crate::documents::{fold_name, is_markdown, slug, without_md};
use crate::messages::text::{clip, suggest};

/// The kinds of name that a note has, from the highest priority to the lowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NameKind {
    Path,
    FileName,
    Alias,
    Title,
    Slug,
    /// The slug of an alias or of the title.
    Loose,
}

/// The metadata of all notes, with a table for finding a note by any of its names.
pub struct Catalog {
    /// The notes, sorted by title.
    notes: Vec<Note>,
    /// For each folded name, the kind of name that it is and the position of its note in `notes`.
    names: HashMap<String, Vec<(NameKind, usize)>>,
    /// The paths and the names of the files that are not notes.
    others: HashSet<String>,
    documents: Vec<Note>,
}

impl Catalog {
    pub(super) fn new(notes: Vec<Note>, others: &[String]) -> Self {
        let suffixes = |path: &String| {
            let path = fold_name(without_md(path));
            let starts = [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at + 1));
            starts.map(|at| path.split_at(at).1.to_owned()).collect::<Vec<_>>()
        };
        let others = others.iter().flat_map(suffixes).chain(["index", "log"].map(str::to_owned)).collect();
        let (documents, notes) = notes.into_iter().partition(|note| note.is_document);
        let mut catalog = Self { notes, names: HashMap::new(), others, documents };
        catalog.notes.sort_by(|a, b| (&a.title, &a.path).cmp(&(&b.title, &b.path)));
        for at in 0..catalog.notes.len() {
            catalog.add_names(at);
        }
        catalog
    }

    /// Adds a note, or replaces the one at the same path.
    pub(super) fn put(&mut self, note: Note) {
        let at = self.notes.iter().position(|old| old.path == note.path).unwrap_or(self.notes.len());
        if at == self.notes.len() {
            self.notes.push(note);
        } else {
            for named in self.names.values_mut() {
                named.retain(|(_, other)| *other != at);
            }
            self.notes[at] = note;
        }
        self.add_names(at);
    }

    /// Adds all names of the note at this position to the table.
    fn add_names(&mut self, at: usize) {
        let note = &self.notes[at];
        let own = [
            (NameKind::Path, fold_name(without_md(&note.path))),
            (NameKind::FileName, fold_name(note.stem())),
        ];
        let given =
            note.aliases.iter().map(|alias| (NameKind::Alias, alias)).chain([(NameKind::Title, &note.title)]);
        let given = given
            .flat_map(|(kind, name)| [(kind, fold_name(name)), (NameKind::Loose, fold_name(&slug(name)))]);
        for (kind, name) in own.into_iter().chain([(NameKind::Slug, fold_name(&note.slug()))]).chain(given) {
            self.names.entry(name).or_default().push((kind, at));
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter()
    }

    /// Returns the notes that a link in the note at `from` may mean, the likeliest first. More than one means that
    /// the link is ambiguous.
    pub fn resolve(&self, link: &str, from: &str) -> Vec<&Note> {
        let folder = from.rsplit_once('/').map_or("", |(folder, _)| folder);
        // A title such as C# holds what looks like a heading.
        let mut found =
            if link.contains(['#', '^']) { self.named(&fold_name(link), |_| true) } else { Vec::new() };
        if found.is_empty() {
            found = self.look_up(target(link), folder);
        }
        let is_beside = |note: &Note| {
            !folder.is_empty() && note.path.rsplit_once('/').is_some_and(|(own, _)| own == folder)
        };
        found.sort_by_key(|note| {
            (!is_beside(note), !note.path.starts_with("notes/"), note.path.len(), &note.path)
        });
        found.dedup_by_key(|note| &note.path);
        found
    }

    /// Tries the target as a relative path, a path from the root, the end of a path, any name, and a slug. Returns
    /// the notes of the first attempt that finds any.
    fn look_up(&self, target: &str, folder: &str) -> Vec<&Note> {
        let name = fold_name(without_md(&target.replace('\\', "/")));
        let at_path = |path: &str| self.named(&normalize_path(path), |kind| kind == NameKind::Path);
        let is_path = name.contains('/') || is_markdown(target);
        let attempts: [&dyn Fn() -> Vec<_>; 5] = [
            &|| {
                if is_path && !name.starts_with('/') {
                    at_path(&format!("{}/{name}", fold_name(folder)))
                } else {
                    Vec::new()
                }
            },
            &|| match at_path(&name) {
                // The Go hakase may have left a second copy of a note in notes/.
                found if !is_path && !found.is_empty() => [found, at_path(&format!("notes/{name}"))].concat(),
                found => found,
            },
            &|| {
                let ending = format!("/{name}");
                let file = name.rsplit('/').next().unwrap_or_default();
                let mut found = self.named(file, |kind| kind == NameKind::FileName);
                found.retain(|note| file == name || fold_name(without_md(&note.path)).ends_with(&ending));
                found
            },
            &|| {
                let found = self.named(&name, |_| true);
                if found.is_empty() { self.named(&fold_name(target), |_| true) } else { found }
            },
            &|| self.named(&fold_name(&slug(&name)), |_| true),
        ];
        attempts.iter().map(|attempt| attempt()).find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// Returns the notes for which this is a name of the highest priority, among the kinds that `counts` accepts.
    fn named(&self, name: &str, counts: impl Fn(NameKind) -> bool) -> Vec<&Note> {
        let named = || {
            self.names
                .get(name)
                .filter(|_| !name.is_empty())
                .into_iter()
                .flatten()
                .filter(|(kind, _)| counts(*kind))
        };
        let best = named().map(|(kind, _)| *kind).min();
        named().filter(|(kind, _)| Some(*kind) == best).map(|(_, at)| &self.notes[*at]).collect()
    }

    /// Finds the note for a name that a person or a model gave. Also returns the other notes that have this name.
    pub fn find(&self, name: &str, root: &str) -> Result<(&Note, Vec<&Note>), String> {
        let name = name.trim();
        let name = name
            .strip_prefix("[[")
            .and_then(|link| link.strip_suffix("]]")?.split('|').next())
            .unwrap_or(name);
        let in_vault = name.strip_prefix(root.trim_end_matches('/')).filter(|rest| rest.starts_with('/'));
        let found = [Some(name), in_vault]
            .into_iter()
            .flatten()
            .map(|name| {
                let wanted = fold_name(name.trim_start_matches('/'));
                let is_named = |document: &&Note| {
                    [&document.path, &document.title].iter().any(|own| fold_name(own) == wanted)
                };
                let documents: Vec<&Note> = self.documents.iter().filter(is_named).collect();
                if documents.is_empty() { self.resolve(name, "") } else { documents }
            })
            .find(|found| !found.is_empty());
        let found =
            found.as_deref().and_then(<[_]>::split_first).map(|(note, others)| (*note, others.to_vec()));
        found.ok_or_else(|| {
            let hint = suggest(3, name, self.notes.iter().map(|note| note.title.as_str()));
            format!("there is no note \"{}\" in {root}{hint}", clip(name, 100))
        })
    }

    /// Returns a note whose title or file name would clash with a new note of this title.
    pub(super) fn with_title(&self, title: &str) -> Option<&Note> {
        self.named(&fold_name(title), |kind| matches!(kind, NameKind::FileName | NameKind::Title))
            .first()
            .copied()
    }

    /// Returns a name by which a link from anywhere means this note and no other. That is `preferred` if possible,
    /// and otherwise the shortest such name.
    pub fn link_to<'a>(&self, note: &'a Note, preferred: &'a str) -> &'a str {
        let is_unambiguous = |name: &&str| {
            !name.contains(['[', ']', '|', '#', '^'])
                && matches!(self.resolve(name, "")[..], [only] if only.path == note.path)
        };
        [preferred, note.stem(), without_md(&note.path)]
            .into_iter()
            .find(is_unambiguous)
            .unwrap_or(&note.path)
    }

    /// Returns the other notes that link to this one.
    pub fn backlinks(&self, note: &Note) -> Vec<&Note> {
        self.notes.iter().filter(|other| other.path != note.path && self.links_to(other, note)).collect()
    }

    pub(super) fn links_to(&self, from: &Note, to: &Note) -> bool {
        from.links
            .iter()
            .any(|link| self.resolve(link, &from.path).first().is_some_and(|note| note.path == to.path))
    }

    /// Returns the targets of the note's links that do not exist.
    pub fn dangling<'a>(&self, note: &'a Note) -> Vec<&'a str> {
        let is_file =
            |link: &str| self.others.contains(&normalize_path(&fold_name(without_md(target(link)))));
        let links =
            note.links.iter().filter(|link| !is_file(link) && self.resolve(link, &note.path).is_empty());
        let mut seen = HashSet::new();
        links.map(|link| target(link)).filter(|name| seen.insert(fold_name(name))).collect()
    }
}

/// Returns a link without its `#heading` or `^block`.
fn target(link: &str) -> &str {
    if link.ends_with('#') { link } else { link.split(['#', '^']).next().unwrap_or_default().trim() }
}

/// Returns the path without `.`, `..` and empty components.
fn normalize_path(path: &str) -> String {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => {
                steps.pop();
            }
            step => steps.push(step),
        }
    }
    steps.join("/")
}
