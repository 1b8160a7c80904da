//! Cuts off a server that goes on sending while it reads nothing. Each of its requests would leave an answer
//! waiting in our memory.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The messages that a server may send during one write of ours that it does not take.
const MAX_MESSAGES: usize = 5_000;

pub struct FloodGuard<T> {
    line: T,
    /// How many messages have come since a write began to wait. `None` while none does.
    received_while_blocked: Option<usize>,
}

impl<T> FloodGuard<T> {
    pub fn new(line: T) -> Self {
        Self { line, received_while_blocked: None }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for FloodGuard<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.received_while_blocked > Some(MAX_MESSAGES) {
            return Poll::Ready(Err(io::Error::other("it goes on sending, and reads no answers")));
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.line).poll_read(context, buffer))?;
        if let Some(received) = &mut self.received_while_blocked {
            *received += memchr::memchr_iter(b'\n', &buffer.filled()[start..]).count();
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for FloodGuard<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.line).poll_write(context, bytes);
        self.received_while_blocked = written.is_pending().then(|| self.received_while_blocked.unwrap_or(0));
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.line).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.line).poll_shutdown(context)
    }
}
