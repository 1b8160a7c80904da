//! Decides which paths the file tools may read and write.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::places;
use super::secret_files::{is_named_like_secret, is_secret_file};
use crate::config::{Environment, Home};
use crate::messages::Roots;

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "{0} is outside the workspace. Try a relative path. Only the user can open other folders, with {1}."
    )]
    Outside(String, &'static str),
    #[error("{0} is closed to you by sandbox.deny_roots in config.json.")]
    Denied(String),
    #[error("{0} is in hakase's own home folder, which holds keys and is closed to tools.")]
    Home(String),
    #[error("{0} holds secrets, so it is closed to you. Only the user can open it, by naming it in {1}.")]
    Secret(String, &'static str),
    #[error("{0} is a git hook, which would run outside the sandbox. Only the user can write it.")]
    Hook(String),
    #[error("{0} leads through a loop of symbolic links.")]
    Loop(String),
    #[error("{0} leads to a name that is not UTF-8. Only a command can use it.")]
    NotUtf8(String),
    #[error("A path holds at most {MAX_PATH_BYTES} bytes.")]
    TooLong,
}

impl Access {
    /// The setting that grants it.
    fn setting(self) -> &'static str {
        match self {
            Self::Read => "sandbox.read_roots",
            Self::Write => "sandbox.workspace_roots",
        }
    }
}

/// The roots of one session, with their links resolved.
#[derive(Clone, Debug)]
pub struct Confinement {
    workspace: PathBuf,
    pub(super) roots: Roots,
    home: PathBuf,
    pub(super) user_home: Option<PathBuf>,
    temp: Option<PathBuf>,
    /// The user's credentials. `None` with the sandbox off, when no file counts as secret.
    stores: Option<Vec<PathBuf>>,
}

impl Confinement {
    pub fn new(workspace: &Path, roots: &Roots, home: &Path, user_home: Option<PathBuf>) -> Self {
        // A command may have put a link in the place of a root that lies inside another.
        let is_intact = |root: &&PathBuf| {
            real(root) == **root || !roots.write.iter().any(|outer| outer != *root && root.starts_with(outer))
        };
        let open = |paths: &[PathBuf]| paths.iter().filter(is_intact).map(|path| real(path)).collect();
        let deny = roots.deny.iter().map(|path| real(path)).collect();
        let roots = Roots { write: open(&roots.write), read: open(&roots.read), deny };
        let user_home = user_home.as_deref().map(real);
        Self { workspace: real(workspace), roots, home: real(home), user_home, temp: None, stores: None }
    }

    /// For a look at a session's workspace from outside any run.
    pub fn of_workspace(workspace: &Path, roots: &Roots, home: &Home, env: &Environment) -> Self {
        let stores = Some(places::credential_stores(env).iter().map(|path| real(path)).collect());
        Self { stores, ..Self::new(workspace, roots, home.path(), env.user_home()) }
    }

    /// Opens a temporary folder, and closes these stores and all secret files.
    pub(super) fn guarding(mut self, stores: &[PathBuf], temp: &Path) -> Self {
        self.temp = Some(real(temp));
        self.roots.write.extend(self.temp.clone());
        Self { stores: Some(stores.iter().map(|path| real(path)).collect()), ..self }
    }

    /// Opens these places for reading, even inside our home.
    pub fn reading(mut self, places: impl IntoIterator<Item = PathBuf>) -> Self {
        let is_new =
            |place: &PathBuf| self.is_closed(place) || self.check_roots("", place, Access::Read).is_err();
        let new: Vec<PathBuf> = places.into_iter().map(|place| real(&place)).filter(is_new).collect();
        self.roots.read.extend(new);
        self
    }

    /// Opens a folder for writing too.
    pub fn writing(mut self, folder: &Path) -> Self {
        self.roots.write.push(real(folder));
        self
    }

