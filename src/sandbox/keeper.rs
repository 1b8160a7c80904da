//! The keeper: a copy of our executable that runs one program at a time and outlives none of its descendants.
//!
//! Its standard input is a socket to hakase. A job comes in, and then a byte that says go, so that the keeper
//! can get ready while the job's intent is synced. Reports go out, and when the socket closes,
//! because hakase cancelled the job or died, the keeper ends everything below it. A process group or a
//! parent-death signal would miss a `setsid` child or a double fork; a subreaper sees them all.
//!
//! Starting a keeper costs more than most commands, so one whose job has ended by itself waits for the next.
//! The keeper of a [background job](super::background) stops listening to the socket once the job has started.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::background::{Background, Cause, Ending, JobLogWriter};
use super::process_tree::{ProcessTree, Until, Wake, Watch};
use super::restrictions::{self, KernelRestrictions, Prepared, withhold_inherited_files};
use super::{GitGuard, descendants, shortcut};
use crate::messages::text::clip;

/// The `argv[0]` that turns our executable into the keeper. `pkill -9 -f hakase` must not match it.
pub(super) const NAME: &str = "command-keeper";
/// A background job whose program succeeds within this time has only launched what it leaves running, and lasts as
/// long as that does. One that took longer has done its work, and may have left a build tool's daemon.
const LAUNCHER_TIME: Duration = Duration::from_secs(10);
/// When memory runs out, the kernel then ends a command before it ends hakase or the user's other programs.
const OOM_SCORE_ADJUSTMENT: &str = "300";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProcessSpec {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// Words that do the same with no shell. They are tried first.
    pub shortcut: Vec<String>,
    pub folder: PathBuf,
    /// Set on top of the scrubbed environment.
    pub env: Vec<(String, String)>,
    /// Taken out of it first.
    pub unset: Vec<String>,
    pub restrictions: KernelRestrictions,
    /// A file that the keeper locks for as long as any of the job's processes may be alive, and then touches.
    pub lock: Option<PathBuf>,
    /// Files that the job writes for hakase. The keeper removes them if hakase is no longer there to.
    pub hatches: Vec<PathBuf>,
    /// The note of a [`GitGuard`]. The keeper enforces it if hakase may not be there to.
    pub git_note: Option<PathBuf>,
    pub background: Option<Background>,
    /// Its standard output is a socket, and that is its standard input too.
    pub converses: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    Started {
        pid: u32,
    },
    /// With `is_ready`, the keeper takes another job.
    Ended {
        exit: Exit,
        stragglers: usize,
        is_ready: bool,
    },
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
    if let Err(error) = serve(&socket) {
        report(&socket, &not_started(error));
    }
    ExitCode::SUCCESS
}

fn serve(socket: &UnixStream) -> io::Result<()> {
    // A session of its own keeps the terminal's signals from the keeper, and the terminal from the program.
    rustix::process::setsid()?;
    descendants::adopt_orphans()?;
    withhold_inherited_files();
    let (mut watch, mut prepared) = (Watch::new(socket)?, Prepared::default());
    while watch.await_job(socket) {
        let (first, streams) = receive(socket)?;
        let (mut orders, mut line) = (BufReader::new(first.as_slice().chain(socket)), Vec::new());
        orders.read_until(b'\n', &mut line)?;
        let job: ProcessSpec = serde_json::from_slice(&line)?;
        let last =
            keep(&job, streams, (&mut orders, socket), &mut watch, &mut prepared).unwrap_or_else(not_started);
        if !report(socket, &last) {
            job.hatches.iter().for_each(|hatch| drop(std::fs::remove_file(hatch)));
            job.guard_git();
        }
        if !matches!(last, Report::Ended { is_ready: true, .. }) {
            break;
        }
    }
    Ok(())
}

