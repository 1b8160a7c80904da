//! The system calls that confine a thread on Linux.

mod broker;
mod landlock;
mod mounts;
mod namespaces;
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
use self::mounts::Built;
use self::namespaces::Layers;
use super::restrictions::KernelRestrictions;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The first version of Landlock that governs truncation.
const GOVERNS_TRUNCATION: u8 = 3;

/// What a keeper keeps from one job to the next, since making it costs more than most commands.
#[derive(Default)]
pub(super) struct Prepared {
    layers: Option<Layers>,
    view: Option<Built>,
    rules: landlock::KeptRules,
    /// Where the brokered calls of the job that has just been confined arrive.
    listener: Option<OwnedFd>,
}

impl Prepared {
    /// Does what cannot be done on the thread that is to be confined.
    pub fn get_ready(&mut self, restrictions: &KernelRestrictions) -> Result {
        let Some(view) = &restrictions.view else { return Ok(()) };
        let layers = match &mut self.layers {
            Some(layers) => layers,
            none => none.insert(Layers::enter(&view.home, restrictions.fence.is_some())?),
        };
        if !self.view.as_ref().is_some_and(|built| built.is_current(view)) {
            self.view = Some(Built::new(view, layers)?);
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
        if let Some(fence) = &restrictions.fence {
            self.rules.restrict(fence)?;
            if fence.abi < GOVERNS_TRUNCATION && restrictions.view.is_none() {
                seccomp::forbid_truncation()?;
            }
        }
        if restrictions.view.is_some() || restrictions.fence.is_some() {
            drop_powers()?;
        }
        if restrictions.closes_network {
            seccomp::close_network()?;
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

    /// Starts the threads that a running job needs beside it. They are not confined.
    pub fn attend(&mut self, restrictions: &KernelRestrictions, is_background: bool) {
        if let Some((listener, brokered)) = self.listener.take().zip(restrictions.brokered.clone()) {
            broker::serve(listener, brokered);
        }
        if let Some(view) = self.view.as_ref().filter(|_| is_background) {
            let _ = view.keep_covered();
        }
    }
}

/// Tries all that a view needs. The process must have no other thread, and is of no further use.
pub(super) fn rehearse_namespaces(has_landlock: bool) -> Result {
    namespaces::create(has_landlock)?;
    mounts::rehearse()
}

/// Keeps the user's other processes from reading our environment and memory, where the keys are.
pub(super) fn hide_own_memory() {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
}

/// Files and sockets that hakase was itself handed by accident would let a command reach past the sandbox.
#[expect(unsafe_code, reason = "no safe wrapper marks descriptors that we do not own")]
pub(super) fn withhold_inherited_files() {
    // SAFETY: with this flag the call closes nothing, and touches no memory.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

/// Root keeps what builds and archives need, and loses what would let it step around Landlock or the mounts.
fn drop_powers() -> Result {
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

/// Tells a file from any other that has had its name: its device, its inode and its time of birth.
type Identity = (u64, u64, Option<SystemTime>);

fn identity(path: &Path) -> Option<Identity> {
    let file = path.metadata().ok()?;
    Some((file.dev(), file.ino(), file.created().ok()))
}
