//! Converts an HTML page to Markdown. It keeps the main content if the page has any, and otherwise the whole
//! page.

use dom_query::{Document, Selection};
use dom_smoothie::{Config, Readability};
use htmd::HtmlToMarkdown;
use htmd::options::{BulletListMarker, Options};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::nesting::{MAX_DEPTH, is_nested_too_deeply};
use super::{ANCHOR_MARK, Extraction, meta_redirect, tables};
use crate::messages::text::one_line;

/// Selects the elements that a reader does not see.
const HIDDEN_ELEMENTS: &str = "script, style, template, svg, canvas, iframe, object, noscript, dialog:not([open]), \
                      [hidden]:not([hidden=until-found]), [style*='display:none'], [style*='display: none'], \
                      input, select, textarea, a.headerlink";
/// Selects the elements that surround the content, such as navigation and footers.
const BOILERPLATE: &str = "nav, footer:not(article *, blockquote *), [role=navigation], [role=banner], [role=contentinfo], [role=search], \
                     body > header:has(nav), aside:not(article *, main *, [role=main] *)";
/// A page with fewer letters than this says next to nothing by itself.
const MIN_CONTENT_CHARS: usize = 300;
const NEEDS_JAVASCRIPT: &str = "it needs JavaScript to show its content. Read it with the browser tools (mcp_...) if you \
                                have them; else use another source, and say that a browser MCP server is needed";

pub fn read(url: &Url, html: &str) -> Extraction {
    if is_nested_too_deeply(html) {
        return Extraction::Unreadable(format!("its elements are nested more than {MAX_DEPTH} deep"));
    }
    let page = Document::from(html);
    let fragment = url.fragment().map(|fragment| percent_decode_str(fragment).decode_utf8_lossy());
    let mut url = url.clone();
    url.set_fragment(None);
    let url = &url;
    let base =
        page.select("base[href]").attr("href").and_then(|base| url.join(&base).ok()).unwrap_or(url.clone());
    let shown = page.clone();
    // React sends late content hidden, and a script moves it into place.
    shown.select("div[hidden][id^='S:']").remove_attr("hidden");
    if let Some(frames) = frames(&page, &base) {
        return Extraction::Text(frames);
    }
    shown.select(HIDDEN_ELEMENTS).remove();
    let body = shown.select("body");
    if let Some(extraction) = meta_redirect::find(&page, url, &base, letters(&body) < MIN_CONTENT_CHARS) {
        return extraction;
    }
    if let Some(fragment) = fragment {
        mark_anchor(&shown, &fragment);
    }
    tidy(&shown, &base);
    let title = one_line(&page.select("head title").text(), 300);
    let text = markdown(&main_content(&shown).unwrap_or_else(|| body.inner_html().to_string()));
    if needs_javascript(&page, &shown) {
        return Extraction::Unreadable(match one_line(&body.text(), MIN_CONTENT_CHARS) {
            words if words.is_empty() => NEEDS_JAVASCRIPT.to_owned(),
            words => format!("{NEEDS_JAVASCRIPT}. Without it, the untrusted page shows only {words:?}"),
        });
    }
    let is_titled =
        title.is_empty() || text.lines().take(5).any(|line| line.trim_start_matches("# ") == title);
    let title = (!is_titled).then(|| format!("Title: {title}\n"));
    let date =
        page.select("meta[property='article:published_time'], meta[name=date i], meta[name=citation_date]");
    let date = date.attr("content").map(|date| format!("Published: {}\n", one_line(&date, 40)));
    let feed =
        page.select("link[type='application/rss+xml'], link[type='application/atom+xml']").attr("href");
    let feed = feed.and_then(|feed| base.join(&feed).ok()).map(|feed| format!("Feed: {feed}\n"));
    let heading: String = [title, date, feed].into_iter().flatten().collect();
    Extraction::Text(format!("{heading}\n{text}").trim().to_owned())
}

