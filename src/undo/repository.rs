//! Decides what an undo does to a git repository, whose files make sense only together.
//!
//! Its branches, `HEAD` and index go back as a whole or not at all. If the user has committed or switched since the
//! turn, they stay, and so do the files that the turn's own commit or checkout explains.

use std::fs;
use std::path::{Path, PathBuf};

use super::difference::LOST_OBJECTS;
use super::revert::{Action, Step};
use super::store::Retriever;
use super::version::{Contents, Version};
use crate::messages::{CallId, Digest};
use crate::workspace::git::{self, Index};

const USED_SINCE: &str = "the repository has been used since";
const SHORT_COMMIT: usize = 7;

/// What the turn did to one repository.
pub struct RepositoryPlan {
    /// The absolute path of its git folder.
    pub folder: PathBuf,
    /// The steps for the files in that folder, which are not named to the user.
    pub steps: Vec<Step>,
    /// The action for the repository as a whole. `Remove` is for one that the turn created.
    pub action: Action,
    /// Which references go where, in words for the user.
    pub moves: Vec<String>,
}

/// Returns the outermost git folder that this path is or lies in.
pub fn folder_holding(path: &Path) -> Option<&Path> {
    let is_git_folder = |folder: &&Path| {
        // The `.git` of a submodule or a linked worktree is an ordinary file.
        (folder.ends_with(".git") && !folder.is_file()) || git::is_git_folder(folder)
    };
    path.ancestors().filter(is_git_folder).last()
}

impl RepositoryPlan {
    /// Plans the undo of one repository. `steps` come with the actions that their files would get on their own.
    /// `scratch` is a folder for temporary files.
    pub fn new(folder: PathBuf, mut steps: Vec<Step>, retriever: &Retriever, scratch: &Path) -> Self {
        let name = |step: &Step| step.path.strip_prefix(&folder).unwrap_or(&step.path).to_owned();
        let is_pending = |step: &Step| step.action != Action::Nothing;
        let is_new =
            steps.iter().any(|step| step.path == folder && step.before.is_none() && is_pending(step));
        let has_unseen_history = is_new
            && folder.join("logs/HEAD").exists()
            && steps.iter().all(|step| name(step) != Path::new("logs/HEAD"));
        let moves_references = steps.iter().any(|step| is_reference(&name(step)));
        for step in steps.iter_mut().filter(|step| is_index(&name(step))) {
            step.action = decide_index(step, retriever, scratch);
        }
        // What the user has staged since would be lost with the index that a moved branch needs.
        let is_essential = |name: &Path| is_reference(name) || (moves_references && is_index(name));
        let was_used_since = has_unseen_history
            || steps
                .iter()
                .any(|step| is_essential(&name(step)) && !step.is_about_folder() && !step.action.reverts());

        for step in &mut steps {
            let name = name(step);
            let is_deleted = step.after.is_none() && step.action == Action::Restore;
            let is_safe_alone = is_deleted && (name.starts_with("refs") || name.starts_with("logs/refs"));
            step.action = match &step.action {
                _ if is_lost_objects(&step.path) => Action::Restore,
                _ if was_used_since && !is_safe_alone => Action::Nothing,
                _ if is_incidental(&name) && !is_deleted => Action::Nothing,
                other => other.clone(),
            };
        }
        let changes_something = steps
            .iter()
            .any(|step| matches!(step.action, Action::Restore | Action::Remove) && !step.is_about_folder());
        let obstacle = steps.iter().find(|step| !step.action.reverts() && !step.is_about_folder());
        let action = match obstacle {
            _ if was_used_since => Action::Keep(USED_SINCE.to_owned()),
            _ if is_new => Action::Remove,
            _ if changes_something => Action::Restore,
            Some(step) => step.action.clone(),
            None => Action::Nothing,
        };
        let moves =
            steps.iter().filter(|step| !is_new && step.action != Action::Nothing && step.action.reverts());
        let moves = moves.filter_map(|step| describe_move(&name(step), step, retriever)).collect();
        Self { folder, steps, action, moves }
    }

