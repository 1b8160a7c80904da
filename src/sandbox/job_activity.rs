//! Tells whether a background job is an idle server, which never ends by itself, or is still working.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::Pid;

use super::system::processes;
use super::{JobFolder, descendants};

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
        let found = job.keeper().map(descendants::below).unwrap_or_default();
        let pids: Vec<Pid> = found.iter().map(|process| process.pid).collect();
        let ports: BTreeSet<u16> = pids.iter().copied().flat_map(processes::ports).collect();
        Self {
            ports: ports.into_iter().collect(),
            has_terminal: job.has_terminal(),
            sleeps: pids.iter().any(|pid| processes::name(*pid) == "sleep"),
            processor_ticks: found.iter().map(|process| process.processor_ticks).sum(),
            progress: (
                job.log_length(),
                pids.iter().copied().filter_map(processes::bytes_written).sum(),
                pids,
            ),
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
