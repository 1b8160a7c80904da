//! Converts Markdown to the markup of Slack or of Telegram. Neither has headings, lists or tables.

use pulldown_cmark::{Event, Tag, TagEnd, TextMergeStream};

use super::{is_safe_link, parser};
use crate::citations::PageReference;

/// What opens and what closes each kind of span.
struct Markup {
    bold: [&'static str; 2],
    italic: [&'static str; 2],
    struck: [&'static str; 2],
    code: [&'static str; 2],
    block: [&'static str; 2],
    /// What stands before each line of a quotation.
    quote: &'static str,
    /// Returns the two for a link to this address.
    link: fn(&str) -> [String; 2],
    /// Escapes running text.
    text: fn(&str) -> String,
}

const SLACK: Markup = Markup {
    bold: ["*"; 2],
    italic: ["_"; 2],
    struck: ["~"; 2],
    code: ["`"; 2],
    block: ["```\n", "```\n\n"],
    quote: "> ",
    link: |address| {
        [format!("<{}|", escape(address).replace('|', "%7C").replace(' ', "%20")), ">".to_owned()]
    },
    text: escape,
};

const TELEGRAM: Markup = Markup {
    bold: ["<b>", "</b>"],
    italic: ["<i>", "</i>"],
    struck: ["<s>", "</s>"],
    code: ["<code>", "</code>"],
    block: ["<pre>", "</pre>\n"],
    quote: "&gt; ",
    link: |address| [format!("<a href=\"{}\">", escape(address).replace('"', "%22")), "</a>".to_owned()],
    text: without_mentions,
};

/// Both services read these three entities. With `<` escaped, no text can become a tag, a mention or a link.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Telegram makes a mention of any `@name`, and a button of any `/command`, unless that is code.
fn without_mentions(text: &str) -> String {
    let neutralize = |piece: &str| {
        let word = piece.trim_end();
        let bare = word.trim_start_matches(|c: char| c.is_ascii_punctuation() && !"@/".contains(c));
        match bare.starts_with(['@', '/']) && bare.len() > 1 {
            true => format!("<code>{}</code>{}", escape(word), piece.get(word.len()..).unwrap_or_default()),
            false => escape(piece),
        }
    };
    text.split_inclusive(char::is_whitespace).map(neutralize).collect()
}

pub fn to_slack(markdown: &str) -> String {
    convert(markdown, &SLACK)
}

pub fn to_telegram(markdown: &str) -> String {
    convert(markdown, &TELEGRAM)
}

fn convert(markdown: &str, markup: &Markup) -> String {
    let mut writer = Writer {
        markup,
        text: String::new(),
        lists: Vec::new(),
        links: Vec::new(),
        quotes: Vec::new(),
        table: None,
        is_in_heading: false,
        is_in_block: false,
    };
    for event in TextMergeStream::new(parser(markdown)) {
        writer.write(event);
    }
    writer.text.trim_end().to_owned()
}

struct Writer<'a> {
    markup: &'a Markup,
    text: String,
    /// Each open list has the number of its next item here, if it is numbered.
    lists: Vec<Option<u64>>,
    /// Each open link has the text that closes it here.
    links: Vec<String>,
    /// Each open quotation has its start in `text` here.
    quotes: Vec<usize>,
    /// The rows of the open table. It becomes a block of aligned text.
    table: Option<Vec<Vec<String>>>,
    is_in_heading: bool,
    is_in_block: bool,
}

impl Writer<'_> {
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
                    self.text += &self.markup.block.join(&escape(&aligned(rows)));
                    self.table = None;
                }
                _ => {}
            }
            return;
        }
        match event {
            Event::Text(text) if self.is_in_block || !self.links.is_empty() => self.text += &escape(&text),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.text += &(self.markup.text)(&text)
            }
            Event::Code(code) => self.text += &self.markup.code.join(&escape(&code)),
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
                self.text += self.markup.bold[0];
                self.is_in_heading = true;
            }
            Tag::Strong if !self.is_in_heading => self.text += self.markup.bold[0],
            Tag::Emphasis => self.text += self.markup.italic[0],
            Tag::Strikethrough => self.text += self.markup.struck[0],
            Tag::CodeBlock(_) => {
                self.end_line();
                self.text += self.markup.block[0];
                self.is_in_block = true;
            }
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
                let [opening, closing] = (self.markup.link)(&dest_url);
                if is_link {
                    self.text += &opening;
                }
                let page =
                    PageReference::of_link(&dest_url).map(|page| escape(&format!(" ({})", page.in_words())));
                self.links.push(if is_link { closing } else { page.unwrap_or_default() });
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Heading(_) => {
                self.text += self.markup.bold[1];
                self.text.push('\n');
                self.is_in_heading = false;
            }
            TagEnd::Strong if !self.is_in_heading => self.text += self.markup.bold[1],
            TagEnd::Emphasis => self.text += self.markup.italic[1],
            TagEnd::Strikethrough => self.text += self.markup.struck[1],
            TagEnd::CodeBlock => {
                self.text += self.markup.block[1];
                self.is_in_block = false;
            }
            TagEnd::Link | TagEnd::Image => self.text.extend(self.links.pop()),
            TagEnd::BlockQuote(_) => {
                let quoted = self.text.split_off(self.quotes.pop().unwrap_or(self.text.len()));
                self.text.extend(
                    quoted
                        .trim_end()
                        .lines()
                        .map(|line| format!("{}{line}\n", self.markup.quote))
                        .chain(["\n".to_owned()]),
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
