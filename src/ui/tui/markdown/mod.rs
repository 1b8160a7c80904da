//! Renders Markdown as rows of the screen. A single line break stays a line break, as people expect in a
//! chat.

mod grid;
mod highlight;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::Modifier;

use super::text::{ColorRole, Row, TextStyle};
use grid::Grid;
pub use highlight::Highlighter;

/// Deeper lists and quotes are indented no further.
const MAX_DEPTH: usize = 8;

/// A code block of a Markdown text.
pub struct Code {
    pub language: String,
    pub source: String,
}

/// Lays a Markdown text out at this width.
pub fn rows(markdown: &str, width: usize, highlighter: &mut Highlighter) -> Vec<Row> {
    let mut writer = Writer { width, ..Writer::default() };
    for event in parse(markdown) {
        writer.write_event(event, highlighter);
    }
    writer.end_line();
    writer.rows
}

/// Returns the code blocks as they were written, without the indentation of any list around them.
pub fn code_blocks(markdown: &str) -> Vec<Code> {
    let mut blocks = Vec::new();
    let mut open = None;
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

/// Builds rows from the Markdown parser's events.
#[derive(Default)]
struct Writer {
    width: usize,
    rows: Vec<Row>,
    /// The line that is being built, which is not yet wrapped.
    line: Row,
    /// The style of each open span, the innermost last.
    styles: Vec<TextStyle>,
    /// Two prefixes for each open quote and list item: one for its next row, and one for the rows after that.
    margins: Vec<(Row, Row)>,
    /// The next number of each open list, or `None` for a list with bullets.
    lists: Vec<Option<u64>>,
    /// The address of each open link.
    links: Vec<String>,
    code: Option<Code>,
    grid: Option<Grid>,
    /// Whether an empty row must come before the next row.
    needs_gap: bool,
}

impl Writer {
    fn write_event(&mut self, event: Event, highlighter: &mut Highlighter) {
        let style = self.style();
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag, highlighter),
            Event::Text(text) => match &mut self.code {
                Some(code) => code.source.push_str(&text),
                None => self.line.push(style, &text),
            },
            Event::Code(text) => self.line.push(TextStyle { color: ColorRole::Accent, ..style }, &text),
            Event::InlineHtml(html) if self.grid.is_some() && html.starts_with("<br") => {
                self.line.push(style, " ")
            }
            Event::Html(html) => {
                self.line.push(style, html.trim_end());
                self.end_line();
            }
            Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => {
                self.line.push(style, &text);
            }
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::Rule => {
                self.end_block();
                self.line.push(ColorRole::Rule, &"─".repeat(self.available_width()));
                self.end_block();
            }
            Event::TaskListMarker(is_done) => {
                self.line.push(ColorRole::Muted, if is_done { "[x] " } else { "[ ] " })
            }
        }
    }

    fn open(&mut self, tag: Tag) {
        let style = self.style();
        let plus = |modifier| TextStyle { modifier: style.modifier | modifier, ..style };
        match tag {
            Tag::Heading { level: HeadingLevel::H1, .. } => {
                self.begin_heading(ColorRole::Accent.with(Modifier::BOLD | Modifier::UNDERLINED))
            }
            Tag::Heading { level: HeadingLevel::H2, .. } => self.begin_heading(ColorRole::Accent.bold()),
            Tag::Heading { .. } => self.begin_heading(ColorRole::Plain.bold()),
            Tag::Emphasis => self.styles.push(plus(Modifier::ITALIC)),
            Tag::Strong => self.styles.push(plus(Modifier::BOLD)),
            Tag::Strikethrough => self.styles.push(plus(Modifier::CROSSED_OUT)),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push(dest_url.to_string());
                self.styles.push(TextStyle { color: ColorRole::Accent, ..plus(Modifier::UNDERLINED) });
            }
            Tag::BlockQuote(_) => {
                self.end_line();
                self.write_pending_gap();
                self.margins.push((Row::of(ColorRole::Muted, "│ "), Row::of(ColorRole::Muted, "│ ")));
            }
            Tag::List(first) => {
                self.end_line();
                self.lists.push(first);
            }
            Tag::Item => {
                self.write_pending_gap();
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
                self.styles.push(if tag == Tag::TableHead { plus(Modifier::BOLD) } else { style });
                if let Some(grid) = &mut self.grid {
                    grid.records.push(Vec::new());
                }
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd, highlighter: &mut Highlighter) {
        match tag {
            TagEnd::Paragraph | TagEnd::HtmlBlock => self.end_block(),
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.end_block();
            }
            TagEnd::Emphasis
            | TagEnd::Strong
            | TagEnd::Strikethrough
            | TagEnd::TableHead
            | TagEnd::TableRow => {
                self.styles.pop();
            }
            // The address is always shown, so the text of a link cannot mislead.
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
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
                self.needs_gap |= self.lists.is_empty();
            }
            TagEnd::CodeBlock => {
                if let Some(code) = self.code.take() {
                    self.write_code(&code, highlighter);
                }
            }
            TagEnd::TableCell => {
                if let Some(cells) = self.grid.as_mut().and_then(|grid| grid.records.last_mut()) {
                    cells.push(std::mem::take(&mut self.line));
                }
            }
            TagEnd::Table => {
                let rows = self.grid.take().map(|grid| grid.rows(self.available_width())).unwrap_or_default();
                for row in rows {
                    self.emit(row);
                }
                self.needs_gap = true;
            }
            _ => {}
        }
    }

    /// Writes a code block. It has no border, because a selection with the mouse would copy the border too.
    fn write_code(&mut self, Code { language, source }: &Code, highlighter: &mut Highlighter) {
        let available_width = self.available_width();
        let indent = Row::of(ColorRole::Plain, "  ");
        if !language.is_empty() {
            self.emit(Row::of(ColorRole::Muted.with(Modifier::ITALIC), language).clipped(available_width));
        }
        for line in highlighter.rows(language, source) {
            for row in line.wrapped_after(indent.clone(), available_width) {
                self.emit(row);
            }
        }
        self.needs_gap = true;
    }

    fn style(&self) -> TextStyle {
        self.styles.last().copied().unwrap_or_default()
    }

    /// Starts a heading in this style.
    fn begin_heading(&mut self, style: TextStyle) {
        self.end_line();
        self.styles.push(style);
    }

    /// Returns the width that is left beside the margins.
    fn available_width(&self) -> usize {
        self.width.saturating_sub(self.margins.iter().take(MAX_DEPTH).map(|(_, later)| later.width()).sum())
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if !line.pieces.is_empty() {
            for row in line.wrapped(self.available_width()) {
                self.emit(row);
            }
        }
    }

    fn end_block(&mut self) {
        self.end_line();
        self.needs_gap = true;
    }

    /// Writes the empty row between two blocks, if one is due.
    fn write_pending_gap(&mut self) {
        if std::mem::take(&mut self.needs_gap) && !self.rows.is_empty() {
            let margins = self.margins.iter().take(MAX_DEPTH);
            self.rows.push(margins.fold(Row::default(), |row, (_, later)| row.then(later.clone())));
        }
    }

    /// Appends a row, with the prefixes of the open quotes and list items before it.
    fn emit(&mut self, row: Row) {
        self.write_pending_gap();
        let mut lead = Row::default();
        for (next, later) in self.margins.iter_mut().take(MAX_DEPTH) {
            lead = lead.then(std::mem::replace(next, later.clone()));
        }
        self.rows.push(lead.then(row));
    }
}
