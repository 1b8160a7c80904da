//! Reads the items of a memory file. Each list item or paragraph is one, so people can write the file as they like.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};
use serde::Serialize;

use crate::messages::text::{head, one_line};
use crate::messages::{Digest, MemoryScope};

/// The heading under which hakase adds items begins like this.
pub const OWN_HEADING: &str = "# Memory";
const SHORT_LINE_CHARS: usize = 60;
const ID_CHARS: usize = 6;
const SOURCE_START: &str = " (from ";
const BY_HAND: &str = "written by hand";

#[derive(Clone, Debug, Serialize)]
pub struct Item {
    /// A digest of the scope and the text, so that the file needs no numbers.
    pub id: String,
    pub scope: MemoryScope,
    pub text: String,
    /// Where it came from, such as "session fix, 2027-01-31".
    pub source: String,
    /// The heading that the user has put it under, if any. It can change what the item means.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub heading: String,
    /// Its place in the file.
    #[serde(skip)]
    pub(super) range: Range<usize>,
}

impl Item {
    pub(super) fn new(scope: MemoryScope, text: &str, source: &str) -> Self {
        let digest = Digest::of(format!("{} {}", scope.name(), text.to_lowercase()).as_bytes());
        let id = head(digest.as_str(), ID_CHARS).to_owned();
        Self {
            id,
            scope,
            text: text.to_owned(),
            source: source.to_owned(),
            heading: String::new(),
            range: 0..0,
        }
    }

    /// Returns the text together with its heading.
    pub fn full_text(&self) -> String {
        if self.heading.is_empty() {
            self.text.clone()
        } else {
            format!("{}: {}", self.heading.trim_end_matches(':'), self.text)
        }
    }

    pub(super) fn line(&self) -> String {
        format!("- {}{SOURCE_START}{})\n", self.text, self.source)
    }
}

/// What a memory file holds.
#[derive(Default)]
pub struct Contents {
    pub items: Vec<Item>,
    /// The heading that an item would stand under if it were appended.
    pub last_heading: String,
}

pub fn parse(scope: MemoryScope, file: &str) -> Contents {
    let mut contents = Contents::default();
    let mut covered = 0;
    for (event, range) in Parser::new(file).into_offset_iter() {
        let Some(written) = file.get(range.clone()).filter(|_| range.start >= covered) else { continue };
        match event {
            Event::Start(Tag::Heading { .. }) => {
                let is_ours = written.starts_with(OWN_HEADING);
                let words = written.trim_matches(|c: char| c.is_whitespace() || "#=-".contains(c));
                contents.last_heading = one_line(if is_ours { "" } else { words }, usize::MAX);
            }
            Event::Start(Tag::HtmlBlock) if written.trim_start().starts_with("<!--") => {}
            Event::Start(Tag::Item) => {
                let text = written.trim_start().split_once(char::is_whitespace).map_or("", |(_, text)| text);
                contents.add(scope, text, range.clone());
            }
            Event::Start(Tag::Paragraph) => {
                let lines: Vec<&str> = written.split_inclusive('\n').collect();
                let mut start = range.start;
                for text in lines.chunk_by(|line, next| is_continued(line, next)).map(<[&str]>::concat) {
                    contents.add(scope, &text, start..start + text.len());
                    start += text.len();
                }
            }
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::HtmlBlock) => {
                contents.add(scope, written, range.clone())
            }
            _ => continue,
        }
        covered = range.end;
    }
    contents
}

/// Returns whether two lines of a paragraph are one item. People also write one short fact on each line.
fn is_continued(line: &str, next: &str) -> bool {
    line.chars().count() > SHORT_LINE_CHARS
        || line.trim_end().ends_with([':', ','])
        || !next.starts_with(char::is_uppercase)
}

impl Contents {
    fn add(&mut self, scope: MemoryScope, written: &str, range: Range<usize>) {
        let text = one_line(written, usize::MAX);
        let with_source = text.strip_suffix(')').and_then(|text| text.rsplit_once(SOURCE_START));
        let is_ours =
            |(_, source): &(&str, &str)| source.starts_with("session ") || source.starts_with("the user");
        let (text, source) = with_source.filter(is_ours).unwrap_or((&text, BY_HAND));
        if !text.is_empty() {
            self.items.push(Item {
                range,
                heading: self.last_heading.clone(),
                ..Item::new(scope, text, source)
            });
        }
    }
}

/// Returns a text on one line, without the characters that a model reads and a person cannot see.
pub fn visible_text(text: &str) -> String {
    // The two joiners stay, since some scripts and emoji need them.
    let is_invisible = |c: char| {
        (c.is_control() && !c.is_whitespace())
            || matches!(u32::from(c), 0xad | 0x200b | 0x200e | 0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0xfeff | 0xe0000..=0xe01ef)
    };
    one_line(&text.replace(is_invisible, ""), usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_items_and_paragraphs_are_items() {
        let file = "# Me\n\nI live in Leeds (from birth).\nI eat no\nmeat\n\n<!-- old -->\n\n* Tea,\n  not coffee\n  - green\n1. Metric (from session s, 2027-01-31)\n";
        let items: Vec<_> =
            parse(MemoryScope::User, file).items.into_iter().map(|item| (item.text, item.source)).collect();
        let expected = [
            ("I live in Leeds (from birth).", BY_HAND),
            ("I eat no meat", BY_HAND),
            ("Tea, not coffee - green", BY_HAND),
            ("Metric", "session s, 2027-01-31"),
        ];
        assert_eq!(items, expected.map(|(text, source)| (text.to_owned(), source.to_owned())));
    }
}
