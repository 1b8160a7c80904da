//! The daemon as a process: starting it in the background, starting it again, and replacing it by a newer one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::is_locked;
use crate::config::{Environment, Home};
use crate::messages::Timestamp;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(60);
const MAX_LOG_BYTES: u64 = 8 << 20;

/// The file that we were started from, which an upgrade may have replaced since.
pub fn executable() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from))
}

pub fn log_file(home: &Home) -> PathBuf {
    home.logs().join("daemon.log")
}

/// Starts `hakase daemon --supervise` apart from this process and its terminal.
pub fn start(home: &Home) -> io::Result<()> {
    let mut command = Command::new(executable()?);
    command.args(["daemon", "--supervise"]).current_dir(home.path()).env("HAKASE_HOME", home.path());
    let mut supervisor = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log(home)?).spawn()?;
    std::thread::spawn(move || supervisor.wait());
    Ok(())
}

/// Runs the daemon again whenever it dies, until it ends in order. Returns at once if another process does that.
pub async fn supervise(home: &Home) -> io::Result<()> {
    let _ = rustix::process::setsid();
    let mut lock = OpenOptions::new().append(true).create(true).open(lock_file(home))?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    lock.set_len(0).and_then(|()| lock.write_all(std::process::id().to_string().as_bytes()))?;
    let (program, mut stop, mut delay) = (executable()?, signal(SignalKind::terminate())?, FIRST_DELAY);
    while home.database().exists() {
        let began = Instant::now();
        let end = match tokio::process::Command::new(&program).arg("daemon").stderr(log(home)?).spawn() {
            Ok(mut daemon) => tokio::select! {
                end = daemon.wait() => end,
                _ = stop.recv() => {
                    daemon.id().into_iter().for_each(|pid| terminate(pid as i32));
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
            log(home)?,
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

/// The supervisor holds it for as long as it lives.
pub fn lock_file(home: &Home) -> PathBuf {
    home.run().join("supervisor.lock")
}

pub fn supervisor(home: &Home) -> Option<i32> {
    let file = lock_file(home);
    is_locked(&file).then(|| fs::read_to_string(&file).ok()?.parse().ok()).flatten().filter(|pid| *pid > 1)
}

/// The variables that a daemon was started with, where the system tells them.
pub fn environment(pid: i32) -> Option<Environment> {
    let all = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/environ")).ok()?).into_owned();
    Some(
        all.split('\0')
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    )
}

pub fn terminate(pid: i32) {
    let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, Signal::TERM));
}

/// Becomes whatever is now at the path of our executable. Returns only if that fails.
pub fn restart() -> io::Error {
    executable()
        .map_or_else(|error| error, |path| Command::new(path).args(std::env::args_os().skip(1)).exec())
}

/// For a daemon whose standard error is the log, since it may run for months without a new start.
pub fn rotate_own_log(home: &Home) {
    let (ours, current) = (rustix::fs::fstat(io::stderr()), rustix::fs::stat(log_file(home)));
    if ours
        .ok()
        .zip(current.ok())
        .is_some_and(|(ours, log)| (ours.st_dev, ours.st_ino) == (log.st_dev, log.st_ino))
    {
        let _ = log(home).map(rustix::stdio::dup2_stderr);
    }
}

fn log(home: &Home) -> io::Result<File> {
    let path = log_file(home);
    Home::create_private(&home.logs())?;
    if path.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
        fs::rename(&path, path.with_extension("log.old"))?;
    }
    OpenOptions::new().append(true).create(true).open(path)
}
