//! The `python_interpreter` and `save_skill` tools, which run Python in a virtual environment inside the sandbox.

mod environment;
mod outputs;
mod packages;
mod save_skill;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use self::environment::Environment;
use self::outputs::Outputs;
pub use self::save_skill::SaveSkill;
use super::exec::timeout;
use super::programs::Confined;
use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::messages::Toolset;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Run a Python script in the workspace, and get what it prints. Each call starts afresh.
/// Well-known and declared packages are installed for you.
#[derive(Deserialize, JsonSchema)]
pub struct PythonInterpreter {
    code: String,
    /// Default 300.
    timeout_seconds: Option<f64>,
    /// Ask the user to open these for it: "PATH", "write:PATH", "$VARIABLE".
    #[serde(default)]
    needs: Vec<String>,
}

impl Tool for PythonInterpreter {
    const NAME: &str = "python_interpreter";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Python];

    fn summary(&self) -> String {
        self.code.clone()
    }

    fn needs(&self) -> Option<&[String]> {
        Some(&self.needs)
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let timeout = timeout(self.timeout_seconds, DEFAULT_TIMEOUT)?;
        let code = source(&self.code)?;
        let before = Outputs::scan(&context).await?;
        let run = async { Environment::open(&context).await?.run(code, "__main__", timeout).await };
        let mut result = context.run_tracked(code, Confined::Yes, run).await?;
        result.text.extend(Outputs::scan(&context).await?.describe_changes_since(&before));
        Ok(ToolOutput::Done(result))
    }
}

/// Returns the code without the Markdown fence that some models put around it. Empty code is an error.
fn source(code: &str) -> Result<&str, ToolError> {
    let fenced = code.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    let code = fenced.map_or(code, |(_, inner)| inner).trim_start_matches('\u{feff}');
    if code.trim().is_empty() { Err("The code is empty.".into()) } else { Ok(code) }
}
