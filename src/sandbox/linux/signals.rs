//! Lets a command signal only its own processes, on kernels whose Landlock cannot do that (before Linux
//! 6.12).

use rustix::io::Errno;
use rustix::process::{Pid, getpgrp};

use super::processes;

/// The calls whose first argument is the process or thread that gets the signal.
pub const SYSTEM_CALLS: [i64; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

/// Checks that `target` names only descendants of the keeper. It has the same meaning as the first argument
/// of `kill`.
pub fn check(sender: u32, target: i32) -> Result<(), Errno> {
    let is_own = match target {
        1.. => processes::is_descendant(Pid::from_raw(target).ok_or(Errno::SRCH)?).ok_or(Errno::SRCH)?,
        -1 => false,
        0 => {
            let group = rustix::process::getpgid(Pid::from_raw(sender.cast_signed()))?;
            group != getpgrp()
        }
        _ => {
            // A group lies within one session, and the keeper has a session of its own. So checking one
            // member is enough.
            let group = target.checked_neg().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
            let member = processes::member_of(group).ok_or(Errno::SRCH)?;
            group != getpgrp() && processes::is_descendant(member).ok_or(Errno::SRCH)?
        }
    };
    if is_own { Ok(()) } else { Err(Errno::PERM) }
}
