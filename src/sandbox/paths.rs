//! Decides which paths the file tools may read and write.
//!
//! A path is judged by where it leads once its links are resolved. Throughout the sandbox, a parameter named
//! `real` is such a resolved path. A path is open if it lies in a root, unless it is denied, lies in hakase's
//! home, or holds secrets. `roots.rs`, `surroundings.rs` and `audit.rs` add further methods to
//! [`PathPolicy`].

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::links::{self, real};
use super::refusal::MAX_PATH_BYTES;
use super::secret_files::{is_environment_file, is_link_to_secret, is_secret_file, redact_linked};
use super::surroundings::Surroundings;
use super::{Access, PathDenied, git_guard, known_paths, secret_files, stand_ins};
use crate::config::{Environment, Home};
use crate::messages::{Digest, Roots};
use crate::workspace::git::Repository;
use crate::workspace::read_no_follow;

/// The most paths that a message lists by name.
const MAX_SHOWN: usize = 3;
const MAX_SECRET_FILE_BYTES: u64 = 1 << 20;

/// The paths that one session may read and write. All of them have their links resolved.
#[derive(Clone, Debug)]
pub struct PathPolicy {
    pub(super) workspace: PathBuf,
    pub(super) roots: Roots,
    /// Whether nothing that lasts may be written, whatever the user has granted.
    pub(super) is_read_only: bool,
    /// hakase's own home folder.
    pub(super) home: PathBuf,
    pub(super) user_home: Option<PathBuf>,
    /// The places that hold the user's credentials. It is `None` with the sandbox off, when no file counts as
    /// secret.
    stores: Option<Arc<[PathBuf]>>,
    /// What commands see outside the roots. It is `None` with the sandbox off, and outside a run.
    pub(super) surroundings: Option<Arc<Surroundings>>,
    /// The repository that the workspace is a part of. Its work tree and git folder are among the roots,
    /// although the user named neither.
    pub(super) repository: Option<Arc<Repository>>,
    /// The roots that an approval has opened.
    pub(super) granted: Vec<PathBuf>,
}

impl PathPolicy {
    pub fn new(workspace: &Path, roots: &Roots, home: &Path, user_home: Option<PathBuf>) -> Self {
        // A command may have put a link in the place of a root that lies inside another.
        let is_intact = |root: &&PathBuf| {
            real(root) == **root || !roots.write.iter().any(|outer| outer != *root && root.starts_with(outer))
        };
        let open = |paths: &[PathBuf]| paths.iter().filter(is_intact).map(|path| real(path)).collect();
        let deny = roots.deny.iter().map(|path| real(path)).collect();
        let roots = Roots { write: open(&roots.write), read: open(&roots.read), deny };
        Self {
            workspace: real(workspace),
            roots,
            home: real(home),
            user_home: user_home.as_deref().map(real).filter(|home| home.parent().is_some()),
            stores: None,
            surroundings: None,
            is_read_only: false,
            repository: None,
            granted: Vec::new(),
        }
    }

    /// Returns a policy for looking at a session's workspace from outside any run.
    pub fn of_workspace(workspace: &Path, roots: &Roots, home: &Home, env: &Environment) -> Self {
        let stores = Some(links::real_all(&known_paths::credential_stores(env)).into());
        Self { stores, ..Self::new(workspace, roots, home.path(), env.user_home()).with_repository() }
    }

    /// Turns the sandbox on. This opens the temporary folder and installed software, and closes these
    /// credential stores and all secret files.
    pub(super) fn with_sandbox(mut self, stores: &[PathBuf], surroundings: Surroundings) -> Self {
        self.roots.write.push(surroundings.temp.clone());
        let stores = Some(links::real_all(stores).into());
        Self { stores, surroundings: Some(Arc::new(surroundings)), ..self }
    }

    /// Opens these places for reading, even if they lie inside hakase's home.
    pub fn with_read_roots(mut self, places: impl IntoIterator<Item = PathBuf>) -> Self {
        let is_new =
            |place: &PathBuf| self.is_closed(place) || self.check_roots("", place, Access::Read).is_err();
        let new: Vec<PathBuf> = places.into_iter().map(|place| real(&place)).filter(is_new).collect();
        self.roots.read.extend(new);
        self
    }

