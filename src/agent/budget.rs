//! Decides whether a turn may make another model call, given its budgets and its step limit.

use std::collections::{HashMap, HashSet};

use super::loop_detector::fingerprint;
use crate::config::{DEFAULT_CAP_TOKENS, DEFAULT_CAP_USD, DailyBudget};
use crate::messages::text::{amount, count, dollars};
use crate::messages::{CallId, Entry, Limits, Outcome, Record, Seq, Spent};

/// Returns the reason to pause if the turn's budget or the daily budget is spent.
pub fn over_budget(limits: &Limits, turn: Spent, daily: DailyBudget, today: Spent) -> Option<String> {
    let is_over = |limit: Option<f64>, spent: Spent| limit.filter(|limit| spent.cost_usd >= limit - 1e-9);
    if let Some(limit) = limits.tokens.filter(|&limit| turn.tokens() >= limit) {
        Some(format!(
            "the token budget is spent: {} of {limit}. Resume with a larger --budget-tokens",
            turn.tokens()
        ))
    } else if let Some(limit) = is_over(limits.usd, turn) {
        Some(format!(
            "the budget is spent: {} of {}. Resume with a larger --budget-usd",
            dollars(turn.cost_usd),
            dollars(limit)
        ))
    } else if let Some(limit) = daily.tokens.filter(|&limit| today.tokens() >= limit) {
        Some(format!(
            "the daily budget is spent: {} of {limit} tokens. Resume after midnight, or raise \"daily_budget_tokens\"",
            today.tokens()
        ))
    } else {
        let limit = dollars(is_over(daily.usd, today)?);
        let spent = dollars(today.cost_usd);
        Some(format!(
            "the daily budget is spent: {spent} of {limit}. Resume after midnight, or raise \"daily_budget_usd\""
        ))
    }
}

/// The spending at which a turn with no budget pauses. It is the next multiple of the default cap, so a
/// resumed turn can continue without anything being stored.
#[derive(Clone, Copy)]
pub struct DefaultCap {
    usd: f64,
    /// The cap on the tokens of calls that are free or have no known price.
    tokens: u64,
}

impl DefaultCap {
    /// Returns the first cap above what the turn has spent so far.
    pub fn above(spent_usd: f64, costless_tokens: u64) -> Self {
        Self {
            usd: ((spent_usd / DEFAULT_CAP_USD).floor() + 1.0) * DEFAULT_CAP_USD,
            tokens: (costless_tokens / DEFAULT_CAP_TOKENS + 1).saturating_mul(DEFAULT_CAP_TOKENS),
        }
    }

    /// Returns the reason to pause if the cap is reached.
    pub fn check(self, spent_usd: f64, costless_tokens: u64) -> Option<String> {
        let (spent, step, flag) = if spent_usd >= self.usd {
            (format!("cost {}", dollars(spent_usd)), format!("${DEFAULT_CAP_USD}"), "--budget-usd")
        } else if costless_tokens >= self.tokens {
            let step = format!("{} tokens", amount(DEFAULT_CAP_TOKENS));
            (format!("used {} tokens", amount(costless_tokens)), step, "--budget-tokens")
        } else {
            return None;
        };
        Some(format!(
            "this task has {spent}, and with no budget it pauses after every {step}. Resume to go on; {flag} sets a budget"
        ))
    }
}

/// What happens when a turn has used all of its steps.
pub enum StepLimitAction {
    /// The turn may go on up to this many steps.
    Extend(u64),
    /// The turn pauses for this reason.
    Pause(String),
}

/// Tracks whether a turn is making progress, from all agents' entries of [`Self::KINDS`]. Progress is a call
/// that succeeds with a result that it has not given before in this turn.
#[derive(Default)]
pub struct ProgressTracker {
    pub seen: Seq,
    /// The summary of each call that is in flight.
    started: HashMap<CallId, String>,
    /// The fingerprints of the successful calls so far.
    fingerprints: HashSet<u64>,
    has_progressed: bool,
    /// The number of steps up to which `--until-done` has let the turn go on.
    extended_to: u64,
}

impl ProgressTracker {
    pub const KINDS: &'static [&'static str] =
        &["opened", "ended", "extended", "call_started", "call_finished"];

    pub fn apply(&mut self, Record { seq, entry, .. }: Record) {
        match entry {
            Entry::Opened(_) => *self = Self::default(),
            // The user who resumes after a pause wants the model to try again.
            Entry::Ended(Outcome::Halted { .. }) => self.has_progressed = true,
            Entry::Extended { steps } => {
                self.extended_to = steps;
                self.has_progressed = false;
            }
            Entry::CallStarted { call, summary, .. } => {
                self.started.insert(call, summary);
            }
            Entry::CallFinished { call, tool, result } => {
                let version = result.saw.map(|file| file.digest.to_string()).unwrap_or_default();
                let description = self.started.remove(&call).unwrap_or_default() + &version;
                self.has_progressed |=
                    result.ok && self.fingerprints.insert(fingerprint(&tool, &description, &result.text));
            }
            _ => {}
        }
        self.seen = seq;
    }

    /// Returns what to do at the step limit, or `None` while the turn has steps left.
    pub fn at_step_limit(&self, steps: u64, max_steps: u64, until_done: bool) -> Option<StepLimitAction> {
        if steps < max_steps.max(self.extended_to) {
            return None;
        }
        let limit = count(max_steps as usize, "step");
        Some(match until_done {
            true if self.has_progressed => StepLimitAction::Extend(steps + max_steps),
            true => StepLimitAction::Pause(format!(
                "the last {limit} made no progress. Steer the session with `hakase send`, and resume"
            )),
            false => StepLimitAction::Pause(format!(
                "the limit of {limit} is reached. Resume with a larger --max-steps, or with --until-done"
            )),
        })
    }
}
