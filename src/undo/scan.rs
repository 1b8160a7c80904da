//! Brings the stored picture of the workspace up to date, and says what differs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use rustix::fs::FileType;

use super::file::{self, CLOCK_SLACK_MS, MAX_FILE_BYTES, Status};
use crate::config::Secrets;
use crate::journal::Result;
use crate::journal::snapshots::{Change, Ledger};
use crate::messages::Timestamp;
use crate::sandbox::Confinement;

const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// A repository's own state, and what a package manager can make again.
const LEFT_OUT: &[&str] =
    &[".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".venv", ".venv-hakase"];

pub struct Difference {
    pub change: Change,
    /// Unknown for a deletion.
    pub at: Option<Timestamp>,
}

/// Paths are relative to the workspace, where they lie in it.
pub struct Scanner {
    pub paths: Confinement,
    pub secrets: Secrets,
    pub max_files: usize,
}

impl Scanner {
    /// The error says why the workspace is too large.
    pub fn list(&self) -> std::result::Result<Vec<(PathBuf, Status)>, String> {
        let (workspace, closed) = (self.paths.workspace(), self.paths.closed_in_workspace());
        let is_in_repository = workspace.ancestors().any(|folder| folder.join(".git").exists());
        let walk = WalkBuilder::new(workspace)
            .hidden(false)
            .ignore(false)
            .require_git(is_in_repository)
            .parents(is_in_repository)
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

    /// `found` is the whole workspace, as listed from `began` on.
    pub fn compare_all(
        &self,
        ledger: &Ledger,
        found: &[(PathBuf, Status)],
        began: Timestamp,
    ) -> Result<Vec<Difference>> {
        let (last_scan, mut stamps, mut differences) = (ledger.last_scan()?, ledger.files()?, Vec::new());
        ledger.mark_scan(began)?;
        for (path, status) in found {
            if stamps.remove(path) != Some(status.stamp) {
                let difference = self.compare(ledger, path, Some(*status), last_scan)?;
                differences.extend(difference.filter(|_| last_scan.is_some()));
            }
        }
        for path in stamps.keys() {
            match self.paths.workspace().join(path).symlink_metadata().map_err(|error| error.kind()) {
                Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    differences.extend(self.compare(ledger, path, None, None)?)
                }
                // It is ignored now, or was looked at only for a file tool.
                _ => ledger.remove_file(path)?,
            }
        }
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
        let last_scan = ledger.last_scan()?;
        let compare =
            |step| self.compare(ledger, step, Status::at(&self.paths.workspace().join(step)), last_scan);
        steps.filter_map(|step| compare(step).transpose()).collect()
    }

    pub fn name<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.paths.workspace()).unwrap_or(path)
    }

    fn compare(
        &self,
        ledger: &Ledger,
        path: &Path,
        now: Option<Status>,
        last_scan: Option<Timestamp>,
    ) -> Result<Option<Difference>> {
        let (stamp, mut before) = ledger.file(path)?.unzip();
        let Some(status) = now else {
            ledger.remove_file(path)?;
            let change = Change { path: path.to_owned(), before, after: None };
            return Ok(change.before.is_some().then_some(Difference { change, at: None }));
        };
        if stamp == Some(status.stamp) {
            return Ok(None);
        }
        let is_settled = status.is_settled(Timestamp::now());
        let (after, contents) = status.capture(&self.paths.workspace().join(path), &self.secrets);
        let stored = contents.zip(file::parse(&after).ok());
        let is_new = stored.map(|(bytes, (digest, _))| ledger.put_contents(digest, &bytes)).transpose()?;
        ledger.put_file(path, if is_settled { status.stamp } else { 0 }, &after)?;

        // An old file that comes into view was ignored, or was moved here. This may be its only copy.
        let is_old = |time: Timestamp| last_scan.is_some_and(|scan| time.0 + CLOCK_SLACK_MS < scan.0);
        if before.is_none() && is_old(status.changed) {
            return Ok(None);
        } else if before.is_none() && is_old(status.born) && is_new == Some(true) && !file::is_folder(&after)
        {
            before = Some(status.skipped("came from outside the snapshot"));
        }
        let change = Change { path: path.to_owned(), before, after: Some(after) };
        Ok((change.before != change.after).then_some(Difference { change, at: Some(status.changed) }))
    }
}
