//! Detects a model that is stuck in a loop.
//!
//! A step is *fresh* if one of its calls, together with its result, has not been seen recently. Otherwise it
//! is *stale*.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::messages::{CallResult, Reply};

/// After this many stale steps in a row, the model is sent [`NUDGE`].
pub(super) const NUDGE_AFTER: usize = 4;
/// After this many stale steps in a row, the agent fails.
pub(super) const STOP_AFTER: usize = 9;
pub(super) const NUDGE: &str = "You keep making the same call and getting the same result. Do something else, or \
                                answer with what you have. To wait for something, use one command that waits.";
/// A call is stale if it was made within this many steps, or [`MAX_REPEATS`] times already. Reading a few
/// files once more, as after a compaction, is not a loop.
const RECENT_STEPS: usize = 4;
const MAX_REPEATS: usize = 3;

#[derive(Default)]
pub(super) struct LoopDetector {
    /// For each call with its result, the last step in which it occurred and how often it has occurred.
    seen: HashMap<u64, (usize, usize)>,
    steps: usize,
    /// The number of stale steps in a row, up to the latest step.
    pub stale_steps: usize,
    /// The number of calls that have succeeded with a result that they never gave before.
    pub new_results: usize,
}

impl LoopDetector {
    pub fn record_step(&mut self, reply: &Reply, results: &[CallResult]) {
        self.steps += 1;
        let mut is_fresh = false;
        for (call, result) in reply.calls.iter().zip(results) {
            let key =
                fingerprint(&call.name, &call.arguments, &result.content.text) ^ hash(&result.content.images);
            let (last, times) = self.seen.entry(key).or_default();
            is_fresh |= *times == 0 || (self.steps - *last > RECENT_STEPS && *times < MAX_REPEATS);
            self.new_results += usize::from(*times == 0 && result.ok);
            *last = self.steps;
            *times += 1;
        }
        self.stale_steps = if is_fresh { 0 } else { self.stale_steps + 1 };
    }

    /// Forgets the calls so far. After a new instruction, it may be right to make the same calls again.
    pub fn reset(&mut self) {
        *self = Self { new_results: self.new_results, ..Self::default() };
    }
}

/// Returns a hash that is equal for two calls that asked for the same thing and got the same result.
pub(super) fn fingerprint(tool: &str, arguments: &str, result: &str) -> u64 {
    // A report opens with the name of its sub-agent, which is new each time.
    let result = result.split_once(':').filter(|_| tool == "delegate_task").map_or(result, |(_, rest)| rest);
    // A slow command takes a different time in each run.
    let result: Vec<&str> = result.lines().filter(|line| !line.starts_with("[took ")).collect();
    // The order of the arguments and the spaces between them do not make a call different.
    let arguments = arguments.trim_matches(['{', '}']).split([',', ':']).map(|part| hash(part.trim()));
    hash((tool, arguments.fold(0, u64::wrapping_add), result))
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
