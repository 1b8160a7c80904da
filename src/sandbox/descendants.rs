//! Finds and signals every process below this one.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use rustix::process::{Pid, Signal, getpid, getppid, kill_process, kill_process_group};

/// From now on, a descendant whose parent ends becomes our child instead of init's.
///
/// The name is changed too, so that `killall -9 hakase` spares the one process that can clean up after it.
#[cfg(target_os = "linux")]
pub fn adopt_orphans() -> io::Result<()> {
    rustix::thread::set_name(c"keeper")?;
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Only Linux has subreapers. Elsewhere, only the program's process group can be ended.
#[cfg(not(target_os = "linux"))]
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Signals all living descendants, and returns their number. `group` is signalled where there is no `/proc`.
pub fn signal_all(group: Pid, signal: Signal) -> usize {
    if !Path::new("/proc/self").exists() {
        let _ = kill_process_group(group, signal);
    }
    below(getpid()).iter().filter(|process| kill_process(process.pid, signal).is_ok()).count()
}

/// All the descendants of a process, parents first.
pub fn below(top: Pid) -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in processes() {
        children.entry(process.parent).or_default().push(process);
    }
    let (mut parents, mut found) = (vec![top], Vec::new());
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}

/// Whether a keeper stands above this process.
pub fn is_run_by_agent() -> bool {
    let parents: HashMap<Pid, Pid> = processes().map(|process| (process.pid, process.parent)).collect();
    std::iter::successors(getppid(), |pid| parents.get(pid).copied()).take(parents.len()).any(|pid| {
        let words = fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).unwrap_or_default();
        words.starts_with(super::keeper::NAME.as_bytes())
    })
}

/// Whether this process or thread is below us. `None` if there is no such process.
#[cfg(target_os = "linux")]
pub fn includes(pid: Pid) -> Option<bool> {
    let parent_of = |pid: &Pid| Some(Process::read(*pid)?.parent);
    let mut ancestors = std::iter::successors(parent_of(&pid), parent_of);
    let exists = Path::new(&format!("/proc/{}", pid.as_raw_nonzero())).exists();
    exists.then(|| ancestors.any(|ancestor| ancestor == getpid()))
}

/// Any process of this group.
#[cfg(target_os = "linux")]
pub fn member_of(group: Pid) -> Option<Pid> {
    processes().find(|process| process.group == Some(group)).map(|process| process.pid)
}

pub struct Process {
    pub pid: Pid,
    /// The processor time that it and its ended children have used.
    pub processor_ticks: u64,
    parent: Pid,
    /// The kernel's own threads have none.
    group: Option<Pid>,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        // The name in parentheses may hold any byte. The state, the parent and the group follow it.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let field = |index: usize| {
            Pid::from_raw(after_name.split_whitespace().nth(index)?.parse::<i32>().ok()?.max(0))
        };
        let times = after_name.split_whitespace().skip(11).take(4);
        let processor_ticks = times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        Some(Self { pid, processor_ticks, parent: field(1)?, group: field(2) })
    }
}

fn processes() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?))
}
