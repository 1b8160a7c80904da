//! The `fetch_url` tool, which returns a web page as text, one part at a time.

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{address, feeds, passages, untrusted};
use crate::extraction::title_of_section;
use crate::journal::Selection;
use crate::messages::text::{clip, head};
use crate::messages::{Entry, Seq, ToolResult, Toolset, Visit, VisitResult};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::web::extract::ANCHOR_MARK;

/// Read a web page as Markdown, or a document, JSON or a feed. Runs no JavaScript.
#[derive(Deserialize, JsonSchema)]
pub struct FetchUrl {
    url: String,
    /// In characters, to read on in a long page.
    #[serde(default)]
    offset: usize,
    /// Show only the passages that match this regex.
    #[serde(default)]
    pattern: String,
    /// List a feed's old items too.
    #[serde(default)]
    all: bool,
}

impl Tool for FetchUrl {
    const NAME: &str = "fetch_url";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Web];

    fn subject_name(&self) -> Option<String> {
        let url = reqwest::Url::parse(self.url.trim()).ok();
        Some(format!("domain:{}", url.as_ref().and_then(reqwest::Url::host_str).unwrap_or_default()))
    }

    fn summary(&self) -> String {
        match (self.pattern.as_str(), self.offset) {
            ("", 0) if self.all => format!("{}{}", self.url, feeds::IN_FULL),
            ("", 0) => self.url.clone(),
            ("", offset) => format!("{} from {offset}", self.url),
            (pattern, _) => format!("{} for {pattern}", self.url),
        }
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let with_fragment = address(&self.url)?;
        let matcher = passages::matcher(&self.pattern)?;
        let mut url = with_fragment.clone();
        url.set_fragment(None);
        let kept = if self.offset > 0 { stored_page(&context, &url)? } else { None };
        let page = match kept {
            Some((source, text)) => FetchedPage { source, text, anchor: None },
            None => fetch(&context, &url, with_fragment).await?,
        };
        let source = clip(&page.source, 500);
        let room = context.max_output_chars() - source.chars().count();
        let news = match matcher.is_none() && !self.all && self.offset == 0 {
            true => feeds::comparison(&context.services, url.as_str(), &page.text, room)?,
            false => None,
        };
        let shown = match (news, matcher, page.anchor) {
            (Some(news), ..) => news,
            (_, Some(matcher), _) => passages::matching(&page.text, &matcher, self.offset, room),
            (_, _, Some(anchor @ 1..)) if self.offset == 0 && page.text.chars().count() > room => {
                format!(
                    "[from the place that the address names, at offset={anchor}]\n{}",
                    part(&page.text, anchor, room)?
                )
            }
            _ => part(&page.text, self.offset, room)?,
        };
        Ok(ToolOutput::Done(ToolResult::success(format!("Source: {source}\n{shown}"))))
    }
}

struct FetchedPage {
    /// The address at which the redirects ended.
    source: String,
    text: String,
    /// The offset of the line that the address's fragment names.
    anchor: Option<usize>,
}

/// Returns at most `room` characters of a page from an offset on, with a note on how to read on.
fn part(text: &str, offset: usize, room: usize) -> Result<String, ToolError> {
    let length = text.chars().count();
    let rest = text.split_at(head(text, offset).len()).1;
    if rest.is_empty() {
        return Err(format!("The page has {length} characters, so offset={offset} is past its end.").into());
    }
    let mut part = head(rest, room);
    // The part ends at a line break, unless that would drop more than half of it.
    if let Some((lines, _)) =
        part.rsplit_once('\n').filter(|(lines, _)| part.len() < rest.len() && lines.len() > part.len() / 2)
    {
        part = lines;
    }
    let note = match offset + part.chars().count() {
        end if end < length => format!("\n[{end} of {length} characters; read on with offset={end}]"),
        _ if offset > 0 => "\n[end of the page]".to_owned(),
        _ => String::new(),
    };
    Ok(untrusted(part) + &note)
}

/// Fetches the page and records the visit under `url`.
async fn fetch(context: &ToolContext, url: &Url, with_fragment: Url) -> Result<FetchedPage, ToolError> {
    let page = context.services.read_page(with_fragment.clone()).await;
    let page = page.map_err(|reason| context.failed_visit(url, "read", reason))?;
    let wanted_title = with_fragment.fragment().map(|fragment| fragment.replace('=', " "));
    let is_anchor = |line: &str| {
        line.contains(ANCHOR_MARK)
            || title_of_section(line).is_some_and(|title| Some(title) == wanted_title.as_deref())
    };
    let anchor = page.text.lines().position(is_anchor);
    let anchor =
        anchor.map(|line| page.text.split_inclusive('\n').take(line).map(|line| line.chars().count()).sum());
    let text = page.text.replace(ANCHOR_MARK, "");
    context.record_visit(
        url.as_str(),
        page.final_url.as_str(),
        VisitResult::Page(context.services.store_page(&text)?),
    )?;
    Ok(FetchedPage { source: page.final_url.into(), text, anchor })
}

/// Returns the final URL and the text of a page that was fetched earlier, so that offsets into it stay valid. It
/// prefers the copy that this agent read last, and otherwise takes any agent's.
fn stored_page(context: &ToolContext, wanted: &Url) -> Result<Option<(String, String)>, ToolError> {
    let mut copies = Vec::new();
    context.services.log.scan(Selection::Kinds(&["visited"], Seq::START), |record| {
        if let Entry::Visited(Visit { url, final_url, found: VisitResult::Page(text), earlier: None }) =
            record.entry
            && [&url, &final_url].iter().any(|url| *url == wanted.as_str())
        {
            copies.push((record.agent == context.agent, final_url, text));
        }
    })?;
    let latest = copies.into_iter().max_by_key(|(is_own, ..)| *is_own);
    Ok(latest.and_then(|(_, url, text)| {
        Some((url, String::from_utf8(context.services.log.journal().blob(&text)?).ok()?))
    }))
}
