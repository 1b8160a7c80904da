//! The rules for changing a task: its statuses, its dependencies and the limits on its size.

use std::collections::HashSet;

use super::{Board, BoardResult};
use crate::messages::TaskStatus::{
    self, Archived, Blocked, Cancelled, Completed, Failed, InProgress, Pending, Skipped,
};
use crate::messages::{Priority, Task, TaskId, Timestamp};

/// The fields of a task to set. `None` leaves a field as it is, and an empty text clears it.
#[derive(Default)]
pub struct Change {
    pub title: Option<String>,
    pub description: Option<String>,
    pub status: Option<TaskStatus>,
    pub priority: Option<Priority>,
    pub dependencies: Option<Vec<TaskId>>,
    pub assignee: Option<String>,
    pub parent_id: Option<TaskId>,
    pub tags: Option<Vec<String>>,
    pub result: Option<String>,
    pub error: Option<String>,
}

/// Selects tasks for a listing. With no statuses, it selects every status but archived.
#[derive(Default)]
pub struct Filter {
    pub statuses: Vec<TaskStatus>,
    pub assignee: Option<String>,
    pub tags: Vec<String>,
    pub parent_id: Option<TaskId>,
}

impl Filter {
    pub(super) fn matches(&self, task: &Task) -> bool {
        let has_status = if self.statuses.is_empty() {
            task.status != Archived
        } else {
            self.statuses.contains(&task.status)
        };
        has_status
            && (self.assignee.is_none() || self.assignee == task.assignee)
            && (self.parent_id.is_none() || self.parent_id == task.parent_id)
            && self.tags.iter().all(|tag| task.tags.contains(tag))
    }
}

