//! What was read on the web, and how the links and quotations of an answer stand against that.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Digest;
use super::text::one_line;

/// One try at reading an address. Its time is that of its entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visit {
    pub url: String,
    /// Where redirects led.
    pub final_url: String,
    pub found: Found,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// The blob of what `fetch_url` made of it.
    Page(Digest),
    /// The blob of what an MCP tool showed of it.
    View(Digest),
    /// An image or a download, which has no text to look quotations up in.
    File,
    /// Why it could not be read.
    Nothing(String),
}

/// The addresses that were tried and never read.
#[derive(Default)]
pub struct FailedVisits {
    /// Each with the reason of its last failure.
    failed: BTreeMap<String, String>,
    read: HashSet<String>,
}

impl FailedVisits {
    const MAX_LINES: usize = 10;

    pub fn add(&mut self, visit: Visit) {
        match visit.found {
            Found::Nothing(reason) => drop(self.failed.insert(visit.url, reason)),
            Found::Page(_) | Found::View(_) | Found::File => self.read.extend([visit.url, visit.final_url]),
        }
    }

    pub fn has_read_any(&self) -> bool {
        !self.read.is_empty()
    }

    /// A line for each address, as far as there is room.
    pub fn lines(&self) -> Vec<String> {
        let unread = self.failed.iter().filter(|(url, _)| !self.read.contains(*url));
        let lines = unread.map(|(url, reason)| failure_mark(url, reason));
        lines.take(Self::MAX_LINES).collect()
    }
}

fn failure_mark(url: &str, reason: &str) -> String {
    format!("failed to load: {url} ({})", one_line(reason, 100))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CitationAudit {
    pub citations: Vec<Citation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfound_quotes: Vec<Quotation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    /// As the answer has it.
    pub url: String,
    pub status: Reading,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The report or note that holds it, if the answer does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Read,
    Failed,
    Unread,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quotation {
    pub quote: String,
    /// The source that it is attributed to.
    pub url: String,
    /// The report or note that holds it, if the answer does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl CitationAudit {
    const MAX_MARKS: usize = 30;

    pub fn is_empty(&self) -> bool {
        self.citations.is_empty() && self.unfound_quotes.is_empty()
    }

    /// Adds the audit of a file. A link that is listed already is listed again only if it needs mending there too.
    pub fn add_file(&mut self, file: &str, audit: Self) {
        let file = Some(file.to_owned());
        for citation in audit.citations {
            if citation.status != Reading::Read
                || self.citations.iter().all(|known| known.url != citation.url)
            {
                self.citations.push(Citation { file: file.clone(), ..citation });
            }
        }
        let quotes = audit.unfound_quotes.into_iter();
        self.unfound_quotes.extend(quotes.map(|quote| Quotation { file: file.clone(), ..quote }));
    }

    pub fn count(&self, status: Reading) -> usize {
        self.citations.iter().filter(|citation| citation.status == status).count()
    }

    /// A line for each link and quotation that the record does not bear out.
    pub fn marks(&self) -> Vec<String> {
        let place =
            |file: &Option<String>| file.as_ref().map(|file| format!(", in {file}")).unwrap_or_default();
        let links = self.citations.iter().filter_map(|Citation { url, status, reason, file }| match status {
            Reading::Read => None,
            Reading::Failed => Some(failure_mark(url, reason.as_deref()?) + &place(file)),
            Reading::Unread => Some(format!("unread: {url}{}", place(file))),
        });
        let quotes = (self.unfound_quotes.iter()).map(|Quotation { quote, url, file }| {
            format!("quotation not found in {url}: \"{}\"{}", one_line(quote, 160), place(file))
        });
        let mut marks: Vec<String> = quotes.chain(links).collect();
        if marks.len() > Self::MAX_MARKS {
            let more = marks.split_off(Self::MAX_MARKS).len();
            marks.push(format!("and {more} more"));
        }
        marks
    }
}
