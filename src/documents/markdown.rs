//! The structure of a Markdown text, as far as skills and notes need it.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Parser, Tag, TagEnd};

use crate::messages::text::one_line;

/// Where the text holds code, in ascending order.
pub fn literal_parts(text: &str) -> Vec<Range<usize>> {
    if !text.contains(['`', '~', '\t']) && !text.contains("    ") {
        return Vec::new();
    }
    ranges(text, |event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))))
}

pub fn fenced_blocks(text: &str) -> Vec<Range<usize>> {
    ranges(text, |event| matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_)))))
}

/// The ranges must ascend.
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

/// What stands in for a title and a summary where there is no front matter.
#[derive(Default)]
pub struct Outline {
    /// A first-level heading that opens the text.
    pub heading: String,
    /// The first paragraph or list item, as plain text.
    pub lead: String,
    /// Where ordinary links and images lead.
    pub destinations: Vec<String>,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let (mut outline, mut words) = (Self::default(), String::new());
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
