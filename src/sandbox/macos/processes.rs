//! Lists processes on macOS.
//!
//! macOS has no subreaper, so a process whose parent exits becomes launchd's child. A keeper therefore marks its programs.
//! A confined program is marked in its Seatbelt profile, which it can never leave, and every program also with a variable.
//! An orphan counts as the child of the keeper that has marked it or, without a mark, of the leader of its session, which
//! is the keeper too unless the orphan has left that session.

use std::ffi::{CString, OsString, c_char, c_int};
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, getppid};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::sandbox::descendants::Process;
use crate::sandbox::{keeper, seatbelt};

/// No signal tells a keeper that an orphan has exited, so it looks this often while it waits for one.
pub const ORPHAN_CHECK_INTERVAL: Option<Duration> = Some(Duration::from_secs(1));
/// The variable that holds the pid of a program's keeper.
const MARK: &str = "HAKASE_KEEPER";
/// A keeper's mark in a profile is the right to look up a service whose name is this, followed by the keeper's pid.
const SERVICE_PREFIX: &str = "hakase.keeper.";

pub fn become_keeper() -> io::Result<()> {
    Ok(())
}

/// Marks a program that this keeper is about to start. Call it before adding the program's arguments.
pub fn mark_as_ours(command: &mut Command) {
    let keeper = std::process::id();
    command.env(MARK, keeper.to_string());
    if command.get_program() == seatbelt::PROGRAM {
        command.args(["-D", &format!("MARK={SERVICE_PREFIX}{keeper}")]);
    }
}

/// Lists all processes. A mark in a profile cannot be read but only tested for, so only that of `keeper` is recognised.
pub fn seen_by(keeper: Pid) -> impl Iterator<Item = Process> {
    let details = ProcessRefreshKind::nothing().with_cpu().with_environ(UpdateKind::Always);
    let system = read(ProcessesToUpdate::All, details);
    let describe = |process: &sysinfo::Process| {
        let pid = from_sysinfo(process.pid())?;
        let parent = from_sysinfo(process.parent()?)?;
        let session = || process.session_id().and_then(from_sysinfo).filter(|leader| *leader != pid);
        let owner =
            || is_confined_by(keeper, pid).then_some(keeper).or_else(|| mark_of(process)).or_else(session);
        Some(Process {
            pid,
            parent: parent.is_init().then(owner).flatten().unwrap_or(parent),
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

/// Returns whether a process runs under a profile that this keeper has marked. A process outside any sandbox may look up
/// every service, so a name that is no keeper's must be refused as well. That is asked first, since a process may enter a
/// sandbox between the two questions, but never leaves one.
fn is_confined_by(keeper: Pid, pid: Pid) -> bool {
    may_look_up(pid, &format!("{SERVICE_PREFIX}none")) == Some(false)
        && may_look_up(pid, &format!("{SERVICE_PREFIX}{}", keeper.as_raw_nonzero())) == Some(true)
}

/// Asks Seatbelt whether a process may look up a service. Returns `None` if it cannot tell.
#[expect(unsafe_code, reason = "no crate wraps this function of libSystem")]
fn may_look_up(pid: Pid, service: &str) -> Option<bool> {
    const FILTER_GLOBAL_NAME: c_int = 2;
    /// This flag keeps a refusal out of the system's log.
    const NO_REPORT: c_int = 0x4000_0000;
    unsafe extern "C" {
        fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
    }
    let service = CString::new(service).ok()?;
    let filter = FILTER_GLOBAL_NAME | NO_REPORT;
    // SAFETY: this filter takes one further argument, a C string. Both strings outlive the call, which only reads them.
    let verdict = unsafe {
        sandbox_check(pid.as_raw_nonzero().get(), c"mach-lookup".as_ptr(), filter, service.as_ptr())
    };
    (verdict >= 0).then_some(verdict == 0)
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
