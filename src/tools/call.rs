//! What a running tool is given, and what it gives back.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Library, Shells};
use crate::config::Secrets;
use crate::journal::{self, Selection, SessionJournal};
use crate::mcp::Servers;
use crate::messages::{
    AgentId, CallId, Digest, Effect, Entry, PromptPrefix, Restriction, Role, ShellState, Timestamp,
    ToolResult,
};
use crate::sandbox::{KeeperPool, PathDenied, PathPolicy, Permit, Sandbox, write_atomically};
use crate::undo::{Scope, Tracker};
use crate::web::{Fetcher, Searcher};

/// Only a dead disk or network mount keeps a file tool busy for this long.
const FILE_SYSTEM_TIMEOUT: Duration = Duration::from_secs(120);

/// The version of each file that an agent last read or wrote.
pub type KnownFiles = Arc<HashMap<PathBuf, Digest>>;

/// Shows how far an agent's call has come.
type Progress = Box<dyn Fn(&AgentId, String) + Send + Sync>;

/// What the tools of one session share.
pub struct ToolServices {
    pub log: SessionJournal,
    /// When this run began.
    pub began: Timestamp,
    pub sandbox: Sandbox,
    pub keeper_pool: KeeperPool,
    pub secrets: Secrets,
    pub shells: Shells,
    pub tracker: Tracker,
    pub web: Fetcher,
    pub searcher: Searcher,
    pub servers: Servers,
    pub library: Library,
    pub progress: Progress,
    /// Held while an image is unpacked, which may take much memory.
    pub unpacking: tokio::sync::Mutex<()>,
    /// Held from reading a file to replacing it, so that two agents cannot lose each other's edits.
    pub editing: Mutex<()>,
}

pub struct ToolContext {
    pub services: Arc<ToolServices>,
    pub agent: AgentId,
    pub id: CallId,
    pub permit: Arc<Permit>,
    pub known_files: KnownFiles,
    pub shell: Arc<ShellState>,
    /// The most characters in the result.
    pub result_chars: usize,
    pub standing: AgentGrants,
}

/// What an agent has been given and forbidden, as of one call.
#[derive(Clone, Default)]
pub struct AgentGrants {
    pub role: Role,
    pub pin: Arc<PromptPrefix>,
    pub restrictions: Vec<Restriction>,
    /// The nested rule files that it has read.
    pub rules: Arc<HashSet<Digest>>,
    /// The call came with a message, and not from the model.
    pub is_invoked: bool,
}

impl AgentGrants {
    pub(super) fn has_tool(&self, name: &str) -> bool {
        self.pin.tools.iter().any(|tool| tool.name == name)
    }
}

pub enum ToolOutput {
    Done(ToolResult),
    /// The result, and an entry for another agent that is stored with it or not at all.
    DoneWith(ToolResult, AgentId, Box<Entry>),
    /// The tool has stored its result itself, in one commit with its effect.
    Stored,
    /// The result comes later, from whoever acts on this entry.
    Pending(Entry),
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// Goes back to the model.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Path(#[from] PathDenied),
    #[error(transparent)]
    Journal(#[from] journal::Error),
}

impl From<String> for ToolError {
    fn from(text: String) -> Self {
        Self::Failed(text)
    }
}

impl From<&str> for ToolError {
    fn from(text: &str) -> Self {
        Self::Failed(text.to_owned())
    }
}

impl ToolServices {
    /// The files that a call's programs have changed, once they have all ended.
    pub async fn changes_of(
        self: &Arc<Self>,
        agent: &AgentId,
        call: &CallId,
    ) -> journal::Result<Vec<String>> {
        let (services, call) = (self.clone(), call.clone());
        let changed = on_thread(move || services.tracker.conclude(&call)).await?;
        self.pass_on_notice(agent).map(|()| changed)
    }

    pub(super) fn pass_on_notice(&self, agent: &AgentId) -> journal::Result<()> {
        self.tracker.take_notice().map_or(Ok(()), |notice| self.log.append(agent, Entry::Warned(notice)))
    }
}

pub(super) async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> journal::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => journal::Error::Closed,
    })
}

impl ToolContext {
    pub(super) fn paths(&self) -> &PathPolicy {
        &self.permit.paths
    }

    /// Nothing may be changed until this has returned `Ok`.
    pub(super) fn record_intent(&self, effect: Effect) -> journal::Result<()> {
        self.services.log.append(&self.agent, Entry::Intent { call: self.id.clone(), effect })
    }

    /// What an earlier try of this call had set out to do.
    pub(super) fn earlier_intent(&self) -> journal::Result<Option<Effect>> {
        let records = self.services.log.read(Selection::Call(&self.id))?;
        Ok(records.into_iter().find_map(|record| match record.entry {
            Entry::Intent { effect, .. } => Some(effect),
            _ => None,
        }))
    }

    /// Tells the user. A journal that fails here fails for the result too.
    pub(super) fn warn(&self, text: &str) {
        let _ = self
            .services
            .log
            .append(&self.agent, Entry::Warned(self.services.secrets.hide(text).into_owned()));
    }

    /// Replaces a file in one step, in a way that can be undone.
    pub(super) fn write(&self, path: &Path, bytes: &[u8]) -> std::io::Result<()> {
        self.change(path, || write_atomically(path, bytes, &self.id))
    }

    /// Does `work`, which changes this one file, in a way that can be undone.
    pub(super) fn change(
        &self,
        path: &Path,
        work: impl FnOnce() -> std::io::Result<()>,
    ) -> std::io::Result<()> {
        let tracker = &self.services.tracker;
        let _watch = tracker.watch(&self.id, &Scope::File(path.to_owned()));
        let written = match self.uncopied().iter().find(|place| path.starts_with(place) && path.exists()) {
            Some(place) => Err(std::io::Error::other(self.without_copy(place))),
            None => work().inspect(|()| self.paths().note_written(path)),
        };
        tracker.conclude(&self.id);
        // A journal that fails here fails for the result too.
        let _ = self.services.pass_on_notice(&self.agent);
        written
    }

    /// The characters that a result may use for content, leaving room for the notes around it.
    pub(super) fn max_output_chars(&self) -> usize {
        self.result_chars - 600
    }

    /// Does file work on another thread.
    pub(super) async fn blocking(
        self,
        work: impl FnOnce(&Self) -> Result<ToolResult, ToolError> + Send + 'static,
    ) -> Result<ToolOutput, ToolError> {
        match tokio::time::timeout(FILE_SYSTEM_TIMEOUT, on_thread(move || work(&self))).await {
            Ok(result) => result?.map(ToolOutput::Done),
            Err(_) => {
                Err("The file system did not answer for two minutes. The call's effect is unknown.".into())
            }
        }
    }
}