impl Board<'_> {
    pub fn create(&self, change: Change) -> BoardResult<Task> {
        let mut task = Task { id: self.new_id()?, created_at: Timestamp::now(), ..Task::default() };
        self.bind_to_session(&mut task)?;
        // A new task is pending unless its dependencies block it, so an explicit "pending" is ignored.
        self.change(task, Change { status: change.status.filter(|status| *status != Pending), ..change })
    }

    pub fn update(&self, id: TaskId, change: Change) -> BoardResult<Task> {
        self.change(self.get(id)?, change)
    }

    /// Starts a pending task. Of all who try, exactly one succeeds. `default_assignee` gets the task if neither the
    /// caller nor the task names an assignee.
    pub fn claim(&self, id: TaskId, assignee: Option<String>, default_assignee: &str) -> BoardResult<Task> {
        let task = self.get(id)?;
        if task.status != Pending {
            return Err(format!("only a pending task can be claimed: {}", task.headline()).into());
        }
        if let (Some(wanted), Some(holder)) = (&assignee, &task.assignee)
            && wanted != holder
        {
            return Err(format!("{id} is assigned to {holder}").into());
        }
        let assignee = assignee.or(task.assignee.clone()).or(Some(default_assignee.to_owned()));
        self.change(task, Change { status: Some(InProgress), assignee, ..Change::default() })
    }

    fn change(&self, mut task: Task, change: Change) -> BoardResult<Task> {
        let Change {
            title,
            description,
            status,
            priority,
            dependencies,
            assignee,
            parent_id,
            tags,
            result,
            error,
        } = change;
        let set = |field: &mut Option<String>, text: Option<String>| {
            *field = text.or(field.take()).filter(|text| !text.trim().is_empty());
        };
        task.title = title.map_or(task.title, |title| title.split_whitespace().collect::<Vec<_>>().join(" "));
        task.description = description.unwrap_or(task.description);
        task.priority = priority.unwrap_or(task.priority);
        task.tags = tags.unwrap_or(task.tags);
        set(&mut task.assignee, assignee);
        set(&mut task.result, result);
        set(&mut task.error, error);
        check_sizes(&task, dependencies.as_ref().map_or(0, Vec::len))?;
        if let Some(parent) = parent_id {
            self.check_no_cycle(task.id, &[parent], |task| Vec::from_iter(task.parent_id))?;
            task.parent_id = Some(parent);
        }
        if let Some(dependencies) = dependencies {
            self.set_dependencies(&mut task, dependencies)?;
        }
        if let Some(status) = status.filter(|status| *status != task.status) {
            self.set_status(&mut task, status)?;
        }
        self.save(&mut task)?;
        Ok(task)
    }

    /// Replaces the task's dependencies, and blocks or unblocks it to match.
    fn set_dependencies(&self, task: &mut Task, mut dependencies: Vec<TaskId>) -> BoardResult<()> {
        dependencies.sort();
        dependencies.dedup();
        self.check_no_cycle(task.id, &dependencies, |task| task.dependencies.clone())?;
        let was_waiting = !std::mem::take(&mut task.blocked_by).is_empty();
        for &id in &dependencies {
            if !self.get(id)?.status.unblocks_dependents() {
                task.blocked_by.push(id);
            }
        }
        task.dependencies = dependencies;
        task.status = match (task.status, task.blocked_by.is_empty()) {
            (Pending | InProgress, false) => Blocked,
            (Blocked, true) if was_waiting => Pending,
            (status, _) => status,
        };
        Ok(())
    }

    /// Changes the task's status if the rules allow it, and unblocks the tasks that were waiting for it.
    fn set_status(&self, task: &mut Task, status: TaskStatus) -> BoardResult<()> {
        let Task { id, status: from, .. } = *task;
        let is_allowed = match status {
            Archived => from == Completed,
            Pending | InProgress => from.is_open() || from == Failed,
            Cancelled | Skipped => from.is_open() || matches!(from, Failed | Cancelled),
            Blocked | Completed | Failed => from.is_open(),
        };
        if !is_allowed {
            let remedy = if status == Archived {
                "only a completed task can be archived"
            } else {
                "create a new task instead"
            };
            return Err(format!("{id} is {from} and cannot become {status}; {remedy}").into());
        }
        if matches!(status, Pending | InProgress | Completed) && !task.blocked_by.is_empty() {
            let blockers = TaskId::list(&task.blocked_by);
            return Err(format!(
                "{id} waits for {blockers}; complete or skip that first, or change its dependencies"
            )
            .into());
        }
        task.status = status;
        if status == InProgress {
            self.bind_to_session(task)?;
        }
        if status.unblocks_dependents() {
            for other in self.mentioning(id)? {
                if other.id != id {
                    self.unblock(other, id)?;
                }
            }
        }
        Ok(())
    }

    /// Records that `task` no longer waits for `blocker`.
    pub(super) fn unblock(&self, mut task: Task, blocker: TaskId) -> BoardResult<()> {
        if task.status == Blocked && task.blocked_by == [blocker] {
            task.status = Pending;
        }
        task.blocked_by.retain(|id| *id != blocker);
        self.save(&mut task)
    }

    /// Fails if following `next` from the targets leads back to `id`, or to a task that does not exist.
    fn check_no_cycle(
        &self,
        id: TaskId,
        targets: &[TaskId],
        next: fn(&Task) -> Vec<TaskId>,
    ) -> BoardResult<()> {
        let mut open = targets.to_vec();
        let mut seen = HashSet::new();
        while let Some(other) = open.pop() {
            if other == id {
                return Err(format!("that would make {id} depend on itself").into());
            }
            if seen.insert(other) {
                open.extend(next(&self.get(other)?));
            }
        }
        Ok(())
    }
}

fn check_sizes(task: &Task, dependencies: usize) -> Result<(), String> {
    let is_over = |text: &String, limit: usize| text.chars().nth(limit).is_some();
    let mut names = [&task.title].into_iter().chain(&task.assignee).chain(&task.tags);
    let mut texts = [&task.description].into_iter().chain(&task.result).chain(&task.error);
    if task.title.is_empty() {
        Err("a task needs a title".to_owned())
    } else if names.any(|name| is_over(name, Task::MAX_TITLE_CHARS)) {
        Err(format!(
            "a title, tag or assignee has at most {} characters; put the rest in the description",
            Task::MAX_TITLE_CHARS
        ))
    } else if texts.any(|text| is_over(text, Task::MAX_TEXT_CHARS)) {
        Err(format!(
            "a description, result or error has at most {} characters; put the rest in a file",
            Task::MAX_TEXT_CHARS
        ))
    } else if task.tags.len().max(dependencies) > Task::MAX_LIST_ITEMS {
        Err(format!("a task has at most {} tags and as many dependencies", Task::MAX_LIST_ITEMS))
    } else {
        Ok(())
    }
}
