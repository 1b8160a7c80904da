//! Defines a task on the board. This is a stored format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::text::clip;
use super::{SessionId, Timestamp};

/// A task's number, which is written as `t12`. A number is never given out twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TaskId(pub i64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub id: TaskId,
    pub title: String,
    pub description: String,
    pub status: TaskStatus,
    pub priority: Priority,
    pub dependencies: Vec<TaskId>,
    /// The dependencies that are not done yet.
    pub blocked_by: Vec<TaskId>,
    pub assignee: Option<String>,
    pub parent_id: Option<TaskId>,
    pub tags: Vec<String>,
    pub result: Option<String>,
    pub error: Option<String>,
    /// The session whose run created or started it.
    pub session: Option<SessionId>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// A task that a turn has worked on.
pub struct HeldTask {
    pub task: Task,
    /// Whether the turn must finish the task. This is false if somebody else has started it since, or if an
    /// earlier prompt left it open.
    pub is_binding: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    #[default]
    Pending,
    InProgress,
    Blocked,
    Completed,
    Failed,
    Cancelled,
    Skipped,
    Archived,
}

/// A task's priority. The most urgent sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Critical,
    High,
    #[default]
    Medium,
    Low,
}

impl Task {
    /// The most characters in a title, a tag or an assignee.
    pub const MAX_TITLE_CHARS: usize = 500;
    pub const MAX_TEXT_CHARS: usize = 20_000;
    pub const MAX_LIST_ITEMS: usize = 100;

    /// Describes the task on one line.
    pub fn headline(&self) -> String {
        let priority =
            if self.priority == Priority::Medium { String::new() } else { format!(", {}", self.priority) };
        let assignee = self.assignee.as_ref().map(|name| format!(", {name}")).unwrap_or_default();
        format!("{} [{}{priority}{assignee}] {}", self.id, self.status, self.title_with_blockers())
    }

    pub fn title_with_blockers(&self) -> String {
        match &self.blocked_by[..] {
            blockers @ [_, ..] if self.status.is_open() => {
                format!("{} (waits for {})", self.title, TaskId::list(blockers))
            }
            _ => self.title.clone(),
        }
    }

    /// Returns the headline, and a line for each further field that is set.
    pub fn in_full(&self) -> String {
        let fields = [
            ("description", Some(self.description.clone())),
            ("depends on", Some(TaskId::list(&self.dependencies))),
            ("parent", self.parent_id.map(|id| id.to_string())),
            ("tags", Some(self.tags.join(", "))),
            ("result", self.result.clone()),
            ("error", self.error.clone()),
        ];
        let line = |(name, value): (&str, Option<String>)| {
            Some(format!("\n  {name}: {}", value.filter(|value| !value.is_empty())?))
        };
        self.headline() + &fields.into_iter().filter_map(line).collect::<String>()
    }
}

impl TaskId {
    pub fn list(ids: &[Self]) -> String {
        ids.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl TaskStatus {
    pub const ALL: [Self; 8] = [
        Self::Pending,
        Self::InProgress,
        Self::Blocked,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Skipped,
        Self::Archived,
    ];

    pub fn name(self) -> &'static str {
        ["pending", "in_progress", "blocked", "completed", "failed", "cancelled", "skipped", "archived"]
            [self as usize]
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::InProgress | Self::Blocked)
    }

    /// Returns whether the tasks that depend on this one can start.
    pub fn unblocks_dependents(self) -> bool {
        self.is_done() || self == Self::Skipped
    }

    pub fn is_done(self) -> bool {
        matches!(self, Self::Completed | Self::Archived)
    }
}

impl Priority {
    const ALL: [Self; 4] = [Self::Critical, Self::High, Self::Medium, Self::Low];

    fn name(self) -> &'static str {
        ["critical", "high", "medium", "low"][self as usize]
    }
}

impl FromStr for TaskId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().trim_start_matches(['t', 'T', '#']).parse();
        number.map(Self).map_err(|_| format!("\"{}\" is no task id; those look like t12", clip(text, 60)))
    }
}

impl FromStr for TaskStatus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "done" => Ok(Self::Completed),
            "canceled" => Ok(Self::Cancelled),
            _ => choose(text, "status", &Self::ALL, Self::name),
        }
    }
}

impl FromStr for Priority {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        choose(text, "priority", &Self::ALL, Self::name)
    }
}

fn choose<T: Copy>(text: &str, noun: &str, all: &[T], name: fn(T) -> &'static str) -> Result<T, String> {
    let word = text.trim().to_lowercase().replace(['-', ' '], "_");
    all.iter().copied().find(|choice| name(*choice) == word).ok_or_else(|| {
        let names: Vec<&str> = all.iter().copied().map(name).collect();
        format!("\"{}\" is no {noun}; the choices are {}", clip(text, 60), names.join(", "))
    })
}

impl TryFrom<String> for TaskId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<TaskId> for String {
    fn from(id: TaskId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
