//! Finds the links in an answer, its quotations, and the links that each quotation is attributed to.

use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeStream};

use super::local::PageReference;
use crate::messages::{CitationAudit, Quotation};

/// A block with no more characters than this beside its links only names a source.
const ATTRIBUTION_CHARS: usize = 50;
const MAX_QUOTE_CHARS: usize = 2_000;
const MAX_QUOTES: usize = 200;
/// Quoted words after one of these are the user's or the writer's own, or are said to be absent from the source.
const BEFORE_OWN_WORDS: &str = "searched for,searching for,search for,query,you asked,asked about,your question,\
                                no mention of,not mention,not contain,not find,not say";
const AFTER_ABSENT_WORDS: &str = "does not appear,do not appear,does not occur,do not occur,appears nowhere,appear nowhere,\
                                  is not in,is not mentioned,is not found";
/// Each opening quotation mark, with the marks that may close it.
const QUOTATION_MARKS: &[(char, &str)] = &[
    ('"', "\"”"),
    ('“', "”\""),
    ('„', "“”\""),
    ('«', "»"),
    ('»', "«"),
    ('「', "」"),
    ('『', "』"),
    ('‘', "’'"),
    ('\'', "'’"),
];

/// The links and the attributed quotations of a Markdown text.
#[derive(Default)]
pub struct Claims {
    pub(super) links: Vec<String>,
    /// Each quotation, with the links that it is attributed to.
    pub(super) quotes: Vec<(String, Vec<String>)>,
    /// The findings on the claims about local documents, which have been taken out of the other two fields.
    pub(super) checked: CitationAudit,
    /// The quotations that are not on their cited pages, and may yet be found in a link beside them.
    pub(super) unfound_in_documents: Vec<Quotation>,
}

/// A paragraph, a heading, a list item or a table row.
#[derive(Default)]
struct Block {
    text: String,
    links: Vec<String>,
    /// The label by which the text refers to this source, as in `[2]`.
    label: Option<String>,
    is_quoted: bool,
    is_heading: bool,
    is_item: bool,
}

impl Claims {
    pub fn of(answer: &str) -> Self {
        let blocks = blocks(answer);
        let quotes = blocks.iter().enumerate().flat_map(|(at, block)| {
            let quotes = block.quotes();
            let sources = if quotes.is_empty() { Vec::new() } else { sources_of(&blocks, at) };
            quotes.into_iter().map(move |quote| (quote, sources.clone()))
        });
        Self {
            quotes: quotes.filter(|(_, sources)| !sources.is_empty()).take(MAX_QUOTES).collect(),
            links: blocks.into_iter().flat_map(|block| block.links).collect(),
            ..Self::default()
        }
    }

    /// Removes what an earlier version of the same text had already claimed.
    pub fn without(mut self, earlier: &Self) -> Self {
        self.links.retain(|link| !earlier.links.contains(link));
        self.quotes.retain(|quote| !earlier.quotes.contains(quote));
        self
    }

    /// Removes links to the reader's own machine. Instructions often give such an address, and it is not a
    /// source.
    pub fn without_localhost(mut self) -> Self {
        self.links.retain(|link| !["://localhost", "://0.0.0.0"].iter().any(|host| link.contains(host)));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty() && self.quotes.is_empty() && self.checked.is_empty()
    }
}

/// Returns the http and https addresses in a plain text.
pub fn urls(text: &str) -> impl Iterator<Item = &str> {
    let mut finder = LinkFinder::new();
    finder.kinds(&[LinkKind::Url]);
    let ends_an_address = |c: char| "。，、；：！？（）「」『』【】《》“”„«»—…".contains(c);
    let found: Vec<&str> =
        text.split(ends_an_address).flat_map(|piece| finder.links(piece).map(|link| link.as_str())).collect();
    found.into_iter().filter(|url| is_http_url(url)).map(trim_trailing_grammar)
}

/// Removes from the end of an address an English possessive, or a Japanese particle with all that follows it.
fn trim_trailing_grammar(url: &str) -> &str {
    let particles =
        url.match_indices(['を', 'に', 'で', 'は', 'が', 'の', 'へ', 'と']).map(|(at, _)| url.split_at(at).0);
    let url =
        particles.take(1).find(|before| before.is_ascii() && !before.ends_with(['=', '#'])).unwrap_or(url);
    url.strip_suffix("'s").or(url.strip_suffix("’s")).unwrap_or(url)
}

