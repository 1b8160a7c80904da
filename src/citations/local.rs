//! Finds and checks the citations of a local document's pages, such as `contract.pdf#page=3` or "contract.pdf, p. 3".
//!
//! They are checked against the document itself, since an agent may have read it by any means.

use std::collections::HashMap;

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
const MAX_SHEETS: usize = 999;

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
        Self::all(&percent_decode_str(file).decode_utf8_lossy(), fragment).pop()
    }

    /// Finds the citations in running text. Of a file name with spaces, only the last word is found.
    pub fn in_text(text: &str) -> Vec<Self> {
        let ends_a_name = |c: char| c.is_whitespace() || "#,;:()[]\"“”*".contains(c);
        let mut found = Vec::new();
        let mut names = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            let (word, after) = rest.split_once(ends_a_name).unwrap_or((rest, ""));
            if has_document_name(word) {
                names.push(word);
                found.extend(Self::all(word, after.trim_start_matches([' ', ',', '(', ':'])));
            } else if let Some((_, tail)) = pages_at(rest)
                && let Some(tail) = tail.strip_prefix(" of ").or(tail.strip_prefix(" in "))
            {
                let name = tail.split(ends_a_name).next().unwrap_or_default();
                found.extend(Self::all(name.trim_end_matches('.'), rest));
            }
            rest = after;
        }
        // In a table's row, whose cells are lines here, the page may have a cell of its own.
        if let ([name], true) = (&names[..], found.is_empty()) {
            let is_only_pages = |cell: &&str| pages_at(cell).is_some_and(|(_, rest)| rest.is_empty());
            found.extend(text.lines().filter(is_only_pages).flat_map(|cell| Self::all(name, cell)));
        }
        found
    }

    /// Returns a citation for each of the pages or ranges that `place` begins with.
    fn all(file: &str, place: &str) -> Vec<Self> {
        let pages = pages_at(place).filter(|_| has_document_name(file)).map(|(pages, _)| pages);
        pages.into_iter().flatten().map(|(first, last)| Self { file: file.to_owned(), first, last }).collect()
    }

    /// Returns the citation as it reads in running text.
    pub fn in_words(&self) -> String {
        self.link().replace("#page=", ", page ")
    }

    /// Returns the one spelling in which [`Claims`] holds this citation.
    pub fn link(&self) -> String {
        let range = if self.last > self.first { format!("-{}", self.last) } else { String::new() };
        format!("{}#page={}{range}", self.file, self.first)
    }
}

/// Parses a word for a page and its numbers, as in "pp. 1-2 and 5". Returns the first and the last page of each range,
/// and the text after them.
fn pages_at(text: &str) -> Option<(Vec<(usize, usize)>, &str)> {
    let split =
        |word: &&str| text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
    let (word, numbers) = PAGE_WORDS.iter().find_map(split)?;
    let word = word.to_lowercase();
    let (range, mut rest) = leading_range(numbers.trim_start())?;
    // A sheet is often named after a year.
    if word == "sheet" && range.0 > MAX_SHEETS {
        return None;
    }
    let mut ranges = vec![range];
    let is_plural = matches!(word.as_str(), "pages" | "slides" | "pp.");
    let next = |rest| {
        [", and ", " and ", ", ", " & "]
            .iter()
            .find_map(|joint| leading_range(str::strip_prefix(rest, joint)?))
    };
    while is_plural && let Some((range, after)) = next(rest) {
        ranges.push(range);
        rest = after;
    }
    Some((ranges, rest))
}

fn leading_range(text: &str) -> Option<((usize, usize), &str)> {
    let (first, rest) = leading_number(text)?;
    let (last, rest) = rest.strip_prefix(['-', '–']).and_then(leading_number).unwrap_or((first, rest));
    Some(((first, last.clamp(first, first.saturating_add(MAX_PAGES))), rest))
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
        // Finding a document may walk the workspace, so each is opened once, however many of its pages are cited.
        let mut documents: HashMap<String, Option<PageText>> = HashMap::new();
        for reference in self.links.iter().filter_map(|link| PageReference::of_link(link)) {
            documents.entry(reference.file).or_insert_with_key(|file| open(file));
        }
        let mut cited: Vec<(String, PageReference, &PageText)> = Vec::new();
        for link in std::mem::take(&mut self.links) {
            if cited.iter().any(|(known, ..)| *known == link) {
                continue;
            }
            let with_pages =
                |reference: PageReference| Some((documents.get(&reference.file)?.as_ref()?, reference));
            match PageReference::of_link(&link).and_then(with_pages) {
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
            let Some((link, _, pages)) = sources.first() else {
                self.quotes.push((quote, links));
                continue;
            };
            let index =
                (1..=MAX_PAGES).map_while(pages).position(|page| QuoteMatcher::of(&page).contains(&quote));
            let found_on_page = index.map(|index| index + 1);
            let unfound = Quotation { quote: quote.clone(), url: link.clone(), file: None, found_on_page };
            if links.is_empty() {
                self.checked.unfound_quotes.push(unfound);
            } else {
                self.unfound_in_documents.push(unfound);
                self.quotes.push((quote, links));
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
        assert!(!claims.checked.citations.is_empty(), "{answer}");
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
            "(page 2 of deal.pdf)",
            "on p. 2 in deal.pdf.",
            "| deal.pdf | x | p. 2 |\n|-|-|-|-|",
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
    fn what_an_answer_may_rightly_say_is_not_marked() {
        for answer in [
            "\"Notice takes two months\" (deal.pdf, pages 1 and 2)",
            "The words \"force majeure clause\" do not appear in deal.pdf, pages 1-2.",
            "You asked about \"early exit fees\". See deal.pdf, p. 2, and sales.xlsx, sheet 2025.",
        ] {
            assert_eq!(checked(answer), [""; 0], "{answer}");
        }
    }

    #[test]
    fn a_misplaced_quotation_is_not_blamed_on_a_link_beside_it() {
        let mut claims = Claims::of("\"Notice takes two months\" (deal.pdf, p. 1), unlike https://a.test/");
        claims.check_documents(|_| {
            Some(Box::new(|page| Some(["Terms", "Notice takes two months"].get(page - 1)?.to_string())))
        });
        let unfound = super::super::Sources::default().audit(&claims, |_| None).unfound_quotes;
        assert_eq!(Vec::from_iter(unfound.iter().map(|quote| quote.found_on_page)), [Some(2)]);
    }

    #[test]
    fn a_file_that_is_only_named_is_no_citation() {
        assert!(Claims::of("I wrote [it](outputs/a.pdf), and b.pdf prints 3 pages.").is_empty());
    }
}
