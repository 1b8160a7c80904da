//! Puts the Go hakase's tasks on a workspace's board.

use serde::Deserialize;
use serde_json::Value;

use super::source::{Record, time};
use super::{Destination, ImportedItem};
use crate::journal::{ImportTx, Result};
use crate::messages::text::{clip, count, one_line};
use crate::messages::{Priority, Task, TaskId, TaskStatus, Timestamp};

#[derive(Default, Deserialize)]
#[serde(default)]
struct GoTask {
    title: String,
    description: String,
    status: String,
    priority: String,
    owner: String,
    assignee: String,
    parent_id: String,
    last_error: String,
    dependencies: Vec<String>,
    blocked_by: Vec<String>,
    #[serde(deserialize_with = "time")]
    created_at: Option<Timestamp>,
    #[serde(deserialize_with = "time")]
    updated_at: Option<Timestamp>,
    started_at: String,
    completed_at: String,
    due_at: String,
    attempts: u64,
    result: Value,
    metadata: Value,
    tags: Vec<String>,
}

pub fn import(tx: &ImportTx, records: &[Record], to: &Destination) -> Result<Vec<ImportedItem>> {
    let board = tx.board(to.workspace);
    let mut items = Vec::new();
    let mut new = Vec::new();
    let key = |id: &str| format!("task {id} in {}", to.workspace.display());
    for record in records {
        let mut item = ImportedItem::new("task", record, record.text("title"));
        if let Some(id) = tx.imported_as(&key(&item.source))? {
            items.push(item.known(id));
            continue;
        }
        match record.read::<GoTask>().and_then(|old| Ok((old.convert(&mut item, to)?, old))) {
            Ok((task, old)) => {
                let task = Task { id: board.new_id()?, ..task };
                board.put(&task)?;
                tx.remember(&key(&item.source), &task.id.to_string())?;
                items.push(item.imported(task.id.to_string()));
                new.push((items.len() - 1, task, old));
            }
            Err(problem) => items.push(item.refused(problem)),
        }
    }

    // Tasks are linked only now, since a task may name one that comes later in the file.
    for (at, mut task, old) in new {
        let find = |source: &String| -> Result<Option<Task>> {
            let id = tx.imported_as(&key(source))?.and_then(|id| id.parse::<TaskId>().ok());
            id.filter(|id| *id != task.id).map_or(Ok(None), |id| board.find(id))
        };
        let mut named: Vec<&String> = old.dependencies.iter().chain(&old.blocked_by).collect();
        named.sort();
        named.dedup();
        let found = named.iter().filter_map(|id| find(id).transpose()).collect::<Result<Vec<Task>>>()?;
        task.parent_id = find(&old.parent_id)?.map(|parent| parent.id);
        task.dependencies = found.iter().map(|other| other.id).collect();
        let waits = |other: &&Task| task.status.is_open() && !other.status.unblocks_dependents();
        task.blocked_by = found.iter().filter(waits).map(|other| other.id).collect();
        task.status = match (task.status, task.blocked_by.is_empty()) {
            (TaskStatus::Pending, false) => TaskStatus::Blocked,
            (TaskStatus::Blocked, true) if !old.blocked_by.is_empty() => TaskStatus::Pending,
            (status, _) => status,
        };
        if found.len() < named.len() {
            items[at].notes.push(format!(
                "it no longer depends on {} that the board lacks",
                count(named.len() - found.len(), "task")
            ));
        }
        board.put(&task)?;
    }
    Ok(items)
}

impl GoTask {
    /// Returns the task without its id, and without the tasks that it names.
    fn convert(&self, item: &mut ImportedItem, to: &Destination) -> std::result::Result<Task, String> {
        if item.source.is_empty() {
            return Err("it has no id".to_owned());
        }
        let mut is_cut = self.tags.len() > Task::MAX_LIST_ITEMS;
        let mut fit = |text: &str, limit: usize| {
            let text = to.secrets.hide(text);
            is_cut |= text.chars().nth(limit).is_some();
            Some(clip(&text, limit).into_owned()).filter(|text| !text.trim().is_empty())
        };
        let task = Task {
            title: fit(&one_line(&self.title, usize::MAX), Task::MAX_TITLE_CHARS)
                .unwrap_or("(no title)".to_owned()),
            description: fit(&self.description(), Task::MAX_TEXT_CHARS).unwrap_or_default(),
            status: self.status.parse().unwrap_or_default(),
            priority: self.priority.parse().unwrap_or_default(),
            assignee: fit(&self.assignee, Task::MAX_TITLE_CHARS),
            tags: self
                .tags
                .iter()
                .take(Task::MAX_LIST_ITEMS)
                .filter_map(|tag| fit(tag, Task::MAX_TITLE_CHARS))
                .collect(),
            result: fit(&as_text(&self.result), Task::MAX_TEXT_CHARS),
            error: fit(&self.last_error, Task::MAX_TEXT_CHARS),
            created_at: self.created_at.unwrap_or(to.now),
            updated_at: self.updated_at.unwrap_or(to.now),
            ..Task::default()
        };
        item.notes
            .extend(is_cut.then(|| "a field is cut to the board's limit; the file has all of it".to_owned()));
        Ok(task)
    }

    /// Returns the description, followed by whatever our tasks have no field for.
    fn description(&self) -> String {
        let if_odd = |word: &String, is_known: bool| if is_known { String::new() } else { word.clone() };
        let others = [
            ("status", if_odd(&self.status, self.status.parse::<TaskStatus>().is_ok())),
            ("priority", if_odd(&self.priority, self.priority.parse::<Priority>().is_ok())),
            ("owner", self.owner.clone()),
            ("due", self.due_at.clone()),
            ("started", self.started_at.clone()),
            ("completed", self.completed_at.clone()),
            ("attempts", if self.attempts > 1 { self.attempts.to_string() } else { String::new() }),
            ("metadata", as_text(&self.metadata)),
        ];
        let set = others.iter().filter(|(_, value)| !matches!(value.as_str(), "" | "{}"));
        let lines: String = set.map(|(name, value)| format!("\n{name}: {value}")).collect();
        format!("{}{lines}", self.description).trim_start_matches('\n').to_owned()
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
