//! The `read_output` tool, which pages through or searches output that did not fit in a result or that a compaction has cut.

use grep_regex::RegexMatcher;
use grep_searcher::SearcherBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{Found, LineSink, around_match};
use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::journal::Page;
use crate::messages::text::clip;
use crate::messages::{ToolResult, Toolset};

/// This is more than any stored output holds.
const MAX_SEARCHED_CHARS: usize = 128 << 20;
const LINES_BEFORE: usize = 2;
/// What follows a match, such as the details of an error, usually matters more than what precedes it.
const LINES_AFTER: usize = 5;
/// The room that is kept for one more line of a search's result.
const LINE_ROOM: usize = 500;

/// Read a result or message that was cut or snipped.
#[derive(Deserialize, JsonSchema)]
pub struct ReadOutput {
    handle: String,
    /// In bytes.
    #[serde(default)]
    offset: u64,
    /// Show only the lines near matches of this regex.
    #[serde(default)]
    pattern: String,
}

impl Tool for ReadOutput {
    const NAME: &str = "read_output";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] =
        &[Toolset::Files, Toolset::Exec, Toolset::Python, Toolset::Delegate, Toolset::Tasks, Toolset::Web];

    fn summary(&self) -> String {
        match self.pattern.as_str() {
            "" => format!("{} from byte {}", self.handle, self.offset),
            pattern => format!("{pattern} in {}", self.handle),
        }
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        if !self.pattern.is_empty() {
            return context.run_with_file_timeout(move |context| self.search(context)).await;
        }
        let page = self.page(&context, context.max_output_chars())?;
        let note = match page.size - page.end {
            0 => format!("end of the output, which has {} bytes", page.size),
            left => format!("{left} bytes are left; go on with offset={}", page.end),
        };
        Ok(ToolOutput::Done(ToolResult::success(format!("{}\n[{note}]", page.text))))
    }
}

impl ReadOutput {
    fn page(&self, context: &ToolContext, max_chars: usize) -> Result<Page, ToolError> {
        let page = context.services.log.page(self.handle.trim(), self.offset, max_chars);
        page.map_err(|error| error.to_string())?.ok_or_else(|| {
            let handle = clip(&self.handle, 60);
            format!("There is no output \"{handle}\". Copy the handle from the result that was cut. For a file, call read_file.").into()
        })
    }

    /// Returns the groups of lines around the matches, each under the offset from which it can be read on.
    fn search(&self, context: &ToolContext) -> Result<ToolResult, ToolError> {
        let matcher = RegexMatcher::new_line_matcher(&self.pattern)
            .map_err(|error| format!("The pattern is not a valid regular expression: {error}"))?;
        let rest = self.page(context, MAX_SEARCHED_CHARS)?;
        let start = rest.end.saturating_sub(rest.text.len() as u64);
        let mut text = String::new();
        let mut next_number = None;
        let sink = LineSink(|found: Found| {
            let offset = start + found.offset;
            if text.len() > context.max_output_chars().saturating_sub(LINE_ROOM) {
                text += &format!("[more may match; go on with offset={offset}]");
                return false;
            }
            if next_number.replace(found.number + 1) != Some(found.number) {
                text += &format!("[offset={offset}]\n");
            }
            text.extend([&around_match(found.text, &matcher), "\n"]);
            true
        });
        let mut searcher =
            SearcherBuilder::new().before_context(LINES_BEFORE).after_context(LINES_AFTER).build();
        searcher.search_slice(&matcher, rest.text.as_bytes(), sink).map_err(|error| error.to_string())?;
        Ok(ToolResult::success(if text.is_empty() { "No line matches.".to_owned() } else { text }))
    }
}
