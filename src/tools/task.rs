//! `task`: the board.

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
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Tasks];

    /// The Go program takes a list of statuses, and any JSON as a result. Some models fill every field with "".
    fn tidy(arguments: &mut Map<String, Value>) {
        let is_blank =
            |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
        // An empty list is meant if it is all that the call says.
        let says_more = arguments
            .iter()
            .any(|(name, value)| !matches!(name.as_str(), "action" | "id") && !is_blank(value));
        arguments.retain(|name, value| {
            !is_blank(value) || (name == "dependencies" && value.is_array() && !says_more)
        });
        if let Some(Value::Array(statuses)) = arguments.get("status") {
            let statuses: Vec<&str> = statuses.iter().filter_map(Value::as_str).collect();
            arguments["status"] = statuses.join(",").into();
        }
        if let Some(result) =
            arguments.get_mut("result").filter(|result| !result.is_string() && !result.is_null())
        {
            *result = result.to_string().into();
        }
    }

    fn summary(&self) -> String {
        let details = [&self.id, &self.status, &self.title].into_iter().flatten();
        [&self.action].into_iter().chain(details).cloned().collect::<Vec<_>>().join(" ")
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let stored = call.services.log.with_board(&call.agent, |board| {
            let own = board.own()?;
            let text = clip(&call.services.secrets.hide(&self.act(board, &own, &call)?), call.result_chars)
                .into_owned();
            let is_gone = |task: &&Task| text.starts_with(DELETED) && board.get(task.id).is_err();
            let is_undone = |task: &&Task| !task.status.is_done();
            let abandons = own.iter().filter(is_undone).find(is_gone).map(Task::headline);
            let result = ToolResult { abandons, ..ToolResult::success(text) };
            Ok(Entry::CallFinished { call: call.id.clone(), tool: Self::NAME.to_owned(), result })
        });
        match stored {
            Ok(()) => Ok(ToolOutput::Stored),
            Err(BoardError::Refused(reason)) => Err(format!("Nothing was changed: {reason}.").into()),
            Err(BoardError::Journal(error)) => Err(error.into()),
        }
    }
}

impl TaskTool {
    fn act(self, board: &Board, own: &[Task], call: &ToolContext) -> Result<String, BoardError> {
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
            "create" | "new" | "add" => match own.iter().find(|task| self.repeats(task)) {
                Some(twin) => return Ok(format!("Already on the board: {}", twin.headline())),
                None => board.create(self.into_change()?)?,
            },
            "update" => board.update(id?, self.into_change()?)?,
            "claim" => board.claim(id?, self.assignee, call.agent.as_str())?,
            "done" | "complete" => with_status(self, TaskStatus::Completed)?,
            "fail" => with_status(self, TaskStatus::Failed)?,
            "cancel" => with_status(self, TaskStatus::Cancelled)?,
            "archive" => with_status(self, TaskStatus::Archived)?,
            "delete" => return Ok(format!("{DELETED} {}", board.delete(id?)?.headline())),
            "get" => return Ok(board.get(id?)?.in_full()),
            "list" | "summary" => return Ok(listing(&board.list(&self.into_filter()?)?, call)),
            other => {
                let actions = "create, update, claim, list, get, archive and delete";
                return Err(
                    format!("there is no action \"{}\"; the actions are {actions}", clip(other, 60)).into()
                );
            }
        };
        Ok(task.headline())
    }

    fn repeats(&self, task: &Task) -> bool {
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

fn listing(tasks: &[Task], call: &ToolContext) -> String {
    let mut text = String::new();
    for (task, shown) in tasks.iter().zip(0..) {
        let is_others = task.session.as_ref() != Some(call.services.log.session());
        let line =
            format!("{}{}\n", task.headline(), if is_others { " (not from this session)" } else { "" });
        if text.len() + line.len() > call.max_output_chars() {
            return format!(
                "{text}[{} not shown; narrow the list by status, assignee or tags]",
                count(tasks.len() - shown, "task")
            );
        }
        text += &line;
    }
    if text.is_empty() { "No tasks.".to_owned() } else { text }
}
