//! The signals and limits that this process inherits.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_current_process_group, setrlimit};
use signal_hook::consts::{SIGHUP, SIGXFSZ};

/// Whether we were started by `nohup`, and so are meant to outlive the terminal.
pub fn is_hang_up_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}

/// Makes a write past `ulimit -f` fail like one to a full disk. A handler, unlike ignoring, is not inherited.
pub fn survive_file_size_limit() {
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}

/// Raises the limit on open files, as far as we may, if this many agents could reach it.
pub fn make_room_for_agents(agents: usize) {
    // A connection to the model, and a command's socket, pipes, spool and process handle, with some to spare.
    let wanted = 256 + 8 * agents as u64;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: Some(wanted.min(maximum.unwrap_or(wanted))), maximum },
        );
    }
}

/// From here on an allocation past the limit ends the process, and leaves no core file.
pub fn limit_own_memory(bytes: u64) {
    for (resource, limit) in [(Resource::Data, bytes), (Resource::Core, 0)] {
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
}

/// What Ctrl-Z does where the terminal sends it. On the main thread, this returns once we are continued.
pub fn suspend_process_group() {
    let _ = kill_current_process_group(Signal::TSTP);
}
