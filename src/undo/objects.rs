//! Keeps a second name for each of git's objects, so that deleting a repository loses nothing.
//!
//! An object never changes, so a hard link is as good as a copy and takes no space. Only where hakase's home is on
//! another file system are objects copied, within undo's budget.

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
/// Between two folders in the background. Each sync of the journal has to write out the links made before it.
const PAUSE: Duration = Duration::from_millis(50);

/// The mirrors of one workspace's repositories.
pub struct Mirrors {
    folder: PathBuf,
    /// By the folder of objects, such as `.git/objects/1f` or `.git/objects/pack`.
    seen: HashMap<PathBuf, Seen>,
    /// The stores that are being linked in the background.
    linking: Vec<(PathBuf, JoinHandle<()>)>,
    /// Set once a command waits for that.
    is_awaited: Arc<AtomicBool>,
}

#[derive(Default)]
struct Seen {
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
            seen: HashMap::new(),
            linking: Vec::new(),
            is_awaited: Arc::default(),
        }
    }

    /// Takes in the new objects of this store. Returns whether it has lost any since the last call.
    pub fn update(&mut self, store: &Path, budget: &mut Budget) -> bool {
        let mirror = self.mirror_of(store);
        if self.unfinished().any(|other| other == store) {
            return false;
        }
        let count = |folder: &Path| names_in(&folder.join("17")).len();
        let is_first = !self.seen.contains_key(&store.join("pack"));
        if is_first && count(store) > count(&mirror) + MANY_IN_ONE_FOLDER && self.is_on_same_disk(store) {
            let (source, is_awaited) = (store.to_owned(), self.is_awaited.clone());
            self.linking.push((
                store.to_owned(),
                std::thread::spawn(move || drop(link_all(&source, &mirror, &is_awaited))),
            ));
            self.seen.insert(store.join("pack"), Seen::default());
            return false;
        }
        let mut has_lost = false;
        for name in object_folders(store).union(&object_folders(&mirror)) {
            let (source, seen) = (store.join(name), self.seen.entry(store.join(name)).or_default());
            let changed = Status::at(&source).map(|status| status.changed);
            if changed.is_none() || changed != seen.changed {
                let now = update_folder(&source, &mirror.join(name), budget);
                has_lost |= now.orphans > seen.orphans;
                *seen =
                    Seen { changed: changed.filter(|at| stamp::is_settled(*at, Timestamp::now())), ..now };
            }
        }
        has_lost
    }

    /// The stores whose objects are not all linked yet.
    pub fn unfinished(&self) -> impl Iterator<Item = &PathBuf> {
        self.linking.iter().filter(|(_, thread)| !thread.is_finished()).map(|(store, _)| store)
    }

    /// Waits for the linking in the background, and returns the stores that it was for.
    pub fn finish(&mut self, waits: bool) -> Vec<PathBuf> {
        self.is_awaited.fetch_or(waits, Ordering::Relaxed);
        let finished = self.linking.extract_if(.., |(_, thread)| waits || thread.is_finished());
        finished.filter_map(|(store, thread)| thread.join().ok().map(|()| store)).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.seen.values().map(|seen| seen.bytes).sum()
    }

    /// The objects that could be neither linked nor copied.
    pub fn without_copy(&self) -> impl Iterator<Item = &PathBuf> {
        self.seen.values().flat_map(|seen| &seen.without_copy)
    }

    /// Each mirror, laid out like `.git/objects`.
    pub fn all(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// Gives a repository back the objects that it has lost.
    pub fn restore(&self, store: &Path) -> io::Result<()> {
        let mirror = self.mirror_of(store);
        for name in object_folders(&mirror) {
            let (source, target) = (mirror.join(&name), store.join(&name));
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

fn update_folder(source: &Path, mirror: &Path, budget: &mut Budget) -> Seen {
    let (present, kept, mut seen) = (names_in(source), names_in(mirror), Seen::default());
    let _ = Home::create_private(mirror);
    for name in present.difference(&kept) {
        let (object, second) = (source.join(name), mirror.join(name));
        // Another process may have been quicker, and git may have packed the object meanwhile.
        if fs::hard_link(&object, &second).is_ok() || second.exists() {
            continue;
        }
        let Some(status) = Status::at(&object).filter(Status::is_file) else { continue };
        if budget.has_room_for(status.size) && copy(&object, &second).is_ok() {
            budget.spend(status.size);
            seen.bytes += status.size;
        } else {
            seen.without_copy.push(object);
        }
    }
    let device = |folder: &Path| folder.metadata().ok().map(|folder| folder.dev());
    let holds_copies = device(source) != device(mirror);
    for name in kept.iter().filter(|name| holds_copies || !present.contains(*name)) {
        let second = mirror.join(name);
        let Ok(file) = second.symlink_metadata() else { continue };
        if present.contains(name) {
            // Deleting a file updates the change time of its other names. A copy has to be touched instead.
            let _ = fs::set_permissions(&second, file.permissions());
        } else if Timestamp::now().since(stamp::changed(&file)) > KEPT_FOR && fs::remove_file(&second).is_ok()
        {
            continue;
        } else {
            seen.orphans += 1;
        }
        seen.bytes += file.len();
    }
    seen
}

fn link_all(store: &Path, mirror: &Path, is_awaited: &AtomicBool) -> io::Result<()> {
    for name in object_folders(store) {
        if !is_awaited.load(Ordering::Relaxed) {
            std::thread::sleep(PAUSE);
        }
        let (source, target) = (store.join(&name), mirror.join(&name));
        Home::create_private(&target)?;
        for object in names_in(&source).difference(&names_in(&target)) {
            fs::hard_link(source.join(object), target.join(object))?;
        }
    }
    Ok(())
}

/// A kill must not leave half an object under its name.
fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let draft = target.with_file_name(format!("tmp_{}", std::process::id()));
    let copied = io::copy(&mut open_no_follow(source)?, &mut fs::File::create(&draft)?);
    copied.and_then(|_| fs::rename(&draft, target)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn object_folders(store: &Path) -> HashSet<OsString> {
    let folders = fs::read_dir(store).into_iter().flatten().flatten();
    let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| entry.file_name()).filter(|name| name.len() == 2 || name == "pack").collect()
}

/// Leaves out what git is still writing, and its markers and summaries, which do change.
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
