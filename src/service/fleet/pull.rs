//! Brings a session's files back from the bucket: its changes as a branch, or its whole workspace as a folder.
//!
//! No `.git` comes back, since its settings and hooks could run anything. A stand-in never comes under its own name,
//! since it would replace the user's secrets with placeholders.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Replica;
use crate::fleet::{FileKind, FileRecord, Manifest, WORK, restore, unescape};
use crate::messages::SessionId;
use crate::messages::text::one_line;
use crate::sandbox::{Exit, KeeperPool, ProcessSpec};
use crate::service::{Error, Result};
use crate::workspace::git::top_of;

const STAND_IN_ENDING: &str = ".redacted";

impl Replica {
    /// Writes the workspace into a folder that is new or empty.
    pub fn pull_into(&self, folder: &Path) -> Result<()> {
        if folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some()) {
            return Err(Error::Invalid(format!(
                "{} is not an empty folder; name a new one",
                folder.display()
            )));
        }
        let rename = |(name, file): (&String, &FileRecord)| {
            (
                if file.kind == FileKind::StandIn {
                    format!("{name}{STAND_IN_ENDING}")
                } else {
                    name.clone()
                },
                file.clone(),
            )
        };
        let mut files = Manifest::from_iter(self.state.files.iter().map(rename));
        files.retain(|name, _| !is_of_git(&unescape(name)));
        let stand_ins =
            files_of(&self.state.files).map(|(path, _)| path).filter(|path| self.is_stand_in(path));
        self.warn_of(
            stand_ins,
            &format!("hold placeholders for secrets, so their names end in {STAND_IN_ENDING}"),
        );
        Ok(restore(&self.log, &files, WORK, folder, |_, _| true)?)
    }

    /// Makes the branch `hakase/ID` in the repository that holds `folder`. Returns its name and the number of changed
    /// files, or `None` if nothing has changed.
    pub async fn pull_branch(&self, session: &SessionId, folder: &Path) -> Result<Option<(String, usize)>> {
        let not_in_git = || {
            Error::Invalid(
                "this folder is in no git repository; `--into FOLDER` writes the files there".to_owned(),
            )
        };
        let top = top_of(folder).ok_or_else(not_in_git)?;
        let (stand_ins, changed): (Vec<_>, Vec<_>) =
            self.changed_paths().partition(|path| self.is_stand_in(path));
        let (nested, changed): (BTreeSet<_>, BTreeSet<_>) =
            changed.into_iter().partition(|path| self.is_in_submodule(path));
        self.warn_of(
            stand_ins.into_iter(),
            "hold placeholders for secrets, so only `--into FOLDER` gets them",
        );
        self.warn_of(nested.into_iter(), "lie in a submodule, so only `--into FOLDER` gets them");
        if changed.is_empty() {
            return Ok(None);
        }
        let base = self.state.base.clone().unwrap_or_default();
        let prefix = Path::new(&base.prefix);
        if !prefix.components().all(|part| matches!(part, std::path::Component::Normal(_))) {
            return Err(Error::Failed(
                "the log is damaged, since its workspace lies outside its repository".to_owned(),
            ));
        }
        let scratch = tempfile::tempdir_in(self.service.home.path())?;
        for (side, manifest) in [("before", &self.state.base_files), ("after", &self.state.files)] {
            let files = scratch.path().join(side).join(prefix);
            fs::create_dir_all(&files)?;
            restore(&self.log, manifest, WORK, &files, |path, kind| {
                kind != FileKind::Folder && changed.contains(path)
            })?;
            let present = BTreeSet::from_iter(files_of(manifest).map(|(path, _)| path));
            for (list, is_present) in [("present", true), ("absent", false)] {
                let paths = changed.iter().filter(|path| present.contains(*path) == is_present);
                let bytes = paths.flat_map(|path| [prefix.join(path).as_os_str().as_bytes(), b"\0"].concat());
                fs::write(scratch.path().join(format!("{side}.{list}")), Vec::from_iter(bytes))?;
            }
        }
        let branch = format!("hakase/{session}");
        let subject = one_line(&self.service.session(session)?.title, 72);
        let arguments = [
            "-c",
            include_str!("pull.sh"),
            "pull",
            &scratch.path().to_string_lossy(),
            base.commit.as_deref().unwrap_or_default(),
            &branch,
            &subject,
        ]
        .map(str::to_owned);
        let spec = ProcessSpec {
            program: "/bin/sh".into(),
            args: arguments.into(),
            folder: top.to_owned(),
            ..ProcessSpec::default()
        };
        match KeeperPool::new(&self.service.env, &Default::default()).run(&spec).await? {
            (Exit::Code(0), _) => Ok(Some((branch, changed.len()))),
            (_, printed) => Err(Error::Failed(one_line(&printed, 600))),
        }
    }

    /// Returns the paths in the workspace of the files and links that the session has added, changed or removed.
    fn changed_paths(&self) -> impl Iterator<Item = PathBuf> {
        let state = &self.state;
        let mut paths = BTreeSet::new();
        for (own, other) in [(&state.files, &state.base_files), (&state.base_files, &state.files)] {
            let differs = |name: &str| {
                own.get(name).zip(other.get(name)).is_none_or(|(own, other)| !own.is_same(other))
            };
            paths.extend(files_of(own).filter(|(_, name)| differs(name)).map(|(path, _)| path));
        }
        paths.into_iter()
    }

    fn is_stand_in(&self, path: &Path) -> bool {
        let name = crate::fleet::escape(&Path::new(WORK).join(path));
        [&self.state.files, &self.state.base_files]
            .iter()
            .any(|files| files.get(&name).is_some_and(|file| file.kind == FileKind::StandIn))
    }

    fn is_in_submodule(&self, path: &Path) -> bool {
        let has_repository = |folder: &Path| {
            self.state
                .base_files
                .contains_key(&crate::fleet::escape(&Path::new(WORK).join(folder).join(".git")))
        };
        path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()).any(has_repository)
    }

    fn warn_of(&self, paths: impl Iterator<Item = PathBuf>, reason: &str) {
        let paths = Vec::from_iter(paths.map(|path| path.display().to_string()));
        if !paths.is_empty() {
            self.service.warn(&format!("these files {reason}: {}", one_line(&paths.join(", "), 400)));
        }
    }
}

/// Returns the workspace's files and links, each with its path there and its name in the manifest.
fn files_of(manifest: &Manifest) -> impl Iterator<Item = (PathBuf, &str)> {
    manifest.iter().filter(|(_, file)| file.kind != FileKind::Folder).filter_map(|(name, _)| {
        let path = unescape(name).strip_prefix(WORK).ok()?.to_owned();
        (!is_of_git(&path)).then_some((path, name.as_str()))
    })
}

fn is_of_git(path: &Path) -> bool {
    path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
}
