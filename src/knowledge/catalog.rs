//! All the notes of a vault, and which of them a name or a link means.

use std::collections::{HashMap, HashSet};

use super::Note;
use crate::documents::{fold, is_markdown, slug, without_md};
use crate::messages::text::{clip, suggest};

/// The ways in which a note is named, from the one that counts most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Naming {
    Path,
    FileName,
    Alias,
    Title,
    Slug,
    /// The slug of an alias or of the title.
    Loose,
}

pub struct Catalog {
    /// By title.
    notes: Vec<Note>,
    names: HashMap<String, Vec<(Naming, usize)>>,
    /// The paths and the names of the files that are no notes.
    others: HashSet<String>,
}

impl Catalog {
    pub(super) fn new(notes: Vec<Note>, others: &[String]) -> Self {
        let ends = |path: &String| {
            let path = fold(without_md(path));
            let starts = [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at + 1));
            starts.map(|at| path.split_at(at).1.to_owned()).collect::<Vec<_>>()
        };
        let others = others.iter().flat_map(ends).chain(["index", "log"].map(str::to_owned)).collect();
        let mut catalog = Self { notes, names: HashMap::new(), others };
        catalog.notes.sort_by(|a, b| (&a.title, &a.path).cmp(&(&b.title, &b.path)));
        (0..catalog.notes.len()).for_each(|at| catalog.learn(at));
        catalog
    }

    /// Takes the place of the note at the same path, if there is one.
    pub(super) fn put(&mut self, note: Note) {
        let at = self.notes.iter().position(|old| old.path == note.path).unwrap_or(self.notes.len());
        if at == self.notes.len() {
            self.notes.push(note);
        } else {
            self.names.values_mut().for_each(|named| named.retain(|(_, other)| *other != at));
            self.notes[at] = note;
        }
        self.learn(at);
    }

    fn learn(&mut self, at: usize) {
        let note = &self.notes[at];
        let own = [(Naming::Path, fold(without_md(&note.path))), (Naming::FileName, fold(note.stem()))];
        let given =
            note.aliases.iter().map(|alias| (Naming::Alias, alias)).chain([(Naming::Title, &note.title)]);
        let given =
            given.flat_map(|(naming, name)| [(naming, fold(name)), (Naming::Loose, fold(&slug(name)))]);
        for (naming, name) in own.into_iter().chain([(Naming::Slug, fold(&note.slug()))]).chain(given) {
            self.names.entry(name).or_default().push((naming, at));
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter()
    }

    /// The notes that a link in the note at `from` may mean, the likeliest first. More than one is an ambiguity.
    pub fn resolve(&self, link: &str, from: &str) -> Vec<&Note> {
        let folder = from.rsplit_once('/').map_or("", |(folder, _)| folder);
        // A title such as C# holds what looks like a heading.
        let mut found =
            if link.contains(['#', '^']) { self.named(&fold(link), |_| true) } else { Vec::new() };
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

    fn look_up(&self, target: &str, folder: &str) -> Vec<&Note> {
        let name = fold(without_md(&target.replace('\\', "/")));
        let at_path = |path: &str| self.named(&tidy(path), |naming| naming == Naming::Path);
        let is_path = name.contains('/') || is_markdown(target);
        let ways: [&dyn Fn() -> Vec<_>; 5] = [
            &|| {
                if is_path && !name.starts_with('/') {
                    at_path(&format!("{}/{name}", fold(folder)))
                } else {
                    Vec::new()
                }
            },
            &|| match at_path(&name) {
                // The Go program may have left a twin of a note in notes/.
                found if !is_path && !found.is_empty() => [found, at_path(&format!("notes/{name}"))].concat(),
                found => found,
            },
            &|| {
                let (ending, file) = (format!("/{name}"), name.rsplit('/').next().unwrap_or_default());
                let mut found = self.named(file, |naming| naming == Naming::FileName);
                found.retain(|note| file == name || fold(without_md(&note.path)).ends_with(&ending));
                found
            },
            &|| {
                Some(self.named(&name, |_| true))
                    .filter(|found| !found.is_empty())
                    .unwrap_or_else(|| self.named(&fold(target), |_| true))
            },
            &|| self.named(&fold(&slug(&name)), |_| true),
        ];
        ways.iter().map(|way| way()).find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// Those that have this name in the way that counts most.
    fn named(&self, name: &str, counts: impl Fn(Naming) -> bool) -> Vec<&Note> {
        let named = || {
            self.names
                .get(name)
                .filter(|_| !name.is_empty())
                .into_iter()
                .flatten()
                .filter(|(naming, _)| counts(*naming))
        };
        let best = named().map(|(naming, _)| *naming).min();
        named().filter(|(naming, _)| Some(*naming) == best).map(|(_, at)| &self.notes[*at]).collect()
    }

    /// For a name that a person or a model gave. The other notes of that name come second.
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
            .map(|name| self.resolve(name, ""))
            .find(|found| !found.is_empty());
        let found =
            found.as_deref().and_then(<[_]>::split_first).map(|(note, others)| (*note, others.to_vec()));
        found.ok_or_else(|| {
            let hint = suggest(3, name, self.notes.iter().map(|note| note.title.as_str()));
            format!("there is no note \"{}\" in {root}{hint}", clip(name, 100))
        })
    }

    /// A note that a new one of this title would compete with.
    pub(super) fn titled(&self, title: &str) -> Option<&Note> {
        self.named(&fold(title), |naming| matches!(naming, Naming::FileName | Naming::Title)).first().copied()
    }

    /// The shortest name by which a link anywhere means this note and no other.
    pub fn link_to<'a>(&self, note: &'a Note, preferred: &'a str) -> &'a str {
        let is_clear = |name: &&str| {
            !name.contains(['[', ']', '|', '#', '^'])
                && matches!(self.resolve(name, "")[..], [only] if only.path == note.path)
        };
        [preferred, note.stem(), without_md(&note.path)].into_iter().find(is_clear).unwrap_or(&note.path)
    }

    pub fn backlinks(&self, note: &Note) -> Vec<&Note> {
        self.notes.iter().filter(|other| other.path != note.path && self.links_to(other, note)).collect()
    }

    pub(super) fn links_to(&self, from: &Note, to: &Note) -> bool {
        from.links
            .iter()
            .any(|link| self.resolve(link, &from.path).first().is_some_and(|note| note.path == to.path))
    }

    /// What the note links to that does not exist.
    pub fn dangling<'a>(&self, note: &'a Note) -> Vec<&'a str> {
        let is_file = |link: &str| self.others.contains(&tidy(&fold(without_md(target(link)))));
        let links =
            note.links.iter().filter(|link| !is_file(link) && self.resolve(link, &note.path).is_empty());
        let mut seen = HashSet::new();
        links.map(|link| target(link)).filter(|name| seen.insert(fold(name))).collect()
    }
}

/// Without the heading or the block.
fn target(link: &str) -> &str {
    if link.ends_with('#') { link } else { link.split(['#', '^']).next().unwrap_or_default().trim() }
}

/// A path without `.`, `..` and empty steps.
fn tidy(path: &str) -> String {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    steps.join("/")
}
