//! Runs the steps in `git.sh` inside a sandbox, since a repository's settings can make git run a program.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Error, Result};
use crate::documents::Screen;
use crate::messages::text::{size, tail};
use crate::sandbox::{Captured, Exit, KeeperPool, PathPolicy, Permit, ProcessSpec, Sandbox};
use crate::workspace::git::top_of;

/// The most that one step may print, and the most that a merge may write.
pub const MAX_BYTES: usize = 256 << 20;
/// With these set, as they are in one of git's hooks, git would work on another checkout.
const REDIRECTING_VARIABLES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];
const MAX_ERROR_CHARS: usize = 2_000;

/// Runs git in the work tree that holds a sandbox's workspace.
#[derive(Clone)]
pub struct Git {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) keeper_pool: KeeperPool,
    permit: Arc<Permit>,
    /// The top of the work tree.
    pub top: PathBuf,
}

impl Git {
    pub fn new(sandbox: Arc<Sandbox>, keeper_pool: KeeperPool) -> Result<Self> {
        let workspace = sandbox.paths.workspace();
        let top = top_of(workspace).ok_or_else(|| Error::NoRepository(workspace.to_owned()))?.to_owned();
        Ok(Self { permit: sandbox.permit(&[]).managing_repository().into(), sandbox, keeper_pool, top })
    }

    pub fn paths(&self) -> &PathPolicy {
        &self.sandbox.paths
    }

    /// Returns a `Git` that can write in this folder too.
    pub(super) fn writing_in(&self, folder: &Path) -> Self {
        let permit =
            self.sandbox.permit(&[]).managing_repository().with_paths(|paths| paths.with_write_root(folder));
        Self { permit: permit.into(), ..self.clone() }
    }

    /// Runs a step, and returns what it has printed.
    pub(super) async fn bytes(&self, step: &[&str]) -> Result<Vec<u8>> {
        let words = ["-c", include_str!("git.sh"), "git"].iter().chain(step);
        let spec = ProcessSpec {
            program: "/bin/sh".into(),
            args: words.map(|word| (*word).to_owned()).collect(),
            folder: self.top.clone(),
            unset: REDIRECTING_VARIABLES.map(str::to_owned).into(),
            ..ProcessSpec::default()
        };
        let captured = self.sandbox.run_guarded(&self.keeper_pool, spec, &self.permit, MAX_BYTES).await?;
        match captured.exit {
            Exit::Code(0) if captured.stdout.len() >= MAX_BYTES => Err(too_large()),
            Exit::Code(0) => Ok(captured.stdout),
            Exit::Code(127) => {
                Err(Error::Failed("a worktree needs git, which is not on PATH; install it".to_owned()))
            }
            _ => Err(Error::Failed(format!(
                "git failed with {}: {}",
                captured.exit,
                last_words(&captured.stderr)
            ))),
        }
    }

    pub(super) async fn text(&self, step: &[&str]) -> Result<String> {
        let text = String::from_utf8(self.bytes(step).await?);
        let text =
            text.map_err(|_| Error::Failed("the name of a file is not UTF-8; rename it".to_owned()))?;
        Ok(text.trim_end_matches('\n').to_owned())
    }

    /// Runs a step that prints something for yes, and nothing for no.
    pub(super) async fn is(&self, step: &[&str]) -> Result<bool> {
        Ok(!self.bytes(step).await?.is_empty())
    }

    /// Runs a step that reads the files on disk, and tells it to leave out the concealed ones and these.
    pub(super) async fn text_of_files(&self, step: &[&str], excluded: &[PathBuf]) -> Result<String> {
        let exclusion = |path: &PathBuf| format!(":(exclude,literal){}", path.display());
        let excluded: Vec<String> =
            self.concealed_paths().await?.iter().chain(excluded).map(exclusion).collect();
        let words: Vec<&str> = step.iter().copied().chain(excluded.iter().map(String::as_str)).collect();
        self.text(&words).await
    }

    /// Returns the secret files and the denied places in the work tree, relative to its top.
    pub(super) async fn concealed_paths(&self) -> Result<Vec<PathBuf>> {
        let sandbox = self.sandbox.clone();
        let paths = blocking(move || sandbox.concealed_paths()).await?;
        let inside = paths.iter().filter_map(|path| path.strip_prefix(&self.top).ok());
        Ok(inside.filter(|path| !path.starts_with(".git")).map(Path::to_owned).collect())
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?)
}

pub(super) fn too_large() -> Error {
    Error::Failed(format!("the changed files hold more than {}", size(MAX_BYTES as u64)))
}

/// Returns the end of what a program that has failed has printed.
pub(super) fn failure_output(captured: &Captured) -> String {
    last_words(&[captured.stdout.as_slice(), &captured.stderr].concat())
}

fn last_words(output: &[u8]) -> String {
    tail(Screen::render(&String::from_utf8_lossy(output)).trim(), MAX_ERROR_CHARS).to_owned()
}
