//! Plans and carries out an undo.
//!
//! Each step is decided from what is on disk now, and replaces one file atomically. So an undo that was cut off is
//! finished by running it again.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::objects::Mirrors;
use super::repository::{self, RepositoryPlan};
use super::store::Retriever;
use super::version::Version;
use super::{Tracker, disk};
use crate::journal::snapshots::{Change, Snapshots, StoredTurn, TurnState};
use crate::journal::{Error, Result};
use crate::messages::Seq;
use crate::workspace::Status;
use crate::workspace::git::references;

/// What an undo does about one file or repository.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// The earlier version is put back.
    Restore,
    /// The turn created it, so it is removed.
    Remove,
    /// It is already as it was before the turn.
    Nothing,
    /// It is left as it is, for this reason.
    Keep(String),
    /// It is gone and has no snapshot, for this reason.
    Lost(String),
    /// Reverting it failed, with this cause. Another undo tries again.
    Failed(String),
}

impl Action {
    /// Returns whether the file ends up as it was before the turn.
    pub fn reverts(&self) -> bool {
        matches!(self, Self::Restore | Self::Remove | Self::Nothing)
    }
}

/// What the turn did to one file, and what undo does about it.
pub(super) struct Step {
    /// The absolute path.
    pub path: PathBuf,
    /// The earlier version, or `None` if the path did not exist.
    pub before: Option<Version>,
    pub after: Option<Version>,
    pub doubt: Option<String>,
    pub action: Action,
}

/// One line of what the user is shown.
pub struct Item<'a> {
    /// The path as it is shown. That of a folder ends in `/`.
    pub name: String,
    pub action: &'a Action,
    /// For a repository, these lines say which references go where.
    pub moves: &'a [String],
}

/// The undo of one turn. Show its [`items`](Self::items), then [`apply`](Self::apply) it, and then
/// [`finish`](Self::finish) it.
pub struct Plan {
    pub(super) tracker: Tracker,
    pub(super) snapshots: Snapshots,
    include_doubtful: bool,
    /// The steps for ordinary files, parents before their children.
    pub(super) files: Vec<Step>,
    pub(super) repositories: Vec<RepositoryPlan>,
    /// Where the turn began in the journal.
    pub turn: Seq,
    /// Why the turn may have changed more than is on record.
    pub gap: Option<String>,
    /// For a rewind, the first of the turn's single changes that is reverted. Those of all later turns are too.
    pub(super) first_step: Option<i64>,
    /// For a rewind, the files that go back only to a version that the user has made in between.
    pub partly_reverted: Vec<PathBuf>,
}

