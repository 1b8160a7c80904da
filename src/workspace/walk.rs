//! Lists a folder and all below it, except build output and git's objects.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::git::{self, Index, ObjectId};
use super::ignored::IgnoreRules;
use super::notifier::Notifier;
use super::{MAX_ENTRIES, Status};

/// Folders that a package manager or a build makes again.
const BUILD_OUTPUT: &str = "node_modules __pycache__ .venv .venv-hakase .tox .nox .next .nuxt .svelte-kit .turbo \
    .parcel-cache .angular .gradle .pytest_cache .mypy_cache .ruff_cache .zig-cache .dart_tool .stack-work dist-newstyle";
/// These may hold sources too, and count as build output only if they are ignored.
const BUILD_OUTPUT_IF_IGNORED: &str = "build dist target _build .build obj zig-out Pods";
/// A folder with one of these files in it is a cache or a virtual environment.
const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Clone, Copy)]
pub struct Entry {
    pub status: Status,
    /// The object with the same contents, if git's index vouches for one.
    pub blob: Option<ObjectId>,
}

/// What one walk leaves for the next.
#[derive(Default)]
pub struct Walker {
    pub roots: Vec<PathBuf>,
    pub closed: Vec<PathBuf>,
    pub notifier: Option<Notifier>,
    pub ignore_rules: IgnoreRules,
    /// By work tree.
    indexes: BTreeMap<PathBuf, Arc<Index>>,
}

/// By its name alone, for a folder that git does not track.
pub fn is_named_like_build_output(folder: &Path) -> bool {
    is_named(folder, BUILD_OUTPUT) || is_named(folder, BUILD_OUTPUT_IF_IGNORED)
}

fn is_named(folder: &Path, names: &str) -> bool {
    folder.file_name().is_some_and(|name| names.split(' ').any(|each| each == name))
}

impl Walker {
    /// The entry of `path` and, for a folder, those of all that is in it. Stops after [`MAX_ENTRIES`].
    pub fn walk(&mut self, path: &Path) -> Vec<(OsString, Entry)> {
        let mut found = Vec::new();
        if let Ok(metadata) = path.symlink_metadata() {
            let index = self.index_above(path);
            self.visit(path.to_owned(), &metadata, index.as_ref(), &mut found);
        }
        found
    }

    /// The index of the nearest repository that holds this path.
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

    fn visit(
        &mut self,
        path: PathBuf,
        metadata: &Metadata,
        index: Option<&Arc<Index>>,
        found: &mut Vec<(OsString, Entry)>,
    ) {
        let Some(status) = Status::of(metadata) else { return };
        if found.len() > MAX_ENTRIES || self.closed.contains(&path) {
            return;
        }
        if !status.is_folder() {
            let blob = index.and_then(|index| index.unchanged_blob(&path, metadata));
            return found.push((path.into(), Entry { status, blob }));
        }
        let may_skip = |walker: &Self| {
            !walker.roots.contains(&path)
                && !git::is_in_git_folder(&path)
                && !index.is_some_and(|index| index.tracks_something_in(&path))
        };
        if self.is_build_output(&path) && may_skip(self) {
            return;
        }
        self.watch(&path);
        let children: Vec<fs::DirEntry> = fs::read_dir(&path).into_iter().flatten().flatten().collect();
        let names: Vec<OsString> = children.iter().map(fs::DirEntry::file_name).collect();
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        if MARKERS.iter().any(|marker| has(marker)) && may_skip(self) {
            return;
        }
        found.push((path.clone().into(), Entry { status, blob: None }));
        if git::is_object_store(&path) {
            return children.iter().for_each(|child| self.watch(&child.path()));
        }
        let index = if has(".git") { self.index_of(&path) } else { index.cloned() };
        for child in children {
            if let Ok(metadata) = child.metadata() {
                self.visit(child.path(), &metadata, index.as_ref(), found);
            }
        }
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

/// The path to walk again when this one has changed.
pub fn affected_by(changed: &Path) -> &Path {
    let is_marker = MARKERS.iter().any(|marker| changed.ends_with(marker));
    let store = changed.ancestors().take(3).find(|folder| git::is_object_store(folder));
    store.or(changed.parent().filter(|_| is_marker)).unwrap_or(changed)
}
