//! The keeper, a helper process that runs one program at a time and makes sure that nothing which the program
//! starts is left running. It is a copy of our executable. One run of a program is called a *job* here.
//!
//! # Protocol
//!
//! The keeper's standard input is a socket to hakase, whose side is in `process.rs`. hakase sends a
//! [`ProcessSpec`] as a line of JSON, and later one byte that starts the job. The gap lets the keeper set up
//! the sandbox while hakase syncs the call's intent to disk. The keeper answers with lines of [`Report`].
//!
//! # Cleanup
//!
//! The socket closes when hakase cancels the job or dies, and the keeper then ends all of its descendants. A
//! process group or a parent-death signal would miss a `setsid` child or a double fork. On Linux the
//! keeper is a subreaper, so it sees them all. `macos/processes.rs` says how it finds them there.
//!
//! # Lifetime
//!
//! Starting a keeper costs more than most commands, so a keeper whose job has ended by itself waits for the
//! next. The keeper of a [background job](super::background) stops listening to the socket once the job has
//! started, so that the job can outlive hakase. A running command becomes such a job when hakase sends a [`Handover`].

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::background::{BackgroundSpec, EndCause, JobEnd};
use super::job_log::JobLogWriter;
use super::process_tree::{EventWaiter, ProcessTree, Until, Wake};
use super::restrictions::{self, KernelRestrictions, Prepared, withhold_inherited_files};
use super::system::processes;
use super::terminal::{Pty, Terminal, TerminalOwner};
use super::{GitGuard, Lease, pausing};
use crate::messages::text::clip;

/// The `argv[0]` that turns our executable into the keeper. `pkill -9 -f hakase` must not match it.
pub(super) const NAME: &str = "command-keeper";
/// If a background job's program succeeds within this time, it was only a launcher, and the job lasts as long
/// as the processes that it left running. A program that took longer has done its work, and what it left,
/// such as a build tool's daemon, is ended.
const LAUNCHER_TIME: Duration = Duration::from_secs(10);
/// This makes the kernel kill a command before hakase or the user's other programs when memory runs out.
const OOM_SCORE_ADJUSTMENT: &str = "300";

/// Describes a program for a keeper to run, and how to confine it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProcessSpec {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The working directory.
    pub folder: PathBuf,
    /// The variables to set on top of the keeper's environment, from which secrets have been removed.
    pub env: Vec<(String, String)>,
    /// The variables to remove before `env` is applied.
    pub unset: Vec<String>,
    pub restrictions: KernelRestrictions,
    /// A file that the keeper locks for as long as any of the job's processes may be alive. At the end it
    /// sets the file's modification time.
    pub lock: Option<PathBuf>,
    /// The paths of the job's exchange files. The keeper removes them if hakase has gone by the job's end.
    #[serde(rename = "hatches")]
    pub exchange_files: Vec<PathBuf>,
    /// The note of a [`GitGuard`]. The keeper enforces it whenever hakase may not be there to do so.
    pub git_note: Option<PathBuf>,
    /// If this is set, the program runs as a background job.
    pub background: Option<BackgroundSpec>,
    /// Whether the program's standard output is a socket that also serves as its standard input.
    pub converses: bool,
    /// If this is set, a background job gets a pseudo-terminal, into which hakase can type.
    pub terminal: Option<TerminalOwner>,
    /// Whether the program serves many calls, and is [stopped between them](super::pausing).
    pub is_pausable: bool,
    /// How many processes of the sandbox itself stand between the keeper and the program.
    pub wrappers: usize,
    /// The paths that the sandbox's mounts show or cover. A mount is lost if its file is replaced.
    #[serde(skip)]
    pub mounted: Vec<PathBuf>,
}

/// Tells a keeper to carry its running command on as a background job. The reading ends of the command's output pipes
/// are attached to the message.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub background: BackgroundSpec,
    /// A copy of the command's [`ProcessSpec::git_note`], which takes its place.
    pub git_note: Option<PathBuf>,
}

/// A message from the keeper to hakase.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// The program is running.
    Started { pid: u32 },
    /// The keeper has accepted a [`Handover`], and no longer listens.
    TakenOver,
    /// The program is stopped, and so are this many other processes that it has started.
    Paused { others: usize },
    /// The job is over. `stragglers` counts the processes that had to be ended. If `is_ready` is set, the
    /// keeper accepts another job.
    Ended { exit: Exit, stragglers: usize, is_ready: bool },
}

/// How a program ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    /// The keeper itself was killed, or the program could not be killed.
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

/// Returns whether this process was started as a keeper.
pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// Runs this process as a keeper.
pub fn main() -> ExitCode {
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    if let Err(error) = serve(&socket) {
        send_report(&socket, &not_started(error));
    }
    ExitCode::SUCCESS
}