fn is_http_url(url: &str) -> bool {
    url.split_once("://")
        .is_some_and(|(scheme, _)| matches!(scheme.to_lowercase().as_str(), "http" | "https"))
}

/// Returns the target of a link, if it is a web address or a page of a local document.
fn source_of_link(target: &str) -> Option<String> {
    if is_http_url(target) { Some(target.to_owned()) } else { Some(PageReference::of_link(target)?.link()) }
}

/// Splits a Markdown text into blocks. A last block holds the links of its reference definitions.
fn blocks(answer: &str) -> Vec<Block> {
    let parser = Parser::new_ext(answer, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES);
    let mut defined: Vec<_> = parser.reference_definitions().iter().map(|(_, link)| link).collect();
    defined.sort_by_key(|link| link.span.start);
    let defined = defined.iter().filter_map(|link| source_of_link(&link.dest)).collect();

    let mut blocks = Vec::new();
    let mut block = Block::default();
    // Each open list has the number of its next item here, if it is numbered.
    let mut list_numbers = Vec::new();
    let mut quote_depth = 0;
    let mut link_depth = 0;
    let mut is_code = false;
    for event in TextMergeStream::new(parser) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_code = true,
            Event::End(TagEnd::CodeBlock) => is_code = false,
            Event::Text(_) if is_code => {}
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                link_depth += 1;
                block.links.extend(source_of_link(&dest_url));
            }
            Event::End(TagEnd::Link | TagEnd::Image) => link_depth -= 1,
            Event::Text(text) => {
                let mut words = text.to_string();
                for url in urls(&text) {
                    if link_depth == 0 {
                        block.links.push(url.to_owned());
                    }
                    words = words.replacen(url, "", 1);
                }
                block.text += &words;
            }
            Event::Html(html) | Event::InlineHtml(html) => block.links.extend(urls(&html).map(str::to_owned)),
            Event::Code(code) => block.text += &code.replace(['"', '\''], ""),
            Event::FootnoteReference(label) => block.text += &format!("[^{label}]"),
            Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::TableCell) => block.text.push('\n'),
            Event::Start(Tag::FootnoteDefinition(label)) => block.label = Some(format!("[^{label}]")),
            Event::Start(Tag::BlockQuote(_)) => quote_depth += 1,
            Event::End(TagEnd::BlockQuote(_)) => quote_depth -= 1,
            Event::Start(Tag::List(first)) => {
                block.close(quote_depth > 0, &mut blocks);
                list_numbers.push(first);
            }
            Event::End(TagEnd::List(_)) => {
                list_numbers.pop();
            }
            Event::Start(Tag::Heading { .. }) => block.is_heading = true,
            Event::Start(Tag::Item) => {
                block.is_item = true;
                if let Some(Some(number)) = list_numbers.last_mut() {
                    block.label = Some(format!("[{number}]"));
                    *number += 1;
                }
            }
            Event::End(TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::Item)
            | Event::End(TagEnd::TableHead | TagEnd::TableRow | TagEnd::HtmlBlock) => {
                block.close(quote_depth > 0, &mut blocks)
            }
            _ => {}
        }
    }
    // The filler text makes this block too long to be taken for the source of the last paragraph.
    blocks.push(Block { links: defined, text: ".".repeat(ATTRIBUTION_CHARS + 1), ..Block::default() });
    blocks
}

/// Returns the links that the quotations in one block are attributed to. These are the first of the following
/// that exist:
///
/// - the block's own links, and those of its footnotes;
/// - those of the block that introduces it, and of a following block that only names a source;
/// - those of its heading.
fn sources_of(blocks: &[Block], at: usize) -> Vec<String> {
    let links_of = |block: &Block| -> Vec<String> {
        let noted = blocks.iter().flat_map(Block::footnotes).filter(|(label, _)| block.refers_to(label));
        block.links.iter().chain(noted.flat_map(|(_, links)| links)).cloned().collect()
    };
    let is_short = |block: &&Block| {
        block.text.chars().count() <= ATTRIBUTION_CHARS
            || block.text.starts_with(DASHES)
            || block.text.starts_with("Source")
    };
    let after =
        blocks.get(at + 1).filter(is_short).filter(|block| block.label.is_none() && !block.is_heading);
    let earlier = || blocks[..at].iter().rev();
    let introduces = |block: &&Block| block.text.trim_end().ends_with([':', '：']);
    let before = earlier()
        .find(|block| introduces(block) || !(block.is_item && blocks[at].is_item))
        .filter(introduces);
    let heading = earlier().find(|block| block.is_heading);
    let candidates = [
        links_of(&blocks[at]),
        before.into_iter().chain(after).flat_map(links_of).collect(),
        heading.map(links_of).unwrap_or_default(),
    ];
    candidates.into_iter().find(|links| !links.is_empty()).unwrap_or_default()
}

