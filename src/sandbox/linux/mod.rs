//! The system calls that confine a thread on Linux.

mod landlock;
mod seccomp;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};

pub(super) use self::landlock::{Prepared, abi as landlock_abi};
use super::cage::Cage;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The first version of Landlock that governs truncation.
const GOVERNS_TRUNCATION: u8 = 3;

/// Cannot be undone.
pub(super) fn enter(cage: &Cage, prepared: &mut Prepared) -> Result {
    set_no_new_privs(true)?;
    if let Some(fence) = &cage.fence {
        prepared.restrict(fence)?;
        drop_powers()?;
        if fence.abi < GOVERNS_TRUNCATION {
            seccomp::forbid_truncation()?;
        }
    }
    if cage.closes_network {
        seccomp::close_network()?;
    }
    Ok(())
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

/// Root keeps what builds and archives need, and loses what would let it step around Landlock.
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
