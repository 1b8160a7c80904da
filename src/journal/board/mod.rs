//! A workspace's task board. Every change is one transaction, which is what makes a claim atomic.
//!
//! A task that a run creates or starts is *bound* to that run's session: the turn does not end while the task is
//! open. The table `held_tasks` lists each session's tasks, and whether they are still binding.

mod rules;

use std::path::Path;

use rusqlite::{Connection, Row, ToSql, TransactionBehavior, params};

pub use rules::{Change, Filter};

use super::{Error, Journal, Result, SessionJournal, entries};
use crate::messages::text::{clip, one_line};
use crate::messages::{AgentId, Entry, HeldTask, SessionId, Task, TaskId, Timestamp};

/// Why a change to the board failed.
#[derive(Debug, thiserror::Error)]
pub enum BoardError {
    /// The change breaks a rule of the board. The text says which.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Journal(#[from] Error),
}

impl From<String> for BoardError {
    fn from(reason: String) -> Self {
        Self::Refused(reason)
    }
}

impl From<rusqlite::Error> for BoardError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Journal(error.into())
    }
}

/// The SQL condition for a session's tasks that are binding, or for those that are not.
const HELD: &str = "id IN (SELECT task FROM held_tasks WHERE session = ? AND binding = ?)";

type BoardResult<T> = std::result::Result<T, BoardError>;

/// One workspace's task board, within one transaction.
pub struct Board<'a> {
    connection: &'a Connection,
    workspace: String,
    /// The session whose run is acting, or `None` if the user is.
    session: Option<&'a SessionId>,
}

impl Journal {
    /// Runs `work` on a workspace's board on behalf of the user. Nothing is changed if it fails.
    pub fn with_board<T>(
        &self,
        workspace: &Path,
        work: impl FnOnce(&Board) -> BoardResult<T>,
    ) -> BoardResult<T> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let done = work(&Board::of_user(&transaction, workspace))?;
        transaction.commit()?;
        Ok(done)
    }

    /// Returns the tasks of the session's latest turn, the binding ones first.
    pub fn tasks_of_turn(&self, session: &SessionId) -> Result<Vec<HeldTask>> {
        let connection = self.connection();
        let mut held = Vec::new();
        for is_binding in [true, false] {
            let tasks = select(&connection, HELD, params![session.as_str(), is_binding])?;
            held.extend(tasks.into_iter().map(|task| HeldTask { task, is_binding }));
        }
        Ok(held)
    }
}

/// Unbinds the session's tasks when a new turn begins, since its prompt may be about something else. The tasks that
/// an unfinished turn left open stay listed, and the others are dropped from the session.
pub(super) fn begin_turn(connection: &Connection, session: &SessionId) -> Result<()> {
    let is_over = "(SELECT status FROM sessions WHERE id = ?1) = 'completed'";
    let is_closed = "(SELECT iif(json_valid(body), body ->> 'status', '') FROM tasks WHERE id = task) \
                     NOT IN ('pending', 'in_progress', 'blocked')";
    let id = [session.as_str()];
    connection
        .execute(&format!("DELETE FROM held_tasks WHERE session = ?1 AND ({is_over} OR {is_closed})"), id)?;
    connection.execute("UPDATE held_tasks SET binding = 0 WHERE session = ?", id)?;
    Ok(())
}

/// Makes each step of a plan a task of the session's turn. Returns the message that tells the model of them, if there
/// are any.
pub(super) fn add_steps(
    connection: &Connection,
    session: &SessionId,
    workspace: &Path,
    steps: &[String],
) -> Result<Option<String>> {
    const TITLE_CHARS: usize = 100;
    let board = Board { session: Some(session), ..Board::of_user(connection, workspace) };
    let mut headlines = Vec::new();
    for step in steps {
        let title = one_line(&step.lines().next().unwrap_or_default().replace("**", ""), TITLE_CHARS);
        let description = (title != *step).then(|| clip(step, 20 * TITLE_CHARS).into_owned());
        match board.create(Change { title: Some(title), description, ..Change::default() }) {
            Ok(task) => headlines.push(task.headline()),
            Err(BoardError::Refused(reason)) => return Err(Error::Refused(reason)),
            Err(BoardError::Journal(error)) => return Err(error),
        }
    }
    let lead = "The plan's steps are your tasks. Mark each completed when it is done:";
    Ok((!steps.is_empty()).then(|| format!("{lead}\n{}", headlines.join("\n"))))
}

impl SessionJournal {
    /// Runs `work` on the board of the session's workspace. The change and the entry that `work` returns are one
    /// commit, so that a crash cannot repeat the change.
    pub fn with_board(
        &self,
        agent: &AgentId,
        work: impl FnOnce(&Board) -> BoardResult<Entry>,
    ) -> BoardResult<()> {
        self.ensure_open()?;
        let commit = || {
            let mut connection = self.journal.connection();
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let id = self.session.as_str();
            let workspace =
                transaction
                    .query_row("SELECT workspace FROM sessions WHERE id = ?", [id], |row| row.get(0))?;
            let entry = work(&Board { connection: &transaction, workspace, session: Some(&self.session) })?;
            let stored = [(agent.clone(), entry)];
            let last = entries::insert(&transaction, &self.session, &stored)?;
            transaction.commit()?;
            Ok((stored, last))
        };
        match commit() {
            Ok((stored, last)) => {
                self.announce(&stored, last);
                Ok(())
            }
            Err(BoardError::Journal(error)) => Ok(self.or_pause(Err(error))?),
            Err(refusal) => Err(refusal),
        }
    }
}

