//! The part of an agent's state that concerns skills and rule files.

use std::collections::HashSet;
use std::sync::Arc;

use crate::messages::{CallId, Digest, GuidanceVersions, Invocation, Restriction, ToolCall, ToolResult};
use crate::tools;

#[derive(Default)]
pub(super) struct GuidanceState {
    /// By the pin, and by the news since.
    pub told: GuidanceVersions,
    pub has_heard_news: bool,
    /// A hand-off has dropped such news, so the pin must take it in.
    pub is_pin_outdated: bool,
    /// The nested rule files that the conversation holds.
    pub nested: Arc<HashSet<Digest>>,
    pub restrictions: Vec<Restriction>,
    /// The skills that came with a message and are not loaded yet, each with whether a sub-agent has it.
    pub invoked: Vec<(ToolCall, bool)>,
    /// Why one of them could not be loaded.
    pub failure: Option<String>,
}

impl GuidanceState {
    pub fn open_turn(&mut self) {
        (self.restrictions, self.invoked, self.failure) = Default::default();
    }

    pub fn invoke(&mut self, invocation: &Invocation) {
        self.invoked.push((tools::invoking(invocation), false));
    }

    pub fn delegated(&mut self, call: &CallId) {
        self.invoked
            .iter_mut()
            .filter(|(own, _)| own.id == *call)
            .for_each(|(_, is_delegated)| *is_delegated = true);
    }

    /// If the call was an invocation: what the agent is to read.
    pub fn finish(&mut self, call: &CallId, result: &ToolResult) -> Option<String> {
        let (_, was_delegated) =
            self.invoked.remove(self.invoked.iter().position(|(own, _)| own.id == *call)?);
        let lead = match (was_delegated, result.ok) {
            (true, _) => {
                "A sub-agent has carried out the skill that was invoked. Answer from its report; do not redo it."
            }
            (false, true) => "This skill is loaded for you. Follow it now.",
            (false, false) => {
                self.failure = Some(result.text.clone());
                "The skill that was invoked is not loaded."
            }
        };
        Some(format!("{lead}\n\n{}", result.text))
    }

    /// Calls that run side by side may bring the same file, so this decides which of them shows it.
    pub fn attach_rules(&mut self, result: &mut ToolResult) {
        for text in std::mem::take(&mut result.rules) {
            if Arc::make_mut(&mut self.nested).insert(Digest::of(text.as_bytes())) {
                result.text += &format!(
                    "\n\n### SUBDIRECTORY CONTEXT (from hakase: rules for files in this folder)\n{text}"
                );
            }
        }
    }

    pub fn compacted(&mut self, is_hand_off: bool) {
        self.nested = Arc::default();
        self.is_pin_outdated |= is_hand_off && self.has_heard_news;
    }
}