    /// Where a file leads that a project offers as guidance. A link may not make us read out just any file.
    pub fn admit(&self, path: &Path, project: &Path) -> Result<PathBuf, Refusal> {
        let (name, real) = (self.show(path), real(path));
        self.check_open(&name, &real, Access::Read)?;
        let is_markdown = real.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
        if self.is_secret(&real) {
            return Err(Refusal::Secret(name, Access::Read.setting()));
        } else if !is_markdown && !real.starts_with(self::real(project)) {
            self.check_roots(&name, &real, Access::Read)?;
        }
        Ok(real)
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn temp(&self) -> Option<&Path> {
        self.temp.as_deref()
    }

    /// Where `path` really leads, if that place is open to the file tools. It need not exist.
    pub fn resolve(&self, path: &str, access: Access) -> Result<PathBuf, Refusal> {
        let real = self.locate(&self.workspace, path)?;
        self.check_open(path, &real, access)?;
        self.check_roots(path, &real, access)?;
        let is_hook = || real.ancestors().any(|folder| folder.ends_with(".git/hooks"));
        let is_secret_alias = || is_named_like_secret(Path::new(path)) && !real.is_dir();
        if real.to_str().is_none() {
            Err(Refusal::NotUtf8(path.to_owned()))
        } else if self.is_secret(&real) || (self.is_guarded(&real) && is_secret_alias()) {
            Err(Refusal::Secret(path.to_owned(), access.setting()))
        } else if access == Access::Write && self.stores.is_some() && is_hook() {
            Err(Refusal::Hook(path.to_owned()))
        } else {
            Ok(real)
        }
    }

    /// Where `path` leads from `folder`.
    pub(super) fn locate(&self, folder: &Path, path: &str) -> Result<PathBuf, Refusal> {
        if path.len() > MAX_PATH_BYTES {
            return Err(Refusal::TooLong);
        }
        let expand = |name: &str, place: &Option<PathBuf>| {
            Some(place.as_ref()?.join(Path::new(path).strip_prefix(name).ok()?))
        };
        let absolute = expand("~", &self.user_home).or_else(|| expand("$TMPDIR", &self.temp));
        follow_links(&absolute.unwrap_or_else(|| folder.join(path)))
            .ok_or_else(|| Refusal::Loop(path.to_owned()))
    }

    /// Refuses the places that are closed even inside a root.
    pub(super) fn check_open(&self, path: &str, real: &Path, access: Access) -> Result<(), Refusal> {
        if is_under(real, &self.roots.deny) {
            Err(Refusal::Denied(path.to_owned()))
        } else if self.is_hidden_by(&self.home, real) {
            Err(Refusal::Home(path.to_owned()))
        } else if self.stores.iter().flatten().any(|store| self.is_hidden_by(store, real)) {
            Err(Refusal::Secret(path.to_owned(), access.setting()))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_roots(&self, path: &str, real: &Path, access: Access) -> Result<(), Refusal> {
        if is_under(real, &self.roots.write) || (access == Access::Read && is_under(real, &self.roots.read)) {
            return Ok(());
        }
        Err(Refusal::Outside(path.to_owned(), access.setting()))
    }

    /// Whether this resolved path is closed even inside a root.
    pub fn is_closed(&self, real: &Path) -> bool {
        self.check_open("", real, Access::Read).is_err()
    }

    /// The closed places in an open folder. A long walk is quicker with these than with [`Self::is_closed`].
    pub fn closed_in(&self, folder: &Path) -> Vec<PathBuf> {
        self.hidden().into_iter().filter(|path| path.starts_with(folder) && path != folder).collect()
    }

    /// Whether the contents of this file must not be shown. This may read it.
    pub fn is_secret(&self, real: &Path) -> bool {
        self.is_guarded(real) && is_secret_file(real)
    }

    /// What commands must not read, apart from the roots inside it.
    pub(super) fn hidden(&self) -> Vec<PathBuf> {
        let private = self.stores.iter().flatten().chain([&self.home]).filter(|path| !self.is_root(path));
        private.chain(&self.roots.deny).cloned().collect()
    }

    /// A resolved path as the user would write it: relative to the workspace, where it lies inside.
    pub fn show(&self, real: &Path) -> String {
        match real.strip_prefix(&self.workspace) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
            inside => inside.unwrap_or(real).display().to_string(),
        }
    }

    /// A file that is itself a root was opened by the user.
    pub(super) fn is_guarded(&self, real: &Path) -> bool {
        self.stores.is_some() && !self.is_root(real)
    }

    fn is_root(&self, real: &Path) -> bool {
        self.roots.write.iter().chain(&self.roots.read).any(|root| root == real)
    }

    /// A root that the user placed inside a hidden folder stays open.
    fn is_hidden_by(&self, hidden: &Path, real: &Path) -> bool {
        let mut roots = self.roots.write.iter().chain(&self.roots.read);
        real.starts_with(hidden) && !roots.any(|root| root.starts_with(hidden) && real.starts_with(root))
    }
}

pub(super) fn is_under(path: &Path, roots: &[impl AsRef<Path>]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

fn real(path: &Path) -> PathBuf {
    follow_links(path).unwrap_or_else(|| path.to_owned())
}

/// Like `canonicalize`, but for paths whose end does not exist yet and for links that dangle.
fn follow_links(absolute: &Path) -> Option<PathBuf> {
    let steps = |path: &Path| -> Vec<OsString> {
        path.components().rev().map(|step| step.as_os_str().to_owned()).collect()
    };
    let (mut real, mut remaining, mut links) = (PathBuf::new(), steps(absolute), 0);
    while let Some(step) = remaining.pop() {
        match Path::new(&step).components().next() {
            Some(Component::CurDir) | None => {}
            Some(Component::ParentDir) => drop(real.pop()),
            Some(_) => {
                real.push(&step);
                if let Ok(target) = fs::read_link(&real) {
                    links += 1;
                    if links > MAX_LINKS {
                        return None;
                    }
                    real.pop();
                    remaining.extend(steps(&target));
                }
            }
        }
    }
    Some(real)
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
        let paths = Confinement::new(&work, &roots, &work.join(".hakase"), Some(top.clone()));
        let write = |path| paths.resolve(path, Access::Write);

        for path in ["a", "new/../a", "absolute", "~/work/a", "out/../work/a"] {
            assert_eq!(write(path), Ok(work.join("a")), "{path}");
        }
        for path in ["../work-too/a", "out/a", "dangling", "missing/../out/a", "../library/a", "/"] {
            assert!(matches!(write(path), Err(Refusal::Outside(..))), "{path}");
        }
        assert!(paths.resolve("../library/a", Access::Read).is_ok());
        assert!(matches!(write("alias/a"), Err(Refusal::Denied(_))));
        assert!(matches!(write(".hakase/config.json"), Err(Refusal::Home(_))));
        assert!(matches!(write("loop/a"), Err(Refusal::Loop(_))));
    }
}
