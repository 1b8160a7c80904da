//! Whether a turn may call a model once more.

use std::collections::{HashMap, HashSet};

use super::loop_detector::fingerprint;
use crate::config::{DEFAULT_CAP_TOKENS, DEFAULT_CAP_USD, DailyBudget};
use crate::messages::text::{amount, count, dollars};
use crate::messages::{CallId, Entry, Limits, Outcome, Record, Seq, Spent};

/// Why no call may start, if a budget says so.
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
        is_over(daily.usd, today).map(|limit| {
            let (spent, limit) = (dollars(today.cost_usd), dollars(limit));
            format!("the daily budget is spent: {spent} of {limit}. Resume after midnight, or raise \"daily_budget_usd\"")
        })
    }
}

/// Where a turn that has no budget pauses: at the next multiple of the default cap, so that a resume goes on.
#[derive(Clone, Copy)]
pub struct Cap {
    usd: f64,
    /// Of the calls that are free or have no known price.
    tokens: u64,
}

impl Cap {
    pub fn above(spent_usd: f64, costless_tokens: u64) -> Self {
        Self {
            usd: ((spent_usd / DEFAULT_CAP_USD).floor() + 1.0) * DEFAULT_CAP_USD,
            tokens: (costless_tokens / DEFAULT_CAP_TOKENS + 1).saturating_mul(DEFAULT_CAP_TOKENS),
        }
    }

    /// Why no call may start, if the cap is reached.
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

/// What follows when the steps are used up.
pub enum StepLimitAction {
    /// The turn may go on up to this many steps.
    Extend(u64),
    Pause(String),
}

/// A fold over the entries of [`Headway::KINDS`], of all agents. Progress is a call that succeeds with a result
/// which it has not given before in this turn.
#[derive(Default)]
pub struct ProgressTracker {
    pub seen: Seq,
    started: HashMap<CallId, String>,
    known: HashSet<u64>,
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
            Entry::Extended { steps } => (self.extended_to, self.has_progressed) = (steps, false),
            Entry::CallStarted { call, summary, .. } => drop(self.started.insert(call, summary)),
            Entry::CallFinished { call, tool, result } => {
                let version = result.saw.map(|file| file.digest.to_string()).unwrap_or_default();
                let about = self.started.remove(&call).unwrap_or_default() + &version;
                self.has_progressed |=
                    result.ok && self.known.insert(fingerprint(&tool, &about, &result.text));
            }
            _ => {}
        }
        self.seen = seq;
    }

    /// `None` while there are steps left.
    pub fn at_step_limit(&self, steps: u64, max_steps: u64, until_done: bool) -> Option<StepLimitAction> {
        let limit = count(max_steps as usize, "step");
        Some(match until_done {
            _ if steps < max_steps.max(self.extended_to) => return None,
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
