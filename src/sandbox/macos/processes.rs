//! Lists processes on macOS.
//!
//! macOS has no subreaper, so a process whose parent exits becomes launchd's child. A keeper therefore marks its programs
//! with a variable. An orphan counts as the child of the keeper that its mark names or, without a mark, of the leader of
//! its session, which is the keeper too unless the orphan has left that session.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, getppid};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::sandbox::descendants::Process;
use crate::sandbox::keeper;

/// No signal tells a keeper that an orphan has exited, so it looks this often while it waits for one.
pub const ORPHAN_CHECK_INTERVAL: Option<Duration> = Some(Duration::from_secs(1));
/// The variable that holds the pid of a program's keeper.
const MARK: &str = "HAKASE_KEEPER";

pub fn become_keeper() -> io::Result<()> {
    Ok(())
}

pub fn mark_as_ours(command: &mut Command) {
    command.env(MARK, std::process::id().to_string());
}

pub fn all() -> impl Iterator<Item = Process> {
    let details = ProcessRefreshKind::nothing().with_cpu().with_environ(UpdateKind::Always);
    let system = read(ProcessesToUpdate::All, details);
    let describe = |process: &sysinfo::Process| {
        let pid = from_sysinfo(process.pid())?;
        let parent = from_sysinfo(process.parent()?)?;
        let session = || process.session_id().and_then(from_sysinfo).filter(|leader| *leader != pid);
        let keeper = parent.is_init().then(|| mark_of(process).or_else(session)).flatten();
        Some(Process {
            pid,
            parent: keeper.unwrap_or(parent),
            processor_ticks: process.accumulated_cpu_time() / 10,
            has_exited: process.status() == ProcessStatus::Zombie,
        })
    };
    system
        .iter()
        .flat_map(|system| system.processes().values())
        .filter_map(describe)
        .collect::<Vec<_>>()
        .into_iter()
}

/// Returns whether this process has a keeper's mark or a keeper among its ancestors, which means that an agent started
/// it.
pub fn is_run_by_agent() -> bool {
    let parent_of = |pid: &Pid| inspect(*pid, |process| from_sysinfo(process.parent()?));
    let is_keeper = |pid| inspect(pid, |process| Some(process.cmd().first()? == keeper::NAME)) == Some(true);
    std::env::var_os(MARK).is_some() || std::iter::successors(getppid(), parent_of).any(is_keeper)
}

/// Returns the variables that a process was started with, each as `NAME=value`.
pub fn environment(pid: Pid) -> Vec<OsString> {
    inspect(pid, |process| Some(process.environ().to_vec())).unwrap_or_default()
}

pub fn name(pid: Pid) -> String {
    inspect(pid, |process| Some(process.name().to_string_lossy().into_owned())).unwrap_or_default()
}

pub fn bytes_written(pid: Pid) -> Option<u64> {
    inspect(pid, |process| Some(process.disk_usage().total_written_bytes))
}

/// Returns the TCP ports on which the process waits for connections.
pub fn ports(pid: Pid) -> Vec<u16> {
    let mut lsof = Command::new("/usr/sbin/lsof");
    lsof.args(["-nP", "-a", "-iTCP", "-sTCP:LISTEN", "-Fn", "-p", &pid.as_raw_nonzero().to_string()]);
    let printed =
        lsof.env_clear().stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    // A socket's line is such as `n127.0.0.1:8080`.
    let port = |line: &str| line.strip_prefix('n')?.rsplit(':').next()?.parse().ok();
    String::from_utf8_lossy(&printed).lines().filter_map(port).collect()
}

fn mark_of(process: &sysinfo::Process) -> Option<Pid> {
    let mut variables = process.environ().iter().filter_map(|variable| variable.to_str()?.split_once('='));
    let (_, keeper) = variables.find(|(name, _)| *name == MARK)?;
    from_sysinfo(keeper.parse().ok()?)
}

fn inspect<T>(pid: Pid, get: impl FnOnce(&sysinfo::Process) -> Option<T>) -> Option<T> {
    let pid = sysinfo::Pid::from_u32(pid.as_raw_nonzero().get().unsigned_abs());
    get(read(ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::everything())?.process(pid)?)
}

fn read(processes: ProcessesToUpdate, details: ProcessRefreshKind) -> Option<System> {
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(processes, true, details);
    Some(system)
}

fn from_sysinfo(pid: sysinfo::Pid) -> Option<Pid> {
    Pid::from_raw(i32::try_from(pid.as_u32()).ok()?.max(0))
}
