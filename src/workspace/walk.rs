//! Lists a folder and everything below it, except build output and git's objects.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::git::{self, Index, ObjectId};
use super::ignored::IgnoreRules;
use super::notifier::Notifier;
use super::{MAX_ENTRIES, Status};

/// The names of folders that a package manager or a build can recreate.
const BUILD_OUTPUT: &str = "node_modules __pycache__ .venv .venv-hakase .tox .nox .next .nuxt .svelte-kit .turbo \
    .parcel-cache .angular .gradle .pytest_cache .mypy_cache .ruff_cache .zig-cache .dart_tool .stack-work dist-newstyle";
/// These may hold sources too, and count as build output only if they are ignored.
const BUILD_OUTPUT_IF_IGNORED: &str = "build dist target _build .build obj zig-out Pods";
/// A folder with one of these files in it is a cache or a virtual environment.
const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
const FOLDERS_FOR_ONE_THREAD: usize = 32;
const MAX_THREADS: usize = 8;

/// A file, link or folder in a listing.
#[derive(Clone, Copy)]
pub struct Entry {
    pub status: Status,
    /// The git object with the same contents, if the index shows that the file is unchanged.
    pub blob: Option<ObjectId>,
}

/// Walks folders, and keeps the watches, ignore rules and indexes from one walk to the next.
#[derive(Default)]
pub struct Walker {
    pub roots: Vec<PathBuf>,
    pub closed: Vec<PathBuf>,
    pub notifier: Option<Notifier>,
    pub ignore_rules: IgnoreRules,
    /// The indexes that have been read, keyed by the top of their work tree.
    indexes: BTreeMap<PathBuf, Arc<Index>>,
}

/// Returns whether a folder looks like build output by its name alone. Use it only for a folder that git does
/// not track.
pub fn is_named_like_build_output(folder: &Path) -> bool {
    is_named(folder, BUILD_OUTPUT) || is_named(folder, BUILD_OUTPUT_IF_IGNORED)
}

/// Returns whether a folder is a cache or holds installed packages, so that nobody's work can be in it.
pub fn is_cache(folder: &Path) -> bool {
    is_named(folder, BUILD_OUTPUT) || MARKERS.iter().any(|marker| folder.join(marker).exists())
}

fn is_named(folder: &Path, names: &str) -> bool {
    folder.file_name().is_some_and(|name| names.split(' ').any(|each| each == name))
}

impl Walker {
    /// Returns the entry of `path` and, for a folder, the entries of everything in it. It stops soon after
    /// [`MAX_ENTRIES`].
    pub fn walk(&mut self, path: &Path) -> Vec<(OsString, Entry)> {
        let mut level = Level::default();
        if let Some(metadata) =
            path.symlink_metadata().ok().filter(|_| self.closed.iter().all(|closed| closed != path))
        {
            level.add(path.to_owned(), &metadata, self.index_above(path).as_ref());
        }
        let mut found = Vec::new();
        let closed = self.closed.clone();
        let walker = Mutex::new(self);
        loop {
            found.append(&mut level.entries);
            if level.folders.is_empty() || found.len() > MAX_ENTRIES {
                return found;
            }
            level = list_all(&level.folders, &closed, &walker);
        }
    }

    /// Returns the index of the nearest repository that holds this path.
    pub fn index_above(&mut self, path: &Path) -> Option<Arc<Index>> {
        let root = self.root_of(path)?.to_owned();
        let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&root));
        let top = folders.find(|folder| folder.join(".git").exists())?;
        self.index_of(top)
    }

    pub fn root_of(&self, path: &Path) -> Option<&Path> {
        self.roots.iter().map(PathBuf::as_path).find(|root| path.starts_with(root))
    }

    pub fn is_ignored(&mut self, path: &Path, is_folder: bool) -> bool {
        let root = self.root_of(path).map(Path::to_owned);
        root.is_some_and(|root| self.ignore_rules.is_ignored(&root, path, is_folder))
    }

    pub fn index_of(&mut self, top: &Path) -> Option<Arc<Index>> {
        if !self.indexes.get(top).is_some_and(|index| index.is_current()) {
            self.indexes.remove(top);
            self.indexes.insert(top.to_owned(), Arc::new(Index::of_work_tree(top)?));
        }
        self.indexes.get(top).cloned()
    }

    /// Returns whether this folder is walked even if it looks like build output.
    fn must_keep(&self, Folder { path, index, .. }: &Folder) -> bool {
        self.roots.contains(path)
            || git::is_in_git_folder(path)
            || index.as_ref().is_some_and(|index| index.tracks_something_in(path))
    }

    fn is_build_output(&mut self, folder: &Path) -> bool {
        is_named(folder, BUILD_OUTPUT)
            || (is_named(folder, BUILD_OUTPUT_IF_IGNORED) && self.is_ignored(folder, true))
    }

    fn watch(&mut self, folder: &Path) {
        if let Some(notifier) = &mut self.notifier {
            notifier.watch(folder);
        }
    }
}

