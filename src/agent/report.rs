//! Builds the report that a parent gets about a sub-agent. Its facts come from the sub-agent's journal
//! entries, not from its own account.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::Delegation;
use super::review::has_run_code;
use crate::messages::text::{clip, count};
use crate::messages::{
    CallId, Effect, Entry, FailedVisits, Finish, MERGE_TOOL, Origin, Outcome, Status, ToolResult,
};

/// If a sub-agent never answers, the report shows this many of its last notes and results instead. A note is
/// the text of any reply.
const NOTES_KEPT: usize = 20;
const RESULTS_KEPT: usize = 3;
const NOTE_CHARS: usize = 2000;

/// What one sub-agent has done, built from its entries.
#[derive(Default)]
pub struct SubAgentReport {
    outcome: Option<Outcome>,
    tool_calls: usize,
    files_written: Vec<String>,
    has_run_code: bool,
    failed_visits: FailedVisits,
    notes: VecDeque<String>,
    results: VecDeque<String>,
    /// Its complete answers. A message that arrives while it writes one leads to another answer, which may
    /// only acknowledge the message.
    answers: Vec<String>,
    /// The call that has an intent and no result. An agent has at most one.
    effect_in_flight: Option<CallId>,
    /// The checkout of its worktree, if it has worked in one.
    worktree: Option<PathBuf>,
    /// What the merge of that worktree has come to.
    merge: Option<ToolResult>,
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
            Entry::Reopened => *self = Self::default(),
            Entry::SentBack(_) => {
                self.answers.pop();
                self.notes.pop_back();
            }
            Entry::Isolated { folder, .. } => self.worktree = Some(folder),
            Entry::CallStarted { tool, .. } if tool == MERGE_TOOL => {}
            Entry::Intent { effect: Effect::Merge { .. }, .. } => {}
            Entry::CallFinished { tool, result, .. } if tool == MERGE_TOOL => self.merge = Some(result),
            Entry::CallStarted { .. } => self.tool_calls += 1,
            Entry::Intent { call, .. } => self.effect_in_flight = Some(call),
            Entry::CallFinished { call, tool, result } => {
                if self.effect_in_flight.as_ref() == Some(&call) {
                    self.effect_in_flight = None;
                }
                keep_last(&mut self.results, RESULTS_KEPT, &format!("[{tool}] {}", result.text));
                self.has_run_code |= has_run_code(&tool, &result);
                self.add_files(result.wrote.into_iter().chain(result.changed));
            }
            Entry::Visited(visit) => self.failed_visits.add(visit),
            Entry::JobEnded { changed, .. } => self.add_files(changed),
            Entry::Ended(outcome) if self.outcome.is_none() => self.outcome = Some(outcome),
            _ => {}
        }
    }

    fn add_files(&mut self, files: impl IntoIterator<Item = String>) {
        for file in files {
            if !self.files_written.contains(&file) {
                self.files_written.push(file);
            }
        }
    }

    pub fn worktree(&self) -> Option<&Path> {
        self.worktree.as_deref()
    }

    /// Returns whether the work is complete, and in the workspace.
    pub fn is_success(&self) -> bool {
        self.status() == Status::Completed && self.merge.as_ref().is_none_or(|merge| merge.ok)
    }

    /// Returns the files that it has changed in the workspace.
    fn files_in_workspace(&self) -> &[String] {
        self.merge.as_ref().map_or(&self.files_written, |merge| &merge.changed)
    }

    /// Returns the call that had begun to change something when the sub-agent stopped.
    pub fn interrupted_call(&self) -> Option<&CallId> {
        self.effect_in_flight.as_ref()
    }

    /// Adds what the interrupted call had printed and changed.
    pub fn add_interrupted_output(&mut self, output: &str, changed: Vec<String>) {
        self.add_files(changed);
        if !output.is_empty() {
            keep_last(&mut self.results, RESULTS_KEPT, &format!("[interrupted] {output}"));
        }
    }

    pub fn status(&self) -> Status {
        self.outcome.as_ref().map_or(Status::Failed, Outcome::status)
    }

    /// Returns the entry that records this report in the parent's journal.
    pub fn reported(&self, delegation: &Delegation) -> Entry {
        Entry::Reported {
            call: delegation.call.clone(),
            sub_agent: delegation.sub_agent.clone(),
            status: self.status(),
            tool_calls: self.tool_calls,
            files_written: self.files_in_workspace().to_vec(),
            has_run_code: self.has_run_code,
            caveats: self.outcome.as_ref().map(Outcome::caveats).unwrap_or_default().to_vec(),
            audit: self.outcome.as_ref().map(Outcome::audit).unwrap_or_default(),
        }
    }

    /// Returns the report as the parent reads it.
    pub fn text(&self, delegation: &Delegation) -> String {
        let task = delegation.task_id.as_ref().map(|id| format!(" (task {id})")).unwrap_or_default();
        let files = self.files_in_workspace();
        let files = if files.is_empty() { "none".to_owned() } else { files.join(", ") };
        let origin = match delegation.origin {
            Origin::Fresh | Origin::Continued => "",
            Origin::Joined => "; shared with an identical delegation",
            Origin::Reused => "; reused from an identical delegation, not run again",
        };
        let agent = &delegation.sub_agent;
        let status = self.status();
        let calls = count(self.tool_calls, "tool call");
        let mut facts = format!("[{agent}{task}: {status}; {calls}; files written: {files}{origin}]");
        if let Some(merge) = &self.merge {
            facts += &format!("\n[{}]", merge.text);
        }
        for line in self.failed_visits.lines() {
            facts += &format!("\n[From the record: {line}]");
        }
        match &self.outcome {
            Some(Outcome::Completed { text, caveats, audit }) => {
                let earlier = self.answers.iter().rev().skip(1).rev();
                let earlier: String = earlier
                    .map(|answer| format!("{answer}\n[It was then sent a message, and added:]\n"))
                    .collect();
                let caveats: String = caveats
                    .iter()
                    .chain(&audit.warnings())
                    .map(|caveat| format!("[From the record: {caveat}]\n"))
                    .collect();
                format!("{facts}\n{caveats}{earlier}{text}")
            }
            outcome => {
                let reason = outcome.as_ref().and_then(Outcome::reason).unwrap_or("its record is damaged");
                format!("{facts}\nIt did not finish: {reason}{}", self.partial_work())
            }
        }
    }

    /// Returns the agent's last notes or, if it has made none, its last result.
    pub fn latest(&self) -> Option<String> {
        let notes: Vec<&str> = self
            .notes
            .iter()
            .skip(self.notes.len().saturating_sub(RESULTS_KEPT))
            .map(String::as_str)
            .collect();
        if notes.is_empty() { self.results.back().cloned() } else { Some(notes.join("\n")) }
    }

    /// Describes what a sub-agent that did not finish had done.
    fn partial_work(&self) -> String {
        let mut text = String::new();
        if self.effect_in_flight.is_some() {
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
