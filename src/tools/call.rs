//! The context that a running tool is given, and the output or error that it returns.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{Kernels, Library, SecretVariables};
use crate::citations::DocumentFinder;
use crate::config::Secrets;
use crate::extraction::Extractor;
use crate::hooks::HookRunner;
use crate::journal::{self, Selection, SessionJournal};
use crate::mcp::Servers;
use crate::messages::{
    AgentDefinition, AgentId, CallId, Digest, Effect, Entry, EventKind, PromptPrefix, Restriction,
    ShellState, Timestamp, ToolResult, TurnConfig,
};
use crate::sandbox::{KeeperPool, PathDenied, PathPolicy, Permit, Sandbox, write_atomically};
use crate::undo::{Scope, Tracker};
use crate::web::{Fetcher, Searcher};
use crate::workspace::Overview;
use crate::worktrees::{self, Git};

/// The time limit of a file tool. Only a dead disk or network mount keeps one busy for this long.
const FILE_SYSTEM_TIMEOUT: Duration = Duration::from_secs(120);

/// The version of each file that an agent last read or wrote.
pub type KnownFiles = Arc<HashMap<PathBuf, Digest>>;

/// A callback that shows the user how far an agent's call has come.
type ProgressCallback = Box<dyn Fn(&AgentId, String) + Send + Sync>;

/// A callback that sends the session's followers an event that is not stored.
type PreviewCallback = Box<dyn Fn(&AgentId, EventKind) + Send + Sync>;

/// The services and state that the tools share within one workspace: the session's, or the worktree of a sub-agent.
pub struct ToolServices {
    pub log: SessionJournal,
    /// The time at which this run began.
    pub started_at: Timestamp,
    pub sandbox: Arc<Sandbox>,
    pub keeper_pool: KeeperPool,
    pub secrets: Secrets,
    pub shells: SecretVariables,
    /// Records file changes for undo.
    pub tracker: Tracker,
    pub extractor: Extractor,
    pub kernels: Arc<Kernels>,
    pub language_servers: super::LanguageServers,
    pub web: Fetcher,
    pub searcher: Searcher,
    pub servers: Servers,
    /// The user's answers to the questions of MCP servers whose calls were interrupted, by the JSON of the question.
    pub unsent_answers: Mutex<HashMap<String, serde_json::Value>>,
    pub library: Library,
    pub hooks: Arc<HookRunner>,
    /// Returns whether the run has ended for a cause, such as a shutdown, after which a resume carries its calls on.
    pub will_be_resumed: Box<dyn Fn() -> bool + Send + Sync>,
    pub progress: ProgressCallback,
    pub preview: PreviewCallback,
    /// What the machine and the workspace were like when this run began.
    pub overview: Overview,
    /// This lock is held while an image is decoded, because decoding may take a lot of memory.
    pub image_decode_lock: tokio::sync::Mutex<()>,
    /// This lock is held from reading a file to replacing it, so that two agents cannot lose each other's edits.
    pub edit_lock: Mutex<()>,
}

/// Everything that one tool call can use: the session's services, and the state and rights of the calling agent.
#[derive(Clone)]
pub struct ToolContext {
    pub services: Arc<ToolServices>,
    pub agent: AgentId,
    pub id: CallId,
    /// What the sandbox allows this call to access.
    pub permit: Arc<Permit>,
    pub known_files: KnownFiles,
    /// The working directory and variables that the agent's earlier commands left behind.
    pub shell: Arc<ShellState>,
    /// The maximum number of characters in the result.
    pub max_result_chars: usize,
    pub grants: AgentGrants,
    /// Where the call sends a question for the user. The tool runner asks it.
    pub questions: Option<mpsc::UnboundedSender<UserQuestion>>,
}

/// A question that a call has for the user while it runs.
pub struct UserQuestion {
    /// The id is the same when the call is run again, so an answer that is stored is not asked for twice.
    pub id: CallId,
    pub text: String,
    pub choices: Vec<String>,
    pub multi_select: bool,
    /// This gets the answer, or `None` if the user gives none.
    pub answer: oneshot::Sender<Option<String>>,
}

/// The tools, rules and restrictions that an agent has at the time of one call.
#[derive(Clone, Default)]
pub struct AgentGrants {
    pub agent: Arc<AgentDefinition>,
    /// The system prompt and the tools that the agent was offered.
    pub prompt: Arc<PromptPrefix>,
    /// The `allowed-tools` lists of the skills that the agent has loaded.
    pub restrictions: Vec<Restriction>,
    /// The digests of the nested rule files that the agent has already been given.
    pub rules: Arc<HashSet<Digest>>,
    /// Whether the call came with a message that invokes a skill, and not from the model.
    pub is_invoked: bool,
}

impl AgentGrants {
    pub(super) fn has_tool(&self, name: &str) -> bool {
        self.prompt.has_tool(name)
    }
}

/// What a tool returns to the tool runner.
pub enum ToolOutput {
    /// The call has finished with this result.
    Done(ToolResult),
    /// The call has finished, and the entry must be stored for the given agent in the same commit as the result.
    DoneWith(ToolResult, AgentId, Box<Entry>),
    /// The tool has stored its result itself, in one commit with its effect.
    Stored,
    /// The call has no result yet. The result comes from whoever acts on this entry.
    Pending(Entry),
}

