//! The `web_search` tool.

use schemars::JsonSchema;
use serde::Deserialize;

use super::untrusted;
use crate::messages::{ToolResult, Toolset};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::web::Hit;

/// Search the web. Gives titles, URLs and snippets; read a result with fetch_url before you cite it.
#[derive(Deserialize, JsonSchema)]
pub struct WebSearch {
    query: String,
}

impl Tool for WebSearch {
    const NAME: &str = "web_search";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Web];

    fn summary(&self) -> String {
        self.query.clone()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let hits = context.services.searcher.search(self.query.trim(), &context.services.web).await?;
        let entry = |(Hit { title, url, snippet }, number): (&Hit, usize)| {
            format!("{number}. {title}\n   {url}\n   {snippet}").trim_end().to_owned()
        };
        let entries: Vec<String> = hits.iter().zip(1..).map(entry).collect();
        Ok(ToolOutput::Done(ToolResult::success(match entries.is_empty() {
            true => "No results. Try fewer or other words.".to_owned(),
            false => untrusted(&entries.join("\n")),
        })))
    }
}
