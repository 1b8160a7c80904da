//! Keeps a list of the files below some roots. They are walked once, and the list is then kept current from
//! the kernel's notifications.
//!
//! Nothing runs in the background: the list is refreshed when a [`Reader`] asks for an update. Without
//! notifications, as on a network file system, each refresh walks the roots again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::git::{self, Index};
use super::notifier::Notifier;
use super::walk::{self, Entry, Walker};
use crate::messages::Timestamp;

/// The most files and folders in a listing.
pub const MAX_ENTRIES: usize = 1_000_000;

/// A user of the listing. Each reader is told of each change once.
#[derive(Clone, Copy)]
pub enum Reader {
    Sandbox,
    Undo,
}

/// What has changed since a reader last asked.
pub struct Update {
    /// Whether these are all entries, and not only those that have changed.
    pub is_full: bool,
    /// The absolute paths, sorted by their bytes. A path that is no longer listed has no entry.
    pub entries: Vec<(PathBuf, Option<Entry>)>,
}

/// The files and folders below some roots, without build output and git's objects.
pub struct Listing(Mutex<State>);

#[derive(Default)]
struct State {
    walker: Walker,
    /// The keys compare as bytes, which is several times quicker than comparing paths.
    entries: BTreeMap<OsString, Entry>,
    /// The files that may mark a repository: `.git` and `HEAD`.
    git_markers: BTreeSet<OsString>,
    /// The paths that have changed since each reader last asked. `None` means that the reader has yet to be
    /// told everything.
    unread: [Option<BTreeSet<OsString>>; 2],
    last_refresh: Option<Timestamp>,
}

impl Listing {
    /// Creates a listing without reading anything yet. Nothing in `closed` is ever listed.
    pub fn new(roots: impl IntoIterator<Item = PathBuf>, closed: Vec<PathBuf>) -> Self {
        let mut state = State::default();
        state.walker.closed = closed;
        for root in roots {
            state.add_root(root);
        }
        Self(Mutex::new(state))
    }

    /// Lists this place too, from now on.
    pub fn add_root(&self, root: &Path) {
        let mut state = self.state();
        if state.add_root(root.to_owned()) && state.last_refresh.is_some() {
            state.walk_again(root);
        }
    }

    /// Returns what has changed since this reader last asked. The first update holds every entry.
    pub fn update(&self, reader: Reader) -> Update {
        let mut state = self.state();
        state.refresh();
        match state.unread[reader as usize].replace(BTreeSet::new()) {
            None => {
                let entries = state.entries.iter().map(|(path, entry)| (path.into(), Some(*entry)));
                Update { is_full: true, entries: entries.collect() }
            }
            Some(paths) => {
                let with_entry = |path: OsString| {
                    let entry = state.entries.get(&path).copied();
                    (path.into(), entry)
                };
                Update { is_full: false, entries: paths.into_iter().map(with_entry).collect() }
            }
        }
    }

    /// Makes this reader's next update hold every entry. A reader calls it when it could not use the last
    /// update.
    pub fn rewind(&self, reader: Reader) {
        self.state().unread[reader as usize] = None;
    }

    /// Returns whether there were more than [`MAX_ENTRIES`] entries, so that some are not listed.
    pub fn is_truncated(&self) -> bool {
        self.state().entries.len() > MAX_ENTRIES
    }

    /// Refreshes the listing, and returns every folder in which git would find a repository's settings and
    /// hooks.
    pub fn git_folders(&self) -> BTreeSet<PathBuf> {
        let mut state = self.state();
        state.refresh();
        let markers: Vec<PathBuf> = state.git_markers.iter().map(PathBuf::from).collect();
        let mut folders = BTreeSet::new();
        for marker in &markers {
            let Some(parent) = marker.parent() else { continue };
            if marker.ends_with("HEAD") {
                if git::is_git_folder(parent) {
                    folders.insert(parent.to_owned());
                }
                continue;
            }
            folders.extend(git::folder_of(parent));
            // `git status` looks into a submodule, even one that lies in build output.
            if let Some(index) = state.walker.index_of(parent) {
                folders.extend(index.submodules().iter().filter_map(|top| git::folder_of(top)));
            }
        }
        folders
    }

    /// Returns the index of the repository that this file is in.
    pub fn index_above(&self, path: &Path) -> Option<Arc<Index>> {
        self.state().walker.index_above(path)
    }

