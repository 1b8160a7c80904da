//! Turns a session's entries into the events that front ends show.
//!
//! Events are a view of the journal, so a front end can join late, lag or crash, and miss nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Journal, Result, Selection, SessionInfo};
use crate::messages::{
    Attachment, BackgroundJob, Compaction, CompactionMethod, Description, Entry, Event, EventKind,
    HookAnswer, HookRun, MessageKind, Record, ResumePhase, Seq, SessionId, Usage,
};

/// How many entries are read at once. This bounds the memory that a long history takes.
const BATCH: i64 = 128;

/// What a running session tells its feeds.
#[derive(Clone, Debug)]
pub enum FeedUpdate {
    /// The journal has grown to this entry.
    Stored(Seq),
    /// A preview, such as streamed text, that is not stored.
    Live(Box<Event>),
}

impl FeedUpdate {
    /// The event is boxed, since each session keeps room for a thousand updates.
    pub fn live(event: Event) -> Self {
        Self::Live(Box::new(event))
    }
}

/// One reader's position in a session's events.
pub struct Feed {
    journal: Journal,
    session: SessionId,
    workspace: PathBuf,
    upto: Seq,
}

impl Feed {
    /// Creates a feed of the events after this entry.
    pub fn new(journal: &Journal, session: &SessionInfo, after: Seq) -> Self {
        Self::of(journal, &session.id, &session.workspace, after)
    }

    /// Like [`Self::new`], but the session need not be stored yet.
    pub fn of(journal: &Journal, session: &SessionId, workspace: &Path, after: Seq) -> Self {
        Self {
            journal: journal.clone(),
            session: session.clone(),
            workspace: workspace.to_owned(),
            upto: after,
        }
    }

    /// Returns the last entry whose events have been handed out.
    pub fn upto(&self) -> Seq {
        self.upto
    }

    /// Returns the next batch of events up to `target`, or `None` once it is reached. [`Seq::END`] stands for the
    /// session's last entry.
    pub fn advance(&mut self, target: Seq) -> Result<Option<Vec<Event>>> {
        Ok(self.advance_with_places(target)?.map(|batch| batch.into_iter().map(|(_, event)| event).collect()))
    }

    /// Works like [`Self::advance`], and gives each event with the place of its entry.
    pub fn advance_with_places(&mut self, target: Seq) -> Result<Option<Vec<(Seq, Event)>>> {
        let target = if target == Seq::END { self.journal.last_seq(&self.session)? } else { target };
        if target <= self.upto {
            return Ok(None);
        }
        let upto = target.min(Seq(self.upto.0 + BATCH));
        let mut events = Vec::new();
        self.journal.scan(&self.session, Selection::Between(self.upto, upto), |record| {
            let agent = record.agent.clone();
            let at = record.at;
            let seq = record.seq;
            let event =
                |kind| (seq, Event { kind, session: self.session.clone(), agent: Some(agent.clone()), at });
            let usage = record.entry.usage().filter(|(_, usage)| *usage != Usage::default());
            let usage = usage.map(|(model, usage)| EventKind::Usage { model: model.to_owned(), usage });
            events.extend(self.events_of(record).into_iter().chain(usage).map(event));
        })?;
        self.upto = upto;
        Ok(Some(events))
    }