    /// Keeps the files of the work tree as they are, if reverting them without the repository would lay one
    /// commit's files over another.
    pub fn keep_work_tree_files(&self, files: &mut [Step]) {
        let has_moved_head =
            self.steps.iter().any(|step| step.path.ends_with("HEAD") && !step.path.ends_with("origin/HEAD"));
        if self.action != Action::Keep(USED_SINCE.to_owned()) || !has_moved_head {
            return;
        }
        let is_in_work_tree = |path: &Path| {
            let nearest = path.ancestors().skip(1).find_map(git::folder_of);
            nearest.is_some_and(|own| own.starts_with(&self.folder))
        };
        for step in files.iter_mut().filter(|step| matches!(step.action, Action::Restore | Action::Remove)) {
            // Git has no copy of such a file, so bringing it back cannot clash with a commit.
            let is_only_copy = step.after.is_none()
                && step.before.as_ref().is_some_and(|before| matches!(before.contents, Contents::Stored(_)));
            if !is_only_copy && is_in_work_tree(&step.path) {
                step.action =
                    Action::Keep(format!("the turn moved HEAD, and {USED_SINCE}; --all reverts it too"));
            }
        }
    }

    /// Returns the folders of objects that the restored files may point into.
    pub fn object_stores(&self) -> Vec<PathBuf> {
        let restored = self.steps.iter().filter(|step| step.action == Action::Restore);
        let mut stores: Vec<PathBuf> = restored
            .flat_map(|step| step.path.ancestors().take_while(|folder| folder.starts_with(&self.folder)))
            .map(|folder| folder.join("objects"))
            .collect();
        stores.sort();
        stores.dedup();
        stores
    }
}

/// Returns whether this is the made-up path which records that objects are gone, and stands for no file.
pub fn is_lost_objects(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with("objects")) && path.ends_with(LOST_OBJECTS)
}

fn is_reference(name: &Path) -> bool {
    let has = |part: &str| name.iter().any(|each| each == part);
    !is_incidental(name) && (name.ends_with("HEAD") || (has("refs") && !has("logs")) || has("reftable"))
}

/// Returns whether this is a file that a fetch, a push or any git command leaves behind. Undo cannot take back what
/// the remote has.
fn is_incidental(name: &Path) -> bool {
    name.iter().any(|part| part == "remotes")
        || name.extension().is_some_and(|ending| ending == "lock")
        || ["FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "gc.log", "gc.pid", "info/refs"]
            .iter()
            .any(|each| name.ends_with(each))
}

fn is_index(name: &Path) -> bool {
    name.ends_with("index") && name.iter().all(|part| part != "refs")
}

/// Decides on the action for git's index. Any `git status` rewrites the index, so only what it stages is compared.
fn decide_index(step: &Step, retriever: &Retriever, scratch: &Path) -> Action {
    let common = git::common_folder(step.path.parent().unwrap_or(&step.path));
    let staged = |version: &Option<Version>| -> Option<Digest> {
        let copy = scratch.join(format!("index-{}", CallId::random()));
        fs::write(&copy, retriever.read(version.as_ref()?)?).ok()?;
        let digest = Index::digest_of_staged(&copy, &common);
        let _ = fs::remove_file(copy);
        digest
    };
    let now = Index::digest_of_staged(&step.path, &common);
    match &step.action {
        Action::Nothing | Action::Lost(_) => step.action.clone(),
        _ if now.is_some() && now == staged(&step.before) => Action::Nothing,
        Action::Keep(_) if step.doubt.is_none() && now.is_some() && now == staged(&step.after) => {
            if step.before.is_some() { Action::Restore } else { Action::Remove }
        }
        other => other.clone(),
    }
}

/// Describes how undo moves a reference. The text names the commit that is left behind, so that the user can get it
/// back.
fn describe_move(name: &Path, step: &Step, retriever: &Retriever) -> Option<String> {
    let is_head = name == Path::new("HEAD")
        || (name.starts_with("worktrees") && name.iter().count() == 3 && name.ends_with("HEAD"));
    let title =
        if is_head { "HEAD" } else { name.to_str()?.strip_prefix("refs/")?.trim_start_matches("heads/") };
    let value = |version: &Option<Version>| {
        let text =
            String::from_utf8(retriever.read(version.as_ref().filter(|version| !version.is_folder())?)?)
                .ok()?;
        let branch = text.trim().strip_prefix("ref: refs/heads/").map(str::to_owned);
        Some(branch.unwrap_or_else(|| text.chars().take(SHORT_COMMIT).collect()))
    };
    Some(match (value(&step.before), value(&step.after)) {
        (Some(before), Some(after)) => format!("{title} goes back from {after} to {before}"),
        (Some(before), None) => format!("{title} comes back at {before}"),
        (None, Some(after)) => format!("{title} leaves {after}"),
        (None, None) => return None,
    })
}