impl<'a> Board<'a> {
    pub(super) fn of_user(connection: &'a Connection, workspace: &Path) -> Self {
        Self { connection, workspace: workspace.to_string_lossy().into(), session: None }
    }

    pub fn find(&self, id: TaskId) -> Result<Option<Task>> {
        Ok(select(self.connection, "workspace = ? AND id = ?", params![self.workspace, id.0])?.pop())
    }

    /// Like [`Self::find`], but refuses an id that is not on this board.
    pub fn get(&self, id: TaskId) -> BoardResult<Task> {
        Ok(self.find(id)?.ok_or_else(|| format!("there is no task {id} on this folder's board"))?)
    }

    /// Returns the tasks that match the filter: the open ones first, then by priority, then by age.
    pub fn list(&self, filter: &Filter) -> BoardResult<Vec<Task>> {
        let mut tasks = select(self.connection, "workspace = ?", &[&self.workspace])?;
        tasks.retain(|task| filter.matches(task));
        tasks.sort_by_key(|task| (!task.status.is_open(), task.priority, task.id));
        Ok(tasks)
    }

    /// Deletes a task and the other tasks' references to it, and returns it.
    pub fn delete(&self, id: TaskId) -> BoardResult<Task> {
        let task = self.get(id)?;
        self.connection.execute("DELETE FROM tasks WHERE id = ?", [id.0])?;
        for mut other in self.mentioning(id)? {
            other.dependencies.retain(|dependency| *dependency != id);
            other.parent_id.take_if(|parent| *parent == id);
            self.unblock(other, id)?;
        }
        Ok(task)
    }

    /// Returns the tasks that are bound to the acting session.
    pub fn bound_tasks(&self) -> Result<Vec<Task>> {
        select(self.connection, HELD, params![self.session.map(SessionId::as_str), true])
    }

    /// Returns the tasks whose JSON contains this id. They include all that refer to it, and are found without
    /// parsing every task.
    fn mentioning(&self, id: TaskId) -> Result<Vec<Task>> {
        select(
            self.connection,
            "workspace = ? AND instr(body, ?)",
            params![self.workspace, format!("\"{id}\"")],
        )
    }

    /// Reserves an id by inserting an empty task.
    pub fn new_id(&self) -> Result<TaskId> {
        self.connection.execute("INSERT INTO tasks (workspace, body) VALUES (?, '{}')", [&self.workspace])?;
        Ok(TaskId(self.connection.last_insert_rowid()))
    }

    fn save(&self, task: &mut Task) -> BoardResult<()> {
        task.updated_at = Timestamp::now();
        Ok(self.put(task)?)
    }

    /// Stores a task as it is, under an id from [`Self::new_id`].
    pub fn put(&self, task: &Task) -> Result<()> {
        let body = serde_json::to_string(task)?;
        self.connection.execute("UPDATE tasks SET body = ? WHERE id = ?", params![body, task.id.0])?;
        Ok(())
    }

    /// Binds the task to the acting session, and unbinds it from any other.
    fn bind_to_session(&self, task: &mut Task) -> BoardResult<()> {
        task.session = self.session.cloned();
        let values = params![self.session.map(SessionId::as_str), task.id.0];
        self.connection.execute("UPDATE tasks SET session = ? WHERE id = ?", values)?;
        self.connection.execute("UPDATE held_tasks SET binding = 0 WHERE task = ?", [task.id.0])?;
        self.connection
            .execute("INSERT OR REPLACE INTO held_tasks SELECT ?1, ?2, 1 WHERE ?1 IS NOT NULL", values)?;
        Ok(())
    }
}

/// Returns the tasks that meet an SQL condition. A row that cannot be read is still listed, so that it can be
/// deleted.
fn select(connection: &Connection, condition: &str, values: &[&dyn ToSql]) -> Result<Vec<Task>> {
    let decode = |row: &Row| {
        let damaged = || Task { title: "(its record is damaged)".to_owned(), ..Task::default() };
        let task = row
            .get_ref(2)?
            .as_str()
            .ok()
            .and_then(|body| serde_json::from_str(body).ok())
            .unwrap_or_else(damaged);
        Ok(Task {
            id: TaskId(row.get(0)?),
            session: row.get_ref(1)?.as_str_or_null()?.map(SessionId::from),
            ..task
        })
    };
    let mut query = connection
        .prepare_cached(&format!("SELECT id, session, body FROM tasks WHERE {condition} ORDER BY id"))?;
    Ok(query.query_map(values, decode)?.collect::<rusqlite::Result<_>>()?)
}
