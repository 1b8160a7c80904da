//! The keeper: a small copy of our executable that runs one program and outlives none of its descendants.
//!
//! Its standard input is a socket to hakase. The job comes in, reports go out, and when the socket closes,
//! because hakase cancelled the job or died, the keeper ends everything below it. A process group or a
//! parent-death signal would miss a `setsid` child or a double fork; a subreaper sees them all.
//!
//! The keeper of a [background job](super::background) stops listening to the socket once the job has started.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::background::{Background, Cause, Ending, Scribe};
use super::cage::Cage;
use super::descendants;
use crate::messages::text::clip;

/// The `argv[0]` that turns our executable into the keeper. `pkill -9 -f hakase` must not match it.
pub(super) const NAME: &str = "command-keeper";

/// For a pipeline's last stage or a `tee` to finish by itself after the program has.
const LINGER: Duration = Duration::from_millis(100);
/// Between SIGTERM and SIGKILL: enough to remove a lock file.
const GRACE: Duration = Duration::from_millis(200);
/// For SIGKILL to work. It may never, on a setuid program or one stuck in the kernel.
const LAST_RESORT: Duration = Duration::from_secs(5);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub folder: PathBuf,
    /// Set on top of the scrubbed environment.
    pub env: Vec<(String, String)>,
    /// Taken out of it first.
    pub unset: Vec<String>,
    pub cage: Cage,
    /// A file that the keeper locks for as long as any of the job's processes may be alive, and then touches.
    pub lock: Option<PathBuf>,
    /// Files that the job writes for hakase. The keeper removes them if hakase is no longer there to.
    pub hatches: Vec<PathBuf>,
    pub background: Option<Background>,
    /// Its standard output is a socket, and that is its standard input too.
    pub converses: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    Started { pid: u32 },
    Ended { exit: Exit, stragglers: usize },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    /// The keeper itself was killed, or the program could not be.
    Unknown,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exit code {code}"),
            Self::Signal(signal) => write!(out, "killed by signal {signal}"),
            Self::NotStarted(cause) => write!(out, "could not be started: {}", clip(cause, 200)),
            Self::Unknown => out.write_str("interrupted from outside; its effect is unknown"),
        }
    }
}

pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

pub fn main() -> ExitCode {
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    let mut hatches = Vec::new();
    let last = keep(&socket, &mut hatches)
        .unwrap_or_else(|error| Report::Ended { exit: Exit::NotStarted(error.to_string()), stragglers: 0 });
    if !report(&socket, &last) {
        hatches.iter().for_each(|hatch| drop(std::fs::remove_file(hatch)));
    }
    ExitCode::SUCCESS
}

fn keep(socket: &UnixStream, hatches: &mut Vec<PathBuf>) -> io::Result<Report> {
    // A session of its own keeps the terminal's signals from the keeper, and the terminal from the program.
    rustix::process::setsid()?;
    descendants::adopt_orphans()?;
    let mut watch = Watch::new(socket)?;

    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    *hatches = job.hatches;
    let lock = job.lock.as_ref().map(File::open).transpose()?;
    lock.as_ref().map(File::lock_shared).transpose()?;
    // If hakase died before the lock was taken, a successor may already have declared this job over.
    if watch.wait(Some(Duration::ZERO)) == Wake::Cancelled {
        return Err(io::Error::other("cancelled"));
    }

    let mut command = Command::new(&job.program);
    for name in &job.unset {
        command.env_remove(name);
    }
    command.args(&job.args).envs(job.env).current_dir(&job.folder).stdin(Stdio::null()).process_group(0);
    if job.converses {
        command.stdin(io::stdout().as_fd().try_clone_to_owned()?);
    }
    let scribe =
        job.background.as_ref().map(|background| Scribe::attach(background, &mut command)).transpose()?;
    let child = job.cage.spawn(&mut command);
    // It holds the writing end of the log's pipe.
    drop(command);
    let child = child?;
    report(socket, &Report::Started { pid: child.id() });

    let deadline = job.background.map(|background| Instant::now() + background.lifetime);
    watch.socket.take_if(|_| deadline.is_some());
    let mut family = Family { head: Pid::from_child(&child), exit: None };
    let cause = family.wait(&mut watch, deadline);
    watch.socket = None;
    let stragglers = family.end(&mut watch);
    let exit = family.exit.unwrap_or(Exit::Unknown);
    if let Some(scribe) = scribe {
        scribe.finish(&Ending { exit: exit.clone(), cause });
    }
    // After a crash of hakase, this tells the job's changes from those that the user made later.
    let _ = lock.map(|lock| lock.set_modified(SystemTime::now()));
    Ok(Report::Ended { exit, stragglers })
}

