//! Counts the resumes that died without progress, so that an abort or an out-of-memory kill cannot loop.

use std::collections::{HashMap, HashSet};

use crate::messages::text::clip;
use crate::messages::{CallId, Entry, ResumePhase};

const MAX_STRIKES: usize = 3;
/// A death in the instant after the first request has left is hardly the session's doing, so it is no strike.
/// This many in a row stop the session all the same.
const MAX_FRUITLESS: usize = 8;

/// A fold over the entries of [`Strikes::KINDS`] since the last orderly start or end of a run.
#[derive(Default)]
pub struct CrashLoopDetector {
    /// How far each resume came since the last reply or result.
    phases: Vec<ResumePhase>,
    /// What each call in flight does.
    in_flight: HashMap<CallId, String>,
    /// How many deaths each such call was in flight for. A model may repeat a fatal command, which is no progress.
    suspects: HashMap<String, usize>,
}

impl CrashLoopDetector {
    pub const KINDS: &'static [&'static str] = &["resumed", "replied", "call_started", "call_finished"];

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Resumed(ResumePhase::Began) => {
                self.blame_calls_in_flight();
                self.phases.push(ResumePhase::Began);
            }
            Entry::Resumed(phase) => self.phases.last_mut().into_iter().for_each(|last| *last = phase),
            Entry::Replied { .. } => self.phases.clear(),
            Entry::CallStarted { call, tool, summary } => {
                drop(self.in_flight.insert(call, format!("{tool} {summary}")))
            }
            Entry::CallFinished { call, .. } => {
                self.phases.clear();
                if let Some(survived) = self.in_flight.remove(&call) {
                    self.suspects.remove(&survived);
                }
            }
            _ => {}
        }
    }

    /// Why the session must pause instead of being resumed once more.
    pub fn verdict(mut self) -> Option<String> {
        self.blame_calls_in_flight();
        let crash_loop = self.phases.iter().filter(|&&phase| phase != ResumePhase::Waiting).count();
        let (resumes, place) = match self.suspects.iter().find(|(_, deaths)| **deaths > MAX_STRIKES) {
            Some((call, _)) => (MAX_STRIKES, format!(", each during `{}`", clip(call, 200))),
            None if crash_loop >= MAX_STRIKES || self.phases.len() >= MAX_FRUITLESS => {
                (self.phases.len(), String::new())
            }
            None => return None,
        };
        Some(format!(
            "{resumes} resumes died with no progress{place}. Something may kill the process each time, such as a lack \
             of memory; remove the cause before you resume again"
        ))
    }

    fn blame_calls_in_flight(&mut self) {
        let calls: HashSet<String> = self.in_flight.drain().map(|(_, call)| call).collect();
        calls.into_iter().for_each(|call| *self.suspects.entry(call).or_default() += 1);
    }
}
