//! Counts the resumes that died without progress, so that an abort or an out-of-memory kill cannot repeat
//! forever.

use std::collections::{HashMap, HashSet};

use crate::messages::text::clip;
use crate::messages::{CallId, Entry, ResumePhase};

/// A session pauses after this many resumes have crashed without progress.
const MAX_CRASHES: usize = 3;
/// A crash just after the first request was sent is unlikely to be the session's fault, so it does not count
/// towards [`MAX_CRASHES`]. This many resumes in a row without progress pause the session all the same.
const MAX_RESUMES_WITHOUT_PROGRESS: usize = 8;

/// Detects a session that crashes on every resume. It reads the entries of [`Self::KINDS`] since the last
/// orderly start or end of a run.
#[derive(Default)]
pub struct CrashLoopDetector {
    /// How far each resume got, since the last reply or result.
    phases: Vec<ResumePhase>,
    /// The tool and the summary of each call that is in flight.
    in_flight: HashMap<CallId, String>,
    /// The number of crashes during which each such call was in flight. A model may repeat a fatal command,
    /// and its replies are then no progress.
    crashes_by_call: HashMap<String, usize>,
}

impl CrashLoopDetector {
    pub const KINDS: &'static [&'static str] = &["resumed", "replied", "call_started", "call_finished"];

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Resumed(ResumePhase::Began) => {
                self.count_crash_for_calls_in_flight();
                self.phases.push(ResumePhase::Began);
            }
            Entry::Resumed(phase) => {
                if let Some(last) = self.phases.last_mut() {
                    *last = phase;
                }
            }
            Entry::Replied { .. } => self.phases.clear(),
            Entry::CallStarted { call, tool, summary } => {
                self.in_flight.insert(call, format!("{tool} {summary}"));
            }
            Entry::CallFinished { call, .. } => {
                self.phases.clear();
                if let Some(survived) = self.in_flight.remove(&call) {
                    self.crashes_by_call.remove(&survived);
                }
            }
            _ => {}
        }
    }

    /// Returns the reason why the session must pause instead of being resumed once more, if there is one.
    pub fn pause_reason(mut self) -> Option<String> {
        self.count_crash_for_calls_in_flight();
        let crashes = self.phases.iter().filter(|&&phase| phase != ResumePhase::Waiting).count();
        let (resumes, during) = match self.crashes_by_call.iter().find(|(_, count)| **count > MAX_CRASHES) {
            Some((call, _)) => (MAX_CRASHES, format!(", each during `{}`", clip(call, 200))),
            None if crashes >= MAX_CRASHES || self.phases.len() >= MAX_RESUMES_WITHOUT_PROGRESS => {
                (self.phases.len(), String::new())
            }
            None => return None,
        };
        Some(format!(
            "{resumes} resumes died with no progress{during}. Something may kill the process each time, such as a lack \
             of memory; remove the cause before you resume again"
        ))
    }

    fn count_crash_for_calls_in_flight(&mut self) {
        let calls: HashSet<String> = self.in_flight.drain().map(|(_, call)| call).collect();
        for call in calls {
            *self.crashes_by_call.entry(call).or_default() += 1;
        }
    }
}
