//! hakase's side of the protocol in [`keeper`](super::keeper): it starts a job, reads its output, and learns how it
//! ended.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use super::KeeperPool;
use super::keeper::{Exit, Handover, Report};
use super::pausing::Control;

pub(super) const READ_BYTES: usize = 16 * 1024;
/// The largest pipe that an unprivileged program can ask for, and so the most that can be left in one.
const MAX_PIPE_BYTES: usize = 1 << 20;

/// The socket to a keeper.
pub(super) struct Connection {
    reports: Lines<BufReader<UnixStream>>,
    /// This is cancelled once the keeper may outlive hakase, so that nobody waits for its exit.
    pub released: CancellationToken,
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

/// How a program has ended, and what it has printed.
pub struct Captured {
    pub exit: Exit,
    /// How many processes it left running, which were then ended.
    pub stragglers: usize,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// A job that its keeper has received but not yet started. If this is dropped, the job never starts.
pub struct PreparedProcess(pub(super) Process);

impl PreparedProcess {
    pub async fn start(self) -> Process {
        let Self(mut process) = self;
        if let Some(keeper) = &mut process.keeper {
            keeper.send_start_byte().await;
        }
        process
    }
}

/// A running job. Dropping it ends the job.
pub struct Process {
    /// The socket to the keeper. It is `None` once the keeper has gone back to the pool.
    keeper: Option<Connection>,
    /// The pool that the keeper goes back to. It is `None` once the job has been cancelled.
    keeper_pool: Option<KeeperPool>,
    has_namespaces: bool,
    pub(super) stdout: Option<pipe::Receiver>,
    pub(super) stderr: Option<pipe::Receiver>,
    pid: Option<Pid>,
    /// The exit and the number of stragglers, once the job has ended.
    end: Option<(Exit, usize)>,
    /// How many bytes have been read from the pipes since the job ended.
    drained: usize,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { reports: BufReader::with_capacity(256, socket).lines(), released: CancellationToken::new() }
    }

    /// Sends a line of JSON, with two descriptors attached.
    pub async fn send(&mut self, message: &impl Serialize, streams: [BorrowedFd<'_>; 2]) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let sent = {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut attached = SendAncillaryBuffer::new(&mut space);
            attached.push(SendAncillaryMessage::ScmRights(&streams));
            sendmsg(&*self.socket(), &[IoSlice::new(line.as_bytes())], &mut attached, SendFlags::empty())?
        };
        self.socket().write_all(&line.as_bytes()[sent..]).await
    }

    /// Tells the keeper to start the job. A write error is ignored: a keeper that could not set the job up has exited,
    /// and its report says why.
    pub async fn send_start_byte(&mut self) {
        let _ = self.socket().write_all(&[0]).await;
    }

    /// Returns the keeper's next report, or `None` once the socket has closed. This is cancel-safe.
    pub async fn next_report(&mut self) -> Option<Report> {
        serde_json::from_str(&self.reports.next_line().await.ok()??).ok()
    }

    fn socket(&mut self) -> &mut UnixStream {
        self.reports.get_mut().get_mut()
    }
}

impl Process {
    pub(super) fn new(keeper: Connection, keeper_pool: KeeperPool, has_namespaces: bool) -> Self {
        Self {
            keeper: Some(keeper),
            keeper_pool: Some(keeper_pool),
            has_namespaces,
            stdout: None,
            stderr: None,
            pid: None,
            end: None,
            drained: 0,
        }
    }

    /// Returns the job's next output, and finally how it ended. This is cancel-safe.
    pub async fn next(&mut self) -> Output {
        loop {
            if let Some((exit, stragglers)) = self.end.clone() {
                return self.drain().unwrap_or(Output::Ended { exit, stragglers });
            }
            tokio::select! {
                bytes = read(&mut self.stdout) => return Output::Printed(Stream::Stdout, bytes),
                bytes = read(&mut self.stderr) => return Output::Printed(Stream::Stderr, bytes),
                report = async { self.keeper.as_mut()?.next_report().await } => self.handle_report(report),
            }
        }
    }

    /// Asks the keeper to end the job. [`Self::next`] goes on returning output until the job has ended.
    pub async fn cancel(&mut self) {
        self.keeper_pool = None;
        if let Some(keeper) = &mut self.keeper {
            let _ = keeper.socket().shutdown().await;
        }
    }

    /// Has the keeper carry the command on as a background job, and returns whether it does. If not, the command has
    /// just ended, and [`Self::next`] returns the rest of its output.
    pub async fn hand_over(&mut self, handover: &Handover) -> io::Result<bool> {
        // A keeper that finds this message in the place of its next job is of no further use.
        self.keeper_pool = None;
        let nothing = File::open("/dev/null")?;
        let pipes =
            [&self.stdout, &self.stderr].map(|pipe| pipe.as_ref().map_or(nothing.as_fd(), AsFd::as_fd));
        let Some(keeper) = self.keeper.as_mut().filter(|_| self.end.is_none()) else { return Ok(false) };
        // If this fails, the keeper is gone, and the next report says so.
        let _ = keeper.send(handover, pipes).await;
        while let Some(keeper) = self.keeper.as_mut().filter(|_| self.end.is_none()) {
            match keeper.next_report().await {
                Some(Report::TakenOver) => {
                    keeper.released.cancel();
                    return Ok(true);
                }
                report => self.handle_report(report),
            }
        }
        Ok(false)
    }

    /// Continues a paused program for the call that has this lock and this note of the git guard.
    pub async fn resume(&mut self, lock: Option<PathBuf>, git_note: Option<PathBuf>) {
        self.control(&Control::Resume { lock, git_note }).await;
    }

    /// Sends SIGINT to a pausable program and to all that it has started.
    pub async fn interrupt(&mut self) {
        self.control(&Control::Interrupt).await;
    }

    /// Stops a pausable program, and returns how many other processes were stopped with it. Returns `None` if it has
    /// ended. [`Self::drain`] then returns the rest of what it has printed.
    pub async fn pause(&mut self) -> Option<usize> {
        self.drained = 0;
        self.control(&Control::Pause).await;
        while let Some(keeper) = self.keeper.as_mut().filter(|_| self.end.is_none()) {
            match keeper.next_report().await {
                Some(Report::Paused { others }) => return Some(others),
                report => self.handle_report(report),
            }
        }
        None
    }

    /// A write error is ignored, since the keeper is then gone, and its next report says so.
    async fn control(&mut self, control: &Control) {
        if let Some(keeper) = &mut self.keeper
            && let Ok(line) = serde_json::to_string(control)
        {
            let _ = keeper.socket().write_all((line + "\n").as_bytes()).await;
        }
    }

    /// Handles a report from the keeper. `None` means that the socket has closed.
    fn handle_report(&mut self, report: Option<Report>) {
        match report {
            Some(Report::Started { pid }) => self.pid = i32::try_from(pid).ok().and_then(Pid::from_raw),
            Some(Report::TakenOver | Report::Paused { .. }) => {}
            Some(Report::Ended { exit, stragglers, is_ready }) => {
                self.end = Some((exit, stragglers));
                if let Some(pool) = self.keeper_pool.take().filter(|_| is_ready)
                    && let Some(keeper) = self.keeper.take()
                {
                    pool.take_back(keeper, self.has_namespaces);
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
    pub fn drain(&mut self) -> Option<Output> {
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
