//! What a running tool is given, and what it gives back.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::config::Secrets;
use crate::journal::{self, Log};
use crate::messages::{AgentId, CallId, Digest, Effect, Entry, ToolResult};
use crate::sandbox::{Confinement, Keepers, Refusal, Sandbox};
use crate::web::Fetcher;

/// Only a dead disk or network mount keeps a file tool busy for this long.
const FILE_SYSTEM_PATIENCE: Duration = Duration::from_secs(120);

/// The version of each file that an agent last read or wrote.
pub type KnownFiles = Arc<HashMap<PathBuf, Digest>>;

/// What the tools of one session share.
pub struct Workbench {
    pub log: Log,
    pub sandbox: Sandbox,
    pub keepers: Keepers,
    pub secrets: Secrets,
    pub web: Fetcher,
    /// Held while an image is unpacked, which may take much memory.
    pub unpacking: tokio::sync::Mutex<()>,
    /// Held from reading a file to replacing it, so that two agents cannot lose each other's edits.
    pub editing: Mutex<()>,
}

pub struct Call {
    pub bench: Arc<Workbench>,
    pub agent: AgentId,
    pub id: CallId,
    pub known_files: KnownFiles,
    /// The most characters in the result.
    pub result_chars: usize,
}

pub enum Answer {
    Done(ToolResult),
    /// The result, and an entry for another agent that is stored with it or not at all.
    DoneWith(ToolResult, AgentId, Entry),
    /// The tool has stored its result itself, in one commit with its effect.
    Stored,
    /// The result comes later, from whoever acts on this entry.
    Pending(Entry),
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// Goes back to the model.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Path(#[from] Refusal),
    #[error(transparent)]
    Journal(#[from] journal::Error),
}

impl From<String> for Problem {
    fn from(text: String) -> Self {
        Self::Failed(text)
    }
}

impl From<&str> for Problem {
    fn from(text: &str) -> Self {
        Self::Failed(text.to_owned())
    }
}

impl Call {
    pub(super) fn paths(&self) -> &Confinement {
        &self.bench.sandbox.paths
    }

    /// Nothing may be changed until this has returned `Ok`.
    pub(super) fn intend(&self, effect: Effect) -> journal::Result<()> {
        self.bench.log.append(&self.agent, Entry::Intent { call: self.id.clone(), effect })
    }

    /// The characters that a result may use for content, leaving room for the notes around it.
    pub(super) fn room(&self) -> usize {
        self.result_chars - 600
    }

    /// Does file work on another thread.
    pub(super) async fn blocking(
        self,
        work: impl FnOnce(&Self) -> Result<ToolResult, Problem> + Send + 'static,
    ) -> Result<Answer, Problem> {
        let thread = tokio::task::spawn_blocking(move || work(&self));
        match tokio::time::timeout(FILE_SYSTEM_PATIENCE, thread).await {
            Ok(Ok(result)) => result.map(Answer::Done),
            Ok(Err(error)) => match error.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => Err(journal::Error::Closed.into()),
            },
            Err(_) => {
                Err("The file system did not answer for two minutes. The call's effect is unknown.".into())
            }
        }
    }
}
