//! Collects the paths that a search skipped, and tells the model how it can search them.

use std::collections::BTreeMap;

use crate::messages::text::clip_bytes;

const MAX_NAMED: usize = 5;
const MAX_NAME_BYTES: usize = 150;

/// The reason why a path was not searched in full.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Unreadable,
    LongLine,
    NotUnicode,
    Ignored,
    Secret,
    Closed,
    Link,
    Binary,
    Scanned,
}

impl Reason {
    /// Returns what happened to the paths, and what the model can do about it.
    fn explanation(self) -> (&'static str, &'static str) {
        match self {
            Self::Unreadable => ("could not be read", "a command may show why"),
            Self::LongLine => ("not searched past a line that is too large", "use grep in a command"),
            Self::NotUnicode => {
                ("not UTF-8, so only the ASCII text was searched", "read_file with encoding shows the rest")
            }
            Self::Ignored => ("ignored, so not searched", "give one as path to search it"),
            Self::Secret => {
                ("secret, so not searched", "a command that names one in needs can, if the user agrees")
            }
            Self::Closed => ("closed by the sandbox, so not searched", "only the user can open them"),
            Self::Scanned => ("has pages with no text, such as scans", "vision shows a page"),
            Self::Link => ("links, which are not followed", "give one as path to search it"),
            Self::Binary => {
                ("taken for binary, so not searched in full", "use grep -a, or read_file with encoding")
            }
        }
    }
}

/// The skipped paths, grouped by reason. All are counted, but only the first few of each group are named.
#[derive(Default)]
pub struct Skipped(BTreeMap<Reason, Paths>);

#[derive(Default)]
struct Paths {
    named: Vec<String>,
    total: usize,
}

impl Skipped {
    pub fn add(&mut self, reason: Reason, name: &str) {
        let paths = self.0.entry(reason).or_default();
        paths.total += 1;
        if paths.named.len() < MAX_NAMED {
            paths.named.push(clip_bytes(name, MAX_NAME_BYTES).into_owned());
        }
    }

    pub fn absorb(&mut self, other: Self) {
        for (reason, theirs) in other.0 {
            let paths = self.0.entry(reason).or_default();
            paths.total += theirs.total;
            paths.named.extend(theirs.named);
            paths.named.truncate(MAX_NAMED);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns one line for each reason.
    pub fn notes(&self) -> String {
        let note = |(reason, paths): (&Reason, &Paths)| {
            let (what, remedy) = reason.explanation();
            let more = match paths.total - paths.named.len() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            format!("[{what}: {}{more}; {remedy}]\n", paths.named.join(", "))
        };
        self.0.iter().map(note).collect()
    }
}
