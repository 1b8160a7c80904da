//! Merges a sub-agent's worktree into the workspace, as a call that the journal and undo record like any other.
//!
//! Git works the result out, and nothing is written unless all of it can be. The intent holds the workspace's files
//! before and after, as two commits. After a crash, the difference between those is merged with the files as they are
//! then, which finishes the work, repeats none of it, and keeps what the user has edited meanwhile.

mod files;

use super::{ToolContext, ToolError};
use crate::config::Worktree;
use crate::journal;
use crate::messages::text::{clip, count, head};
use crate::messages::{Effect, FileChange, ToolResult};
use crate::worktrees::{self, Contents, Git, Merge};

/// How often a merge begins again because a file has changed under it.
const MAX_ATTEMPTS: usize = 5;
/// The model is given this many characters of a commit's name.
const COMMIT_CHARS: usize = 12;

/// What has become of a sub-agent's worktree.
pub struct Merged {
    pub result: ToolResult,
    /// The worktree's record, if its checkout holds nothing that its branch or the workspace lacks.
    pub removable: Option<Worktree>,
}

/// Why a merge was not made.
enum Obstacle {
    Conflict(Merge),
    Other(ToolError),
}

impl From<ToolError> for Obstacle {
    fn from(error: ToolError) -> Self {
        Self::Other(error)
    }
}

impl From<worktrees::Error> for Obstacle {
    fn from(error: worktrees::Error) -> Self {
        Self::Other(error.into())
    }
}

impl From<worktrees::Error> for ToolError {
    fn from(error: worktrees::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Commits a sub-agent's work to its branch and, if it `is_complete`, merges it. `context` is for the workspace.
pub async fn merge_worktree(
    context: &ToolContext,
    checkout: &Git,
    worktree: Worktree,
    is_complete: bool,
) -> journal::Result<Merged> {
    let folder = worktree.folder.display().to_string();
    match commit_and_merge(context, checkout, worktree, is_complete).await {
        Ok(merged) => Ok(merged),
        Err(ToolError::Journal(error)) => Err(error),
        Err(problem) => {
            let lead = if context.stored_intent()?.is_some() {
                "The merge stopped partway"
            } else {
                "Its worktree could not be merged"
            };
            let text = format!("{lead}: {problem}\nTell the user that its files are in {folder}.");
            Ok(Merged { result: ToolResult::failure(text), removable: None })
        }
    }
}

async fn commit_and_merge(
    context: &ToolContext,
    checkout: &Git,
    mut worktree: Worktree,
    is_complete: bool,
) -> Result<Merged, ToolError> {
    if worktrees::is_in_mid_operation(checkout).await? {
        return Err("it has left a rebase unfinished, or a conflict unresolved.".into());
    }
    let tip = worktrees::commit(checkout, &worktree, &format!("The work of {}", context.agent), true).await?;
    let where_it_is = format!(
        "Its work is on the branch {branch}, and `git diff {} {branch}` shows it.",
        head(&worktree.base, COMMIT_CHARS),
        branch = worktree.branch
    );
    let mut result = if !is_complete && tip == worktree.base {
        ToolResult::success("It had changed nothing in its worktree.")
    } else if !is_complete {
        ToolResult::failure(format!("Nothing was merged. {where_it_is} A follow-up goes on from there."))
    } else {
        match merge(context, checkout, &worktree.base, &tip).await {
            Ok(changes) => {
                worktree = worktrees::mark_merged(&worktree, tip)?;
                success(changes)
            }
            Err(Obstacle::Other(ToolError::Journal(error))) => return Err(error.into()),
            Err(obstacle) => {
                let lead = if context.stored_intent()?.is_some() {
                    "The merge stopped partway"
                } else {
                    "Nothing was merged"
                };
                ToolResult::failure(format!("{lead}: {} {where_it_is}", obstacle.describe()))
            }
        }
    };
    let unsaved = if result.ok && is_complete {
        files::copy_uncommitted(context, checkout, &worktree, &mut result).await?
    } else {
        worktrees::unsaved_work(checkout, &worktree).await?
    };
    if let Some(unsaved) = &unsaved {
        result.text +=
            &format!(" Tell the user that {} is kept, since it has {unsaved}.", worktree.folder.display());
    }
    Ok(Merged { result, removable: unsaved.is_none().then_some(worktree) })
}

/// Merges what `tip` has changed since `base`, or finishes the merge that the call has begun. Returns all its changes.
async fn merge(
    context: &ToolContext,
    checkout: &Git,
    base: &str,
    tip: &str,
) -> Result<Vec<FileChange>, Obstacle> {
    let git = context.services.git()?;
    let (base, tip, begun) = match context.stored_intent().map_err(ToolError::from)? {
        Some(Effect::Merge { before, after, changes }) => {
            files::discard_drafts(context, &changes);
            (before, after, Some(changes))
        }
        _ => (base.to_owned(), tip.to_owned(), None),
    };
    for _ in 0..MAX_ATTEMPTS {
        let merge = Merge::of(&git, &base, &tip).await?;
        if !merge.conflicts.is_empty() {
            return Err(Obstacle::Conflict(merge));
        }
        let mut merged_files = merge.files(&git).await?;
        // A file that the sub-agent has only taken out of git must stay on disk.
        merged_files.retain(|file| {
            let own = checkout.top.join(file.path.strip_prefix(&git.top).unwrap_or(&file.path));
            file.contents != Contents::Deleted || !own.is_file()
        });
        let has_intent = begun.is_some();
        let write = move |context: &ToolContext| files::write_all(context, &merge, merged_files, has_intent);
        if let Some(changes) = context.with_file_timeout(write).await? {
            return Ok(begun.unwrap_or(changes));
        }
    }
    Err(ToolError::from("the files keep changing.").into())
}

fn success(changes: Vec<FileChange>) -> ToolResult {
    let text = match changes.len() {
        0 => "Its worktree had nothing to merge.".to_owned(),
        number => format!("Its worktree is merged, which has changed {}.", count(number, "file")),
    };
    let changed = changes.iter().map(|change| change.path.clone()).collect();
    ToolResult { changed, changes, ..ToolResult::success(text) }
}

impl Obstacle {
    /// Returns the cause, as the end of a sentence, and what the model can do.
    fn describe(&self) -> String {
        match self {
            Self::Conflict(Merge { before, after, conflicts, .. }) => format!(
                "there is a conflict in {}. `git diff-tree -p --binary {} {} | git apply` brings all its changes in, \
                 with conflict markers for you to resolve.",
                clip(&conflicts.join(", "), 1_000),
                head(before, COMMIT_CHARS),
                head(after, COMMIT_CHARS)
            ),
            Self::Other(problem) => format!("{}.", problem.to_string().trim_end_matches('.')),
        }
    }
}
