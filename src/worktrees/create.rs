//! Makes a worktree's checkout, and has the user's command prepare it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::git::{Git, failure_output};
use super::{Error, Result, discard_checkout, lock_project, store, tip_of};
use crate::config::{Home, Worktree};
use crate::messages::text::duration;
use crate::messages::{SessionId, Timestamp};
use crate::sandbox::{Exit, ProcessSpec, Sandbox, shell};
use crate::workspace::git::{Repository, references};

const PREPARE_TIMEOUT: Duration = Duration::from_secs(1_800);
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// The times of files come from a clock that may be this far behind ours.
pub(super) const CLOCK_LAG: Duration = Duration::from_millis(20);

/// What a new branch begins with.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    LastCommit,
    /// It has the files as they are on disk, committed or not.
    PresentFiles,
}

/// Returns the worktree of this name for the repository of a workspace, and the top of that workspace's work tree. A
/// worktree that is new gets its record, and no checkout yet.
pub fn register(
    home: &Home,
    workspace: &Path,
    name: &str,
    session: &SessionId,
) -> Result<(Worktree, PathBuf)> {
    let repository =
        Repository::discover(workspace).ok_or_else(|| Error::NoRepository(workspace.to_owned()))?;
    let new = Worktree::new(home, &repository.top, name, session);
    if let Some(known) = Worktree::containing(home, &new.folder) {
        return Ok((known, repository.top));
    }
    let branch = &new.branch;
    if name.contains("..") || name.ends_with('.') || name.ends_with(".lock") {
        return Err(Error::Failed(format!("git allows no branch named {branch}; choose another name")));
    }
    let existing = references::all(&repository.common);
    let heads = repository.common.join("refs/heads");
    if existing.contains_key(&heads.join(branch)) {
        return Err(Error::Failed(format!(
            "the branch {branch} exists already; choose another name, or delete that branch"
        )));
    } else if existing.contains_key(&heads.join(Worktree::BRANCH_PREFIX)) {
        return Err(Error::Failed(format!(
            "git allows no branch {branch} beside your branch hakase; rename that one"
        )));
    }
    store(&new)?;
    Ok((new, repository.top))
}

/// Makes the checkout, and returns the worktree's new record. A branch that exists is taken as it is.
///
/// `prepare` is the user's shell line. It runs in the sandbox that `sandbox_of_checkout` makes.
pub async fn create(
    source: &Git,
    mut worktree: Worktree,
    start: Start,
    prepare: Option<&str>,
    sandbox_of_checkout: impl FnOnce() -> Sandbox,
) -> Result<Worktree> {
    if tip_of(source, &worktree).await?.is_empty() {
        worktree.base = match start {
            Start::LastCommit => source.text(&["commit_of", "HEAD"]).await?,
            Start::PresentFiles => source.text_of_files(&["snapshot"]).await?,
        };
    }
    if worktree.base.is_empty() {
        return Err(Error::Failed(
            "the repository has no commit for a worktree to start from; make one".to_owned(),
        ));
    }
    worktree.ready_since = None;
    store(&worktree)?;

    let lock = lock_project(&worktree).await?;
    discard_checkout(source, &worktree).await?;
    fs::create_dir(&worktree.folder)?;
    let folder = worktree.folder.to_string_lossy();
    source
        .writing_in(&worktree.folder)
        .bytes(&["add_worktree", &folder, &worktree.branch, &worktree.base])
        .await?;
    drop(lock);
    // The workspace may be a folder in which git tracks nothing.
    fs::create_dir_all(worktree.counterpart(source.sandbox.paths.workspace(), &source.top))?;

    if let Some(line) = prepare {
        run_prepare(line, sandbox_of_checkout().into(), source).await?;
    }
    worktree.ready_since = Some(Timestamp::now());
    sleep(CLOCK_LAG).await;
    store(&worktree)?;
    Ok(worktree)
}

/// Runs the user's line in the new checkout. It can read the work tree that the checkout was made from.
async fn run_prepare(line: &str, sandbox: Arc<Sandbox>, source: &Git) -> Result<()> {
    // The listing finds the secret files, for which the command then sees stand-ins.
    sandbox.listing.add_root(&source.top);
    let permit = sandbox.permit(&[]).with_paths(|paths| paths.with_read_roots([source.top.clone()])).into();
    let spec = ProcessSpec {
        program: shell::program(),
        args: vec!["-c".to_owned(), line.to_owned()],
        folder: sandbox.paths.workspace().to_owned(),
        env: vec![("HAKASE_SOURCE".to_owned(), source.sandbox.paths.workspace().display().to_string())],
        ..ProcessSpec::default()
    };
    let failed =
        |how: String| Error::Failed(format!("the command in the setting \"worktree.prepare\" {how}"));
    let run =
        timeout(PREPARE_TIMEOUT, sandbox.run_guarded(&source.keeper_pool, spec, &permit, MAX_OUTPUT_BYTES));
    let captured =
        run.await.map_err(|_| failed(format!("did not end within {}", duration(PREPARE_TIMEOUT))))??;
    match captured.exit {
        Exit::Code(0) => Ok(()),
        _ => Err(failed(format!(
            "failed with {}:\n{}",
            captured.exit,
            sandbox.hide_secrets(&failure_output(&captured))
        ))),
    }
}
