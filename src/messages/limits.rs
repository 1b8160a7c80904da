//! Defines the limits of a turn, and the totals of what it has used.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::{amount, count, dollars};

/// The limits of one turn, with all its sub-agents and resumes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Limits {
    pub max_steps: Option<u64>,
    /// The limit on running time. The time between a stop and a resume does not count.
    pub timeout_ms: Option<u64>,
    pub tokens: Option<u64>,
    /// Whether `tokens` is the default for unattended work, and not the user's choice.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_default: bool,
    pub usd: Option<f64>,
    pub until_done: bool,
    /// A command that must pass before an answer counts.
    pub verify: Option<String>,
    /// A JSON Schema that an answer must fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<String>,
}

impl Limits {
    /// Returns these limits, with each one that is not set taken from `earlier`.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            max_steps: self.max_steps.or(earlier.max_steps),
            timeout_ms: self.timeout_ms.or(earlier.timeout_ms),
            tokens: self.tokens.or(earlier.tokens),
            is_default: if self.tokens.is_some() { self.is_default } else { earlier.is_default },
            usd: self.usd.or(earlier.usd),
            until_done: self.until_done || earlier.until_done,
            verify: self.verify.or(earlier.verify),
            output_schema: self.output_schema.or(earlier.output_schema),
        }
    }
}

/// The total usage of some model calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spent {
    /// The number of replies to agents. Summaries and descriptions of images are not steps.
    pub steps: u64,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// The cost of the calls whose price is known.
    pub cost_usd: f64,
    pub unpriced_calls: u64,
}

impl Spent {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Returns the part of the input that the provider says it has read from its cache, from 0 to 1.
    pub fn cached_share(&self) -> f64 {
        (self.cached_tokens as f64 / self.input_tokens.max(1) as f64).min(1.0)
    }

    /// Formats the cost as "$0.42", "over $0.42" or "unknown".
    pub fn cost(&self) -> String {
        match (self.unpriced_calls, self.cost_usd) {
            (0, cost) => dollars(cost),
            (_, 0.0) => "unknown".to_owned(),
            (_, cost) => format!("over {}", dollars(cost)),
        }
    }

    /// Returns the line that is shown at the end of a run, or `None` if no model has answered.
    pub fn summary(&self) -> Option<String> {
        if self.tokens() == 0 {
            return None;
        }
        let cost = self.cost();
        let steps = count(self.steps as usize, "step");
        let input = amount(self.input_tokens);
        let cached = self.cached_share() * 100.0;
        let output = amount(self.output_tokens);
        Some(format!("cost {cost}: {steps}, {input} tokens in ({cached:.0}% cached), {output} out"))
    }
}
