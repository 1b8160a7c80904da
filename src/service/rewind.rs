//! Takes a session back to an earlier step, in two parts: a preview, and then exactly what that has shown.
//!
//! The files are reverted first, and the conversation follows in one commit. Each file is decided from what is on disk,
//! so a rewind that was cut off is finished by running it again.

use std::collections::HashMap;
use std::path::PathBuf;

use super::undo::{lines, tell_model};
use super::{Error, Result, Service, UndoLine, off_thread};
use crate::journal::snapshots::{RewindPoint, Snapshots};
use crate::journal::{self, Journal, Ownership, Rewind, Selection};
use crate::messages::text::{count, one_line};
use crate::messages::{BackgroundJob, Entry, MessageKind, Outcome, Seq, SessionId, StopCause, Timestamp};
use crate::sandbox::JobFolder;
use crate::tools::lasting_effect;
use crate::undo::Plan;

/// The model is told of at most this many effects that remain.
const MAX_TOLD_EFFECTS: usize = 30;

#[derive(Clone)]
pub struct RewindRequest {
    /// The first of the orchestrator's replies that is taken back, counted from 1.
    pub step: usize,
    /// The name of a new session that goes on from there, in which case the session's own conversation stays.
    pub fork: Option<SessionId>,
    /// Whether to revert changes that may be the user's own too.
    pub includes_doubtful: bool,
}

/// What a rewind would do.
pub struct RewindPreview {
    pub request: RewindRequest,
    /// How many steps the session has.
    pub steps: usize,
    pub lines: Vec<UndoLine>,
    /// What the later steps have done that a rewind cannot take back.
    pub lasting_effects: Vec<String>,
    /// Why more may have changed than `lines` shows.
    pub gap: Option<String>,
    session: SessionId,
    /// The first entry that is taken back, and the last that the preview has seen.
    entries: (Seq, Seq),
    plan: Option<Plan>,
    /// This keeps a run from starting meanwhile. It is `None` where the caller holds the session already.
    _ownership: Option<Ownership>,
}

pub struct RewindReport {
    pub lines: Vec<UndoLine>,
    /// The session that is now at the earlier step.
    pub session: SessionId,
    /// The session that has the whole conversation.
    pub whole: SessionId,
    /// The folder that holds whatever was removed or overwritten.
    pub copies: Option<PathBuf>,
}

impl Service {
    /// Returns a line for each of the orchestrator's replies, with its calls or else its text.
    pub fn steps(&self, id: &SessionId) -> Result<Vec<String>> {
        Ok(steps(&self.journal()?, id)?.into_iter().map(|(_, line)| line).collect())
    }

    /// Returns what a rewind would do. The session must not be running.
    pub async fn preview_rewind(&self, id: &SessionId, request: RewindRequest) -> Result<RewindPreview> {
        self.require_user("rewind")?;
        let workspace = self.session(id)?.workspace;
        let ownership = self.own(id).await?;
        self.restore_checkout(&workspace).await?;
        self.plan_rewind(id, request, Some(ownership)).await
    }

    /// Does what the preview has shown. If a file cannot be reverted, the conversation stays as it is.
    pub async fn rewind(&self, preview: RewindPreview) -> Result<RewindReport> {
        let journal = self.journal()?;
        if journal
            .latest(&preview.session, None, &["replied"])?
            .is_some_and(|reply| reply.seq > preview.entries.1)
        {
            return Err(Error::Invalid("the session has gone on since the preview; rewind again".to_owned()));
        }
        let jobs = JobFolder::running(&self.home, &preview.session);
        futures_util::future::join_all(jobs.iter().map(JobFolder::stop)).await;
        let RewindPreview {
            request, session, entries: (from, _), mut plan, lasting_effects, _ownership, ..
        } = preview;
        let message = format!("Rewind to before step {}", request.step);
        let report = off_thread(move || {
            let copies = journal.home().undo_copies(&session).join(Timestamp::now().0.to_string());
            let mut reverted = Vec::new();
            if let Some(plan) = &mut plan {
                plan.apply(&copies)?;
                reverted = lines(plan);
                // The conversation that keeps the later steps must know that their changes are gone.
                tell_model(&journal, &session, plan)?;
                plan.finish()?;
            }
            if let Some(UndoLine { path, reason, .. }) = reverted.iter().find(|line| line.action == "failed")
            {
                let cause = reason.as_deref().unwrap_or_default();
                return Err(Error::Failed(format!(
                    "{path} could not be reverted ({cause}); mend that and rewind again"
                )));
            }
            let is_fork = request.fork.is_some();
            let copy = request.fork.unwrap_or_else(SessionId::random);
            let mut entries = vec![Entry::Rewound { step: request.step }];
            entries.extend(
                what_remains(&reverted, lasting_effects)
                    .map(|text| Entry::message(MessageKind::Notice, text)),
            );
            entries.push(Entry::Ended(Outcome::Interrupted { cause: StopCause::User }));
            journal.rewind(Rewind { session: &session, copy: &copy, is_fork, from, entries })?;
            plan.iter_mut().try_for_each(|plan| plan.share_record_with(&copy))?;
            let (session, whole) = if is_fork { (copy, session) } else { (session, copy) };
            Ok(RewindReport { lines: reverted, session, whole, copies: copies.exists().then_some(copies) })
        })
        .await?;
        self.commit_revert(&report.session, &message).await;
        Ok(report)
    }

