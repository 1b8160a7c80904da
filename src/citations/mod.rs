//! Checks the links and quotations of an answer against what the session has read.
//!
//! `answer` extracts them from the text as [`Claims`]. [`Sources`] knows from the journal which pages were
//! visited, and `quote_match` looks for each quotation in the stored text of its page. `local` does the same for
//! the pages of documents on disk.

mod answer;
mod finder;
mod local;
pub mod quote_match;

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use reqwest::Url;

pub use answer::{Claims, urls};
pub use finder::DocumentFinder;
pub use local::PageReference;
use local::PageText;
use quote_match::QuoteMatcher;

use crate::journal::{self, Journal, Selection};
use crate::messages::text::is_in;
use crate::messages::{
    Attachment, Citation, CitationAudit, CitationStatus, Digest, EarlierVisit, Entry, MessageKind, Quotation,
    Record, Role, Seq, SessionId, Timestamp, VisitResult,
};

/// Query parameters that say how a reader came to a page, and not which page it is.
const TRACKING_PARAMETERS: &str = "fbclid gclid gclsrc dclid gbraid wbraid msclkid twclid ttclid yclid igshid srsltid mc_cid mc_eid \
                        mkt_tok ref_src ref_url _ga _gl _hsenc _hsmi";

/// The web pages that a session has tried to read, built from its entries of [`Sources::KINDS`].
#[derive(Default)]
pub struct Sources {
    /// The result of every visit, under the canonical form of both its first and its final address.
    visits: HashMap<String, Vec<VisitResult>>,
    /// When each page was last read by this session.
    read_at: HashMap<String, Timestamp>,
    /// The pages that an earlier session has read for a note.
    earlier: HashMap<String, EarlierVisit>,
    /// The addresses that the user gave.
    given: HashSet<String>,
    /// Whether the current turn has searched or read the web.
    has_researched: bool,
}

