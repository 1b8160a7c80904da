//! Moves a keeper into the namespaces in which a project's private layers are mounted. A *layer* is the
//! writable part of an overlay, and holds what commands have changed in a toolchain or a cache.
//!
//! Two overlays must not share a layer, or each misses the other's changes. So all keepers of a project share
//! one mount namespace, even across hakase processes: the first creates it, and later ones join a keeper that
//! is alive.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, mount_change, move_mount,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::Result;
use crate::config::Home;
use crate::sandbox::private_home::remove_tree;
use crate::sandbox::{PrivateHome, is_locked};

/// A keeper's membership of a project's namespaces, which lasts for the rest of its life.
pub struct Layers {
    home: PrivateHome,
    /// A file that is locked while this keeper lives. It is `None` if other keepers hold the layers and
    /// cannot be joined.
    membership: Option<File>,
}

impl Layers {
    /// Joins the namespaces of a living keeper, or creates new ones. The process must have no other thread.
    pub fn enter(home: &PrivateHome, has_landlock: bool) -> Result<Self> {
        let _lock = lock_keepers_folder(home)?;
        let mut alive = Vec::new();
        for member in fs::read_dir(home.keepers_folder())?.flatten().map(|entry| entry.path()) {
            if is_locked(&member) {
                alive.push(member);
            } else {
                fs::remove_file(member)?;
            }
        }
        let has_joined = alive.iter().any(|member| join(member).is_ok());
        if !has_joined {
            create(has_landlock)?;
        }
        let membership = (has_joined || alive.is_empty()).then(|| register(home)).transpose()?;
        Ok(Self { home: home.clone(), membership })
    }

    /// Returns the path of the overlay for this folder, and mounts it if necessary. Returns `None` if the
    /// folder cannot have one.
    pub fn layered(&self, place: &Path) -> Option<PathBuf> {
        self.membership.as_ref()?;
        let _lock = lock_keepers_folder(&self.home).ok()?;
        let merged = self.home.part("merged", place);
        let device = |path: &Path| path.metadata().ok().map(|folder| folder.dev());
        let is_mounted = device(&merged).is_some_and(|own| Some(own) != merged.parent().and_then(device));
        (is_mounted || self.mount_overlay(place, &merged).is_ok()).then_some(merged)
    }

    fn mount_overlay(&self, place: &Path, merged: &Path) -> Result {
        let upper = self.home.changes(place);
        let work = self.home.part("work", place);
        // A volatile overlay leaves a marker in its work folder that prevents the next mount.
        remove_tree(&work);
        for folder in [&upper, &work, merged] {
            Home::create_private(folder)?;
        }
        let overlay = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
        // A mount option is limited in length and has reserved characters, so each folder is named by a
        // descriptor.
        let folders = [File::open(place)?, File::open(upper)?, File::open(&work)?];
        for (option, folder) in ["lowerdir", "upperdir", "workdir"].into_iter().zip(&folders) {
            fsconfig_set_string(&overlay, option, format!("/proc/self/fd/{}", folder.as_raw_fd()))?;
        }
        fsconfig_set_flag(&overlay, "userxattr")?;
        // Otherwise unmounting would sync the whole disk.
        fsconfig_set_flag(&overlay, "volatile")?;
        fsconfig_create(&overlay)?;
        // The kernel makes these with no permissions, which would keep the user from deleting hakase's home.
        for folder in ["work", "work/incompat", "work/incompat/volatile"] {
            let _ = fs::set_permissions(work.join(folder), fs::Permissions::from_mode(0o700));
        }
        let mount = fsmount(&overlay, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        Ok(move_mount(&mount, "", rustix::fs::CWD, merged, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }
}

/// Enters a new mount namespace, and a new user namespace in which our user and group ids stay the same.
///
/// Root skips the user namespace, and so keeps its access to other users' files. That is safe only with
/// Landlock, since a command could otherwise reach the real files through another process's entry in `/proc`.
pub fn create(has_landlock: bool) -> Result {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    if !has_landlock || unshare(UnshareFlags::NEWNS).is_err() {
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

#[expect(unsafe_code, reason = "unsharing has no safe wrapper")]
pub fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: the danger lies in unsharing the table of descriptors, which is taken out of the flags.
    unsafe { rustix::thread::unshare_unsafe(flags - UnshareFlags::FILES) }
}

/// Locks the project's folder of keepers, so that only one keeper at a time joins or mounts.
fn lock_keepers_folder(home: &PrivateHome) -> Result<File> {
    Home::create_private(&home.keepers_folder())?;
    let folder = File::open(home.keepers_folder())?;
    folder.lock()?;
    Ok(folder)
}

/// Creates and locks the file through which other keepers find this one. It is named after our process id,
/// and holds the inode number of our mount namespace.
fn register(home: &PrivateHome) -> Result<File> {
    let path = home.keepers_folder().join(std::process::id().to_string());
    fs::write(&path, fs::metadata("/proc/self/ns/mnt")?.ino().to_string())?;
    let file = File::open(path)?;
    file.lock_shared()?;
    Ok(file)
}

/// Enters the namespaces of the keeper that registered this file.
fn join(member: &Path) -> Result {
    let namespaces = Path::new("/proc").join(member.file_name().unwrap_or_default()).join("ns");
    let user = File::open(namespaces.join("user"))?;
    let mount = File::open(namespaces.join("mnt"))?;
    // A keeper in a container that shares our home has a process id that means another process here.
    if mount.metadata()?.ino().to_string() != fs::read_to_string(member)? {
        return Err("that process is not the keeper".into());
    }
    if user.metadata()?.ino() != fs::metadata("/proc/self/ns/user")?.ino() {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
    }
    Ok(move_into_link_name_space(mount.as_fd(), Some(LinkNameSpaceType::Mount))?)
}
