//! Estimates how many tokens the next request has, and how many fit.
//!
//! The estimate starts from the provider's count of the last request. What was added since is converted from
//! its weight by a *density*, in tokens per byte, which each reply recalibrates.

use crate::messages::{Entry, Usage};

/// The tokens per byte of ordinary text.
const USUAL_DENSITY: f64 = 0.28;
/// A measurement of less than about this many bytes moves the density little.
const PRIOR_BYTES: f64 = 4_000.0;
/// Some servers count only the part of a request that was not cached. No real text has a lower density than
/// this.
const LEAST_DENSITY: f64 = 0.15;
const USUAL_REPLY_TOKENS: u64 = 8_192;

/// A model's context window, as far as it is known.
#[derive(Clone, Copy)]
pub struct ContextWindow {
    pub tokens: u64,
    /// The tokens that are set aside for the reply.
    pub reserve: u64,
}

impl ContextWindow {
    pub fn new(tokens: u64, max_output_tokens: Option<u64>) -> Self {
        Self { tokens, reserve: max_output_tokens.unwrap_or(USUAL_REPLY_TOKENS).min(tokens / 10) }
    }

    /// Returns the number of tokens above which a request is compacted.
    pub(super) fn threshold(self) -> u64 {
        self.tokens / 5 * 4 - self.reserve
    }

    /// Returns whether a request of this size fits, with room for the reply.
    pub(super) fn fits(self, tokens: u64) -> bool {
        tokens + self.reserve <= self.tokens
    }
}

/// Estimates the size of requests, and learns from replies, overflows and compactions.
#[derive(Default)]
pub(in crate::agent) struct TokenEstimator {
    prefix_tokens: u64,
    /// The provider's token count for the last request, and the weight of that request's conversation.
    last_count: Option<(u64, usize)>,
    density: Option<f64>,
    /// A model's name, and the context window that its last overflow revealed.
    learnt: Option<(String, u64)>,
    /// The number of overflows since the last reply.
    pub overflows: usize,
}

impl TokenEstimator {
    pub fn set_prefix_weight(&mut self, weight: usize) {
        self.prefix_tokens = (weight as f64 * USUAL_DENSITY) as u64;
        self.last_count = None;
    }

    /// Recalibrates from the provider's count for a request whose conversation had this weight.
    pub fn replied(&mut self, usage: Option<Usage>, weight: usize) {
        self.overflows = 0;
        self.last_count = usage.map(|usage| (usage.input_tokens.min(u32::MAX.into()), weight));
        if let Some((tokens, _)) = self.last_count {
            let measured = tokens.saturating_sub(self.prefix_tokens) as f64 + USUAL_DENSITY * PRIOR_BYTES;
            self.density = Some((measured / (weight as f64 + PRIOR_BYTES)).clamp(0.25, 1.0));
        }
    }

    pub fn compacted(&mut self) {
        self.last_count = None;
    }

    pub fn overflowed(&mut self, model: String, window: u64) {
        self.learnt = Some((model, window));
        self.overflows += 1;
    }

    /// Forgets what overflows have shown, since the user may have enlarged the window after a pause.
    pub fn forget_window(&mut self) {
        self.learnt = None;
        self.overflows = 0;
    }

    pub fn learnt_window(&self, model: &str) -> Option<u64> {
        self.learnt.as_ref().filter(|(name, _)| name == model).map(|(_, window)| *window)
    }

    /// Returns the provider's last count, plus an estimate of what has been added since.
    pub fn tokens(&self, weight: usize) -> u64 {
        let Some((tokens, counted)) = self.last_count else { return self.estimate(weight) };
        (tokens + self.to_tokens(weight.saturating_sub(counted))).max((weight as f64 * LEAST_DENSITY) as u64)
    }

    /// Estimates the tokens of a request whose conversation the provider has not counted.
    pub fn estimate(&self, weight: usize) -> u64 {
        self.prefix_tokens + self.to_tokens(weight)
    }

    pub fn to_tokens(&self, weight: usize) -> u64 {
        (weight as f64 * self.density.unwrap_or(USUAL_DENSITY)).ceil() as u64
    }

    pub fn to_bytes(&self, tokens: u64) -> usize {
        (tokens as f64 / self.density.unwrap_or(USUAL_DENSITY)) as usize
    }

    /// Returns the entry that records an overflow, with the window to use from now on.
    ///
    /// A window that the server reports is tried once. If it reports none, or the one that was assumed
    /// already, then the request was larger than estimated, and the next one has to be smaller.
    pub fn after_overflow(
        &self,
        model: &str,
        reported: Option<u64>,
        assumed: Option<u64>,
        weight: usize,
    ) -> Entry {
        let estimated = self.tokens(weight).min(assumed.unwrap_or(u64::MAX));
        let window = match reported {
            Some(_) if self.overflows == 0 && reported != assumed => reported,
            _ => None,
        };
        let smaller = if self.overflows == 0 { estimated / 5 * 4 } else { estimated / 5 * 3 };
        Entry::Overflowed {
            model: model.to_owned(),
            window: window.unwrap_or(smaller.min(reported.unwrap_or(u64::MAX))),
        }
    }
}