/// Puts [`ANCHOR_MARK`] into the element that a link's fragment names.
fn mark_anchor(page: &Document, fragment: &str) {
    let is_named = |element: &Selection| {
        ["id", "name"].iter().any(|key| element.attr(key).is_some_and(|name| *name == *fragment))
    };
    if let Some(element) = page.select("body [id], body a[name]").iter().find(is_named) {
        element.prepend_html(ANCHOR_MARK.to_string());
    }
}

/// Returns a list of the pages that a frameset shows, or `None` if the page has no frames.
fn frames(page: &Document, base: &Url) -> Option<String> {
    let frames = page.select("frame[src]");
    let links =
        frames.iter().filter_map(|frame| base.join(&frame.attr("src")?).ok()).map(|url| format!("\n- {url}"));
    frames.exists().then(|| format!("This page only frames these others:{}", links.collect::<String>()))
}

/// Returns the plain text of a piece of HTML.
pub fn text_of(html: &str) -> String {
    if is_nested_too_deeply(html) {
        return String::new();
    }
    let piece = Document::from(html);
    piece.select("script, style").remove();
    piece.formatted_text().to_string()
}

fn letters(part: &Selection) -> usize {
    part.text().chars().filter(|c| !c.is_whitespace()).count()
}

/// Returns whether the page has scripts, and either no text, or little text and a sign that more is to come.
fn needs_javascript(page: &Document, shown: &Document) -> bool {
    let content = shown.clone();
    content.select(BOILERPLATE).remove();
    let body = content.select("body");
    let notice = page.select("noscript").text();
    let words = format!("{} {notice}", body.text()).to_lowercase();
    let says_so = [
        "enable javascript",
        "javascript enabled",
        "requires javascript",
        "needs javascript",
        "javascript is",
    ]
    .iter()
    .any(|sign| words.contains(sign));
    let is_waiting = letters(&body) < 40
        && ["loading", "just a moment", "please wait"].iter().any(|sign| words.contains(sign));
    let is_bare = letters(&body) < 40 && page.select("script[src]").exists();
    let mount_points =
        if is_bare { "div[id], main, app-root" } else { "#root, #app, #__next, #__nuxt, app-root" };
    let has_empty_mount_point =
        content.select(mount_points).iter().any(|mount_point| letters(&mount_point) == 0);
    let has_scripts = page.select("script").exists() || !notice.is_empty();
    has_scripts
        && letters(&body) < MIN_CONTENT_CHARS
        && (says_so || is_waiting || has_empty_mount_point || letters(&shown.select("body")) == 0)
}

/// Makes every link absolute, and fixes what would turn into poor Markdown.
fn tidy(page: &Document, base: &Url) {
    for (selector, attribute) in [("a", "href"), ("img", "src")] {
        for element in page.select(selector).iter() {
            let target = element
                .attr(attribute)
                .filter(|target| !target.starts_with('#'))
                .and_then(|target| base.join(&target).ok());
            element.remove_attrs(&[attribute, "title"]);
            match target.filter(|target| matches!(target.scheme(), "http" | "https" | "mailto")) {
                Some(target) => element.set_attr(attribute, target.as_str()),
                None => element.rename("span"),
            }
        }
    }
    page.select("img:not([alt]), img[alt='']").remove();
    for link in page.select("a").iter() {
        if letters(&link) == 0 && !link.select("img").exists() {
            link.remove();
        }
    }
    for code in page.select("pre").iter() {
        code.select("br").replace_with_html("\n");
        for line in code.select("div:not(:has(div))").iter() {
            if !line.text().ends_with('\n') {
                line.append_html("\n");
            }
        }
        let classes = format!("{} {}", code.select("code").attr_or("class", ""), code.attr_or("class", ""));
        let language = classes.split(' ').find(|class| class.starts_with("language-")).unwrap_or_default();
        let text = code.text();
        code.set_html("<code></code>");
        code.select("code").set_text(&text);
        code.select("code").set_attr("class", language);
    }
    preserve_notation(page);
    tables::normalize(page);
}

