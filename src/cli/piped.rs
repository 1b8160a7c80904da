//! Input that is piped in beside a prompt.
//!
//! A caller may leave a pipe open and never write to it, so nothing here waits for its end. What has come by the start
//! of the run is attached to the prompt, and what comes later is sent to the session as messages.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::{Context, attachments, remote};
use crate::config::Secrets;
use crate::documents::Screen;
use crate::images::MAX_INPUT_BYTES;
use crate::journal::Journal;
use crate::messages::{AgentId, Entry, MessageKind, SessionId};

pub const NAME: &str = "standard input";
const FIRST_BYTE_WAIT: Duration = Duration::from_secs(2);
/// Once something has come, a program is writing, and its pauses get longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// For a stream that never pauses, such as a busy log.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Pipe {
    chunks: mpsc::Receiver<Vec<u8>>,
    /// What has been read, and not yet handed on.
    pending: Vec<u8>,
    has_ended: bool,
}

impl Pipe {
    /// `None` if standard input is a terminal.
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

    /// What belongs with the prompt. `None` if that is nothing.
    pub async fn start(&mut self) -> Option<Vec<u8>> {
        if self.receive(Instant::now() + FIRST_BYTE_WAIT).await {
            self.receive_until_pause(LONGEST_PAUSE).await;
        }
        self.take()
    }

    /// Sends what comes from now on to the session. Never returns, and loses nothing if it is dropped while it waits.
    pub async fn forward(
        &mut self,
        context: &Context,
        journal: &Journal,
        session: &SessionId,
        secrets: &Secrets,
    ) -> Infallible {
        while !self.has_ended {
            if self.receive(Instant::now() + LONGEST_WAIT).await {
                self.receive_until_pause(FIRST_BYTE_WAIT).await;
            }
            let Some(bytes) = self.take() else { continue };
            if let Err(problem) = send(journal, session, secrets, bytes).await {
                context.warn(&format!("some of {NAME} did not reach the agent: {problem}"));
            }
        }
        std::future::pending().await
    }

    /// For the end of the run, after which nothing more is read.
    pub fn warn_if_unread(&self, context: &Context) {
        if !self.has_ended || !self.pending.is_empty() {
            context.warn(&format!(
                "{NAME} had not ended, so the agent has not seen what else comes there. `--attach -` waits for all of it, \
                 and `--no-stdin` leaves it alone"
            ));
        }
    }

    /// Returns whether something has come by the deadline.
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

    /// A character that has arrived only in part stays for the next time.
    fn take(&mut self) -> Option<Vec<u8>> {
        let is_cut_short = |error: &std::str::Utf8Error| error.error_len().is_none() && !self.has_ended;
        let cut = str::from_utf8(&self.pending).err().filter(is_cut_short);
        let rest = self.pending.split_off(cut.map_or(self.pending.len(), |error| error.valid_up_to()));
        let bytes = std::mem::replace(&mut self.pending, rest);
        match str::from_utf8(&bytes) {
            Ok(text) if text.trim().is_empty() => None,
            // This is a program's output for a terminal, such as a coloured log.
            Ok(text) if text.contains("\x1b[") => Some(Screen::render(text).into_bytes()),
            _ => Some(bytes),
        }
    }
}

/// Whether something is piped in and waits to be read. This takes none of it.
pub fn is_waiting() -> bool {
    !io::stdin().is_terminal() && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
}

async fn send(
    journal: &Journal,
    session: &SessionId,
    secrets: &Secrets,
    bytes: Vec<u8>,
) -> Result<(), String> {
    let files = [(NAME.to_owned(), Ok(bytes))].into_iter();
    let message = attachments::gather("More input has been piped in.", files, secrets)?;
    journal.store_images(session, &message.images).map_err(|error| error.to_string())?;
    let entry = Entry::Message {
        kind: MessageKind::Interjection,
        text: message.text,
        attachments: message.attachments,
    };
    remote::deliver(journal, session, AgentId::orchestrator(), entry)
        .await
        .map(drop)
        .map_err(|error| error.to_string())
}
