//! An HTML page as Markdown: its main content where it has one, and else all of it.

use dom_query::{Document, Selection};
use dom_smoothie::{Config, Readability};
use htmd::HtmlToMarkdown;
use htmd::options::{BulletListMarker, Options};
use reqwest::Url;

use super::nesting::{MAX_DEPTH, is_nested_too_deeply};
use super::{Reading, meta_redirect, tables};
use crate::messages::text::one_line;

/// What no reader sees.
const UNSEEN: &str = "script, style, template, svg, canvas, iframe, object, noscript, dialog:not([open]), \
                      [hidden]:not([hidden=until-found]), [style*='display:none'], [style*='display: none'], \
                      input, select, textarea, a.headerlink";
/// What stands around the content.
const FRAME: &str = "nav, footer:not(article *, blockquote *), [role=navigation], [role=banner], [role=contentinfo], [role=search], \
                     body > header:has(nav), aside:not(article *, main *, [role=main] *)";
/// A page with fewer letters than this says next to nothing by itself.
const BRIEF_CHARS: usize = 300;
const NEEDS_JAVASCRIPT: &str = "it needs JavaScript to show its content. Read it with the browser tools (mcp_...) if you \
                                have them; else use another source, and say that a browser MCP server is needed";

pub fn read(url: &Url, html: &str) -> Reading {
    if is_nested_too_deeply(html) {
        return Reading::Unreadable(format!("its elements are nested more than {MAX_DEPTH} deep"));
    }
    let page = Document::from(html);
    let base =
        page.select("base[href]").attr("href").and_then(|base| url.join(&base).ok()).unwrap_or(url.clone());
    let shown = page.clone();
    // React sends late content hidden, and a script moves it into place.
    shown.select("div[hidden][id^='S:']").remove_attr("hidden");
    if let Some(frames) = frames(&page, &base) {
        return Reading::Text(frames);
    }
    shown.select(UNSEEN).remove();
    let body = shown.select("body");
    if let Some(reading) = meta_redirect::find(&page, url, &base, letters(&body) < BRIEF_CHARS) {
        return reading;
    }
    tidy(&shown, &base);
    let title = one_line(&page.select("head title").text(), 300);
    let text = markdown(&main_content(&shown).unwrap_or_else(|| body.inner_html().to_string()));
    if needs_javascript(&page, &shown) {
        return Reading::Unreadable(match one_line(&body.text(), BRIEF_CHARS) {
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
    Reading::Text(format!("{heading}\n{text}").trim().to_owned())
}

fn frames(page: &Document, base: &Url) -> Option<String> {
    let frames = page.select("frame[src]");
    let places =
        frames.iter().filter_map(|frame| base.join(&frame.attr("src")?).ok()).map(|url| format!("\n- {url}"));
    frames.exists().then(|| format!("This page only frames these others:{}", places.collect::<String>()))
}

/// The words of a piece of HTML.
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

/// It has scripts, and either no text, or little text and a sign that more is to come.
fn needs_javascript(page: &Document, shown: &Document) -> bool {
    let content = shown.clone();
    content.select(FRAME).remove();
    let (body, notice) = (content.select("body"), page.select("noscript").text());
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
    let stages = if is_bare { "div[id], main, app-root" } else { "#root, #app, #__next, #__nuxt, app-root" };
    let has_empty_stage = content.select(stages).iter().any(|stage| letters(&stage) == 0);
    let has_scripts = page.select("script").exists() || !notice.is_empty();
    has_scripts
        && letters(&body) < BRIEF_CHARS
        && (says_so || is_waiting || has_empty_stage || letters(&shown.select("body")) == 0)
}

/// Makes every link absolute, and mends what would turn into poor Markdown.
fn tidy(page: &Document, base: &Url) {
    for (selector, attribute) in [("a", "href"), ("img", "src")] {
        for element in page.select(selector).iter() {
            let place = element
                .attr(attribute)
                .filter(|place| !place.starts_with('#'))
                .and_then(|place| base.join(&place).ok());
            element.remove_attrs(&[attribute, "title"]);
            match place.filter(|place| matches!(place.scheme(), "http" | "https" | "mailto")) {
                Some(place) => element.set_attr(attribute, place.as_str()),
                None => element.rename("span"),
            }
        }
    }
    page.select("img:not([alt]), img[alt='']").remove();
    page.select("a")
        .iter()
        .filter(|link| letters(link) == 0 && !link.select("img").exists())
        .for_each(|link| link.remove());
    for code in page.select("pre").iter() {
        code.select("br").replace_with_html("\n");
        code.select("div:not(:has(div))")
            .iter()
            .filter(|line| !line.text().ends_with('\n'))
            .for_each(|line| line.append_html("\n"));
        let classes = format!("{} {}", code.select("code").attr_or("class", ""), code.attr_or("class", ""));
        let language = classes.split(' ').find(|class| class.starts_with("language-")).unwrap_or_default();
        let text = code.text();
        code.set_html("<code></code>");
        code.select("code").set_text(&text);
        code.select("code").set_attr("class", language);
    }
    keep_figures(page);
    tables::straighten(page);
}

/// Markdown has no raised or struck-out text, and 10⁶ must not turn into 106.
fn keep_figures(page: &Document) {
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
    page.select("del, s, strike")
        .iter()
        .filter(|struck| letters(struck) > 0)
        .for_each(|struck| enclose(&struck, "(struck out: ", ")"));
    page.select("math annotation, math annotation-xml").remove();
    page.select("msup > :nth-child(2)").iter().for_each(|power| enclose(&power, "^", ""));
    page.select("mfrac > :has(mo)").iter().for_each(|part| enclose(&part, "(", ")"));
    page.select("mfrac > :nth-child(2)").iter().for_each(|divisor| enclose(&divisor, "/", ""));
}

/// The element that the page names as its content, or else what reads like an article. Neither may be a sliver.
fn main_content(page: &Document) -> Option<String> {
    let content = page.clone();
    content.select(FRAME).remove();
    let whole = letters(&content.select("body"));
    let is_most = |letters: usize| letters >= BRIEF_CHARS && letters * 4 >= whole;
    let mut named = ["article:not(article *)", "main", "[role=main]"]
        .into_iter()
        .map(|selector| content.select(selector));
    let share = |part: &Selection| if part.is("article") { letters(part) / 2 } else { letters(part) };
    if let Some(part) =
        named.find(|part| part.length() == 1 && letters(part) >= BRIEF_CHARS && share(part) * 4 >= whole)
    {
        return Some(part.html().to_string());
    }
    let unframed = content.select("body").inner_html().to_string();
    let data = content.select("table, pre").length();
    let mut reader =
        Readability::with_document(content, None, Some(Config { keep_classes: true, ..Config::default() }))
            .ok()?;
    if !reader.is_probably_readable() {
        return None;
    }
    let article = reader.parse().ok().map(|article| Document::from(article.content));
    // It scores prose, and may take a page's tables and code for clutter.
    let is_faithful = |article: &Document| {
        is_most(letters(&article.select("body"))) && article.select("table, pre").length() == data
    };
    Some(article.filter(is_faithful).map_or(unframed, |article| article.html().to_string()))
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
    let (mut is_code, mut was_blank) = (false, true);
    let lines = text.lines().filter_map(|line| {
        is_code ^= line.trim_start().starts_with("```");
        let is_spare = std::mem::replace(&mut was_blank, line.trim().is_empty()) && was_blank;
        if is_code { Some(line.to_owned()) } else { (!is_spare).then(|| unpadded(line.trim_end())) }
    });
    lines.collect::<Vec<_>>().join("\n")
}
