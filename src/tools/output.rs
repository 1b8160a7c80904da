//! The `read_output` tool, which pages through output that did not fit in a result or that a compaction has cut.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::messages::text::clip;
use crate::messages::{ToolResult, Toolset};

/// Read a result or message that was cut or snipped.
#[derive(Deserialize, JsonSchema)]
pub struct ReadOutput {
    handle: String,
    /// In bytes.
    #[serde(default)]
    offset: u64,
}

impl Tool for ReadOutput {
    const NAME: &str = "read_output";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] =
        &[Toolset::Files, Toolset::Exec, Toolset::Python, Toolset::Delegate, Toolset::Tasks, Toolset::Web];

    fn summary(&self) -> String {
        format!("{} from byte {}", self.handle, self.offset)
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let page = context.services.log.page(self.handle.trim(), self.offset, context.max_output_chars());
        let page = page.map_err(|error| error.to_string())?.ok_or_else(|| {
            format!(
                "There is no output \"{}\". Copy the handle from the result that was cut.",
                clip(&self.handle, 60)
            )
        })?;
        let note = match page.size - page.end {
            0 => format!("end of the output, which has {} bytes", page.size),
            left => format!("{left} bytes are left; go on with offset={}", page.end),
        };
        Ok(ToolOutput::Done(ToolResult::success(format!("{}\n[{note}]", page.text))))
    }
}
