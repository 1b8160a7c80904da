//! Tells a server, which never ends by itself, from a job that is still at work.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;

use super::{JobFolder, descendants};

/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";
/// A tenth of a processor over [`JobActivity::INTERVAL`], in the kernel's ticks of 10 ms.
const MAX_IDLE_TICKS: u64 = 10;

/// What a background job's processes are doing at one moment.
pub struct JobActivity {
    listens: bool,
    processor_ticks: u64,
}

impl JobActivity {
    /// The time that must lie between two looks.
    pub const INTERVAL: Duration = Duration::from_secs(1);

    pub fn of(job: &JobFolder) -> Self {
        let keeper = fs::read_to_string(job.lock()).ok().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
        let processes = keeper.map(descendants::below).unwrap_or_default();
        Self {
            listens: processes.iter().any(|process| listens(process.pid)),
            processor_ticks: processes.iter().map(|process| process.processor_ticks).sum(),
        }
    }

    /// A test run may listen on a port too, but it keeps the processor busy.
    pub fn is_idle_server(&self, earlier: &Self) -> bool {
        self.listens
            && earlier.listens
            && self.processor_ticks.abs_diff(earlier.processor_ticks) <= MAX_IDLE_TICKS
    }
}

/// Whether the process holds a TCP socket that waits for connections.
fn listens(pid: Pid) -> bool {
    let folder = format!("/proc/{}", pid.as_raw_nonzero());
    let descriptors = fs::read_dir(format!("{folder}/fd")).into_iter().flatten().flatten();
    let inode = |descriptor: fs::DirEntry| {
        let target = fs::read_link(descriptor.path()).ok()?;
        Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
    };
    let sockets: Vec<String> = descriptors.filter_map(inode).collect();
    let is_own_listener = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        fields.get(3) == Some(&LISTENING)
            && fields.get(9).is_some_and(|inode| sockets.iter().any(|own| own == inode))
    };
    let table = |name: &str| fs::read_to_string(format!("{folder}/net/{name}")).unwrap_or_default();
    !sockets.is_empty() && ["tcp", "tcp6"].into_iter().any(|name| table(name).lines().any(is_own_listener))
}
