//! System call filters for what Landlock does not govern, or governs only on new kernels.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::Result;

/// On x86-64 each call has a second number, with this bit set.
const X32: i64 = 0x4000_0000;

/// Local sockets stay. A ring could open a socket with no system call of its own.
pub fn close_network() -> Result {
    let is_not = |family: i32| condition(0, SeccompCmpOp::Ne, family);
    let is_remote = SeccompRule::new(vec![is_not(libc::AF_UNIX)?, is_not(libc::AF_NETLINK)?])?;
    refuse(libc::ENETUNREACH, vec![(libc::SYS_socket, vec![is_remote])])?;
    refuse(libc::ENOSYS, vec![(libc::SYS_io_uring_setup, Vec::new())])
}

/// Leaves the ways of truncating that need the file opened for writing, which Landlock has always governed.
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

fn condition(argument: u8, comparison: SeccompCmpOp, value: i32) -> Result<SeccompCondition> {
    Ok(SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)?)
}

/// A call with no rules is always refused.
fn refuse(error: i32, calls: Vec<(i64, Vec<SeccompRule>)>) -> Result {
    let twins = calls.clone().into_iter().map(|(number, rules)| (number | X32, rules));
    let calls: BTreeMap<_, _> = calls.into_iter().chain(twins).collect();
    let (refusal, machine) = (SeccompAction::Errno(error as u32), std::env::consts::ARCH.try_into()?);
    let program: BpfProgram =
        SeccompFilter::new(calls, SeccompAction::Allow, refusal, machine)?.try_into()?;
    Ok(seccompiler::apply_filter(&program)?)
}
