//! The text of a new note, and the smallest edits that change an old one.

use chrono::Local;

use super::links::hashtags;
use super::note::{alias_items, plain, tag_items};
use crate::documents::front_matter::{FrontMatter, Value, list_lines, quote};
use crate::documents::{Edit, fold, is_within, literal_parts};
use crate::messages::Timestamp;
use crate::messages::text::{clip, one_line};

const DATE_FORMATS: [&str; 5] = ["%F", "%FT%R", "%FT%T", "%F %R", "%F %T"];
const STATUSES: [&str; 3] = ["draft", "permanent", "archived"];
const CONFIDENCES: [&str; 3] = ["high", "medium", "low"];

/// What is empty is left as it is. In a list, an item is added, or removed if it starts with `-`.
#[derive(Default)]
pub struct Fields {
    pub aliases: Vec<String>,
    pub tags: Vec<String>,
    pub sources: Vec<String>,
    pub status: String,
    pub confidence: String,
}

#[derive(Default)]
pub struct Revision {
    /// Replaces the body.
    pub content: String,
    pub appended: String,
    pub fields: Fields,
}

impl Fields {
    /// A model may send a note whole, as it has read it. Returns the body, and keeps what the front matter adds.
    pub(super) fn take_from(&mut self, content: &str) -> String {
        let content = content.replace("\r\n", "\n");
        let matter = FrontMatter::of(&content);
        let lists = [
            (&mut self.tags, tag_items(matter.get("tags"))),
            (&mut self.aliases, alias_items(matter.get("aliases"))),
            (&mut self.sources, matter.get("sources").items()),
        ];
        lists.into_iter().for_each(|(list, items)| list.extend(items.iter().map(plain)));
        for (field, key, choices) in
            [(&mut self.status, "status", STATUSES), (&mut self.confidence, "confidence", CONFIDENCES)]
        {
            if field.is_empty() && choices.contains(&matter.text(key).as_str()) {
                *field = matter.text(key);
            }
        }
        matter.body().to_owned()
    }

    pub(super) fn checked(self) -> Result<Self, String> {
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

/// In the format of the Go program.
pub fn compose(title: &str, content: &str, fields: &Fields) -> String {
    let line = |key: &str, text: &str| {
        if text.is_empty() { String::new() } else { format!("{key}: {}\n", quote(text)) }
    };
    let list = |key: &str, items: &[String]| {
        list_lines(key, &Vec::from_iter(items.iter().map(|text| item(key, text))))
    };
    let today = Timestamp::now().day();
    let matter = [
        line("title", title),
        list("aliases", &fields.aliases),
        list("tags", &fields.tags),
        line("created", &today),
        line("updated", &today),
        line("status", if fields.status.is_empty() { STATUSES[0] } else { &fields.status }),
        line("confidence", &fields.confidence),
        list("sources", &fields.sources),
    ];
    format!("---\n{}---\n\n{}", matter.concat(), paragraph(content))
}

impl Revision {
    pub(super) fn edits(&self, text: &str) -> Result<Vec<Edit>, String> {
        let (matter, Fields { aliases, tags, sources, status, confidence }) =
            (FrontMatter::of(text), &self.fields);
        let scalars = [("status", status), ("confidence", confidence)]
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        let mut edits: Vec<Edit> = scalars.map(|(key, value)| matter.set(key, value)).collect();
        edits.extend(amend(&matter, ["aliases", "alias"], alias_items, aliases));
        edits.extend(amend(&matter, ["tags", "tag"], tag_items, tags));
        edits.extend(amend(&matter, ["sources", "source"], Value::items, sources));
        let is_inline = |tag: &&str| {
            hashtags(matter.body()).iter().any(|own| fold(own) == fold(tag.trim_start_matches('#')))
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
        let (body, end) = (matter.body(), text.len());
        let new = [&self.content, &self.appended].map(|part| paragraph(part));
        let body_edit = match new {
            [content, appended] if content.is_empty() => {
                (!appended.is_empty()).then(|| (end..end, gap(text) + &appended))
            }
            [content, appended] => {
                let start = end - body.trim_start_matches('\n').len();
                let lead =
                    if text.get(..start).is_some_and(|before| before.is_empty() || before.ends_with('\n')) {
                        ""
                    } else {
                        "\n"
                    };
                Some((
                    start..end,
                    [lead, &content, if appended.is_empty() { "" } else { "\n" }, &appended].concat(),
                ))
            }
        };
        Ok(finish(text, &matter, edits, body_edit))
    }
}

/// Adds an item to the list under `## Related`.
pub fn link_edits(text: &str, link: &str) -> Vec<Edit> {
    let matter = FrontMatter::of(text);
    let (body, start) = (matter.body(), text.len() - matter.body().len());
    let (code, mut at, mut section_end) = (literal_parts(body), 0, None);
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
        None => (text.len()..text.len(), format!("{}## Related\n\n- {link}\n", gap(text))),
    };
    finish(text, &matter, Vec::new(), Some(edit))
}

/// A note that tells when it was updated goes on doing so, if it has the date in a form that we know.
fn finish(text: &str, matter: &FrontMatter, mut edits: Vec<Edit>, body_edit: Option<Edit>) -> Vec<Edit> {
    let is_change = |(range, new): &Edit| text.get(range.clone()) != Some(new);
    let (old, now) = (matter.text("updated"), Local::now().naive_local());
    let written = |format: &str| now.format(format).to_string();
    let shape = |date: &str| date.replace(|c: char| c.is_ascii_digit(), "0");
    let same_form = DATE_FORMATS.map(written).into_iter().find(|new| shape(new) == shape(&old));
    if let Some(date) = same_form.filter(|_| edits.iter().chain(&body_edit).any(is_change)) {
        edits.push(matter.set("updated", &date));
    }
    matter.enclose(edits).into_iter().chain(body_edit).collect()
}

fn amend(
    matter: &FrontMatter,
    keys: [&str; 2],
    split: fn(Value) -> Vec<Value>,
    given: &[String],
) -> Vec<Edit> {
    let key = keys.into_iter().find(|key| matter.has(key)).unwrap_or(keys[0]);
    let same = |text: &str| fold(text.trim_start_matches('#'));
    let mut known: Vec<String> = split(matter.get(key)).iter().map(|old| same(&plain(old))).collect();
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
    matter.amend(key, split, &added, |old| removed.contains(&same(&plain(old))))
}

fn item(key: &str, text: &str) -> Value {
    let value = Value::Text(text.to_owned());
    let field = if text.starts_with("raw/") { "path" } else { "url" };
    if key == "sources" { Value::Map(vec![(field.to_owned(), value)]) } else { value }
}

/// With one line end after it; nothing for a blank text.
fn paragraph(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    if text.trim().is_empty() {
        String::new()
    } else {
        format!("{}\n", text.trim_start_matches('\n').trim_end())
    }
}

/// What it takes to leave an empty line after the text.
fn gap(text: &str) -> String {
    "\n".repeat(if text.is_empty() {
        0
    } else {
        2 - text.bytes().rev().take(2).take_while(|byte| *byte == b'\n').count()
    })
}
