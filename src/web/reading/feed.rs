//! RSS and Atom, as a list of dated items.

use feed_rs::model::{Entry, Text};
use reqwest::Url;

use super::text_of;
use crate::messages::text::{count, one_line};

const SUMMARY_CHARS: usize = 600;

/// `None` if it is no feed after all.
pub fn read(url: &Url, xml: &str) -> Option<String> {
    // The text is decoded already, whatever its declaration says.
    let xml = xml.trim_start();
    let xml = xml.strip_prefix("<?xml ").and_then(|rest| rest.split_once("?>")).map_or(xml, |(_, rest)| rest);
    let parser = feed_rs::parser::Builder::new().base_uri(Some(url)).build();
    let mut feed = parser.parse(xml.trim_start().as_bytes()).ok()?;
    feed.entries.sort_by_key(|entry| std::cmp::Reverse(entry.published.or(entry.updated)));
    let items: String = feed.entries.iter().map(|entry| item(url, entry)).collect();
    Some(format!(
        "# {}\n\nA feed of {}, the newest first.\n{items}",
        title(&feed.title),
        count(feed.entries.len(), "item")
    ))
}

fn item(base: &Url, entry: &Entry) -> String {
    let date = entry.published.or(entry.updated).map(|date| date.format("%Y-%m-%d %H:%M UTC").to_string());
    let page = entry.links.iter().find(|link| link.rel.as_deref().is_none_or(|rel| rel == "alternate"));
    let link = page
        .or(entry.links.first())
        .map(|link| &link.href)
        .or(Some(&entry.id).filter(|id| id.starts_with("http")));
    let link = link.and_then(|link| base.join(link).ok()).map(String::from);
    let summary =
        entry.summary.as_ref().map(|text| &text.content).or_else(|| entry.content.as_ref()?.body.as_ref());
    let summary = summary.map(|html| one_line(&text_of(html), SUMMARY_CHARS)).filter(|text| !text.is_empty());
    let details: String = link.into_iter().chain(summary).map(|line| format!("\n  {line}")).collect();
    format!("\n- {}: {}{details}", date.as_deref().unwrap_or("undated"), title(&entry.title))
}

fn title(text: &Option<Text>) -> String {
    let plain = |text: &Text| match text.content_type.as_str().contains("html") {
        true => text_of(&text.content),
        false => text.content.clone(),
    };
    text.as_ref().map_or("Untitled".to_owned(), |text| one_line(&plain(text), 300))
}
