//! What an agent's turn holds for and against its answer, and how often that answer has gone back.

use std::collections::HashSet;

use super::work::Work;
use crate::agent::loop_detector::hash;
use crate::messages::{CallId, RejectionReason, ToolResult};

const MAX_INHERITED: usize = 8;

/// A fold over one turn.
#[derive(Default)]
pub struct Evidence {
    pub work: Work,
    /// The objections that are raised only once, and have been.
    raised: Vec<RejectionReason>,
    /// The caveats of sub-agents, until a check of this agent's own passes.
    pub(super) inherited: Vec<String>,
    /// Caveats that nothing takes back.
    pub(super) remarks: Vec<String>,
    /// The user's command and its result, for the last reply.
    pub(super) verified: Option<(String, ToolResult)>,
    verify_outputs: HashSet<u64>,
    has_new_output: bool,
    pub(super) sent_back: usize,
    fruitless: usize,
    /// As of the last answer that was sent back.
    discoveries: usize,
    has_acted: bool,
}

impl Evidence {
    pub fn replied(&mut self) {
        (self.verified, self.has_new_output) = (None, false);
    }

    pub fn take_result(&mut self, call: &CallId, tool: &str, result: &ToolResult) {
        self.has_acted |= result.ok;
        self.remarks
            .extend(result.abandons.iter().map(|task| format!("a task was deleted, not done: {task}")));
        if result.validates.is_some() && result.ok {
            self.inherited.clear();
        }
        self.work.take_result(call, tool, result);
    }

    pub fn take_report(&mut self, files_written: &[String], has_run_code: bool, caveats: Vec<String>) {
        self.inherited.extend(caveats.into_iter().map(|caveat| format!("in a sub-agent, {caveat}")));
        self.inherited.truncate(MAX_INHERITED);
        self.work.take_report(files_written, has_run_code);
    }

    pub fn take_verification(&mut self, command: String, result: ToolResult) {
        self.has_new_output = self.verify_outputs.insert(hash(without_times(&result.text)));
        if result.ok {
            self.work.take_verification(&command);
        }
        self.verified = Some((command, result));
    }

    pub fn take_objection(&mut self, objection: RejectionReason, discoveries: usize) {
        match objection {
            RejectionReason::Validation | RejectionReason::Citations | RejectionReason::Jobs => {
                self.raised.push(objection)
            }
            RejectionReason::OpenTasks | RejectionReason::Verify | RejectionReason::SpelledCall => {
                (self.fruitless, self.sent_back) = (self.fruitless_now(discoveries), self.sent_back + 1);
                (self.discoveries, self.has_acted) = (discoveries, false);
            }
        }
    }

    pub fn has_raised(&self, objection: RejectionReason) -> bool {
        self.raised.contains(&objection)
    }

    /// After a pause or a word from the user, the model gets its tries again, and `--verify` is run afresh.
    pub fn start_over(&mut self) {
        (self.sent_back, self.fruitless, self.verified) = (0, 0, None);
    }

    /// A check's output may change by itself, as with a time in it, so that counts only after a call has succeeded.
    pub(super) fn fruitless_now(&self, discoveries: usize) -> usize {
        let has_progressed = discoveries > self.discoveries || (self.has_acted && self.has_new_output);
        if has_progressed { 0 } else { self.fruitless + 1 }
    }
}

/// The words of a check's output, but for durations, clock times and long numbers, which differ in every run.
fn without_times(output: &str) -> Vec<&str> {
    let is_time = |word: &&str| {
        let has_unit =
            word.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && b".:sm".contains(&pair[1]));
        has_unit || word.bytes().filter(u8::is_ascii_digit).count() > 5
    };
    output.split_whitespace().filter(|word| !is_time(word)).collect()
}