/// Spells out superscripts, fractions and struck-out text. Markdown has none of them, and 10⁶ must not turn
/// into 106.
fn preserve_notation(page: &Document) {
    let enclose = |part: &Selection, before: &str, after: &str| {
        part.set_html(format!("{before}{}{after}", part.inner_html()));
        part.rename("span");
    };
    for raised in page.select("sup").iter() {
        match raised.text().trim() {
            "" | "st" | "nd" | "rd" | "th" | "®" | "™" | "*" => {}
            text if text.starts_with('[') => {}
            text if text.chars().skip(1).all(char::is_alphanumeric) => enclose(&raised, "^", ""),
            _ => enclose(&raised, "^(", ")"),
        }
    }
    for struck in page.select("del, s, strike").iter() {
        if letters(&struck) > 0 {
            enclose(&struck, "(struck out: ", ")");
        }
    }
    page.select("math annotation, math annotation-xml").remove();
    for power in page.select("msup > :nth-child(2)").iter() {
        enclose(&power, "^", "");
    }
    for part in page.select("mfrac > :has(mo)").iter() {
        enclose(&part, "(", ")");
    }
    for divisor in page.select("mfrac > :nth-child(2)").iter() {
        enclose(&divisor, "/", "");
    }
}

/// Returns the HTML of the element that the page marks as its content, or else of what reads like an article.
/// Neither is used if it is only a small part of the page.
fn main_content(page: &Document) -> Option<String> {
    let content = page.clone();
    content.select(BOILERPLATE).remove();
    let whole = letters(&content.select("body"));
    let is_large_enough = |letters: usize| letters >= MIN_CONTENT_CHARS && letters * 4 >= whole;
    let mut named = ["article:not(article *)", "main", "[role=main]"]
        .into_iter()
        .map(|selector| content.select(selector));
    let share = |part: &Selection| if part.is("article") { letters(part) / 2 } else { letters(part) };
    if let Some(part) = named
        .find(|part| part.length() == 1 && letters(part) >= MIN_CONTENT_CHARS && share(part) * 4 >= whole)
    {
        return Some(part.html().to_string());
    }
    let without_boilerplate = content.select("body").inner_html().to_string();
    let data = content.select("table, pre").length();
    let mut reader =
        Readability::with_document(content, None, Some(Config { keep_classes: true, ..Config::default() }))
            .ok()?;
    if !reader.is_probably_readable() {
        return None;
    }
    let article = reader.parse().ok().map(|article| Document::from(article.content));
    // Readability scores prose, and may take a page's tables and code for clutter.
    let is_faithful = |article: &Document| {
        is_large_enough(letters(&article.select("body"))) && article.select("table, pre").length() == data
    };
    Some(article.filter(is_faithful).map_or(without_boilerplate, |article| article.html().to_string()))
}

fn markdown(html: &str) -> String {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Options::default()
    };
    let text =
        HtmlToMarkdown::builder().options(options).build().convert(html).unwrap_or_else(|_| text_of(html));
    // The padding that lines up a table's columns would only cost tokens.
    let unpadded = |line: &str| match line.starts_with('|') && line.ends_with('|') {
        true if line.contains("---") && line.chars().all(|c| "|-: ".contains(c)) => {
            "|---".repeat(line.matches('|').count() - 1) + "|"
        }
        true => one_line(line, usize::MAX),
        false => line.to_owned(),
    };
    let mut is_code = false;
    let mut was_blank = true;
    let mut lines = Vec::new();
    for line in text.lines() {
        is_code ^= line.trim_start().starts_with("```");
        let is_blank = line.trim().is_empty();
        if is_code {
            lines.push(line.to_owned());
        } else if !(is_blank && was_blank) {
            lines.push(unpadded(line.trim_end()));
        }
        was_blank = is_blank;
    }
    lines.join("\n")
}
