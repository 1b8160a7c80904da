//! The health check of a vault.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::{Catalog, Note, Vault};
use crate::documents::fold;

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub path: String,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Unreadable,
    StaleIndex,
    Dangling,
    Ambiguous,
    Twin,
    Orphan,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.detail)
    }
}

impl Vault {
    /// The gravest first.
    pub fn lint(&self, catalog: &Catalog) -> Vec<Finding> {
        let (mut findings, mut linked) = (Vec::new(), HashSet::new());
        let mut report =
            |kind, path: &str, detail| findings.push(Finding { kind, path: self.show(path), detail });
        let paths =
            |notes: &[&Note]| notes.iter().map(|note| note.path.as_str()).collect::<Vec<_>>().join(", ");
        let mut twins: BTreeMap<String, Vec<&Note>> = BTreeMap::new();
        for note in catalog.notes() {
            twins.entry(fold(note.path.strip_prefix("notes/").unwrap_or(&note.path))).or_default().push(note);
            note.problem
                .iter()
                .for_each(|problem| report(Kind::Unreadable, &note.path, format!("unreadable: {problem}")));
            for name in catalog.dangling(note) {
                report(Kind::Dangling, &note.path, format!("dangling link [[{name}]]"));
                linked.insert(&note.path);
            }
            for link in &note.links {
                let meant = catalog.resolve(link, &note.path);
                if meant.len() > 1 {
                    report(
                        Kind::Ambiguous,
                        &note.path,
                        format!("ambiguous link [[{link}]]: {}", paths(&meant)),
                    );
                }
                linked.extend(
                    meant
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
