//! `hakase board` and `/board`: show and change a workspace's task board.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::{Context, Error, Result};
use crate::messages::{Priority, Task, TaskId, TaskStatus};
use crate::service::{TaskChange, TaskFilter, TaskRequest};
use crate::ui::{self, Palette, Tone};

#[derive(clap::Args)]
pub struct Board {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON: one array for a listing, one object for a task
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count the tasks of each status (the default)
    Summary,
    /// List the tasks that are not archived, the open ones first
    List {
        /// Only these, separated by commas
        #[arg(long, value_delimiter = ',')]
        status: Vec<TaskStatus>,
        /// Only the tasks of this assignee
        #[arg(long)]
        assignee: Option<String>,
        /// Only the tasks with all of these tags, separated by commas
        #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
        tags: Vec<String>,
        /// Only the subtasks of this task
        #[arg(long, value_name = "ID")]
        parent: Option<TaskId>,
    },
    /// Add a task
    New {
        /// The task's title
        #[arg(required = true)]
        title: Vec<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Show one task in full
    Get {
        /// The task's id
        id: TaskId,
    },
    /// Change a task
    Update {
        /// The task's id
        id: TaskId,
        /// A new title
        #[arg(long)]
        title: Option<String>,
        /// pending, in_progress, blocked, completed, failed, cancelled, skipped or archived
        #[arg(long)]
        status: Option<TaskStatus>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Mark a task completed
    Done {
        /// The task's id
        id: TaskId,
        /// What came of it
        result: Option<String>,
    },
    /// Mark a task failed
    Fail {
        /// The task's id
        id: TaskId,
        /// What went wrong
        error: Option<String>,
    },
    /// Mark a task cancelled
    Cancel {
        /// The task's id
        id: TaskId,
    },
    /// Remove a task
    Delete {
        /// The task's id
        id: TaskId,
    },
    /// Hide a completed task from the list
    Archive {
        /// The task's id
        id: TaskId,
    },
    /// Start a pending task; of all who try, one succeeds
    Claim {
        /// The task's id
        id: TaskId,
        /// By default its assignee, or else you
        #[arg(long)]
        assignee: Option<String>,
    },
}

#[derive(clap::Args)]
struct Fields {
    /// What is to be done, in more detail than the title
    #[arg(long)]
    description: Option<String>,
    /// critical, high, medium or low
    #[arg(long)]
    priority: Option<Priority>,
    /// The tasks to finish first, separated by commas; with no value, none
    #[arg(long, value_name = "ID", value_delimiter = ',', num_args = 0..=1)]
    depends_on: Option<Vec<TaskId>>,
    /// Who is to do it
    #[arg(long)]
    assignee: Option<String>,
    /// The task that it is a subtask of
    #[arg(long, value_name = "ID")]
    parent: Option<TaskId>,
    /// Its tags, separated by commas
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Option<Vec<String>>,
}

/// The result of an action, which is printed as text or as JSON.
enum Output {
    Counts(Vec<(TaskStatus, usize)>),
    Table(Vec<Task>),
    /// One task, and what is printed about it.
    One(Box<Task>, String),
}

/// The words after `/board` in the TUI.
#[derive(clap::Parser)]
#[command(name = "/board", no_binary_name = true, about = "Show and change this folder's task board")]
struct SlashCommand {
    #[command(subcommand)]
    action: Option<Action>,
}

/// Runs `/board` with these arguments, and returns what to show.
pub fn in_tui(context: &Context, workspace: &Path, line: &str) -> Result<String> {
    // Only double quotes group words, since an apostrophe belongs in a title.
    let parts = line.split('"').zip([false, true].into_iter().cycle());
    let words = parts
        .flat_map(|(part, is_quoted)| if is_quoted { vec![part] } else { part.split_whitespace().collect() });
    let action = match <SlashCommand as clap::Parser>::try_parse_from(words) {
        Ok(SlashCommand { action }) => action,
        Err(error) if error.use_stderr() => return Err(Error::Usage(error.to_string().trim().to_owned())),
        Err(help) => return Ok(help.to_string()),
    };
    let output = action.unwrap_or(Action::Summary).perform(context, workspace)?;
    Ok(output.text(Palette::PLAIN).unwrap_or_else(str::to_owned))
}

impl Output {
    /// Returns the text to show or, as the error, a note that there is nothing to show.
    fn text(self, palette: Palette) -> std::result::Result<String, &'static str> {
        match self {
            Self::Counts(counts) if counts.is_empty() => Err("this folder's board is empty"),
            Self::Table(tasks) if tasks.is_empty() => Err("no tasks found"),
            Self::Counts(counts) => {
                Ok(Vec::from_iter(counts.iter().map(|(status, count)| format!("{count} {status}")))
                    .join(", "))
            }
            Self::Table(tasks) => Ok(table(palette, tasks)),
            Self::One(_, text) => Ok(ui::sanitize(&text).into_owned()),
        }
    }
}

impl Board {
    pub fn execute(self, context: &Context) -> Result {
        let workspace = context.current_folder()?;
        let output = self.action.unwrap_or(Action::Summary).perform(context, &workspace)?;
        context.mention_import(&workspace);
        match (output, self.json) {
            (Output::Counts(counts), true) => {
                ui::print_json(&Vec::from_iter(
                    counts.iter().map(|(status, count)| json!({"status": status, "count": count})),
                ))?;
            }
            (Output::Table(tasks), true) => ui::print_json(&tasks)?,
            (Output::One(task, _), true) => ui::print_json(&task)?,
            (output, false) => match output.text(context.palette()) {
                Ok(text) => ui::print(&text)?,
                Err(nothing) => context.note(nothing),
            },
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Action {
    fn perform(self, context: &Context, workspace: &Path) -> Result<Output> {
        let set_status =
            |id, status, change| TaskRequest::Update(id, TaskChange { status: Some(status), ..change });
        let describe: fn(&Task) -> String = match self {
            Self::Get { .. } => Task::in_full,
            Self::Delete { .. } => |task| format!("deleted {}", task.headline()),
            _ => Task::headline,
        };
        let request = match self {
            Self::Summary => {
                let tasks = context.tasks(
                    workspace,
                    &TaskFilter { statuses: TaskStatus::ALL.into(), ..TaskFilter::default() },
                )?;
                let counts = TaskStatus::ALL
                    .map(|status| (status, tasks.iter().filter(|task| task.status == status).count()));
                return Ok(Output::Counts(counts.into_iter().filter(|(_, count)| *count > 0).collect()));
            }
            Self::List { status, assignee, tags, parent } => {
                let filter = TaskFilter { statuses: status, assignee, tags, parent_id: parent };
                return Ok(Output::Table(context.tasks(workspace, &filter)?));
            }
            Self::Get { id } => TaskRequest::Get(id),
            Self::Delete { id } => TaskRequest::Delete(id),
            Self::New { title, fields } => {
                TaskRequest::Create(TaskChange { title: Some(title.join(" ")), ..fields.into() })
            }
            Self::Update { id, title, status, fields } => {
                TaskRequest::Update(id, TaskChange { title, status, ..fields.into() })
            }
            Self::Done { id, result } => {
                set_status(id, TaskStatus::Completed, TaskChange { result, ..TaskChange::default() })
            }
            Self::Fail { id, error } => {
                set_status(id, TaskStatus::Failed, TaskChange { error, ..TaskChange::default() })
            }
            Self::Cancel { id } => set_status(id, TaskStatus::Cancelled, TaskChange::default()),
            Self::Archive { id } => set_status(id, TaskStatus::Archived, TaskChange::default()),
            Self::Claim { id, assignee } => TaskRequest::Claim(id, assignee),
        };
        let task = context.handle_task(workspace, request)?;
        let text = describe(&task);
        Ok(Output::One(task.into(), text))
    }
}

impl From<Fields> for TaskChange {
    fn from(Fields { description, priority, depends_on, assignee, parent, tags }: Fields) -> Self {
        Self {
            description,
            priority,
            dependencies: depends_on,
            assignee,
            parent_id: parent,
            tags,
            ..Self::default()
        }
    }
}

fn table(palette: Palette, tasks: Vec<Task>) -> String {
    let row = |task: Task| {
        let tone = match task.status {
            TaskStatus::InProgress => Tone::Name,
            TaskStatus::Completed => Tone::Good,
            TaskStatus::Blocked => Tone::Warning,
            TaskStatus::Failed => Tone::Bad,
            TaskStatus::Pending => Tone::Plain,
            TaskStatus::Cancelled | TaskStatus::Skipped | TaskStatus::Archived => Tone::Quiet,
        };
        [
            (Tone::Plain, task.id.to_string()),
            (tone, task.status.to_string()),
            (Tone::Plain, task.priority.to_string()),
            (Tone::Plain, task.assignee.clone().unwrap_or("-".to_owned())),
            (Tone::Quiet, task.session.as_ref().map_or("-".to_owned(), ToString::to_string)),
            (Tone::Plain, task.title_with_blockers()),
        ]
    };
    ui::table(
        palette,
        ["ID", "STATUS", "PRIORITY", "ASSIGNEE", "SESSION", "TITLE"],
        tasks.into_iter().map(row).collect(),
    )
}
