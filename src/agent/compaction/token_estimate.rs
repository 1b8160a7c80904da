//! How many tokens the next request has, and how many fit.

use crate::messages::{Entry, Usage};

/// Tokens to a byte of ordinary text.
const USUAL_DENSITY: f64 = 0.28;
/// A measurement of less than about this many bytes moves the density little.
const PRIOR_BYTES: f64 = 4_000.0;
/// Some servers count only the part of a request that was not cached. No text is thinner than this.
const LEAST_DENSITY: f64 = 0.15;
const USUAL_REPLY_TOKENS: u64 = 8_192;

/// A model's window, as far as it is known.
#[derive(Clone, Copy)]
pub struct Window {
    pub tokens: u64,
    /// Set aside for the reply.
    pub reserve: u64,
}

impl Window {
    pub fn new(tokens: u64, max_output_tokens: Option<u64>) -> Self {
        Self { tokens, reserve: max_output_tokens.unwrap_or(USUAL_REPLY_TOKENS).min(tokens / 10) }
    }

    /// A larger request is compacted.
    pub(super) fn threshold(self) -> u64 {
        self.tokens / 5 * 4 - self.reserve
    }

    pub(super) fn holds(self, tokens: u64) -> bool {
        tokens + self.reserve <= self.tokens
    }
}

/// A fold over replies, overflows and compactions.
#[derive(Default)]
pub(in crate::agent) struct TokenEstimator {
    pin_tokens: u64,
    /// The provider's count of the last request, and the weight of its conversation.
    anchor: Option<(u64, usize)>,
    density: Option<f64>,
    /// A model, and the window that its last overflow showed.
    learnt: Option<(String, u64)>,
    /// Since the last reply.
    pub overflows: usize,
}

impl TokenEstimator {
    pub fn pinned(&mut self, weight: usize) {
        (self.pin_tokens, self.anchor) = ((weight as f64 * USUAL_DENSITY) as u64, None);
    }

    pub fn replied(&mut self, usage: Option<Usage>, weight: usize) {
        self.overflows = 0;
        self.anchor = usage.map(|usage| (usage.input_tokens.min(u32::MAX.into()), weight));
        if let Some((tokens, _)) = self.anchor {
            let measured = tokens.saturating_sub(self.pin_tokens) as f64 + USUAL_DENSITY * PRIOR_BYTES;
            self.density = Some((measured / (weight as f64 + PRIOR_BYTES)).clamp(0.25, 1.0));
        }
    }

    pub fn compacted(&mut self) {
        self.anchor = None;
    }

    pub fn overflowed(&mut self, model: String, window: u64) {
        (self.learnt, self.overflows) = (Some((model, window)), self.overflows + 1);
    }

    /// The user may have answered a pause with a larger window.
    pub fn forget_window(&mut self) {
        (self.learnt, self.overflows) = (None, 0);
    }

    pub fn learnt_window(&self, model: &str) -> Option<u64> {
        self.learnt.as_ref().filter(|(name, _)| name == model).map(|(_, window)| *window)
    }

    /// The provider's last count, and an estimate of what has been added since.
    pub fn tokens(&self, weight: usize) -> u64 {
        let Some((tokens, counted)) = self.anchor else { return self.estimate(weight) };
        (tokens + self.to_tokens(weight.saturating_sub(counted))).max((weight as f64 * LEAST_DENSITY) as u64)
    }

    /// For a conversation that the provider has not counted.
    pub fn estimate(&self, weight: usize) -> u64 {
        self.pin_tokens + self.to_tokens(weight)
    }

    pub fn to_tokens(&self, weight: usize) -> u64 {
        (weight as f64 * self.density.unwrap_or(USUAL_DENSITY)).ceil() as u64
    }

    pub fn to_bytes(&self, tokens: u64) -> usize {
        (tokens as f64 / self.density.unwrap_or(USUAL_DENSITY)) as usize
    }

    /// What an overflow teaches. A window that the server names is tried once. If it names none, or the one
    /// that we had kept to, the request was larger than it seemed, and the next one has to be smaller.
    pub fn after_overflow(
        &self,
        model: &str,
        named: Option<u64>,
        kept_to: Option<u64>,
        weight: usize,
    ) -> Entry {
        let seemed = self.tokens(weight).min(kept_to.unwrap_or(u64::MAX));
        let window = match named {
            Some(_) if self.overflows == 0 && named != kept_to => named,
            _ => None,
        };
        let smaller = if self.overflows == 0 { seemed / 5 * 4 } else { seemed / 5 * 3 };
        Entry::Overflowed {
            model: model.to_owned(),
            window: window.unwrap_or(smaller.min(named.unwrap_or(u64::MAX))),
        }
    }
}
