//! What a search did not look at, and how the model can look there.

use std::collections::BTreeMap;

use crate::messages::text::clip_bytes;

const MAX_NAMED: usize = 5;
const MAX_NAME_BYTES: usize = 150;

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
}

impl Reason {
    /// What happened to the paths, and the remedy.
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
            Self::Link => ("links, which are not followed", "give one as path to search it"),
            Self::Binary => {
                ("taken for binary, so not searched in full", "use grep -a, or read_file with encoding")
            }
        }
    }
}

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

    /// One line for each reason.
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
