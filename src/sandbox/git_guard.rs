//! Takes back what a command does to hooks and to git's settings, since the user's git would run it unconfined.
//!
//! The files cannot simply be read-only: `git remote add` writes the settings, and a new repository has both. So
//! they are noted before a command, and compared after it. The note is a file, which lets the keeper compare if
//! hakase has died, and a resumed hakase if the keeper has too.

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

/// What git would run, as it was before a command.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    repositories: Vec<Repository>,
    /// Hooks and settings in the work tree, which a repository's settings or hooks lead to.
    referenced: BTreeMap<PathBuf, Referenced>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Referenced {
    /// The git folder of the repository that refers to it.
    repository: PathBuf,
    files: Files,
    /// A checkout may put back what was there, or in the history of these commits, before the run's first command.
    first_files: Files,
    first_commits: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Repository {
    folder: PathBuf,
    /// Finds the repository again after a command has moved it.
    inode: Option<u64>,
    /// Relative to `folder`.
    files: Files,
}

/// A baseline and the terms of one command.
#[derive(Serialize, Deserialize)]
pub struct GitGuard<B = Baseline> {
    pub baseline: B,
    /// Where the command can write.
    pub writable: Vec<PathBuf>,
    pub closed: Vec<PathBuf>,
    /// What the user has opened, and what is read-only for the command, so that a change there is the user's.
    pub exempt: Vec<PathBuf>,
    /// Where to keep what is taken back, since the user may have made the change meanwhile.
    pub copies: PathBuf,
}

impl Baseline {
    /// `last` is the run's baseline before this one.
    pub fn take(listing: &Listing, paths: &PathPolicy, last: Option<&Self>) -> Self {
        let (mut repositories, mut referenced) = (Vec::new(), BTreeMap::new());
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

    /// The hook folders and the settings files that exist.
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
    /// The files as they should be: as before the command, except where it has checked out a version of the user's.
    fn accepting_checkouts(&self, place: &Path, now: &Files) -> Files {
        let (mut wanted, commits) =
            (self.files.clone(), Vec::from_iter(self.first_commits.iter().filter_map(|id| id.parse().ok())));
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
    /// Compares, if that is still to be done for this note. Without a listing, the folders are walked.
    pub fn enforce(note: &Path, listing: Option<&Listing>) {
        let Some(guard) = fs::read(note).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok())
        else {
            return;
        };
        let own_listing = || Listing::new(guard.writable.clone(), guard.closed.clone());
        let taken_back =
            guard.take_back(listing.map_or_else(|| own_listing().git_folders(), Listing::git_folders));
        if !taken_back.is_empty() {
            let report = format!(
                "Taken back, since the user's git would run it unconfined: {}. Copies are in {}. If the task needs \
                 it, run the command again with needs: [\"write:PATH\"].",
                taken_back.join(", "),
                guard.copies.display()
            );
            let _ = fs::write(report_of(note), report);
        }
        let _ = fs::remove_file(note);
    }

    /// What [`Self::enforce`] took back, in words for the model.
    pub fn report(note: &Path) -> Option<String> {
        fs::read_to_string(report_of(note)).ok()
    }

    fn take_back(&self, folders: BTreeSet<PathBuf>) -> Vec<String> {
        let (known, mut taken_back) = (&self.baseline.repositories, Vec::new());
        for folder in folders {
            let moved = || known.iter().find(|old| old.inode == inode(&folder) && !old.folder.exists());
            let before = known.iter().find(|old| old.folder == folder).or_else(moved);
            let before = before.map(|old| old.files.clone()).unwrap_or_default();
            if is_under(&folder, &self.writable) && !is_under(&folder, &self.closed) {
                taken_back.extend(self.restore(&folder, &before, &read_repository(&folder)));
            }
        }
        // With its repository, as when a clone is deleted, a folder of hooks goes rightly.
        for (place, referenced) in self.baseline.referenced.iter().filter(|(_, own)| own.repository.exists())
        {
            self.remove_links_above(place);
            let now = read_tree(place);
            taken_back.extend(self.restore(place, &referenced.accepting_checkouts(place, &now), &now));
        }
        taken_back
    }

    /// The names are relative to `folder`, and sorted, so a link that stands for a folder goes before its files.
    fn restore(&self, folder: &Path, before: &Files, now: &Files) -> Vec<String> {
        let mut taken_back = Vec::new();
        for name in before.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
            let (path, old, new) =
                (folder.join(name).components().collect::<PathBuf>(), before.get(name), now.get(name));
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
            taken_back.push(match put(&path, wanted.as_ref()) {
                Ok(()) => format!("{}{detail}", path.display()),
                Err(error) => format!("{} (which FAILED, so tell the user: {error})", path.display()),
            });
        }
        taken_back
    }

    fn keep_copy(&self, path: &Path, contents: Option<&Contents>) {
        if let Some(Contents::File { bytes, .. }) = contents {
            let name = format!("{}-{}", Timestamp::now().0, path.file_name().unwrap_or_default().display());
            let _ = Home::create_private(&self.copies)
                .and_then(|()| write_privately(&self.copies.join(name), bytes));
        }
    }

    /// The path had no links in it before the command. We are not confined, and must not be led elsewhere.
    fn remove_links_above(&self, place: &Path) {
        let outermost = place.ancestors().skip(1).filter(|folder| folder.is_symlink()).last();
        let _ = outermost.filter(|link| is_under(link, &self.writable)).map(fs::remove_file);
    }
}

/// Whether git would run this file, or take settings from it. The file tools do not write such a file.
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
        || paths.places().settings.contains_key(real)
        || is_referenced()
}

/// The writable places outside a git folder that hold its hooks or settings.
fn referenced_by(folder: &Path, paths: &PathPolicy) -> Vec<PathBuf> {
    let common = git::common_folder(folder);
    let settings = Settings::read(&common.join("config"));
    let top = match (read_no_follow(&folder.join("gitdir"), 4096), settings.last("core.worktree")) {
        (Ok(mark), _) => folder.join(String::from_utf8_lossy(&mark).trim()).join(".."),
        (_, tree) => folder.join(tree.unwrap_or("..")),
    };
    let included = settings.all("include.path").chain(settings.all("includeif.path"));
    let mut places: Vec<PathBuf> = included.map(|name| common.join(name)).collect();
    if let Some(hooks) = settings.last("core.hookspath").or(paths.places().git_hooks.as_deref()) {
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

fn collect(path: &Path, name: &Path, files: &mut Files) {
    let Some(status) = Status::at(path) else { return };
    if status.is_folder() {
        // Git can run a hook in a folder that cannot be listed.
        let entries = fs::read_dir(path).or_else(|_| unlock(path).and_then(|()| fs::read_dir(path)));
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

fn put(path: &Path, contents: Option<&Contents>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    if path.ancestors().skip(1).any(Path::is_symlink) {
        // The link has been put back in the place of the folder that this file was in.
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    unlock(folder)?;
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

fn unlock(folder: &Path) -> io::Result<()> {
    match folder.metadata()?.mode() & 0o7777 {
        mode if mode & 0o700 == 0o700 => Ok(()),
        mode => fs::set_permissions(folder, fs::Permissions::from_mode(mode | 0o700)),
    }
}

fn inode(folder: &Path) -> Option<u64> {
    folder.metadata().ok().map(|folder| folder.ino())
}

fn report_of(note: &Path) -> PathBuf {
    note.with_extension("report")
}
