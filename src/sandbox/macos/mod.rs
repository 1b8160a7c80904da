//! Gives a keeper on macOS what `linux` gives it there. A command is confined by `sandbox-exec`, which is part of its
//! command line, so the keeper itself has nothing to enforce. See [`super::seatbelt`].

pub(super) mod processes;

use super::restrictions::KernelRestrictions;

const NEEDS_LINUX: Result<(), &str> = Err("it needs Linux");

#[derive(Default)]
pub(super) struct Prepared {}

impl Prepared {
    pub fn prepare(&mut self, _: &KernelRestrictions) -> Result<(), &'static str> {
        Ok(())
    }

    pub fn enter(&mut self, _: &KernelRestrictions) -> Result<(), &'static str> {
        NEEDS_LINUX
    }

    pub fn start_helper_threads(&mut self, _: &KernelRestrictions, _: bool) {}
}

pub(super) fn probe_namespaces(_: bool) -> Result<(), &'static str> {
    NEEDS_LINUX
}

pub(super) fn landlock_abi() -> u8 {
    0
}

pub(super) fn can_broker() -> bool {
    false
}

/// Does nothing, since macOS has no such switch. Seatbelt keeps a command from inspecting any process but its own.
pub(super) fn hide_own_memory() {}

/// Marks all descriptors above standard error as close-on-exec. Files and sockets that hakase inherited by accident would
/// otherwise let a command reach outside the sandbox.
#[expect(unsafe_code, reason = "no safe wrapper marks descriptors that we do not own")]
pub(super) fn withhold_inherited_files() {
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers = open.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    for descriptor in numbers.filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: the call closes nothing, and touches no memory.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
