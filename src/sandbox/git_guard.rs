//! Reverts what a command does to git's hooks and settings, since the user's git would run them unconfined.
//!
//! The files cannot simply be read-only: `git remote add` writes the settings, and a new repository creates
//! both. So a [`Baseline`] records them before a command, and [`GitGuard::enforce`] compares afterwards.
//!
//! The baseline is saved in a file, called the *note*. That lets the keeper do the comparison if hakase has
//! died, and a resumed hakase do it if the keeper has died too.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::paths::is_under;
use super::private_home::remove_tree;
use super::{PathPolicy, git_settings, links, write_privately};
use crate::config::Home;
use crate::messages::Timestamp;
use crate::workspace::git::{self, Index, ObjectStore, Settings, references};
use crate::workspace::{Listing, Status, read_no_follow};

const SETTINGS_FILES: [&str; 2] = ["config", "config.worktree"];
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Contents {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

type Files = BTreeMap<PathBuf, Contents>;

/// The hooks and settings of all repositories, as they were before a command.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    repositories: Vec<Repository>,
    /// The hooks and settings in the work tree that a repository's own settings or hooks point to.
    referenced: BTreeMap<PathBuf, Referenced>,
}

/// A file or folder outside a git folder, from which git takes hooks or settings.
#[derive(Clone, Serialize, Deserialize)]
struct Referenced {
    /// The git folder of the repository that refers to it.
    repository: PathBuf,
    files: Files,
    /// The files as they were before the run's first command. A checkout may restore these.
    first_files: Files,
    /// The commits that references pointed to at that time. A checkout may also restore any version in their
    /// history.
    first_commits: Vec<String>,
}

/// The hooks and settings in one git folder.
#[derive(Serialize, Deserialize)]
struct Repository {
    folder: PathBuf,
    /// The folder's inode, which identifies the repository after a command has moved it.
    inode: Option<u64>,
    /// The paths are relative to `folder`.
    files: Files,
}

/// The contents of a note: a baseline, and what one command was allowed to change.
#[derive(Serialize, Deserialize)]
pub struct GitGuard<B = Baseline> {
    pub baseline: B,
    /// The places where the command can write.
    pub writable: Vec<PathBuf>,
    /// The closed places inside those.
    pub closed: Vec<PathBuf>,
    /// Changes here are kept. The user has opened these paths, or they are read-only for the command, so that
    /// any change is the user's own.
    pub exempt: Vec<PathBuf>,
    /// The folder for copies of what is reverted, since the user may have made the change while the command
    /// ran.
    pub copies: PathBuf,
}

impl Baseline {
    /// Records the hooks and settings as they are now. `last` is the previous baseline of the same run.
    pub fn take(listing: &Listing, paths: &PathPolicy, last: Option<&Self>) -> Self {
        let mut repositories = Vec::new();
        let mut referenced = BTreeMap::new();
        for folder in listing.git_folders() {
            for place in referenced_by(&folder, paths) {
                let files = read_tree(&place);
                let first = last.and_then(|last| last.referenced.get(&place).cloned()).unwrap_or_else(|| {
                    Referenced {
                        repository: folder.clone(),
                        files: Files::new(),
                        first_files: files.clone(),
                        first_commits: references::all(&git::common_folder(&folder)).into_values().collect(),
                    }
                });
                referenced.insert(place, Referenced { files, ..first });
            }
            repositories.push(Repository { inode: inode(&folder), files: read_repository(&folder), folder });
        }
        Self { repositories, referenced }
    }

    /// Returns the hook folders and settings files that exist.
    pub fn places(&self) -> Vec<PathBuf> {
        let names = || SETTINGS_FILES.into_iter().chain(["hooks"]);
        let own =
            self.repositories.iter().flat_map(|repository| names().map(|name| repository.folder.join(name)));
        own.chain(self.referenced.keys().cloned())
            .filter(|path| path.exists() && !path.is_symlink())
            .collect()
    }
}

