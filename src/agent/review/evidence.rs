//! Collects what an agent's turn shows for and against its answer, and how often the answer has been sent
//! back.

use std::collections::HashSet;

use super::work::Work;
use crate::agent::loop_detector::hash;
use crate::messages::{CallId, RejectionReason, Reply, ToolResult};
use crate::tools;

const MAX_SUB_AGENT_CAVEATS: usize = 8;

/// What a review needs to know about the current turn.
#[derive(Default)]
pub struct Evidence {
    pub work: Work,
    /// The reasons that send an answer back only once, and have done so.
    raised: Vec<RejectionReason>,
    /// The caveats of sub-agents. They apply until one of this agent's own checks passes.
    pub(super) sub_agent_caveats: Vec<String>,
    /// The caveats that nothing can remove.
    pub(super) lasting_caveats: Vec<String>,
    /// The caveat about an invalid call or a failed edit in the last reply that made calls. A model may answer as if
    /// that call had worked.
    pub(super) failed_call: Option<String>,
    /// The `--verify` command and its result, if it has run since the last reply.
    pub(super) verified: Option<(String, ToolResult)>,
    /// The hashes of the outputs that `--verify` has given so far.
    verify_outputs: HashSet<u64>,
    has_new_output: bool,
    pub(super) sent_back: usize,
    /// The number of answers in a row that were sent back with no progress.
    without_progress: usize,
    /// The loop detector's count of new results when an answer was last sent back.
    new_results: usize,
    /// Whether a call has succeeded since then.
    has_acted: bool,
}

impl Evidence {
    pub fn replied(&mut self, reply: &Reply) {
        if !reply.calls.is_empty() {
            self.failed_call = None;
        }
        self.verified = None;
        self.has_new_output = false;
    }

    pub fn record_result(&mut self, call: &CallId, tool: &str, result: &ToolResult) {
        self.has_acted |= result.ok;
        if result.was_invalid {
            self.failed_call =
                Some(format!("a call to {tool} was invalid and did not run, and was not made again"));
        } else if !result.ok && tools::is_edit(tool) {
            self.failed_call = Some(format!("an edit with {tool} failed, and was not made again"));
        }
        self.lasting_caveats
            .extend(result.abandons.iter().map(|task| format!("a task was deleted, not done: {task}")));
        if result.validates.is_some() && result.ok {
            self.sub_agent_caveats.clear();
        }
        self.work.record_result(call, tool, result);
    }

    pub fn record_report(&mut self, files_written: &[String], has_run_code: bool, caveats: Vec<String>) {
        self.sub_agent_caveats.extend(caveats.into_iter().map(|caveat| format!("in a sub-agent, {caveat}")));
        self.sub_agent_caveats.truncate(MAX_SUB_AGENT_CAVEATS);
        self.work.record_report(files_written, has_run_code);
    }

    pub fn record_verification(&mut self, command: String, result: ToolResult) {
        self.has_new_output = self.verify_outputs.insert(hash(without_times(&result.text)));
        if result.ok {
            self.work.record_verification(&command);
        }
        self.verified = Some((command, result));
    }

    pub fn record_rejection(&mut self, reason: RejectionReason, new_results: usize) {
        match reason {
            // A hook decides for itself how often to object.
            RejectionReason::Hook => {}
            RejectionReason::Validation | RejectionReason::Citations | RejectionReason::Jobs => {
                self.raised.push(reason)
            }
            RejectionReason::OpenTasks
            | RejectionReason::Verify
            | RejectionReason::Schema
            | RejectionReason::SpelledCall => {
                self.without_progress = self.attempts_without_progress(new_results);
                self.sent_back += 1;
                self.new_results = new_results;
                self.has_acted = false;
            }
        }
    }

    pub fn has_raised(&self, reason: RejectionReason) -> bool {
        self.raised.contains(&reason)
    }

    /// Gives the model its attempts again, and has `--verify` run afresh. This follows a pause or a new
    /// instruction.
    pub fn reset_attempts(&mut self) {
        self.sent_back = 0;
        self.without_progress = 0;
        self.verified = None;
    }

    /// Returns how many answers in a row, with the current one, have come with no progress.
    ///
    /// A check's output may change by itself, as when it holds a time. New output therefore counts as
    /// progress only after a call has succeeded.
    pub(super) fn attempts_without_progress(&self, new_results: usize) -> usize {
        let has_progressed = new_results > self.new_results || (self.has_acted && self.has_new_output);
        if has_progressed { 0 } else { self.without_progress + 1 }
    }
}

/// Returns the words of a check's output without durations, clock times and long numbers, which differ in
/// every run.
fn without_times(output: &str) -> Vec<&str> {
    let is_time = |word: &&str| {
        let has_unit =
            word.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && b".:sm".contains(&pair[1]));
        has_unit || word.bytes().filter(u8::is_ascii_digit).count() > 5
    };
    output.split_whitespace().filter(|word| !is_time(word)).collect()
}
