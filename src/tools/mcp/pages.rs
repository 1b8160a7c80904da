//! Recognises the MCP calls that read a web page, so that the page can be cited.
//!
//! MCP has no standard way to say that a tool visits a page, so this module guesses from the tool's name, its
//! arguments and its output.

use reqwest::Url;
use serde_json::{Map, Value};

use crate::journal;
use crate::mcp::{Output, Server, Tool};
use crate::messages::VisitResult;
use crate::messages::text::one_line;
use crate::tools::ToolContext;
use crate::tools::web::untrusted;

/// A tool that takes a URL visits it if its name contains one of these words.
const VISITING: &str = "browse navigate goto open visit fetch read scrape crawl extract markdown snapshot content links \
                        semantic page";
/// A tool whose name contains one of these words only stores its URL, and has read nothing.
const STORING: &str = "create add_ save update delete write insert post_";
/// A tool that takes no URL shows the browser's current page if its name contains one of these words.
const SHOWING: &str = "snapshot markdown content text html semantic extract evaluate";

/// Returns the URL that the call asks to visit, if it asks for one.
pub fn requested_url(tool: &Tool, arguments: &Map<String, Value>) -> Option<Url> {
    let given = ["url", "uri", "href"].into_iter().find_map(|key| arguments.get(key)?.as_str());
    let is_visiting = name_contains(tool, VISITING) || tool.original_name.to_lowercase().ends_with("get_url");
    if is_visiting && !name_contains(tool, STORING) { parse_web_url(given?) } else { None }
}

/// Records the visit if the call was one, and marks the page's content in `output` as untrusted.
pub fn record_visit(
    context: &ToolContext,
    server: &Server,
    tool: &Tool,
    requested_url: Option<Url>,
    output: &mut Output,
) -> journal::Result<()> {
    // Playwright's server says where its browser is before it shows anything of the page.
    let field =
        |name: &str| output.text.lines().find_map(|line| line.trim_start_matches("- ").strip_prefix(name));
    let is_browser =
        requested_url.is_some() || name_contains(tool, "browser") || server.track_page(None).is_some();
    let reported = field("Page URL:").filter(|_| is_browser).and_then(parse_web_url);
    let error_status = field("HTTP status:").map(str::trim).filter(|status| status.starts_with(['4', '5']));
    let failure = match error_status.filter(|_| reported.is_some()) {
        Some(status) => Some(format!("the server answered {status}")),
        None => (output.is_error || looks_like_error(&output.text)).then(|| one_line(&output.text, 200)),
    };
    let arrived = reported.as_ref().or(requested_url.as_ref()).map(Url::as_str);
    if let Some(reason) = failure {
        server.track_page(Some("").filter(|_| requested_url.is_some() || error_status.is_some()));
        let tried =
            requested_url.as_ref().or(reported.as_ref().filter(|_| error_status.is_some())).map(Url::as_str);
        return tried.map_or(Ok(()), |url| context.record_visit(url, url, VisitResult::Nothing(reason)));
    }
    let page = server
        .track_page(arrived)
        .filter(|page| !page.is_empty() && (arrived.is_some() || name_contains(tool, SHOWING)));
    let Some(page) = page else { return Ok(()) };
    let text = context.services.store_page(&format!("{}\n\n{}", output.text, snapshot_text(&output.text)))?;
    context.record_visit(
        requested_url.as_ref().map_or(&page, Url::as_str),
        &page,
        VisitResult::View(text),
    )?;
    output.text = untrusted(&output.text);
    Ok(())
}

/// Returns whether the text looks like an error message. Some servers report a failure as a success.
fn looks_like_error(text: &str) -> bool {
    let start = one_line(text, 20).to_lowercase();
    text.len() < 500 && ["error:", "error ", "failed to"].iter().any(|sign| start.starts_with(sign))
}

/// Parses an http or https URL.
fn parse_web_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Returns whether the tool's name contains any of these space-separated words.
fn name_contains(tool: &Tool, words: &str) -> bool {
    let name = tool.original_name.to_lowercase();
    words.split(' ').any(|word| name.contains(word))
}

/// Returns the running text of an accessibility tree. Such a tree breaks a sentence up at each link, as in `- link
/// "words" [ref=e3]:`, and this joins it again.
fn snapshot_text(snapshot: &str) -> String {
    let words = |line: &str| {
        let node = line.trim_start().strip_prefix("- ").filter(|node| !node.starts_with('/'))?;
        let (name, rest) = match node.split_once(" \"").filter(|(role, _)| !role.contains([':', ' '])) {
            Some((_, named)) => named.split_once("\" [").or(named.rsplit_once('"'))?,
            None => ("", node),
        };
        Some(format!("{name} {} ", rest.split_once(": ").map_or("", |(_, text)| text)))
    };
    if snapshot.contains("[ref=") { snapshot.lines().filter_map(words).collect() } else { String::new() }
}
