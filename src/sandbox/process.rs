//! hakase's side of the keeper: starts a job, reads what it prints, and learns how it ended.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio_util::task::TaskTracker;

use super::keeper::{self, Exit, Job, Report};
use crate::config::{Environment, Secrets, is_secret_variable};
use crate::messages::SandboxTerms;

const READ_BYTES: usize = 16 * 1024;
/// The largest pipe that an unprivileged program can ask for, and so the most that can be left in one.
const MAX_PIPE_BYTES: usize = 1 << 20;

type Reports = Lines<BufReader<UnixStream>>;

/// Starts programs, each under a keeper of its own.
#[derive(Clone)]
pub struct Keepers {
    pub(super) env: std::sync::Arc<[(OsString, OsString)]>,
    alive: TaskTracker,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

pub enum Output {
    Printed(Stream, Vec<u8>),
    /// `stragglers` is how many processes were still running and had to be ended.
    Ended {
        exit: Exit,
        stragglers: usize,
    },
}

/// A running job. Dropping it ends the job.
pub struct Process {
    reports: Reports,
    stdout: Option<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
    pid: Option<Pid>,
    end: Option<(Exit, usize)>,
    drained: usize,
}

impl Keepers {
    /// Programs inherit `env` without the variables that are named like secrets or that hold one.
    pub fn new(env: &Environment, secrets: &Secrets) -> Self {
        let is_harmless = |(name, value): &(&OsString, &OsString)| {
            !is_secret_variable(&name.to_string_lossy()) && !secrets.occur_in(&value.to_string_lossy())
        };
        let env = env.iter().filter(is_harmless).map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { env, alive: TaskTracker::new() }
    }

    /// Lets the variables that the user has chosen through.
    pub fn passing(self, env: &Environment, terms: &SandboxTerms) -> Self {
        let chosen = env.iter().filter(|(name, _)| terms.passes(&name.to_string_lossy()));
        let chosen = chosen.map(|(name, value)| (name.clone(), value.clone()));
        Self { env: self.env.iter().cloned().chain(chosen).collect(), ..self }
    }

    /// With `merge`, both streams share one pipe, which keeps their order.
    pub async fn start(&self, job: &Job, merge: bool) -> io::Result<Process> {
        let (stdout, keepers_stdout) = io::pipe()?;
        let (stderr, keepers_stderr) = if merge {
            (None, keepers_stdout.try_clone()?)
        } else {
            io::pipe().map(|(reader, writer)| (Some(reader), writer))?
        };
        let (stdout, stderr) = (Some(receiver(stdout)?), stderr.map(receiver).transpose()?);
        Ok(Process {
            stdout,
            stderr,
            ..self.supervise(job, keepers_stdout.into(), keepers_stderr.into()).await?
        })
    }

    /// The stream is the program's standard input and output. The process tells what it prints on standard error.
    pub async fn converse(&self, job: Job) -> io::Result<(Process, UnixStream)> {
        let ((line, theirs), (stderr, keepers_stderr)) =
            (std::os::unix::net::UnixStream::pair()?, io::pipe()?);
        line.set_nonblocking(true)?;
        let job = Job { converses: true, ..job };
        let process = self.supervise(&job, OwnedFd::from(theirs).into(), keepers_stderr.into()).await?;
        Ok((Process { stderr: Some(receiver(stderr)?), ..process }, UnixStream::from_std(line)?))
    }

    async fn supervise(&self, job: &Job, stdout: Stdio, stderr: Stdio) -> io::Result<Process> {
        let (mut keeper, reports) = self.spawn(job, stdout, stderr).await?;
        self.alive.spawn(async move { keeper.wait().await });
        Ok(Process { reports, stdout: None, stderr: None, pid: None, end: None, drained: 0 })
    }

