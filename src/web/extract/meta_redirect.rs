//! Recognises a page whose only job is to redirect the browser.

use dom_query::Document;
use reqwest::Url;

use super::Extraction;

/// Returns the redirect that the page makes, if it makes one. `is_nearly_empty` says that the page has next to no
/// text of its own.
pub fn find(page: &Document, url: &Url, base: &Url, is_nearly_empty: bool) -> Option<Extraction> {
    refresh(page, url, base, is_nearly_empty)
        .or_else(|| is_nearly_empty.then(|| sign_on_form(page, url, base))?)
}

/// Returns the redirect of a `<meta>` refresh. An article that reloads itself, or moves on after a while, is
/// read as it is.
fn refresh(page: &Document, url: &Url, base: &Url, is_nearly_empty: bool) -> Option<Extraction> {
    let content = page.select("meta[http-equiv=refresh i]:not(noscript *)").attr("content")?;
    let (delay, target) = content.split_once([';', ','])?;
    let named = target.split_once('=').filter(|(key, _)| key.trim().eq_ignore_ascii_case("url"));
    let next = base.join(named.map_or(target, |(_, target)| target).trim().trim_matches(['\'', '"'])).ok()?;
    let is_redirect = if is_nearly_empty {
        next != *url || delay.trim() == "0"
    } else {
        next != *url && delay.trim() == "0"
    };
    is_redirect.then(|| Extraction::Onward { url: next.into(), form: None })
}

/// Returns the redirect of a single sign-on page. Such a page has one form, with nothing to fill in, that a
/// script submits as the page loads.
fn sign_on_form(page: &Document, url: &Url, base: &Url) -> Option<Extraction> {
    let form = page.select("form");
    let has_inputs = form
        .select("textarea, select, input:not([type=hidden i], [type=submit i], [type=button i])")
        .exists();
    let script = format!("{}{}", page.select("body").attr_or("onload", ""), page.select("script").text());
    if form.length() != 1 || has_inputs || !(script.contains(".submit(") || script.contains("Submit(")) {
        return None;
    }
    let field = |input: dom_query::Selection| {
        Some((input.attr("name")?.to_string(), input.attr_or("value", "").to_string()))
    };
    let fields: Vec<(String, String)> =
        form.select("input[type=hidden i]").iter().filter_map(field).collect();
    let action = form.attr("action").filter(|action| !action.trim().is_empty());
    let mut next = action.map_or(Ok(url.clone()), |action| base.join(&action)).ok()?;
    let is_posted = form.attr_or("method", "").eq_ignore_ascii_case("post");
    if !is_posted {
        next.query_pairs_mut().clear().extend_pairs(&fields);
    }
    Some(Extraction::Onward { url: next.into(), form: is_posted.then_some(fields) })
}