impl Plan {
    /// Plans the undo of the `wanted` turn, or else of the latest that has something to undo. Returns `None` if
    /// there is no such turn on record. With `include_doubtful`, it also reverts what may be the user's work.
    pub fn new(tracker: Tracker, wanted: Option<Seq>, include_doubtful: bool) -> Result<Option<Self>> {
        let Some(mut plan) = Self::empty(tracker, include_doubtful)? else { return Ok(None) };
        let turns = plan.snapshots.queries().turns(&plan.tracker.scanner.session)?;
        for StoredTurn { start, gap, state } in turns {
            if wanted.is_some_and(|wanted| wanted != start) {
                continue;
            }
            plan.turn = start;
            plan.gap = gap;
            plan.decide(plan.snapshots.queries().changes(&plan.tracker.scanner.session, start)?);
            if wanted.is_some() || plan.has_work(state) {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    /// Returns a plan that reverts nothing, or `None` if the workspace has no record.
    pub(super) fn empty(tracker: Tracker, include_doubtful: bool) -> Result<Option<Self>> {
        if !tracker.scanner.store.database.exists() {
            return Ok(None);
        }
        tracker.end_stale_watches();
        let file = &tracker.scanner.store.database;
        let snapshots =
            Snapshots::open(file).map_err(|error| Error::Refused(Snapshots::explain(file, &error)))?;
        Ok(Some(Self {
            tracker,
            snapshots,
            include_doubtful,
            files: Vec::new(),
            repositories: Vec::new(),
            turn: Seq::START,
            gap: None,
            first_step: None,
            partly_reverted: Vec::new(),
        }))
    }

    fn has_work(&self, state: TurnState) -> bool {
        let mut actions = self.items().map(|item| item.action);
        match state {
            TurnState::Applied => self.gap.is_some() || actions.any(|action| *action != Action::Nothing),
            // Running an undo again finishes it, and must not go on to the turn before.
            TurnState::BeingUndone => true,
            // What the first undo kept can be reverted with --all, or once the user has taken back their own change.
            TurnState::Undone => actions.any(|action| matches!(action, Action::Restore | Action::Remove)),
        }
    }

    /// Returns the lines to show. A folder is left out where the files in it say enough.
    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let name = |path: &Path, is_folder: bool| {
            format!("{}{}", self.tracker.scanner.name(path).display(), if is_folder { "/" } else { "" })
        };
        let is_parent = |folder: &Path| {
            let first_below =
                self.files.partition_point(|other| other.path.as_os_str() < folder.join("").as_os_str());
            self.files.get(first_below).is_some_and(|other| other.path.starts_with(folder))
        };
        let files = self
            .files
            .iter()
            .filter(move |step| !(step.is_about_folder() && step.action.reverts() && is_parent(&step.path)));
        let files = files.map(move |step| Item {
            name: name(&step.path, step.is_about_folder()),
            action: &step.action,
            moves: &[],
        });
        let repositories = self.repositories.iter().filter(|plan| plan.action != Action::Nothing);
        repositories
            .map(move |plan| Item {
                name: name(&plan.folder, true),
                action: &plan.action,
                moves: &plan.moves,
            })
            .chain(files)
    }

    /// Reverts the files and repositories. Whatever is removed or overwritten is first copied to `copies`, since no
    /// record of who changed what is certain.
    pub fn apply(&mut self, copies: &Path) -> Result<()> {
        if self.first_step.is_none() {
            self.snapshots.queries().set_state(
                &self.tracker.scanner.session,
                self.turn,
                TurnState::BeingUndone,
            )?;
        }
        // The user may have taken a while to agree. Only what was shown is decided again.
        let shown = self.files.iter().chain(self.repositories.iter().flat_map(|plan| &plan.steps));
        self.decide(shown.map(|step| step.change(self.tracker.scanner.name(&step.path))).collect());

        let scanner = &self.tracker.scanner;
        let mirrors = Mirrors::new(&self.tracker.scanner.store.database);
        let retriever = Retriever::new(&scanner.store, self.snapshots.queries(), Vec::new());
        let copy_of = |path: &Path| {
            let name = scanner.name(path);
            copies.join(name.strip_prefix("/").unwrap_or(name))
        };
        for plan in &mut self.repositories {
            let whole = match plan.action {
                Action::Remove => disk::move_aside(&plan.folder, &copy_of(&plan.folder)),
                _ => plan.object_stores().iter().try_for_each(|store| mirrors.restore(store)),
            };
            match whole {
                Err(error) => plan.action = failure(&error),
                Ok(()) if plan.action == Action::Remove => {}
                Ok(()) => apply_steps(&mut plan.steps, &retriever, &copy_of),
            }
            if let Some(failed) = plan.steps.iter().find(|step| matches!(step.action, Action::Failed(_))) {
                plan.action = failed.action.clone();
            }
        }
        // Only now can the repositories that have come back be read.
        let retriever = Retriever::new(
            &scanner.store,
            self.snapshots.queries(),
            object_folders(&self.tracker, &self.files),
        );
        apply_steps(&mut self.files, &retriever, &copy_of);
        self.tracker.absorb_changes();
        Ok(())
    }

    /// Takes what has been reverted off the record.
    pub fn finish(&mut self) -> Result<()> {
        if let Some(first_step) = self.first_step {
            return self.finish_rewind(first_step);
        }
        let scanner = &self.tracker.scanner;
        let turn = self.turn;
        let has_failed = self.items().any(|item| matches!(item.action, Action::Failed(_)));
        let state = if has_failed { TurnState::BeingUndone } else { TurnState::Undone };
        // A file may be as it was before this turn only because of a later one, whose undo would change that again.
        let turns = self.snapshots.queries().turns(&scanner.session)?;
        let is_covered = turns.iter().any(|other| other.start > turn && other.state != TurnState::Undone);
        let is_done = |action: &Action| action.reverts() && !(is_covered && *action == Action::Nothing);
        let repositories = self.repositories.iter().filter(|plan| is_done(&plan.action));
        let done = self
            .files
            .iter()
            .filter(|step| is_done(&step.action))
            .chain(repositories.flat_map(|plan| &plan.steps));
        self.snapshots.change(|tx| {
            for step in done {
                tx.remove_change(&scanner.session, turn, scanner.name(&step.path))?;
            }
            tx.set_state(&scanner.session, turn, state)
        })
    }

    /// Decides on an action for each change, and groups the changes in git's own folders by repository.
    pub(super) fn decide(&mut self, changes: Vec<Change>) {
        let scanner = &self.tracker.scanner;
        let mut files = Vec::new();
        let mut by_repository = BTreeMap::<PathBuf, Vec<Step>>::new();
        for change in changes.into_iter().filter(|change| change.before != change.after) {
            let step = Step::new(&scanner.workspace, change, self.include_doubtful);
            let is_git_file = step.path.ends_with(".git") && !step.is_about_folder();
            match repository::folder_holding(&step.path).filter(|_| !is_git_file) {
                Some(folder) => by_repository.entry(folder.to_owned()).or_default().push(step),
                None => files.push(step),
            }
        }
        files.sort_by(|first, second| first.path.as_os_str().cmp(second.path.as_os_str()));
        let retriever = Retriever::new(&scanner.store, self.snapshots.queries(), Vec::new());
        let scratch = scanner.store.database.parent().unwrap_or(&scanner.store.database);
        let repositories: Vec<RepositoryPlan> = by_repository
            .into_iter()
            .map(|(folder, steps)| RepositoryPlan::new(folder, steps, &retriever, scratch))
            .collect();
        if !self.include_doubtful {
            for plan in &repositories {
                plan.keep_work_tree_files(&mut files);
            }
        }
        self.files = files;
        self.repositories = repositories;
    }
}

impl Step {
    fn new(workspace: &Path, change: Change, include_doubtful: bool) -> Self {
        let mut step = Self {
            path: workspace.join(change.path),
            before: change.before.as_deref().map(Version::parse),
            after: change.after.as_deref().map(Version::parse),
            doubt: change.doubt.filter(|_| !include_doubtful),
            action: Action::Nothing,
        };
        step.action = step.decide();
        step
    }

    pub fn is_about_folder(&self) -> bool {
        [&self.before, &self.after].into_iter().flatten().all(Version::is_folder)
    }

    pub fn is_about_reference(&self) -> bool {
        [&self.before, &self.after].into_iter().flatten().any(Version::is_reference)
    }

    fn change(&self, name: &Path) -> Change {
        let text = |version: &Option<Version>| version.as_ref().map(Version::to_string);
        Change {
            path: name.to_owned(),
            before: text(&self.before),
            after: text(&self.after),
            doubt: self.doubt.clone(),
        }
    }

    fn decide(&self) -> Action {
        let now = Status::at(&self.path).filter(|_| !disk::leads_through_link(&self.path));
        let is_now = |version: &Option<Version>| match (version, &now) {
            _ if self.is_about_reference() => {
                *version == references::value(&self.path).map(Version::reference)
            }
            (Some(version), Some(status)) => version.is_at(&self.path, status),
            (version, status) => version.is_none() && status.is_none(),
        };
        let is_as_left = || {
            is_now(&self.after)
                || (now.is_none() && self.changes_kind())
                || (now.is_some_and(|status| status.is_folder())
                    && self.after.as_ref().is_some_and(Version::is_folder))
        };
        match (self.before.as_ref().and_then(Version::why_uncopied), &self.doubt) {
            _ if is_now(&self.before) => Action::Nothing,
            (Some(why), _) if now.is_none() => Action::Lost(format!("it {why}, so it has no snapshot")),
            (Some(why), _) => Action::Keep(format!("it {why}, so it has no snapshot")),
            _ if !is_as_left() => Action::Keep("it has been changed since".to_owned()),
            (_, Some(doubt)) => Action::Keep(format!("{doubt}; --all reverts it too")),
            _ if self.before.is_none() => Action::Remove,
            _ => Action::Restore,
        }
    }

    /// Returns whether a folder became a file, or the reverse. They cannot replace each other in one step.
    fn changes_kind(&self) -> bool {
        self.before
            .as_ref()
            .zip(self.after.as_ref())
            .is_some_and(|(before, after)| before.is_folder() != after.is_folder())
    }
}

/// Returns where to look for git's objects: in the mirrors, and then in the repositories themselves, in case a run
/// ended before its mirror was complete.
fn object_folders(tracker: &Tracker, files: &[Step]) -> Vec<PathBuf> {
    let indexes = files.iter().filter_map(|step| tracker.scanner.listing.index_above(&step.path));
    let mut own: Vec<PathBuf> = indexes.map(|index| index.objects.clone()).collect();
    own.sort();
    own.dedup();
    [Mirrors::new(&tracker.scanner.store.database).all(), own].concat()
}

/// Removes children before their parents, and then restores parents before their children.
fn apply_steps(steps: &mut [Step], retriever: &Retriever, copy_of: &dyn Fn(&Path) -> PathBuf) {
    let is_due = |step: &Step| {
        matches!(step.action, Action::Remove | Action::Restore) && !repository::is_lost_objects(&step.path)
    };
    for step in steps.iter().filter(|step| is_due(step)) {
        disk::make_writable(&step.path);
    }
    for step in steps.iter_mut().rev().filter(|step| is_due(step)) {
        let is_cleared = step.action == Action::Remove || step.changes_kind();
        let mut copied = disk::keep_copy(&step.path, &copy_of(&step.path));
        if step.is_about_reference() && is_cleared {
            copied = copied.and_then(|()| disk::remove_packed_reference(&step.path));
        }
        if let Err(error) = copied.and_then(|()| if is_cleared { disk::clear(&step.path) } else { Ok(()) }) {
            step.action = failure(&error);
        }
    }
    for step in steps.iter_mut().filter(|step| is_due(step) && step.action == Action::Restore) {
        let Some(version) = &step.before else { continue };
        if let Err(error) =
            retriever.open(version).and_then(|contents| disk::restore(&step.path, contents, version.mode))
        {
            step.action = failure(&error);
        }
    }
}

fn failure(error: &io::Error) -> Action {
    match error.kind() {
        io::ErrorKind::DirectoryNotEmpty => Action::Keep("it holds other files".to_owned()),
        _ => Action::Failed(error.to_string()),
    }
}
