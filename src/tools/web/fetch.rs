//! The `fetch_url` tool, which returns a web page as text, one part at a time.

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{address, untrusted};
use crate::journal::Selection;
use crate::messages::text::{clip, head};
use crate::messages::{Entry, Seq, ToolResult, Toolset, Visit, VisitResult};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::web::extract;

/// Read a web page as Markdown, or a PDF, JSON, or an RSS or Atom feed. Runs no JavaScript.
#[derive(Deserialize, JsonSchema)]
pub struct FetchUrl {
    url: String,
    /// In characters, to read on in a long page.
    #[serde(default)]
    offset: usize,
}

impl Tool for FetchUrl {
    const NAME: &str = "fetch_url";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Web];

    fn summary(&self) -> String {
        if self.offset == 0 { self.url.clone() } else { format!("{} from {}", self.url, self.offset) }
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let mut url = address(&self.url)?;
        url.set_fragment(None);
        let kept = if self.offset > 0 { stored_page(&context, &url)? } else { None };
        let (source, text) = match kept {
            Some(page) => page,
            None => fetch(&context, &url).await?,
        };
        let length = text.chars().count();
        let rest = text.split_at(head(&text, self.offset).len()).1;
        if rest.is_empty() {
            return Err(format!(
                "The page has {length} characters, so offset={} is past its end.",
                self.offset
            )
            .into());
        }
        let source = clip(&source, 500);
        let mut part = head(rest, context.max_output_chars() - source.chars().count());
        // The part ends at a line break, unless that would drop more than half of it.
        if let Some((lines, _)) = part
            .rsplit_once('\n')
            .filter(|(lines, _)| part.len() < rest.len() && lines.len() > part.len() / 2)
        {
            part = lines;
        }
        let note = match self.offset + part.chars().count() {
            end if end < length => format!("\n[{end} of {length} characters; read on with offset={end}]"),
            _ if self.offset > 0 => "\n[end of the page]".to_owned(),
            _ => String::new(),
        };
        Ok(ToolOutput::Done(ToolResult::success(format!("Source: {source}\n{}{note}", untrusted(part)))))
    }
}

/// Fetches the page and records the visit. It returns the final URL after redirects, and the text.
async fn fetch(context: &ToolContext, url: &Url) -> Result<(String, String), ToolError> {
    let page = extract::read(&context.services.web, &context.services.keeper_pool, url.clone()).await;
    let mut page = page.map_err(|reason| context.failed_visit(url, "read", reason))?;
    context.services.secrets.hide_in(&mut page.text);
    context.record_visit(
        url.as_str(),
        page.final_url.as_str(),
        VisitResult::Page(context.store_page(&page.text)?),
    )?;
    Ok((page.final_url.into(), page.text))
}

/// Returns the final URL and the text of a page that was fetched earlier, so that offsets into it stay valid. It
/// prefers the copy that this agent read last, and otherwise takes any agent's.
fn stored_page(context: &ToolContext, wanted: &Url) -> Result<Option<(String, String)>, ToolError> {
    let mut copies = Vec::new();
    context.services.log.scan(Selection::Kinds(&["visited"], Seq::START), |record| {
        if let Entry::Visited(Visit { url, final_url, found: VisitResult::Page(text) }) = record.entry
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
