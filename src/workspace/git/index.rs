//! Reads a repository's index, which tells us the files whose contents git already holds.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gix_index::entry::{Flags, Mode, Stage};
use ignore::gitignore::Gitignore;

use super::{ObjectId, Settings, common_folder, folder_of};
use crate::messages::Digest;
use crate::workspace::{Status, ignored};

/// A file with one of these attributes cannot be restored from its blob alone.
const CONVERSIONS: &[&str] = &["filter=", "ident", "working-tree-encoding="];

/// The index of one work tree, as it was when it was read.
pub struct Index {
    top: PathBuf,
    file: PathBuf,
    stamp: i64,
    entries: gix_index::File,
    /// The folder with the blobs.
    pub objects: PathBuf,
    /// Whether some blobs lie in another repository, which may lose them.
    borrows_objects: bool,
    /// The files that git converts, such as those of Git LFS.
    converted: Vec<Gitignore>,
    submodules: Vec<PathBuf>,
}

impl Index {
    /// Reads the index. Returns `None` if nothing has been added yet, or if the index is damaged.
    pub fn of_work_tree(top: &Path) -> Option<Self> {
        let folder = folder_of(top)?;
        let file = folder.join("index");
        let common = common_folder(&folder);
        let stamp = Status::at(&file)?.stamp;
        let entries = load(&file, &common)?;

        let mut converted = Vec::from_iter(conversions(top, &common.join("info/attributes")));
        let mut submodules = Vec::new();
        for entry in entries.entries() {
            let name = entry.path(&entries);
            let path = || top.join(std::ffi::OsStr::from_bytes(name));
            if entry.mode == Mode::COMMIT {
                submodules.push(path());
            } else if name.ends_with(b".gitattributes") {
                converted.extend(conversions(path().parent().unwrap_or(top), &path()));
            }
        }
        let objects = common.join("objects");
        let borrows_objects = objects.join("info/alternates").exists();
        Some(Self {
            top: top.to_owned(),
            file,
            stamp,
            entries,
            objects,
            borrows_objects,
            converted,
            submodules,
        })
    }

    /// Returns a digest of what is staged in an index file. It leaves out the times that each `git status`
    /// refreshes.
    pub fn digest_of_staged(file: &Path, common: &Path) -> Option<Digest> {
        let entries = load(file, common)?;
        let mut staged = Vec::new();
        for entry in entries.entries() {
            staged.extend_from_slice(entry.path(&entries));
            staged.extend_from_slice(entry.id.as_bytes());
            staged.extend_from_slice(&(entry.mode.bits() ^ entry.stage_raw()).to_le_bytes());
        }
        Some(Digest::of(&staged))
    }

    /// Returns whether the index file is unchanged since it was read.
    pub fn is_current(&self) -> bool {
        Status::at(&self.file).is_some_and(|status| status.stamp == self.stamp)
    }

    pub fn submodules(&self) -> &[PathBuf] {
        &self.submodules
    }

    /// Returns the blob that is staged for this file. The file may have been edited since.
    pub fn blob(&self, file: &Path) -> Option<ObjectId> {
        self.entry(file).map(|entry| entry.id)
    }

    /// Returns the staged blob, if the repository itself holds it and it needs no conversion.
    pub fn restorable_blob(&self, file: &Path) -> Option<ObjectId> {
        self.blob(file).filter(|_| self.can_restore(file))
    }

    /// Returns the [restorable blob](Self::restorable_blob), if the file has not been touched since git read
    /// it.
    pub fn unchanged_blob(&self, file: &Path, now: &Metadata) -> Option<ObjectId> {
        let entry = self.entry(file)?;
        (self.has_stat_of(entry, now) && self.can_restore(file)).then_some(entry.id)
    }

    /// Returns whether the file has not been touched since git read it.
    pub fn is_untouched(&self, file: &Path, now: &Metadata) -> bool {
        self.entry(file).is_some_and(|entry| self.has_stat_of(entry, now))
    }

