//! hakase's side of `kernel.py`: one Python process in the sandbox, which runs a cell and is then paused.

use std::time::Duration;

use futures_util::FutureExt;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until, timeout};

use crate::messages::{CallId, Digest};
use crate::sandbox::{Exit, KeeperPool, Output, Process, ProcessSpec, Stream};
use crate::tools::ToolError;
use crate::tools::exec::{OutputRecorder, not_started};

/// How long interrupted code gets to stop, before its process is killed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

pub struct Interpreter {
    /// Tells this process from the others that an agent has had.
    pub id: String,
    pub fingerprint: Digest,
    /// The folders that it imports from, as of its last cell.
    pub import_path: Vec<String>,
    /// This is kept in order to wait for the process's end.
    keeper_pool: KeeperPool,
    process: Process,
    socket: BufReader<UnixStream>,
    /// The part of an answer that has arrived so far.
    partial_answer: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has been started for a call whose cell has yet to be sent.
    New,
    Running,
    /// Its cell has ended, and it may not be paused yet.
    Answered,
    Paused,
    Ended,
}

/// What `kernel.py` says about a cell that has ended.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub exit_code: i32,
    pub names: Vec<String>,
    pub figures: Vec<Figure>,
    pub missing_module: Option<String>,
    /// The name that a `NameError` was about.
    pub unknown_name: Option<String>,
    path: Vec<String>,
}

#[derive(Deserialize)]
pub struct Figure {
    pub name: String,
    /// The PNG file, in base64.
    pub png: String,
}

/// How a cell has ended.
pub struct CellEnd {
    /// The kernel's answer, or how its process ended.
    pub answer: Result<Answer, Exit>,
    pub has_timed_out: bool,
    /// How many processes the code has left running.
    pub other_processes: usize,
}

impl Interpreter {
    pub async fn start(keeper_pool: &KeeperPool, spec: ProcessSpec) -> Result<Self, ToolError> {
        let fingerprint = spec.fingerprint();
        let keeper_pool = keeper_pool.separate();
        let (process, socket) = keeper_pool.start_duplex(spec.pausable()).await.map_err(not_started)?;
        Ok(Self {
            id: CallId::random().to_string(),
            fingerprint,
            import_path: Vec::new(),
            keeper_pool,
            process,
            socket: BufReader::new(socket),
            partial_answer: Vec::new(),
            state: State::New,
        })
    }

    /// Continues a paused process for the call that `spec` was made for.
    pub async fn resume(&mut self, spec: ProcessSpec) {
        self.state = State::New;
        self.process.resume(spec.lock, spec.git_note).await;
    }

    /// Returns whether its variables still exist. Somebody may have killed the process while it was paused.
    pub fn is_alive(&mut self) -> bool {
        while self.state == State::Paused
            && let Some(output) = self.process.next().now_or_never()
        {
            if let Output::Ended { .. } = output {
                self.state = State::Ended;
            }
        }
        self.state != State::Ended
    }

    /// Runs the code in the file `script`, and pauses the process. Past `time_limit` the code is interrupted.
    pub async fn run(
        &mut self,
        script: &str,
        time_limit: Duration,
        recorder: &mut OutputRecorder<'_>,
    ) -> Result<CellEnd, ToolError> {
        self.state = State::Running;
        // If this fails the process is gone, and its keeper says how it ended.
        let _ = self.socket.write_all(format!("{}\n", serde_json::Value::from(script)).as_bytes()).await;
        let mut deadline = Instant::now() + time_limit;
        let mut has_timed_out = false;
        let mut is_ending = false;
        let answer = loop {
            tokio::select! {
                answer = read_answer(&mut self.socket, &mut self.partial_answer), if !is_ending => match answer {
                    Some(answer) => break Ok(answer),
                    // A process that is exiting closes its socket first, so it gets a moment to report its own end.
                    None => {
                        is_ending = true;
                        deadline = Instant::now() + Duration::from_secs(1);
                    }
                },
                output = self.process.next() => match output {
                    Output::Printed(_, bytes) => recorder.record(Stream::Stdout, &bytes)?,
                    Output::Ended { exit, .. } => break Err(exit),
                },
                () = recorder.show_next_preview() => {}
                () = sleep_until(deadline) => {
                    if is_ending || std::mem::replace(&mut has_timed_out, true) {
                        is_ending = true;
                        self.process.cancel().await;
                    } else {
                        self.process.interrupt().await;
                    }
                    deadline = Instant::now() + INTERRUPT_GRACE;
                }
            }
        };
        self.state = State::Answered;
        let other_processes = self.pause().await;
        while let Some(Output::Printed(_, bytes)) = self.process.drain() {
            recorder.record(Stream::Stdout, &bytes)?;
        }
        if let Ok(answer) = &answer {
            self.import_path.clone_from(&answer.path);
        }
        Ok(CellEnd { answer, has_timed_out, other_processes })
    }

    /// Makes the process ready for another call, after one that was abandoned while its code ran. The variables are kept
    /// if the code can be interrupted.
    pub async fn settle(&mut self) {
        if matches!(self.state, State::Paused | State::Ended) {
            return;
        }
        let is_interruptible = self.state == State::Running;
        // Whatever happens next, the variables cannot be relied on unless the pause succeeds.
        self.state = State::Ended;
        if !is_interruptible {
            return;
        }
        self.process.interrupt().await;
        let answered = async {
            loop {
                tokio::select! {
                    answer = read_answer(&mut self.socket, &mut self.partial_answer) => return answer.is_some(),
                    output = self.process.next() => if let Output::Ended { .. } = output { return false },
                }
            }
        };
        if timeout(INTERRUPT_GRACE, answered).await == Ok(true) {
            self.pause().await;
            while self.process.drain().is_some() {}
        }
    }

    /// Ends the process and all that it has started, and waits until they are gone.
    pub async fn end(self) {
        let Self { process, keeper_pool, .. } = self;
        drop(process);
        keeper_pool.shut_down().await;
    }

    async fn pause(&mut self) -> usize {
        let others = self.process.pause().await;
        self.state = if others.is_some() { State::Paused } else { State::Ended };
        others.unwrap_or(0)
    }
}

/// Reads one answer. Returns `None` if the socket has closed, or the code has written to it. This is cancel-safe.
async fn read_answer(socket: &mut BufReader<UnixStream>, line: &mut Vec<u8>) -> Option<Answer> {
    let room = MAX_ANSWER_BYTES.saturating_sub(line.len() as u64);
    socket.take(room).read_until(b'\n', line).await.ok()?;
    serde_json::from_slice(&std::mem::take(line)).ok()
}
