//! A workspace's task board. Every change is one transaction, which is what makes a claim atomic.

mod rules;

use std::path::Path;

use rusqlite::{Connection, Row, ToSql, TransactionBehavior, params};

pub use rules::{Change, Filter};

use super::{Error, Journal, Result, SessionJournal, entries};
use crate::messages::{AgentId, Entry, HeldTask, SessionId, Task, TaskId, Timestamp};

#[derive(Debug, thiserror::Error)]
pub enum BoardError {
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

const HELD: &str = "id IN (SELECT task FROM held_tasks WHERE session = ? AND binding = ?)";

type Done<T> = std::result::Result<T, BoardError>;

pub struct Board<'a> {
    connection: &'a Connection,
    workspace: String,
    /// Whose run is acting; `None` for the user.
    session: Option<&'a SessionId>,
}

impl Journal {
    /// For the user. Nothing is changed if `work` fails.
    pub fn with_board<T>(&self, workspace: &Path, work: impl FnOnce(&Board) -> Done<T>) -> Done<T> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let done = work(&Board::of_user(&transaction, workspace))?;
        transaction.commit()?;
        Ok(done)
    }

    pub fn tasks_of_turn(&self, session: &SessionId) -> Result<Vec<HeldTask>> {
        let (connection, mut held) = (self.connection(), Vec::new());
        for is_binding in [true, false] {
            let tasks = select(&connection, HELD, params![session.as_str(), is_binding])?;
            held.extend(tasks.into_iter().map(|task| HeldTask { task, is_binding }));
        }
        Ok(held)
    }
}

/// A new prompt may be about something else, so what the last one left open is only remembered.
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

impl SessionJournal {
    /// The change and the entry that `work` returns are one commit, so that a crash cannot repeat the change.
    pub fn with_board(&self, agent: &AgentId, work: impl FnOnce(&Board) -> Done<Entry>) -> Done<()> {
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

    pub fn get(&self, id: TaskId) -> Done<Task> {
        Ok(self.find(id)?.ok_or_else(|| format!("there is no task {id} on this folder's board"))?)
    }

    /// The open ones first, by priority and then by age.
    pub fn list(&self, filter: &Filter) -> Done<Vec<Task>> {
        let mut tasks = select(self.connection, "workspace = ?", &[&self.workspace])?;
        tasks.retain(|task| filter.admits(task));
        tasks.sort_by_key(|task| (!task.status.is_open(), task.priority, task.id));
        Ok(tasks)
    }

    pub fn delete(&self, id: TaskId) -> Done<Task> {
        let task = self.get(id)?;
        self.connection.execute("DELETE FROM tasks WHERE id = ?", [id.0])?;
        for mut other in self.mentioning(id)? {
            other.dependencies.retain(|dependency| *dependency != id);
            other.parent_id.take_if(|parent| *parent == id);
            self.release(other, id)?;
        }
        Ok(task)
    }

    /// Those that hold the acting run open.
    pub fn own(&self) -> Result<Vec<Task>> {
        select(self.connection, HELD, params![self.session.map(SessionId::as_str), true])
    }

    /// A superset, found without reading every task.
    fn mentioning(&self, id: TaskId) -> Result<Vec<Task>> {
        select(
            self.connection,
            "workspace = ? AND instr(body, ?)",
            params![self.workspace, format!("\"{id}\"")],
        )
    }

    pub fn new_id(&self) -> Result<TaskId> {
        self.connection.execute("INSERT INTO tasks (workspace, body) VALUES (?, '{}')", [&self.workspace])?;
        Ok(TaskId(self.connection.last_insert_rowid()))
    }

    fn save(&self, task: &mut Task) -> Done<()> {
        task.updated_at = Timestamp::now();
        Ok(self.put(task)?)
    }

    /// Stores a task as it is, under an id from [`Self::new_id`].
    pub fn put(&self, task: &Task) -> Result<()> {
        let body = serde_json::to_string(task)?;
        self.connection.execute("UPDATE tasks SET body = ? WHERE id = ?", params![body, task.id.0])?;
        Ok(())
    }

    /// Makes the task one that holds open the acting run, and no other.
    fn adopt(&self, task: &mut Task) -> Done<()> {
        task.session = self.session.cloned();
        let values = params![self.session.map(SessionId::as_str), task.id.0];
        self.connection.execute("UPDATE tasks SET session = ? WHERE id = ?", values)?;
        self.connection.execute("UPDATE held_tasks SET binding = 0 WHERE task = ?", [task.id.0])?;
        self.connection
            .execute("INSERT OR REPLACE INTO held_tasks SELECT ?1, ?2, 1 WHERE ?1 IS NOT NULL", values)?;
        Ok(())
    }
}

/// A row that cannot be read is still listed, so that it can be deleted.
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
