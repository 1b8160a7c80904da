//! Keeps a *mirror* of each repository's objects, so that deleting a repository loses nothing.
//!
//! An object never changes, so a hard link is as good as a copy and takes no space. Only where hakase's home is on
//! another file system are objects copied, within undo's budget. A *store* is a repository's `objects` folder.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, io};

use super::budget::Budget;
use crate::config::Home;
use crate::documents::stamp;
use crate::journal::snapshots::{KEPT_FOR, Snapshots};
use crate::messages::{Digest, Timestamp};
use crate::workspace::{Status, open_no_follow};

/// With more new objects than this in one of the 256 folders, linking takes too long to wait for. Git packs its
/// loose objects well before that, unless it has been told not to.
const MANY_IN_ONE_FOLDER: usize = 32;
/// The pause between two folders when linking in the background. Each sync of the journal has to write out the
/// links made before it.
const PAUSE: Duration = Duration::from_millis(50);

/// The mirrors of one workspace's repositories.
pub struct Mirrors {
    folder: PathBuf,
    /// The state of each folder of objects, such as `.git/objects/1f` or `.git/objects/pack`.
    states: HashMap<PathBuf, FolderState>,
    /// The stores that are being linked in the background.
    linking: Vec<(PathBuf, JoinHandle<()>)>,
    /// This is set once a command waits for the linking, which then stops pausing.
    is_awaited: Arc<AtomicBool>,
}

/// What the last update found in one folder of objects.
#[derive(Default)]
struct FolderState {
    /// When the folder had last changed, unless that was too recent to rely on.
    changed: Option<Timestamp>,
    /// How many objects only the mirror has.
    orphans: usize,
    /// The space that the mirror takes beyond the repository's.
    bytes: u64,
    without_copy: Vec<PathBuf>,
}

impl Mirrors {
    pub fn new(database: &Path) -> Self {
        Self {
            folder: Snapshots::git_objects(database),
            states: HashMap::new(),
            linking: Vec::new(),
            is_awaited: Arc::default(),
        }
    }

    /// Mirrors the new objects of this store, in the background if they are many. Returns whether the store has
    /// lost any objects since the last call.
    pub fn update(&mut self, store: &Path, budget: &mut Budget) -> bool {
        let mirror = self.mirror_of(store);
        if self.unfinished().any(|other| other == store) {
            return false;
        }
        // Objects spread evenly over the folders, so any one of them is a fair sample.
        let count = |folder: &Path| names_in(&folder.join("17")).len();
        let is_first = !self.states.contains_key(&store.join("pack"));
        if is_first && count(store) > count(&mirror) + MANY_IN_ONE_FOLDER && self.is_on_same_disk(store) {
            let source = store.to_owned();
            let is_awaited = self.is_awaited.clone();
            let thread = std::thread::spawn(move || {
                let _ = link_all(&source, &mirror, &is_awaited);
            });
            self.linking.push((store.to_owned(), thread));
            self.states.insert(store.join("pack"), FolderState::default());
            return false;
        }
        let mut has_lost = false;
        for name in object_folders(store).union(&object_folders(&mirror)) {
            let source = store.join(name);
            let state = self.states.entry(source.clone()).or_default();
            let changed = Status::at(&source).map(|status| status.changed);
            if changed.is_none() || changed != state.changed {
                let updated = update_folder(&source, &mirror.join(name), budget);
                has_lost |= updated.orphans > state.orphans;
                let changed = changed.filter(|at| stamp::is_settled(*at, Timestamp::now()));
                *state = FolderState { changed, ..updated };
            }
        }
        has_lost
    }

    /// Returns the stores whose objects are not all linked yet.
    pub fn unfinished(&self) -> impl Iterator<Item = &PathBuf> {
        self.linking.iter().filter(|(_, thread)| !thread.is_finished()).map(|(store, _)| store)
    }

    /// Returns the stores whose linking in the background has finished. With `should_wait`, it first waits for all
    /// of them.
    pub fn finish(&mut self, should_wait: bool) -> Vec<PathBuf> {
        self.is_awaited.fetch_or(should_wait, Ordering::Relaxed);
        let finished = self.linking.extract_if(.., |(_, thread)| should_wait || thread.is_finished());
        finished.filter_map(|(store, thread)| thread.join().ok().map(|()| store)).collect()
    }

    /// Returns how much space the mirrors take beyond that of the repositories.
    pub fn bytes(&self) -> u64 {
        self.states.values().map(|state| state.bytes).sum()
    }

    /// Returns the objects that could be neither linked nor copied.
    pub fn without_copy(&self) -> impl Iterator<Item = &PathBuf> {
        self.states.values().flat_map(|state| &state.without_copy)
    }