impl Referenced {
    /// Returns the files as they should be. That is as they were before the command, except where the command
    /// has checked out one of the user's own versions.
    fn accepting_checkouts(&self, place: &Path, now: &Files) -> Files {
        let mut wanted = self.files.clone();
        let commits = Vec::from_iter(self.first_commits.iter().filter_map(|id| id.parse().ok()));
        let top = git::top_of(place).unwrap_or(place);
        for name in self.files.keys().chain(now.keys()).filter(|name| self.files.get(*name) != now.get(*name))
        {
            let path: PathBuf = place.join(name).components().collect();
            let objects = commits
                .first()
                .and_then(|id| ObjectStore::open(&git::common_folder(&self.repository).join("objects"), *id));
            let versions = objects
                .map(|objects| objects.versions_of(path.strip_prefix(top).unwrap_or(&path), &commits))
                .unwrap_or_default();
            match now.get(name) {
                Some(new @ Contents::File { bytes, .. })
                    if self.first_files.get(name) == Some(new)
                        || versions.iter().any(|blob| git::is_blob_of(*blob, bytes)) =>
                {
                    wanted.insert(name.clone(), new.clone());
                }
                None if !versions.is_empty()
                    && Index::of_work_tree(top).is_some_and(|index| index.blob(&path).is_none()) =>
                {
                    wanted.remove(name);
                }
                _ => {}
            }
        }
        wanted
    }
}

impl GitGuard {
    /// Reverts what has changed since the note was written, and then deletes the note. It does nothing if the
    /// note is already gone. Without a `listing`, it walks the writable folders to find repositories.
    pub fn enforce(note: &Path, listing: Option<&Listing>) {
        let Some(guard) = Self::read(note) else { return };
        let own_listing = || Listing::new(guard.writable.clone(), guard.closed.clone());
        let reverted =
            guard.revert(listing.map_or_else(|| own_listing().git_folders(), Listing::git_folders));
        if !reverted.is_empty() {
            let report = format!(
                "Taken back, since the user's git would run it unconfined: {}. Copies are in {}. If the task needs \
                 it, run the command again with needs: [\"write:PATH\"].",
                reverted.join(", "),
                guard.copies.display()
            );
            let _ = fs::write(Self::report_path(note), report);
        }
        let _ = fs::remove_file(note);
    }

