//! Reads the items of a memory file. Each list item or paragraph is one, so people can write the file as they like.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};
use serde::Serialize;

use crate::messages::text::{head, one_line};
use crate::messages::{Digest, MemoryScope};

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
    /// Its place in the file.
    #[serde(skip)]
    pub(super) range: Range<usize>,
}

impl Item {
    pub(super) fn new(scope: MemoryScope, text: &str, source: &str) -> Self {
        let digest = Digest::of(format!("{} {}", scope.name(), text.to_lowercase()).as_bytes());
        let id = head(digest.as_str(), ID_CHARS).to_owned();
        Self { id, scope, text: text.to_owned(), source: source.to_owned(), range: 0..0 }
    }

    pub(super) fn line(&self) -> String {
        format!("- {}{SOURCE_START}{})\n", self.text, self.source)
    }
}

/// Returns the items of a file, each with the heading that it stands under.
pub fn parse(scope: MemoryScope, file: &str) -> Vec<(String, Item)> {
    let mut items: Vec<(String, Item)> = Vec::new();
    let mut heading = String::new();
    let mut covered = 0;
    for (event, range) in Parser::new(file).into_offset_iter() {
        let written =
            file.get(range.clone()).filter(|_| range.start >= covered).map(|text| one_line(text, usize::MAX));
        let Some(written) = written else { continue };
        let text = match event {
            Event::Start(Tag::Heading { .. }) => {
                heading = written;
                covered = range.end;
                continue;
            }
            Event::Start(Tag::Item) => written.split_once(' ').map_or("", |(_, text)| text),
            Event::Start(Tag::Paragraph | Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::HtmlBlock) => {
                &written
            }
            _ => continue,
        };
        covered = range.end;
        let with_source = text.strip_suffix(')').and_then(|text| text.rsplit_once(SOURCE_START));
        let is_ours =
            |(_, source): &(&str, &str)| source.starts_with("session ") || source.starts_with("the user");
        let (text, source) = with_source.filter(is_ours).unwrap_or((text, BY_HAND));
        if !text.is_empty() {
            items.push((heading.clone(), Item { range, ..Item::new(scope, text, source) }));
        }
    }
    items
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
        let file = "# Me\n\nI live in Leeds (from birth).\n\n* Tea,\n  not coffee\n  - green\n1. Metric (from session s, 2027-01-31)\n";
        let items: Vec<_> =
            parse(MemoryScope::User, file).into_iter().map(|(_, item)| (item.text, item.source)).collect();
        let expected = [
            ("I live in Leeds (from birth).", BY_HAND),
            ("Tea, not coffee - green", BY_HAND),
            ("Metric", "session s, 2027-01-31"),
        ];
        assert_eq!(items, expected.map(|(text, source)| (text.to_owned(), source.to_owned())));
    }
}