/// The start of a job's line, to which the program's standard output and error are attached.
fn receive(socket: &UnixStream) -> io::Result<(Vec<u8>, [OwnedFd; 2])> {
    let (mut line, mut space) =
        (vec![0; 16 * 1024], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let length = recvmsg(socket, &mut [IoSliceMut::new(&mut line)], &mut attached, RecvFlags::empty())?.bytes;
    let streams: Vec<OwnedFd> = match attached.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    streams.iter().try_for_each(|stream| fcntl_setfd(stream, FdFlags::CLOEXEC))?;
    let streams = streams.try_into().map_err(|_| io::Error::other("cancelled"))?;
    line.truncate(length);
    Ok((line, streams))
}

fn keep(
    job: &ProcessSpec,
    [stdout, stderr]: [OwnedFd; 2],
    (orders, socket): (&mut (impl Read + Send), &UnixStream),
    watch: &mut Watch,
    prepared: &mut Prepared,
) -> io::Result<Report> {
    let lock = job.lock.as_ref().map(File::open).transpose()?;
    lock.as_ref().map(File::lock_shared).transpose()?;
    // This comes before any thread is started, since only a process with one thread can enter a user namespace.
    prepared.get_ready(&job.restrictions).map_err(restrictions::failure)?;
    // A job's keeper holds the secrets that it hides in the log. Other keepers may have to join its namespaces.
    if job.background.is_some() && !job.restrictions.confines_files() {
        restrictions::hide_own_memory();
    }
    let (scribe, streams) = match job.background.as_ref().map(JobLogWriter::start).transpose()? {
        Some((scribe, log)) => (Some(scribe), [log.try_clone()?, log]),
        None => (None, [stdout, stderr]),
    };
    let child = job.restrictions.spawn(prepared, || {
        let shortcut = shortcut::command(job, &streams);
        // If hakase died before the lock was taken, a successor may already have declared this job over.
        if orders.read_exact(&mut [0]).is_err() || watch.wait(Some(Duration::ZERO)) == Wake::Cancelled {
            return Err(io::Error::other("cancelled"));
        }
        // Whatever stands in the way of the shortcut, the shell has words for it.
        match shortcut.map(|mut command| command.spawn()) {
            Some(Ok(child)) => Ok(child),
            _ => job.command(&job.program, &job.args, &streams)?.spawn(),
        }
    });
    drop(streams);
    let child = child?;
    let _ = std::fs::write(format!("/proc/{}/oom_score_adj", child.id()), OOM_SCORE_ADJUSTMENT);
    prepared.attend(&job.restrictions, job.background.is_some());
    report(socket, &Report::Started { pid: child.id() });

    let deadline = job.background.as_ref().map(|background| Instant::now() + background.lifetime);
    watch.socket.take_if(|_| deadline.is_some());
    let mut family = ProcessTree { head: Pid::from_child(&child), exit: None };
    let began = Instant::now();
    let mut cause = family.wait(watch, deadline, Until::ProgramEnds);
    if job.background.is_some() && family.exit == Some(Exit::Code(0)) && began.elapsed() < LAUNCHER_TIME {
        cause = family.wait(watch, deadline, Until::AllEnd);
    }
    watch.socket = None;
    let stragglers = family.end(watch);
    let is_ready = cause == Cause::Itself && scribe.is_none() && !job.converses && !family.reap();
    let exit = family.exit.unwrap_or(Exit::Unknown);
    if cause != Cause::Itself || scribe.is_some() {
        job.guard_git();
    }
    if let Some(scribe) = scribe {
        scribe.finish(&Ending { exit: exit.clone(), cause, stragglers });
    }
    // After a crash of hakase, this tells the job's changes from those that the user made later.
    let _ = lock.map(|lock| lock.set_modified(SystemTime::now()));
    Ok(Report::Ended { exit, stragglers, is_ready })
}

impl ProcessSpec {
    fn guard_git(&self) {
        if let Some(note) = &self.git_note {
            GitGuard::enforce(note, None);
        }
    }

    pub(super) fn command(
        &self,
        program: &Path,
        args: &[String],
        [stdout, stderr]: &[OwnedFd; 2],
    ) -> io::Result<Command> {
        let mut command = Command::new(program);
        for name in &self.unset {
            command.env_remove(name);
        }
        command.args(args).envs(self.env.iter().cloned()).current_dir(&self.folder).process_group(0);
        command.stdin(if self.converses { stdout.try_clone()?.into() } else { Stdio::null() });
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        Ok(command)
    }
}

fn not_started(error: io::Error) -> Report {
    Report::Ended { exit: Exit::NotStarted(error.to_string()), stragglers: 0, is_ready: false }
}

/// Returns whether anybody is still listening.
fn report(mut socket: &UnixStream, report: &Report) -> bool {
    serde_json::to_string(report).is_ok_and(|line| socket.write_all((line + "\n").as_bytes()).is_ok())
}
