//! Works out and carries out an undo.
//!
//! Each step is decided from what is on disk now, and replaces one file at once. So an undo that was cut off is
//! finished by running it again.

use std::io;
use std::path::{Path, PathBuf};

use super::file::{self, Status, is_about_folder, is_folder};
use super::{Tracker, disk};
use crate::config::Secrets;
use crate::journal::Result;
use crate::journal::snapshots::{Change, Snapshots};
use crate::messages::SessionId;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Restore,
    Remove,
    /// It is as it was before the turn.
    Nothing,
    /// With the reason.
    Keep(String),
    /// It is gone and has no snapshot, for this reason.
    Lost(String),
    /// With the cause. Another undo tries again.
    Failed(String),
}

impl Action {
    /// Whether the file is then as it was before the turn.
    pub fn reverts(&self) -> bool {
        matches!(self, Self::Restore | Self::Remove | Self::Nothing)
    }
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
    /// `None` if nothing is on record for the tracker's turn. With `despite_doubts`, it covers what may be the user's work.
    pub fn new(tracker: &Tracker, despite_doubts: bool) -> Result<Option<Self>> {
        let session = &tracker.session;
        if !tracker.file.exists() {
            return Ok(None);
        }
        tracker.settle();
        let (snapshots, workspace) =
            (Snapshots::open(&tracker.file)?, tracker.scanner.paths.workspace().to_owned());
        let Some(gap) = snapshots.ledger().turn(session, tracker.turn)? else { return Ok(None) };
        let step = |mut change: Change| {
            change.doubt.take_if(|_| despite_doubts);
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
            let is_folder = is_about_folder(change);
            let name = format!("{}{}", change.path.display(), if is_folder { "/" } else { "" });
            (!(is_folder && action.reverts() && is_parent(&change.path))).then_some((name, action))
        })
    }

    /// Whatever is removed or overwritten is first copied to `copies`, since no record of who changed what is sure.
    pub fn apply(&mut self, copies: &Path) {
        let reverted =
            self.steps.iter().filter(|(_, action)| matches!(action, Action::Remove | Action::Restore));
        reverted.for_each(|(change, _)| disk::unlock(&self.workspace.join(&change.path)));
        for (change, action) in self.steps.iter_mut().rev() {
            let (path, name) =
                (self.workspace.join(&change.path), change.path.strip_prefix("/").unwrap_or(&change.path));
            // The user may have taken a while to agree.
            *action = decide(&path, change);
            let prepared = match action {
                Action::Restore if !changes_kind(change) => disk::keep_copy(&path, &copies.join(name)),
                Action::Restore | Action::Remove => {
                    disk::keep_copy(&path, &copies.join(name)).and_then(|()| disk::clear(&path))
                }
                _ => Ok(()),
            };
            if let Err(error) = prepared {
                *action = failure(&error);
            }
        }
        for (change, action) in self.steps.iter_mut().filter(|(_, action)| *action == Action::Restore) {
            let path = self.workspace.join(&change.path);
            let version = change.before.as_deref().and_then(|version| file::parse(version).ok());
            let contents = version
                .and_then(|(digest, mode)| Some((self.snapshots.ledger().contents(digest).ok()??, mode)));
            *action = match contents.map(|(bytes, mode)| disk::restore(&path, &bytes, mode)) {
                Some(Ok(())) => Action::Restore,
                Some(Err(error)) => failure(&error),
                None => Action::Failed("its snapshot cannot be read".to_owned()),
            };
        }
    }

    /// Takes what has been reverted off the record.
    pub fn finish(&mut self) -> Result<()> {
        let mut done = self.steps.iter().filter(|(_, action)| action.reverts());
        self.snapshots.change(|ledger| {
            done.try_for_each(|(change, _)| ledger.remove_change(&self.session, &change.path))
        })
    }
}

fn decide(path: &Path, change: &Change) -> Action {
    let skipped =
        [&change.before, &change.after].into_iter().flatten().find_map(|version| file::parse(version).err());
    let status = Status::at(path).filter(|_| !disk::leads_through_link(path));
    let now = status.map(|status| status.capture(path, &Secrets::default()).0);
    let is_as_left = now == change.after
        || (now.is_none() && changes_kind(change))
        || [&now, &change.after].iter().all(|version| version.as_deref().is_some_and(is_folder));
    match (skipped, &change.doubt) {
        _ if now == change.before => Action::Nothing,
        (Some(why), _) if now.is_none() => Action::Lost(format!("it {why}, so it has no snapshot")),
        (Some(why), _) => Action::Keep(format!("it {why}, so it has no snapshot")),
        _ if !is_as_left => Action::Keep("it has been changed since".to_owned()),
        (_, Some(doubt)) => Action::Keep(format!("{doubt}; --all reverts it too")),
        _ if change.before.is_none() => Action::Remove,
        _ => Action::Restore,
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

fn failure(error: &io::Error) -> Action {
    match error.kind() {
        io::ErrorKind::DirectoryNotEmpty => Action::Keep("it holds other files".to_owned()),
        _ => Action::Failed(error.to_string()),
    }
}
