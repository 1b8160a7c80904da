//! Wakes the running schedulers. Each has a datagram socket, to which any process sends a byte after it has changed
//! the schedule.
//!
//! A wake-up carries no data and only makes a scheduler read the schedule again, so it needs no token.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;

use super::ShortPath;
use crate::config::Home;

/// The kind of process that a scheduler runs in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SchedulerHost {
    Daemon,
    Tui,
}

/// A running scheduler.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Scheduler {
    pub host: SchedulerHost,
    pub pid: i32,
}

/// The socket on which a scheduler is woken. Its file also tells other processes that the scheduler is running.
pub struct WakeSocket {
    socket: tokio::net::UnixDatagram,
    path: PathBuf,
}

impl SchedulerHost {
    pub fn name(self) -> &'static str {
        if self == Self::Daemon { "daemon" } else { "tui" }
    }
}

impl WakeSocket {
    pub fn bind(home: &Home, host: SchedulerHost) -> io::Result<Self> {
        let path = folder(home).join(format!("{}-{}", host.name(), std::process::id()));
        Home::create_private(&folder(home))?;
        let _ = fs::remove_file(&path);
        Ok(Self { socket: tokio::net::UnixDatagram::bind(&ShortPath::to(&path)?.path)?, path })
    }

    /// Waits for a wake-up. Several that have arrived count as one.
    pub async fn recv(&self) -> io::Result<()> {
        self.socket.recv(&mut [0]).await?;
        while self.socket.try_recv(&mut [0]).is_ok() {}
        Ok(())
    }
}

impl Drop for WakeSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Wakes every running scheduler, and returns them.
pub fn wake_schedulers(home: &Home) -> Vec<Scheduler> {
    visit_schedulers(home, |socket| {
        // A failure is ignored: a scheduler whose queue is full will wake anyway.
        let _ = socket.set_nonblocking(true).and_then(|()| socket.send(&[0]));
    })
}

/// Returns the running schedulers, without waking them.
pub fn schedulers(home: &Home) -> Vec<Scheduler> {
    visit_schedulers(home, |_| {})
}

pub fn has_daemon(schedulers: &[Scheduler]) -> bool {
    schedulers.iter().any(|scheduler| scheduler.host == SchedulerHost::Daemon)
}

/// Calls `visit` with a connection to each running scheduler, and returns those schedulers.
fn visit_schedulers(home: &Home, visit: impl Fn(&UnixDatagram)) -> Vec<Scheduler> {
    let alive = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (host, pid) = name.split_once('-')?;
        let host =
            [SchedulerHost::Daemon, SchedulerHost::Tui].into_iter().find(|known| known.name() == host)?;
        visit(&connect(&entry.path()).ok()?);
        Some(Scheduler { host, pid: pid.parse().ok()? })
    };
    fs::read_dir(folder(home)).into_iter().flatten().flatten().filter_map(alive).collect()
}

/// Connects to a scheduler's socket. If its process was killed, the socket's file is removed.
fn connect(path: &Path) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    if let Err(error) = socket.connect(&ShortPath::to(path)?.path) {
        if error.kind() == io::ErrorKind::ConnectionRefused {
            let _ = fs::remove_file(path);
        }
        return Err(error);
    }
    Ok(socket)
}

fn folder(home: &Home) -> PathBuf {
    home.run().join("schedulers")
}