    pub(super) fn read(note: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(note).ok()?).ok()
    }

    /// Returns a message for the model about what [`Self::enforce`] reverted, if it reverted anything.
    pub fn report(note: &Path) -> Option<String> {
        fs::read_to_string(Self::report_path(note)).ok()
    }

    pub(super) fn report_path(note: &Path) -> PathBuf {
        note.with_extension("report")
    }

    /// Reverts the changes in these git folders and in the referenced places. Returns a description of each.
    fn revert(&self, folders: BTreeSet<PathBuf>) -> Vec<String> {
        let known = &self.baseline.repositories;
        let mut reverted = Vec::new();
        for folder in folders {
            let moved = || known.iter().find(|old| old.inode == inode(&folder) && !old.folder.exists());
            let before = known.iter().find(|old| old.folder == folder).or_else(moved);
            let before = before.map(|old| old.files.clone()).unwrap_or_default();
            if is_under(&folder, &self.writable) && !is_under(&folder, &self.closed) {
                reverted.extend(self.restore(&folder, &before, &read_repository(&folder)));
            }
        }
        // A folder of hooks may be deleted together with its repository, as when a whole clone is removed.
        for (place, referenced) in self.baseline.referenced.iter().filter(|(_, own)| own.repository.exists())
        {
            self.remove_links_above(place);
            let now = read_tree(place);
            reverted.extend(self.restore(place, &referenced.accepting_checkouts(place, &now), &now));
        }
        reverted
    }

    /// Changes the files in `folder` from `now` back to `before`, and returns a description of each change.
    ///
    /// The names are relative to `folder` and are handled in sorted order, so a link that has replaced a
    /// folder is removed before the folder's files are restored.
    fn restore(&self, folder: &Path, before: &Files, now: &Files) -> Vec<String> {
        let mut reverted = Vec::new();
        for name in before.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
            let path = folder.join(name).components().collect::<PathBuf>();
            let old = before.get(name);
            let new = now.get(name);
            if old == new || is_under(&path, &self.exempt) {
                continue;
            }
            let is_settings = SETTINGS_FILES.iter().any(|file| name == Path::new(file));
            let (wanted, detail) = match (old, new) {
                (None | Some(Contents::File { .. }), Some(Contents::File { bytes, mode })) if is_settings => {
                    let old_bytes =
                        if let Some(Contents::File { bytes, .. }) = old { bytes.as_slice() } else { &[] };
                    let Some((bytes, keys)) = git_settings::repair(&path, old_bytes, bytes) else { continue };
                    (Some(Contents::File { bytes, mode: mode | 0o600 }), format!(" ({})", keys.join(", ")))
                }
                (None, Some(Contents::File { bytes, .. })) if is_link_to_main_worktree(&path, bytes) => {
                    continue;
                }
                _ => (old.cloned(), String::new()),
            };
            self.keep_copy(&path, new);
            reverted.push(match set_contents(&path, wanted.as_ref()) {
                Ok(()) => format!("{}{detail}", path.display()),
                Err(error) => format!("{} (which FAILED, so tell the user: {error})", path.display()),
            });
        }
        reverted
    }

    fn keep_copy(&self, path: &Path, contents: Option<&Contents>) {
        if let Some(Contents::File { bytes, .. }) = contents {
            let name = format!("{}-{}", Timestamp::now().0, path.file_name().unwrap_or_default().display());
            if Home::create_private(&self.copies).is_ok() {
                let _ = write_privately(&self.copies.join(name), bytes);
            }
        }
    }

    /// Removes a link that the command has put on the way to `place`. The path had no links before the
    /// command, and this code is not confined, so it must not be led elsewhere.
    fn remove_links_above(&self, place: &Path) {
        let outermost = place.ancestors().skip(1).filter(|folder| folder.is_symlink()).last();
        if let Some(link) = outermost
            && is_under(link, &self.writable)
        {
            let _ = fs::remove_file(link);
        }
    }
}

/// Returns whether git would run this file or take settings from it. The file tools refuse to write such a
/// file.
pub fn is_run_by_git(real: &Path, paths: &PathPolicy) -> bool {
    let beside = |name: &str| real.with_file_name(name).exists();
    let is_in_repository = git::is_in_git_folder(real) || real.ancestors().skip(1).any(git::is_git_folder);
    // Any folder with these files in it is a repository to git.
    let makes_repository = (real.ends_with("HEAD") && (beside("config") || beside("commondir")))
        || ((real.ends_with("config") || real.ends_with("commondir")) && beside("HEAD"));
    let is_referenced = || {
        let mut folders = real.ancestors().skip(1).filter_map(git::folder_of);
        folders.any(|folder| is_under(real, &referenced_by(&folder, paths)))
    };
    (is_in_repository && !real.ends_with("info/exclude"))
        || makes_repository
        || paths.known_paths().settings.contains_key(real)
        || is_referenced()
}

