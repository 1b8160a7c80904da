//! Renders an RSS or Atom feed as a list of dated items, and compares two such lists.

use std::collections::HashSet;

use feed_rs::model::{Entry, Text};
use reqwest::Url;

use super::text_of;
use crate::messages::Digest;
use crate::messages::text::{count, head, one_line};

/// This follows the title of every feed, and so tells its text from that of a page.
const HEADING_END: &str = "\n\nA feed of ";
const SUMMARY_CHARS: usize = 600;
const ZONES: [(&str, &str); 6] = [
    ("CET", "+0100"),
    ("CEST", "+0200"),
    ("BST", "+0100"),
    ("EET", "+0200"),
    ("EEST", "+0300"),
    ("JST", "+0900"),
];

/// A feed as [`read`] has rendered it.
pub struct Listing<'a> {
    title: &'a str,
    /// Each item has a line with its date and title, and then one each for its link and its summary, if it has them.
    items: Vec<&'a str>,
}

impl<'a> Listing<'a> {
    /// Returns `None` if this is not the text of a feed.
    pub fn of(text: &'a str) -> Option<Self> {
        let (title, rest) = text.split_once(HEADING_END).filter(|(title, _)| !title.contains('\n'))?;
        Some(Self { title, items: rest.split("\n- ").skip(1).collect() })
    }

    pub fn links(&self) -> impl Iterator<Item = &'a str> {
        self.items.iter().filter_map(|item| link_of(item))
    }

    /// Lists the items that are new or have changed since an earlier copy. Returns `None` if there are none.
    pub fn news_since(&self, earlier: &Listing) -> Option<String> {
        let known_items: HashSet<&str> = earlier.items.iter().copied().collect();
        let present_items: HashSet<&str> = self.items.iter().copied().collect();
        let gone_links: HashSet<&str> =
            known_items.difference(&present_items).filter_map(|item| link_of(item)).collect();
        let news = self.items.iter().filter(|item| !known_items.contains(*item)).map(|item| {
            let has_changed = link_of(item).is_some_and(|link| gone_links.contains(link));
            format!("\n- ({}) {item}", if has_changed { "changed" } else { "new" })
        });
        let news: String = news.collect();
        (!news.is_empty()).then(|| format!("{}\n{news}", self.title))
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }
}

fn link_of(item: &str) -> Option<&str> {
    item.lines().nth(1).map(str::trim).filter(|line| line.starts_with("http"))
}

/// Returns the feed as Markdown, or `None` if the text is not a feed after all.
pub(super) fn read(url: &Url, xml: &str) -> Option<String> {
    let parser = feed_rs::parser::Builder::new().base_uri(Some(url)).build();
    let mut feed = parser.parse(repair_xml(xml.trim_start()).as_bytes()).ok()?;
    feed.entries.sort_by_key(|entry| std::cmp::Reverse(entry.published.max(entry.updated)));
    let items: String = feed.entries.iter().map(|entry| item(url, entry)).collect();
    Some(format!(
        "# {}{HEADING_END}{}, the newest first.\n{items}",
        title(&feed.title),
        count(feed.entries.len(), "item")
    ))
}

/// Fixes two faults of hand-made feeds: bare ampersands, and time zones that the standard lacks.
///
/// It also writes each XML declaration in capitals, which makes it an instruction that the parser skips. The text is
/// decoded already, whatever that declares, and feed-rs panics at a declaration that does not come first.
fn repair_xml(xml: &str) -> String {
    let is_entity = |rest: &str| {
        let name =
            rest.bytes().take(12).take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'#').count();
        name > 0 && rest.as_bytes().get(name) == Some(&b';')
    };
    let mut repaired = String::with_capacity(xml.len());
    for part in xml.replace("<?xml", "<?XML").split_inclusive("]]>") {
        let (markup, literal) = part.split_at(part.find("<![CDATA[").unwrap_or(part.len()));
        let mut pieces = markup.split('&');
        repaired += pieces.next().unwrap_or_default();
        repaired.extend(
            pieces.flat_map(|piece| [if is_entity(piece) { "&" } else { "&amp;" }, piece]).chain([literal]),
        );
    }
    ZONES.iter().fold(repaired, |xml, (name, offset)| {
        xml.replace(&format!(" {name}</pubDate>"), &format!(" {offset}</pubDate>"))
    })
}

fn item(base: &Url, entry: &Entry) -> String {
    let [published, updated] = [entry.published, entry.updated]
        .map(|date| date.map(|date| date.format("%Y-%m-%d %H:%M UTC").to_string()));
    let date = match (published, updated) {
        (Some(published), Some(updated)) if updated > published => {
            Some(format!("{published}, updated {updated}"))
        }
        (published, updated) => published.or(updated),
    };
    let page = entry.links.iter().find(|link| link.rel.as_deref().is_none_or(|rel| rel == "alternate"));
    let link = page
        .or(entry.links.first())
        .map(|link| &link.href)
        .or(Some(&entry.id).filter(|id| id.starts_with("http")));
    let link = link.and_then(|link| base.join(link).ok()).map(String::from);
    let summary =
        entry.summary.as_ref().map(|text| &text.content).or_else(|| entry.content.as_ref()?.body.as_ref());
    let summary = summary.map(|html| shortened(&text_of(html))).filter(|text| !text.is_empty());
    let details: String = link.into_iter().chain(summary).map(|line| format!("\n  {line}")).collect();
    format!("\n- {}: {}{details}", date.as_deref().unwrap_or("undated"), title(&entry.title))
}

/// Cuts a long summary short. A digest of the whole then follows it, so that an edit to the rest shows as a change.
fn shortened(summary: &str) -> String {
    let whole = one_line(summary, usize::MAX);
    match one_line(summary, SUMMARY_CHARS) {
        short if short == whole => short,
        short => format!("{short} [version {}]", head(Digest::of(whole.as_bytes()).as_str(), 6)),
    }
}

fn title(text: &Option<Text>) -> String {
    let plain = |text: &Text| match text.content_type.as_str().contains("html") {
        true => text_of(&text.content),
        false => text.content.clone(),
    };
    text.as_ref().map_or("Untitled".to_owned(), |text| one_line(&plain(text), 300))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_declaration_is_skipped_wherever_it_stands() {
        let url = "https://example.com/".parse().unwrap();
        for start in ["", "\n", "<!-- Served from the cache -->\n", "<!-- <![CDATA[ -->"] {
            let xml = format!(
                "{start}<?xml\nversion=\"1.0\" encoding=\"iso-8859-1\"?>\
                 <rss version=\"2.0\"><channel><title>Café</title></channel></rss>"
            );
            assert!(read(&url, &xml).unwrap().starts_with("# Café\n"), "{start}");
        }
    }
}
