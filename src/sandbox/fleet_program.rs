//! Starts `hakase-fleet`, which is a package of its own and may not be installed.

use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};

use super::daemon::executable;
use crate::config::Environment;

const NAME: &str = "hakase-fleet";

/// A running `hakase-fleet`. It ends when its standard input closes, so it never outlives this process for long.
pub struct FleetProgram {
    child: Child,
    input: Option<ChildStdin>,
}

impl FleetProgram {
    /// Looks beside our own executable, and then on `PATH`.
    pub fn find(env: &Environment) -> Option<PathBuf> {
        let beside = executable().ok().map(|own| own.with_file_name(NAME)).filter(|path| path.is_file());
        beside.or_else(|| env.programs(NAME).next())
    }

    /// Starts the program, and sends it this line. The line holds keys, which arguments would show to other users.
    pub async fn start(program: PathBuf, env: &Environment, line: String, is_read: bool) -> io::Result<Self> {
        let mut child = Command::new(program)
            .envs(env.iter())
            .stdin(Stdio::piped())
            .stdout(if is_read { Stdio::piped() } else { Stdio::inherit() })
            // A Ctrl-C is for this process, which may need the program to stop a session.
            .process_group(0)
            .spawn()?;
        let mut input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all((line + "\n").as_bytes()).await?;
        Ok(Self { child, input: Some(input) })
    }

    /// Returns the first line that the program prints. It is empty if the program has ended first.
    pub async fn first_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        if let Some(output) = self.child.stdout.take() {
            BufReader::new(output).read_line(&mut line).await?;
        }
        Ok(line.trim_end().to_owned())
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Tells the program to end, and waits for that.
    pub async fn shut_down(&mut self) -> io::Result<ExitStatus> {
        self.input = None;
        self.child.wait().await
    }
}
