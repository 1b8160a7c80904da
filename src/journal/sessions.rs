//! Creates, lists and moves sessions.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use rusqlite::{OptionalExtension, Row, TransactionBehavior, params};

use super::snapshots::Snapshots;
use super::{Error, Guard, Journal, Ownership, RequestKey, Result, board, entries, request_keys};
use crate::messages::text::one_line;
use crate::messages::{
    AgentId, Attachment, Entry, MessageKind, Outcome, Seq, SessionId, Status, StopCause, Timestamp,
    TurnConfig,
};

/// A session as it appears in a listing.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SessionInfo {
    pub id: SessionId,
    pub workspace: PathBuf,
    /// The start of the first prompt.
    pub title: String,
    pub status: Status,
    pub created: Timestamp,
    pub updated: Timestamp,
}

/// The user's message that opens a turn.
pub struct Prompt {
    pub text: String,
    pub attachments: Vec<Attachment>,
    /// The bytes of the attached images.
    pub images: Vec<Vec<u8>>,
    /// A message from hakase itself to the model, which is stored after the prompt.
    pub notice: Option<String>,
    /// The steps of a plan, which are put on the board as the turn's tasks.
    pub tasks: Vec<String>,
    pub request_key: Option<RequestKey>,
}

/// Selects one page of the sessions, the most recently active first.
#[derive(Default)]
pub struct SessionQuery {
    /// The last session of the page before, with the time at which it was then last active.
    pub after: Option<(Timestamp, SessionId)>,
    pub status: Option<Status>,
    pub limit: usize,
}

impl Prompt {
    pub fn add_notice(&mut self, text: &str) {
        self.notice =
            Some(self.notice.take().map_or(text.to_owned(), |earlier| format!("{earlier}\n{text}")));
    }
}

pub(super) const SELECT: &str = "SELECT id, workspace, title, status, created, updated FROM sessions";

