//! Recognises the MCP calls that read a web page, so that the page can be cited.

use reqwest::Url;
use serde_json::{Map, Value};

use crate::journal;
use crate::mcp::{Output, Server, Tool};
use crate::messages::Found;
use crate::messages::text::one_line;
use crate::tools::ToolContext;
use crate::tools::web::untrusted;

/// In the name of a tool that takes an address, they mean that it goes there. One that only stores it has read nothing.
const VISITING: &str = "browse navigate goto open visit fetch read scrape crawl extract markdown snapshot content links \
                        semantic page";
const STORING: &str = "create add_ save update delete write insert post_";
/// In the name of a tool that takes none, they mean that it shows the page that the browser is on.
const SHOWING: &str = "snapshot markdown content text html semantic extract evaluate";

/// The address that the call asks for.
pub fn wanted(tool: &Tool, arguments: &Map<String, Value>) -> Option<Url> {
    let given = ["url", "uri", "href"].into_iter().find_map(|key| arguments.get(key)?.as_str());
    on_the_web(
        given
            .filter(|_| !is_named(tool, STORING))
            .filter(|_| is_named(tool, VISITING) || tool.own_name.to_lowercase().ends_with("get_url"))?,
    )
}

/// Notes the visit, if the call was one, and marks what it shows as untrusted.
pub fn note(
    call: &ToolContext,
    server: &Server,
    tool: &Tool,
    wanted: Option<Url>,
    output: &mut Output,
) -> journal::Result<()> {
    // Playwright's server says where its browser is before it shows anything of the page.
    let field =
        |name: &str| output.text.lines().find_map(|line| line.trim_start_matches("- ").strip_prefix(name));
    let is_browser = wanted.is_some() || is_named(tool, "browser") || server.browse(None).is_some();
    let reported = field("Page URL:").filter(|_| is_browser).and_then(on_the_web);
    let refusal = field("HTTP status:").map(str::trim).filter(|status| status.starts_with(['4', '5']));
    let failure = match refusal.filter(|_| reported.is_some()) {
        Some(status) => Some(format!("the server answered {status}")),
        None => (output.is_error || is_complaint(&output.text)).then(|| one_line(&output.text, 200)),
    };
    let arrived = reported.as_ref().or(wanted.as_ref()).map(Url::as_str);
    if let Some(reason) = failure {
        server.browse(Some("").filter(|_| wanted.is_some() || refusal.is_some()));
        let tried = wanted.as_ref().or(reported.as_ref().filter(|_| refusal.is_some())).map(Url::as_str);
        return tried.map_or(Ok(()), |url| call.note_visit(url, url, Found::Nothing(reason)));
    }
    let page = server
        .browse(arrived)
        .filter(|page| !page.is_empty() && (arrived.is_some() || is_named(tool, SHOWING)));
    let Some(page) = page else { return Ok(()) };
    let text = call.keep_text(&format!("{}\n\n{}", output.text, snapshot_words(&output.text)))?;
    call.note_visit(wanted.as_ref().map_or(&page, Url::as_str), &page, Found::View(text))?;
    output.text = untrusted(&output.text);
    Ok(())
}

/// Some servers report a failure as a success.
fn is_complaint(text: &str) -> bool {
    let start = one_line(text, 20).to_lowercase();
    text.len() < 500 && ["error:", "error ", "failed to"].iter().any(|sign| start.starts_with(sign))
}

fn on_the_web(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn is_named(tool: &Tool, words: &str) -> bool {
    let name = tool.own_name.to_lowercase();
    words.split(' ').any(|word| name.contains(word))
}

/// An accessibility tree breaks a sentence up at each link, as in `- link "words" [ref=e3]:`. This joins it again.
fn snapshot_words(snapshot: &str) -> String {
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
