//! The `web_search` tool.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::untrusted;
use crate::messages::{ToolResult, Toolset};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::web::{Hit, Period};

/// Search the web. Gives titles, URLs and snippets; read a result with fetch_url before you cite it.
#[derive(Deserialize, JsonSchema)]
pub struct WebSearch {
    query: String,
    #[serde(default)]
    site: String,
    within: Option<Period>,
}

impl Tool for WebSearch {
    const NAME: &str = "web_search";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Web];

    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        arguments.retain(|name, value| name != "within" || value != "");
    }

    fn summary(&self) -> String {
        let site = self.site.trim().trim_start_matches("site:");
        match site.split_once("://").map_or(site, |(_, rest)| rest).trim_end_matches('/') {
            "" => self.query.trim().to_owned(),
            site => format!("{} site:{site}", self.query.trim()),
        }
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let hits =
            context.services.searcher.search(&self.summary(), self.within, &context.services.web).await?;
        let entry = |(Hit { title, url, snippet, date }, number): (&Hit, usize)| {
            let date = date.as_ref().map(|date| format!(" ({date})")).unwrap_or_default();
            format!("{number}. {title}{date}\n   {url}\n   {snippet}").trim_end().to_owned()
        };
        let entries: Vec<String> = hits.iter().zip(1..).map(entry).collect();
        Ok(ToolOutput::Done(ToolResult::success(match entries.is_empty() {
            true => "No results. Try fewer or other words.".to_owned(),
            false => untrusted(&entries.join("\n")),
        })))
    }
}
