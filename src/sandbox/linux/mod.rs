//! Confines a thread on Linux, with mount namespaces, Landlock and seccomp.
//!
//! The keeper's main thread calls [`Prepared::prepare`] to build the mounts. A new thread then calls
//! [`Prepared::enter`] and starts the program, which inherits the thread's restrictions.

mod broker;
mod landlock;
mod mounts;
mod namespaces;
pub(super) mod processes;
mod seccomp;
mod signals;

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};

pub(super) use self::broker::is_available as can_broker;
pub(super) use self::landlock::abi as landlock_abi;
use self::mounts::BuiltView;
use self::namespaces::Layers;
use super::restrictions::KernelRestrictions;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The first version of Landlock that governs truncation.
const MIN_ABI_FOR_TRUNCATION: u8 = 3;
/// The devices that commands may use. The rest of `/dev` holds the disks, and the terminals into which the
/// user types.
const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty", "dri", "kfd", "dxg"];

/// The namespaces, mounts and Landlock rules that a keeper reuses from one job to the next, since building
/// them costs more than most commands.
#[derive(Default)]
pub(super) struct Prepared {
    layers: Option<Layers>,
    view: Option<BuiltView>,
    rules: landlock::RulesetCache,
    /// The descriptor on which the brokered calls of the most recently confined job arrive.
    listener: Option<OwnedFd>,
}

impl Prepared {
    /// Enters the project's namespaces and builds the mounts, which the thread that is to be confined cannot
    /// do.
    pub fn prepare(&mut self, restrictions: &KernelRestrictions) -> Result {
        let Some(view) = &restrictions.view else { return Ok(()) };
        let layers = match &mut self.layers {
            Some(layers) => layers,
            none => none.insert(Layers::enter(&view.home, restrictions.landlock_rules.is_some())?),
        };
        if !self.view.as_ref().is_some_and(|built| built.is_current(view)) {
            self.view = Some(BuiltView::new(view, layers)?);
            self.rules = Default::default();
        }
        Ok(())
    }

    /// Confines the calling thread. This cannot be undone.
    pub fn enter(&mut self, restrictions: &KernelRestrictions) -> Result {
        set_no_new_privs(true)?;
        if restrictions.view.is_some() {
            self.view.as_ref().ok_or("its mounts are missing")?.enter()?;
        }
        if let Some(landlock_rules) = &restrictions.landlock_rules {
            self.rules.restrict(landlock_rules)?;
            if landlock_rules.abi < MIN_ABI_FOR_TRUNCATION && restrictions.view.is_none() {
                seccomp::forbid_truncation()?;
            }
        }
        if restrictions.view.is_some() || restrictions.landlock_rules.is_some() {
            drop_capabilities()?;
        }
        if restrictions.closes_network {
            seccomp::close_network()?;
        }
        if restrictions.forbids_self_waking {
            seccomp::forbid_self_waking()?;
        }
        if let Some(brokered) = &restrictions.brokered {
            self.listener = broker::is_available().then(|| seccomp::hand_to_broker(brokered).ok()).flatten();
            seccomp::close_unix_sockets(self.listener.is_some())?;
            if brokered.checks_signals {
                seccomp::forbid_signals_by_descriptor()?;
            }
        }
        Ok(())
    }

    /// Starts the threads that serve a running job: the broker, and for a background job the thread that
    /// restores mounts. They are not confined.
    pub fn start_helper_threads(&mut self, restrictions: &KernelRestrictions, is_background: bool) {
        if let Some((listener, brokered)) = self.listener.take().zip(restrictions.brokered.clone()) {
            broker::serve(listener, brokered);
        }
        if is_background && let Some(view) = &self.view {
            let _ = view.keep_covered();
        }
    }
}

/// Tries every operation that a view needs. The process must have no other thread, and is of no further use
/// afterwards.
pub(super) fn probe_namespaces(has_landlock: bool) -> Result {
    namespaces::create(has_landlock)?;
    mounts::probe()
}

/// Keeps the user's other processes from reading our environment and memory, where the keys are.
pub(super) fn hide_own_memory() {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
}

/// Marks all descriptors above standard error as close-on-exec. Files and sockets that hakase inherited by
/// accident would otherwise let a command reach outside the sandbox.
#[expect(unsafe_code, reason = "no safe wrapper marks descriptors that we do not own")]
pub(super) fn withhold_inherited_files() {
    // SAFETY: with this flag the call closes nothing, and touches no memory.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

/// Drops the capabilities that would let root bypass Landlock or the mounts. Those that builds and archives
/// need remain.
fn drop_capabilities() -> Result {
    let harmless = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID
        | CapabilitySet::SETGID
        | CapabilitySet::SETUID
        | CapabilitySet::NET_BIND_SERVICE;
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= harmless;
    }
    Ok(set_capabilities(None, sets)?)
}

fn is_harmless_device(name: &str) -> bool {
    DEVICES.contains(&name) || name.starts_with("nvidia")
}

/// A file's device, inode and creation time, which distinguish it from any other file that has had its name.
type Identity = (u64, u64, Option<SystemTime>);

fn identity(path: &Path) -> Option<Identity> {
    let file = path.metadata().ok()?;
    Some((file.dev(), file.ino(), file.created().ok()))
}
