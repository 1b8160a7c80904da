//! Renders Markdown as HTML that runs nothing and loads nothing.

use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{CowStr, Event, LinkType, Tag, TagEnd, TextMergeStream};

use super::files::{local_path, media_type, mentioned_files};
use super::{is_safe_link, parser};
use crate::citations::PageReference;

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Renders the text. `image_source` returns the address under which a local image is embedded, if it can be. An image that
/// the text only names comes after it.
pub fn to_html(markdown: &str, image_source: impl Fn(&str) -> Option<String>) -> String {
    let source_of = |path: &str| media_type(path).starts_with("image/").then(|| image_source(path)).flatten();
    let mut events = Vec::new();
    let mut embedded = Vec::new();
    // Each open link or image has the event that closes it here, if it is rendered as one.
    let mut closers: Vec<Option<Event>> = Vec::new();
    let mut is_code = false;
    for event in TextMergeStream::new(parser(markdown)) {
        match event {
            Event::Start(Tag::Image { dest_url, .. })
                if let Some((source, path)) =
                    local_path(&dest_url).and_then(|path| Some((source_of(&path)?, path))) =>
            {
                events.push(Event::Start(image(source)));
                closers.push(Some(Event::End(TagEnd::Image)));
                embedded.push(path);
            }
            Event::Start(Tag::Image { dest_url, .. }) if local_path(&dest_url).is_some() => {
                closers.push(Some(Event::Text(format!(" [picture: {dest_url}]").into())));
            }
            Event::Start(Tag::Link { dest_url, .. })
                if let Some(page) = PageReference::of_link(&dest_url) =>
            {
                closers.push(Some(Event::Text(format!(" ({})", page.in_words()).into())));
            }
            Event::Start(Tag::Link { dest_url, link_type, .. } | Tag::Image { dest_url, link_type, .. }) => {
                let target = if link_type == LinkType::Email {
                    format!("mailto:{dest_url}")
                } else {
                    dest_url.to_string()
                };
                let is_kept = is_safe_link(&target) || target.starts_with('#');
                closers.push(is_kept.then_some(Event::End(TagEnd::Link)));
                events.extend(is_kept.then(|| Event::Start(link(target))));
            }
            Event::End(TagEnd::Link | TagEnd::Image) => match (closers.pop().flatten(), events.last()) {
                // The link's own text names the document already.
                (Some(Event::Text(_)), Some(Event::Text(words)))
                    if !PageReference::in_text(words).is_empty() => {}
                (closer, _) => events.extend(closer),
            },
            Event::End(end @ TagEnd::Heading(_)) => {
                name_last_heading(&mut events);
                events.push(Event::End(end));
            }
            Event::Start(Tag::HtmlBlock) => events.push(Event::Start(Tag::Paragraph)),
            Event::End(TagEnd::HtmlBlock) => events.push(Event::End(TagEnd::Paragraph)),
            // Models use this one tag for a line break in a table's cell.
            Event::InlineHtml(tag) if ["<br>", "<br/>", "<br />"].contains(&&*tag) => {
                events.push(Event::HardBreak)
            }
            Event::Html(text) | Event::InlineHtml(text) => events.push(Event::Text(text)),
            Event::Text(text) if closers.is_empty() && !is_code => events.extend(with_links(&text)),
            other => {
                is_code = matches!(other, Event::Start(Tag::CodeBlock(_)))
                    || (is_code && other != Event::End(TagEnd::CodeBlock));
                events.push(other);
            }
        }
    }
    for path in mentioned_files(markdown).into_iter().filter(|path| !embedded.contains(path)) {
        if let Some(source) = source_of(&path) {
            let figure = [Event::Start(image(source)), Event::Text(path.into()), Event::End(TagEnd::Image)];
            events.extend(
                [Event::Start(Tag::Paragraph)]
                    .into_iter()
                    .chain(figure)
                    .chain([Event::End(TagEnd::Paragraph)]),
            );
        }
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    html
}

/// Gives the heading that is still open the id by which a table of contents links to it.
fn name_last_heading(events: &mut [Event]) {
    let mut words = String::new();
    for event in events.iter_mut().rev() {
        match event {
            Event::Text(text) | Event::Code(text) => words.insert_str(0, text),
            Event::Start(Tag::Heading { id, .. }) => {
                words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                *id = Some(words.to_lowercase().replace(' ', "-").into());
                return;
            }
            _ => {}
        }
    }
}

/// Makes links of the bare addresses in a text.
fn with_links<'a>(text: &str) -> Vec<Event<'a>> {
    let mut finder = LinkFinder::new();
    finder.kinds(&[LinkKind::Url]);
    let events = finder.spans(text).flat_map(|span| {
        let words = Event::Text(span.as_str().to_owned().into());
        match span.kind().is_some() && is_safe_link(span.as_str()) {
            true => vec![Event::Start(link(span.as_str().to_owned())), words, Event::End(TagEnd::Link)],
            false => vec![words],
        }
    });
    events.collect()
}

fn link<'a>(target: String) -> Tag<'a> {
    Tag::Link {
        link_type: LinkType::Inline,
        dest_url: target.into(),
        title: CowStr::from(""),
        id: CowStr::from(""),
    }
}

fn image<'a>(source: String) -> Tag<'a> {
    Tag::Image {
        link_type: LinkType::Inline,
        dest_url: source.into(),
        title: CowStr::from(""),
        id: CowStr::from(""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_page_stays_text() {
        let markdown = "<script>a()</script>\n\n[x](javascript:a()) <b onclick=a()> ![t](https://t.test/p.png) [y](https://t.test/\"onclick=\"a)";
        let html = to_html(markdown, |_| None);
        assert!(
            !["<script", "<b ", "javascript:", "<img", "\"onclick"]
                .iter()
                .any(|active| html.contains(active)),
            "{html}"
        );
        assert!(
            html.contains("&lt;script&gt;a()") && html.contains("<a href=\"https://t.test/p.png\">t</a>"),
            "{html}"
        );
    }

    #[test]
    fn links_that_lead_to_no_web_page_lose_nothing() {
        let html = to_html(
            "[It](a.pdf#page=3), [a.pdf, p. 4](a.pdf#page=4) ![Rain](gone.png) [on](#more-rain)\n\n## More rain!",
            |_| None,
        );
        let expected = "<p>It (a.pdf, page 3), a.pdf, p. 4 Rain [picture: gone.png] <a href=\"#more-rain\">on</a></p>\n\
                        <h2 id=\"more-rain\">More rain!</h2>\n";
        assert_eq!(html, expected);
    }

    #[test]
    fn a_chart_is_embedded_once_whether_it_is_shown_or_named() {
        let html = to_html("![Rain](./outputs/a.png) is `outputs/a.png`; see outputs/b.png.", |path| {
            Some(format!("cid:{path}"))
        });
        assert_eq!(html.matches("<img src=\"cid:outputs/").count(), 2, "{html}");
    }
}
