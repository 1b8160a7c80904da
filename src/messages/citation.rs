//! Records what was read on the web, and whether that supports the links and quotations of an answer.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Digest;
use super::text::one_line;

/// One attempt to read an address. Its time is that of its entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visit {
    pub url: String,
    /// The address that redirects led to.
    pub final_url: String,
    pub found: VisitResult,
    /// This is set if the page was not read now, but is the source of a note that the agent has recalled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<EarlierVisit>,
}

/// The reading of a page by an earlier session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierVisit {
    /// The date, as in 2027-01-31.
    pub date: String,
    /// The title of the note that cites the page.
    pub note: String,
}

impl Visit {
    pub fn new(url: &str, final_url: &str, found: VisitResult) -> Self {
        Self { url: url.to_owned(), final_url: final_url.to_owned(), found, earlier: None }
    }
}

impl std::fmt::Display for EarlierVisit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "read on {}, for the note \"{}\"", self.date, one_line(&self.note, 80))
    }
}

/// The result of a visit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VisitResult {
    /// `fetch_url` extracted this text, which is stored as a blob.
    Page(Digest),
    /// An MCP tool showed this text, which is stored as a blob.
    View(Digest),
    /// It is an image or a download, which has no text to look quotations up in.
    File,
    /// It could not be read, for this reason.
    Nothing(String),
}

/// The addresses that were tried and never read.
#[derive(Default)]
pub struct FailedVisits {
    /// Each address that failed, with the reason for its last failure.
    failed: BTreeMap<String, String>,
    read: HashSet<String>,
}

impl FailedVisits {
    const MAX_LINES: usize = 10;

    pub fn add(&mut self, visit: Visit) {
        match visit.found {
            _ if visit.earlier.is_some() => {}
            VisitResult::Nothing(reason) => {
                self.failed.insert(visit.url, reason);
            }
            VisitResult::Page(_) | VisitResult::View(_) | VisitResult::File => {
                self.read.extend([visit.url, visit.final_url])
            }
        }
    }

    pub fn has_read_any(&self) -> bool {
        !self.read.is_empty()
    }

    /// Returns a line for each of the first few addresses that were never read.
    pub fn lines(&self) -> Vec<String> {
        let unread = self.failed.iter().filter(|(url, _)| !self.read.contains(*url));
        let lines = unread.map(|(url, reason)| failure_line(url, reason));
        lines.take(Self::MAX_LINES).collect()
    }
}

fn failure_line(url: &str, reason: &str) -> String {
    format!("failed to load: {url} ({})", one_line(reason, 100))
}

/// The result of checking an answer's links and quotations against what was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CitationAudit {
    pub citations: Vec<Citation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfound_quotes: Vec<Quotation>,
}

/// One link of an answer, and whether it was read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    /// The address, as the answer spells it.
    pub url: String,
    pub status: CitationStatus,
    /// The reason why it failed to load, or why a local document does not have the page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The report or note that holds it, if the answer does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// This is set if only an earlier session has read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<EarlierVisit>,
}

impl Citation {
    pub fn new(url: &str, status: CitationStatus, reason: Option<String>) -> Self {
        Self { url: url.to_owned(), status, reason, file: None, earlier: None }
    }
}

/// Whether a cited page was read, failed to load, or was never tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CitationStatus {
    Read,
    Failed,
    Unread,
}

/// A quotation that was not found in its source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quotation {
    pub quote: String,
    /// The source that it is attributed to.
    pub url: String,
    /// The report or note that holds it, if the answer does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The page of the same document on which it does stand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_on_page: Option<usize>,
}

impl CitationAudit {
    const MAX_WARNINGS: usize = 30;

    pub fn is_empty(&self) -> bool {
        self.citations.is_empty() && self.unfound_quotes.is_empty()
    }

    /// Adds the audit of a file. A link that is already listed is listed again only if it needs fixing in
    /// that file too.
    pub fn add_file(&mut self, file: &str, audit: Self) {
        let file = Some(file.to_owned());
        for citation in audit.citations {
            if citation.status != CitationStatus::Read
                || self.citations.iter().all(|known| known.url != citation.url)
            {
                self.citations.push(Citation { file: file.clone(), ..citation });
            }
        }
        let quotes = audit.unfound_quotes.into_iter();
        self.unfound_quotes.extend(quotes.map(|quote| Quotation { file: file.clone(), ..quote }));
    }

    pub fn count(&self, status: CitationStatus) -> usize {
        self.citations.iter().filter(|citation| citation.status == status).count()
    }

    /// Returns a warning line for each link and quotation that the journal does not support.
    pub fn warnings(&self) -> Vec<String> {
        let place =
            |file: &Option<String>| file.as_ref().map(|file| format!(", in {file}")).unwrap_or_default();
        let links =
            self.citations.iter().filter_map(|Citation { url, status, reason, file, .. }| match status {
                CitationStatus::Read => None,
                CitationStatus::Failed => Some(failure_line(url, reason.as_deref()?) + &place(file)),
                CitationStatus::Unread => {
                    let reason = reason
                        .as_ref()
                        .map(|reason| format!(" ({})", one_line(reason, 100)))
                        .unwrap_or_default();
                    Some(format!("unread: {url}{reason}{}", place(file)))
                }
            });
        let quotes = (self.unfound_quotes.iter()).map(|Quotation { quote, url, file, found_on_page }| {
            let hint = found_on_page.map(|page| format!(" (it is on page {page})")).unwrap_or_default();
            format!("quotation not found in {url}: \"{}\"{hint}{}", one_line(quote, 160), place(file))
        });
        let mut marks: Vec<String> = quotes.chain(links).collect();
        if marks.len() > Self::MAX_WARNINGS {
            let more = marks.split_off(Self::MAX_WARNINGS).len();
            marks.push(format!("and {more} more"));
        }
        marks
    }
}
