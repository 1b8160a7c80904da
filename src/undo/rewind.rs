//! Plans the revert of everything that a session has changed since some step, and takes it off the record afterwards.

use super::{Plan, Tracker};
use crate::journal::Result;
use crate::journal::snapshots::{LaterChanges, RewindPoint};
use crate::messages::SessionId;
use crate::workspace::git;

impl Plan {
    /// Plans a rewind. Returns `None` if the workspace has no record.
    pub fn since(tracker: Tracker, point: &RewindPoint, include_doubtful: bool) -> Result<Option<Self>> {
        let Some(mut plan) = Self::empty(tracker, include_doubtful)? else { return Ok(None) };
        let session = &plan.tracker.scanner.session;
        let LaterChanges { changes, first_step, is_incomplete, mut interleaved } =
            plan.snapshots.queries().changes_since(session, point)?;
        let turns = plan.snapshots.queries().turns(session)?;
        let gap = turns.into_iter().filter(|turn| turn.start >= point.turn).find_map(|turn| turn.gap);
        let only_as_sum = "some changes are on record only for that step's whole turn, so they stay; `hakase undo` reverts them";
        plan.gap = is_incomplete.then(|| only_as_sum.to_owned()).or(gap);
        interleaved.retain(|path| !git::is_in_git_folder(path));
        plan.partly_reverted = interleaved;
        plan.turn = point.turn;
        plan.first_step = Some(first_step);
        plan.decide(changes);
        Ok(Some(plan))
    }

    /// Gives a copy of the session the record of the changes that still stand, so that it can undo and rewind them too.
    pub fn share_record_with(&mut self, copy: &SessionId) -> Result<()> {
        self.snapshots.change(|tx| tx.copy_record(&self.tracker.scanner.session, copy))
    }

    pub(super) fn finish_rewind(&mut self, first_step: i64) -> Result<()> {
        let scanner = &self.tracker.scanner;
        let repositories = self.repositories.iter().filter(|plan| plan.action.reverts());
        let done = self
            .files
            .iter()
            .filter(|step| step.action.reverts())
            .chain(repositories.flat_map(|plan| &plan.steps));
        let turn = self.turn;
        self.snapshots.change(|tx| {
            for step in done {
                let version = step.before.as_ref().map(ToString::to_string);
                tx.remove_since(&scanner.session, turn, first_step, scanner.name(&step.path), version)?;
            }
            Ok(())
        })
    }
}
