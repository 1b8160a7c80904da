//! Writes the text of a new note, and works out the smallest edits that change an existing one.

use chrono::Local;

use super::links::hashtags;
use super::note::{alias_items, item_text, tag_items};
use crate::documents::front_matter::{FrontMatter, Value, list_lines, quote};
use crate::documents::{Edit, code_ranges, fold_name, is_within};
use crate::messages::Timestamp;
use crate::messages::text::{clip, one_line};

const DATE_FORMATS: [&str; 5] = ["%F", "%FT%R", "%FT%T", "%F %R", "%F %T"];
const STATUSES: [&str; 3] = ["draft", "permanent", "archived"];
const CONFIDENCES: [&str; 3] = ["high", "medium", "low"];

/// Changes to a note's front matter. An empty field changes nothing. Each item of a list is added, or removed if it
/// starts with `-`.
#[derive(Default)]
pub struct Fields {
    pub aliases: Vec<String>,
    pub tags: Vec<String>,
    pub sources: Vec<String>,
    pub status: String,
    pub confidence: String,
}

/// A change to an existing note.
#[derive(Default)]
pub struct Revision {
    /// The new body. If it is empty, the body is kept.
    pub content: String,
    /// Text to add at the end.
    pub appended: String,
    pub fields: Fields,
}

impl Fields {
    /// Merges any front matter in `content` into these fields, and returns the body. A model may send a whole note
    /// back, as it has read it.
    pub(super) fn merge_front_matter(&mut self, content: &str) -> String {
        let content = content.replace("\r\n", "\n");
        let front_matter = FrontMatter::of(&content);
        let lists = [
            (&mut self.tags, tag_items(front_matter.get("tags"))),
            (&mut self.aliases, alias_items(front_matter.get("aliases"))),
            (&mut self.sources, front_matter.get("sources").items()),
        ];
        for (list, items) in lists {
            list.extend(items.iter().map(item_text));
        }
        for (field, key, choices) in
            [(&mut self.status, "status", STATUSES), (&mut self.confidence, "confidence", CONFIDENCES)]
        {
            if field.is_empty() && choices.contains(&front_matter.text(key).as_str()) {
                *field = front_matter.text(key);
            }
        }
        front_matter.body().to_owned()
    }

    /// Cleans up the lists, and fails on an unknown status or confidence.
    pub(super) fn validated(self) -> Result<Self, String> {
        let choose = |key: &str, given: &str, choices: [&str; 3]| match given.trim().to_lowercase() {
            name if name.is_empty() || choices.contains(&name.as_str()) => Ok(name),
            _ => Err(format!("the {key} is \"{}\"; the choices are {}", clip(given, 40), choices.join(", "))),
        };
        let tidy = |items: &[String]| {
            items.iter().map(|item| one_line(item, 2000)).filter(|item| !item.is_empty()).collect()
        };
        let tags = self
            .tags
            .iter()
            .flat_map(|tags| tags.split(','))
            .map(|tag| tag.trim().trim_start_matches('#').to_owned());
        Ok(Self {
            aliases: tidy(&self.aliases),
            tags: tidy(&tags.collect::<Vec<_>>()),
            sources: tidy(&self.sources),
            status: choose("status", &self.status, STATUSES)?,
            confidence: choose("confidence", &self.confidence, CONFIDENCES)?,
        })
    }
}

/// Returns the text of a new note, in the format of the Go hakase.
pub fn new_note_text(title: &str, content: &str, fields: &Fields) -> String {
    let line = |key: &str, text: &str| {
        if text.is_empty() { String::new() } else { format!("{key}: {}\n", quote(text)) }
    };
    let list = |key: &str, items: &[String]| {
        list_lines(key, &Vec::from_iter(items.iter().map(|text| item(key, text))))
    };
    let today = Timestamp::now().day();
    let front_matter = [
        line("title", title),
        list("aliases", &fields.aliases),
        list("tags", &fields.tags),
        line("created", &today),
        line("updated", &today),
        line("status", if fields.status.is_empty() { STATUSES[0] } else { &fields.status }),
        line("confidence", &fields.confidence),
        list("sources", &fields.sources),
    ];
    format!("---\n{}---\n\n{}", front_matter.concat(), paragraph(content))
}

