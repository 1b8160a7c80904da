//! Brings the stored picture of the workspace up to date, and says what differs.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use rustix::fs::FileType;

use super::file::{self, MAX_FILE_BYTES, Status};
use crate::config::Secrets;
use crate::documents::stamp::CLOCK_SLACK_MS;
use crate::journal::Result;
use crate::journal::snapshots::{Change, Ledger, Version};
use crate::messages::Timestamp;
use crate::sandbox::Confinement;

const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// A repository's own state, and what a package manager can make again.
const LEFT_OUT: &[&str] =
    &[".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".venv", ".venv-hakase"];

pub struct Difference {
    pub change: Change,
    /// For a deletion, the latest that it can have been.
    pub at: Timestamp,
}

/// Paths are relative to the workspace, where they lie in it.
pub struct Scanner {
    pub paths: Confinement,
    pub secrets: Secrets,
    pub max_files: usize,
    closed: Vec<PathBuf>,
}

impl Scanner {
    pub fn new(paths: Confinement, secrets: Secrets, max_files: usize) -> Self {
        Self { closed: paths.closed_in(paths.workspace()), paths, secrets, max_files }
    }

    /// The error says why the workspace is too large.
    pub fn list(&self) -> std::result::Result<Vec<(PathBuf, Status)>, String> {
        let workspace = self.paths.workspace();
        let repository = workspace.ancestors().find(|folder| folder.join(".git").exists());
        let found = self.walk(repository.is_some())?;
        // A repository further up, such as one for dotfiles, may ignore everything.
        if found.is_empty() && repository.is_some_and(|root| root != workspace) {
            self.walk(false)
        } else {
            Ok(found)
        }
    }

    fn walk(&self, is_in_repository: bool) -> std::result::Result<Vec<(PathBuf, Status)>, String> {
        let workspace = self.paths.workspace();
        let closed = self.closed.clone();
        let walk = WalkBuilder::new(workspace)
            .hidden(false)
            .ignore(false)
            .require_git(is_in_repository)
            .parents(is_in_repository)
            .git_global(is_in_repository)
            .filter_entry(move |entry| {
                LEFT_OUT.iter().all(|name| entry.file_name() != *name)
                    && closed.iter().all(|path| path != entry.path())
            })
            .build();
        let (mut found, mut files, mut bytes) = (Vec::new(), 0, 0);
        for entry in walk.flatten().skip(1) {
            let Some(status) = Status::at(entry.path()) else { continue };
            if status.kind() != FileType::Directory {
                files += 1;
                bytes += if status.size > MAX_FILE_BYTES { 0 } else { status.size };
            }
            if files > self.max_files {
                return Err(format!(
                    "the workspace holds more than {} files (undo.max_files)",
                    self.max_files
                ));
            } else if bytes > MAX_TOTAL_BYTES {
                return Err(format!("the workspace's files hold more than {} GiB", MAX_TOTAL_BYTES >> 30));
            }
            found.push((self.name(entry.path()).to_owned(), status));
        }
        Ok(found)
    }

    /// `found` is the whole workspace, as listed from `began` on. File tools are at work on `held`.
    pub fn compare_all(
        &self,
        ledger: &Ledger,
        found: &[(PathBuf, Status)],
        held: &[&Path],
        began: Timestamp,
    ) -> Result<Vec<Difference>> {
        let (last_scan, mut stamps) = (ledger.last_scan()?, ledger.files()?);
        ledger.mark_scan(began)?;
        let touched =
            Vec::from_iter(found.iter().filter(|(path, status)| stamps.remove(path) != Some(status.stamp)));
        let mut differences = self.compare_unlisted(ledger, stamps.into_keys().collect(), held)?;
        let deleted = differences.iter().filter(|difference| difference.change.after.is_none());
        let deleted: HashSet<Version> =
            deleted.filter_map(|difference| difference.change.before.clone()).collect();

        for (path, status) in touched {
            let difference = self.compare(ledger, path, Some(*status))?;
            let Some((mut difference, last_scan)) = difference.zip(last_scan) else { continue };
            let (change, is_old) =
                (&mut difference.change, |time: Timestamp| time.0 + CLOCK_SLACK_MS < last_scan.0);
            // An old file that comes into view, and was not moved from within it, had been ignored.
            let arrival =
                change.after.as_ref().filter(|after| change.before.is_none() && !deleted.contains(*after));
            if arrival.is_some() && is_old(status.changed) {
                continue;
            } else if arrival.is_some_and(|after| !file::is_folder(after)) && is_old(status.born) {
                change.doubt = Some("it is older than the turn, and this may be its only copy".to_owned());
            }
            differences.push(difference);
        }
        doubt_successors(&mut differences);
        Ok(differences)
    }

    /// One file, ignored or not, and the folders in the workspace that lead to it.
    pub fn compare_one(&self, ledger: &Ledger, file: &Path) -> Result<Vec<Difference>> {
        let name = self.name(file);
        if name.iter().any(|step| step == ".git")
            || self.paths.temp().is_some_and(|temp| file.starts_with(temp))
        {
            return Ok(Vec::new());
        }
        let steps =
            name.ancestors().filter(|step| *step == name || (step.is_relative() && *step != Path::new("")));
        let compare = |step| self.compare(ledger, step, Status::at(&self.paths.workspace().join(step)));
        steps.filter_map(|step| compare(step).transpose()).collect()
    }

    /// Those that are gone, and those that are ignored. Of the latter, only what a turn has changed is followed.
    fn compare_unlisted(
        &self,
        ledger: &Ledger,
        paths: Vec<PathBuf>,
        held: &[&Path],
    ) -> Result<Vec<Difference>> {
        let changed = if paths.is_empty() { HashSet::new() } else { ledger.changed_paths()? };
        let mut differences = Vec::new();
        for path in paths {
            let place = self.paths.workspace().join(&path);
            let is_followed = changed.contains(&path) || held.iter().any(|file| file.starts_with(&place));
            match place.symlink_metadata().map_err(|error| error.kind()) {
                Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    differences.extend(self.compare(ledger, &path, None)?)
                }
                Ok(file) if is_followed => {
                    differences.extend(self.compare(ledger, &path, Status::of(&file))?)
                }
                _ => ledger.remove_file(&path)?,
            }
        }
        Ok(differences)
    }

    fn compare(&self, ledger: &Ledger, path: &Path, now: Option<Status>) -> Result<Option<Difference>> {
        let ((stamp, before), place) = (ledger.file(path)?.unzip(), self.paths.workspace().join(path));
        let after = match now {
            Some(status) if stamp == Some(status.stamp) => return Ok(None),
            Some(status) => Some(self.store(ledger, path, status)?),
            None => ledger.remove_file(path).map(|()| None)?,
        };
        let at = now
            .or_else(|| place.ancestors().find_map(Status::at))
            .map_or_else(Timestamp::now, |status| status.changed);
        Ok((before != after)
            .then(|| Difference { change: Change { path: path.to_owned(), before, after, doubt: None }, at }))
    }

    fn store(&self, ledger: &Ledger, path: &Path, status: Status) -> Result<Version> {
        let stamp = if status.is_settled(Timestamp::now()) { status.stamp } else { 0 };
        let (version, contents) = status.capture(&self.paths.workspace().join(path), &self.secrets);
        if let Some((bytes, (digest, _))) = contents.zip(file::parse(&version).ok()) {
            ledger.put_contents(digest, &bytes)?;
        }
        ledger.put_file(path, stamp, &version).map(|()| version)
    }

    fn name<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.paths.workspace()).unwrap_or(path)
    }
}

/// Where a file that cannot be restored has gone, as after `gzip`, the new files may be all that is left of it.
fn doubt_successors(differences: &mut [Difference]) {
    let is_skipped =
        |version: &Option<Version>| version.as_deref().is_some_and(|version| file::parse(version).is_err());
    let changes = || differences.iter().map(|difference| &difference.change);
    let lost = changes().filter(|change| change.after.is_none() && is_skipped(&change.before)).count();
    if lost > changes().filter(|change| change.before.is_none() && is_skipped(&change.after)).count() {
        for Difference { change, .. } in
            differences.iter_mut().filter(|difference| difference.change.before.is_none())
        {
            change.doubt = Some("it may hold what is left of a lost file".to_owned());
        }
    }
}
