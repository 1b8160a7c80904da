//! Works out and carries out an undo.
//!
//! Each step is decided from what is on disk now, and replaces one file at once. So an undo that was cut off is
//! finished by running it again.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::Tracker;
use super::file::{self, Status, is_folder};
use crate::config::Secrets;
use crate::journal::Result;
use crate::journal::snapshots::{Change, Snapshots};
use crate::messages::{Seq, SessionId};

const DRAFT: &str = ".hakase-undo.tmp";
const PERMISSION_BITS: u32 = 0o7777;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Restore,
    Remove,
    /// It is as it was before the turn.
    Nothing,
    /// With the reason.
    Keep(String),
    /// With the cause. Another undo tries again.
    Failed(String),
}

pub struct Plan {
    snapshots: Snapshots,
    session: SessionId,
    workspace: PathBuf,
    /// Parents first.
    steps: Vec<(Change, Action)>,
    /// Why the turn may have changed more than this.
    pub gap: Option<String>,
}

impl Plan {
    /// `None` if nothing is on record for this turn.
    pub fn new(tracker: &Tracker, session: &SessionId, turn: Seq) -> Result<Option<Self>> {
        if !tracker.file.exists() {
            return Ok(None);
        }
        tracker.settle();
        let (snapshots, workspace) =
            (Snapshots::open(&tracker.file)?, tracker.scanner.paths.workspace().to_owned());
        let Some(gap) = snapshots.ledger().turn(session, turn)? else { return Ok(None) };
        let step = |change: Change| {
            let action = decide(&workspace.join(&change.path), &change);
            (change, action)
        };
        let steps = snapshots.ledger().changes(session)?.into_iter().map(step).collect();
        Ok(Some(Self { snapshots, session: session.clone(), workspace, steps, gap }))
    }

    /// A folder ends in `/`, and is left out where the files in it say enough.
    pub fn steps(&self) -> impl Iterator<Item = (String, &Action)> {
        let is_parent = |folder: &Path| {
            let first_below =
                self.steps.partition_point(|(other, _)| other.path.as_os_str() < folder.join("").as_os_str());
            self.steps.get(first_below).is_some_and(|(other, _)| other.path.starts_with(folder))
        };
        self.steps.iter().filter_map(move |(change, action)| {
            let is_folder =
                [&change.before, &change.after].into_iter().flatten().all(|version| is_folder(version));
            let name = format!("{}{}", change.path.display(), if is_folder { "/" } else { "" });
            (!(is_folder && is_parent(&change.path))).then_some((name, action))
        })
    }

    /// The user may have taken a while to agree, so each file is judged again.
    pub fn apply(&mut self) {
        for (change, action) in self.steps.iter_mut().rev() {
            let path = self.workspace.join(&change.path);
            *action = decide(&path, change);
            if *action == Action::Remove || (*action == Action::Restore && changes_kind(change)) {
                *action = clear(&path).map_or_else(|error| failure(&error), |()| action.clone());
            }
        }
        for (change, action) in self.steps.iter_mut().filter(|(_, action)| *action == Action::Restore) {
            let path = self.workspace.join(&change.path);
            let version = change.before.as_deref().and_then(|version| file::parse(version).ok());
            let contents = version
                .and_then(|(digest, mode)| Some((self.snapshots.ledger().contents(digest).ok()??, mode)));
            *action = match contents.map(|(bytes, mode)| restore(&path, &bytes, mode)) {
                Some(Ok(())) => Action::Restore,
                Some(Err(error)) => failure(&error),
                None => Action::Failed("its snapshot cannot be read".to_owned()),
            };
        }
    }

    /// Takes what has been reverted off the record.
    pub fn finish(&mut self) -> Result<()> {
        let mut done =
            self.steps.iter().filter(|(_, action)| !matches!(action, Action::Keep(_) | Action::Failed(_)));
        self.snapshots.change(|ledger| {
            done.try_for_each(|(change, _)| ledger.remove_change(&self.session, &change.path))
        })
    }
}

fn decide(path: &Path, change: &Change) -> Action {
    let skipped =
        [&change.before, &change.after].into_iter().flatten().find_map(|version| file::parse(version).err());
    let is_reached_by_link = leads_through_link(path);
    let now = Status::at(path)
        .filter(|_| !is_reached_by_link)
        .map(|status| status.capture(path, &Secrets::default()).0);
    let is_half_done = now.is_none() && changes_kind(change);
    match skipped {
        _ if now == change.before => Action::Nothing,
        Some(why) => Action::Keep(format!("it {why}, so it has no snapshot")),
        None if now != change.after && !is_half_done => Action::Keep("it has been changed since".to_owned()),
        None if change.before.is_none() => Action::Remove,
        None => Action::Restore,
    }
}

/// A folder and a file cannot replace each other in one step.
fn changes_kind(change: &Change) -> bool {
    change
        .before
        .as_ref()
        .zip(change.after.as_ref())
        .is_some_and(|(before, after)| is_folder(before) != is_folder(after))
}

/// A command may have put a link in a folder's place, and undo runs outside the sandbox.
fn leads_through_link(path: &Path) -> bool {
    path.ancestors().skip(1).any(Path::is_symlink)
}

fn clear(path: &Path) -> io::Result<()> {
    match Status::at(path).filter(|_| !leads_through_link(path)).map(|status| status.kind()) {
        None => Ok(()),
        Some(FileType::Directory) => fs::remove_dir(path),
        Some(_) => fs::remove_file(path),
    }
}

fn restore(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    if leads_through_link(path) {
        return Err(io::Error::other("a link has taken its folder's place"));
    }
    let (draft, permissions) = (path.with_file_name(DRAFT), Permissions::from_mode(mode & PERMISSION_BITS));
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let _ = fs::remove_file(&draft);
    let drafted = match file::kind_of(mode) {
        FileType::Directory => {
            return fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, permissions));
        }
        FileType::Symlink => symlink(OsStr::from_bytes(contents), &draft),
        _ => File::options().write(true).create_new(true).mode(0o600).open(&draft).and_then(|mut file| {
            let owner = path.symlink_metadata().or_else(|_| folder.metadata())?;
            let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
            file.write_all(contents)?;
            file.set_permissions(permissions)?;
            file.sync_all()
        }),
    };
    drafted.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn failure(error: &io::Error) -> Action {
    match error.kind() {
        io::ErrorKind::DirectoryNotEmpty => Action::Keep("it holds other files".to_owned()),
        _ => Action::Failed(error.to_string()),
    }
}
