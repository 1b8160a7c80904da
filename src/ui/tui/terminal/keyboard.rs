//! Reads the terminal without a thread or a timer, and hands over what arrived together.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, timeout_at};

use super::decoder::{Decoder, Input};

/// Nobody types two keys this close together.
const BURST_GAP: Duration = Duration::from_millis(8);

pub struct Keyboard {
    /// No pipe, but this is what tells when any descriptor is readable.
    terminal: Receiver,
    decoder: Decoder,
    last_read: Instant,
    /// The last read came hard on the heels of the one before it.
    is_hurried: bool,
}

impl Keyboard {
    pub fn new() -> io::Result<Self> {
        let terminal = Receiver::from_owned_fd_unchecked(io::stdin().as_fd().try_clone_to_owned()?)?;
        Ok(Self { terminal, decoder: Decoder::default(), last_read: Instant::now(), is_hurried: false })
    }

    /// `None` once the terminal has gone. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Vec<Input>> {
        loop {
            match self.decoder.patience(self.is_hurried) {
                None => self.read().await?,
                Some(Duration::ZERO) => return Some(self.decoder.take()),
                Some(patience) => match timeout_at(self.last_read + patience, self.read()).await {
                    Ok(read) => read?,
                    Err(_) => return Some(self.decoder.take()),
                },
            }
        }
    }

    /// The descriptor stays blocking, since the shell shares it. So it is asked before it is read.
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
        (self.is_hurried, self.last_read) = (self.last_read.elapsed() < BURST_GAP, Instant::now());
        self.decoder.push(&bytes[..length]);
        Some(())
    }
}
