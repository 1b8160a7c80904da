//! The flags with which `run` and `resume` bound a turn.

use crate::config::{parse_count, parse_dollars, parse_duration};
use crate::messages::Limits;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits, for the whole task with its sub-agents and resumes")]
pub struct LimitFlags {
    /// Pause after this many model replies
    #[arg(long, value_name = "N", value_parser = parse_count)]
    max_steps: Option<u64>,
    /// Pause after running for this long, such as 90s, 30m or 1h30m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<u64>,
    /// Pause after this many input and output tokens, such as 500k
    #[arg(long, value_name = "N", value_parser = parse_count)]
    budget_tokens: Option<u64>,
    /// Pause after this many dollars; the models need a known price
    #[arg(long, value_name = "X", value_parser = parse_dollars)]
    budget_usd: Option<f64>,
    /// Go on through --max-steps and outages, as long as there is progress
    #[arg(long)]
    until_done: bool,
    /// Accept an answer only once this command passes
    #[arg(long, value_name = "COMMAND", value_parser = parse_command)]
    verify: Option<String>,
}

impl From<LimitFlags> for Limits {
    fn from(flags: LimitFlags) -> Self {
        Self {
            max_steps: flags.max_steps,
            timeout_ms: flags.timeout,
            tokens: flags.budget_tokens,
            is_default: false,
            usd: flags.budget_usd,
            until_done: flags.until_done,
            verify: flags.verify,
            output_schema: None,
        }
    }
}

/// Refuses an empty command, such as an unset variable gives, because it would pass without checking
/// anything.
fn parse_command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.to_owned()) }
}