/// Returns whether anybody is still listening.
fn report(mut socket: &UnixStream, report: &Report) -> bool {
    serde_json::to_string(report).is_ok_and(|line| socket.write_all((line + "\n").as_bytes()).is_ok())
}

/// The program and everything that it started.
struct Family {
    head: Pid,
    exit: Option<Exit>,
}

impl Family {
    /// Collects the dead. Returns whether anyone is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.head => {
                    self.exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Until the program has ended, or is to be ended.
    fn wait(&mut self, watch: &mut Watch, deadline: Option<Instant>) -> Cause {
        while self.reap() && self.exit.is_none() {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Cause::Lifetime;
            } else if watch.wait(left) == Wake::Cancelled {
                return Cause::Stopped;
            }
        }
        Cause::Itself
    }

    /// Ends whoever is left, and returns how many they were.
    fn end(&mut self, watch: &mut Watch) -> usize {
        let patience = if self.exit.is_some() { LINGER } else { Duration::ZERO };
        if self.is_gone_within(patience, watch) {
            return 0;
        }
        let left = descendants::signal_all(self.head, Signal::TERM);
        let deadline = Instant::now() + GRACE + LAST_RESORT;
        let mut patience = GRACE;
        // Repeated, because a process may fork between being listed and being killed.
        while !self.is_gone_within(patience, watch) && Instant::now() < deadline {
            descendants::signal_all(self.head, Signal::KILL);
            patience = Duration::from_millis(20);
        }
        left
    }

    fn is_gone_within(&mut self, patience: Duration, watch: &mut Watch) -> bool {
        let deadline = Instant::now() + patience;
        while self.reap() {
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => watch.wait(Some(left)),
                None => return false,
            };
        }
        true
    }
}

#[derive(PartialEq)]
enum Wake {
    Cancelled,
    Other,
}

/// Sleeps until a child ends, a signal arrives or the socket closes.
struct Watch<'a> {
    socket: Option<&'a UnixStream>,
    signals: UnixStream,
    told_to_end: Arc<AtomicBool>,
}

impl<'a> Watch<'a> {
    fn new(socket: &'a UnixStream) -> io::Result<Self> {
        let (signals, bell) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        let told_to_end = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, told_to_end.clone())?;
            signal_hook::low_level::pipe::register(signal, bell.try_clone()?)?;
        }
        signal_hook::low_level::pipe::register(SIGCHLD, bell)?;
        Ok(Self { socket: Some(socket), signals, told_to_end })
    }

    fn wait(&mut self, limit: Option<Duration>) -> Wake {
        let sources = [Some(&self.signals), self.socket].into_iter().flatten();
        let mut sources: Vec<PollFd> = sources.map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        // An interrupted poll is one more reason for the caller to look again.
        let _ = poll(&mut sources, limit.as_ref());
        // Nothing follows the job, so a readable socket is a closed one.
        let is_closed = sources.get(1).is_some_and(|socket| !socket.revents().is_empty());
        let _ = self.signals.read(&mut [0; 256]);
        if is_closed || self.told_to_end.load(Ordering::SeqCst) { Wake::Cancelled } else { Wake::Other }
    }
}
