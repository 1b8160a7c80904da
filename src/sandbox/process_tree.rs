//! How a keeper waits for a program and for all that it started, and how it ends them.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::{Cause, Exit, descendants};

/// For a pipeline's last stage or a `tee` to finish by itself after the program has.
const LINGER: Duration = Duration::from_millis(100);
/// Between SIGTERM and SIGKILL: enough to remove a lock file.
const GRACE: Duration = Duration::from_millis(200);
/// For SIGKILL to work. It may never, on a setuid program or one stuck in the kernel.
const LAST_RESORT: Duration = Duration::from_secs(5);

/// The program and everything that it started.
pub struct ProcessTree {
    pub head: Pid,
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    ProgramEnds,
    AllEnd,
}

impl ProcessTree {
    /// Collects the dead. Returns whether anyone is left.
    pub fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.head => {
                    self.exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Returns earlier if the family is to be ended.
    pub fn wait(&mut self, watch: &mut Watch, deadline: Option<Instant>, until: Until) -> Cause {
        while self.reap() && (self.exit.is_none() || until == Until::AllEnd) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Cause::Lifetime;
            } else if watch.wait(left) == Wake::Cancelled {
                return Cause::Stopped;
            }
        }
        Cause::Itself
    }

    /// Ends whoever is left, and returns how many they were.
    pub fn end(&mut self, watch: &mut Watch) -> usize {
        let patience = if self.exit.is_some() { LINGER } else { Duration::ZERO };
        if self.is_gone_within(patience, watch) {
            return 0;
        }
        let left = descendants::signal_all(self.head, Signal::TERM);
        let deadline = Instant::now() + GRACE + LAST_RESORT;
        let mut patience = GRACE;
        // Repeated, because a process may fork between being listed and being killed.
        while !self.is_gone_within(patience, watch) && Instant::now() < deadline {
            descendants::signal_all(self.head, Signal::KILL);
            patience = Duration::from_millis(20);
        }
        left
    }

    fn is_gone_within(&mut self, patience: Duration, watch: &mut Watch) -> bool {
        let deadline = Instant::now() + patience;
        while self.reap() {
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => watch.wait(Some(left)),
                None => return false,
            };
        }
        true
    }
}

#[derive(PartialEq)]
pub enum Wake {
    Cancelled,
    Other,
}

/// Sleeps until a child ends, a signal arrives or the socket closes.
pub struct Watch<'a> {
    pub socket: Option<&'a UnixStream>,
    signals: UnixStream,
    told_to_end: Arc<AtomicBool>,
}

impl<'a> Watch<'a> {
    pub fn new(socket: &'a UnixStream) -> io::Result<Self> {
        let (signals, bell) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        let told_to_end = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, told_to_end.clone())?;
            signal_hook::low_level::pipe::register(signal, bell.try_clone()?)?;
        }
        signal_hook::low_level::pipe::register(SIGCHLD, bell)?;
        Ok(Self { socket: Some(socket), signals, told_to_end })
    }

    /// Until there is something to read. False if a signal has told us to end.
    pub fn await_job(&mut self, socket: &'a UnixStream) -> bool {
        self.socket = Some(socket);
        while self.wait(None) == Wake::Other {}
        !self.told_to_end.load(Ordering::SeqCst)
    }

    pub fn wait(&mut self, limit: Option<Duration>) -> Wake {
        let sources = [Some(&self.signals), self.socket].into_iter().flatten();
        let mut sources: Vec<PollFd> = sources.map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        // An interrupted poll is one more reason for the caller to look again.
        let _ = poll(&mut sources, limit.as_ref());
        // Nothing is sent between a job's start and its end, so a readable socket is a closed one.
        let is_closed = sources.get(1).is_some_and(|socket| !socket.revents().is_empty());
        let _ = self.signals.read(&mut [0; 256]);
        if is_closed || self.told_to_end.load(Ordering::SeqCst) { Wake::Cancelled } else { Wake::Other }
    }
}
