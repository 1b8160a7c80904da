//! What was read on the web, and how the links and quotations of an answer stand against that.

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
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
}

impl Audit {
    const MAX_MARKS: usize = 30;

    pub fn is_empty(&self) -> bool {
        self.citations.is_empty() && self.unfound_quotes.is_empty()
    }

    pub fn count(&self, status: Reading) -> usize {
        self.citations.iter().filter(|citation| citation.status == status).count()
    }

    /// A line for each link and quotation that the record does not bear out.
    pub fn marks(&self) -> Vec<String> {
        let links = self.citations.iter().filter_map(|Citation { url, status, reason }| match status {
            Reading::Read => None,
            Reading::Failed => Some(format!("failed to load: {url} ({})", one_line(reason.as_deref()?, 100))),
            Reading::Unread => Some(format!("unread: {url}")),
        });
        let quotes = (self.unfound_quotes.iter()).map(|Quotation { quote, url }| {
            format!("quotation not found in {url}: \"{}\"", one_line(quote, 160))
        });
        let mut marks: Vec<String> = quotes.chain(links).collect();
        if marks.len() > Self::MAX_MARKS {
            let more = marks.split_off(Self::MAX_MARKS).len();
            marks.push(format!("and {more} more"));
        }
        marks
    }
}
