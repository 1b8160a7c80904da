//! Plans the file system that a command sees on systems with mount namespaces.
//!
//! The view starts empty, and only what is open is mounted into it. What must stay closed inside an open
//! folder is hidden by a further mount, called a *cover*.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::paths::is_under;
use super::{PathPolicy, PrivateHome, stand_ins};

/// The plan of a command's file system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub home: PrivateHome,
    /// The mounts, keyed by their targets, so that parents come first.
    pub mounts: BTreeMap<PathBuf, Mount>,
}

/// What is mounted at one target. The path in a variant is the source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// The real folder shows through an overlay that takes the changes. Without overlays, it is read-only.
    Toolchain,
    /// The real folder shows through an overlay that takes the changes. Without overlays, a private folder
    /// that starts empty is mounted instead.
    Cache,
    /// An empty folder that is read-only.
    Empty,
    /// This file is mounted read-only over the real one.
    Cover(PathBuf),
    /// A symbolic link with this target is created.
    Link(PathBuf),
}

/// What must be covered or read-only inside the open folders.
pub struct Protections<'a> {
    /// The contents that commands see for each secret file.
    pub stand_ins: Vec<(&'a Path, &'a [u8])>,
    pub read_only: Vec<PathBuf>,
    /// The folders inside those that stay writable.
    pub writable: Vec<PathBuf>,
    /// The user's own folder, if the workspace is a worktree of it. A write there must fail, and not vanish.
    pub origin: Option<&'a Path>,
}

impl View {
    pub fn plan(paths: &PathPolicy, home: &PrivateHome, protections: &Protections) -> io::Result<Self> {
        let mut view = Self { home: home.clone(), mounts: BTreeMap::new() };
        view.add_open_places(paths);
        view.add_settings(paths)?;
        view.add_covers(paths, protections)?;
        // A link in the private home or in a real folder is there already.
        let needs_link = |path: &Path| view.enclosing(path).is_none();
        let links: Vec<_> = paths.known_paths().links.iter().filter(|link| needs_link(&link.path)).collect();
        view.mounts
            .extend(links.into_iter().map(|link| (link.path.clone(), Mount::Link(link.target.clone()))));
        Ok(view)
    }

    /// Returns the places in which commands can create files.
    pub fn writable(&self) -> Vec<PathBuf> {
        let is_writable =
            |mount: &Mount| matches!(mount, Mount::Writable(_) | Mount::Toolchain | Mount::Cache);
        let mounts = self.mounts.iter().filter(|(_, mount)| is_writable(mount));
        mounts.map(|(path, _)| path.clone()).chain(["/dev/shm".into()]).collect()
    }

    /// Returns the files and folders outside the sandbox that the mounts show or cover.
    pub fn real_paths(&self) -> Vec<PathBuf> {
        let real = |(target, mount): (&PathBuf, &Mount)| match mount {
            Mount::ReadOnly(source) | Mount::Writable(source) => (source == target).then(|| source.clone()),
            Mount::Empty | Mount::Cover(_) => Some(target.clone()),
            Mount::Toolchain | Mount::Cache | Mount::Link(_) => None,
        };
        self.mounts.iter().filter_map(real).collect()
    }

    fn add_open_places(&mut self, paths: &PathPolicy) {
        let known = paths.known_paths();
        let roots = &paths.roots;
        if let Some(temp) = paths.temp() {
            for target in ["/tmp", "/var/tmp"] {
                self.mounts.insert(target.into(), Mount::Writable(temp.to_owned()));
            }
        }
        let home = paths.user_home.clone().unwrap_or_else(|| self.home.path());
        if !is_under(&home, &roots.write) {
            self.mounts.insert(home, Mount::Writable(self.home.path()));
        }
        let is_apart = |path: &&PathBuf| !is_under(path, &roots.write) && !paths.is_closed(path);
        for path in known.programs.iter().chain(&known.system).filter(is_apart) {
            self.mounts.insert(path.clone(), Mount::ReadOnly(path.clone()));
        }
        for path in known.toolchains.iter().filter(is_apart) {
            let mount = if path.is_dir() { Mount::Toolchain } else { Mount::ReadOnly(path.clone()) };
            self.mounts.insert(path.clone(), mount);
        }
        for path in known.caches.iter().filter(is_apart) {
            if path.is_dir() {
                self.mounts.insert(path.clone(), Mount::Cache);
            } else if !paths.is_in_user_home(path) {
                self.mounts.insert(path.clone(), Mount::Writable(self.home.changes(path)));
            }
        }
        for path in paths.readable_roots().filter(is_apart).filter(|path| path.exists()) {
            self.mounts.insert(path.clone(), Mount::ReadOnly(path.clone()));
        }
        for path in roots.write.iter().filter(|path| !paths.is_closed(path) && path.exists()) {
            // A root inside another needs no mount, and with one no file could be renamed into it.
            let is_writable =
                matches!(self.enclosing(path), Some((outer, Mount::Writable(source))) if outer == source);
            if !is_writable || paths.hidden().iter().any(|hidden| path.starts_with(hidden)) {
                self.mounts.insert(path.clone(), Mount::Writable(path.clone()));
            }
        }
    }