/// Runs one job after another, until a job or a signal ends the keeper.
fn serve(socket: &UnixStream) -> io::Result<()> {
    // In a session of its own, the keeper gets no signals from the terminal, and the program has no
    // controlling terminal.
    rustix::process::setsid()?;
    processes::become_keeper()?;
    withhold_inherited_files();
    let mut waiter = EventWaiter::new(socket)?;
    let mut prepared = Prepared::default();
    while waiter.await_job(socket) {
        let (first, streams) = receive(socket)?;
        let mut input = BufReader::new(first.as_slice().chain(socket));
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        let mut spec: ProcessSpec = serde_json::from_slice(&line)?;
        let final_report = run_job(&mut spec, streams, &mut input, socket, &mut waiter, &mut prepared)
            .unwrap_or_else(not_started);
        if !send_report(socket, &final_report) {
            // hakase is gone, so the keeper cleans up in its place.
            for file in &spec.exchange_files {
                let _ = std::fs::remove_file(file);
            }
            spec.guard_git();
        }
        if !matches!(final_report, Report::Ended { is_ready: true, .. }) {
            break;
        }
    }
    Ok(())
}

/// Receives the first bytes of a job's line, and the descriptors for the program's standard output and error
/// that are attached to them.
fn receive(socket: &UnixStream) -> io::Result<(Vec<u8>, [OwnedFd; 2])> {
    let mut line = vec![0; 16 * 1024];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let length = recvmsg(socket, &mut [IoSliceMut::new(&mut line)], &mut attached, RecvFlags::empty())?.bytes;
    let streams: Vec<OwnedFd> = match attached.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    for stream in &streams {
        fcntl_setfd(stream, FdFlags::CLOEXEC)?;
    }
    let streams = streams.try_into().map_err(|_| io::Error::other("cancelled"))?;
    line.truncate(length);
    Ok((line, streams))
}

/// Runs one job to its end, including everything that it starts, and returns the final report.
fn run_job(
    spec: &mut ProcessSpec,
    streams: [OwnedFd; 2],
    input: &mut (impl Read + Send),
    socket: &UnixStream,
    waiter: &mut EventWaiter,
    prepared: &mut Prepared,
) -> io::Result<Report> {
    let mut lock = spec.take_lock()?;
    // This comes before any thread is started, since only a process with one thread can enter a user namespace.
    prepared.prepare(&spec.restrictions).map_err(restrictions::failure)?;
    let (child, mut log_writer) = start_program(spec, streams, prepared, || {
        // If hakase died before the lock was taken, a successor may already have declared this job over.
        input.read_exact(&mut [0]).is_ok() && waiter.wait(Some(Duration::ZERO)) != Wake::Cancelled
    })?;
    let _ = std::fs::write(format!("/proc/{}/oom_score_adj", child.id()), OOM_SCORE_ADJUSTMENT);
    prepared.start_helper_threads(&spec.restrictions, spec.background.is_some());
    send_report(socket, &Report::Started { pid: child.id() });

    let mut tree = ProcessTree { root: Pid::from_child(&child), exit: None };
    let began = Instant::now();
    let mut cause = EndCause::Itself;
    if spec.is_pausable {
        cause = pausing::serve(spec, &mut lock, &mut tree, waiter, socket);
    } else if spec.background.is_none() {
        cause = tree.wait(waiter, None, Until::ProgramEnds);
        if cause == EndCause::Stopped
            && !waiter.is_told_to_end()
            && let Ok((job_lock, writer)) = take_over(spec, socket)
        {
            lock = job_lock;
            log_writer = Some(writer);
            prepared.start_helper_threads(&spec.restrictions, true);
            send_report(socket, &Report::TakenOver);
        }
    }
    // From here on it does not matter if hakase closes the socket.
    waiter.socket = None;
    if let Some(background) = &spec.background {
        let deadline = Some(began + background.lifetime);
        cause = tree.wait(waiter, deadline, Until::ProgramEnds);
        if tree.exit == Some(Exit::Code(0))
            && (began.elapsed() < LAUNCHER_TIME || background.folder.is_kept())
        {
            cause = tree.wait(waiter, deadline, Until::AllEnd);
        }
    }
    let stragglers = tree.end(waiter);
    let is_ready = cause == EndCause::Itself && log_writer.is_none() && !spec.converses && !tree.reap();
    let exit = tree.exit.unwrap_or(Exit::Unknown);
    if cause != EndCause::Itself || log_writer.is_some() {
        spec.guard_git();
    }
    if let Some(log_writer) = log_writer {
        log_writer.finish(&JobEnd { exit: exit.clone(), cause, stragglers });
    }
    // After a crash of hakase, this time separates the job's changes from those that the user made later.
    if let Some(lock) = lock {
        let _ = lock.set_modified(SystemTime::now());
    }
    Ok(Report::Ended { exit, stragglers, is_ready })
}

