//! Reads an OpenDocument text or presentation. A spreadsheet is passed on to `sheets`.

use std::collections::{HashMap, HashSet};
use std::io::BufReader;

use roxmltree::Node;

use super::archive::{Archive, append_link, attribute, child, name, outermost, parse};
use super::exponents::{is_raised, with_exponent_mark};
use super::numbering::spell;
use super::writer::{SOFT_PAGE_BREAK, TextWriter, Written};
use super::{Unreadable, sheets};

/// A cell or a space is repeated at most this often, whatever the file says.
const MAX_REPEATS: usize = 1024;

const MAX_LEVELS: usize = 10;
/// The name under which the numbering of headings is kept with the list styles.
const OUTLINE: &str = "Outline";

#[derive(Default)]
struct Reader<'a, 'x> {
    /// The paragraph styles that begin a new page.
    page_starts: HashSet<&'a str>,
    /// The styles whose text is struck out.
    struck_out: HashSet<&'a str>,
    /// The styles whose text stands above the line.
    raised: HashSet<&'a str>,
    /// The levels of each list style.
    levels: HashMap<&'a str, Vec<Node<'a, 'x>>>,
    /// For each list style, how many items of each level have been seen.
    counts: HashMap<&'a str, [usize; MAX_LEVELS]>,
}

pub fn write(archive: &mut Archive, out: &mut TextWriter) -> Written {
    const MANIFEST: &str = "META-INF/manifest.xml";
    if archive.has(MANIFEST) && archive.read(MANIFEST)?.contains("encryption-data") {
        return Err(Unreadable::encrypted());
    } else if archive.read("mimetype")?.contains("spreadsheet") {
        return sheets::ods::write(BufReader::new(archive.stream("content.xml")?), out);
    }
    let xml = archive.read("content.xml")?;
    let document = parse(&xml)?;
    let body = child(document.root_element(), "body").ok_or_else(|| Unreadable::damaged("it has no body"))?;
    if child(body, "text").is_some() {
        out.section("page", "")?;
    }
    // The styles that have names are in a part of their own.
    let named_xml =
        if archive.has("styles.xml") { archive.read("styles.xml")? } else { "<styles/>".to_owned() };
    let named = parse(&named_xml)?;
    let mut reader = Reader::default();
    reader.add_styles(named.root());
    reader.add_styles(document.root());
    reader.write_blocks(body, &mut String::new(), out)
}

impl<'a, 'x> Reader<'a, 'x> {
    fn add_styles(&mut self, root: Node<'a, 'x>) {
        for style in outermost(root, "style") {
            let property = |group, wanted| child(style, group).and_then(|found| attribute(found, wanted));
            if property("paragraph-properties", "break-before") == Some("page") {
                self.page_starts.extend(attribute(style, "name"));
            }
            if property("text-properties", "text-line-through-style").is_some_and(|line| line != "none") {
                self.struck_out.extend(attribute(style, "name"));
            }
            if property("text-properties", "text-position").is_some_and(is_raised) {
                self.raised.extend(attribute(style, "name"));
            }
        }
        for style in [outermost(root, "list-style"), outermost(root, "outline-style")].concat() {
            let levels = style.children().filter(Node::is_element).collect();
            self.levels.insert(attribute(style, "name").unwrap_or(OUTLINE), levels);
        }
    }

    /// Writes everything below a node. `prefix` is the mark of a list item, which its first paragraph takes.
    fn write_blocks(&mut self, parent: Node<'a, 'x>, prefix: &mut String, out: &mut TextWriter) -> Written {
        for node in parent.children() {
            match name(node) {
                "p" | "h" => self.write_paragraph(node, std::mem::take(prefix), out)?,
                "soft-page-break" => out.paragraph("", &SOFT_PAGE_BREAK.to_string())?,
                "table-row" => out.row(&self.cells_of(node))?,
                "tracked-changes" => {}
                "notes" => match self.text_of(node).trim() {
                    "" => {}
                    notes => out.text(&format!("[notes: {notes}]"))?,
                },
                "list-item" => {
                    let mut mark = self.item_mark(node);
                    self.write_blocks(node, &mut mark, out)?;
                }
                other => {
                    match other {
                        "page" => out.section("slide", "")?,
                        "table" => out.gap()?,
                        "list" => self.begin_list(node),
                        _ => {}
                    }
                    self.write_blocks(node, prefix, out)?;
                }
            }
        }
        Ok(())
    }

