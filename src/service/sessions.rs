//! Lists, searches, copies, moves and deletes sessions, and says what they have cost.

use std::path::Path;

use super::settings::real_folder;
use super::{Error, Result, Service, SessionInfo, SessionQuery};
use crate::journal::{Health, Journal, Selection};
use crate::messages::{AgentId, Entry, MessageKind, Outcome, Record, Seq, SessionId, Spent, Status};

const MAX_SEARCH_WORDS: usize = 32;
/// Entries are read in batches, so that a slow reader keeps no transaction open.
const RECORDS_AT_ONCE: i64 = 256;
/// The history of prompts comes from this many of a workspace's sessions.
const HISTORY_SESSIONS: usize = 20;

impl Service {
    /// Returns all sessions, the most recently active first. This works on a full disk too.
    pub fn sessions(&self) -> Result<Vec<SessionInfo>> {
        Ok(Journal::open_for_cleanup(&self.home)?.sessions()?)
    }

    pub async fn page_of_sessions(&self, query: SessionQuery) -> Result<Vec<SessionInfo>> {
        self.query(move |journal| Ok(journal.page_of_sessions(&query)?)).await
    }

    pub fn session(&self, id: &SessionId) -> Result<SessionInfo> {
        Ok(self.journal()?.session(id)?)
    }

    pub fn find_session(&self, id: &SessionId) -> Result<Option<SessionInfo>> {
        Ok(self.journal()?.find_session(id)?)
    }

    /// Returns whether some process holds the session, this one included.
    pub fn is_held(&self, id: &SessionId) -> bool {
        self.journal().is_ok_and(|journal| journal.is_owned(id))
    }

    /// Returns how the session's latest run has ended.
    pub fn outcome(&self, id: &SessionId) -> Result<Outcome> {
        Ok(self.journal()?.outcome(id)?)
    }

    /// Returns whether a session works in this folder, or in a worktree of it.
    pub fn is_in_folder(&self, session: &SessionInfo, folder: &Path) -> bool {
        session.workspace == folder || self.home.origin_of(&session.workspace) == folder
    }

    /// Returns the session that was last active in this folder.
    pub fn latest_session_in(&self, folder: &Path) -> Result<SessionInfo> {
        let latest = self.sessions()?.into_iter().find(|session| self.is_in_folder(session, folder));
        latest.ok_or_else(|| {
            Error::NotFound("this folder has no session yet; `hakase` or `hakase run` starts one".to_owned())
        })
    }

    /// Returns the latest session that waits to be resumed. One in this folder comes before any other.
    pub fn latest_unfinished(&self, folder: Option<&Path>) -> Result<Option<SessionInfo>> {
        let mut sessions = self.sessions()?;
        sessions.retain(|session| !matches!(session.status, Status::Completed | Status::Running));
        let here = sessions
            .iter()
            .position(|session| folder.is_some_and(|folder| self.is_in_folder(session, folder)));
        Ok(sessions.into_iter().nth(here.unwrap_or(0)))
    }

    /// Returns the sessions with a message, reply or result that holds all these words, each with the text around them.
    pub async fn search(&self, words: String) -> Result<Vec<(SessionInfo, String)>> {
        self.query(move |journal| {
            let words: Vec<&str> = words.split_whitespace().collect();
            if !(1..=MAX_SEARCH_WORDS).contains(&words.len()) {
                return Err(Error::Invalid(format!("search for 1 to {MAX_SEARCH_WORDS} words")));
            }
            let hits = journal.search(&words)?.into_iter();
            // A session may have been deleted meanwhile.
            Ok(hits.filter_map(|(id, snippet)| Some((journal.session(&id).ok()?, snippet))).collect())
        })
        .await
    }