    /// Mounts the copies of the settings files that lie outside the private home, which has its own copies.
    fn add_settings(&mut self, paths: &PathPolicy) -> io::Result<()> {
        for (file, contents) in &paths.known_paths().settings {
            let is_copied = matches!(self.enclosing(file), Some((_, Mount::Writable(source))) if *source == self.home.path());
            if !is_copied && !paths.is_root(file) && !file.is_symlink() {
                self.mounts.insert(
                    file.clone(),
                    Mount::ReadOnly(stand_ins::store(&self.home.stand_ins(), contents)?),
                );
            }
        }
        Ok(())
    }

    /// Adds the mounts that hide or protect paths inside the open folders.
    fn add_covers(&mut self, paths: &PathPolicy, protections: &Protections) -> io::Result<()> {
        let mut pinned = BTreeSet::new();
        let folder = self.home.stand_ins();
        for path in paths.hidden() {
            // A hidden folder with mounts inside is covered too. Otherwise the mount points below hakase's
            // home would be created in the private home, and pile up.
            let holds_mounts = || {
                self.mounts.range(path.clone()..).next().is_some_and(|(inner, _)| inner.starts_with(&path))
            };
            if (self.shows_real(&path) || holds_mounts()) && path.exists() {
                let cover =
                    if path.is_dir() { Mount::Empty } else { Mount::Cover(stand_ins::store(&folder, b"")?) };
                pinned.extend(self.movable_folders_above(&path));
                self.mounts.insert(path, cover);
            }
        }
        if let Some(origin) = protections.origin.filter(|origin| !self.shows_real(origin)) {
            self.mounts.entry(origin.to_owned()).or_insert(Mount::Empty);
        }
        for folder in &protections.writable {
            self.mounts.insert(folder.clone(), Mount::Writable(folder.clone()));
        }
        for path in &protections.read_only {
            if self.shows_real(path) {
                pinned.extend(self.movable_folders_above(path));
                self.mounts.insert(path.clone(), Mount::ReadOnly(path.clone()));
            }
        }
        let outside = paths
            .known_paths()
            .stand_ins
            .iter()
            .map(|(path, contents)| (path.as_path(), contents.as_slice()));
        for (path, contents) in outside.chain(protections.stand_ins.iter().copied()) {
            if self.shows_real(path) && paths.is_granted_read_only(path) {
                self.mounts.insert(path.to_owned(), Mount::ReadOnly(path.to_owned()));
            } else if self.shows_real(path) && !paths.is_opened(path) {
                self.mounts.insert(path.to_owned(), Mount::Cover(stand_ins::store(&folder, contents)?));
            }
        }
        // The folders above a cover become mount points, which cannot be renamed. Otherwise the cover would
        // move with its folder, and the next command would find the path uncovered under its new name.
        for folder in pinned {
            self.mounts.entry(folder.clone()).or_insert(Mount::Writable(folder));
        }
        Ok(())
    }

    /// Returns the innermost mount at or above this path.
    fn enclosing<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors().find_map(|folder| Some((folder, self.mounts.get(folder)?)))
    }

    /// Returns whether commands would find the real file at this path.
    fn shows_real(&self, path: &Path) -> bool {
        self.enclosing(path).is_some_and(|(target, mount)| match mount {
            Mount::ReadOnly(source) | Mount::Writable(source) => source == target,
            Mount::Toolchain | Mount::Cache => true,
            Mount::Empty | Mount::Cover(_) | Mount::Link(_) => false,
        })
    }

    /// Returns the folders above this path that a command could rename.
    fn movable_folders_above(&self, path: &Path) -> Vec<PathBuf> {
        match self.enclosing(path) {
            Some((root, Mount::Writable(source))) if source == root => {
                let folders =
                    path.ancestors().skip(1).take_while(|folder| folder.starts_with(root) && *folder != root);
                folders.map(Path::to_owned).collect()
            }
            _ => Vec::new(),
        }
    }
}