/// A folder that is yet to be listed.
struct Folder {
    path: PathBuf,
    status: Status,
    /// The index of the repository that holds the folder.
    index: Option<Arc<Index>>,
}

/// The result of listing some folders: their entries, and the sub-folders to list next.
#[derive(Default)]
struct Level {
    entries: Vec<(OsString, Entry)>,
    folders: Vec<Folder>,
}

impl Level {
    fn add(&mut self, path: PathBuf, metadata: &Metadata, index: Option<&Arc<Index>>) {
        match Status::of(metadata) {
            None => {}
            Some(status) if status.is_folder() => {
                self.folders.push(Folder { path, status, index: index.cloned() })
            }
            Some(status) => {
                let blob = index.and_then(|index| index.unchanged_blob(&path, metadata));
                self.entries.push((path.into(), Entry { status, blob }));
            }
        }
    }

    fn list(&mut self, folder: &Folder, closed: &[PathBuf], shared: &Mutex<&mut Walker>) {
        let walker = || shared.lock();
        let path = &folder.path;
        let is_build_output = walker().is_build_output(path);
        if is_build_output && !walker().must_keep(folder) {
            return;
        }
        walker().watch(path);
        let children = fs::read_dir(path).into_iter().flatten().flatten();
        let mut children: Vec<(OsString, fs::DirEntry)> =
            children.map(|child| (child.file_name(), child)).collect();
        // A listing that is nearly in order is much quicker to sort.
        children.sort_unstable_by(|first, second| first.0.cmp(&second.0));
        let has = |wanted: &str| children.iter().any(|(name, _)| name == wanted);
        if MARKERS.iter().any(|marker| has(marker)) && !walker().must_keep(folder) {
            return;
        }
        self.entries.push((path.into(), Entry { status: folder.status, blob: None }));
        if git::is_object_store(path) {
            for (name, _) in &children {
                walker().watch(&path.join(name));
            }
            return;
        }
        let index = if has(".git") { walker().index_of(path) } else { folder.index.clone() };
        for (name, child) in &children {
            let child_path = path.join(name);
            if let Some(metadata) = child.metadata().ok().filter(|_| !closed.contains(&child_path)) {
                self.add(child_path, &metadata, index.as_ref());
            }
        }
    }
}

/// Lists the folders of one level. Nearly all the time goes to one system call for each file, so a large
/// level is split among threads.
fn list_all(folders: &[Folder], closed: &[PathBuf], walker: &Mutex<&mut Walker>) -> Level {
    let list = |folders: &[Folder]| {
        let mut level = Level::default();
        for folder in folders {
            level.list(folder, closed, walker);
        }
        level
    };
    if folders.len() <= FOLDERS_FOR_ONE_THREAD {
        return list(folders);
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    thread::scope(|scope| {
        let shares = folders.chunks(folders.len().div_ceil(threads));
        let running: Vec<_> = shares.map(|share| scope.spawn(move || list(share))).collect();
        let mut all = Level::default();
        for thread in running {
            let mut level = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            all.entries.append(&mut level.entries);
            all.folders.append(&mut level.folders);
        }
        all
    })
}

/// Returns the path to walk again when this one has changed.
pub fn affected_by(changed: &Path) -> &Path {
    let is_marker = MARKERS.iter().any(|marker| changed.ends_with(marker));
    let store = changed.ancestors().take(3).find(|folder| git::is_object_store(folder));
    store.or(changed.parent().filter(|_| is_marker)).unwrap_or(changed)
}