    /// Returns each staged file with its blob, except the files with conflicts.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, ObjectId)> {
        let entries = self.entries.entries().iter().filter(|entry| entry.stage() == Stage::Unconflicted);
        entries.map(|entry| (self.path_of(entry), entry.id))
    }

    /// Returns the files with merge conflicts, each up to three times.
    pub fn conflicts(&self) -> impl Iterator<Item = PathBuf> {
        let entries = self.entries.entries().iter().filter(|entry| entry.stage() != Stage::Unconflicted);
        entries.map(|entry| self.path_of(entry))
    }

    /// Returns whether the index has this file, with or without a conflict.
    pub fn tracks(&self, file: &Path) -> bool {
        self.name(file).is_some_and(|name| self.entries.entry_index_by_path(name.into()).is_ok())
    }

    /// Returns whether a sparse checkout leaves this file out of the work tree.
    pub fn is_left_out(&self, file: &Path) -> bool {
        self.entry(file).is_some_and(|entry| entry.flags.contains(Flags::SKIP_WORKTREE))
    }

    fn path_of(&self, entry: &gix_index::Entry) -> PathBuf {
        self.top.join(std::ffi::OsStr::from_bytes(entry.path(&self.entries)))
    }

    fn has_stat_of(&self, entry: &gix_index::Entry, now: &Metadata) -> bool {
        let recorded = &entry.stat;
        let indexed = self.entries.timestamp();
        // The index keeps the low 32 bits of each number.
        let is_untouched = (recorded.mtime.secs, recorded.mtime.nsecs)
            == (now.mtime() as u32, now.mtime_nsec() as u32)
            && (recorded.ctime.secs, recorded.ctime.nsecs) == (now.ctime() as u32, now.ctime_nsec() as u32)
            && recorded.ino == now.ino() as u32
            && u64::from(recorded.size) == now.len();
        // A write in the same tick as git's own would have left these times as they are.
        let is_older =
            (now.mtime(), now.mtime_nsec()) < (indexed.unix_seconds(), indexed.nanoseconds().into());
        is_untouched && is_older
    }

    pub fn tracks_something_in(&self, folder: &Path) -> bool {
        self.name(&folder.join(""))
            .is_some_and(|prefix| self.entries.prefixed_entries(prefix.into()).is_some())
    }

    fn can_restore(&self, file: &Path) -> bool {
        let is_converted =
            |rules: &Gitignore| file.starts_with(rules.path()) && rules.matched(file, false).is_ignore();
        !self.borrows_objects && !self.converted.iter().any(is_converted)
    }

    fn entry(&self, file: &Path) -> Option<&gix_index::Entry> {
        let entry = self.entries.entry_by_path_and_stage(self.name(file)?.into(), Stage::Unconflicted)?;
        (!entry.flags.contains(Flags::INTENT_TO_ADD)).then_some(entry)
    }

    /// Returns the path relative to the top of the work tree, as the index stores it.
    fn name<'a>(&self, path: &'a Path) -> Option<&'a [u8]> {
        path.as_os_str().as_bytes().strip_prefix(self.top.as_os_str().as_bytes())?.strip_prefix(b"/")
    }
}

fn load(file: &Path, common: &Path) -> Option<gix_index::File> {
    Status::at(file).filter(Status::is_file)?;
    let hash = match Settings::read(&common.join("config")).last("extensions.objectformat") {
        Some("sha256") => gix_hash::Kind::Sha256,
        _ => gix_hash::Kind::Sha1,
    };
    let skips_checksum = true;
    // The parser panics on some damaged files, and a command can damage this one.
    std::panic::catch_unwind(|| gix_index::File::at(file, hash, skips_checksum, Default::default()).ok())
        .ok()?
}

/// Returns the patterns in an attributes file that ask for a conversion, if it has any.
fn conversions(folder: &Path, attributes: &Path) -> Option<Gitignore> {
    let text = ignored::read_text(attributes);
    let converts = |word: &str| CONVERSIONS.iter().any(|start| word.starts_with(start));
    let lines = text.lines().filter(|line| line.split_whitespace().skip(1).any(converts));
    let rules = ignored::compile(folder, lines.filter_map(|line| line.split_whitespace().next()));
    (!rules.is_empty()).then_some(rules)
}
