//! The structure of a Markdown text, as far as skills and notes need it.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Parser, Tag, TagEnd};

use crate::messages::text::one_line;

/// Returns the ranges of inline code and of code blocks, in ascending order.
pub fn code_ranges(text: &str) -> Vec<Range<usize>> {
    if !text.contains(['`', '~', '\t']) && !text.contains("    ") {
        return Vec::new();
    }
    ranges(text, |event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))))
}

/// Returns the ranges of fenced code blocks, in ascending order.
pub fn fenced_blocks(text: &str) -> Vec<Range<usize>> {
    ranges(text, |event| matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_)))))
}

/// Returns whether an offset lies in one of the ranges, which must be in ascending order.
pub fn is_within(ranges: &[Range<usize>], at: usize) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= at)).is_some_and(|range| range.start <= at)
}

fn ranges(text: &str, is_wanted: impl Fn(&Event) -> bool) -> Vec<Range<usize>> {
    Parser::new(text)
        .into_offset_iter()
        .filter(|(event, _)| is_wanted(event))
        .map(|(_, range)| range)
        .collect()
}

/// The parts of a text that serve as its title and summary if it has no front matter, and its links.
#[derive(Default)]
pub struct Outline {
    /// A first-level heading that opens the text.
    pub heading: String,
    /// The first paragraph or list item, as plain text.
    pub lead: String,
    /// The destinations of ordinary links and images.
    pub destinations: Vec<String>,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let mut outline = Self::default();
        let mut words = String::new();
        for (event, range) in Parser::new(text).into_offset_iter() {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    outline.destinations.push(dest_url.into_string());
                }
                _ if !outline.lead.is_empty() => {}
                Event::Text(part) | Event::Code(part) => words += &part,
                Event::SoftBreak | Event::HardBreak | Event::Start(Tag::List(_)) => words.push(' '),
                Event::End(TagEnd::Heading(level)) => {
                    let is_first = text.get(..range.start).is_some_and(|before| before.trim().is_empty());
                    if is_first && level == HeadingLevel::H1 {
                        outline.heading = one_line(&words, 200);
                    }
                    words.clear();
                }
                Event::End(TagEnd::Paragraph | TagEnd::Item) => outline.lead = one_line(&words, 1024),
                Event::End(TagEnd::CodeBlock) => words.clear(),
                _ => {}
            }
        }
        outline
    }
}

/// Returns the source of each outermost item in a text's longest numbered list or, if it has none, in its other lists.
/// A numbered list goes on past other text until the numbers start over. The number or the bullet is left out.
pub fn list_items(text: &str) -> Vec<String> {
    let mut numbered: Vec<Vec<String>> = Vec::new();
    let mut bulleted = Vec::new();
    let mut open_lists = Vec::new();
    for (event, range) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Start(Tag::List(first_number)) => {
                if open_lists.is_empty()
                    && first_number.is_some_and(|number| number <= 1 || numbered.is_empty())
                {
                    numbered.push(Vec::new());
                }
                open_lists.push(first_number.is_some());
            }
            Event::End(TagEnd::List(_)) => _ = open_lists.pop(),
            Event::Start(Tag::Item) if open_lists.len() == 1 => {
                let item = text.get(range).and_then(|item| item.trim().split_once(char::is_whitespace));
                let items = numbered.last_mut().filter(|_| open_lists == [true]).unwrap_or(&mut bulleted);
                items.extend(item.map(|(_, words)| words.trim().to_owned()));
            }
            _ => {}
        }
    }
    numbered.into_iter().rev().max_by_key(Vec::len).unwrap_or(bulleted)
}
