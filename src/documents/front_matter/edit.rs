//! Changes single values of front matter in place, and writes valid YAML.

use super::lines::Field;
use super::{FrontMatter, Value};
use crate::documents::Edit;

/// Returns a YAML scalar that every parser reads back as this text.
pub fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        c if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Writes a key with a block list below it. An empty list gives an empty string.
pub fn list_lines(key: &str, items: &[Value]) -> String {
    let lines: String = items.iter().map(|item| format!("  - {}\n", block_item(item))).collect();
    if lines.is_empty() { lines } else { format!("{key}:\n{lines}") }
}

impl FrontMatter<'_> {
    /// Returns the edit that sets a key, keeping its style of quotes. If the text has no front matter, the edit
    /// must go through [`Self::finish_edits`].
    pub fn set(&self, key: &str, text: &str) -> Edit {
        let Some(field) = self.field(key) else { return self.add(&format!("{key}: {}\n", quote(text))) };
        let is_date = text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(": ");
        let is_simple = !text.is_empty()
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || (is_date && ": ".contains(c)));
        let written = match field.first.text.chars().next() {
            Some('\'') if is_simple => format!("'{text}'"),
            Some('"') => quote(text),
            _ if is_simple => text.to_owned(),
            _ => quote(text),
        };
        replace(field, &written)
    }

    /// Returns the edits that add to a list and remove from it, in the style that it has. `split` reads a list that
    /// is written as one text.
    pub fn edit_list(
        &self,
        key: &str,
        split: fn(Value) -> Vec<Value>,
        added: &[Value],
        is_removed: impl Fn(&Value) -> bool,
    ) -> Vec<Edit> {
        let Some(field) = self.field(key) else { return vec![self.add(&list_lines(key, added))] };
        let items = field.items();
        if let Some(last) = items.last() {
            let removed = items.iter().filter(|item| is_removed(&item.value()));
            let lines =
                added.iter().map(|item| format!("{}- {}\n", last.line.indentation(), block_item(item)));
            let end = last.last_line().end();
            let removals = removed.map(|item| (item.line.start..item.last_line().end(), String::new()));
            return removals.chain([(end..end, lines.collect())]).collect();
        }
        let old = split(field.value());
        let is_flow = field.first.text.starts_with('[') && !field.first.text.starts_with("[[");
        let (range, _) = replace(field, "");
        let written = self.text.get(range.clone()).unwrap_or_default();
        if let Some(open) = written.strip_suffix(']').filter(|_| is_flow && !old.iter().any(&is_removed)) {
            let open = open.trim_end();
            let comma = if open.ends_with(['[', ',']) || added.is_empty() { "" } else { ", " };
            let at = range.start + open.len();
            return vec![(at..at, format!("{comma}{}", flow_items(added.iter())))];
        }
        // An item that stays keeps its spelling, where that is valid between brackets.
        let spell = |item: &Value| match item.text() {
            text if !written.contains(['"', '\''])
                && text.chars().all(|c| c.is_alphanumeric() || "-_/ ".contains(c)) =>
            {
                text
            }
            _ => flow(item),
        };
        let items = old.iter().filter(|item| !is_removed(item)).map(spell).chain(added.iter().map(flow));
        vec![replace(field, &format!("[{}]", items.collect::<Vec<_>>().join(", ")))]
    }

    /// Puts the edits in order, and between fences if the text has none yet.
    pub fn finish_edits(&self, mut edits: Vec<Edit>) -> Vec<Edit> {
        edits.retain(|(range, new)| self.text.get(range.clone()) != Some(new));
        if self.block.is_none() && !edits.is_empty() {
            let lines: String = edits.into_iter().map(|(_, lines)| lines).collect();
            return vec![(0..0, format!("---\n{lines}---\n"))];
        }
        // A new key goes after the items that are added to the last one.
        let is_key = |new: &str| !new.trim_start().starts_with('-');
        edits.sort_by_key(|(range, new)| (range.start, range.end, is_key(new)));
        edits
    }

    /// Returns the edit that appends these lines to the front matter, indented like its last key, so that they do not
    /// become a part of that one.
    fn add(&self, lines: &str) -> Edit {
        let at = self.block.as_ref().map_or(0, |block| block.end);
        let indentation = self.fields.last().map_or("", |field| field.line.indentation());
        (at..at, lines.lines().map(|line| format!("{indentation}{line}\n")).collect())
    }
}

/// Returns the edit that replaces a field's value. A comment after the value is kept.
fn replace(field: &Field, written: &str) -> Edit {
    let start = field.first.start;
    let last = field.last_line();
    let end = match last.start == field.line.start {
        true if field.first.text.trim_end().ends_with(['"', '\''])
            && field.first.text.starts_with(['"', '\'']) =>
        {
            start + field.first.text.trim_end().len()
        }
        true => start + field.first.without_comment().len(),
        false => last.start + last.indentation().len() + last.without_comment().len(),
    };
    let before = field.line.text.get(..start - field.line.start).unwrap_or_default();
    let lead = if before.ends_with(char::is_whitespace) { "" } else { " " };
    let gap = if end == start && !field.first.text.is_empty() { " " } else { "" };
    (start..end, if written.is_empty() { String::new() } else { format!("{lead}{written}{gap}") })
}

fn block_item(item: &Value) -> String {
    match item {
        Value::Map(fields) if fields.len() == 1 => flow_pairs(fields),
        other => flow(other),
    }
}

/// Writes a value in YAML's flow style, which fits on one line.
fn flow(value: &Value) -> String {
    match value {
        Value::Text(text) => quote(text),
        Value::List(items) => format!("[{}]", flow_items(items.iter())),
        Value::Map(fields) => format!("{{{}}}", flow_pairs(fields)),
    }
}

fn flow_items<'a>(items: impl Iterator<Item = &'a Value>) -> String {
    items.map(flow).collect::<Vec<_>>().join(", ")
}

fn flow_pairs(fields: &[(String, Value)]) -> String {
    let key =
        |key: &str| if key.chars().all(|c| c.is_ascii_alphabetic()) { key.to_owned() } else { quote(key) };
    fields
        .iter()
        .map(|(name, value)| format!("{}: {}", key(name), flow(value)))
        .collect::<Vec<_>>()
        .join(", ")
}
