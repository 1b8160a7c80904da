//! Reads what `/proc` says about processes.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, getpid, getppid};

use crate::sandbox::descendants::Process;
use crate::sandbox::keeper;

/// A keeper need not look for orphans, since they become its children.
pub const ORPHAN_CHECK_INTERVAL: Option<Duration> = None;
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// Makes this process a subreaper: a descendant whose parent exits becomes our child instead of init's.
///
/// It also renames the process, so that `killall -9 hakase` spares the one process that can clean up.
pub fn become_keeper() -> io::Result<()> {
    rustix::thread::set_name(c"keeper")?;
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Does nothing, since a subreaper needs no mark to know its descendants.
pub fn mark_as_ours(_: &mut Command) {}

/// Lists all processes. Each names its own parent here, so it does not matter which keeper asks.
pub fn seen_by(_: Pid) -> impl Iterator<Item = Process> {
    all()
}

fn all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| process(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?))
}

/// Returns whether one of this process's ancestors is a keeper, which means that an agent started it.
pub fn is_run_by_agent() -> bool {
    std::iter::successors(getppid(), parent_of).any(|pid| read(pid, "cmdline").starts_with(keeper::NAME))
}

/// Returns whether a process or thread is our descendant, or `None` if it does not exist.
pub fn is_descendant(pid: Pid) -> Option<bool> {
    let mut ancestors = std::iter::successors(parent_of(&pid), parent_of);
    let exists = Path::new(&format!("/proc/{}", pid.as_raw_nonzero())).exists();
    exists.then(|| ancestors.any(|ancestor| ancestor == getpid()))
}

/// Returns any one process of this process group.
pub fn member_of(group: Pid) -> Option<Pid> {
    let group = group.as_raw_nonzero().to_string();
    all()
        .map(|process| process.pid)
        .find(|pid| fields_of_stat(&read(*pid, "stat")).get(2) == Some(&group.as_str()))
}

/// Returns the variables that a process was started with, each as `NAME=value`.
pub fn environment(pid: Pid) -> Vec<OsString> {
    read(pid, "environ").split_terminator('\0').map(OsString::from).collect()
}

pub fn name(pid: Pid) -> String {
    read(pid, "comm").trim_end().to_owned()
}

pub fn bytes_written(pid: Pid) -> Option<u64> {
    read(pid, "io").lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok())
}

/// Returns the TCP ports on which the process waits for connections.
pub fn ports(pid: Pid) -> Vec<u16> {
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

fn parent_of(pid: &Pid) -> Option<Pid> {
    Some(process(*pid)?.parent)
}

fn process(pid: Pid) -> Option<Process> {
    let stat = read(pid, "stat");
    let fields = fields_of_stat(&stat);
    let times = fields.iter().skip(11).take(4);
    Some(Process {
        pid,
        parent: Pid::from_raw(fields.get(1)?.parse::<i32>().ok()?.max(0))?,
        processor_ticks: times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum(),
        has_exited: fields.first() == Some(&"Z"),
    })
}

/// Returns the fields after the name, which may hold any byte. They begin with the state, the parent and the group.
fn fields_of_stat(stat: &str) -> Vec<&str> {
    stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect()
}

/// Reads one of a process's files in `/proc`. Returns an empty string if that fails.
fn read(pid: Pid, name: &str) -> String {
    let bytes = fs::read(format!("/proc/{}/{name}", pid.as_raw_nonzero())).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
