//! Reads a Word file: its headings, numbered paragraphs, tables, links, footnotes and comments.
//!
//! Tracked changes are read as if they had been accepted. A Word file has no pages of its own, but Word notes where
//! each ended when it saved the file.

mod equations;
mod styles;

use std::collections::HashMap;

use roxmltree::Node;

use self::styles::Styles;
use super::archive::{
    Archive, Relationship, append_link, attribute, child, name, outermost, parse, target_of,
};
use super::exponents::with_exponent_mark;
use super::writer::{PAGE_BREAK, SOFT_PAGE_BREAK, TextWriter, Written};

/// No table in Word has more columns.
const MAX_COLUMNS: usize = 63;
const UNKNOWN_PAGES: &str = ", counted by page breaks, since the file does not record where its pages end";

#[derive(Default)]
struct WordReader {
    relationships: Vec<Relationship>,
    styles: Styles,
    /// The text of each footnote, endnote and comment, under its kind and its id.
    notes: HashMap<(String, String), String>,
}

pub fn write(archive: &mut Archive, part: &str, out: &mut TextWriter) -> Written {
    let mut reader = WordReader { relationships: archive.relationships(part)?, ..WordReader::default() };
    let mut margins = Vec::new();
    for Relationship { kind, target, .. } in &reader.relationships {
        if !matches!(
            kind.as_str(),
            "styles" | "numbering" | "footnotes" | "endnotes" | "comments" | "header" | "footer"
        ) {
            continue;
        }
        let xml = archive.read(target)?;
        let document = parse(&xml)?;
        let root = document.root_element();
        let mut part_reader =
            WordReader { relationships: archive.relationships(target)?, ..WordReader::default() };
        match kind.as_str() {
            "styles" => reader.styles.add_styles(root),
            "numbering" => reader.styles.add_numbering(root),
            "header" | "footer" => margins.push((kind.clone(), part_reader.text_of(root))),
            _ => reader.notes.extend(root.children().filter_map(|note| {
                Some(((name(note).to_owned(), attribute(note, "id")?.to_owned()), part_reader.text_of(note)))
            })),
        }
    }
    let xml = archive.read(part)?;
    out.section("page", if xml.contains("lastRenderedPageBreak") { "" } else { UNKNOWN_PAGES })?;
    margins.sort();
    margins.dedup();
    for (kind, text) in margins.iter().filter(|(_, text)| !text.is_empty()) {
        out.line(&format!("[{kind}: {text}]"))?;
    }
    reader.write_blocks(parse(&xml)?.root_element(), out)
}

impl WordReader {
    fn write_blocks(&mut self, parent: Node, out: &mut TextWriter) -> Written {
        for node in parent.children() {
            match name(node) {
                "p" => self.write_paragraph(node, out)?,
                "tbl" => self.write_table(node, out)?,
                "del" | "moveFrom" | "Fallback" => {}
                _ => self.write_blocks(node, out)?,
            }
        }
        Ok(())
    }

    fn write_paragraph(&mut self, paragraph: Node, out: &mut TextWriter) -> Written {
        let mut text = String::new();
        if has(paragraph, "pPr/pageBreakBefore") {
            text.push(SOFT_PAGE_BREAK);
        }
        self.append_inline(paragraph, &mut text);
        if child(paragraph, "pPr/sectPr").is_some() && next_section_starts_a_page(paragraph) {
            text.push(PAGE_BREAK);
        }
        out.gap()?;
        out.paragraph(&self.styles.next_prefix(paragraph), &text)
    }

    fn write_table(&mut self, table: Node, out: &mut TextWriter) -> Written {
        out.gap()?;
        for row in outermost(table, "tr").into_iter().filter(|row| child(*row, "trPr/del").is_none()) {
            let columns = |node, path| value(node, path).and_then(|count| count.parse::<usize>().ok());
            let mut cells =
                vec![String::new(); columns(row, "trPr/gridBefore").unwrap_or(0).min(MAX_COLUMNS)];
            for cell in outermost(row, "tc") {
                let end = cells.len() + columns(cell, "tcPr/gridSpan").unwrap_or(1).clamp(1, MAX_COLUMNS);
                cells.push(self.text_of(cell));
                cells.resize(end, String::new());
            }
            out.row(&cells)?;
        }
        Ok(())
    }