const DASHES: [char; 4] = ['—', '–', '―', '-'];

impl Block {
    /// Adds this block to `blocks` unless it is empty, and starts a new one.
    fn close(&mut self, is_quoted: bool, blocks: &mut Vec<Self>) {
        let mut block = Self { is_quoted, ..std::mem::take(self) };
        // A link's text often repeats the file's name and page.
        if !block.links.iter().any(|link| link.contains("#page=")) {
            block.links.extend(PageReference::in_text(&block.text).iter().map(PageReference::link));
        }
        if !block.text.trim().is_empty() || !block.links.is_empty() {
            blocks.push(block);
        }
    }

    /// Returns whether the text refers to this label, alone as in `[2]` or among others as in `[1, 2]`.
    fn refers_to(&self, label: &str) -> bool {
        let lists = self.text.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
        lists.flat_map(|list| list.split([',', ';'])).any(|one| one.trim() == label.trim_matches(['[', ']']))
    }

    /// Returns the sources that this block lists, each with its label. A labelled block is one source. Any
    /// other may list one on each line, as in `[1] The title, URL`.
    fn footnotes(&self) -> Vec<(&str, &[String])> {
        if let Some(label) = &self.label {
            return vec![(label, &self.links)];
        }
        let labels = self.text.lines().filter(|line| line.starts_with('['));
        labels.filter_map(|line| line.split_inclusive(']').next()).zip(self.links.chunks(1)).collect()
    }

    fn quotes(&self) -> Vec<String> {
        let mut quotes = between_marks(&self.text);
        // "Note: ..." is the writer's own aside.
        let is_aside = self.text.split_whitespace().next().is_some_and(|word| word.ends_with(':'));
        if self.is_quoted && quotes.is_empty() && !is_aside {
            let lines =
                self.text.lines().take_while(|line| !line.starts_with(DASHES) && !line.starts_with("Source"));
            let text = lines.collect::<Vec<_>>().join(" ");
            let has_source = !self.links.is_empty() && text.len() == self.text.trim_end_matches('\n').len();
            let words =
                text.rsplit_once(['—', '–', '(']).filter(|_| has_source).map_or(&*text, |(words, _)| words);
            quotes.push(words.trim().to_owned());
        }
        let is_own_words = |quote: &str| {
            let (before, after) = self.text.split_once(quote).unwrap_or_default();
            let [before, after] =
                [before, after].map(|text| text.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase());
            BEFORE_OWN_WORDS.split(',').any(|words| before.ends_with(words))
                || AFTER_ABSENT_WORDS.split(',').any(|words| after.starts_with(words))
        };
        quotes.retain(|quote| is_passage(quote) && !is_own_words(quote));
        quotes
    }
}

/// Returns whether quoted text is long enough to be a quotation. A word or two is only a term, unless it
/// gives a figure.
fn is_passage(quote: &str) -> bool {
    let words = quote.split_whitespace().count();
    let is_unspaced = quote.chars().filter(|c| *c >= '\u{e00}' && c.is_alphabetic()).count() >= 8;
    words >= 3 || is_unspaced || (words == 2 && quote.contains(|c: char| c.is_ascii_digit()))
}

/// Returns each piece of the text that stands between quotation marks.
fn between_marks(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    // A mark that touches a word on its outer side is an apostrophe, or stands for inches.
    let is_free = |beside: Option<usize>| {
        beside.and_then(|at| chars.get(at)).is_none_or(|c| !c.is_alphanumeric() || *c >= '\u{e00}')
    };
    let mut quotes = Vec::new();
    let mut at = 0;
    while at < chars.len() {
        let closers =
            QUOTATION_MARKS.iter().find(|(mark, _)| *mark == chars[at] && is_free(at.checked_sub(1)));
        let end = closers.and_then(|(_, closers)| {
            (at + 1..chars.len().min(at + MAX_QUOTE_CHARS))
                .find(|&end| closers.contains(chars[end]) && is_free(Some(end + 1)))
        });
        if let Some(end) = end {
            quotes.push(chars[at + 1..end].iter().collect());
            at = end;
        }
        at += 1;
    }
    quotes
}
