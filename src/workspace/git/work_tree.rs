//! Works out what `git status` would say of a workspace, as far as that can be done in a moment.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gix_object::FindExt;

use super::{Index, ObjectId, ObjectStore, Repository, folder_of, is_blob_of, references};
use crate::workspace::{read_no_follow, read_text, walk_of_project};

/// The comparison of the files stops after this long.
const TIME_LIMIT: Duration = Duration::from_millis(150);
/// A larger file that has been touched counts as modified without being read.
const MAX_COMPARED_BYTES: u64 = 4 << 20;
const RECENT_COMMITS: usize = 3;
/// The files in a git folder that show an unfinished operation.
const OPERATIONS: [(&str, &str); 6] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_LOG", "bisect"),
];

/// The branch of a work tree and its uncommitted work. The files are those in the workspace, and are named from there.
#[derive(Debug, Default)]
pub struct WorkTreeStatus {
    /// This is `None` if `HEAD` is detached.
    pub branch: Option<String>,
    pub operation: Option<&'static str>,
    /// The short ids and the subjects of the latest commits.
    pub recent_commits: Vec<String>,
    pub conflicts: Vec<String>,
    pub staged: Vec<String>,
    pub modified: Vec<String>,
    pub untracked: Vec<String>,
    /// Whether every file was compared.
    pub is_complete: bool,
}

impl WorkTreeStatus {
    /// Returns `None` outside a repository.
    pub fn of(workspace: &Path, is_closed: &dyn Fn(&Path) -> bool) -> Option<Self> {
        let deadline = Instant::now() + TIME_LIMIT;
        let Repository { top, common } = Repository::discover(workspace)?;
        let folder = folder_of(&top)?;
        let head = read_text(&folder.join("HEAD"));
        let reference = head.trim().strip_prefix("ref: ");
        let commit =
            reference.map_or(Some(head.trim().to_owned()), |name| references::value(&common.join(name)));
        let commit: Option<ObjectId> = commit.and_then(|id| id.parse().ok());
        let objects = commit.and_then(|id| ObjectStore::open(&common.join("objects"), id));
        let history = objects.as_ref().zip(commit);

        let index = Index::of_work_tree(&top);
        let mut comparison = Comparison { deadline, index: index.as_ref(), is_complete: true };
        let committed = history.map(|(objects, commit)| comparison.committed_files(objects, commit, &top));
        let names = |paths: BTreeSet<PathBuf>| {
            let open = paths.iter().filter(|path| !is_closed(path));
            open.filter_map(|path| Some(path.strip_prefix(workspace).ok()?.display().to_string())).collect()
        };
        Some(Self {
            branch: reference.map(|name| name.trim_start_matches("refs/heads/").to_owned()),
            operation: OPERATIONS.iter().find(|(file, _)| folder.join(file).exists()).map(|(_, name)| *name),
            recent_commits: history
                .map(|(objects, commit)| recent_commits(objects, commit))
                .unwrap_or_default(),
            conflicts: names(index.iter().flat_map(Index::conflicts).collect()),
            staged: names(comparison.staged(committed.unwrap_or_default())),
            modified: names(comparison.modified(workspace)),
            untracked: names(comparison.untracked(workspace)),
            is_complete: comparison.is_complete,
        })
    }
}

/// Compares the last commit, the index and the files on disk, until its time is up.
struct Comparison<'a> {
    deadline: Instant,
    index: Option<&'a Index>,
    is_complete: bool,
}

impl Comparison<'_> {
    fn has_time(&mut self) -> bool {
        self.is_complete &= Instant::now() < self.deadline;
        self.is_complete
    }

    fn committed_files(
        &mut self,
        objects: &ObjectStore,
        commit: ObjectId,
        top: &Path,
    ) -> HashMap<PathBuf, ObjectId> {
        let mut files = HashMap::new();
        let mut buffer = Vec::new();
        let root = objects.0.find_commit(&commit, &mut buffer).map(|commit| (top.to_owned(), commit.tree()));
        self.is_complete &= root.is_ok();
        let mut trees = Vec::from_iter(root.ok());
        while let Some((folder, id)) = trees.pop().filter(|_| self.has_time()) {
            let Ok(tree) = objects.0.find_tree(&id, &mut buffer) else {
                self.is_complete = false;
                break;
            };
            for entry in tree.entries {
                let path = folder.join(entry.filename.to_string());
                if entry.mode.is_tree() {
                    trees.push((path, entry.oid.to_owned()));
                } else {
                    files.insert(path, entry.oid.to_owned());
                }
            }
        }
        files
    }

    fn staged(&mut self, mut committed: HashMap<PathBuf, ObjectId>) -> BTreeSet<PathBuf> {
        let Some(index) = self.index.filter(|_| self.is_complete) else { return BTreeSet::new() };
        let differs = |(path, blob): &(PathBuf, ObjectId)| committed.remove(path) != Some(*blob);
        let mut staged: BTreeSet<PathBuf> = index.files().filter(differs).map(|(path, _)| path).collect();
        staged.extend(committed.into_keys().filter(|path| !index.tracks(path)));
        staged
    }

    fn modified(&mut self, workspace: &Path) -> BTreeSet<PathBuf> {
        let Some(index) = self.index else { return BTreeSet::new() };
        let files =
            index.files().filter(|(path, _)| path.starts_with(workspace)).take_while(|_| self.has_time());
        files.filter(|(path, blob)| is_modified(index, path, *blob)).map(|(path, _)| path).collect()
    }

    /// Returns the files that git does not know. A folder that holds only such files stands for them.
    fn untracked(&mut self, workspace: &Path) -> BTreeSet<PathBuf> {
        let index = self.index;
        let is_known =
            |path: &Path| index.is_some_and(|index| index.tracks(path) || index.tracks_something_in(path));
        let submodules = index.map(|index| index.submodules().to_vec()).unwrap_or_default();
        let entries = walk_of_project(workspace, submodules).ignore(false).build().flatten();
        let mut untracked = BTreeSet::new();
        for entry in entries.take_while(|_| self.has_time()) {
            let is_file = entry.file_type().is_some_and(|kind| !kind.is_dir());
            let unknown = entry.path().ancestors().take_while(|path| *path != workspace && !is_known(path));
            untracked.extend(unknown.last().filter(|_| is_file).map(Path::to_owned));
        }
        untracked
    }
}

fn is_modified(index: &Index, path: &Path, blob: ObjectId) -> bool {
    let Ok(now) = path.symlink_metadata() else { return !index.is_left_out(path) };
    if !now.is_file() || index.is_untouched(path, &now) {
        return false;
    }
    let Some(mut bytes) = read_no_follow(path, MAX_COMPARED_BYTES).ok() else { return true };
    if is_blob_of(blob, &bytes) {
        return false;
    }
    // Git may have checked the file out with CRLF.
    bytes.retain(|byte| *byte != b'\r');
    !is_blob_of(blob, &bytes)
}

fn recent_commits(objects: &ObjectStore, head: ObjectId) -> Vec<String> {
    let mut lines = Vec::new();
    let mut next = Some(head);
    let mut buffer = Vec::new();
    while let Some(id) = next.filter(|_| lines.len() < RECENT_COMMITS) {
        let Ok(commit) = objects.0.find_commit(&id, &mut buffer) else { break };
        lines.push(format!("{} {}", id.to_hex_with_len(7), commit.message_summary()));
        next = commit.parents().next();
    }
    lines
}