    /// Returns whether git ignores this file, or would ignore it if there were a repository.
    pub fn is_ignored(&self, file: &Path) -> bool {
        self.state().walker.is_ignored(file, false)
            && self.index_above(file).is_none_or(|index| index.blob(file).is_none())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    /// Adds a root, and returns whether it was not listed before.
    fn add_root(&mut self, root: PathBuf) -> bool {
        let is_new = self.walker.root_of(&root).is_none();
        if is_new {
            self.walker.roots.retain(|inner| !inner.starts_with(&root));
            self.walker.roots.push(root);
        }
        is_new
    }

    /// Walks again every path that has changed since the last refresh.
    fn refresh(&mut self) {
        let began = Timestamp::now();
        if self.last_refresh.is_none() {
            self.walker.notifier = Notifier::new(&self.walker.roots);
        }
        let notified = self.walker.notifier.as_mut().and_then(Notifier::take_changes);
        // No folder is watched above a root, so one that is a file or has been replaced is walked each time.
        let is_unwatched = |root: &&PathBuf| {
            self.entries.get(root.as_os_str()).is_none_or(|entry| !entry.status.is_folder())
        };
        let mut changed = notified.unwrap_or_else(|| self.walker.roots.iter().cloned().collect());
        changed.extend(self.walker.roots.iter().filter(is_unwatched).cloned());

        let changed: BTreeSet<&Path> = changed.iter().map(|path| walk::affected_by(path)).collect();
        let mut last_walked: Option<&Path> = None;
        for path in changed {
            if last_walked.is_none_or(|folder| !path.starts_with(folder)) && self.is_in_listed_folder(path) {
                self.walk_again(path);
                last_walked = Some(path);
            }
        }
        if self.walker.notifier.as_ref().is_some_and(|notifier| !notifier.is_complete()) {
            self.walker.notifier = None;
        }
        self.last_refresh = Some(began);
    }

    /// Returns whether the path is a root or its parent is listed. A notification needs this check, because a
    /// watch follows its folder into build output or out of the roots, and goes on reporting the old path.
    fn is_in_listed_folder(&self, path: &Path) -> bool {
        let parent = path.parent().and_then(|parent| self.entries.get(parent.as_os_str()));
        parent.is_some_and(|parent| parent.status.is_folder())
            || self.walker.roots.iter().any(|root| root == path)
    }

    /// Replaces the entries at and below `path` with fresh ones, and records the changes for each reader.
    fn walk_again(&mut self, path: &Path) {
        let mut fresh: BTreeMap<OsString, Entry> = self.walker.walk(path).into_iter().collect();
        let markers = fresh.keys().filter(|path| is_git_marker(path));
        self.git_markers.extend(markers.cloned());

        let gone: Vec<OsString> =
            self.at_and_below(path).filter(|old| !fresh.contains_key(*old)).cloned().collect();
        for old in &gone {
            self.entries.remove(old);
            self.git_markers.remove(old);
        }
        let is_changed = |(path, new): &(&OsString, &Entry)| {
            self.entries.get(*path).is_none_or(|old| {
                old.status.stamp != new.status.stamp
                    || self.last_refresh.is_some_and(|then| !old.status.is_settled(then))
                    || (new.status.is_folder() && git::is_object_store(Path::new(path)))
            })
        };
        for unread in self.unread.iter_mut().flatten() {
            unread.extend(gone.iter().cloned());
            unread.extend(fresh.iter().filter(is_changed).map(|(path, _)| path.clone()));
            // The kernel said that this one has changed, whatever its stamp says.
            unread.insert(path.into());
        }
        if self.entries.is_empty() {
            std::mem::swap(&mut self.entries, &mut fresh);
        }
        self.entries.extend(fresh);
    }

    fn at_and_below(&self, path: &Path) -> impl Iterator<Item = &OsString> {
        let prefix = path.join("").into_os_string();
        let below = self.entries.range(prefix.clone()..).map(|(path, _)| path);
        let below =
            below.take_while(move |path| path.as_encoded_bytes().starts_with(prefix.as_encoded_bytes()));
        self.entries.get_key_value(path.as_os_str()).map(|(path, _)| path).into_iter().chain(below)
    }
}

fn is_git_marker(path: &OsStr) -> bool {
    let bytes = path.as_encoded_bytes();
    bytes.ends_with(b"/.git") || bytes.ends_with(b"/HEAD")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn after_any_changes_the_updates_add_up_to_a_fresh_walk() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().to_owned();
        let listing = Listing::new([root.clone()], Vec::new());
        let mut random = fastrand::Rng::with_seed(19);
        let mut seen = BTreeMap::new();
        for round in 0..300 {
            for _ in 0..random.usize(1..6) {
                let names = ["a", "b", "a.b", "node_modules"];
                let mut place = || {
                    (0..random.usize(1..4)).fold(root.clone(), |path, _| path.join(names[random.usize(..4)]))
                };
                let first = place();
                let second = place();
                let _ = match random.usize(..6) {
                    0 => fs::create_dir_all(&first),
                    1 | 2 => fs::write(&first, "x".repeat(round)),
                    3 => fs::rename(&first, &second),
                    4 => fs::remove_file(&first),
                    _ => fs::remove_dir_all(&first),
                };
            }
            for (path, entry) in listing.update(Reader::Undo).entries {
                match entry {
                    Some(entry) => seen.insert(path, entry.status.stamp),
                    None => seen.remove(&path),
                };
            }
            let mut walker = Walker::default();
            let fresh = walker.walk(&root).into_iter().map(|(path, entry)| (path.into(), entry.status.stamp));
            assert_eq!(seen, fresh.collect(), "round {round}");
        }
    }
}
