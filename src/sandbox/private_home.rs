//! The home folder that a project's commands get instead of the user's.
//!
//! It lasts from session to session, so caches stay warm. With namespaces it is mounted over the real home,
//! and each toolchain and cache shows through an overlay whose private layer takes the changes. Without
//! namespaces, `HOME` points to it, toolchains are linked into it, and caches start empty.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::exchange_file::{link_beneath, write_beneath};
use super::known_paths::{self, KnownPaths};
use super::paths::is_under;
use super::{is_locked, links};
use crate::config::{Environment, Home};
use crate::messages::Digest;
use crate::workspace::Status;

const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
/// The most directory entries that are searched for files which a command has written.
const MAX_SEARCHED: usize = 300;

/// The folder in hakase's home that holds everything private to one project's commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrivateHome {
    folder: PathBuf,
    /// Whether the private home is mounted over the real one.
    is_mounted: bool,
}

impl PrivateHome {
    pub fn of(home: &Home, workspace: &Path, is_mounted: bool) -> Self {
        Self { folder: home.private_home(&home.origin_of(workspace)), is_mounted }
    }

    /// Removes the private homes of the projects in which no command has run for 30 days.
    pub fn discard_unused(home: &Home) {
        for project in fs::read_dir(home.private_homes()).into_iter().flatten().flatten() {
            let unused = Self { folder: project.path(), is_mounted: true };
            let age =
                unused.last_use().metadata().and_then(|mark| mark.modified()).map(|time| time.elapsed());
            let mut keepers = fs::read_dir(unused.keepers_folder()).into_iter().flatten().flatten();
            if matches!(age, Ok(Ok(age)) if age > KEPT_FOR)
                && !keepers.any(|keeper| is_locked(&keeper.path()))
            {
                remove_tree(&unused.folder);
            }
        }
    }

    /// Returns the folder that commands see as their home.
    pub fn path(&self) -> PathBuf {
        self.folder.join(if self.is_mounted { "home" } else { "linked-home" })
    }

    /// Returns the folder that holds what commands have changed in this toolchain or cache.
    pub fn changes(&self, place: &Path) -> PathBuf {
        self.part("changes", place)
    }

    /// Returns the path at which data of this `kind` is kept for `place`.
    pub fn part(&self, kind: &str, place: &Path) -> PathBuf {
        self.folder.join(kind).join(Digest::of_path(place).short())
    }

    /// Returns the folder that holds the files which are mounted over secret files.
    pub fn stand_ins(&self) -> PathBuf {
        self.folder.join("stand-ins")
    }

    /// Returns the folder that holds an empty file for each secret file that the agent wrote, named after the
    /// digest of its contents.
    pub fn agent_written_files(&self) -> PathBuf {
        self.folder.join("agents-files")
    }

    /// Returns the folder that holds a locked file for each keeper that has the layers mounted.
    pub fn keepers_folder(&self) -> PathBuf {
        self.folder.join("keepers")
    }

    fn last_use(&self) -> PathBuf {
        self.folder.join("last-use")
    }

    /// Creates the private home, copies the user's settings into it, and adds the links that lead to
    /// toolchains.
    pub fn prepare(&self, known: &KnownPaths, user_home: Option<&Path>) -> io::Result<()> {
        Home::create_private(&self.path())?;
        File::create(self.last_use())?.set_modified(SystemTime::now())?;
        // A command may have put anything in the way of these. That costs it only the setting or the link.
        if self.is_mounted {
            for link in &known.links {
                if let Some(home) = user_home
                    && let Ok(name) = link.path.strip_prefix(home)
                {
                    let _ = link_beneath(&self.path(), name, &link.target);
                }
            }
        } else {
            for toolchain in &known.toolchains {
                let _ = link_beneath(&self.path(), &name_in_home(toolchain, user_home), toolchain);
            }
        }
        for (file, contents) in &known.settings {
            // A copy that commands have edited stays until the user changes the original.
            let copied = self.part(if self.is_mounted { "copied" } else { "linked-copied" }, file);
            let name = name_in_home(file, user_home);
            let digest = Digest::of(contents).to_string();
            let is_current = fs::read_to_string(&copied).is_ok_and(|last| last == digest);
            if (!is_current || !self.path().join(&name).exists())
                && write_beneath(&self.path(), &name, contents).is_ok()
            {
                Home::create_private(copied.parent().unwrap_or(&copied))?;
                fs::write(&copied, digest)?;
            }
        }
        Ok(())
    }

