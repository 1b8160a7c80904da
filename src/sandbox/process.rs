//! hakase's side of the keeper: starts a job, reads what it prints, and learns how it ended.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio_util::task::TaskTracker;

use super::keeper::{self, Exit, ProcessSpec, Report};
use crate::config::{Environment, Secrets, is_withheld_variable};
use crate::documents::{BadBytes, Screen, StreamDecoder};
use crate::messages::SandboxConfig;

const READ_BYTES: usize = 16 * 1024;
/// The largest pipe that an unprivileged program can ask for, and so the most that can be left in one.
const MAX_PIPE_BYTES: usize = 1 << 20;

/// Keepers that wait for another job.
const MAX_IDLE: usize = 4;

/// What every job has in the place of the user's editors, pagers and password prompts, since nobody is there to answer.
/// Git and Mercurial get an editor that accepts the prepared message. They still refuse an empty one.
const NO_PROMPTS: &[(&str, &str)] = &[
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("HGEDITOR", "true"),
    ("JJ_EDITOR", "false"),
    ("SVN_EDITOR", "false"),
    ("GH_EDITOR", "false"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    // An empty value also overrules git's `core.askPass`.
    ("GIT_ASKPASS", ""),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS", "false"),
    ("SUDO_ASKPASS", "/usr/bin/false"),
    // With a value, gpg's agent would ask on the user's terminal.
    ("GPG_TTY", ""),
];
/// Any other variable of the user's whose name ends like this is replaced too.
const NO_PROMPT_ENDINGS: &[(&str, &str)] = &[("_EDITOR", "false"), ("PAGER", "cat"), ("_ASKPASS", "false")];

type Reports = Lines<BufReader<UnixStream>>;

/// Starts programs, each under a keeper that has no other.
#[derive(Clone)]
pub struct KeeperPool {
    pub(super) env: Arc<[(OsString, OsString)]>,
    /// Set on top of `env` for jobs. The programs that the user starts do not get them.
    no_prompts: Arc<[(OsString, &'static str)]>,
    alive: TaskTracker,
    /// Each with whether it has entered the project's namespaces, which it cannot leave again.
    idle: Arc<Mutex<Vec<(Reports, bool)>>>,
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

/// A job that its keeper has in hand. If this is dropped, it never starts.
pub struct Ready(Process);

impl Ready {
    pub async fn start(self) -> Process {
        let Self(mut process) = self;
        if let Some(reports) = &mut process.reports {
            say_go(reports).await;
        }
        process
    }
}

/// A running job. Dropping it ends the job.
pub struct Process {
    /// `None` once the keeper has gone back to `keepers`.
    reports: Option<Reports>,
    /// `None` once the job has been cancelled.
    keeper_pool: Option<KeeperPool>,
    has_namespaces: bool,
    stdout: Option<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
    pid: Option<Pid>,
    end: Option<(Exit, usize)>,
    drained: usize,
}

impl KeeperPool {
    /// Programs inherit `env` without the variables that are named like secrets or that hold one.
    pub fn new(env: &Environment, secrets: &Secrets) -> Self {
        let is_harmless = |(name, value): &(&OsString, &OsString)| {
            let value = value.to_string_lossy();
            !is_withheld_variable(&name.to_string_lossy(), &value) && !secrets.occur_in(&value)
        };
        let no_prompts = no_prompts(env).into();
        let env = env.iter().filter(is_harmless).map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { env, no_prompts, alive: TaskTracker::new(), idle: Arc::default() }
    }

    /// Lets the variables that the user has chosen through.
    pub fn passing(self, env: &Environment, terms: &SandboxConfig) -> Self {
        // An askpass program that the user names in the settings supplies a password by itself.
        let is_replaced = |(name, _): &&(OsString, &str)| !is_chosen_askpass(&name.to_string_lossy(), terms);
        let no_prompts = self.no_prompts.iter().filter(is_replaced).cloned().collect();
        let chosen = env.iter().filter(|(name, _)| terms.passes(&name.to_string_lossy()));
        let chosen = chosen.map(|(name, value)| (name.clone(), value.clone()));
        Self { env: self.env.iter().cloned().chain(chosen).collect(), no_prompts, ..self }
    }

    /// With `merge`, both streams share one pipe, which keeps their order.
    pub async fn start(&self, job: &ProcessSpec, merge: bool) -> io::Result<Process> {
        Ok(self.prepare(job, merge).await?.start().await)
    }

    /// Has a keeper do all but the start.
    pub async fn prepare(&self, job: &ProcessSpec, merge: bool) -> io::Result<Ready> {
        let (stdout, keepers_stdout) = io::pipe()?;
        let apart = (!merge).then(io::pipe).transpose()?;
        let keepers_stderr = apart.as_ref().map_or(&keepers_stdout, |(_, writer)| writer);
        let Ready(process) = self.supervise(job, [keepers_stdout.as_fd(), keepers_stderr.as_fd()]).await?;
        let stderr = apart.map(|(reader, _)| receiver(reader)).transpose()?;
        Ok(Ready(Process { stdout: Some(receiver(stdout)?), stderr, ..process }))
    }

    /// The stream is the program's standard input and output. The process tells what it prints on standard error.
    pub async fn converse(&self, job: ProcessSpec) -> io::Result<(Process, UnixStream)> {
        let ((line, theirs), (stderr, keepers_stderr)) =
            (std::os::unix::net::UnixStream::pair()?, io::pipe()?);
        line.set_nonblocking(true)?;
        let job = ProcessSpec { converses: true, ..job };
        let process = self.supervise(&job, [theirs.as_fd(), keepers_stderr.as_fd()]).await?.start().await;
        Ok((Process { stderr: Some(receiver(stderr)?), ..process }, UnixStream::from_std(line)?))
    }

    async fn supervise(&self, job: &ProcessSpec, streams: [BorrowedFd<'_>; 2]) -> io::Result<Ready> {
        let has_namespaces = job.restrictions.view.is_some();
        let waiting = self.idle().extract_if(.., |(_, has_entered)| *has_entered == has_namespaces).next();
        // One that was killed while it waited takes nothing.
        let handed = match waiting {
            Some((keeper, _)) => hand_over(keeper, job, streams).await.ok(),
            None => None,
        };
        let reports = match handed {
            Some(reports) => reports,
            None => {
                let (mut keeper, reports) = self.spawn()?;
                self.alive.spawn(async move { keeper.wait().await });
                hand_over(reports, job, streams).await?
            }
        };
        let (reports, keeper_pool) = (Some(reports), Some(self.clone()));
        Ok(Ready(Process {
            reports,
            keeper_pool,
            has_namespaces,
            stdout: None,
            stderr: None,
            pid: None,
            end: None,
            drained: 0,
        }))
    }

    /// Starts a job that has [`Job::background`] set, and lets go of it.
    pub async fn launch(&self, job: &ProcessSpec) -> io::Result<()> {
        let ((mut keeper, reports), nowhere) = (self.spawn()?, File::open("/dev/null")?);
        tokio::spawn(async move { keeper.wait().await });
        let mut reports = hand_over(reports, job, [nowhere.as_fd(); 2]).await?;
        say_go(&mut reports).await;
        match reports.next_line().await?.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Report::Started { .. }) => Ok(()),
            Some(Report::Ended { exit: Exit::NotStarted(cause), .. }) => Err(io::Error::other(cause)),
            _ => Err(io::Error::other("its keeper was killed")),
        }
    }

    fn spawn(&self) -> io::Result<(Child, Reports)> {
        let (socket, keepers_socket) = std::os::unix::net::UnixStream::pair()?;
        let keeper = Command::new(own_executable()?)
            .arg0(keeper::NAME)
            .env_clear()
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .envs(self.no_prompts.iter().cloned())
            .stdin(OwnedFd::from(keepers_socket))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        socket.set_nonblocking(true)?;
        Ok((keeper, BufReader::with_capacity(256, UnixStream::from_std(socket)?).lines()))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Reports, bool)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a short program to its end, and keeps the start of what it prints.
    pub async fn output_of(&self, program: &Path, args: &[&str]) -> io::Result<(Exit, String)> {
        let args = args.iter().map(|arg| (*arg).to_owned()).collect();
        self.run(&ProcessSpec {
            program: program.to_owned(),
            args,
            folder: ".".into(),
            ..ProcessSpec::default()
        })
        .await
    }

    /// Like [`Self::output_of`], for any job.
    pub async fn run(&self, job: &ProcessSpec) -> io::Result<(Exit, String)> {
        let (mut process, mut printed) = (self.start(job, true).await?, Vec::new());
        loop {
            match process.next().await {
                Output::Printed(_, bytes) if printed.len() < READ_BYTES => printed.extend(bytes),
                Output::Printed(..) => {}
                Output::Ended { exit, .. } => {
                    let text = StreamDecoder::new(BadBytes::Escaped).push(&printed);
                    return Ok((exit, Screen::render(&text)));
                }
            }
        }
    }

    /// Resolves once every keeper has exited, and with it every process that we started.
    pub async fn all_gone(&self) {
        self.alive.close();
        self.idle().clear();
        self.alive.wait().await;
    }
}

/// Of two values for one name, the later one counts.
fn no_prompts(env: &Environment) -> Vec<(OsString, &'static str)> {
    let by_ending = env.iter().filter_map(|(name, _)| {
        let text = name.to_str()?;
        let (_, value) = NO_PROMPT_ENDINGS.iter().find(|(ending, _)| text.ends_with(ending))?;
        Some((name.clone(), *value))
    });
    by_ending.chain(NO_PROMPTS.iter().map(|(name, value)| (name.into(), *value))).collect()
}

fn is_chosen_askpass(name: &str, terms: &SandboxConfig) -> bool {
    name.ends_with("_ASKPASS") && terms.pass_env.iter().any(|chosen| chosen == name)
}

/// Sends the job with the program's standard output and error.
async fn hand_over(
    mut keeper: Reports,
    job: &ProcessSpec,
    streams: [BorrowedFd<'_>; 2],
) -> io::Result<Reports> {
    let (line, socket) = (serde_json::to_string(job)? + "\n", keeper.get_mut().get_mut());
    let sent = {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&streams));
        sendmsg(&*socket, &[IoSlice::new(line.as_bytes())], &mut attached, SendFlags::empty())?
    };
    socket.write_all(&line.as_bytes()[sent..]).await?;
    Ok(keeper)
}

/// A keeper that could not get ready has gone, and its report says why.
async fn say_go(keeper: &mut Reports) {
    let _ = keeper.get_mut().get_mut().write_all(&[0]).await;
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
                line = async { self.reports.as_mut()?.next_line().await.ok()? } => self.hear(line),
            }
        }
    }

    /// Asks the keeper to end the job. [`Self::next`] goes on until it has.
    pub async fn cancel(&mut self) {
        self.keeper_pool = None;
        if let Some(reports) = &mut self.reports {
            let _ = reports.get_mut().get_mut().shutdown().await;
        }
    }

    fn hear(&mut self, line: Option<String>) {
        match line.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Report::Started { pid }) => self.pid = i32::try_from(pid).ok().and_then(Pid::from_raw),
            Some(Report::Ended { exit, stragglers, is_ready }) => {
                self.end = Some((exit, stragglers));
                let has_room = |keeper_pool: &KeeperPool| {
                    !keeper_pool.alive.is_closed() && keeper_pool.idle().len() < MAX_IDLE
                };
                if let Some(keeper_pool) =
                    self.keeper_pool.take().filter(|keeper_pool| is_ready && has_room(keeper_pool))
                {
                    keeper_pool
                        .idle()
                        .extend(self.reports.take().map(|reports| (reports, self.has_namespaces)));
                }
            }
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
