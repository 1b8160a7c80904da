//! Reads a note's metadata from its front matter and its text.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::links::{hashtags, local_note, wikilinks};
use crate::documents::front_matter::{FrontMatter, Value};
use crate::documents::{Outline, fold_name, slug, without_md};
use crate::messages::text::one_line;

/// The metadata of a note, without its body.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Note {
    /// The path relative to the vault.
    pub path: String,
    pub title: String,
    pub aliases: Vec<String>,
    pub tags: Vec<String>,
    pub summary: String,
    pub status: String,
    pub confidence: String,
    pub updated: String,
    pub sources: Vec<String>,
    /// The targets of its links, as they are written.
    pub links: Vec<String>,
    /// The reason why the file cannot be read, if there is one.
    pub problem: Option<String>,
    /// Whether it is a PDF or an office file, and not a note in Markdown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_document: bool,
}

impl Note {
    /// Returns a note's metadata and its body. It cannot fail, since any text is a valid note.
    pub fn parse<'a>(path: &str, text: &'a str) -> (Self, &'a str) {
        let front_matter = FrontMatter::of(text);
        let body = front_matter.body();
        let outline = Outline::of(front_matter.body());
        let first = |texts: [&str; 3], limit| {
            one_line(texts.iter().find(|text| !text.is_empty()).unwrap_or(&""), limit)
        };
        let list = |keys: [&str; 2], split: fn(Value) -> Vec<Value>| -> Vec<String> {
            keys.iter().flat_map(|key| split(front_matter.get(key))).map(|item| item_text(&item)).collect()
        };
        let tags = list(["tags", "tag"], tag_items).into_iter().chain(hashtags(body));
        let properties =
            front_matter.source().unwrap_or_default().lines().flat_map(|line| wikilinks(line.trim()));
        let related = front_matter.get("related").phrases().into_iter().filter(|name| !name.contains("[["));
        let ordinary = outline.destinations.iter().filter_map(|destination| local_note(destination));
        let mut note = Self {
            path: path.to_owned(),
            aliases: distinct(list(["aliases", "alias"], alias_items)),
            tags: distinct(tags.map(|tag| tag.trim_start_matches('#').to_owned())),
            summary: first(
                [&front_matter.text("summary"), &front_matter.text("description"), &outline.lead],
                200,
            ),
            status: one_line(&front_matter.text("status").to_lowercase(), 40),
            confidence: one_line(&front_matter.text("confidence").to_lowercase(), 40),
            updated: first(
                [
                    &front_matter.text("updated"),
                    &front_matter.text("modified"),
                    &front_matter.text("created"),
                ],
                40,
            ),
            sources: distinct(list(["sources", "source"], Value::items)),
            links: distinct(wikilinks(body).into_iter().chain(ordinary).chain(properties).chain(related)),
            ..Self::default()
        };
        note.title = first([&front_matter.text("title"), &outline.heading, note.stem()], 300);
        (note, body)
    }

    /// Returns the file's name without its `.md`.
    pub fn stem(&self) -> &str {
        without_md(self.path.rsplit('/').next().unwrap_or_default())
    }

    pub fn slug(&self) -> String {
        if self.is_document {
            return self.title.clone();
        }
        Some(slug(self.stem())).filter(|slug| !slug.is_empty()).unwrap_or_else(|| self.stem().to_owned())
    }

    pub fn is_archived(&self) -> bool {
        self.status == "archived"
    }

    /// Returns whether the note has this tag, which must be folded. A note with `a/b` also has `a`.
    pub(super) fn has_tag(&self, wanted: &str) -> bool {
        self.tags.iter().any(|tag| {
            fold_name(tag).strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }
}

/// Splits a value into tags. A tag in a list may hold spaces, but in a text without commas, spaces separate the
/// tags.
pub(super) fn tag_items(value: Value) -> Vec<Value> {
    let is_spaced = matches!(&value, Value::Text(text) if !text.contains(','));
    if is_spaced { value.words() } else { value.phrases() }.into_iter().map(Value::Text).collect()
}

pub(super) fn alias_items(value: Value) -> Vec<Value> {
    value.phrases().into_iter().map(Value::Text).collect()
}

/// Returns an item of a list as text. A source may be a map, and then gives its `url` or `path`.
pub(super) fn item_text(item: &Value) -> String {
    let texts = [item.get("url").text(), item.get("path").text(), item.text()];
    texts.into_iter().find(|text| !text.is_empty()).map(|text| one_line(&text, 2000)).unwrap_or_default()
}

fn distinct(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| !item.is_empty() && seen.insert(fold_name(item))).collect()
}
