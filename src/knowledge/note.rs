//! What a note says about itself.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::links::{hashtags, local_note, wikilinks};
use crate::documents::front_matter::{FrontMatter, Value};
use crate::documents::{Outline, fold, slug, without_md};
use crate::messages::text::one_line;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Note {
    /// In the vault.
    pub path: String,
    pub title: String,
    pub aliases: Vec<String>,
    pub tags: Vec<String>,
    pub summary: String,
    pub status: String,
    pub confidence: String,
    pub updated: String,
    pub sources: Vec<String>,
    /// As they are written.
    pub links: Vec<String>,
    /// Why it cannot be read.
    pub problem: Option<String>,
}

impl Note {
    /// Also returns the body. Any text is a note.
    pub fn parse<'a>(path: &str, text: &'a str) -> (Self, &'a str) {
        let matter = FrontMatter::of(text);
        let (body, outline) = (matter.body(), Outline::of(matter.body()));
        let first = |texts: [&str; 3], limit| {
            one_line(texts.iter().find(|text| !text.is_empty()).unwrap_or(&""), limit)
        };
        let list = |keys: [&str; 2], split: fn(Value) -> Vec<Value>| -> Vec<String> {
            keys.iter().flat_map(|key| split(matter.get(key))).map(|item| plain(&item)).collect()
        };
        let tags = list(["tags", "tag"], tag_items).into_iter().chain(hashtags(body));
        let properties = matter.source().unwrap_or_default().lines().flat_map(|line| wikilinks(line.trim()));
        let related = matter.get("related").phrases().into_iter().filter(|name| !name.contains("[["));
        let ordinary = outline.destinations.iter().filter_map(|destination| local_note(destination));
        let mut note = Self {
            path: path.to_owned(),
            aliases: distinct(list(["aliases", "alias"], alias_items)),
            tags: distinct(tags.map(|tag| tag.trim_start_matches('#').to_owned())),
            summary: first([&matter.text("summary"), &matter.text("description"), &outline.lead], 200),
            status: one_line(&matter.text("status").to_lowercase(), 40),
            confidence: one_line(&matter.text("confidence").to_lowercase(), 40),
            updated: first([&matter.text("updated"), &matter.text("modified"), &matter.text("created")], 40),
            sources: distinct(list(["sources", "source"], Value::items)),
            links: distinct(wikilinks(body).into_iter().chain(ordinary).chain(properties).chain(related)),
            ..Self::default()
        };
        note.title = first([&matter.text("title"), &outline.heading, note.stem()], 300);
        (note, body)
    }

    /// The file's name, without its ending.
    pub fn stem(&self) -> &str {
        without_md(self.path.rsplit('/').next().unwrap_or_default())
    }

    pub fn slug(&self) -> String {
        Some(slug(self.stem())).filter(|slug| !slug.is_empty()).unwrap_or_else(|| self.stem().to_owned())
    }

    pub fn is_archived(&self) -> bool {
        self.status == "archived"
    }

    /// The tag must be folded. `a/b` is also an `a`.
    pub(super) fn has_tag(&self, wanted: &str) -> bool {
        self.tags.iter().any(|tag| {
            fold(tag).strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }
}

/// A tag in a list may hold spaces. In a text without commas, spaces part the tags.
pub(super) fn tag_items(value: Value) -> Vec<Value> {
    let is_spaced = matches!(&value, Value::Text(text) if !text.contains(','));
    if is_spaced { value.words() } else { value.phrases() }.into_iter().map(Value::Text).collect()
}

pub(super) fn alias_items(value: Value) -> Vec<Value> {
    value.phrases().into_iter().map(Value::Text).collect()
}

/// An item of a list as text. A source may be a map with its address.
pub(super) fn plain(item: &Value) -> String {
    let texts = [item.get("url").text(), item.get("path").text(), item.text()];
    texts.into_iter().find(|text| !text.is_empty()).map(|text| one_line(&text, 2000)).unwrap_or_default()
}

fn distinct(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| !item.is_empty() && seen.insert(fold(item))).collect()
}