/// Starts the program inside its sandbox, once `await_start` has returned true. A background job prints to its log or
/// its terminal, and any other program to `streams`.
fn start_program(
    spec: &ProcessSpec,
    mut streams: [OwnedFd; 2],
    prepared: &mut Prepared,
    await_start: impl FnOnce() -> bool + Send,
) -> io::Result<(Child, Option<JobLogWriter>)> {
    let has_terminal = spec.terminal.is_some();
    let mut log_writer = None;
    if let Some(background) = spec.background.as_ref().filter(|_| !has_terminal) {
        let (reader, writer) = io::pipe()?;
        log_writer = Some(JobLogWriter::start(background, reader, None));
        streams = [writer.try_clone()?.into(), writer.into()];
    }
    // With mounts of its own, the program must get its terminal from those, or it could not learn its name. Without
    // them, a confined thread cannot open one.
    let has_mounts = spec.restrictions.view.is_some();
    let mut pty = (has_terminal && !has_mounts).then(Pty::open).transpose()?;
    let child = spec.restrictions.spawn(prepared, || {
        if !await_start() {
            return Err(io::Error::other("cancelled"));
        }
        if has_terminal && has_mounts {
            pty = Some(Pty::open()?);
        }
        spec.command(&streams, pty.as_ref())?.spawn()
    })?;
    if let Some((Pty { controller, .. }, background)) = pty.zip(spec.background.as_ref()) {
        // The program runs already, so it must be seen to its end even if nobody can type to it.
        let terminal = Terminal::start(&controller, &background.folder).ok();
        log_writer = Some(JobLogWriter::start(background, controller, terminal));
    }
    Ok((child, log_writer))
}

/// Reads a [`Handover`], and turns the spec into that of a background job. Returns the job's lock and the writer of its
/// log. It fails if hakase has closed the socket instead.
fn take_over(spec: &mut ProcessSpec, socket: &UnixStream) -> io::Result<(Option<File>, JobLogWriter)> {
    let (first, pipes) = receive(socket)?;
    let mut line = Vec::new();
    BufReader::new(first.as_slice().chain(socket)).read_until(b'\n', &mut line)?;
    let Handover { background, git_note } = serde_json::from_slice(&line)?;
    let (reader, writer) = io::pipe()?;
    for pipe in pipes {
        // hakase has read the pipe without blocking. A stream that has closed is sent as /dev/null, which may refuse.
        let _ = rustix::io::ioctl_fionbio(&pipe, false);
        let mut writer = writer.try_clone()?;
        std::thread::spawn(move || io::copy(&mut File::from(pipe), &mut writer));
    }
    let log_writer = JobLogWriter::start(&background, reader, None);
    spec.lock = Some(background.folder.lock());
    spec.background = Some(background);
    let lock = spec.take_lock().inspect_err(|_| spec.background = None)?;
    if let Some(old_note) = std::mem::replace(&mut spec.git_note, git_note) {
        let _ = std::fs::remove_file(old_note);
    }
    Ok((lock, log_writer))
}

impl ProcessSpec {
    /// Locks the file [`Self::lock`]. The keeper of a background job also writes its process id there.
    pub(super) fn take_lock(&self) -> io::Result<Option<File>> {
        let Some(path) = &self.lock else { return Ok(None) };
        let lock = File::open(path)?;
        lock.lock_shared()?;
        if self.background.is_some() {
            std::fs::write(path, std::process::id().to_string())?;
            // This keeper holds the secrets that it redacts from the log, so the job must not read its memory. A confined
            // job cannot anyway, and hiding would keep other keepers from joining this one's namespaces.
            if !self.restrictions.confines_files() {
                restrictions::hide_own_memory();
            }
        }
        Ok(Some(lock))
    }

    pub(super) fn guard_git(&self) {
        if let Some(note) = &self.git_note {
            GitGuard::enforce(note, None);
        }
    }

    fn command(&self, [stdout, stderr]: &[OwnedFd; 2], pty: Option<&Pty>) -> io::Result<Command> {
        let mut command = Command::new(&self.program);
        command.env_remove(Lease::VARIABLE);
        for name in &self.unset {
            command.env_remove(name);
        }
        command.envs(self.env.iter().cloned()).current_dir(&self.folder);
        processes::mark_as_ours(&mut command);
        command.args(&self.args);
        if let Some((pty, owner)) = pty.zip(self.terminal) {
            pty.attach(&mut command, owner)?;
            return Ok(command);
        }
        command.process_group(0);
        command.stdin(if self.converses { stdout.try_clone()?.into() } else { Stdio::null() });
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        Ok(command)
    }
}

fn not_started(error: io::Error) -> Report {
    Report::Ended { exit: Exit::NotStarted(error.to_string()), stragglers: 0, is_ready: false }
}

/// Sends a report. Returns whether hakase is still listening.
pub(super) fn send_report(mut socket: &UnixStream, report: &Report) -> bool {
    serde_json::to_string(report).is_ok_and(|line| socket.write_all((line + "\n").as_bytes()).is_ok())
}
