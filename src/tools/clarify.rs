//! The `clarify` tool, which stores a question for the user. The agent that asks then waits for the answer.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::messages::{Entry, Toolset};

const MAX_CHOICES: usize = 4;

/// Ask the user, when a wrong guess would be costly. Nobody may be there to answer.
#[derive(Deserialize, JsonSchema)]
pub struct Clarify {
    question: String,
    /// Up to four suggested answers.
    #[serde(default)]
    choices: Vec<String>,
    #[serde(default)]
    multi_select: bool,
}

impl Tool for Clarify {
    const NAME: &str = "clarify";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Clarify];

    fn summary(&self) -> String {
        self.question.clone()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let Self { question, mut choices, multi_select } = self;
        if question.trim().is_empty() {
            return Err("The question is empty.".into());
        }
        choices.truncate(MAX_CHOICES);
        Ok(ToolOutput::Pending(Entry::Asked {
            call: context.id,
            question,
            choices,
            multi_select,
            for_agent: None,
        }))
    }
}
