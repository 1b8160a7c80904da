//! Keeps the list of the files that a session has changed, for the side pane.

use std::collections::HashSet;

use crate::messages::{AgentId, ChangeKind, EventKind, FileChange, MERGE_TOOL, TurnSummary};
use crate::ui::tui::block::Block;
use crate::ui::tui::call::counts;
use crate::ui::tui::pane::Pane;
use crate::ui::tui::text::{ColorRole, Row};

/// The files of the latest turn that has changed any.
#[derive(Default)]
pub struct ChangedFiles {
    pub pane: Pane,
    summary: TurnSummary,
    /// Whether the list belongs to an earlier turn, and makes way at the next change.
    is_of_earlier_turn: bool,
    /// The sub-agents that work in worktrees. Only their merges concern the workspace.
    isolated: HashSet<AgentId>,
}

impl ChangedFiles {
    pub fn apply(&mut self, agent: &AgentId, event: &EventKind) {
        match event {
            EventKind::WorktreeOpened { .. } => _ = self.isolated.insert(agent.clone()),
            EventKind::ToolFinished { tool, .. } if self.isolated.contains(agent) && tool != MERGE_TOOL => {
                return;
            }
            EventKind::SessionStarted { resumed: false, .. } => self.is_of_earlier_turn = true,
            EventKind::ToolFinished { changes, .. } if !changes.is_empty() => {
                if std::mem::take(&mut self.is_of_earlier_turn) {
                    self.summary = TurnSummary::default();
                }
                for change in changes {
                    self.summary.add_change(change);
                }
            }
            EventKind::Undone { files, .. } => self.summary.files.retain(|file| !files.contains(&file.path)),
            _ => return,
        }
        self.pane.refill(self.summary.files.iter().map(file_block));
    }
}

fn file_block(file: &FileChange) -> Block {
    let mark = match file.extent.kind {
        ChangeKind::Created => Row::of(ColorRole::Good, "A "),
        ChangeKind::Deleted => Row::of(ColorRole::Bad, "D "),
        ChangeKind::Modified | ChangeKind::Unchanged => Row::of(ColorRole::Accent, "M "),
    };
    Block::Item(mark, Row::of(ColorRole::Plain, &file.path).then(counts(file)))
}
