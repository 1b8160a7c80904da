//! Converts Markdown to Slack's own markup, in which `*` means bold and a link is `<address|text>`.

use pulldown_cmark::{Event, Tag, TagEnd, TextMergeStream};

use super::{is_safe_link, parser};
use crate::citations::PageReference;

/// Slack reads only these three entities. With `<` escaped, no text can become a mention or a link.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn to_slack(markdown: &str) -> String {
    let mut writer = Writer::default();
    for event in TextMergeStream::new(parser(markdown)) {
        writer.write(event);
    }
    writer.text.trim_end().to_owned()
}

#[derive(Default)]
struct Writer {
    text: String,
    /// Each open list has the number of its next item here, if it is numbered.
    lists: Vec<Option<u64>>,
    /// Each open link has the text that closes it here.
    links: Vec<String>,
    /// Each open quotation has its start in `text` here.
    quotes: Vec<usize>,
    /// The rows of the open table. Slack has no tables, so it becomes a block of aligned text.
    table: Option<Vec<Vec<String>>>,
    is_in_heading: bool,
}

impl Writer {
    fn write(&mut self, event: Event) {
        if let Some(rows) = &mut self.table {
            match (event, rows.last_mut()) {
                (Event::Start(Tag::TableHead | Tag::TableRow), _) => rows.push(Vec::new()),
                (Event::Start(Tag::TableCell), Some(row)) => row.push(String::new()),
                (Event::Text(text) | Event::Code(text) | Event::InlineHtml(text), Some(row)) => {
                    append(row, &text)
                }
                (Event::Start(Tag::Link { dest_url, .. }), _) => self.links.push(format!(" ({dest_url})")),
                (Event::End(TagEnd::Link), Some(row)) => append(row, &self.links.pop().unwrap_or_default()),
                (Event::End(TagEnd::Table), _) => {
                    self.text += &format!("```\n{}```\n\n", escape(&aligned(rows)));
                    self.table = None;
                }
                _ => {}
            }
            return;
        }
        match event {
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.text += &escape(&text),
            Event::Code(code) => self.text += &format!("`{}`", escape(&code)),
            Event::FootnoteReference(label) => self.text += &format!("[{}]", escape(&label)),
            Event::SoftBreak | Event::HardBreak => self.text.push('\n'),
            Event::TaskListMarker(is_done) => self.text += if is_done { "☑ " } else { "☐ " },
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag) {
        match tag {
            Tag::Heading { .. } => {
                self.text.push('*');
                self.is_in_heading = true;
            }
            Tag::Strong if !self.is_in_heading => self.text.push('*'),
            Tag::Emphasis => self.text.push('_'),
            Tag::Strikethrough => self.text.push('~'),
            Tag::CodeBlock(_) => self.text += "```\n",
            Tag::BlockQuote(_) => self.quotes.push(self.text.len()),
            Tag::Table(_) => self.table = Some(Vec::new()),
            Tag::FootnoteDefinition(label) => self.text += &format!("[{}] ", escape(&label)),
            Tag::List(first) => {
                self.end_line();
                self.lists.push(first);
            }
            Tag::Item => {
                self.text += &"    ".repeat(self.lists.len().saturating_sub(1));
                match self.lists.last_mut() {
                    Some(Some(number)) => {
                        self.text += &format!("{}. ", std::mem::replace(number, *number + 1))
                    }
                    _ => self.text += "• ",
                }
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                let is_link = is_safe_link(&dest_url) && self.links.is_empty();
                if is_link {
                    self.text += &format!("<{}|", escape(&dest_url).replace('|', "%7C").replace(' ', "%20"));
                }
                let page =
                    PageReference::of_link(&dest_url).map(|page| escape(&format!(" ({})", page.in_words())));
                self.links.push(if is_link { ">".to_owned() } else { page.unwrap_or_default() });
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Heading(_) => {
                self.text += "*\n";
                self.is_in_heading = false;
            }
            TagEnd::Strong if !self.is_in_heading => self.text.push('*'),
            TagEnd::Emphasis => self.text.push('_'),
            TagEnd::Strikethrough => self.text.push('~'),
            TagEnd::CodeBlock => self.text += "```\n\n",
            TagEnd::Link | TagEnd::Image => self.text.extend(self.links.pop()),
            TagEnd::BlockQuote(_) => {
                let quoted = self.text.split_off(self.quotes.pop().unwrap_or(self.text.len()));
                self.text.extend(
                    quoted.trim_end().lines().map(|line| format!("> {line}\n")).chain(["\n".to_owned()]),
                );
            }
            TagEnd::Paragraph | TagEnd::HtmlBlock | TagEnd::Item | TagEnd::List(_) => {
                if let TagEnd::List(_) = tag {
                    self.lists.pop();
                }
                self.end_line();
                if self.lists.is_empty() {
                    self.text.push('\n');
                }
            }
            _ => {}
        }
    }

    fn end_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
    }
}

fn append(row: &mut [String], text: &str) {
    if let Some(cell) = row.last_mut() {
        *cell += text;
    }
}

fn aligned(rows: &[Vec<String>]) -> String {
    const MAX_PADDED_CHARS: usize = 40;
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.chars().count()))
            .max()
            .unwrap_or(0)
            .min(MAX_PADDED_CHARS)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_gets_slacks_markup() {
        let digest = "# News\n\n- **Grant cut** by *half*. [Source](https://a.test/?a=1&b=2)\n  1. more\n\n> Said\n\n| a | bb |\n|-|-|\n| ccc | d |";
        let expected = "*News*\n• *Grant cut* by _half_. <https://a.test/?a=1&amp;b=2|Source>\n    1. more\n\n> Said\n\n```\na    bb\nccc  d\n```";
        assert_eq!(to_slack(digest), expected);
    }

    #[test]
    fn no_text_becomes_a_mention() {
        let text = to_slack(
            "<!channel> a <@U1> `<!here>` [x](!everyone) [y](https://a.test/|><!channel>) <https://a.test|<!here>>",
        );
        assert!(!text.contains("<!") && !text.contains("<@"), "{text}");
    }
}
