//! Asks the model for an answer that fits a JSON Schema.

use super::{Error, Result};
use crate::agent::OutputSchema;
use crate::config::Config;
use crate::journal::Prompt;

/// Checks the turn's schema, if it has one, and tells the model of it.
pub(super) fn announce(config: &Config, prompt: &mut Prompt) -> Result<()> {
    let Some(schema) = &config.turn_config.limits.output_schema else { return Ok(()) };
    OutputSchema::parse(schema)
        .map_err(|problem| Error::Invalid(format!("--output-schema cannot be used: {problem}")))?;
    prompt.add_notice(&format!(
        "A program reads your final answer. Give only JSON there, with no other words, that fits this schema:\n{schema}"
    ));
    Ok(())
}
