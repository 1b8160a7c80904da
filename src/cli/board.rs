//! `hakase board`.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::{Context, Error, Result, import};
use crate::config::Secrets;
use crate::journal::{self, BoardError, Change, Filter, Journal};
use crate::messages::{Priority, Task, TaskId, TaskStatus};
use crate::ui::{self, Palette, Tone};

#[derive(clap::Args)]
pub struct Board {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Print JSON: one array for a listing, one object for a task
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Count the tasks of each status (the default)
    Summary,
    /// List the tasks that are not archived, the open ones first
    List {
        /// Only these, separated by commas
        #[arg(long, value_delimiter = ',')]
        status: Vec<TaskStatus>,
        #[arg(long)]
        assignee: Option<String>,
        #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
        tags: Vec<String>,
        #[arg(long, value_name = "ID")]
        parent: Option<TaskId>,
    },
    /// Add a task
    New {
        #[arg(required = true)]
        title: Vec<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Show one task in full
    Get { id: TaskId },
    /// Change a task
    Update {
        id: TaskId,
        #[arg(long)]
        title: Option<String>,
        /// pending, in_progress, blocked, completed, failed, cancelled, skipped or archived
        #[arg(long)]
        status: Option<TaskStatus>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Mark a task completed
    Done { id: TaskId, result: Option<String> },
    /// Mark a task failed
    Fail { id: TaskId, error: Option<String> },
    /// Mark a task cancelled
    Cancel { id: TaskId },
    /// Remove a task
    Delete { id: TaskId },
    /// Hide a completed task from the list
    Archive { id: TaskId },
    /// Start a pending task; of all who try, one succeeds
    Claim {
        id: TaskId,
        /// By default its assignee, or else you
        #[arg(long)]
        assignee: Option<String>,
    },
}

#[derive(clap::Args)]
struct Fields {
    #[arg(long)]
    description: Option<String>,
    /// critical, high, medium or low
    #[arg(long)]
    priority: Option<Priority>,
    /// The tasks to finish first, separated by commas; with no value, none
    #[arg(long, value_name = "ID", value_delimiter = ',', num_args = 0..=1)]
    depends_on: Option<Vec<TaskId>>,
    #[arg(long)]
    assignee: Option<String>,
    #[arg(long, value_name = "ID")]
    parent: Option<TaskId>,
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Option<Vec<String>>,
}

enum Shown {
    Counts(Vec<(TaskStatus, usize)>),
    Table(Vec<Task>),
    /// With what is printed about it.
    One(Box<Task>, String),
}

/// The words after `/board` in the TUI.
#[derive(clap::Parser)]
#[command(name = "/board", no_binary_name = true, about = "Show and change this folder's task board")]
struct Typed {
    #[command(subcommand)]
    verb: Option<Verb>,
}

/// Does what `/board` is told, and returns what to show.
pub fn obey(context: &Context, journal: &Journal, workspace: &Path, line: &str) -> Result<String> {
    // Only double quotes group words, since an apostrophe belongs in a title.
    let parts = line.split('"').zip([false, true].into_iter().cycle());
    let words = parts
        .flat_map(|(part, is_quoted)| if is_quoted { vec![part] } else { part.split_whitespace().collect() });
    let verb = match <Typed as clap::Parser>::try_parse_from(words) {
        Ok(Typed { verb }) => verb,
        Err(error) if error.use_stderr() => return Err(Error::Usage(error.to_string().trim().to_owned())),
        Err(help) => return Ok(help.to_string()),
    };
    Ok(consult(context, journal, workspace, verb)?.text(Palette::PLAIN).unwrap_or_else(str::to_owned))
}

pub fn tasks(journal: &Journal, workspace: &Path) -> Vec<Task> {
    journal.with_board(workspace, |board| board.list(&Filter::default())).unwrap_or_default()
}

fn consult(context: &Context, journal: &Journal, workspace: &Path, verb: Option<Verb>) -> Result<Shown> {
    let (secrets, user) = (context.secrets(workspace), context.env.get("USER").unwrap_or("user"));
    let shown =
        journal.with_board(workspace, |board| verb.unwrap_or(Verb::Summary).act(board, &secrets, user));
    shown.map_err(|error| match error {
        BoardError::Refused(reason) => Error::Failed(reason),
        BoardError::Journal(error) => error.into(),
    })
}

impl Shown {
    /// The error says that there is nothing to show.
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
        let (journal, workspace) = (context.journal()?, context.current_folder()?);
        let shown = consult(context, &journal, &workspace, self.verb)?;
        import::mention(context, &journal, &workspace);
        match (shown, self.json) {
            (Shown::Counts(counts), true) => {
                ui::print_json(&Vec::from_iter(
                    counts.iter().map(|(status, count)| json!({"status": status, "count": count})),
                ))?;
            }
            (Shown::Table(tasks), true) => ui::print_json(&tasks)?,
            (Shown::One(task, _), true) => ui::print_json(&task)?,
            (shown, false) => match shown.text(context.palette()) {
                Ok(text) => ui::print(&text)?,
                Err(nothing) => context.note(nothing),
            },
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Verb {
    fn act(
        self,
        board: &journal::Board,
        secrets: &Secrets,
        user: &str,
    ) -> std::result::Result<Shown, BoardError> {
        let hidden = |mut change: Change| {
            let texts = [
                &mut change.title,
                &mut change.description,
                &mut change.assignee,
                &mut change.result,
                &mut change.error,
            ];
            texts
                .into_iter()
                .flatten()
                .chain(change.tags.iter_mut().flatten())
                .for_each(|text| secrets.hide_in(text));
            change
        };
        let close = |id, status, change| board.update(id, hidden(Change { status: Some(status), ..change }));
        let task = match self {
            Self::Summary => {
                let tasks = board.list(&Filter { statuses: TaskStatus::ALL.into(), ..Filter::default() })?;
                let counts = TaskStatus::ALL
                    .map(|status| (status, tasks.iter().filter(|task| task.status == status).count()));
                return Ok(Shown::Counts(counts.into_iter().filter(|(_, count)| *count > 0).collect()));
            }
            Self::List { status, assignee, tags, parent } => {
                return board
                    .list(&Filter { statuses: status, assignee, tags, parent_id: parent })
                    .map(Shown::Table);
            }
            Self::Get { id } => {
                return board.get(id).map(|task| Shown::One(task.clone().into(), task.in_full()));
            }
            Self::Delete { id } => {
                return board
                    .delete(id)
                    .map(|task| Shown::One(task.clone().into(), format!("deleted {}", task.headline())));
            }
            Self::New { title, fields } => {
                board.create(hidden(Change { title: Some(title.join(" ")), ..fields.into() }))?
            }
            Self::Update { id, title, status, fields } => {
                board.update(id, hidden(Change { title, status, ..fields.into() }))?
            }
            Self::Done { id, result } => {
                close(id, TaskStatus::Completed, Change { result, ..Change::default() })?
            }
            Self::Fail { id, error } => close(id, TaskStatus::Failed, Change { error, ..Change::default() })?,
            Self::Cancel { id } => close(id, TaskStatus::Cancelled, Change::default())?,
            Self::Archive { id } => close(id, TaskStatus::Archived, Change::default())?,
            Self::Claim { id, assignee } => board.claim(id, assignee, user)?,
        };
        let headline = task.headline();
        Ok(Shown::One(task.into(), headline))
    }
}

impl From<Fields> for Change {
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
