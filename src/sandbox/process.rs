//! Runs programs through keepers. This is hakase's side of the protocol in [`keeper`]: it starts a job, reads
//! its output, and learns how it ended.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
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

/// The most keepers that are kept waiting for another job.
const MAX_IDLE: usize = 4;

/// The values that replace the user's editors, pagers and password prompts in every job, since nobody is
/// there to answer. Git and Mercurial get an editor that accepts the prepared message. They still refuse an
/// empty one.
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

/// The socket to a keeper, read as lines of [`Report`].
type Reports = Lines<BufReader<UnixStream>>;

/// Starts programs, each under a keeper that runs nothing else at the time, and reuses idle keepers.
#[derive(Clone)]
pub struct KeeperPool {
    /// The user's environment without its secrets.
    pub(super) env: Arc<[(OsString, OsString)]>,
    /// The variables that are set on top of `env` for jobs. Programs that are started for the user do not get
    /// them.
    no_prompts: Arc<[(OsString, &'static str)]>,
    /// Tracks one task for each keeper, which ends when the keeper exits. Keepers of background jobs are not
    /// tracked.
    alive: TaskTracker,
    /// The idle keepers. The flag says whether a keeper has entered the project's namespaces, which it cannot
    /// leave again.
    idle: Arc<Mutex<Vec<(Reports, bool)>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// An event from a running job.
pub enum Output {
    Printed(Stream, Vec<u8>),
    /// The job is over. `stragglers` is how many processes were still running and had to be ended.
    Ended {
        exit: Exit,
        stragglers: usize,
    },
}

/// A job that its keeper has received but not yet started. If this is dropped, the job never starts.
pub struct PreparedProcess(Process);

impl PreparedProcess {
    pub async fn start(self) -> Process {
        let Self(mut process) = self;
        if let Some(reports) = &mut process.reports {
            send_start_byte(reports).await;
        }
        process
    }
}

/// A running job. Dropping it ends the job.
pub struct Process {
    /// The socket to the keeper. It is `None` once the keeper has gone back to the pool.
    reports: Option<Reports>,
    /// The pool that the keeper goes back to. It is `None` once the job has been cancelled.
    keeper_pool: Option<KeeperPool>,
    has_namespaces: bool,
    stdout: Option<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
    pid: Option<Pid>,
    /// The exit and the number of stragglers, once the job has ended.
    end: Option<(Exit, usize)>,
    /// How many bytes have been read from the pipes since the job ended.
    drained: usize,
}

impl KeeperPool {
    /// Creates an empty pool. Its programs inherit `env` without the variables that are named like secrets or
    /// that hold one.
    pub fn new(env: &Environment, secrets: &Secrets) -> Self {
        let is_harmless = |(name, value): &(&OsString, &OsString)| {
            let value = value.to_string_lossy();
            !is_withheld_variable(&name.to_string_lossy(), &value) && !secrets.occur_in(&value)
        };
        let no_prompts = no_prompts(env).into();
        let env = env.iter().filter(is_harmless).map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { env, no_prompts, alive: TaskTracker::new(), idle: Arc::default() }
    }

    /// Adds the variables that `sandbox.pass_env` lets through.
    pub fn with_passed_variables(self, env: &Environment, config: &SandboxConfig) -> Self {
        // An askpass program that the user names in the settings supplies a password by itself.
        let is_replaced = |(name, _): &&(OsString, &str)| !is_chosen_askpass(&name.to_string_lossy(), config);
        let no_prompts = self.no_prompts.iter().filter(is_replaced).cloned().collect();
        let chosen = env.iter().filter(|(name, _)| config.passes(&name.to_string_lossy()));
        let chosen = chosen.map(|(name, value)| (name.clone(), value.clone()));
        Self { env: self.env.iter().cloned().chain(chosen).collect(), no_prompts, ..self }
    }

    /// Starts a job. With `merge`, standard output and error share one pipe, which keeps their order.
    pub async fn start(&self, spec: &ProcessSpec, merge: bool) -> io::Result<Process> {
        Ok(self.prepare(spec, merge).await?.start().await)
    }

    /// Has a keeper set the job up, but not start it yet.
    pub async fn prepare(&self, spec: &ProcessSpec, merge: bool) -> io::Result<PreparedProcess> {
        let (stdout, keepers_stdout) = io::pipe()?;
        let stderr_pipe = (!merge).then(io::pipe).transpose()?;
        let keepers_stderr = stderr_pipe.as_ref().map_or(&keepers_stdout, |(_, writer)| writer);
        let PreparedProcess(process) =
            self.assign_keeper(spec, [keepers_stdout.as_fd(), keepers_stderr.as_fd()]).await?;
        let stderr = stderr_pipe.map(|(reader, _)| receiver(reader)).transpose()?;
        Ok(PreparedProcess(Process { stdout: Some(receiver(stdout)?), stderr, ..process }))
    }

    /// Starts a program to exchange messages with. The returned stream is its standard input and output, and
    /// the [`Process`] yields what it prints on standard error.
    pub async fn start_duplex(&self, spec: ProcessSpec) -> io::Result<(Process, UnixStream)> {
        let (line, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (stderr, keepers_stderr) = io::pipe()?;
        line.set_nonblocking(true)?;
        let spec = ProcessSpec { converses: true, ..spec };
        let process =
            self.assign_keeper(&spec, [theirs.as_fd(), keepers_stderr.as_fd()]).await?.start().await;
        Ok((Process { stderr: Some(receiver(stderr)?), ..process }, UnixStream::from_std(line)?))
    }

    /// Hands the job to an idle keeper, or to a new one if none fits.
    async fn assign_keeper(
        &self,
        spec: &ProcessSpec,
        streams: [BorrowedFd<'_>; 2],
    ) -> io::Result<PreparedProcess> {
        let has_namespaces = spec.restrictions.view.is_some();
        let waiting =
            self.idle.lock().extract_if(.., |(_, has_entered)| *has_entered == has_namespaces).next();
        // This fails if the keeper was killed while it was idle.
        let handed = match waiting {
            Some((keeper, _)) => send_spec(keeper, spec, streams).await.ok(),
            None => None,
        };
        let reports = match handed {
            Some(reports) => reports,
            None => {
                let (mut keeper, reports) = self.spawn()?;
                self.alive.spawn(async move { keeper.wait().await });
                send_spec(reports, spec, streams).await?
            }
        };
        Ok(PreparedProcess(Process {
            reports: Some(reports),
            keeper_pool: Some(self.clone()),
            has_namespaces,
            stdout: None,
            stderr: None,
            pid: None,
            end: None,
            drained: 0,
        }))
    }

    /// Starts a job that has [`ProcessSpec::background`] set, and returns once it is running.
    pub async fn start_background(&self, spec: &ProcessSpec) -> io::Result<()> {
        let (mut keeper, reports) = self.spawn()?;
        let dev_null = File::open("/dev/null")?;
        tokio::spawn(async move { keeper.wait().await });
        let mut reports = send_spec(reports, spec, [dev_null.as_fd(); 2]).await?;
        send_start_byte(&mut reports).await;
        match reports.next_line().await?.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Report::Started { .. }) => Ok(()),
            Some(Report::Ended { exit: Exit::NotStarted(cause), .. }) => Err(io::Error::other(cause)),
            _ => Err(io::Error::other("its keeper was killed")),
        }
    }

    /// Starts a new keeper.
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

    /// Runs a short program to its end. Returns its exit and the start of its output.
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

    /// Works like [`Self::output_of`], for any spec.
    pub async fn run(&self, spec: &ProcessSpec) -> io::Result<(Exit, String)> {
        let mut process = self.start(spec, true).await?;
        let mut printed = Vec::new();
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

    /// Dismisses the idle keepers, and waits until every tracked keeper has exited, and with it every process
    /// that it started.
    pub async fn shut_down(&self) {
        self.alive.close();
        self.idle.lock().clear();
        self.alive.wait().await;
    }
}

/// Returns the variables that turn prompts off. If a name appears twice, the later value counts.
fn no_prompts(env: &Environment) -> Vec<(OsString, &'static str)> {
    let by_ending = env.iter().filter_map(|(name, _)| {
        let text = name.to_str()?;
        let (_, value) = NO_PROMPT_ENDINGS.iter().find(|(ending, _)| text.ends_with(ending))?;
        Some((name.clone(), *value))
    });
    by_ending.chain(NO_PROMPTS.iter().map(|(name, value)| (name.into(), *value))).collect()
}

fn is_chosen_askpass(name: &str, config: &SandboxConfig) -> bool {
    name.ends_with("_ASKPASS") && config.pass_env.iter().any(|chosen| chosen == name)
}

/// Sends the spec to a keeper, with the descriptors for the program's standard output and error.
async fn send_spec(
    mut keeper: Reports,
    spec: &ProcessSpec,
    streams: [BorrowedFd<'_>; 2],
) -> io::Result<Reports> {
    let line = serde_json::to_string(spec)? + "\n";
    let socket = keeper.get_mut().get_mut();
    let sent = {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&streams));
        sendmsg(&*socket, &[IoSlice::new(line.as_bytes())], &mut attached, SendFlags::empty())?
    };
    socket.write_all(&line.as_bytes()[sent..]).await?;
    Ok(keeper)
}

/// Tells the keeper to start the job. A write error is ignored: a keeper that could not set the job up has
/// exited, and its report says why.
async fn send_start_byte(keeper: &mut Reports) {
    let _ = keeper.get_mut().get_mut().write_all(&[0]).await;
}

fn receiver(reader: io::PipeReader) -> io::Result<pipe::Receiver> {
    pipe::Receiver::from_owned_fd(reader.into())
}

/// Returns a path to our own executable. On Linux it leads to the running version even after an upgrade has
/// replaced the file.
pub fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

impl Process {
    /// Returns the job's next output, and finally how it ended. This is cancel-safe.
    pub async fn next(&mut self) -> Output {
        loop {
            if let Some((exit, stragglers)) = self.end.clone() {
                return self.drain().unwrap_or(Output::Ended { exit, stragglers });
            }
            tokio::select! {
                bytes = read(&mut self.stdout) => return Output::Printed(Stream::Stdout, bytes),
                bytes = read(&mut self.stderr) => return Output::Printed(Stream::Stderr, bytes),
                line = async { self.reports.as_mut()?.next_line().await.ok()? } => self.handle_report(line),
            }
        }
    }

    /// Asks the keeper to end the job. [`Self::next`] goes on returning output until the job has ended.
    pub async fn cancel(&mut self) {
        self.keeper_pool = None;
        if let Some(reports) = &mut self.reports {
            let _ = reports.get_mut().get_mut().shutdown().await;
        }
    }

    /// Handles a line from the keeper. `None` means that the socket has closed.
    fn handle_report(&mut self, line: Option<String>) {
        match line.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Report::Started { pid }) => self.pid = i32::try_from(pid).ok().and_then(Pid::from_raw),
            Some(Report::Ended { exit, stragglers, is_ready }) => {
                self.end = Some((exit, stragglers));
                if let Some(pool) = self.keeper_pool.take()
                    && is_ready
                    && !pool.alive.is_closed()
                {
                    let mut idle = pool.idle.lock();
                    if idle.len() < MAX_IDLE
                        && let Some(reports) = self.reports.take()
                    {
                        idle.push((reports, self.has_namespaces));
                    }
                }
            }
            None => {
                // Somebody killed the keeper. The process group is all that can still be found.
                if let Some(group) = self.pid {
                    let _ = kill_process_group(group, Signal::KILL);
                }
                self.end = Some((Exit::Unknown, 0));
            }
        }
    }

    /// Reads what is left in the pipes without waiting for them to close, since the job may have handed them
    /// to a daemon.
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

/// Returns the next bytes from the pipe. It never resolves once the pipe has closed.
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
