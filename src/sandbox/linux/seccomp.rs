//! Installs system call filters for what Landlock does not govern, or governs only on new kernels.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::broker::SYS_FCHMODAT2;
use super::{Result, signals};
use crate::sandbox::restrictions::Brokered;

/// On x86-64 each call has a second number, with this bit set.
const X32: i64 = 0x4000_0000;

/// Refuses all sockets but local ones. It refuses io_uring too, which could open a socket without a system
/// call.
pub fn close_network() -> Result {
    let is_not = |family: i32| condition(0, SeccompCmpOp::Ne, family);
    let is_remote = SeccompRule::new(vec![is_not(libc::AF_UNIX)?, is_not(libc::AF_NETLINK)?])?;
    refuse(libc::ENETUNREACH, vec![(libc::SYS_socket, vec![is_remote])])?;
    refuse(libc::ENOSYS, vec![(libc::SYS_io_uring_setup, Vec::new())])
}

/// Refuses the ways of truncating a file that do not open it for writing. Landlock has always governed the
/// others.
pub fn forbid_truncation() -> Result {
    let without_writing = |argument: u8| -> Result<Vec<SeccompRule>> {
        let flags = SeccompCmpOp::MaskedEq((libc::O_ACCMODE | libc::O_TRUNC) as u64);
        let rule =
            |mode| Ok(SeccompRule::new(vec![condition(argument, flags.clone(), mode | libc::O_TRUNC)?])?);
        [libc::O_RDONLY, libc::O_ACCMODE].into_iter().map(rule).collect()
    };
    let calls = vec![
        (libc::SYS_truncate, Vec::new()),
        (libc::SYS_openat, without_writing(2)?),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, without_writing(1)?),
    ];
    refuse(libc::EACCES, calls)?;
    // A filter cannot see the flags of these. Programs fall back to the older calls.
    refuse(libc::ENOSYS, vec![(libc::SYS_openat2, Vec::new()), (libc::SYS_io_uring_setup, Vec::new())])
}

/// Refuses the Unix sockets whose peers nobody can check. A pair of stream sockets always works.
pub fn close_unix_sockets(has_broker: bool) -> Result {
    let is_unix = || condition(0, SeccompCmpOp::Eq, libc::AF_UNIX);
    // A datagram names its receiver each time that it is sent, and needs no `connect`.
    let of_kind = |kind: i32| -> Result<SeccompRule> {
        Ok(SeccompRule::new(vec![is_unix()?, condition(1, SeccompCmpOp::MaskedEq(0xf), kind)?])?)
    };
    let datagrams = vec![of_kind(libc::SOCK_DGRAM)?, of_kind(libc::SOCK_RAW)?];
    let sockets = if has_broker { datagrams.clone() } else { vec![SeccompRule::new(vec![is_unix()?])?] };
    refuse(libc::EACCES, vec![(libc::SYS_socket, sockets), (libc::SYS_socketpair, datagrams)])?;
    refuse(libc::ENOSYS, vec![(libc::SYS_io_uring_setup, Vec::new())])
}

/// Refuses `pidfd_send_signal`, whose descriptor could be swapped after the broker's check. Programs fall
/// back to `kill`.
pub fn forbid_signals_by_descriptor() -> Result {
    refuse(libc::ENOSYS, vec![(libc::SYS_pidfd_send_signal, Vec::new())])
}

/// Refuses the ways in which a program can have the kernel send it SIGCONT later. Programs that need a timer fall back to
/// `alarm` or `setitimer`, whose signals are fixed.
pub fn forbid_self_waking() -> Result {
    // The libc crate lacks this constant.
    const F_SETSIG: i32 = 10;
    let with_sigcont = |argument: u8, command: i32| -> Result<Vec<SeccompRule>> {
        let is_command = condition(argument, SeccompCmpOp::Eq, command)?;
        Ok(vec![SeccompRule::new(vec![
            is_command,
            condition(argument + 1, SeccompCmpOp::Eq, libc::SIGCONT)?,
        ])?])
    };
    let calls = vec![
        (libc::SYS_timer_create, Vec::new()),
        (libc::SYS_mq_notify, Vec::new()),
        (libc::SYS_fcntl, with_sigcont(1, F_SETSIG)?),
        (libc::SYS_prctl, with_sigcont(0, libc::PR_SET_PDEATHSIG)?),
        // Its requests go on while the program is stopped.
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    refuse(libc::ENOSYS, calls)
}

/// Makes the brokered system calls wait for an answer from whoever holds the returned descriptor.
#[expect(unsafe_code, reason = "seccompiler cannot make a listener")]
pub fn hand_to_broker(brokered: &Brokered) -> Result<OwnedFd> {
    let mut calls = vec![(libc::SYS_connect, Vec::new())];
    if brokered.checks_signals {
        calls.extend(signals::SYSTEM_CALLS.map(|call| (call, Vec::new())));
    }
    if brokered.replaces_mounts {
        let opens_terminal =
            SeccompRule::new(vec![condition(1, SeccompCmpOp::Eq, libc::TIOCGPTPEER as i32)?])?;
        calls.push((libc::SYS_ioctl, vec![opens_terminal]));
        let change_metadata = [libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2, libc::SYS_utimensat];
        calls.extend(change_metadata.map(|call| (call, Vec::new())));
        #[cfg(target_arch = "x86_64")]
        calls.push((libc::SYS_chmod, Vec::new()));
        // The C libraries set times with `utimensat` alone.
        #[cfg(target_arch = "x86_64")]
        refuse(
            libc::ENOSYS,
            [libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat].map(|call| (call, Vec::new())).into(),
        )?;
    }
    // seccompiler has no action that notifies a listener, so the filter is compiled with `Log`, which is then
    // replaced.
    let mut program = compile(SeccompAction::Log, calls)?;
    for step in &mut program {
        if u32::from(step.code) == libc::BPF_RET | libc::BPF_K && step.k == libc::SECCOMP_RET_LOG {
            step.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    let filter = libc::sock_fprog { len: program.len().try_into()?, filter: program.as_mut_ptr().cast() };
    // With the second flag, from Linux 5.19 on, a signal does not restart a call that the broker has begun.
    for flags in [libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0] {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags;
        // SAFETY: the kernel copies the program, and returns a new descriptor that nothing else owns.
        unsafe {
            if let listener @ 0.. =
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &filter)
            {
                return Ok(OwnedFd::from_raw_fd(listener as RawFd));
            }
        }
    }
    Err(io::Error::last_os_error().into())
}

fn condition(argument: u8, comparison: SeccompCmpOp, value: i32) -> Result<SeccompCondition> {
    Ok(SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)?)
}

/// Makes the matching calls fail with this error number.
fn refuse(error: i32, calls: Vec<(i64, Vec<SeccompRule>)>) -> Result {
    Ok(seccompiler::apply_filter(&compile(SeccompAction::Errno(error as u32), calls)?)?)
}

/// Compiles a filter that takes `action` on the matching calls. A call with no rules always matches.
fn compile(action: SeccompAction, calls: Vec<(i64, Vec<SeccompRule>)>) -> Result<BpfProgram> {
    let x32_calls = calls.clone().into_iter().map(|(number, rules)| (number | X32, rules));
    let calls: BTreeMap<_, _> = calls.into_iter().chain(x32_calls).collect();
    let machine = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(calls, SeccompAction::Allow, action, machine)?.try_into()?)
}
