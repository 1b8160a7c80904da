//! Shows and changes a workspace's task board.

use std::path::Path;

use super::{Error, Result, Service, TaskChange, TaskFilter};
use crate::journal::{Board, BoardError};
use crate::messages::{SessionId, Task, TaskId};

/// Something to do with one task.
pub enum TaskRequest {
    Get(TaskId),
    Create(TaskChange),
    Update(TaskId, TaskChange),
    /// Takes the task for this assignee, or else for the user.
    Claim(TaskId, Option<String>),
    Delete(TaskId),
}

impl Service {
    pub fn tasks(&self, workspace: &Path, filter: &TaskFilter) -> Result<Vec<Task>> {
        self.with_board(workspace, |board| board.list(filter))
    }

    /// Returns the tasks that the session's latest turn has worked on, in the order in which they were made.
    pub fn tasks_of_turn(&self, session: &SessionId) -> Result<Vec<Task>> {
        let mut tasks =
            Vec::from_iter(self.journal()?.tasks_of_turn(session)?.into_iter().map(|held| held.task));
        tasks.sort_by_key(|task| task.id);
        Ok(tasks)
    }

    /// Returns the task as it is afterwards or, if it has been deleted, as it was.
    pub fn handle_task(&self, workspace: &Path, mut request: TaskRequest) -> Result<Task> {
        if let TaskRequest::Create(change) | TaskRequest::Update(_, change) = &mut request {
            let secrets = self.secrets(workspace);
            let texts = [
                &mut change.title,
                &mut change.description,
                &mut change.assignee,
                &mut change.result,
                &mut change.error,
            ];
            for text in texts.into_iter().flatten().chain(change.tags.iter_mut().flatten()) {
                secrets.hide_in(text);
            }
        }
        self.with_board(workspace, |board| match request {
            TaskRequest::Get(id) => board.get(id),
            TaskRequest::Create(change) => board.create(change),
            TaskRequest::Update(id, change) => board.update(id, change),
            TaskRequest::Claim(id, assignee) => {
                board.claim(id, assignee, self.env.get("USER").unwrap_or("user"))
            }
            TaskRequest::Delete(id) => board.delete(id),
        })
    }

    fn with_board<T>(
        &self,
        workspace: &Path,
        work: impl FnOnce(&Board) -> std::result::Result<T, BoardError>,
    ) -> Result<T> {
        self.journal()?.with_board(workspace, work).map_err(|error| match error {
            BoardError::Refused(reason) => Error::Failed(reason),
            BoardError::Journal(error) => error.into(),
        })
    }
}
