//! Builds a [`View`] in a mount namespace of its own, which the keeper's commands then enter.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, CWD, FileType, StatxAttributes, StatxFlags};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, move_mount, open_tree, unmount,
};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::namespaces::{Layers, unshare};
use super::{Identity, Result, identity, is_harmless_device};
use crate::config::Home;
use crate::sandbox::view::{Mount, View};

/// How often covers are checked when no mount has changed. A file that an editor saves may be gone for a
/// moment, and its return causes no mount event.
const COVER_CHECK: Duration = Duration::from_secs(1);

/// A [`View`] that has been built, and the mount namespace that holds it.
pub struct BuiltView {
    view: View,
    namespace: File,
    /// The sources and targets of the mounts, and the file that each led to. A mount applies to an inode, so
    /// it is stale once its path leads elsewhere.
    paths: Vec<(PathBuf, Option<Identity>)>,
}

impl BuiltView {
    pub fn new(view: &View, layers: &Layers) -> Result<Self> {
        let mut sources = Vec::new();
        for (target, mount) in &view.mounts {
            sources.push((target.as_path(), source_of(view, target, mount, layers)?));
        }
        let mut paths: Vec<PathBuf> = view.mounts.keys().cloned().collect();
        paths.extend(sources.iter().filter_map(|(_, source)| source.path().map(Path::to_owned)));
        paths.sort();
        paths.dedup();
        let paths = paths.into_iter().map(|path| (path.clone(), identity(&path))).collect();

        // A thread can have a mount namespace of its own, so the keeper goes on seeing the real files.
        let build = || build(&sources).map_err(|error| error.to_string());
        let namespace =
            std::thread::scope(|scope| scope.spawn(build).join()).map_err(|_| "mounting failed")??;
        Ok(Self { view: view.clone(), namespace, paths })
    }

    /// Returns whether these mounts can be reused for `view`.
    pub fn is_current(&self, view: &View) -> bool {
        self.view == *view && self.paths.iter().all(|(path, recorded)| identity(path) == *recorded)
    }

    /// Moves the calling thread into the view.
    pub fn enter(&self) -> Result {
        enter(&self.namespace)
    }

    /// Starts a thread that restores the mounts over single files, for a job that runs for long. Replacing a
    /// file from outside, as editors and git do, removes the mount from it.
    pub fn keep_covered(&self) -> Result {
        let covers = self.view.mounts.iter().filter_map(|(target, mount)| match mount {
            Mount::Cover(source) => Some(File::open(source).map(|file| (target.clone(), Some(file)))),
            Mount::ReadOnly(source) if source == target && target.is_file() => {
                Some(Ok((target.clone(), None)))
            }
            _ => None,
        });
        let covers: Vec<(PathBuf, Option<File>)> = covers.collect::<io::Result<_>>()?;
        let namespace = self.namespace.try_clone()?;
        std::thread::spawn(move || {
            let _ = restore_covers(&namespace, &covers);
        });
        Ok(())
    }
}

/// What a [`Mount`] comes down to on this machine.
enum Source {
    Bind { path: PathBuf, is_writable: bool },
    Empty,
    Link(PathBuf),
}

impl Source {
    fn path(&self) -> Option<&Path> {
        if let Self::Bind { path, .. } = self { Some(path) } else { None }
    }
}

fn source_of(view: &View, target: &Path, mount: &Mount, layers: &Layers) -> Result<Source> {
    let (path, is_writable) = match mount {
        Mount::Empty => return Ok(Source::Empty),
        Mount::Link(leads_to) => return Ok(Source::Link(leads_to.clone())),
        Mount::ReadOnly(path) | Mount::Cover(path) => (path.clone(), false),
        Mount::Writable(path) => (path.clone(), true),
        Mount::Toolchain => {
            layers.layered(target).map_or_else(|| (target.to_owned(), false), |path| (path, true))
        }
        Mount::Cache => (layers.layered(target).unwrap_or_else(|| view.home.changes(target)), true),
    };
    if is_writable && path != target && !path.exists() {
        Home::create_private(&path)?;
    }
    Ok(Source::Bind { path, is_writable })
}

/// Builds a nearly empty view, in order to try each kind of system call that a view needs.
pub fn probe() -> Result {
    let system = Source::Bind { path: "/proc".into(), is_writable: false };
    build(&[(Path::new("/proc"), system)]).map(drop)
}