    /// Starts a job that has [`Job::background`] set, and lets go of it.
    pub async fn launch(&self, job: &Job) -> io::Result<()> {
        let (mut keeper, mut reports) = self.spawn(job, Stdio::null(), Stdio::null()).await?;
        tokio::spawn(async move { keeper.wait().await });
        match reports.next_line().await?.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Report::Started { .. }) => Ok(()),
            Some(Report::Ended { exit: Exit::NotStarted(cause), .. }) => Err(io::Error::other(cause)),
            _ => Err(io::Error::other("its keeper was killed")),
        }
    }

    async fn spawn(&self, job: &Job, stdout: Stdio, stderr: Stdio) -> io::Result<(Child, Reports)> {
        let (socket, keepers_socket) = std::os::unix::net::UnixStream::pair()?;
        let keeper = Command::new(own_executable()?)
            .arg0(keeper::NAME)
            .env_clear()
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .stdin(OwnedFd::from(keepers_socket))
            .stdout(stdout)
            .stderr(stderr)
            .spawn()?;
        socket.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(socket)?;
        socket.write_all((serde_json::to_string(job)? + "\n").as_bytes()).await?;
        Ok((keeper, BufReader::with_capacity(256, socket).lines()))
    }

    /// Runs a short program to its end, and keeps the start of what it prints.
    pub async fn output_of(&self, program: &Path, args: &[&str]) -> io::Result<(Exit, String)> {
        let args = args.iter().map(|arg| (*arg).to_owned()).collect();
        self.run(&Job { program: program.to_owned(), args, folder: ".".into(), ..Job::default() }).await
    }

    /// Like [`Self::output_of`], for any job.
    pub async fn run(&self, job: &Job) -> io::Result<(Exit, String)> {
        let (mut process, mut printed) = (self.start(job, true).await?, Vec::new());
        loop {
            match process.next().await {
                Output::Printed(_, bytes) if printed.len() < READ_BYTES => printed.extend(bytes),
                Output::Printed(..) => {}
                Output::Ended { exit, .. } => {
                    return Ok((exit, String::from_utf8_lossy(&printed).into_owned()));
                }
            }
        }
    }

    /// Resolves once every keeper has exited, and with it every process that we started.
    pub async fn all_gone(&self) {
        self.alive.close();
        self.alive.wait().await;
    }
}

fn receiver(reader: io::PipeReader) -> io::Result<pipe::Receiver> {
    pipe::Receiver::from_owned_fd(reader.into())
}

/// On Linux this stays the running version even after an upgrade has replaced the file.
pub fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

impl Process {
    /// The next thing that the job printed, and at last how it ended. Safe to cancel.
    pub async fn next(&mut self) -> Output {
        loop {
            if let Some((exit, stragglers)) = self.end.clone() {
                return self.drain().unwrap_or(Output::Ended { exit, stragglers });
            }
            tokio::select! {
                bytes = read(&mut self.stdout) => return Output::Printed(Stream::Stdout, bytes),
                bytes = read(&mut self.stderr) => return Output::Printed(Stream::Stderr, bytes),
                line = self.reports.next_line() => self.hear(line.ok().flatten()),
            }
        }
    }

    /// Asks the keeper to end the job. [`Self::next`] goes on until it has.
    pub async fn cancel(&mut self) {
        let _ = self.reports.get_mut().get_mut().shutdown().await;
    }

    fn hear(&mut self, line: Option<String>) {
        match line.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Report::Started { pid }) => self.pid = i32::try_from(pid).ok().and_then(Pid::from_raw),
            Some(Report::Ended { exit, stragglers }) => self.end = Some((exit, stragglers)),
            None => {
                // Somebody killed the keeper. The process group is all that can still be found.
                let _ = self.pid.map(|group| kill_process_group(group, Signal::KILL));
                self.end = Some((Exit::Unknown, 0));
            }
        }
    }

    /// Takes what is in the pipes without waiting for them to close: the job may have handed them to a daemon.
    fn drain(&mut self) -> Option<Output> {
        let pipes = [(Stream::Stdout, &self.stdout), (Stream::Stderr, &self.stderr)];
        pipes.into_iter().find_map(|(stream, pipe)| {
            let mut bytes = vec![0; READ_BYTES];
            let length = rustix::io::read(pipe.as_ref()?, &mut bytes).ok().filter(|&length| length > 0)?;
            bytes.truncate(length);
            self.drained += length;
            (self.drained <= 2 * MAX_PIPE_BYTES).then_some(Output::Printed(stream, bytes))
        })
    }
}

/// Never resolves once the pipe has closed.
async fn read(pipe: &mut Option<pipe::Receiver>) -> Vec<u8> {
    if let Some(receiver) = pipe {
        let mut bytes = Vec::with_capacity(READ_BYTES);
        if matches!(receiver.read_buf(&mut bytes).await, Ok(1..)) {
            return bytes;
        }
        *pipe = None;
    }
    std::future::pending().await
}

pub fn is_keeper_alive(lock: &Path) -> bool {
    File::open(lock).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Waits until the keeper that locked `lock` has exited. Returns false if it is still there after ten seconds.
pub async fn wait_for_keeper(lock: &Path) -> bool {
    tokio::time::timeout(Duration::from_secs(10), until_unlocked(lock)).await.is_ok()
}

/// Waits on a thread of its own, since it may wait for hours.
pub async fn until_unlocked(lock: &Path) {
    let Ok(lock) = File::open(lock) else { return };
    let (sender, gone) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let _ = lock.lock();
        drop(lock);
        sender.send(())
    });
    let _ = gone.await;
}
