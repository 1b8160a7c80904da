//! Decides which tool calls a difference belongs to.
//!
//! Each watched call that could have made the difference has a claim to it, and the strongest claims win. A file
//! tool's claim to its own file is the strongest. A command's claim grows with how much of the path its text names,
//! and a foreground command beats a background job that names as much. A job names an existing file only by sending its
//! output there: `node server.js` runs that file, and it is the user who edits it meanwhile.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::difference::Difference;
use super::references;
use super::version::is_about_folder;
use crate::journal::Result;
use crate::journal::snapshots::{Change, SnapshotTx, StoredWatch};
use crate::messages::{CallId, Timestamp};
use crate::sandbox::{is_locked, shell};
use crate::workspace::git;

/// How long a file tool's write is assumed to have taken, if a crash cut the call off.
const WRITE_TIME: Duration = Duration::from_secs(2);

/// What a call may change.
#[derive(Serialize, Deserialize)]
pub enum Scope {
    /// A file tool changes only this file.
    File(PathBuf),
    /// A file tool deletes only this file.
    Removal(PathBuf),
    /// A command may change anything. `text` is the command line or the code. Its keeper process holds the file
    /// `lock`, and touches it when all of the command's processes have ended.
    Workspace { text: String, lock: PathBuf, is_job: bool },
}

impl Scope {
    pub(super) fn file(&self) -> Option<&Path> {
        if let Self::File(file) | Self::Removal(file) = self { Some(file) } else { None }
    }
}

/// A call that may have changed something since the last scan.
pub struct Candidate {
    pub watch: StoredWatch,
    scope: Scope,
    /// When the call ended, or `None` while it is running.
    pub until: Option<Timestamp>,
}

impl Candidate {
    /// Works out whether and when the watched call ended. `is_open` says that some hakase process is still running
    /// it. Returns `None` if the stored scope cannot be read.
    pub fn new(is_open: bool, watch: StoredWatch) -> Option<Self> {
        let scope = serde_json::from_str(&watch.scope).ok()?;
        let until = match &scope {
            _ if is_open => None,
            Scope::File(_) | Scope::Removal(_) => Some(watch.since.after(WRITE_TIME)),
            Scope::Workspace { lock, .. } if is_locked(lock) => None,
            Scope::Workspace { lock, .. } => Some(last_released(lock).unwrap_or(watch.since)),
        };
        Some(Self { watch, scope, until })
    }

    /// Returns this call's claim to a difference, or `None` if it cannot have made it.
    fn claim(
        &self,
        Difference { change, at, .. }: &Difference,
        context: &AttributionContext,
    ) -> Option<Claim<'_>> {
        let is_in_time = self.until.is_none_or(|until| at.0 <= until.0);
        let watch = &self.watch;
        let (text, is_job) = match &self.scope {
            Scope::Workspace { text, is_job, .. } => (text, *is_job),
            Scope::Removal(file) => {
                let is_own_file =
                    is_in_time && change.after.is_none() && *file == context.workspace.join(&change.path);
                return is_own_file.then_some(Claim {
                    strength: u8::MAX,
                    watch,
                    doubt: None,
                    is_reported: true,
                });
            }
            Scope::File(file) => {
                let is_own_file = is_in_time
                    && change.after.is_some()
                    && file.starts_with(context.workspace.join(&change.path));
                return is_own_file.then_some(Claim {
                    strength: u8::MAX,
                    watch,
                    doubt: None,
                    is_reported: true,
                });
            }
        };
        if !context.could_command_make(change, text) {
            return None;
        }
        // People go on committing while a server runs.
        if is_job && git::is_in_git_folder(&change.path) && change.after.is_some() && !text.contains("git") {
            return None;
        }
        // Commands that run side by side cannot be told apart, except by what they name.
        let is_new = change.before.is_none();
        let naming = if is_job && !is_new { output_files(text) } else { text.clone() };
        let words = || naming.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
        let named = change.path.iter().filter(|part| words().any(|word| *part == word)).count();
        let is_named = named == change.path.iter().count();
        let is_beside_user = context.user_command.as_ref().is_some_and(|time| time.contains(&at.0));
        let (doubt, is_reported) = match (is_in_time, &change.after) {
            (false, Some(_)) => return None,
            (false, None) if named == 0 => (Some("you may have deleted it yourself"), true),
            (true, _) if is_beside_user && !is_named => {
                (Some("it changed while a command of yours ran"), false)
            }
            (true, _) if is_job && !is_named => {
                (Some("it changed while a job ran, and may be your work"), is_new)
            }
            _ => (None, true),
        };
        let strength = 2 * (u8::from(named > 0) + u8::from(is_named)) + u8::from(!is_job);
        Some(Claim { strength, watch, doubt, is_reported })
    }
}

