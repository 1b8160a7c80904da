//! Reads an OpenDocument text or presentation. A spreadsheet is passed on to `sheets`.

use std::collections::{HashMap, HashSet};
use std::io::BufReader;

use roxmltree::Node;

use super::archive::{Archive, append_link, attribute, child, name, outermost, parse};
use super::writer::{SOFT_PAGE_BREAK, TextWriter, Written};
use super::{Unreadable, sheets};

/// A cell or a space is repeated at most this often, whatever the file says.
const MAX_REPEATS: usize = 1024;

struct Styles<'a> {
    /// The paragraph styles that begin a new page.
    page_starts: HashSet<&'a str>,
    /// For each list style, whether each of its levels is numbered.
    numbered_levels: HashMap<&'a str, Vec<bool>>,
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
    let named_xml = if archive.has("styles.xml") { archive.read("styles.xml")? } else { "<styles/>".to_owned() };
    let named = parse(&named_xml)?;
    let mut styles = Styles::of(document.root());
    styles.numbered_levels.extend(Styles::of(named.root()).numbered_levels);
    styles.write_blocks(body, &mut String::new(), out)
}

impl<'a> Styles<'a> {
    fn of(root: Node<'a, '_>) -> Self {
        let starts_page = |style: &Node| {
            child(*style, "paragraph-properties").and_then(|found| attribute(found, "break-before"))
                == Some("page")
        };
        let levels = |style: Node<'a, '_>| {
            let levels = style.children().filter(Node::is_element);
            Some((
                attribute(style, "name")?,
                levels.map(|level| name(level) == "list-level-style-number").collect(),
            ))
        };
        Self {
            page_starts: outermost(root, "style")
                .into_iter()
                .filter(starts_page)
                .filter_map(|style| attribute(style, "name"))
                .collect(),
            numbered_levels: outermost(root, "list-style").into_iter().filter_map(levels).collect(),
        }
    }

    /// Writes everything below a node. `prefix` is the mark of a list item, which its first paragraph takes.
    fn write_blocks(&self, parent: Node, prefix: &mut String, out: &mut TextWriter) -> Written {
        let mut item_count = 0;
        for node in parent.children() {
            match name(node) {
                "p" | "h" => self.write_paragraph(node, std::mem::take(prefix), out)?,
                "soft-page-break" => out.paragraph("", &SOFT_PAGE_BREAK.to_string())?,
                "table-row" => out.row(&cells_of(node))?,
                "tracked-changes" => {}
                "notes" => match text_of(node).trim() {
                    "" => {}
                    notes => out.text(&format!("[notes: {notes}]"))?,
                },
                "list-item" => {
                    item_count += 1;
                    self.write_blocks(node, &mut self.item_mark(node, item_count), out)?;
                }
                other => {
                    match other {
                        "page" => out.section("slide", "")?,
                        "table" => out.gap()?,
                        _ => {}
                    }
                    self.write_blocks(node, prefix, out)?;
                }
            }
        }
        Ok(())
    }

    fn write_paragraph(&self, node: Node, mut prefix: String, out: &mut TextWriter) -> Written {
        let mut text = text_of(node);
        if attribute(node, "style-name").is_some_and(|style| self.page_starts.contains(style)) {
            text.insert(0, SOFT_PAGE_BREAK);
        }
        if name(node) == "h" {
            prefix = format!("{} ", "#".repeat(repeats(node, "outline-level").min(6)));
        }
        out.gap()?;
        out.paragraph(&prefix, &text)
    }

    fn item_mark(&self, item: Node, number: usize) -> String {
        let lists: Vec<Node> = item.ancestors().filter(|node| name(*node) == "list").collect();
        let depth = lists.len().saturating_sub(1);
        let levels = lists.iter().find_map(|list| self.numbered_levels.get(attribute(*list, "style-name")?));
        match levels.and_then(|levels| levels.get(depth)) {
            Some(true) => format!("{}{number}. ", "  ".repeat(depth)),
            _ => format!("{}- ", "  ".repeat(depth)),
        }
    }
}

fn cells_of(row: Node) -> Vec<String> {
    let cells = row.children().filter(|cell| name(*cell).ends_with("table-cell"));
    cells.flat_map(|cell| vec![text_of(cell); repeats(cell, "number-columns-repeated")]).collect()
}

fn repeats(node: Node, count: &str) -> usize {
    attribute(node, count).and_then(|count| count.parse().ok()).unwrap_or(1).min(MAX_REPEATS)
}

fn text_of(parent: Node) -> String {
    let mut text = String::new();
    for node in parent.children() {
        match name(node) {
            _ if node.is_text() => text += node.text().unwrap_or_default(),
            "s" => text += &" ".repeat(repeats(node, "c")),
            "tab" => text.push('\t'),
            "line-break" => text.push('\n'),
            "soft-page-break" => text.push(SOFT_PAGE_BREAK),
            "note-citation" | "page-number" => {}
            "creator" | "date" if name(parent) == "annotation" => {}
            "note" => text += &format!(" [footnote: {}]", text_of(node).trim()),
            "annotation" => text += &format!(" [comment: {}]", text_of(node).trim()),
            "p" | "h" => text += &(text_of(node) + "\n"),
            "a" => {
                text += &text_of(node);
                append_link(&mut text, attribute(node, "href"));
            }
            _ => text += &text_of(node),
        }
    }
    text
}
