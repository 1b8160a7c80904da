//! Runs a command that the user has typed, with no model involved.

use std::path::Path;
use std::time::Duration;

use super::{Result, Service};
use crate::config::Home;
use crate::documents::Screen;
use crate::messages::text::{duration, tail};
use crate::sandbox::{Exit, KeeperPool, Output, ProcessSpec, write_privately};

const TIMEOUT: Duration = Duration::from_secs(1_800);
const PREVIEW_INTERVAL: Duration = Duration::from_millis(250);
const PREVIEW_LINES: usize = 20;
/// Only this many characters from the end of the output are kept.
const MAX_CHARS: usize = 20_000;

pub struct CommandOutput {
    /// What it printed, with secrets hidden, and how it ended.
    pub text: String,
    pub ok: bool,
}

impl Service {
    /// Runs a line in the user's shell. It is the user's own command, so it runs outside the sandbox. Dropping the future
    /// ends it. `on_output` is given the last lines as the output grows.
    pub async fn run_user_command(
        &self,
        workspace: &Path,
        line: &str,
        mut on_output: impl FnMut(&str),
    ) -> Result<CommandOutput> {
        self.require_user("")?;
        let secrets = self.secrets(workspace);
        // The output may be sent to the model later.
        secrets.add(self.path_policy(workspace).secret_values());
        // Undo learns from this lock that a change beside an agent's command may be the user's.
        let lock = self.home.user_command_lock(workspace);
        lock.parent().map(Home::create_private).transpose()?;
        write_privately(&lock, b"")?;
        let spec = ProcessSpec {
            lock: Some(lock),
            program: self.env.get("SHELL").unwrap_or("/bin/sh").into(),
            args: vec!["-c".to_owned(), line.to_owned()],
            folder: workspace.to_owned(),
            ..ProcessSpec::default()
        };
        let mut process = KeeperPool::new(&self.env, &secrets).start(&spec, true).await?;
        let mut redactor = secrets.redactor();
        let mut screen = Screen::default();
        let mut previews = tokio::time::interval(PREVIEW_INTERVAL);
        let follow = async {
            loop {
                tokio::select! {
                    output = process.next() => match output {
                        Output::Printed(_, bytes) => _ = screen.print(&redactor.push_bytes(&bytes, false), |text| secrets.hide(text)),
                        Output::Ended { exit, .. } => return exit,
                    },
                    _ = previews.tick() => on_output(tail(screen.last_lines(PREVIEW_LINES), MAX_CHARS)),
                }
            }
        };
        let exit = tokio::time::timeout(TIMEOUT, follow).await.ok();
        screen.print(&redactor.push_bytes(&[], true), |text| secrets.hide(text));
        let all = screen.last_lines(usize::MAX);
        let shown = tail(all, MAX_CHARS);
        let cut = if shown.len() < all.len() { "[earlier output is left out]\n" } else { "" };
        let end = exit.as_ref().map_or_else(|| format!("ended after {}", duration(TIMEOUT)), Exit::to_string);
        Ok(CommandOutput {
            text: format!("{cut}{shown}\n[{end}]").trim_start_matches('\n').to_owned(),
            ok: exit == Some(Exit::Code(0)),
        })
    }
}