impl Sources {
    pub const KINDS: &'static [&'static str] = &["opened", "message", "assigned", "call_started", "visited"];

    pub fn apply(&mut self, record: Record) {
        match record.entry {
            Entry::Opened(_) => self.has_researched = false,
            Entry::Message { kind, text, attachments }
                if kind == MessageKind::Interjection
                    || (kind == MessageKind::Prompt && record.agent.is_orchestrator()) =>
            {
                let text = Attachment::inline(&text, &attachments);
                self.given.extend(answer::urls(&text).map(canonical_url));
            }
            Entry::Assigned { role, .. } if role.is(Role::WEB_RESEARCHER) => self.has_researched = true,
            Entry::CallStarted { tool, .. } => self.has_researched |= tool == "web_search",
            Entry::Visited(visit) => {
                self.has_researched = true;
                for url in HashSet::from([canonical_url(&visit.url), canonical_url(&visit.final_url)]) {
                    match (&visit.earlier, &visit.found) {
                        (Some(earlier), _) => drop(self.earlier.insert(url.clone(), earlier.clone())),
                        (None, VisitResult::Nothing(_)) => {}
                        (None, _) => drop(self.read_at.insert(url.clone(), record.at)),
                    }
                    self.visits.entry(url).or_default().push(visit.found.clone());
                }
            }
            _ => {}
        }
    }

    /// Reads a session's sources. The addresses that the user gave are audited like any other.
    pub fn all_of(journal: &Journal, session: &SessionId) -> journal::Result<Self> {
        let mut sources = Self::default();
        journal.scan(session, Selection::Kinds(&["visited"], Seq::START), |record| sources.apply(record))?;
        Ok(sources)
    }

    pub fn has_researched(&self) -> bool {
        self.has_researched
    }

    /// Returns when this session last read a page.
    pub fn read_at(&self, url: &str) -> Option<Timestamp> {
        self.read_at.get(&canonical_url(url)).copied()
    }

    /// Checks each link and quotation in `claims`. `load` returns the stored text of a page.
    pub fn audit(&self, claims: &Claims, load: impl Fn(&Digest) -> Option<String>) -> CitationAudit {
        let mut listed = self.given.clone();
        let links = claims.links.iter().filter(|url| listed.insert(canonical_url(url)));
        // Outside research, an address on this machine tells the user where a program runs, and is no source.
        let links = links.filter(|url| self.has_researched || !is_on_this_machine(url));
        let citations =
            claims.checked.citations.iter().cloned().chain(links.map(|url| self.classify(url))).collect();

        let mut pages: HashMap<&Digest, Option<QuoteMatcher>> = HashMap::new();
        let mut unfound_quotes = claims.checked.unfound_quotes.clone();
        for (quote, urls) in &claims.quotes {
            // A link that was not read is reported by itself, so no quotation is looked for in it.
            let read: Vec<&String> =
                urls.iter().filter(|url| self.classify(url).status == CitationStatus::Read).collect();
            let has_text = |url: &str| {
                self.visits_of(url)
                    .iter()
                    .any(|found| matches!(found, VisitResult::Page(_) | VisitResult::View(_)))
            };
            let mut visits = read.iter().flat_map(|url| self.visits_of(url));
            let may_be_there = !read.iter().all(|url| has_text(url))
                || visits.any(|found| match found {
                    VisitResult::Page(text) | VisitResult::View(text) => {
                        let page = pages
                            .entry(text)
                            .or_insert_with(|| load(text).map(|text| QuoteMatcher::of(&text)));
                        page.as_ref().is_none_or(|page| page.contains(quote))
                    }
                    VisitResult::File | VisitResult::Nothing(_) => false,
                });
            if may_be_there {
                continue;
            }
            let in_document = claims.unfound_in_documents.iter().find(|unfound| unfound.quote == *quote);
            unfound_quotes.extend(in_document.cloned());
            if in_document.is_none_or(|unfound| unfound.found_on_page.is_none())
                && let Some(url) = read.first()
            {
                unfound_quotes.push(Quotation {
                    quote: quote.clone(),
                    url: (*url).clone(),
                    file: None,
                    found_on_page: None,
                });
            }
        }
        CitationAudit { citations, unfound_quotes }
    }

    fn visits_of(&self, url: &str) -> &[VisitResult] {
        // A document that was fetched may be cited by its file name alone.
        let name = PageReference::of_link(url).map(|reference| format!("/{} [", reference.file));
        let by_name =
            || self.visits.iter().find(|(key, _)| name.as_ref().is_some_and(|name| key.contains(name)));
        self.visits.get(&canonical_url(url)).or_else(|| Some(by_name()?.1)).map_or(&[], Vec::as_slice)
    }

    /// Says whether a link was read, failed to load, or was never tried.
    fn classify(&self, url: &str) -> Citation {
        let visits = self.visits_of(url);
        let (status, reason) = match visits.last() {
            None => (CitationStatus::Unread, None),
            Some(VisitResult::Nothing(reason))
                if visits.iter().all(|found| matches!(found, VisitResult::Nothing(_))) =>
            {
                (CitationStatus::Failed, Some(reason.clone()))
            }
            Some(_) => (CitationStatus::Read, None),
        };
        let earlier = self.earlier.get(&canonical_url(url)).filter(|_| self.read_at(url).is_none()).cloned();
        Citation { earlier, ..Citation::new(url, status, reason) }
    }
}

fn is_on_this_machine(url: &str) -> bool {
    let is_local = |host: &str| is_in("localhost 127.0.0.1 0.0.0.0 [::1]", host);
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_local))
}

