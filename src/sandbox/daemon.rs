//! Manages the daemon's process: starts it in the background, restarts it after a crash, and replaces it
//! after an upgrade.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::is_locked;
use super::system::processes;
use crate::config::{Environment, Home};
use crate::messages::Timestamp;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(60);
const MAX_LOG_BYTES: u64 = 8 << 20;

const SUPERVISE_FLAG: &str = "--supervise";

/// The kinds of daemon that can run in the background. Each kind has at most one supervisor.
#[derive(Clone, Copy)]
pub enum Supervised {
    Daemon,
    /// A daemon that also serves HTTP.
    Server,
}

impl Supervised {
    pub const ALL: [Self; 2] = [Self::Daemon, Self::Server];
}

/// Returns the path that this process was started from. An upgrade may have replaced the file since.
pub fn executable() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from))
}

pub fn log_file(home: &Home) -> PathBuf {
    home.logs().join("daemon.log")
}

/// Starts the supervisor of `hakase daemon` or `hakase serve` with these further arguments, detached from this process
/// and its terminal.
pub fn start(home: &Home, kind: Supervised, arguments: &[String]) -> io::Result<()> {
    let mut command = Command::new(executable()?);
    let name = match kind {
        Supervised::Daemon => "daemon",
        Supervised::Server => "serve",
    };
    command
        .args([name, SUPERVISE_FLAG])
        .args(arguments)
        .current_dir(home.path())
        .env("HAKASE_HOME", home.path());
    let mut supervisor =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(open_log(home)?).spawn()?;
    std::thread::spawn(move || supervisor.wait());
    Ok(())
}

/// Runs the daemon with the other arguments of this process, and restarts it whenever it dies, until it exits
/// successfully. Returns at once if another supervisor is running.
pub async fn supervise(home: &Home, kind: Supervised) -> io::Result<()> {
    let _ = rustix::process::setsid();
    let mut lock = OpenOptions::new().append(true).create(true).open(lock_file(home, kind))?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    lock.set_len(0)?;
    lock.write_all(std::process::id().to_string().as_bytes())?;
    let program = executable()?;
    let arguments: Vec<_> =
        std::env::args_os().skip(1).filter(|argument| argument != SUPERVISE_FLAG).collect();
    let mut stop = signal(SignalKind::terminate())?;
    let mut delay = FIRST_DELAY;
    while home.database().exists() {
        let began = Instant::now();
        let end =
            match tokio::process::Command::new(&program).args(&arguments).stderr(open_log(home)?).spawn() {
                Ok(mut daemon) => tokio::select! {
                    end = daemon.wait() => end,
                    _ = stop.recv() => {
                        if let Some(pid) = daemon.id() {
                            terminate(pid as i32);
                        }
                        return daemon.wait().await.map(drop);
                    }
                },
                Err(error) => Err(error),
            };
        if end.as_ref().is_ok_and(|status| status.success()) {
            break;
        }
        delay = if began.elapsed() > MAX_DELAY { FIRST_DELAY } else { (delay * 2).min(MAX_DELAY) };
        let cause = end.map_or_else(|error| error.to_string(), |status| status.to_string());
        let _ = writeln!(
            open_log(home)?,
            "{} the daemon ended ({cause}), and is started again",
            Timestamp::now().local()
        );
        tokio::select! {
            () = tokio::time::sleep(delay) => {}
            _ = stop.recv() => break,
        }
    }
    Ok(())
}

/// Returns the file that holds the supervisor's pid. The supervisor keeps it locked for as long as it lives.
pub fn lock_file(home: &Home, kind: Supervised) -> PathBuf {
    home.run().join(match kind {
        Supervised::Daemon => "supervisor.lock",
        Supervised::Server => "server-supervisor.lock",
    })
}

/// Returns the pid of the supervisor, if one is running.
pub fn supervisor(home: &Home, kind: Supervised) -> Option<i32> {
    let file = lock_file(home, kind);
    if !is_locked(&file) {
        return None;
    }
    let pid = fs::read_to_string(&file).ok()?.parse().ok()?;
    (pid > 1).then_some(pid)
}

/// Returns the variables that a daemon was started with, if they can be read.
pub fn environment(pid: i32) -> Option<Environment> {
    let lines = Some(processes::environment(Pid::from_raw(pid)?)).filter(|lines| !lines.is_empty())?;
    let variables = lines.iter().filter_map(|line| line.to_str()?.split_once('='));
    Some(variables.map(|(name, value)| (name.into(), value.into())).collect())
}

/// Sends SIGTERM to a process.
pub fn terminate(pid: i32) {
    if let Some(pid) = Pid::from_raw(pid) {
        let _ = kill_process(pid, Signal::TERM);
    }
}

/// Replaces this process with the program that is now at our executable's path. Returns only if that fails.
pub fn restart() -> io::Error {
    match executable() {
        Ok(path) => Command::new(path).args(std::env::args_os().skip(1)).exec(),
        Err(error) => error,
    }
}

/// Rotates the log if it is this process's standard error and has grown too large. A daemon needs this
/// because it may run for months without a restart.
pub fn rotate_own_log(home: &Home) {
    let Ok(stderr) = rustix::fs::fstat(io::stderr()) else { return };
    let Ok(current) = rustix::fs::stat(log_file(home)) else { return };
    let is_logging_to_file = stderr.st_dev == current.st_dev && stderr.st_ino == current.st_ino;
    if is_logging_to_file && let Ok(file) = open_log(home) {
        let _ = rustix::stdio::dup2_stderr(file);
    }
}

/// Opens the log for appending, after rotating it if it is too large.
fn open_log(home: &Home) -> io::Result<File> {
    let path = log_file(home);
    Home::create_private(&home.logs())?;
    if path.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
        fs::rename(&path, path.with_extension("log.old"))?;
    }
    OpenOptions::new().append(true).create(true).open(path)
}
