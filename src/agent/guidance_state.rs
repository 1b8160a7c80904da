//! Holds the part of an agent's state that concerns skills and rule files.

use std::collections::HashSet;
use std::sync::Arc;

use crate::messages::{CallId, Digest, GuidanceVersions, Invocation, Restriction, Seq, ToolCall, ToolResult};
use crate::tools;

#[derive(Default)]
pub(super) struct GuidanceState {
    /// The versions of the guidance that the agent has, from its prompt prefix and from later updates.
    pub versions: GuidanceVersions,
    /// Whether an update has been sent as a message since the prefix last took in the guidance.
    pub has_updates: bool,
    /// Whether the prefix must be built again, because a summary has dropped such an update or the workspace
    /// has moved.
    pub is_prefix_outdated: bool,
    /// The digests of the subdirectories' rule files that the conversation holds.
    pub nested_rules: Arc<HashSet<Digest>>,
    pub restrictions: Vec<Restriction>,
    /// The skills that came with a message and are not loaded yet.
    pub pending_skills: Vec<PendingSkill>,
    /// The reason why one of those skills could not be loaded.
    pub skill_failure: Option<String>,
}

/// A skill that was invoked and is not loaded yet.
pub(super) struct PendingSkill {
    /// The call that loads it.
    pub call: ToolCall,
    /// The message that invoked it.
    pub message: Seq,
    /// Whether a sub-agent is carrying it out.
    pub is_delegated: bool,
}

impl GuidanceState {
    pub fn open_turn(&mut self) {
        self.restrictions.clear();
        self.pending_skills.clear();
        self.skill_failure = None;
    }

    pub fn invoke(&mut self, invocation: &Invocation, message: Seq) {
        self.pending_skills.push(PendingSkill {
            call: tools::invocation_call(invocation),
            message,
            is_delegated: false,
        });
    }

    pub fn delegated(&mut self, call: &CallId) {
        for skill in &mut self.pending_skills {
            if skill.call.id == *call {
                skill.is_delegated = true;
            }
        }
    }

    /// Records a call's result. If the call loaded an invoked skill, it returns the text that the agent is to
    /// read.
    pub fn finish(&mut self, call: &CallId, result: &ToolResult) -> Option<String> {
        let index = self.pending_skills.iter().position(|skill| skill.call.id == *call)?;
        let skill = self.pending_skills.remove(index);
        let lead = match (skill.is_delegated, result.ok) {
            (true, _) => {
                "A sub-agent has carried out the skill that was invoked. Answer from its report; do not redo it."
            }
            (false, true) => "This skill is loaded for you. Follow it now.",
            (false, false) => {
                self.skill_failure = Some(result.text.clone());
                "The skill that was invoked is not loaded."
            }
        };
        Some(format!("{lead}\n\n{}", result.text))
    }

    /// Appends to a result the rule files that the agent does not have yet. Calls that run in parallel may
    /// find the same file, so the first result to arrive shows it.
    pub fn attach_rules(&mut self, result: &mut ToolResult) {
        for text in std::mem::take(&mut result.rules) {
            if Arc::make_mut(&mut self.nested_rules).insert(Digest::of(text.as_bytes())) {
                result.text += &format!(
                    "\n\n### SUBDIRECTORY CONTEXT (from hakase: rules for files in this folder)\n{text}"
                );
            }
        }
    }

    pub fn compacted(&mut self, is_hand_off: bool) {
        self.nested_rules = Arc::default();
        self.is_prefix_outdated |= is_hand_off && self.has_updates;
    }
}