/// Returns when the last keeper that held this lock let it go.
fn last_released(lock: &Path) -> Option<Timestamp> {
    lock.metadata().and_then(|lock| lock.modified()).ok().map(Timestamp::from)
}

/// Returns the names of the files to which a command line sends its output, separated by spaces.
fn output_files(line: &str) -> String {
    let mut files = Vec::new();
    for command in shell::commands(line) {
        if command.program() == "tee" {
            files.extend_from_slice(command.arguments());
        }
        files.extend(command.outputs);
    }
    files.join(" ")
}

/// How likely it is that a call made a difference, and why it may have been the user all the same.
struct Claim<'a> {
    strength: u8,
    watch: &'a StoredWatch,
    doubt: Option<&'static str>,
    /// Whether the change is likely enough to be the call's for its result to name the file.
    is_reported: bool,
}

/// What else bears on a claim: the layout of the workspace's repository, and the user's own commands.
pub struct AttributionContext<'a> {
    workspace: &'a Path,
    rest_of_repository: Option<&'a (PathBuf, Vec<PathBuf>)>,
    of_other_worktrees: OnceCell<BTreeSet<PathBuf>>,
    /// When the latest command that the user typed into hakase was running here.
    user_command: Option<RangeInclusive<i64>>,
}

impl<'a> AttributionContext<'a> {
    /// Creates the context. `rest_of_repository` is the top of the work tree, with the places in it that any
    /// command can write. `user_lock` is made anew for each command of the user's.
    pub fn new(
        workspace: &'a Path,
        rest_of_repository: Option<&'a (PathBuf, Vec<PathBuf>)>,
        user_lock: &Path,
    ) -> Self {
        let began = user_lock.metadata().and_then(|lock| lock.created()).ok().map(Timestamp::from);
        let ended = if is_locked(user_lock) { Some(Timestamp(i64::MAX)) } else { last_released(user_lock) };
        let user_command = began.zip(ended).map(|(began, ended)| began.0..=ended.0);
        Self { workspace, rest_of_repository, of_other_worktrees: OnceCell::new(), user_command }
    }

    /// Returns whether the command with this text could have made the change. Other agents and people work beside a
    /// command in the same repository, and their changes are not its own.
    fn could_command_make(&self, change: &Change, text: &str) -> bool {
        let path = self.workspace.join(&change.path);
        let is_in_rest = self.rest_of_repository.is_some_and(|(top, writable)| {
            path.starts_with(top) && !writable.iter().any(|root| path.starts_with(root))
        });
        let others =
            || self.of_other_worktrees.get_or_init(|| references::of_other_worktrees(self.workspace));
        let is_others = change.after.is_some() && git::is_in_git_folder(&path) && others().contains(&path);
        // Other sessions add and remove their worktrees and branches at any time.
        let is_named = || text.contains("hakase") || text.contains(".git");
        let is_of_other_session =
            (change.after.is_some() || !is_named()) && references::is_of_other_session(&path, self.workspace);
        !is_others && !is_of_other_session && (!is_in_rest || shell::changes_work_tree(text))
    }
}

/// Records each difference for the likeliest of the calls that could have made it. The rest are the user's.
/// `on_named` is given each change that its call's result will name.
pub fn assign(
    tx: &SnapshotTx,
    differences: &[Difference],
    candidates: &[Candidate],
    context: &AttributionContext,
    on_named: &mut dyn FnMut(&CallId, &Change),
) -> Result<()> {
    for difference @ Difference { change, .. } in differences {
        let claims: Vec<Claim> =
            candidates.iter().filter_map(|candidate| candidate.claim(difference, context)).collect();
        let best = claims.iter().map(|claim| claim.strength).max();
        let mut sessions = Vec::new();
        for Claim { watch, doubt, is_reported, .. } in
            claims.iter().filter(|claim| Some(claim.strength) == best)
        {
            if !sessions.contains(&&watch.session) {
                sessions.push(&watch.session);
                let doubt = change.doubt.as_deref().or(*doubt).or(interleaving_doubt(tx, watch, change)?);
                tx.add_change(&watch.session, &watch.call, change, doubt)?;
            }
            if *is_reported && difference.is_noteworthy && !is_about_folder(change) {
                tx.add_call_path(&watch.call, &change.path)?;
                on_named(&watch.call, change);
            }
        }
    }
    Ok(())
}

/// Returns a doubt if the user has committed between two of the turn's commits. The later commit must not be taken
/// back alone.
fn interleaving_doubt(tx: &SnapshotTx, watch: &StoredWatch, change: &Change) -> Result<Option<&'static str>> {
    if !change.path.ends_with("logs/HEAD") {
        return Ok(None);
    }
    let earlier = tx.change(&watch.session, &change.path)?;
    let is_interleaved =
        earlier.is_some_and(|earlier| earlier.after != change.before || earlier.doubt.is_some());
    Ok(is_interleaved.then_some("you used the repository during the turn"))
}
