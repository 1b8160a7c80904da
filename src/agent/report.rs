//! What a parent is told about a sub-agent. The facts come from its entries, not from its own account.

use std::collections::VecDeque;

use super::Delegation;
use super::review::has_run_code;
use crate::messages::text::{clip, count};
use crate::messages::{CallId, Entry, FailedVisits, Finish, Origin, Outcome, Status};

/// How many of its last notes and results stand in for an answer that never came.
const NOTES_KEPT: usize = 20;
const RESULTS_KEPT: usize = 3;
const NOTE_CHARS: usize = 2000;

/// A fold over one sub-agent's entries.
#[derive(Default)]
pub struct SubAgentReport {
    outcome: Option<Outcome>,
    tool_calls: usize,
    files_written: Vec<String>,
    has_run_code: bool,
    failed_visits: FailedVisits,
    notes: VecDeque<String>,
    results: VecDeque<String>,
    /// Its whole answers. A message that overtakes one leads to another, which may only acknowledge it.
    answers: Vec<String>,
    /// A call with an intent and no result. An agent has at most one.
    acting: Option<CallId>,
}

impl SubAgentReport {
    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Replied { reply, .. } if !reply.text.trim().is_empty() => {
                keep_last(&mut self.notes, NOTES_KEPT, &reply.text);
                if reply.calls.is_empty() && reply.finish == Finish::Done {
                    self.answers.push(reply.text);
                }
            }
            Entry::SentBack(_) => drop((self.answers.pop(), self.notes.pop_back())),
            Entry::CallStarted { .. } => self.tool_calls += 1,
            Entry::Intent { call, .. } => self.acting = Some(call),
            Entry::CallFinished { call, tool, result } => {
                self.acting.take_if(|acting| *acting == call);
                keep_last(&mut self.results, RESULTS_KEPT, &format!("[{tool}] {}", result.text));
                self.has_run_code |= has_run_code(&tool, &result);
                self.take_files(result.wrote.into_iter().chain(result.changed));
            }
            Entry::Visited(visit) => self.failed_visits.add(visit),
            Entry::JobEnded { changed, .. } => self.take_files(changed),
            Entry::Ended(outcome) => drop(self.outcome.get_or_insert(outcome)),
            _ => {}
        }
    }

    fn take_files(&mut self, files: impl IntoIterator<Item = String>) {
        for file in files {
            if !self.files_written.contains(&file) {
                self.files_written.push(file);
            }
        }
    }

    pub fn cut_off_call(&self) -> Option<&CallId> {
        self.acting.as_ref()
    }

    /// Takes what the call that was cut off had printed and changed.
    pub fn add_remains(&mut self, output: &str, changed: Vec<String>) {
        self.take_files(changed);
        if !output.is_empty() {
            keep_last(&mut self.results, RESULTS_KEPT, &format!("[interrupted] {output}"));
        }
    }

    pub fn status(&self) -> Status {
        self.outcome.as_ref().map_or(Status::Failed, Outcome::status)
    }

    pub fn reported(&self, ticket: &Delegation) -> Entry {
        Entry::Reported {
            call: ticket.call.clone(),
            sub_agent: ticket.sub_agent.clone(),
            status: self.status(),
            tool_calls: self.tool_calls,
            files_written: self.files_written.clone(),
            has_run_code: self.has_run_code,
            caveats: self.outcome.as_ref().map(Outcome::caveats).unwrap_or_default().to_vec(),
            audit: self.outcome.as_ref().map(Outcome::audit).unwrap_or_default(),
        }
    }

    pub fn text(&self, ticket: &Delegation) -> String {
        let task = ticket.task_id.as_ref().map(|id| format!(" (task {id})")).unwrap_or_default();
        let files =
            if self.files_written.is_empty() { "none".to_owned() } else { self.files_written.join(", ") };
        let origin = match ticket.origin {
            Origin::Fresh => "",
            Origin::Joined => "; shared with an identical delegation",
            Origin::Reused => "; reused from an identical delegation, not run again",
        };
        let (agent, status, calls) = (&ticket.sub_agent, self.status(), count(self.tool_calls, "tool call"));
        let facts = format!("[{agent}{task}: {status}; {calls}; files written: {files}{origin}]");
        let facts = self
            .failed_visits
            .lines()
            .iter()
            .fold(facts, |facts, line| format!("{facts}\n[From the record: {line}]"));
        match &self.outcome {
            Some(Outcome::Completed { text, caveats, audit }) => {
                let earlier = self.answers.iter().rev().skip(1).rev();
                let earlier: String = earlier
                    .map(|answer| format!("{answer}\n[It was then sent a message, and added:]\n"))
                    .collect();
                let caveats: String = caveats
                    .iter()
                    .chain(&audit.marks())
                    .map(|caveat| format!("[From the record: {caveat}]\n"))
                    .collect();
                format!("{facts}\n{caveats}{earlier}{text}")
            }
            outcome => {
                let reason = outcome.as_ref().and_then(Outcome::reason).unwrap_or("its record is damaged");
                format!("{facts}\nIt did not finish: {reason}{}", self.so_far())
            }
        }
    }

    /// Its last notes or, if it has made none, its last result.
    pub fn latest(&self) -> Option<String> {
        let notes: Vec<&str> = self
            .notes
            .iter()
            .skip(self.notes.len().saturating_sub(RESULTS_KEPT))
            .map(String::as_str)
            .collect();
        if notes.is_empty() { self.results.back().cloned() } else { Some(notes.join("\n")) }
    }

    fn so_far(&self) -> String {
        let mut text = String::new();
        if self.acting.is_some() {
            text += "\nIts last call was interrupted, with an unknown effect.";
        }
        for (heading, items) in
            [("What it had said:", &self.notes), ("Its last tool results:", &self.results)]
        {
            if !items.is_empty() {
                text.extend(["\n\n", heading]);
                text.extend(items.iter().flat_map(|item| ["\n", item]));
            }
        }
        text
    }
}

fn keep_last(items: &mut VecDeque<String>, limit: usize, item: &str) {
    if items.len() == limit {
        items.pop_front();
    }
    items.push_back(clip(item.trim(), NOTE_CHARS).into_owned());
}
