//! Works out the marks of a Word file's headings and list items. Word does not store a number such as "4.2" with its
//! paragraph, but counts it whenever it shows the file.

use std::collections::HashMap;

use roxmltree::Node;

use super::value;
use crate::extraction::archive::{attribute, name, outermost};
use crate::extraction::numbering::spell;

const MAX_LEVELS: usize = 9;

#[derive(Default)]
pub struct Styles {
    styles: HashMap<String, Style>,
    /// The levels of each list definition, under the definition's id.
    definitions: HashMap<String, Vec<Level>>,
    /// The lists that paragraphs refer to, under their ids.
    lists: HashMap<String, List>,
    /// For each definition, how many items of each level have been seen. Lists that share one count on together.
    counts: HashMap<String, [usize; MAX_LEVELS]>,
}

#[derive(Clone, Default)]
struct Style {
    heading_level: Option<usize>,
    list: Option<String>,
    list_level: Option<usize>,
    is_superscript: bool,
}

struct List {
    definition: String,
    /// Whether its first item starts the count again.
    restarts: bool,
}

struct Level {
    format: String,
    /// The mark, in which `%1` stands for the number of the first level, and so on.
    pattern: String,
    start: usize,
}

impl Style {
    /// Reads the properties that a style and a paragraph have in common.
    fn of(node: Node) -> Self {
        let number = |path| value(node, path)?.parse::<usize>().ok().filter(|level| *level < MAX_LEVELS);
        Self {
            heading_level: number("pPr/outlineLvl").map(|level| level + 1),
            list: value(node, "pPr/numPr/numId").map(str::to_owned),
            list_level: number("pPr/numPr/ilvl"),
            is_superscript: value(node, "rPr/vertAlign") == Some("superscript"),
        }
    }
}

impl Styles {
    pub fn add_styles(&mut self, root: Node) {
        for node in outermost(root, "style") {
            // A style's id is in the author's language, while its name is always in English.
            let name = value(node, "name").unwrap_or_default().to_lowercase();
            let named_level = name.strip_prefix("heading ").and_then(|level| level.parse().ok());
            let style = Style::of(node);
            let heading_level = style.heading_level.or(named_level).or((name == "title").then_some(1));
            self.styles.insert(
                attribute(node, "styleId").unwrap_or_default().to_owned(),
                Style { heading_level, ..style },
            );
        }
    }

    pub fn add_numbering(&mut self, root: Node) {
        let text = |node, path| value(node, path).unwrap_or_default().to_owned();
        let level = |node| Level {
            format: value(node, "numFmt").unwrap_or("decimal").to_owned(),
            pattern: text(node, "lvlText"),
            start: text(node, "start").parse::<u16>().map_or(1, usize::from),
        };
        for node in root.children() {
            if let ("abstractNum", Some(id)) = (name(node), attribute(node, "abstractNumId")) {
                self.definitions
                    .insert(id.to_owned(), outermost(node, "lvl").into_iter().map(level).collect());
            } else if let Some(id) = attribute(node, "numId") {
                let restarts = value(node, "lvlOverride/startOverride").is_some();
                self.lists.insert(id.to_owned(), List { definition: text(node, "abstractNumId"), restarts });
            }
        }
    }

    /// Returns whether a run is set as a superscript, by its own properties or by its style.
    pub fn is_superscript(&self, run: Node) -> bool {
        match value(run, "rPr/vertAlign") {
            Some(alignment) => alignment == "superscript",
            None => value(run, "rPr/rStyle")
                .and_then(|id| self.styles.get(id))
                .is_some_and(|style| style.is_superscript),
        }
    }

    /// Returns what stands before a paragraph's text, such as "## 4.2 ". Call it once for each paragraph, in order.
    pub fn next_prefix(&mut self, paragraph: Node) -> String {
        let own = Style::of(paragraph);
        let style =
            value(paragraph, "pPr/pStyle").and_then(|id| self.styles.get(id)).cloned().unwrap_or_default();
        let heading = own.heading_level.or(style.heading_level).map(|level| "#".repeat(level.min(6)));
        let list_level = own.list_level.or(style.list_level).unwrap_or(0);
        let mark = own.list.or(style.list).and_then(|list| self.next_mark(&list, list_level));
        heading.into_iter().chain(mark).filter(|part| !part.is_empty()).map(|part| part + " ").collect()
    }

    fn next_mark(&mut self, list: &str, depth: usize) -> Option<String> {
        let list = self.lists.get_mut(list)?;
        let levels = self.definitions.get(&list.definition)?;
        let counts = self.counts.entry(list.definition.clone()).or_default();
        if std::mem::take(&mut list.restarts) {
            counts[depth] = 0;
        }
        counts[depth] += 1;
        counts[depth + 1..].fill(0);
        let own = levels.get(depth)?;
        if own.format == "bullet" {
            return Some("  ".repeat(depth) + "-");
        }
        let mut mark = own.pattern.clone();
        for (index, (level, count)) in levels.iter().zip(counts).enumerate() {
            let number = level.start + count.saturating_sub(1);
            mark = mark.replace(&format!("%{}", index + 1), &spell(number, &level.format));
        }
        Some(mark)
    }
}
