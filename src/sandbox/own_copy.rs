//! Runs a copy of our executable that only computes, for work that could crash this process.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, Stdio};

use super::{CLAIM_MEMORY_ON_USE, own_executable};

/// Starts the copy under the name that selects its job, with none of our variables, and passes its output to `receive`. It
/// blocks until the copy has ended. If this process dies first, the copy ends at its next write.
///
/// If the copy fails, the inner error has what it printed on standard error, or is `None` if it crashed.
pub fn run_own_copy<T>(
    name: &str,
    argument: &str,
    input: File,
    receive: impl FnOnce(ChildStdout) -> io::Result<T>,
) -> io::Result<Result<T, Option<String>>> {
    let mut child = Command::new(own_executable()?)
        .arg0(name)
        .arg(argument)
        .env_clear()
        .envs([CLAIM_MEMORY_ON_USE])
        .process_group(0)
        .stdin(input)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let received = receive(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let end = child.wait_with_output()?;
    let received = received?;
    Ok(match end.status.code() {
        Some(0) => Ok(received),
        Some(_) => Err(Some(String::from_utf8_lossy(&end.stderr).into_owned())),
        None => Err(None),
    })
}
