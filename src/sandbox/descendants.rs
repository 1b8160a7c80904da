//! Finds and signals the descendants of a process. Each system has a `processes` module that lists them.

use std::collections::HashMap;

use rustix::process::{Pid, Signal, getpid, kill_process};

use super::system::processes;

/// What the system says about a process.
pub struct Process {
    pub pid: Pid,
    /// Its parent or, if that has exited, the keeper that it was started under.
    pub parent: Pid,
    /// The processor time that it has used, in units of 10 ms.
    pub processor_ticks: u64,
    pub has_exited: bool,
}

/// Signals all living descendants, and returns their number.
pub fn signal_all(signal: Signal) -> usize {
    below(getpid()).iter().filter(|process| kill_process(process.pid, signal).is_ok()).count()
}

/// Works like [`signal_all`], but spares the first `wrappers` processes, which are the sandbox's own and would end it.
pub fn signal_programs(wrappers: usize, signal: Signal) -> usize {
    let programs = below(getpid()).into_iter().skip(wrappers);
    programs.filter(|process| kill_process(process.pid, signal).is_ok() && !process.has_exited).count()
}

/// Stops the processes that [`signal_programs`] reaches, and returns their number.
pub fn stop_programs(wrappers: usize) -> usize {
    let mut stopped = signal_programs(wrappers, Signal::STOP);
    // This repeats because a process may fork between being listed and being stopped.
    loop {
        match signal_programs(wrappers, Signal::STOP) {
            again if again <= stopped => return again,
            again => stopped = again,
        }
    }
}

/// Returns all descendants of a process, with parents before their children.
pub fn below(top: Pid) -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in processes::seen_by(top) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut parents = vec![top];
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}