    /// Lets programs find these roots under the names that they have in the real home folder.
    pub fn link_roots(&self, roots: &[&PathBuf], user_home: &Path) {
        if roots.is_empty() {
            return;
        }
        if !self.is_mounted {
            for name in roots.iter().filter_map(|root| root.strip_prefix(user_home).ok()) {
                let _ = link_beneath(&self.path(), name, &user_home.join(name));
            }
        }
        // A root has its links resolved, and people keep `~/.aws` and the like as links into a folder of dotfiles.
        let folders = [user_home.to_owned(), user_home.join(".config")];
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let target = links::real(&link.path());
            if roots.iter().any(|root| root.starts_with(&target) || target.starts_with(root)) {
                let _ = link_beneath(&self.path(), &name_in_home(&link.path(), Some(user_home)), &target);
            }
        }
    }

    /// Returns the variables that point programs to the private home when it is not mounted.
    pub fn variables(&self, env: &Environment, user_home: Option<&Path>) -> Vec<(String, String)> {
        let home = self.path().display().to_string();
        // Java finds the home folder in the user database.
        let maven = format!("-Duser.home={home} {}", env.get("MAVEN_OPTS").unwrap_or_default());
        let mut variables =
            vec![("GRADLE_USER_HOME", format!("{home}/.gradle")), ("MAVEN_OPTS", maven), ("HOME", home)];
        for (name, folder) in known_paths::folder_variables(env) {
            let private = self.path().join(name_in_home(&links::real(&folder), user_home));
            variables.push((name, private.display().to_string()));
        }
        variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// Returns the files outside caches that exist only in the private home, by the paths that commands see.
    /// The search is breadth-first, and stops after [`MAX_SEARCHED`] entries.
    pub fn own_files(&self, known: &KnownPaths, user_home: &Path) -> Vec<(PathBuf, Status)> {
        let layers = known.toolchains.iter().map(|place| (place.clone(), self.changes(place)));
        let mut folders: VecDeque<_> =
            [(user_home.to_owned(), self.path())].into_iter().chain(layers).collect();
        let mut files = Vec::new();
        let mut searched = 0..MAX_SEARCHED;
        while let Some((seen, stored)) = folders.pop_front() {
            for (entry, _) in fs::read_dir(stored).into_iter().flatten().flatten().zip(&mut searched) {
                let name = seen.join(entry.file_name());
                match entry.metadata().ok().as_ref().and_then(Status::of) {
                    _ if seen.starts_with(user_home)
                        && is_under(&name, &known.caches)
                        && !is_under(&name, &known.toolchains) => {}
                    _ if name.ends_with("__pycache__") => {}
                    Some(status) if status.is_folder() => folders.push_back((name, entry.path())),
                    // An empty file may be only a mount point.
                    Some(status) if status.size > 0 => files.push((name, status)),
                    _ => {}
                }
            }
        }
        files
    }
}

/// Returns the relative path that corresponds to `place` in the private home.
fn name_in_home(place: &Path, user_home: Option<&Path>) -> PathBuf {
    match user_home.and_then(|home| place.strip_prefix(home).ok()) {
        Some(name) => name.to_owned(),
        None => Path::new(".elsewhere").join(place.strip_prefix("/").unwrap_or(place)),
    }
}

/// Removes a folder with its contents, even if some folders are read-only, as Go's modules and an overlay's
/// work folder are.
pub fn remove_tree(folder: &Path) {
    if !Status::at(folder).is_some_and(|status| status.is_folder()) || fs::remove_dir_all(folder).is_ok() {
        return;
    }
    let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        remove_tree(&entry.path());
    }
    let _ = fs::remove_dir_all(folder);
}