/// Returns the writable places outside a git folder that hold its hooks or settings.
fn referenced_by(folder: &Path, paths: &PathPolicy) -> Vec<PathBuf> {
    let common = git::common_folder(folder);
    let settings = Settings::read(&common.join("config"));
    let top = match (read_no_follow(&folder.join("gitdir"), 4096), settings.last("core.worktree")) {
        (Ok(mark), _) => folder.join(String::from_utf8_lossy(&mark).trim()).join(".."),
        (_, tree) => folder.join(tree.unwrap_or("..")),
    };
    let included = settings.all("include.path").chain(settings.all("includeif.path"));
    let mut places: Vec<PathBuf> = included.map(|name| common.join(name)).collect();
    if let Some(hooks) = settings.last("core.hookspath").or(paths.known_paths().git_hooks.as_deref()) {
        // Husky points git at `.husky/_`, whose scripts run those in `.husky`.
        places.push(top.join(hooks.strip_suffix("/_").unwrap_or(hooks)));
    }
    let hooks = fs::read_dir(common.join("hooks")).into_iter().flatten().flatten();
    let links =
        hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())).map(|hook| hook.path());
    places.extend(links.chain([common.join("hooks")]));
    let top = links::real(&top);
    let is_guarded = |place: &PathBuf| {
        is_under(place, &paths.roots.write) && !place.starts_with(&common) && !top.starts_with(place)
    };
    places.iter().map(|place| links::real(place)).filter(is_guarded).collect()
}

/// Returns whether this is the harmless `commondir` file that `git worktree add` writes.
fn is_link_to_main_worktree(path: &Path, bytes: &[u8]) -> bool {
    let is_in_worktrees = path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"));
    let main = path.ancestors().nth(3);
    path.ends_with("commondir")
        && bytes.trim_ascii() == b"../.."
        && is_in_worktrees
        && main.is_some_and(git::is_git_folder)
}

fn read_repository(folder: &Path) -> Files {
    let mut files = Files::new();
    for name in SETTINGS_FILES.into_iter().chain(["commondir", "hooks"]) {
        collect(&folder.join(name), Path::new(name), &mut files);
    }
    files
}

fn read_tree(place: &Path) -> Files {
    let mut files = Files::new();
    collect(place, Path::new(""), &mut files);
    files
}

/// Adds the file, link or folder at `path` to `files`, under `name`. Git's sample hooks are left out.
fn collect(path: &Path, name: &Path, files: &mut Files) {
    let Some(status) = Status::at(path) else { return };
    if status.is_folder() {
        // Git can run a hook in a folder that cannot be listed.
        let entries = fs::read_dir(path).or_else(|_| make_accessible(path).and_then(|()| fs::read_dir(path)));
        for entry in entries.into_iter().flatten().flatten() {
            if !entry.file_name().as_encoded_bytes().ends_with(b".sample") {
                collect(&entry.path(), &name.join(entry.file_name()), files);
            }
        }
    } else if let Ok(target) = fs::read_link(path) {
        files.insert(name.to_owned(), Contents::Link(target));
    } else {
        let bytes = read_no_follow(path, MAX_BYTES).unwrap_or_default();
        files.insert(name.to_owned(), Contents::File { bytes, mode: status.mode & 0o777 });
    }
}

/// Gives `path` these contents, or removes it if there are none.
fn set_contents(path: &Path, contents: Option<&Contents>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    if path.ancestors().skip(1).any(Path::is_symlink) {
        // A link has been restored in the place of the folder that this file was in.
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    make_accessible(folder)?;
    remove_tree(path);
    match contents {
        Some(Contents::File { bytes, mode }) => {
            write_privately(path, bytes)?;
            fs::set_permissions(path, fs::Permissions::from_mode(*mode))
        }
        Some(Contents::Link(target)) => remove_file(path).and_then(|()| symlink(target, path)),
        None => remove_file(path),
    }
}

fn remove_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Gives the owner full access to a folder, which a command may have taken away.
fn make_accessible(folder: &Path) -> io::Result<()> {
    match folder.metadata()?.mode() & 0o7777 {
        mode if mode & 0o700 == 0o700 => Ok(()),
        mode => fs::set_permissions(folder, fs::Permissions::from_mode(mode | 0o700)),
    }
}

fn inode(folder: &Path) -> Option<u64> {
    folder.metadata().ok().map(|folder| folder.ino())
}