impl Journal {
    /// Opens a turn: stores its configuration and its prompt, and creates the session if it is new, all in one
    /// transaction.
    pub fn open_turn(
        &self,
        session: &SessionId,
        workspace: &Path,
        config: &TurnConfig,
        Prompt { text, attachments, images, notice, tasks, request_key }: Prompt,
    ) -> Result<()> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute(
            "INSERT INTO sessions (id, workspace, title, status, created, updated) VALUES (?1, ?2, ?3, 'running', ?4, ?4)
             ON CONFLICT DO NOTHING",
            params![session.as_str(), workspace.to_string_lossy(), one_line(&text, 80), Timestamp::now().0],
        )?;
        for bytes in &images {
            self.store_blob(&transaction, session, bytes)?;
        }
        request_keys::claim(&transaction, session, request_key.as_ref())?;
        board::begin_turn(&transaction, session)?;
        let notices = notice.into_iter().chain(board::add_steps(&transaction, session, workspace, &tasks)?);
        let opening =
            [Entry::Opened(config.clone()), Entry::Message { kind: MessageKind::Prompt, text, attachments }];
        let opening =
            opening.into_iter().chain(notices.map(|text| Entry::message(MessageKind::Notice, text)));
        entries::insert(
            &transaction,
            session,
            &Vec::from_iter(opening.map(|entry| (AgentId::orchestrator(), entry))),
        )?;
        Ok(transaction.commit()?)
    }

    /// Opens a turn for the messages that are waiting, which gives it a budget of its own.
    pub fn open_next_turn(&self, session: &SessionId, config: &TurnConfig) -> Result<()> {
        self.commit(false, |connection| {
            board::begin_turn(connection, session)?;
            entries::insert(connection, session, &[(AgentId::orchestrator(), Entry::Opened(config.clone()))])
                .map(drop)
        })
    }

    /// Returns the unfinished sessions that have been active since this time and that no scheduler is due to check.
    /// Runs of jobs are left out, and so are managed sessions that have stored their end, since that has made them due.
    pub fn unmanaged_unfinished_sessions(&self, since: Timestamp) -> Result<Vec<SessionInfo>> {
        let connection = self.connection();
        let mut query = connection.prepare_cached(&format!(
            "{SELECT} WHERE status IN ('running', 'interrupted', 'paused') AND updated > ? AND NOT is_orphan
             AND NOT EXISTS (SELECT 1 FROM wards WHERE session = sessions.id AND (due IS NOT NULL OR status != 'running'))
             AND NOT EXISTS (SELECT 1 FROM firings WHERE session = sessions.id)"
        ))?;
        Ok(query.query_map([since.0], decode)?.collect::<rusqlite::Result<_>>()?)
    }

    pub fn find_session(&self, id: &SessionId) -> Result<Option<SessionInfo>> {
        let stored = self
            .connection()
            .query_row(&format!("{SELECT} WHERE id = ?"), [id.as_str()], decode)
            .optional()?;
        Ok(stored.map(|session| self.with_live_status(session)))
    }

    /// Like [`Self::find_session`], but fails if there is no such session.
    pub fn session(&self, id: &SessionId) -> Result<SessionInfo> {
        self.find_session(id)?.ok_or_else(|| Error::NoSuchSession(id.clone()))
    }

    /// Returns all sessions, the most recently active first.
    pub fn sessions(&self) -> Result<Vec<SessionInfo>> {
        let connection = self.connection();
        let mut query = connection.prepare(SELECT)?;
        let sessions = query.query_map([], decode)?.map(|session| Ok(self.with_live_status(session?)));
        let mut sessions = sessions.collect::<Result<Vec<_>>>()?;
        sessions.sort_by_cached_key(|session| Reverse(session.updated));
        Ok(sessions)
    }

    pub fn page_of_sessions(
        &self,
        SessionQuery { after, status, limit }: &SessionQuery,
    ) -> Result<Vec<SessionInfo>> {
        let connection = self.connection();
        let mut query = connection.prepare_cached(&format!(
            "{SELECT} WHERE (updated, id) < (?1, ?2) AND (?3 IS NULL OR status IN (?3, 'running')) ORDER BY updated DESC, id DESC"
        ))?;
        let (updated, id) = after.as_ref().map_or((i64::MAX, ""), |(updated, id)| (updated.0, id.as_str()));
        let stored = query.query_map(params![updated, id, status.map(Status::name)], decode)?;
        let sessions = stored.map(|session| Ok(self.with_live_status(session?)));
        let is_wanted = |session: &SessionInfo| status.is_none_or(|status| session.status == status);
        sessions.filter(|session| session.as_ref().map_or(true, is_wanted)).take(*limit).collect()
    }

    /// Returns whether the session has run under its own name. A fork begins with its original's history.
    pub fn has_run(&self, session: &SessionInfo) -> Result<bool> {
        let start = self.latest(&session.id, None, &["opened", "resumed"])?;
        Ok(start.is_some_and(|start| start.at >= session.created))
    }

    /// Returns how the session's last run ended. Nobody may be running the session, since a run that has stored no
    /// end counts as a crash.
    pub fn outcome(&self, id: &SessionId) -> Result<Outcome> {
        let last_message = || self.latest(id, Some(&AgentId::orchestrator()), &["message"]);
        Ok(match self.last_end(id)? {
            Some((end, Outcome::Completed { .. }))
                if last_message()?.is_some_and(|message| message.seq > end) =>
            {
                Outcome::Paused { reason: "a message waits to be answered".to_owned() }
            }
            Some((_, outcome)) => outcome,
            None => Outcome::Interrupted { cause: StopCause::Crash },
        })
    }

    /// Stores how a run has ended. `is_outage` means that the cause is temporary, so a daemon tries the session
    /// again.
    pub fn store_end(&self, id: &SessionId, outcome: Outcome, is_outage: bool) -> Result<()> {
        let entries = is_outage.then_some(Entry::Outage).into_iter().chain([Entry::Ended(outcome)]);
        let entries: Vec<_> = entries.map(|entry| (AgentId::orchestrator(), entry)).collect();
        self.append(id, Guard::None, &entries).map(drop)
    }

    /// Returns the end that the last run stored, with its sequence number, or `None` if that run stored none.
    pub fn last_end(&self, id: &SessionId) -> Result<Option<(Seq, Outcome)>> {
        let last = self.latest(id, Some(&AgentId::orchestrator()), &["ended", "opened", "resumed"])?;
        Ok(last.and_then(|record| match record.entry {
            Entry::Ended(outcome) => Some((record.seq, outcome)),
            _ => None,
        }))
    }

    /// Gives a session another workspace. If the old one is gone, its task board and its undo record follow.
    pub fn move_session(&self, session: &Ownership, to: &Path) -> Result<()> {
        let id = session.id();
        let from = self.session(session.id())?.workspace;
        if from == to {
            return Ok(());
        }
        let is_renamed = !from.exists();
        self.commit(true, |connection| {
            let folders = [to.to_string_lossy(), from.to_string_lossy()];
            connection.execute(
                "UPDATE sessions SET workspace = ? WHERE id = ?",
                params![folders[0], id.as_str()],
            )?;
            if is_renamed {
                connection.execute("UPDATE tasks SET workspace = ? WHERE workspace = ?", folders)?;
            }
            let moved = Entry::Moved { from: from.clone(), to: to.to_owned() };
            entries::insert(connection, id, &[(AgentId::orchestrator(), moved)])
        })?;
        if is_renamed {
            Snapshots::follow_rename(&self.home, &from, to);
        }
        Ok(())
    }

    /// Corrects the stored status. A session that is stored as running, and that nobody owns, has lost its process
    /// and is interrupted.
    pub(super) fn with_live_status(&self, mut session: SessionInfo) -> SessionInfo {
        if session.status == Status::Running && !self.is_owned(&session.id) {
            session.status = Status::Interrupted;
        }
        session
    }
}

pub(super) fn decode(row: &Row) -> rusqlite::Result<SessionInfo> {
    let status = row.get_ref(3)?.as_str()?;
    let known = [Status::Running, Status::Completed, Status::Failed, Status::Paused];
    Ok(SessionInfo {
        id: row.get_ref(0)?.as_str()?.into(),
        workspace: row.get::<_, String>(1)?.into(),
        title: row.get(2)?,
        status: known.into_iter().find(|known| known.name() == status).unwrap_or(Status::Interrupted),
        created: Timestamp(row.get(4)?),
        updated: Timestamp(row.get(5)?),
    })
}
