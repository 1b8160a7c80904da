//! Each running scheduler has a socket, which any process rings after it has changed the timetable.
//!
//! A ring carries nothing and only makes a scheduler look, so it needs no token.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;

use super::ShortPath;
use crate::config::Home;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SchedulerHost {
    Daemon,
    Tui,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Scheduler {
    pub host: SchedulerHost,
    pub pid: i32,
}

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

    /// Several rings count as one.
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

/// Returns the schedulers that there are.
pub fn wake_schedulers(home: &Home) -> Vec<Scheduler> {
    // One whose queue is full has rings enough.
    reach(home, |socket| drop(socket.set_nonblocking(true).and_then(|()| socket.send(&[0]))))
}

pub fn schedulers(home: &Home) -> Vec<Scheduler> {
    reach(home, |_| {})
}

pub fn has_daemon(schedulers: &[Scheduler]) -> bool {
    schedulers.iter().any(|scheduler| scheduler.host == SchedulerHost::Daemon)
}

fn reach(home: &Home, visit: impl Fn(&UnixDatagram)) -> Vec<Scheduler> {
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

/// Clears away the socket of a process that was killed.
fn connect(path: &Path) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.connect(&ShortPath::to(path)?.path).map(|()| socket).inspect_err(|error| {
        if error.kind() == io::ErrorKind::ConnectionRefused {
            let _ = fs::remove_file(path);
        }
    })
}

fn folder(home: &Home) -> PathBuf {
    home.run().join("schedulers")
}
