//! Reads git repositories without running git, whose settings a command may have made dangerous.

mod config;
mod index;
mod layout;

use std::path::Path;

pub use config::{Setting, Settings};
pub use gix_hash::ObjectId;
use gix_object::Find;
pub use index::Index;
pub use layout::{Repository, common_folder, folder_of, is_git_folder, is_in_git_folder, is_object_store};

/// Whether this is the id that git gives these contents.
pub fn is_blob_of(id: ObjectId, contents: &[u8]) -> bool {
    gix_object::compute_hash(id.kind(), gix_object::Kind::Blob, contents).is_ok_and(|found| found == id)
}

/// Reads blobs from a folder that is laid out like `.git/objects`.
pub struct ObjectStore(gix_odb::Handle);

impl ObjectStore {
    /// `example` tells which hash the store uses.
    pub fn open(folder: &Path, example: ObjectId) -> Option<Self> {
        gix_odb::at(folder, example.kind()).ok().map(Self)
    }

    /// `None` if the blob is missing or damaged.
    pub fn read(&self, id: ObjectId) -> Option<Vec<u8>> {
        let mut buffer = Vec::new();
        let contents = self.0.try_find(&id, &mut buffer).ok()??.data;
        is_blob_of(id, contents).then(|| contents.to_vec())
    }
}
