//! Reads the input that is piped in beside a prompt.
//!
//! A caller may leave a pipe open and never write to it, so nothing here waits for its end. What has come by the start
//! of the run is attached to the prompt, and what comes later is sent to the session as messages.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Context;
use crate::config::Secrets;
use crate::documents::Screen;
use crate::images::MAX_INPUT_BYTES;
use crate::messages::SessionId;
use crate::service::{AttachedFile, FileSource, UserInput};

/// The name under which piped input is attached.
pub const NAME: &str = "standard input";
/// How long the start of a run waits for any input. For later input, a pause of this length ends a message.
const FIRST_BYTE_WAIT: Duration = Duration::from_secs(2);
/// The pause that ends the initial input. It is longer, since by then a program is known to be writing.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The longest time for which input is collected. It limits a stream that never pauses, such as a busy log.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Standard input, read in the background.
pub struct Pipe {
    chunks: mpsc::Receiver<Vec<u8>>,
    /// The bytes that have been read, and not yet handed on.
    pending: Vec<u8>,
    has_ended: bool,
}

impl Pipe {
    /// Starts to read standard input, unless that is a terminal.
    pub fn open() -> Option<Self> {
        if io::stdin().is_terminal() {
            return None;
        }
        let (sender, chunks) = mpsc::channel(1);
        // A read cannot be cancelled, so it has a thread that nobody waits for.
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
                if sender.blocking_send(buffer[..length].to_vec()).is_err() {
                    break;
                }
            }
        });
        Some(Self { chunks, pending: Vec::new(), has_ended: false })
    }

    /// Returns the input that belongs with the prompt, if there is any.
    pub async fn read_initial(&mut self) -> Option<Vec<u8>> {
        if self.receive(Instant::now() + FIRST_BYTE_WAIT).await {
            self.receive_until_pause(LONGEST_PAUSE).await;
        }
        self.take_pending()
    }

    /// Sends all further input to the session. It never returns, and loses nothing if it is dropped while it
    /// waits.
    pub async fn forward(&mut self, context: &Context, session: &SessionId, secrets: &Secrets) -> Infallible {
        while !self.has_ended {
            if self.receive(Instant::now() + LONGEST_WAIT).await {
                self.receive_until_pause(FIRST_BYTE_WAIT).await;
            }
            let Some(bytes) = self.take_pending() else { continue };
            let input =
                UserInput { files: vec![as_file(bytes)], ..UserInput::text("More input has been piped in.") };
            if let Err(problem) = context.send_to_own_run(session, &input, secrets).await {
                context.warn(&format!("some of {NAME} did not reach the agent: {problem}"));
            }
        }
        std::future::pending().await
    }

    /// Warns at the end of the run if more input may have come, which nobody will read.
    pub fn warn_if_unread(&self, context: &Context) {
        if !self.has_ended || !self.pending.is_empty() {
            context.warn(&format!(
                "{NAME} had not ended, so the agent has not seen what else comes there. `--attach -` waits for all of it, \
                 and `--no-stdin` leaves it alone"
            ));
        }
    }

    /// Adds the next chunk to `pending`. Returns whether one has come by the deadline.
    async fn receive(&mut self, deadline: Instant) -> bool {
        match timeout_at(deadline, self.chunks.recv()).await {
            Ok(Some(chunk)) => {
                self.pending.extend(chunk);
                return true;
            }
            Ok(None) => self.has_ended = true,
            Err(_) => {}
        }
        false
    }

    async fn receive_until_pause(&mut self, pause: Duration) {
        let end = Instant::now() + LONGEST_WAIT;
        while self.pending.len() <= MAX_INPUT_BYTES
            && Instant::now() < end
            && self.receive(end.min(Instant::now() + pause)).await
        {}
    }

    /// Takes the pending bytes, and returns them unless they are blank. A character that has arrived only in
    /// part stays for the next call.
    fn take_pending(&mut self) -> Option<Vec<u8>> {
        let complete_length = match str::from_utf8(&self.pending) {
            Err(error) if error.error_len().is_none() && !self.has_ended => error.valid_up_to(),
            _ => self.pending.len(),
        };
        let rest = self.pending.split_off(complete_length);
        let bytes = std::mem::replace(&mut self.pending, rest);
        match str::from_utf8(&bytes) {
            Ok(text) if text.trim().is_empty() => None,
            // This is a program's output for a terminal, such as a coloured log.
            Ok(text) if text.contains("\x1b[") => Some(Screen::render(text).into_bytes()),
            _ => Some(bytes),
        }
    }
}

/// Returns whether something is piped in and waits to be read. This takes none of it.
pub fn has_unread_input() -> bool {
    !io::stdin().is_terminal() && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
}

/// Wraps piped bytes as an attachment.
pub fn as_file(bytes: Vec<u8>) -> AttachedFile {
    AttachedFile { name: NAME.to_owned(), source: FileSource::Bytes(bytes.into()) }
}
