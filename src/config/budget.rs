//! The settings that limit a run's steps, time and spending, and their defaults.

use super::settings::Settings;
use crate::messages::Limits;

/// A turn that has no budget pauses each time that it has cost this many dollars.
pub const DEFAULT_CAP_USD: f64 = 50.0;
/// A turn that has no budget also pauses each time that it has used this many tokens of models that are free or
/// have no known price.
pub const DEFAULT_CAP_TOKENS: u64 = 20_000_000;

/// The default of `budget.unattended_tokens`.
pub const UNATTENDED_TOKENS: u64 = 5_000_000;

/// What all sessions together may spend from one midnight to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailyBudget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
}

impl DailyBudget {
    pub fn is_set(self) -> bool {
        self.usd.is_some() || self.tokens.is_some()
    }
}

/// Returns the limits of a run that is given no flags.
pub(super) fn default_limits(settings: &Settings) -> Limits {
    Limits {
        max_steps: settings.number("budget.max_steps"),
        timeout_ms: settings.number("budget.timeout"),
        tokens: settings.number("budget.tokens"),
        usd: settings.dollars("budget.usd"),
        ..Limits::default()
    }
}

pub(super) fn daily(settings: &Settings) -> DailyBudget {
    DailyBudget { usd: settings.dollars("daily_budget_usd"), tokens: settings.number("daily_budget_tokens") }
}
