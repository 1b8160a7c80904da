//! Makes a worktree's checkout, and has the user's command prepare it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::git::{Git, failure_output};
use super::{Error, Result, changed_paths, discard_checkout, lock_project, store, tip_of};
use crate::config::{Config, Home, Worktree, script_files};
use crate::messages::text::{clip, duration};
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

/// What a new checkout gets beyond the files that git tracks.
pub struct Preparation {
    /// The user's shell line.
    line: Option<String>,
    /// The scripts of the project's trusted hooks and servers, relative to the top of the work tree.
    scripts: Vec<PathBuf>,
}

impl Preparation {
    /// Takes it from the settings of the workspace that the worktree is made from.
    pub fn of(config: &Config) -> Self {
        let of_hooks = config.hooks.iter().filter_map(|hook| hook.runnable()?.trusted_scripts.as_ref());
        let of_servers = config
            .mcp_servers
            .iter()
            .filter_map(|server| server.connection.as_ref().ok()?.trusted_scripts.as_ref());
        let library = &config.library;
        let relative = |script: PathBuf| {
            [library.root(), library.origin_root()]
                .iter()
                .find_map(|top| Some(script.strip_prefix(top).ok()?.to_owned()))
        };
        let scripts = of_hooks.chain(of_servers).flat_map(script_files).filter_map(relative).collect();
        Self { line: config.prepare_worktree.clone(), scripts }
    }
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
    if name.parse::<SessionId>().is_err()
        || name.contains("..")
        || name.ends_with('.')
        || name.ends_with(".lock")
    {
        return Err(Error::Failed(format!(
            "\"{}\" cannot name a worktree and its branch; use letters, digits, \"_\" and \"-\"",
            clip(name, 80)
        )));
    }
    let new = Worktree::new(home, &repository.top, name, session);
    if let Some(known) = Worktree::containing(home, &new.folder) {
        return Ok((known, repository.top));
    }
    let branch = &new.branch;
    let existing = references::all(&repository.common);
    let heads = repository.common.join("refs/heads");
    if existing.contains_key(&heads.join(branch)) {
        return Err(Error::BranchExists(new.branch));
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
/// The user's line runs in the sandbox that `sandbox_of_checkout` makes.
pub async fn create(
    source: &Git,
    mut worktree: Worktree,
    start: Start,
    preparation: Preparation,
    sandbox_of_checkout: impl FnOnce() -> Sandbox,
) -> Result<Worktree> {
    if tip_of(source, &worktree).await?.is_empty() {
        worktree.base = match start {
            Start::LastCommit => source.text(&["commit_of", "HEAD"]).await?,
            Start::PresentFiles => source.text_of_files(&["snapshot"], &[]).await?,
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
    let writer = source.writing_in(&worktree.folder);
    let added = writer.bytes(&["add_worktree", &folder, &worktree.branch, &worktree.base]).await;
    added.map_err(|error| {
        Error::Failed(format!("the branch {} cannot be checked out: {error}", worktree.branch))
    })?;
    drop(lock);
    let workspace = worktree.counterpart(source.paths().workspace(), &source.top);
    if workspace.ancestors().take_while(|folder| *folder != worktree.folder).any(Path::is_symlink) {
        return Err(Error::Failed(format!(
            "{} is a link on the branch {}",
            workspace.display(),
            worktree.branch
        )));
    }
    // The workspace may be a folder in which git tracks nothing.
    fs::create_dir_all(workspace)?;

    worktree.prepared.clear();
    if preparation.line.is_some() || !preparation.scripts.is_empty() {
        let scripts = preparation.scripts.iter().filter_map(|script| script.to_str());
        writer.bytes(&Vec::from_iter(["copy_missing", &folder].into_iter().chain(scripts))).await?;
        let sandbox = Arc::new(sandbox_of_checkout());
        if let Some(line) = &preparation.line {
            run_prepare(line, sandbox.clone(), source).await?;
        }
        worktree.prepared = changed_paths(&Git::new(sandbox, source.keeper_pool.clone())?, &[]).await?;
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