impl Revision {
    /// Returns the edits that apply this revision to a note's text.
    pub(super) fn edits(&self, text: &str) -> Result<Vec<Edit>, String> {
        let front_matter = FrontMatter::of(text);
        let Fields { aliases, tags, sources, status, confidence } = &self.fields;
        let scalars = [("status", status), ("confidence", confidence)]
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        let mut edits: Vec<Edit> = scalars.map(|(key, value)| front_matter.set(key, value)).collect();
        edits.extend(list_edits(&front_matter, ["aliases", "alias"], alias_items, aliases));
        edits.extend(list_edits(&front_matter, ["tags", "tag"], tag_items, tags));
        edits.extend(list_edits(&front_matter, ["sources", "source"], Value::items, sources));
        let is_inline = |tag: &&str| {
            hashtags(front_matter.body())
                .iter()
                .any(|own| fold_name(own) == fold_name(tag.trim_start_matches('#')))
        };
        if let Some(tag) = tags
            .iter()
            .filter_map(|tag| tag.strip_prefix('-'))
            .find(is_inline)
            .filter(|_| self.content.is_empty())
        {
            return Err(format!(
                "#{tag} stands in the note's text, and must be taken out there; nothing was changed"
            ));
        } else if text.starts_with("+++\n") && !(edits.is_empty() && self.content.is_empty()) {
            return Err("the note has TOML front matter, so text can only be appended; nothing was changed"
                .to_owned());
        }
        let body = front_matter.body();
        let end = text.len();
        let content = paragraph(&self.content);
        let appended = paragraph(&self.appended);
        let body_edit = if content.is_empty() {
            (!appended.is_empty()).then(|| (end..end, blank_line_after(text) + &appended))
        } else {
            let start = end - body.trim_start_matches('\n').len();
            let starts_line =
                text.get(..start).is_some_and(|before| before.is_empty() || before.ends_with('\n'));
            let lead = if starts_line { "" } else { "\n" };
            let separator = if appended.is_empty() { "" } else { "\n" };
            Some((start..end, [lead, &content, separator, &appended].concat()))
        };
        Ok(finish_edits(text, &front_matter, edits, body_edit))
    }
}

/// Returns the edits that add a link to the list under `## Related`, creating that section if it is missing.
pub fn link_edits(text: &str, link: &str) -> Vec<Edit> {
    let front_matter = FrontMatter::of(text);
    let body = front_matter.body();
    let start = text.len() - front_matter.body().len();
    let code = code_ranges(body);
    let mut at = 0;
    let mut section_end = None;
    for line in body.split_inclusive('\n') {
        let words = line.trim_start_matches('#');
        let is_heading =
            words.len() < line.len() && words.starts_with(char::is_whitespace) && !is_within(&code, at);
        at += line.len();
        match section_end {
            None if is_heading && words.trim().eq_ignore_ascii_case("related") => {
                section_end = Some((at, line))
            }
            Some(_) if is_heading || matches!(line.trim(), "---" | "***" | "___") => break,
            Some(_) if !line.trim().is_empty() => section_end = Some((at, line)),
            _ => {}
        }
    }
    let edit = match section_end {
        Some((at, last)) => {
            (start + at..start + at, format!("{}- {link}\n", if last.ends_with('\n') { "" } else { "\n" }))
        }
        None => (text.len()..text.len(), format!("{}## Related\n\n- {link}\n", blank_line_after(text))),
    };
    finish_edits(text, &front_matter, Vec::new(), Some(edit))
}

/// Puts the edits in order. If they change anything and the note has an `updated` date in a known format, that date
/// is refreshed too.
fn finish_edits(
    text: &str,
    front_matter: &FrontMatter,
    mut edits: Vec<Edit>,
    body_edit: Option<Edit>,
) -> Vec<Edit> {
    let is_change = |(range, new): &Edit| text.get(range.clone()) != Some(new);
    let old = front_matter.text("updated");
    let now = Local::now().naive_local();
    let written = |format: &str| now.format(format).to_string();
    let shape = |date: &str| date.replace(|c: char| c.is_ascii_digit(), "0");
    let same_form = DATE_FORMATS.map(written).into_iter().find(|new| shape(new) == shape(&old));
    if let Some(date) = same_form.filter(|_| edits.iter().chain(&body_edit).any(is_change)) {
        edits.push(front_matter.set("updated", &date));
    }
    front_matter.finish_edits(edits).into_iter().chain(body_edit).collect()
}

/// Returns the edits that add to and remove from one list. `keys` are the plural and singular names that it may
/// have.
fn list_edits(
    front_matter: &FrontMatter,
    keys: [&str; 2],
    split: fn(Value) -> Vec<Value>,
    given: &[String],
) -> Vec<Edit> {
    let key = keys.into_iter().find(|key| front_matter.has(key)).unwrap_or(keys[0]);
    let same = |text: &str| fold_name(text.trim_start_matches('#'));
    let mut known: Vec<String> =
        split(front_matter.get(key)).iter().map(|old| same(&item_text(old))).collect();
    let removed: Vec<String> = given
        .iter()
        .filter_map(|text| text.strip_prefix('-'))
        .map(same)
        .filter(|text| known.contains(text))
        .collect();
    let mut added = Vec::new();
    for text in given.iter().filter(|text| !text.starts_with('-')) {
        if !known.contains(&same(text)) {
            known.push(same(text));
            added.push(item(key, text));
        }
    }
    if added.is_empty() && removed.is_empty() {
        return Vec::new();
    }
    front_matter.edit_list(key, split, &added, |old| removed.contains(&same(&item_text(old))))
}

fn item(key: &str, text: &str) -> Value {
    let value = Value::Text(text.to_owned());
    let field = if text.starts_with("raw/") { "path" } else { "url" };
    if key == "sources" { Value::Map(vec![(field.to_owned(), value)]) } else { value }
}

/// Returns the text with exactly one line end after it, or an empty string for a blank text.
fn paragraph(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    if text.trim().is_empty() {
        String::new()
    } else {
        format!("{}\n", text.trim_start_matches('\n').trim_end())
    }
}

/// Returns the line ends that must be appended to leave an empty line after the text.
fn blank_line_after(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let line_ends = text.bytes().rev().take(2).take_while(|byte| *byte == b'\n').count();
    "\n".repeat(2 - line_ends)
}
