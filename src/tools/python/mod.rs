//! The `python_interpreter` and `save_skill` tools, which run Python in a virtual environment inside the sandbox.

mod cell;
mod environment;
mod formulas;
mod history;
mod interpreter;
mod kernels;
mod notebook;
mod outputs;
mod packages;
mod save_skill;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::environment::Environment;
use self::environment::Place;
pub use self::history::describe_lost_kernel;
pub use self::kernels::{Kernel, KernelSupervisor, Kernels};
pub use self::notebook::notebook_of;
use self::outputs::Outputs;
pub use self::save_skill::SaveSkill;
use super::exec::timeout;
use super::programs::Confined;
use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::messages::Toolset;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Run Python in the workspace, like a notebook cell: variables last, and you see its last expression and figures.
/// Well-known and declared packages are installed for you, in .venv.
#[derive(Deserialize, JsonSchema)]
pub struct PythonInterpreter {
    code: String,
    /// Default 300.
    timeout_seconds: Option<f64>,
    /// Ask the user to open "PATH", "write:PATH" or "$VARIABLE". It then runs in a fresh process.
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
        // What the user opens for one call must not stay open to the later ones.
        let runs_alone = !self.needs.is_empty() && context.permit.has_own_grants();
        let place = if runs_alone { Place::OwnProcess { module: "__main__" } } else { Place::Kernel };
        let run = async { Environment::open(&context).await?.run(code, place, timeout).await };
        let mut result = context.run_tracked(code, Confined::Yes, run).await?;
        result.text.extend(Outputs::scan(&context).await?.describe_changes_since(&before));
        let changed = result.changed.clone();
        result.text.extend(
            context.with_file_timeout(move |context| Ok(formulas::notes(context.paths(), &changed))).await?,
        );
        Ok(ToolOutput::Done(result))
    }
}

/// Returns the code without the Markdown fence that some models put around it. Empty code is an error.
fn source(code: &str) -> Result<&str, ToolError> {
    let fenced = code.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    let code = fenced.map_or(code, |(_, inner)| inner).trim_start_matches('\u{feff}');
    if code.trim().is_empty() { Err("The code is empty.".into()) } else { Ok(code) }
}