    /// Opens a folder for writing too.
    pub fn with_write_root(mut self, folder: &Path) -> Self {
        self.roots.write.push(real(folder));
        self
    }

    /// Resolves a file that a project offers as guidance, such as a rule file. It refuses a link that would
    /// make us read a secret, or a file outside the project and the roots that is not Markdown.
    pub fn resolve_guidance_file(&self, path: &Path, project: &Path) -> Result<PathBuf, PathDenied> {
        let name = self.show(path);
        let real = real(path);
        self.check_open(&name, &real, Access::Read)?;
        let is_markdown = real.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
        if self.is_secret(&real) || (is_environment_file(&real) && !self.is_opened(&real)) {
            return Err(PathDenied::Secret(name, Access::Read));
        } else if !is_markdown && !real.starts_with(self::real(project)) {
            self.check_roots(&name, &real, Access::Read)?;
        }
        Ok(real)
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Returns the session's temporary folder. There is none with the sandbox off.
    pub fn temp(&self) -> Option<&Path> {
        self.surroundings.as_ref().map(|surroundings| surroundings.temp.as_path())
    }

    /// Returns the real location of `path`, if the file tools may access it in this way. The file need not
    /// exist.
    pub fn resolve(&self, path: &str, access: Access) -> Result<PathBuf, PathDenied> {
        let mut real = self.locate(&self.workspace, path)?;
        self.check_open(path, &real, access)?;
        if self.check_roots(path, &real, access).is_err() {
            real = self.resolve_outside(path, real, access)?;
        }
        let is_guarded_for_git = || self.stores.is_some() && !self.opens_git_file(&real);
        let is_secret_alias = || {
            let name = self.workspace.join(path);
            self.stores.is_some()
                && !self.is_opened(&real)
                && name.is_symlink()
                && redact_linked(&name).is_some()
        };
        if real.to_str().is_none() {
            Err(PathDenied::NotUtf8(path.to_owned()))
        } else if self.is_secret(&real)
            || is_secret_alias()
            || (access == Access::Write && self.is_granted_read_only(&real))
        {
            Err(PathDenied::Secret(path.to_owned(), access))
        } else if access == Access::Write && is_guarded_for_git() && git_guard::is_run_by_git(&real, self) {
            Err(PathDenied::Hook(path.to_owned()))
        } else {
            Ok(real)
        }
    }

    /// Works like [`Self::resolve`], for a command's working directory.
    pub fn resolve_folder(&self, path: &str) -> Result<PathBuf, PathDenied> {
        let real = self.resolve(path, Access::Read)?;
        let is_in_shared_tmp = self.is_in_tmp(&real) && self.shares_tmp();
        if !is_in_shared_tmp {
            self.check_roots(path, &real, Access::Read)?;
        }
        Ok(real)
    }

    /// Resolves a path outside the roots, where the file tools may use `/tmp` and read installed software.
    fn resolve_outside(&self, path: &str, real: PathBuf, access: Access) -> Result<PathBuf, PathDenied> {
        let is_reading = access == Access::Read;
        let private =
            self.in_private_tmp(&real).or_else(|| self.in_private_home(&real).filter(|_| is_reading));
        // A command may have made a link there, to any place at all.
        let stored = private.as_deref().map_or(real, links::real);
        if Some(&stored) != private.as_ref() {
            self.check_open(path, &stored, access)?;
            let is_open = (self.shares_tmp() && self.is_in_tmp(&stored))
                || (is_reading
                    && self.is_installed(&stored)
                    && !self.known_paths().stand_ins.contains_key(&stored));
            if !is_open {
                self.check_roots(path, &stored, access)?;
            }
        }
        Ok(stored)
    }

    /// Returns where `path` leads from `folder`, after expanding a leading `~` or `$TMPDIR`.
    pub(super) fn locate(&self, folder: &Path, path: &str) -> Result<PathBuf, PathDenied> {
        if path.len() > MAX_PATH_BYTES {
            return Err(PathDenied::TooLong);
        }
        let expand =
            |name: &str, place: Option<&Path>| Some(place?.join(Path::new(path).strip_prefix(name).ok()?));
        let absolute = expand("~", self.user_home.as_deref()).or_else(|| expand("$TMPDIR", self.temp()));
        let followed = links::follow(&absolute.unwrap_or_else(|| folder.join(path)));
        followed.map(|(real, _)| real).ok_or_else(|| PathDenied::Loop(path.to_owned()))
    }

    /// Refuses the places that are closed even inside a root.
    pub(super) fn check_open(&self, path: &str, real: &Path, access: Access) -> Result<(), PathDenied> {
        if is_under(real, &self.roots.deny) {
            Err(PathDenied::Denied(path.to_owned()))
        } else if self.is_hidden_by(&self.home, real) {
            Err(PathDenied::Home(path.to_owned()))
        } else if self.stores().any(|store| self.is_hidden_by(store, real)) {
            Err(PathDenied::Secret(path.to_owned(), access))
        } else {
            Ok(())
        }
    }

    /// Refuses a path that lies in no root which allows this access.
    pub(super) fn check_roots(&self, path: &str, real: &Path, access: Access) -> Result<(), PathDenied> {
        if is_under(real, &self.roots.write) || (access == Access::Read && is_under(real, &self.roots.read)) {
            return Ok(());
        }
        if self.is_read_only && access == Access::Write && real.starts_with(&self.workspace) {
            return Err(PathDenied::ReadOnly(path.to_owned()));
        }
        if self.is_in_closed_tmp(real) {
            return Err(PathDenied::Tmp(path.to_owned(), access));
        }
        Err(PathDenied::Outside(path.to_owned(), access))
    }

    /// Returns whether this resolved path is closed even inside a root.
    pub fn is_closed(&self, real: &Path) -> bool {
        self.check_open("", real, Access::Read).is_err()
    }

    /// Returns the closed places inside an open folder. A long walk is quicker with this list than with
    /// [`Self::is_closed`].
    pub fn closed_in(&self, folder: &Path) -> Vec<PathBuf> {
        self.hidden().into_iter().filter(|path| path.starts_with(folder) && path != folder).collect()
    }

    /// Returns whether the contents of this file must not be shown. It may read the file to decide.
    pub fn is_secret(&self, real: &Path) -> bool {
        let is_written_by_agent = || {
            read_no_follow(real, MAX_SECRET_FILE_BYTES)
                .is_ok_and(|bytes| self.is_written_by_agent(&Digest::of(&bytes)))
        };
        let holds_secrets = || is_secret_file(real) || is_link_to_secret(real, self.workspace());
        let is_in_temp = self.temp().is_some_and(|temp| real.starts_with(temp));
        self.stores.is_some()
            && !self.is_opened(real)
            && !is_in_temp
            && holds_secrets()
            && !is_written_by_agent()
    }

    /// Returns whether any version of this file, even one that is gone, may hold something that must not be shown.
    pub fn may_have_held_secrets(&self, real: &Path) -> bool {
        secret_files::is_named_like_secret(real) || self.is_closed(real) || self.is_secret(real)
    }

    /// Returns the values in the secret files at the top of the workspace.
    pub fn secret_values(&self) -> Vec<String> {
        stand_ins::directly_in(self.workspace(), false)
            .into_iter()
            .flat_map(|(_, redacted)| redacted.values)
            .collect()
    }

    /// Notes that the agent has written this file, so that it stays open even if it looks secret.
    pub fn note_written(&self, real: &Path) {
        if self.surroundings.is_some()
            && is_secret_file(real)
            && !self.is_opened(real)
            && let Ok(bytes) = read_no_follow(real, MAX_SECRET_FILE_BYTES)
        {
            self.mark_written_by_agent(&Digest::of(&bytes));
        }
    }

    /// Records that the agent wrote a file with these contents.
    pub(super) fn mark_written_by_agent(&self, contents: &Digest) {
        let Some(surroundings) = &self.surroundings else { return };
        let folder = surroundings.home.agent_written_files();
        if Home::create_private(&folder).is_ok() {
            let _ = fs::write(folder.join(contents.to_string()), "");
        }
    }

    /// Returns whether the agent wrote a file with these contents.
    pub(super) fn is_written_by_agent(&self, contents: &Digest) -> bool {
        self.surroundings.as_ref().is_some_and(|surroundings| {
            surroundings.home.agent_written_files().join(contents.to_string()).exists()
        })
    }

    pub(super) fn is_in_roots(&self, real: &Path) -> bool {
        self.check_roots("", real, Access::Read).is_ok()
    }

    pub(super) fn is_in_user_home(&self, real: &Path) -> bool {
        self.user_home.as_ref().is_some_and(|home| real.starts_with(home))
    }

    /// Returns the places that commands must not read, apart from any roots inside them.
    pub(super) fn hidden(&self) -> Vec<PathBuf> {
        let private = self.stores().chain([&self.home]).filter(|path| !self.is_root(path));
        private.chain(&self.roots.deny).cloned().collect()
    }

    /// Formats a resolved path as the user would write it, which is relative to the workspace if it lies
    /// inside.
    pub fn show(&self, real: &Path) -> String {
        let as_commands_see = || {
            let tmp =
                self.temp().filter(|_| self.has_private_tmp()).map(|temp| ("/tmp".into(), temp.to_owned()));
            let mut folders = tmp.into_iter().chain(self.private_folders());
            folders.find_map(|(seen, stored): (PathBuf, PathBuf)| {
                Some(seen.join(real.strip_prefix(stored).ok()?))
            })
        };
        match real.strip_prefix(&self.workspace) {
            _ if real.starts_with(&self.home)
                && let Some(seen) = as_commands_see() =>
            {
                seen.components().as_path().display().to_string()
            }
            Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
            inside => inside.unwrap_or(real).display().to_string(),
        }
    }

    /// Formats the first few of these paths, and says how many more there are.
    pub fn show_some(&self, paths: &[PathBuf]) -> String {
        let shown: Vec<String> = paths.iter().take(MAX_SHOWN).map(|path| self.show(path)).collect();
        match paths.len() - shown.len() {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    }

    pub(super) fn is_root(&self, real: &Path) -> bool {
        self.roots.write.iter().chain(&self.roots.read).any(|root| root == real)
    }

    fn stores(&self) -> impl Iterator<Item = &PathBuf> {
        self.stores.iter().flat_map(|stores| stores.iter())
    }

    /// Returns whether `real` lies in the `hidden` folder. A root that the user placed inside that folder
    /// stays open.
    fn is_hidden_by(&self, hidden: &Path, real: &Path) -> bool {
        let mut roots = self.roots.write.iter().chain(&self.roots.read);
        real.starts_with(hidden) && !roots.any(|root| root.starts_with(hidden) && real.starts_with(root))
    }
}

/// Returns whether the path is one of the roots or lies inside one.
pub(super) fn is_under(path: &Path, roots: &[impl AsRef<Path>]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_judged_by_where_it_leads() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let work = top.join("work");
        for folder in ["work/private", "work/.hakase", "work-too", "library"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        symlink(top.join("work-too"), work.join("out")).unwrap();
        symlink("../work-too/new", work.join("dangling")).unwrap();
        symlink(work.join("a"), work.join("absolute")).unwrap();
        symlink("private", work.join("alias")).unwrap();
        symlink("loop", work.join("loop")).unwrap();
        let roots = Roots {
            write: vec![work.clone()],
            read: vec![top.join("library")],
            deny: vec![work.join("private")],
        };
        let paths = PathPolicy::new(&work, &roots, &work.join(".hakase"), Some(top.clone()));
        let write = |path| paths.resolve(path, Access::Write);

        for path in ["a", "new/../a", "absolute", "~/work/a", "out/../work/a"] {
            assert_eq!(write(path), Ok(work.join("a")), "{path}");
        }
        for path in ["../work-too/a", "out/a", "dangling", "missing/../out/a", "../library/a", "/"] {
            assert!(matches!(write(path), Err(PathDenied::Outside(..))), "{path}");
        }
        assert!(paths.resolve("../library/a", Access::Read).is_ok());
        assert!(matches!(write("alias/a"), Err(PathDenied::Denied(_))));
        assert!(matches!(write(".hakase/config.json"), Err(PathDenied::Home(_))));
        assert!(matches!(write("loop/a"), Err(PathDenied::Loop(_))));
    }
}
