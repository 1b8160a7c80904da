//! Reads answers from the terminal, outside any full-screen view.

use std::io::{self, IsTerminal, PipeReader, Read};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::termios::{OptionalActions, QueueSelector, tcflush, tcgetattr, tcgetpgrp, tcsetattr};

/// Whether somebody could see a question and type an answer. A background job that read would be suspended.
pub fn is_ours() -> bool {
    io::stderr().is_terminal() && tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp())
}

/// The next line that is typed and not blank. `None` at Ctrl-D, or if the terminal is no longer ours.
///
/// Dropping the future closes a pipe, which ends the read and leaves later input to the shell.
pub async fn read_line() -> Option<String> {
    // What was typed before the question is no answer to it.
    is_ours().then(|| tcflush(io::stdin(), QueueSelector::IFlush))?.ok()?;
    let (cancelled, _open) = io::pipe().ok()?;
    let first_words = move || std::iter::from_fn(|| next_line(&cancelled)).find(|line| !line.is_empty());
    tokio::task::spawn_blocking(first_words).await.ok()?
}

/// Anything but a yes is a no.
pub async fn confirm(question: &str) -> bool {
    eprint!("{question} [y/N] ");
    let line = tokio::task::spawn_blocking(|| {
        let (never_cancelled, _open) = io::pipe().ok()?;
        next_line(&never_cancelled)
    });
    line.await.ok().flatten().is_some_and(|line| matches!(line.to_lowercase().as_str(), "y" | "yes"))
}

/// A terminal becomes readable once it has a whole line.
fn next_line(cancelled: &PipeReader) -> Option<String> {
    let (terminal, mut line) = (io::stdin(), [0; 4096]);
    let mut sources = [PollFd::new(cancelled, PollFlags::IN), PollFd::new(&terminal, PollFlags::IN)];
    retry_on_intr(|| poll(&mut sources, None)).ok()?;
    if !sources[0].revents().is_empty() || !is_ours() {
        return None;
    }
    let length = rustix::io::read(&terminal, &mut line).ok().filter(|&length| length > 0)?;
    Some(String::from_utf8_lossy(&line[..length]).trim().to_owned())
}

/// A line that is not shown as it is typed. `None` at Ctrl-C or Ctrl-D, which are read as keys here, since a
/// signal would leave the terminal without its echo.
pub fn read_secret(question: &str) -> io::Result<Option<String>> {
    let (terminal, mut line) = (io::stdin(), Vec::new());
    let usual = tcgetattr(&terminal)?;
    let mut raw = usual.clone();
    raw.make_raw();
    tcsetattr(&terminal, OptionalActions::Now, &raw)?;
    eprint!("{question}");
    let mut keys = terminal.lock().bytes();
    let is_entered = loop {
        match keys.next() {
            Some(Ok(b'\r' | b'\n')) => break true,
            Some(Ok(0x03 | 0x04) | Err(_)) | None => break false,
            Some(Ok(0x08 | 0x7f)) => drop(line.pop()),
            Some(Ok(0x15)) => line.clear(),
            Some(Ok(byte)) => line.push(byte),
        }
    };
    tcsetattr(&terminal, OptionalActions::Now, &usual)?;
    Ok(is_entered.then(|| String::from_utf8_lossy(&line).trim().to_owned()))
}
