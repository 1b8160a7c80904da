//! Undoes a turn in two steps: a preview, and then the revert of exactly what that has shown.

use std::path::PathBuf;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Error, Result, Service, UndoEstimate, off_thread};
use crate::config::Config;
use crate::journal::snapshots::Snapshots;
use crate::journal::{Guard, Journal, Ownership};
use crate::messages::text::count;
use crate::messages::{AgentId, Entry, Seq, SessionId, Timestamp};
use crate::sandbox::{JobFolder, PathPolicy};
use crate::undo::{Action, Item, Plan, Tracker};

/// The model is told of at most this many reverted files by name.
const MAX_NAMED: usize = 100;

#[derive(Clone, Copy)]
pub struct UndoRequest {
    /// The turn's number, from 1. `None` stands for the latest turn that has something to undo.
    pub turn: Option<usize>,
    /// Whether to revert changes that may be the user's own too.
    pub includes_doubtful: bool,
}

/// What an undo would do. Only this can be confirmed, so nothing is reverted that was not shown.
pub struct UndoPreview {
    pub lines: Vec<UndoLine>,
    /// The turn's number, and how many turns the session has.
    pub turn: (usize, usize),
    /// Why the turn may have changed more than these lines show.
    pub gap: Option<String>,
    session: SessionId,
    plan: Plan,
    /// This keeps a run from starting meanwhile. It is `None` where the caller holds the session already.
    _ownership: Option<Ownership>,
}

pub struct UndoReport {
    pub lines: Vec<UndoLine>,
    pub turn: (usize, usize),
    pub jobs_running: usize,
    /// The folder that holds whatever was removed or overwritten.
    pub copies: Option<PathBuf>,
}

/// One file, and what undo does or did about it.
#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct UndoLine {
    pub path: String,
    pub action: &'static str,
    /// Why it is not reverted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For a repository, which references go where.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<String>,
}

impl UndoReport {
    /// Returns whether some file could not be written. Another undo tries it again.
    pub fn has_failures(&self) -> bool {
        self.lines.iter().any(|line| line.action == "failed")
    }
}

impl Service {
    /// Returns how much of a workspace undo could restore under these settings. Nothing is copied.
    pub fn estimate_undo(&self, paths: &PathPolicy, config: &Config) -> UndoEstimate {
        UndoEstimate::of(paths, &self.home, config.undo)
    }

    /// Returns what an undo would do, or `None` if no change is on record. The session must not be running.
    pub async fn preview_undo(&self, id: &SessionId, request: UndoRequest) -> Result<Option<UndoPreview>> {
        self.require_user("undo")?;
        let workspace = self.session(id)?.workspace;
        let ownership = self.own(id).await?;
        self.restore_checkout(&workspace).await?;
        self.plan_undo(id, request, Some(ownership)).await
    }

    /// Reverts what the preview has shown. A file that has changed since is kept.
    pub async fn undo(&self, preview: UndoPreview) -> Result<UndoReport> {
        let journal = self.journal()?;
        let UndoPreview { session, mut plan, turn, _ownership, .. } = preview;
        let id = session.clone();
        let report = off_thread(move || {
            let copies = journal.home().undo_copies(&session).join(Timestamp::now().0.to_string());
            plan.apply(&copies)?;
            let lines = lines(&plan);
            tell_model(&journal, &session, &plan)?;
            plan.finish()?;
            let jobs_running = JobFolder::running(journal.home(), &session).len();
            Ok(UndoReport { lines, turn, jobs_running, copies: copies.exists().then_some(copies) })
        })
        .await?;
        self.commit_revert(&id, &format!("Undo turn {}", turn.0)).await;
        Ok(report)
    }

    pub(super) async fn plan_undo(
        &self,
        id: &SessionId,
        request: UndoRequest,
        ownership: Option<Ownership>,
    ) -> Result<Option<UndoPreview>> {
        let service = self.clone();
        let session = id.clone();
        off_thread(move || {
            let starts = service.journal()?.turn_starts(&session)?;
            let wanted = request.turn.map(|number| service.start_of_turn(&session, number)).transpose()?;
            let (tracker, paths) = service.tracker(&session)?;
            let database = Snapshots::file(&service.home, paths.workspace());
            let plan = Plan::new(tracker, wanted, request.includes_doubtful);
            let Some(plan) = plan.map_err(|error| Error::Failed(Snapshots::explain(&database, &error)))?
            else {
                return Ok(None);
            };
            let turn = (starts.partition_point(|start| *start <= plan.turn), starts.len());
            Ok(Some(UndoPreview {
                lines: lines(&plan),
                turn,
                gap: plan.gap.clone(),
                session,
                plan,
                _ownership: ownership,
            }))
        })
        .await
    }

    /// Returns where the turn with this number, counted from 1, began in the journal.
    pub(super) fn start_of_turn(&self, session: &SessionId, number: usize) -> Result<Seq> {
        let starts = self.journal()?.turn_starts(session)?;
        let missing = || {
            Error::NotFound(format!("session {session} has {}, counted from 1", count(starts.len(), "turn")))
        };
        number.checked_sub(1).and_then(|index| starts.get(index).copied()).ok_or_else(missing)
    }

    /// Returns the tracker of the session's workspace, and the paths of its latest turn.
    pub(super) fn tracker(&self, id: &SessionId) -> Result<(Tracker, PathPolicy)> {
        let journal = self.journal()?;
        let workspace = journal.session(id)?.workspace;
        if !workspace.is_dir() {
            return Err(Error::Failed(format!(
                "the workspace {} is gone; make that folder again",
                workspace.display()
            )));
        }
        let roots = journal.last_turn(id)?.1.map(|config| config.roots).unwrap_or_default();
        let paths = PathPolicy::of_workspace(&workspace, &roots, &self.home, &self.env);
        let limits = self
            .config_quietly(&workspace, &mut Default::default())
            .map(|config| config.undo)
            .unwrap_or_default();
        let tracker = Tracker::new(&journal, id, &paths, paths.listing().into(), limits)?;
        Ok((tracker, paths))
    }
}

pub(super) fn lines(plan: &Plan) -> Vec<UndoLine> {
    let line = |Item { name, action, moves }| {
        let (action, reason) = match action {
            Action::Nothing => return None,
            Action::Restore => ("restore", None),
            Action::Remove => ("remove", None),
            Action::Keep(reason) => ("keep", Some(reason.clone())),
            Action::Lost(reason) => ("lost", Some(reason.clone())),
            Action::Failed(cause) => ("failed", Some(cause.clone())),
        };
        Some(UndoLine { path: name, action, reason, moves: moves.to_vec() })
    };
    plan.items().filter_map(line).collect()
}

/// Stores what the model hears at its next call. That covers what an earlier undo did before it was cut off.
pub(super) fn tell_model(journal: &Journal, id: &SessionId, plan: &Plan) -> Result<()> {
    let mut reverted = plan.items().filter(|item| item.action.reverts());
    let describe =
        |item: Item| item.moves.iter().fold(item.name.clone(), |text, each| format!("{text} ({each})"));
    let files: Vec<String> = reverted.by_ref().take(MAX_NAMED).map(describe).collect();
    if !files.is_empty() {
        let undone = Entry::Undone { files, more: reverted.count() };
        journal.append(id, Guard::None, &[(AgentId::orchestrator(), undone)])?;
    }
    Ok(())
}
