//! Finds and signals the descendants of a process, by reading `/proc`.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use rustix::process::{Pid, Signal, getpid, getppid, kill_process, kill_process_group};

/// Makes this process a subreaper: a descendant whose parent exits becomes our child instead of init's.
///
/// It also renames the process, so that `killall -9 hakase` spares the one process that can clean up.
#[cfg(target_os = "linux")]
pub fn adopt_orphans() -> io::Result<()> {
    rustix::thread::set_name(c"keeper")?;
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Does nothing, since only Linux has subreapers. Elsewhere, only the program's process group can be ended.
#[cfg(not(target_os = "linux"))]
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Signals all living descendants, and returns their number. On a system without `/proc`, it signals `group`
/// instead.
pub fn signal_all(group: Pid, signal: Signal) -> usize {
    if !Path::new("/proc/self").exists() {
        let _ = kill_process_group(group, signal);
    }
    below(getpid()).iter().filter(|process| kill_process(process.pid, signal).is_ok()).count()
}

/// Works like [`signal_all`], but spares the first `wrappers` processes, which are the sandbox's own and would end it.
pub fn signal_programs(group: Pid, wrappers: usize, signal: Signal) -> usize {
    if !Path::new("/proc/self").exists() {
        let _ = kill_process_group(group, signal);
    }
    let programs = below(getpid()).into_iter().skip(wrappers);
    programs.filter(|process| kill_process(process.pid, signal).is_ok() && !process.has_exited).count()
}

/// Stops the processes that [`signal_programs`] reaches, and returns their number.
pub fn stop_programs(group: Pid, wrappers: usize) -> usize {
    let mut stopped = signal_programs(group, wrappers, Signal::STOP);
    // This repeats because a process may fork between being listed and being stopped.
    loop {
        match signal_programs(group, wrappers, Signal::STOP) {
            again if again <= stopped => return again,
            again => stopped = again,
        }
    }
}

/// Returns all descendants of a process, with parents before their children.
pub fn below(top: Pid) -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in processes() {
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

/// Returns whether one of this process's ancestors is a keeper, which means that an agent started it.
pub fn is_run_by_agent() -> bool {
    std::iter::successors(getppid(), |pid| Some(Process::read(*pid)?.parent)).any(|pid| {
        let words = fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).unwrap_or_default();
        words.starts_with(super::keeper::NAME.as_bytes())
    })
}

/// Returns whether a process or thread is our descendant, or `None` if it does not exist.
#[cfg(target_os = "linux")]
pub fn includes(pid: Pid) -> Option<bool> {
    let parent_of = |pid: &Pid| Some(Process::read(*pid)?.parent);
    let mut ancestors = std::iter::successors(parent_of(&pid), parent_of);
    let exists = Path::new(&format!("/proc/{}", pid.as_raw_nonzero())).exists();
    exists.then(|| ancestors.any(|ancestor| ancestor == getpid()))
}

/// Returns any one process of this process group.
#[cfg(target_os = "linux")]
pub fn member_of(group: Pid) -> Option<Pid> {
    processes().find(|process| process.group == Some(group)).map(|process| process.pid)
}

/// What `/proc/PID/stat` says about a process.
pub struct Process {
    pub pid: Pid,
    /// The processor time that the process and its exited children have used.
    pub processor_ticks: u64,
    has_exited: bool,
    parent: Pid,
    /// The process group. The kernel's own threads have none.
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
        let has_exited = after_name.trim_start().starts_with('Z');
        Some(Self { pid, has_exited, processor_ticks, parent: field(1)?, group: field(2) })
    }
}

fn processes() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?))
}