/// The reason why a tool call failed.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// The call failed in an expected way, and this message goes back to the model.
    #[error("{0}")]
    Failed(String),
    #[error("The command could not be started: {0}")]
    NotStarted(std::io::Error),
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
    pub fn git(&self) -> worktrees::Result<Git> {
        Git::new(self.sandbox.clone(), self.keeper_pool.clone())
    }

    pub fn document_finder(&self) -> DocumentFinder<'_> {
        DocumentFinder {
            paths: &self.sandbox.paths,
            extractor: &self.extractor,
            journal: self.log.journal(),
            session: self.log.session(),
        }
    }

    /// Returns the files that a call's programs have changed. Call it once they have all ended.
    pub async fn changed_files(
        self: &Arc<Self>,
        agent: &AgentId,
        call: &CallId,
    ) -> journal::Result<Vec<String>> {
        let services = self.clone();
        let call = call.clone();
        let changed = run_blocking(move || services.tracker.end_watch(&call).names).await?;
        self.report_undo_warning(agent)?;
        Ok(changed)
    }

    /// Stores the undo tracker's pending warning in the journal, if it has one.
    pub(super) fn report_undo_warning(&self, agent: &AgentId) -> journal::Result<()> {
        match self.tracker.take_notice() {
            Some(notice) => self.log.append(agent, Entry::Warned(notice)),
            None => Ok(()),
        }
    }
}

/// Runs blocking work on the thread pool, so that it does not stall the actors. A panic in `work` is resumed in the
/// caller.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> journal::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => journal::Error::Closed,
    })
}

impl ToolContext {
    /// Returns a context for work that is done for an agent and is no call of its own, such as a hook.
    pub fn outside_call(services: Arc<ToolServices>, agent: AgentId, grants: AgentGrants) -> Self {
        Self {
            permit: services.sandbox.permit(&[]).into(),
            services,
            agent,
            id: CallId::random(),
            known_files: Arc::default(),
            shell: Arc::default(),
            max_result_chars: TurnConfig::result_chars(None),
            grants,
            questions: None,
        }
    }

    pub(super) fn paths(&self) -> &PathPolicy {
        &self.permit.paths
    }

    /// Stores what the call is about to do. The tool must change nothing until this has returned `Ok`.
    pub(super) fn record_intent(&self, effect: Effect) -> journal::Result<()> {
        self.services.log.append(&self.agent, Entry::Intent { call: self.id.clone(), effect })
    }

    /// Returns the intent that an earlier, interrupted attempt at this call stored.
    pub(super) fn stored_intent(&self) -> journal::Result<Option<Effect>> {
        let records = self.services.log.read(Selection::Call(&self.id))?;
        Ok(records.into_iter().find_map(|record| match record.entry {
            Entry::Intent { effect, .. } => Some(effect),
            _ => None,
        }))
    }

    /// Shows a warning to the user. A journal error is ignored here, because storing the result will then fail too.
    pub(super) fn warn(&self, text: &str) {
        let _ = self
            .services
            .log
            .append(&self.agent, Entry::Warned(self.services.secrets.hide(text).into_owned()));
    }

    /// Replaces a file atomically, and records the change for undo.
    pub(super) fn write(&self, path: &Path, bytes: &[u8]) -> std::io::Result<()> {
        self.change(path, || write_atomically(path, bytes, &self.id))
    }

    /// Runs `work`, which must change only the file at `path`, and records the change for undo. It refuses to
    /// change a file that undo has no copy of.
    pub(super) fn change(
        &self,
        path: &Path,
        work: impl FnOnce() -> std::io::Result<()>,
    ) -> std::io::Result<()> {
        self.change_within(path, &Scope::File(path.to_owned()), work)
    }

    /// Deletes a file, and records that for undo.
    pub(super) fn remove(&self, path: &Path) -> std::io::Result<()> {
        self.change_within(path, &Scope::Removal(path.to_owned()), || std::fs::remove_file(path))
    }

    fn change_within(
        &self,
        path: &Path,
        scope: &Scope,
        work: impl FnOnce() -> std::io::Result<()>,
    ) -> std::io::Result<()> {
        let tracker = &self.services.tracker;
        let _watch = tracker.watch(&self.id, scope);
        let written =
            match self.paths_without_backup().iter().find(|place| path.starts_with(place) && path.exists()) {
                Some(place) => Err(std::io::Error::other(self.explain_missing_backup(place))),
                None => work(),
            };
        if written.is_ok() {
            self.paths().note_written(path);
            self.services.language_servers.note_changed(path);
        }
        tracker.end_watch(&self.id);
        // A journal error is ignored here, because storing the result will then fail too.
        let _ = self.services.report_undo_warning(&self.agent);
        written
    }

    /// Returns how many characters a result may use for content. The rest is kept for the notes around it.
    pub(super) fn max_output_chars(&self) -> usize {
        self.max_result_chars - 600
    }

    /// Runs the whole body of a file tool with [`Self::with_file_timeout`].
    pub(super) async fn run_with_file_timeout(
        self,
        work: impl FnOnce(&Self) -> Result<ToolResult, ToolError> + Send + 'static,
    ) -> Result<ToolOutput, ToolError> {
        self.with_file_timeout(work).await.map(ToolOutput::Done)
    }

    /// Runs work on files through [`run_blocking`], and gives up after [`FILE_SYSTEM_TIMEOUT`].
    pub(super) async fn with_file_timeout<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let context = self.clone();
        match tokio::time::timeout(FILE_SYSTEM_TIMEOUT, run_blocking(move || work(&context))).await {
            Ok(result) => result?,
            Err(_) => {
                Err("The file system did not answer for two minutes. The call's effect is unknown.".into())
            }
        }
    }
}