/// Returns a key that is equal for all spellings of one page's address.
pub fn canonical_url(url: &str) -> String {
    let Ok(url) = Url::parse(url) else { return url.to_owned() };
    let is_tracking = |name: &str| name.starts_with("utm_") || is_in(TRACKING_PARAMETERS, name);
    let mut query: Vec<_> =
        url.query_pairs().filter(|(name, _)| !is_tracking(&name.to_lowercase())).collect();
    query.sort();
    let path = percent_decode_str(url.path().trim_end_matches('/')).collect::<Vec<u8>>();
    format!("{}{} {query:?}", url.origin().ascii_serialization(), path.escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::{AgentId, Visit};

    const PAGE: &str =
        "# Prices\n\nCoffee **rose 12%** in [March](https://a.test/m),\nthe bank's report says.[3] Tea fell.";

    fn audit(answer: &str) -> CitationAudit {
        let visit = |url: &str, final_url: &str, found| Entry::Visited(Visit::new(url, final_url, found));
        let mut sources = Sources::default();
        for entry in [
            Entry::message(MessageKind::Prompt, "Start from https://user.test/x."),
            visit("https://a.test/old", "https://a.test/café?id=1", VisitResult::Page(Digest::of(b""))),
            visit("https://a.test/old", "https://a.test/old", VisitResult::Nothing("503".into())),
            visit("https://a.test/old", "https://a.test/old", VisitResult::File),
            visit("https://b.test/", "https://b.test/", VisitResult::Nothing("403".into())),
            visit("https://c.test/r.pdf", "https://c.test/r.pdf", VisitResult::File),
        ] {
            sources.apply(Record { seq: Seq(1), at: Timestamp(0), agent: AgentId::orchestrator(), entry });
        }
        sources.audit(&Claims::of(answer), |_| Some(PAGE.to_owned()))
    }

    #[test]
    fn a_link_is_classed_by_the_page_that_it_means() {
        let cases: [(&str, &[CitationStatus]); 9] = [
            ("https://a.test/oldを参照, and https://a.test/old's table", &[CitationStatus::Read]),
            ("[x](https://A.test/old/#top)", &[CitationStatus::Read]),
            ("<https://a.test/caf%C3%A9?utm_source=x&id=1>", &[CitationStatus::Read]),
            ("https://a.test/café?id=2", &[CitationStatus::Unread]),
            ("(https://b.test), and again: **https://b.test/#a**", &[CitationStatus::Failed]),
            ("见https://b.test/。然后", &[CitationStatus::Failed]),
            (
                "[1]\n\n[1]: https://d.test/a_(b)\n[2]: https://b.test",
                &[CitationStatus::Unread, CitationStatus::Failed],
            ),
            ("As you said, https://user.test/x#y", &[]),
            ("`curl https://d.test`\n\n```\nhttps://d.test\n```", &[]),
        ];
        for (answer, expected) in cases {
            let found: Vec<CitationStatus> =
                audit(answer).citations.iter().map(|citation| citation.status).collect();
            assert_eq!(found, expected, "{answer}");
        }
    }

    #[test]
    fn a_quotation_is_looked_for_in_the_source_that_it_is_attributed_to() {
        let ways = [
            "\"QUOTE\" (https://a.test/old)",
            "[The bank](https://a.test/old) writes “QUOTE”.",
            "> QUOTE\n> — [the bank](https://a.test/old)",
            "> QUOTE\n\nSource: https://a.test/old",
            "From https://a.test/old:\n\n> \"QUOTE\"",
            "- «QUOTE» [1]\n- more [2]\n\nSources:\n\n1. https://a.test/old\n2. https://c.test/r.pdf",
            "It says 'QUOTE' [2].\n\n[1] https://c.test/r.pdf\n[2] Bank, https://a.test/old",
            "\"QUOTE\" [1, 3]\n\n1. https://a.test/old",
            "> QUOTE\n\nSource: [A title that goes on for a good deal more than fifty characters](https://a.test/old)",
            "### [The bank](https://a.test/old)\n\nIt is long.\n\nIt says \"QUOTE\".",
            "From https://a.test/old:\n\n- prices are up\n- \"QUOTE\"",
            "„QUOTE“[^a]\n\n[^a]: https://a.test/old",
            "| Claim | Link |\n|-|-|\n| \"QUOTE\" | https://a.test/old |",
        ];
        let quotes = [
            ("coffee rose 12 % in March, the bank’s report says. Tea", true),
            ("Coffee rose … the [central] bank's report", true),
            ("Coffee rose 21% in March", false),
            ("Coffee rose 1", false),
            ("offee rose 12% in March", false),
            ("Coffee rose > 12% in March", false),
            ("Coffee rose 1.2% in March", false),
            ("the bank's report … Coffee rose", false),
        ];
        for (way, (quote, is_there)) in ways.into_iter().flat_map(|way| quotes.map(|quote| (way, quote))) {
            let answer = way.replace("QUOTE", quote);
            assert_eq!(audit(&answer).unfound_quotes.len(), usize::from(!is_there), "{answer}");
        }
    }

    #[test]
    fn what_is_no_quotation_of_a_stored_text_is_left_alone() {
        for answer in [
            "The \"bean index\" is at https://a.test/old",
            "You asked \"what is the price of milk\".\n\nCoffee is dearer than it was a year ago, as https://a.test/old shows in detail.",
            "\"Words of a file that is only downloaded\" https://c.test/r.pdf",
            "I searched for \"price of milk today\" and found https://a.test/old",
            "The banks' view isn't the farmers' view: https://a.test/old",
            "Run `echo \"one two three\"`, see https://a.test/old",
            "> **Note:** these figures may have changed\n\nSee https://a.test/old",
        ] {
            assert_eq!(audit(answer).unfound_quotes, [], "{answer}");
        }
    }
}
