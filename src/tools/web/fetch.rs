//! `fetch_url`.

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{address, untrusted};
use crate::journal::Selection;
use crate::messages::text::{clip, head};
use crate::messages::{Entry, Found, Seq, ToolResult, Toolset, Visit};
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
    const LANE: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Web];

    fn summary(&self) -> String {
        if self.offset == 0 { self.url.clone() } else { format!("{} from {}", self.url, self.offset) }
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let mut url = address(&self.url)?;
        url.set_fragment(None);
        let kept = if self.offset > 0 { stored(&call, &url)? } else { None };
        let (source, text) = match kept {
            Some(page) => page,
            None => fetch(&call, &url).await?,
        };
        let (length, rest) = (text.chars().count(), text.split_at(head(&text, self.offset).len()).1);
        if rest.is_empty() {
            return Err(format!(
                "The page has {length} characters, so offset={} is past its end.",
                self.offset
            )
            .into());
        }
        let source = clip(&source, 500);
        let mut part = head(rest, call.max_output_chars() - source.chars().count());
        // A line is kept whole, unless that would cost much of the room.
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

/// The final address and the text.
async fn fetch(call: &ToolContext, url: &Url) -> Result<(String, String), ToolError> {
    let page = extract::read(&call.services.web, &call.services.keeper_pool, url.clone()).await;
    let mut page = page.map_err(|reason| call.failed_visit(url, "read", reason))?;
    call.services.secrets.hide_in(&mut page.text);
    call.note_visit(url.as_str(), page.final_url.as_str(), Found::Page(call.keep_text(&page.text)?))?;
    Ok((page.final_url.into(), page.text))
}

/// The copy that this agent read last, or else any agent's, so that its offsets stay true.
fn stored(call: &ToolContext, wanted: &Url) -> Result<Option<(String, String)>, ToolError> {
    let mut copies = Vec::new();
    call.services.log.scan(Selection::Kinds(&["visited"], Seq::START), |record| {
        if let Entry::Visited(Visit { url, final_url, found: Found::Page(text) }) = record.entry
            && [&url, &final_url].iter().any(|url| *url == wanted.as_str())
        {
            copies.push((record.agent == call.agent, final_url, text));
        }
    })?;
    let latest = copies.into_iter().max_by_key(|(is_own, ..)| *is_own);
    Ok(latest.and_then(|(_, url, text)| {
        Some((url, String::from_utf8(call.services.log.journal().blob(&text)?).ok()?))
    }))
}