    /// Returns all the paragraphs below a node as one line.
    fn text_of(&mut self, node: Node) -> String {
        let mut text = String::new();
        self.append_inline(node, &mut text);
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn append_marked(&mut self, run: Node, [opening, closing]: [&str; 2], text: &mut String) {
        let mut words = String::new();
        self.append_inline(run, &mut words);
        if words.trim().is_empty() { *text += &words } else { text.extend([opening, &words, closing]) }
    }

    fn append_inline(&mut self, parent: Node, text: &mut String) {
        for node in parent.children() {
            match name(node) {
                "t" => *text += node.text().unwrap_or_default(),
                "tab" => text.push('\t'),
                "noBreakHyphen" => text.push('-'),
                "br" if attribute(node, "type") == Some("page") => text.push(PAGE_BREAK),
                "br" | "cr" => text.push('\n'),
                "lastRenderedPageBreak" => text.push(SOFT_PAGE_BREAK),
                "pPr" | "rPr" | "del" | "moveFrom" | "Fallback" => {}
                "instrText" => {
                    let field = node.text().unwrap_or_default().trim().strip_prefix("HYPERLINK");
                    append_link(text, field.and_then(|rest| rest.split('"').nth(1)));
                }
                "docPr" => {
                    *text += &format!(
                        "[picture: {}]",
                        attribute(node, "descr").or(attribute(node, "name")).unwrap_or_default()
                    )
                }
                "footnoteReference" | "endnoteReference" | "commentReference" => {
                    let kind = name(node).trim_end_matches("Reference");
                    let key = (kind.to_owned(), attribute(node, "id").unwrap_or_default().to_owned());
                    text.extend(self.notes.get(&key).map(|note| format!(" [{kind}: {note}]")));
                }
                "hyperlink" => {
                    self.append_inline(node, text);
                    append_link(text, target_of(node, &self.relationships));
                }
                // This is a paragraph in a cell, a note or a text box.
                "p" => {
                    *text += &self.styles.next_prefix(node);
                    self.append_inline(node, text);
                    text.push('\n');
                }
                "oMath" => *text += &equations::text_of(node),
                "r" if has(node, "rPr/strike") || has(node, "rPr/dstrike") => {
                    self.append_marked(node, ["~~", "~~"], text)
                }
                "r" if has(node, "rPr/vanish") => self.append_marked(node, ["[hidden: ", "]"], text),
                "r" if self.styles.is_superscript(node) || is_raised_by_hand(node) => {
                    let mut words = String::new();
                    self.append_inline(node, &mut words);
                    let has_own_text = child(node, "t").is_some();
                    *text += &if has_own_text { with_exponent_mark(text, &words) } else { words };
                }
                _ => self.append_inline(node, text),
            }
        }
    }
}

/// Returns the `val` of the element at this path, which is how Word stores most properties.
fn value<'a>(node: Node<'a, '_>, path: &str) -> Option<&'a str> {
    attribute(child(node, path)?, "val")
}

/// Returns whether the property at this path is switched on.
fn has(node: Node, path: &str) -> bool {
    child(node, path).is_some_and(|property| !matches!(attribute(property, "val"), Some("0" | "false")))
}

/// Returns whether a run stands at least three points above the one before it. A smaller lift only aligns it.
fn is_raised_by_hand(run: Node) -> bool {
    let half_points =
        |run| value(run, "rPr/position").and_then(|lift| lift.parse::<i16>().ok()).map_or(0, i32::from);
    let previous = || run.prev_siblings().skip(1).find(|node| name(*node) == "r");
    half_points(run) > 0 && previous().is_some_and(|previous| half_points(run) - half_points(previous) >= 6)
}

/// A section's properties stand at its end, and say how the section begins.
fn next_section_starts_a_page(last_paragraph: Node) -> bool {
    let properties = |node| if name(node) == "sectPr" { Some(node) } else { child(node, "pPr/sectPr") };
    let next = last_paragraph.next_siblings().skip(1).find_map(properties);
    next.is_some_and(|next| !matches!(value(next, "type"), Some("continuous" | "nextColumn")))
}
