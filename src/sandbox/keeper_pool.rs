//! Starts programs under keepers, and keeps idle keepers for the next program.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio_util::task::TaskTracker;

use super::Lease;
use super::keeper::{self, Exit, ProcessSpec, Report};
use super::no_prompts::{is_chosen_askpass, no_prompts};
use super::process::{Captured, Connection, Output, PreparedProcess, Process, READ_BYTES, Stream};
use crate::config::{Environment, Secrets, is_withheld_variable};
use crate::documents::{BadBytes, Screen, StreamDecoder};
use crate::messages::SandboxConfig;

/// The most keepers that are kept waiting for another job.
const MAX_IDLE: usize = 4;

/// Starts programs, each under a keeper that runs nothing else at the time, and reuses idle keepers.
#[derive(Clone)]
pub struct KeeperPool {
    /// The user's environment without its secrets.
    pub(super) env: Arc<[(OsString, OsString)]>,
    /// The variables that are set on top of `env` for jobs. Programs that are started for the user do not get
    /// them.
    no_prompts: Arc<[(OsString, &'static str)]>,
    /// Tracks each keeper until it exits. Keepers of background jobs are not
    /// tracked.
    alive: TaskTracker,
    /// The idle keepers. The flag says whether a keeper has entered the project's namespaces, which it cannot
    /// leave again.
    idle: Arc<Mutex<Vec<(Connection, bool)>>>,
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

    /// Returns a pool with the same environment, whose keepers this one does not wait for when it shuts down.
    pub fn separate(&self) -> Self {
        Self { alive: TaskTracker::new(), idle: Arc::default(), ..self.clone() }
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
        let PreparedProcess(mut process) =
            self.assign_keeper(spec, [keepers_stdout.as_fd(), keepers_stderr.as_fd()]).await?;
        process.stdout = Some(receiver(stdout)?);
        process.stderr = stderr_pipe.map(|(reader, _)| receiver(reader)).transpose()?;
        Ok(PreparedProcess(process))
    }

    /// Starts a program to exchange messages with. The returned stream is its standard input and output, and
    /// the [`Process`] yields what it prints on standard error.
    pub async fn start_duplex(&self, spec: ProcessSpec) -> io::Result<(Process, UnixStream)> {
        let (line, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (stderr, keepers_stderr) = io::pipe()?;
        line.set_nonblocking(true)?;
        let spec = ProcessSpec { converses: true, ..spec };
        let mut process =
            self.assign_keeper(&spec, [theirs.as_fd(), keepers_stderr.as_fd()]).await?.start().await;
        process.stderr = Some(receiver(stderr)?);
        Ok((process, UnixStream::from_std(line)?))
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
        if let Some((mut keeper, _)) = waiting
            && keeper.send(spec, streams).await.is_ok()
        {
            return Ok(PreparedProcess(Process::new(keeper, self.clone(), has_namespaces)));
        }
        let (mut child, mut keeper) = self.spawn()?;
        let tracked = self.alive.token();
        let released = keeper.released.clone();
        tokio::spawn(async move {
            released.run_until_cancelled(child.wait()).await;
            drop(tracked);
            child.wait().await
        });
        keeper.send(spec, streams).await?;
        Ok(PreparedProcess(Process::new(keeper, self.clone(), has_namespaces)))
    }

    /// Keeps a keeper that is ready for another job, if there is room for it.
    pub(super) fn take_back(&self, keeper: Connection, has_namespaces: bool) {
        let mut idle = self.idle.lock();
        if !self.alive.is_closed() && idle.len() < MAX_IDLE {
            idle.push((keeper, has_namespaces));
        }
    }

    /// Starts a job that has [`ProcessSpec::background`] set, and returns once it is running.
    pub async fn start_background(&self, spec: &ProcessSpec) -> io::Result<()> {
        let (mut child, mut keeper) = self.spawn()?;
        let dev_null = File::open("/dev/null")?;
        tokio::spawn(async move { child.wait().await });
        keeper.send(spec, [dev_null.as_fd(); 2]).await?;
        keeper.send_start_byte().await;
        match keeper.next_report().await {
            Some(Report::Started { .. }) => Ok(()),
            Some(Report::Ended { exit: Exit::NotStarted(cause), .. }) => Err(io::Error::other(cause)),
            _ => Err(io::Error::other("its keeper was killed")),
        }
    }

    /// Starts a new keeper.
    fn spawn(&self) -> io::Result<(Child, Connection)> {
        let (socket, keepers_socket) = std::os::unix::net::UnixStream::pair()?;
        let keeper = Command::new(own_executable()?)
            .arg0(keeper::NAME)
            .env_clear()
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .envs(self.no_prompts.iter().cloned())
            .envs(std::env::var_os(Lease::VARIABLE).map(|path| (Lease::VARIABLE, path)))
            .stdin(OwnedFd::from(keepers_socket))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        socket.set_nonblocking(true)?;
        Ok((keeper, Connection::new(UnixStream::from_std(socket)?)))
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

    /// Runs a program to its end, and keeps up to `max_bytes` of each of its outputs.
    pub async fn capture(&self, spec: &ProcessSpec, max_bytes: usize) -> io::Result<Captured> {
        let mut process = self.start(spec, false).await?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        loop {
            match process.next().await {
                Output::Printed(stream, bytes) => {
                    let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                    kept.extend(bytes.iter().take(max_bytes.saturating_sub(kept.len())));
                }
                Output::Ended { exit, stragglers } => {
                    return Ok(Captured { exit, stragglers, stdout, stderr });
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

fn receiver(reader: io::PipeReader) -> io::Result<pipe::Receiver> {
    pipe::Receiver::from_owned_fd(reader.into())
}

/// Returns a path to our own executable. On Linux it leads to the running version even after an upgrade has
/// replaced the file.
pub fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