    fn write_paragraph(&mut self, node: Node, mut prefix: String, out: &mut TextWriter) -> Written {
        let mut text = self.text_of(node);
        if attribute(node, "style-name").is_some_and(|style| self.page_starts.contains(style)) {
            text.insert(0, SOFT_PAGE_BREAK);
        }
        if name(node) == "h" {
            let level = repeats(node, "outline-level");
            let number = match prefix.trim() {
                "" | "-" => self.next_number(OUTLINE, level.saturating_sub(1)).unwrap_or_default(),
                _ => prefix.trim_start().to_owned(),
            };
            prefix = format!("{} {number}", "#".repeat(level.min(6)));
        }
        out.gap()?;
        out.paragraph(&prefix, &text)
    }

    /// Starts the count of a list's style again, unless the list is inside another or continues one.
    fn begin_list(&mut self, list: Node) {
        let continues = attribute(list, "continue-list").is_some()
            || attribute(list, "continue-numbering") == Some("true")
            || list.ancestors().skip(1).any(|node| name(node) == "list");
        if !continues && let Some(style) = attribute(list, "style-name") {
            self.counts.remove(style);
        }
    }

    fn item_mark(&mut self, item: Node<'a, 'x>) -> String {
        let lists: Vec<Node<'a, 'x>> = item.ancestors().filter(|node| name(*node) == "list").collect();
        let depth = lists.len().saturating_sub(1);
        // An item that only holds a deeper list is not counted.
        if item.first_element_child().is_some_and(|first| name(first) == "list") {
            return String::new();
        }
        let style = lists.iter().find_map(|list| attribute(*list, "style-name"));
        let number = style.and_then(|style| self.next_number(style, depth));
        "  ".repeat(depth) + number.as_deref().unwrap_or("- ")
    }

    /// Counts an item, and returns its number, such as "4.2 ", if its level has numbers.
    fn next_number(&mut self, style: &'a str, depth: usize) -> Option<String> {
        let levels = self.levels.get(style)?;
        let counts = self.counts.entry(style).or_default();
        *counts.get_mut(depth)? += 1;
        counts[depth + 1..].fill(0);
        let own = *levels.get(depth)?;
        attribute(own, "num-format").filter(|format| !format.is_empty())?;
        let spelled = |index: usize| {
            let number = repeats(levels[index], "start-value") + counts[index].saturating_sub(1);
            spell(number, attribute(levels[index], "num-format").unwrap_or_default())
        };
        let first = (depth + 1).saturating_sub(repeats(own, "display-levels"));
        let numbers: Vec<String> = (first..=depth).map(spelled).filter(|number| !number.is_empty()).collect();
        let [before, after] =
            ["num-prefix", "num-suffix"].map(|part| attribute(own, part).unwrap_or_default());
        Some(format!("{before}{}{after} ", numbers.join(".")))
    }

    fn cells_of(&self, row: Node) -> Vec<String> {
        let cells = row.children().filter(|cell| name(*cell).ends_with("table-cell"));
        cells.flat_map(|cell| vec![self.text_of(cell); repeats(cell, "number-columns-repeated")]).collect()
    }

    fn text_of(&self, parent: Node) -> String {
        let mut text = String::new();
        for node in parent.children() {
            match name(node) {
                _ if node.is_text() => text += node.text().unwrap_or_default(),
                "s" => text += &" ".repeat(repeats(node, "c")),
                "object" => text += "[an equation or a chart, which is not shown]",
                "tab" => text.push('\t'),
                "line-break" => text.push('\n'),
                "soft-page-break" => text.push(SOFT_PAGE_BREAK),
                "note-citation" | "page-number" => {}
                "creator" | "date" if name(parent) == "annotation" => {}
                "note" => text += &format!(" [footnote: {}]", self.text_of(node).trim()),
                "annotation" => text += &format!(" [comment: {}]", self.text_of(node).trim()),
                "p" | "h" => text += &(self.text_of(node) + "\n"),
                "a" => {
                    text += &self.text_of(node);
                    append_link(&mut text, attribute(node, "href"));
                }
                "span" if attribute(node, "style-name").is_some_and(|style| self.raised.contains(style)) => {
                    text += &with_exponent_mark(&text, &self.text_of(node));
                }
                _ => text += &self.text_of(node),
            }
        }
        let is_struck_out =
            attribute(parent, "style-name").is_some_and(|style| self.struck_out.contains(style));
        if is_struck_out && !text.trim().is_empty() { format!("~~{text}~~") } else { text }
    }
}

fn repeats(node: Node, count: &str) -> usize {
    attribute(node, count).and_then(|count| count.parse().ok()).unwrap_or(1).min(MAX_REPEATS)
}
