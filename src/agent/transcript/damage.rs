//! Keeps a conversation valid when some of its journal entries cannot be read.

use super::{CallState, Transcript};
use crate::messages::{CallId, CallResult, Seq, ToolResult};

const DAMAGED_CALL: &str = "The record of this call is damaged, so it counts as interrupted and was not run again. \
                            Its effect is unknown: check before you repeat it.";

impl Transcript {
    /// Gives every unfinished call a failed result. A reply can follow unfinished calls only if their results
    /// were lost.
    pub(super) fn fail_unfinished_calls(&mut self) {
        for index in 0..self.calls.len() {
            self.fail_if_unfinished(index);
        }
    }

    fn fail_if_unfinished(&mut self, index: usize) {
        if self.calls[index] != CallState::Finished {
            self.set_result(index, CallResult { content: DAMAGED_CALL.to_owned().into(), ok: false });
        }
    }

    /// Covers for an unreadable entry of this kind, so that the agent does not wait for it forever and the
    /// model knows that something is missing.
    pub(super) fn apply_damaged(&mut self, seq: Seq, kind: &str, call: Option<CallId>) {
        match (kind, call) {
            ("reported", Some(call)) => {
                self.awaited_delegations.remove(&call);
            }
            (_, Some(call)) if self.is_invoked(&call) => {
                self.finish_call(seq, &call, "", ToolResult::failure(DAMAGED_CALL))
            }
            // If an intact result comes later, it replaces this failure.
            (_, Some(call)) => {
                if let Some(index) = self.call_index(&call) {
                    self.fail_if_unfinished(index);
                }
            }
            ("message" | "replied", None) => {
                let lost = if kind == "message" { "A message to you" } else { "One of your replies" };
                self.notify(seq, &format!("{lost} is missing here, because its record is damaged."));
            }
            _ => {}
        }
    }
}
