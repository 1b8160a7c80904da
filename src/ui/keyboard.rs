//! Reads answers from the terminal, outside any full-screen view.

use std::io::{self, IsTerminal, PipeReader, Read};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::termios::{OptionalActions, QueueSelector, tcflush, tcgetattr, tcgetpgrp, tcsetattr};

/// Returns whether somebody could see a question and type an answer. That needs a terminal with this process
/// in the foreground, since a background job that reads from it is suspended.
pub fn is_interactive() -> bool {
    io::stderr().is_terminal() && tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp())
}

/// Reads the next typed line that is not blank. Returns `None` at Ctrl-D, or if this process is no longer in
/// the foreground.
///
/// Dropping the future closes a pipe, which ends the read and leaves later input to the shell.
pub async fn read_line() -> Option<String> {
    if !is_interactive() {
        return None;
    }
    // Whatever was typed before the question is not an answer to it.
    tcflush(io::stdin(), QueueSelector::IFlush).ok()?;
    let (cancelled, _open) = io::pipe().ok()?;
    let first_line = move || std::iter::from_fn(|| next_line(&cancelled)).find(|line| !line.is_empty());
    tokio::task::spawn_blocking(first_line).await.ok()?
}

/// Asks a yes-or-no question on standard error. Any answer other than "y" or "yes" counts as no.
pub async fn confirm(question: &str) -> bool {
    eprint!("{question} [y/N] ");
    let line = tokio::task::spawn_blocking(|| {
        let (never_cancelled, _open) = io::pipe().ok()?;
        next_line(&never_cancelled)
    });
    line.await.ok().flatten().is_some_and(|line| matches!(line.to_lowercase().as_str(), "y" | "yes"))
}

/// Blocks until a line is typed or `cancelled` is closed. A terminal becomes readable only once it has a
/// whole line, so the read after the poll does not block.
fn next_line(cancelled: &PipeReader) -> Option<String> {
    let terminal = io::stdin();
    let mut line = [0; 4096];
    let mut sources = [PollFd::new(cancelled, PollFlags::IN), PollFd::new(&terminal, PollFlags::IN)];
    retry_on_intr(|| poll(&mut sources, None)).ok()?;
    if !sources[0].revents().is_empty() || !is_interactive() {
        return None;
    }
    let length = rustix::io::read(&terminal, &mut line).ok().filter(|&length| length > 0)?;
    Some(String::from_utf8_lossy(&line[..length]).trim().to_owned())
}

/// Reads a line without showing it as it is typed. Returns `None` at Ctrl-C or Ctrl-D. Both are read as keys
/// here, because a signal would leave the terminal with its echo turned off.
pub fn read_secret(question: &str) -> io::Result<Option<String>> {
    let terminal = io::stdin();
    let mut line = Vec::new();
    let original = tcgetattr(&terminal)?;
    let mut raw = original.clone();
    raw.make_raw();
    tcsetattr(&terminal, OptionalActions::Now, &raw)?;
    eprint!("{question}");
    let mut keys = terminal.lock().bytes();
    let is_entered = loop {
        match keys.next() {
            Some(Ok(b'\r' | b'\n')) => break true,
            Some(Ok(0x03 | 0x04) | Err(_)) | None => break false,
            Some(Ok(0x08 | 0x7f)) => {
                line.pop();
            }
            Some(Ok(0x15)) => line.clear(),
            Some(Ok(byte)) => line.push(byte),
        }
    };
    tcsetattr(&terminal, OptionalActions::Now, &original)?;
    Ok(is_entered.then(|| String::from_utf8_lossy(&line).trim().to_owned()))
}
