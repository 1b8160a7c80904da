//! Tells a loop from work: a step is fresh if one of its calls, with its result, has not just been seen.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::messages::{CallResult, Reply};

/// After this many stale steps in a row the model is told so, and after the second number it is stopped.
pub(super) const NUDGE_AFTER: usize = 4;
pub(super) const STOP_AFTER: usize = 9;
pub(super) const NUDGE: &str = "You keep making the same call and getting the same result. Do something else, or \
                                answer with what you have. To wait for something, use one command that waits.";
/// A call is stale if it was made within this many steps, or this many times already. Reading a few files
/// once more, as after a compaction, is no loop.
const RECENT_STEPS: usize = 4;
const FAMILIAR_TIMES: usize = 3;

#[derive(Default)]
pub(super) struct LoopDetector {
    /// For each call with its result: the last step that had it, and how many did.
    seen: HashMap<u64, (usize, usize)>,
    steps: usize,
    pub stale_steps: usize,
    /// How many calls have succeeded with a result that they never gave before.
    pub discoveries: usize,
}

impl LoopDetector {
    pub fn take_step(&mut self, reply: &Reply, results: &[CallResult]) {
        self.steps += 1;
        let mut is_fresh = false;
        for (call, result) in reply.calls.iter().zip(results) {
            let key =
                fingerprint(&call.name, &call.arguments, &result.content.text) ^ hash(&result.content.images);
            let (last, times) = self.seen.entry(key).or_default();
            is_fresh |= *times == 0 || (self.steps - *last > RECENT_STEPS && *times < FAMILIAR_TIMES);
            self.discoveries += usize::from(*times == 0 && result.ok);
            (*last, *times) = (self.steps, *times + 1);
        }
        self.stale_steps = if is_fresh { 0 } else { self.stale_steps + 1 };
    }

    /// Somebody has said something, after which the same calls may be in order.
    pub fn start_over(&mut self) {
        *self = Self { discoveries: self.discoveries, ..Self::default() };
    }
}

pub(super) fn fingerprint(tool: &str, arguments: &str, result: &str) -> u64 {
    // A report opens with the name of its sub-agent, which is new each time.
    let result = result.split_once(':').filter(|_| tool == "delegate_task").map_or(result, |(_, rest)| rest);
    // The order of the arguments, and the space between them, make no other call.
    let arguments = arguments.trim_matches(['{', '}']).split([',', ':']).map(|part| hash(part.trim()));
    hash((tool, arguments.fold(0, u64::wrapping_add), result))
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
