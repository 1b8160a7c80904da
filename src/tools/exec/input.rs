//! The `system_exec_input` tool, which types into a background job's terminal.

use schemars::JsonSchema;
use serde::Deserialize;

use super::job_output::{self, Awaited};
use super::jobs::find_job;
use super::launch::folder_of;
use crate::messages::{Effect, ShellState, Toolset};
use crate::tools::{CommandLine, Concurrency, Tool, ToolContext, ToolError, ToolOutput};

/// This much fits into the job's input pipe at once.
const MAX_BYTES: usize = 16_000;
/// The result of a call that may have typed its text before hakase stopped.
pub const INPUT_INTERRUPTED: &str = "hakase stopped during this call, so the text may or may not have been typed. Look at \
                                     the job with system_exec_status before you type it again.";

/// Type into a job's terminal, and get what it then shows.
#[derive(Deserialize, JsonSchema)]
pub struct JobInput {
    process_id: u32,
    /// A line end is Enter, U+0003 Ctrl-C, U+0004 Ctrl-D, U+001B Esc.
    text: String,
    /// For its next prompt. Default 5.
    wait_seconds: Option<f64>,
}

impl Tool for JobInput {
    const NAME: &str = "system_exec_input";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Jobs];

    fn summary(&self) -> String {
        format!("{:?} into job {}", self.text, self.process_id)
    }

    /// The program may be a shell, so the user's rules for commands apply to the text.
    fn command(&self) -> Option<CommandLine> {
        Some(CommandLine { line: self.action(&ShellState::default()), is_outside: false })
    }

    fn needs(&self) -> Option<&[String]> {
        Some(&[])
    }

    fn action(&self, _: &ShellState) -> String {
        self.text.replace('\r', "\n")
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let job = find_job(&context, self.process_id)?.job;
        let folder = folder_of(&context, &job);
        if !job.has_terminal {
            return Err(
                "Nothing was typed: this job has no terminal. Start it with terminal set to true.".into()
            );
        } else if !folder.is_running() {
            let state = job_output::describe(&context, &job, 0).await?;
            return Err(format!("Nothing was typed: the job has ended.\n{}", state.text).into());
        } else if self.text.len() > MAX_BYTES {
            return Err(format!(
                "Nothing was typed: one call takes at most {MAX_BYTES} bytes. Write a file instead."
            )
            .into());
        }
        let position = folder.start_of_last_line();
        context.record_intent(Effect::Input)?;
        folder.type_text(&self.text).map_err(|error| format!("The job takes no input now: {error}"))?;
        job_output::wait(&folder, Awaited::Input, self.wait_seconds).await;
        job_output::describe(&context, &job, position).await.map(ToolOutput::Done)
    }
}
