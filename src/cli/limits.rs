//! The flags with which `run` and `resume` bound a turn.

use crate::config::{Secrets, parse_count, parse_dollars, parse_duration};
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
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    verify: Option<String>,
}

impl LimitFlags {
    pub fn into_limits(self, secrets: &Secrets) -> Limits {
        let Self { max_steps, timeout, budget_tokens, budget_usd, until_done, verify } = self;
        let verify = verify.map(|command| secrets.hide(&command).into_owned());
        let (tokens, usd) = (budget_tokens, budget_usd);
        Limits { max_steps, timeout_ms: timeout, tokens, is_default: false, usd, until_done, verify }
    }
}

/// An empty command, as from an unset variable, would pass without checking anything.
fn command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.to_owned()) }
}