/// Moves the calling thread into a new mount namespace that holds only these mounts, and returns that
/// namespace.
fn build(sources: &[(&Path, Source)]) -> Result<File> {
    unshare(UnshareFlags::FS | UnshareFlags::NEWNS)?;
    let namespace = File::open("/proc/thread-self/ns/mnt")?;
    // All sources are opened first, so that the root can change before they are attached. After that, no link
    // that a command has planted can lead outside.
    let mut trees = Vec::new();
    for (target, source) in sources {
        trees.push(match source {
            Source::Bind { path, is_writable } => {
                Some(detach(path, *is_writable).map_err(failed_at(target))?)
            }
            Source::Empty | Source::Link(_) => None,
        });
    }
    let devices = fs::read_dir("/dev")?
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(is_harmless_device));
    let devices: Vec<(PathBuf, OwnedFd)> =
        devices.filter_map(|entry| Some((entry.path(), detach(&entry.path(), false).ok()?))).collect();

    let mut mounts = sources.iter().zip(trees).peekable();
    // Any folder that exists will do as the place of the new root.
    let new_root = Path::new("/dev");
    let mut empty = vec![Path::new("/dev")];
    match mounts.next_if(|((target, _), _)| target.parent().is_none()) {
        Some((_, Some(whole_machine))) => attach(&whole_machine, new_root)?,
        _ => {
            mount_empty(new_root)?;
            empty.push(Path::new("/"));
        }
    }
    rustix::process::chdir(new_root)?;
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    rustix::process::chdir("/")?;

    add_devices(&devices)?;
    for ((target, source), tree) in mounts {
        let mounted = match (source, tree) {
            (_, Some(tree)) => attach(&tree, target),
            (Source::Link(leads_to), _) => make_parent(target).and_then(|()| symlink(leads_to, target)),
            _ => {
                empty.push(target);
                mount_empty(target)
            }
        };
        mounted.map_err(failed_at(target))?;
    }
    for folder in empty {
        make_read_only(File::open(folder)?.as_fd(), Depth::Top)?;
    }
    Ok(namespace)
}

fn add_devices(devices: &[(PathBuf, OwnedFd)]) -> Result {
    mount_empty(Path::new("/dev"))?;
    for (path, tree) in devices {
        attach(tree, path)?;
    }
    mount_empty(Path::new("/dev/shm"))?;
    fs::create_dir("/dev/pts")?;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=620")?;
    for (name, target) in [
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
    ] {
        symlink(target, Path::new("/dev").join(name))?;
    }
    Ok(())
}

fn enter(namespace: &File) -> Result {
    unshare(UnshareFlags::FS)?;
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

/// Restores each cover that has gone, until the keeper ends. A cover with no file mounts the target on
/// itself, read-only.
fn restore_covers(namespace: &File, covers: &[(PathBuf, Option<File>)]) -> Result {
    let original_namespace = File::open("/proc/thread-self/ns/mnt")?;
    enter(namespace)?;
    let mounts = File::open("/proc/thread-self/mountinfo")?;
    let timeout = Timespec::try_from(COVER_CHECK)?;
    while !covers.is_empty() {
        let _ = poll(&mut [PollFd::new(&mounts, PollFlags::PRI)], Some(&timeout));
        for (target, cover) in covers.iter().filter(|(target, _)| is_uncovered(target)) {
            let tree = match cover {
                // A file can be mounted only from the namespace in which it was opened.
                Some(file) => {
                    enter(&original_namespace)?;
                    let tree = detach(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())), false);
                    enter(namespace)?;
                    tree
                }
                None => detach(target, false),
            };
            if let Ok(tree) = tree {
                let _ = attach(&tree, target);
            }
        }
    }
    Ok(())
}

fn is_uncovered(target: &Path) -> bool {
    let status = rustix::fs::statx(CWD, target, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE);
    status.is_ok_and(|status| {
        FileType::from_raw_mode(status.stx_mode.into()) == FileType::RegularFile
            && !status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
    })
}

/// Returns a copy of the mounts at this path that is not attached anywhere.
fn detach(path: &Path, is_writable: bool) -> io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(CWD, path, flags)?;
    if !is_writable {
        make_read_only(tree.as_fd(), Depth::All)?;
    }
    Ok(tree)
}

/// Mounts a detached tree at `target`, which is created if it is missing.
fn attach(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    if !target.exists() {
        // If anything is there, it is a link that leads nowhere.
        let _ = fs::remove_file(target);
        if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode) == FileType::Directory {
            fs::create_dir_all(target)?;
        } else {
            make_parent(target)?;
            File::create(target)?;
        }
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(move_mount(tree, "", CWD, target, flags)?)
}

fn mount_empty(target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount("tmpfs", target, "tmpfs", MountFlags::NOSUID, c"mode=755")?)
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn failed_at(target: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{} cannot be mounted: {error}", target.display())
}

#[derive(PartialEq)]
enum Depth {
    /// Only the mount itself changes.
    Top,
    /// The mounts below it change too.
    All,
}

#[expect(unsafe_code, reason = "mount_setattr has no safe wrapper")]
fn make_read_only(mount: BorrowedFd, depth: Depth) -> io::Result<()> {
    // The fields of `struct mount_attr`: what to set, what to clear, the propagation and a user namespace.
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if depth == Depth::All { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the kernel reads the empty name and the attributes, which both outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size_of_val(&attributes),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
