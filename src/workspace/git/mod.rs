//! Reads git repositories without running git, whose settings a command may have made dangerous.

mod config;
mod index;
mod layout;
pub mod references;
mod work_tree;

use std::collections::{HashSet, VecDeque};
use std::path::Path;

pub use config::{Setting, Settings};
pub use gix_hash::ObjectId;
use gix_object::{Find, FindExt};
pub use index::Index;
pub use layout::{
    Repository, common_folder, folder_of, is_git_folder, is_in_git_folder, is_object_store, top_of,
};
pub use work_tree::WorkTreeStatus;

/// The most commits that [`ObjectStore::versions_of`] examines.
const MAX_COMMITS: usize = 2_000;

/// Returns whether this is the id that git gives to these contents.
pub fn is_blob_of(id: ObjectId, contents: &[u8]) -> bool {
    gix_object::compute_hash(id.kind(), gix_object::Kind::Blob, contents).is_ok_and(|found| found == id)
}

/// Reads blobs from a folder that is laid out like `.git/objects`.
pub struct ObjectStore(gix_odb::Handle);

impl ObjectStore {
    /// Opens a store. `example` is any id from it, and tells which hash function the store uses.
    pub fn open(folder: &Path, example: ObjectId) -> Option<Self> {
        gix_odb::at(folder, example.kind()).ok().map(Self)
    }

    /// Returns the blobs that a file has had in these commits and their recent ancestors.
    pub fn versions_of(&self, name: &Path, commits: &[ObjectId]) -> HashSet<ObjectId> {
        let mut queue = VecDeque::from(commits.to_vec());
        let mut seen = HashSet::new();
        let mut blobs = HashSet::new();
        let mut buffer = Vec::new();
        while seen.len() < MAX_COMMITS
            && let Some(id) = queue.pop_front()
        {
            if !seen.insert(id) {
                continue;
            }
            let Ok(commit) = self.0.find_commit(&id, &mut buffer) else { continue };
            let tree = commit.tree();
            queue.extend(commit.parents());
            drop(commit);
            blobs.extend(name.iter().try_fold(tree, |tree, step| {
                let entries = self.0.find_tree(&tree, &mut buffer).ok()?.entries;
                entries
                    .iter()
                    .find(|entry| entry.filename == step.as_encoded_bytes())
                    .map(|entry| entry.oid.to_owned())
            }));
        }
        blobs
    }

    /// Returns a blob's contents, or `None` if it is missing or damaged.
    pub fn read(&self, id: ObjectId) -> Option<Vec<u8>> {
        let mut buffer = Vec::new();
        let contents = self.0.try_find(&id, &mut buffer).ok()??.data;
        is_blob_of(id, contents).then(|| contents.to_vec())
    }
}
