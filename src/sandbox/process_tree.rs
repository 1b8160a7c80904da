//! Lets a keeper wait for a program and everything that it started, and end them.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::system::processes::ORPHAN_CHECK_INTERVAL;
use super::{EndCause, Exit, Lease, descendants};

/// How long the last stage of a pipeline, or a `tee`, gets to finish by itself after the program has exited.
const LINGER: Duration = Duration::from_millis(100);
/// The time between SIGTERM and SIGKILL, which is enough to remove a lock file.
const GRACE: Duration = Duration::from_millis(200);
/// How long to wait for SIGKILL to work. It may never work on a setuid program, or on one that is stuck in
/// the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// The program and everything that it started.
pub struct ProcessTree {
    /// The program's own process.
    pub root: Pid,
    /// How the program exited, once it has.
    pub exit: Option<Exit>,
}

/// What [`ProcessTree::wait`] waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    ProgramEnds,
    AllEnd,
}

impl ProcessTree {
    /// Collects the children that have exited. Returns whether any descendant is left.
    pub fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.root => {
                    self.exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return ORPHAN_CHECK_INTERVAL.is_some() && !descendants::below(getpid()).is_empty(),
            }
        }
    }

    /// Waits for the program or the whole tree to end. Returns earlier if the deadline passes or the job is
    /// cancelled.
    pub fn wait(&mut self, waiter: &mut EventWaiter, deadline: Option<Instant>, until: Until) -> EndCause {
        while self.reap() && (self.exit.is_none() || until == Until::AllEnd) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let next_check = ORPHAN_CHECK_INTERVAL.filter(|_| self.exit.is_some());
            if left == Some(Duration::ZERO) {
                return EndCause::Lifetime;
            } else if waiter.wait(left.into_iter().chain(next_check).min()) == Wake::Cancelled {
                return EndCause::Stopped;
            }
        }
        EndCause::Itself
    }

    /// Ends the processes that are left, and returns how many there were.
    pub fn end(&mut self, waiter: &mut EventWaiter) -> usize {
        let timeout = if self.exit.is_some() { LINGER } else { Duration::ZERO };
        if self.is_gone_within(timeout, waiter) {
            return 0;
        }
        let left = descendants::signal_all(Signal::TERM);
        let deadline = Instant::now() + GRACE + KILL_TIMEOUT;
        let mut timeout = GRACE;
        // This repeats because a process may fork between being listed and being killed.
        while !self.is_gone_within(timeout, waiter) && Instant::now() < deadline {
            descendants::signal_all(Signal::KILL);
            timeout = Duration::from_millis(20);
        }
        left
    }

    fn is_gone_within(&mut self, timeout: Duration, waiter: &mut EventWaiter) -> bool {
        let deadline = Instant::now() + timeout;
        while self.reap() {
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => waiter.wait(Some(left)),
                None => return false,
            };
        }
        true
    }
}

/// Why [`EventWaiter::wait`] returned.
#[derive(PartialEq)]
pub enum Wake {
    /// The socket is readable, or a signal or the end of its lease has told the keeper to end.
    Cancelled,
    /// A child has exited, or the time is up.
    Other,
}

/// Lets the keeper sleep until a child exits, a signal arrives or the socket to hakase closes.
pub struct EventWaiter<'a> {
    pub socket: Option<&'a UnixStream>,
    signals: UnixStream,
    told_to_end: Arc<AtomicBool>,
    lease: Option<Lease>,
}

impl<'a> EventWaiter<'a> {
    pub fn new(socket: &'a UnixStream) -> io::Result<Self> {
        let (signals, signal_writer) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        let told_to_end = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, told_to_end.clone())?;
            signal_hook::low_level::pipe::register(signal, signal_writer.try_clone()?)?;
        }
        signal_hook::low_level::pipe::register(SIGCHLD, signal_writer)?;
        Ok(Self { socket: Some(socket), signals, told_to_end, lease: Lease::of_this_process()? })
    }

    /// Waits until there is something to read on the socket. Returns false if a signal has told the keeper to
    /// end.
    pub fn await_job(&mut self, socket: &'a UnixStream) -> bool {
        self.socket = Some(socket);
        while self.wait(None) == Wake::Other {}
        !self.is_told_to_end()
    }

    pub fn is_told_to_end(&self) -> bool {
        self.told_to_end.load(Ordering::SeqCst)
    }

    pub fn wait(&mut self, limit: Option<Duration>) -> Wake {
        let sources = [Some(&self.signals), self.socket].into_iter().flatten();
        let mut sources: Vec<PollFd> = sources.map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let lease_check = self.lease.as_ref().map(|_| Lease::CHECK_INTERVAL);
        let limit =
            limit.into_iter().chain(lease_check).min().and_then(|limit| Timespec::try_from(limit).ok());
        // An interrupted poll is one more reason for the caller to look again.
        let _ = poll(&mut sources, limit.as_ref());
        // While a job runs, the socket becomes readable only when hakase closes it or hands the job over.
        let is_readable = sources.get(1).is_some_and(|socket| !socket.revents().is_empty());
        let _ = self.signals.read(&mut [0; 256]);
        if self.lease.as_ref().is_some_and(Lease::has_ended) {
            self.told_to_end.store(true, Ordering::SeqCst);
        }
        if is_readable || self.is_told_to_end() { Wake::Cancelled } else { Wake::Other }
    }
}
