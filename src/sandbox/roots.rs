//! Adds the roots beyond those in the settings: the rest of a repository, and what the user has granted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::links::real;
use super::paths::is_under;
use super::{Access, PathDenied, PathPolicy, git_guard};
use crate::messages::Grant;
use crate::workspace::Listing;
use crate::workspace::git::{self, Repository};

impl PathPolicy {
    /// Returns whether this place, or a part of it, lies in a writable root.
    pub fn may_change(&self, place: &Path) -> bool {
        self.roots.write.iter().any(|root| place.starts_with(root) || root.starts_with(place))
    }

    /// Returns whether an approval has opened this secret file of the workspace for reading only.
    pub(super) fn is_granted_read_only(&self, real: &Path) -> bool {
        self.granted.iter().any(|path| path == real)
            && self.roots.write.iter().all(|root| root != real)
            && real.is_file()
    }

    /// If the workspace is a sub-folder or a linked worktree, opens the rest of the work tree for reading,
    /// and the git folder for writing so that commits work.
    pub(super) fn with_repository(mut self) -> Self {
        // A repository of dotfiles must not open the home folder.
        let holds_home =
            |top: &Path| self.user_home.iter().any(|home| home.starts_with(top)) || top.parent().is_none();
        let repository = Repository::discover(&self.workspace).filter(|repository| {
            !repository.common.starts_with(&self.workspace) && !holds_home(&repository.top)
        });
        if let Some(repository) = repository.filter(|_| is_under(&self.workspace, &self.roots.write)) {
            self.roots.read.push(repository.top.clone());
            self.roots.write.push(repository.common.clone());
            self.repository = Some(Arc::new(repository));
        }
        self
    }

    /// Makes every writable root but the temporary folder read-only.
    pub(super) fn read_only(mut self) -> Self {
        let temp = self.temp().map(Path::to_owned);
        let lasting = self.roots.write.extract_if(.., |root| Some(&*root) != temp.as_ref());
        self.roots.read.extend(lasting);
        self.is_read_only = true;
        self
    }

    /// Adds the granted paths to the roots.
    pub(super) fn with_grants(mut self, grants: &[Grant]) -> Self {
        for grant in grants {
            let (path, roots) = match grant {
                Grant::Read(path) => (path, &mut self.roots.read),
                Grant::Write(path) if self.is_read_only => (path, &mut self.roots.read),
                Grant::Write(path) => (path, &mut self.roots.write),
                _ => continue,
            };
            // A command may have replaced the path with a link since it was granted.
            if real(path) == *path {
                roots.push(path.clone());
                self.granted.push(path.clone());
            }
        }
        self
    }

    /// Returns the grant that would open this path, or the reason why none can.
    pub fn grant_for(&self, path: &str, access: Access) -> Result<Grant, PathDenied> {
        let real = self.locate(&self.workspace, &path.replacen("$HOME", "~", 1))?;
        self.may_be_granted(&real)?;
        match access {
            _ if real.to_str().is_none() => Err(PathDenied::NotUtf8(path.to_owned())),
            Access::Read => Ok(Grant::Read(real)),
            Access::Write => Ok(Grant::Write(real)),
        }
    }

    /// Returns whether commands can already use the real file at this resolved path, with no further grant.
    pub fn is_open_to_commands(&self, real: &Path, access: Access) -> bool {
        let is_reachable = self.check_roots("", real, access).is_ok()
            || (access == Access::Read && self.is_readable_outside_roots(real));
        let is_read_only = access == Access::Write && self.is_granted_read_only(real);
        let has_stand_in = self.is_secret(real)
            || (self.known_paths().stand_ins.contains_key(real) && !self.is_opened(real));
        let is_guarded =
            || access == Access::Write && !self.opens_git_file(real) && git_guard::is_run_by_git(real, self);
        is_reachable && !self.is_closed(real) && !is_read_only && !has_stand_in && !is_guarded()
    }

    /// Refuses what no approval can open: hakase's home, where the grants themselves are stored, and what the
    /// user has denied.
    pub(super) fn may_be_granted(&self, real: &Path) -> Result<(), PathDenied> {
        match self.check_open(&self.show(real), real, Access::Read) {
            Err(PathDenied::Secret(..)) => Ok(()),
            other => other,
        }
    }

    /// Returns the places whose changes undo tracks.
    pub fn tracked_roots(&self) -> Vec<PathBuf> {
        let is_lasting = |root: &&PathBuf| root.parent().is_some() && Some(root.as_path()) != self.temp();
        let mut roots: Vec<PathBuf> = self.roots.write.iter().filter(is_lasting).cloned().collect();
        if !is_under(&self.workspace, &roots) {
            roots.push(self.workspace.clone());
        }
        roots
    }

    /// Returns the places that undo tracks and the rest of the repository, whose secret files commands must
    /// not see either.
    pub(super) fn listed(&self) -> Vec<PathBuf> {
        self.tracked_roots().into_iter().chain(self.rest_of_repository().map(Path::to_owned)).collect()
    }

    /// Returns the top of the work tree, if the workspace is only a part of it.
    pub fn rest_of_repository(&self) -> Option<&Path> {
        self.repository
            .as_ref()
            .map(|repository| repository.top.as_path())
            .filter(|top| *top != self.workspace)
    }

    /// Creates a listing of the tracked places and the rest of the repository, without the closed places.
    pub fn listing(&self) -> Listing {
        let roots = self.listed();
        let closed = self.hidden().into_iter().filter(|path| is_under(path, &roots)).collect();
        Listing::new(roots, closed)
    }

    pub(super) fn readable_roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.roots.read.iter().chain([&self.workspace])
    }

    /// Returns the readable roots that the user has named in the settings or in an approval.
    pub(super) fn named_for_reading(&self) -> impl Iterator<Item = &PathBuf> {
        self.roots
            .read
            .iter()
            .filter(|root| self.repository.as_ref().is_none_or(|repository| repository.top != **root))
    }

    /// Returns the writable roots, without a git folder that was opened only because the workspace lies in
    /// its repository.
    pub(super) fn named_for_writing(&self) -> impl Iterator<Item = &PathBuf> {
        let is_named = |root: &&PathBuf| {
            self.repository.as_ref().is_none_or(|repository| repository.common != **root)
                || self.granted.contains(root)
        };
        self.roots.write.iter().filter(is_named)
    }

    pub(super) fn granted_for_writing(&self) -> impl Iterator<Item = &PathBuf> {
        self.granted.iter().filter(|path| self.roots.write.contains(path) && path.parent().is_some())
    }

    /// Returns whether the user has opened this hook or setting itself, and not merely a project that holds
    /// it.
    pub fn opens_git_file(&self, real: &Path) -> bool {
        let is_project = |root: &Path| root.join(".git").exists() || self.workspace.starts_with(root);
        let is_about_git = |root: &PathBuf| {
            git::is_in_git_folder(root) || (root.starts_with(&self.workspace) && self.granted.contains(root))
        };
        self.named_for_writing()
            .any(|root| real.starts_with(root) && (root == real || is_about_git(root)) && !is_project(root))
    }

    /// Returns whether the user has opened this secret file, either by naming it or by granting a folder that
    /// is separate from the workspace.
    pub(super) fn is_opened(&self, real: &Path) -> bool {
        let is_apart =
            |folder: &PathBuf| !folder.starts_with(&self.workspace) && !self.workspace.starts_with(folder);
        self.is_root(real) || self.granted.iter().any(|folder| real.starts_with(folder) && is_apart(folder))
    }
}