    /// Returns what the user has sent in this workspace's latest sessions, the oldest first.
    pub async fn recent_prompts(&self, workspace: &Path) -> Result<Vec<String>> {
        let workspace = workspace.to_owned();
        self.query(move |journal| {
            let mut prompts = Vec::new();
            for session in journal
                .sessions()?
                .iter()
                .filter(|session| session.workspace == workspace)
                .take(HISTORY_SESSIONS)
            {
                journal.scan(&session.id, Selection::Kinds(&["message"], Seq::START), |record| {
                    if let Entry::Message {
                        kind: MessageKind::Prompt | MessageKind::Interjection, text, ..
                    } = record.entry
                        && record.agent.is_orchestrator()
                    {
                        prompts.push((record.at, text));
                    }
                })?;
            }
            prompts.sort_by_key(|(at, _)| *at);
            Ok(prompts.into_iter().map(|(_, text)| text).collect())
        })
        .await
    }

    /// Returns the session's journal as it is stored, in batches.
    pub fn records(&self, id: &SessionId) -> Result<impl Iterator<Item = Result<Vec<Record>>>> {
        let journal = self.journal()?;
        let starts = (0..journal.last_seq(id)?.0).step_by(RECORDS_AT_ONCE as usize);
        Ok(starts.map(move |after| {
            Ok(journal.read(id, Selection::Between(Seq(after), Seq(after + RECORDS_AT_ONCE)))?)
        }))
    }

    /// Copies a session that no process holds, and returns the name of the copy. The original keeps its background jobs.
    pub async fn fork(&self, id: &SessionId, name: Option<SessionId>) -> Result<SessionId> {
        // A copy of a call in flight could be run by both sessions.
        let _ownership = self.own(id).await?;
        self.fork_held(id, name).await
    }

    pub(super) async fn fork_held(&self, id: &SessionId, name: Option<SessionId>) -> Result<SessionId> {
        let original = id.clone();
        let copy = name.unwrap_or_else(SessionId::random);
        self.query(move |journal| {
            journal.fork(&original, &copy)?;
            Ok(copy)
        })
        .await
    }

    /// Has a session go on in another folder, as after its own was renamed.
    pub async fn move_session(&self, id: &SessionId, folder: &Path) -> Result<()> {
        self.require_user("sessions move")?;
        let folder = real_folder(folder)?;
        Ok(self.journal()?.move_session(&self.own(id).await?, &folder)?)
    }

    /// Deletes all of these sessions or, if one is missing or in use, none. This works on a full disk too.
    pub async fn delete(&self, ids: &[SessionId]) -> Result<()> {
        let journal = Journal::open_for_cleanup(&self.home)?;
        let mut owned = Vec::new();
        for id in ids {
            journal.session(id)?;
            owned.push(journal.own(id)?);
        }
        self.delete_owned(&journal, &owned).await?;
        drop(owned);
        self.remove_unused_worktrees().await;
        Ok(journal.erase_deleted_text()?)
    }

    /// Returns what each session has cost, the most recently active first.
    pub fn spent_by_session(&self) -> Result<Vec<(SessionId, Spent)>> {
        let journal = self.journal()?;
        let mut by_session: std::collections::HashMap<_, _> =
            journal.spent_by_session()?.into_iter().collect();
        Ok(journal
            .sessions()?
            .into_iter()
            .filter_map(|session| by_session.remove_entry(&session.id))
            .collect())
    }

    pub fn spent_in_session(&self, id: &SessionId) -> Result<Spent> {
        Ok(self.journal()?.spent_in_session(id)?)
    }

    /// Returns what each agent of a session has cost with each model, the orchestrator first.
    pub fn spent_by_agent(&self, id: &SessionId) -> Result<Vec<(AgentId, String, Spent)>> {
        Ok(self.journal()?.spent_by_agent(id)?)
    }

    /// Returns what all sessions have cost since midnight, deleted ones too.
    pub fn spent_today(&self) -> Result<Spent> {
        Ok(self.journal()?.spent_today()?)
    }

    /// Checks the whole database.
    pub async fn examine_database(&self) -> Result<Health> {
        self.query(|journal| Ok(journal.check_health()?)).await
    }
}