    pub(super) async fn plan_rewind(
        &self,
        id: &SessionId,
        request: RewindRequest,
        ownership: Option<Ownership>,
    ) -> Result<RewindPreview> {
        let service = self.clone();
        let session = id.clone();
        off_thread(move || {
            let journal = service.journal()?;
            if let Some(name) = &request.fork
                && journal.find_session(name)?.is_some()
            {
                return Err(journal::Error::Exists(name.clone()).into());
            }
            let steps = steps(&journal, &session)?;
            let missing = || {
                Error::NotFound(format!(
                    "session {session} has {}, counted from 1",
                    count(steps.len(), "step")
                ))
            };
            let from = request.step.checked_sub(1).and_then(|index| steps.get(index)).ok_or_else(missing)?.0;
            let LaterCalls { point, mut lasting_effects, has_changed_files } =
                later_calls(&journal, &session, from)?;
            let (tracker, paths) = service.tracker(&session)?;
            let database = Snapshots::file(&service.home, paths.workspace());
            let plan = Plan::since(tracker, &point, request.includes_doubtful)
                .map_err(|error| Error::Failed(Snapshots::explain(&database, &error)))?;
            let partly_reverted = plan.iter().flat_map(|plan| &plan.partly_reverted);
            let in_part = |path: &PathBuf| {
                format!(
                    "the agent's changes to {} that came before the user's own edit of it",
                    path.display()
                )
            };
            lasting_effects.splice(..0, partly_reverted.map(in_part));
            let lines = plan.as_ref().map(lines).unwrap_or_default();
            let no_record = "those steps have changed files, and undo has nothing left to revert for them";
            let gap = plan.as_ref().and_then(|plan| plan.gap.clone());
            Ok(RewindPreview {
                request,
                steps: steps.len(),
                gap: gap.or((has_changed_files && lines.is_empty()).then(|| no_record.to_owned())),
                lines,
                lasting_effects,
                entries: (from, journal.last_seq(&session)?),
                session,
                plan,
                _ownership: ownership,
            })
        })
        .await
    }
}

/// What the agents have done from some entry on.
struct LaterCalls {
    point: RewindPoint,
    lasting_effects: Vec<String>,
    has_changed_files: bool,
}

fn later_calls(journal: &Journal, session: &SessionId, from: Seq) -> Result<LaterCalls> {
    let turn = journal.turn_starts(session)?.into_iter().rfind(|start| *start < from).unwrap_or(Seq::START);
    let point = RewindPoint { turn, later_calls: Default::default(), has_earlier_calls: false };
    let mut later = LaterCalls { point, lasting_effects: Vec::new(), has_changed_files: false };
    let mut started = HashMap::new();
    let mut jobs: Vec<BackgroundJob> = Vec::new();
    journal.scan(
        session,
        Selection::Kinds(
            &["call_started", "intent", "call_finished", "launched", "job_ended", "undone"],
            turn,
        ),
        |record| match &record.entry {
            Entry::Launched(job) if record.seq < from => jobs.push(job.clone()),
            Entry::JobEnded { job, .. } if record.seq < from => jobs.retain(|other| other.call != job.call),
            Entry::Undone { files, .. } if record.seq > from => later
                .lasting_effects
                .push(format!("the undo of the changes to {}", one_line(&files.join(", "), 300))),
            Entry::CallStarted { .. } if record.seq < from => later.point.has_earlier_calls = true,
            Entry::CallStarted { call, tool, summary } => {
                later.point.later_calls.insert(call.clone());
                started.insert(call.clone(), (tool.clone(), summary.clone()));
            }
            entry => {
                let Some((tool, summary)) = entry.call().and_then(|call| started.get(call)) else { return };
                later.has_changed_files |=
                    matches!(entry, Entry::CallFinished { result, .. } if !result.all_changes().is_empty());
                later.lasting_effects.extend(lasting_effect(entry, tool, summary));
            }
        },
    )?;
    let ended = |job: &BackgroundJob| {
        format!("the end of job {} (`{}`), which no longer runs", job.process_id, one_line(&job.command, 100))
    };
    later.lasting_effects.extend(jobs.iter().map(ended));
    later.lasting_effects.dedup();
    Ok(later)
}

/// Returns the entry of each of the orchestrator's replies, with a line that describes it.
fn steps(journal: &Journal, session: &SessionId) -> Result<Vec<(Seq, String)>> {
    journal.session(session)?;
    let mut steps: Vec<(Seq, Vec<String>)> = Vec::new();
    journal.scan(
        session,
        Selection::Kinds(&["replied", "call_started"], Seq::START),
        |record| match record.entry {
            _ if !record.agent.is_orchestrator() => {}
            Entry::Replied { reply, .. } if reply.calls.is_empty() => {
                steps.push((record.seq, vec![format!("answer: {}", one_line(&reply.text, 200))]))
            }
            Entry::Replied { .. } => steps.push((record.seq, Vec::new())),
            Entry::CallStarted { tool, summary, .. } => {
                steps.last_mut().into_iter().for_each(|(_, calls)| calls.push(format!("{tool} {summary}")))
            }
            _ => {}
        },
    )?;
    Ok(steps.into_iter().map(|(entry, parts)| (entry, one_line(&parts.join("; "), 100))).collect())
}

/// Returns what the model must know, since it has no memory of the steps that were taken back.
fn what_remains(lines: &[UndoLine], mut remains: Vec<String>) -> Option<String> {
    let kept = lines.iter().filter(|line| line.reason.is_some());
    remains.splice(..0, kept.map(|line| format!("{} was not put back", line.path)));
    let lead =
        "The user has rewound this conversation, and the files with it. This remains of the later steps:";
    let listed = remains.iter().take(MAX_TOLD_EFFECTS);
    (!remains.is_empty()).then(|| listed.fold(lead.to_owned(), |text, effect| format!("{text}\n- {effect}")))
}