    /// Returns the folder of each mirror, which is laid out like `.git/objects`.
    pub fn all(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// Gives a repository back the objects that it has lost.
    pub fn restore(&self, store: &Path) -> io::Result<()> {
        let mirror = self.mirror_of(store);
        for name in object_folders(&mirror) {
            let source = mirror.join(&name);
            let target = store.join(&name);
            if super::disk::leads_through_link(&target.join("object")) {
                return Err(io::Error::other("a link has taken the place of its objects"));
            }
            for object in names_in(&source).difference(&names_in(&target)) {
                fs::create_dir_all(&target)?;
                fs::hard_link(source.join(object), target.join(object))
                    .or_else(|_| copy(&source.join(object), &target.join(object)))?;
            }
        }
        Ok(())
    }

    fn mirror_of(&self, store: &Path) -> PathBuf {
        self.folder.join(Digest::of_path(store).short())
    }

    fn is_on_same_disk(&self, store: &Path) -> bool {
        let device = |path: &Path| {
            path.ancestors().find_map(|folder| folder.metadata().ok()).map(|folder| folder.dev())
        };
        device(store) == device(&self.folder)
    }
}

/// Links or copies the new objects of one folder, and removes those that git dropped long ago.
fn update_folder(source: &Path, mirror: &Path, budget: &mut Budget) -> FolderState {
    let present = names_in(source);
    let kept = names_in(mirror);
    let mut state = FolderState::default();
    let _ = Home::create_private(mirror);
    for name in present.difference(&kept) {
        let object = source.join(name);
        let mirrored = mirror.join(name);
        // Another process may have been quicker, and git may have packed the object meanwhile.
        if fs::hard_link(&object, &mirrored).is_ok() || mirrored.exists() {
            continue;
        }
        let Some(status) = Status::at(&object).filter(Status::is_file) else { continue };
        if budget.has_room_for(status.size) && copy(&object, &mirrored).is_ok() {
            budget.spend(status.size);
            state.bytes += status.size;
        } else {
            state.without_copy.push(object);
        }
    }
    let device = |folder: &Path| folder.metadata().ok().map(|folder| folder.dev());
    let holds_copies = device(source) != device(mirror);
    for name in kept.iter().filter(|name| holds_copies || !present.contains(*name)) {
        let mirrored = mirror.join(name);
        let Ok(file) = mirrored.symlink_metadata() else { continue };
        if present.contains(name) {
            // Deleting a file updates the change time of its other names. A copy has to be touched instead.
            let _ = fs::set_permissions(&mirrored, file.permissions());
        } else if Timestamp::now().since(stamp::changed(&file)) > KEPT_FOR
            && fs::remove_file(&mirrored).is_ok()
        {
            continue;
        } else {
            state.orphans += 1;
        }
        state.bytes += file.len();
    }
    state
}

fn link_all(store: &Path, mirror: &Path, is_awaited: &AtomicBool) -> io::Result<()> {
    for name in object_folders(store) {
        if !is_awaited.load(Ordering::Relaxed) {
            std::thread::sleep(PAUSE);
        }
        let source = store.join(&name);
        let target = mirror.join(&name);
        Home::create_private(&target)?;
        for object in names_in(&source).difference(&names_in(&target)) {
            fs::hard_link(source.join(object), target.join(object))?;
        }
    }
    Ok(())
}

/// Copies an object by way of a temporary file, so that a kill cannot leave half an object under its name.
fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let temp_file = target.with_file_name(format!("tmp_{}", std::process::id()));
    let copied = io::copy(&mut open_no_follow(source)?, &mut fs::File::create(&temp_file)?);
    let result = copied.and_then(|_| fs::rename(&temp_file, target));
    if result.is_err() {
        let _ = fs::remove_file(&temp_file);
    }
    result
}

fn object_folders(store: &Path) -> HashSet<OsString> {
    let folders = fs::read_dir(store).into_iter().flatten().flatten();
    let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| entry.file_name()).filter(|name| name.len() == 2 || name == "pack").collect()
}

/// Returns the names of the objects and packs in a folder. It leaves out what git is still writing, and git's
/// markers and summaries, which do change.
fn names_in(folder: &Path) -> HashSet<OsString> {
    let is_object = |name: &OsString| {
        let name = name.as_encoded_bytes();
        let is_pack = name.starts_with(b"pack-")
            && [".pack", ".idx", ".promisor", ".mtimes"].iter().any(|end| name.ends_with(end.as_bytes()));
        is_pack || name.iter().all(u8::is_ascii_hexdigit)
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    files.map(|entry| entry.file_name()).filter(is_object).collect()
}
