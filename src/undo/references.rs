//! Records git's references by their values, so that it makes no difference when git packs them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::difference::Difference;
use super::scan::Scanner;
use super::version::{Contents, Version};
use crate::config::Worktree;
use crate::journal::Result;
use crate::journal::snapshots::{Change, SnapshotTx};
use crate::messages::Timestamp;
use crate::workspace::git::{self, references};
use crate::workspace::{Status, read_no_follow};

impl Scanner {
    /// Brings the record of this git folder's references up to date, and returns the differences.
    pub(super) fn compare_references(&self, tx: &SnapshotTx, folder: &Path) -> Result<Vec<Difference>> {
        let mut current = references::all(folder);
        let mut changes = Vec::new();
        for (name, before) in tx.files_below(self.name(&folder.join("refs")))? {
            if matches!(Version::parse(&before).contents, Contents::Reference(_)) {
                let after = current.remove(&self.workspace.join(&name));
                changes.push((name, Some(before), after));
            }
        }
        changes.extend(
            current.into_iter().map(|(path, value)| (self.name(&path).to_owned(), None, Some(value))),
        );

        let mut differences = Vec::new();
        for (name, before, value) in changes {
            let after = value.map(|value| Version::reference(value).to_string());
            match &after {
                _ if before == after => continue,
                Some(version) => tx.put_file(&name, 0, version)?,
                None => {
                    tx.remove_file(&name)?;
                }
            }
            let path = self.workspace.join(&name);
            let holders = [path.clone(), folder.join(references::PACKED)];
            let nearest_folder = path.ancestors().skip(1).find_map(Status::at);
            let changed =
                nearest_folder.into_iter().chain(holders.iter().filter_map(|file| Status::at(file)));
            let at =
                changed.map(|status| status.changed).max_by_key(|at| at.0).unwrap_or_else(Timestamp::now);
            differences.push(Difference {
                change: Change { path: name, before, after, doubt: None },
                at,
                is_noteworthy: false,
            });
        }
        Ok(differences)
    }
}

/// Returns the parts of a shared git folder that belong to other worktrees: their heads, indexes and branches.
pub fn of_other_worktrees(workspace: &Path) -> BTreeSet<PathBuf> {
    let Some(own) = workspace.ancestors().find_map(git::folder_of) else { return BTreeSet::new() };
    let common = git::common_folder(&own);
    let mut parts = BTreeSet::new();
    let text = |file: PathBuf| {
        String::from_utf8_lossy(&read_no_follow(&file, 4096).unwrap_or_default()).trim().to_owned()
    };
    let linked =
        std::fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten().map(|entry| entry.path());
    // A worktree may be the agent's own if it lies in the workspace, or if it seems to be gone, as one in the
    // private `/tmp` does.
    let is_apart = |folder: &PathBuf| {
        let mark = folder.join(text(folder.join("gitdir")));
        mark.exists() && !mark.starts_with(workspace)
    };
    for folder in linked.filter(is_apart).chain([common.clone()]).filter(|folder| *folder != own) {
        parts.extend(["HEAD", "index", "logs/HEAD"].map(|name| folder.join(name)));
        if let Some(branch) = text(folder.join("HEAD")).strip_prefix("ref: ") {
            parts.extend([common.join(branch), common.join("logs").join(branch)]);
        }
    }
    parts
}

/// Returns whether this path in a git folder belongs to a worktree or a branch that hakase has made for another
/// workspace.
pub fn is_of_other_session(path: &Path, workspace: &Path) -> bool {
    let text = path.to_string_lossy();
    let after =
        |lead: String| text.rsplit_once(&lead).map(|(_, rest)| rest.split('/').next().unwrap_or(rest));
    let name = after(format!("/refs/heads/{}", Worktree::BRANCH_PREFIX))
        .or_else(|| after(format!("/worktrees/{}", Worktree::FOLDER_PREFIX)));
    let is_own = |name: &str| {
        git::top_of(workspace).is_some_and(|top| top.ends_with(format!("{}{name}", Worktree::FOLDER_PREFIX)))
    };
    name.is_some_and(|name| !is_own(name))
}
