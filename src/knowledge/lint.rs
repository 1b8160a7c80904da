//! Checks a vault for unreadable notes, broken or ambiguous links, orphans and a stale index.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::{Catalog, Note, Vault};
use crate::documents::fold_name;

/// A problem with one file of the vault.
#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub path: String,
    pub detail: String,
}

/// The kinds of problem, from the most serious to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Unreadable,
    StaleIndex,
    Dangling,
    Ambiguous,
    /// Two notes have the same path, apart from letter case or a leading `notes/`.
    Twin,
    /// No link leads to the note or from it.
    Orphan,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.detail)
    }
}

impl Vault {
    /// Returns the vault's problems, the most serious first.
    pub fn lint(&self, catalog: &Catalog) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut linked = HashSet::new();
        let mut report =
            |kind, path: &str, detail| findings.push(Finding { kind, path: self.display_path(path), detail });
        let paths =
            |notes: &[&Note]| notes.iter().map(|note| note.path.as_str()).collect::<Vec<_>>().join(", ");
        let mut twins: BTreeMap<String, Vec<&Note>> = BTreeMap::new();
        for note in catalog.notes() {
            twins
                .entry(fold_name(note.path.strip_prefix("notes/").unwrap_or(&note.path)))
                .or_default()
                .push(note);
            if let Some(problem) = &note.problem {
                report(Kind::Unreadable, &note.path, format!("unreadable: {problem}"));
            }
            for name in catalog.dangling(note) {
                report(Kind::Dangling, &note.path, format!("dangling link [[{name}]]"));
                linked.insert(&note.path);
            }
            for link in &note.links {
                let targets = catalog.resolve(link, &note.path);
                if targets.len() > 1 {
                    report(
                        Kind::Ambiguous,
                        &note.path,
                        format!("ambiguous link [[{link}]]: {}", paths(&targets)),
                    );
                }
                linked.extend(
                    targets
                        .iter()
                        .filter(|other| other.path != note.path)
                        .flat_map(|other| [&other.path, &note.path]),
                );
            }
        }
        for notes in twins.values().filter(|notes| notes.len() > 1) {
            report(
                Kind::Twin,
                &notes[0].path,
                format!("has a twin, which makes its name ambiguous: {}", paths(&notes[1..])),
            );
        }
        for note in catalog
            .notes()
            .filter(|note| !linked.contains(&note.path) && note.problem.is_none() && !note.is_archived())
        {
            report(Kind::Orphan, &note.path, "orphan: no link leads to it or from it".to_owned());
        }
        if self.is_index_stale(catalog) {
            let remedy = "the next change rewrites it, as does `hakase knowledge lint --fix`".to_owned();
            let remedy = self.check_index(catalog).err().unwrap_or(remedy);
            report(Kind::StaleIndex, "index.md", format!("stale index; {remedy}"));
        }
        findings.sort_by_key(|finding| finding.kind);
        findings
    }
}
