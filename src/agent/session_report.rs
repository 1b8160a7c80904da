//! Works out what a session has done, from the entries of all its agents.

use std::collections::{BTreeMap, HashMap};

use super::SummaryBuilder;
use crate::config::Secrets;
use crate::config::secret_values::evident_secrets;
use crate::messages::text::one_line;
use crate::messages::{
    AgentId, CallId, ChangeExtent, ChangeKind, Effect, Entry, FileChange, MERGE_TOOL, Record,
    ReportedApproval, ReportedCall, ReportedCommand, ReportedSource, ReportedWork, Seq, Visit, VisitResult,
};

const MAX_TEXT_CHARS: usize = 500;

#[derive(Default)]
pub struct ReportBuilder {
    work: ReportedWork,
    summary: SummaryBuilder,
    /// What each of the earlier turns has done to each file.
    files: BTreeMap<String, Vec<ChangeExtent>>,
    /// The calls that have begun and have no result yet.
    started: HashMap<CallId, ReportedCall>,
    /// Those of them that are acting in a way that cannot be checked afterwards, by the entry of their intent.
    acting: BTreeMap<Seq, CallId>,
    /// The place in `work` of each command whose end is not known yet, and of each request.
    commands: HashMap<CallId, usize>,
    approvals: HashMap<CallId, usize>,
    sources: HashMap<String, usize>,
    /// The branch of each sub-agent that works in a worktree.
    branches: HashMap<AgentId, String>,
    /// The step of a rewind, until the end that is stored with it.
    rewound_to: Option<usize>,
}

impl ReportBuilder {
    pub const KINDS: &[&str] = &[
        "opened",
        "resumed",
        "ended",
        "call_started",
        "intent",
        "call_finished",
        "launched",
        "job_ended",
        "verified",
        "hook_finished",
        "visited",
        "requested",
        "decided",
        "undone",
        "rewound",
        "isolated",
        "committed",
    ];

    pub fn apply(&mut self, Record { seq, agent, entry, .. }: Record) {
        match &entry {
            Entry::Opened(_) | Entry::Resumed(_) | Entry::Undone { .. } => self.between_runs(&entry),
            Entry::Rewound { step } => self.rewound_to = Some(*step),
            Entry::Ended(outcome) if agent.is_orchestrator() => {
                let rewound = self
                    .rewound_to
                    .take()
                    .map(|step| format!("rewound to before step {step}; the later steps are not listed"));
                self.work.reason = rewound.or(outcome.reason().map(str::to_owned));
                self.work.caveats = outcome.warnings();
            }
            Entry::CallStarted { call, tool, summary } => {
                self.started.insert(
                    call.clone(),
                    ReportedCall { agent: agent.clone(), tool: tool.clone(), summary: summary.clone() },
                );
            }
            Entry::Intent { call, effect: effect @ (Effect::Command | Effect::Request | Effect::Input) } => {
                self.acting.insert(seq, call.clone());
                if let Some(started) = self.started.get(call).filter(|_| *effect == Effect::Command) {
                    let lead = if started.tool.starts_with("python") { "python: " } else { "" };
                    self.commands.insert(call.clone(), self.work.commands.len());
                    self.work.commands.push(ReportedCommand {
                        agent: agent.clone(),
                        command: format!("{lead}{}", started.summary),
                        ok: None,
                    });
                }
            }
            // A job's keeper outlasts a crash, and records how the job ends.
            Entry::Launched(job) => {
                self.acting.retain(|_, call| *call != job.call);
                self.started.remove(&job.call);
            }
            Entry::JobEnded { job, ok, .. } => self.end_command(&job.call, Some(*ok)),
            Entry::Isolated { branch, .. } => {
                self.branches.insert(agent.clone(), branch.clone());
                self.work.unmerged_branches.insert(branch.clone());
            }
            Entry::CallFinished { tool, result, .. } if tool == MERGE_TOOL && result.ok => {
                self.work.unmerged_branches.retain(|branch| Some(branch) != self.branches.get(&agent));
            }
            Entry::CallFinished { call, result, .. } => {
                let had_acted = self.acting.extract_if(.., |_, acting| acting == call).count() > 0;
                let Some(started) = self.started.remove(call) else {
                    return self.summary.apply(&agent, entry);
                };
                let is_unknown = had_acted && !result.ok && result.is_effect_unknown();
                self.work.unknown_effects.extend(is_unknown.then_some(started));
                // A call's summary has lost its line ends, without which a script reads as another.
                if let Some((index, line)) = self.commands.get(call).zip(result.command_line()) {
                    self.work.commands[*index].command =
                        one_line(&line.trim().replace('\n', " ⏎ "), MAX_TEXT_CHARS);
                }
                self.end_command(call, (!is_unknown).then_some(result.ok));
            }
            Entry::Committed { branch, .. } => self.work.branch = Some(branch.clone()),
            Entry::Visited(visit) => self.add_source(visit),
            Entry::Requested(request) => {
                self.approvals.insert(request.call.clone(), self.work.approvals.len());
                let action = one_line(&request.action, MAX_TEXT_CHARS);
                self.work.approvals.push(ReportedApproval {
                    action,
                    reason: request.reason.clone(),
                    approved: None,
                });
            }
            Entry::Decided(decision) => {
                if let Some(index) = self.approvals.remove(&decision.call) {
                    self.work.approvals[index].approved = Some(decision.approved);
                }
            }
            _ => {}
        }
        self.summary.apply(&agent, entry);
    }

