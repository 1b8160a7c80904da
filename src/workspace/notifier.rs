//! Learns from the kernel which paths have changed, so that a workspace need not be walked for each command.

#[cfg(target_os = "linux")]
pub use inotify::Notifier;
#[cfg(not(target_os = "linux"))]
pub use unsupported::Notifier;

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::{BTreeSet, HashMap};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    /// The magic numbers of NFS, SMB, 9p, FUSE, Ceph and vboxsf. On these, the kernel does not report what
    /// another machine changes.
    const REMOTE_FILE_SYSTEMS: &[u32] =
        &[0x6969, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x6573_5546, 0x00c3_6400, 0x786f_4256];

    /// Watches folders with inotify.
    pub struct Notifier {
        inotify: OwnedFd,
        folders: HashMap<i32, PathBuf>,
        /// Whether every folder could be watched. The kernel limits their number.
        is_complete: bool,
    }

    impl Notifier {
        /// Creates a notifier that watches nothing yet. Returns `None` if the kernel cannot report changes
        /// below these roots.
        pub fn new(roots: &[PathBuf]) -> Option<Self> {
            let is_remote = |root: &PathBuf| {
                rustix::fs::statfs(root)
                    .is_ok_and(|system| REMOTE_FILE_SYSTEMS.contains(&(system.f_type as u32)))
            };
            if roots.iter().any(is_remote) {
                return None;
            }
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self { inotify, folders: HashMap::new(), is_complete: true })
        }

        pub fn is_complete(&self) -> bool {
            self.is_complete
        }

        /// Starts watching a folder. Call this before listing the folder, so that no change falls between the
        /// two.
        pub fn watch(&mut self, folder: &Path) {
            let flags = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::MODIFY
                | WatchFlags::ATTRIB
                | WatchFlags::CLOSE_WRITE
                | WatchFlags::DELETE_SELF
                | WatchFlags::MOVE_SELF
                | WatchFlags::ONLYDIR
                | WatchFlags::DONT_FOLLOW;
            match inotify::add_watch(&self.inotify, folder, flags) {
                Ok(watch) => {
                    self.folders.insert(watch, folder.to_owned());
                }
                // A folder that is gone or unreadable is not listed either.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(_) => self.is_complete = false,
            }
        }

        /// Returns the paths that have changed since the last call, or `None` if the kernel has dropped some
        /// events.
        pub fn take_changes(&mut self) -> Option<BTreeSet<PathBuf>> {
            let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
            let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
            let mut changed = BTreeSet::new();
            let mut has_overflowed = false;
            while let Ok(event) = events.next() {
                has_overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                let Some(folder) = self.folders.get(&event.wd()) else { continue };
                changed.insert(match event.file_name() {
                    Some(name) => folder.join(OsStr::from_bytes(name.to_bytes())),
                    None => folder.clone(),
                });
                if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                }
            }
            (!has_overflowed).then_some(changed)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    pub enum Notifier {}

    impl Notifier {
        pub fn new(_: &[PathBuf]) -> Option<Self> {
            None
        }

        pub fn is_complete(&self) -> bool {
            match *self {}
        }

        pub fn watch(&mut self, _: &Path) {}

        pub fn take_changes(&mut self) -> Option<BTreeSet<PathBuf>> {
            match *self {}
        }
    }
}
