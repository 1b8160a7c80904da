//! The `task` tool, through which an agent reads and changes the workspace's task board.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::journal::{Board, BoardError, Change, Filter};
use crate::messages::text::{clip, count};
use crate::messages::{Entry, Task, TaskId, TaskStatus, ToolResult, Toolset};

const DELETED: &str = "Deleted";

/// A durable task board, for work of many steps. You cannot finish while a task that you created or claimed is open.
#[derive(Deserialize, JsonSchema)]
pub struct TaskTool {
    /// create, update, claim, list, get, archive or delete.
    action: String,
    id: Option<String>,
    title: Option<String>,
    description: Option<String>,
    /// pending, in_progress, blocked, completed, failed, cancelled or skipped.
    status: Option<String>,
    /// critical, high, medium or low.
    priority: Option<String>,
    /// Ids of tasks to finish first.
    dependencies: Option<Vec<String>>,
    assignee: Option<String>,
    parent_id: Option<String>,
    tags: Option<Vec<String>>,
    result: Option<String>,
    error: Option<String>,
}

impl Tool for TaskTool {
    const NAME: &str = "task";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Tasks];

    /// Drops blank arguments, because some models fill every field with `""`.
    fn normalize_arguments(arguments: &mut Map<String, Value>) {
        let is_blank =
            |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
        // An empty list of dependencies is deliberate if the call changes nothing else.
        let has_other_changes = arguments
            .iter()
            .any(|(name, value)| !matches!(name.as_str(), "action" | "id") && !is_blank(value));
        arguments.retain(|name, value| {
            !is_blank(value) || (name == "dependencies" && value.is_array() && !has_other_changes)
        });
    }

    fn summary(&self) -> String {
        let details = [&self.id, &self.status, &self.title].into_iter().flatten();
        [&self.action].into_iter().chain(details).cloned().collect::<Vec<_>>().join(" ")
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let stored = context.services.log.with_board(&context.agent, |board| {
            let own = board.bound_tasks()?;
            let text = clip(
                &context.services.secrets.hide(&self.apply(board, &own, &context)?),
                context.max_result_chars,
            )
            .into_owned();
            let is_gone = |task: &&Task| text.starts_with(DELETED) && board.get(task.id).is_err();
            let is_unfinished = |task: &&Task| !task.status.is_done();
            let abandons = own.iter().filter(is_unfinished).find(is_gone).map(Task::headline);
            let result = ToolResult { abandons, ..ToolResult::success(text) };
            Ok(Entry::CallFinished { call: context.id.clone(), tool: Self::NAME.to_owned(), result })
        });
        match stored {
            Ok(()) => Ok(ToolOutput::Stored),
            Err(BoardError::Refused(reason)) => Err(format!("Nothing was changed: {reason}.").into()),
            Err(BoardError::Journal(error)) => Err(error.into()),
        }
    }
}

impl TaskTool {
    /// Carries out the action, and returns the text for the model. `own` holds the tasks that this agent created or
    /// claimed.
    fn apply(self, board: &Board, own: &[Task], context: &ToolContext) -> Result<String, BoardError> {
        let action = self.action.trim().to_lowercase();
        let id = self
            .id
            .as_deref()
            .ok_or_else(|| format!("{} needs an id", clip(&action, 60)))
            .and_then(str::parse);
        let with_status = |tool: Self, status| {
            board.update(id.clone()?, Change { status: Some(status), ..tool.into_change()? })
        };
        let task = match action.trim_end_matches("_tasks").trim_end_matches("_task") {
            "create" | "new" | "add" => match own.iter().find(|task| self.duplicates(task)) {
                Some(existing) => return Ok(format!("Already on the board: {}", existing.headline())),
                None => board.create(self.into_change()?)?,
            },
            "update" => board.update(id?, self.into_change()?)?,
            "claim" => board.claim(id?, self.assignee, context.agent.as_str())?,
            "done" | "complete" => with_status(self, TaskStatus::Completed)?,
            "fail" => with_status(self, TaskStatus::Failed)?,
            "cancel" => with_status(self, TaskStatus::Cancelled)?,
            "archive" => with_status(self, TaskStatus::Archived)?,
            "delete" => return Ok(format!("{DELETED} {}", board.delete(id?)?.headline())),
            "get" => return Ok(board.get(id?)?.in_full()),
            "list" | "summary" => return Ok(listing(&board.list(&self.into_filter()?)?, context)),
            other => {
                let actions = "create, update, claim, list, get, archive and delete";
                return Err(
                    format!("there is no action \"{}\"; the actions are {actions}", clip(other, 60)).into()
                );
            }
        };
        Ok(task.headline())
    }

    /// Returns whether this call would create a duplicate of an open task.
    fn duplicates(&self, task: &Task) -> bool {
        task.status.is_open()
            && self.title.as_deref().map(str::trim) == Some(&task.title)
            && self.description.as_deref().unwrap_or_default() == task.description
            && self.parent_id.as_deref().and_then(|id| id.parse().ok()) == task.parent_id
    }

    fn into_change(self) -> Result<Change, String> {
        Ok(Change {
            status: self.status.as_deref().map(str::parse).transpose()?,
            priority: self.priority.as_deref().map(str::parse).transpose()?,
            dependencies: self
                .dependencies
                .map(|ids| ids.iter().map(|id| id.parse()).collect())
                .transpose()?,
            parent_id: self.parent_id.as_deref().map(str::parse::<TaskId>).transpose()?,
            title: self.title,
            description: self.description,
            assignee: self.assignee,
            tags: self.tags,
            result: self.result,
            error: self.error,
        })
    }

    fn into_filter(self) -> Result<Filter, String> {
        Ok(Filter {
            statuses: self
                .status
                .iter()
                .flat_map(|statuses| statuses.split(','))
                .map(str::parse)
                .collect::<Result<_, _>>()?,
            parent_id: self.parent_id.as_deref().map(str::parse::<TaskId>).transpose()?,
            assignee: self.assignee,
            tags: self.tags.unwrap_or_default(),
        })
    }
}

/// Lists the tasks, one on each line, for as long as they fit in a result.
fn listing(tasks: &[Task], context: &ToolContext) -> String {
    let mut text = String::new();
    for (task, shown) in tasks.iter().zip(0..) {
        let is_from_other_session = task.session.as_ref() != Some(context.services.log.session());
        let line = format!(
            "{}{}\n",
            task.headline(),
            if is_from_other_session { " (not from this session)" } else { "" }
        );
        if text.len() + line.len() > context.max_output_chars() {
            return format!(
                "{text}[{} not shown; narrow the list by status, assignee or tags]",
                count(tasks.len() - shown, "task")
            );
        }
        text += &line;
    }
    if text.is_empty() { "No tasks.".to_owned() } else { text }
}
