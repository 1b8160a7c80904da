//! Reads and adjusts the signal settings and resource limits that this process inherits.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_current_process_group, setrlimit};
use signal_hook::consts::{SIGHUP, SIGXFSZ};

/// Returns whether SIGHUP is ignored. If so, `nohup` started us, and we are meant to outlive the terminal.
#[expect(unsafe_code, reason = "no safe wrapper reads a signal's action")]
pub fn is_hang_up_ignored() -> bool {
    // SAFETY: all zeros are a valid action. With no new action, the call only writes the current one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a write past `ulimit -f` fail like a write to a full disk, instead of killing us. It installs a
/// handler, because child processes would inherit an ignored signal.
pub fn survive_file_size_limit() {
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}

/// Raises the limit on open files, as far as the system allows, if this many agents could reach it.
pub fn raise_open_file_limit(agents: usize) {
    // Each agent needs a connection to the model, and a command's socket, pipes, spool file and process
    // handle. The rest is spare.
    let wanted = 256 + 8 * agents as u64;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: Some(wanted.min(maximum.unwrap_or(wanted))), maximum },
        );
    }
}

/// Start a process with this variable if it calls [`limit_own_memory`]. The static binary's allocator would otherwise claim
/// a gigabyte at its start, all of which would count as used.
pub const CLAIM_MEMORY_ON_USE: (&str, &str) = ("MIMALLOC_ARENA_EAGER_COMMIT", "0");

/// Limits this process's memory. An allocation past the limit ends the process, and leaves no core file.
pub fn limit_own_memory(bytes: u64) {
    for (resource, limit) in [(Resource::Data, bytes), (Resource::Core, 0)] {
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
}

/// Limits the time that this process may compute for. The kernel kills it at the limit.
pub fn limit_own_processor_time(seconds: u64) {
    let _ = setrlimit(Resource::Cpu, Rlimit { current: Some(seconds), maximum: Some(seconds) });
}

/// Suspends our process group, as Ctrl-Z does when the terminal handles it. Called on the main thread, it
/// returns once the process is continued.
pub fn suspend_process_group() {
    let _ = kill_current_process_group(Signal::TSTP);
}
