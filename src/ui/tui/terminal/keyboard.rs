//! Reads the terminal without a thread or a polling timer, and returns the inputs that arrived together as
//! one batch.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, timeout_at};

use super::decoder::{Decoder, Input};

/// Nobody types two keys this close together, so such reads are probably parts of a paste.
const BURST_GAP: Duration = Duration::from_millis(8);

/// An asynchronous reader of the terminal's keys, pastes and mouse actions.
pub struct Keyboard {
    /// Standard input. It is not a pipe, but tokio's pipe type can wait for any descriptor to become
    /// readable.
    terminal: Receiver,
    decoder: Decoder,
    last_read: Instant,
    /// Whether the last read came within [`BURST_GAP`] of the one before it.
    is_burst: bool,
}

impl Keyboard {
    pub fn new() -> io::Result<Self> {
        let terminal = Receiver::from_owned_fd_unchecked(io::stdin().as_fd().try_clone_to_owned()?)?;
        Ok(Self { terminal, decoder: Decoder::default(), last_read: Instant::now(), is_burst: false })
    }

    /// Waits for the next batch of inputs. Returns `None` once the terminal has gone. Dropping the future
    /// loses no input.
    pub async fn next(&mut self) -> Option<Vec<Input>> {
        loop {
            match self.decoder.patience(self.is_burst) {
                None => self.read().await?,
                Some(Duration::ZERO) => return Some(self.decoder.take()),
                Some(patience) => match timeout_at(self.last_read + patience, self.read()).await {
                    Ok(read) => read?,
                    Err(_) => return Some(self.decoder.take()),
                },
            }
        }
    }

    /// Reads the available bytes into the decoder. The descriptor stays in blocking mode because the shell
    /// shares it, so it is polled before it is read.
    async fn read(&mut self) -> Option<()> {
        let mut bytes = [0; 4096];
        let length = loop {
            self.terminal.readable().await.ok()?;
            let read = self.terminal.try_io(|| {
                match poll(&mut [PollFd::new(&self.terminal, PollFlags::IN)], Some(&Timespec::default()))? {
                    0 => Err(ErrorKind::WouldBlock.into()),
                    _ => Ok(rustix::io::read(&self.terminal, &mut bytes)?),
                }
            });
            match read {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                read => break read.ok().filter(|length| *length > 0)?,
            }
        };
        self.is_burst = self.last_read.elapsed() < BURST_GAP;
        self.last_read = Instant::now();
        self.decoder.push(&bytes[..length]);
        Some(())
    }
}
