//! Markdown as rows of the screen. A line break stays one, as people expect in a chat.

mod grid;
mod highlight;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::Modifier;

use super::text::{ColorRole, Row, TextStyle};
use grid::Grid;
pub use highlight::Highlighter;

/// Deeper lists and quotes are indented no further.
const MAX_DEPTH: usize = 8;

pub struct Code {
    pub language: String,
    pub source: String,
}

pub fn rows(markdown: &str, width: usize, highlighter: &mut Highlighter) -> Vec<Row> {
    let mut writer = Writer { width, ..Writer::default() };
    parse(markdown).for_each(|event| writer.take(event, highlighter));
    writer.end_line();
    writer.rows
}

/// As they were written, without the indentation of a list around them.
pub fn code_blocks(markdown: &str) -> Vec<Code> {
    let (mut blocks, mut open) = (Vec::new(), None);
    for event in parse(markdown) {
        match (event, &mut open) {
            (Event::Start(Tag::CodeBlock(kind)), _) => open = Some(Code::of(&kind)),
            (Event::Text(text), Some(code)) => code.source.push_str(&text),
            (Event::End(TagEnd::CodeBlock), _) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(
        markdown,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS,
    )
}

impl Code {
    fn of(kind: &CodeBlockKind) -> Self {
        let info = if let CodeBlockKind::Fenced(info) = kind { info.as_ref() } else { "" };
        let language = info.split([' ', ',', ':']).next().unwrap_or_default().to_lowercase();
        Self { language, source: String::new() }
    }
}

#[derive(Default)]
struct Writer {
    width: usize,
    rows: Vec<Row>,
    line: Row,
    looks: Vec<TextStyle>,
    /// For each open quote and item: what leads its next row, and what leads those after it.
    margins: Vec<(Row, Row)>,
    /// The next number of each open list that has numbers.
    lists: Vec<Option<u64>>,
    /// The address of each open link.
    links: Vec<String>,
    code: Option<Code>,
    grid: Option<Grid>,
    owes_gap: bool,
}

impl Writer {
    fn take(&mut self, event: Event, highlighter: &mut Highlighter) {
        let look = self.look();
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag, highlighter),
            Event::Text(text) => match &mut self.code {
                Some(code) => code.source.push_str(&text),
                None => self.line.push(look, &text),
            },
            Event::Code(text) => self.line.push(TextStyle { color: ColorRole::Accent, ..look }, &text),
            Event::InlineHtml(html) if self.grid.is_some() && html.starts_with("<br") => {
                self.line.push(look, " ")
            }
            Event::Html(html) => {
                self.line.push(look, html.trim_end());
                self.end_line();
            }
            Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => {
                self.line.push(look, &text);
            }
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::Rule => {
                self.end_block();
                self.line.push(ColorRole::Rule, &"─".repeat(self.room()));
                self.end_block();
            }
            Event::TaskListMarker(is_done) => {
                self.line.push(ColorRole::Muted, if is_done { "[x] " } else { "[ ] " })
            }
        }
    }

    fn open(&mut self, tag: Tag) {
        let look = self.look();
        let plus = |modifier| TextStyle { modifier: look.modifier | modifier, ..look };
        match tag {
            Tag::Heading { level: HeadingLevel::H1, .. } => {
                self.begin(ColorRole::Accent.with(Modifier::BOLD | Modifier::UNDERLINED))
            }
            Tag::Heading { level: HeadingLevel::H2, .. } => self.begin(ColorRole::Accent.bold()),
            Tag::Heading { .. } => self.begin(ColorRole::Plain.bold()),
            Tag::Emphasis => self.looks.push(plus(Modifier::ITALIC)),
            Tag::Strong => self.looks.push(plus(Modifier::BOLD)),
            Tag::Strikethrough => self.looks.push(plus(Modifier::CROSSED_OUT)),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push(dest_url.to_string());
                self.looks.push(TextStyle { color: ColorRole::Accent, ..plus(Modifier::UNDERLINED) });
            }
            Tag::BlockQuote(_) => {
                self.end_line();
                self.pay_gap();
                self.margins.push((Row::of(ColorRole::Muted, "│ "), Row::of(ColorRole::Muted, "│ ")));
            }
            Tag::List(first) => {
                self.end_line();
                self.lists.push(first);
            }
            Tag::Item => {
                self.pay_gap();
                let marker = match self.lists.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "• ".to_owned(),
                };
                let marker = Row::of(ColorRole::Muted, &marker);
                let gap = Row::of(ColorRole::Plain, &" ".repeat(marker.width()));
                self.margins.push((marker, gap));
            }
            Tag::CodeBlock(kind) => {
                self.end_line();
                self.code = Some(Code::of(&kind));
            }
            Tag::Table(alignments) => {
                self.end_line();
                self.grid = Some(Grid { alignments, records: Vec::new() });
            }
            Tag::TableHead | Tag::TableRow => {
                self.looks.push(if tag == Tag::TableHead { plus(Modifier::BOLD) } else { look });
                self.grid.iter_mut().for_each(|grid| grid.records.push(Vec::new()));
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd, highlighter: &mut Highlighter) {
        match tag {
            TagEnd::Paragraph | TagEnd::HtmlBlock => self.end_block(),
            TagEnd::Heading(_) => {
                self.looks.pop();
                self.end_block();
            }
            TagEnd::Emphasis
            | TagEnd::Strong
            | TagEnd::Strikethrough
            | TagEnd::TableHead
            | TagEnd::TableRow => {
                self.looks.pop();
            }
            // The address is always in sight, so the words of a link cannot mislead.
            TagEnd::Link | TagEnd::Image => {
                self.looks.pop();
                let words = self.line.pieces.last().map(|(_, words)| words);
                if let Some(address) = self.links.pop().filter(|address| Some(address) != words) {
                    self.line.push(ColorRole::Muted, &format!(" ({address})"));
                }
            }
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_line();
                // "42." alone is an item with no text, and may well be the whole answer.
                if self.margins.last().is_some_and(|(next, later)| next != later) {
                    self.emit(Row::default());
                }
                self.margins.pop();
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.owes_gap |= self.lists.is_empty();
            }
            TagEnd::CodeBlock => {
                self.code.take().into_iter().for_each(|code| self.write_code(&code, highlighter))
            }
            TagEnd::TableCell => {
                let record = self.grid.as_mut().and_then(|grid| grid.records.last_mut());
                record.into_iter().for_each(|cells| cells.push(std::mem::take(&mut self.line)));
            }
            TagEnd::Table => {
                let rows = self.grid.take().map(|grid| grid.rows(self.room())).unwrap_or_default();
                rows.into_iter().for_each(|row| self.emit(row));
                self.owes_gap = true;
            }
            _ => {}
        }
    }

    /// No border stands beside code, since a selection with the mouse would take it along.
    fn write_code(&mut self, Code { language, source }: &Code, highlighter: &mut Highlighter) {
        let (room, indent) = (self.room(), Row::of(ColorRole::Plain, "  "));
        if !language.is_empty() {
            self.emit(Row::of(ColorRole::Muted.with(Modifier::ITALIC), language).clipped(room));
        }
        let rows = highlighter.rows(language, source).into_iter();
        rows.flat_map(|row| row.hung(indent.clone(), room)).for_each(|row| self.emit(row));
        self.owes_gap = true;
    }

    fn look(&self) -> TextStyle {
        self.looks.last().copied().unwrap_or_default()
    }

    fn begin(&mut self, look: TextStyle) {
        self.end_line();
        self.looks.push(look);
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(self.margins.iter().take(MAX_DEPTH).map(|(_, later)| later.width()).sum())
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if !line.pieces.is_empty() {
            line.wrapped(self.room()).into_iter().for_each(|row| self.emit(row));
        }
    }

    fn end_block(&mut self) {
        self.end_line();
        self.owes_gap = true;
    }

    fn pay_gap(&mut self) {
        if std::mem::take(&mut self.owes_gap) && !self.rows.is_empty() {
            let margins = self.margins.iter().take(MAX_DEPTH);
            self.rows.push(margins.fold(Row::default(), |row, (_, later)| row.then(later.clone())));
        }
    }

    fn emit(&mut self, row: Row) {
        self.pay_gap();
        let margins = self.margins.iter_mut().take(MAX_DEPTH);
        let lead = margins
            .fold(Row::default(), |lead, (next, later)| lead.then(std::mem::replace(next, later.clone())));
        self.rows.push(lead.then(row));
    }
}