    /// Returns the events that one entry stands for. An entry that is only bookkeeping has none.
    fn events_of(&self, record: Record) -> Vec<EventKind> {
        let started = |resumed| EventKind::SessionStarted { workspace: self.workspace.clone(), resumed };
        let names = |files: Vec<Attachment>| files.iter().map(|file| file.name().to_owned()).collect();
        vec![match record.entry {
            Entry::Opened(_) => started(false),
            Entry::Resumed(ResumePhase::Began) => started(true),
            Entry::Message { kind: MessageKind::Prompt, text, attachments } => {
                EventKind::Prompt { text, attachments: names(attachments) }
            }
            Entry::Message { kind: MessageKind::Interjection | MessageKind::Steering, text, attachments } => {
                EventKind::Interjection { text, attachments: names(attachments), entry: record.seq }
            }
            Entry::Replied { heard, reply } => {
                let thinking =
                    (!reply.thinking.is_empty()).then_some(EventKind::Thinking { text: reply.thinking });
                let text = (!reply.text.trim().is_empty()).then_some(EventKind::Text { text: reply.text });
                return [Some(EventKind::Heard { upto: heard }), thinking, text]
                    .into_iter()
                    .flatten()
                    .collect();
            }
            Entry::Retrying { attempt, max_attempts, delay_ms, cause } => {
                let until = record.at.after(Duration::from_millis(delay_ms));
                EventKind::Retrying { attempt, max_attempts, delay_ms, until, reason: cause }
            }
            Entry::FellBack { from, to, cause } => EventKind::ModelChanged { from, to, reason: cause },
            Entry::Described { image, description: Description::By { model, text }, .. } => {
                EventKind::ImageDescribed { image: image.name, model, text }
            }
            Entry::Compacted(Compaction { hand_off, tokens_before, tokens_after, .. }) => {
                let method = hand_off.map_or(CompactionMethod::Snip, |hand_off| {
                    if hand_off.is_excerpt { CompactionMethod::Excerpt } else { CompactionMethod::Summary }
                });
                EventKind::Compacted { method, tokens_before, tokens_after }
            }
            Entry::Overflowed { model, window } => EventKind::Warning {
                text: format!("the request was too long for {model}; keeping to a window of {window} tokens"),
            },
            Entry::Verified { command, result } => {
                EventKind::Verified { command, ok: result.ok, output: result.text }
            }
            Entry::SentBack(reason) => EventKind::SentBack { reason },
            Entry::Message { kind: MessageKind::Reminder, text, .. } | Entry::Reminded(text) => {
                EventKind::Reminder { text }
            }
            Entry::Moved { to, .. } => {
                EventKind::Warning { text: format!("the session was moved to {}", to.display()) }
            }
            Entry::Rewound { step } => {
                EventKind::Warning { text: format!("the session was rewound to before step {step}") }
            }
            Entry::Isolated { folder, branch } => EventKind::WorktreeOpened { folder, branch },
            Entry::Committed { branch, commit } => EventKind::Committed { branch, commit },
            Entry::Warned(text) => EventKind::Warning { text },
            Entry::CallStarted { call, tool, summary } => EventKind::ToolStarted { call, tool, summary },
            Entry::CallFinished { call, tool, result } => {
                let changes = result.all_changes();
                let diff = result.wrote.and_then(|_| changes.first()?.diff.clone());
                let finished =
                    EventKind::ToolFinished { call, tool, ok: result.ok, output: result.text, diff, changes };
                return [finished]
                    .into_iter()
                    .chain(result.memory.map(|change| EventKind::MemoryChanged(*change)))
                    .collect();
            }
            Entry::Assigned { call, sub_agent, role, goal, origin } => {
                EventKind::DelegationStarted { call, sub_agent, role, goal, origin }
            }
            Entry::Reported { call, sub_agent, status, tool_calls, files_written, audit, .. } => {
                EventKind::DelegationFinished { call, sub_agent, status, tool_calls, files_written, audit }
            }
            Entry::HookFinished(run) => {
                let HookRun {
                    event,
                    origin,
                    answer: HookAnswer { decision, reason, message, failure, .. },
                    ..
                } = *run;
                EventKind::HookFinished { event, origin, decision, reason, message, failure }
            }
            Entry::Asked { call, question, choices, multi_select, .. } => {
                EventKind::Question { call, question, choices, multi_select }
            }
            Entry::Requested(request) => EventKind::ApprovalRequested(request),
            Entry::Decided(decision) => EventKind::ApprovalDecided(decision),
            Entry::Launched(BackgroundJob { process_id, command, is_kept, .. }) => {
                EventKind::JobStarted { process_id, command, keep: is_kept }
            }
            Entry::JobEnded { job: BackgroundJob { process_id, command, .. }, ok, end, .. } => {
                EventKind::JobEnded { process_id, command, ok, end }
            }
            Entry::Undone { files, more } => EventKind::Undone { count: files.len() + more, files },
            Entry::Restarted { actor, cause } => EventKind::ActorRestarted { actor, reason: cause },
            Entry::Ended(outcome) if record.agent.is_orchestrator() => EventKind::turn_ended(&outcome),
            Entry::Damaged { .. } => EventKind::damage_warning(record.seq),
            Entry::Resumed(_)
            | Entry::Reopened
            | Entry::KernelLost
            | Entry::Wasted { .. }
            | Entry::Limited(_)
            | Entry::Extended { .. }
            | Entry::Pinned(_)
            | Entry::Briefed(_)
            | Entry::Restricted(_)
            | Entry::Inherited(_)
            | Entry::AsksBeforeEdits(_)
            | Entry::TimeWarning { .. }
            | Entry::Message { kind: MessageKind::Report | MessageKind::Notice, .. }
            | Entry::Described { .. }
            | Entry::Intent { .. }
            | Entry::Delegated { .. }
            | Entry::HookStarted { .. }
            | Entry::McpProgressed { .. }
            | Entry::Visited(_)
            | Entry::Waiting(_)
            | Entry::WaitEnded { .. }
            | Entry::Outage
            | Entry::Postponed { .. }
            | Entry::Stalled
            | Entry::Ended(_) => return Vec::new(),
        }]
    }
}
