//! Finds and checks the citations of a local document's pages, such as `contract.pdf#page=3` or "contract.pdf, p. 3".
//!
//! They are checked against the document itself, since an agent may have read it by any means.

use percent_encoding::percent_decode_str;

use super::{Claims, QuoteMatcher};
use crate::extraction::{NO_TEXT, has_document_name};
use crate::messages::{Citation, CitationStatus, Quotation};

/// What may stand between a file's name and the number of a page. A word comes before any that it begins with.
const PAGE_WORDS: [&str; 13] = [
    "page=", "slide=", "sheet=", "pages", "page", "slides", "slide", "sheet", "pp.", "p.", "s.", "seite", "p",
];
/// The most pages that one citation spans, and the most that are searched for a misplaced quotation.
const MAX_PAGES: usize = 2_000;

/// Returns the text of a document's page, which is counted from 1, or `None` if it has no such page.
pub type PageText = Box<dyn Fn(usize) -> Option<String>>;

/// A citation of some pages of a file.
#[derive(Debug, PartialEq)]
pub struct PageReference {
    pub file: String,
    first: usize,
    last: usize,
}

impl PageReference {
    /// Parses the target of a link, in which the whole file name may be percent-encoded.
    pub fn of_link(link: &str) -> Option<Self> {
        let (file, fragment) =
            link.trim_start_matches("file://").rsplit_once('#').filter(|(file, _)| !file.contains("://"))?;
        Self::new(&percent_decode_str(file).decode_utf8_lossy(), fragment)
    }

    /// Finds the citations in running text. Of a file name with spaces, only the last word is found.
    pub fn in_text(text: &str) -> Vec<Self> {
        let ends_a_name = |c: char| c.is_whitespace() || "#,;:()[]\"“”*".contains(c);
        let mut found = Vec::new();
        let mut rest = text;
        while let Some((word, after)) = rest.split_once(ends_a_name) {
            found.extend(Self::new(word, after.trim_start_matches([' ', ',', '(', ':'])));
            rest = after;
        }
        found
    }

    /// `place` is the text after the file's name. It must begin with a word for a page, and a number or a range.
    fn new(file: &str, place: &str) -> Option<Self> {
        if !has_document_name(file) {
            return None;
        }
        let after = |word: &&str| {
            place.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word))
        };
        let (_, numbers) = PAGE_WORDS.iter().find_map(after)?;
        let (first, rest) = leading_number(numbers.trim_start())?;
        let last = rest.strip_prefix(['-', '–']).and_then(leading_number).map_or(first, |(last, _)| last);
        Some(Self { file: file.to_owned(), first, last: last.clamp(first, first.saturating_add(MAX_PAGES)) })
    }

    /// Returns the one spelling in which [`Claims`] holds this citation.
    pub fn link(&self) -> String {
        let range = if self.last > self.first { format!("-{}", self.last) } else { String::new() };
        format!("{}#page={}{range}", self.file, self.first)
    }
}

fn leading_number(text: &str) -> Option<(usize, &str)> {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, rest))
}

impl Claims {
    pub fn cites_documents(&self) -> bool {
        !self.checked.is_empty() || self.links.iter().any(|link| PageReference::of_link(link).is_some())
    }

    /// Checks the citations of the documents that `open` finds by their names. The other claims are left for
    /// [`Sources::audit`](super::Sources::audit).
    pub fn check_documents(&mut self, open: impl Fn(&str) -> Option<PageText>) {
        let mut cited: Vec<(String, PageReference, PageText)> = Vec::new();
        for link in std::mem::take(&mut self.links) {
            if cited.iter().any(|(known, ..)| *known == link) {
                continue;
            }
            match PageReference::of_link(&link)
                .and_then(|reference| Some((open(&reference.file)?, reference)))
            {
                Some((pages, reference)) => cited.push((link, reference, pages)),
                None => self.links.push(link),
            }
        }
        for (link, reference, pages) in &cited {
            let missing = [reference.first, reference.last].into_iter().find(|page| pages(*page).is_none());
            let status = if missing.is_some() { CitationStatus::Unread } else { CitationStatus::Read };
            self.checked.citations.push(Citation::new(
                link,
                status,
                missing.map(|page| format!("it has no page {page}")),
            ));
        }
        for (quote, mut links) in std::mem::take(&mut self.quotes) {
            let sources: Vec<_> = cited.iter().filter(|(link, ..)| links.contains(link)).collect();
            if sources.iter().any(|(_, reference, pages)| stands_on(&quote, reference, pages)) {
                continue;
            }
            links.retain(|link| sources.iter().all(|(local, ..)| local != link));
            match sources.first() {
                Some((link, _, pages)) if links.is_empty() => {
                    let found_on_page = (1..=MAX_PAGES)
                        .map_while(pages)
                        .position(|page| QuoteMatcher::of(&page).contains(&quote));
                    let found_on_page = found_on_page.map(|index| index + 1);
                    self.checked.unfound_quotes.push(Quotation {
                        quote,
                        url: link.clone(),
                        file: None,
                        found_on_page,
                    });
                }
                _ => self.quotes.push((quote, links)),
            }
        }
    }
}

/// Returns whether a quotation begins on the cited pages. A scanned page has no text to tell by, so it passes.
fn stands_on(quote: &str, reference: &PageReference, pages: &PageText) -> bool {
    let contains = |text: &str| QuoteMatcher::of(text).contains(quote);
    let text: String = (reference.first..=reference.last).map_while(pages).collect();
    let next = pages(reference.last + 1).unwrap_or_default();
    text.contains(NO_TEXT) || contains(&text) || (!contains(&next) && contains(&(text + &next)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(answer: &str) -> Vec<String> {
        let pages =
            ["The rebate applies from March.\nIt is paid\n", "in June each year. Notice takes two months.\n"];
        let mut claims = Claims::of(answer);
        claims.check_documents(|name| {
            let text: PageText = Box::new(move |page| Some((*pages.get(page.checked_sub(1)?)?).to_owned()));
            name.ends_with("deal.pdf").then_some(text)
        });
        assert_eq!(claims.checked.citations.len(), 1, "{answer}");
        claims.checked.warnings()
    }

    #[test]
    fn a_page_can_be_cited_in_the_usual_ways() {
        for place in [
            "[it](deal.pdf#page=2)",
            "(deal.pdf, p. 2)",
            "`deal.pdf` page 2",
            "deal.pdf#page=2",
            "[it](my%20deal.pdf#page=2)",
            "**deal.pdf** (pp. 1–2)",
        ] {
            assert_eq!(checked(&format!("\"Notice takes two months\" {place}")), [""; 0]);
            assert_eq!(checked(&format!("\"Notice takes six months\" {place}")).len(), 1);
        }
    }

    #[test]
    fn a_wrong_page_is_told_from_a_quotation_that_runs_over() {
        assert_eq!(checked("\"It is paid in June\" (deal.pdf, p. 1)"), [""; 0]);
        assert!(checked("\"Notice takes two months\" (deal.pdf, p. 1)")[0].contains("it is on page 2"));
        assert_eq!(checked("See deal.pdf, page 9."), ["unread: deal.pdf#page=9 (it has no page 9)"]);
    }

    #[test]
    fn a_file_that_is_only_named_is_no_citation() {
        assert!(Claims::of("I wrote [it](outputs/a.pdf), and b.pdf prints 3 pages.").is_empty());
    }
}
