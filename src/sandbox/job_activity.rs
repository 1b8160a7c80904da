//! Tells whether a background job is an idle server, which never ends by itself, or is still working.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use rustix::process::Pid;

use super::{JobFolder, descendants};

/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";
/// The most processor time that an idle job uses in one [`JobActivity::INTERVAL`], in the kernel's ticks of
/// 10 ms. It equals 5% of a processor.
const MAX_IDLE_TICKS: u64 = 10;

/// A sample of what a background job's processes are doing at one moment.
pub struct JobActivity {
    /// The TCP ports on which the processes listen.
    pub ports: Vec<u16>,
    has_terminal: bool,
    /// Whether one of the processes is `sleep`, which means that a script is between two steps.
    sleeps: bool,
    processor_ticks: u64,
    /// The log's length, the bytes written to disk, and the pids. It changes when the job prints, writes, or
    /// starts or ends a process.
    progress: (u64, u64, Vec<Pid>),
}

impl JobActivity {
    /// The time that must pass between two samples that are compared.
    pub const INTERVAL: Duration = Duration::from_secs(2);

    pub fn of(job: &JobFolder) -> Self {
        let processes = job.keeper().map(descendants::below).unwrap_or_default();
        let pids: Vec<Pid> = processes.iter().map(|process| process.pid).collect();
        let ports: BTreeSet<u16> = pids.iter().copied().flat_map(ports).collect();
        Self {
            ports: ports.into_iter().collect(),
            has_terminal: job.has_terminal(),
            sleeps: pids.iter().any(|pid| read(*pid, "comm") == "sleep\n"),
            processor_ticks: processes.iter().map(|process| process.processor_ticks).sum(),
            progress: (job.log_length(), pids.iter().copied().filter_map(bytes_written).sum(), pids),
        }
    }

    /// Returns whether the job listened on a port in both samples.
    fn is_listening(&self, earlier: &Self) -> bool {
        !self.ports.is_empty() && !earlier.ports.is_empty()
    }

    /// Returns whether the job has done nothing at all since the earlier sample.
    pub fn is_unchanged(&self, earlier: &Self) -> bool {
        self.processor_ticks == earlier.processor_ticks && self.progress == earlier.progress
    }

    /// Returns whether the job is of a kind that does not end by itself: it listens on a port, or sits idle at a terminal.
    pub fn is_endless(&self, earlier: &Self) -> bool {
        self.is_listening(earlier) || self.is_idle_server(earlier)
    }

    /// Returns whether the job waited for connections or for input, and did nothing else between the samples. A test run or a
    /// download may hold a port too, but it shows some activity.
    pub fn is_idle_server(&self, earlier: &Self) -> bool {
        let is_idle = self.processor_ticks.abs_diff(earlier.processor_ticks) <= MAX_IDLE_TICKS;
        (self.is_listening(earlier) || self.has_terminal)
            && is_idle
            && !self.sleeps
            && self.progress == earlier.progress
    }
}

fn bytes_written(pid: Pid) -> Option<u64> {
    read(pid, "io").lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok())
}

/// Reads one of a process's files in `/proc`. Returns an empty string if that fails.
fn read(pid: Pid, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", pid.as_raw_nonzero())).unwrap_or_default()
}

/// Returns the TCP ports on which the process waits for connections.
fn ports(pid: Pid) -> Vec<u16> {
    let folder = format!("/proc/{}", pid.as_raw_nonzero());
    let descriptors = fs::read_dir(format!("{folder}/fd")).into_iter().flatten().flatten();
    let inode = |descriptor: fs::DirEntry| {
        let target = fs::read_link(descriptor.path()).ok()?;
        Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
    };
    let sockets: Vec<String> = descriptors.filter_map(inode).collect();
    let own_port = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        let is_own_listener = fields.get(3) == Some(&LISTENING)
            && sockets.iter().any(|own| fields.get(9) == Some(&own.as_str()));
        u16::from_str_radix(fields.get(1).filter(|_| is_own_listener)?.rsplit(':').next()?, 16).ok()
    };
    let tables = ["net/tcp", "net/tcp6"].into_iter().filter(|_| !sockets.is_empty());
    tables.map(|table| read(pid, table)).collect::<String>().lines().filter_map(own_port).collect()
}