    /// Returns the work. Unless the session `is_running`, a call that is still acting was cut off.
    pub fn finish(mut self, is_running: bool) -> ReportedWork {
        self.add_files_of_turn();
        let cut_off =
            self.acting.values().filter(|_| !is_running).filter_map(|call| self.started.remove(call));
        self.work.unknown_effects.extend(cut_off);
        let file = |(path, turns)| Some(FileChange { extent: sum(turns)?, ..FileChange::unmeasured(path) });
        let mut work = ReportedWork {
            files: self.files.into_iter().filter_map(file).collect(),
            checks: self.summary.checks(),
            ..self.work
        };
        hide_tokens(&mut work);
        work
    }

    /// Takes in an entry that comes between two runs.
    fn between_runs(&mut self, entry: &Entry) {
        match entry {
            Entry::Undone { files, .. } => {
                self.add_files_of_turn();
                for path in files {
                    self.files.get_mut(path).and_then(Vec::pop);
                }
                return;
            }
            Entry::Opened(_) => self.add_files_of_turn(),
            _ => {}
        }
        self.work.reason = None;
        self.work.caveats.clear();
    }

    fn add_files_of_turn(&mut self) {
        for FileChange { path, extent, .. } in self.summary.take_files() {
            self.files.entry(path).or_default().push(extent);
        }
    }

    fn end_command(&mut self, call: &CallId, ok: Option<bool>) {
        if let Some(index) = self.commands.remove(call) {
            self.work.commands[index].ok = ok;
        }
    }

    /// Adds an address once. One that was read at any time counts as read.
    fn add_source(&mut self, visit: &Visit) {
        let failure = if let VisitResult::Nothing(cause) = &visit.found {
            Some(one_line(cause, MAX_TEXT_CHARS))
        } else {
            None
        };
        match self.sources.get(&visit.url) {
            Some(&index) => _ = self.work.sources[index].failure.take_if(|_| failure.is_none()),
            None => {
                self.sources.insert(visit.url.clone(), self.work.sources.len());
                self.work.sources.push(ReportedSource { url: visit.url.clone(), failure });
            }
        }
    }
}

/// Adds up what several turns have done to one file. Returns `None` if the file was neither there before nor is now.
fn sum(turns: Vec<ChangeExtent>) -> Option<ChangeExtent> {
    let kind = match (turns.first()?.kind, turns.last()?.kind) {
        (ChangeKind::Created, ChangeKind::Deleted) => return None,
        (_, ChangeKind::Deleted) => return turns.last().copied(),
        (ChangeKind::Created, _) => ChangeKind::Created,
        _ => ChangeKind::Modified,
    };
    let added = turns.iter().map(|turn| turn.added).sum();
    Some(ChangeExtent { kind, added, removed: turns.iter().map(|turn| turn.removed).sum() })
}

/// Hides what looks like a token, even one that is not the user's, since a report is made to be handed on.
fn hide_tokens(work: &mut ReportedWork) {
    let texts = (work.commands.iter_mut().map(|command| &mut command.command))
        .chain(work.checks.iter_mut().map(|check| &mut check.command))
        .chain(work.approvals.iter_mut().map(|approval| &mut approval.action))
        .chain(work.unknown_effects.iter_mut().map(|call| &mut call.summary))
        .chain(work.sources.iter_mut().map(|source| &mut source.url))
        .chain(&mut work.caveats);
    for text in texts {
        let tokens = evident_secrets(text).into_iter().filter_map(|range| text.get(range).map(str::to_owned));
        for token in tokens.collect::<Vec<_>>() {
            *text = text.replace(&token, Secrets::MARK);
        }
    }
}
